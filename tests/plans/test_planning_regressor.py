"""``MetricRegressor`` under a cost whose rows share constraints."""

import itertools
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold

import metricfit
from metricfit import MetricRegressor
from metricfit.learning._own_folds import keeping_folds
from metricfit.metrics import DecisionCost

STOCK = "6*max(outcome - action, 0) + price*max(action - outcome, 0)"
BUDGET = "sum(price*action) <= budget"


def kitchen(n_days, seed):
    """Heat raises the demand for one product, and lowers it for another."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"day": np.repeat([f"day {seed}-{n}" for n in range(n_days)], 3)})
    X["product"], X["price"] = np.tile(["ice", "soup", "tea"], n_days), np.tile([1, 2, 3], n_days)
    X["heat"], X["budget"] = np.repeat(rng.normal(size=n_days), 3), np.repeat(rng.integers(15, 50, n_days), 3)
    mean = 6 + np.tile([2, -2, 0], n_days) * X["heat"]
    return X, np.maximum(mean + np.tile([0.3, 1, 2], n_days) * rng.normal(size=len(X)), 0).to_numpy()


def stock(**options):
    given = {"actions": "integer", "bounds": (0, 14), "together": "day", "item": "product", "subject_to": BUDGET}
    return DecisionCost(STOCK, **given | options)


def by_enumeration(costs, rows):
    each = np.array(list(itertools.product(range(costs.shape[1]), repeat=len(rows))))
    each = each[costs.columns.to_numpy()[each] @ rows["price"] <= rows["budget"].iloc[0]]
    return costs.columns[each[costs.to_numpy()[range(len(rows)), each].sum(axis=1).argmin()]]


@pytest.fixture(scope="module")
def model():
    return MetricRegressor(stock(), model="linear").fit(*kitchen(150, 0))


def test_plans_are_feasible_the_cheapest_by_enumeration_and_alike_in_any_order_or_library(model):
    X, _ = kitchen(40, 1)
    actions = model.predict(X)
    assert ((X["price"] * actions).groupby(X["day"]).sum() <= X.groupby("day")["budget"].first()).all()
    enumerated = pickle.loads(pickle.dumps(model))
    enumerated._metric = stock(solver=by_enumeration)
    assert_array_equal(actions, enumerated.predict(X))
    order = np.random.default_rng(0).permutation(len(X))
    assert_array_equal(model.predict(X.iloc[order]), actions[order])
    assert_array_equal(model.predict(pl.DataFrame(X.to_dict("list"))), actions)
    assert_array_equal(model.predict(dd.from_pandas(X, npartitions=7)), actions)
    assert_array_equal(model.predict(X.drop(columns="budget"), {"budget": X["budget"]}), actions)


def test_planning_beats_scaling_the_actions_down_and_expects_what_it_pays(model):
    X, y = kitchen(400, 2)
    plan, free = model.plan(X), model.predict(X, subject_to=[])
    shares = np.minimum(1, X["budget"] / (X["price"] * free).groupby(X["day"]).transform("sum"))
    paid = model._metric(y, plan.rows["action"], context=X)
    assert paid < 0.92 * model._metric(y, np.floor(free * shares), context=X)
    assert plan.rows["expected_cost"].mean() == pytest.approx(paid, rel=0.1)
    assert model.held_out_score_ == pytest.approx(-paid, rel=0.2)
    assert_array_equal(plan.rows["action"][:60], model.predict(X[:60]))
    spent = (X["price"] * plan.rows["action"]).groupby(X["day"], sort=False).sum()
    assert_allclose(plan.constraints["slack"], X["budget"][::3].to_numpy() - spent)
    assert plan.constraints["plan"][0] == "day=day 2-0"
    assert 0.5 < plan.constraints["binds"].mean() < 1


def test_items_get_their_own_slopes_and_a_budget_or_a_plans_name_is_no_feature(model):
    X, _ = kitchen(50, 3)
    means = np.maximum(6 + np.tile([2, -2, 0], 50) * X["heat"], 0)
    assert_allclose(model.plan(X).rows["forecast"], means, atol=0.6)
    assert model.feature_names_in_.tolist() == ["product", "price", "heat"]
    assert model.feature_importances_[2] > 0
    assert_allclose(model.explain(X).sum(axis=1), model.plan(X).rows["forecast"])
    assert model.check(*kitchen(20, 4)).estimate == pytest.approx(-model.score(*kitchen(20, 4)))


@pytest.mark.parametrize("together", [None, "day"])
def test_items_get_their_own_shapes_of_residuals(together):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": np.repeat(np.arange(900), 2), "item": np.tile([7, 9], 900), "x": rng.normal(size=1800)})
    y = 20 + np.tile([1, -1], 900) * (rng.exponential(size=1800) - 1)
    cost = DecisionCost("max(19*(outcome - action), action - outcome)", item="item", together=together)
    model = MetricRegressor(cost, model="linear").fit(X, y)
    expected = [19 - np.log(0.05), 21 + np.log(0.95)]
    assert_allclose(model.predict(X).reshape(-1, 2).mean(axis=0), expected, atol=0.3)
    assert_allclose(model.predict_quantiles(X, [0.95]).reshape(-1, 2).mean(axis=0), expected, atol=0.3)


@pytest.mark.parametrize("options", [{}, {"together": "day", "item": "product"}], ids=["plain", "plans"])
@pytest.mark.parametrize("actions", [None, "integer", [0, 4, 8]], ids=str)
def test_loose_constraints_give_the_actions_of_none_and_tight_ones_need_no_new_fit(options, actions):
    (X, y), new = kitchen(40, 0), kitchen(10, 1)[0]
    X = X if options else X.drop(columns="day")
    free, loose = (
        MetricRegressor(DecisionCost(STOCK, actions=actions, subject_to=constraint, **options), model="linear", cv=2)
        for constraint in (None, "sum(action) <= 1e6")
    )
    assert_array_equal(free.fit(X, y).predict(new), loose.fit(X, y).predict(new))
    tight = free.predict(new[:3], subject_to="sum(action) <= 8")
    assert tight.sum() == pytest.approx(8)
    assert tight.min() >= 0


@pytest.mark.parametrize("cv", [3, KFold(3, shuffle=True, random_state=0)], ids=["number", "splitter"])
def test_folds_keep_plans_whole(cv):
    X, y = kitchen(40, 0)
    with keeping_folds() as kept:
        MetricRegressor(stock(), model="linear", cv=cv).fit(X, y)
    for train, test in kept[0].folds:
        assert set(X["day"][train].value_counts()) == set(X["day"][test].value_counts()) == {3}
        assert set(X["day"][train]).isdisjoint(X["day"][test])


@pytest.mark.parametrize("together", [None, "day"])
def test_a_cost_whose_only_minimum_is_the_constraints(together):
    (X, y), new = kitchen(60, 0), kitchen(1, 1)[0].assign(heat=2.0)
    X, options = X if together else X.drop(columns="day"), {"together": together, "item": "product"}
    share = DecisionCost(
        "outcome*action", greater_is_better=True, bounds=(0, None), subject_to="sum(action) == 1", **options
    )
    model = MetricRegressor(share, model="linear").fit(X, y)
    assert pickle.loads(pickle.dumps(model)).predict(new).tolist() == [1, 0, 0]
    unmet = DecisionCost("max(outcome - action, 0)", subject_to="sum(action) <= 15", **options)
    actions = MetricRegressor(unmet, model="linear").fit(X, y).predict(new)
    assert actions.sum() == pytest.approx(15)
    assert actions[0] > actions[2] > actions[1] >= 0


def test_outcomes_that_multiply_are_planned_better_under_a_log_link(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": np.repeat(np.arange(600), 4), "x": rng.normal(size=2400), "z": rng.normal(size=2400)})
    mean = np.exp(X["x"] - 0.5 * X["z"]).to_numpy()
    X["toll"] = rng.uniform(0, 2, 2400)
    cost = DecisionCost("(outcome + toll)*action", actions=[0, 1], together="day", subject_to="sum(action) == 1")
    model = MetricRegressor(cost, model="linear").fit(X[:1200], (mean * rng.gamma(4, 0.25, 2400))[:1200])
    metricfit.save(model, tmp_path / "m")
    best = (mean + X["toll"].to_numpy())[1200:].reshape(-1, 4).argmin(axis=1)
    assert (metricfit.load(tmp_path / "m").predict(X[1200:]).reshape(-1, 4).argmax(axis=1) == best).mean() > 0.93


@pytest.mark.parametrize("metric", ["rmsle", "pinball@0.9"])
def test_any_forecast_takes_a_constraint_even_of_logs_or_of_many_zeros(metric):
    X, y = kitchen(60, 0)
    X, y = X[["product", "heat"]], y * (np.arange(180) % 2)
    model = MetricRegressor(metric, model="linear", cv=2).fit(X, y)
    half = model.predict(X[:9]).sum() / 2
    plan = model.plan(X[:9], subject_to=f"sum(action) <= {half}")
    assert plan.rows["action"].sum() == pytest.approx(half, rel=0.01)
    assert plan.rows["action"].min() >= 0
    assert model.plan(X).rows["forecast"].mean() == pytest.approx(y.mean(), rel=0.25)


def test_infeasible_plans_are_an_error_or_blank_and_a_fit_warns_of_them(model):
    X, y = kitchen(30, 1)
    X.loc[3:5, "budget"] = -1
    with pytest.raises(ValueError, match=r"day=day 1-1: .* cannot hold.*on_infeasible"):
        model.predict(X)
    assert np.flatnonzero(np.isnan(model.predict(X, on_infeasible="missing"))).tolist() == [3, 4, 5]
    assert model.plan(X, on_infeasible="missing").constraints["slack"].isna().tolist()[:3] == [False, True, False]
    with pytest.warns(UserWarning, match="day=day 1-1.*not judged"):
        assert np.isfinite(clone(model).fit(X, y).held_out_score_)
    with pytest.raises(ValueError, match="No plan is feasible"):
        clone(model).fit(X.assign(budget=-1), y)


def test_constraints_are_saved_a_solver_by_name_and_export_refuses(model, tmp_path):
    (X, y), path = kitchen(20, 1), tmp_path / "m"
    metricfit.save(model, path)
    assert metricfit.load(path).metric == stock()
    assert_array_equal(metricfit.load(path).predict(X), model.predict(X))
    with pytest.raises(ValueError, match="had none"):
        metricfit.load(path, solver=by_enumeration)
    own = MetricRegressor(stock(subject_to=None, solver=by_enumeration), model="linear", cv=2).fit(X, y)
    metricfit.save(own, path)
    with pytest.raises(ValueError, match=r"'by_enumeration'.*solver="):
        metricfit.load(path).predict(X)
    for opened in (metricfit.load(path, solver=by_enumeration), pickle.loads(pickle.dumps(own))):
        assert_array_equal(opened.predict(X), own.predict(X))
    with pytest.raises(ValueError, match=r"cannot be exported.*constraints"):
        metricfit.export(model, tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("options", "parameters", "message"),
    [
        ({"item": "products"}, {}, "no column of X.*product"),
        ({"item": "price"}, {}, "takes as a number"),
        ({"together": "week"}, {}, "'week'"),
        ({}, {"monotone": {"heat": 1}}, "monotone"),
    ],
)
def test_a_fit_refuses_what_it_cannot_do(options, parameters, message):
    with pytest.raises(ValueError, match=message):
        MetricRegressor(stock(**options), **parameters).fit(*kitchen(10, 0))
