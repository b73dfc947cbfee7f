"""The native Objective under the cost of a numeric outcome."""

import pickle

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from metricfit.boosting import Objective
from metricfit.estimators.boosted import _outcome_objective
from metricfit.metrics import DecisionCost

RNG = np.random.default_rng(0)
X = RNG.integers(0, 2, (1500, 1)).astype(float)
KINDS = np.array([[0.0], [1.0]])
UNIFORM = 1000 + 100 * X[:, 0] + (10 + 40 * X[:, 0]) * RNG.uniform(size=1500)
TWO_MODES = np.where(RNG.uniform(size=1500) < 0.1 + 0.8 * X[:, 0], 50, 10) + RNG.uniform(-1, 1, 1500)


def boost(objective, data, n_rounds=100, **options):
    return lightgbm.train({"objective": objective, "verbosity": -1, "num_threads": 1, **options}, data, n_rounds)


def test_both_libraries_reach_the_quantile():
    objective = Objective("pinball@0.8")
    booster = boost(objective, data := lightgbm.Dataset(X, UNIFORM))
    assert_allclose(objective.predict(booster.predict(KINDS)), [1008, 1140], atol=1.5)
    assert objective.evaluate(booster.predict(X), data) == ("metric", pytest.approx(2.4, abs=0.2), False)

    xgboost = pytest.importorskip("xgboost")
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(X, UNIFORM), 40, obj=objective)
    assert_allclose(
        objective.predict(booster.predict(xgboost.DMatrix(KINDS), output_margin=True)), [1008, 1140], atol=1.5
    )


def test_weights_count():
    objective = Objective("pinball@0.5")
    booster = boost(objective, lightgbm.Dataset(X, TWO_MODES, weight=np.where(TWO_MODES > 30, 30, 1)))
    assert (objective.predict(booster.predict(KINDS)) > 45).all()


@pytest.mark.parametrize("options", [{}, {"num_class": 2}])
def test_a_fine_plays_the_game_and_the_objective_pickles(options):
    objective = Objective(DecisionCost("30*(outcome > action) + max(action - outcome, 0)"))
    scores = boost(objective, lightgbm.Dataset(X, TWO_MODES), 40, **options).predict(KINDS)
    assert_allclose(objective.predict(scores), [11, 51], atol=0.6)
    assert_array_equal(pickle.loads(pickle.dumps(objective)).predict(scores), objective.predict(scores))


def test_outside_columns_follow_their_rows_into_folds():
    objective = Objective(DecisionCost("price*max(outcome - action, 0) + max(action - outcome, 0)"))
    outcome, context = np.arange(1500) % 100, {"price": np.where(X[:, 0], 9, 1 / 9)}
    data = lightgbm.Dataset(X, outcome)
    with pytest.raises(ValueError, match="call set_context"):
        boost(objective, data)
    objective.set_context(data, context)
    parameters = {"objective": objective, "verbosity": -1, "num_threads": 1}
    result = lightgbm.cv(parameters, data, 60, nfold=2, stratified=False, feval=objective.evaluate)
    assert result["valid metric-mean"][-1] == pytest.approx(25, rel=0.08)
    actions = objective.predict(boost(objective, data).predict(KINDS), {"price": [1 / 9, 9]})
    assert_allclose(actions, [10, 90], atol=4)


def test_misuse_is_named(monkeypatch):
    with pytest.raises(ValueError, match="not been trained"):
        Objective("pinball@0.5").predict([0.0])
    with pytest.raises(ValueError, match="context has no effect"):
        Objective("f1").predict([0.0], {"price": 1})
    with pytest.raises(ValueError, match="leave num_class out"):
        boost(Objective("pinball@0.5"), lightgbm.Dataset(X, UNIFORM), num_class=2)
    monkeypatch.setattr(_outcome_objective, "_MAX_ROW_GAMES", 1000)
    priced = Objective(DecisionCost("fine*(outcome > action) + abs(action - outcome)"))
    priced.set_context(data := lightgbm.Dataset(X, UNIFORM), {"fine": 9})
    with pytest.raises(ValueError, match="1,500 rows, .* at most 1,000"):
        boost(priced, data)
    with pytest.raises(ValueError, match="smoothing is 3, but it has no effect"):
        boost(Objective("pinball@0.5", smoothing=3), lightgbm.Dataset(X, UNIFORM), 1)
