"""Tables in the binary formats, Parquet and xlsx. Their numbers and dates stay typed."""

import warnings
from collections.abc import Iterator
from typing import Any

import pandas as pd

from metricfit._caller import note
from metricfit._checks import listing, require
from metricfit.files._layout import Row
from metricfit.model.schema._cells import match_name

_BATCH_CELLS = 2**20


def parquet_pieces(stream: Any, path: str) -> Iterator[pd.DataFrame]:
    """Yield the table in pieces, with its rows numbered from 1."""
    require("pyarrow", f"Reading {path}", extra="parquet")
    import pyarrow.parquet

    start = 1
    try:
        file = pyarrow.parquet.ParquetFile(stream)
        for batch in file.iter_batches(1 + _BATCH_CELLS // max(1, len(file.schema))):
            piece = batch.to_pandas(integer_object_nulls=True)
            piece = piece.reset_index(drop=not any(piece.index.names) or piece.index.name in piece.columns)
            columns = {
                str(name).strip(): cells if cells.dtype.kind in "iufM" else cells.astype(object).map(_simple)
                for name, cells in piece.items()
            }
            yield pd.DataFrame(columns).set_axis(pd.RangeIndex(start, start + len(piece), name="row"))
            start += len(piece)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"{path} is a damaged Parquet file ({error}); write it again.") from error


def _simple(cell: Any) -> Any:
    """Return a list or a truth value as text, and "" for a missing cell."""
    if isinstance(cell, bool) or pd.api.types.is_list_like(cell):
        return str(cell)
    return "" if pd.isna(cell) else cell


def workbook_rows(stream: Any, path: str, sheet: str | None) -> list[Row]:
    """Return the rows of a sheet, which may have titles and notes as a text file may."""
    require("openpyxl", f"Reading {path}", extra="excel")
    sheets = _read_sheets(stream, path)
    filled = {name: frame for name, frame in sheets.items() if frame.size}
    # A sheet of one column holds notes, and cannot be both features and a target.
    tables = [name for name, frame in filled.items() if min(frame.shape) > 1] or list(filled)
    if sheet is None and len(tables) > 1:
        raise ValueError(f"{path} has the sheets {listing(tables)}; name one with --sheet.")
    name = next(iter(tables), None) if sheet is None else match_name(sheet, filled)
    if name is None:
        where = f" in a sheet {sheet!r}" if sheet else ""
        raise ValueError(f"{path} has no data{where}; its sheets are {listing(sheets)}.")
    if sheet is None and len(filled) > 1:
        note(f"{path}: read the sheet {name!r}; --sheet names another.")
    _refuse_uncalculated(stream, path, name)
    return [Row(line, list(map(_simple, cells))) for line, cells in enumerate(filled[name].to_numpy().tolist(), 1)]


def _read_sheets(stream: Any, path: str) -> dict[str, pd.DataFrame]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions, which hold no data
            return pd.read_excel(stream, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except Exception as error:  # the reader raises many kinds, and each means the same here
        raise ValueError(f"{path} is a zip archive but no sound workbook ({error}); save it as xlsx or CSV.") from error


def _refuse_uncalculated(stream: Any, path: str, name: str) -> None:
    """A program may write a formula with no value, which would pass for an empty cell."""
    from openpyxl import load_workbook

    def cells(data_only: bool) -> Iterator[Any]:
        sheet = load_workbook(stream, read_only=True, data_only=data_only)[name]
        sheet.reset_dimensions()
        return (cell for row in sheet.iter_rows() for cell in row if hasattr(cell, "coordinate"))

    with warnings.catch_warnings(action="ignore"):
        formulas = {cell.coordinate for cell in cells(data_only=False) if cell.data_type == "f"}
        for cell in cells(data_only=True) if formulas else ():
            # A formula whose value is empty text has the type of text.
            if cell.value is None and cell.data_type == "n" and cell.coordinate in formulas:
                raise ValueError(
                    f"{path}, cell {cell.coordinate} of {name!r}, holds a formula with no stored value. Open the "
                    "workbook in a spreadsheet and save it, which calculates the values."
                )
