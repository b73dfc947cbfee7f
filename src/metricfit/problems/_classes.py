"""Metrics of the counts of many classes or many labels, by the tangent game."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from metricfit._checks import Array, Floats, Ints
from metricfit.decisions._constraints import unmet
from metricfit.decisions._prices import best_offsets, best_prices, prior_offsets
from metricfit.decisions._search import search_offsets
from metricfit.games._losses import CostLoss
from metricfit.games.cost._game import ZeroOneGame
from metricfit.games.tangent._game import TangentGame, TangentState
from metricfit.games.tangent._losses import one_hot
from metricfit.games.tangent._rounds import ClassRound
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._class_metric import ClassMetric
from metricfit.metrics._counts import Counts
from metricfit.model._rules import PriceRule
from metricfit.problems._base import Batch, Decided, Fit, Problem, Step, warm_started
from metricfit.problems._options import Options
from metricfit.solvers._fits import fit_loss
from metricfit.solvers._result import Settings
from metricfit.solvers.spaces._spaces import Spaces


class ClassesProblem(Problem):
    """With one label a row, the loss is a softmax whose rows are weighted by the tangent's cost scales.

    The decision undoes those weights, and takes the cheapest class at the tangent's prices, or else the largest score
    after tuned offsets if that does better.
    """

    metric: ClassMetric
    gives_probabilities = True
    tunes_decision = True
    is_separable = True
    checkpointed = TangentState._fields

    def __init__(self, metric: ClassMetric, classes: Array | Sequence[Any], options: Options) -> None:
        super().__init__(metric, classes, options)
        self._game = TangentGame(metric, self.temperature)
        self.temperature = 1.0  # the smoothing acts through the rows' weights

    def fit(self, spaces: Spaces, y: Batch, settings: Settings, start: Fit | None = None) -> Fit:
        space, n_classes = self.space(spaces), len(self.classes)
        truth = Counts.of_classes(y.codes, y.codes, y.weights, n_classes)
        weights = y.counted * self._game.class_weights(np.hstack(truth.cells).T)[y.codes]
        loss = CostLoss(ZeroOneGame(n_classes), y.codes, weights, math.inf)
        solution = fit_loss(loss, space, warm_started(settings, start))
        return Fit(solution, *space.expand(solution.weights), self.decide(space.scores(solution.weights), y), self)

    def init(self) -> TangentState:
        return TangentState(np.zeros((4, len(self.classes))), np.zeros(len(self.metric.constraints)))

    def evaluate(self, state: TangentState, scores: Floats, y: Batch) -> Step:
        return self._play(ClassRound(self._game, state), scores, y)

    def step(self, state: TangentState, scores: Floats, y: Batch) -> tuple[Step, TangentState]:
        round_, truth = ClassRound(self._game, state), one_hot(y.codes, scores)
        after = self._game.observe(state, round_.calls(scores), truth, y.counted[:, None], y.pool)
        return self._play(round_, scores, y), after

    def _play(self, round_: ClassRound, scores: Floats, y: Batch) -> Step:
        self.metric.refuse_one_label_a_row()
        played = round_.play(scores, one_hot(y.codes, scores))
        loss = float(y.counted @ np.minimum(played.losses, 1e280))
        return Step(loss, y.counted[:, None] * played.gradient, y.counted * round_.weights[y.codes])

    def is_exact(self, state: TangentState, y: Batch) -> bool:
        return not self.metric.averages_rows

    def aim(self, state: TangentState) -> Decided:
        rule = PriceRule(self.classes, 1.0, *self._game.prices(state))
        return Decided(rule, np.log(self._game.class_weights(state.class_counts)))

    def report_constraints(self, state: TangentState) -> list[ConstraintReport]:
        if not state.class_counts.any():
            return super().report_constraints(state)
        return self.metric.report_constraints(Counts(*state.class_counts[:, :, None]))

    def decide(self, scores: Floats, y: Batch, rough: bool = False) -> Decided:
        offsets = prior_offsets(scores, y.codes, y.counted)
        return replace(self._decide(scores + offsets, y, rough, tries_offsets=not rough), threshold=-offsets)

    def decide_calibrated(self, scores: Floats, y: Batch) -> Decided:
        """Calibrated probabilities need no offsets, which would only fit the noise, unless to meet constraints."""
        return self._decide(scores, y, rough=False, tries_offsets=bool(self.metric.constraints))

    def _decide(self, log_probabilities: Floats, y: Batch, rough: bool, tries_offsets: bool) -> Decided:
        metric, n_classes = self.metric, len(self.classes)

        def counts_of(actions: Ints) -> Counts:
            return Counts.of_classes(y.codes, actions, y.weights, n_classes)

        def merit(actions: Ints) -> float:
            return metric.merit(counts_of(actions))

        prices = best_prices(self._game, softmax(log_probabilities, axis=1), y.codes, y.counted, rough)
        rules = [PriceRule(self.classes, 1.0, *prices)]
        if tries_offsets:
            if metric.constraints:
                offsets = search_offsets(merit, log_probabilities)
            else:
                offsets = best_offsets(metric, log_probabilities, y.codes, y.counted)
            rules.append(PriceRule.of_offsets(self.classes, offsets))
        rule = max(rules, key=lambda one: merit(one.choose(log_probabilities)))
        reports = metric.report_constraints(counts_of(rule.choose(log_probabilities)))
        return Decided(rule, constraints=reports, warnings=unmet(reports))
