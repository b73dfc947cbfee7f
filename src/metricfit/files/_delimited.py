"""Delimited text as rows of cells."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from metricfit.files._layout import Row, usual_width
from metricfit.model.schema._cells import MISSING

_DELIMITERS = ("\t", ";", ",", "|", " ")
_QUOTED = re.compile(r'"[^"\n]*"')


def split_rows(text: str, delimiter: str, first_line: int = 1, path: str | None = None) -> Iterator[Row]:
    """Yield each row with the number of its first line. Given the file's ``path``, refuse an open quotation."""
    csv.field_size_limit(2**31 - 1)
    lines = text.removesuffix("\n").split("\n")
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip(" ") for line in lines]
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    start = 0
    for cells in reader:
        if path and cells and (reader.line_num > start + 1 or cells[-1].endswith("\n")):
            # A quotation that is left open ends where the next one opens, which only the strict rules notice.
            own = (re.sub(r'" +(?=[,;|\t]|$)', '"', line) + "\n" for line in lines[start : reader.line_num])
            try:
                next(csv.reader(own, delimiter=delimiter, skipinitialspace=True, strict=True))
            except csv.Error:
                raise ValueError(
                    f"{path} cannot be read as CSV; look for a quotation mark that is not closed, near line "
                    f"{first_line + start}."
                ) from None
        yield Row(first_line + start, cells)
        start = reader.line_num


def choose_delimiter(text: str) -> str:
    """Return the delimiter that gives the first rows the most even width."""
    evenness = {}
    for delimiter in _DELIMITERS:
        width, share = usual_width(itertools.islice(split_rows(text[: 2**20], delimiter), 200))
        if width > 1:
            evenness[delimiter] = share
    # Commas also mark decimals and spaces also part words, so the rarer marks win unless they fit clearly worse.
    best = max((share for delimiter, share in evenness.items() if delimiter != " "), default=0.0)
    return next((delimiter for delimiter, share in evenness.items() if share >= best - 0.02), ",")


def split_quickly(text: str, delimiter: str, width: int, numeric: Sequence[int]) -> pd.DataFrame | None:
    """Let pandas split text whose every line is one full row, with floats in the ``numeric`` columns."""
    n_lines = text.count("\n") + (not text.endswith("\n"))
    # pandas refuses a long line but pads a short one, which the count of delimiters gives away.
    if width == 1 or not delimiter.isascii() or _QUOTED.sub("", text).count(delimiter) != n_lines * (width - 1):
        return None
    try:
        frame = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=delimiter,
            header=None,
            dtype=dict.fromkeys(range(width), object) | dict.fromkeys(numeric, np.float64),
            na_values=dict.fromkeys(numeric, MISSING),
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    except ValueError:
        return None
    return frame if frame.shape == (n_lines, width) else None
