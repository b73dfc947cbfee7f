"""Thresholds for sets that are selected as a whole, such as spans that may not overlap, or one-to-one links.

Near its optimum, a metric of counts keeps an item exactly when the item's probability is above some threshold: for
F-beta that is ``F / (1 + beta^2)``. So the set to predict is the allowed one with the largest sum of ``probability -
threshold``. Such sets are not nested, so each threshold of a grid is tried in turn on held-out examples.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from metricfit._checks import Floats
from metricfit._warnings import warn
from metricfit.decisions._clusters import design_effect
from metricfit.decisions._constraints import unmet_message
from metricfit.decisions._curve import Curve
from metricfit.decisions._threshold import Bounds, choose_threshold
from metricfit.metrics._base import ConstraintReport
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
    If items depend on each other, as the spans of a sentence do, it gives a column of counts for each cluster of them.
    """
    counts = Counts(*np.array([np.reshape(counts_at(at), (4, -1)).sum(axis=1) for at in THRESHOLDS], np.float64).T)
    if not counts.ap[0] > 0:
        raise ValueError(f"The held-out examples hold nothing that {str(metric)!r} counts as positive; add some.")
    best = choose_threshold(metric, THRESHOLDS, counts, Bounds.observed(metric, counts))
    if confidence is not None:
        item_weight = _item_weight(metric, np.reshape(counts_at(float(best.value)), (4, -1)), weights)
        best = choose_threshold(metric, THRESHOLDS, counts, _tested(metric, counts, item_weight, confidence))
    if best.shortfall > 0:
        remedy = "Loosen a bound." if confidence is None else "Loosen a bound, add examples, or lower the confidence."
        warn(unmet_message(metric.report_constraints(best.counts), "held-out examples", confidence, remedy))
    return float(best.value), best.counts


def _item_weight(metric: ConfusionMetric, clusters: Floats, weights: Floats) -> float:
    """Return what one independent item weighs, given each cluster's counts near the threshold that will be chosen."""
    weight = float(weights @ weights / weights.sum())
    if clusters.shape[1] == 1:
        return weight
    # Half an item in each cell gives every formula a slope.
    totals, sizes, effects = clusters.sum(axis=1) + weight / 2, clusters.sum(axis=0), [1.0]
    for constraint in metric.constraints:
        slopes = partials(constraint.formula, Counts(*totals))[:, 0]
        residuals, variances = slopes @ clusters, weight * slopes**2 @ clusters
        if variances.any():
            counted = (slopes != 0) @ clusters
            effect = design_effect(residuals - residuals.sum() * sizes / sizes.sum(), variances)
            effects.append(min(effect, counted @ counted / counted.sum() / weight))
    return weight * max(effects)


def _tested(metric: ConfusionMetric, counts: Counts, item_weight: float, confidence: float) -> Bounds:
    # A curve ends with every item predicted, which no selection does: that last point only starts the tests.
    tp, fp = np.append(counts.tp, counts.ap.max()), np.append(counts.fp, max(counts.an.max(), 1.0))
    curve = Curve(np.append(THRESHOLDS, -1.0), tp, fp, np.full((2, 2), item_weight))
    return Bounds.tested(metric, curve, confidence, counts).without_last()
