"""The thresholds at which held-out rows prove a constraint, by fixed-sequence testing.

Taking the best of all thresholds that pass their own bound is too bold: of many tries, some pass by luck. So the tests
run in an order that is fixed beforehand, and stop at the first failure. Only the first false claim can then be made,
and it passes with probability alpha (Learn then Test: Angelopoulos, Bates, Candes, Jordan and Lei).
"""

import math

import numpy as np
from scipy.special import ndtr

from metricfit._checks import Array, Floats, Ints
from metricfit.decisions._bounds import confidence_bound
from metricfit.decisions._curve import Curve
from metricfit.metrics._counts import Counts, evaluate
from metricfit.metrics._formula import Constraint

# The share of alpha that is kept for spare starts, in case the first fails, and their number.
_SPARE = 0.05
_N_SPARE = 10


def proven(constraint: Constraint, curve: Curve, alpha: float, target: int | None = None) -> tuple[Array, Floats]:
    """Return which thresholds are proven to meet the constraint, and the confidence bound at each.

    The tests run from their start towards ``target``, the place that would be chosen without the constraint. With no
    target they run both ways, and each way has half of ``alpha``.
    """

    def bound(places: Ints | slice, level: float) -> Floats:
        return confidence_bound(constraint, curve.counts(places), curve.row_weights, level)

    def passing(places: Ints, level: float) -> Ints:
        return places[constraint.slack(bound(places, level)) >= 0]

    # Flagging no row or all rows may start the tests, if the formula's value there is no matter of chance.
    places = np.arange(len(curve.tp))
    ends = places[[0, -1]]
    tp, fp, fn, tn = curve.counts(ends).cells
    value, with_more_positives = (evaluate(constraint.formula, Counts(k * tp, fp, k * fn, tn)) for k in (1, 2))
    is_certain = np.isclose(value, with_more_positives, atol=1e-12)
    starts = passing(ends[is_certain], alpha)
    n_ways = len(starts)
    if not n_ways:
        spares = np.union1d(np.searchsorted(curve.tp + curve.fp, _spare_sizes(curve)), ends)
        spares = passing(spares, _SPARE * alpha / _N_SPARE)
        first = _first_place(constraint, curve, alpha)
        alpha *= 1 - _SPARE
        starts = np.append(spares, passing(places[[first]], alpha))
        n_ways = 2 if target is None else 1
    bounds = bound(slice(None), alpha / n_ways)
    bounds[starts] = bound(starts, alpha)
    passed = constraint.slack(bounds) >= 0
    runs = np.cumsum(~passed)
    reached = np.zeros(len(places), bool)
    for start in starts:
        is_ahead = True if target is None else (places - start) * (target - start) >= 0
        reached |= is_ahead & (runs == runs[start])
    return passed & reached, bounds


def _spare_sizes(curve: Curve) -> Floats:
    """Return numbers of flagged rows that thin out from both ends of the ranking."""
    total = curve.ap + curve.an
    fractions = 0.5 ** np.arange(1, _N_SPARE // 2 + 1)
    return np.concatenate([min(total, 3 * curve.ap) * fractions, total - min(total, 3 * curve.an) * fractions])


def _first_place(constraint: Constraint, curve: Curve, alpha: float) -> int:
    """Return where the weakest classifier that could pass would pass most easily. It needs only the class totals.

    The classifiers tried give each class normal scores. For precision, that is where enough rows are flagged.
    """
    separation, threshold = np.linspace(0.25, 6, 24)[:, None], np.linspace(-2.5, 7, 58)
    tp, fp = curve.ap * ndtr(separation - threshold), curve.an * ndtr(-threshold)
    counts = Counts(tp, fp, curve.ap - tp, curve.an - fp)
    slack = np.nan_to_num(constraint.slack(confidence_bound(constraint, counts, curve.row_weights, alpha)), nan=-np.inf)
    passing = np.flatnonzero(slack.max(axis=1) >= 0)
    row = passing[0] if len(passing) else -1
    return int(np.abs(curve.tp + curve.fp - counts.pp[row, slack[row].argmax()]).argmin())


def rows_factor(constraints: tuple[Constraint, ...], curve: Curve, alpha: float) -> float | None:
    """Return about how many times as many rows, with these rates, would prove the constraints; None if none would."""

    def is_enough(factor: float) -> bool:
        return bool(np.all([proven(one, curve.scaled_up(factor), alpha)[0] for one in constraints], axis=0).any())

    low, high = 1.0, 1e4
    if not is_enough(high):
        return None
    for _ in range(10):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high
