"""What every metric can do, and what it says about itself, so that no other layer has to ask its type."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from metricfit import pickled
from metricfit._checks import Array, Floats, Ints, check_aligned, check_weights, plain
from metricfit.metrics._formula import Constraint
from metricfit.metrics._labels import as_labels, is_ordered_category, positive_label, settled_positive, usual_positive
from metricfit.storage._records import Record

# What a scorer takes off for a missed constraint, in units of the metric's range. One missed fold in ten puts a model's
# mean below that of any that missed none, and among those that miss, the distance soon outweighs the number of folds.
FOR_MISSING = 10
FOR_SHORTFALL = 1000


class ConstraintReport(TypedDict):
    """How one constraint fared. If it was measured on held-out rows, ``met`` is about those.

    ``confidence_bound`` is then the worst value that those rows allow at the confidence asked for, or else their value.
    """

    constraint: str
    value: float
    bound: float
    met: bool
    held_out: NotRequired[float]
    confidence_bound: NotRequired[float]


@dataclass(frozen=True)
class CostTable:
    """A cost metric written out for given classes.

    ``costs[truth, action]`` has a column for each of ``actions``. If ``positions`` is given, it places the actions
    on a line, in rising order, along which every row of costs is convex.
    """

    costs: Floats
    actions: Sequence[Any]
    positions: Floats | None = None


class Metric(ABC):
    """The type of every metric, for annotations and ``isinstance``. It is not meant to be subclassed.

    The public interface of a metric is calling it, ``scorer``, ``greater_is_better`` and the arguments that built it.
    Its other members serve the rest of the package, and may change.

    Attributes
    ----------
    greater_is_better : bool
        False for costs and errors.

    Examples
    --------
    >>> from metricfit import metrics
    >>> f2 = metrics.get("f2")
    >>> isinstance(f2, Metric), f2.greater_is_better, f2([1, 1, 0], [1, 0, 1])
    (True, True, 0.5)

    References
    ----------
    scikit-learn, `"Metrics and scoring" <https://scikit-learn.org/stable/modules/model_evaluation.html>`__ (user
    guide).
    """

    __module__ = "metricfit.metrics"

    greater_is_better: bool

    # The name of a metric that takes no arguments.
    spelling: str | None = None
    # It judges two classes, of which `pos_label` is the positive one. A few have a form for more: see `for_classes`.
    is_binary = False
    pos_label: Any = None
    # It is the mean of a cost for each row, which `cost_table` writes out.
    is_cost = False
    # Every mistake costs 1, so its game needs no table, however many classes there are.
    is_zero_one = False
    # Its costs are the user's own table, and so are money.
    is_table = False
    # Its classes lie on a line: see `positions`. `levels` is their order, if that was given.
    is_ordered = False
    levels: tuple[Any, ...] | None = None
    # It judges scores, where other metrics judge decisions: see `from_scores`.
    takes_scores = False
    # Those scores are probabilities: a column for each class, or one for the second of two.
    takes_probabilities = False
    # It is log loss, or rises or falls with it.
    is_likelihood = False
    # It takes a matrix of 0 and 1, with a column for each label.
    takes_label_matrix = False
    # Given a matrix, it judges each row as a ranked list, whose truth is the gain of each item.
    ranks_lists = False
    # A class may be a number such as 2.5, which elsewhere is taken for a continuous target.
    takes_fractional_labels = False
    # It judges an action against an outcome that is any number, and knows no classes: it is a `DecisionCost`.
    takes_outcomes = False
    # The columns of the data that its costs depend on.
    columns: tuple[str, ...] = ()
    # The actions on offer, if the classes are not among them.
    own_actions: tuple[Any, ...] = ()

    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the metric of the predictions.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The true labels.
        y_pred : array-like of shape (n_samples,)
            The predicted labels or actions. A metric of scores or probabilities takes those instead.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many rows.

        Returns
        -------
        float
        """
        metric = self
        if self.is_ordered and self.levels is None and is_ordered_category(y_true):
            levels = y_true.dtype.categories  # type: ignore[union-attr]
            if not (self.is_cost and levels.dtype.kind in "iuf"):  # there, numbers keep their own distances
                metric = self.with_levels(levels)
        return float(metric._evaluate(*check_rows(y_true, y_pred, sample_weight)))

    @property
    def scorer(self) -> Any:
        """This metric for scikit-learn's ``scoring=``, negated if lower is better.

        It keeps the positive class and the levels of the model that it scores. A model that misses a constraint ranks
        below all that meet it.
        """
        from metricfit.metrics._scorers import MetricScorer  # scikit-learn is slow to import

        return MetricScorer(self)

    def merit_of(
        self, y_true: Any, y_pred: Any, sample_weight: Any = None, sensitive_features: Any = None, **context: Any
    ) -> float:
        """Return the scorer's value of these answers. A fitted ``TunedThresholdClassifierCV`` pickles this name."""
        return self.sign * self(y_true, y_pred, sample_weight, **context)

    @property
    def __name__(self) -> str:
        # scikit-learn's scorers print the name of their function.
        return str(self)

    def _evaluate(self, truth: Array, predicted: Array, weights: Floats | None) -> float:
        """Return the value of checked rows. A subclass overrides either this or ``__call__``."""
        return self(truth, predicted, weights)

    @abstractmethod
    def _key(self) -> Hashable:
        """Return everything that decides the metric's value."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Metric) and type(self) is type(other) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the record and any ``own_function``, so the record must hold all else."""
        return pickled.reduced_metric(self)

    def __setstate__(self, state: Record) -> None:
        pickled.open_released_metric(self, state)

    def __copy__(self) -> "Metric":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    @property
    def own_function(self) -> Any:
        """The Python function that the record only names, and that ``with_function`` puts back."""
        return None

    @classmethod
    def parse(cls, spec: Any) -> "Metric | None":
        """Return the metric of this class that ``spec`` stands for, if any. Text comes stripped, in lower case."""
        return cls() if isinstance(spec, str) and spec == cls.spelling else None

    def __repr__(self) -> str:
        return self.spelling or super().__repr__()

    def _to_record(self) -> Record:
        """Return the metric as a model file stores it. This default suits a metric that its name describes."""
        return {"kind": "named", "text": str(self), "pos_label": self.pos_label}

    @classmethod
    def from_record(cls, record: Record) -> "Metric | None":
        """Return the metric that ``_to_record`` wrote, or None if the record is another class's."""
        return None

    @property
    def sign(self) -> int:
        """The factor that makes greater values better."""
        return 1 if self.greater_is_better else -1

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        return ()

    @property
    def objective(self) -> "Metric":
        """The metric without its constraints."""
        return self

    @property
    def is_symmetric(self) -> bool:
        """Whether the choice of the positive class changes nothing, in the objective or in a constraint."""
        return not self.is_binary

    def check_constraints(
        self, truth: Array, predicted: Array, weights: Floats | None = None, groups: Ints | None = None
    ) -> list[ConstraintReport]:
        """Say how each constraint fares on these decisions."""
        return []

    @property
    def needs_groups(self) -> bool:
        """Whether it compares groups of rows, in its formula or in a constraint."""
        return False

    def gradient(self, classes: Array, confusion: Floats) -> Floats:
        """Return the derivative by each cell of ``confusion[truth, prediction]``, with greater being better.

        Near that matrix, the metric is the table of costs that is minus this gradient. No cell may be 0.
        """
        truth, predicted = np.repeat(classes, len(classes)), np.tile(classes, len(classes))
        cells = confusion.ravel()
        slopes = np.empty(len(cells))
        for cell, step in enumerate(1e-4 * cells):
            nudge = step * (np.arange(len(cells)) == cell)
            rise = self._evaluate(truth, predicted, cells + nudge) - self._evaluate(truth, predicted, cells - nudge)
            slopes[cell] = rise / (2 * step)
        return self.sign * slopes.reshape(confusion.shape)

    @property
    def unsaved_function(self) -> str | None:
        """The name of the Python function that this metric lost in a model file, if it did."""
        return None

    def with_pos_label(self, pos_label: Any) -> Self:
        """Return the metric with this positive class. One that has no positive class returns itself."""
        if not self.is_binary:
            return self
        if self.pos_label is not None and self.pos_label != pos_label:
            raise ValueError(
                f"pos_label is {pos_label!r}, but the metric has pos_label={self.pos_label!r}; set only one."
            )
        twin = copy.copy(self)
        twin.pos_label = plain(pos_label)
        return twin

    def positive(self, truth: Array, labels: list[Any]) -> Any:
        """Return the positive one of the sorted labels in use, by the rule of a fit on rows with this truth."""
        if self.pos_label is None and len(labels) == 2:
            if (usual := usual_positive(labels)) is not None:
                return usual
            return settled_positive(labels, [np.sum(truth == label) for label in labels], self.is_symmetric)
        if self.pos_label is None and len(labels) == 1 and self.is_symmetric and labels[0] not in (-1, 0, 1):
            return labels[0]
        return positive_label(labels, self.pos_label, str(self))

    def with_levels(self, levels: Sequence[Any]) -> "Metric":
        """Return an ordered metric with its classes in this order."""
        raise ValueError(f"The metric {str(self)!r} has no order of classes.")

    def among(self, labels: Sequence[Any]) -> "Metric":
        """Return the metric with its averages taken over these classes only."""
        raise ValueError(
            f"labels chooses the classes of an average such as 'macro_f1' or 'macro_recall', and {str(self)!r} has "
            "none; leave labels out. For the positive one of two classes, pass pos_label."
        )

    def on_classes(self, classes: Sequence[Any]) -> "Metric":
        """Return the metric for counts or columns that stand in the order of these classes."""
        return self

    def for_classes(self, n_classes: int) -> "Metric":
        """Return the form of the metric for this many classes. If it has none for more than two, it stays binary."""
        return self

    def from_scores(self, scores: Floats) -> Floats:
        """Turn a model's scores into what the metric takes. A single score rises towards the positive class."""
        if not self.takes_probabilities:
            return scores
        from scipy.special import expit, softmax

        return expit(scores) if scores.ndim == 1 else softmax(scores, axis=1)

    def for_target(self, y: Any, classes: Sequence[Any]) -> "Metric":
        """Fill in what the metric leaves to the training target, so that it means the same on any later data."""
        if self.is_ordered and self.levels is None and is_ordered_category(y):
            return self.with_levels(y.dtype.categories)
        return self

    def per_output(self, y: Any = None) -> Any:
        """Return a ``PerOutput`` with the metric of each column if the target has several, and otherwise None."""
        return None

    def default_classes(self, n_classes: int) -> Sequence[Any]:
        """Return the classes that columns of scores stand for when no data names them."""
        return self.levels or range(n_classes)

    def positions(self, labels: Sequence[Any]) -> Floats:
        """Return where labels lie on the line of an ordered metric."""
        raise ValueError(f"The metric {str(self)!r} has no order of classes.")

    def cost_table(self, classes: Sequence[Any]) -> CostTable:
        """Return the costs of every action that is open to a model of these classes."""
        raise ValueError(f"The metric {str(self)!r} judges a whole set of rows, so it has no table of costs.")

    def n_top(self, total: float) -> float | None:
        """Return how many of ``total`` ranked rows the metric looks at, if it looks only at the top."""
        return None

    def as_confusion(self) -> Any:
        """Return the ``ConfusionMetric`` that this metric equals when there are two classes, or None."""
        return None


def check_rows(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[Array, Array, Floats | None]:
    check_aligned(None, y_true=y_true, y_pred=y_pred, sample_weight=sample_weight)
    truth, predicted = as_labels(y_true, "y_true"), as_labels(y_pred, "y_pred")
    if len(truth) != len(predicted):
        raise ValueError(f"y_true has {len(truth)} rows and y_pred has {len(predicted)}; they must agree.")
    return truth, predicted, None if sample_weight is None else check_weights(sample_weight, len(truth))


def check_matrices(y_true: Any, y_pred: Any, sample_weight: Any) -> Floats:
    """Check that two matrices have the same rows and columns, and return the rows' weights."""
    check_aligned(None, y_true=y_true, y_pred=y_pred, sample_weight=sample_weight)
    if np.shape(y_true) != np.shape(y_pred):
        raise ValueError(f"y_true has shape {np.shape(y_true)} and y_pred has {np.shape(y_pred)}; they must agree.")
    return check_weights(1.0 if sample_weight is None else sample_weight, np.shape(y_true)[0])
