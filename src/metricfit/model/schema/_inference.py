"""What kind of column a training table's cells make."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from metricfit._checks import Array, Floats
from metricfit.model.schema._cells import GAPS, blanked, distinct, fold, written
from metricfit.model.schema._columns import (
    SERIAL_OF_1970,
    CategoryColumn,
    Column,
    DateColumn,
    NumberColumn,
    unreadable_numbers,
)
from metricfit.model.schema._dates import date_format, first_year_of, looks_like_dates, zone_of
from metricfit.model.schema._numbers import FEW, as_quantities
from metricfit.model.schema._spelling import Spelling

EMPTY = "is empty"
_IDENTIFIERS = ("id", "identifier", "index", "key", "no", "nr", "number", "row", "serial", "uuid")
_TIMES = {"t", "time", "step", "period", "hour", "day", "date", "week", "month", "quarter", "year"}
_CLOCK = re.compile(r"(?:[01]\d|2[0-4])[0-5]\d")

Inferred = tuple[Column, Array]


def number_column(cells: pd.Series, spelling: Spelling) -> Inferred | None:
    """Return a column of numbers and its values, or None if the cells are codes."""
    mark = spelling.mark(cells)
    numbers, wrong, unit = as_quantities(cells, mark or ".")
    known = numbers[~np.isnan(numbers)]
    gaps: tuple[str, ...] = ()
    if wrong.any():
        # 1, 2, 3 and "more" are categories, but a stray word among measurements is a gap or a fault in the file.
        if len(np.unique(known)) <= FEW:
            return None
        gaps = _gaps(cells[wrong])
        wrong &= blanked(cells, gaps).notna().to_numpy()
        if wrong.any() and (len(known) >= 4 * wrong.sum() or cells[wrong].nunique() <= 2):
            raise unreadable_numbers(cells, wrong, mark or ".", unit)
    if wrong.any() or (not unit and _are_whole(known) and _are_codes(cells, numbers)):
        return None
    name = str(cells.name)
    if "date" in _words(name) and not unit and (np.abs(known - 50_000) < 20_000).all():
        return DateColumn(name, gaps=gaps), numbers - SERIAL_OF_1970  # a spreadsheet's serial numbers, from 1982 on
    return NumberColumn(name, unit=unit, decimal=mark, gaps=gaps), numbers


def date_column(cells: pd.Series, spelling: Spelling) -> Inferred | None:
    """Return a column of dates and its values, or None if the cells are something else."""
    if not looks_like_dates(blanked(cells, gaps := _gaps(cells))):
        return None
    order, separator = date_format(cells, spelling)
    column = DateColumn(str(cells.name), gaps=gaps, order=order, separator=separator, zone=zone_of(cells))
    if first_year := first_year_of(cells, order):
        column = replace(column, first_year=first_year)
    days = column.read(cells, spelling)
    if not first_year and not np.isnan(days).all():
        middle = np.nanquantile(days, [0.01, 0.99]).mean()
        column = replace(column, first_year=1970 + round(middle / 365.2425) - 50)
    return column, days


def reason_to_omit(column: Column, values: Array, keeps_counters: bool) -> str | None:
    """Say why a model should not learn from a column."""
    if isinstance(column, CategoryColumn) and len(values) > 4:
        filled = values[values != ""]
        if len(pd.unique(filled)) > max(0.75 * len(filled), 2):
            return "is text that seldom repeats, like identifiers or numbers in mixed units"
    if type(column) is NumberColumn and not column.unit:
        return "looks like an identifier" if _numbers_the_rows(column.name, values, keeps_counters) else None
    return None


def _gaps(cells: pd.Series) -> tuple[str, ...]:
    values = [] if cells.dtype.kind == "M" else distinct(cells)[1]
    return tuple(sorted(value for value in values if isinstance(value, str) and len(value) < 9 and fold(value) in GAPS))


def _are_whole(numbers: Floats) -> bool:
    return bool((numbers == np.floor(numbers)).all())


def _are_codes(cells: pd.Series, numbers: Floats) -> bool:
    """Whether whole numbers are too long for floats to tell apart, or are padded as 02134 is, and are no times."""
    filled = ~np.isnan(numbers)
    if np.abs(numbers[filled]).max(initial=0) >= 2**53 and cells[filled].nunique() > len(np.unique(numbers[filled])):
        return all(map(str.isdigit, map(written, cells[filled])))
    texts = [] if cells.dtype.kind in "iufm" else list(map(written, distinct(cells[filled])[1][:-1]))
    is_padded = any(len(text) > 2 and text[0] == "0" for text in texts)
    return is_padded and all(map(str.isdigit, texts)) and not all(map(_CLOCK.fullmatch, texts))


def _words(name: str) -> list[str]:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().split() or ["unnamed"]


def _numbers_the_rows(name: str, values: Floats, keeps_counters: bool) -> bool:
    """Whether whole numbers seldom repeat under a name such as ``id``, or count the rows off and are not time."""
    numbers = values[~np.isnan(values)]
    if len(numbers) < 10 or not _are_whole(numbers):
        return False
    n_distinct = len(pd.unique(numbers))
    words = _words(name)
    if words[-1] != "id" and _TIMES.intersection(word.removesuffix("s") for word in words):
        return False
    if words[-1] in _IDENTIFIERS or words[0] in ("id", "unnamed"):
        return n_distinct > 0.75 * len(numbers)
    return (name == "1" or not keeps_counters) and n_distinct == len(numbers) == np.ptp(numbers) + 1
