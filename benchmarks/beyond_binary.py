"""Weighted kappa, macro-F1, AUC and precision at k, beside the plain rivals, on ten splits.

Linear models are tuned once, by the metric, on the same folds of the first split and over the same penalties.
"""

import sys
import warnings

import numpy as np
from _common import BINARY, header, load, logistic_grid, names, paired, row, split
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from threadpoolctl import threadpool_limits

from metricfit import MetricClassifierCV, metrics
from metricfit.boosting import BoostedMetricClassifier
from metricfit.estimators.classifier._search import LINEAR_CS
from metricfit.metrics._multiclass import disagreement, moments

FOLDS, THREE = KFold(5, shuffle=True, random_state=0), KFold(3, shuffle=True, random_state=0)
IMBALANCED = ["glass", "redwine", "ecoli", "pageblocks", "vertebral", "sat"]


class CutPoints(ClassifierMixin, BaseEstimator):
    """Regression, with cut points moved one at a time to raise kappa on its own or on held-out predictions."""

    def __init__(self, regressor, cv=None):
        self.regressor, self.cv = regressor, cv

    def fit(self, X, y):
        self.classes_, codes = np.unique(y, return_inverse=True)
        self.regressor_ = clone(self.regressor).fit(X, codes)
        scores = cross_val_predict(self.regressor, X, codes, cv=self.cv) if self.cv else self.regressor_.predict(X)
        self.cuts_ = np.quantile(scores, np.cumsum(np.bincount(codes))[:-1] / len(y))
        order, candidates = np.argsort(scores), np.quantile(scores, np.linspace(0, 1, 41))

        def loss(cuts):
            return disagreement(moments(codes[order], np.searchsorted(np.sort(cuts), scores[order]), None))

        for place in [*range(len(self.cuts_))] * 2:
            moved = (np.where(np.arange(len(self.cuts_)) == place, cut, self.cuts_) for cut in candidates)
            self.cuts_ = min([self.cuts_, *moved], key=loss)
        return self

    def predict(self, X):
        return self.classes_[np.searchsorted(np.sort(self.cuts_), self.regressor_.predict(X))]


def tuned(model, metric, grid=None):
    return GridSearchCV(model, grid or logistic_grid(LINEAR_CS), scoring=metric.scorer, cv=FOLDS)


def compare(metric, folder, sets, models):
    """Print each model's mean test metric, and the lead of the last over each of the others."""
    header(metric, *models, *(f"less {name}" for name in list(models)[:-1]))
    results = []
    for name in sets:
        parts, found = [split(*load(folder, name), seed) for seed in range(10)], []
        for model in models.values():
            if isinstance(model, GridSearchCV | MetricClassifierCV):
                model = model.fit(parts[0][0], parts[0][2]).best_estimator_
            found.append([metric.scorer(clone(model).fit(X, y), X_test, y_test) for X, X_test, y, y_test in parts])
        results.append(np.array(found))
        show(name, results[-1])
    show("mean", np.mean(results, axis=0))


def show(name, found):
    row(name, *found.mean(axis=1), *(paired(found[-1] - rival) for rival in found[:-1]))


def kappa():
    metric = metrics.get("qwk")
    regression = tuned(CutPoints(Ridge()), metric, {"regressor__alpha": 1 / np.array(LINEAR_CS)})
    rivals = {"log loss": tuned(LogisticRegression(max_iter=1000), metric), "regression": regression}
    compare(metric, "ordinal", names("ordinal"), rivals | {"metricfit": MetricClassifierCV(metric, cv=FOLDS)})


def boosted_kappa():
    metric, options = metrics.get("qwk"), {"verbosity": -1, "n_jobs": 1, "min_child_samples": 5}
    ours = BoostedMetricClassifier(metric, smoothing=1, n_estimators=100, cv=THREE, n_jobs=1)
    rivals = {"log loss": LGBMClassifier(**options), "regression": CutPoints(LGBMRegressor(**options), THREE)}
    compare(
        metric, "ordinal", names("ordinal"), rivals | {"metricfit": ours.set_params(params={"min_child_samples": 5})}
    )


def macro():
    metric = metrics.get("macro_f1")
    models = {
        "balanced": tuned(LogisticRegression(class_weight="balanced", max_iter=1000), metric),
        "offsets": MetricClassifierCV(metric, smoothings=[np.inf], cv=FOLDS),
        "metricfit": MetricClassifierCV(metric, cv=FOLDS),
    }
    compare(metric, "multiclass", IMBALANCED, models)


def ranking():
    for metric in map(metrics.get, ("roc_auc", "precision@5%")):
        rival = tuned(LogisticRegression(max_iter=1000), metric)
        compare(metric, "binary", BINARY, {"logistic": rival, "metricfit": MetricClassifierCV(metric, cv=FOLDS)})


if __name__ == "__main__":
    parts = kappa, boosted_kappa, macro, ranking
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")
        for part in [part for part in parts if part.__name__ in sys.argv] or parts:
            part()
