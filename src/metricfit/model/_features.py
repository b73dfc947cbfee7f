"""The view of a table that the automatic models take: scaled numbers, category codes and words."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from metricfit._checks import Array, Floats, Ints
from metricfit.model._matrix import word_matrix
from metricfit.model.schema._columns import CategoryColumn, Column, DateColumn, TextColumn, private_median, roughly
from metricfit.model.schema._schema import Columns, Schema
from metricfit.storage._records import check_arrays

# An array is scaled in pieces of this many rows, which bounds the memory.
_PIECE = 100_000


class Features(NamedTuple):
    """``cells`` holds scaled numbers and category codes as float32, with NaN for a gap or an unknown category.

    ``words`` holds the words of free text, or else all the columns of a sparse matrix.
    """

    cells: Array
    words: sparse.csr_array

    @property
    def n_rows(self) -> int:
        return len(self.cells)

    def of_rows(self, rows: Ints | slice) -> "Features":
        cells = self.cells[rows]
        return Features(cells, self.words[rows] if self.words.shape[1] else sparse.csr_array((len(cells), 0)))


class Sources(NamedTuple):
    """The position of the user's column behind each column of cells, and behind each word."""

    cells: Ints
    words: Ints


@dataclass(frozen=True)
class TableReader:
    """Turns ``Columns`` of its ``schema``, or an array if it has none, into features.

    Cells are less ``centres`` and over ``scales``. The columns of a sparse matrix are times ``sparse_weights``.
    """

    schema: Schema | None
    centres: Floats
    scales: Floats
    sparse_weights: Floats

    def __post_init__(self) -> None:
        shape = (len(self.layout()[0]) if self.schema else len(self.centres),)
        check_arrays((self.centres, shape), (self.scales, shape), (self.sparse_weights, (self.sparse_weights.size,)))
        check_arrays(sound=bool((self.scales > 0).all()))

    @classmethod
    def fit(cls, X: Any) -> Self:
        nothing = np.empty(0)
        if sparse.issparse(X):
            largest = abs(X).nanmax(axis=0).toarray().ravel().astype(np.float64)
            return cls(None, nothing, nothing, 1 / roughly(np.where(largest > 0, largest, 1.0)))
        schema, cells = (X.schema, _cells(X)) if isinstance(X, Columns) else (None, ((None, own) for own in X.T))
        pairs = [(0, 1) if isinstance(column, CategoryColumn) else centre_and_scale(own) for column, own in cells]
        centres, scales = np.array(pairs, np.float64).T
        return cls(schema, centres, scales, nothing)

    def read(self, X: Any) -> Features:
        n_rows = X.shape[0]
        cells = np.empty((n_rows, len(self.centres)), np.float32)
        if len(self.sparse_weights):
            weighted = sparse.csr_array(sparse.csr_array(X) @ sparse.diags_array(self.sparse_weights))
            weighted.data[np.isnan(weighted.data)] = 0
            return Features(cells, weighted)
        for start in range(0, n_rows, _PIECE):
            piece = X[start : start + _PIECE]
            if self.schema:
                piece = np.array([own for _, own in _cells(piece)]).T
            values = ((piece.toarray() if sparse.issparse(piece) else piece) - self.centres) / self.scales
            cells[start : start + _PIECE] = np.clip(values, -1e30, 1e30, out=values)
        return Features(cells, word_matrix(X) if self.schema else sparse.csr_array((n_rows, 0)))

    def blank_row(self) -> Features:
        """Return one row of zeros, which shows how wide each view is."""
        n_words = len(self.sparse_weights) + len(self.layout()[1])
        return Features(np.zeros((1, len(self.centres)), np.float32), sparse.csr_array((1, n_words)))

    def seasons(self, cells: Array) -> Floats:
        """Return what a linear model needs of each date: waves of the year and of the day, and the day of the week."""
        columns = [np.empty((len(cells), 0))]
        places = [place for place, column in enumerate(self.layout()[0]) if isinstance(column, DateColumn)]
        for first in places[::4]:
            own = slice(first + 1, first + 4)
            day, weekday, time = (cells[:, own] * self.scales[own] + self.centres[own]).T[:, :, None]
            angles = 2 * np.pi * np.hstack([day / 365.2425 * [1, 2], time * [1, 2, 3]])
            columns += [np.sin(angles), np.cos(angles), np.round(weekday) == np.arange(7)]
        return np.nan_to_num(np.hstack(columns))

    def layout(self) -> tuple[list[Column], list[Column]]:
        """Return the schema's column behind each column of cells, and behind each word."""
        cells, words = [], []
        for column in self.schema.columns if self.schema else ():
            cells += [column] * (4 if isinstance(column, DateColumn) else 1)
            words += [column] * len(getattr(column, "words", ()))
        return cells, words

    def sources(self) -> Sources:
        if self.schema is None:
            return Sources(np.arange(len(self.centres)), np.arange(len(self.sparse_weights)))
        places = {name: place for place, name in enumerate(self.schema.names)}
        return Sources(*(np.array([places[column.name] for column in own], np.intp) for own in self.layout()))

    def n_levels(self, n_cells: int) -> Ints:
        """Return the number of categories in each column of cells, which is 0 for a number."""
        counts = [len(getattr(column, "categories", ())) for column in self.layout()[0]]
        return np.array(counts or [0] * n_cells, np.intp)

    def holds_whole_numbers(self, cells: Array) -> Array:
        """Return which columns were whole numbers or categories, as far as float32 can tell."""
        spread = cells * self.scales
        values = spread + self.centres
        return np.sum(abs(values - np.round(values)) > 2e-7 * abs(spread) + 1e-9, axis=0) == 0


def _cells(columns: Columns) -> Iterator[tuple[Column, Floats]]:
    """Yield the unscaled cells: a number, a code, a date's calendar, or the number of known words in a text."""
    for column, values in columns.items():
        if isinstance(column, TextColumn):
            yield column, np.diff(column.weighted_words(values).indptr).astype(np.float64)
        elif isinstance(column, CategoryColumn):
            codes = column.codes(values)
            yield column, np.where(codes < 0, np.nan, codes)
        else:
            yield from ((column, own) for own in (_calendar(values) if isinstance(column, DateColumn) else [values]))


def _calendar(days: Floats) -> list[Floats]:
    """Return the days since 1970, the day of the year, the day of the week from Monday, and the time of day."""
    whole = np.floor(days)
    return [days, np.floor((whole + 0.5) % 365.2425), (whole + 3) % 7, days - whole]


def centre_and_scale(values: Array) -> tuple[float, float]:
    """Return the median, and a standard deviation that a few wild values do not sway."""
    known = values[~np.isnan(values)].astype(np.float64)
    if not len(known):
        return 0.0, 1.0
    low, high = np.quantile(known, [0.01, 0.99])
    spread = (high - low) * np.std(np.clip(known, low, high) / (high - low)) if high > low else roughly(np.ptp(known))
    return private_median(known), float(spread) or 1.0
