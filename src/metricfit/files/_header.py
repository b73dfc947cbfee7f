"""The header of a grid of cells: whether there is one, how many rows it takes, and the names that it gives."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metricfit._checks import Array
from metricfit.model.schema._cells import GAPS, MISSING, bare_name, fold, written
from metricfit.model.schema._numbers import CURRENCY, is_number

_MOST_ROWS = 3
_UNKNOWN = GAPS | {"unknown", "error", "tbd"}
_UNIT = re.compile(
    rf"[\[(].*[])]|\w+/\w+|°.?|%|{CURRENCY}|[kcmµn]?[gmls]|lbs?|ft|in|min|h|kwh?|(?:year|month|day|hour|unit)s?|count",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Expected:
    """What the caller knows of a table.

    The columns that ``text`` names, or all if it is None, keep their text, in which 007 is not 7. These and ``names``
    help to recognise the header. With ``every_row``, an answer is due for each row, so any doubtful one counts as
    data, unless the header of training, which had ``header_size`` rows, says otherwise.
    """

    text: Sequence[str] | None = None
    names: Sequence[str] = ()
    missing: Sequence[str] = ()
    every_row: bool = False
    header_size: int | None = None


class Header(NamedTuple):
    """The header's rows as they are written, and each column's name or ""."""

    rows: list[list[Any]]
    names: list[str]

    @property
    def size(self) -> int:
        return len(self.rows)


def find_header(grid: pd.DataFrame, given: bool | None, expected: Expected) -> Header:
    """Judge the first rows of a grid. ``given`` settles whether there is a header."""
    top = _Top(grid, expected)
    if not (top.has_header() if given is None else given):
        return Header([], [str(column + 1) for column in grid])
    rows = top.texts[: top.header_size()]
    best = max(range(len(rows)), key=lambda row: (top.n_expected(row), len(set(rows[row]) - {""})))
    # A name that spans the rows of the header stands in only one of them.
    names = [next(filter(None, cells), "") for cells in zip(rows[best], *rows, strict=True)]
    return Header(grid.to_numpy()[: len(rows)].tolist(), names)


class _Top:
    """The first rows of a grid, with the cells that are numbers and those that are words."""

    def __init__(self, grid: pd.DataFrame, expected: Expected) -> None:
        self.expected = expected
        self.names = set(map(bare_name, [*(expected.text or ()), *expected.names]))
        self.texts = np.frompyfunc(lambda cell: written(cell).strip(), 1, 1)(grid.to_numpy())
        self.numbers = np.vectorize(is_number, [bool])(self.texts)
        self.words = ~self.numbers & ~np.vectorize((MISSING | {*expected.missing}).__contains__, [bool])(self.texts)

    def n_expected(self, row: int) -> int:
        return len(self.names.intersection(map(bare_name, self.texts[row, self.words[row]])))

    def _below(self, row: int) -> Array:
        """Mark the rows below one, other than its repeats."""
        return (self.texts != self.texts[row]).any(axis=1) & (np.arange(len(self.texts)) > row)

    def words_over_numbers(self, row: int) -> Array:
        below = self._below(row)
        return self.texts[row, self.words[row] & (self.numbers[below].sum(axis=0) > self.words[below].sum(axis=0))]

    def is_unlike_data(self, row: int) -> bool:
        """Whether a row has words and no number, and none of the words occurs again in its column."""
        if self.numbers[row].any() or not self.words[row].any():
            return False
        below = self.texts[self._below(row)]
        return not any(fold(self.texts[row, at]) in map(fold, below[:, at]) for at in np.flatnonzero(self.words[row]))

    def has_header(self) -> bool:
        if self.n_expected(0) or self.words_over_numbers(0).size or self.is_unlike_data(0):
            return True
        # pandas numbers the columns of a frame that has no names.
        cells = self.texts[0].tolist()
        is_numbered = cells in ([str(start + n) for n in range(len(cells))] for start in (0, 1))
        return is_numbered and len(cells) > 2 and self.expected.header_size != 0

    def _holds_units(self, row: int) -> bool:
        words = self.words_over_numbers(row)
        if len(words) < 2 or _UNKNOWN.intersection(map(fold, words[words != "-"])) or (words == "-").all():
            return False
        is_new = self.expected.every_row and self.expected.header_size in (0, 1)
        return not is_new or any(map(_UNIT.fullmatch, words))

    def header_size(self) -> int:
        """Count the rows of the header. Those after the first hold units, or the names below a row of groups."""
        size = 1
        while size < min(_MOST_ROWS, len(self.texts) - 1) and self.is_unlike_data(size):
            holds_names = self.n_expected(size) > max(map(self.n_expected, range(size)))
            if not (holds_names or (size < len(self.texts) - 2 and self._holds_units(size))):
                break
            size += 1
        return size
