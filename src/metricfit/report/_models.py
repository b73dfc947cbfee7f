"""The kinds of model that ``metricfit fit`` and ``compare`` build by name."""

from typing import Any

import numpy as np

from metricfit._checks import Ints
from metricfit.estimators.auto._classifier import AutoMetricClassifier
from metricfit.estimators.boosted._classifier import BoostedMetricClassifier
from metricfit.estimators.classifier._classifier import MetricClassifier
from metricfit.estimators.classifier._search import MetricClassifierCV
from metricfit.report._cases import Cases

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


def fit_model(model: Any, X: Any, cases: Cases, **more: Any) -> Any:
    """Fit a model. The folds by which it chooses settings or a threshold keep to the groups and times of the rows."""
    if cases.are_exchangeable:
        return model.fit(X, cases.y, cases.weights, costs=cases.costs, **more)
    cv = model.cv
    folds = cases.folds(cv if isinstance(cv, int) else 5, model.random_state)
    if not folds and isinstance(cv, int):
        raise ValueError(
            "There are too few groups or times to choose settings by; fit a linear model with --no-search."
        )
    model.set_params(cv=folds or cv).fit(X, cases.y, cases.weights, costs=cases.costs, **more)
    return model.set_params(cv=cv)
