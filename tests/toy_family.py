"""A family of metrics that the package has never heard of, whole in one module.

``strict@3`` is the error rate with each error on the last class counted three times.
"""

import re

import numpy as np

from metricfit import problems
from metricfit.games._losses import CostLoss
from metricfit.games.cost._game import ZeroOneGame
from metricfit.metrics import Metric
from metricfit.metrics._lookup import register
from metricfit.model._rules import LargestRule
from metricfit.problems import Decided, Fit, Problem, Step
from metricfit.solvers._fits import fit_loss


@register
class Strict(Metric):
    greater_is_better = False

    def __init__(self, factor):
        self.factor = factor

    @classmethod
    def parse(cls, spec):
        match = isinstance(spec, str) and re.fullmatch(r"strict@(\d+)", spec)
        return cls(int(match[1])) if match else None

    def _evaluate(self, truth, predicted, weights):
        return np.average((truth != predicted) * np.where(truth == truth.max(), self.factor, 1), weights=weights)

    def _key(self):
        return self.factor

    def __repr__(self):
        return f"strict@{self.factor}"


class StrictProblem(Problem):
    def _loss(self, y):
        weights = y.counted * np.where(y.codes == len(self.classes) - 1, self.metric.factor, 1)
        return CostLoss(ZeroOneGame(len(self.classes)), y.codes, weights, self.options.smoothing)

    def fit(self, spaces, y, settings, start=None):
        space = self.space(spaces)
        solution = fit_loss(self._loss(y), space, settings)
        return Fit(solution, *space.expand(solution.weights), Decided(LargestRule(self.classes)), self)

    def evaluate(self, state, scores, y):
        loss = self._loss(y)
        evaluation = loss.evaluate(scores, self.temperature)
        return Step(evaluation.loss, evaluation.gradient, loss.weights)


problems.register(Strict, StrictProblem)
