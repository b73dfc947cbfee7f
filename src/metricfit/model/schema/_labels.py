"""A column of labels, kept as they were written."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Array
from metricfit.model.schema._cells import MISSING, as_text, column_of, distinct, fold, truth, written
from metricfit.model.schema._numbers import bare_number

_WHOLE = re.compile(r"[-+]?(?:0|[1-9]\d*)(?:[.,]0{1,2})?(?:[eE]\+?\d+)?")


def as_target(cells: pd.Series, known: Iterable[Any] | None = None, exact: bool = False) -> Array:
    """Return the cells as labels, None where missing. They are numbers if all print back as they were written.

    Spellings that differ by accident, such as "Yes" and "yes" or 1 and 1.0, are one label: the one among ``known``,
    or else the commonest. With ``exact`` they stay apart, and only an empty cell is missing.
    """
    codes, values = distinct(cells, missing=[""])
    if not exact and any(written(value).startswith("#") for value in values):
        as_text(cells)  # refuses a spreadsheet's errors
    texts = list(map(written, values))
    missing = {""} if exact else MISSING
    if known is None:
        counts: Counter[str] = Counter()
        for text, count in zip(texts, np.bincount(codes % len(texts), minlength=len(texts)), strict=True):
            counts[text] += count
        labels = _new_labels(sorted(counts.keys() - missing, key=lambda text: (-counts[text], len(text), text)), exact)
    else:
        labels = _known_labels(texts, list(known), exact)
    return np.array([labels.get(text) for text in texts], dtype=object)[codes]


def _new_labels(texts: Sequence[str], exact: bool) -> dict[str, Any]:
    """Return the label of each text, given the commonest first."""
    keys: list[Any] = list(texts) if exact else list(map(fold, texts))
    # 1.1 and 1.10 are codes, and so are 250 and 250.0 if no other label is there to tell them from.
    if not exact and all(map(_WHOLE.fullmatch, texts)):
        numbers = list(map(bare_number, texts))
        if None not in numbers and len(set(numbers)) > 1:
            keys = numbers
    spellings: dict[Any, str] = {}
    for key, text in zip(keys, texts, strict=True):
        spellings.setdefault(key, text)
    kind = next((kind for kind in (int, float) if all(_prints_back(text, kind) for text in spellings.values())), str)
    return {text: kind(spellings[key]) for key, text in zip(keys, texts, strict=True)}


def _prints_back(text: str, kind: type) -> bool:
    number = bare_number(text)
    return number is not None and str(kind(number)) == text


def _known_labels(texts: Sequence[str], known: Sequence[Any], exact: bool) -> dict[str, Any]:
    by_text = {str(label): label for label in known}
    by_fold = {} if exact else {fold(label): label for label in known}
    by_number = {bare_number(label): label for label in known if not (exact and isinstance(label, str))}
    by_truth = {} if exact or {*map(truth, known)} != {True, False} else {truth(label): label for label in known}
    are_numbers = not any(isinstance(label, str) for label in known)

    def label_of(text: str) -> Any:
        if text in by_text or text in ({""} if exact else MISSING):
            return by_text.get(text)
        if len(known) == 2 and truth(text) in by_truth:
            return by_truth[truth(text)]
        if fold(text) in by_fold or (number := bare_number(text)) is None:
            return by_fold.get(fold(text), text)
        unseen = (int(number) if number.is_integer() else number) if are_numbers else text
        return by_number.get(number, unseen)

    return {text: label_of(text) for text in texts}


def spellings_of(cells: pd.Series, labels: Array) -> dict[Any, list[str]]:
    """Return the texts that were read as each label, commonest first."""
    codes, values = distinct(cells, missing=[""])
    used, first_rows, counts = np.unique(codes, return_index=True, return_counts=True)
    spellings: dict[Any, dict[str, None]] = {}
    for place in np.argsort(-counts, kind="stable"):
        spellings.setdefault(labels[first_rows[place]], {})[written(values[used[place]])] = None
    return {label: list(texts) for label, texts in spellings.items()}


def group_labels(table: pd.DataFrame, names: Sequence[str], known: Sequence[Any] | None = None) -> pd.DataFrame:
    """Return the sensitive columns as labels, spelt as in the ``known`` groups, with None where missing."""
    columns = {}
    for place, name in enumerate(names):
        spellings = None if known is None else [group[place] if len(names) > 1 else group for group in known]
        columns[name] = as_target(column_of(table, name, "The model needs the sensitive column"), spellings)
    return pd.DataFrame(columns, index=table.index, dtype=object)
