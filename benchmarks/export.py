"""One row in ONNX Runtime, beside LightGBM's predict on a one-row frame. Times are CPU times on one thread."""

import argparse
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from _common import header, row
from _tables import features, read
from sklearn.model_selection import train_test_split

import metricfit
from metricfit.exporting._check import onnxruntime  # with its telemetry off


def feed_of(session, X):
    return {one.name: as_input(X[one.name], one.type) for one in session.get_inputs()}


def as_input(cells, kind):
    if kind == "tensor(string)":
        return cells.astype(object).fillna("").map(str).to_numpy(object)
    if cells.dtype.kind == "O":  # dates
        cells = (pd.to_datetime(cells) - pd.Timestamp(0)) / pd.Timedelta(days=1)
    return cells.to_numpy(np.float64)


def cpu_seconds(function, arguments):
    start = time.process_time()
    for argument in arguments:
        function(argument)
    return time.process_time() - start


def measure(name, most_rows):
    frame = read(name)
    n_train = min(most_rows, int(0.7 * len(frame)))
    train, test = train_test_split(
        frame, train_size=n_train, test_size=min(10_000, len(frame) - n_train), random_state=0
    )
    X, new = features(train), features(test)
    model = metricfit.AutoMetricClassifier("f1", n_jobs=1).fit(X, train["target"])
    coded = features(frame).astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    rival = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1).fit(coded.loc[X.index], train["target"])

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        metricfit.export(model, path := Path(folder, "model.onnx"))
        size, start = path.stat().st_size, time.process_time()
        session = onnxruntime.InferenceSession(path, options)
        loading = time.process_time() - start

    start = time.process_time()
    decisions, probabilities = session.run(None, feed_of(session, new))
    per_row = (time.process_time() - start) / len(new)
    equal, error = np.mean(decisions == model.predict(new)), abs(probabilities - model.predict_proba(new)).max()

    # Each round takes 200 different rows, and the contenders take turns.
    feeds, frames = (
        [feed_of(session, new[at : at + 1]) for at in range(200)],
        [coded.loc[[at]] for at in new.index[:200]],
    )
    contenders = [
        (lambda feed: session.run(None, feed), feeds),
        (rival.predict, frames),
        (rival.booster_.predict, frames),
    ]
    rounds = [[cpu_seconds(*contender) / 200 for contender in contenders] for _ in range(5)]
    ours, theirs, booster = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
    times = f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}", f"{booster:.2f}", f"{1e6 * per_row:.0f}"
    row(name, n_train, *times, f"{equal:.2%} of {len(new):,}", f"{error:.0e}", f"{size / 1e6:.1f}", f"{loading:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["hmeq", "telco_churn", "flights"])
    parser.add_argument("--rows", type=int, default=10_000, help="the most rows to train on")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*are new or rare")
    times = "one row, ms", "LightGBM, ms", "ratio", "its booster, ms", "in a batch, µs a row"
    header("table", "training rows", *times, "equal decisions", "largest error", "file, MB", "loading, s")
    for name in arguments.tables:
        measure(name, arguments.rows)
