"""One threshold for each group, searched together, for metrics that name ``gap`` or ``worst``.

A bound on a gap confines the groups to a narrow band, along which no one threshold can move alone. So the search starts
from many bands, in each of which every group takes its own best threshold, and then climbs by moving groups in pairs.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.decisions._bounds import normal_bound
from metricfit.decisions._calibration import fit_link
from metricfit.decisions._curve import Curve
from metricfit.decisions._threshold import Threshold, shortfalls_of, smoothed
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._counts import Counts, better_than_chance, evaluate, partials
from metricfit.metrics._formula import Constraint

MAX_GROUPS = 30
_N_PLACES = 1000
_N_BANDS = 100
_N_CLIMBS = 3
_MAX_SWEEPS = 10
# As many independent tests are as lucky as the search, on scores that say nothing: benchmarks/false_claims.py.
_LUCK_IF_MONOTONE = 2.0
_LUCK = 10.0
_OFFSETS = np.array([-32, -16, -8, -4, -3, -2, -1, 0, 1, 2, 3, 4, 8, 16, 32])


def group_thresholds(
    metric: ConfusionMetric,
    scores: Floats,
    positive: Array,
    weights: Floats,
    groups: Ints,
    confidence: float | None,
    row_weights: Floats | None = None,
) -> Threshold:
    """Return the best thresholds that meet the constraints on these rows. Every group must have rows.

    As for one threshold, the metric is judged on calibrated probabilities, here each group's own.
    """
    curves, judged = [], []
    for group in range(groups.max() + 1):
        own = groups == group
        rows = scores[own], positive[own], weights[own], None if row_weights is None else row_weights[group]
        curve = Curve.of(*rows).thinned(_N_PLACES)
        curves.append(curve)
        if min(curve.ap, curve.an) > 0:
            curve = smoothed(curve, scores[own], weights[own], fit_link(*rows))
        judged.append(curve)
    search = _Search(metric, curves, judged, confidence)
    starts = np.unique(np.hstack(list(search.starts())), axis=1)
    climbed = np.column_stack([search.climb(starts[:, start]) for start in search.ranked(starts)[:_N_CLIMBS]])
    places = climbed[:, search.ranked(climbed)[:1]]

    counts = _counts(curves, places)
    bounds = search.bounds(counts)
    shortfalls = [float(one[0]) for one in shortfalls_of(metric, bounds, search.scales)]
    return Threshold(
        value=np.array([curve.thresholds[place] for curve, place in zip(curves, places[:, 0], strict=True)]),
        counts=counts,
        gain=float(metric.sign * metric.value(counts)[0]),
        shortfall=sum(shortfalls),
        bounds=[float(one[0]) for one in bounds],
        met=[shortfall == 0 for shortfall in shortfalls],
    )


def _n_tries(constraint: Constraint, n_groups: int) -> float:
    """Return among how many independent tests the search picks, which must share the chance of error.

    Each group may be the one that breaks the constraint, or each ordered pair under ``gap``. The search also prefers
    thresholds at which the rows happen to flatter it. It gains little by that if the formula can only move one way
    with a threshold, as recall does. Precision can stay just short of its bound over a whole range.
    """
    terms = constraint.formula.over_groups
    n_ways = n_groups * (n_groups - 1) if any(term.name == "gap" for term in terms) else n_groups
    formula = terms[0].formula if terms and len(constraint.formula.program) == 1 else constraint.formula
    tp, fp, fn, tn = partials(formula, better_than_chance(300.0, 700.0))
    slopes, noise = np.array([tp - fn, fp - tn]), 1e-6 * np.abs([tp, fp, fn, tn]).max()
    is_monotone = not formula.over_groups and (slopes.min() >= -noise or slopes.max() <= noise)
    return max(1, n_ways) * (_LUCK_IF_MONOTONE if is_monotone else _LUCK)


def _counts(curves: list[Curve], places: Ints) -> Counts:
    cells = np.array([curve.counts(own).cells for curve, own in zip(curves, places, strict=True)])
    return Counts.of_groups(Counts(*cells.swapaxes(0, 1)))


class _Search:
    """A candidate is a place on each group's curve; arrays of them are (n_groups, n_candidates)."""

    def __init__(
        self, metric: ConfusionMetric, curves: list[Curve], judged: list[Curve], confidence: float | None
    ) -> None:
        self.metric = metric
        self.curves = curves
        self.judged = judged
        self.alphas = None
        if confidence is not None:
            shares = [len(metric.constraints) * _n_tries(one, len(curves)) for one in metric.constraints]
            self.alphas = [(1 - confidence) / share for share in shares]
        self.last = np.array([len(curve.tp) - 1 for curve in curves])[:, None]
        self.scales = metric.scales(sum(curve.ap for curve in curves), sum(curve.an for curve in curves))[1]

    def bounds(self, counts: Counts) -> list[Floats]:
        constraints = self.metric.constraints
        if self.alphas is None:
            return [evaluate(constraint.formula, counts) for constraint in constraints]
        row_weights = np.array([curve.row_weights for curve in self.curves])
        tests = zip(constraints, self.alphas, strict=True)
        return [normal_bound(constraint, counts, row_weights, alpha) for constraint, alpha in tests]

    def ranked(self, places: Ints) -> Ints:
        """Order candidates by their shortfall, then by the metric. Ties keep their order."""
        bounds, judged = self.bounds(_counts(self.curves, places)), _counts(self.judged, places)
        shortfall = sum(shortfalls_of(self.metric, bounds, self.scales), np.zeros(places.shape[1]))
        return np.lexsort([-np.nan_to_num(self.metric.sign * self.metric.value(judged), nan=-np.inf), shortfall])

    def starts(self) -> Iterator[Ints]:
        pooled = np.concatenate([curve.thresholds for curve in self.curves])
        common = np.quantile(pooled, np.linspace(0, 1, _N_BANDS))
        shared = np.minimum([np.searchsorted(-curve.thresholds, -common) for curve in self.curves], self.last)
        yield from (shared, 0 * self.last, self.last)

        # Near the best shared threshold the metric is linear in the counts, which gives each group a gain of its own.
        near = _counts(self.judged, shared[:, self.ranked(shared)[:1]])
        tp, fp, fn, tn = partials(self.metric.gain, Counts(*(cell + 1e-3 * near.all for cell in near.cells)))
        gains = [(tp - fn) * curve.tp + (fp - tn) * curve.fp for curve in self.judged]
        gains = [gain / (np.ptp(gain) or 1.0) for gain in gains]
        widths = {0.0, np.inf} | {share * abs(one.bound) for one in self.metric.constraints for share in (0.5, 1)}
        for term in self.metric.over_groups:
            values = [
                np.nan_to_num(evaluate(term.formula, curve.counts())) * (-1 if term.falls else 1)
                for curve in self.curves
            ]
            floors = np.quantile(np.concatenate(values), np.linspace(0, 1, _N_BANDS))[:, None]
            for width in sorted(widths):
                outside = (np.maximum(floors - own, 0) + np.maximum(own - floors - width, 0) for own in values)
                yield np.array([(gain - 1e9 * far).argmax(axis=1) for gain, far in zip(gains, outside, strict=True)])

    def climb(self, places: Ints) -> Ints:
        for _ in range(_MAX_SWEEPS):
            before = places
            for group in range(len(places)):
                candidates = np.clip(places[:, None] + self._moves(group), 0, self.last)
                places = candidates[:, self.ranked(candidates)[0]]
            if (places == before).all():
                break
        return places

    def _moves(self, group: int) -> Ints:
        """Return no move, and then moves of this group together with each of a few others, and with all others."""
        n_groups = len(self.curves)
        own, others = np.array(list(itertools.product(_OFFSETS, repeat=2))).T
        is_group = np.arange(n_groups)[:, None] == group
        partners = [np.roll(is_group, step) for step in range(1, min(n_groups, 4))]
        moves = [is_group * own + partner * others for partner in (*partners, ~is_group)]
        return np.hstack([np.zeros((n_groups, 1), np.intp), *moves])
