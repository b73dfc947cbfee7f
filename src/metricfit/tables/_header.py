"""The header of a grid of cells: whether there is one, how many rows it takes, and the names that it gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from metricfit._checks import Array
from metricfit.tables._cells import MISSING, bare_name, fold
from metricfit.tables._numbers import plain_numbers
from metricfit.tables._units import split_units

_MOST_ROWS = 3


def _kinds(cells: pd.Series, missing: Sequence[str]) -> tuple[Array, Array]:
    """Return which cells are numbers, under either decimal mark, and which are words."""
    cells = cells.str.strip()
    is_number = np.any([~np.isnan(split_units(plain_numbers(cells, mark))[0]) for mark in ".,"], axis=0)
    return is_number, ~is_number & ~cells.isin([*MISSING, *missing]).to_numpy()


class _Top:
    """The first rows of a grid."""

    def __init__(self, rows: pd.DataFrame, expected: Sequence[str], missing: Sequence[str]) -> None:
        self.rows, self.expected = rows, expected
        numbers, words = _kinds(pd.Series(self.rows.to_numpy().ravel(), dtype=object), missing)
        self.numbers, self.words = numbers.reshape(self.rows.shape), words.reshape(self.rows.shape)

    def n_expected(self, row: int) -> int:
        words = self.rows.iloc[row].str.strip()[self.words[row]]
        return len(set(map(bare_name, words)) & set(map(bare_name, self.expected)))

    def _below(self, row: int) -> Array:
        """Mark the rows below one, other than its repeats."""
        return (self.rows != self.rows.iloc[row]).any(axis=1).to_numpy() & (np.arange(len(self.rows)) > row)

    def n_over_numbers(self, row: int) -> int:
        """Count a row's words that stand above columns of numbers."""
        below = self._below(row)
        return int((self.words[row] & (self.numbers[below].sum(axis=0) > self.words[below].sum(axis=0))).sum())

    def is_unlike_data(self, row: int) -> bool:
        """Whether a row has words and no number, and none of the words occurs again in its column."""
        rest, words = self.rows[self._below(row)], self.rows.iloc[row][self.words[row]]
        if words.empty or self.numbers[row].any():
            return False
        return not any(fold(word) in set(map(fold, rest[column])) for column, word in words.items())

    def has_header(self) -> bool:
        if self.n_expected(0) or self.n_over_numbers(0) or self.is_unlike_data(0):
            return True
        # pandas numbers the columns of a frame that has no names.
        cells = self.rows.iloc[0].str.strip().tolist()
        return len(cells) > 2 and cells in ([str(n + start) for n in range(len(cells))] for start in (0, 1))

    def header_size(self) -> int:
        """Count the rows of the header. Those after the first hold units, or the names below a row of groups."""
        size = 1
        while size < min(_MOST_ROWS, len(self.rows) - 2) and self.is_unlike_data(size):
            if self.n_over_numbers(size) < 2 and not self.n_expected(size):
                break
            size += 1
        return size


@dataclass(frozen=True)
class Header:
    """The rows that a header takes, and each column's name or "". ``cells`` is the row of names as it is written."""

    size: int
    names: list[str]
    cells: pd.Series

    @classmethod
    def find(cls, rows: pd.DataFrame, given: bool | None, expected: Sequence[str], missing: Sequence[str]) -> "Header":
        """Judge the first rows of a grid. The ``expected`` names help, and ``given`` settles whether there is one."""
        top = _Top(rows, expected, missing)
        if not (top.has_header() if given is None else given):
            return cls(0, [str(column + 1) for column in rows], rows.iloc[0])
        texts = [rows.iloc[row].str.strip() for row in range(top.header_size())]
        best = max(range(len(texts)), key=lambda row: (top.n_expected(row), len(set(texts[row]) - {""})))
        # A name that spans the rows of the header stands in only one of them.
        names = [next(filter(None, cells), "") for cells in zip(texts[best], *texts, strict=True)]
        return cls(len(texts), names, rows.iloc[best])

    def over(self, frame: pd.DataFrame, path: str, note: Callable[[str], None]) -> pd.DataFrame:
        """Name the columns of the rows below. One with no name takes its number, or goes if it is empty."""
        if self.size == 0:
            note(f"{path} has no header, so its columns are named 1, 2, ...; --header overrides that.")
            return frame.set_axis(self.names, axis=1)
        if self.size > 1:
            note(f"{path}: the header has {self.size} rows; the names are those on line {self.cells.name}.")
        repeats = frame.index[frame[0] == self.cells[0]]
        if len(repeats := repeats[(frame.loc[repeats] == self.cells).all(axis=1)]):
            note(f"{path}: skipped {len(repeats)} repeat(s) of the header, the first on line {repeats[0]}.")
            frame = frame.drop(repeats)
        if frame.empty:
            raise ValueError(f"{path} has a header but no rows; if its one line is data, pass --no-header.")
        kept = [at for at, name in enumerate(self.names) if name or any(str(c).strip() for c in frame[at].dropna())]
        frame = frame[kept].set_axis([self.names[at] or str(at + 1) for at in kept], axis=1)
        if frame.columns.has_duplicates:
            twice = frame.columns[frame.columns.duplicated()][0]
            raise ValueError(
                f"{path} has two columns named {twice!r}; rename one, or pass --no-header if that line is data."
            )
        return frame
