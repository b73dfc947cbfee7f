"""Targets of several columns. Each output gets a model of its own; ``_joint`` ties labels together where need be."""

from typing import Any, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from metricfit._checks import Array, Floats, check_weights, listing, naming
from metricfit._warnings import warn
from metricfit.decisions._constraints import unmet
from metricfit.decisions._joint import JointDecision
from metricfit.estimators._constant import ConstantLabel
from metricfit.estimators._joint import cross_validated
from metricfit.games._losses import temperature_of
from metricfit.learning._training import refuse_dask
from metricfit.metrics import PerOutput
from metricfit.metrics._labels import indicators
from metricfit.problems._options import refuse_confidence

Model = TypeVar("Model", bound=BaseEstimator)
_LEAST_SCORE_SCALE = 0.2


def fit_outputs(
    model: Model, metric: PerOutput, X: Any, y: Any, twins: list[Model] | None = None, **arguments: Any
) -> Model:
    """Fit a copy of the model, or one of the given ``twins``, to each column."""
    if metric.is_joint:
        refuse_dask(X, f"The metric {str(metric)!r}")
    columns, fitted = _columns(metric, y, arguments), []
    for twin, (column, weights) in zip(twins or copies_for_outputs(model, metric), columns, strict=True):
        with naming(f"Output {column.name!r}"):
            constant = metric.whole and _constant(column, weights)
            fitted.append(constant or twin.fit(X, column, **arguments | {"sample_weight": weights}))
    if names := [column.name for one, (column, _) in zip(fitted, columns, strict=True) if type(one) is ConstantLabel]:
        if len(names) == len(fitted):
            raise ValueError("No label of y has both a 0 and a 1; a model needs both to tell apart.")
        warn(f"The label(s) {listing(names)} never vary in the training rows, so each is always predicted alike.")
    joint = None
    if metric.is_joint:
        groups = arguments.get("groups")
        held_out = [
            one._held_out_scores() or cross_validated(one, X, column.to_numpy(), weights, groups)
            for one, (column, weights) in zip(fitted, columns, strict=True)
        ]
        joint = decide_jointly(metric, held_out)
    forget(model)
    return keep_outputs(model, metric, fitted, joint)


def decide_jointly(metric: PerOutput, held_out: list[Any]) -> JointDecision:
    joint = JointDecision.best(metric.whole, held_out)
    for message in unmet(joint.report_constraints(metric.whole)):
        warn(message)
    return joint


def partial_fit_outputs(model: Model, metric: PerOutput, X: Any, y: Any, classes: Any, **arguments: Any) -> Model:
    """Give one more piece to the model of each column. ``classes`` has a list for each, or is one list for all."""
    earlier = getattr(model, "estimators_", None)
    twins = earlier or copies_for_outputs(model, metric)
    if classes is None or np.ndim(next(iter(classes))) == 0:
        classes = [classes] * len(twins)
    if len(classes) != len(twins):
        raise ValueError(f"classes has {len(classes)} lists; pass one for each of the {len(twins)} outputs.")
    columns, joint = _columns(metric, y, arguments), model._joint

    def observed(joint: JointDecision, models: list[Model]) -> JointDecision:
        scores = np.column_stack([one.decision_function(X) for one in models])
        weights = check_weights(1.0 if arguments["sample_weight"] is None else arguments["sample_weight"], len(scores))
        return joint.observed(metric.whole, scores, indicators(y, "y", unknown=True), weights)

    if joint is not None:  # the rows are counted before they are learnt, so they count as held out
        joint = observed(joint, twins)
        for twin, costs in zip(twins, joint.label_costs(metric.whole), strict=True):
            twin.metric = twin._metric = costs
    fitted = []
    for place, (twin, (column, weights), known) in enumerate(zip(twins, columns, classes, strict=True)):
        if type(twin) is ConstantLabel:
            twin, known = copies_for_outputs(model, metric)[place], twin.classes_
        if weights is None or weights.any() or not twin.__sklearn_is_fitted__():
            with naming(f"Output {column.name!r}"):
                twin.partial_fit(X, column, known, **arguments | {"sample_weight": weights})
        fitted.append(twin)
    if metric.is_joint and joint is None:
        joint = observed(JointDecision.first(metric.whole, len(fitted)), fitted)
    return keep_outputs(model, metric, fitted, joint)


def copies_for_outputs(model: Model, metric: PerOutput) -> list[Model]:
    """Return a copy of the model for each output. An output's weight, against the mean weight, multiplies its C."""
    if metric.is_joint:
        refuse_confidence(metric.whole, model.confidence)
    twins = [clone(model).set_params(metric=own) for own in metric.metrics]
    for twin, weight in zip(twins, metric.weights, strict=True):
        if "C" in twin.get_params():
            twin.C *= weight / np.mean(metric.weights)
            if metric.is_joint:
                # A game's scores are a fraction of the log-odds, so the same C would penalise them less. Labels that
                # share one decision cannot each make up for overfitting by a threshold of their own.
                twin.C *= max(temperature_of(twin.smoothing), _LEAST_SCORE_SCALE)
        if not twin.metric.constraints and any(own.constraints for own in metric.metrics):
            twin.set_params(confidence=None)
    if isinstance(class_weight := getattr(model, "class_weight", None), list | tuple):
        if len(class_weight) != len(twins):
            raise ValueError(
                f"class_weight has {len(class_weight)} entries; pass one for each of {len(twins)} outputs."
            )
        for twin, own in zip(twins, class_weight, strict=True):
            twin.set_params(class_weight=own)
    return twins


def _columns(metric: PerOutput, y: Any, arguments: dict[str, Any]) -> list[tuple[pd.Series, Any]]:
    """Return each column with the weights of its rows. In a matrix of labels, an unknown cell gets the weight 0."""
    if arguments["costs"] is not None:
        raise ValueError("costs are for a target of one column; fit each output on its own.")
    columns, weights = metric.columns(y, "y"), arguments["sample_weight"]
    if metric.whole is None:
        return [(column, weights) for column in columns]
    truth = indicators(y, "y", unknown=True)
    counted = check_weights(1.0 if weights is None else weights, len(truth))
    if not np.isnan(truth).any():
        return [(column, None if weights is None else counted) for column in columns]
    return [
        (pd.Series(cells == 1, name=column.name, dtype=np.int64), counted * ~np.isnan(cells))
        for column, cells in zip(columns, truth.T, strict=True)
    ]


def _constant(column: pd.Series, weights: Floats | None) -> ConstantLabel | None:
    """Return the model of a label that has only one value in the rows that count, or none at all."""
    values = np.asarray(column) if weights is None else np.asarray(column)[weights > 0]
    if values.any() and not values.all():
        return None
    total = len(values) if weights is None else weights.sum()
    return ConstantLabel(np.array([0, 1], values.dtype), int(values.any()), float(total))


def forget(model: BaseEstimator) -> None:
    """Remove what an earlier fit learnt."""
    for name in list(vars(model)):
        if name.endswith("_") or name in ("_rule", "_metric", "_kernel", "_stream", "_start", "_held_out", "_joint"):
            delattr(model, name)


def keep_outputs(model: Model, metric: PerOutput, fitted: list[Model], joint: JointDecision | None = None) -> Model:
    """Without a ``joint`` decision where one is needed, the models' own held-out scores make it."""
    model.estimators_ = fitted
    model._metric = metric
    model.classes_ = [one.classes_ for one in fitted]
    model._joint = joint
    if metric.is_joint:
        model._joint = joint or decide_jointly(metric, [one._held_out_scores() for one in fitted])
        model.constraints_ = model._joint.report_constraints(metric.whole)
    trained = first_trained(model)
    if hasattr(trained, "exact_"):
        model.exact_ = all(one.exact_ for one in fitted) and not (metric.is_joint and metric.whole.averages_rows)
    for name in ("n_features_in_", "feature_names_in_"):
        if hasattr(trained, name):
            setattr(model, name, getattr(trained, name))
    return model


def first_trained(model: Any) -> Any:
    """Return the model itself, or the first of its outputs' models that has learnt anything."""
    return next((one for one in getattr(model, "estimators_", ()) if type(one) is not ConstantLabel), model)


def side_by_side(columns: list[Array]) -> Any:
    """Return vectors as the columns of one array, each label keeping its type; matrices stay a list."""
    if any(column.ndim > 1 for column in columns):
        return columns
    alike = len({column.dtype.kind for column in columns}) == 1
    return np.column_stack(columns if alike else [column.astype(object) for column in columns])
