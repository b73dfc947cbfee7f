"""What a table's cell means. A column reads the same whether it comes as a file's text or as typed by pandas."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Array, Floats, listing, suggestion

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "<NA>")


def fold(text: Any) -> str:
    """Return text without the differences of case, spacing, width and a last full stop that arise by accident."""
    folded = " ".join(unicodedata.normalize("NFKC", str(text)).split()).casefold()
    return folded.removesuffix(".") or folded


def bare_name(name: str) -> str:
    return fold(name).replace(" ", "_")


def match_names(wanted: Iterable[str], names: Iterable[str]) -> list[str | None]:
    """Return each wanted name as it is spelt among the others: exactly, or failing that, loosely and without doubt."""
    exact, loose = set(names), dict[str, str | None]()
    for name in exact:
        bare = bare_name(name)
        loose[bare] = None if bare in loose else name
    return [name if name in exact else loose.get(bare_name(name)) for name in wanted]


def match_name(name: str, names: Iterable[str]) -> str | None:
    return match_names([name], names)[0]


def column_of(table: pd.DataFrame, name: str, need: str = "The model needs the column") -> pd.Series:
    """Return the column that a name loosely matches, or refuse with a sentence that starts with ``need``."""
    names = list(map(str, table.columns))
    if (found := match_name(name, names)) is None:
        raise ValueError(f"{need} {name!r}; the data has {listing(names)}.{suggestion(name, names)}")
    return table.iloc[:, names.index(found)]


def distinct_texts(cells: pd.Series) -> tuple[Array, pd.Series]:
    """Return each cell's position among the distinct texts, and those texts; the last is "", for missing cells."""
    codes, distinct = pd.factorize(cells)
    texts = pd.Series([*(str(value).strip() for value in distinct), ""], dtype=object)
    return codes, texts.mask(texts.isin(MISSING), "")


def _parse(texts: pd.Series) -> Floats:
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def quick_numbers(cells: pd.Series) -> Floats | None:
    """Return a column of text as numbers if every cell is plainly one, or is missing. This takes one pass in C."""
    try:
        texts = np.where(cells.isin(MISSING), "nan", cells.to_numpy(object))
        numbers = texts.astype(np.float64)
        # Python also reads "1_000" and "infinity".
        return None if "_" in "".join(texts) or (texts[~np.isfinite(numbers)] != "nan").any() else numbers
    except (TypeError, ValueError):
        return None


def as_numbers(cells: pd.Series) -> tuple[Floats, Array]:
    """Return the cells as numbers, NaN where there is none, and which cells hold something other than a number."""
    if cells.dtype.kind in "iuf":
        numbers = cells.to_numpy(np.float64, na_value=np.nan)
        return np.where(np.isinf(numbers), np.nan, numbers), np.isinf(numbers)
    if (quick := quick_numbers(cells)) is not None:
        return quick, np.zeros(len(cells), bool)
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
