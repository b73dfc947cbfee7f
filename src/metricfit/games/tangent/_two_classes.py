"""A formula of two classes, as the tangent game sees it: one column of counts, that of the positive class."""

from typing import Any

from array_api_compat import array_namespace

from metricfit.metrics import Metric
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._formula import Formula
from metricfit.metrics._slopes import Dual, DualCounts


class TwoClasses:
    """It stands where ``TangentGame`` takes a ``ClassMetric``."""

    only = None

    def __init__(self, metric: ConfusionMetric) -> None:
        assert metric.formula is not None
        self.formula = metric.formula
        self.sign = metric.sign
        self.constraints = metric.constraints

    @classmethod
    def of(cls, metric: Metric) -> "TwoClasses | None":
        """Return None for a metric that is no formula of the counts, or that mixes one class's counts with averages."""
        binary = metric.as_confusion()
        if binary is None or binary.formula is None or binary.pos_label not in (None, 1):
            return None
        formulas = [binary.formula, *(constraint.formula for constraint in binary.constraints)]
        return cls(binary) if all(one.takes_many_classes or not one.averages for one in formulas) else None

    def linearised(self, cells: Any) -> list[Dual]:
        """Return what ``ClassMetric.linearised`` does, for counts shaped (4, 1) or (4, 1, n_samples)."""
        slacks = [(_linearised(c.formula, cells) - c.bound) * c.sign for c in self.constraints]
        return [_linearised(self.formula, cells) * self.sign, *slacks]


def _linearised(formula: Formula, cells: Any) -> Dual:
    if not formula.averages:
        return formula(DualCounts.of_cells(cells)).sum(axis=0)
    # The negative class has the same four counts, in the opposite order.
    xp = array_namespace(cells)
    both = formula.of_classes(DualCounts.of_cells(xp.concat([cells, xp.flip(cells, axis=0)], axis=1)))
    return Dual(both.value, both.slopes[:, :1] + xp.flip(both.slopes[:, 1:], axis=0))
