"""Tables for the tests of export, and running a file as a user would."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import pandas as pd

import metricfit
from metricfit.exporting._check import onnxruntime  # with its telemetry off


def table(n_rows=400, seed=0):
    """Return columns of every kind, and a signal that depends on them."""
    random = np.random.default_rng(seed)
    income = random.lognormal(3, 0.5, n_rows)
    X = pd.DataFrame(
        {
            "income": income,
            "debt": np.where(random.random(n_rows) < 0.1, np.nan, income * random.lognormal(0, 0.3, n_rows)),
            "children": random.integers(-1, 4, n_rows),
            "city": random.choice(["Zürich", "Österreich", "New York", "Straße", None], n_rows),
            "shop": random.choice([f"Shop {number}" for number in range(40)], n_rows),
            "is_member": random.random(n_rows) < 0.4,
            "insured": random.choice(["Yes", "No"], n_rows),
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(20_000, size=n_rows), "h"),
        }
    )
    signal = 3 * np.log(X.debt.fillna(30) / income) + X.is_member + (X.city == "Zürich") - (X.insured == "No")
    signal += X.shop.str[5:].astype(int) % 3 - 1 + 0.5 * (X.opened.dt.day_of_week > 4) + 0.3 * X.children
    return X, signal.to_numpy(float) + random.normal(0, 0.5, n_rows)


def exported(model):
    with tempfile.TemporaryDirectory() as folder:
        metricfit.export(model, path := Path(folder, "model.onnx"))
        onnx.checker.check_model(path)
        return opened(path)


def opened(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def answers(session, X, **more):
    """Return the outputs by name, for a frame or an array, and any further inputs."""
    columns = {**(X if isinstance(X, pd.DataFrame) else {"X": X}), **more}
    feed = {}
    for one in session.get_inputs():
        cells = columns[one.name]
        if one.type == "tensor(string)":
            feed[one.name] = pd.Series(cells, dtype=object).fillna("").map(str).to_numpy(object)
        elif cells.dtype.kind == "M":
            feed[one.name] = ((cells - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
        else:
            feed[one.name] = np.asarray(cells, np.float64)
    return {one.name: values for one, values in zip(session.get_outputs(), session.run(None, feed), strict=True)}


def assert_agrees(model, X, session=None, inputs=None, **told):
    """Export a model, and compare the file's answers on new rows with its own."""
    session = session or exported(model)
    found = answers(session, X, **inputs or {})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*are new or rare")
        expected = model.predict(X, **told)
        assert ("probability" in found) == hasattr(model, "predict_proba")
        if "probability" in found:
            np.testing.assert_allclose(found["probability"], model.predict_proba(X), atol=2e-5)
    if found["prediction"].dtype == float:
        np.testing.assert_allclose(found["prediction"], expected, rtol=1e-4, atol=1e-4)
    else:
        assert list(map(str, found["prediction"])) == list(map(str, expected))
    assert len(set(expected)) > 1
    return session
