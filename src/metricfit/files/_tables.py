"""Delimited tables, as people save them. A small sniffer finds the layout, and the csv module splits the cells."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from metricfit.estimators.tables._cells import MISSING, as_numbers, fold, match_name
from metricfit.estimators.tables._dates import as_times, looks_like_dates
from metricfit.files._numbers import plain_numbers, respell_numbers
from metricfit.files._text import read_bytes, read_text
from metricfit.files._workbooks import parquet_text, workbook_text

_DELIMITERS = ("\t", ";", ",", "|", " ")
_SNIFFED_ROWS = 200


@dataclass(frozen=True)
class ReadOptions:
    """What the user may settle when a file is ambiguous. None means that the file decides."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    missing: Sequence[str] = ()
    dates: str | None = None
    sheet: str | None = None


def _records(text: str, delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each record's first line, and its cells."""
    lines = io.StringIO(text)
    if delimiter == " ":
        lines = io.StringIO(re.sub(r"(?m)^[ \t]+|[ \t]+$", "", text).replace("\t", " "))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    first = 1
    for cells in reader:
        yield first, cells
        first = reader.line_num + 1


def _filled(cells: list[str]) -> int:
    """Return the number of cells up to the last one that holds anything."""
    size = len(cells)
    while size and not cells[size - 1].strip():
        size -= 1
    return size


def _sniff(text: str, delimiter: str) -> tuple[float, int]:
    """Return the share of the first records that have the commonest width, and that width."""
    records = itertools.islice(_records(text[:1_000_000], delimiter), _SNIFFED_ROWS)
    try:
        widths = Counter(len(cells) for _, cells in records if _filled(cells) and not cells[0].startswith("#"))
    except csv.Error:
        widths = Counter()
    count, width = max(((count, width) for width, count in widths.items()), default=(1, 1))
    return count / max(1, widths.total()), width


def _choose_delimiter(text: str) -> str:
    found = {delimiter: _sniff(text, delimiter) for delimiter in _DELIMITERS}
    # Commas also mark decimals and spaces also part words, so the rarer marks win unless they fit clearly worse.
    usable = [delimiter for delimiter, (_, width) in found.items() if width > 1]
    best = max((found[delimiter][0] for delimiter in usable if delimiter != " " or len(usable) == 1), default=0.0)
    return next((delimiter for delimiter in usable if found[delimiter][0] >= best - 0.02), ",")


def _is_header(first: pd.Series, rest: pd.DataFrame, expected: Sequence[str]) -> bool:
    cells = first.str.strip()
    rest = rest[(rest != first).any(axis=1)]
    numbers = plain_numbers(cells, ",")
    is_number = ~np.isnan(as_numbers(cells)[0]) | ~np.isnan(as_numbers(numbers)[0])
    is_word = ~is_number & ~cells.isin(MISSING).to_numpy()
    if any(match_name(name, cells[is_word]) for name in expected):
        return True
    numeric = np.array(
        [rest[column].str.fullmatch(r"\s*[-+]?[\d.,]*\d(e[-+]?\d+)?\s*").mean() > 0.5 for column in rest]
    )
    if (is_word & numeric).any():
        return True
    if is_number.any():
        # pandas numbers the columns of a frame that has no names.
        return len(cells) > 2 and cells.tolist() in ([str(n + start) for n in range(len(cells))] for start in (0, 1))
    return not any(fold(cell) in set(rest[column].map(fold)) for column, cell in cells[is_word].items())


def read_table(
    path: str, options: ReadOptions, expected: Sequence[str] = (), note: Callable[[str], None] = lambda text: None
) -> pd.DataFrame:
    """Return a table's cells as text, indexed by line number, with numbers in Python's spelling.

    ``expected`` holds column names that the caller will ask for, which help to recognise a header. ``note`` hears
    of each line that is left out, other than an empty one.
    """
    data = read_bytes(path)
    if data.startswith(b"PAR1") and b"\0" in data[:4096]:
        text, options = parquet_text(data, path), replace(options, delimiter=",", header=True)
    elif data.startswith(b"PK\x03\x04") and b"xl/workbook" in data:
        text, options = workbook_text(data, path, options.sheet, note), replace(options, delimiter=",")
    else:
        text = read_text(path, data)
    delimiter = options.delimiter
    if declared := re.match(r'"?sep=(.)"?\n', text):  # Excel's own hint
        text, delimiter = text[declared.end() - 1 :], delimiter or declared[1]
    delimiter = delimiter or _choose_delimiter(text)
    try:
        lines, rows = _rows(text, delimiter, path, note)
    except csv.Error as error:
        raise ValueError(
            f"{path} cannot be read as CSV ({error}); look for a quotation mark that is not closed."
        ) from None
    if not rows:
        raise ValueError(f"{path} is empty; it needs a row for each example.")
    frame = pd.DataFrame(rows, index=pd.Index(lines, name="line"), dtype=object)

    header = options.header
    if header is None:
        header = _is_header(frame.iloc[0], frame.iloc[1:_SNIFFED_ROWS], expected)
    names = [cell.strip() for cell in rows[0]] if header else [""] * frame.shape[1]
    if header:
        frame = frame.iloc[1:]
        repeats = frame.index[frame[0] == rows[0][0]]
        repeats = repeats[(frame.loc[repeats] == rows[0]).all(axis=1)]
        if len(repeats):
            note(f"{path}: skipped {len(repeats)} repeat(s) of the header, the first on line {repeats[0]}.")
            frame = frame.drop(repeats)
    else:
        note(f"{path} has no header, so its columns are named 1, 2, ...; --header overrides that.")
    if frame.empty:
        raise ValueError(f"{path} has a header but no rows; if its one line is data, pass --no-header.")
    kept = [column for column, name in enumerate(names) if name or not header or frame[column].str.strip().any()]
    frame = frame[kept].set_axis([names[column] or str(column + 1) for column in kept], axis=1)
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise ValueError(
            f"{path} has two columns named {twice!r}; rename one, or pass --no-header if that line is data."
        )
    if options.missing:
        frame = frame.apply(lambda cells: cells.mask(cells.str.strip().isin(options.missing), ""))
    for name in frame if options.dates else ():
        if looks_like_dates(frame[name]):
            codes, times = as_times(frame[name], options.dates)
            frame[name] = frame[name].where(times.isna().to_numpy()[codes], times.astype(str).to_numpy()[codes])
    return respell_numbers(frame, path, options.decimal)


def _rows(text: str, delimiter: str, path: str, note: Callable[[str], None]) -> tuple[list[int], list[list[str]]]:
    """Return the line numbers and cells of the table itself, without titles, comments and empty lines."""
    width = _sniff(text, delimiter)[1]
    lines: list[int] = []
    rows: list[list[str]] = []
    skipped = []
    for line, cells in _records(text, delimiter, strict=not re.search(r'"[ \t]+(?:[,;|]|$)', text, re.MULTILINE)):
        filled = _filled(cells)
        # A line of bare separators is a row of missing cells, unless it pads the table's start or end.
        if filled == 0 and not (rows and len(cells) == width):
            continue
        comment = cells[0].startswith("#") and cells[0] not in MISSING and (filled == 1 or len(cells) != width)
        title = not rows and (2 * filled <= width and (filled == 1 or len(cells) < width))
        if (comment and width > 1) or (title and width > 2) or (title and len(cells) < width):
            skipped.append(line)
        elif not rows and len(cells) == width - 1:
            # R writes no name above its row names; elsewhere only the rows end with a delimiter.
            following = next((c for first, c in _records(text, delimiter) if first > line and _filled(c)), cells)
            lines.append(line)
            rows.append([*cells, ""] if _filled(following) < width else ["", *cells])
        elif len(cells) < width or filled > width:
            raise ValueError(
                f"{path}, line {line}, has {len(cells)} cell(s) where most lines have {width}. Complete or delete the "
                f"line, put quotes round text that holds {delimiter!r}, or name another separator with --delimiter."
            )
        else:
            lines.append(line)
            rows.append(cells[:width])
    while width > 1 and rows and not _filled(rows[-1]):
        rows.pop()
        skipped.append(lines.pop())
    if skipped:
        note(f"{path}: skipped {len(skipped)} title, comment or empty row(s), the first on line {min(skipped)}.")
    return lines, rows
