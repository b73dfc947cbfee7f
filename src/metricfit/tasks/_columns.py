"""Choosing a table's columns and labels, and telling the user what was made of them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from metricfit._caller import note
from metricfit._checks import Array, listing, place_of, plain, suggestion
from metricfit.metrics._labels import label_array
from metricfit.tables._cells import as_target, match_name
from metricfit.tables._encoder import EMPTY, NumberColumn, TableEncoder, TextColumn
from metricfit.tables._read import ReadOptions, read_table
from metricfit.tasks._task import Options


def find_column(table: pd.DataFrame, name: str, path: str, role: str) -> str:
    found = match_name(name, table.columns)
    if found is None:
        hint = suggestion(name, table.columns)
        raise ValueError(f"{path} has no column {name!r} ({role}); it has {listing(table.columns, 12)}.{hint}")
    return found


def known_rows(table: pd.DataFrame, missing: Array, names: Sequence[str]) -> pd.DataFrame:
    """Leave out, with a note, the rows that lack a value in one of the named columns."""
    if missing.any():
        which = " or ".join(map(repr, names))
        note(
            f"Left out {missing.sum()} row(s) with no value for {which}, the first on {place_of(table.index, missing)}."
        )
    return table[~missing]


def labelled_rows(table: pd.DataFrame, target: str, known: Iterable[Any] | None = None) -> tuple[pd.DataFrame, Array]:
    """Return the rows that have a label, and their labels."""
    labels = as_target(table[target], known)
    missing = pd.isna(labels)
    if missing.all():
        raise ValueError(f"The target column {target!r} is empty; name the column of labels with --target.")
    return known_rows(table, missing, [target]), label_array(labels[~missing])


def check_seen(table: pd.DataFrame, target: str, y: Array, classes: Sequence[Any], refuse: bool = True) -> None:
    """Refuse labels that training did not see, or only tell of them."""
    if (unseen := ~pd.Index(y).isin(classes)).any():
        found = f"{target!r} holds {listing(pd.unique(y[unseen]))}, first on {place_of(table.index, unseen)}"
        if refuse:
            raise ValueError(f"{found}, but the labels are {listing(classes)}; correct it in the file.")
        note(f"{found}, which training did not see.")


def refuse_missing(cells: pd.DataFrame) -> None:
    for row, column in np.argwhere(cells.isna().to_numpy())[:1]:
        place = f"{cells.index.name} {cells.index[row]}".capitalize()
        raise ValueError(f"{place} has no value for {cells.columns[column]!r}, and this model fills none in.")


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


def new_encoder(table: pd.DataFrame, target: str, options: Options) -> TableEncoder:
    keep = named_columns(table, options.keep, options.data, "--keep")
    return TableEncoder(target, tuple(options.reading.missing), tuple(keep))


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
        note(f"Left out the column {name!r}, which {reason}{'' if reason == EMPTY else '; --keep uses it'}.")
    numbers = [column for column in encoder.columns_ if isinstance(column, NumberColumn)]
    filled = [column.name for column in numbers if column.flagged]
    note(
        f"Read {n_samples} rows, with {len(numbers)} number and {len(encoder.columns_) - len(numbers)} text column(s)."
    )
    if units := [f"{column.name!r} in {column.unit}" for column in numbers if column.unit]:
        note(f"Numbers with a unit: {', '.join(units)}.")
    if filled:
        note(f"Filled missing numbers with the median, and marked them, in {listing(filled)}.")


def read_for(encoder: TableEncoder, path: str, labels: Sequence[str], reading: ReadOptions) -> pd.DataFrame:
    """Read a table for a saved model, which needs the encoder's columns and these columns of labels."""
    options = replace(reading, missing=(*reading.missing, *encoder.missing))
    texts = [column.name for column in encoder.columns_ if isinstance(column, TextColumn)]
    return read_table(path, options, [*labels, *texts], [column.name for column in encoder.columns_], note)


def read_labelled(
    encoder: TableEncoder, path: str, target: str | None, labels: Sequence[str], reading: ReadOptions
) -> tuple[pd.DataFrame, str]:
    """Read a table to evaluate a saved model on, and find its target: the given one, or that of training."""
    if (target := target or encoder.target) is None:
        raise ValueError("The model was saved from Python and does not know its target column; name it with --target.")
    table = read_for(encoder, path, [target, *labels], reading)
    return table, find_column(table, target, path, "the true labels; --target names another")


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
        raise ValueError(f"{path}: {error}") from error
