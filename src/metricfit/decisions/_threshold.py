"""The best threshold on a model's scores, judged by the true metric and its constraints."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from metricfit._checks import Array, Floats
from metricfit.decisions._bounds import normal_bound
from metricfit.decisions._clusters import WITHIN
from metricfit.decisions._curve import Curve
from metricfit.decisions._guarantee import proven, rows_factor
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._counts import Counts, evaluate

# With this many rows of the rarer class, their own labels count as much as the smooth fit to them.
_TRUSTED_ROWS = 2000
_MAX_TESTS = 4000


class TooFew(NamedTuple):
    """The independent rows that the held-out ones are worth, and how many times as many would prove the constraints."""

    n_positive: float
    n_rows: float
    factor: float


@dataclass(frozen=True)
class Threshold:
    """Rows that score above ``value`` are positive; with groups, there is one for each.

    ``bounds`` has the value of each constraint that was held against its bound, and ``met`` says if that held.
    ``shortfall`` is 0 if all did. If only the number of rows stood in the way, ``too_few`` says so.
    """

    value: Floats | float
    counts: Counts
    gain: float
    shortfall: float
    bounds: list[float]
    met: list[bool]
    # Gains closer than this differ only by the rounding of a shifted formula.
    noise: float = 0.0
    too_few: TooFew | None = None

    def beats(self, other: "Threshold") -> bool:
        return (-self.shortfall, self.gain - self.noise) > (-other.shortfall, other.gain)


def shortfalls_of(metric: ConfusionMetric, bounds: list[Floats], scales: list[float]) -> list[Floats]:
    """Return how far each constraint is missed, as a share of its formula's range."""
    slacks = (c.slack(values) / scale for c, values, scale in zip(metric.constraints, bounds, scales, strict=True))
    return [np.maximum(-np.nan_to_num(slack, nan=-1e100, neginf=-1e100), 0) for slack in slacks]


class Bounds(NamedTuple):
    """For each constraint, the value to hold against its bound at each threshold, and whether that is proven."""

    values: list[Floats]
    proven: list[Array] | None = None

    @classmethod
    def observed(cls, metric: ConfusionMetric, counts: Counts) -> "Bounds":
        return cls([evaluate(constraint.formula, counts) for constraint in metric.constraints])

    @classmethod
    def tested(cls, metric: ConfusionMetric, curve: Curve, confidence: float, expected: Counts) -> "Bounds":
        """The constraints share the chance of error. A lone one is tested only towards the best ``expected`` counts."""
        constraints, target = metric.constraints, None
        if len(constraints) == 1:
            target = int(np.nan_to_num(metric.sign * metric.value(expected), nan=-np.inf).argmax())
        tests = [proven(one, curve, (1 - confidence) / len(constraints), target) for one in constraints]
        return cls([values for _, values in tests], [is_proven for is_proven, _ in tests])

    def without_last(self) -> "Bounds":
        return Bounds([own[:-1] for own in self.values], self.proven and [own[:-1] for own in self.proven])


def choose_threshold(
    metric: ConfusionMetric, thresholds: Floats, counts: Counts, bounds: Bounds, expected: Counts | None = None
) -> Threshold:
    """Of the thresholds that come closest to the constraints, return the best: on the ``expected`` counts, if given."""
    unit, scales = metric.scales(float(counts.ap.max()), float(counts.an.max()) or 1.0)
    each = shortfalls_of(metric, bounds.values, scales)
    if bounds.proven is not None:  # a threshold that passes its own test, but is not proven, just misses
        each = [np.maximum(shortfall, 1e-9 * ~own) for shortfall, own in zip(each, bounds.proven, strict=True)]
    shortfalls = sum(each, np.zeros(len(thresholds)))
    is_closest = shortfalls <= shortfalls.min()
    gains = metric.sign * metric.value(counts if expected is None else expected)
    gains = np.where(is_closest & ~np.isnan(gains), gains, -np.inf)
    tied = np.flatnonzero(is_closest & (gains >= gains.max() - 1e-11 * unit))
    # Ties go to the most hits, then to the fewest false alarms. Of those left, the middle is safest on new rows.
    tied = tied[counts.tp[tied] == counts.tp[tied].max()]
    tied = tied[counts.fp[tied] == counts.fp[tied].min()]
    best = tied[len(tied) // 2]
    return Threshold(
        value=float(thresholds[best]),
        counts=counts[best : best + 1],
        gain=float(gains[best]),
        shortfall=float(shortfalls[best]),
        bounds=[float(values[best]) for values in bounds.values],
        met=[bool(shortfall[best] == 0) for shortfall in each],
        noise=1e-11 * unit,
    )


def best_threshold(
    metric: ConfusionMetric, scores: Floats, positive: Array, weights: Floats | None, confidence: float | None = None
) -> Threshold:
    """Return the best threshold on these very rows. ``confidence`` keeps a margin inside the constraints, no proof."""
    curve = Curve.of(scores, positive, weights)
    counts = curve.counts()
    if confidence is None:
        bounds = Bounds.observed(metric, counts)
    else:
        alpha = 1 - confidence
        bounds = Bounds([normal_bound(one, counts, curve.row_weights, alpha, 0.0) for one in metric.constraints])
    return choose_threshold(metric, curve.thresholds, counts, bounds)


def held_out_threshold(
    metric: ConfusionMetric,
    scores: Floats,
    positive: Array,
    weights: Floats | None,
    link: Floats,
    confidence: float | None,
    row_weights: Floats | None = None,
) -> Threshold:
    """Return the threshold for new rows, given rows that the model has not seen and their calibration ``link``.

    The best threshold of a sample is noisy, so the metric is judged on the counts that the link expects. Constraints
    are held against the rows' own labels and, with ``confidence``, are proven there.
    """
    curve = Curve.of(scores, positive, weights, row_weights)
    if confidence is None or not metric.constraints:
        expected = smoothed(curve, scores, weights, link).counts()
        bounds = Bounds.observed(metric, curve.counts())
    else:
        curve = curve.thinned(_MAX_TESTS)
        expected = smoothed(curve, scores, weights, link).counts()
        bounds = Bounds.tested(metric, curve, confidence, expected)
    best = choose_threshold(metric, curve.thresholds, curve.counts(), bounds, expected)
    if confidence is None or best.shortfall == 0:
        return best
    alpha = (1 - confidence) / len(metric.constraints)
    n_rows = np.array([curve.ap, curve.an]) / curve.row_weights[WITHIN]
    factor = rows_factor(metric.constraints, curve.thinned(400), alpha)
    return best if factor is None else replace(best, too_few=TooFew(n_rows[0], n_rows.sum(), factor))


def smoothed(curve: Curve, scores: Floats, weights: Floats | None, link: Floats) -> Curve:
    """Return the curve under the calibrated probabilities, which give way to the labels as the rows grow many."""
    if ((curve.tp == curve.ap) & (curve.fp == 0)).any():  # a threshold that parts the classes is not in doubt
        return curve
    hits = expit(np.interp(scores, *link)) * (1.0 if weights is None else weights)
    expected = np.cumsum(np.bincount(np.searchsorted(-curve.thresholds, -scores), hits, len(curve.tp)))
    rarer = min(curve.ap, curve.an)
    tp = expected + (curve.tp - expected) * rarer / (rarer + _TRUSTED_ROWS)
    return replace(curve, tp=tp, fp=np.maximum.accumulate(curve.tp + curve.fp - tp))


def top_threshold(scores: Floats, weights: Floats, n_top: float) -> float:
    """Return the score that parts the top rows, of this total weight, from the rest."""
    order = np.argsort(-scores)
    last = scores[order[min(len(order) - 1, int(np.searchsorted(np.cumsum(weights[order]), n_top)))]]
    return float(last + np.max(scores[scores < last], initial=scores.min() - 2)) / 2
