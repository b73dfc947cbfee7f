"""What a table's cell means. A column reads the same whether it comes as a file's text or as typed by pandas."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Array, Floats

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "<NA>")


def fold(text: Any) -> str:
    """Return text without the differences of case, spacing, width and a last full stop that arise by accident."""
    folded = " ".join(unicodedata.normalize("NFKC", str(text)).split()).casefold()
    return folded.removesuffix(".") or folded


def match_name(name: str, names: Iterable[str]) -> str | None:
    """Return the name as it is spelt among the others: exactly, or failing that, loosely and without doubt."""
    names = list(names)
    if name in names:
        return name

    def bare(text: str) -> str:
        return fold(text).replace(" ", "_")

    near = [other for other in names if bare(other) == bare(name)]
    return near[0] if len(near) == 1 else None


def distinct_texts(cells: pd.Series) -> tuple[Array, pd.Series]:
    """Return each cell's position among the distinct texts, and those texts; the last is "", for missing cells."""
    codes, distinct = pd.factorize(cells)
    texts = pd.Series([*(str(value).strip() for value in distinct), ""], dtype=object)
    return codes, texts.mask(texts.isin(MISSING), "")


def _parse(texts: pd.Series) -> Floats:
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def as_numbers(cells: pd.Series) -> tuple[Floats, Array]:
    """Return the cells as numbers, NaN where there is none, and which cells hold something other than a number."""
    if cells.dtype.kind in "iuf":
        numbers = cells.to_numpy(np.float64, na_value=np.nan)
        return np.where(np.isinf(numbers), np.nan, numbers), np.isinf(numbers)
    codes, texts = distinct_texts(cells)
    numbers = _parse(texts)
    return numbers[codes], (np.isnan(numbers) & (texts != "").to_numpy())[codes]


def as_text(cells: pd.Series) -> Array:
    """Return the cells as categories: folded text, "" where missing, and one spelling for each number."""
    codes, texts = distinct_texts(cells)
    spelt = [
        fold(text) if np.isnan(number) or abs(number) > 1e15 else f"{number:.15g}"
        for text, number in zip(texts, _parse(texts), strict=True)
    ]
    return np.array(spelt, dtype=object)[codes]


def as_target(cells: pd.Series, known: Iterable[Any] | None = None) -> Array:
    """Return the cells as labels, None where missing.

    Spellings that differ in case or spacing are one label: the one among ``known``, or else the commonest. A column
    of plain numbers gives numbers.
    """
    codes, texts = distinct_texts(cells)
    used = texts[np.isin(np.arange(len(texts)), codes) & (texts != "")]
    numbers = _parse(texts)
    # "007" is a code rather than a number, and so is anything too long for a float to keep.
    numeric = (np.abs(numbers[used.index]) < 1e15).all() and not any(re.match(r"0\d", text) for text in used)
    spelling: dict[str, Any] = {}
    if numeric:
        whole = not (numbers[used.index] % 1).any()
        spelling = {fold(text): int(numbers[index]) if whole else float(numbers[index]) for index, text in used.items()}
    else:
        counts = Counter(texts.to_numpy()[codes])
        for text in sorted(used, key=lambda text: (-counts[text], text)):
            spelling.setdefault(fold(text), text)
    labels = [spelling.get(fold(text)) for text in texts]
    if known is not None:
        by_text = {fold(label): label for label in known}
        by_number = {label: label for label in by_text.values() if not isinstance(label, str)}
        labels = [
            by_text.get(fold(text), by_number.get(number, label))
            for text, number, label in zip(texts, numbers, labels, strict=True)
        ]
    return np.array(labels, dtype=object)[codes]
