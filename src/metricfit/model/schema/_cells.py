"""Cells and names. A cell is text as it was written, or a value that a workbook, Parquet or pandas has typed."""

import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Array, Ints, listing, suggestion

MISSING = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "<NA>"})
# Folded words that stand for a missing cell among measurements, though elsewhere they are categories.
GAPS = frozenset({"-", "--", "\u2013", "\u2014", ".", "none", "nil", "missing", "n.a", "na", "n/a", "null", "nan"})


def written(cell: Any) -> str:
    """Return a cell's text, or the text that a spreadsheet would show for a typed one."""
    if isinstance(cell, str):
        return cell
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return ""
    return str(cell).removesuffix(".0") if isinstance(cell, float | np.floating) else str(cell)


def fold(cell: Any) -> str:
    """Return text without the differences of case, spacing, width and a last full stop that arise by accident."""
    folded = " ".join(unicodedata.normalize("NFKC", written(cell)).split()).casefold()
    return folded.removesuffix(".") or folded


def bare_name(name: Any) -> str:
    return fold(name).replace(" ", "_")


def match_name(name: str, names: Collection[str]) -> str | None:
    return match_names([name], names)[0]


def match_names(wanted: Collection[str], names: Iterable[str]) -> list[str | None]:
    """Return each wanted name as it is spelt among the others: exactly, or failing that, loosely and without doubt."""
    exact = set(names)
    loose: dict[str, str | None] = {}
    for name in () if exact.issuperset(wanted) else exact:
        loose[bare_name(name)] = None if bare_name(name) in loose else name
    return [name if name in exact else loose.get(bare_name(name)) for name in wanted]


def column_of(table: pd.DataFrame, name: str, need: str = "The model needs the column") -> pd.Series:
    """Return the column that a name loosely matches, or refuse with a sentence that starts with ``need``."""
    names = list(map(str, table.columns))
    if (match := match_name(name, names)) is None:
        raise ValueError(f"{need} {name!r}; the data has {listing(names)}.{suggestion(name, names)}")
    return table.iloc[:, names.index(match)]


def distinct(cells: pd.Series, missing: Collection[str] = MISSING) -> tuple[Ints, list[Any]]:
    """Return each cell's position among the distinct ones, and those: text is stripped, and "" if it is missing."""
    codes, values = pd.factorize(cells.to_numpy(object))
    stripped = (value.strip() if isinstance(value, str) else value for value in values)
    # pandas gives its own missing values the position -1.
    return codes, [*("" if value in missing else value for value in stripped), ""]


def as_text(cells: pd.Series) -> Array:
    """Return the cells as categories: folded text, and "" where missing."""
    codes, values = distinct(cells)
    return np.array(list(map(fold, values)), dtype=object)[codes]


def blanked(cells: pd.Series, marks: Collection[str]) -> pd.Series:
    """Return the cells with NaN for each of the marks. A mark such as -999 also matches a typed number."""
    if not marks:
        return cells
    numbers = pd.to_numeric(pd.Series(list(marks)), errors="coerce").dropna().tolist()
    if cells.dtype.kind in "iuf":
        return cells.mask(cells.isin(numbers))
    codes, values = distinct(cells, {*marks, *numbers})
    return cells.mask(np.array([value == "" for value in values])[codes])
