"""``Profile``: what the raw columns were like in training, as counts in bins. It holds no row of anyone's data."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from metricfit._checks import Array, Floats, Ints, plain
from metricfit.model._raw_rows import cells_of
from metricfit.model.schema._cells import written
from metricfit.model.schema._columns import CategoryColumn, private_median, roughly
from metricfit.model.schema._schema import Columns
from metricfit.storage._records import check_arrays

Cell = str | bool | float
# Of dates, counters and prose, which are "other", only the gaps are counted.
Kind = Literal["number", "category", "other"]

# A number lies below, at or above each of its deciles. A category is one of the commonest, a rarer one or a new one.
RARE, UNKNOWN, MISSING, N_BINS = 20, 21, 22, 23
MOST_COLUMNS, MOST_CLASSES = 1000, 20
_DECILES = np.arange(1, 10) / 10
_COMMON = 10
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_PERIOD = re.compile(rf"(?i)\d{{4}}[-/ ]?[qw]?\d|\d+[-/.]\d+[-/.]\d|({_MONTHS})(t|e|y|ch|il|ust|\w*ary|\w*ber)?\b")


def sample_places(n_rows: int, n_columns: int) -> Ints:
    """Return the rows, in order, that stand for a table: from 1,000 of a wide one to 10,000 of a narrow one."""
    size = int(np.clip(250_000 // n_columns, 1000, 10_000))
    return np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False)) if n_rows > size else np.arange(n_rows)


@dataclass(frozen=True, eq=False)
class Profile:
    """``counts[class, column, bin]`` are of a sample of the ``n_rows``. Past ``MOST_CLASSES``, all count as one.

    ``typical`` is a row of medians and commonest categories. A number has rounded ``deciles``, and ``ranges`` holds a
    bound below it, one above it, and the median size of what is not 0. A table past ``MOST_COLUMNS`` keeps only its
    typical row, and a sparse one not even that, since it is zero. ``has_schema`` says that the rows were ``Columns``.
    ``names`` are those of a wrapped model's frame.
    """

    n_rows: int
    has_schema: bool
    typical: list[Cell]
    kinds: list[Kind]
    categories: list[list[Cell]]
    deciles: Floats
    ranges: Floats
    counts: Ints
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        n_columns = len(self.kinds)
        is_sound = self.counts.shape[1:] == (n_columns, N_BINS) and self.counts.min(initial=0) >= 0
        is_sound &= len(self.categories) == n_columns <= len(self.typical) and len(self.counts) > 0
        check_arrays((self.deciles, (n_columns, len(_DECILES))), (self.ranges, (n_columns, 3)), sound=is_sound)
        check_arrays(sound=all(len(own) <= RARE for own in self.categories))

    @classmethod
    def of(cls, rows: Any, n_rows: int, codes: Ints | None = None, n_classes: int = 1) -> Self:
        """Describe a sample of a table's rows, whose classes are ``codes``."""
        if codes is None or n_classes > MOST_CLASSES:
            codes, n_classes = np.zeros(rows.shape[0], np.intp), 1
        is_wide, has_schema = rows.shape[1] > MOST_COLUMNS, isinstance(rows, Columns)
        n_columns = 0 if is_wide else rows.shape[1]
        counts = np.zeros((n_classes, n_columns, N_BINS), np.int32)
        deciles, ranges = np.zeros((n_columns, len(_DECILES))), np.zeros((n_columns, 3))
        if is_wide and sparse.issparse(rows):
            return cls(n_rows, False, [], [], [], deciles, ranges, counts)
        if is_wide and isinstance(rows, np.ndarray):
            medians = np.sort(rows[:: len(rows) // 100 + 1], axis=0)
            typical = np.nan_to_num(roughly(medians[len(medians) // 2])).tolist()
            return cls(n_rows, False, typical, [], [], deciles, ranges, counts)
        columns = cells_of(rows)
        typical, kinds, categories = map(list, zip(*map(_describe, columns, _declared(rows)), strict=True))
        for place in (place for place, kind in enumerate(kinds[:n_columns]) if kind == "number"):
            deciles[place], ranges[place] = _spread(columns[place])
        names = tuple(map(str, getattr(rows, "columns", ())))
        described = typical, kinds[:n_columns], categories[:n_columns]
        profile = cls(n_rows, has_schema, *described, deciles, ranges, counts, names)
        counts += profile.count(rows, codes, n_classes)
        return profile

    @cached_property
    def numbers(self) -> Ints:
        return np.flatnonzero([kind == "number" for kind in self.kinds])

    @cached_property
    def places(self) -> list[dict[str, int]]:
        """For each column, the bin of each of its common categories."""
        return [{written(cell): place for place, cell in enumerate(own)} | {"": MISSING} for own in self.categories]

    def count(self, rows: Any, codes: Any = 0, n_classes: int = 1) -> Ints:
        """Return the counts of some rows, shaped as ``counts``."""
        counts = np.zeros((n_classes, len(self.kinds), N_BINS), np.intp)
        for place, cells in enumerate(cells_of(rows) if self.kinds else ()):
            bins = self._bins(place, cells, rows.schema.columns[place] if self.has_schema else None)
            counts[:, place] = np.bincount(codes * N_BINS + bins, minlength=n_classes * N_BINS).reshape(-1, N_BINS)
        return counts

    def _bins(self, place: int, cells: Array, column: Any) -> Ints:
        if self.kinds[place] == "number":
            # In single precision, a value is at its decile however it was stored.
            values, deciles = (np.clip(own, -1e38, 1e38).astype("f") for own in (as_floats(cells), self.deciles[place]))
            bins = (values > deciles[:, None]).sum(0, np.int8) + (values >= deciles[:, None]).sum(0, np.int8)
            return np.where(np.isnan(values), MISSING, bins)
        if self.kinds[place] == "other":
            return np.where(pd.isna(cells), MISSING, 0) if column is None else MISSING * _are_gaps(cells)
        codes, distinct = pd.factorize(cells)
        texts, fallbacks = list(map(written, distinct)), np.full(len(distinct), RARE)
        if isinstance(column, CategoryColumn):  # it knows other spellings of a category, and the rarer ones
            known = column.codes(distinct)
            texts = [text if code < 0 else column.categories[code] for text, code in zip(texts, known, strict=True)]
            fallbacks[known < 0] = UNKNOWN
        return np.array([*map(self.places[place].get, texts, fallbacks), MISSING])[codes]


def as_floats(cells: Array) -> Floats:
    return cells if cells.dtype.kind == "f" else pd.to_numeric(cells, errors="coerce").astype(np.float64)


def _are_gaps(cells: Array) -> Array:
    return np.isnan(cells) if cells.dtype.kind == "f" else cells == ""


def _declared(rows: Any) -> list[str]:
    """Return what a schema or a frame says of each column's kind."""
    if isinstance(rows, Columns):
        return [column.kind for column in rows.schema.columns]
    if isinstance(rows, pd.DataFrame):
        return [{"M": "date", "b": "whole", "i": "whole", "u": "whole"}.get(dtype.kind, "") for dtype in rows.dtypes]
    return [""] * rows.shape[1]


def _describe(cells: Array, declared: str) -> tuple[Cell, Kind, list[Cell]]:
    """Return a column's typical value, its kind and its common categories."""
    if cells.dtype.kind == "f":
        known = cells[np.isfinite(cells)]
        median = private_median(known)
        is_moving = declared == "date" or _is_counter(known)
        return float(round(median)) if declared == "whole" else median, "other" if is_moving else "number", []
    if declared == "text" or pd.api.types.infer_dtype(cells) == "mixed":
        return "", "other", []
    codes, distinct = pd.factorize(cells)
    sizes = np.bincount(codes[codes >= 0], minlength=len(distinct)) * (distinct != "")
    order = [place for place in np.argsort(-sizes, kind="stable")[:RARE] if sizes[place] > 1]
    values = [value if isinstance(value := plain(distinct[place]), Cell | int) else str(value) for place in order]
    if values and all(_PERIOD.match(str(value)) for value in values):
        return values[0], "other", []
    return (values or [""])[0], "category", values[: np.sum(sizes >= _COMMON)]


def _is_counter(known: Floats) -> bool:
    """Whether the values rise evenly with the rows, so that later rows are bound to lie beyond them."""
    if len(known) < _COMMON or known[0] >= known[-1] or (known[1:] < known[:-1]).any():
        return False
    return bool(np.abs(known - np.linspace(known[0], known[-1], len(known))).max() < 0.05 * (known[-1] - known[0]))


def _spread(cells: Floats) -> tuple[Any, Any]:
    """Return a column's deciles and its range. A value that only one row has is rounded."""
    known = np.sort(cells[np.isfinite(cells)])
    if len(known) < 3 or not 0 < (width := float(known[-1]) - float(known[0])) < 1e300:
        constant = known[0] if len(known) >= 3 and not width else 0.0
        return constant, (constant, constant, abs(constant))
    places, reach = (_DECILES * (len(known) - 1)).astype(np.intp), len(known) // 50 + 1
    deciles = known[places]
    is_lone = known.searchsorted(deciles, "right") - known.searchsorted(deciles) == 1
    gaps = known.take(places + reach, mode="clip") - deciles
    deciles = np.sort(np.where(is_lone, _rounded_up(deciles, gaps), deciles))
    ends = np.array([-known[0], known[-1]])
    low, high = _rounded_up(ends, np.minimum(width / 8, np.abs(ends) / 4))
    sizes = np.abs(known[known != 0])
    return deciles, (-low, high, roughly(np.median(sizes)))


def _rounded_up(values: Floats, limits: Floats) -> Floats:
    """Raise each value, by at most its limit, to the next multiple of a power of 2."""
    steps = np.ldexp(0.5, np.frexp(limits)[1])
    return np.where(limits > 0, (np.floor(values / steps) + 1) * steps, values)
