"""Metrics of the binary confusion matrix."""

import copy
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from metricfit._checks import Array, Floats, Ints, check_aligned, check_flag, plain
from metricfit.metrics._base import FOR_MISSING, FOR_SHORTFALL, ConstraintReport, Metric, check_rows
from metricfit.metrics._counts import CountFunction, Counts, apply, better_than_chance, evaluate, improvement, spread
from metricfit.metrics._formula import Constraint, Formula, OverGroups, parse_constraints, parse_metric
from metricfit.metrics._groups import as_columns, find_groups
from metricfit.metrics._labels import factorize, in_order, positive_label
from metricfit.metrics._unsaved import UnsavedFunction, function_name
from metricfit.storage._records import Record

# The cells of three groups, several times over. Formulas that differ at all differ almost everywhere, and so on these.
_PROBES = np.random.default_rng(0).uniform(1, 100, (4, 3, 16))


class ConfusionMetric(Metric):
    """A function of the binary confusion matrix, perhaps with constraints.

    Parameters
    ----------
    formula_or_callable : str or callable
        A formula over ``tp fp fn tn``, ``ap an`` (actual), ``pp pn`` (predicted), ``all`` and the named metrics,
        perhaps inside ``gap(...)`` or ``worst(...)``, which compare groups. Or a function of one object that has those
        counts as float64 arrays.
    greater_is_better : bool, default=True
        Pass False for an error or a cost.
    subject_to : str or list of str, optional
        Constraints such as ``"recall >= 0.8"``. They bind training and ``scorer``; calling the metric gives the
        formula alone.
    pos_label : label, optional
        The positive class. By default it is 1, True or "yes" of a usual pair, or else the rarer label if that also
        sorts last. Other labels need it, unless the two classes count alike.

    Examples
    --------
    >>> ConfusionMetric("5*fn + fp", greater_is_better=False)([1, 1, 0, 0], [1, 0, 1, 0])
    6.0
    >>> print(ConfusionMetric("precision", subject_to=["recall >= 0.8"]))
    precision given recall >= 0.8

    References
    ----------
    Fathony and Kolter, `"AP-Perf: Incorporating Generic Performance Metrics in Differentiable Learning"
    <https://arxiv.org/abs/1912.00965>`__ (AISTATS 2020).
    """

    __module__ = "metricfit.metrics"

    is_binary = True
    # `ClassMetric`, which is built on this class and so enters itself here.
    many_class_form: ClassVar[Callable[["ConfusionMetric"], Metric]]

    def __init__(
        self,
        formula_or_callable: str | CountFunction,
        greater_is_better: bool = True,
        *,
        subject_to: str | Iterable[str] | None = None,
        pos_label: Any = None,
    ) -> None:
        self.greater_is_better = check_flag(greater_is_better, "greater_is_better")
        self.pos_label = plain(pos_label)
        self._function: CountFunction
        self._constraints: tuple[Constraint, ...] = ()
        if isinstance(formula_or_callable, str):
            self._function, self._constraints = parse_metric(formula_or_callable)
            self._text = formula_or_callable.strip()
        elif callable(formula_or_callable):
            self._function = formula_or_callable
            self._text = function_name(formula_or_callable)
        else:
            raise TypeError(f"The metric is {formula_or_callable!r}; pass a name, a formula, a function or a Metric.")
        self._name = self._text
        for text in [subject_to] if isinstance(subject_to, str) else subject_to or ():
            if not isinstance(text, str):
                raise TypeError(f"subject_to holds {text!r}; pass strings such as 'recall >= 0.8'.")
            self._text += f" {'and' if self._constraints else 'given'} {text.strip()}"
            self._constraints += parse_constraints(text)
        if not isinstance(self._function, UnsavedFunction):
            self._check_direction()

    @classmethod
    def of_text(cls, text: str) -> "ConfusionMetric":
        """Return the metric of a formula, for which greater is better unless it is just an error rate or a gap."""
        return cls(text, greater_is_better=not parse_metric(text)[0].is_error_rate)

    def __call__(
        self,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        sensitive_features: Any = None,
    ) -> float:
        """Return the formula's value. Constraints play no part.

        Parameters
        ----------
        y_true, y_pred : array-like of shape (n_samples,)
            The true and the predicted labels.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many rows.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns), optional
            Each row's group, which ``gap`` and ``worst`` need.

        Returns
        -------
        float
        """
        if self._many_classes is not None and _n_labels(y_true, y_pred) > 2:
            return self._many_classes(y_true, y_pred, sample_weight)
        needed = isinstance(self._function, Formula) and bool(self._function.over_groups)
        return float(self.value(self.checked_counts(y_true, y_pred, sample_weight, sensitive_features, needed))[0])

    def merit_of(
        self, y_true: Any, y_pred: Any, sample_weight: Any = None, sensitive_features: Any = None, **context: Any
    ) -> float:
        if self._many_classes is not None and _n_labels(y_true, y_pred) > 2:
            return self._many_classes.merit_of(y_true, y_pred, sample_weight)
        counts = self.checked_counts(y_true, y_pred, sample_weight, sensitive_features, self.needs_groups)
        slacks = np.array([c.slack(evaluate(c.formula, counts)[0]) for c in self._constraints])
        if (slacks >= 0).all():
            return float(self.sign * self.value(counts)[0])
        ap, an = float(counts.ap[0]), float(counts.an[0])
        unit, scales = self.scales(ap, an)
        shortfall = (np.maximum(-np.nan_to_num(slacks, nan=-1.0), 0) / scales).sum()
        hits, alarms = np.meshgrid(np.linspace(0, ap, 9), np.linspace(0, an, 9))
        gains = self.gain(Counts(hits, alarms, ap - hits, an - alarms))
        return float(gains[np.isfinite(gains)].min(initial=0.0) - unit * (FOR_MISSING + FOR_SHORTFALL * shortfall))

    @property
    def own_function(self) -> Any:
        return None if self.formula or self.unsaved_function else self._function

    def with_function(self, function: CountFunction) -> "ConfusionMetric":
        bounds = [constraint.text for constraint in self._constraints]
        return ConfusionMetric(function, self.greater_is_better, subject_to=bounds, pos_label=self.pos_label)

    def _to_record(self) -> Record:
        shared = {"greater_is_better": self.greater_is_better, "pos_label": self.pos_label}
        if isinstance(self._function, Formula):
            return {"kind": "formula", "text": self._text, **shared}
        return {"kind": "function", "name": self._name, "subject_to": [c.text for c in self._constraints], **shared}

    @classmethod
    def from_record(cls, record: Record) -> Metric | None:
        match record:
            case {"kind": "formula", "text": str(text), "greater_is_better": direction, "pos_label": pos_label}:
                return cls(text, direction, pos_label=pos_label)
            case {"kind": "function", "name": str(name), "greater_is_better": direction, "pos_label": pos_label}:
                function = UnsavedFunction(name, "metric")
                return cls(function, direction, subject_to=record["subject_to"], pos_label=pos_label)
        return None

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        return self._constraints

    @property
    def objective(self) -> "ConfusionMetric":
        twin = copy.copy(self)
        twin._constraints, twin._text = (), self.formula.text if self.formula else self._name
        return twin

    @property
    def is_symmetric(self) -> bool:
        if self.unsaved_function:
            return False
        counts, swapped = Counts.of_groups(Counts(*_PROBES)), Counts.of_groups(Counts(*_PROBES[::-1]))

        def same(one: CountFunction, other: CountFunction) -> bool:
            return np.allclose(apply(one, counts), apply(other, swapped), rtol=1e-9, atol=0, equal_nan=True)

        # Constraints may trade places, as a floor on recall does with the same floor on specificity.
        bounds = [(c.formula, (c.sign, c.bound)) for c in self._constraints]
        return same(self._function, self._function) and all(
            any(bound == its_bound and same(one, other) for other, its_bound in bounds) for one, bound in bounds
        )

    @property
    def over_groups(self) -> list[OverGroups]:
        formulas = [self._function, *(constraint.formula for constraint in self._constraints)]
        return [term for formula in formulas if isinstance(formula, Formula) for term in formula.over_groups]

    @property
    def needs_groups(self) -> bool:
        return bool(self.over_groups)

    @property
    def unsaved_function(self) -> str | None:
        return self._name if isinstance(self._function, UnsavedFunction) else None

    @property
    def formula(self) -> Formula | None:
        """The parsed formula, or None for a Python function."""
        return self._function if isinstance(self._function, Formula) else None

    @property
    def takes_many_classes(self) -> bool:
        """Whether every name in the formula and the constraints has a meaning for more than two classes."""
        formulas = [self.formula, *(constraint.formula for constraint in self._constraints)]
        return self.pos_label is None and all(formula and formula.takes_many_classes for formula in formulas)

    @property
    def _many_classes(self) -> Metric | None:
        return ConfusionMetric.many_class_form(self) if self.takes_many_classes else None

    def for_classes(self, n_classes: int) -> Metric:
        return (n_classes > 2 and self._many_classes) or self

    def as_confusion(self) -> "ConfusionMetric":
        return self

    def value(self, counts: Counts) -> Floats:
        """Return the formula's value on each confusion matrix, with a 0/0 at its limit."""
        return evaluate(self._function, counts)

    def gain(self, counts: Counts) -> Floats:
        """Return the formula with the sign that makes greater better; NaN where it is 0/0."""
        return self.sign * apply(self._function, counts)

    def _check_direction(self) -> None:
        """Refuse a formula that does not reward swapping a false positive and a false negative for two hits."""
        try:
            rises = improvement(self.gain)
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(
                f"The function {self._text!r} failed on arrays of counts ({error}). It must take one object and "
                "return an array, computed from its tp, fp, fn, tn, ap, an, pp, pn and all."
            ) from error
        if np.isnan(rises).any():
            raise ValueError(
                f"The metric {self._text!r} is NaN or infinite for ordinary predictions; "
                "look for a division by zero or the root of a negative number."
            )
        trend = "predictions improve"
        if not np.any(rises) and self.formula and self.formula.over_groups:
            unequal = Counts.of_groups(Counts(*_PROBES))
            rises, trend = self.gain(Counts(*unequal.cells)) - self.gain(unequal), "the groups grow alike"
        if not np.any(rises):
            raise ValueError(
                f"The metric {self._text!r} ignores whether predictions are right; make it depend on tp, fp, fn or tn."
            )
        if np.sum(rises) <= 0:
            moves, flag = ("falls", False) if self.greater_is_better else ("rises", True)
            raise ValueError(
                f"The metric {self._text!r} {moves} as {trend}; negate it, "
                f"or pass greater_is_better={flag} to ConfusionMetric."
            )

    def check_goal(self) -> None:
        """Refuse a metric that can be measured, but that nobody can mean a model to aim for."""
        if self.formula and self.formula.over_groups and not np.any(improvement(self.gain)):
            raise ValueError(
                f"The metric {self._text!r} only compares groups, so one answer for every row is best. Make it a "
                f"constraint, as in 'f1 given gap(recall) <= 0.05'."
            )
        for constraint in self._constraints:
            if 0 < constraint.bound < 1 and constraint.formula.counts_rows():
                raise ValueError(
                    f"The constraint {constraint.text!r} bounds a number of rows by less than one row. For a rate, "
                    "divide by a total or use its name, as in 'fp/an <= 0.05' or 'fpr <= 0.05'."
                )

    def best_constant(self, ap: float, an: float) -> str | None:
        """Return "positive" or "negative" if giving every row that answer is allowed and as good as being right."""
        answers = Counts([ap, 0, ap], [an, 0, 0], [0, ap, 0], [0, an, an])
        gains = self.sign * self.value(answers)
        best = gains[:2] >= gains[2] - 1e-12 * np.ptp(self.gain(better_than_chance(ap, an)))
        for constraint in self._constraints:
            best &= constraint.slack(evaluate(constraint.formula, answers))[:2] >= 0
        return "positive" if best[0] else "negative" if best[1] else None

    def for_target(self, y: Any, classes: Sequence[Any]) -> Metric:
        self.check_goal()
        if (metric := self.for_classes(len(classes))) is not self:
            return metric
        return self.with_pos_label(positive_label(list(classes), self.pos_label, self._text))

    def checked_counts(
        self, y_true: Any, y_pred: Any, sample_weight: Any, sensitive_features: Any, needed: bool
    ) -> Counts:
        check_aligned(None, y_true=y_true, sensitive_features=sensitive_features)
        truth, predicted, weights = check_rows(y_true, y_pred, sample_weight)
        return self.counts(
            truth, predicted, weights, find_groups(as_columns(sensitive_features, len(truth)))[0] if needed else None
        )

    def counts(
        self, truth: Array, predicted: Array, weights: Floats | None = None, groups: Ints | None = None
    ) -> Counts:
        (true_codes, true_labels), (codes, labels) = factorize(truth), factorize(predicted)
        positive = self.positive(truth, in_order(true_labels + labels))
        actual = np.array([label == positive for label in true_labels])[true_codes]
        called = np.array([label == positive for label in labels])[codes]
        return Counts.of_rows(actual, called, weights, groups)

    def report_constraints(self, counts: Counts) -> list[ConstraintReport]:
        """Say how each constraint fares on one confusion matrix."""
        return [one.report(float(evaluate(one.formula, counts)[0])) for one in self._constraints]

    def check_constraints(
        self, truth: Array, predicted: Array, weights: Floats | None = None, groups: Ints | None = None
    ) -> list[ConstraintReport]:
        return self.report_constraints(self.counts(truth, predicted, weights, groups))

    def scales(self, ap: float, an: float) -> tuple[float, list[float]]:
        """Return the range of the metric over useful classifiers, and that of each constraint, to compare them by."""
        grid = better_than_chance(ap, an)
        return spread(self.gain(grid)), [spread(evaluate(constraint.formula, grid)) for constraint in self._constraints]

    def _key(self) -> Hashable:
        return self._function, self.greater_is_better, self._constraints, self.pos_label

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        parts = [repr(self._text) if isinstance(self._function, Formula) else self._text]
        if not self.greater_is_better:
            parts.append("greater_is_better=False")
        if self.pos_label is not None:
            parts.append(f"pos_label={self.pos_label!r}")
        return f"ConfusionMetric({', '.join(parts)})"


def _n_labels(y_true: Any, y_pred: Any) -> int:
    truth, predicted, _ = check_rows(y_true, y_pred, None)
    return len({*factorize(truth)[1], *factorize(predicted)[1]})
