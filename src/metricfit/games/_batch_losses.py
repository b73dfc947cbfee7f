"""Games as losses of one batch of scores, for frameworks that compute their own gradient steps.

Losses are scaled as in ``_losses``. These objects keep what they have worked out about a metric, never any data.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.games._losses import scaled_game, temperature_of
from metricfit.games._payoffs import Payoffs, lagrangian
from metricfit.games.cost._game import CostGame
from metricfit.games.cost._kernels import subtract_truth
from metricfit.games.fixed_count._game import FixedCountGame
from metricfit.games.fixed_count._kernels import HUGE
from metricfit.games.free_count._game import FreeCountGame
from metricfit.metrics._confusion import ConfusionMetric

FREE_COUNT_TOL = 1e-2


class BatchLoss(NamedTuple):
    """A loss summed over rows, its gradient, a bound on its error, and the predictor's mean threshold."""

    loss: float
    gradient: Floats
    gap: float
    threshold: float


def cost_losses(game: CostGame, scores: Floats, labels: Ints, smoothing: float) -> tuple[Floats, Floats]:
    """Return each row's loss and its gradient. A score of ``-inf`` rules its class out."""
    temperature = temperature_of(smoothing)
    rows = game.play(scores, 1 - temperature, temperature)
    subtract_truth(scores, labels, rows.value, rows.adversary)
    return rows.value, rows.adversary


class FixedCountBatches:
    """The fixed-count loss of a metric, plus given multiples of its constraints."""

    def __init__(self, metric: ConfusionMetric, smoothing: float) -> None:
        self.metric, self.temperature = metric, temperature_of(smoothing)
        self._playable = lru_cache(1024)(self._find_playable)
        self._unweighted = lru_cache(512)(self._game)

    def _find_playable(self, n: int, log_odds: int, multipliers: tuple[float, ...]) -> Payoffs:
        ap = n / (1 + math.exp(-log_odds / 4))
        return Payoffs(lagrangian(self.metric, ap, n, multipliers), ap, n).playable()

    def _game(self, n: int, ap: float, multipliers: tuple[float, ...], weights: Floats | None = None) -> FixedCountGame:
        total = n if weights is None else float(weights.sum())
        # Finding a metric's shape costs more than a game, and like shares of positives give like shapes.
        shape = self._playable(max(1, round(total)), round(4 * math.log(ap / (total - ap))), multipliers)
        return scaled_game(Payoffs(shape.gain, ap, total), n, weights, self.temperature)

    def __call__(
        self, scores: Floats, truth: Floats, weights: Floats | None = None, multipliers: tuple[float, ...] = ()
    ) -> BatchLoss | None:
        """Return the loss, or None for a batch of one class, which teaches nothing. Weights are above zero."""
        n, n_positive = len(scores), int(np.count_nonzero(truth))
        if n_positive in (0, n):
            return None
        if weights is not None:
            game = self._game(n, float(weights @ truth), multipliers, weights)
        else:
            game = (self._unweighted if n <= 8192 else self._game)(n, n_positive, multipliers)
        solution = game.play(scores, self.temperature)
        ranked, ranked_truth = solution.scores, solution.weights * truth[solution.order]
        loss = solution.centred_value + game.best - float(ranked @ ranked_truth)
        gradient = solution.in_row_order(solution.weights * solution.adversary - ranked_truth)
        probabilities = solution.threshold_probabilities()
        if mass := float(probabilities.sum()):  # each threshold lies midway between its two scores
            threshold = float(probabilities @ (ranked[:-1] + ranked[1:])) / (2 * mass)
        else:
            # With no threshold in use the predictor guesses: everything, if that is best, or else at the pivot.
            threshold = float(ranked[-1]) if solution.caps.guessed_share == 1 and game.prefers_all else 0.0
        return BatchLoss(max(0.0, loss), gradient, 0.0, threshold + solution.centre)


class FreeCountBatches:
    """The free-count loss. The game sees scores times ``4 / n`` of the metric's range, a scale that trains well."""

    def __init__(self, metric: ConfusionMetric, tol: float = FREE_COUNT_TOL) -> None:
        self.tol = tol
        self.game = lru_cache(16)(lambda n: FreeCountGame.of(metric, n))

    def __call__(self, scores: Floats, truth: Floats) -> BatchLoss:
        game = self.game(len(scores))
        scale = 4 * game.unit / len(scores)
        scaled = scale * np.minimum(np.maximum(scores, -HUGE), HUGE)
        solution = game.play_batch(scaled, truth, self.tol)
        loss = solution.value + game.best[np.count_nonzero(truth)] - float(scaled @ truth)
        return BatchLoss(max(0.0, loss / scale), solution.adversary - truth, solution.gap / scale, 0.0)
