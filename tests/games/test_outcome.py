"""Numeric outcomes: the survey of a cost, its direct loss, and the game over a grid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from metricfit.games.cost._game import RowCostGame
from metricfit.games.outcome._direct import direct_loss, extended_costs
from metricfit.games.outcome._grid import Grid, cost_tables, first_intercept, grid_loss, likeliest_action, play
from metricfit.games.outcome._rows import Rows
from metricfit.games.outcome._survey import survey
from metricfit.metrics import DecisionCost, get

RNG = np.random.default_rng(0)
Y, PRICE = RNG.normal(10, 2, 400), RNG.uniform(1, 3, 400)
FINE = DecisionCost("20*(outcome > action) + price*max(action - outcome, 0)")


def rows_of(cost):
    return Rows.of(cost, Y, cost.read_context({"price": PRICE}, len(Y)))


@pytest.mark.parametrize(
    ("cost", "is_convex", "is_shift_invariant"),
    [
        (get("pinball@0.9"), True, True),
        (DecisionCost("3*min(action, outcome) - action", greater_is_better=True), True, True),
        (DecisionCost("(outcome > action)*(outcome - action) + exp(action - outcome)"), True, True),
        (DecisionCost("price*abs(outcome - action)"), True, False),
        (DecisionCost(lambda y, a: (1000 * y - a) ** 2), True, False),
        (DecisionCost("action*(10 - outcome) + 0.1*abs(action)", bounds=(-1, 1)), True, False),
        (DecisionCost("0.01*(outcome > action) + (outcome - action)^2"), False, True),
        (DecisionCost("action*(action <= outcome)", greater_is_better=True), False, False),
        (DecisionCost("abs(outcome - action)", actions=[8, 10, 12]), False, False),
    ],
    ids=str,
)
def test_the_survey_finds_the_shape_and_the_best_single_action(cost, is_convex, is_shift_invariant):
    rows = rows_of(cost)
    found = survey(rows)
    assert (found.is_convex, found.is_shift_invariant) == (is_convex, is_shift_invariant)
    tried = cost.open_actions.nearest(np.linspace(found.low, found.high, 1001))
    assert rows.costs(np.array([found.start])).mean() <= rows.costs(tried[None]).mean(axis=0).min() + 0.005 * found.unit


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        (DecisionCost("outcome - action"), "no minimum: it keeps improving as the action grows"),
        (DecisionCost("max(action - outcome, 0)"), "no minimum: it never gets worse as the action falls"),
        (DecisionCost("outcome > action", bounds=(0, None)), "no minimum"),
        (DecisionCost("max(outcome - action, 0) + (price - 1.05)*max(action - outcome, 0)"), "no minimum"),
        (DecisionCost("abs(outcome - action)", greater_is_better=True), "no maximum"),
        (DecisionCost(lambda y, a: y**2), "ignores the action"),
        (DecisionCost(lambda y, a: a**2), "ignores the outcome"),
        (DecisionCost("(sqrt(action - 9) - outcome + 9)^2"), "is nan .* set bounds"),
    ],
    ids=str,
)
def test_a_cost_that_leaves_nothing_to_learn_is_refused(cost, message):
    with pytest.raises(ValueError, match=message):
        survey(rows_of(cost))


@pytest.mark.parametrize(("bounds", "best"), [((None, 9), 9), ((11, 30), 11), ((5, 15), np.median(Y))])
def test_past_the_bounds_the_loss_stays_convex_and_keeps_the_best_action(bounds, best):
    cost = DecisionCost("abs(outcome - action)", bounds=bounds)
    scores = np.linspace(0, 40, 4001)
    losses = extended_costs(cost, survey(rows_of(cost)), scores[None], Y[:, None], {})
    assert np.diff(losses, 2).min() > -1e-6
    assert cost.open_actions.nearest(scores[losses.mean(axis=0).argmin(keepdims=True)]) == pytest.approx(best, abs=0.02)


@pytest.mark.parametrize(
    "term",
    [
        "500*(action > 4000)",
        "-5*(abs(action - 700) < 0.01)",
        "((action - outcome - 300)^2 < 1e-4)",
        "(action != -250)",
        "-max(outcome - action - 1e7, 0)/2",
        "-exp(-(action - 90)^2)",
        "(action > 900)*(price > 2.995)",
        "-sqrt(1e4 + max(action - outcome - 500, 0)^2)/2",
    ],
)
def test_a_jump_or_a_bend_is_found_wherever_it_lies(term):
    assert not survey(rows_of(DecisionCost(f"abs(outcome - action) + {term}"))).is_convex


@pytest.mark.parametrize(
    ("formula", "bounds"),
    [
        ("(outcome - action)*(0.9 - (outcome < action))", None),
        ("(abs(D) <= 1)*(D)^2 + (abs(D) > 1)*(2*abs(D) - 1)".replace("D", "outcome - action"), None),
        ("action^2 - 2*action*outcome", None),
        ("log(1 + exp(action - outcome)) + log(1 + exp(outcome - action))", None),
        ("action - outcome*log(action)", (1e-6, None)),
        ("abs(outcome - action) + 500*(action > 4000)", (0, 4000)),
    ],
)
def test_a_convex_cost_is_found_so_however_it_is_written(formula, bounds):
    assert survey(rows_of(DecisionCost(formula, bounds=bounds))).is_convex


def test_a_distant_kink_at_a_fixed_action_does_not_move_with_the_outcome():
    found = survey(rows_of(DecisionCost("abs(outcome - action) + 9*max(action - 1e5, 0)")))
    assert (found.is_convex, found.is_shift_invariant) == (True, False)


def test_outcomes_far_from_zero_are_still_found_convex():
    assert survey(Rows.of(get("pinball@0.9"), 1e9 + Y, {})).is_convex


def test_the_direct_gradient_is_the_slope():
    cost = DecisionCost("price*max(outcome - action, 0) + (action - 9)^2")
    played = direct_loss(cost, survey(rows_of(cost)), Y[::-1], Y, {"price": PRICE})
    assert_allclose(played.gradient, 2 * (Y[::-1] - 9) - PRICE * np.greater(Y, Y[::-1]), atol=1e-6)


def fine_game(as_array):
    grid = Grid.of(Y, np.ones(len(Y)))
    tables = cost_tables(FINE, survey(rows_of(FINE)), grid, {"price": as_array(PRICE[:30])}, as_array(np.zeros(1)))
    moves = np.random.default_rng(1).normal(size=(30, 2)) * [1, 0.3] @ grid.directions(2)
    return grid, tables, first_intercept(grid, tables, 0.5) + as_array(moves)


@pytest.mark.parametrize(("n_iter", "error"), [(40, 0.02), (600, 2e-4)])
def test_the_game_approaches_the_exact_one_from_above(n_iter, error):
    grid, tables, scores = fine_game(np.asarray)
    game = RowCostGame(tables.regrets.copy())
    exact = game.play(scores, 0.5 * game.units, 0.5)
    solution = play(scores, tables.regrets, 0.5, n_iter=n_iter)
    excess = solution.value - exact.value
    assert -1e-9 < excess.min() <= excess.max() < error
    truth = grid.truth(Y[:30])
    assert_allclose(grid_loss(scores, truth, solution).gradient, exact.adversary - truth, atol=5 * error)


def test_a_grid_keeps_the_mean_and_few_values_as_they_are():
    grid = Grid.of(Y, PRICE)
    assert grid.masses @ grid.levels == pytest.approx(np.average(Y, weights=PRICE))
    assert_allclose(PRICE @ grid.truth(Y) / PRICE.sum(), grid.masses)
    assert Grid.of(np.array([0.3, 7, 0.3, 0.3]), np.ones(4)).levels.tolist() == [0.3, 7]


def test_no_bin_spans_the_gap_between_two_modes():
    values = np.append(Y[:170], Y[170:] + 100)
    assert Y[:170].max() in Grid.of(values, PRICE).tops


def test_torch_gives_what_numpy_does():
    torch = pytest.importorskip("torch")
    results = []
    for as_array in (np.asarray, torch.tensor):
        grid, tables, scores = fine_game(as_array)
        solution = play(scores, tables.regrets, 0.5)
        result = [*grid_loss(scores, grid.truth(as_array(Y[:30])), solution), likeliest_action(solution, tables)]
        for cost in (
            DecisionCost("abs(outcome - action)", bounds=(9, 12)),
            DecisionCost(lambda y, a: np.hypot(y - a, 1)),
        ):
            result += direct_loss(cost, survey(rows_of(cost)), as_array(Y[::-1].copy()), as_array(Y), {})
        results.append(result)
    for ours, theirs in zip(*results, strict=True):
        assert_allclose(ours, theirs.numpy(), atol=1e-4)
