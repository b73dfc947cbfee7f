"""Absolute and squared error on the twelve ordinal sets, beside ``mord``.

Both sides are tuned on the same five folds of the first split's training rows, over the same five penalties, and then
fitted on ten splits. Figures are test errors; the last row is their mean.
"""

import mord
import numpy as np
from _common import header, load, names, paired, row, split
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from threadpoolctl import threadpool_limits

from metricfit import MetricClassifierCV, metrics
from metricfit.estimators.classifier._search import LINEAR_CS

FOLDS = KFold(5, shuffle=True, random_state=0)


class Recoded:
    """``mord`` needs every level from the least to the greatest among its training rows."""

    def fit(self, X, y):
        self.levels_, codes = np.unique(y, return_inverse=True)
        return super().fit(X, codes)

    def predict(self, X):
        return self.levels_[super().predict(X)]


class AllThreshold(Recoded, mord.LogisticAT):
    pass


class SquaredError(Recoded, mord.LogisticSE):
    pass


def main():
    for metric, peer in ((metrics.get("absolute"), AllThreshold()), (metrics.get("squared"), SquaredError())):
        header(metric, "mord", "metricfit", "difference", "chosen")
        results = []
        for name in names("ordinal"):
            parts = [split(*load("ordinal", name), seed) for seed in range(10)]
            grid = {"alpha": 1 / np.array(LINEAR_CS)}
            searches = GridSearchCV(peer, grid, scoring=metric.scorer, cv=FOLDS), MetricClassifierCV(metric, cv=FOLDS)
            models = [search.fit(parts[0][0], parts[0][2]).best_estimator_ for search in searches]
            results.append(
                np.array([[metric(p[3], clone(m).fit(p[0], p[2]).predict(p[1])) for p in parts] for m in models])
            )
            show(
                name, results[-1], "C {C:g}, smoothing {smoothing:g}, {ordinal_form}".format(**searches[1].best_params_)
            )
        show("mean", np.mean(results, axis=0), "")


def show(name, errors, chosen):
    row(name, *errors.mean(axis=1), paired(errors[1] - errors[0]), chosen)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
