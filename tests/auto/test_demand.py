"""MetricRegressor on what real demand is like: never negative, often 0, sold out, and priced anew."""

import itertools
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.linear_model import LinearRegression

from metricfit import MetricRegressor, load, save
from metricfit.learning.trees import _boosting
from metricfit.metrics import DecisionCost, get

ABSOLUTE = "abs(outcome - action)"


@pytest.fixture(autouse=True, scope="module")
def few_rounds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_boosting, "_MAX_ROUNDS", 50)
        yield


def linear(metric, **options):
    return MetricRegressor(metric, model="linear", cv=2, **options)


def saved_and_loaded(model, folder):
    save(model, folder / "model")
    return load(folder / "model")


def sloping(n_rows, seed=0):
    """The outcome's mean rises with the first feature, its spread with the second, and the third is noise."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 3))
    return X, 30 + 20 * X[:, 0] + (1 + 4 * X[:, 1]) * rng.normal(size=n_rows)


@pytest.mark.parametrize(
    ("cost", "shift", "least"),
    [
        (DecisionCost(ABSOLUTE), 0, 0),
        (DecisionCost(ABSOLUTE, bounds=(None, 90), actions="integer"), 0, 0),
        (DecisionCost("9*(outcome > action) + " + ABSOLUTE), 0, 0),
        (DecisionCost(ABSOLUTE, bounds=(-7, None)), 0, -7),
        (DecisionCost(ABSOLUTE, bounds=(None, None)), 0, -70),
        (DecisionCost(ABSOLUTE), -40, -110),
        (DecisionCost("abs(outcome - 40 - action)"), 0, -110),
    ],
)
def test_no_order_is_negative_unless_the_bounds_the_outcomes_or_the_cost_ask_for_it(cost, shift, least):
    X, y = sloping(300)
    assert linear(cost).fit(X, y + shift).predict([[-5, 0.5, 0.5]]) == pytest.approx(least, rel=0.1)


def test_intermittent_demand_gets_each_cells_own_quantiles(tmp_path):
    rng = np.random.default_rng(1)
    cells = pd.DataFrame(itertools.product([0, 1], "abc"), columns=["offer", "item"])
    chances, sizes = np.where(cells["offer"], 0.75, 0.03), np.where(cells["item"] == "b", 40, 6)
    rows = rng.choice(6, 3000, p=[0.29, 0.29, 0.29, 0.04, 0.05, 0.04])
    y = (rng.random(3000) < chances[rows]) * rng.poisson(sizes[rows])
    model = saved_and_loaded(MetricRegressor("absolute", cv=2).fit(cells.iloc[rows], y), tmp_path)
    levels = np.array([0.5, 0.8, 0.95])
    right = stats.poisson.ppf(np.maximum(1 - (1 - levels) / chances[:, None], 0), sizes[:, None]).clip(0)
    assert_allclose(model.predict_quantiles(cells, levels), right, rtol=0.05, atol=1.2)
    assert_allclose(model.predict(cells), right[:, 0], rtol=0.05, atol=1.2)
    assert_array_equal(model.predict(cells[:3]), 0)


@pytest.mark.parametrize(("kind", "slope", "width"), [("linear", 0, 1), ("boosted", 0, 0), ("linear", -3, 1)])
def test_a_price_far_from_those_of_training_gets_the_cheapest_action(kind, slope, width, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"heat": rng.uniform(0, 10, 1500), "price": 1 + width * rng.uniform(size=1500)})
    cost = DecisionCost("price*max(outcome - action, 0) + max(action - outcome, 0)")
    y = 50 + X["heat"] + slope * X["price"] + 3 * rng.normal(size=1500)
    model = saved_and_loaded(MetricRegressor(cost, model=kind, cv=2).fit(X, y), tmp_path)
    prices = np.array([0.1, 1, 4.5] + [20] * (slope == 0))
    right = 55 + slope * prices + 3 * stats.norm.ppf(prices / (1 + prices))
    assert_allclose(model.predict(pd.DataFrame({"heat": 5.0, "price": prices})), right, atol=1.2)


@pytest.mark.parametrize(("name", "ratio"), [("rmsle", 1.002), ("mape", 0.95)])
def test_costs_of_ratios_are_learnt_on_the_logarithm(name, ratio, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    y, cost = np.exp(3 + X @ [1, 0.7] + 0.5 * rng.normal(size=2000)), get(name)
    model = saved_and_loaded(linear(name).fit(X[:600], y[:600]), tmp_path)
    rival = np.expm1(LinearRegression().fit(X[:600], np.log1p(y[:600])).predict(X[600:])).clip(0)
    assert -model.score(X[600:], y[600:]) < ratio * cost(y[600:], rival)
    assert model.held_out_score_ == pytest.approx(model.score(X[600:], y[600:]), rel=0.1)
    assert_allclose(model.predict_quantiles([[1, 0]], [0.5, 0.9])[0], np.exp([4, 4.64]), rtol=0.12)


def test_quantiles_hold_on_new_rows_and_never_cross():
    model = MetricRegressor("pinball@0.9", cv=2).fit(*sloping(1500))
    (X, y), levels = sloping(4000, seed=1), np.array([0.9, 0.05, 0.5])
    is_below = y[:, None] <= model.predict_quantiles(X, levels)
    for half in (X[:, 1] < 0.5, X[:, 1] >= 0.5):
        assert_allclose(is_below[half].mean(axis=0), levels, atol=0.04)
    with pytest.warns(UserWarning, match="looks broken"):
        wild = model.predict_quantiles(20 * X - 10, np.linspace(0.001, 0.999, 99))
    assert np.diff(wild).min() >= 0 == wild.min()
    assert model.feature_importances_[0] > model.feature_importances_[1] > 3 * abs(model.feature_importances_[2])
    for wrong in ([], [0.5, 1], [[0.5]]):
        with pytest.raises(ValueError, match="between 0 and 1"):
            model.predict_quantiles(X, wrong)


def test_the_importances_of_a_wide_table_find_its_column():
    X = sparse.random(400, 150, density=0.3, random_state=0, format="csr")
    assert linear("squared").fit(X, X[:, [140]].toarray().ravel()).feature_importances_.argmax() == 140


@pytest.mark.parametrize("kind", ["linear", "boosted"])
def test_most_of_what_selling_out_costs_is_recovered(kind):
    (X, demand), new = sloping(1200), sloping(3000, seed=1)
    stock = 31 + 20 * X[:, 0] + np.random.default_rng(2).normal(0, 2, 1200)
    sales, model = np.minimum(demand, stock), MetricRegressor("pinball@0.8", model=kind, cv=2)
    best, naive = model.fit(X, demand).score(*new), model.fit(X, sales).score(*new)
    assert best - model.fit(X, sales, censored=demand > stock).score(*new) < 0.3 * (best - naive)


@pytest.mark.parametrize(
    ("censored", "message"), [([1] * 20, "Every row is censored"), ([0, 2] * 10, "holds 2"), ([0, 1], "each of the 20")]
)
def test_bad_flags_are_named(censored, message):
    with pytest.raises(ValueError, match=message):
        linear("absolute").fit(*sloping(20), censored=censored)


@pytest.mark.parametrize(
    ("cost", "kind"),
    [
        (DecisionCost("4*max(outcome - action, 0) + max(action - outcome, 0)"), "auto"),
        (DecisionCost("(outcome - action)^2"), "linear"),
        (DecisionCost("20*(outcome > action) + max(action - outcome, 0)", actions="integer"), "boosted"),
        (DecisionCost("price*max(outcome - action, 0) + max(action - outcome, 0)"), "boosted"),
    ],
)
def test_no_action_or_quantile_moves_against_its_sign(cost, kind, tmp_path):
    """The truth waves along the first column, and goes the wrong way along the last."""
    X, y = sloping(500)
    y += 4 * np.sin(12 * X[:, 0]) + 5 * X[:, 2]
    model = MetricRegressor(cost, model=kind, monotone={0: 1, 1: 1, 2: -1}, cv=2)
    model = saved_and_loaded(model.fit(X, y, context={"price": 1 + X[::-1, 0]} if cost.columns else None), tmp_path)
    context = {"price": 1.5} if cost.columns else None
    for column, sign in model.monotone.items():
        swept = np.repeat(X[:20], 40, axis=0)
        swept[:, column] = np.tile(np.linspace(-0.5, 1.5, 40), 20)
        answers = np.column_stack([model.predict(swept, context), model.predict_quantiles(swept, [0.1, 0.9], context)])
        steps = sign * np.diff(answers.reshape(20, 40, 3), axis=1)
        assert steps.min() >= -1e-9
        assert column or steps.sum(axis=1).min() > 8


def test_monotone_is_refused_where_it_cannot_be_promised():
    revenue = DecisionCost("action*(action <= outcome)", greater_is_better=True)
    with pytest.raises(ValueError, match="monotone cannot be promised"):
        linear(revenue, monotone={0: 1}).fit(*sloping(50))


def test_reasons_add_up_to_the_action_and_a_moved_column_is_found():
    X, y = sloping(600)
    model = linear("pinball@0.9").fit(X, y)
    assert_allclose(model.explain(X[:5]).sum(axis=1), model.predict(X[:5]))
    assert model.check(sloping(600, seed=1)[0] ** [1, 3, 1]).columns["moved"].tolist() == [False, True, False]


def test_a_time_limit_drops_members_and_leaves_a_sound_model(monkeypatch):
    """Each look at the clock takes a second."""
    clock, (X, y) = itertools.count(), sloping(400)
    monkeypatch.setattr(time, "time", lambda: float(next(clock)))
    model = MetricRegressor("absolute", time_limit=100, cv=2).fit(X, y)
    assert next(clock) < 110
    assert len(model.leaderboard_) < 6
    assert -model.score(*sloping(1000, seed=1)) < 2.8  # a constant costs 5.5, and the best possible 2.4


def test_a_model_of_an_earlier_release_asks_to_be_fitted_again():
    model = load(Path(__file__).parents[1] / "storage/saved/v2/kinds/quantile.model")
    with pytest.raises(AttributeError, match="fit it again"):
        _ = model.feature_importances_
    with pytest.raises(ValueError, match="fit it again"):
        model.predict_quantiles([[0.0]], [0.5])
