"""Running a file beside its model, on rows that are made up to reach every kind of branch."""

from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
import pandas as pd

from metricfit._caller import command_line
from metricfit._checks import Array, Floats
from metricfit.estimators._table_model import TableModel
from metricfit.exporting._inputs import GraphInputs, as_number, is_numeric
from metricfit.exporting._tensor import NotExportable
from metricfit.model.schema._cells import written
from metricfit.model.schema._columns import CategoryColumn, DateColumn, TextColumn

N_ROWS = 1000
# Trees add up to a float32, so a row that lies on a decision's edge may fall on its other side.
_TOLERANCE, _MOST_DIFFERING = 1e-4, 0.002


def check(content: bytes, model: Any, inputs: GraphInputs) -> None:
    """Refuse a file that does not answer as the model does."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    estimator = model[1] if isinstance(model, TableModel) else model
    feed, X, told = _rows(estimator, inputs, has_own_columns=estimator is not model)
    with command_line(lambda note: None):  # the rows have unknown categories on purpose
        expected = [model.predict(X, **told)]
        expected += [model.predict_proba(X)] if len(session.get_outputs()) > 1 else []
    is_close = hasattr(estimator._policy, "survey")
    for output, found, wanted in zip(session.get_outputs(), session.run(None, feed), expected, strict=True):
        if found.dtype == object:
            differs = found != np.array(list(map(str, wanted)), object)
        elif found.ndim == 2 or (is_close and found.dtype == np.float64):
            scale = 1.0 if found.ndim == 2 else estimator._policy.survey.scale
            differs = ~np.isclose(found, wanted.astype(np.float64), 1e-6, _TOLERANCE * scale)
        else:
            differs = found != wanted
        if (n_wrong := differs.reshape(len(found), -1).any(axis=1).sum()) > _MOST_DIFFERING * len(found):
            raise NotExportable(
                f"the file's {output.name} differs from the model's in {n_wrong} of {len(found)} test rows; "
                "serve it from Python, with metricfit.load"
            )


def _rows(estimator: Any, inputs: GraphInputs, has_own_columns: bool) -> tuple[dict[str, Array], Any, dict[str, Any]]:
    """Return the same rows for the file and for the model, and the further arguments of its ``predict``."""
    random, metric = np.random.default_rng(0), estimator._metric
    names = dict.fromkeys([*inputs.features, *inputs.priced.values()])
    table = pd.DataFrame({name: _cells(name, inputs, random) for name in names})
    groups = pd.DataFrame(index=table.index)
    if inputs.group_inputs:
        known = estimator._policy.groups.index
        groups = known.to_frame(index=False).iloc[random.integers(len(known), size=N_ROWS)].set_axis(table.index)
        for name, (_, labels) in zip(inputs.group_inputs, groups.items(), strict=True):
            table[name] = labels.map(written if inputs.tensors[name].dtype == object else as_number)
    prices = {name: table[own].to_numpy(np.float64) for name, own in inputs.priced.items()}
    is_kept = np.ones(N_ROWS, bool)
    if getattr(metric, "cells", None):  # the model refuses a row whose costs are not finite
        is_kept = np.isfinite(metric._evaluated(prices, N_ROWS)).all(axis=(1, 2))
    table, groups, prices = table[is_kept], groups[is_kept], {name: own[is_kept] for name, own in prices.items()}

    feed = {name: table[name].to_numpy(own.dtype) for name, own in inputs.tensors.items() if own.ndim == 1}
    for name, column in inputs.columns.items():
        if isinstance(column, DateColumn):
            table[name] = pd.to_datetime((86_400 * table[name]).round(), unit="s")
    X, told = table, dict[str, Any]()
    if inputs.schema is None:
        X = table[inputs.features]
        if inputs.has_matrix:
            X = feed["X"] = np.ascontiguousarray(X)
    if inputs.group_inputs and not has_own_columns:
        told["sensitive_features"] = groups
    if prices and not has_own_columns:
        told |= {"costs": metric.row_costs(prices)} if getattr(metric, "cells", None) else {"context": prices}
    return feed, X, told


def _cells(name: Any, inputs: GraphInputs, random: np.random.Generator) -> Any:
    column, is_priced = inputs.columns.get(name), name in inputs.priced.values()
    if isinstance(column, TextColumn):
        drawn = _drawn(["unheard-of", *column.words], (N_ROWS, 12), random)
        return pd.Series([", ".join(own[: row % 13]).capitalize() for row, own in enumerate(drawn)], dtype=object)
    if isinstance(column, CategoryColumn) and not is_numeric(column):
        cells = pd.Series(_drawn(column.categories, N_ROWS, random), dtype=object)
        cells = cells.mask(random.random(N_ROWS) < 0.3, " " + cells.str.upper())
        return cells.mask(random.random(N_ROWS) < 0.05, "unheard of").mask(random.random(N_ROWS) < 0.05, "")
    if isinstance(column, CategoryColumn):
        values = random.integers(2, size=N_ROWS).astype(np.float64)
    else:
        known = inputs.schema.number_columns.get(name) if inputs.schema else None
        values = _numbers(column or known, np.concatenate([[], *inputs.landmarks[name]]), random)
    if is_priced:
        marks = pd.to_numeric(pd.Series(inputs.schema.missing if inputs.schema else (), dtype=object), errors="coerce")
        return values + 0.5 * np.isin(values, marks)
    return np.where(random.random(N_ROWS) < 0.05 * inputs.takes_gaps, np.nan, values)


def _drawn(texts: Any, shape: Any, random: np.random.Generator) -> Array:
    """Draw the first texts most often, as they are the commonest."""
    return np.array(texts, object)[((len(texts) + 1) ** random.random(shape)).astype(int) - 1]


def _numbers(column: Any, landmarks: Floats, random: np.random.Generator) -> Floats:
    """Return values like those of training, whole numbers among them, and the landmarks themselves."""
    if column is not None:
        values = random.normal(column.mean, column.scale, N_ROWS)
    elif len(landmarks):
        values = np.quantile(landmarks, random.random(N_ROWS))
    else:
        values = random.choice([-1, 1, 1, 1], N_ROWS) * 10 ** random.uniform(-1, 3, N_ROWS)
    if len(landmarks):
        values = np.where(random.random(N_ROWS) < 0.5, random.choice(landmarks, N_ROWS), values)
    if isinstance(column, DateColumn):
        return np.round(8 * values.clip(-100_000, 100_000)) / 8
    return np.where(random.random(N_ROWS) < 0.4, np.round(values), values)
