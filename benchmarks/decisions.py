"""MetricDecision beside the decisions that other libraries offer. Name parts as arguments to run only those."""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from _common import DATA, header, load, names, paired, row
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, fbeta_score, make_scorer, matthews_corrcoef
from sklearn.model_selection import TunedThresholdClassifierCV, train_test_split
from threadpoolctl import threadpool_limits

from metricfit import MetricClassifier, MetricDecision
from metricfit.metrics import CostMatrix, get

MODELS = {
    "LightGBM": LGBMClassifier(verbosity=-1, n_jobs=1),
    "forest": RandomForestClassifier(random_state=0),
}
SCORERS = {"f1": make_scorer(f1_score), "f2": make_scorer(fbeta_score, beta=2), "mcc": make_scorer(matthews_corrcoef)}
N_TRAIN = 2000


def business(n_classes):
    """Yield the tables of two classes, or of more, with text as codes and without the publisher's costs."""
    for name in names("business"):
        frame = pd.read_csv(DATA / "business" / f"{name}.csv.gz", na_values=["?", " "])
        y = frame.pop("target").replace({"VF": 0, "F": 1, "M": 2, "L": 3} if name == "hpc_jobs" else {})
        if (y.nunique() == 2) == (n_classes == 2):
            frame = frame.drop(columns=["C_FP", "C_FN", "C_TP", "C_TN", "duration"], errors="ignore")
            columns = [cells if cells.dtype.kind in "biuf" else pd.factorize(cells)[0] for _, cells in frame.items()]
            yield name, np.column_stack(columns).astype(float), np.unique(y, return_inverse=True)[1]


def split(X, y, seed):
    n_train = min(N_TRAIN, int(0.7 * len(y)))
    return train_test_split(
        X, y, train_size=n_train, test_size=min(8000, len(y) - n_train), stratify=y, random_state=seed
    )


def cpu_time(model, X, y):
    start = time.process_time()
    model.fit(X, y)
    return time.process_time() - start


def two_classes():
    """Each set gets one split for each metric. The rival's final model is trained on all rows."""
    header("model", "tuned threshold", "MetricDecision", "difference", "share of its CPU time")
    for kind, model in MODELS.items():
        results = []
        for _, X, y in business(2):
            for seed, (metric, scorer) in enumerate(SCORERS.items()):
                X_train, X_test, y_train, y_test = split(X, y, seed)
                pair = TunedThresholdClassifierCV(model, scoring=scorer), MetricDecision(model, metric)
                seconds = [cpu_time(one, X_train, y_train) for one in pair]
                results.append([*(scorer(one, X_test, y_test) for one in pair), *seconds])
        rival, ours, rival_seconds, seconds = np.transpose(results)
        row(kind, rival.mean(), ours.mean(), paired(ours - rival), seconds.sum() / rival_seconds.sum())


def many_classes():
    """The table of costs is made up: a miss costs as much as its class is rare, and a referral half a mean miss."""
    header("model", "metric", "likeliest class", "cheapest action", "MetricDecision", "lead over the better")
    ordered = [(name, *load("ordinal", name)) for name in ("boston", "stocks", "abalone")]
    for kind, model in MODELS.items():
        results = {"costs": [], "macro_f1": [], "qwk": []}
        for name, X, y in [*business(3), *ordered]:
            y = np.unique(y, return_inverse=True)[1]
            k, misses = y.max() + 1, 1 / np.sqrt(np.bincount(y) / len(y))
            costs = (
                np.column_stack([misses[:, None] * (1 - np.eye(k)), np.full(k, 0.3 * misses[y].mean())])
                / misses[y].mean()
            )
            squares = (np.arange(k)[:, None] - np.arange(k)) ** 2
            for seed in range(2):
                X_train, X_test, y_train, y_test = split(X, y, seed)
                probabilities = clone(model).fit(X_train, y_train).predict_proba(X_test)
                ours = MetricDecision(model).fit(X_train, y_train)
                balanced = (1 - np.eye(k)) / np.bincount(y_train)[:, None]
                cases = {"costs": (CostMatrix(costs), costs), "macro_f1": (get("macro_f1"), balanced)}
                if name not in ("steel_plates", "covertype_10k"):
                    cases["qwk"] = get("qwk"), squares
                for key, (metric, table) in cases.items():
                    decisions = (
                        probabilities.argmax(1),
                        (probabilities @ table).argmin(1),
                        ours.retune(metric).predict(X_test),
                    )
                    results[key].append([metric(y_test, one) for one in decisions])
        for key, values in results.items():
            signed = np.array(values) * (-1 if key == "costs" else 1)
            row(kind, key, *np.mean(values, axis=0), paired(signed[:, 2] - signed[:, signed[:, :2].mean(0).argmax()]))


def text():
    """Generated documents of 80 words from 100,000, whose label depends on the commonest 300 words, or on all."""
    header("words that matter", "tuned logistic regression", "MetricClassifier", "difference")
    n, d = 8000, 100_000
    for n_words in (300, d):
        results = []
        for seed in range(5):
            rng = np.random.default_rng(seed)
            places = np.arange(n).repeat(80), (rng.zipf(1.15, n * 80) - 1) % d
            X = TfidfTransformer().fit_transform(sparse.csr_matrix((np.ones(n * 80), places), shape=(n, d)))
            signal = X[:, :n_words] @ rng.normal(size=n_words)
            y = (signal > np.quantile(signal, 0.8)) * 1
            pair = TunedThresholdClassifierCV(LogisticRegression(), scoring="f1"), MetricClassifier("f1")
            results.append([f1_score(y[4000:], one.fit(X[:4000], y[:4000]).predict(X[4000:])) for one in pair])
        rival, ours = np.transpose(results)
        row(f"{n_words:,}", rival.mean(), ours.mean(), paired(ours - rival))


def groups():
    """Both decide on one logistic regression's scores of held-out rows, with the same bound on the gap.

    fairlearn has no F2, so there it gets the better of its two objectives on the held-out rows.
    """
    from fairlearn.postprocessing import ThresholdOptimizer
    from fairness import splits
    from sklearn.frozen import FrozenEstimator

    header("set", "metric", "fairlearn", "its gap", "MetricDecision", "its gap", "difference", "difference of gaps")
    for name in ("adult", "compas", "law_school"):
        results = {"accuracy": [], "f2": []}
        for (X, y, group), (X_test, y_test, group_test) in splits(name):
            held = np.random.default_rng(0).random(len(y)) < 0.5
            model = LogisticRegression(max_iter=300).fit(X[~held], y[~held])
            rows, given = (X[held], y[held]), {"sensitive_features": group[held]}
            options = {"estimator": model, "prefit": True, "predict_method": "predict_proba", "tol": 0.02}
            rivals = [
                ThresholdOptimizer(objective=one, **options).fit(*rows, **given)
                for one in ("accuracy_score", "balanced_accuracy_score")
            ]
            for metric, own in results.items():
                ours = MetricDecision(FrozenEstimator(model), f"{metric} given gap(pp/all) <= 0.02").fit(*rows, **given)
                rival = max(
                    rivals, key=lambda one, m=metric: get(m)(rows[1], one.predict(rows[0], random_state=0, **given))
                )
                pair = (
                    rival.predict(X_test, sensitive_features=group_test, random_state=0),
                    ours.predict(X_test, sensitive_features=group_test),
                )
                own.append(
                    [
                        (get(metric)(y_test, one), abs(one[group_test == 0].mean() - one[group_test == 1].mean()))
                        for one in pair
                    ]
                )
        for metric, own in results.items():
            differences = np.diff(own, axis=1)[:, 0].T
            row(name, metric, *np.mean(own, axis=0).ravel(), *map(paired, differences))


PARTS = {part.__name__: part for part in (two_classes, many_classes, text, groups)}

if __name__ == "__main__":
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    with threadpool_limits(1):
        for name in sys.argv[1:] or PARTS:
            PARTS[name]()
