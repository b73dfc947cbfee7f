"""MetricRegressor, as a user calls it."""

import pickle
from statistics import NormalDist

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from sklearn.linear_model import QuantileRegressor
from sklearn.model_selection import GroupKFold, ShuffleSplit, TimeSeriesSplit, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from metricfit import MetricRegressor, load, save
from metricfit.learning.forecasts import _training
from metricfit.learning.trees import _boosting
from metricfit.metrics import DecisionCost, get
from metricfit.solvers._convex import fit_convex
from metricfit.solvers._result import Settings
from metricfit.solvers.spaces._design import Design
from metricfit.storage._archive import read_archive, write_archive

FINE = "30*(outcome > action) + max(action - outcome, 0)"
PRICED = DecisionCost("price*max(outcome - action, 0) + max(action - outcome, 0)")


@pytest.fixture(autouse=True, scope="module")
def few_rounds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_boosting, "_MAX_ROUNDS", 60)
        yield


def spreading(n_rows, seed=0):
    """The outcome's mean and its standard deviation both rise with the first feature."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 2))
    return X, 10 + 5 * X[:, 0] + (0.5 + 2 * X[:, 0]) * rng.normal(size=n_rows)


def two_modes(n_rows):
    """The outcome is near 10 or near 50, and near 50 in a tenth of the rows of one kind and 90% of the other."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (n_rows, 1)).astype(float)
    return X, np.where(rng.uniform(size=n_rows) < 0.1 + 0.8 * X[:, 0], 50, 10) + rng.uniform(-1, 1, n_rows)


def shop(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "date": pd.date_range("2020-01-06", periods=n_rows),
            "town": rng.choice(["Ayr", "Ely", None], n_rows),
            "heat": np.where(rng.uniform(size=n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "price": rng.choice([0.25, 4.0], n_rows),
        }
    )
    mean = 20 + 10 * (table["date"].dt.day_of_week == 5) + 6 * (table["town"] == "Ely")
    return table, mean.to_numpy() + 3 * rng.normal(size=n_rows)


@parametrize_with_checks(
    [MetricRegressor("squared", model="linear", cv=2)],
    expected_failed_checks=lambda model: {
        f"check_sample_weight_equivalence_on_{kind}_data": "Folds, scales and leaf sizes count rows, not weights."
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("kind", "error"), [("linear", 0.15), ("boosted", 0.45), ("auto", 0.3)])
def test_a_linear_cost_gives_the_right_quantile(kind, error):
    cost = DecisionCost("9*max(outcome - action, 0) + max(action - outcome, 0)")
    new, _ = spreading(300, seed=1)
    best = 10 + 5 * new[:, 0] + (0.5 + 2 * new[:, 0]) * NormalDist().inv_cdf(0.9)
    model = MetricRegressor(cost, model=kind, cv=2).fit(*spreading(3000))
    assert np.abs(model.predict(new) - best).mean() < error
    assert ("forecast and residuals" in model.leaderboard_.index) == (kind != "linear")
    assert model.leaderboard_["weight"].sum() == pytest.approx(1)


@pytest.mark.parametrize("level", [0.1, 0.5, 0.95])
def test_the_linear_fit_reaches_the_cost_of_quantile_regression(level):
    X, y = spreading(400)
    metric = get(f"pinball@{level}")
    model = MetricRegressor(metric, model="linear").fit(X, y)
    exact = metric(y, QuantileRegressor(quantile=level, alpha=0).fit(X, y).predict(X))
    assert model.dual_gap_ <= 1e-4
    assert exact * (1 - 1e-6) <= -model.score(X, y) <= exact * (1 + 2e-4)


@pytest.mark.parametrize("max_iter", [3, 12, 500])
def test_the_bound_of_the_convex_solver_is_below_the_true_minimum(max_iter):
    """With this C the penalty is below 1e-6 of the objective, so a linear program gives the minimum."""
    X, y = spreading(80)
    y, weights, C = y - 12, 1 + X[:, 1], 1e6
    fit = fit_convex(lambda scores: np.abs(y - scores), weights, Design(X, True), Settings(C, 1e-4, max_iter))
    equations = np.hstack([X, np.ones((80, 1)), np.eye(80), -np.eye(80)])
    least = linprog(
        [0, 0, 0, *weights, *weights], A_eq=equations, b_eq=y, bounds=[(None, None)] * 3 + [(0, None)] * 160
    )
    assert fit.bound / C - 0.08 <= least.fun * (1 + 1e-6) <= (fit.objective / C - 0.08) * (1 + 2e-6)
    assert (fit.gap <= 1e-4) == (max_iter == 500)


@pytest.mark.parametrize("kind", ["linear", "boosted"])
def test_one_wild_outcome_does_not_spoil_a_median(kind):
    X, y = spreading(300)
    mild, wild = (MetricRegressor("absolute", model=kind, cv=2).fit(X, np.append(first, y[1:])) for first in (25, 1e9))
    assert wild.score(X[1:], y[1:]) == pytest.approx(mild.score(X[1:], y[1:]), rel=0.15)  # a constant is over 50% worse


def test_with_a_constant_feature_the_best_single_action_is_taken(tmp_path):
    _, y = two_modes(300)
    save(MetricRegressor(FINE, cv=2).fit(np.ones((300, 1)), y), tmp_path / "model")
    assert load(tmp_path / "model").predict([[1.0]]) == pytest.approx(11, abs=0.3)


def test_noise_features_get_a_penalty():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1100, 60)), rng.normal(size=1100)
    model = MetricRegressor("squared", model="linear").fit(X[:100], y[:100])
    assert -model.score(X[100:], y[100:]) < 1.4  # least squares would give about 2.5


@pytest.mark.parametrize("kind", ["linear", "boosted", "auto"])
def test_a_fixed_fine_picks_the_right_mode_where_the_mean_fails(kind):
    """Covering the upper mode wastes 40 whenever the lower comes, which pays only if the upper is likely."""
    X, y = two_modes(800)
    cost = DecisionCost(FINE)
    model = MetricRegressor(cost, model=kind, cv=2).fit(X, y)
    assert_allclose(model.predict([[0.0], [1.0]]), [11, 51], atol=0.5)
    assert cost(y, model.predict(X)) < 0.4 * cost(y, 14 + 32 * X[:, 0])
    game = model.leaderboard_["score"].filter(like="game on outcomes").item()
    assert -game < 1.15 * cost(y, 11 + 40 * X[:, 0])


def test_a_fine_on_whole_outcomes_orders_whole_numbers():
    X, _ = spreading(600)
    y = np.random.default_rng(0).poisson(1 + 3 * X[:, 0])
    actions = MetricRegressor(FINE.replace("30", "5"), model="linear", cv=2).fit(X, y).predict(X)
    assert (actions % 1 == 0).all()


@pytest.mark.parametrize(
    ("formula", "kind"),
    [
        ("{}*max(outcome - action, 0) + max(action - outcome, 0)", "auto"),
        ("{}*{unit}*(outcome > action) + abs(action - outcome)", "linear"),
    ],
)
def test_cents_and_euros_give_the_same_decisions(formula, kind):
    X, y = spreading(300)
    euros, cents = (
        MetricRegressor(formula.format(7, unit=unit), model=kind, cv=2).fit(X, unit * y).predict(X) for unit in (1, 100)
    )
    assert_allclose(cents, 100 * euros, rtol=1e-5)


@pytest.fixture(scope="module")
def priced():
    return MetricRegressor(PRICED, cv=TimeSeriesSplit(2)).fit(*shop(900))


def test_a_raw_table_with_prices_gets_each_rows_own_quantile(priced):
    new = pd.DataFrame({"date": pd.to_datetime(["2022-07-02", "2022-07-04"]), "town": "Ely", "heat": 0.0})
    for price, margin in ((0.25, -2.5), (4.0, 2.5)):
        assert_allclose(priced.predict(new.assign(price=price)), np.array([36, 26]) + margin, atol=2)


def test_context_apart_from_the_features_is_a_feature_and_is_routed():
    table, y = shop(400)
    X, context = pl.DataFrame({"town": table["town"].fillna("").tolist()}), table[["price"]]
    model = MetricRegressor(PRICED, model="linear", cv=2).fit(X, y, context=context)
    assert (model.predict(X, {"price": 4.0}) > model.predict(X, {"price": 0.25}) + 3).all()
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(context=True).set_predict_request(context=True)
        routed = cross_val_score(model, table[["town"]], y, scoring=PRICED.scorer, cv=2, params={"context": context})
    assert_allclose(routed, cross_val_score(model, table[["town", "price"]], y, cv=2), rtol=0.01)


def test_weights_move_the_quantile_and_a_weight_of_zero_drops_a_row():
    y = np.tile([0.0, 1.0, 1e9], 40)
    X = np.ones((120, 1))
    for weights, median in (([1, 3, 0], 1), ([3, 1, 0], 0)):
        model = MetricRegressor("absolute", model="linear").fit(X, y, np.tile(weights, 40))
        assert model.predict(X[:1]) == pytest.approx(median, abs=0.01)


@pytest.mark.parametrize(
    "cv", [2, GroupKFold(2), ShuffleSplit(2, test_size=0.5, random_state=0), [(range(80), range(80, 160))]]
)
def test_any_splitter_will_do(cv):
    X, y = spreading(160)
    cv = [tuple(map(np.array, fold)) for fold in cv] if isinstance(cv, list) else cv
    groups = None if isinstance(cv, ShuffleSplit | list) else np.arange(160) // 8
    model = MetricRegressor("squared", model="boosted", cv=cv, n_jobs=2).fit(X, y, groups=groups)
    assert 1.5 < -model.held_out_score_ < 0.9 * y.var()


def test_actions_keep_to_their_bounds_and_their_type():
    X, y = spreading(300)
    cost = DecisionCost("abs(outcome - action)", bounds=(11, 13.5), actions="integer")
    actions = MetricRegressor(cost, model="linear").fit(X, y).predict(X)
    assert actions.dtype.kind == "i"
    assert set(actions) == {11, 12, 13}


def test_a_fee_leaves_a_band_in_which_to_hold():
    X, y = spreading(1500)
    gain = DecisionCost(
        "action*outcome - abs(action)", actions={"sell": -1, "hold": 0, "buy": 1}, greater_is_better=True
    )
    model = MetricRegressor(gain, model="linear", cv=2).fit(X, y - 12.5)
    assert model.predict([[0.1, 0.5], [0.5, 0.5], [0.9, 0.5]]).tolist() == ["sell", "hold", "buy"]
    assert model.score(X, y - 12.5) == gain(y - 12.5, model.predict(X)) > 0.4


def test_a_price_is_set_for_the_most_revenue():
    """A buyer who would pay anything up to a limit, with equal chances, brings most at half of it."""
    rng = np.random.default_rng(0)
    limit = rng.uniform(50, 150, 1500)
    revenue = DecisionCost("action*(action <= outcome)", greater_is_better=True)
    model = MetricRegressor(revenue, model="linear", cv=2).fit(limit[:, None], limit * rng.uniform(size=1500))
    assert_allclose(model.predict([[70.0], [130.0]]), [35, 65], rtol=0.2)


def test_a_model_survives_a_file_and_a_pickle(priced, tmp_path):
    table, y = shop(50, seed=1)
    save(priced, tmp_path / "model")
    for twin in (load(tmp_path / "model"), pickle.loads(pickle.dumps(priced))):
        assert_array_equal(twin.predict(table), priced.predict(table))
        assert twin.score(table, y) == priced.score(table, y)
        assert twin.leaderboard_.equals(priced.leaderboard_)
        assert twin.metric == PRICED


def fine(outcome, action):
    return 30 * (outcome > action) + np.maximum(action - outcome, 0)


@pytest.fixture(scope="module")
def every_rule(tmp_path_factory):
    """A model of a Python function that keeps all its members, and its file."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_training, "greedy_weights", lambda rows, each: np.full(len(each), 1 / len(each)))
        model = MetricRegressor(DecisionCost(fine), model="boosted", cv=2).fit(*spreading(200))
    save(model, path := tmp_path_factory.mktemp("regressor") / "model")
    return model, path


def test_a_function_is_saved_by_name_only(every_rule):
    model, path = every_rule
    X, y = spreading(30)
    assert_array_equal(load(path).predict(X), model.predict(X))
    with pytest.raises(ValueError, match="'fine', which a model file stores by name only"):
        load(path).score(X, y)
    assert load(path, metric=fine).score(X, y) == load(path, metric=DecisionCost(fine)).score(X, y) == model.score(X, y)
    with pytest.raises(ValueError, match="was trained on DecisionCost"):
        load(path, metric=DecisionCost(fine, bounds=(0, 1)))


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: record["_scorer"].update(forecast=None),
        lambda record: record["_scorer"]["of_rules"].reverse(),
        lambda record: record["_scorer"]["of_rules"][1]["parts"][0].update(view="__class__"),
        lambda record: record["_scorer"].update(sees_forecast=[True] * 4),
        lambda record: record["_policy"].update(weights=np.ones(3)),
        lambda record: record["_policy"]["rules"][0].update(margins=np.ones(3)),
        lambda record: record["_policy"]["rules"][2]["grid"].update(tops=np.ones(3)),
        lambda record: record["_policy"]["cost"].update(formula="open('file')"),
    ],
)
def test_a_damaged_file_is_refused(every_rule, damage, tmp_path):
    record = read_archive(every_rule[1].read_bytes())
    damage(record["fitted"])
    write_archive(tmp_path / "model", record)
    with pytest.raises(ValueError, match="is damaged"):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (MetricRegressor("f1"), {}, "cannot be trained on a numeric outcome"),
        (MetricRegressor(fine), {}, "wrap a function .* in DecisionCost"),
        (MetricRegressor("squared", model="trees"), {}, "model is 'trees'"),
        (MetricRegressor("squared", cv=1), {}, "two or more folds"),
        (MetricRegressor("squared"), {"context": {"price": 1}}, "context has no effect"),
        (MetricRegressor("squared"), {"y": ["a"] * 20}, "y must be an array of real numbers"),
        (MetricRegressor("outcome - action"), {}, "has no minimum"),
        (MetricRegressor(PRICED), {}, "needs the outside column"),
        (MetricRegressor(PRICED), {"context": {"price": [np.inf] * 20}}, r"context\['price'\]\[0\] is inf"),
    ],
)
def test_bad_input_is_named(model, arguments, message):
    X, y = spreading(20)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": y} | arguments)
