"""The same features, as each kind of member wants them. No view depends on the labels, so the folds share them."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, Self

import numpy as np
from scipy import sparse

from metricfit._checks import Array, Floats, Ints, Matrix
from metricfit.model._contrasts import NO_CONTRASTS, Contrasts
from metricfit.model._features import Features, TableReader
from metricfit.model._pairs import NO_PAIRS, CodePairs
from metricfit.model._pooling import pooled
from metricfit.storage._records import check_arrays

# Each names a method of ``Views``. The views of items are those of a regressor's inputs.
View = Literal[
    "cells",
    "ratios",
    "differences",
    "pairs",
    "places",
    "ranks",
    "dense",
    "kernel",
    "linear",
    "additive",
    "item",
    "by_item",
]

_QUANTILES = 64
# An additive model is linear in a number's rank between these knots.
_KNOTS = np.linspace(0, 1, 6)
# A dense view has a column for each of a feature's commonest categories.
_DENSE_LEVELS = 50
# The kernel has up to this many centres, each the mean of at least so many distinct rows of a sample.
_CENTRES, _LEAST_CLUSTER, _CLUSTERED_ROWS = 200, 3, 4000
# Contrasts are sought among this many columns, of those with more than a few values.
_MAX_COMPARED, _FEW_VALUES = 1000, 10
# The views other than the cells themselves take several times their memory, so they are for at most this many.
MAX_CELLS = 5_000_000
# The slower members, and the widest views, are for at most this many rows.
MAX_ROWS = 100_000


@dataclass(frozen=True)
class Views:
    """``quantiles`` has, for each column of cells, some values over their ranks from 0 to 1.

    The Gaussian kernel of this ``squared_width`` is approximated on the ``centres`` of some clusters, by Nystroem's
    method (Williams and Seeger, 2001): ``whitening`` is the inverse square root of their own kernel matrix.

    ``signs`` is 1 or -1 for a column that the score must be monotone in. Boosted trees can promise that of a cell, so
    it takes no part in a contrast or a pair, and the other members' views hide its value.
    """

    n_levels: Ints
    signs: Ints
    quantiles: list[Floats]
    has_gaps: Array
    centres: Floats
    whitening: Floats
    squared_width: float = 1.0
    contrasts: Contrasts = NO_CONTRASTS
    code_pairs: CodePairs = NO_PAIRS

    def __post_init__(self) -> None:
        n_cells, (n_centres, n_directions) = len(self.quantiles), self.whitening.shape
        check_arrays(*((one, (2, max(1, one.size // 2))) for one in self.quantiles))
        check_arrays(sound=self.n_levels.shape == self.has_gaps.shape == (n_cells,) and self.has_gaps.dtype == bool)
        check_arrays(sound=self.signs.shape == (n_cells,))
        check_arrays((self.centres, (n_centres, self.centres.shape[1])), (self.whitening, (n_centres, n_directions)))
        combined = np.append(self.contrasts.columns, self.code_pairs.columns)
        check_arrays(sound=bool(np.isin(combined, range(n_cells)).all()) and self.squared_width > 0)

    @classmethod
    def fit(cls, features: Features, n_levels: Ints, signs: Ints | None = None) -> Self:
        cells = features.cells[:: 1 + features.n_rows // 20_000]
        quantiles = [_quantiles(column) for column in cells.T]
        signs = np.zeros_like(n_levels) if signs is None else signs
        return cls(n_levels, signs, quantiles, np.isnan(cells).sum(axis=0) > 0, np.empty((0, 0)), np.empty((0, 0)))

    def with_kernel(self, features: Features) -> Self:
        """The kernel's squared width is the mean squared distance between two rows."""
        if features.cells.size > MAX_CELLS or features.n_rows > MAX_ROWS:
            return self
        random = np.random.default_rng(0)
        rows = self.dense(features.of_rows(random.permutation(features.n_rows)[:_CLUSTERED_ROWS])).astype(np.float64)
        centres, squared_width = _cluster_centres(rows, random), max(2 * float(rows.var(axis=0).sum()), 1e-3)
        values, vectors = np.linalg.eigh(np.exp(-_squared_distances(centres, centres) / squared_width))
        whitening = vectors[:, values > 1e-4] / np.sqrt(values[values > 1e-4])
        return replace(self, centres=centres, whitening=whitening, squared_width=squared_width)

    def with_combinations(self, features: Features, table: TableReader) -> Self:
        """Choose the columns that the views ``ratios``, ``differences``, ``pairs`` and ``places`` combine."""
        if features.cells.size > MAX_CELLS:
            return self
        cells, is_number = features.cells[:: 1 + features.n_rows // 20_000], (self.n_levels == 0) & (self.signs == 0)
        varied = np.flatnonzero(is_number & ([own.shape[1] for own in self.quantiles] > np.intp(_FEW_VALUES)))
        contrasts = Contrasts.fit(cells, self._ranks(cells), varied[:_MAX_COMPARED], -table.centres / table.scales)
        codes = np.flatnonzero(table.holds_whole_numbers(cells) & (self.signs == 0))
        return replace(self, contrasts=contrasts, code_pairs=CodePairs.fit(features.cells, codes))

    def only_for(self, used: set[View]) -> Self:
        """Return the same views without the large arrays of those that are not used."""
        views = self if "kernel" in used else replace(self, centres=np.empty((0, 0)), whitening=np.empty((0, 0)))
        return views if used & {"pairs", "places"} else replace(views, code_pairs=NO_PAIRS)

    def without_monotone(self, features: Features) -> Features:
        """Return the features with 0 for every value that has a sign. A gap stays, since it is in no order."""
        if not self.signs.any():
            return features
        is_hidden = (self.signs != 0) & ~np.isnan(features.cells)
        return features._replace(cells=np.where(is_hidden, np.float32(0), features.cells))

    def cells(self, features: Features) -> Matrix:
        """For boosted trees: the cells as they are, followed by any words."""
        return _with_words(features, features.cells[:, :0])

    def ratios(self, features: Features) -> Matrix:
        """For boosted trees: the cells, their contrasts as ratios, and any words."""
        return _with_words(features, self.contrasts.ratios(features.cells))

    def differences(self, features: Features) -> Matrix:
        return _with_words(features, self.contrasts.differences(features.cells))

    def pairs(self, features: Features) -> Matrix:
        """For a linear model: flags for codes and for pairs of them."""
        return self.code_pairs.flags(features.cells)

    def places(self, features: Features) -> Array:
        """For trees on statistics: the cells, their ratios, and where each code and pair of codes is among all."""
        cells = features.cells
        return np.hstack([cells, self.contrasts.ratios(cells), self.code_pairs.places(cells)], dtype=np.float32)

    def ranks(self, features: Features) -> Array:
        """For a forest, whose random thresholds an outlier would draw away: each cell's rank, with gaps below all."""
        ranks = self._ranks(self.without_monotone(features).cells)
        return np.where(np.isnan(features.cells), np.float32(-0.25), ranks)

    def dense(self, features: Features) -> Array:
        """For a network: each number and its rank, flags for gaps, and the commonest categories one-hot."""
        features = self.without_monotone(features)
        values, ranks, gaps = self._numbers(features.cells)
        one_hot = self._one_hot(features.cells, _DENSE_LEVELS).toarray()
        return np.hstack([values, 2 * ranks - 1, gaps, one_hot], dtype=np.float32)

    def kernel(self, features: Features) -> Floats:
        """For a linear model that acts as a Gaussian kernel's. The factor suits the additive model's penalties."""
        return 5 * np.exp(-_squared_distances(self.dense(features), self.centres) / self.squared_width) @ self.whitening

    def linear(self, features: Features) -> Matrix:
        """For a model that is linear in the user's own columns: each number, flags for gaps, categories, and words."""
        features, is_number = self.without_monotone(features), self.n_levels == 0
        numbers = features.cells[:, is_number]
        gaps = np.isnan(numbers)
        return self._with_categories([np.where(gaps, 0, numbers), gaps[:, self.has_gaps[is_number]]], features)

    def additive(self, features: Features) -> Matrix:
        """For a linear model: each number, linear splines of its rank, flags for gaps, all categories, and words."""
        features = self.without_monotone(features)
        values, ranks, gaps = self._numbers(features.cells)
        ramps = [(np.clip(ranks, low, high) - np.clip(0.5, low, high)) / (high - low) for low, high in pairwise(_KNOTS)]
        return self._with_categories([values, *ramps, gaps], features)

    def _with_categories(self, parts: list[Array], features: Features) -> Matrix:
        numbers = np.hstack(parts, dtype=np.float64)
        # Words of unit length would be penalised far more than numbers of unit variance.
        rest = [self._one_hot(features.cells), 3 * features.words]
        if sum(part.shape[1] for part in rest) <= 200:
            return np.hstack([numbers, *(part.toarray() for part in rest)])
        return sparse.hstack([sparse.csr_array(numbers), *rest], format="csr", dtype=np.float64)

    def _ranks(self, cells: Array) -> Array:
        ranks = np.empty(cells.shape, np.float32)
        for place, (values, own) in enumerate(self.quantiles):
            ranks[:, place] = np.interp(cells[:, place], values, own)
        return ranks

    def _numbers(self, cells: Array) -> tuple[Array, Array, Array]:
        """Return the softly clipped numbers, their ranks, and where they have gaps, which get the median."""
        is_number = self.n_levels == 0
        gaps = np.isnan(cells)
        filled = np.where(gaps, 0, cells)
        values = filled[:, is_number].astype(np.float64)
        return values / np.hypot(1, values / 3), self._ranks(filled)[:, is_number], gaps[:, is_number & self.has_gaps]

    def _one_hot(self, cells: Array, limit: float = np.inf) -> sparse.csr_array:
        widths = np.minimum(self.n_levels, limit).astype(np.intp)
        rows, columns = np.nonzero((cells < widths) & (widths > 0))
        places = (np.cumsum(widths) - widths)[columns] + cells[rows, columns].astype(np.intp)
        return sparse.csr_array((np.ones(len(rows), np.float32), (rows, places)), (len(cells), widths.sum()))


@dataclass(frozen=True)
class Viewed:
    """Some rows, which give any view of themselves."""

    views: Views
    features: Features

    def __len__(self) -> int:
        return self.features.n_rows

    def __getitem__(self, rows: Ints | slice) -> Self:
        return replace(self, features=self.features.of_rows(rows))

    def view(self, name: View) -> Matrix:
        return getattr(self.views, name)(self.features)


def _with_words(features: Features, more_cells: Array) -> Matrix:
    cells = np.hstack([features.cells, more_cells]) if more_cells.size else features.cells
    if not features.words.shape[1]:
        return cells
    return sparse.csr_matrix(sparse.hstack([sparse.csr_array(cells), features.words], format="csr"))


def _squared_distances(rows: Array, centres: Floats) -> Floats:
    return np.maximum((rows**2).sum(axis=1)[:, None] + (centres**2).sum(axis=1) - 2 * rows @ centres.T, 0)


def _cluster_centres(rows: Floats, random: np.random.Generator) -> Floats:
    """Take one step of k-means from some of the distinct rows, and keep the centres that enough of them share."""
    rows = rows[np.sort(np.unique(rows @ random.random(rows.shape[1]), return_index=True)[1])]
    seeds = rows[: np.clip(len(rows) // (2 * _LEAST_CLUSTER), 1, _CENTRES)]
    members = _squared_distances(rows, seeds).argmin(axis=1) == np.arange(len(seeds))[:, None]
    members = members[members.sum(axis=1) >= min(_LEAST_CLUSTER, len(rows))]
    return members @ rows / members.sum(axis=1, keepdims=True)


def _quantiles(column: Array) -> Floats:
    known = pooled(np.sort(column[~np.isnan(column)]).astype(np.float64))
    if not len(known):
        return np.array([[0.0], [0.5]])
    values = np.unique(known[np.linspace(0, len(known) - 1, _QUANTILES).astype(np.intp)])
    middles = (np.searchsorted(known, values, "left") + np.searchsorted(known, values, "right")) / 2
    return np.array([values, middles / len(known)])
