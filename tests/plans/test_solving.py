"""Solved plans beside enumeration, dynamic programming and SciPy's own solvers."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import Bounds, LinearConstraint, milp, minimize

from metricfit.games.outcome._rows import Rows
from metricfit.metrics import DecisionCost
from metricfit.plans import _highs, _solve
from metricfit.plans._forecasts import hindsight_curves
from metricfit.plans._plan import Planned
from metricfit.plans._table import read_plans

SHORT, OVER = "max(outcome - action, 0)", "max(action - outcome, 0)"
LEVEL = "cumsum(0.9*max(action, 0) + min(action, 0))"


def solved(cost, table):
    """Plan for outcomes that are known."""
    rows = Rows.of(cost.of_rows(), table["y"].to_numpy(float), cost.read_context(table, len(table)))
    return Planned.solve(hindsight_curves(rows), read_plans(cost.planning, table, None), cost.sign, with_prices=True)


def small_plans(seed, n_plans=6, size=4):
    rng, n_rows = np.random.default_rng(seed), n_plans * size
    table = pd.DataFrame({"day": np.repeat(np.arange(n_plans), size), "hour": np.tile(np.arange(size), n_plans)})
    table["y"], table["price"] = rng.uniform(0, 5, n_rows), rng.integers(1, 5, n_rows)
    table["shelf"], table["budget"] = rng.integers(1, 5, n_rows), np.repeat(rng.integers(4, 14, n_plans), size)
    return table.assign(side=np.where(table["hour"] % 2, "north", "south"))


def by_side(a):
    return np.column_stack([a[:, ::2].sum(1), a[:, 1::2].sum(1)])


# Each constraint, and what says which of a plan's candidate actions (down) meet it.
CONSTRAINTS = {
    "sum(price*action) <= budget": lambda a, t: a @ t["price"] <= t["budget"].iloc[0],
    "abs(diff(action)) <= 1": lambda a, t: (abs(np.diff(a)) <= 1).all(1),
    "2 <= sum(action, by=side) <= 3": lambda a, t: np.isin(by_side(a), [2, 3]).all(1),
    "sum(action) == 6 and action <= shelf + 1": lambda a, t: (a.sum(1) == 6) & (a <= t["shelf"].to_numpy() + 1).all(1),
    "cumsum(action - 2) <= 0": lambda a, t: ((a - 2).cumsum(1) <= 0).all(1),
    "sum(max(action - 1, 0)) <= 2": lambda a, t: np.maximum(a - 1, 0).sum(1) <= 2,
    "sum(abs(diff(action, by=side))) <= 1": lambda a, t: abs(a[:, 2:] - a[:, :2]).sum(1) <= 1,
    "sum((side == 'north')*action) <= 2": lambda a, t: by_side(a)[:, 1] <= 2,
}
FORMULAS = {
    f"5*{SHORT} + price*{OVER}": lambda y, a, price: 5 * np.maximum(y - a, 0) + price * np.maximum(a - y, 0),
    f"9*(outcome > action) + {OVER}": lambda y, a, price: 9 * (y > a) + np.maximum(a - y, 0),
    "(price - outcome)*action": lambda y, a, price: (price - y) * a,
    "price*(outcome - action)^2": lambda y, a, price: price * (y - a) ** 2,
}


@pytest.mark.parametrize("actions", [{"actions": "integer", "bounds": (0, 4)}, {"actions": [0, 1, 3, 4]}], ids=str)
@pytest.mark.parametrize("formula", FORMULAS)
def test_small_plans_equal_enumeration_whatever_the_order_of_rows(formula, actions):
    levels = range(5) if "bounds" in actions else actions["actions"]
    candidates = np.array(list(itertools.product(levels, repeat=4)), float)
    for seed, (constraint, allows) in enumerate(CONSTRAINTS.items()):
        cost = DecisionCost(formula, together="day", order="hour", subject_to=constraint, **actions)
        table = small_plans(seed).sample(frac=1, random_state=seed)
        table["action"] = solved(cost, table).numbers
        for _, plan in table.sort_values("hour").groupby("day"):
            y, price, taken = (plan[name].to_numpy() for name in ("y", "price", "action"))
            assert allows(taken[None], plan)[0], constraint
            least = FORMULAS[formula](y, candidates[allows(candidates, plan)], price).sum(1).min()
            assert FORMULAS[formula](y, taken, price).sum() == pytest.approx(least, abs=1e-6), constraint


def test_a_gain_with_terms_that_tie_rows_equals_enumeration():
    gain = "3*min(outcome, action) - action - 0.5*diff(action)^2 - 0.3*abs(cumsum(action - 2))"
    cost = DecisionCost(gain, greater_is_better=True, actions="integer", bounds=(0, 4), together="day")
    table, a = small_plans(0), np.array(list(itertools.product(range(5), repeat=4)), float)
    ties = 0.5 * (np.diff(a) ** 2).sum(1) + 0.3 * abs((a - 2).cumsum(1)).sum(1)
    best = [((3 * np.minimum(y, a) - a).sum(1) - ties).max() for y in table["y"].to_numpy().reshape(-1, 4)]
    assert cost(table["y"], solved(cost, table).numbers, context=table) * len(table) == pytest.approx(sum(best))


@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_a_ramp_is_feasible_and_as_cheap_as_a_general_optimiser_makes_it(scale):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"y": scale * (5 + rng.normal(size=12))})
    formula = f"exp((outcome - action)/{scale}) + (action - outcome)/{scale}"
    cost = DecisionCost(formula, subject_to=f"abs(diff(action)) <= {0.3 * scale}", bounds=(0, 10 * scale))
    actions, y = solved(cost, table).numbers / scale, table["y"].to_numpy() / scale
    assert abs(np.diff(actions)).max() <= 0.3 + 1e-6 / max(scale, 1)
    ramp = LinearConstraint(np.diff(np.eye(12), axis=0), -0.3, 0.3)
    least = minimize(lambda a: (np.exp(y - a) + a - y - 1).sum(), np.full(12, 5.0), constraints=ramp).fun
    assert (np.exp(y - actions) + actions - y - 1).sum() == pytest.approx(least, rel=0.01)


def test_a_battery_does_not_burn_energy_by_charging_and_discharging_at_once():
    table = pd.DataFrame({"y": [-5.0, -6, -4, 3, -2], "start": 0.9})
    cost = DecisionCost("outcome*action", bounds=(-0.5, 0.5), subject_to=f"0 <= start + {LEVEL} <= 1")
    actions, least = solved(cost, table).numbers, np.inf
    levels = 0.9 + np.cumsum(np.where(actions > 0, 0.9, 1) * actions)
    assert levels.min() >= -1e-6
    assert levels.max() <= 1 + 1e-6
    for charges in map(np.array, itertools.product([0, 1], repeat=5)):
        level = LinearConstraint(np.tril(np.ones((5, 5))) * (1 - 0.1 * charges), -0.9, 0.1)
        result = milp(table["y"], constraints=level, bounds=Bounds(0.5 * charges - 0.5, 0.5 * charges))
        least = min(least, result.fun) if result.success else least
    assert actions @ table["y"] == pytest.approx(least)


def test_a_price_is_what_one_more_unit_saves():
    table = pd.DataFrame({"y": [10.0, 20, 30], "price": [1, 2, 3]})

    def at(budget):
        cost = DecisionCost("(outcome - action)^2", subject_to=[f"sum(price*action) <= {budget}", "action <= 99"])
        plan = solved(cost, table)
        return ((plan.numbers - table["y"]) ** 2).sum(), plan.constraints()

    constraints = at(100)[1]
    assert constraints["price"].tolist() == pytest.approx([at(99.5)[0] - at(100.5)[0], 0], rel=1e-4)
    assert constraints["binds"].tolist() == [True, False]
    assert constraints["slack"].tolist() == pytest.approx([0, 99 - (30 - 3 * 40 / 14)], abs=1e-4)


def test_a_bound_that_is_a_column_holds_and_has_a_price():
    table = pd.DataFrame({"y": [10.0, 2], "shelf": [4.5, 4.5]})
    plan = solved(DecisionCost(f"3*{SHORT} + {OVER}", bounds=(0, "shelf"), actions="integer"), table)
    assert plan.written.tolist() == [4, 2]
    assert plan.constraints()["price"].tolist() == pytest.approx([3, 0])


@pytest.mark.parametrize("sense", ["<=", "==", ">="])
def test_one_budget_over_many_rows_is_sorted_and_loses_next_to_nothing(sense, monkeypatch):
    rng, sizes, loaded = np.random.default_rng(0), [], _highs._loaded
    table = pd.DataFrame({"y": rng.normal(size=1500), "w": rng.integers(1, 30, 1500)})
    limit = 18_000 if sense == ">=" else 2000
    monkeypatch.setattr(_solve, "MOST_ROWS", 100)
    monkeypatch.setattr(_highs, "_loaded", lambda one, *rest: sizes.append(len(one.costs)) or loaded(one, *rest))
    cost = DecisionCost("outcome*action", actions=[0, 1], subject_to=f"sum(w*action) {sense} {limit}")
    actions = solved(cost, table).numbers
    least = np.append(0, np.full(table["w"].sum(), np.inf))  # of each total weight
    for y, weight in zip(table["y"], table["w"], strict=True):
        least[weight:] = np.minimum(least[weight:], least[:-weight] + y)
    allowed = np.arange(len(least))[{"<=": np.s_[: limit + 1], "==": [limit], ">=": np.s_[limit:]}[sense]]
    assert actions @ table["w"] in allowed
    assert actions @ table["y"] == pytest.approx(least[allowed].min(), rel=1e-4)
    assert max(sizes) < 500


@pytest.mark.parametrize("actions", ["integer", None])
def test_a_budget_over_many_amounts_is_as_cheap_as_dynamic_programming_makes_it(actions):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"y": rng.integers(0, 12, 80), "price": rng.integers(1, 6, 80), "margin": rng.uniform(1, 9, 80)}
    )
    cost = DecisionCost(f"margin*{SHORT} + {OVER}", actions=actions, subject_to="sum(price*action) <= 601")
    least = np.zeros(602)  # within each budget
    for y, price, margin in table.itertuples(index=False):
        least = np.min([np.append(np.full(a * price, np.inf), least)[:602] + margin * (y - a) for a in range(y + 1)], 0)
    taken = solved(cost, table).numbers
    assert taken @ table["price"] <= 601 + 1e-6
    assert 80 * cost(table["y"], taken, context=table) == pytest.approx(least[-1], rel=1e-4 if actions else 3e-3)


def test_an_infeasible_plan_names_itself_and_only_the_constraints_in_conflict():
    table = small_plans(0).assign(minimum=lambda t: 9 * (t["day"] >= 2))
    constraints = ["abs(diff(action)) <= 3", "sum(price*action) <= budget", "action >= minimum"]
    plan = solved(DecisionCost(f"{SHORT} + {OVER}", together="day", subject_to=constraints), table)
    expected = r"^day=2: `sum\(price\*action\) <= budget` and `action >= minimum` cannot both hold; 3 other plan"
    with pytest.raises(ValueError, match=expected):
        plan.feasible()
    assert (np.isnan(plan.written) == (table["day"] >= 2)).all()
    whole = DecisionCost(f"{SHORT} + {OVER}", actions="integer", subject_to="sum(2*action) == 7")
    with pytest.raises(ValueError, match="cannot hold with whole actions"):
        solved(whole, table).feasible()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subject_to": "action >= outcome"}, "cannot name the outcome.*fine"),
        ({"subject_to": "sum(action^2) <= 4"}, "not linear.*solver"),
        ({"subject_to": "sum(action*action) <= 4"}, "not linear"),
        ({"subject_to": "abs(diff(action)) >= 0"}, "not convex"),
        ({"subject_to": "sum(action > 0) <= 99"}, "only if the actions are listed"),
        ({"subject_to": "sum(action) < 4"}, "'<=', '>=' or '=='"),
        ({"subject_to": "sum(price) <= 4"}, "ignores the action"),
        ({"subject_to": "sum(action) <= 99*shelf", "together": "day"}, "day=0: .*one value of 'shelf'"),
        ({"subject_to": "sum(action) <= budgets"}, "'budgets'.*budget"),
        ({"subject_to": "diff(action) <= 1", "order": "hour"}, "two rows have the same 'hour'"),
        ({"subject_to": "diff(action) <= 1", "order": "side"}, "holds text"),
        ({"subject_to": "sum(action/hour) <= 1"}, "inf|nan"),
        ({"subject_to": 5}, "subject_to is"),
        ({"together": "day", "item": "day"}, "same in all rows"),
        ({"solver": "highs"}, "pass a function"),
    ],
)
def test_what_cannot_be_solved_is_refused_even_if_it_would_not_bind(options, message):
    with pytest.raises(ValueError, match=message):
        solved(DecisionCost(f"{SHORT} + {OVER}", **options), small_plans(0))


def test_limits_on_size_and_time_and_a_cost_without_end_are_errors(monkeypatch):
    table, cost = small_plans(0), DecisionCost(f"{SHORT} + {OVER}", subject_to="sum(action) <= 3", actions="integer")
    with pytest.raises(ValueError, match="falls without end"):
        solved(DecisionCost("outcome*action", subject_to="sum(action) == 1"), table)
    monkeypatch.setattr(_highs, "SECONDS", 0)
    with pytest.raises(ValueError, match="limit of 0 seconds"):
        solved(cost, table)
    monkeypatch.setattr(_solve, "MOST_ROWS", 10)
    with pytest.raises(ValueError, match="24 rows, past the limit of 10"):
        solved(cost, table)


def test_a_solver_of_ones_own_gets_unit_costs_or_a_table_and_is_checked():
    table = small_plans(0)

    def cheapest(costs, rows):
        assert_allclose(costs, rows["price"] - rows["y"])
        return np.arange(len(rows)) == costs.argmin()

    def level(costs, rows):
        return np.full(len(rows), costs.sum().idxmin())

    linear = DecisionCost("(price - outcome)*action", actions=[0, 1], together="day", solver=cheapest)
    by_highs = linear.planned(solver=None, subject_to="sum(action) == 1")
    assert (solved(linear, table).written == solved(by_highs, table).written).all()
    curved = DecisionCost(f"2*{SHORT} + {OVER}", actions="integer", together="day", solver=level)
    by_highs = curved.planned(solver=None, subject_to="diff(action) == 0")
    assert (solved(curved, table).written == solved(by_highs, table).written).all()
    for answer, message in (([1], "shape"), ([0.5] * 4, "no open action"), ([np.nan] * 4, "NaN"), ([1] * 4, "break")):
        with pytest.raises(ValueError, match=message):
            solved(linear.planned(solver=lambda *_, own=answer: own, subject_to="sum(action) <= 2"), table)
