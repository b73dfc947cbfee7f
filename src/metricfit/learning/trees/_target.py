"""What trees are fitted to, and how their scores become decisions."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from metricfit._checks import Floats
from metricfit.learning._training import Training
from metricfit.model._rules import Decision
from metricfit.problems import Batch, Decided, Options

# In a game whose rows are all of one class, that class is never the answer: its score is driven down to this.
_ABSENT = -5.0
# A standard normal prior, at this weight in rows, keeps a slope and intercepts finite where the classes are separable.
_PRIOR = 0.1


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

    The problem sees ``sign * scores + start``. ``sign`` lets a single score rise towards the second class, as monotone
    constraints expect, and ``start`` is the starting score, which a booster on a custom gradient does not keep.
    """

    def __init__(self, data: Training, smoothing: float, confidence: float | None = None) -> None:
        self.problem = data.problem(Options(smoothing=smoothing, confidence=confidence, binned=True))
        self.y = data.batch
        self.state = self.problem.init()
        self.positions = self.problem.level_positions()
        if self.positions is not None:
            self.positions -= np.average(self.positions[data.codes], weights=data.weights)
        self.n_outputs = self.problem.n_outputs if self.positions is None else 1
        self.sign = self.problem.sign
        self.start = np.zeros(self.n_outputs)
        # Levels are centred already, and the other games ignore a shift.
        self.takes_start = self.problem.has_row_losses and self.positions is None

    def best_start(self) -> Floats:
        """Return the constant scores of least loss."""
        if not self.takes_start:
            return np.zeros(self.n_outputs)
        y = self.y
        if y.costs is None:  # the rows of a class are then all alike
            present = np.unique(y.codes)
            y = Batch(present, np.bincount(y.codes, y.weights)[present].astype(np.float64))
        return self._rescaling(np.zeros((len(y.codes), self.n_outputs)), y)[1]

    def _rescaling(self, scores: Floats, y: Batch) -> tuple[float, Floats]:
        """Return the slope and the intercepts of least loss. The loss is proper, so they calibrate the adversary."""
        row = self.y.total / len(self.y.codes)
        prior = np.eye(self.n_outputs + 1)[0]

        def objective(coef: Floats) -> tuple[float, Floats]:
            step = self.problem.evaluate(self.state, coef[0] * scores + coef[1:], y)
            gradient = np.append(np.vdot(step.gradient, scores), step.gradient.sum(axis=0))
            return step.loss / row + _PRIOR * np.sum((coef - prior) ** 2) / 2, gradient / row + _PRIOR * (coef - prior)

        bounds = [(0.01, None)] + [(None, None)] * self.n_outputs
        coef = minimize(objective, prior, jac=True, bounds=bounds, tol=1e-6, options={"maxiter": 50}).x
        return float(coef[0]), coef[1:]

    def class_scores(self, scores: Floats) -> Floats:
        """Return a booster's scores as the problem takes them."""
        if self.positions is None:
            return self.sign * scores + self.start
        return scores * self.positions - self.positions**2 / 2

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return the gradient and the Hessian. They include the rows' weights, which neither library applies for us."""
        step, self.state = self.problem.step(self.state, self.class_scores(scores), self.y)
        if self.positions is not None:  # at any smoothing, the adversary's mean level follows g at a slope of about 1
            return step.gradient @ self.positions[:, None], self.y.counted[:, None]
        gradient, hessian = self.problem.newton_terms(step)
        if self.sign < 0:
            gradient = -gradient
        if np.any(step.idle):
            weights = self.y.counted[:, None]
            downwards = self.sign * weights * (self.sign * scores > _ABSENT)
            return np.where(step.idle, downwards, gradient), np.where(step.idle, weights, hessian)
        return gradient, hessian

    def aim(self) -> Head:
        """Return the decision that the gradient trains the scores for."""
        return self._head(self.problem.aim(self.state))

    def decide(self, scores: Floats, rough: bool = False) -> tuple[Head, Decided]:
        """Return the best decision for held-out scores of these rows."""
        if self.positions is not None and not rough:
            fit = self.problem.fit_cut_points(scores, self.y)
            return Head(fit.coef, fit.intercept, fit.decided.decision), fit.decided
        scores = self.class_scores(scores)
        slope, intercept = 1.0, np.zeros(scores.shape[1])
        if self.takes_start and self.problem.temperature and not rough:
            slope, intercept = self._rescaling(scores, self.y)
        decided = self.problem.decide(slope * scores + intercept, self.y, rough)
        return self._head(decided, slope, intercept), decided

    def _head(self, decided: Decided, slope: float = 1.0, intercept: Floats | float = 0.0) -> Head:
        if self.positions is not None:
            return Head(self.positions[:, None], -(self.positions**2) / 2, decided.decision)
        coef = self.problem.sign * self.sign * slope * np.eye(self.n_outputs)
        return Head(coef, self.problem.sign * (slope * self.start + intercept) - decided.threshold, decided.decision)
