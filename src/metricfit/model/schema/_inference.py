"""What kind of column a training table's cells make."""

import re

import numpy as np
import pandas as pd

from metricfit._caller import in_terms, mention, note
from metricfit._checks import Array, Floats, listing
from metricfit.model.schema._cells import GAPS, as_text, blanked, distinct, fold
from metricfit.model.schema._columns import Column, DateColumn, NumberColumn, TextColumn, unreadable_numbers
from metricfit.model.schema._dates import date_format, looks_like_dates
from metricfit.model.schema._numbers import FEW, as_quantities
from metricfit.model.schema._spelling import Spelling

EMPTY = "is empty"
_IDENTIFIERS = ("id", "identifier", "key", "no", "nr", "number", "row", "uuid")


def infer_column(cells: pd.Series, spelling: Spelling, is_numeric: bool, kept: bool) -> Column | str:
    """Return how to encode a column, or why it is left out. It ``is_numeric`` if most of its cells are numbers."""
    if is_numeric and (column := _number_column(cells, spelling, kept)) is not None:
        return column
    if not is_numeric and looks_like_dates(blanked(cells, gaps := _gaps(cells))):
        order, separator = date_format(cells, spelling)
        dates = DateColumn(str(cells.name), order=order, separator=separator, gaps=_noted(gaps, cells))
        return dates.fitted_to(dates.read(cells, spelling))
    texts = as_text(cells)
    if not kept and len(set(texts) - {""}) > 0.75 * np.count_nonzero(texts != "") and len(cells) > 4:
        return "is text that seldom repeats, like identifiers or numbers in mixed units"
    return TextColumn(str(cells.name)).fitted_to(texts)


def _number_column(cells: pd.Series, spelling: Spelling, kept: bool) -> NumberColumn | str | None:
    """Return None for a column of codes."""
    name = str(cells.name)
    mark = spelling.mark(cells)
    numbers, wrong, unit = as_quantities(cells, mark or ".")
    known = numbers[~np.isnan(numbers)]
    gaps: tuple[str, ...] = ()
    if wrong.any():
        # 1, 2, 3 and "more" are categories, but a stray word among measurements is a gap or a fault in the file.
        if len(np.unique(known)) <= FEW:
            return None
        gaps = _gaps(cells[wrong])
        wrong &= ~np.isin(as_text(cells), list(GAPS))
        if wrong.any():
            _doubt_codes(cells, known, wrong, mark or ".", unit)
            return None
    if not len(known):
        return EMPTY
    if np.abs(known).max() >= 2**53 and _has_long_codes(cells, numbers):
        return None
    if not kept and not unit and _numbers_the_rows(name, known):
        return "looks like an identifier"
    if padded := re.search(r"(?m)^0\d{2,}$", "" if cells.dtype.kind in "iuf" else "\n".join(map(str, cells[:1000]))):
        note(f"Read {name!r} as numbers, though {padded[0]!r} looks like a code; {_as_codes()} keeps codes apart.")
    return NumberColumn(name, unit=unit, decimal=mark, gaps=_noted(gaps, cells)).fitted_to(numbers)


def _as_codes() -> str:
    return in_terms(python="a pandas category", command="--category")


def _gaps(cells: pd.Series) -> tuple[str, ...]:
    values = [] if cells.dtype.kind == "M" else distinct(cells)[1]
    return tuple(
        sorted({value for value in values if isinstance(value, str) and len(value) < 9 and fold(value) in GAPS})
    )


def _noted(gaps: tuple[str, ...], cells: pd.Series) -> tuple[str, ...]:
    if gaps:
        mention(f"Read {listing(gaps)} in {cells.name!r} as missing.")
    return gaps


def _doubt_codes(cells: pd.Series, known: Floats, wrong: Array, mark: str, unit: str) -> None:
    """Refuse many different numbers mixed with words, or say that they become categories."""
    words = cells[wrong].unique()
    if len(known) >= 4 * wrong.sum() or (len(words) <= 2 and (known % 1).any()):
        raise unreadable_numbers(cells, wrong, mark, unit)
    remedy = in_terms(python="make it NaN", command="name it with --missing")
    note(f"Read {cells.name!r} as text, since it holds {listing(words, 3)}. If such a word marks a gap, {remedy}.")


def _has_long_codes(cells: pd.Series, numbers: Floats) -> bool:
    """Whether floats would merge whole numbers that differ."""
    filled = cells[~np.isnan(numbers)]
    return filled.nunique() > len(np.unique(numbers[~np.isnan(numbers)])) and all(map(str.isdigit, map(str, filled)))


def _numbers_the_rows(name: str, numbers: Floats) -> bool:
    """Whether whole numbers count the rows off, or seldom repeat under a name such as ``id``."""
    if len(numbers) < 10 or (numbers % 1).any():
        return False
    n_distinct = len(np.unique(numbers))
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().split()
    if words and (words[-1] in _IDENTIFIERS or words[0] in ("id", "unnamed")):
        return n_distinct > 0.75 * len(numbers)
    return n_distinct == len(numbers) == np.ptp(numbers) + 1
