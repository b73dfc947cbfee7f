"""Where the table lies among a file's rows: which are titles, comments, the header and data."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metricfit._caller import note
from metricfit.files._header import Expected, find_header
from metricfit.model.schema._cells import MISSING, written

MAX_COLUMNS = 100_000
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 20_000
# Words after a hash. An order number such as #2002, or a tag such as #sale, is data.
_COMMENT = re.compile(r"#.*\s[^\W\d]")


class Row(NamedTuple):
    line: int
    cells: list[Any]

    @property
    def n_filled(self) -> int:
        """The number of cells up to the last one that holds anything."""
        return next((size for size in range(len(self.cells), 0, -1) if written(self.cells[size - 1]).strip()), 0)

    @property
    def starts_with_hash(self) -> bool:
        return bool(self.cells) and str(self.cells[0]).startswith("#") and self.cells[0] not in MISSING


def usual_width(rows: Iterable[Row]) -> tuple[int, float]:
    """Return the commonest number of cells, and the share of rows that have it. Comments count only among their own."""
    filled = [row for row in rows if row.n_filled]
    plain = [row for row in filled if not row.starts_with_hash]
    widths = Counter(len(row.cells) for row in (plain if len(plain) > 1 else filled))
    count, width = max(((count, width) for width, count in widths.items()), default=(1, 1))
    return width, count / max(1, widths.total())


class TextLayout:
    """What the first rows of a file show of the rest. ``sample`` holds the first rows of data, as text."""

    def __init__(self, rows: Iterator[Row], path: str, header: bool | None, expected: Expected) -> None:
        self.path = path
        self.expected = expected
        self.guesses_header = header is None
        top = _first_rows(rows)
        self.width = usual_width(top)[0]
        if self.width > MAX_COLUMNS:
            raise ValueError(f"{path} has {self.width:,} columns, past the limit of {MAX_COLUMNS:,}; use Python.")
        self.hashes_are_data = any(self._is_full(row) and row.starts_with_hash and row.n_filled > 1 for row in top[1:])
        start = next((place for place, row in enumerate(top) if not self._is_title(row)), None)
        if start is None:
            raise ValueError(f"{path} is empty; it needs a row for each example.")
        if len(top[start].cells) == self.width - 1:
            # R writes no name above its row names; elsewhere only the rows end with a delimiter.
            line, names = top[start]
            has_row_names = any(row.n_filled == self.width for row in top[start + 1 :])
            top[start] = Row(line, ["", *names] if has_row_names else [*names, ""])
        self.skipped: set[int] = set()
        filled = [row for row in top[start:] if row.n_filled and not self._is_comment(row)]
        self.sample = self.grid(filled[: max(10, _SAMPLE_CELLS // self.width)])
        self.header = find_header(self.sample, header, expected)
        if self.header.size:
            body = [row for row in top if row.line > self.sample.index[self.header.size - 1]]
        else:
            # With no header to stand above, a row of few cells is data rather than a title.
            body = [row for row in top[:start] if expected.every_row and self._is_full(row)] + top[start:]
        if not body:
            raise ValueError(f"{path} has a header but no rows; if its one line is data, pass --no-header.")
        self.first_line = body[0].line
        self.skipped = {row.line for row in top if row.n_filled and row.line < self.first_line}
        self.skipped -= set(self.sample.index[: self.header.size])
        self.sample = self._data_rows(self.sample.iloc[self.header.size :])

    def _is_full(self, row: Row) -> bool:
        return len(row.cells) == self.width

    def _is_comment(self, row: Row) -> bool:
        if not row.starts_with_hash or self.width == 1:
            return False
        if self._is_full(row):  # a spreadsheet pads a comment to the width of the table
            return row.n_filled == 1 and not self.hashes_are_data and bool(_COMMENT.match(row.cells[0]))
        return not self.hashes_are_data or bool(_COMMENT.match(row.cells[0]))

    def _is_title(self, row: Row) -> bool:
        is_short = len(row.cells) < self.width or (row.n_filled == 1 and self.width > 2)
        is_comment = row.starts_with_hash and self.width > 1 and (row.n_filled == 1 or not self._is_full(row))
        return row.n_filled == 0 or is_comment or (is_short and 2 * row.n_filled <= self.width)

    def grid(self, rows: Iterable[Row]) -> pd.DataFrame:
        """Return the rows that have the table's width. Of the others, only comments and empty lines may be left out."""
        kept = {}
        for row in rows:
            if self._is_full(row) or (len(row.cells) > self.width >= row.n_filled > 0):
                kept[row.line] = row.cells[: self.width]
            elif self._is_comment(row):
                self.skipped.add(row.line)
            elif row.n_filled:
                raise ValueError(
                    f"{self.path}, line {row.line}, has {len(row.cells)} cell(s) where most lines have {self.width}. "
                    "Complete or delete the line, put quotes round text that holds the separator, or name another "
                    "separator with --delimiter."
                )
            elif self.width == 1 or row.cells[1:]:
                kept[row.line] = [""] * self.width
        cells = np.array(list(kept.values()), dtype=object).reshape(len(kept), self.width)
        return pd.DataFrame(cells, pd.Index(list(kept), dtype=np.int64), dtype=object).rename_axis("line")

    def _data_rows(self, grid: pd.DataFrame) -> pd.DataFrame:
        """Leave out the comments, repeated headers and empty rows that have the table's width."""
        starts = grid[0].dropna().unique() if grid[0].dtype == object else []
        names = [row[0] for row in self.header.rows]
        odd = [cell for cell in starts if cell in names or str(cell)[:1] in ("#", "", " ")]
        suspects = grid[grid[0].isin(odd) | grid[0].isna()]
        unwanted = []
        for line, cells in zip(suspects.index, suspects.to_numpy(object).tolist(), strict=True):
            row = Row(line, cells)
            if self._is_comment(row) or cells in self.header.rows or not (row.n_filled or self.expected.every_row):
                unwanted.append(line)
            elif not row.n_filled:
                note(f"{self.path} has rows whose every cell is empty. They are answered like any other.")
        self.skipped.update(unwanted)
        return grid.drop(unwanted) if unwanted else grid

    def table(self, grid: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of data under their names. A column with no name takes its number, or goes if it is empty."""
        grid = self._data_rows(grid)
        kept = [at for at, name in enumerate(self.header.names) if name or grid[at].map(written).str.strip().any()]
        table = grid[kept].set_axis([self.header.names[at] or str(at + 1) for at in kept], axis=1)
        if table.columns.has_duplicates:
            twice = table.columns[table.columns.duplicated()][0]
            raise ValueError(
                f"{self.path} has two columns named {twice!r}; rename one, or pass --no-header if that line is data."
            )
        return table

    def tell(self) -> None:
        """Note what was made of the rows that are not data."""
        if self.header.size == 0 and self.guesses_header:
            note(f"{self.path} has no header, so its columns are named 1, 2, ...; --header overrides that.")
        elif self.header.size > 1:
            note(f"{self.path}: the header has {self.header.size} rows; the data starts on line {self.first_line}.")
        if self.skipped:
            note(
                f"{self.path}: skipped {len(self.skipped)} title, comment, repeated header or empty row(s), the first "
                f"on line {min(self.skipped)}."
            )


def _first_rows(rows: Iterator[Row]) -> list[Row]:
    """Return a sample from the top, which no long run of comments or empty lines uses up."""
    top = list(itertools.islice(rows, _SAMPLE_ROWS))
    while sum(row.n_filled > 0 and not row.starts_with_hash for row in top) < 5 and len(top) < 50 * _SAMPLE_ROWS:
        if not (more := list(itertools.islice(rows, _SAMPLE_ROWS))):
            break
        top += more
    return top
