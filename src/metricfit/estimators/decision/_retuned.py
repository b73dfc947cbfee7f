"""A new decision on the scores of one of this package's classifiers: what ``metricfit retune`` saves."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from metricfit._checks import Floats
from metricfit.estimators._convergence import draw_seed
from metricfit.estimators._deciding import DecidingClassifier
from metricfit.estimators._records import restore_parameters
from metricfit.learning._folds import held_out_rows, make_folds
from metricfit.learning._held_out import HeldOut
from metricfit.learning._training import check_target
from metricfit.metrics._lookup import MetricLike, dump_metric
from metricfit.storage._records import Record, check_arrays, field


def raw_scores(classifier: Any, X: Any) -> Floats:
    scores = classifier.decision_function(X)
    return scores.reshape(len(scores), -1)


def settled(classifier: Any) -> Any:
    """Return an unfitted copy with the settings that a search chose, so that its scores are of the same kind."""
    return clone(getattr(classifier, "best_estimator_", classifier))


class ScoreScale:
    """The mean and the spread of a fitted classifier's scores on its training rows.

    Fits on different rows differ in their threshold and their scale. Matching these moments lets the held-out scores
    of one fit stand for those of another.
    """

    __module__ = "metricfit.pickled"

    def __init__(self, classifier: Any, X: Any) -> None:
        self.classifier = classifier
        scores = raw_scores(classifier, X)
        self.mean = scores.mean(axis=0)
        self.spread = float((scores - self.mean).std()) or 1.0

    def scores_like(self, other: "ScoreScale", X: Any) -> Floats:
        """Return this fit's scores on the scale of another, which may know more classes."""
        standard = (raw_scores(self.classifier, X) - self.mean) / self.spread
        if len(self.mean) == len(other.mean):
            return other.mean + other.spread * standard
        if standard.shape[1] == 1:
            standard = np.hstack([-standard, standard])
        seen = np.searchsorted(other.classifier.classes_, self.classifier.classes_)
        known = other.mean[seen] + other.spread * standard
        scores = np.repeat(known.min(axis=1, keepdims=True), len(other.mean), axis=1)
        scores[:, seen] = known
        return scores


class RetunedClassifier(DecidingClassifier):
    """A classifier that is trained on one metric, and decides for another on its held-out scores.

    Unlike ``MetricDecision``, it keeps one model, fitted on all rows, which a model file can hold.
    """

    __module__ = "metricfit.pickled"

    def __init__(
        self,
        classifier: Any,
        metric: MetricLike = "accuracy",
        *,
        cv: Any = 5,
        pos_label: Any = None,
        confidence: float | None = None,
        random_state: int | None = None,
    ) -> None:
        self.classifier = classifier
        self.metric = metric
        self.cv = cv
        self.pos_label = pos_label
        self.confidence = confidence
        self.random_state = random_state

    @classmethod
    def around(cls, classifier: Any, held_out: HeldOut, pos_label: Any) -> Self:
        """Wrap a fitted classifier and its held-out scores, ready for ``retune``."""
        model = cls(classifier, classifier._metric, pos_label=pos_label, confidence=classifier.confidence)
        model._keep(classifier)
        model._held_out = held_out
        model._class_ratios = None
        model._metric = classifier._metric
        model.classes_ = classifier.classes_
        return model

    def _keep(self, classifier: Any) -> None:
        self.classifier_ = classifier
        self.n_features_in_ = classifier.n_features_in_

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        sensitive_features: Any = None,
    ) -> Self:
        metric = self._checked_metric(sensitive_features)
        data = check_target(metric, X, y, sample_weight, costs, pos_label=self.pos_label)
        folds = make_folds(self.cv, data, X, y, None, draw_seed(self))
        whole = ScoreScale(clone(self.classifier).fit(data.X, data.labels, data.weights), data.X)
        scores = []
        for train, test in folds:
            own = data.targets(train)
            twin = settled(whole.classifier).fit(data.X[train], own.labels, own.weights)
            scores.append(ScoreScale(twin, data.X[train]).scores_like(whole, data.X[test]))
        rows, places = held_out_rows(data, folds, once=True)
        self._keep(whole.classifier)
        self._decide(HeldOut.of(np.vstack(scores)[places], data, rows.rows, y, sensitive_features))
        return self

    def _raw_scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        return raw_scores(self.classifier_, X)

    def to_record(self) -> Record:
        """Return all but the inner classifier."""
        parameters = {"metric": dump_metric(self.metric), "pos_label": self.pos_label, "confidence": self.confidence}
        return {"parameters": parameters, **self._decision_record()}

    @classmethod
    def from_record(cls, record: Record, classifier: Any) -> Self:
        model = cls(classifier, **restore_parameters(field(record, "parameters", dict)))
        model._restore_decision(record)
        shapes = [(one.n_features_in_, len(one.classes_)) for one in (model, classifier)]
        check_arrays(sound=shapes[0] == shapes[1])
        model._keep(classifier)
        return model
