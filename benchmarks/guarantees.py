"""How often a floor holds on new rows at confidence 0.9, and what the guarantee costs.

The rival is the plain rule: take the best threshold at which out-of-fold scores pass a binomial test, and refit on all
rows. Name models as arguments to run only those.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from _common import header, load, paired, row
from lightgbm import LGBMClassifier
from scipy.stats import beta
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from metricfit import MetricClassifier, MetricDecision
from metricfit.boosting import BoostedMetricClassifier

CONFIDENCE, N_ROWS, N_NEW = 0.9, 1000, 10_000
# The objective, the metric that has a floor, and that floor.
FLOORS = [("precision", "recall", 0.9), ("recall", "precision", 0.6), ("recall", "specificity", 0.9)]
LOGISTIC, FOREST = LogisticRegression(max_iter=1000), RandomForestClassifier(30, min_samples_leaf=3, random_state=0)
# Each kind of model: the rival's classifier, the number of fits, and ours where it is not the rival's, wrapped.
MODELS = {
    "linear": (LOGISTIC, 200, MetricClassifier()),
    "kernel": (SVC(), 50, MetricClassifier(kernel="rbf")),
    "boosted": (
        LGBMClassifier(n_estimators=30, num_leaves=8, verbosity=-1, n_jobs=1),
        50,
        BoostedMetricClassifier(smoothing=1, n_estimators=30, params={"num_leaves": 8}, n_jobs=1),
    ),
    "wrapped logistic": (LOGISTIC, 200, None),
    "wrapped forest": (FOREST, 50, None),
    "frozen": (LOGISTIC, 200, None),
}
ON_REAL_SETS = ("linear", "frozen")


def generated(n_features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, n_features))
    return X, (X[:, :3] @ [2.0, -1.5, 1.0] - 2 + rng.logistic(size=len(X)) > 0).astype(int)


def real(folder, name):
    X, y = load(folder, name)
    return np.clip(scale(X), -5, 5), y


SETS = {
    "5 features": lambda: generated(5),
    "100 features": lambda: generated(100),
    "adult": lambda: real("fairness", "adult"),
    "californiahousing": lambda: real("binary", "californiahousing"),
}


def rates(tp, fp, y):
    """Return the hits and the trials of each rate."""
    return {"recall": (tp, y.sum()), "precision": (tp, tp + fp), "specificity": ((1 - y).sum() - fp, (1 - y).sum())}


def judged(predicted, y, objective, bounded, floor):
    value = {
        name: hits / max(trials, 1) for name, (hits, trials) in rates(predicted @ y, predicted @ (1 - y), y).items()
    }
    return value[objective], value[bounded] >= floor


def plain_threshold(scores, y, objective, bounded, floor):
    order = np.argsort(-scores)
    last = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    counts = rates(np.cumsum(y[order])[last], np.cumsum(1 - y[order])[last], y)
    hits, trials = counts[bounded]
    lower = np.nan_to_num(beta.ppf(1 - CONFIDENCE, hits, trials - hits + 1))
    best = np.argmax(np.where(lower >= floor, np.divide(*counts[objective]), lower - 1))
    return scores[order][last[best]]


def one_fit(kind, X, y, seed):
    """Yield, for each floor, our objective, whether it held and whether it was claimed, and the rival's first two."""
    rival, _, ours = MODELS[kind]
    first, rows, new, _ = np.split(
        np.random.default_rng(seed).permutation(len(y)), [N_ROWS, 2 * N_ROWS, 2 * N_ROWS + N_NEW]
    )
    if kind == "frozen":
        rival = FrozenEstimator(clone(rival).fit(X[first], y[first]))
    method = "predict_proba" if kind in ("boosted", "wrapped forest") else "decision_function"
    held_out = cross_val_predict(rival, X[rows], y[rows], method=method).reshape(N_ROWS, -1)[:, -1]
    new_scores = getattr(clone(rival).fit(X[rows], y[rows]), method)(X[new]).reshape(N_NEW, -1)[:, -1]
    wrapped = None if ours else MetricDecision(rival).fit(X[rows], y[rows])
    for floor in FLOORS:
        metric = "{} given {} >= {}".format(*floor)
        if wrapped:
            model = wrapped.retune(metric, confidence=CONFIDENCE)
        else:
            model = clone(ours).set_params(metric=metric, confidence=CONFIDENCE).fit(X[rows], y[rows])
        plain = (new_scores >= plain_threshold(held_out, y[rows], *floor)) * 1
        yield (
            *judged(model.predict(X[new]), y[new], *floor),
            model.constraints_[0]["met"],
            *judged(plain, y[new], *floor),
        )


def main(kinds):
    header("model", "set", "floor", "fits", "held", "claimed", "objective", "rival held", "its objective", "difference")
    results = []
    for kind in kinds:
        for name, make in list(SETS.items())[: None if kind in ON_REAL_SETS else 2]:
            X, y = make()
            n_fits = MODELS[kind][1] if "features" in name or kind == "frozen" else 50
            fits = np.array([list(one_fit(kind, X, y, seed)) for seed in range(n_fits)], dtype=float)
            for (_, bounded, _), case in zip(FLOORS, fits.swapaxes(0, 1), strict=True):
                value, held, claimed, rival_value, rival_held = case.mean(axis=0)
                gains = case[:, 0] - case[:, 3]
                row(kind, name, bounded, n_fits, held, claimed, value, rival_held, rival_value, paired(gains))
                results.append((kind, held, rival_held, gains.mean(), gains.var(ddof=1) / n_fits))
    cases = pd.DataFrame(results, columns=["model", "held", "rival", "gain", "variance"])
    header("model", "held", "worst case", "rival held", "objective less the rival's")
    for kind, own in [*cases.groupby("model", sort=False), ("all", cases)]:
        gain = f"{own.gain.mean():+.4f} ± {np.sqrt(own.variance.sum()) / len(own):.4f}"
        row(kind, own.held.mean(), own.held.min(), own.rival.mean(), gain)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The constraints cannot all be met")  # "claimed" counts those
    with threadpool_limits(1):
        main(sys.argv[1:] or list(MODELS))
