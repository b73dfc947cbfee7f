"""Metrics of how scores rank two classes."""

from typing import Any

import numpy as np

from metricfit._checks import Floats, check_number
from metricfit.decisions._rules import LargestRule
from metricfit.decisions._threshold import best_threshold, top_threshold
from metricfit.games._batch_losses import BatchLoss
from metricfit.games._equilibrium import Equilibrium
from metricfit.games.ranking._game import RankedLoss, play_ranked
from metricfit.metrics import ConfusionMetric
from metricfit.metrics._ranking import RankingMetric
from metricfit.problems._base import Batch, Decided, Fit, check_game_input, warm_started
from metricfit.problems._binary import BinaryProblem, BinaryState, Rows
from metricfit.solvers._fits import fit_loss
from metricfit.solvers._result import Settings
from metricfit.solvers.spaces._spaces import Spaces


class RankingProblem(BinaryProblem):
    metric: RankingMetric

    def fit(self, spaces: Spaces, y: Batch, settings: Settings, start: Fit | None = None) -> Fit:
        space = self.space(spaces)
        loss = RankedLoss(self.metric, self.positive(y), y.weights, self.options.smoothing)
        solution = fit_loss(loss, space, warm_started(settings, start))
        return Fit(solution, *space.expand(solution.weights), self.decide(space.scores(solution.weights), y), self)

    def _play(self, state: BinaryState, rows: Rows) -> BatchLoss | None:
        if np.count_nonzero(rows.truth) in (0, len(rows.truth)):
            return None
        game = RankedLoss(self.metric, rows.truth, rows.weights, self.options.smoothing)
        loss, played = game.play(rows.scores, self.temperature)
        return BatchLoss(loss, game.weights * (played.adversary - rows.truth), played.gap, played.threshold)

    def decide(self, scores: Floats, y: Batch, rough: bool = False) -> Decided:
        """Part the top rows from the rest; for a whole curve, take the point furthest above the diagonal."""
        column, rule = scores[:, 0], LargestRule(self.classes)
        if (n_top := self.metric.n_top(y.total)) is not None:
            return Decided(rule, self.sign * top_threshold(column, y.counted, n_top))
        if np.ptp(y.codes) == 0:
            return Decided(rule, self._beyond(column, y))
        threshold = best_threshold(ConfusionMetric("informedness"), column, self.positive(y), y.weights)
        return Decided(rule, self.sign * threshold.value)

    @staticmethod
    def solve(
        metric: Any, scores: Floats, smoothing: float, weights: Any, n_positive: float | None, y_true: Any
    ) -> Equilibrium:
        weights = check_game_input(metric, scores, 1, 1.0 if weights is None else weights)
        if n_positive is None or not check_number(n_positive, "n_positive") < weights.sum() or not weights.all():
            raise ValueError(f"{metric} needs n_positive, above 0 and below the number of rows, and no weight of 0.")
        scale, shift = metric.scale_and_shift(n_positive, float(weights.sum()))
        played = play_ranked(metric, scores, weights, n_positive, scale, smoothing)
        return Equilibrium(
            value=played.value - shift, adversary=played.adversary, predictor=played.credits, gap=played.gap, exact=True
        )
