"""A metric as a scorer of scikit-learn, which judges a model by the classes that it was fitted with."""

from typing import Any

import numpy as np
from sklearn.metrics._scorer import _Scorer
from sklearn.utils._response import _get_response_values
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from metricfit._checks import Array, check_aligned
from metricfit.metrics._labels import as_labels, factorize, in_order, is_matrix, is_ordered_category, positive_sign


class MetricScorer(_Scorer):
    """With metadata routing on, it asks for weights, groups and outside columns, and hands on what the model takes.

    It derives from the class that ``make_scorer`` returns, since ``TunedThresholdClassifierCV`` takes no other.
    """

    def __init__(self, metric: Any) -> None:
        of_scores = "predict_proba" if metric.takes_probabilities else ("decision_function", "predict_proba")
        super().__init__(metric.merit_of, 1, {}, of_scores if metric.takes_scores else "predict")
        self.metric = metric
        self._metadata_request = MetadataRequest(owner="MetricScorer")
        for name in ("sample_weight", "sensitive_features", *["context"] * bool(metric.columns)):
            self._metadata_request.score.add_request(param=name, alias=True)

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, **routed: Any) -> float:
        return self._score(None, estimator, X, y, sample_weight, **routed)

    def _score(self, caller: Any, estimator: Any, X: Any, y: Any, sample_weight: Any = None, **routed: Any) -> float:
        check_aligned(X, y=y, sample_weight=sample_weight, **routed)
        metric = _as_fitted(self.metric, estimator, y)
        routed = {name: values for name, values in routed.items() if values is not None}
        if self.metric.takes_scores:
            answers = _get_response_values(estimator, X, self._response_method)[0]
            if str(metric) == "roc_auc_ovr" and not _are_probabilities(answers):
                answers = metric.from_scores(answers)
            if np.ndim(answers) == 1 and metric.is_binary:
                answers = answers * positive_sign(metric.pos_label, estimator.classes_)
        else:
            wanted = get_routing_for_object(estimator).consumes("predict", routed) if routed else ()
            answers = estimator.predict(X, **{name: routed[name] for name in wanted})
        if metric.columns:
            routed.setdefault("context", X)
        return metric.merit_of(y, answers, sample_weight, **routed)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.metric, "scorer"), {"_metadata_request": self._metadata_request}

    def __repr__(self) -> str:
        return f"scorer({self.metric})"


def _are_probabilities(columns: Array) -> bool:
    return bool(columns.ndim == 1 or (columns.min() >= 0 and np.allclose(columns.sum(axis=1), 1)))


def _as_fitted(metric: Any, estimator: Any, y: Any) -> Any:
    """Fill in what the metric leaves open from the model, since the rows of a fold may lack a class."""
    model = estimator
    while hasattr(model, "steps") or hasattr(model, "best_estimator_"):
        model = model.steps[-1][1] if hasattr(model, "steps") else model.best_estimator_
    if (outputs := metric.per_output()) is not None and hasattr(model, "estimators_"):
        parts = zip(outputs.metrics, model.estimators_, outputs.split(y, "y"), strict=True)
        return outputs.with_metrics([_as_fitted(*part) for part in parts])
    classes = getattr(estimator, "classes_", None)
    if not isinstance(classes, np.ndarray) or classes.ndim != 1 or metric.takes_outcomes or is_matrix(y):
        return metric
    metric, own = metric.for_classes(len(classes)), getattr(model, "_metric", None)
    if metric.is_binary and metric.pos_label is None and len(classes) == 2:
        # A symmetric metric never had to settle which class is positive.
        settled = getattr(model, "pos_label", None) if own is None or own.is_symmetric else own.pos_label
        if settled is None:
            settled = metric.positive(as_labels(y, "y"), classes.tolist())
        return metric.with_pos_label(settled)
    if metric.is_ordered and metric.levels is None:
        return _with_levels(metric, getattr(own, "levels", None), classes, y)
    return metric.for_target(y, classes.tolist()) if metric.takes_probabilities else metric


def _with_levels(metric: Any, levels: Any, classes: Array, y: Any) -> Any:
    if levels is not None:
        return metric.with_levels(levels)
    if metric.is_cost or is_ordered_category(y):
        return metric
    labels = in_order([*classes.tolist(), *factorize(as_labels(y, "y"))[1]])
    return metric.for_target(y, labels).with_levels(labels)
