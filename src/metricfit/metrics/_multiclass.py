"""Metrics of a confusion matrix of any size: macro averages, and weighted kappa."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from metricfit._checks import Array, Floats, Ints, check_finite, check_weights
from metricfit.metrics._base import Metric
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._counts import COUNT_NAMES, Counts, partials
from metricfit.metrics._labels import declared, factorize, in_order, locate
from metricfit.metrics._lookup import register
from metricfit.metrics._names import canonical
from metricfit.metrics._outputs import PerOutput
from metricfit.storage._records import Record


def _coded(truth: Array, predicted: Array, levels: Sequence[Any] | None = None) -> tuple[Ints, Ints, int]:
    (rows, classes), (columns, actions) = factorize(truth), factorize(predicted)
    known = levels or in_order(classes + actions)
    return locate(classes, known, "the levels")[rows], locate(actions, known, "the levels")[columns], len(known)


def indicators(values: Any, name: str) -> Floats:
    array = check_finite(values.toarray() if sparse.issparse(values) else values, name)
    if array.ndim != 2 or not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must be a vector of labels, or a matrix of 0 and 1 with a column for each label.")
    return array


def is_matrix(values: Any) -> bool:
    shape = values.shape if hasattr(values, "shape") else np.asarray(values, dtype=object).shape
    return len(shape) == 2 and shape[1] > 1


@register
class Macro(Metric):
    """The mean of a binary metric over the classes, each against the rest, or over columns of 0 and 1."""

    greater_is_better = True
    takes_label_matrix = True

    def __init__(self, name: str) -> None:
        self.binary = ConfusionMetric(name)

    @classmethod
    def parse(cls, spec: Any) -> Metric | None:
        if not (isinstance(spec, str) and spec.startswith("macro_")):
            return None
        name = spec.removeprefix("macro_")
        return None if canonical(name) in (None, *COUNT_NAMES) else cls(name)

    def per_output(self, y: Any = None) -> PerOutput | None:
        if y is None or not is_matrix(y):
            return None
        return PerOutput([self.binary] * indicators(y, "y").shape[1])

    def as_confusion(self) -> ConfusionMetric:
        return ConfusionMetric(self._both_ways)

    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        if not is_matrix(y_true):
            return super().__call__(y_true, y_pred, sample_weight)
        truth, predicted = indicators(y_true, "y_true"), indicators(y_pred, "y_pred")
        if truth.shape != predicted.shape:
            raise ValueError(f"y_true has shape {truth.shape} and y_pred has {predicted.shape}; they must agree.")
        weights = check_weights(1.0 if sample_weight is None else sample_weight, len(truth))
        return float(
            self.of_margins(weights @ (truth * predicted), weights @ predicted, weights @ truth, weights.sum())
        )

    def of_margins(self, tp: Array, pp: Array, ap: Array, total: float) -> Floats:
        """Return the mean along the last axis, which runs over the classes."""
        cells = Counts.from_margins(tp, pp, ap, total)
        # Sums of weights leave specks where a cell should be empty.
        clean = (np.where(cell > 1e-12 * total, cell, 0.0) for cell in (cells.tp, cells.fp, cells.fn, cells.tn))
        return self.binary.value(Counts(*clean)).mean(axis=-1)

    def _evaluate(self, truth: Array, predicted: Array, weights: Floats | None) -> float:
        rows, columns, k = _coded(truth, predicted)
        weights = np.ones(len(rows)) if weights is None else weights
        tp, pp = np.bincount(rows, weights * (rows == columns), k), np.bincount(columns, weights, k)
        return float(self.of_margins(tp, pp, np.bincount(rows, weights, k), weights.sum()))

    def gradient(self, classes: Array, confusion: Floats) -> Floats:
        """A row of class t predicted as a is a miss of t, a false alarm of a, and a true negative of all others."""
        counts = Counts.from_margins(
            confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1), confusion.sum()
        )
        tp, fp, fn, tn = partials(self.binary.gain, counts)
        slopes = tn.sum() + (fn - tn)[:, None] + (fp - tn)
        np.fill_diagonal(slopes, tn.sum() + tp - tn)
        return slopes / len(classes)

    def _both_ways(self, c: Counts) -> Floats:
        """Return the average over two classes, as a function of their one confusion matrix."""
        return (self.binary.gain(c) + self.binary.gain(Counts(c.tn, c.fn, c.fp, c.tp))) / 2

    def _key(self) -> Hashable:
        return self.binary

    def __repr__(self) -> str:
        return f"macro_{self.binary}"


@register
class QuadraticKappa(Metric):
    """Cohen's kappa with quadratic weights. Levels are one step apart: those given, or else the sorted labels."""

    greater_is_better = True
    is_ordered = True
    takes_fractional_labels = True

    def __init__(self, levels: Sequence[Any] | None = None) -> None:
        self.levels = None if levels is None else declared(levels, "levels")

    @classmethod
    def parse(cls, spec: Any) -> Metric | None:
        return cls() if isinstance(spec, str) and spec == "qwk" else None

    def to_record(self) -> Record:
        return {"kind": "qwk", "levels": self.levels}

    @classmethod
    def from_record(cls, record: Record) -> Metric | None:
        match record:
            case {"kind": "qwk", "levels": levels}:
                return cls(levels)
        return None

    def with_levels(self, levels: Sequence[Any]) -> Metric:
        return QuadraticKappa(levels)

    def as_confusion(self) -> ConfusionMetric:
        return ConfusionMetric("kappa")

    def positions(self, classes: Sequence[Any]) -> Floats:
        return locate(classes, self.levels or classes, "the levels").astype(np.float64)

    def _evaluate(self, truth: Array, predicted: Array, weights: Floats | None) -> float:
        rows, columns, _ = _coded(truth, predicted, self.levels)
        return 1 - disagreement(moments(rows, columns, weights))

    def _key(self) -> Hashable:
        return self.levels

    def __repr__(self) -> str:
        return "qwk"


def moments(truth: Array, predicted: Array, weights: Floats | None) -> Floats:
    """Return the sums that quadratic kappa is made of. Those of two sets of rows add."""
    terms = np.array([np.ones(len(truth)), truth, predicted, truth**2 + predicted**2, (truth - predicted) ** 2])
    return terms.sum(axis=1) if weights is None else terms @ weights


def disagreement(sums: Floats) -> float:
    """Return the observed cost as a share of the cost of chance: one less kappa."""
    _, truth, predicted, squares, observed = (sums / sums[0]).tolist()
    chance = squares - 2 * truth * predicted
    return observed / chance if chance > 1e-12 else math.nan
