"""Quadratic weighted kappa, by Dinkelbach's method for a ratio.

Kappa is ``1 - observed cost / cost of chance``. At the current value r of that ratio, lowering
``observed - r * chance`` lowers the ratio, and that difference is a table of costs. So play its game, update r, repeat.
"""

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from metricfit._checks import Floats
from metricfit.games._losses import CostLoss
from metricfit.metrics._base import CostTable
from metricfit.metrics._multiclass import disagreement, moments
from metricfit.model._rules import GameRule
from metricfit.problems._base import Batch, Decided, Fit, Step, warm_started
from metricfit.problems._costs import TableProblem
from metricfit.solvers._fits import fit_loss
from metricfit.solvers._result import Settings
from metricfit.solvers.spaces._spaces import Spaces

_MAX_ROUNDS = 8
_SETTLED = 0.02
# At a ratio of 1 the costs are no longer convex along the levels.
_MAX_RATIO = 0.9
# The running sums forget at the pace of this many rows.
_HORIZON = 2000


class KappaState(NamedTuple):
    """The running sums that kappa is made of."""

    moments: Floats


class KappaProblem(TableProblem):
    checkpointed = ("moments",)
    first_ratio = 0.5

    @cached_property
    def _positions(self) -> Floats:
        return self.metric.positions(self.classes.tolist())

    def _rule_at(self, ratio: float, mean: float) -> GameRule:
        """Return the rule of squared error less ``ratio`` times chance's, when the mean true position is ``mean``."""
        actions = self.metric.levels or self.classes.tolist()
        places = np.arange(len(actions), dtype=np.float64)
        ratio = self.first_ratio if math.isnan(ratio) else min(ratio, _MAX_RATIO)
        costs = (self._positions[:, None] - places) ** 2 - ratio * (places - mean) ** 2
        return self._game_rule(CostTable(costs, actions, places))

    def _moments(self, rule: GameRule, scores: Floats, y: Batch) -> Floats:
        return moments(self._positions[y.codes], rule.choose(scores).astype(np.float64), y.weights)

    def _mean(self, y: Batch) -> float:
        return float(np.average(self._positions[y.codes], weights=y.weights))

    def fit(self, spaces: Spaces, y: Batch, settings: Settings, start: Fit | None = None) -> Fit:
        space, settings, mean = self.space(spaces), warm_started(settings, start), self._mean(y)
        ratio = getattr(start and start.settled, "first_ratio", self.first_ratio)
        rounds = []
        for _ in range(_MAX_ROUNDS):
            rule = self._rule_at(ratio, mean)
            solution = fit_loss(CostLoss(rule.game(), y.codes, y.weights, self.options.smoothing), space, settings)
            reached = disagreement(self._moments(rule, space.scores(solution.weights), y))
            rounds.append((reached, solution, rule))
            if abs(min(reached, _MAX_RATIO) - ratio) < _SETTLED:
                break
            ratio = min(reached, _MAX_RATIO)
            settings = replace(settings, guess=solution.weights)
        _, solution, rule = min(rounds, key=lambda result: result[0])
        settled = copy.copy(self)
        settled.first_ratio = ratio
        return Fit(solution, *space.expand(solution.weights), Decided(rule), settled)

    def init(self) -> KappaState:
        return KappaState(np.zeros(5))

    def _running_rule(self, state: KappaState) -> GameRule:
        total, positions = state.moments[:2]
        if total == 0:
            return self._rule_at(self.first_ratio, float(self._positions.mean()))
        return self._rule_at(disagreement(state.moments), positions / total)

    def evaluate(self, state: KappaState, scores: Floats, y: Batch) -> Step:
        return self._play(self._running_rule(state).game(), scores, y, y.weights)

    def step(self, state: KappaState, scores: Floats, y: Batch) -> tuple[Step, KappaState]:
        rule = self._running_rule(state)
        sums = y.pool(np.append(self._moments(rule, scores, y), len(scores)))
        faded = state.moments * math.exp(-sums[-1] / _HORIZON)
        return self._play(rule.game(), scores, y, y.weights), KappaState(faded + sums[:-1])

    def aim(self, state: KappaState) -> Decided:
        return Decided(self._running_rule(state))

    def decide(self, scores: Floats, y: Batch, rough: bool = False) -> Decided:
        mean = self._mean(y)
        rule = self._rule_at(self.first_ratio, mean)
        for _ in range(1 if rough else 3):
            rule = self._rule_at(disagreement(self._moments(rule, scores, y)), mean)
        return Decided(rule)
