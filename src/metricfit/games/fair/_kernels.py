"""The multipliers that bring the groups' rates together.

A group with multiplier c has its probabilities capped at ``1 / c`` if c > 1, and floored at ``1 + 1 / c`` if c < -1,
so its rate, the mean of the truncated probabilities, falls as c rises. ``proba`` is sorted upwards within each group.
``cum_weight`` and ``cum_proba`` are the cumulative sums, within each group, of the weights and of the weighted
probabilities. A group's weights add up to 1.
"""

import math

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.games._jit import kernel


@kernel
def _positive_root(a: float, b: float, c: float) -> float:
    """Solve ``a x^2 + b x = c`` for x > 0, given a, c > 0."""
    root = math.sqrt(b * b + 4 * a * c)
    return 2 * c / (b + root) if b > 0 else (root - b) / (2 * a)


@kernel
def _multiplier(proba: Floats, cum_weight: Floats, cum_proba: Floats, target: float, softness: float) -> float:
    """Solve ``rate(c) - softness * c = target``: bisect for the truncated rows, then solve a quadratic in c."""
    mean = cum_proba[-1]
    n = len(proba)
    capping = mean > target
    # A cap truncates the rows from some point on, and a floor those before some point.
    low, high = 0, n
    while low < high:
        row = (low + high) // 2
        p = proba[row]
        if capping:
            past = cum_proba[row] + (cum_weight[-1] - cum_weight[row]) * p - softness / p > target
        else:
            past = mean - cum_proba[row] + cum_weight[row] * p + softness / (1 - p) >= target
        low, high = (low, row) if past else (row + 1, high)
    weight_before, proba_before = (cum_weight[low - 1], cum_proba[low - 1]) if low else (0.0, 0.0)
    if capping and weight_before < cum_weight[-1]:
        return _positive_root(softness, target - proba_before, cum_weight[-1] - weight_before)
    if not capping and weight_before > 0:
        return -_positive_root(softness, mean - proba_before + weight_before - target, weight_before)
    return (mean - target) / softness


@kernel
def balance(
    proba: Floats,
    cum_weight: Floats,
    cum_proba: Floats,
    starts: Ints,
    sizes: Floats,
    tolerance: float,
    anchors: Floats,
    softness: float,
) -> Floats:
    """Return multipliers, with ``sizes @ multipliers = 0``, that hold all rates in a band as wide as ``tolerance``.

    Each rate may miss the band by ``softness * (multiplier - anchor)``. The band is placed by bisection.
    """
    n_groups = len(sizes)
    radius = 1.0
    for group in range(n_groups):
        radius = max(radius, 1 + softness * abs(anchors[group]))
    low, high = -radius, 1 + radius
    low_total, high_total = np.inf, -np.inf
    at_low, at_high, trial = np.zeros(n_groups), np.zeros(n_groups), np.zeros(n_groups)
    for _ in range(64):
        centre = 0.5 * (low + high)
        total = 0.0
        for group in range(n_groups):
            rows = slice(starts[group], starts[group + 1])
            target = centre - softness * anchors[group]
            side = 1.0 if cum_proba[starts[group + 1] - 1] > target else -1.0
            multiplier = _multiplier(
                proba[rows], cum_weight[rows], cum_proba[rows], target + side * tolerance / 2, softness
            )
            trial[group] = multiplier if side * multiplier > 0 else 0.0
            total += sizes[group] * trial[group]
        if total == 0:
            return trial
        if total > 0:
            low, low_total = centre, total
            at_low, trial = trial, at_low
        else:
            high, high_total = centre, total
            at_high, trial = trial, at_high
    # An untruncated group's multiplier is steep in the band's place, so mix the two ends to make the sum exact.
    spread = low_total - high_total
    for group in range(n_groups):
        trial[group] = (at_high[group] * low_total - at_low[group] * high_total) / spread
    return trial
