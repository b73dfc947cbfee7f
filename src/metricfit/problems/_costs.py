"""Metrics that charge a cost for each row: one table for all rows, or a table for each."""

from functools import cached_property
from typing import Any

import numpy as np

from metricfit._checks import Floats
from metricfit._warnings import warn_unsolved
from metricfit.games._batch_losses import cost_losses
from metricfit.games._equilibrium import Equilibrium
from metricfit.games._losses import CostLoss, class_scores
from metricfit.games.cost._game import CostGame, RowCostGame, cost_game
from metricfit.metrics._base import CostTable
from metricfit.model._rules import LargestRule
from metricfit.problems._base import Batch, Decided, Fit, Problem, State, Step, check_game_input, warm_started
from metricfit.problems._counts import CountsProblem
from metricfit.solvers._fits import fit_loss
from metricfit.solvers._result import Settings
from metricfit.solvers.spaces._spaces import Spaces


class TableProblem(Problem):
    """A problem whose loss is the cost game of some table, and whose decision is that game's predictor."""

    gives_probabilities = True
    is_separable = True
    minibatch = 16

    def decide_calibrated(self, scores: Floats, y: Batch) -> Decided:
        return self.decide(scores, y)

    def _play(self, game: CostGame, scores: Floats, y: Batch, weights: Floats | None) -> Step:
        losses, gradient = cost_losses(game, class_scores(scores), y.codes, self.options.smoothing)
        np.minimum(losses, 1e290, out=losses)  # so that their sum is finite
        if self.n_outputs == 1:
            gradient = gradient[:, 1:]
        if weights is not None:
            losses *= weights
            gradient *= weights[:, None]
        return Step(float(losses.sum()), gradient, weights, row_losses=losses)


class CostProblem(TableProblem):
    has_row_losses = True

    @cached_property
    def _table(self) -> CostTable:
        return self.metric.cost_table(self.classes.tolist())

    @cached_property
    def _game(self) -> CostGame:
        return cost_game(self.metric, len(self.classes)) if self.metric.is_zero_one else CostGame(self._table)

    def _game_and_weights(self, y: Batch) -> tuple[CostGame, Floats | None]:
        """Each row's own table is brought to unit scale, and that scale, against the mean, joins the row's weight."""
        if y.costs is None:
            return self._game, y.weights
        game, scale = RowCostGame(y.costs), y.cost_scale
        if scale is None:
            units, total = y.pool(np.array([y.counted @ game.units, y.total]))
            scale = units / (total or 1.0)
        return game, y.counted * game.importance(scale, self.temperature)

    def fit(self, spaces: Spaces, y: Batch, settings: Settings, start: Fit | None = None) -> Fit:
        game, weights = self._game_and_weights(y)
        space = self.space(spaces)
        loss = CostLoss(game, y.codes, weights, self.options.smoothing)
        solution = fit_loss(loss, space, warm_started(settings, start))
        return Fit(solution, *space.expand(solution.weights), self._decided(y, game), self)

    def evaluate(self, state: State, scores: Floats, y: Batch) -> Step:
        game, weights = self._game_and_weights(y)
        return self._play(game, scores, y, weights)

    def aim(self, state: State) -> Decided:
        if self.metric.is_zero_one and self.options.score_per_class:  # a vocabulary is too large for a table
            return Decided(LargestRule(self.classes))
        rule = self._game_rule(self._table)
        return Decided(rule, rule.shift)

    def decide(self, scores: Floats, y: Batch, rough: bool = False) -> Decided:
        return self._decided(y, self._game if rough or y.costs is None else RowCostGame(y.costs))

    def _decided(self, y: Batch, game: CostGame) -> Decided:
        rule = self._game_rule(self._table, per_row=y.costs is not None)
        always = rule.actions[(game.costs == 0).all(axis=1)].tolist()
        warnings = [
            f"Always answering {action!r} is as cheap as any other action; check the costs." for action in always
        ]
        return Decided(rule, rule.shift, warnings=warnings[:1])

    @staticmethod
    def solve(
        metric: Any, scores: Floats, smoothing: float, weights: Any, n_positive: float | None, y_true: Any
    ) -> Equilibrium:
        if scores.ndim == 1 and (binary := metric.as_confusion()):
            return CountsProblem.solve(binary, scores, smoothing, weights, n_positive, y_true)
        factors = check_game_input(metric, scores, 2, 1.0 if weights is None else weights)
        assert factors is not None
        if n_positive is not None:
            raise ValueError(f"n_positive is for confusion metrics; leave it out for the cost {str(metric)!r}.")
        game = cost_game(metric, scores.shape[1])
        rows = game.play(scores + factors[:, None] * game.floor, factors * game.unit, smoothing)
        gap = float(rows.gap.max())
        if not gap <= 1e-6 * game.unit * game.span * factors.max():
            warn_unsolved(gap)
        return Equilibrium(value=rows.value, adversary=rows.adversary, predictor=rows.predictor, gap=gap, exact=True)
