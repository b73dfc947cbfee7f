"""Delimited text as a grid of cells. A sniffer finds the delimiter and where the table starts; pandas splits it."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Ints
from metricfit.tables._cells import MISSING

_SNIFFED_ROWS, _SNIFFED_CELLS = 200, 20_000
_SNIFFED_CHARACTERS = 1_000_000
_DELIMITERS = ("\t", ";", ",", "|", " ")
# pandas pads a short line and cuts a long one in silence, so every line gets this cell at its end.
_END = "\x1e"


def _lines(text: str, delimiter: str) -> list[str]:
    lines = text.removesuffix("\n").split("\n")
    return [line.replace("\t", " ").strip(" ") for line in lines] if delimiter == " " else lines


def _records(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Yield, for a look at a few records, the number of each one's last line and its cells."""
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=strict)
    return ((reader.line_num, cells) for cells in reader)


def _filled(cells: list[str]) -> int:
    """Return the number of cells up to the last one that holds anything."""
    size = len(cells)
    while size and not cells[size - 1].strip():
        size -= 1
    return size


def _is_comment(cells: list[str], width: int) -> bool:
    marked = cells[0].startswith("#") and cells[0] not in MISSING
    return marked and width > 1 and (_filled(cells) == 1 or len(cells) != width)


def _is_title(cells: list[str], width: int) -> bool:
    return 2 * _filled(cells) <= width and (len(cells) < width or (_filled(cells) == 1 and width > 2))


def _sniff(text: str, delimiter: str) -> tuple[float, int]:
    """Return the share of the first records that have the commonest width, and that width."""
    records = itertools.islice(_records(_lines(text[:_SNIFFED_CHARACTERS], delimiter), delimiter), _SNIFFED_ROWS)
    widths: Counter[int] = Counter()
    with contextlib.suppress(csv.Error):  # at a huge cell; the records before it still count
        widths.update(len(cells) for _, cells in records if _filled(cells) and not cells[0].startswith("#"))
    count, width = max(((count, width) for width, count in widths.items()), default=(1, 1))
    return count / max(1, widths.total()), width


def _choose_delimiter(text: str) -> str:
    found = {delimiter: _sniff(text, delimiter) for delimiter in _DELIMITERS}
    # Commas also mark decimals and spaces also part words, so the rarer marks win unless they fit clearly worse.
    usable = [delimiter for delimiter, (_, width) in found.items() if width > 1]
    best = max((found[delimiter][0] for delimiter in usable if delimiter != " " or len(usable) == 1), default=0.0)
    return next((delimiter for delimiter in usable if found[delimiter][0] >= best - 0.02), ",")


class Grid:
    """The table in a text, without titles, comments and empty lines. Rows are indexed by their first line.

    ``skipped`` gathers the lines that were left out, other than empty ones.
    """

    def __init__(self, text: str, delimiter: str | None, path: str) -> None:
        if declared := re.match(r'"?sep=([^"\n])"?\n', text):  # Excel's own hint
            text, delimiter = text[declared.end() - 1 :], delimiter or declared[1]
        self.delimiter, self.path, self.skipped = delimiter or _choose_delimiter(text), path, set[int]()
        self.lines, self.width = _lines(text, self.delimiter), _sniff(text, self.delimiter)[1]
        self.start = self._find_start()

    def top(self) -> pd.DataFrame:
        """Return the first rows, as text."""
        size = max(10, min(_SNIFFED_ROWS, _SNIFFED_CELLS // self.width))
        rows = self._read(self.start, (), top=True, n_records=size)
        # A long run of comments or empty lines may have used up the sample.
        return rows if len(rows) > 5 else self._read(self.start, (), top=True)

    def rows(self, start: int, numeric: Sequence[int]) -> pd.DataFrame:
        """Return the rows from a line on. The ``numeric`` columns are floats if all their cells allow it."""
        try:
            frame = self._read(start, numeric)
        except ValueError:
            if not numeric:
                raise
            frame = self._read(start, ())
        # A line of bare separators is a row of missing cells, unless it pads the table's end.
        size = len(frame)
        while self.width > 1 and size and not self.lines[frame.index[size - 1] - 1].strip(f' \t"{self.delimiter}'):
            size -= 1
        self.skipped.update(frame.index[size:])
        return frame.iloc[:size]

    @contextlib.contextmanager
    def _minding_quotes(self, start: int) -> Iterator[None]:
        try:
            yield
        except (csv.Error, pd.errors.ParserError):
            line = next((n for n, text in enumerate(self.lines[start - 1 :], start) if text.count('"') % 2), start)
            raise ValueError(
                f"{self.path} cannot be read as CSV; look for a quotation mark that is not closed, near line {line}."
            ) from None

    def _record(self, line: int, span: int) -> list[str]:
        lines = self.lines[line - 1 : line - 1 + span]
        # A quotation mark that is left open pairs with the next one that opens, which only strict rules notice.
        strict = not any(re.search(r'"[ \t]+(?:[,;|]|$)', part) for part in lines)
        with self._minding_quotes(line):
            return next(_records(lines, self.delimiter, strict))[1]

    def _find_start(self) -> int:
        line = 1
        with self._minding_quotes(line):
            for last, cells in _records(self.lines, self.delimiter):
                if _filled(cells):
                    if not (_is_comment(cells, self.width) or _is_title(cells, self.width)):
                        return line
                    if last > line:
                        self._record(line, last + 1 - line)
                    self.skipped.add(line)
                line = last + 1
        raise ValueError(f"{self.path} is empty; it needs a row for each example.")

    def _read(
        self, start: int, numeric: Sequence[int], top: bool = False, n_records: int | None = None
    ) -> pd.DataFrame:
        frame, spans = self._split(start, numeric, n_records)
        odd = (frame.pop(self.width) != _END) | (spans > 1)
        if 0 not in numeric:
            odd |= frame[0].str.startswith("#")
        if self.width == 1:
            odd |= frame[0].isna() | (frame[0] == "")
        # The few records that are not one full line get a closer look.
        rows = {
            line: self._mended(line, span, top and line == start)
            for line, span in zip(frame.index[odd], spans[odd], strict=True)
        }
        texts = sorted(set(frame) - set(numeric))
        if kept := {line: cells for line, cells in rows.items() if cells is not None}:
            frame.loc[list(kept), texts] = np.array(list(kept.values()), dtype=object)[:, texts]
        return frame.drop(rows.keys() - kept.keys()) if len(kept) < len(rows) else frame

    def _split(self, start: int, numeric: Sequence[int], n_records: int | None) -> tuple[pd.DataFrame, Ints]:
        """Return the first cells of each record, one more than a row has, and how many lines the record takes."""
        lines, columns = self.lines[start - 1 :], list(range(self.width + 1))
        header = self.delimiter.join(['""'] * self.width)  # pandas takes the number of columns from this line
        engine: dict[str, Any] = {"low_memory": False} if self.delimiter.isascii() else {"engine": "python"}
        with self._minding_quotes(start):
            frame = pd.read_csv(
                io.BytesIO(f"{self.delimiter}{_END}\n".join([header, *lines, ""]).encode()),
                sep=self.delimiter,
                header=0,
                names=columns,
                usecols=columns,
                index_col=False,
                nrows=n_records,
                dtype=dict.fromkeys(columns, object) | dict.fromkeys(numeric, np.float64),
                na_values={column: [*MISSING, _END] for column in numeric},
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                **engine,
            )
        spans = np.ones(len(frame), np.intp)
        quoted = len(frame) < len(lines) and any('"' in line for line in lines[:n_records])
        for column in set(columns) - set(numeric) if quoted else ():
            spans += frame[column].fillna("").str.count("\n").to_numpy(np.intp)
        return frame.set_axis(pd.Index(start + np.cumsum(spans) - spans, name="line")), spans

    def _mended(self, line: int, span: int, is_header: bool) -> list[str] | None:
        """Return a record's cells, or None if it is no part of the table."""
        cells, width = self._record(line, span), self.width
        with self._minding_quotes(line):
            if is_header and len(cells) == width - 1:
                # R writes no name above its row names; elsewhere only the rows end with a delimiter.
                later = (row for _, row in _records(self.lines[line - 1 + span :], self.delimiter))
                return [*cells, ""] if _filled(next(filter(_filled, later), cells)) < width else ["", *cells]
        if not _filled(cells) and len(cells) != width:
            return None
        if _is_comment(cells, width):
            self.skipped.add(line)
            return None
        if len(cells) < width or _filled(cells) > width:
            raise ValueError(
                f"{self.path}, line {line}, has {len(cells)} cell(s) where most lines have {width}. Complete or delete "
                f"the line, put quotes round text that holds {self.delimiter!r}, or name another separator with "
                "--delimiter."
            )
        return cells[:width]
