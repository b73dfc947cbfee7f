"""The four kinds of column. Each reads cells into values, and learns from values what a model needs to know of them.

What is learnt is never one row's: a category or a word must occur twice, and no statistic is the cell of a single row.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from metricfit._caller import in_terms
from metricfit._checks import Array, Floats, Ints, place_of
from metricfit.model.schema._cells import as_text, blanked, distinct, shown, truth
from metricfit.model.schema._dates import ORDERS, as_days, date_format, is_zone
from metricfit.model.schema._numbers import as_quantities, bare_number
from metricfit.model.schema._spelling import MARK_NAMES, Spelling
from metricfit.model.schema._words import PLAIN_WORD, words_of
from metricfit.storage._records import check_arrays

_MAX_CATEGORIES = 10_000
_MAX_WORDS = 20_000
SERIAL_OF_1970 = 25_569


@dataclass(frozen=True)
class Column:
    """``declared`` says that the user vouched for it: as a pandas category, or with ``--keep`` or ``--category``."""

    kind: ClassVar[str]
    name: str
    declared: bool = False

    def read(self, cells: pd.Series, spelling: Spelling) -> Array:
        """Return floats with NaN, or folded text with "", where a cell is missing."""
        return as_text(cells)

    def fitted_to(self, values: Array) -> Self:
        raise NotImplementedError


@dataclass(frozen=True)
class NumberColumn(Column):
    """``mean`` and ``scale`` are those of training once ``fill``, the median, stands for any missing cell.

    ``decimal`` is the decimal mark of training, if that showed one, and ``gaps`` are its own words for a missing cell.
    A column of only 0 and 1 ``is_flag``, and takes any spelling of those. A ``unit`` of None is unknown.
    """

    kind = "number"
    fill: float = 0.0
    mean: float = 0.0
    scale: float = 1.0
    has_gaps: bool = False
    is_flag: bool = False
    unit: str | None = ""
    decimal: str | None = None
    gaps: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_arrays(sound=self.scale > 0 and abs(self.fill) + abs(self.mean) + self.scale < 1e151)
        check_arrays(sound=self.decimal in (None, *MARK_NAMES))

    def fitted_to(self, values: Floats) -> Self:
        missing = np.isnan(values)
        known = values[~missing]
        if (largest := np.abs(known).max(initial=0)) > 1e150:
            raise ValueError(f"Column {self.name!r} holds numbers as large as {largest:g}; rescale or drop it.")
        fill = private_median(known)
        filled = np.where(missing, fill, values)
        if np.count_nonzero(filled != fill) == 1:  # the mean and the scale would give that row away
            filled = np.where(filled == fill, fill, roughly(filled))
        scale = float(filled.std()) if np.ptp(filled) else 0.0
        scaled = replace(self, fill=fill, mean=float(filled.mean()), scale=scale or 1.0)
        return replace(scaled, has_gaps=bool(missing.any()), is_flag=bool((known == (known > 0)).all()))

    def read(self, cells: pd.Series, spelling: Spelling) -> Floats:
        cells = blanked(cells, self.gaps)
        mark = spelling.mark(cells, self.decimal) or "."
        numbers, wrong, _ = as_quantities(cells, mark, self.unit)
        if wrong.any() and self.is_flag:
            codes, values = distinct(cells)
            numbers = np.where(wrong, np.array(list(map(truth, values)), np.float64)[codes], numbers)
            wrong &= np.isnan(numbers)
        if wrong.any():
            raise unreadable_numbers(cells, wrong, mark, self.unit)
        return numbers


@dataclass(frozen=True)
class DateColumn(NumberColumn):
    """A date is a number of days since 1970, by the local clock or, if training had one, by that of its ``zone``.

    ``order`` and ``separator`` are how training wrote them. A two-digit year is one of a hundred from ``first_year``.
    """

    kind = "date"
    order: str | None = None
    separator: str = ""
    first_year: int = 1969
    zone: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_arrays(sound=self.order in (None, *ORDERS) and (self.zone is None or is_zone(self.zone)))

    def read(self, cells: pd.Series, spelling: Spelling) -> Floats:
        cells = blanked(cells, self.gaps)
        order, _ = date_format(cells, spelling, self.order, self.separator)
        days, wrong = as_days(cells, order, self.first_year, self.zone)
        if wrong.any() and self.mean:
            # A spreadsheet shows a date that has lost its format as a serial number. Other numbers lie far from those.
            serials = as_quantities(cells, spelling.usual_mark or ".", "").numbers - SERIAL_OF_1970
            is_serial = np.abs(serials - self.mean) < min(7_000 + 3 * self.scale, 20_000)
            days, wrong = np.where(is_serial, serials, days), wrong & ~is_serial
        if wrong.any():
            raise _unreadable(cells, wrong, f"dates in the order {order}" if order else "dates")
        return days


@dataclass(frozen=True)
class CategoryColumn(Column):
    """``categories`` come commonest first, and "" among them is a missing cell. Those of a flag start with its no.

    With ``as_written``, the reading of the first boosted models, case and spacing count and only NaN is missing.
    """

    kind = "category"
    categories: tuple[str, ...] = ()
    as_written: bool = False

    def __post_init__(self) -> None:
        check_arrays(sound=len(set(self.categories)) == len(self.categories))

    def read(self, cells: pd.Series, spelling: Spelling) -> Array:
        if not self.as_written:
            return as_text(cells)
        codes, values = pd.factorize(cells.astype(object))
        return np.array([*map(str, values), None], dtype=object)[codes]

    def fitted_to(self, values: Array) -> Self:
        counts = Counter(values)
        texts = sorted(counts, key=lambda text: (-counts[text], text))
        if spelt := _flag_spellings(texts):
            return replace(self, categories=(spelt[False], spelt[True], *[""] * ("" in counts)))
        repeated = [text for text in texts if counts[text] > 1 or text == ""]
        return replace(self, categories=tuple(repeated[:_MAX_CATEGORIES]) or ("",))

    @cached_property
    def is_flag(self) -> bool:
        return not self.as_written and bool(_flag_spellings(self.categories))

    @cached_property
    def _places(self) -> dict[Any, int]:
        """Each category's place, by its text and by its meaning: pandas and spreadsheets turn the code 007 into 7."""
        by_meaning = {self._meaning(text): place for place, text in enumerate(self.categories)} | {None: -1}
        return by_meaning | {text: place for place, text in enumerate(self.categories)}

    def _meaning(self, text: str) -> float | None:
        return truth(text) if self.is_flag else bare_number(text)

    def codes(self, values: Array) -> Ints:
        """Return each value's place among the categories, or -1."""
        codes, texts = pd.factorize(values)
        places = [self._places.get(text if text in self._places else self._meaning(text), -1) for text in texts]
        return np.array([*places, -1], np.intp)[codes]


@dataclass(frozen=True)
class TextColumn(Column):
    """Free text. ``weights`` has the inverse document frequency of each of its commonest ``words``.

    Without ``any_script``, the reading of the first automatic models, a word is any run of letters and digits.
    """

    kind = "text"
    words: tuple[str, ...] = ()
    weights: Floats = field(default_factory=lambda: np.empty(0))
    any_script: bool = True

    def __post_init__(self) -> None:
        check_arrays((self.weights, (len(self.words),)))

    def fitted_to(self, values: Array) -> Self:
        counts = Counter(word for text in values for word in set(words_of(text)))
        words = sorted((word for word in counts if counts[word] > 1), key=lambda word: (-counts[word], word))
        n_rows = np.array([counts[word] for word in words[:_MAX_WORDS]])
        return replace(self, words=tuple(words[:_MAX_WORDS]), weights=1 + np.log((1 + len(values)) / (1 + n_rows)))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words)}

    def weighted_words(self, values: Array) -> sparse.csr_array:
        """Return the weight of each known word that each row holds."""
        codes, texts = pd.factorize(values)
        split = words_of if self.any_script else PLAIN_WORD.findall
        rows = [sorted({self._places[word] for word in split(text) if word in self._places}) for text in texts]
        places = np.array([place for row in rows for place in row], np.int32)
        starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        return sparse.csr_array((self.weights[places], places, starts), (len(texts), len(self.words)))[codes]


def _flag_spellings(texts: list[str] | tuple[str, ...]) -> dict[bool | None, str]:
    """Return the first spelling of no and of yes, if the texts say both and nothing else. N beside 0 is a code."""
    filled = [text for text in texts[:12] if text]
    spelt = {truth(text): text for text in reversed(filled)}
    has_letters = not {"y", "n", "t", "f"}.isdisjoint(filled)
    are_codes = len(texts) > 11 or (has_letters and {text[0] for text in filled} not in ({"y", "n"}, {"t", "f"}))
    return spelt if spelt.keys() == {False, True} and not are_codes else {}


def private_median(known: Floats) -> float:
    """Return the median or, if that is the cell of a single row, a mean of it and its neighbours."""
    if len(known) < 2:
        return 0.0
    median = np.median(known)
    if np.count_nonzero(known == median) == 1:
        median = (known[known < median].max() + median + known[known > median].min()) / 3
    return float(median)


def roughly(values: Any) -> Any:
    """Keep only four binary digits of a value that is one row's."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.trunc(16 * mantissas) / 16, exponents)


def _unreadable(cells: pd.Series, wrong: Array, kind: str) -> ValueError:
    remedy = in_terms(
        python="make it NaN, or fit with the column as a pandas category or without it",
        command="name it with --missing, or fit with the column as codes (--category) or without it (--drop)",
    )
    return ValueError(
        f"Column {cells.name!r} holds {kind}, but {place_of(cells.index, wrong)} has {shown(cells[wrong].iloc[0])} "
        f"({wrong.sum()} such cell(s) in all). Correct it, {remedy}."
    )


def unreadable_numbers(cells: pd.Series, wrong: Array, mark: str, unit: str | None) -> ValueError:
    kind = f"numbers in {unit!r}" if unit else "numbers"
    if bare_number(cells[wrong].iloc[0]) is not None and not unit:
        kind += f" with {MARK_NAMES[mark]}"
    return _unreadable(cells, wrong, kind)
