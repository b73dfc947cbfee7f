"""The kinds of column that an encoder knows. Each reads cells into values, and turns values into features."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from metricfit._caller import in_terms, note
from metricfit._checks import Array, Floats, Ints, place_of
from metricfit.model.schema._cells import as_text, blanked
from metricfit.model.schema._dates import as_days, date_format
from metricfit.model.schema._numbers import as_quantities, bare_number
from metricfit.model.schema._spelling import MARK_NAMES, Spelling

MAX_CATEGORIES = 1000


class Entries(NamedTuple):
    """One entry for each row: which of the column's features it belongs to, and its value."""

    feature: int | Ints
    value: Array


@dataclass(frozen=True)
class NumberColumn:
    """Missing cells take ``fill``, the training median. If training had any, a second feature marks them.

    ``decimal`` is the decimal mark of training, if that showed one, and ``gaps`` are its own words for a missing cell.
    """

    __module__ = "metricfit.pickled"

    name: str
    fill: float = np.nan
    mean: float = 0.0
    scale: float = 1.0
    flagged: bool = False
    unit: str = field(default="", kw_only=True)
    decimal: str | None = field(default=None, kw_only=True)
    gaps: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def features(self) -> list[str]:
        return [self.name, f"{self.name} is missing"][: self.n_features]

    @property
    def n_features(self) -> int:
        return 1 + self.flagged

    def fitted_to(self, numbers: Floats) -> Self:
        missing = np.isnan(numbers)
        fill = 0.0 if missing.all() else float(np.median(numbers[~missing]))
        filled = np.where(missing, fill, numbers)
        if (largest := np.abs(filled).max()) > 1e150:
            raise ValueError(f"Column {self.name!r} holds numbers as large as {largest:g}; rescale or drop it.")
        scale = float(filled.std()) if np.ptp(filled) else 0.0
        return replace(self, fill=fill, mean=float(filled.mean()), scale=scale or 1.0, flagged=bool(missing.any()))

    def read(self, cells: pd.Series, spelling: Spelling) -> Floats:
        cells = blanked(cells, self.gaps)
        mark = spelling.mark(cells, self.decimal) or "."
        numbers, wrong, unit = as_quantities(cells, mark, self.unit)
        if wrong.any():
            raise unreadable_numbers(cells, wrong, mark, self.unit)
        if unit != self.unit:
            note(f"Column {self.name!r} is in {unit!r}, but had no unit in training; its numbers were not converted.")
        return numbers

    def encode(self, numbers: Floats) -> list[Entries]:
        missing = np.isnan(numbers)
        scaled = (np.where(missing, self.fill, numbers) - self.mean) / self.scale
        return [Entries(0, scaled), Entries(1, missing)][: self.n_features]


@dataclass(frozen=True)
class DateColumn(NumberColumn):
    """A date counts as a number of days. ``order`` and ``separator`` are how training wrote them."""

    __module__ = "metricfit.pickled"

    order: str | None = None
    separator: str = ""

    def read(self, cells: pd.Series, spelling: Spelling) -> Floats:
        cells = blanked(cells, self.gaps)
        order, _ = date_format(cells, spelling, self.order, self.separator)
        days, wrong = as_days(cells, order)
        if wrong.any():
            raise _unreadable(cells, wrong, f"dates in the order {order}" if order else "dates")
        return days


@dataclass(frozen=True)
class TextColumn:
    """One feature for each category, where "" is a missing cell. Any other text gets zeros."""

    __module__ = "metricfit.pickled"

    name: str
    categories: list[str] = field(default_factory=list)

    @property
    def features(self) -> list[str]:
        return [f"{self.name} = {category}" if category else f"{self.name} is missing" for category in self.categories]

    @property
    def n_features(self) -> int:
        return len(self.categories)

    def fitted_to(self, texts: Array) -> Self:
        counts = Counter(texts)
        commonest = sorted(counts, key=lambda category: (-counts[category], category))
        return replace(self, categories=sorted(commonest[:MAX_CATEGORIES]))

    def read(self, cells: pd.Series, spelling: Spelling) -> Array:
        return as_text(cells)

    @cached_property
    def _places(self) -> dict[str | float | None, int]:
        """Each category's place, by its text and by its number: pandas and spreadsheets turn the code 007 into 7."""
        places: dict[str | float | None, int] = {bare_number(text): at for at, text in enumerate(self.categories)}
        return places | {text: at for at, text in enumerate(self.categories)} | {None: -1}

    def codes(self, texts: Array) -> Ints:
        """Return each text's place among the categories, or -1."""
        codes, distinct = pd.factorize(texts)
        places = [self._places.get(text if text in self._places else bare_number(text), -1) for text in distinct]
        return np.array(places, np.intp)[codes]

    def encode(self, texts: Array) -> list[Entries]:
        codes = self.codes(texts)
        return [Entries(np.maximum(codes, 0), codes >= 0)]


Column = NumberColumn | TextColumn


def unreadable_numbers(cells: pd.Series, wrong: Array, mark: str, unit: str) -> ValueError:
    kind = f"numbers in {unit!r}" if unit else "numbers"
    if bare_number(cells[wrong].iloc[0]) is not None and not unit:
        kind += f" with {MARK_NAMES[mark]}"
    return _unreadable(cells, wrong, kind)


def _unreadable(cells: pd.Series, wrong: Array, kind: str) -> ValueError:
    remedy = in_terms(
        python="make it NaN, or fit with the column as a pandas category or without it",
        command="name it with --missing, or fit with the column as codes (--category) or without it (--drop)",
    )
    return ValueError(
        f"Column {cells.name!r} holds {kind}, but {place_of(cells.index, wrong)} has {str(cells[wrong].iloc[0])!r} "
        f"({wrong.sum()} such cell(s) in all). Correct it, {remedy}."
    )


def needed_numbers(cells: pd.Series, need: str, decimal: str | None = None) -> Floats:
    """Return a column that must have a number in every row, or refuse with a sentence that starts with ``need``."""
    numbers = as_quantities(cells, Spelling.of(cells).mark(cells, decimal) or ".").numbers
    if (absent := np.isnan(numbers)).any():
        raise ValueError(
            f"{need} a number in {cells.name!r}, but {place_of(cells.index, absent)} has "
            f"{str(cells[absent].iloc[0])!r}; fill it in."
        )
    return numbers
