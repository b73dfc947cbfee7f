"""Differences and ratios of the numbers that move together.

What tells such numbers apart, such as rooms for each household, is often what matters, and trees that split on one
column at a time need many leaves to find it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.storage._records import check_arrays

_MAX_PAIRS = 12
_LEAST_CORRELATION = 0.5
# This share of a column's spread is added before its logarithm is taken, so that zeros stay finite.
_OFFSET = 0.02


@dataclass(frozen=True)
class Contrasts:
    """``columns`` is (2, n_pairs). A pair's sign is that of its correlation, so one of -1 gives a sum and a product.

    ``zeros`` has, for each of ``columns``, the cell that stands for a raw 0, or NaN if the column has negative values.
    """

    columns: Ints
    signs: Floats
    zeros: Floats

    def __post_init__(self) -> None:
        n_pairs = len(self.signs)
        check_arrays((self.signs, (n_pairs,)), sound=self.columns.shape == self.zeros.shape == (2, n_pairs))

    @classmethod
    def fit(cls, cells: Array, ranks: Array, candidates: Ints, zeros: Floats) -> Self:
        """Take the pairs of ``candidates`` whose ranks are most correlated. ``zeros`` is for every column of cells."""
        centred = np.nan_to_num(ranks[:, candidates] - 0.5)
        centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-9)
        pairs = np.array(np.triu_indices(len(candidates), 1))
        correlations = (centred.T @ centred)[*pairs]
        best = np.argsort(-abs(correlations), kind="stable")[:_MAX_PAIRS]
        best = best[abs(correlations[best]) > _LEAST_CORRELATION]
        columns = candidates[pairs[:, best]]
        has_negatives = (cells[:, columns] < zeros[columns] - 1e-4).any(axis=0)
        signs = np.sign(correlations[best], dtype=np.float64)
        return cls(columns, signs, np.where(has_negatives, np.nan, zeros[columns]))

    def differences(self, cells: Array) -> Array:
        return self._between(cells[:, self.columns])

    def ratios(self, cells: Array) -> Array:
        """Return the logarithms of the ratios. A pair with negative values has its difference."""
        values = cells[:, self.columns]
        logs = np.log(np.maximum(values - self.zeros, 0) + _OFFSET)
        return self._between(np.where(np.isnan(self.zeros).any(axis=0), values, logs))

    def _between(self, values: Array) -> Array:
        return (values[:, 0] - self.signs * values[:, 1]).astype(np.float32)


NO_CONTRASTS = Contrasts(np.empty((2, 0), np.intp), np.empty(0), np.empty((2, 0)))
