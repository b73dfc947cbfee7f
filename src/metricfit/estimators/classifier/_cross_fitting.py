"""Setting the decision of a linear or kernel model on scores of rows that were left out of a fit.

A model that can overfit scores its training rows too well, so a threshold that suits those misses on new rows.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from metricfit._checks import Floats
from metricfit.learning._dependence import find_originals
from metricfit.learning._folds import Splits, group_codes, held_out_rows
from metricfit.learning._held_out import HeldOut
from metricfit.learning._training import Given, Training
from metricfit.problems import Batch, Decided, Fit, Problem
from metricfit.solvers._result import Settings
from metricfit.solvers.spaces._spaces import Spaces

# A linear model is taken not to overfit with this many rows of a rare class for each feature.
_ROWS_PER_WEIGHT = 10
# With fewer such rows, folds would add more noise than they remove.
_FEWEST_ROWS = 10
# With more classes than this, no one class's decision matters enough to repay five more fits.
MOST_CLASSES_HELD_OUT = 50
# The training rows that stand in for held-out ones are a sample of at most this many scores.
_MOST_SCORES = 200_000


def _has_cut_points(problem: Problem) -> bool:
    return problem.options.ordinal_form == "cut_points" and problem.n_outputs > 1


def is_tunable(problem: Problem) -> bool:
    """Whether the model has a threshold, offsets or cut points."""
    return problem.tunes_decision or _has_cut_points(problem)


def _rare_rows(problem: Problem, data: Training) -> float:
    """Return the number of rows outside the commonest class, for each direction that is fitted."""
    rows = len(data.codes) - np.bincount(data.codes).max()
    return rows if _has_cut_points(problem) else rows / (len(data.classes) - 1)


def can_overfit(problem: Problem, data: Training, has_kernel: bool) -> bool:
    rows = _rare_rows(problem, data)
    return rows >= _FEWEST_ROWS and (has_kernel or rows < _ROWS_PER_WEIGHT * data.X.shape[1])


def needs_held_out(problem: Problem, data: Training, has_kernel: bool) -> bool:
    """Whether the model can overfit, or promises something, and has rows enough to hold some out.

    A linear model of money has no decision to tune, but a budget will need its scores calibrated.
    """
    if data.metric.is_table and not has_kernel and can_overfit(problem, data, has_kernel):
        return True
    fewest = _FEWEST_ROWS if problem.options.confidence is None else 2
    promises = bool(data.metric.constraints) and _rare_rows(problem, data) >= fewest
    return is_tunable(problem) and (promises or can_overfit(problem, data, has_kernel))


class Spread(NamedTuple):
    """Where a fit's training scores lie, how widely, and the norm of its weights."""

    mean: Floats
    deviation: float
    norm: float

    @classmethod
    def of(cls, fit: Fit, spaces: Spaces, weights: Floats | None) -> "Spread":
        space, coef = fit.settled.space(spaces), fit.solution.weights
        scores = space.scores(coef)
        mean = np.average(scores, axis=0, weights=weights)
        variance = np.average(((scores - mean) ** 2).sum(axis=1), weights=weights)
        return cls(mean, math.sqrt(variance), math.sqrt(max(space.inner(coef, coef), 0)))

    def moved_to(self, other: "Spread", scores: Floats) -> Floats:
        """Return this fit's scores of new rows as the other fit would place them.

        The deviations tell the ratio of scales until the features far outnumber the rows, when training scores all
        sit at the margin and the norms tell it instead. The larger ratio is the safe one for a guarantee.
        """
        ratio = max(other.deviation / self.deviation, other.norm / self.norm) if self.deviation and self.norm else 1.0
        return other.mean + ratio * (scores - self.mean)


def decide_from(problem: Problem, scores: Floats, start: Floats | float, y: Batch, rough: bool = False) -> Decided:
    """Decide on held-out scores, starting from the threshold of training: a search for offsets needs a fair start."""
    decided = problem.decide(scores - problem.sign * start, y, rough)
    threshold = start + decided.threshold
    return replace(decided, threshold=threshold if problem.n_outputs > 1 else float(np.squeeze(threshold)))


def _trust(spaces: Spaces) -> float:
    """Return the weight of the training rows' own cut points: at most a half, and none if any labels can be fitted."""
    n_rows, n_features = spaces.X.shape
    return 0.0 if spaces.kernel else max(0.0, 1 - n_features / n_rows) ** 2 / 2


def _with_cut_points(
    fit: Fit, positions: Floats, scores: Floats, rows: Training, trust: float, held_out: HeldOut
) -> tuple[Fit, HeldOut]:
    """Fit a slope and cut points to held-out scores. On few rows those are noisy, so mix in the fit's own."""
    norm = positions @ positions
    line = fit.settled.fit_cut_points((scores - fit.intercept) @ positions[:, None] / norm, rows.batch)
    slope = trust + (1 - trust) * (positions @ line.coef[:, 0]) / norm
    intercept = trust * fit.intercept + (1 - trust) * line.intercept
    moved = held_out.with_scores(slope * (held_out.rows.scores - fit.intercept) + intercept)
    return replace(fit, coef=slope * fit.coef, intercept=intercept, decided=line.decided), moved


def training_scores(fit: Fit, spaces: Spaces, data: Training, given: Given) -> HeldOut | None:
    """Return the scores of the training rows, if the model fits them so little better than new ones that they serve."""
    problem = fit.settled
    if spaces.kernel or len(data.classes) > MOST_CLASSES_HELD_OUT or can_overfit(problem, data, has_kernel=False):
        return None
    scores = problem.space(spaces).scores(fit.solution.weights)
    rows = np.flatnonzero(find_originals(scores, data.codes) == np.arange(len(scores)))
    if len(rows) > (n_kept := _MOST_SCORES // scores.shape[1]):
        rows = np.random.default_rng(0).choice(rows, n_kept, replace=False)
    clusters = group_codes(given.groups, data.n_given)
    held_out = HeldOut.of(scores[rows], data, rows, None if clusters is None else clusters[data.rows])
    n_weights = math.ceil(data.X.shape[1] * len(rows) / len(scores))
    return held_out._replace(rows=replace(held_out.rows, n_trained=n_weights))


def cross_fitted(
    fit: Fit, spaces: Spaces, data: Training, splits: Splits, settings: Settings, sensitive_features: Any
) -> tuple[Fit, HeldOut]:
    """Return a fit on all rows, with its decision set on held-out scores, and those scores."""
    problem, y, folds = fit.settled, data.batch, splits.folds
    rows, places = held_out_rows(data, folds, once=problem.options.confidence is not None)
    spread, parts = Spread.of(fit, spaces, y.weights), []
    for train, test in folds:
        fold, own_y = spaces.of_rows(train), y.of_rows(train)
        # The penalty for each row is kept. The fit on all rows would be a quick start, but has seen the held-out rows.
        own = problem.fit(fold, own_y, replace(settings, C=settings.C * y.total / own_y.total))
        scores = spaces.held_out_scores(own.coef, train, test) + own.intercept
        parts.append(Spread.of(own, fold, own_y.weights).moved_to(spread, scores))
    held_out = HeldOut.of_folds(np.vstack(parts), data, folds, splits.groups, sensitive_features)
    scores = np.vstack(parts)[places]

    if not is_tunable(problem):
        return fit, held_out
    if (positions := problem.level_positions()) is not None and _has_cut_points(problem):
        return _with_cut_points(fit, positions, scores, rows, _trust(spaces), held_out)
    decided = decide_from(problem, scores, fit.decided.threshold, held_out.batch_of(rows))
    if data.metric.constraints:
        trained = problem.sign * problem.space(spaces).scores(fit.solution.weights) - decided.threshold
        reports = data.metric.check_constraints(data.labels, decided.decision.predict(trained), data.weights)
        for report, on_training in zip(decided.constraints, reports, strict=True):
            report["value"] = on_training["value"]
    return replace(fit, decided=decided), held_out
