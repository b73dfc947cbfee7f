"""A judge for each kind of job: the value of a model's answers on labelled rows, with a bootstrap interval."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from metricfit._checks import Array, Floats, Ints
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._counts import Counts
from metricfit.metrics._labels import factorize
from metricfit.metrics._spans import SpanMetric
from metricfit.report._cases import Cases
from metricfit.report._goal import Answers, Goal

# More actions than this are neither tried one by one nor shown in a confusion matrix.
MAX_CLASSES = 20
# Fewer independent rows or groups than this give no interval.
MIN_UNITS = 5
_RESAMPLES = 400
# More rows or groups than this are resampled in as many random bundles, which is quicker and as valid.
_BUNDLES = 1000
# Neighbours in time are alike, so they are resampled together, in this many blocks.
_TIME_BLOCKS = 30
# Scores are resampled by rank: exactly at the top, and in ever wider bins from about this rank on.
_EXACT_RANKS = 300


class Judgement(NamedTuple):
    """How one set of answers fares. ``resampled`` holds its value on resamples that every set shares."""

    value: float
    resampled: Floats
    constraints: list[ConstraintReport]
    details: dict[str, float]

    @property
    def interval(self) -> tuple[float, float]:
        return interval(self.resampled)


def interval(resampled: Floats) -> tuple[float, float]:
    """Return the percentile interval of 95%."""
    defined = resampled[~np.isnan(resampled)]
    low, high = np.quantile(defined, [0.025, 0.975], method="nearest") if len(defined) else (math.nan, math.nan)
    return float(low), float(high)


@dataclass(frozen=True)
class BaseJudge:
    """Judges answers for ``cases``. Values are as the user sees them: gains are positive.

    The cases are a ``share`` of the rows that the metric was written for, so its counts are scaled up to those.
    By default the metric follows from the mean of ``row_values``.
    """

    goal: Goal
    cases: Cases
    seed: int = 0
    share: float = 1.0

    unit: ClassVar[str] = "rows"
    # How the name of the result starts against which money is counted.
    baseline: ClassVar[str] = "doing nothing"

    def __getitem__(self, rows: Array) -> Self:
        cases = self.cases[rows]
        return replace(self, cases=cases, share=self.share * cases.counted.sum() / self.cases.counted.sum())

    def row_values(self, answers: Answers) -> tuple[Floats, Floats]:
        """Return each row's value and its weight."""
        return self.goal.paid(self.cases.y, answers.actions, self.cases.costs), self.cases.counted

    def reported(self, mean: Any) -> Any:
        """Return the metric, given one or more means of ``row_values``."""
        return 0.0 - mean if self.goal.gains else mean

    def value(self, answers: Answers) -> float:
        values, weights = self.row_values(answers)
        return float(self.reported(np.average(values, weights=weights)))

    def resampled(self, answers: Answers) -> Floats:
        values, weights = self.row_values(answers)
        with np.errstate(invalid="ignore"):
            return self.reported(self._resampled_sum(weights * values) / self._resampled_sum(weights))

    def constraints(self, answers: Answers) -> list[ConstraintReport]:
        return []

    def details(self, answers: Answers) -> dict[str, float]:
        """Return the figures that a table shows beside the metric."""
        return {}

    def constant_rules(self) -> dict[str, Answers]:
        """Return the answers of the rules that need no training."""
        return {}

    def result(self, answers: Answers) -> Judgement:
        resampled = self.resampled(answers) if self.draws[1].shape[1] >= MIN_UNITS else np.full(_RESAMPLES, math.nan)
        return Judgement(self.value(answers), resampled, self.constraints(answers), self.details(answers))

    def lead(self, result: Judgement, other: Judgement) -> tuple[float, Floats]:
        """Return by how much one result is better than another, on the rows and on each resample."""
        sign = self.goal.sign
        with np.errstate(invalid="ignore"):
            return sign * (result.value - other.value) + 0.0, sign * (result.resampled - other.resampled)

    @cached_property
    def draws(self) -> tuple[Ints, Floats]:
        """Each row's bundle, and how often each resample holds each bundle. A group stays in one bundle."""
        groups, times = self.cases.groups, self.cases.times
        if groups is None and times is not None and len(np.unique(times)) >= MIN_UNITS:
            groups = _TIME_BLOCKS * (rankdata(times, "min") - 1) // len(times)
        units = np.arange(len(self.cases)) if groups is None else np.unique(groups, return_inverse=True)[1]
        n_units = int(units.max()) + 1
        n_bundles = min(n_units, _BUNDLES)
        rng = np.random.default_rng(self.seed)
        counts = rng.multinomial(n_bundles, np.full(n_bundles, 1 / n_bundles), _RESAMPLES)
        return (rng.permutation(n_units) % n_bundles)[units], counts.astype(np.float64)

    def _resampled_sum(self, values: Floats) -> Floats:
        bundles, counts = self.draws
        return counts @ np.bincount(bundles, values)


class OutcomeJudge(BaseJudge):
    """Prices actions against numeric outcomes."""

    baseline = "best single action"

    def row_values(self, answers: Answers) -> tuple[Floats, Floats]:
        cost: Any = self.goal.metric
        costs = cost.costs(self.cases.y, answers.actions, self.cases.context(cost.columns))
        cost.check_costs(costs, self.cases.y, answers.actions)
        return costs, self.cases.counted

    def reported(self, mean: Any) -> Any:
        cost: Any = self.goal.metric
        return cost.reported(mean, self.cases.y, self.cases.weights)


class LabelJudge(BaseJudge):
    """Judges decisions, scores or probabilities against each row's class."""

    @property
    def is_mean(self) -> bool:
        """Whether the metric is the mean of ``row_values``."""
        return self.goal.is_money

    def cells(self, answers: Answers) -> Array | None:
        """Return what each row adds to tp, fp, fn and tn, of shape (4, n_rows), if the metric needs only their sums."""
        metric = self.goal.metric
        if not metric.is_binary or metric.takes_scores or metric.needs_groups:
            return None
        positive = self.goal.classes[self.goal.positive]
        actual, called = self.cases.y == positive, answers.actions == positive
        return np.array([actual & called, ~actual & called, actual & ~called, ~actual & ~called])

    def value(self, answers: Answers) -> float:
        if self.is_mean:
            return super().value(answers)
        if (cells := self.cells(answers)) is not None:
            return float(self._of_counts(cells @ self._weights)[0])
        return self._measure(self.cases, self._judged(answers), self._weights)

    def constraints(self, answers: Answers) -> list[ConstraintReport]:
        metric: Any = self.goal.metric
        if not metric.constraints:
            return []
        if (cells := self.cells(answers)) is not None:
            return metric.report_constraints(Counts(*cells @ self._weights))
        return metric.check_constraints(self.cases.y, answers.actions, self._weights, self.cases.sensitive)

    def constant_rules(self) -> dict[str, Answers]:
        """Return doing nothing and, if it is better, the best other way to treat every row alike."""
        goal, n_rows = self.goal, len(self.cases)
        idle = goal.idle_action(self.cases.y)
        actions = [idle, *(goal.actions if len(goal.actions) <= MAX_CLASSES else [])]
        best = max(actions, key=lambda action: goal.sign * self.value(goal.always(action, n_rows)))
        rules = {f"{self.baseline} (always {idle!r})": goal.always(idle, n_rows)}
        return rules if best == idle else rules | {f"always {best!r}": goal.always(best, n_rows)}

    def resampled(self, answers: Answers) -> Floats:
        if self.is_mean:
            return super().resampled(answers)
        if (cells := self.cells(answers)) is not None:
            return self._of_counts([self._resampled_sum(cell * self._weights) for cell in cells])
        bundles, counts = self.draws
        judged, weights = self._judged(answers), self._weights
        if self.goal.metric.takes_probabilities:  # no two rows are alike
            return np.array([self._or_nan(self.cases, judged, weights * row[bundles]) for row in counts])
        if self.goal.metric.takes_scores:
            judged = -np.floor(_EXACT_RANKS * np.log1p(rankdata(-judged, "min") / _EXACT_RANKS))
        # Rows with the same label, answer and sensitive group are one weighted row to the metric.
        answer_codes, distinct = factorize(judged)
        pairs = factorize(self.cases.y)[0] * len(distinct) + answer_codes
        if self.cases.sensitive is not None:
            pairs = pairs * (self.cases.sensitive.max() + 1) + self.cases.sensitive
        _, firsts, kinds = np.unique(pairs, return_index=True, return_inverse=True)
        in_bundles = sparse.csr_array((weights, (bundles, kinds)))
        cases, judged = self.cases[firsts], judged[firsts]
        resampled = np.array([self._or_nan(cases, judged, row) for row in counts @ in_bundles])
        if self.goal.metric.takes_scores:  # undo the small shift that the bins cause
            resampled += self.value(answers) - self._or_nan(cases, judged, in_bundles.sum(axis=0))
        return resampled

    @property
    def _weights(self) -> Floats:
        return self.cases.counted / self.share

    def _of_counts(self, counts: Any) -> Floats:
        metric = self.goal.metric
        return (metric.of_counts if isinstance(metric, SpanMetric) else metric.as_confusion()).value(Counts(*counts))

    def _judged(self, answers: Answers) -> Array:
        if self.goal.metric.takes_probabilities:
            if answers.probabilities is not None:
                return answers.probabilities
            # A rule that treats every row alike can do no better than the shares of the classes.
            shares = [self.cases.counted @ (self.cases.y == label) for label in self.goal.classes]
            return np.tile(shares / np.sum(shares), (len(self.cases), 1))
        return answers.scores[:, 0] if self.goal.metric.takes_scores and answers.scores is not None else answers.actions

    def _measure(self, cases: Cases, judged: Array, weights: Floats) -> float:
        groups = {"sensitive_features": cases.sensitive} if self.goal.metric.needs_groups else {}
        return self.goal.metric(cases.y, judged, weights, **groups)

    def _or_nan(self, cases: Cases, judged: Array, weights: Floats) -> float:
        try:
            return self._measure(cases, judged, weights)
        except ValueError:  # a resample may lack a class that the metric needs
            return math.nan
