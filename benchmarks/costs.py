"""Mean test cost beside logistic regression with the cheapest action. Every model is tuned on each of ten splits.

The rival is scikit-learn's, tuned by the same cost on the same folds over the same values of C.
"""

import warnings

import numpy as np
from _common import header, load, logistic_grid, paired, row, split
from empulse.models import CSLogitClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from threadpoolctl import threadpool_limits

from metricfit import MetricClassifierCV
from metricfit.estimators.classifier._search import LINEAR_CS
from metricfit.metrics import Abstain, CostMatrix, Taxonomy

FOLDS = KFold(5, shuffle=True, random_state=0)


def random_costs(y, seed):
    size = len(np.unique(y))
    return CostMatrix(np.random.default_rng(seed).uniform(0, 1, (size, size)) * (1 - np.eye(size)), np.unique(y))


def pairs_of_classes(y, seed):
    """A made-up taxonomy, which pairs the classes in sorted order."""
    return Taxonomy({label: f"group {place // 2}" for place, label in enumerate(np.unique(y))})


TASKS = [
    ("binary", "german_credit", "its own costs", lambda y, seed: CostMatrix([[0, 1], [5, 0]])),
    *(("multiclass", name, "random costs", random_costs) for name in ("vehicle", "glass", "redwine", "segment")),
    *(("multiclass", name, "taxonomy", pairs_of_classes) for name in ("vehicle", "segment")),
    *(
        ("multiclass", name, "abstain at 0.3", lambda y, seed: Abstain(0.3))
        for name in ("vehicle", "redwine", "segment")
    ),
]


def cheapest_action(metric):
    def negated_cost(model, X, y):
        table = metric.cost_table(model.classes_.tolist())
        return -metric(y, np.array(table.actions, dtype=object)[(model.predict_proba(X) @ table.costs).argmin(axis=1)])

    return negated_cost


def run(metric, X_train, X_test, y_train, y_test):
    """Return the test costs of the rival, our defaults, smoothing 0 and empulse, and whether inf was chosen."""
    rival = GridSearchCV(
        LogisticRegression(max_iter=2000), logistic_grid(LINEAR_CS), scoring=cheapest_action(metric), cv=FOLDS
    )
    models = [rival, MetricClassifierCV(metric, cv=FOLDS), MetricClassifierCV(metric, smoothings=[0], cv=FOLDS)]
    if len(np.unique(y_train)) == 2:
        peer = CSLogitClassifier(fp_cost=metric.costs[0, 1], fn_cost=metric.costs[1, 0])
        # Its C weighs the mean loss, where scikit-learn's weighs the sum.
        grid = {"C": np.array(LINEAR_CS) * len(y_train) / 10}
        models.append(GridSearchCV(peer, grid, scoring=metric.scorer, cv=FOLDS))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="empulse|sklearn")
        costs = [-model.fit(X_train, y_train).score(X_test, y_test) for model in models]
    return [*[*costs, np.nan][:4], np.isinf(models[1].smoothing_)]


def main():
    header("set", "cost", "logistic", "metricfit", "ratio", "difference", "inf chosen", "smoothing 0", "empulse")
    results = []
    for folder, name, title, make in TASKS:
        X, y = load(folder, name)
        results.append(np.array([run(make(y, seed), *split(X, y, seed)) for seed in range(10)]))
        show(name, title, results[-1])
    show("mean", "", np.mean(results, axis=0))


def show(name, title, found):
    theirs, ours, unsmoothed, peer, infinite = found.mean(axis=0)
    gain = paired(found[:, 1] - found[:, 0])
    row(name, title, theirs, ours, ours / theirs, gain, f"{infinite:.0%}", unsmoothed, "" if np.isnan(peer) else peer)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
