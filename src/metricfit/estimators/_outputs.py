"""Targets of several columns. Each output gets a model of its own; ``_joint`` ties labels together where need be."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from metricfit._checks import Array, Floats, check_weights, listing, naming
from metricfit._warnings import warn
from metricfit.decisions._constraints import unmet
from metricfit.decisions._joint import JointDecision
from metricfit.estimators._constant import ConstantLabel
from metricfit.estimators._joint import cross_validated
from metricfit.estimators._stored import Stored
from metricfit.games._losses import temperature_of
from metricfit.learning._training import Given, refuse_dask
from metricfit.metrics import PerOutput, get
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._labels import indicators
from metricfit.problems._options import refuse_confidence
from metricfit.storage._records import check_arrays

_LEAST_SCORE_SCALE = 0.2


@dataclass(frozen=True)
class Outputs:
    """A classifier for each column, answering as one. ``joint`` ties their decisions together, if the metric does."""

    metric: PerOutput
    models: list[Stored]
    joint: JointDecision | None = None

    def __post_init__(self) -> None:
        n_outputs, state = len(self.metric.metrics), self.joint and self.joint.state
        check_arrays(sound=len(self.models) == n_outputs and self.metric.is_joint == (self.joint is not None))
        if self.joint and state:
            shapes = (4, n_outputs), (len(self.metric.whole.constraints),)
            check_arrays(*zip(state, shapes, strict=True), sound=np.isfinite(self.joint.shift))

    @property
    def first_trained(self) -> Any:
        return next(one for one in self.models if type(one) is not ConstantLabel)

    @property
    def classes(self) -> list[Array]:
        return [one.classes_ for one in self.models]

    @property
    def constraints(self) -> list[ConstraintReport]:
        if self.joint is None:
            raise AttributeError("This model has several outputs; each of estimators_ has its own constraints_.")
        return self.joint.report_constraints(self.metric.whole)

    @property
    def is_exact(self) -> bool:
        return all(one.exact_ for one in self.models) and not (self.joint and self.metric.whole.averages_rows)

    def decision_function(self, X: Any, groups: Any) -> Any:
        scores = _side_by_side([one.decision_function(X, groups) for one in self.models])
        return scores if self.joint is None else self.joint.apply(scores)

    def predict(self, X: Any, costs: Any, groups: Any) -> Array:
        if self.joint is None:
            return _side_by_side([one.predict(X, costs, groups) for one in self.models])
        if costs is not None:
            raise ValueError(f"costs do not apply to a model of {str(self.metric)!r}; leave them out.")
        called = (self.decision_function(X, groups) > 0).astype(np.intp)
        return _side_by_side([classes[column] for classes, column in zip(self.classes, called.T, strict=True)])

    def predict_proba(self, X: Any) -> Any:
        return [one.predict_proba(X) for one in self.models]

    def score(self, X: Any, y: Any, sample_weight: Any, costs: Any, groups: Any) -> float:
        if (whole := self.metric.whole) is not None:
            judged = self.decision_function(X, groups) if whole.takes_scores else self.predict(X, costs, groups)
            return whole.sign * whole(y, judged, sample_weight)
        pairs = zip(self.models, self.metric.split(y, "y"), strict=True)
        values = [one.score(X, column, sample_weight, costs, groups) for one, column in pairs]
        return float(np.average(values, weights=self.metric.weights))


def fit_outputs(model: Any, metric: PerOutput, X: Any, given: Given, twins: list[Any] | None = None) -> Outputs:
    """Fit a copy of the model, or one of the given ``twins``, to each column."""
    if metric.is_joint:
        refuse_dask(X, f"The metric {str(metric)!r}")
    columns, fitted = _columns(metric, given), []
    for twin, (column, weights) in zip(twins or copies_for_outputs(model, metric), columns, strict=True):
        with naming(f"Output {column.name!r}"):
            constant = metric.whole and _constant(column, weights)
            fitted.append(constant or twin.fit(X, *given._replace(y=column, sample_weight=weights)))
    if names := [column.name for one, (column, _) in zip(fitted, columns, strict=True) if type(one) is ConstantLabel]:
        if len(names) == len(fitted):
            raise ValueError("No label of y has both a 0 and a 1; a model needs both to tell apart.")
        warn(f"The label(s) {listing(names)} never vary in the training rows, so each is always predicted alike.")
    if not metric.is_joint:
        return Outputs(metric, fitted)
    held_out = [
        one._held_out_scores() or cross_validated(one, X, column.to_numpy(), weights, given.groups)
        for one, (column, weights) in zip(fitted, columns, strict=True)
    ]
    return Outputs(metric, fitted, _decide_jointly(metric, held_out))


def _decide_jointly(metric: PerOutput, held_out: list[Any]) -> JointDecision:
    joint = JointDecision.best(metric.whole, held_out)
    for message in unmet(joint.report_constraints(metric.whole)):
        warn(message)
    return joint


def retuned_outputs(model: Any, old: Outputs, metric: Any, confidence: float | None, prevalence: Any) -> Outputs:
    n_outputs = len(old.models)
    new = (old.metric if metric is None else get(metric)).per_output(np.zeros((1, n_outputs)))
    if new is None or len(new.metrics) != n_outputs or prevalence is not None:
        raise ValueError(
            f"This model has {n_outputs} outputs; pass a metric for each, and set a prevalence on each of estimators_."
        )
    pairs = zip(old.models, copies_for_outputs(model, new), strict=True)
    models = [one.retune(own.metric, confidence=confidence and own.confidence) for one, own in pairs]
    return Outputs(
        new, models, _decide_jointly(new, [one._held_out_scores() for one in models]) if new.is_joint else None
    )


def partial_fit_outputs(model: Any, metric: PerOutput, X: Any, given: Given, classes: Any) -> Outputs:
    """Give one more piece to the model of each column. ``classes`` has a list for each, or is one list for all."""
    earlier = model._outputs
    twins, joint = (earlier.models, earlier.joint) if earlier else (copies_for_outputs(model, metric), None)
    if classes is None or np.ndim(next(iter(classes))) == 0:
        classes = [classes] * len(twins)
    if len(classes) != len(twins):
        raise ValueError(f"classes has {len(classes)} lists; pass one for each of the {len(twins)} outputs.")
    columns = _columns(metric, given)

    def observed(joint: JointDecision, models: list[Any]) -> JointDecision:
        scores = np.column_stack([one.decision_function(X) for one in models])
        weights = check_weights(1.0 if given.sample_weight is None else given.sample_weight, len(scores))
        return joint.observed(metric.whole, scores, indicators(given.y, "y", unknown=True), weights)

    if joint is not None:  # the rows are counted before they are learnt, so they count as held out
        joint = observed(joint, twins)
        for twin, costs in zip(twins, joint.label_costs(metric.whole), strict=True):
            if type(twin) is not ConstantLabel:
                twin.metric, twin._policy = costs, replace(twin._policy, metric=costs)
    fitted = []
    for place, (twin, (column, weights), known) in enumerate(zip(twins, columns, classes, strict=True)):
        if type(twin) is ConstantLabel:
            twin, known = copies_for_outputs(model, metric)[place], twin.classes_
        if weights is None or weights.any() or not twin.__sklearn_is_fitted__():
            with naming(f"Output {column.name!r}"):
                twin.partial_fit(X, column, known, sample_weight=weights)
        fitted.append(twin)
    if metric.is_joint and joint is None:
        joint = observed(JointDecision.first(metric.whole, len(fitted)), fitted)
    return Outputs(metric, fitted, joint)


def copies_for_outputs(model: Any, metric: PerOutput) -> list[Any]:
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


def _columns(metric: PerOutput, given: Given) -> list[tuple[pd.Series, Any]]:
    """Return each column with the weights of its rows. In a matrix of labels, an unknown cell gets the weight 0."""
    if given.costs is not None:
        raise ValueError("costs are for a target of one column; fit each output on its own.")
    columns, weights = metric.split(given.y, "y"), given.sample_weight
    if metric.whole is None:
        return [(column, weights) for column in columns]
    truth = indicators(given.y, "y", unknown=True)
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


def _side_by_side(columns: list[Array]) -> Any:
    """Return vectors as the columns of one array, each label keeping its type; matrices stay a list."""
    if any(column.ndim > 1 for column in columns):
        return columns
    alike = len({column.dtype.kind for column in columns}) == 1
    return np.column_stack(columns if alike else [column.astype(object) for column in columns])
