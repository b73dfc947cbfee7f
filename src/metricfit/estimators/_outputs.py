"""Targets of several columns. Nothing couples the outputs, so each gets a model of its own."""

from typing import Any

import numpy as np
from sklearn.base import clone

from metricfit._checks import Array
from metricfit.metrics import Metric, PerOutput
from metricfit.metrics._multiclass import Macro, indicators, is_matrix


def outputs_of(metric: Metric, y: Any) -> PerOutput | None:
    """Return the metric of each column, if the target has several."""
    if isinstance(metric, Macro) and y is not None and is_matrix(y):
        return PerOutput([metric.binary] * indicators(y, "y").shape[1])
    return metric if isinstance(metric, PerOutput) else None


def fit_outputs(model: Any, metric: PerOutput, X: Any, y: Any, **arguments: Any) -> Any:
    """Fit a copy of the model to each column. An output's weight, against the mean weight, multiplies its C."""
    if arguments.pop("costs") is not None:
        raise ValueError("costs are for a target of one column; fit each output on its own.")
    found = []
    for number, (own, column) in enumerate(zip(metric.metrics, metric.columns(y, "y"), strict=True)):
        twin = clone(model).set_params(metric=own)
        if "C" in twin.get_params():
            twin.C *= metric.weights[number] / np.mean(metric.weights)
        try:
            found.append(twin.fit(X, column, **arguments))
        except ValueError as error:
            raise ValueError(f"Output {column.name!r}: {error}") from None
    forget(model)
    return keep_outputs(model, metric, found)


def forget(model: Any) -> None:
    """Remove what an earlier fit learnt."""
    for name in [
        name
        for name in vars(model)
        if name.endswith("_") or name in ("_rule", "_metric", "_kernel", "_stream", "_start")
    ]:
        delattr(model, name)


def keep_outputs(model: Any, metric: PerOutput, found: list[Any]) -> Any:
    model.estimators_, model._metric, model.classes_ = found, metric, [one.classes_ for one in found]
    for name in ("n_features_in_", "feature_names_in_"):
        if hasattr(found[0], name):
            setattr(model, name, getattr(found[0], name))
    return model


def side_by_side(columns: list[Array]) -> Any:
    """Return vectors as the columns of one array, each label keeping its type; matrices stay a list."""
    if any(column.ndim > 1 for column in columns):
        return columns
    alike = len({column.dtype.kind for column in columns}) == 1
    return np.column_stack(columns if alike else [column.astype(object) for column in columns])
