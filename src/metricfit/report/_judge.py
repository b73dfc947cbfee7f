"""The value of a model's answers on labelled rows, with a bootstrap interval."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from metricfit._checks import Array, Floats, Ints
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._counts import Counts
from metricfit.metrics._labels import factorize
from metricfit.report._cases import Cases
from metricfit.report._goal import Answers, Goal

_RESAMPLES = 400
# More rows or groups than this are resampled in as many random bundles, which is quicker and as valid.
_BUNDLES = 1000
# Scores are resampled by rank: exactly at the top, and in ever wider bins from about this rank on.
_EXACT_RANKS = 300


class Result(NamedTuple):
    """How one set of answers fares. ``resampled`` holds its value on resamples that every set shares."""

    value: float
    constraints: list[ConstraintReport]
    resampled: Floats

    @property
    def interval(self) -> tuple[float, float]:
        return interval(self.resampled)


def standing(lead: float, resampled: Floats, rival: str) -> str:
    """Say on which side of the best rival a lead is, and whether its resamples leave that in doubt."""
    low, high = interval(resampled)
    is_clear = (low > 0 or high < 0) and abs(lead) > 2 * resampled[np.isfinite(resampled)].std()
    side = "ahead of" if lead >= 0 else "behind"
    return f"{side} the best rival ({rival}){'' if is_clear else ', which is within noise'}"


def interval(resampled: Floats) -> tuple[float, float]:
    """Return the percentile interval of 95%."""
    defined = resampled[~np.isnan(resampled)]
    low, high = np.quantile(defined, [0.025, 0.975], method="nearest") if len(defined) else (math.nan, math.nan)
    return float(low), float(high)


def bootstrap_draws(n_rows: int, groups: Ints | None, seed: int) -> tuple[Ints, Floats]:
    """Return each row's bundle, and how often each resample holds each bundle. A group stays in one bundle."""
    rng = np.random.default_rng(seed)
    units = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    n_units = int(units.max()) + 1
    n_bundles = min(n_units, _BUNDLES)
    counts = rng.multinomial(n_bundles, np.full(n_bundles, 1 / n_bundles), _RESAMPLES)
    return (rng.permutation(n_units) % n_bundles)[units], counts.astype(np.float64)


def resampled_means(draws: tuple[Ints, Floats], values: Floats, weights: Floats) -> Floats:
    bundles, counts = draws
    if counts.shape[1] < 2:
        return np.full(_RESAMPLES, math.nan)
    with np.errstate(invalid="ignore"):
        return (counts @ np.bincount(bundles, weights * values)) / (counts @ np.bincount(bundles, weights))


class Judge:
    """Judges answers for the given rows. Values are as the user sees them: gains are positive."""

    def __init__(self, goal: Goal, cases: Cases, seed: int = 0) -> None:
        self.goal = goal
        self.cases = cases
        self.seed = seed

    def value(self, answers: Answers) -> float:
        if self.goal.is_money:
            return float(np.average(self._money(answers), weights=self.cases.weights))
        return self.goal.metric(self.cases.y, self._judged(answers), self.cases.weights, **self.cases.compared)

    def constraints(self, answers: Answers) -> list[ConstraintReport]:
        return self.goal.metric.check_constraints(
            self.cases.y, answers.actions, self.cases.weights, self.cases.sensitive
        )

    def result(self, answers: Answers) -> Result:
        value = self.value(answers)
        return Result(value, self.constraints(answers), self._resampled(answers, value))

    def _money(self, answers: Answers) -> Floats:
        paid = self.goal.paid(self.cases.y, answers.actions, self.cases.costs)
        return 0.0 - paid if self.goal.gains else paid

    def _judged(self, answers: Answers) -> Array:
        if self.goal.metric.takes_probabilities:
            if answers.probabilities is not None:
                return answers.probabilities
            # A rule that treats every row alike can do no better than the shares of the classes.
            shares = [self.cases.counted @ (self.cases.y == label) for label in self.goal.classes]
            return np.tile(shares / np.sum(shares), (len(self.cases), 1))
        return answers.scores[:, 0] if self.goal.metric.takes_scores and answers.scores is not None else answers.actions

    @cached_property
    def _draws(self) -> tuple[Ints, Floats]:
        return bootstrap_draws(len(self.cases), self.cases.groups, self.seed)

    def _resampled(self, answers: Answers, value: float) -> Floats:
        bundles, counts = self._draws
        weights = self.cases.counted
        if counts.shape[1] < 2:
            return np.full(_RESAMPLES, math.nan)
        if self.goal.is_money:
            return resampled_means(self._draws, self._money(answers), weights)
        judged = self._judged(answers)
        if self.goal.metric.takes_probabilities:  # no two rows are alike
            return np.array([self._measure(self.cases, judged, weights * row[bundles]) for row in counts])
        if self.goal.metric.takes_scores:
            judged = -np.floor(_EXACT_RANKS * np.log1p(rankdata(-judged, "min") / _EXACT_RANKS))
        # Rows with the same label, answer and sensitive group are one weighted row to the metric.
        answer_codes, distinct = factorize(judged)
        pairs = factorize(self.cases.y)[0] * len(distinct) + answer_codes
        if self.cases.sensitive is not None:
            pairs = pairs * (self.cases.sensitive.max() + 1) + self.cases.sensitive
        _, firsts, cells = np.unique(pairs, return_index=True, return_inverse=True)
        in_bundles = sparse.csr_array((weights, (bundles, cells)))
        distinct_cases, metric = self.cases[firsts], self.goal.metric
        if metric.is_binary and not (metric.takes_scores or metric.needs_groups):  # all the resamples at once
            positive = self.goal.classes[self.goal.positive]
            actual, called = distinct_cases.y == positive, judged[firsts] == positive
            cells_of = np.array([actual & called, ~actual & called, actual & ~called, ~actual & ~called])
            return metric.as_confusion().value(Counts(*(cells_of @ (counts @ in_bundles).T)))

        def measure(cell_weights: Floats) -> float:
            return self._measure(distinct_cases, judged[firsts], cell_weights)

        resampled = np.array([measure(row) for row in counts @ in_bundles])
        if self.goal.metric.takes_scores:  # undo the small shift that the bins cause
            resampled += value - measure(in_bundles.sum(axis=0))
        return resampled

    def _measure(self, cases: Cases, judged: Array, weights: Floats) -> float:
        try:
            return self.goal.metric(cases.y, judged, weights, **cases.compared)
        except ValueError:  # a resample may lack a class that the metric needs
            return math.nan
