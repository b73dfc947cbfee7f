"""``Objective``."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from metricfit import pickled
from metricfit._checks import Array, Floats, Ints, check_finite
from metricfit.estimators.boosted._outcome_objective import OutcomeObjective
from metricfit.games._losses import check_smoothing
from metricfit.learning._training import check_target
from metricfit.learning.trees._target import Head, Target
from metricfit.metrics import Metric, get
from metricfit.metrics._lookup import MetricLike
from metricfit.storage._codec import decode, encode
from metricfit.storage._records import Record
from metricfit.storage.migrations._versions import FORMAT_VERSION, migrate


class _DataSet(NamedTuple):
    """A data set that is being trained on. Only its ``rows`` have any weight."""

    labels: Array
    weights: Array
    rows: Ints
    target: Target


class Objective:
    """A metric as the objective and the evaluation function of ``lightgbm.train`` or ``xgboost.train``.

    The booster's own ``predict`` then gives raw scores; pass them to :meth:`predict` for labels. For accuracy, and for
    a metric of the binary confusion matrix, ``score > 0`` means the positive class. Under a table of costs this object
    keeps the starting score, so pickle it beside the booster. Set ``num_class`` to the number of classes, except for
    two classes and for ordinal metrics, which grow one tree a round. Weights of the data set are applied.

    With a :class:`~metricfit.metrics.DecisionCost` or ``"pinball@0.9"``, the labels are numeric outcomes, and
    :meth:`predict` gives actions. A cost that is not convex in the action also takes ``num_class=2``, which grows a
    second tree a round for the outcome's spread.

    Parameters
    ----------
    metric : str, callable or Metric
    smoothing : float, default=1.0
        From 0, the published loss, which boosts badly, to ``inf``, log loss.

    Examples
    --------
    >>> import lightgbm
    >>> import numpy as np
    >>> X = np.arange(100.0)[:, None]
    >>> objective = Objective("f1")
    >>> booster = lightgbm.train({"objective": objective, "verbosity": -1}, lightgbm.Dataset(X, X[:, 0] >= 70), 10)
    >>> objective.predict(booster.predict([[10.0], [90.0]])).astype(int).tolist()
    [0, 1]

    References
    ----------
    Friedman, `"Greedy Function Approximation: A Gradient Boosting Machine" <https://doi.org/10.1214/aos/1013203451>`__
    (Annals of Statistics, 2001).

    Fathony and Kolter, `"AP-Perf: Incorporating Generic Performance Metrics in Differentiable Learning"
    <https://arxiv.org/abs/1912.00965>`__ (AISTATS 2020).
    """

    __module__ = "metricfit.boosting"

    def __init__(self, metric: MetricLike, *, smoothing: float = 1.0) -> None:
        self.metric = get(metric)
        self.smoothing = check_smoothing(smoothing)
        if self.metric.per_output():
            raise ValueError("A booster has one target; make an Objective for each output.")
        self._head: Head | None = None
        self._start: Floats | None = None
        self._bound_metric: Metric = self.metric
        self._data_sets: WeakKeyDictionary[Any, _DataSet] = WeakKeyDictionary()
        cost: Any = self.metric
        self._outcomes = OutcomeObjective(cost, self.smoothing) if cost.takes_outcomes else None

    def __deepcopy__(self, memo: Any) -> "Objective":
        return self  # LightGBM copies its parameters, but the user's object must learn the classes

    def __getstate__(self) -> Record:
        learnt = {"head": self._head, "start": self._start, "metric": self._bound_metric}
        record = encode(learnt if self._outcomes is None else self._outcomes.learnt())
        return {"metric": self.metric, "smoothing": self.smoothing, "$record": record, "$version": FORMAT_VERSION}

    def __setstate__(self, state: Record) -> None:
        state = state if "$version" in state else pickled.released_objective(state)
        Objective.__init__(self, state["metric"], smoothing=state["smoothing"])
        record = migrate(state["$record"], state["$version"])
        if self._outcomes is not None:
            self._outcomes.restore(record)
        else:
            self._head = decode(Head | None, record["head"])
            self._start, self._bound_metric = record["start"], record["metric"]

    def __call__(self, scores: Array, data: Any) -> tuple[Floats, Floats]:
        """Return the derivatives of the loss, as the library asks for them in each round.

        Parameters
        ----------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            The booster's raw scores.
        data : lightgbm.Dataset or xgboost.DMatrix
            The rows that were scored.

        Returns
        -------
        gradient, hessian : ndarray
            Both are shaped like ``scores``.
        """
        if self._outcomes is not None:
            gradient, hessian = self._outcomes.derivatives(_as_columns(scores), data, *_labels(data))
            return gradient.reshape(scores.shape), hessian.reshape(scores.shape)
        is_first_round = bool(np.ptp(scores) == 0)
        labels, _, rows, target = self._data_set(data, is_first_round)
        columns = self._columns(scores, target.n_outputs)
        if is_first_round and target.takes_start and not self.metric.is_zero_one:  # accuracy is decided on raw scores
            self._start = target.best_start() - columns[0]
        if self._start is not None and len(self._start) == target.n_outputs:
            target.start = self._start
        if len(rows) == len(labels):
            gradient, hessian = target.derivatives(columns)
        else:
            gradient, hessian = np.zeros((2, *columns.shape))
            gradient[rows], hessian[rows] = target.derivatives(columns[rows])
        self._head = target.aim()
        return gradient.reshape(scores.shape), hessian.reshape(scores.shape)

    def _data_set(self, data: Any, is_first_round: bool) -> _DataSet:
        """Each data set has a state of its own, since cross-validation takes turns with several."""
        labels, weights = _labels(data)
        known = self._data_sets.get(data)
        if known is None or is_first_round or not all(map(np.array_equal, known[:2], (labels, weights))):
            checked = check_target(self.metric, None, labels, weights if weights.size else None, None)
            known = self._data_sets[data] = _DataSet(labels, weights, checked.rows, Target(checked, self.smoothing))
            known.target.sign = 1  # a native score rises towards the positive class
            self._bound_metric = checked.metric
        return known

    def _columns(self, scores: ArrayLike, wanted: int) -> Floats:
        columns = _as_columns(scores)
        if columns.shape[1] != wanted:
            remedy = "leave num_class out" if wanted == 1 else f"set num_class={wanted}, and predict raw scores"
            raise ValueError(
                f"The booster gives {columns.shape[1]} score(s) a row, but {self.metric} needs {wanted}; {remedy}."
            )
        return columns

    def set_context(self, data: Any, context: Any) -> None:
        """Give a data set the outside columns that a ``DecisionCost`` names.

        Parameters
        ----------
        data : lightgbm.Dataset or xgboost.DMatrix
            One that will be trained or evaluated on.
        context : DataFrame or dict
            The columns, row for row. The trees do not see them, so make them features too.
        """
        self._needing_context().contexts[data] = context

    def _needing_context(self) -> OutcomeObjective:
        if self._outcomes is None or not self._outcomes.cost.columns:
            raise ValueError(f"context has no effect, since {self.metric} names no outside column.")
        return self._outcomes

    def predict(self, scores: ArrayLike, context: Any = None) -> Array:
        """Return the labels, or the actions, for a booster's raw scores.

        Parameters
        ----------
        scores : array-like of shape (n_samples,) or (n_samples, n_scores)
            What the booster predicts with ``raw_score=True``, or ``output_margin=True``.
        context : DataFrame or dict, optional
            The outside columns that a ``DecisionCost`` names.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        if outcomes := self._outcomes if context is None else self._needing_context():
            columns = _as_columns(scores)
            return outcomes.actions(columns, outcomes.cost.read_context(context, len(columns)))
        if self._head is None:
            raise ValueError("This Objective has not been trained with yet, so it does not know the classes.")
        return self._head.rule.predict(self._head.apply(self._columns(scores, self._head.coef.shape[1])))

    def evaluate(self, scores: Array, data: Any) -> tuple[Any, ...]:
        """Return the metric, as LightGBM's ``feval`` or XGBoost's ``custom_metric`` (set its ``maximize`` too).

        Parameters
        ----------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            The booster's raw scores.
        data : lightgbm.Dataset or xgboost.DMatrix
            The rows that were scored.

        Returns
        -------
        tuple
            The metric's name and value and, for LightGBM, whether greater is better.
        """
        labels, weights = _labels(data)
        metric = self._bound_metric
        outside = {}
        if self._outcomes is not None:
            outside["context"] = self._outcomes.context(data, len(labels))
            judged = self._outcomes.actions(_as_columns(scores), outside["context"])
        elif metric.takes_probabilities and self._head is not None:
            columns = self._head.apply(self._columns(scores, self._head.coef.shape[1]))
            judged = metric.from_scores(columns[:, 0] if columns.shape[1] == 1 else columns)
        else:
            judged = self._columns(scores, 1)[:, 0] if metric.takes_scores else self.predict(scores)
        value = metric(labels, judged, weights if weights.size else None, **outside)
        # XGBoost parses the name, in which it takes several signs for separators.
        name = str(self.metric) if str(self.metric).isidentifier() else "metric"
        return (name, value) if hasattr(data, "num_row") else (name, value, metric.greater_is_better)


def _as_columns(scores: ArrayLike) -> Floats:
    columns = check_finite(scores, "scores")
    return columns.reshape(len(columns), -1)


def _labels(data: Any) -> tuple[Array, Array]:
    if not hasattr(data, "get_label"):
        raise TypeError(
            "An Objective is for lightgbm.train and xgboost.train; with scikit-learn, use BoostedMetricClassifier."
        )
    weights = data.get_weight()
    return np.asarray(data.get_label()), np.empty(0) if weights is None else np.asarray(weights)
