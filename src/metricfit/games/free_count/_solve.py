"""The free-count game as ``metricfit.solve`` plays it."""

import numpy as np
from numpy.typing import ArrayLike

from metricfit._checks import Floats, check_finite
from metricfit._warnings import warn_unsolved
from metricfit.games._equilibrium import Equilibrium, even_out
from metricfit.games.free_count._game import FreeCountGame
from metricfit.metrics._confusion import ConfusionMetric


def solve_free_count(
    metric: ConfusionMetric, scores: Floats, weights: Floats | None, smoothing: float, y_true: ArrayLike | None
) -> Equilibrium:
    if smoothing or weights is not None:
        raise ValueError(
            "The free-count game takes no smoothing and no weights; pass n_positive for the fixed-count game."
        )
    truth = None
    if metric.constraints:
        if y_true is None:
            raise ValueError(f"The constraints of {str(metric)!r} are measured against the true labels; pass y_true.")
        truth = check_finite(y_true, "y_true")
        if truth.shape != scores.shape or not np.isin(truth, (0, 1)).all():
            raise ValueError(f"y_true must hold a 0 or a 1 for each of the {len(scores)} scores.")
    game = FreeCountGame.of(metric, len(scores))
    solution = game.play(scores, truth, tol=1e-10 if len(scores) <= 32 else 1e-8)
    if not solution.gap <= 1e-5 * game.unit:
        warn_unsolved(solution.gap)
    keys = scores if truth is None else scores + 1j * truth
    adversary, predictor = even_out(keys, None, solution.adversary, np.clip(solution.predictor, 0, 1))
    return Equilibrium(
        value=solution.value, adversary=adversary, predictor=predictor, gap=solution.gap, exact=solution.exact
    )
