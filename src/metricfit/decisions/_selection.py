"""Thresholds for sets that are selected as a whole, such as spans that may not overlap, or one-to-one links.

Near its optimum, a metric of counts keeps an item exactly when the item's probability is above some threshold: for
F-beta that is ``F / (1 + beta^2)``. So the set to predict is the allowed one with the largest sum of ``probability -
threshold``. Such sets are not nested, so each threshold of a grid is tried in turn on held-out examples.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from metricfit._checks import Floats, check_confidence
from metricfit._warnings import warn
from metricfit.decisions._curve import Curve
from metricfit.decisions._guarantee import proven
from metricfit.decisions._threshold import shortfalls_of
from metricfit.metrics._base import ConstraintReport, Metric
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._counts import Counts, evaluate, partials

# Strictest first: even steps in the middle, and even steps of the log-odds in the tails.
_TAIL = expit(np.arange(-14, -3, 0.25))
THRESHOLDS = np.concatenate([[1.0], 1 - _TAIL, np.arange(95, 4, -1) / 100, _TAIL[::-1], [0.0]])


class HeldOutResult(NamedTuple):
    """How a decision fared on the held-out examples that set it."""

    value: float
    constraints: list[ConstraintReport]

    @classmethod
    def of(cls, metric: ConfusionMetric, counts: Counts) -> "HeldOutResult":
        return cls(float(metric.value(counts)[0]), metric.report_constraints(counts))


def check_confidence_for(confidence: Any, metric: Metric) -> None:
    check_confidence(confidence)
    if confidence is not None and not metric.constraints:
        raise ValueError(f"confidence has no effect on the metric {str(metric)!r}, which has no constraint; omit it.")


def gibbs_temperature(temperature: float) -> float:
    """Return the temperature at which scores that were trained in a game at ``temperature`` give probabilities.

    The costs are absent from their Gibbs distribution, and a little more temperature makes up for that.
    """
    return temperature + (1 - temperature) / 3


def tangent_threshold(metric: ConfusionMetric) -> float:
    """Return the threshold that is best for a model whose precision and recall are both 0.8.

    It is ``alarm / (miss + alarm)``, where those are what the metric loses by one more false positive and by one more
    false negative. Constraints count with a multiplier of 1.
    """

    def lagrangian(counts: Counts) -> Floats:
        return metric.gain(counts) + sum(c.sign * evaluate(c.formula, counts) for c in metric.constraints)

    tp, fp, fn, tn = partials(lagrangian, Counts(tp=800, fp=200, fn=200, tn=9000))
    alarm, miss = max(float((tn - fp)[0]), 0.0), max(float((tp - fn)[0]), 0.0)
    return alarm / (miss + alarm) if miss + alarm > 0 else 0.5


def tune_threshold(
    metric: ConfusionMetric, counts_at: Callable[[float], Any], weights: Floats, confidence: float | None
) -> tuple[float, Counts]:
    """Return the best threshold that meets the constraints, or else the closest, and its counts.

    ``counts_at`` gives the held-out tp, fp, fn and tn at a threshold, and ``weights`` are those of the held-out items.
    """
    counts = Counts(*np.array([counts_at(threshold) for threshold in THRESHOLDS], dtype=np.float64).T)
    if not counts.ap[0] > 0:
        raise ValueError(f"The held-out examples hold nothing that {str(metric)!r} counts as positive; add some.")
    shortfalls = _shortfalls(metric, counts, weights, confidence)
    closest = np.flatnonzero(shortfalls <= shortfalls.min())
    gains = np.nan_to_num(metric.sign * metric.value(counts[closest]), nan=-np.inf)
    tied = closest[gains >= gains.max()]
    # Of thresholds that tie, take those that find the most. The middle one of them is the safest on new examples.
    tied = tied[counts.tp[tied] == counts.tp[tied].max()]
    best = tied[len(tied) // 2]
    chosen = counts[best : best + 1]
    if shortfalls[best] > 0:
        reached = ", ".join(f"{r['value']:.3g} for {r['constraint']}" for r in metric.report_constraints(chosen))
        margin = "" if confidence is None else f" with confidence {confidence:g}"
        remedy = "Loosen a bound" + ("" if confidence is None else ", add examples, or lower the confidence")
        warn(f"The constraints cannot all be met{margin} on the held-out examples: at best {reached}. {remedy}.")
    return float(THRESHOLDS[best]), chosen


def _shortfalls(metric: ConfusionMetric, counts: Counts, weights: Floats, confidence: float | None) -> Floats:
    """Return how far each threshold is from meeting the constraints, or with ``confidence``, from proving them."""
    ap, an = float(counts.ap.max()), max(float(counts.an.max()), 1.0)
    unproven = np.zeros(len(THRESHOLDS), dtype=bool)
    if confidence is None:
        bounds = [evaluate(constraint.formula, counts) for constraint in metric.constraints]
    else:
        # A curve ends with every item predicted, which no selection does: that last point only starts the tests.
        item_weight = float(weights @ weights / weights.sum())
        curve = Curve(
            np.append(THRESHOLDS, -1.0), np.append(counts.tp, ap), np.append(counts.fp, an), (item_weight,) * 2
        )
        bounds = []
        for constraint in metric.constraints:
            is_proven, bound = proven(constraint, curve, (1 - confidence) / len(metric.constraints))
            unproven |= ~is_proven[:-1]
            bounds.append(bound[:-1])
    _, scales = metric.scales(ap, an)
    return sum(shortfalls_of(metric, bounds, scales), 1e-9 * unproven)
