"""Tables in the binary formats, Parquet and xlsx. Their numbers and dates stay typed."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import pandas as pd

from metricfit._caller import note
from metricfit._checks import listing, require
from metricfit.files._layout import Row
from metricfit.model.schema._cells import match_name

_BATCH_CELLS = 2**20
MAX_WORKBOOK_BYTES = 500_000_000
MAX_SHEET_CELLS = 20_000_000
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]{1,3})(\d+):[A-Z]+(\d+)"')

# The filled cells of a sheet, by their row and then their column, both counted from 1.
Sheet = dict[int, dict[int, Any]]


def parquet_pieces(stream: Any, path: str) -> Iterator[pd.DataFrame]:
    """Yield the table in pieces, with its rows numbered from 1. An index with a name is a column."""
    require("pyarrow", f"Reading {path}", extra="parquet")
    import pyarrow.parquet

    start = 0
    try:
        file = pyarrow.parquet.ParquetFile(stream)
        # pandas stores an index of evenly spaced numbers as its bounds, which pyarrow applies to whole files only.
        indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        ranges = [index for index in indexes if isinstance(index, dict)]
        for batch in file.iter_batches(1 + _BATCH_CELLS // max(1, len(file.schema))):
            piece, rows = batch.to_pandas(integer_object_nulls=True), pd.RangeIndex(start, start + len(batch))
            for index in ranges:
                piece.index = (index["start"] + index["step"] * rows).rename(index["name"])
            piece = piece.reset_index(drop=not any(piece.index.names) or piece.index.name in piece.columns)
            yield piece.rename(columns=lambda name: str(name).strip()).set_axis((rows + 1).rename("row"))
            start += len(piece)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"{path} is a damaged Parquet file ({error}); write it again.") from error


class _Refused(ValueError):
    """The workbook is sound, but cannot be used."""


def workbook_rows(stream: Any, path: str, sheet: str | None) -> list[Row]:
    """Return the rows of a sheet, which may have titles and notes as a text file may."""
    require("openpyxl", f"Reading {path}", extra="excel")
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions, which hold no data
            name, cells, has_rivals = _read_sheet(stream, sheet)
    except _Refused as error:
        raise ValueError(f"{path} {error}") from None
    except Exception as error:  # the reader raises many kinds, and each means the same here
        raise ValueError(f"{path} is a zip archive but no sound workbook ({error}); save it as xlsx or CSV.") from error
    if has_rivals:
        note(f"{path}: read the sheet {name!r}; --sheet names another.")
    columns = range(1, 1 + max(map(max, cells.values())))
    return [Row(line, [cells.get(line, {}).get(at, "") for at in columns]) for line in range(1, 1 + max(cells))]


def _read_sheet(stream: Any, wanted: str | None) -> tuple[str, Sheet, bool]:
    """Return the name and cells of the sheet that is wanted or is the only table, and whether others were passed."""
    from openpyxl import load_workbook
    from openpyxl.utils import column_index_from_string

    archive = zipfile.ZipFile(stream)
    if (size := sum(member.file_size for member in archive.infolist())) > MAX_WORKBOOK_BYTES:
        raise _Refused(f"unpacks to {size:,} bytes, past the limit of {MAX_WORKBOOK_BYTES:,}; save it as CSV.")
    sheets = {sheet.title: sheet for sheet in load_workbook(stream, read_only=True, data_only=True).worksheets}
    names = list(sheets) if wanted is None else filter(None, [match_name(wanted, sheets)])
    filled = {name: cells for name in names if (cells := _cells(sheets[name]))}
    # A sheet of one column holds notes, and cannot be both features and a target.
    tables = [name for name, cells in filled.items() if len(cells) > 1 and max(map(len, cells.values())) > 1]
    if len(tables := tables or list(filled)) > 1:
        raise _Refused(f"has the sheets {listing(tables)}; name one with --sheet.")
    if not tables:
        raise _Refused(f"has no data{f' in a sheet {wanted!r}' if wanted else ''}; its sheets are {listing(sheets)}.")
    name, cells = tables[0], filled[tables[0]]
    xml = archive.read(sheets[name]._worksheet_path)
    if re.search(rb"<(?:\w+:)?f[ >]", xml):
        is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
        _refuse_uncalculated(load_workbook(stream, read_only=True)[name], sheets[name], bool(is_stale))
    # Only the top cell of a merged range holds the value, which belongs to each of its rows.
    for letters, top, bottom in _MERGED.findall(xml):
        if (at := column_index_from_string(letters.decode())) in cells.get(int(top), {}):
            for line in filter(cells.__contains__, range(int(top), 1 + min(int(bottom), 2**20))):
                cells[line][at] = cells[int(top)][at]
    return name, cells, len(filled) > 1


def _cells(sheet: Any) -> Sheet:
    """An error, such as #REF!, comes as its text."""
    sheet.reset_dimensions()  # or every row is padded to the size that the sheet claims
    cells, width, n_passed = {}, 0, 0
    for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
        if filled := {at: cell for at, cell in enumerate(row, 1) if cell is not None and str(cell).strip()}:
            cells[line], width = filled, max(width, *filled)
        n_passed += len(row)
        if n_passed > MAX_SHEET_CELLS or (filled and line * width > MAX_SHEET_CELLS):
            raise _Refused(
                f"has a sheet {sheet.title!r} that reaches row {line:,} and column {max(width, len(row)):,}, past the "
                f"limit of {MAX_SHEET_CELLS:,} cells; delete any stray cell there, or save the table as CSV."
            )
    return cells


def _refuse_uncalculated(formulas: Any, values: Any, is_stale: bool) -> None:
    """A program may store a formula with no value or, in a workbook that asks to be calculated afresh, with 0."""
    formulas.reset_dimensions()
    rows = zip(formulas.iter_rows(), values.iter_rows(), strict=True)
    results = [value for row in rows for cell, value in zip(*row, strict=True) if cell.data_type == "f"]
    are_placeholders = is_stale and not any(cell.value for cell in results)
    for cell in results:
        # A formula whose value is empty text has the type of text.
        if cell.data_type == "n" and (cell.value is None or are_placeholders):
            raise _Refused(
                f"has in cell {cell.coordinate} of {values.title!r} a formula with no stored value. Open the workbook "
                "in a spreadsheet and save it, which calculates the values."
            )
