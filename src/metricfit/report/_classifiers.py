"""The classifiers that ``metricfit fit`` and the public ``compare`` share: built by name, and made contenders."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from metricfit._checks import Ints
from metricfit.estimators.auto._classifier import AutoMetricClassifier
from metricfit.estimators.boosted._classifier import BoostedMetricClassifier
from metricfit.estimators.classifier._classifier import MetricClassifier
from metricfit.estimators.classifier._search import MetricClassifierCV
from metricfit.metrics import get
from metricfit.metrics._shares import for_share
from metricfit.report._cases import Cases
from metricfit.report._goal import Answers, Goal
from metricfit.report._validation import Answerer, Contender, Dataset

KINDS = ("linear", "rbf", "poly", "boosted", "auto")


def is_small(shape: tuple[int, ...], counts: Ints, kernel: str) -> bool:
    """Whether a search would take seconds, and two classes have rows enough for it to mean anything."""
    n_weights = (shape[1] + 1) * (1 if len(counts) == 2 else len(counts))
    quick = shape[0] * n_weights <= 500_000 if kernel == "linear" else shape[0] <= 1500
    return bool(quick and n_weights <= 700 and np.sort(counts)[-2] >= 10)


def new_model(kind: str, search: bool, **candidates: list[float]) -> Any:
    """Return a model that tries the listed values of C, smoothing or gamma, or without ``search`` takes the first."""
    if kind == "auto":
        return AutoMetricClassifier()
    if kind == "boosted":
        return BoostedMetricClassifier().set_params(**candidates)
    shared: dict[str, Any] = {"kernel": kind, "coef0": float(kind == "poly")}
    if search:
        return MetricClassifierCV(**shared).set_params(**{f"{name}s": values for name, values in candidates.items()})
    return MetricClassifier(**shared).set_params(**{name: values[0] for name, values in candidates.items()})


def logistic_regression(C: float = 1.0, max_iter: int = 2000, **options: Any) -> LogisticRegression:
    """scikit-learn 1.10 replaces ``C`` by its inverse, ``alpha``."""
    model = LogisticRegression(max_iter=max_iter, **options)
    return model.set_params(**({"alpha": 1 / C} if hasattr(model, "alpha") else {"C": C}))


def fit_model(model: Any, X: Any, cases: Cases, **more: Any) -> Any:
    """Fit a model. The folds by which it chooses settings or a threshold keep to the groups and times of the rows."""
    if cases.times is None:
        return model.fit(X, cases.y, cases.weights, costs=cases.costs, groups=cases.groups, **more)
    cv = model.cv
    folds = cases.folds(cv if isinstance(cv, int) else 5, 0)
    if not folds and isinstance(cv, int):
        raise ValueError("There are too few times to choose settings by; fit a linear model with --no-search.")
    model.set_params(cv=folds or cv).fit(X, cases.y, cases.weights, costs=cases.costs, groups=cases.groups, **more)
    return model.set_params(cv=cv)


def deciding(
    model: Any, goal: Goal, scores: bool = True, see: Callable[[Any, Dataset, Dataset], None] | None = None
) -> Contender:
    """Return the contender of one of this package's classifiers, which decides for the metric.

    ``see`` is shown each fold's model, its training rows and the rows that it answers.
    """

    def features(rows: Dataset) -> Any:
        return rows.frame if isinstance(model, AutoMetricClassifier) else rows.matrix

    def learn(rows: Dataset) -> Answerer:
        twin = clone(model).set_params(metric=for_share(get(model.metric), rows.share))
        groups = {} if rows.cases.sensitive is None else {"sensitive_features": rows.cases.sensitive}
        fit_model(twin, features(rows), rows.cases, **groups)

        def answer(new: Dataset) -> Answers:
            if see:
                see(twin, rows, new)
            return goal.answers(twin, features(new), new.cases.costs, new.cases.sensitive, scores)

        return answer

    return learn


def likeliest(model: Any, goal: Goal) -> Contender:
    """Return the contender of a model that knows nothing of the metric, and takes the likeliest class.

    Where the actions have their own names, it takes the one that suits that class.
    """
    actions = goal.classes
    if goal.own_actions:
        actions = np.array(goal.actions, dtype=object)[goal.costs_of(goal.classes.tolist(), None)[0].argmin(axis=1)]

    def learn(rows: Dataset) -> Answerer:
        cases = replace(rows.cases, y=np.searchsorted(goal.classes, rows.cases.y), costs=None)
        if hasattr(model, "metric"):
            twin = fit_model(clone(model), rows.matrix, cases)
        else:
            twin = clone(model).fit(rows.matrix, cases.y, cases.weights)

        def answer(new: Dataset) -> Answers:
            probabilities = np.zeros((len(new.cases), len(goal.classes)))
            probabilities[:, twin.classes_] = twin.predict_proba(new.matrix)
            scores = probabilities[:, [goal.positive]] if len(goal.classes) == 2 else None
            return Answers(actions[probabilities.argmax(axis=1)], scores, probabilities)

        return answer

    return learn
