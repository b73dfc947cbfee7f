"""Choosing a table's columns and labels, and telling the user what was made of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Array, listing, plain
from metricfit.cli._messages import note
from metricfit.cli._shared import find_column
from metricfit.estimators.tables._cells import as_target, match_name
from metricfit.estimators.tables._encoder import NumberColumn, TableEncoder, TextColumn
from metricfit.files._tables import ReadOptions, read_table


def named_columns(table: pd.DataFrame, given: Sequence[str], path: str, option: str) -> list[str]:
    """Return the columns that a repeatable option names, singly or in comma-separated lists."""
    names = [part for name in given for part in ([name] if match_name(name, table.columns) else name.split(","))]
    return list(dict.fromkeys(find_column(table, name, path, option) for name in names))


def dropped_columns(table: pd.DataFrame, drop: Sequence[str], path: str, target: str) -> list[str]:
    dropped = named_columns(table, drop, path, "--drop")
    if target in dropped:
        raise ValueError(
            f"--drop names the target {target!r}; the target is never a feature, so leave it out of --drop."
        )
    return dropped


def new_encoder(table: pd.DataFrame, target: str, keep: Sequence[str], path: str, options: ReadOptions) -> TableEncoder:
    return TableEncoder(target, tuple(options.missing), tuple(named_columns(table, keep, path, "--keep")))


def positive_class(classes: Array, counts: Array, positive: str | None) -> Any:
    """Return the label that ``--positive`` names or, without it, the rarer of two."""
    if positive is not None:
        label = as_target(pd.Series([positive]), classes.tolist())[0]
        if label not in classes.tolist():
            raise ValueError(f"--positive is {positive!r}, but the target's labels are {listing(classes)}.")
        return label
    rarer = int(counts[1] <= counts[0])
    why = "the rarer one" if counts[0] != counts[1] else "the later of two equally common"
    label = plain(classes[rarer])
    note(f"The positive class is {label!r}, {why} ({counts[rarer]} of {counts.sum()} rows); --positive changes that.")
    return label


def two_classes(y: Array, target: str, purpose: str) -> tuple[Array, Array]:
    """Return the two labels, and how often each occurs."""
    classes, counts = np.unique(y, return_counts=True)
    if len(classes) != 2:
        raise ValueError(f"The target {target!r} holds {listing(classes)}, but {purpose}; correct it in the file.")
    return classes, counts


def describe_columns(encoder: TableEncoder, n_samples: int) -> None:
    for name, reason in encoder.left_out_.items():
        note(f"Left out the column {name!r}, which {reason}.")
    numbers = [column for column in encoder.columns_ if isinstance(column, NumberColumn)]
    filled = [column.name for column in numbers if column.flagged]
    note(
        f"Read {n_samples} rows, with {len(numbers)} number and {len(encoder.columns_) - len(numbers)} text column(s)."
    )
    if filled:
        note(f"Filled missing numbers with the median, and marked them, in {listing(filled)}.")


def read_for(encoder: TableEncoder, path: str, names: Sequence[str], reading: dict[str, Any]) -> pd.DataFrame:
    """Read a table for a saved model, which needs the encoder's columns and these."""
    options = ReadOptions(**reading)
    options = replace(options, missing=(*options.missing, *encoder.missing))
    return read_table(path, options, [*names, *(column.name for column in encoder.columns_)], note)


def note_unseen(encoder: TableEncoder, table: pd.DataFrame) -> None:
    for column, cells in zip(encoder.columns_, encoder.cells(table), strict=True):
        if isinstance(column, TextColumn) and (unseen := cells[column.codes(cells) < 0]).size:
            examples = listing(unseen.unique(), 3)
            note(f"{len(unseen)} value(s) of {column.name!r} are new or rare, so they add nothing: {examples}.")


@contextmanager
def naming_file(path: str) -> Iterator[None]:
    """Put a file's name in front of any refusal of its contents."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
