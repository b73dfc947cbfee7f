"""Confidence bounds on the value that a constraint's formula has in the population."""

import itertools
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtri

from metricfit._checks import Array, Floats
from metricfit.metrics._counts import Counts, evaluate
from metricfit.metrics._formula import Constraint, Formula


def confidence_bound(constraint: Constraint, counts: Counts, row_weights: Any, alpha: float) -> Floats:
    """Return the worst value of the formula that the counts leave plausible, wrong with probability ``alpha``.

    It is exact for a function of one proportion, and otherwise a normal approximation.
    """
    proportion = _as_proportion(constraint.formula)
    if proportion is None:
        return normal_bound(constraint, counts, row_weights, alpha)
    hits, misses = proportion if constraint.sign > 0 else proportion[::-1]
    cells = np.array(counts.cells)
    n_hits, n_trials = np.tensordot(hits * 1.0, cells, 1), np.tensordot((hits | misses) * 1.0, cells, 1)
    squares = np.tensordot((hits | misses) * np.tile(row_weights, 2), cells, 1)
    worth = n_trials / np.where(squares > 0, squares, 1.0)
    # Clopper and Pearson's lower bound on the rate of the outcome that helps the constraint.
    with np.errstate(invalid="ignore"):
        lower = np.where(
            n_hits > 0, betaincinv(worth * n_hits, worth * np.maximum(n_trials - n_hits, 0) + 1, alpha), 0.0
        )
    return _at_rate(constraint.formula, hits, misses, lower)


def _at_rate(formula: Formula, hits: Array, misses: Array, rate: Floats) -> Floats:
    """Return the formula at counts in which ``hits / (hits + misses)`` is the given rate."""
    cells = [
        rate / hits.sum() if hit else (1 - rate) / misses.sum() if miss else 1.0
        for hit, miss in zip(hits, misses, strict=True)
    ]
    return evaluate(formula, Counts(*cells))


@lru_cache(256)
def _as_proportion(formula: Formula) -> tuple[Array, Array] | None:
    """If the formula is a rising function of ``hits / (hits + misses)``, mark the cells that are each.

    That covers recall, precision, specificity, accuracy, F1 and the share of rows flagged, however they are spelt.
    """
    if formula.over_groups:
        return None
    cells = np.random.default_rng(0).uniform(1, 100, (4, 24))
    values = evaluate(formula, Counts(*cells))
    for roles in map(np.array, itertools.product((0, 1, 2), repeat=4)):
        hits, misses = roles == 1, roles == 2
        if hits.any() and misses.any():
            rate = (hits @ cells) / ((hits | misses) @ cells)
            rises = (np.diff(values[np.argsort(rate)]) > 0).all()
            if rises and np.allclose(_at_rate(formula, hits, misses, rate), values, rtol=1e-9, atol=1e-12):
                return hits, misses
    return None


def normal_bound(constraint: Constraint, counts: Counts, row_weights: Any, alpha: float) -> Floats:
    """Each group's tp and fp are independent binomials, so the harm that each can do to the formula adds in squares.

    With groups, ``row_weights`` has a pair for each, and ``alpha`` is shared among the ordered pairs of groups.
    """
    grouped = counts.by_group is not None
    cells = np.array((counts[None] if counts.by_group is None else counts.by_group).cells)
    n_groups = cells.shape[1]
    z = -float(ndtri(alpha / (max(1, n_groups * (n_groups - 1)) if constraint.formula.over_groups else 1)))
    value = evaluate(constraint.formula, counts)
    squared_harm = np.zeros(value.shape)
    for (group, kind), row_weight in np.ndenumerate(np.reshape(row_weights, (n_groups, 2))):
        flagged = cells[kind, group]
        total = flagged + cells[kind + 2, group]
        harm = np.zeros(value.shape)
        for end in _wilson(flagged / row_weight, total / row_weight, z):
            moved = cells.copy()
            moved[kind, group], moved[kind + 2, group] = end * row_weight, np.maximum(total - end * row_weight, 0)
            other = evaluate(constraint.formula, Counts.of_groups(Counts(*moved)) if grouped else Counts(*moved[:, 0]))
            with np.errstate(invalid="ignore"):
                harm = np.maximum(harm, constraint.sign * (value - other))
        squared_harm += harm**2
    with np.errstate(invalid="ignore"):
        return value - constraint.sign * np.sqrt(squared_harm)


def _wilson(hits: Floats, trials: Floats, z: float) -> tuple[Floats, Floats]:
    """Return Wilson's lower and upper bounds on the expected number of hits."""
    trials = np.maximum(trials, 1e-12)
    centre = (hits + z * z / 2) / (1 + z * z / trials)
    half = z * np.sqrt(np.maximum(hits * (trials - hits), 0) / trials + z * z / 4) / (1 + z * z / trials)
    return np.maximum(centre - half, 0), np.minimum(centre + half, trials)
