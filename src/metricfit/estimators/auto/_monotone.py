"""The argument ``monotone`` of both automatic models."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from metricfit._caller import in_terms
from metricfit._checks import Ints, listing, suggestion
from metricfit.model._features import TableReader
from metricfit.model.schema._cells import match_name
from metricfit.model.schema._columns import CategoryColumn

_NO_ORDER = {"category": "categories", "text": "free text", "date": "dates, whose weekdays and seasons recur"}


def cell_signs(monotone: Mapping[Any, int] | None, reader: TableReader) -> Ints:
    """Return 1 for each column of cells that a score may only rise with, -1 if it may only fall, and otherwise 0."""
    signs, argument = np.zeros(len(reader.centres), np.intp), in_terms(python="monotone", command="--monotone")
    if monotone is not None and not isinstance(monotone, Mapping):
        raise ValueError(f"monotone is {monotone!r}; pass a dict such as {{'debt': 1, 'income': -1}}.")
    for key, sign in (monotone or {}).items():
        if isinstance(sign, bool) or not isinstance(sign, Real) or sign not in (-1, 0, 1):
            raise ValueError(f"monotone gives {key!r} the value {sign!r}; pass 1 to rise with it, or -1 to fall.")
        cells = _cells_of(key, reader, argument)
        if signs[cells].any():
            raise ValueError(f"{argument} names the column {key!r} twice; keep one.")
        signs[cells] = sign
    return signs


def _cells_of(key: Any, reader: TableReader, argument: str) -> list[int]:
    """A column that was left out has no cell, and moves no score."""
    if len(reader.sparse_weights):
        raise ValueError("monotone does not apply to a sparse X; pass a frame or a dense array.")
    if reader.schema is None:
        if not (isinstance(key, Integral) and int(key) in range(len(reader.centres))):
            raise ValueError(f"monotone names {key!r}; X is an array, so pass 0 to {len(reader.centres) - 1}.")
        return [int(key)]
    names = reader.schema.names
    if (name := match_name(str(key), names)) is None:
        raise ValueError(
            f"{argument} names the column {key!r}, but the features are {listing(names)}.{suggestion(str(key), names)}"
        )
    own = {place: column for place, column in enumerate(reader.layout()[0]) if column.name == name}
    for column in own.values():
        if column.kind in _NO_ORDER and not (isinstance(column, CategoryColumn) and column.is_flag):
            raise ValueError(f"{argument} names {name!r}, which holds {_NO_ORDER[column.kind]}; write it as numbers.")
    return list(own)
