"""The files that commands write."""

import gzip
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import pandas as pd

from metricfit._caller import note
from metricfit.cli._terminal import print_bytes, print_text
from metricfit.storage._atomic import replacing

_BLOCK = 2**20
_FORMULA = re.compile(r"\s*[-+=@]\s*\S|[\t\r]")
_NUMBER = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")


def check_output(output: str, *inputs: str | None) -> None:
    """Refuse, before any work is done, an output that cannot be written or would destroy an input."""
    if not os.path.isdir(os.path.dirname(output) or "."):
        raise ValueError(f"Cannot write {output}: the folder {os.path.dirname(output)} does not exist.")
    for path in filter(None, inputs) if output != "-" and os.path.isfile(output) else ():
        with suppress(OSError):  # standard input may be no file
            if os.path.samestat(os.stat(output), os.stat(sys.stdin.fileno() if path == "-" else path)):
                raise ValueError(f"Writing {output} would overwrite an input file; choose another name.")


@contextmanager
def _writing(output: str) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """Yield a stream for a file, gzipped if its name says so, or for "-". Nothing arrives unless all is written."""
    if output in ("-", "/dev/stdout"):
        with tempfile.SpooledTemporaryFile(16 * _BLOCK) as spool:
            yield spool
            spool.seek(0)
            while lines := b"".join(spool.readlines(_BLOCK)):
                if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
                    print_text(lines.decode(), end="")
                else:
                    print_bytes(lines)
    elif output.endswith(".gz"):
        with replacing(output) as stream, gzip.GzipFile("", "wb", fileobj=stream) as compressed:
            yield compressed
    else:
        with replacing(output) as stream:
            yield stream


def write_output(content: bytes, output: str, what: str) -> None:
    with _writing(output) as stream:
        stream.write(content)
    if output != "-":
        note(f"Wrote {what} to {output}.")


def write_table(pieces: Iterable[pd.DataFrame], output: str) -> None:
    """Write the pieces of a table as one CSV file in UTF-8."""
    n_rows = 0
    with _writing(output) as stream:
        for piece in pieces:
            stream.write(_without_formulas(piece).to_csv(index=False, header=not n_rows, lineterminator="\n").encode())
            n_rows += len(piece)
    if output != "-":
        note(f"Wrote {n_rows} predictions to {output}.")


def _is_formula(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_FORMULA.match(cell)) and not _NUMBER.fullmatch(cell)


def _without_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula, which keeps it text."""

    def as_text(cell: Any) -> Any:
        if not _is_formula(cell):
            return cell
        note("Text that starts with =, +, - or @ was written after an apostrophe, so that no spreadsheet runs it.")
        return f"'{cell}"

    table = table.rename(columns=as_text)
    for name, cells in table.items():
        if cells.dtype.kind not in "biuf" and any(map(_is_formula, cells.unique())):
            table[name] = cells.map(as_text)
    return table
