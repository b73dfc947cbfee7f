"""``Objective``."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._checks import Array, Floats, check_finite
from metricfit.boosting._targets import Target, target_for
from metricfit.estimators._training import check_target
from metricfit.games._losses import check_smoothing
from metricfit.metrics import PerOutput, get
from metricfit.metrics._lookup import MetricLike
from metricfit.metrics._ranking import RankingMetric


class Objective:
    """A metric as the objective and the evaluation function of ``lightgbm.train`` or ``xgboost.train``.

    The booster's own ``predict`` then gives raw scores; pass them to :meth:`predict` for labels. For a metric of two
    classes that is ``score > 0``. Set ``num_class`` to the number of classes, except for two classes and for
    ordinal metrics, which grow one tree a round. Weights of the data set are applied.

    Parameters
    ----------
    metric : str, callable or Metric
    smoothing : float, default=1.0
        From 0, the published loss, which boosts badly, to ``inf``, log loss.
    """

    def __init__(self, metric: MetricLike, *, smoothing: float = 1.0) -> None:
        self.metric, self.smoothing = get(metric), check_smoothing(smoothing)
        if isinstance(self.metric, PerOutput):
            raise ValueError("A booster has one target; make an Objective for each output.")
        self._target: Target | None = None
        self._seen: tuple[Array, Array] | None = None

    def __deepcopy__(self, memo: Any) -> "Objective":
        return self  # LightGBM copies its parameters, but the user's object must learn the classes

    def __call__(self, scores: Array, data: Any) -> tuple[Floats, Floats]:
        """Return the gradient and the Hessian."""
        labels, weights = _labels(data)
        if self._seen is None or not all(map(np.array_equal, self._seen, (labels, weights))):
            checked = check_target(self.metric, None, labels, weights if weights.size else None, None)
            self._target, self._seen = target_for(checked, self.smoothing), (labels, weights)
        assert self._target is not None
        rows, columns = self._target.data.rows, self._columns(scores)
        if len(rows) == len(labels):
            gradient, bends = self._target.derivatives(columns)
        else:
            gradient, bends = np.zeros((2, *columns.shape))
            gradient[rows], bends[rows] = self._target.derivatives(columns[rows])
        return gradient.reshape(scores.shape), bends.reshape(scores.shape)

    def _columns(self, scores: ArrayLike) -> Floats:
        if self._target is None:
            raise ValueError("This Objective has not been trained with yet, so it does not know the classes.")
        found = check_finite(scores, "scores")
        found, wanted = found.reshape(len(found), -1), self._target.n_outputs
        if found.shape[1] != wanted:
            remedy = "leave num_class out" if wanted == 1 else f"set num_class={wanted}, and predict raw scores"
            raise ValueError(
                f"The booster gives {found.shape[1]} score(s) a row, but {self.metric} needs {wanted}; {remedy}."
            )
        return found

    def predict(self, scores: ArrayLike) -> Array:
        """Return the labels for a booster's raw scores (``raw_score=True``, or ``output_margin=True``)."""
        columns = self._columns(scores)
        assert self._target is not None
        return self._target.plain.rule.decide(self._target.plain.apply(columns))

    def evaluate(self, scores: Array, data: Any) -> tuple[Any, ...]:
        """Return the metric, as LightGBM's ``feval`` or XGBoost's ``custom_metric`` (set its ``maximize`` too)."""
        labels, weights = _labels(data)
        predicted = self._columns(scores)[:, 0] if isinstance(self.metric, RankingMetric) else self.predict(scores)
        assert self._target is not None
        metric = self.metric if isinstance(self.metric, RankingMetric) else self._target.data.metric
        value = metric(labels, predicted, weights if weights.size else None)
        # XGBoost parses the name, in which it takes several signs for separators.
        name = str(self.metric) if str(self.metric).isidentifier() else "metric"
        return (name, value) if hasattr(data, "num_row") else (name, value, metric.greater_is_better)


def _labels(data: Any) -> tuple[Array, Array]:
    if not hasattr(data, "get_label"):
        raise TypeError(
            "An Objective is for lightgbm.train and xgboost.train; with scikit-learn, use BoostedMetricClassifier."
        )
    weights = data.get_weight()
    return np.asarray(data.get_label()), np.empty(0) if weights is None else np.asarray(weights)
