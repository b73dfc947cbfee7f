"""Tables as people save them: delimited text, Parquet or xlsx."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from metricfit.tables._cells import bare_name, quick_numbers
from metricfit.tables._dates import as_times, looks_like_dates
from metricfit.tables._delimited import Grid
from metricfit.tables._header import Header
from metricfit.tables._numbers import respell_numbers, to_respell
from metricfit.tables._text import read_bytes, read_text
from metricfit.tables._workbooks import read_parquet, workbook_text


@dataclass(frozen=True)
class ReadOptions:
    """What the user may settle when a file is ambiguous. None means that the file decides."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    missing: Sequence[str] = ()
    dates: str | None = None
    sheet: str | None = None


def read_table(
    path: str,
    options: ReadOptions,
    labels: Sequence[str] | None = None,
    features: Sequence[str] = (),
    note: Callable[[str], None] = lambda text: None,
) -> pd.DataFrame:
    """Return a table indexed by line number. A column holds floats, or text with numbers in Python's spelling.

    The columns that ``labels`` names, or all if it is None, keep their text, in which 007 is not 7. These and
    ``features`` help to recognise a header. ``note`` hears of each line that is left out, other than an empty one.
    """
    data = read_bytes(path)
    if data.startswith(b"PAR1") and b"\0" in data[:4096]:
        frame = read_parquet(data, path)
    else:
        if data.startswith(b"PK\x03\x04") and b"xl/workbook" in data:
            grid = Grid(workbook_text(data, path, options.sheet, note), ",", path)
        else:
            grid = Grid(read_text(path, data), options.delimiter, path)
        del data
        frame = _read_grid(grid, options, labels, features, note)

    for name, cells in frame.items() if options.missing or options.dates else ():
        if cells.dtype != object:
            frame[name] = cells.mask(cells.isin(pd.to_numeric(list(options.missing), errors="coerce")))
            continue
        if options.missing:
            frame[name] = cells = cells.mask(cells.str.strip().isin(options.missing), "")
        if options.dates and looks_like_dates(cells):
            codes, times = as_times(cells, options.dates)
            frame[name] = cells.where(times.isna().to_numpy()[codes], times.astype(str).to_numpy()[codes])
    return respell_numbers(frame, path, options.decimal)


def _read_grid(
    grid: Grid, options: ReadOptions, labels: Sequence[str] | None, features: Sequence[str], note: Callable[[str], None]
) -> pd.DataFrame:
    top = grid.top()
    header = Header.find(top, options.header, [*(labels or ()), *features], options.missing)
    rows = sample = top.iloc[header.size :]
    if len(sample):
        numeric = []
        if labels is not None and not to_respell(sample, options.decimal):
            texts = set(map(bare_name, labels))
            names = (name or str(column + 1) for column, name in enumerate(header.names))
            numeric = [at for at, name in enumerate(names) if bare_name(name) not in texts and _fits_floats(sample[at])]
        rows = grid.rows(sample.index[0], numeric)
    if skipped := grid.skipped:
        note(f"{grid.path}: skipped {len(skipped)} title, comment or empty row(s), the first on line {min(skipped)}.")
    return header.over(rows, grid.path, note)


def _fits_floats(cells: pd.Series) -> bool:
    """Whether cells are plain numbers, and no codes too long for a float to keep."""
    numbers = quick_numbers(cells)
    return numbers is not None and not (abs(numbers) >= 1e15).any()
