"""Tables in the binary formats, Parquet and xlsx, as the text that a CSV file of them would hold."""

import io
import warnings
from collections.abc import Callable

import pandas as pd

from metricfit._checks import listing, require
from metricfit.estimators.tables._cells import match_name


def _as_csv(frame: pd.DataFrame, header: bool) -> str:
    return frame.to_csv(index=False, header=header, lineterminator="\n")


def parquet_text(data: bytes, path: str) -> str:
    require("pyarrow", f"Reading {path}", extra="parquet")
    try:
        frame = pd.read_parquet(io.BytesIO(data))
    except Exception as error:  # the reader raises many kinds, and each means the same here
        raise ValueError(f"{path} is a damaged Parquet file ({error}); write it again.") from None
    return _as_csv(frame.reset_index() if any(frame.index.names) else frame, header=True)


def workbook_text(data: bytes, path: str, sheet: str | None, note: Callable[[str], None]) -> str:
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
    return _as_csv(filled[name], header=False)
