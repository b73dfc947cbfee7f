"""What trees are fitted to, and how their scores become decisions."""

from typing import NamedTuple

import numpy as np

from metricfit._checks import Floats
from metricfit.decisions._rules import Decision
from metricfit.estimators._training import Training
from metricfit.problems import Decided, Options

# In a game whose rows are all of one class, that class is never the answer: its score is driven down to this.
_ABSENT = -5.0


class Head(NamedTuple):
    """The decision is ``rule.predict(scores @ coef.T + intercept)``."""

    coef: Floats
    intercept: Floats
    rule: Decision

    def apply(self, scores: Floats) -> Floats:
        return scores @ self.coef.T + self.intercept


class Target:
    """The problem of some rows, as a booster sees it. Its scores are (n_samples, n_outputs).

    Ordered classes grow one tree a round: class j scores ``position_j * g - position_j**2 / 2``, so that g is in the
    units of the levels. That shape is fixed while the trees grow, and ``decide`` then fits a slope and cut points.
    """

    def __init__(self, data: Training, smoothing: float, confidence: float | None = None) -> None:
        self.problem = data.problem(Options(smoothing=smoothing, confidence=confidence, binned=True))
        self.y = data.batch
        self.state = self.problem.init()
        self.positions = self.problem.level_positions()
        if self.positions is not None:
            self.positions -= np.average(self.positions[data.codes], weights=data.weights)
        self.n_outputs = self.problem.n_outputs if self.positions is None else 1

    def _class_scores(self, scores: Floats) -> Floats:
        return scores if self.positions is None else scores * self.positions - self.positions**2 / 2

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return the gradient and the Hessian. They include the rows' weights, which neither library applies for us."""
        step, self.state = self.problem.step(self.state, self._class_scores(scores), self.y)
        if self.positions is not None:  # at any smoothing, the adversary's mean level follows g at a slope of about 1
            return step.gradient @ self.positions[:, None], self.y.counted[:, None]
        gradient, hessian = self.problem.newton_terms(step)
        if np.any(step.idle):
            weights = self.y.counted[:, None]
            return np.where(step.idle, weights * (scores > _ABSENT), gradient), np.where(step.idle, weights, hessian)
        return gradient, hessian

    def aim(self) -> Head:
        """Return the decision that the gradient trains the scores for."""
        return self._head(self.problem.aim(self.state))

    def decide(self, scores: Floats, rough: bool = False) -> tuple[Head, Decided]:
        """Return the best decision for held-out scores of these rows."""
        if self.positions is None or rough:
            decided = self.problem.decide(self._class_scores(scores), self.y, rough)
            return self._head(decided), decided
        fit = self.problem.fit_cut_points(scores, self.y)
        return Head(fit.coef, fit.intercept, fit.decided.decision), fit.decided

    def _head(self, decided: Decided) -> Head:
        if self.positions is not None:
            return Head(self.positions[:, None], -(self.positions**2) / 2, decided.decision)
        k = self.n_outputs
        return Head(self.problem.sign * np.eye(k), np.zeros(k) - decided.threshold, decided.decision)
