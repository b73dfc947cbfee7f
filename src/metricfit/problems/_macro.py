"""Macro averages: a fixed-count game for each class against the rest, joined by an offset for each class."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from metricfit._checks import Array, Floats
from metricfit.decisions._offsets import best_offsets
from metricfit.decisions._rules import LargestRule
from metricfit.metrics import get
from metricfit.metrics._multiclass import Macro
from metricfit.problems._base import Batch, Decided, Fit, Problem, State, Step
from metricfit.problems._costs import CostProblem
from metricfit.problems._counts import CountsProblem
from metricfit.problems._options import Options
from metricfit.solvers._result import LinearFit, Settings
from metricfit.solvers.spaces._spaces import Spaces

# The score of a class that the training rows lack.
_NEVER = -1e3


class MacroProblem(Problem):
    """At infinite smoothing the loss is one softmax, which is log loss for classes that exclude each other."""

    metric: Macro
    label_problem: CountsProblem
    tunes_decision = True
    minibatch = 256  # there is no queue, so a batch should hold the rare classes

    def __init__(self, metric: Macro, classes: Array | Sequence[Any], options: Options) -> None:
        super().__init__(metric, classes, options)
        self.label_problem = CountsProblem(metric.binary, [0, 1], replace(options, queue=0, score_per_class=False))
        self._softmax = CostProblem(get("accuracy"), classes, options) if self.temperature == 1 else None
        if self._softmax is None:
            self.is_shift_invariant = True
            self.n_games = self.n_outputs

    def _columns(self, y: Batch) -> list[Batch]:
        return [y._replace(codes=(y.codes == code).astype(np.intp)) for code in range(self.n_outputs)]

    def fit(self, spaces: Spaces, y: Batch, settings: Settings, start: Fit | None = None) -> Fit:
        if self._softmax is None:
            fit = self._fit_columns(spaces, y, settings, start)
        else:
            like = start if start is not None and not start.settled.is_shift_invariant else None
            fit = self._softmax.fit(spaces, y, settings, like)
        scores = self.space(spaces).scores(fit.solution.weights) - fit.decided.threshold
        decided = self.decide(scores, y)
        return replace(fit, decided=replace(decided, threshold=decided.threshold + fit.decided.threshold), settled=self)

    def _fit_columns(self, spaces: Spaces, y: Batch, settings: Settings, start: Fit | None) -> Fit:
        space = self.space(spaces)
        solutions, thresholds, exact = [], [], True
        for code, column in enumerate(self._columns(y)):
            if not column.codes.any():
                solutions.append(LinearFit(space.zeros(1), 0.0, 0.0, 0))
                thresholds.append(-_NEVER)
                continue
            # The start may be a softmax, so only its coefficients carry over; a kernel model's do not.
            guess = None if start is None or spaces.kernel else start.coef[code : code + 1]
            fit = self.label_problem.fit(spaces, column, replace(settings, guess=guess))
            solutions.append(fit.solution)
            thresholds.append(float(fit.decided.threshold))
            exact &= fit.exact
        solution = LinearFit(
            weights=np.concatenate([one.weights for one in solutions], axis=-2),
            objective=sum(one.objective for one in solutions),
            bound=sum(one.bound for one in solutions),
            n_iter=max(one.n_iter for one in solutions),
        )
        decided = Decided(LargestRule(self.classes), np.array(thresholds))
        return Fit(solution, *space.expand(solution.weights), decided, self, exact)

    def _join(self, steps: list[Step], y: Batch) -> Step:
        return Step(
            loss=sum(step.loss for step in steps),
            gradient=np.hstack([step.gradient for step in steps]),
            weights=y.weights,
            offset=np.array([step.offset for step in steps]),
            idle=np.array([step.idle for step in steps]),
        )

    def evaluate(self, state: State, scores: Floats, y: Batch) -> Step:
        if self._softmax is not None:
            return self._softmax.evaluate(state, scores, y)
        empty, columns = self.label_problem.fresh_state, enumerate(self._columns(y))
        return self._join([self.label_problem.step(empty, scores[:, [j]], column)[0] for j, column in columns], y)

    def is_exact(self, state: State, y: Batch) -> bool:
        empty = self.label_problem.fresh_state
        return self._softmax is not None or all(self.label_problem.is_exact(empty, one) for one in self._columns(y))

    def decide(self, scores: Floats, y: Batch, rough: bool = False) -> Decided:
        offsets = best_offsets(self.metric, scores, y.codes, y.weights, n_sweeps=1 if rough else 3)
        return Decided(LargestRule(self.classes), -offsets)
