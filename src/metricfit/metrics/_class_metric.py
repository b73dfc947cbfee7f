"""Metrics of the counts of many classes or many labels: averages, and the many-class forms of MCC and others."""

import copy
import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device
from numpy.typing import ArrayLike

from metricfit._checks import Array, Floats, Ints, listing
from metricfit.metrics._base import FOR_MISSING, FOR_SHORTFALL, ConstraintReport, Metric, check_matrices, check_rows
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._cost_matrix import CostMatrix
from metricfit.metrics._counts import Counts
from metricfit.metrics._formula import Average, Constraint, Formula
from metricfit.metrics._labels import coded, factorize, in_order, indicators, is_matrix, locate
from metricfit.metrics._lookup import register
from metricfit.metrics._names import AVERAGES
from metricfit.metrics._outputs import LabelMatrix
from metricfit.metrics._slopes import Dual, DualCounts
from metricfit.storage._records import Record

# Before any model exists, the metric is linearised at a classifier that finds this share of every class.
TYPICAL_RECALL = 0.6


@register
class ClassMetric(Metric):
    """A formula of every class's counts against the rest, or of every label's, perhaps with constraints.

    ``two_classes`` is the same formula as a metric of two classes. Its averages run over ``labels``, which are at the
    positions ``only`` among the classes. A range stands for all the class numbers from its start.
    """

    labels: Sequence[Any] | None = None
    only: Sequence[int] | None = None

    def __init__(self, two_classes: ConfusionMetric) -> None:
        assert two_classes.formula is not None
        self.two_classes = two_classes
        self.formula = two_classes.formula
        self.greater_is_better = two_classes.greater_is_better
        self._formulas = [self.formula, *(constraint.formula for constraint in self.constraints)]
        self.takes_label_matrix = not any(formula.names for formula in self._formulas)
        self.averages_rows = any(one.kind == "samples" for formula in self._formulas for one in formula.averages)

    @classmethod
    def parse(cls, spec: Any) -> Metric | None:
        words = isinstance(spec, str) and re.findall("[a-z]+", spec)
        if not words or {"auc", "average"} & set(words) or {*AVERAGES, "miou"}.isdisjoint(words):
            return None
        metric = ConfusionMetric.of_text(spec)
        if metric.takes_many_classes:
            return cls(metric)
        if "samples" in words:
            raise ValueError(f"In {spec!r}, put every name inside an average, as in 'samples_recall'.")
        return metric

    def _to_record(self) -> Record:
        record = {"kind": "classes", "text": str(self.two_classes), "greater_is_better": self.greater_is_better}
        return record if self.labels is None else record | {"labels": self.labels, "only": self.only}

    @classmethod
    def from_record(cls, record: Record) -> Metric | None:
        match record:
            case {"kind": "classes", "text": str(text), "greater_is_better": direction}:
                metric = ConfusionMetric(text, direction)
                if metric.takes_many_classes:
                    chosen = record.get("labels"), record.get("only")
                    return cls(metric)._with(*(tuple(one) if isinstance(one, list) else one for one in chosen))
        return None

    def among(self, labels: Sequence[Any]) -> "ClassMetric":
        if not any(formula.averages for formula in self._formulas):
            super().among(labels)
        return self._with(labels, labels)

    def _with(self, labels: Sequence[Any] | None, only: Sequence[int] | None) -> "ClassMetric":
        twin = copy.copy(self)
        twin.labels, twin.only = labels, only
        return twin

    def on_classes(self, classes: Sequence[Any]) -> "ClassMetric":
        if self.labels is None or isinstance(self.labels, range):
            return self
        return self._with(self.labels, tuple(locate(self.labels, list(classes), "the classes").tolist()))

    def _marked(self, counts: Counts, like: Any) -> Counts:
        """Tell the counts which classes enter the averages, in an array of the kind and rank of ``like``."""
        if self.only is not None and counts.counted is None:
            counts = copy.copy(counts)
            counts.counted = _mask(self.only, like)
        return counts

    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        return self.value(self.checked_counts(y_true, y_pred, sample_weight))

    def checked_counts(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Counts:
        if not (self.takes_label_matrix and is_matrix(y_true)):
            self.refuse_one_label_a_row()
            truth, predicted, weights = check_rows(y_true, y_pred, sample_weight)
            listed = range(self.labels.start) if isinstance(self.labels, range) else self.labels or ()
            classes = in_order([*factorize(truth)[1], *factorize(predicted)[1], *listed])
            rows, columns, n_classes = coded(truth, predicted, classes)
            counts = Counts.of_classes(rows, columns, weights, n_classes)
            return self.on_classes(classes)._marked(counts, counts.tp)
        truth, predicted = indicators(y_true, "y_true", unknown=True), indicators(y_pred, "y_pred")
        weights = check_matrices(y_true, y_pred, sample_weight)
        # A label that is unknown in every row has no value to enter an average.
        known = (weights @ ~np.isnan(truth)) > 0
        if self.only is not None:
            known &= _mask(self.only, truth[0]) > 0
        counts = Counts.of_labels(truth[:, known], predicted[:, known], weights)
        counts.counted = np.ones_like(counts.tp)
        return counts

    def refuse_one_label_a_row(self) -> None:
        if self.averages_rows:
            raise ValueError(
                f"The metric {str(self)!r} averages over each row's labels, so it needs a matrix of 0 and 1 with a "
                "column for each label. For one label a row, use 'accuracy' or a macro average."
            )

    def value(self, counts: Counts) -> float:
        return self._value(self.formula, counts)

    def _value(self, formula: Formula, counts: Counts) -> float:
        with np.errstate(all="ignore"):
            return float(np.squeeze(formula.of_classes(self._marked(counts, counts.tp))))

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        return self.two_classes.constraints

    @property
    def objective(self) -> "ClassMetric":
        return ClassMetric(self.two_classes.objective)._with(self.labels, self.only)

    def report_constraints(self, counts: Counts) -> list[ConstraintReport]:
        return [one.report(self._value(one.formula, counts)) for one in self.constraints]

    def check_constraints(
        self, truth: Array, predicted: Array, weights: Floats | None = None, groups: Ints | None = None
    ) -> list[ConstraintReport]:
        return self.report_constraints(self.checked_counts(truth, predicted, weights))

    def merit(self, counts: Counts) -> float:
        """Return the value, with greater being better. Missing a constraint ranks below all that meet them."""
        gain = self.sign * self.value(counts)
        slacks = [constraint.slack(self._value(constraint.formula, counts)) for constraint in self.constraints]
        if shortfall := float(np.maximum(-np.nan_to_num(slacks, nan=-1.0), 0).sum()):
            return min(0.0, gain) - FOR_MISSING - FOR_SHORTFALL * shortfall
        return -np.inf if np.isnan(gain) else gain

    def merit_of(
        self, y_true: Any, y_pred: Any, sample_weight: Any = None, sensitive_features: Any = None, **context: Any
    ) -> float:
        counts = self.checked_counts(y_true, y_pred, sample_weight)
        return self.merit(counts) if self.constraints else self.sign * self.value(counts)

    def linearised(self, cells: Any) -> list[Dual]:
        """Return the metric, with greater being better, and then each constraint's slack, with their slopes.

        ``cells`` holds tp, fp, fn and tn of each class, all above 0, in an array of any library shaped (4, n_classes).
        """
        counts = self._marked(DualCounts.of_cells(cells), cells[0])
        slacks = [(c.formula.of_classes(counts) - c.bound) * c.sign for c in self.constraints]
        return [self.formula.of_classes(counts) * self.sign, *slacks]

    def typical_prices(self, ap: Any, an: Any) -> tuple[Any, Any]:
        """Return the ``prices`` at a fair classifier, for classes that have these numbers of rows, all above 0."""
        xp = array_namespace(ap)
        errors = (1 - TYPICAL_RECALL) * xp.minimum(ap, an)
        miss, alarm = prices(self.linearised(xp.stack([ap - errors, errors, errors, an - errors]))[0].slopes)
        if self.only is None:
            return miss, alarm
        # A class that enters no average has no prices, but its rows can be false alarms of those that do.
        counted = _mask(self.only, ap)
        stake = (1 - counted) * xp.sum(alarm * counted, axis=0) / xp.sum(counted, axis=0)
        return miss + stake / 2, alarm + stake / 2

    def gradient(self, classes: Array, confusion: Floats) -> Floats:
        """A row of class t predicted as a is a miss of t, a false alarm of a, and a true negative of all others."""
        counts = Counts.from_margins(
            confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1), confusion.sum()
        )
        tp, fp, fn, tn = self.linearised(np.array(counts.cells))[0].slopes
        slopes = tn.sum() + (fn - tn)[:, None] + (fp - tn)
        np.fill_diagonal(slopes, tn.sum() + tp - tn)
        return slopes

    @property
    def each_label(self) -> ConfusionMetric | None:
        """The binary metric of which this is a mean over labels, if nothing else ties the labels together."""
        step = self.formula.program[0]
        if self.constraints or len(self.formula.program) > 1 or not isinstance(step, Average):
            return None
        is_mean = step.kind in ("macro", "weighted")
        return ConfusionMetric(step.formula.text, self.greater_is_better) if is_mean else None

    def per_output(self, y: Any = None) -> LabelMatrix | None:
        if y is None or not (self.takes_label_matrix and is_matrix(y)):
            return None
        truth = indicators(y, "y", unknown=True)
        if (binary := self.each_label) is not None:
            return LabelMatrix(self, [binary] * truth.shape[1])
        miss, alarm = self.typical_prices((truth == 1).sum(axis=0) + 1.0, (truth == 0).sum(axis=0) + 1.0)
        return LabelMatrix(self, list(map(two_class_costs, break_even(miss, alarm))))

    def for_target(self, y: Any, classes: Sequence[Any]) -> Metric:
        self.refuse_one_label_a_row()
        self.two_classes.check_goal()
        return self.on_classes(classes)

    def as_confusion(self) -> ConfusionMetric:
        if self.labels is None or (len(self.labels) > 1 and not isinstance(self.labels, range)):
            return self.two_classes
        # An average over one of two classes is that class's own value.
        text = re.sub(r"\bm(?=iou)|_?(macro|micro|weighted)_?", "", str(self.two_classes), flags=re.IGNORECASE)
        return ConfusionMetric(text, self.greater_is_better, pos_label=self.labels[0])

    def _key(self) -> Hashable:
        return self.two_classes, self.labels

    def __repr__(self) -> str:
        over = f" over {listing(self.labels)}" if isinstance(self.labels, tuple) else ""
        return f"{self.two_classes}{over}"


ConfusionMetric.many_class_form = ClassMetric


def _mask(only: Sequence[int], like: Any) -> Any:
    """Return 1 at these positions along the first axis and 0 elsewhere, as an array of the same kind as ``like``."""
    xp, numbers = array_namespace(like), range(like.shape[0])
    if isinstance(only, range):
        mask = xp.arange(len(numbers), device=device(like)) >= only.start
    else:
        locate(only, numbers, "the class or column numbers")
        mask = xp.asarray([number in only for number in numbers], device=device(like))
    return xp.reshape(xp.astype(mask, like.dtype), (-1,) + (1,) * (like.ndim - 1))


def prices(slopes: Any) -> tuple[Any, Any]:
    """Return what each class's miss costs, against a hit, and what its false alarm costs, against a true negative."""
    return slopes[0] - slopes[2], slopes[3] - slopes[1]


def break_even(miss: Any, alarm: Any) -> Any:
    """Return the probability above which a label is worth predicting, kept away from 0 and 1."""
    xp = array_namespace(miss)
    miss, alarm = xp.clip(miss, min=1e-30), xp.clip(alarm, min=1e-30)
    return xp.clip(alarm / (miss + alarm), 1e-3, 1 - 1e-3)


def two_class_costs(break_even: float) -> CostMatrix:
    return CostMatrix([[0, break_even], [1 - break_even, 0]])
