"""Flags for the values that rows share, in one column or in two together.

Codes such as a manager, a product or a postcode say nothing by their order, and often matter only in pairs. They are
frequently written as numbers, so whole numbers that repeat take part as categories do.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from metricfit._checks import Array, Ints
from metricfit.storage._records import check_arrays

_MAX_COLUMNS = 12


@dataclass(frozen=True)
class CodePairs:
    """``keys`` are the sorted hashes of the values, and pairs of values, that several training rows hold."""

    columns: Ints
    keys: Array

    def __post_init__(self) -> None:
        check_arrays(sound=self.columns.ndim == self.keys.ndim == 1 and self.keys.dtype == np.uint64)
        check_arrays(sound=len(self.columns) <= _MAX_COLUMNS and (len(self.columns) > 0) == (len(self.keys) > 0))

    @classmethod
    def fit(cls, cells: Array, candidates: Ints) -> Self:
        """Take the ``candidates`` in which most values repeat, among those in which most rows hold such a value."""
        counts = [np.unique(cells[:, column], return_counts=True)[1] for column in candidates]
        n_repeated = np.array([np.count_nonzero(own > 1) * (own[own > 1].sum() > len(cells) / 2) for own in counts])
        best = np.argsort(-n_repeated, kind="stable")[:_MAX_COLUMNS]
        columns = candidates[best[n_repeated[best] > 1]]
        keys, n_rows = np.unique(_hashes(cells[:, columns]), return_counts=True)
        return cls(columns, keys[n_rows > 1])

    @property
    def n_pairs(self) -> int:
        return len(self.columns) * (len(self.columns) + 1) // 2

    def places(self, cells: Array) -> Ints:
        """Return the position of each row's key for each pair of columns, or the number of keys if it has none."""
        hashes = _hashes(cells[:, self.columns])
        places = np.searchsorted(self.keys[:-1], hashes)
        places[self.keys[places] != hashes] = len(self.keys)
        return places.T

    def flags(self, cells: Array) -> sparse.csr_array:
        places = self.places(cells)
        is_known = places < len(self.keys)
        starts = np.append(0, np.cumsum(is_known.sum(axis=1)))
        return sparse.csr_array((np.ones(starts[-1]), places[is_known], starts), (len(cells), len(self.keys)))


NO_PAIRS = CodePairs(np.empty(0, np.intp), np.empty(0, np.uint64))


def _hashes(cells: Array) -> Array:
    """Return a number for each pair of columns (a column with itself too) and row. Its top byte counts the pairs."""
    bits = np.where(np.isnan(cells), np.float32(np.nan), cells + np.float32(0)).view(np.uint32).astype(np.uint64)
    first, second = np.triu_indices(cells.shape[1])
    mixed = (bits.T[first] << np.uint64(32) | bits.T[second]) * np.uint64(0x9E3779B97F4A7C15)
    return mixed >> np.uint64(8) | np.arange(len(first), dtype=np.uint64)[:, None] << np.uint64(56)
