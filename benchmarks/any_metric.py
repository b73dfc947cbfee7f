"""Metrics of many classes, of many labels and of rankings, beside log loss with the usual remedies.

    python benchmarks/any_metric.py [PART ...] [--splits N]

Linear models have C = 1 unless it is tuned, and boosted ones the same trees and folds. Every rival sets its thresholds
or offsets on held-out scores. A difference has the standard error of its pairs, one for each data set and split.
"""

import argparse
import time
import warnings
from collections import defaultdict

import numpy as np
from _common import DATA, header, load, logistic_grid, paired, row, split
from _tables import numbers
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from metricfit import MetricClassifier, MetricClassifierCV, metrics
from metricfit.boosting import BoostedMetricClassifier
from metricfit.decisions._search import search_offsets, search_threshold

IMBALANCED = [("multiclass", name) for name in ("glass", "ecoli", "redwine", "vertebral", "pageblocks")]
IMBALANCED += [("business", name) for name in ("cardiotocography", "steel_plates", "hpc_jobs")]
MULTILABEL = ["emotions", "scene", "yeast", "birds", "medical", "enron"]
BUSINESS = ["telco_churn", "tv_churn", "hmeq", "online_shoppers", "stroke", "machine_failure", "sick", "ozone_8hr"]
FOLDS = KFold(3, shuffle=True, random_state=0)
CS = [0.01, 0.1, 1, 10]
LINEAR = LogisticRegression(max_iter=1000)
TREES = {"n_estimators": 60, "learning_rate": 0.1, "n_jobs": 1}


def splits(sets, n_splits, most_rows=4000):
    for X, y in sets:
        rows = np.random.default_rng(0).permutation(len(y))[: most_rows if len(y) > 1.5 * most_rows else None]
        X, y = np.where(np.isnan(X), np.nanmedian(X, axis=0), X)[rows], np.unique(y, return_inverse=True)[1][rows]
        for seed in range(n_splits):
            yield split(np.nan_to_num(X), y, seed)


def log_probabilities(model, X, n_classes):
    probabilities = np.full((X.shape[0], n_classes), 1e-12)
    probabilities[:, model.classes_] += model.predict_proba(X)
    return np.log(probabilities)


def rival_scores(model, X, y, X_test, average_folds):
    """Return held-out and test log-probabilities. The latter are the folds' mean, or those of a fit on all rows."""
    n_classes = max(2, y.max() + 1)
    held_out, tested = np.zeros((len(y), n_classes)), []

    def scorer(rows):
        if np.ptp(y[rows]) == 0:
            return lambda Z: np.tile(np.log(np.eye(n_classes)[y[rows][0]] + 1e-12), (Z.shape[0], 1))
        fitted = clone(model).fit(X[rows], y[rows])
        return lambda Z: log_probabilities(fitted, Z, n_classes)

    for train, test in FOLDS.split(y):
        scores = scorer(train)
        held_out[test] = scores(X[test])
        tested.append(scores(X_test))
    return held_out, np.mean(tested, axis=0) if average_folds else scorer(np.arange(len(y)))(X_test)


def show(title, values):
    """Print each model's mean, and the lead of metricfit over each rival."""
    rivals = [name for name in next(iter(values.values())) if name != "metricfit"]
    header(title, "metricfit", *(f"less {name}" for name in rivals))
    for metric, own in values.items():
        leads = [paired(np.subtract(own["metricfit"], own[name])) for name in rivals]
        row(metric, float(np.mean(own["metricfit"])), *leads)


def boosted(metric, **options):
    return BoostedMetricClassifier(metric, cv=FOLDS, params={"num_leaves": 15}, **TREES, **options)


def classes(n_splits, is_boosted=False):
    rival = LGBMClassifier(num_leaves=15, verbosity=-1, **TREES) if is_boosted else LINEAR
    values = defaultdict(lambda: defaultdict(list))
    for X, X_test, y, y_test in splits((load(*place) for place in IMBALANCED), n_splits):
        held_out, plain = rival_scores(rival, X, y, X_test, is_boosted)
        balanced = rival_scores(clone(rival).set_params(class_weight="balanced"), X, y, X_test, is_boosted)[1]
        for name in ("macro_f1", "weighted_f1", "mcc", "balanced_accuracy"):
            metric = metrics.get(name).for_classes(3)
            offsets = search_offsets(lambda predicted, metric=metric, y=y: metric(y, predicted), held_out)
            model = boosted(name, smoothing=1) if is_boosted else MetricClassifier(name)
            values[name]["metricfit"].append(model.fit(X, y).score(X_test, y_test))
            for label, scores in {"likeliest": plain, "balanced weights": balanced, "offsets": plain + offsets}.items():
                values[name][label].append(metric(y_test, scores.argmax(axis=1)))
    show("boosted" if is_boosted else "linear", values)


def label_splits(n_splits):
    for name in MULTILABEL:
        with np.load(DATA / "multilabel" / f"{name}.npz") as arrays:
            X, Y = arrays["X"], arrays["Y"]
        for seed in range(n_splits):
            train, test = np.split(np.random.default_rng(seed).permutation(len(Y)), [int(0.65 * len(Y))])
            scaled = (
                sparse.csr_array(X, dtype=float) if X.dtype.kind == "u" else StandardScaler().fit(X[train]).transform(X)
            )
            yield scaled[train], scaled[test], Y[train].astype(int), Y[test].astype(int)


def labels(n_splits):
    values, f1 = defaultdict(lambda: defaultdict(list)), metrics.get("f1", pos_label=1)
    for X, X_test, Y, Y_test in label_splits(n_splits):
        columns = [[np.diff(part)[:, 0] for part in rival_scores(LINEAR, X, y, X_test, False)] for y in Y.T]
        held_out, tested = (np.column_stack(parts) for parts in zip(*columns, strict=True))
        each = [
            search_threshold(lambda called, y=y: f1(y, called), own) for y, own in zip(Y.T, held_out.T, strict=True)
        ]
        # A label that its own threshold serves badly falls back on the shared one, much as in Yang's SCutFBR (2001).
        is_trusted = [f1(y, own > threshold) >= 0.1 for y, own, threshold in zip(Y.T, held_out.T, each, strict=True)]
        for name in ("micro_f1", "macro_f1", "samples_f1"):
            metric = metrics.get(name)
            one = search_threshold(
                lambda called, metric=metric, Y=Y: metric(Y, called.reshape(Y.shape)), held_out.ravel()
            )
            values[name]["metricfit"].append(MetricClassifier(name).fit(X, Y).score(X_test, Y_test))
            values[name]["one threshold"].append(metric(Y_test, tested > one))
            values[name]["one for each label"].append(metric(Y_test, tested > np.where(is_trusted, each, one)))
    show("many labels", values)


def rankings(n_splits, is_boosted=False):
    values = defaultdict(lambda: defaultdict(list))
    for X, X_test, y, y_test in splits(map(numbers, BUSINESS), n_splits):
        rival = LGBMClassifier(num_leaves=15, verbosity=-1, **TREES) if is_boosted else LINEAR
        plain = np.diff(rival_scores(rival, X, y, X_test, is_boosted)[1])[:, 0]
        for name in ("average_precision", "partial_auc@0.05"):
            model = boosted(name) if is_boosted else MetricClassifier(name)
            values[name]["metricfit"].append(model.fit(X, y).score(X_test, y_test))
            values[name]["log loss"].append(metrics.get(name)(y_test, plain))
            if not is_boosted:
                ours = MetricClassifierCV(name, Cs=CS, smoothings=[model.smoothing], cv=FOLDS)
                theirs = GridSearchCV(LINEAR, logistic_grid(CS), scoring=metrics.get(name).scorer, cv=FOLDS)
                for label, search in {"metricfit": ours, "log loss": theirs}.items():
                    values[f"{name}, C tuned"][label].append(search.fit(X, y).score(X_test, y_test))
    show("boosted" if is_boosted else "linear", values)


def many(n_splits):
    """Macro-F1 with 200 classes of about 15 training rows each, and the CPU time of each fit."""
    MetricClassifier("macro_f1").fit(np.eye(3), range(3))  # loads the compiled kernels
    values, seconds = defaultdict(list), defaultdict(float)
    for seed in range(n_splits):
        rng = np.random.default_rng(seed)
        y = rng.integers(200, size=6000)
        X = rng.normal(size=(200, 30))[y] + 1.2 * rng.normal(size=(6000, 30))
        for name, model in {"logistic regression": LINEAR, "metricfit": MetricClassifier("macro_f1")}.items():
            start = time.process_time()
            model.fit(X[:3000], y[:3000])
            seconds[name] += time.process_time() - start
            values[name].append(metrics.get("macro_f1")(y[3000:], model.predict(X[3000:])))
    show("200 classes", {"macro_f1": values})
    print(f"\nTime against logistic regression: {seconds['metricfit'] / seconds['logistic regression']:.1f}")


PARTS = {
    "classes": classes,
    "boosted_classes": lambda n_splits: classes(n_splits, is_boosted=True),
    "labels": labels,
    "rankings": rankings,
    "boosted_rankings": lambda n_splits: rankings(n_splits, is_boosted=True),
    "many": many,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--splits", type=int, default=5)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for part in arguments.parts:
            PARTS[part](arguments.splits)
