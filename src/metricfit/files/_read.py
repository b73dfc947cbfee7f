"""Tables as people save them: delimited text, Parquet or xlsx."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from metricfit.files import _text
from metricfit.files._delimited import choose_delimiter, split_quickly, split_rows
from metricfit.files._header import Expected
from metricfit.files._layout import TextLayout
from metricfit.files._workbooks import parquet_pieces, workbook_rows
from metricfit.model.schema._cells import bare_name, fold
from metricfit.model.schema._numbers import as_quantities, is_number, mostly_numbers, plain_numbers
from metricfit.model.schema._spelling import Dialect, Spelling

_TOTAL = re.compile(r"(?:(?:grand )?totals?|sum|summe|gesamt(?:summe|ergebnis)?|totale|totaal|合计|合計|итого):?")


@dataclass(frozen=True)
class ReadOptions:
    """What the user may settle when a file is ambiguous. None means that the file decides."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    missing: Sequence[str] = ()
    dates: str | None = None
    sheet: str | None = None


def read_table(path: str, options: ReadOptions, expected: Expected | None = None) -> pd.DataFrame:
    pieces = list(read_pieces(path, options, expected or Expected()))
    categories = dict.fromkeys(pieces[0].select_dtypes("category"), "category")  # each piece has its own
    return pieces[0] if len(pieces) == 1 else pd.concat(pieces).astype(categories)


def read_pieces(path: str, options: ReadOptions, expected: Expected) -> Iterator[pd.DataFrame]:
    """Yield a table in pieces of bounded size, indexed by line number. Cells are text as written, or typed."""
    with _text.open_bytes(path) as stream:
        kind = _text.binary_format(stream)
        if kind == "Parquet file":
            pieces = parquet_pieces(stream, path)
            dialect = Dialect(options.decimal, options.dates)
        elif kind == "zip archive":
            rows = workbook_rows(stream, path, options.sheet)
            layout = TextLayout(iter(rows), path, options.header, expected)
            dialect = _dialect(layout, options, "")
            pieces = iter([layout.table(layout.grid(rows[layout.first_line - 1 :]))])
            layout.tell()
        else:
            blocks = _text.text_blocks(stream, path, options.encoding, _text.BLOCK)
            start, delimiter = _with_delimiter(next(blocks, ""), options.delimiter, expected)
            layout = TextLayout(split_rows(start, delimiter, 1, path), path, options.header, expected)
            dialect = _dialect(layout, options, delimiter)
            blocks = itertools.chain([start.split("\n", layout.first_line - 1)[-1]], blocks)
            pieces = _text_pieces(blocks, layout, delimiter, _float_columns(layout, delimiter, dialect))
        is_empty = True
        for piece in filter(len, pieces):
            is_empty = False
            piece.attrs = {"metricfit": dialect}
            yield piece
    if is_empty:
        raise ValueError(f"{path} has no rows of data; it needs one for each example.")


def _dialect(layout: TextLayout, options: ReadOptions, delimiter: str) -> Dialect:
    spelling = Spelling()
    for _, cells in layout.sample.items():
        if mostly_numbers(cells):
            spelling.survey(cells)
    return Dialect(options.decimal, options.dates, delimiter == ";", layout.header.size, spelling.usual_mark)


def _text_pieces(
    blocks: Iterator[str], layout: TextLayout, delimiter: str, numeric: list[int]
) -> Iterator[pd.DataFrame]:
    line = layout.first_line
    for text, following in itertools.pairwise(itertools.chain(blocks, [None])):
        text = str(text).rstrip("\n") if following is None else str(text)
        if (grid := split_quickly(text, delimiter, layout.width, numeric)) is not None:
            grid.index = pd.RangeIndex(line, line + len(grid), name="line")
        else:
            grid = layout.grid(split_rows(text, delimiter, line, layout.path) if text else [])
            for column in numeric:
                if (numbers := plain_numbers(grid[column])) is not None:
                    grid[column] = numbers
        yield layout.table(grid)
        line += text.count("\n")
    layout.tell()


def _with_delimiter(text: str, given: str | None, expected: Expected) -> tuple[str, str]:
    """Return the text without Excel's hint of its delimiter, and the delimiter."""
    if hint := re.match(r'"?sep=([^"\n])"?\n', text):
        return text[hint.end() - 1 :], given or hint[1]
    # In a file of a model's only column, spaces and commas part nothing.
    first_line = text.lstrip().partition("\n")[0]
    is_alone = set(map(bare_name, expected.names)) == {bare_name(first_line.strip('"'))}
    return text, given or ("\t" if is_alone else choose_delimiter(text))


def _float_columns(layout: TextLayout, delimiter: str, dialect: Dialect) -> list[int]:
    """Return the columns that can be parsed while they are split, which is quicker. Their mark must be a point."""
    mark = dialect.decimal or dialect.likely_mark or ("." if delimiter == "," else None)
    if layout.expected.text is None or mark != ".":
        return []
    text = set(map(bare_name, layout.expected.text))
    return [
        at
        for at, cells in layout.sample.items()
        if bare_name(layout.header.names[at] or at + 1) not in text
        and any(cells)
        and plain_numbers(cells) is not None
        and not _may_be_codes([cell for cell in cells if cell.isdigit()])
    ]


def _may_be_codes(digits: list[str]) -> bool:
    """A float would lose a leading zero, which any later cell of one fixed width may have, or a sixteenth digit."""
    widths = set(map(len, digits))
    return any(re.match(r"0\d|\d{16}", cell) for cell in digits) or (len(widths) == 1 and min(widths) > 2)


def ends_with_totals(table: pd.DataFrame) -> bool:
    """Whether the last row alone is called a total, or holds the sum of each of several columns of numbers."""
    last = table.iloc[-1]
    if len(table) < 5:
        return False
    if any(_TOTAL.fullmatch(fold(cell)) and (table[name] == cell).sum() == 1 for name, cell in last.items()):
        return True
    n_sums = 0
    for _, cells in table.loc[:, last.map(is_number).to_numpy(bool)].items():
        numbers = np.nan_to_num(as_quantities(cells, Spelling.of(table).usual_mark or ".").numbers)
        rest, total = numbers[:-1], numbers[-1]
        if not np.isclose(rest.sum(), total, rtol=1e-3):
            return False
        n_sums += bool(np.count_nonzero(rest) > 2 and total)
    return n_sums > 1
