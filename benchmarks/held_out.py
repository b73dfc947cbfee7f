"""What the rules for held-out rows find in real tables, and what keeping only bins of their scores costs.

Name parts as arguments to run only those.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from _common import DATA, header, paired, row
from _tables import TWO_CLASS, numbers
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict, train_test_split
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from metricfit import MetricClassifier, MetricDecision, load, metrics, save
from metricfit.learning._folds import Sampling
from metricfit.model.schema._schema import Columns

METRICS = [metrics.get(name) for name in ("f1", "f2", "mcc")]


def tables():
    """Each table is read as a table model reads it, and as a plain frame, which is what MetricDecision gets."""
    header("table", "read as", "refused", "copies", "in time")
    paths = [path for path in sorted(DATA.glob("*/*.csv*")) if "target" in pd.read_csv(path, nrows=0)]
    for path in paths:
        X = pd.read_csv(path, na_values=["?", " "], low_memory=False).dropna(subset="target")
        y = X.pop("target").to_numpy()
        for form, table in {"columns": Columns.learn(X), "frame": X}.items():
            name = f"{path.parent.name}/{path.name.split('.')[0]}"
            try:
                sampling = Sampling.find(table, y, is_number=path.parent.name == "decisions")
            except ValueError as error:
                row(name, form, str(error)[:60], "", "")
                continue
            if (n_copies := len(y) - len(sampling.originals)) or sampling.times is not None:
                row(name, form, "no", n_copies / len(y), sampling.times is not None)
    print(f"\n{len(paths)} tables; the others have neither copies nor an order in time.")


def _stored(model):
    with tempfile.TemporaryDirectory() as folder:
        save(model, Path(folder) / "model")
        return load(Path(folder) / "model")


def _of_scores(model, X, y, X_test):
    """Return the decisions from a file's bins, and those from the held-out rows themselves."""
    held_out = cross_val_predict(model, X, y, method="predict_proba")
    scores = model.fit(X, y).predict_proba(X_test)
    stored = _stored(MetricDecision("precomputed").fit(held_out, y))
    pairs = [(stored.retune(metric), MetricDecision("precomputed", metric).fit(held_out, y)) for metric in METRICS]
    return [[one.predict(scores) for one in pair] for pair in pairs]


def _of_linear(X, y, X_test):
    """A linear model that cannot overfit keeps its training scores. The rival is its own decision on five folds."""
    model = MetricClassifier(smoothing=np.inf).fit(X, y)
    if model._policy.held_out is None:
        model.set_params(cv=5).fit(X, y)
    stored = _stored(model)
    pairs = [(stored.retune(one), MetricClassifier(one, smoothing=np.inf, cv=5).fit(X, y)) for one in METRICS]
    return [[one.predict(X_test) for one in pair] for pair in pairs]


def retune():
    header("scores", "from the rows", "from a file", "difference")
    routes = {
        "LightGBM": lambda *data: _of_scores(LGBMClassifier(n_estimators=50, verbosity=-1, n_jobs=1), *data),
        "logistic regression": lambda *data: _of_scores(LogisticRegression(max_iter=300), *data),
        "MetricClassifier": _of_linear,
    }
    results = {kind: [] for kind in routes}
    for name in set(TWO_CLASS) - {"amazon_access"}:  # it has nothing but codes
        X, y = numbers(name)
        n_train = min(3000, int(0.7 * len(y)))
        X, X_test, y, y_test = train_test_split(
            np.nan_to_num(scale(X)),
            y,
            train_size=n_train,
            test_size=min(10_000, len(y) - n_train),
            stratify=y,
            random_state=0,
        )
        for kind, route in routes.items():
            pairs = zip(METRICS, route(X, y, X_test), strict=True)
            results[kind].append(np.mean([[metric(y_test, one) for one in pair] for metric, pair in pairs], axis=0))
    for kind, own in results.items():
        from_file, from_rows = np.transpose(own)
        row(kind, from_rows.mean(), from_file.mean(), paired(from_file - from_rows))


PARTS = {part.__name__: part for part in (tables, retune)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for name in sys.argv[1:] or PARTS:
            PARTS[name]()
