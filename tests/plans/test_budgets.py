"""A classifier's actions under constraints."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression

from metricfit import MetricClassifier, MetricDecision
from metricfit.metrics import CostMatrix

RNG = np.random.default_rng(0)
X = pd.DataFrame({"risk": RNG.normal(size=900), "value": RNG.uniform(1, 60, 900), "offer": RNG.uniform(1, 6, 900)})
Y = np.where(X["risk"] + RNG.logistic(size=900) > 1, "churn", "stay")
# Classes down and actions across, each as churn and then stay.
COSTS = np.stack([X["offer"], X["value"], X["offer"], 0 * X["offer"]], axis=1).reshape(-1, 2, 2)
MODELS = [MetricDecision(LogisticRegression(), "accuracy"), MetricClassifier("accuracy")]


@pytest.mark.parametrize("model", MODELS, ids=["wrapped", "linear"])
def test_a_budget_is_spent_where_it_saves_most(model):
    model, rows, costs = model.fit(X, Y, costs=COSTS), X[:10], COSTS[:10]
    gains = (model.retune().predict_proba(X)[:, None] @ (COSTS[..., 1] - COSTS[..., 0])[..., None])[:, 0, 0]
    each = np.array(list(itertools.product([0, 1], repeat=10)))
    each = each[each @ rows["offer"] <= 8]
    taken = model.predict(rows, costs, subject_to="sum(offer*action) <= 8") == "churn"
    assert_array_equal(taken, each[(each @ gains[:10]).argmax()])
    told = {"subject_to": "sum(spend*(action == 'churn')) <= 8", "context": {"spend": rows["offer"]}}
    assert_array_equal(model.predict(rows, costs, **told) == "churn", taken)
    assert_array_equal(model.predict(X, COSTS, subject_to="sum(action) <= 900"), model.predict(X, COSTS))
    top = model.predict_top(X, 50, COSTS)
    assert set(np.flatnonzero(top == "churn")) == set(np.argsort(-gains)[:50])
    assert_array_equal(model.predict(X, COSTS, subject_to="sum(action) <= 50"), top)


def test_any_action_can_be_counted():
    table = np.array([[2.0, 10, 1.2], [3, 0, 0.8]])
    metric = CostMatrix(pd.DataFrame(table, ["churn", "stay"], ["offer", "ignore", "refer"]))
    model = MetricDecision(LogisticRegression(), metric).fit(X, Y)
    expected, each = model.predict_proba(X[:7]) @ table, np.array(list(itertools.product(range(3), repeat=7)))
    each = each[((each == 2).sum(axis=1) <= 2) & ((each == 0).sum(axis=1) >= 1)]
    best = np.array(["offer", "ignore", "refer"])[each[expected[range(7), each].sum(axis=1).argmin()]]
    assert_array_equal(
        model.predict(X[:7], subject_to=['sum(action == "refer") <= 2', "sum(action == 'offer') >= 1"]), best
    )
    gains = expected[:, 1] - expected[:, [0, 2]].min(axis=1)
    assert set(np.flatnonzero(model.predict_top(X[:7], 3) != "ignore")) == set(np.argsort(-gains)[:3])
    for constraint, message in {
        "sum(action) <= 2": "which is a name",
        "sum(action == 'call') <= 2": "'call'.*'offer'",
        "sum(action == 'refer') >= 8": "cannot hold",
    }.items():
        with pytest.raises(ValueError, match=message):
            model.predict(X[:7], subject_to=constraint)


@pytest.mark.parametrize("metric", ["f1", "accuracy", "roc_auc"])
def test_without_costs_the_top_rows_are_the_likeliest(metric):
    model = MetricClassifier(metric, pos_label="churn" if metric == "f1" else None).fit(X, Y)
    likeliest = set(np.argsort(model.decision_function(X))[:30])
    assert set(np.flatnonzero(model.predict_top(X, 30) == "churn")) == likeliest
    with pytest.raises(ValueError, match="pass k"):
        model.predict_top(X)
    with pytest.raises(ValueError, match="pass subject_to"):
        model.predict(X, context=X)
    assert set(np.flatnonzero(model.predict(X, subject_to="sum(action) == 30") == "churn")) == likeliest


def test_a_linear_model_that_overfits_spends_by_calibrated_probabilities():
    rng = np.random.default_rng(1)
    wide, value = rng.normal(size=(4400, 40)), rng.lognormal(2, 1, 4400)
    chance = 1 / (1 + np.exp(2.5 - wide[:, 0]))
    y, costs = (
        rng.random(4400) < chance,
        np.column_stack([0 * value, 0 * value + 1, value, 0 * value + 1]).reshape(-1, 2, 2),
    )
    model = MetricClassifier("accuracy").fit(wide[:400], y[:400], costs=costs[:400])
    gains = (chance * value)[400:]
    taken = model.predict(wide[400:], costs[400:], subject_to="sum(action) <= 100")
    assert gains[taken].sum() > 0.7 * np.sort(gains)[-100:].sum()
    with pytest.raises(ValueError, match="cv=5"):
        MetricClassifier("accuracy").fit(wide[:400], y[:400]).predict(wide, subject_to="sum(action) <= 1")


def test_a_budget_that_sets_a_promise_aside_says_so():
    model = MetricClassifier("precision given recall >= 0.8", pos_label="churn").fit(X, Y)
    assert_array_equal(model.predict(X, subject_to="sum(action) <= 900"), model.predict(X))
    for decide in (lambda: model.predict(X, subject_to="sum(action) <= 9"), lambda: model.predict_top(X, 9)):
        with pytest.warns(UserWarning, match="recall >= 0.8.* need not hold"):
            assert (decide() == "churn").sum() == 9
