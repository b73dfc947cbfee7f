"""Normalised discounted cumulative gain, of ranked lists."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._checks import Floats, check_finite
from metricfit.metrics._base import Metric, check_matrices
from metricfit.metrics._labels import is_matrix
from metricfit.metrics._lookup import register
from metricfit.metrics._ranking import RankingMetric

# The discounts of this many ranks are summed. Beyond them an integral gives the sum, to seven decimals.
_N_SUMMED = 4096
_SUMS = np.append(0.0, np.cumsum(1 / np.log2(np.arange(2, _N_SUMMED + 2))))


@register
class Ndcg(RankingMetric):
    """The gains of the top ``k`` items, each divided by ``log2(1 + rank)``, as a share of the best order's.

    Matrices of shape (n_queries, n_items) give the mean over the queries, as scikit-learn's ``ndcg_score`` does: the
    truth holds the gains, and a query with none scores 0. A vector of two classes is one list.
    """

    operating_point = "f1"
    ranks_lists = True

    def __init__(self, k: int | None = None) -> None:
        self.k = k
        if k == 0:
            raise ValueError("In ndcg@0, put a number of items above 0 after @.")

    @classmethod
    def parse(cls, spec: Any) -> Metric | None:
        match = isinstance(spec, str) and re.fullmatch(r"ndcg(?:\s*@\s*([0-9]+))?", spec)
        return cls(None if match[1] is None else int(match[1])) if match else None

    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        if not is_matrix(y_true):
            return super().__call__(y_true, y_pred, sample_weight)
        gains, scores = check_gains(y_true, "y_true"), check_finite(y_pred, "The scores")
        weights = check_matrices(y_true, y_pred, sample_weight)
        return float(np.average(list(map(self._of_list, gains, scores)), weights=weights))

    def _of_list(self, gains: Floats, scores: Floats) -> float:
        ranks = np.unique(-scores, return_inverse=True)[1]
        sizes = np.bincount(ranks)
        earned = np.diff(self.credit(np.append(0.0, np.cumsum(sizes)), len(gains))) @ (
            np.bincount(ranks, gains) / sizes
        )
        return float(earned) / (self.ideal(gains) or 1.0)

    def ideal(self, gains: Floats) -> float:
        """Return the discounted gain of a list in its best order."""
        return float(np.diff(self.credit(np.arange(len(gains) + 1.0), len(gains))) @ np.sort(gains)[::-1])

    def n_top(self, total: float) -> float | None:
        return None if self.k is None else min(total, self.k)

    def credit(self, passed: Floats, total: float) -> Floats:
        passed = passed if self.k is None else np.minimum(passed, self.k)
        summed = np.interp(passed, np.arange(_N_SUMMED + 1), _SUMS)
        if np.max(passed) <= _N_SUMMED:
            return summed
        from scipy.special import expi

        beyond = expi(np.log(np.maximum(passed, _N_SUMMED) + 1.5)) - expi(math.log(_N_SUMMED + 1.5))
        return summed + math.log(2) * beyond

    def scale_and_shift(self, ap: float, total: float) -> tuple[float, float]:
        return 1 / float(self.credit(np.array([ap]), total)[0]) if ap else 0.0, 0.0

    def __repr__(self) -> str:
        return "ndcg" if self.k is None else f"ndcg@{self.k}"


def check_gains(values: Any, name: str) -> Floats:
    gains = check_finite(values, name)
    if (gains < 0).any():
        raise ValueError(f"{name} holds {gains.min():g}; ndcg takes gains of 0 or more.")
    return gains
