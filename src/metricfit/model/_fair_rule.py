"""The decisions of a fair classifier: a function of the row alone, though some are drawn by lot."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from metricfit._checks import Array, Floats, Ints, Matrix
from metricfit.storage._records import check_arrays


@dataclass(frozen=True)
class Steps:
    """A group's probability of a positive decision: ``probabilities[i]`` for a score above i of the ``edges``."""

    edges: Floats
    probabilities: Floats

    def __post_init__(self) -> None:
        check_arrays((self.edges, (self.edges.size,)), (self.probabilities, (self.edges.size + 1,)))


def decide_fairly(rule: list[Steps], scores: Floats, groups: Ints, features: Matrix) -> Array:
    """Return which rows are decided positive. Where a row's probability is neither 0 nor 1, its hash is its lot."""
    probabilities = np.empty(len(scores))
    for group, rows in pd.Series(groups).groupby(groups).indices.items():
        probabilities[rows] = rule[group].probabilities[np.searchsorted(rule[group].edges, scores[rows])]
    is_positive, drawn = probabilities >= 1, np.flatnonzero((probabilities > 0) & (probabilities < 1))
    is_positive[drawn] = row_hashes(features[drawn]) / 2.0**64 < probabilities[drawn]
    return is_positive


def row_hashes(features: Matrix) -> Array:
    """Return 64 bits for each row, the same on every machine and for dense or sparse rows. Stored models rely on them.

    Values are taken at single precision, so that rounding in a scaler or a file seldom changes a row's hash.
    """
    with np.errstate(over="ignore"):
        rows = sparse.csr_array(features, copy=True)
        rows.sum_duplicates()
        values = rows.data.astype(np.float32)
    cells = _mixed(rows.indices.astype(np.uint64) << np.uint64(32) | values.view(np.uint32)) * (values != 0)
    sums = np.append(np.uint64(0), np.cumsum(cells))
    return _mixed(np.diff(sums[rows.indptr]))


def _mixed(bits: Array) -> Array:
    """One step of SplitMix64 (Steele, Lea and Flood)."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits ^ bits >> np.uint64(31)
