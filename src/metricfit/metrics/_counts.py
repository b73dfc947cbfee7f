"""Binary confusion matrices, and the value of a formula where it is 0/0."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from metricfit._checks import Array, Floats, Ints

COUNT_NAMES = ("tp", "fp", "fn", "tn", "ap", "an", "pp", "pn", "all")


class Counts:
    """Confusion matrices, as float64 arrays of one shape.

    Attributes
    ----------
    tp, fp, fn, tn : ndarray
        The four cells.
    ap, an, pp, pn, all : ndarray
        Actual positives and negatives, predicted positives and negatives, and all rows.
    """

    # The counts of each group, along a new first axis, if the rows fall into groups.
    by_group: "Counts | None" = None

    # For a matrix of labels: the counts of each row, along the first axis, and the rows' weights.
    by_row: "tuple[Counts, Floats] | None" = None

    # For classes along the first axis: 1 for those that enter an average and 0 for the rest, unless all do.
    counted: Any = None

    def __init__(self, tp: Any, fp: Any, fn: Any, tn: Any) -> None:
        cells = np.broadcast_arrays(*(np.array(cell, np.float64, ndmin=1, copy=None) for cell in (tp, fp, fn, tn)))
        self.tp, self.fp, self.fn, self.tn = cells

    @classmethod
    def from_margins(cls, tp: Any, pp: Any, ap: Any, total: Any) -> "Counts":
        return cls(tp, pp - tp, ap - tp, (total - ap) - (pp - tp))

    @classmethod
    def of_rows(cls, actual: Array, called: Array, weights: Floats | None, groups: Ints | None = None) -> "Counts":
        """Count the rows, given which are positive and which are called so. A group with no weight is left out."""
        cell = 2 * ~called + ~actual
        if groups is None:
            return cls(*np.bincount(cell, weights, minlength=4))
        cells = np.bincount(4 * groups + cell, weights, minlength=4 * (groups.max() + 1)).reshape(-1, 4)
        return cls.of_groups(cls(*cells[cells.any(axis=1)].T[:, :, None]))

    @classmethod
    def of_classes(cls, truth: Ints, predicted: Ints, weights: Floats | None, n_classes: int) -> "Counts":
        """Count each class against the rest, in arrays of shape (n_classes, 1)."""
        weights = np.ones(len(truth)) if weights is None else weights
        wrong = weights * (truth != predicted)
        tp = np.bincount(truth, weights - wrong, n_classes)
        fp, fn = np.bincount(predicted, wrong, n_classes), np.bincount(truth, wrong, n_classes)
        tn = weights.sum() - tp - fp - fn
        tn[tn < 1e-12 * weights.sum()] = 0.0  # sums of weights leave specks where the cell should be empty
        return cls(*np.array([tp, fp, fn, tn])[:, :, None])

    @classmethod
    def of_labels(cls, truth: Floats, predicted: Floats, weights: Floats) -> "Counts":
        """Count each column of 0 and 1, in arrays of shape (n_labels, 1). A cell whose truth is NaN is left out."""
        cells = [(truth == actual) & (predicted == called) for actual, called in ((1, 1), (0, 1), (1, 0), (0, 0))]
        counts = cls(*((weights @ cell)[:, None] for cell in cells))
        known = ~np.isnan(truth).all(axis=1)
        counts.by_row = cls(*(cell[known].sum(axis=1, keepdims=True) for cell in cells)), weights[known]
        return counts

    @classmethod
    def of_groups(cls, by_group: "Counts") -> "Counts":
        """Return the sum of the groups along the first axis, which remembers its parts."""
        total = cls(*(cell.sum(axis=0) for cell in by_group.cells))
        total.by_group = by_group
        return total

    @classmethod
    def guessing(cls, pp: Any, pn: Any, ap: Any, an: Any) -> "Counts":
        """Return the expected counts of a predictor that picks ``pp`` rows at random."""
        total = ap + an
        return cls(pp * ap / total, pp * an / total, pn * ap / total, pn * an / total)

    @property
    def cells(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.tp, self.fp, self.fn, self.tn

    @property
    def present(self) -> Floats:
        """1 where a matrix has any positive row, and 0 elsewhere."""
        return (self.ap > 0).astype(np.float64)

    def both_ways(self) -> "Counts":
        """Return the counts of each of the two classes against the other, along a new first axis."""
        return Counts(*(np.stack(pair) for pair in zip(self.cells, self.cells[::-1], strict=True)))

    def pooled(self) -> "Counts":
        """Return the sum along the first axis."""
        return type(self)(*map(self.total, self.cells))

    def total(self, values: Any) -> Any:
        """Return the sum of a value of each class, over the classes that are counted."""
        if self.counted is not None:
            values = self.unless(lambda c: c.counted == 0, 0.0, values * self.counted)
        return values.sum(axis=0)

    def value_of(self, function: "CountFunction") -> Floats:
        return evaluate(function, self)

    def unless(self, is_edge: "CountFunction", edge_value: Any, value: Floats) -> Floats:
        """Return ``value``, except on matrices whose empty cells call for a convention."""
        return np.where(is_edge(self), edge_value, value)

    def __getitem__(self, index: Any) -> "Counts":
        return Counts(self.tp[index], self.fp[index], self.fn[index], self.tn[index])

    @cached_property
    def ap(self) -> Floats:
        return self.tp + self.fn

    @cached_property
    def an(self) -> Floats:
        return self.tn + self.fp

    @cached_property
    def pp(self) -> Floats:
        return self.tp + self.fp

    @cached_property
    def pn(self) -> Floats:
        return self.tn + self.fn

    @cached_property
    def all(self) -> Floats:
        return self.ap + self.an


CountFunction = Callable[[Counts], Any]

_STEPS = 2.0 ** -np.arange(20.0, 200.0, 5.0)[:, None]


def apply(function: CountFunction, counts: Counts) -> Floats:
    """Return the function's values as they are: NaN where it is 0/0."""
    with np.errstate(all="ignore"):
        values = np.asarray(function(counts), dtype=np.float64)
    return values if values.shape == counts.tp.shape else np.broadcast_to(values, counts.tp.shape)


def limit(function: CountFunction, path: Callable[[Floats], Counts]) -> Floats:
    """Return the limit of ``function(path(step))`` as the step vanishes; steps run along the first axis.

    The step shrinks for as long as the values keep settling. Past that point a spelling that cancels, such as
    ``1 - pp/all``, gives only rounding error.
    """
    counts = path(_STEPS)
    shape = counts.tp.shape
    values = apply(function, counts[np.ones(shape, dtype=bool)]).reshape(shape)
    with np.errstate(invalid="ignore"):
        moves = np.abs(np.diff(values, axis=0))
        settling = np.logical_and.accumulate(moves[1:] < moves[:-1], axis=0)
    result = values[1 + settling.sum(axis=0), np.arange(shape[1])]
    return np.where(np.abs(result) < 1e-25, 0.0, result)


def evaluate(function: CountFunction, counts: Counts) -> Floats:
    """Return the values that a metric reports.

    A 0/0 takes its limit as a vanishing share of errors is added. That is scikit-learn's 0 for precision, recall,
    F-beta and MCC, and unlike a fixed 0 it moves with any shift, scale or negation of the formula.
    """
    values = apply(function, counts)
    undefined = np.isnan(values)
    if not undefined.any():
        return values
    values = values.copy()
    places = np.flatnonzero(undefined)
    for part in np.array_split(places, 1 + len(places) // 4096):
        c = counts[np.unravel_index(part, values.shape)]

        def with_errors(step: Floats, c: Counts = c) -> Counts:
            errors, hits = c.all * step, c.all * step**2
            return Counts(c.tp + hits, c.fp + errors, c.fn + errors, c.tn + hits)

        values.flat[part] = limit(function, with_errors)
    return values


@cache
def _useful_rates(steps: int) -> tuple[Floats, Floats]:
    low, high = np.triu_indices(steps, 1)
    # The two rates take different offsets, so that few grid points tie under a symmetric metric.
    return (low + 0.382) / steps, (high + 0.707) / steps


def better_than_chance(ap: float, an: float, steps: int = 12) -> Counts:
    """Return an even grid of the classifiers whose true positive rate exceeds their false positive rate."""
    fpr, tpr = _useful_rates(steps)
    return Counts(ap * tpr, an * fpr, ap * (1 - tpr), an * (1 - fpr))


def improvement(function: CountFunction) -> Floats:
    """Return how the function moves, at a range of classifiers, as a false positive and a false negative become hits.

    A move within rounding is 0, and one from or to a value that is not finite is NaN.
    """
    moves = []
    for ap in (100.0, 500.0, 900.0):
        c = better_than_chance(ap, 1000.0 - ap)
        half = np.minimum(c.fp, c.fn) / 2
        before, after = apply(function, c), apply(function, Counts(c.tp + half, c.fp - half, c.fn - half, c.tn + half))
        with np.errstate(invalid="ignore"):
            move = np.where(np.abs(after - before) > 1e-13 * np.abs(before), np.sign(after - before), 0.0)
        moves.append(np.where(np.isfinite(before) & np.isfinite(after), move, np.nan))
    return np.concatenate(moves)


def partials(function: CountFunction, counts: Counts) -> Floats:
    """Return the derivatives by tp, fp, fn and tn along a new first axis, by central differences. No cell may be 0."""
    cells = np.array(counts.cells)
    steps = 1e-4 * np.eye(4).reshape(4, 4, *[1] * counts.tp.ndim) * cells[:, None]
    rise = apply(function, Counts(*(cells[:, None] + steps))) - apply(function, Counts(*(cells[:, None] - steps)))
    return rise / (2e-4 * cells)


def spread(values: Floats) -> float:
    """Return the scale of a formula's values, by which formulas in different units are compared."""
    finite = values[np.isfinite(values)]
    return float(np.ptp(finite)) or 1.0 if len(finite) else 1.0
