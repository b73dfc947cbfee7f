import importlib
import os
import sys
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from command_support import run
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import binary_data

import metricfit
from metricfit import FairClassifier, MetricClassifier, MetricDecision, MetricRegressor, SequenceTagger
from metricfit.boosting import BoostedMetricClassifier
from metricfit.exporting import _decisions
from metricfit.metrics import Abstain, DecisionCost
from metricfit.model._rules import LargestRule

X, Y = binary_data(100, 2, offset=0)


def boosted(backend, **params):
    return BoostedMetricClassifier(backend=backend, smoothing=1, n_estimators=2, cv=2, params=params).fit(X, Y)


def fined(outcome, action, fee):
    return fee * (outcome > action) + np.maximum(action - outcome, 0)


@dataclass(frozen=True)
class NewRule(LargestRule):
    pass


def with_new_rule():
    model = MetricClassifier().fit(X, Y)
    model._policy = replace(model._policy, rule=NewRule(model.classes_))
    return model


REFUSED = {
    "a LogisticRegression; pass": LogisticRegression,
    "a SequenceTagger; pass": SequenceTagger,
    "FairClassifier draws lots": FairClassifier,
    "a MetricDecision decides on": lambda: MetricDecision("precomputed"),
    "a Pipeline with steps": lambda: make_pipeline(StandardScaler(), MetricClassifier()),
    "several outputs": lambda: MetricClassifier("macro_f1").fit(X, np.column_stack([Y, 1 - Y])),
    "an array of costs": lambda: MetricClassifier().fit(X, Y, costs=(1 + X[:, :1, None] ** 2) * (1 - np.eye(2))),
    "at smoothing=0": lambda: MetricClassifier(Abstain(0.3), smoothing=0).fit(X, Y),
    "its kernel is 'precomputed'": lambda: MetricClassifier(kernel="precomputed").fit(X @ X.T, Y),
    "the name 'prediction'": lambda: MetricClassifier().fit(pd.DataFrame(X, columns=["a", "prediction"]), Y),
    "grown with linear_tree": lambda: boosted("lightgbm", linear_tree=True),
    "grown with zero_as_missing": lambda: boosted("lightgbm", zero_as_missing=True),
    "the booster 'gblinear'": lambda: boosted("xgboost", booster="gblinear"),
    "its rule, a NewRule": with_new_rule,
    "the function 'fined'": lambda: MetricRegressor(DecisionCost(fined), model="linear", cv=2).fit(
        X, X[:, 0] + Y, context={"fee": 2 + X[:, 1] ** 2}
    ),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_exported_is_named_and_nothing_is_written(reason, tmp_path):
    with pytest.raises(ValueError, match=f"This model cannot be exported: .*{reason}"):
        metricfit.export(REFUSED[reason](), tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []


def test_a_model_must_be_fitted(tmp_path):
    with pytest.raises(NotFittedError):
        metricfit.export(MetricClassifier(), tmp_path / "model.onnx")


@pytest.mark.parametrize(("step", "output"), [("_chosen", "prediction"), ("_probabilities", "probability")])
def test_a_file_that_differs_from_its_model_leaves_the_old_one(step, output, tmp_path, monkeypatch):
    right = getattr(_decisions, step)
    monkeypatch.setattr(_decisions, step, lambda rule, scores, *rest: right(rule, scores + 0.1, *rest))
    (path := tmp_path / "model.onnx").write_bytes(b"old")
    with pytest.raises(ValueError, match=f"the file's {output} differs from the model's in"):
        metricfit.export(MetricClassifier().fit(X, Y), path)
    assert path.read_bytes() == b"old"


def test_the_command_gives_the_same_refusal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    metricfit.save(REFUSED["at smoothing=0"](), "a.model")
    assert "cannot be exported: at smoothing=0" in run("export a.model -o a.onnx", code=2).output


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ModuleNotFoundError, match=r"Exporting needs onnxruntime.*\[onnx\]"):
        metricfit.export(MetricClassifier().fit(X, Y), tmp_path / "model.onnx")


def test_the_runtime_is_told_to_send_no_telemetry(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    importlib.reload(metricfit.exporting)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
