"""A table's labels and groups: which rows have one, which spellings were merged, and which class is positive."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from metricfit._caller import note
from metricfit._checks import Array, Ints, listing, place_of, plain
from metricfit.metrics._labels import default_positive, factorize, label_array, usual_positive
from metricfit.model.schema._labels import as_target, group_labels, spellings_of
from metricfit.model.schema._numbers import as_quantities, bare_number
from metricfit.model.schema._spelling import Spelling
from metricfit.tasks._reading import known_rows, named_columns
from metricfit.tasks._task import CommandOptions

_KEEP_APART = "fit with --exact-labels to keep labels as written"


def labelled_rows(
    table: pd.DataFrame, target: str, exact: bool, known: Iterable[Any] | None = None
) -> tuple[pd.DataFrame, Array]:
    """Return the rows that have a label, and their labels."""
    labels = as_target(table[target], known, exact)
    spellings = spellings_of(table[target], labels)
    if marks := list(filter(None, spellings.pop(None, []))):
        note(f"Read {listing(marks)} in {target!r} as missing; {_KEEP_APART}.")
    if not spellings:
        raise ValueError(f"The target column {target!r} is empty; name the column of labels with --target.")
    _note_merged(spellings, target, _KEEP_APART)
    missing = pd.isna(labels)
    codes, classes = factorize(labels[~missing])
    return known_rows(table, missing, [target]), label_array(classes)[codes]


def _note_merged(spellings: dict[Any, list[str]], target: str, remedy: str) -> None:
    if merged := [" = ".join(map(repr, texts[:4])) for texts in spellings.values() if len(texts) > 1]:
        note(f"Merged spellings of the labels in {target!r}: {'; '.join(merged[:5])}. If they differ, {remedy}.")


def as_levels(cells: pd.Series, y: Array) -> tuple[Array, tuple[tuple[Any, str], ...]]:
    """Return labels such as "1,5" or "2.50" as numbers, with the text of each. Other labels stay as they are."""
    if y.dtype.kind in "if" or None in map(bare_number, set(y.tolist())):
        return y, ()
    numbers, wrong, _ = as_quantities(cells, Spelling.of(cells).mark(cells) or ".")
    if wrong.any():
        return y, ()
    levels = numbers if (numbers % 1).any() else numbers.astype(np.int64)
    spellings = spellings_of(cells, levels)
    _note_merged(spellings, str(cells.name), "use a metric that does not read them as numbers")
    return levels, tuple((plain(level), texts[0]) for level, texts in spellings.items())


def check_seen(table: pd.DataFrame, target: str, y: Array, classes: Sequence[Any], refuse: bool = True) -> None:
    """Refuse labels that training did not see, or only tell of them."""
    if (unseen := ~pd.Index(y).isin(classes)).any():
        problem = f"{target!r} holds {listing(pd.unique(y[unseen]))}, first on {place_of(table.index, unseen)}"
        if refuse:
            raise ValueError(f"{problem}, but the labels are {listing(classes)}; correct it in the file.")
        note(f"{problem}, which training did not see.")


def positive_class(classes: Array, counts: Array, positive: str | None) -> Any:
    """Return the label that ``--positive`` names or, without it, the usual or else the rarer of two."""
    if positive is not None:
        label = as_target(pd.Series([positive]), classes.tolist())[0]
        if label not in classes.tolist():
            raise ValueError(f"--positive is {positive!r}, but the target's labels are {listing(classes)}.")
        return label
    labels = classes.tolist()
    label = default_positive(labels, counts)
    why = "the later of two equally common" if counts[0] == counts[1] else "the rarer one"
    why = why if usual_positive(labels) is None else "as is usual"
    size = f"{counts[labels.index(label)]} of {counts.sum()} rows"
    note(f"The positive class is {label!r}, {why} ({size}); --positive changes that.")
    return label


def two_classes(y: Array, target: str, purpose: str) -> tuple[Array, Array]:
    """Return the two labels, and how often each occurs."""
    classes, counts = np.unique(y, return_counts=True)
    if len(classes) != 2:
        raise ValueError(f"The target {target!r} holds {listing(classes)}, but {purpose}; correct it in the file.")
    return classes, counts


def grouped_rows(table: pd.DataFrame, sensitive: Sequence[str]) -> pd.DataFrame:
    """Return the rows whose group is known."""
    missing = group_labels(table, sensitive).isna().any(axis=1).to_numpy()
    if missing.all():
        raise ValueError(f"Every row lacks a value for {' or '.join(map(repr, sensitive))}, so no group is known.")
    return known_rows(table, missing, sensitive)


def sensitive_columns(table: pd.DataFrame, target: str, options: CommandOptions) -> list[str]:
    names = named_columns(table, options.sensitive, options.data, "--sensitive")
    if target in names:
        raise ValueError(f"--sensitive names the target {target!r}; name the column that defines the groups.")
    return names


def group_codes(groups: pd.DataFrame) -> Ints:
    return groups.groupby(list(groups), sort=False).ngroup().to_numpy()
