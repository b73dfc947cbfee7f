"""Log loss, for itself and as the stand-in of every metric that has no game. The metric still makes the choices."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.decisions._search import search_offsets, search_threshold
from metricfit.metrics import Metric, get
from metricfit.model._rules import CutRule, PriceRule
from metricfit.problems._base import Batch, Decided, Fit, Problem, State, Step
from metricfit.problems._costs import CostProblem
from metricfit.problems._options import Options
from metricfit.solvers._result import Settings
from metricfit.solvers.spaces._spaces import Spaces


class LikelihoodProblem(Problem):
    """A metric of scores gets the likeliest class. For one of decisions, a threshold or offsets are searched for."""

    gives_probabilities = True
    is_log_loss = True
    is_separable = True
    minibatch = 16

    def __init__(self, metric: Metric, classes: Array | Sequence[Any], options: Options) -> None:
        super().__init__(metric, classes, replace(options, smoothing=math.inf))
        self._log_loss = CostProblem(get("accuracy"), classes, self.options)
        self.tunes_decision = not metric.takes_scores
        self.has_row_losses = metric.is_likelihood

    def fit(self, spaces: Spaces, y: Batch, settings: Settings, start: Fit | None = None) -> Fit:
        fit = self._log_loss.fit(spaces, y, settings, start)
        decided = self.decide(self.space(spaces).scores(fit.solution.weights), y)
        return replace(fit, decided=decided, settled=self, exact=self.metric.is_likelihood)

    def evaluate(self, state: State, scores: Floats, y: Batch) -> Step:
        return self._log_loss.evaluate(state, scores, y)

    def is_exact(self, state: State, y: Batch) -> bool:
        return self.metric.is_likelihood

    def aim(self, state: State) -> Decided:
        if self.n_outputs == 1:
            return self._at_threshold(0.0)
        return Decided(PriceRule.of_offsets(self.classes, np.zeros(self.n_outputs)))

    def decide(self, scores: Floats, y: Batch, rough: bool = False) -> Decided:
        if not self.tunes_decision:
            return self.aim(self.init())
        truth = self.classes[y.codes]

        def judge(actions: Ints) -> float:
            return self.metric(truth, self.classes[actions], y.weights)

        if self.n_outputs == 1:
            return self._at_threshold(search_threshold(judge, scores[:, 0], rough))
        return Decided(PriceRule.of_offsets(self.classes, search_offsets(judge, scores, rough)))

    def decide_calibrated(self, scores: Floats, y: Batch) -> Decided:
        return self.decide(scores, y)

    def _at_threshold(self, threshold: float) -> Decided:
        return Decided(CutRule(self.classes, 1.0, link=np.array([[0.0], [threshold]])), threshold)
