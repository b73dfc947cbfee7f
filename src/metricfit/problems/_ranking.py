"""Metrics of how scores rank two classes."""

from typing import Any

import numpy as np

from metricfit._checks import Array, Floats, check_number
from metricfit.decisions._threshold import best_threshold, top_threshold
from metricfit.games._batch_losses import BatchLoss
from metricfit.games._equilibrium import Equilibrium
from metricfit.games.ranking._game import RankedLoss, play_ranked
from metricfit.metrics import ConfusionMetric
from metricfit.metrics._ranking import RankingMetric
from metricfit.model._rules import LargestRule
from metricfit.problems._base import Batch, Decided, Fit, check_game_input, warm_started
from metricfit.problems._binary import BinaryProblem, BinaryState, GameRows
from metricfit.solvers._fits import fit_loss
from metricfit.solvers._result import Settings
from metricfit.solvers.spaces._spaces import Spaces


class RankingProblem(BinaryProblem):
    metric: RankingMetric

    def fit(self, spaces: Spaces, y: Batch, settings: Settings, start: Fit | None = None) -> Fit:
        space = self.space(spaces)
        loss = self._loss(self.positive(y), y.weights)
        solution = fit_loss(loss, space, warm_started(settings, start))
        decided = self.decide(space.scores(solution.weights), y)
        return Fit(solution, *space.expand(solution.weights), decided, self, loss.metric is self.metric)

    def _loss(self, positive: Array, weights: Floats | None) -> RankedLoss:
        played = self.metric.game_metric(float(np.average(positive, weights=weights)))
        return RankedLoss(played, positive, weights, self.options.smoothing)

    def is_exact(self, state: BinaryState, y: Batch) -> bool:
        return self.metric.game_metric(0.5) is self.metric

    def _play(self, state: BinaryState, rows: GameRows) -> BatchLoss | None:
        if np.count_nonzero(rows.truth) in (0, len(rows.truth)):
            return None
        game = self._loss(rows.truth, rows.weights)
        loss, played = game.play(rows.scores, self.temperature)
        return BatchLoss(loss, game.weights * (played.adversary - rows.truth), played.gap, played.threshold)

    def decide(self, scores: Floats, y: Batch, rough: bool = False) -> Decided:
        """Part the top rows from the rest; for a whole curve, take the metric's operating point."""
        column, rule = scores[:, 0], LargestRule(self.classes)
        if (n_top := self.metric.n_top(y.total)) is not None:
            return Decided(rule, self.sign * top_threshold(column, y.counted, n_top))
        if np.ptp(y.codes) == 0:
            return Decided(rule, self._beyond(column, y))
        threshold = best_threshold(ConfusionMetric(self.metric.operating_point), column, self.positive(y), y.weights)
        return Decided(rule, self.sign * threshold.value)

    @staticmethod
    def solve(
        metric: Any, scores: Floats, smoothing: float, weights: Any, n_positive: float | None, y_true: Any
    ) -> Equilibrium:
        if metric.game_metric(0.5) is not metric:
            raise ValueError(f"{metric} trains on a stand-in, and has no game of its own to solve.")
        weights = check_game_input(metric, scores, 1, 1.0 if weights is None else weights)
        if n_positive is None or not check_number(n_positive, "n_positive") < weights.sum() or not weights.all():
            raise ValueError(f"{metric} needs n_positive, above 0 and below the number of rows, and no weight of 0.")
        scale, shift = metric.scale_and_shift(n_positive, float(weights.sum()))
        played = play_ranked(metric, scores, weights, n_positive, scale, smoothing)
        return Equilibrium(
            value=played.value - shift, adversary=played.adversary, predictor=played.credits, gap=played.gap, exact=True
        )
