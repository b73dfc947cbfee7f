"""The multipliers that bring the groups' rates together.

A group with multiplier c has its chances capped at ``1 / c`` if c > 1, and floored at ``1 + 1 / c`` if c < -1, so
its rate, the mean of the truncated chances, falls as c rises. ``chances`` is sorted upwards within each group, and
``shares`` and ``sums`` are running totals, with each row included, of the weights and the weighted chances. A
group's weights add up to 1.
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
def _multiplier(chances: Floats, shares: Floats, sums: Floats, target: float, softness: float) -> float:
    """Solve ``rate(c) - softness * c = target``."""
    mean, n = sums[-1], len(chances)
    capping = mean > target
    # A cap cuts the rows from some point on, and a floor those before some point.
    low, high = 0, n
    while low < high:
        row = (low + high) // 2
        chance = chances[row]
        if capping:
            past = sums[row] + (shares[-1] - shares[row]) * chance - softness / chance > target
        else:
            past = mean - sums[row] + shares[row] * chance + softness / (1 - chance) >= target
        low, high = (low, row) if past else (row + 1, high)
    share, total = (shares[low - 1], sums[low - 1]) if low else (0.0, 0.0)
    if capping and share < shares[-1]:
        return _positive_root(softness, target - total, shares[-1] - share)
    if not capping and share > 0:
        return -_positive_root(softness, mean - total + share - target, share)
    return (mean - target) / softness


@kernel
def balance(
    chances: Floats,
    shares: Floats,
    sums: Floats,
    starts: Ints,
    sizes: Floats,
    tolerance: float,
    anchors: Floats,
    softness: float,
) -> Floats:
    """Return multipliers, with ``sizes @ multipliers = 0``, that hold all rates in a band as wide as ``tolerance``.

    Each rate may miss the band by ``softness * (multiplier - anchor)``. The band is placed by bisection.
    """
    n_groups, reach = len(sizes), 1.0
    for group in range(n_groups):
        reach = max(reach, 1 + softness * abs(anchors[group]))
    low, high, low_total, high_total = -reach, 1 + reach, np.inf, -np.inf
    at_low, at_high, trial = np.zeros(n_groups), np.zeros(n_groups), np.zeros(n_groups)
    for _ in range(64):
        centre, total = 0.5 * (low + high), 0.0
        for group in range(n_groups):
            rows, target = slice(starts[group], starts[group + 1]), centre - softness * anchors[group]
            side = 1.0 if sums[starts[group + 1] - 1] > target else -1.0
            found = _multiplier(chances[rows], shares[rows], sums[rows], target + side * tolerance / 2, softness)
            trial[group] = found if side * found > 0 else 0.0
            total += sizes[group] * trial[group]
        if total == 0:
            return trial
        if total > 0:
            low, low_total, at_low, trial = centre, total, trial, at_low
        else:
            high, high_total, at_high, trial = centre, total, trial, at_high
    # An untruncated group's multiplier is steep in the band's place, so mix the two ends to make the sum exact.
    spread = low_total - high_total
    for group in range(n_groups):
        trial[group] = (at_high[group] * low_total - at_low[group] * high_total) / spread
    return trial
