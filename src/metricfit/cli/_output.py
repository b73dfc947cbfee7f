"""The files that commands write."""

import gzip
import os
import re
import sys
from typing import Any

import pandas as pd

from metricfit.cli._messages import note
from metricfit.storage._atomic import replacing


def check_output(output: str, *inputs: str | None) -> None:
    """Refuse, before any work is done, an output that cannot be written or would destroy an input."""
    if not os.path.isdir(os.path.dirname(output) or "."):
        raise ValueError(f"Cannot write {output}: the folder {os.path.dirname(output)} does not exist.")
    for path in inputs:
        if path not in (None, "-") and os.path.isfile(output) and os.path.samefile(output, str(path)):
            raise ValueError(f"Writing {output} would overwrite an input file; choose another name.")


def write_output(content: bytes, output: str, what: str) -> None:
    """Write to a file, gzipped if its name says so, or to standard output for "-"."""
    if output == "-":
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
        return
    with replacing(output) as stream:
        stream.write(gzip.compress(content) if output.endswith(".gz") else content)
    note(f"Wrote {what} to {output}.")


def _defused(cell: Any) -> Any:
    """Return text that a spreadsheet would run as a formula with an apostrophe in front, which keeps it text."""
    risky = (
        isinstance(cell, str) and re.match(r"\s*[-+=@]\s*\S|[\t\r]", cell) and not re.fullmatch(r"[-+]?[\d.]+", cell)
    )
    return f"'{cell}" if risky else cell


def write_table(table: pd.DataFrame, output: str) -> None:
    safe = table.rename(columns=_defused)
    changed = list(safe.columns) != list(table.columns)
    for name, cells in safe.items():
        texts = () if cells.dtype.kind in "biuf" else cells.dropna().unique()
        if risky := {text: _defused(text) for text in texts if _defused(text) != text}:
            safe[name], changed = cells.replace(risky), True
    if changed:
        note("Text that starts with =, +, - or @ was written after an apostrophe, so that no spreadsheet runs it.")
    write_output(safe.to_csv(index=False, lineterminator="\n").encode(), output, f"{len(table)} predictions")
