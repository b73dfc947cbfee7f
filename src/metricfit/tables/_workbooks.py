"""Tables in the binary formats, Parquet and xlsx."""

import io
import re
import warnings
from collections.abc import Callable

import pandas as pd

from metricfit._checks import listing, require
from metricfit.tables._cells import match_name


def read_parquet(data: bytes, path: str) -> pd.DataFrame:
    """Return columns of numbers as they are and any others as text, with the rows numbered from 1."""
    require("pyarrow", f"Reading {path}", extra="parquet")
    try:
        frame = pd.read_parquet(io.BytesIO(data))
    except Exception as error:  # the reader raises many kinds, and each means the same here
        raise ValueError(f"{path} is a damaged Parquet file ({error}); write it again.") from None
    if frame.empty:
        raise ValueError(f"{path} is empty; it needs a row for each example.")
    frame = frame.reset_index(drop=not any(frame.index.names) or frame.index.name in frame.columns)
    columns = {
        str(name).strip(): cells if cells.dtype.kind in "iuf" else _as_text(cells) for name, cells in frame.items()
    }
    return pd.DataFrame(columns).set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _as_text(cells: pd.Series) -> pd.Series:
    return cells.astype(object).map(str, na_action="ignore").astype(object).where(cells.notna(), "")


def workbook_text(data: bytes, path: str, sheet: str | None, note: Callable[[str], None]) -> str:
    """Return a sheet as CSV text, since it may have titles and notes as any such file may."""
    require("openpyxl", f"Reading {path}", extra="excel")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions, which hold no data
            sheets = pd.read_excel(
                io.BytesIO(data), None, header=None, dtype=object, na_filter=False, engine="openpyxl"
            )
    except Exception as error:
        raise ValueError(f"{path} is a damaged workbook ({error}); save it again, as xlsx or CSV.") from None
    filled = {name: frame for name, frame in sheets.items() if frame.size}
    # A sheet of one column holds notes, and cannot be both features and a target.
    tables = [name for name, frame in filled.items() if min(frame.shape) > 1] or list(filled)
    if sheet is None and len(tables) > 1:
        raise ValueError(f"{path} has the sheets {listing(tables)}; name one with --sheet.")
    name = next(iter(tables), None) if sheet is None else match_name(sheet, filled)
    if name is None:
        raise ValueError(
            f"{path} has no data{f' in a sheet {sheet!r}' if sheet else ''}; its sheets are {listing(sheets)}."
        )
    if sheet is None and len(filled) > 1:
        note(f"{path}: read the sheet {name!r}; --sheet names another.")
    return re.sub(r"\r\n?", "\n", filled[name].to_csv(index=False, header=False, lineterminator="\r\n"))
