"""The twelve multiclass sets by the protocol of Fathony, Liu, Asif and Ziebart (2016).

Each model is tuned once, by five folds of the first split's training rows, then fitted on 20 random splits.
``paper`` runs their grids at smoothing 0. ``defaults`` runs ``MetricClassifierCV`` as it comes, beside scikit-learn's
models on the same folds and the same values of C and gamma. Further arguments may name kernels.
"""

import sys
import time
import warnings

import numpy as np
from _common import header, load, logistic_grid, paired, row
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from metricfit import MetricClassifierCV

# Training rows, and the paper's linear and Gaussian accuracy.
SETS = {
    "iris": (105, 96.3, 96.7),
    "glass": (149, 62.5, 69.5),
    "redwine": (1119, 58.8, 63.3),
    "ecoli": (235, 86.2, 86.0),
    "vehicle": (592, 78.8, 84.3),
    "segment": (1617, 94.9, 96.5),
    "sat": (4435, 84.9, 91.9),
    "optdigits": (3823, 96.6, 98.7),
    "pageblocks": (3831, 96.0, 96.8),
    "libras": (252, 74.1, 83.6),
    "vertebral": (217, 85.5, 86.0),
    "breasttissue": (74, 64.4, 68.4),
}
FOLDS, AROUND = KFold(5, shuffle=True, random_state=0), 2.0 ** np.arange(-2, 3)


def splits(name):
    X, y = load("multiclass", name)
    for seed in range(20):
        X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=SETS[name][0], random_state=seed)
        scaler = StandardScaler().fit(X_train)
        yield (scaler.transform(X_train), y_train), (scaler.transform(X_test), y_test)


def refit(model, name):
    """Return the accuracy and the share of support rows on each split."""
    fits = ((clone(model).fit(*train), len(train[1]), test) for train, test in splits(name))
    return 100 * np.array([[fit.score(*test), len(getattr(fit, "support_", ())) / n] for fit, n, test in fits]).T


def paper(name, kernel):
    first = next(splits(name))[0]
    search = MetricClassifierCV(Cs=8.0 ** np.arange(5), gammas=8.0 ** np.arange(-4, 1), smoothings=[0], cv=FOLDS)
    best = search.set_params(kernel=kernel).fit(*first).best_params_
    search.set_params(Cs=best["C"] * AROUND, gammas=best.get("gamma", 1) * AROUND).fit(*first)
    return refit(search.best_estimator_, name)


def defaults(name, kernel):
    first = next(splits(name))[0]
    ours = MetricClassifierCV(kernel=kernel, cv=FOLDS).fit(*first)
    grid = {key: np.unique(ours.cv_results_[f"param_{key}"]) for key in ours.best_params_ if key != "smoothing"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model, grid = (
            (SVC(), grid) if kernel == "rbf" else (LogisticRegression(max_iter=2000), logistic_grid(grid["C"]))
        )
        rival = GridSearchCV(model, grid, cv=FOLDS)
        theirs = refit(rival.fit(*first).best_estimator_, name)[0]
    return np.array([refit(ours.best_estimator_, name)[0], theirs, np.full(20, ours.smoothing_)])


def clocked(part, *arguments):
    start = time.process_time()
    return part(*arguments), time.process_time() - start


def table(part, kernel):
    results, seconds = zip(*Parallel(n_jobs=2)(delayed(clocked)(part, name, kernel) for name in SETS), strict=True)
    results = np.array(results)
    published = np.array([figures[1 + (kernel == "rbf")] for figures in SETS.values()])
    if part is paper:
        header(kernel, "paper", "metricfit", "standard deviation", "support rows, %")
    else:
        header(kernel, "SVC" if kernel == "rbf" else "logistic", "metricfit", "difference", "smoothing")
    for name, found, figure in zip(
        [*SETS, "mean"], [*results, results.mean(axis=0)], [*published, published.mean()], strict=True
    ):
        ours, other = (f"{values.mean():.2f}" for values in found[:2])
        if part is paper:
            row(name, f"{figure:.2f}", ours, f"{found[0].std(ddof=1):.1f}", other if kernel == "rbf" else "")
        else:
            row(name, other, ours, paired(found[0] - found[1]), "" if name == "mean" else f"{found[2, 0]:g}")
    print(f"\n{sum(seconds) / 60:.1f} minutes of one core", flush=True)


if __name__ == "__main__":
    for part in [part for part in (paper, defaults) if part.__name__ in sys.argv] or (paper, defaults):
        for kernel in [kernel for kernel in ("linear", "rbf") if kernel in sys.argv] or ("linear", "rbf"):
            table(part, kernel)
