"""The free-count game as ``metricfit.solve`` plays it."""

import numpy as np
from numpy.typing import ArrayLike

from metricfit._checks import Floats, check_finite
from metricfit.games._equilibrium import Equilibrium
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
    return FreeCountGame.of(metric, len(scores)).equilibrium(scores, truth)
