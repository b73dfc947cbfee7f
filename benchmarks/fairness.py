"""FairClassifier beside logistic regression and fairlearn, on Adult, COMPAS and Law School.

Every method gets the paper's penalty, and is otherwise left at its defaults. The argument is ``decisions``,
``probabilities`` or ``speed``.
"""

import sys

import numpy as np
import pandas as pd
from _common import DATA, header, logistic_grid, paired, row, timed
from fairlearn import reductions
from fairlearn.postprocessing import ThresholdOptimizer
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from metricfit import FairClassifier

PENALTY = 0.005  # against the mean loss
SETS = {"adult": ("sex", "Male", 10), "compas": ("race", "Caucasian", 20), "law_school": ("race", "White", 10)}
# For each criterion: fairlearn's moment, its name for ThresholdOptimizer, and the true labels behind each rate.
CRITERIA = {
    "demographic_parity": (reductions.DemographicParity, "demographic_parity", [(0, 1)]),
    "equal_opportunity": (reductions.TruePositiveRateParity, "true_positive_rate_parity", [(1,)]),
    "equalized_odds": (reductions.EqualizedOdds, "equalized_odds", [(1,), (0,)]),
}


def splits(name):
    """Yield training and test rows as (features, labels, groups). The group is a feature too."""
    column, value, n_splits = SETS[name]
    frame = pd.read_csv(DATA / "fairness" / f"{name}.csv.gz").drop(columns="fnlwgt", errors="ignore")
    frame[column] = frame[column] == value
    X = pd.get_dummies(frame.drop(columns="target")).to_numpy(float)
    y, groups = frame["target"].to_numpy(), frame[column].to_numpy(int)
    wide = (X.min(axis=0) < 0) | (X.max(axis=0) > 1)
    tests = [np.random.default_rng(seed).permutation(len(y)) < 0.3 * len(y) for seed in range(n_splits)]
    for test in pd.read_csv(DATA / "splits" / "compas.csv").to_numpy(bool).T if name == "compas" else tests:
        scaled = X.copy()
        scaled[:, wide] = (X[:, wide] - X[~test][:, wide].mean(axis=0)) / X[~test][:, wide].std(axis=0)
        yield [(scaled[rows], y[rows], groups[rows]) for rows in (~test, test)]


def inverse_penalty(y):
    return 1 / (PENALTY * len(y))


def logistic(C):
    return LogisticRegression(max_iter=1000, **{name: value for name, (value,) in logistic_grid([C]).items()})


def fit_ours(criterion, X, y, groups, repair=True):
    return FairClassifier(criterion, C=inverse_penalty(y), repair=repair).fit(X, y, sensitive_features=groups)


def fit_reduction(criterion, X, y, groups):
    return reductions.ExponentiatedGradient(logistic(inverse_penalty(y)), CRITERIA[criterion][0]()).fit(
        X, y, sensitive_features=groups
    )


def fit_thresholds(criterion, plain, X, y, groups):
    rival = ThresholdOptimizer(estimator=plain, constraints=CRITERIA[criterion][1], prefit=True)
    return rival.fit(X, y, sensitive_features=groups)


def measures(criterion, decisions, y, groups):
    """Return the error and the violation. Decisions may be probabilities."""
    counted = [np.isin(y, labels) for labels in CRITERIA[criterion][2]]
    gaps = [decisions[rows & (groups == 1)].mean() - decisions[rows & (groups == 0)].mean() for rows in counted]
    return np.abs(decisions - y).mean(), np.abs(gaps).sum()


def decisions():
    header("set", "criterion", "ThresholdOptimizer", "predict", "difference of errors", "difference of violations")
    for name in SETS:
        results = {criterion: [] for criterion in CRITERIA}
        for seed, (train, (X, y, groups)) in enumerate(splits(name)):
            plain = logistic(inverse_penalty(train[1])).fit(*train[:2])
            for criterion, own in results.items():
                theirs = fit_thresholds(criterion, plain, *train).predict(
                    X, sensitive_features=groups, random_state=seed
                )
                ours = fit_ours(criterion, *train).predict(X, sensitive_features=groups)
                own.append([measures(criterion, one, y, groups) for one in (theirs, ours)])
        for criterion, own in results.items():
            means = ("{:.3f} / {:.3f}".format(*one) for one in np.mean(own, axis=0))
            row(name, criterion, *means, *map(paired, np.diff(own, axis=1)[:, 0].T))


def all_probabilities(criterion, train, X, groups, plain):
    """Return each method's probability of a positive decision."""
    tables = {
        "logistic regression": plain.predict_proba(X),
        "ExponentiatedGradient": fit_reduction(criterion, *train)._pmf_predict(X),
        "ThresholdOptimizer": fit_thresholds(criterion, plain, *train)._pmf_predict(X, sensitive_features=groups),
        "FairClassifier": fit_ours(criterion, *train).predict_proba(X, sensitive_features=groups),
    }
    if criterion != "demographic_parity":
        tables["repair=False"] = fit_ours(criterion, *train, repair=False).predict_proba(X, sensitive_features=groups)
    return {method: table[:, 1] for method, table in tables.items()}


def probabilities():
    for name in SETS:
        results = {criterion: {} for criterion in CRITERIA}
        for train, (X, y, groups) in splits(name):
            plain = logistic(inverse_penalty(train[1])).fit(*train[:2])
            for criterion, own in results.items():
                for method, one in all_probabilities(criterion, train, X, groups, plain).items():
                    own.setdefault(method, []).append([*measures(criterion, one, y, groups), np.mean((one - y) ** 2)])
        header(name, "method", "error", "violation", "Brier score")
        for criterion, own in results.items():
            for method, values in own.items():
                row(criterion, method, *np.mean(values, axis=0))
            differences = np.subtract(own["FairClassifier"], own["ExponentiatedGradient"])
            row(criterion, "ours less ExponentiatedGradient", *map(paired, differences.T))


def speed():
    header("set", "criterion", "ExponentiatedGradient, s", "FairClassifier, s", "times as fast")
    for name in SETS:
        trains = [train for (train, _), _ in zip(splits(name), range(3), strict=False)]
        fit_ours("equalized_odds", *trains[0])  # compile
        for criterion in CRITERIA:
            times = [[timed(fit, criterion, *train)[1] for fit in (fit_reduction, fit_ours)] for train in trains]
            theirs, ours = np.mean(times, axis=0)
            row(name, criterion, f"{theirs:.2f}", ours, f"{theirs / ours:.0f}")


if __name__ == "__main__":
    with threadpool_limits(1):
        {"decisions": decisions, "probabilities": probabilities, "speed": speed}[sys.argv[1]]()
