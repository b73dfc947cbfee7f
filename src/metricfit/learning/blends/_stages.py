"""Learning in stages, of which held-out rows choose one: what classifiers and regressors share."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from metricfit._checks import Floats, Matrix
from metricfit.learning.trees._backends import Derivatives, LightGBM
from metricfit.model._scorers import Trees

_MAX_ROUNDS = 1000
_STRIDE = 10


@dataclass(frozen=True)
class Growth:
    """Boosted trees that grow on ``X``, ten rounds to a stage. ``check_time`` raises once they must give up."""

    X: Matrix
    categorical: list[int]
    options: dict[str, Any]
    seed: int
    n_threads: int = 1
    max_rounds: float = math.inf
    check_time: Callable[[], None] = lambda: None

    def stages(
        self, derivatives: Derivatives, n_outputs: int, held_out: Matrix
    ) -> Iterator[tuple[Floats, Callable[[Floats, Floats], Trees]]]:
        """Yield the raw held-out scores, and the function that makes that stage's model, given its last layer."""
        booster = LightGBM()
        booster.start(self.X, self.categorical, n_outputs, self._sized_options())
        scores = np.zeros((held_out.shape[0], n_outputs))
        for _ in range(0, int(min(self.max_rounds, _MAX_ROUNDS)), _STRIDE):
            first = booster.n_rounds()
            for _ in range(_STRIDE):
                booster.grow(derivatives)
                if first:  # the first stage is always reached, so that a fit has something to show
                    self.check_time()
            if booster.n_rounds() > first:
                scores = scores + booster.scores(held_out, first, self.n_threads)
            yield scores, partial(_cut_back, booster, booster.n_rounds())

    def _sized_options(self) -> dict[str, Any]:
        n_rows = self.X.shape[0]
        options = {"seed": self.seed, "num_threads": self.n_threads, "min_data_per_group": 20} | self.options
        options["min_data_in_leaf"] = min(options["min_data_in_leaf"], max(1, n_rows // 20))
        if n_rows > 20_000:  # many rows bear longer steps, and their histograms are quicker by row
            options |= {"learning_rate": 0.1, "force_row_wise": True}
        return options


def _cut_back(booster: LightGBM, n_rounds: int, coef: Floats, intercept: Floats) -> Trees:
    return Trees(LightGBM(booster.saved(n_rounds)), coef, intercept)


def has_stalled(losses: Sequence[float], patience: int, least_gain: float) -> bool:
    """Whether the last ``patience`` stages have lowered the least held-out loss by no more than ``least_gain``."""
    earlier, recent = losses[:-patience], losses[-patience:]
    return bool(earlier) and min(earlier) - min(recent) <= least_gain
