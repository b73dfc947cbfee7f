"""How soon Ctrl-C stops a fit, how soon input past a limit is refused, and how fits grow with ten times the rows."""

import os
import resource
import signal
import subprocess
import sys
import time
import tracemalloc
import warnings

import numpy as np
from _common import header, row, timed
from threadpoolctl import threadpool_limits

from metricfit import (
    FairClassifier,
    Matcher,
    MetricClassifier,
    MetricClassifierCV,
    SequenceTagger,
    metrics,
    solve,
    solve_graph,
)
from metricfit.boosting import BoostedMetricClassifier

RNG = np.random.default_rng(0)
GRID = [(node, node + step) for node in range(900) for step in (1, 30) if node + step < 900]


def rows(n, k=2):
    X = RNG.normal(size=(n, 20))
    return X, (X[:, :k] + RNG.normal(size=(n, k))).argmax(axis=1)


def sequences(n):
    return [np.array_split(part, n // 20) for part in rows(n, 8)]


def pairs(n):
    X = RNG.normal(size=(n // 20, 20, 20, 5)) + 2 * np.eye(20)[:, :, None]
    return list(X), [np.arange(20)] * len(X)


def fair(X, y):
    return FairClassifier("equalized_odds").fit(X, y, sensitive_features=X[:, 0] > 0)


# Each fit, the maker of its data, and a usual number of rows.
FITS = {
    "F1": (MetricClassifier("f1").fit, rows, 50_000),
    "unsmoothed accuracy": (MetricClassifier(smoothing=0).fit, lambda n: rows(n, 5), 5_000),
    "squared error": (MetricClassifier("squared").fit, lambda n: rows(n, 5), 10_000),
    "Gaussian kernel": (MetricClassifier("absolute", kernel="rbf").fit, lambda n: rows(n, 3), 400),
    "free count, batch 256": (MetricClassifier("f1", game="free_count", batch_size=256).fit, rows, 256),
    "search": (MetricClassifierCV("mcc").fit, rows, 2_000),
    "boosting": (BoostedMetricClassifier("f1", n_estimators=20, cv=2, n_jobs=1).fit, rows, 10_000),
    "sequences": (SequenceTagger().fit, sequences, 4_000),
    "matching": (Matcher().fit, pairs, 1_000),
    "fairness": (fair, rows, 20_000),
}
TOO_LARGE = {
    "a formula of a million characters": lambda: metrics.get("tp+" * 333_333),
    "a formula 500 levels deep": lambda: metrics.get("(" * 500 + "tp" + ")" * 500),
    "40,000 classes": lambda: MetricClassifier().fit(np.ones((40_000, 1)), np.arange(40_000)),
    "100,000 ordinal levels": lambda: MetricClassifier(metrics.Ordinal(range(100_000))).fit(*rows(100)),
    "a taxonomy 20,000 levels deep": lambda: metrics.Taxonomy({node: node + 1 for node in range(20_000)}),
    "an exact 30 by 30 grid": lambda: solve_graph("accuracy", np.zeros((900, 5)), GRID, np.eye(5), inference="exact"),
    "a kernel on 200,000 rows": lambda: MetricClassifier(kernel="rbf").fit(*rows(200_000)),
    "a free-count game of a million rows": lambda: solve("f1", np.zeros(1_000_000)),
    "a tagger of 20,000 classes": lambda: SequenceTagger().fit([np.ones((20_000, 1))], [np.arange(20_000)]),
    "a matching of 3,000 by 3,000": lambda: Matcher().fit([np.ones((3000, 3000, 1))], [np.arange(3000)]),
    "20,000 groups": lambda: FairClassifier().fit(*rows(20_000), sensitive_features=np.arange(20_000)),
}


def interrupted(fit, data, delay):
    """Return the seconds from a signal, sent by another process during a run of fits, to its exception."""
    script = f"import os, time; time.sleep({delay}); print(time.time(), flush=True); os.kill({os.getpid()}, 2)"
    with subprocess.Popen([sys.executable, "-S", "-c", script], stdout=subprocess.PIPE) as sender:
        try:
            while True:
                fit(*data)
        except KeyboardInterrupt:
            return time.time() - float(sender.stdout.readline())


def cost(fit, data):
    seconds = timed(fit, *data)[1]
    tracemalloc.start()
    fit(*data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak])


def fits():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    header("fit", "usual rows", "time at ten times the rows", "memory", "slowest Ctrl-C of three, s")
    for name, (fit, make, n) in FITS.items():
        small, large, growth = make(n), make(10 * n), ("", "")
        if "free count" in name:  # it is slow at this batch size, and its batches are independent
            MetricClassifier("f1", game="free_count", tol=0.1).fit(*rows(100))
        else:
            fit(*small)  # compile
            growth = (f"{ratio:.1f}" for ratio in cost(fit, large) / cost(fit, small))
        row(name, n, *growth, max(interrupted(fit, large, delay) for delay in (0.3, 0.9, 2.0)))


def refusals():
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()  # noqa: SIM115
    resource.setrlimit(resource.RLIMIT_AS, (size + 2**30, resource.RLIM_INFINITY))
    header("input, with 1 GB and 10 s to spare", "refused after, s")
    for name, attempt in TOO_LARGE.items():
        signal.alarm(10)
        start = time.perf_counter()
        try:
            attempt()
        except ValueError:
            row(name, time.perf_counter() - start)
        else:
            row(name, "not refused")
    signal.alarm(0)


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for part in [part for part in (fits, refusals) if part.__name__ in sys.argv] or (fits, refusals):
            part()
