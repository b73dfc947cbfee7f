"""No number that belongs to one training row is in a model's file or its pickle, except in a kernel's support rows."""

import pickle

import numpy as np
import pandas as pd
import pytest

from metricfit import AutoMetricClassifier, MetricClassifier, MetricClassifierCV, MetricDecision, MetricRegressor, save
from metricfit.boosting import BoostedMetricClassifier

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 2)), columns=["income", "debt"])
AMOUNT = X["income"].to_numpy() + RNG.normal(size=200)
Y = (AMOUNT > 0.5).astype(int)
WEIGHTS = RNG.uniform(1, 2, 200)
COSTS = (1 - np.eye(2)) * RNG.uniform(1, 9, (200, 2, 1))
PRIVATE = {"features": X.to_numpy().ravel(), "amounts": AMOUNT, "weights": WEIGHTS, "costs": COSTS[COSTS > 0]}
FITS = {
    "linear": lambda: MetricClassifier("f1").fit(X, Y, WEIGHTS),
    "costs": lambda: MetricClassifier().fit(X, Y, costs=COSTS),
    "search": lambda: MetricClassifierCV("f1", Cs=[1], smoothings=[1], cv=2).fit(X, Y, WEIGHTS),
    "stream": lambda: MetricClassifier("f1").partial_fit(X, Y, [0, 1], sample_weight=WEIGHTS),
    "decision": lambda: MetricDecision("precomputed").fit(X[["income"]], Y, WEIGHTS, COSTS),
    "auto": lambda: AutoMetricClassifier("f1", cv=2).fit(X, Y, WEIGHTS),
    "forecast": lambda: MetricRegressor("pinball@0.9", model="linear", cv=2).fit(X, AMOUNT, WEIGHTS),
}


def leaks(model, path):
    """Count the rows' own numbers that are stored, in any form in which a file or a pickle writes a float."""
    save(model, path)
    stored = path.read_bytes() + pickle.dumps(model)

    def is_stored(value):
        return any(form in stored for form in (value.tobytes(), value.tobytes()[::-1], repr(float(value)).encode()))

    return {name: count for name, values in PRIVATE.items() if (count := sum(map(is_stored, values)))}


@pytest.mark.parametrize("name", FITS)
def test_a_stored_model_holds_no_row(name, tmp_path):
    assert leaks(FITS[name](), tmp_path / "m") == {}


def test_a_booster_holds_only_the_range_of_each_column_in_each_fold(tmp_path):
    found = leaks(BoostedMetricClassifier("f1", n_estimators=3, cv=2).fit(X, Y, WEIGHTS), tmp_path / "m")
    assert found.pop("features", 0) <= 2 * 2 * 2
    assert found == {}


def test_a_kernel_model_holds_its_support_rows_alone(tmp_path):
    model = MetricClassifier("f1", kernel="rbf").fit(X, Y, WEIGHTS)
    assert leaks(model, tmp_path / "m") == {"features": model.support_vectors_.size}
