from types import SimpleNamespace

import numpy as np
import pytest
from export_support import answers, assert_agrees, opened, table

from metricfit import MetricRegressor
from metricfit.exporting._forecasts import _proposed
from metricfit.exporting._graph import onnx_model
from metricfit.exporting._tensor import Tensor
from metricfit.games.outcome._rows import Rows
from metricfit.games.outcome._survey import survey
from metricfit.metrics import DecisionCost
from metricfit.model.forecasts._rules import GridRule

X, SIGNAL = table(300)
NEW, _ = table(200, seed=1)
SOLD = np.round(20 + 3 * SIGNAL)
STOCK = "4*max(outcome - action, 0) + max(action - outcome, 0)"
FINE = "30*(outcome > action) + max(action - outcome, 0)"


@pytest.mark.parametrize(
    ("cost", "kind"),
    [
        ("squared", "auto"),
        (DecisionCost(STOCK, actions="integer", bounds=(18, None)), "boosted"),
        (DecisionCost("income*max(outcome - action, 0) + fee*max(action - outcome, 0)"), "boosted"),
        (DecisionCost(FINE), "linear"),
        (DecisionCost(FINE.replace("30", "fee")), "linear"),
        (DecisionCost(STOCK + " + action/fee", actions={"small": 15, "medium": 22, "large": 30}), "linear"),
    ],
)
def test_a_regressor_agrees(cost, kind):
    old, new = (own.assign(fee=np.random.default_rng(0).uniform(5, top, len(own))) for own, top in [(X, 30), (NEW, 40)])
    assert_agrees(MetricRegressor(cost, model=kind, cv=2).fit(old, SOLD), new)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (MetricRegressor("rmsle", model="linear", cv=2), np.exp(SIGNAL / 2)),
        (MetricRegressor(DecisionCost(STOCK), model="boosted", cv=2), np.maximum(SOLD - 22, 0)),
        (MetricRegressor("squared", model="linear", monotone={"debt": 1, "income": -1}, cv=2), np.maximum(SIGNAL, 0)),
    ],
    ids=["logs", "zeros", "monotone"],
)
def test_outcomes_that_are_never_negative_agree(model, y):
    assert_agrees(model.fit(X, y), NEW)


def test_an_array_has_its_outside_columns_beside_it_and_far_prices_agree():
    A, B = (own[["income", "debt"]].to_numpy() for own in (X, NEW))
    fees = {"fee": np.linspace(5, 30, len(A))}, {"fee": np.linspace(1, 90, len(B))}
    model = MetricRegressor(DecisionCost(FINE.replace("30", "fee")), model="linear", cv=2)
    model.fit(A, np.maximum(SOLD - 22, 0), context=fees[0])
    policy = model._model.policy
    assert policy.distribution.has_zeros
    assert policy.usual
    session = assert_agrees(model, B, inputs=fees[1], context=fees[1])
    assert [one.name for one in session.get_inputs()] == ["X", "fee"]


@pytest.mark.parametrize("of_residuals", [False, True])
@pytest.mark.parametrize("actions", [None, [15, 22, 30]])
def test_a_game_over_a_grid_agrees(of_residuals, actions):
    cost, scores = DecisionCost(FINE, actions=actions), np.random.default_rng(0).normal(size=(100, 25))
    rows = Rows.of(cost, 20 + 3 * SIGNAL, {})
    policy = SimpleNamespace(scaled_cost=cost, survey=survey(rows))
    rule = GridRule.of(cost, policy.survey, rows.outcome - 20 * of_residuals, rows.weights, of_residuals)
    scores[:, -1] += 20

    def parts(values):
        return values[:, : rule.n_scores], values[:, -1], {}

    given = Tensor(scores[:1], "Input")
    graph = onnx_model({"X": given}, {"prediction": _proposed(rule, policy, *parts(given))}, {})
    found = answers(opened(graph.SerializeToString()), scores)["prediction"]
    np.testing.assert_allclose(found, rule.actions(cost, policy.survey, *parts(scores)))
    assert np.ptp(found) > 0
