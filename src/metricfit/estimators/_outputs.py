"""Targets of several columns. Nothing couples the outputs, so each gets a model of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from metricfit._checks import Array
from metricfit.metrics import PerOutput

Model = TypeVar("Model", bound=BaseEstimator)


def fit_outputs(model: Model, metric: PerOutput, X: Any, y: Any, **arguments: Any) -> Model:
    """Fit a copy of the model to each column."""
    twins = copies_for_outputs(model, metric)
    for twin, column in zip(twins, _columns(metric, y, arguments), strict=True):
        with _naming(column):
            twin.fit(X, column, **arguments)
    forget(model)
    return keep_outputs(model, metric, twins)


def partial_fit_outputs(model: Model, metric: PerOutput, X: Any, y: Any, classes: Any, **arguments: Any) -> Model:
    """Give one more piece to the model of each column. ``classes`` has a list for each, or is one list for all."""
    twins = getattr(model, "estimators_", None) or copies_for_outputs(model, metric)
    if classes is None or np.ndim(next(iter(classes))) == 0:
        classes = [classes] * len(twins)
    if len(classes) != len(twins):
        raise ValueError(f"classes has {len(classes)} lists; pass one for each of the {len(twins)} outputs.")
    for twin, column, known in zip(twins, _columns(metric, y, arguments), classes, strict=True):
        with _naming(column):
            twin.partial_fit(X, column, known, **arguments)
    return keep_outputs(model, metric, twins)


def copies_for_outputs(model: Model, metric: PerOutput) -> list[Model]:
    """Return a copy of the model for each output. An output's weight, against the mean weight, multiplies its C."""
    twins = [clone(model).set_params(metric=own) for own in metric.metrics]
    for twin, weight in zip(twins, metric.weights, strict=True):
        if "C" in twin.get_params():
            twin.C *= weight / np.mean(metric.weights)
        if not twin.metric.constraints and any(own.constraints for own in metric.metrics):
            twin.set_params(confidence=None)
    return twins


def _columns(metric: PerOutput, y: Any, arguments: dict[str, Any]) -> list[pd.Series]:
    if arguments["costs"] is not None:
        raise ValueError("costs are for a target of one column; fit each output on its own.")
    return metric.columns(y, "y")


@contextmanager
def _naming(column: pd.Series) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Output {column.name!r}: {error}") from None


def forget(model: BaseEstimator) -> None:
    """Remove what an earlier fit learnt."""
    for name in list(vars(model)):
        if name.endswith("_") or name in ("_rule", "_metric", "_kernel", "_stream", "_start", "_held_out"):
            delattr(model, name)


def keep_outputs(model: Model, metric: PerOutput, fitted: list[Model]) -> Model:
    model.estimators_ = fitted
    model._metric = metric
    model.classes_ = [one.classes_ for one in fitted]
    for name in ("n_features_in_", "feature_names_in_"):
        if hasattr(fitted[0], name):
            setattr(model, name, getattr(fitted[0], name))
    return model


def side_by_side(columns: list[Array]) -> Any:
    """Return vectors as the columns of one array, each label keeping its type; matrices stay a list."""
    if any(column.ndim > 1 for column in columns):
        return columns
    alike = len({column.dtype.kind for column in columns}) == 1
    return np.column_stack(columns if alike else [column.astype(object) for column in columns])
