"""Confidence bounds on the value that a constraint's formula has in the population."""

import itertools
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import betaincinv, ndtri

from metricfit._checks import Array, Floats
from metricfit.decisions._clusters import ACROSS, WITHIN
from metricfit.metrics._counts import Counts, evaluate
from metricfit.metrics._formula import Constraint, Formula, OverGroups


def confidence_bound(constraint: Constraint, counts: Counts, row_weights: Floats, alpha: float) -> Floats:
    """Return the worst value of the formula that the counts leave plausible, wrong with probability ``alpha``.

    ``row_weights`` are a ``Curve``'s. The bound is exact for a function of one proportion of like rows.
    """
    proportion = _as_proportion(constraint.formula)
    if proportion is None:
        return normal_bound(constraint, counts, row_weights, alpha)
    hits, misses = proportion if constraint.sign > 0 else proportion[::-1]
    cells, weights = np.stack(counts.cells, axis=-1), _cell_weights(constraint.formula, row_weights)[:, 0]
    n_hits, n_misses = cells @ hits, cells @ misses
    # Each cell is given one more row, so that an empty one has a weight too.
    hit_weight, miss_weight = (
        (cells + weights) @ (own * weights) / ((cells + weights) @ own) for own in (hits, misses)
    )
    with np.errstate(invalid="ignore"):
        # A proportion varies most with its rarer outcome, so that outcome's weight counts for more.
        weight = (n_misses * hit_weight + n_hits * miss_weight) / (n_hits + n_misses)
        # Clopper and Pearson's lower bound on the rate of the outcome that helps the constraint.
        lower = np.where(n_hits > 0, betaincinv(n_hits / weight, np.maximum(n_misses, 0) / weight + 1, alpha), 0.0)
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


def _cell_weights(formula: Formula, row_weights: Floats) -> Floats:
    """Return what an independent row weighs in tp, fp, fn and tn, with shape (4, n_groups)."""
    return np.tile(row_weights.reshape(-1, 2, 2)[:, WITHIN if _is_within_class(formula) else ACROSS].T, (2, 1))


@lru_cache(256)
def _is_within_class(formula: Formula) -> bool:
    """Whether the formula reads nothing but the share of one class that is flagged, as recall does."""
    cells = np.random.default_rng(0).uniform(1, 100, (4, 2, 8))
    values = [
        evaluate(formula, Counts.of_groups(Counts(*(cells * np.reshape(factors, (4, 1, 1))))))
        for factors in ([1, 1, 1, 1], [2, 3, 2, 5], [3, 2, 5, 2])
    ]
    return any(np.allclose(other, values[0], rtol=1e-9, atol=1e-12) for other in values[1:])


def normal_bound(
    constraint: Constraint, counts: Counts, row_weights: Floats, alpha: float, correction: float = 0.5
) -> Floats:
    """Bound any formula, from the variance of the whole multinomial: class totals and group sizes are random too.

    Multinomial counts are independent Poisson counts, given their sum. So each cell is moved to the ends of its own
    interval, and the changes in the formula add in squares (the MOVER method of Zou and Donner). ``correction`` is
    that for continuity, in rows. If the counts have groups, ``row_weights`` has an entry for each.
    """
    formula, sign = constraint.formula, constraint.sign
    cells = np.array((counts[None] if counts.by_group is None else counts.by_group).cells)
    weights = _cell_weights(formula, row_weights).reshape(4, -1, *[1] * counts.tp.ndim)
    ends = _poisson_interval(cells / weights, -float(ndtri(alpha)), correction) * weights
    if len(formula.program) == 1 and isinstance(term := formula.program[0], OverGroups):
        return _bound_over_groups(term, sign, cells, ends)

    def value_of(moved: Floats) -> Floats:
        parts = moved.reshape(*cells.shape[:2], *moved.shape[1:])
        parts = parts * (counts.all / np.maximum(moved.sum(axis=0), 1e-300))
        return evaluate(formula, Counts.of_groups(Counts(*parts)))

    shape = (4 * cells.shape[1], *counts.tp.shape)
    _, down, up = _spread(value_of, cells.reshape(shape), ends.reshape(2, *shape))
    with np.errstate(invalid="ignore"):
        return evaluate(formula, counts) + (-down if sign > 0 else up)


def _bound_over_groups(term: OverGroups, sign: float, cells: Floats, ends: Floats) -> Floats:
    """Bound each group, or each pair of groups: the one that does worst in the sample need not be the worst."""
    values, down, up = _spread(lambda moved: evaluate(term.formula, Counts(*moved)), cells, ends)
    with np.errstate(invalid="ignore"):
        if term.name == "worst":
            bounds = values - down if sign > 0 else values + up
            return bounds.max(axis=0) if term.falls else bounds.min(axis=0)
        margins = np.hypot(down[:, None], up) if sign > 0 else np.hypot(up[:, None], down)
        margins[np.diag_indices(len(values))] = 0.0
        return (values[:, None] - values - sign * margins).max(axis=(0, 1))


def _spread(value_of: Callable[[Floats], Floats], cells: Floats, ends: Floats) -> tuple[Floats, Floats, Floats]:
    """Return a function of the cells along the first axis, and how far their intervals let it fall and rise."""
    value = value_of(cells)
    down, up = np.zeros((2, *value.shape))
    for cell in range(len(cells)):
        moved = np.stack([cells, cells], axis=1)
        moved[cell] = ends[:, cell]
        with np.errstate(invalid="ignore"):
            changes = value_of(moved) - value
        down += np.minimum(changes.min(axis=0), 0) ** 2
        up += np.maximum(changes.max(axis=0), 0) ** 2
    return value, np.sqrt(down), np.sqrt(up)


def _poisson_interval(counts: Floats, z: float, correction: float) -> Floats:
    """Return the ends of the score interval for the mean of each count, along a new first axis."""
    fewer, more = np.maximum(counts - correction, 0), np.maximum(counts + correction, 0)
    ends = np.array([fewer - z * np.sqrt(fewer + z * z / 4), more + z * np.sqrt(more + z * z / 4)])
    return np.maximum(ends + z * z / 2, 0)
