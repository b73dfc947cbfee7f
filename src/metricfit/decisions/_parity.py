"""The decisions with the fewest expected errors whose rates agree between groups (Hardt, Price and Srebro, 2016).

Each group's scores are cut into bins, and a linear program gives each bin a probability of a positive decision that
rises with the score. One threshold for each group can match one rate. Matching two needs a lot for some rows.

A row that recurs must get one answer each time, so a bin that is such a row cannot be split by lot. If the program
splits one, it is solved again with those bins held to 0 or 1.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.special import expit

from metricfit._checks import Array, Floats, Ints
from metricfit.decisions._calibration import fit_link
from metricfit.decisions._curve import Curve
from metricfit.model._fair_rule import Steps

# By how much recurring rows may put two groups' rates further apart than the tolerance.
SLACK = 0.005
_BINS_IN_ALL, _MOST_BINS, _FEWEST_BINS = 4000, 200, 8
# A group with fewer rows of either class is calibrated together with all the others.
_ENOUGH = 30
# What it costs, in errors, to move a recurring row from its lot. Without it they would be picked for lucky labels.
_INERTIA = 0.1
_MAX_NODES = 500
# A bin's own labels count half once it has this many rows. The rest is spread over about this share of the bins.
_TRUSTED_ROWS, _BANDWIDTH = 200, 0.03


class _Bins(NamedTuple):
    """A group's bins, from the highest scores down. ``places`` are their edges on ``curve``.

    ``costs`` are the errors that a positive decision adds, and ``shares`` what it adds to each rate.
    """

    curve: Curve
    places: Ints
    costs: Array
    shares: Floats
    recurs: Array


class FairRule(NamedTuple):
    """``added_error`` is the share of rows that are wrong only because recurring rows cannot be split."""

    steps: list[Steps]
    added_error: float = 0.0


def fair_rule(
    scores: Floats,
    positive: Array,
    weights: Floats,
    groups: Ints,
    recurs: Array,
    rates: tuple[tuple[int, ...], ...],
    tolerance: float,
) -> FairRule:
    """Return each group's steps. Each of the ``rates`` that must agree is given as the labels that it counts."""
    members = pd.Series(groups).groupby(groups).indices
    n_bins = int(np.clip(_BINS_IN_ALL // len(members), _FEWEST_BINS, _MOST_BINS))
    pooled, bins = fit_link(scores, positive, weights), []
    for rows in members.values():
        own = scores[rows], positive[rows], weights[rows]
        link = fit_link(*own) if np.bincount(own[1], own[2], 2).min() >= _ENOUGH * min(1, weights.mean()) else pooled
        bins.append(_binned(*own, recurs[rows], link, rates, n_bins))

    costs = np.concatenate([own.costs for own in bins]) / weights.sum()
    ideal = _solve(bins, costs, tolerance, np.zeros(len(costs), bool))
    if len(rates) == 1:
        thresholds = [_threshold(own, part, *rates) for own, part in zip(bins, _by_group(bins, ideal), strict=True)]
        if None not in thresholds:
            return FairRule([one for one in thresholds if one is not None])
    whole, chosen = np.concatenate([own.recurs for own in bins]), ideal
    if (whole & (ideal > 0) & (ideal < 1)).any():
        masses = np.concatenate([np.diff((own.curve.tp + own.curve.fp)[own.places]) for own in bins]) / weights.sum()
        lots = np.random.default_rng(0).random(len(ideal)) < ideal
        chosen = _solve(bins, costs + _INERTIA * whole * masses * (1 - 2 * lots), tolerance + SLACK, whole)
    steps = [_steps(own, part) for own, part in zip(bins, _by_group(bins, chosen), strict=True)]
    return FairRule(steps, float(costs @ (chosen - ideal)))


def _binned(
    scores: Floats,
    positive: Array,
    weights: Floats,
    recurs: Array,
    link: Floats,
    rates: tuple[tuple[int, ...], ...],
    n_bins: int,
) -> _Bins:
    curve = Curve.of(scores, positive, weights)
    ends = np.searchsorted(-curve.thresholds, -scores)  # the first place at which each row is flagged
    places = np.unique(np.concatenate([curve.spaced(n_bins), ends[recurs] - 1, ends[recurs], [len(curve.tp) - 1]]))
    bins = np.searchsorted(places, ends) - 1
    masses, hits, expected = (
        np.bincount(bins, weights * one) for one in (1, positive, expit(np.interp(scores, *link)))
    )
    if len(rates) > 1:
        # A mix of thresholds is free to seek out bins with lucky labels, so those labels are smoothed.
        trust, variances = masses / (masses + _TRUSTED_ROWS), expected * (1 - expected / masses) + 1e-12 * masses
        rest, spread = gaussian_filter1d([(1 - trust) * (hits - expected), variances], _BANDWIDTH * len(masses))
        hits = expected = np.clip(
            expected + trust * (hits - expected) + variances * rest / spread, 1e-9 * masses, (1 - 1e-9) * masses
        )
    shares = np.array([_counted(labels, masses - hits, hits) for labels in rates])
    shares /= shares.sum(axis=1, keepdims=True)
    return _Bins(curve, places, masses - 2 * expected, shares, np.isin(places[1:], ends[recurs]))


def _counted(labels: tuple[int, ...], negatives: Array, positives: Array) -> Array:
    return (0 in labels) * negatives + (1 in labels) * positives


def _by_group(bins: list[_Bins], values: Floats) -> list[Floats]:
    return np.split(values, np.cumsum([len(own.costs) for own in bins])[:-1])


def _solve(bins: list[_Bins], costs: Floats, tolerance: float, whole: Array) -> Floats:
    """Return each bin's probability, which is 0 or 1 if it is ``whole``. The other unknowns are each rate's floor."""
    n_bins, n_rates = len(costs), len(bins[0].shares)
    floors = np.tile(-np.eye(n_rates), (len(bins), 1))
    above_floor = sparse.hstack(
        [sparse.block_diag([sparse.coo_array(own.shares) for own in bins]), sparse.csr_array(floors)]
    )
    free = np.flatnonzero(~whole)
    groups = np.repeat(np.arange(len(bins)), [len(own.costs) for own in bins])[free]
    units, is_pair = sparse.eye_array(n_bins + n_rates, format="csr"), groups[:-1] == groups[1:]
    falls = units[free[:-1][is_pair]] - units[free[1:][is_pair]]
    result = milp(
        np.append(costs, np.zeros(n_rates)) * n_bins,
        constraints=LinearConstraint(
            sparse.vstack([above_floor, falls]), 0, np.append(np.full(len(floors), tolerance), np.ones(falls.shape[0]))
        ),
        integrality=np.append(whole, np.zeros(n_rates)),
        bounds=Bounds(0, 1),
        options={"node_limit": _MAX_NODES, "mip_rel_gap": 0.005},
    )
    if result.x is None:  # one answer for all rows meets every criterion
        return np.full(n_bins, float(costs.sum() < 0))
    return np.where(whole, result.x[:n_bins].round(), result.x[:n_bins].round(9).clip(0, 1))


def _threshold(bins: _Bins, probabilities: Floats, labels: tuple[int, ...]) -> Steps | None:
    """Return the one threshold that gives the same rate, or None if a recurring row stands in its way."""
    flagged = _counted(labels, bins.curve.fp, bins.curve.tp)
    excess = flagged / flagged[-1] - bins.shares[0] @ probabilities
    misses, is_flagged = np.abs(excess), excess[bins.places[1:]] <= 0
    nearest = np.flatnonzero(misses <= misses.min() + 1e-12)
    if misses.min() > SLACK / 2 and bins.recurs[is_flagged.argmin()]:
        return None
    # Between two rows that count towards the rate, any threshold gives it.
    place = nearest[np.interp(nearest, bins.places, np.append(0, np.cumsum(bins.costs))).argmin()]
    if place in (0, len(misses) - 1):
        return Steps(np.empty(0), np.array([float(place > 0)]))
    return Steps(bins.curve.thresholds[[place]], np.array([0.0, 1.0]))


def _steps(bins: _Bins, probabilities: Floats) -> Steps:
    changes = np.flatnonzero(np.diff(probabilities)) + 1
    return Steps(bins.curve.thresholds[bins.places[changes]][::-1].copy(), probabilities[[*changes[::-1], 0]])
