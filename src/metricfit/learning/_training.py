"""Training data, checked and coded."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import column_or_1d, validate_data

from metricfit._caller import in_terms
from metricfit._checks import Array, Floats, Ints, Matrix, check_weights, plain
from metricfit.metrics import Metric
from metricfit.metrics._costs import MAX_CLASSES
from metricfit.metrics._labels import (
    as_labels,
    factorize,
    in_order,
    is_ordered_category,
    locate,
    positive_sign,
    settled_positive,
    unknown_pos_label,
)
from metricfit.metrics._row_costs import arranged, check_costs, mean_costs
from metricfit.metrics._shares import for_share
from metricfit.problems import Batch, Options, Problem, bind
from metricfit.solvers.spaces._blocks import Blocks, is_dask


class Given(NamedTuple):
    """The arguments of a classifier's ``fit`` that follow ``X``, as the user gave them."""

    y: Any
    sample_weight: Any = None
    costs: Any = None
    groups: Any = None
    sensitive_features: Any = None


@dataclass(frozen=True)
class Training:
    """The rows that have any weight, which are ``rows`` of the ``n_given``. ``metric`` leaves nothing to later data.

    ``total`` is the weight of all training rows, also where these are only some. ``levels`` is the order of the
    classes, if the target had one, and ``pos_label`` is the model's, for a metric that has none.
    """

    X: Matrix
    classes: Array
    codes: Ints
    weights: Floats | None
    costs: Floats | None
    rows: Ints
    metric: Metric
    n_given: int
    total: float
    levels: list[Any] | None = None
    pos_label: Any = None

    @property
    def labels(self) -> Array:
        return self.classes[self.codes]

    @property
    def counted(self) -> Floats:
        """The weights, or ones if there are none."""
        return np.ones(len(self.codes)) if self.weights is None else self.weights

    @property
    def sign(self) -> int:
        """For two classes, the factor that makes scores rise towards the positive one."""
        return positive_sign(self.metric.pos_label, self.classes)

    @property
    def positive(self) -> Array:
        return self.codes == int(self.sign > 0)

    @cached_property
    def scale(self) -> float:
        """The factor on the weights by which some rows stand for all under a bound on a count, and else 1."""
        own = float(self.counted.sum())
        differs = abs(self.total - own) > 1e-9 * own and for_share(self.metric, 0.5) != self.metric
        return self.total / own if differs else 1.0

    @cached_property
    def batch(self) -> Batch:
        """The rows as a problem takes them."""
        if self.costs is None:
            return Batch(self.codes, self.weights if self.scale == 1 else self.scale * self.counted)
        classes = self.classes.tolist()
        costs = arranged(self.metric, self.costs, classes, self.metric.cost_table(classes).actions)
        return Batch(self.codes, self.weights, costs)

    def problem(self, options: Options) -> Problem:
        return bind(self.metric, self.classes, options, self.is_weighted)

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None and bool((self.weights != 1).any())

    def targets(self, rows: Ints) -> "Training":
        """Return some rows without their features, with every class still listed."""
        weights, costs = (None if part is None else part[rows] for part in (self.weights, self.costs))
        return replace(self, X=None, codes=self.codes[rows], weights=weights, costs=costs, rows=rows)


def check_training(
    model: BaseEstimator,
    metric: Metric,
    X: Any,
    y: Any,
    sample_weight: Any,
    costs: Any,
    known: Any = None,
    reset: bool = True,
) -> Training:
    """Check the arguments of a fit. ``known`` lists the classes, if these rows are only some of the data."""
    if is_dask(X):
        target = y.compute() if is_dask(y) else y
        sample_weight = with_class_weight(getattr(model, "class_weight", None), target, sample_weight, known)
        return check_target(metric, check_blocks(model, X, reset), target, sample_weight, costs, known, model.pos_label)
    features, labels = validate_data(model, X, y, accept_sparse="csr", dtype=np.float64, reset=reset)
    y = y if isinstance(getattr(y, "dtype", None), pd.CategoricalDtype) else labels
    pairwise = get_tags(model).input_tags.pairwise
    if pairwise and features.shape[0] != features.shape[1]:
        raise ValueError(
            f"X has shape {features.shape}; a precomputed kernel is a square matrix over the training rows."
        )
    sample_weight = with_class_weight(getattr(model, "class_weight", None), labels, sample_weight, known)
    data = check_target(metric, features, y, sample_weight, costs, known, model.pos_label)
    return replace(data, X=data.X[:, data.rows]) if pairwise and len(data.rows) < features.shape[0] else data


def with_class_weight(class_weight: Any, y: Any, sample_weight: Any, known: Any = None) -> Any:
    """Return the rows' weights, times those of their classes. ``known`` is as in ``check_training``."""
    if class_weight is None:
        return sample_weight
    if not isinstance(class_weight, Mapping):
        if not (isinstance(class_weight, str) and class_weight == "balanced"):
            raise ValueError(f"class_weight is {class_weight!r}; pass 'balanced', or a dict from class to weight.")
        if known is not None:
            raise ValueError("class_weight='balanced' needs all rows at once; give partial_fit a dict of weights.")
    labels = as_labels(y, "y")
    weights = check_weights(1.0 if sample_weight is None else sample_weight, len(labels))
    classes, codes = code_labels(labels, None if known is None else as_labels(known, "classes"))
    with np.errstate(divide="ignore"):  # a class may have no weight at all
        factors = compute_class_weight(class_weight, classes=classes, y=labels, sample_weight=weights)
    return weights * check_weights(np.where(weights > 0, factors[codes], 0.0), len(labels), "class_weight")


def as_one_column(y: Any) -> Any:
    """Return a target that is shaped as a column as a vector, with scikit-learn's warning."""
    n_dimensions = getattr(y, "ndim", None) or np.asarray(y, dtype=object).ndim
    return column_or_1d(y, warn=True) if n_dimensions == 2 else y


def refuse_dask(X: Any, user: str) -> None:
    if is_dask(X):
        raise ValueError(f"{user} needs its rows in memory; call X.compute(), or fit a linear MetricClassifier.")


def check_blocks(model: BaseEstimator, X: Any, reset: bool) -> Blocks:
    """Check a Dask collection's columns, and its values where they are."""
    blocks = Blocks(X)
    sample = np.zeros((1, blocks.shape[1]))
    validate_data(model, sample if blocks.names is None else pd.DataFrame(sample, columns=blocks.names), reset=reset)
    return blocks


def check_target(
    metric: Metric, X: Matrix, y: Any, sample_weight: Any, costs: Any, known: Any = None, pos_label: Any = None
) -> Training:
    """Check all but the features, which are checked already or are None."""
    if y is None:
        raise ValueError("The fit requires y to be passed, but the target y is None.")
    target, labels = y, as_labels(y, "y")
    n_given = len(labels)
    rows = np.arange(n_given)
    if X is not None and X.shape[0] != len(labels):
        raise ValueError(f"X has {X.shape[0]} rows and y has {len(labels)}; they must agree.")
    weights = None if sample_weight is None else check_weights(sample_weight, len(labels))
    if not metric.takes_fractional_labels:
        check_not_continuous(labels)
    listed = None if known is None else as_labels(known, "classes")
    if costs is not None:
        costs = check_costs(costs, len(labels))
        metric = mean_costs(metric, costs, weights, in_order(factorize(labels if listed is None else listed)[1]))
    if weights is not None and not weights.all():
        rows = np.flatnonzero(weights)
        X, labels, weights = None if X is None else X[rows], labels[rows], weights[rows]
        costs = None if costs is None else costs[rows]

    array, codes = code_labels(labels, listed, pos_label)
    classes = list(map(plain, array))
    if metric.is_ordered and metric.levels is None and listed is None and len(classes) > max(100, len(labels) // 2):
        remedy = in_terms(python="use MetricRegressor", command="forecast the number with --cost")
        raise ValueError(f"y has {len(classes)} different values, so it looks continuous; make levels, or {remedy}.")
    metric = with_positive(metric, classes, np.bincount(codes, minlength=2)).for_target(target, classes)
    total = float(len(codes) if weights is None else weights.sum())
    levels = target.dtype.categories.tolist() if is_ordered_category(target) else None
    return Training(X, array, codes, weights, costs, rows, metric, n_given, total, levels, pos_label)


def with_positive(metric: Metric, classes: list[Any], counts: Array) -> Metric:
    """Return the metric with its positive class settled, so that no later rows can change it."""
    if not metric.is_binary or metric.pos_label is not None or len(classes) != 2:
        return metric
    return metric.with_pos_label(settled_positive(classes, counts, metric.is_symmetric))


def code_labels(
    labels: Array, listed: Array | None = None, pos_label: Any = None, limit: int = MAX_CLASSES
) -> tuple[Array, Ints]:
    """Return the sorted classes, which are those of the labels unless they are ``listed``, and each label's place."""
    codes, present = factorize(labels)
    classes = in_order(present if listed is None else factorize(listed)[1])
    if len(classes) < 2:
        raise ValueError(f"y holds one class only, {classes[0]!r}; a model needs two or more to tell apart.")
    if len(classes) > limit:
        raise ValueError(
            f"y has {len(classes):,} different labels, but this model takes at most {limit:,}; merge some, or check "
            "that y is no identifier. For a continuous y, use MetricRegressor."
        )
    if pos_label is not None and pos_label not in classes:
        raise unknown_pos_label(pos_label, classes)
    return np.array(classes, (labels if listed is None else listed).dtype), locate(present, classes, "classes")[codes]


def check_not_continuous(labels: Array) -> None:
    if labels.dtype.kind == "f" and (labels % 1).any():
        raise ValueError(
            f"Unknown label type: continuous. y holds {labels[np.argmax(labels % 1 != 0)]:g}; pass classes, "
            "use 'absolute' or 'squared' if these numbers are levels, or use MetricRegressor to forecast a number."
        )
