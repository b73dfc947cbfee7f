"""What every classifier does once it has scores."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from metricfit._checks import Array, Floats, check_count
from metricfit._warnings import warn
from metricfit.decisions._joint import JointDecision, LabelScores
from metricfit.estimators._outputs import side_by_side
from metricfit.learning._scoring import Judge
from metricfit.metrics import Metric, get
from metricfit.metrics._labels import positive_sign
from metricfit.model._rules import Decision, LargestRule
from metricfit.problems import family


def _own_metric(model: "Predictor") -> Metric | None:
    try:
        return model._metric if hasattr(model, "_metric") else get(model.metric)
    except (TypeError, ValueError):  # fit explains what is wrong with the metric
        return None


def _ranks(model: "Predictor") -> bool:
    if (metric := _own_metric(model)) is None or metric.n_top(1) is None:
        raise AttributeError("predict_top is for metrics such as 'precision@50'.")
    return True


def _gives_probabilities(model: "Predictor") -> bool:
    if hasattr(model, "estimators_"):
        return all(hasattr(one, "predict_proba") for one in model.estimators_)
    if (metric := _own_metric(model)) and not (metric.per_output() or family(metric).gives_probabilities):
        raise AttributeError("The scores of this metric do not estimate probabilities; use decision_function.")
    if isinstance(getattr(model, "_rule", None), LargestRule) and not hasattr(model, "_calibration"):
        raise AttributeError("The scores of this model do not estimate probabilities; use decision_function.")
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
    _rule: Decision
    estimators_: list[Self]
    _joint: JointDecision | None = None

    def _scores(self, X: Any) -> Floats:
        raise NotImplementedError

    def _is_smoothed(self) -> bool:
        raise NotImplementedError

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return the model's scores.

        Under a cost other than zero-one, the largest score need not be the best action; use ``predict``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in the form that ``fit`` took.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes there is one score a row, and above 0 means ``classes_[1]``. With several outputs, their
            scores stand side by side.
        """
        if hasattr(self, "estimators_"):
            return self._scores_of_outputs(X)
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else self._rule.action_scores(scores)

    @property
    def _judge(self) -> Judge:
        return Judge(self._metric, self.classes_, self._rule)

    def predict(self, X: ArrayLike, costs: ArrayLike | None = None) -> Array:
        """Return each row's label, or an extra action of the metric such as abstaining.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in the form that ``fit`` took.
        costs : array-like of shape (n_samples, n_classes, n_actions), optional
            A table of costs for each row, as in ``fit``. Without it, a model that was fitted on such costs decides by
            their mean.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The best action for the metric, which need not be the likeliest class.
        """
        if hasattr(self, "estimators_"):
            return self._predict_outputs(X, costs)
        scores = self._scores(X)
        return self._judge.predict(scores, costs)

    @available_if(_ranks)
    def predict_top(self, X: ArrayLike, k: int | None = None) -> Array:
        """Give the positive label to the k best of these rows.

        This method exists for metrics such as ``"precision@50"``. ``predict`` keeps the threshold from training
        instead, so that no row's answer depends on another.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in the form that ``fit`` took.
        k : int, optional
            By default, as many as the metric names.

        Returns
        -------
        ndarray of shape (n_samples,)
            Each row's label.
        """
        scores = self._scores(X)
        size = int(self._metric.n_top(len(scores)) or 0) if k is None else check_count(k, "k")
        chosen = np.zeros(len(scores), np.intp)
        chosen[np.argsort(-self._judge.for_positive(scores), kind="stable")[:size]] = 1
        return self.classes_[:: positive_sign(self._metric.pos_label, self.classes_)][chosen]

    @available_if(_gives_probabilities)
    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return an estimate of the class probabilities.

        This method exists only if the model is smoothed and its metric trains scores that estimate probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in the form that ``fit`` took.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``.
        """
        if hasattr(self, "estimators_"):
            return side_by_side([one.predict_proba(X) for one in self.estimators_])
        scores = self._scores(X)
        if self._rule.temperature == 0:
            raise ValueError("The model was fitted with smoothing=0; fit it again to get probabilities.")
        return self._rule.predict_proba(scores)

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, costs: ArrayLike | None = None
    ) -> float:
        """Return the model's own metric on the given rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in the form that ``fit`` took.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true labels.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many rows.
        costs : array-like of shape (n_samples, n_classes, n_actions), optional
            A table of costs for each row. The result is then minus the mean cost.

        Returns
        -------
        float
            Greater is always better, so a cost or an error is negated. Constraints play no part.
        """
        if hasattr(self, "estimators_"):
            return self._score_outputs(X, y, sample_weight, costs)
        scores = self._scores(X)
        self._warn_if_unpriced(costs)
        return self._judge.value(scores, y, sample_weight, costs)

    def _scores_of_outputs(self, X: Any, *more: Any) -> Any:
        """Join the outputs' answers. Here and below, ``more`` are the arguments that a subclass adds."""
        scores = side_by_side([one.decision_function(X, *more) for one in self.estimators_])
        return scores if self._joint is None else self._joint.apply(scores)

    def _predict_outputs(self, X: Any, costs: Any, *more: Any) -> Array:
        if self._joint is None:
            return side_by_side([one.predict(X, costs, *more) for one in self.estimators_])
        if costs is not None:
            raise ValueError(f"costs do not apply to a model of {str(self._metric)!r}; leave them out.")
        called = (self._scores_of_outputs(X, *more) > 0).astype(np.intp)
        return side_by_side([classes[column] for classes, column in zip(self.classes_, called.T, strict=True)])

    def _score_outputs(self, X: Any, y: Any, sample_weight: Any, costs: Any, *more: Any) -> float:
        outputs = self._metric.per_output()
        if (whole := outputs.whole) is not None:
            judged = self._scores_of_outputs(X, *more) if whole.takes_scores else self._predict_outputs(X, costs, *more)
            return whole.sign * whole(y, judged, sample_weight)
        pairs = zip(self.estimators_, outputs.columns(y, "y"), strict=True)
        values = [one.score(X, column, sample_weight, costs, *more) for one, column in pairs]
        return float(np.average(values, weights=outputs.weights))

    def _held_out_scores(self) -> LabelScores | None:
        """Return a two-class model's scores of rows that it was not trained on, if it keeps any."""
        return None

    def _warn_if_unpriced(self, costs: ArrayLike | None) -> None:
        if costs is None and getattr(self._rule, "per_row", False):
            warn(
                "The model was fitted with costs for each row, but is scored without them, so by their mean table; "
                "pass costs to score. In a search, turn on metadata routing and call set_score_request(costs=True)."
            )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_metric")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = isinstance(kernel := getattr(self, "kernel", ""), str) and kernel == "precomputed"
        if metric := _own_metric(self):
            tags.classifier_tags.multi_class = not metric.for_classes(3).is_binary
            tags.classifier_tags.multi_label = metric.takes_label_matrix
        return tags
