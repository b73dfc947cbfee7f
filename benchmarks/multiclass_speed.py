"""Gaussian fits beside ``SVC``, and unsmoothed linear fits at a large C beside liblinear's Crammer-Singer."""

import itertools
import multiprocessing
import sys
import tracemalloc
import warnings

import numpy as np
from _common import header, load, names, row, split, timed
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC, LinearSVC
from threadpoolctl import threadpool_limits

from metricfit import MetricClassifier

CAP = 8.0


def gaussian():
    MetricClassifier(kernel="rbf", smoothing=0, C=1e6).fit(*load("multiclass", "glass"))  # compile every solver
    sets = {name: split(*load("multiclass", name), seed=0)[::2] for name in names("multiclass")}
    header("C", "smoothing", "SVC, s", "metricfit, s", "ratio", "worst of over 1,000 rows", "worst of the others")
    for smoothing, C in itertools.product((0, 0.3), (1, 8, 64)):
        models = SVC(C=C), MetricClassifier(kernel="rbf", C=C, smoothing=smoothing)
        repeats = [[[timed(model.fit, X, y)[1] for model in models] for X, y in sets.values()] for _ in range(3)]
        seconds = np.median(repeats, axis=0)
        theirs, ours = seconds.sum(axis=0)
        ratios, large = seconds[:, 1] / seconds[:, 0], np.array([len(y) > 1000 for _, y in sets.values()])
        row(C, smoothing, theirs, ours, ours / theirs, ratios[large].max(), ratios[~large].max())
    tracemalloc.start()
    MetricClassifier(kernel="rbf", C=64, smoothing=0, cache_size=20).fit(*sets["sat"])
    print(f"\nPeak memory on sat at C = 64, with a cache of 20 MB: {tracemalloc.get_traced_memory()[1] / 2**20:.0f} MB")
    tracemalloc.stop()


def liblinear_seconds(C, X, y):
    """Return liblinear's time, or the cap if it has not finished by then."""
    with multiprocessing.get_context("fork").Pool(1, warnings.simplefilter, ("ignore", ConvergenceWarning)) as pool:
        job = pool.apply_async(timed, (LinearSVC(C=C, multi_class="crammer_singer", tol=1e-2).fit, X, y))
        job.wait(CAP)
        return job.get()[1] if job.ready() else CAP


def linear():
    MetricClassifier(smoothing=0, C=1e4).fit(*load("multiclass", "libras"))  # compile every solver
    header("set", "C", "LinearSVC, s", "metricfit, s", "ratio", "gap")
    for C in (64, 4096):
        total = np.zeros(2)
        for name in names("multiclass"):
            X, _, y, _ = split(*load("multiclass", name), seed=0)
            theirs = liblinear_seconds(C, X, y)
            model, ours = timed(MetricClassifier(C=C, smoothing=0).fit, X, y)
            total += theirs, ours
            row(name, C, theirs, ours, ours / theirs, f"{model.dual_gap_:.1e}")
        row("all", C, *total, total[1] / total[0], "")


if __name__ == "__main__":
    with threadpool_limits(1):
        for part in [part for part in (gaussian, linear) if part.__name__ in sys.argv] or (gaussian, linear):
            part()
