"""The scorer of a boosted classifier, whose trees stay in their library's own form."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from metricfit._checks import Array, Floats
from metricfit.learning.trees._backends import BACKENDS
from metricfit.model._matrix import tree_matrix
from metricfit.storage._records import check_arrays


@dataclass(frozen=True)
class Boosters:
    """The mean score of the ``saved`` boosters, times ``coef``, plus ``intercept``."""

    backend: str
    saved: list[Array]
    is_sparse: bool
    coef: Floats
    intercept: Floats

    def __post_init__(self) -> None:
        check_arrays((self.coef, (len(self.intercept), self.coef.shape[-1])), sound=self.backend in BACKENDS)

    @cached_property
    def parsed(self) -> Callable[[int], list[Any]]:
        """Gives the boosters for a number of threads, and parses them only once."""
        return cache(lambda n_threads: [BACKENDS[self.backend](part, n_threads) for part in self.saved])

    def scores(self, rows: Any, n_threads: int) -> Floats:
        X = tree_matrix(rows, self.is_sparse)
        return np.mean([one.scores(X) for one in self.parsed(n_threads)], axis=0) @ self.coef.T + self.intercept
