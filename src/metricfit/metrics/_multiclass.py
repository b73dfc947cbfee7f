"""Quadratic weighted kappa."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from metricfit._caller import in_terms
from metricfit._checks import Array, Floats, listing
from metricfit.metrics._base import Metric
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._labels import coded, declared, factorize, in_order, locate
from metricfit.metrics._lookup import register
from metricfit.pickled import __getattr__ as __getattr__  # released pickles name classes that this file had
from metricfit.storage._records import Record


@register
class QuadraticKappa(Metric):
    """Cohen's kappa with quadratic weights. Levels are one step apart: those given, or else the sorted numbers."""

    greater_is_better = True
    is_ordered = True
    takes_fractional_labels = True
    spelling = "qwk"

    def __init__(self, levels: Sequence[Any] | None = None) -> None:
        self.levels = None if levels is None else declared(levels, "levels")

    def _to_record(self) -> Record:
        return {"kind": "qwk", "levels": self.levels}

    @classmethod
    def from_record(cls, record: Record) -> Metric | None:
        match record:
            case {"kind": "qwk", "levels": levels}:
                return cls(levels)
        return None

    def with_levels(self, levels: Sequence[Any]) -> Metric:
        return QuadraticKappa(levels)

    def for_target(self, y: Any, classes: Sequence[Any]) -> Metric:
        metric = super().for_target(y, classes)
        if metric.levels is None:
            _check_order(classes)
        return metric

    def as_confusion(self) -> ConfusionMetric:
        return ConfusionMetric("kappa")

    def positions(self, classes: Sequence[Any]) -> Floats:
        return locate(classes, self.levels or classes, "the levels").astype(np.float64)

    def _evaluate(self, truth: Array, predicted: Array, weights: Floats | None) -> float:
        if self.levels is None:
            _check_order(in_order(factorize(truth)[1] + factorize(predicted)[1]))
        rows, columns, _ = coded(truth, predicted, self.levels)
        return 1 - disagreement(moments(rows, columns, weights))

    def _key(self) -> Hashable:
        return self.levels


def _check_order(labels: Sequence[Any]) -> None:
    if len(labels) > 2 and isinstance(labels[0], str):
        remedy = in_terms(python="make the target an ordered pandas category", command="list them with --levels")
        raise ValueError(
            f"qwk needs the order of the levels {listing(labels, 20)}, which text does not give; {remedy}."
        )


def moments(truth: Array, predicted: Array, weights: Floats | None) -> Floats:
    """Return the sums that quadratic kappa is made of. Those of two sets of rows add."""
    terms = np.array([np.ones(len(truth)), truth, predicted, truth**2 + predicted**2, (truth - predicted) ** 2])
    return terms.sum(axis=1) if weights is None else terms @ weights


def disagreement(sums: Floats) -> float:
    """Return the observed cost as a share of the cost of chance: one less kappa."""
    _, truth, predicted, squares, observed = (sums / sums[0]).tolist()
    chance = squares - 2 * truth * predicted
    return observed / chance if chance > 1e-12 else math.nan
