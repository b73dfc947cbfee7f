"""Rows of raw columns, in the form that a model scores: ``Columns``, a matrix, or a wrapped model's own frame."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from metricfit._checks import Array, Ints
from metricfit.model.schema._schema import Columns


def take(rows: Any, places: Ints | slice) -> Any:
    return rows.iloc[places] if isinstance(rows, pd.DataFrame) else rows[places]


def joined(pieces: Sequence[Any]) -> Any:
    if isinstance(pieces[0], Columns):
        return Columns(pieces[0].schema, list(map(np.concatenate, zip(*(one.values for one in pieces), strict=True))))
    return np.concatenate(pieces)


def cells_of(rows: Any) -> Sequence[Array]:
    """Return each column as floats, with NaN for a gap, or else as objects. Dates are days since 1970."""
    if isinstance(rows, Columns):
        return rows.values
    if isinstance(rows, pd.DataFrame):
        return [_cells(own) for _, own in rows.items()]
    return np.asarray(rows.toarray() if sparse.issparse(rows) else rows, np.float64).T  # type: ignore[return-value]


def _cells(cells: pd.Series) -> Array:
    if cells.dtype.kind == "M":
        cells = (pd.to_datetime(cells, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(np.float64, na_value=np.nan)
    return cells.to_numpy(object)


def replaced(rows: Any, changes: Mapping[int, tuple[Array, Any]]) -> Any:
    """Return a copy in which, for each listed column, the marked rows have a new value."""
    if isinstance(rows, pd.DataFrame):
        rows = rows.reset_index(drop=True)
        for place, (is_changed, value) in changes.items():
            rows.isetitem(place, _with_value(rows.iloc[:, place], is_changed, value))
        return rows
    columns = list(cells_of(rows))
    for place, (is_changed, value) in changes.items():
        columns[place] = np.where(is_changed, value, columns[place])
    return Columns(rows.schema, columns) if isinstance(rows, Columns) else np.array(columns).T


def _with_value(cells: pd.Series, is_changed: Array, value: Any) -> pd.Series:
    """A wrapped model may choose columns by their types, so each keeps its own if that can hold the value."""
    if cells.dtype.kind == "M":
        value = pd.Timestamp(round(value), unit="D", tz="UTC").tz_convert(cells.dt.tz)
    elif isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells if value in cells.cat.categories else cells.cat.add_categories([value])
    elif cells.dtype.kind in "biuf" and isinstance(value, str):
        cells = cells.astype(object)
    elif cells.dtype.kind in "biu" and value % 1:
        cells = cells.astype(np.float64)
    elif cells.dtype.kind in "biuf":
        value = cells.dtype.type(value)
    return cells.mask(is_changed, value)
