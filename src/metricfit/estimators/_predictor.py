"""What every classifier does once it has scores."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from metricfit._checks import Array, Floats, check_count, check_weights
from metricfit.decisions._rules import GameRule, Rule
from metricfit.estimators._outputs import side_by_side
from metricfit.metrics import ConfusionMetric, Metric, PerOutput, get
from metricfit.metrics._costs import CostMetric
from metricfit.metrics._labels import as_labels, positive_sign
from metricfit.metrics._multiclass import Macro
from metricfit.metrics._ranking import AtTop, RankingMetric
from metricfit.metrics._row_costs import arranged, check_costs, paid


def _own_metric(model: "Predictor") -> Metric | None:
    try:
        return model._metric if hasattr(model, "_metric") else get(model.metric)
    except (TypeError, ValueError):  # fit explains what is wrong with the metric
        return None


def _ranks(model: "Predictor") -> bool:
    if not isinstance(_own_metric(model), AtTop):
        raise AttributeError("predict_top is for metrics such as 'precision@50'.")
    return True


def _gives_probabilities(model: "Predictor") -> bool:
    if hasattr(model, "estimators_"):
        return all(hasattr(one, "predict_proba") for one in model.estimators_)
    if isinstance(_own_metric(model), Macro | RankingMetric):
        raise AttributeError("The scores of this metric do not estimate probabilities; use decision_function.")
    if not model._is_smoothed():
        raise AttributeError("predict_proba needs smoothing > 0: unsmoothed scores do not estimate probabilities.")
    return True


class Predictor(ClassifierMixin, BaseEstimator):
    """A subclass gives the scores of rows, and its fit sets ``classes_``, ``_metric`` and ``_rule``.

    On a target of several columns it sets ``estimators_`` instead, and each method here joins their answers.
    """

    metric: Any
    classes_: Array
    _metric: Metric
    _rule: Rule
    estimators_: list["Predictor"]

    def _scores(self, X: Any) -> Floats:
        raise NotImplementedError

    def _is_smoothed(self) -> bool:
        raise NotImplementedError

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return the scores: (n_samples,) for two classes, where above 0 means ``classes_[1]``, else one per class.

        Under a cost other than zero-one, the largest score need not be the best action; use ``predict``.
        """
        if hasattr(self, "estimators_"):
            return side_by_side([one.decision_function(X) for one in self.estimators_])
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _row_costs(self, costs: ArrayLike, n_samples: int) -> tuple[CostMetric, GameRule, Floats]:
        if not (isinstance(self._rule, GameRule) and isinstance(self._metric, CostMetric)):
            raise ValueError(f"costs do not apply to a model of {str(self._metric)!r}; pass them to fit as well.")
        return self._metric, self._rule, check_costs(costs, n_samples)

    def _decide(self, scores: Floats, costs: ArrayLike | None) -> Array:
        if costs is None:
            return self._rule.decide(scores)
        metric, rule, costs = self._row_costs(costs, len(scores))
        return rule.decide_each(scores, arranged(metric, costs, self.classes_.tolist(), rule.actions.tolist()))

    def predict(self, X: ArrayLike, costs: ArrayLike | None = None) -> Array:
        """Return each row's label, or an extra action of the metric such as abstaining.

        ``costs`` gives each row its own table, shaped as in ``fit``. Without it, a model that was fitted on such
        costs decides by their mean.
        """
        if hasattr(self, "estimators_"):
            return side_by_side([one.predict(X, costs) for one in self.estimators_])
        return self._decide(self._scores(X), costs)

    def _for_positive(self, scores: Floats) -> Floats:
        return scores[:, 0] * positive_sign(getattr(self._metric, "pos_label", None), self.classes_)

    @available_if(_ranks)
    def predict_top(self, X: ArrayLike, k: int | None = None) -> Array:
        """Give the positive label to the k best of these rows, by default as many as the metric names.

        ``predict`` keeps the threshold from training instead, so that no row's answer depends on another.
        """
        scores, metric = self._for_positive(self._scores(X)), self._metric
        assert isinstance(metric, AtTop)
        size = int(metric.n_top(len(scores))) if k is None else check_count(k, "k")
        chosen = np.zeros(len(scores), np.intp)
        chosen[np.argsort(-scores, kind="stable")[:size]] = 1
        return self.classes_[:: positive_sign(metric.pos_label, self.classes_)][chosen]

    @available_if(_gives_probabilities)
    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the adversary's estimate of the class probabilities, in the order of ``classes_``."""
        if hasattr(self, "estimators_"):
            return side_by_side([one.predict_proba(X) for one in self.estimators_])
        scores = self._scores(X)
        if self._rule.temperature == 0:
            raise ValueError("The model was fitted with smoothing=0; fit it again to get probabilities.")
        return self._rule.probabilities(scores)

    def _value(self, scores: Floats, y: Any, sample_weight: Any = None, costs: Any = None) -> float:
        """Return the model's own metric of rows with these scores, negated if lower is better."""
        if isinstance(self._metric, RankingMetric) and costs is None:
            return self._metric(y, self._for_positive(scores), sample_weight)
        predicted = self._decide(scores, costs)
        if costs is None:
            value = self._metric(y, predicted, sample_weight)
            return value if self._metric.greater_is_better else -value
        (metric, rule, costs), truth = self._row_costs(costs, len(scores)), as_labels(y, "y")
        if len(truth) != len(scores):
            raise ValueError(f"X has {len(scores)} rows and y has {len(truth)}; they must agree.")
        weights = None if sample_weight is None else check_weights(sample_weight, len(truth))
        return -float(np.average(paid(metric, costs, self.classes_, rule.actions, truth, predicted), weights=weights))

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, costs: ArrayLike | None = None
    ) -> float:
        """Return the model's own metric on the given rows, or their mean ``costs``, negated if lower is better."""
        if isinstance(metric := getattr(self, "_metric", None), PerOutput):
            pairs = zip(self.estimators_, metric.columns(y, "y"), strict=True)
            return float(
                np.average([one.score(X, own, sample_weight, costs) for one, own in pairs], weights=metric.weights)
            )
        return self._value(self._scores(X), y, sample_weight, costs)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_metric")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = isinstance(kernel := getattr(self, "kernel", ""), str) and kernel == "precomputed"
        metric = _own_metric(self)
        tags.classifier_tags.multi_class = not isinstance(metric, ConfusionMetric | RankingMetric)
        tags.classifier_tags.multi_label = isinstance(metric, Macro)
        return tags
