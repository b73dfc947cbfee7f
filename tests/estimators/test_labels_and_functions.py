"""Matrices of labels as they come, class weights, and Python functions as metrics."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as sk
from sklearn.utils.class_weight import compute_sample_weight

from metricfit import MetricClassifier, MetricClassifierCV, MetricDecision, load, save
from metricfit.boosting import BoostedMetricClassifier
from metricfit.metrics import get
from metricfit.torch import MetricLoss

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3))
NOISY = X + 0.8 * RNG.normal(size=X.shape)
LABELS, BINARY, CLASSES = (
    (NOISY > 0.7).astype(int),
    (NOISY[:, 0] > 1).astype(int),
    (NOISY + np.array([1, 0, -1])).argmax(1),
)
MODELS = {
    "linear": MetricClassifier,
    "search": lambda metric: MetricClassifierCV(metric, Cs=[1], smoothings=[1], cv=2),
    "boosted": lambda metric: BoostedMetricClassifier(
        metric, smoothing=1, n_estimators=10, cv=2, params={"num_leaves": 4}
    ),
    "decision": lambda metric: MetricDecision(MetricClassifier(smoothing=np.inf), metric, cv=2),
}


@pytest.mark.parametrize(("kind", "metric"), [*((kind, "micro_f1") for kind in MODELS), ("linear", "weighted_f1")])
def test_labels_may_be_constant_or_unknown(kind, metric, tmp_path):
    Y = np.column_stack([np.zeros(len(X)), LABELS])
    known = np.random.default_rng(1).random(Y.shape) > 0.2
    with pytest.warns(UserWarning, match="label.s. 0 never vary"):
        model = MODELS[kind](metric).fit(X, np.where(known, Y, np.nan))
    predicted = model.predict(X)
    assert not predicted[:, 0].any()
    assert model.score(X, Y) == pytest.approx(sk.f1_score(Y, predicted, average=metric[:-3], zero_division=0))
    assert model.score(X, Y) > 0.58
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), predicted)
    if kind != "decision":  # a model file cannot hold the estimator inside
        save(model, tmp_path / "m")
        assert_array_equal(load(tmp_path / "m").predict(X), predicted)


def test_an_unknown_cell_is_left_out_of_training_and_of_the_metric():
    Y = pd.DataFrame(LABELS).astype("Int64")
    Y.iloc[:150, 1] = pd.NA
    model = MetricClassifier("macro_f1").fit(X, Y)
    assert_allclose(model.estimators_[1].coef_, MetricClassifier("f1").fit(X[150:], LABELS[150:, 1]).coef_)
    known, predicted = Y.notna().to_numpy(), model.predict(X)
    assert get("micro_f1")(Y, predicted) == pytest.approx(sk.f1_score(LABELS[known], predicted[known]))


def test_a_samples_average_never_leaves_a_row_empty_and_says_that_it_used_a_stand_in():
    model = MetricClassifier("f1_samples").fit(X, LABELS)
    assert model.predict(X).any(axis=1).all()
    assert model.score(X, LABELS) > get("f1_samples")(LABELS, MetricClassifier("micro_f1").fit(X, LABELS).predict(X))
    assert not model.exact_
    with pytest.raises(ValueError, match="needs a matrix of 0 and 1"):
        model.fit(X, CLASSES)


@pytest.mark.parametrize(
    ("metric", "y"),
    [("micro_recall given micro_precision >= 0.85", LABELS), ("accuracy given macro_recall >= 0.66", CLASSES)],
)
def test_constraints_bind_many_labels_and_classes(metric, y):
    free = MetricClassifier("micro_f1").fit(X, y)
    assert not get(metric).check_constraints(y, free.predict(X))[0]["met"]
    model = MetricClassifier(metric).fit(X, y)
    assert model.constraints_[0]["met"]
    report = get(metric).check_constraints(y, model.predict(X))[0]
    assert report["value"] == pytest.approx(report["bound"], abs=0.06)
    assert get(metric).scorer(free, X, y) < -1
    with pytest.raises(ValueError, match="confidence is for two classes"):
        MetricClassifier(metric, confidence=0.9).fit(X, y)


def test_a_constraint_of_many_classes_that_cannot_be_met_warns():
    with pytest.warns(UserWarning, match="cannot all be met"):
        MetricClassifier("mcc given macro_recall >= 0.99").fit(X, CLASSES)


@pytest.mark.parametrize("class_weight", ["balanced", {2: 5.0}])
def test_class_weights_are_weights_of_rows(class_weight, tmp_path):
    model = MetricClassifier(class_weight=class_weight).fit(X, CLASSES)
    assert_allclose(model.coef_, MetricClassifier().fit(X, CLASSES, compute_sample_weight(class_weight, CLASSES)).coef_)
    save(model, tmp_path / "m")
    assert load(tmp_path / "m").class_weight == class_weight


def profit(y_true, y_pred):
    return np.mean(y_pred * (8 * y_true - 1))


def test_a_function_chooses_the_decision(tmp_path):
    model = MetricClassifier(profit).fit(X, BINARY)
    scores = model.decision_function(X)
    assert model.score(X, BINARY) == pytest.approx(max(profit(BINARY, scores > cut) for cut in scores), abs=0.01)
    assert model.score(X, BINARY) > profit(BINARY, model.predict_proba(X)[:, 1] > 0.5) + 0.1
    assert not model.exact_
    assert not MetricLoss(profit).exact_
    save(model, tmp_path / "m")
    with pytest.raises(ValueError, match="stores by name only"):
        load(tmp_path / "m").score(X, BINARY)
    assert load(tmp_path / "m", metric=profit).score(X, BINARY) == model.score(X, BINARY)
    with pytest.raises(ValueError, match="takes no sample_weight"):
        model.fit(X, BINARY, np.linspace(1, 2, len(X)))


@pytest.mark.parametrize(
    "scorer", [sk.make_scorer(sk.fbeta_score, beta=2, average="macro", zero_division=0), sk.get_scorer("neg_log_loss")]
)
def test_a_scorer_is_a_metric(scorer):
    model = MetricClassifierCV(scorer, Cs=[1e-4, 1], cv=2).fit(X, CLASSES)
    assert model.C_ == 1
    assert model.score(X, CLASSES) == pytest.approx(scorer(model, X, CLASSES))


def test_a_function_that_falls_as_predictions_improve_is_refused():
    with pytest.raises(ValueError, match="falls as predictions improve"):
        MetricClassifier(sk.zero_one_loss).fit(X, BINARY)


@pytest.mark.parametrize(
    ("metric", "y", "exact"),
    [
        ("partial_auc@0.1", BINARY, False),
        ("brier", CLASSES, False),
        ("roc_auc", CLASSES, False),
        ("log_loss", CLASSES, True),
    ],
)
def test_a_stand_in_is_declared(metric, y, exact):
    model = MetricClassifier(metric).fit(X, y)
    assert model.exact_ is exact
    assert model.score(X, y) == pytest.approx(get(metric).scorer(model, X, y))


def test_a_checkpoint_carries_the_counts_of_the_classes():
    loss, fresh = MetricLoss("macro_f1"), MetricLoss("macro_f1")
    scores = torch.tensor(X, requires_grad=True)
    loss(scores, torch.tensor(CLASSES))
    assert (scores.argmax(dim=1) != loss.predict(scores)).any()
    fresh.load_state_dict(loss.state_dict())
    assert_array_equal(fresh.predict(scores), loss.predict(scores))
    loss.load_state_dict({})
    with pytest.raises(ValueError, match="no training step"):
        loss.predict(scores)
