"""The checks that every game must pass. To add a game, add an entry to ``GAMES``.

A small game is a matrix: the adversary picks an *outcome*, the predictor an action, and the payoff is the outcome's
score plus a cost. So one linear program gives its value, by a route that shares nothing with the solvers.
"""

import dataclasses
import itertools
import pickle
from collections.abc import Callable
from functools import partial

import numpy as np
import pytest
from fair_support import RATES, differences, primal_loss
from labellings import chain, labellings, score_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, xlogy
from support import PAPER_MIXTURE, all_labellings, gain_table, matrix_game, random_costs

from metricfit import Equilibrium, solve, solve_graph, solve_matching
from metricfit.games.fair._game import RIGID, FairGame, FairLoss
from metricfit.metrics import Abstain, CostMatrix, Ordinal


@dataclasses.dataclass
class Game:
    """A game of a few rows.

    Attributes
    ----------
    solve : from scores, and perhaps ``smoothing`` and ``weights``, to an equilibrium
    outcomes : the adversary's pure strategies, each shaped like the scores
    costs : the matrix of outcomes by actions
    surprisal : from an equilibrium and its scores and smoothing, to minus the log probability of each outcome;
        None if the game takes no smoothing
    row_costs : each row's part of ``costs``, if weights multiply it
    weights_repeat : whether a weight stands for that many rows
    symmetry : an order of the rows that leaves the game the same; any order, by default
    unit : the size of scores at which the players mix
    oracle : from scores to the value, for a game that is no matrix
    """

    solve: Callable
    outcomes: np.ndarray
    costs: np.ndarray | None = None
    surprisal: Callable | None = None
    row_costs: np.ndarray | None = None
    weights_repeat: bool = False
    symmetry: list | None = None
    unit: float = 1.0
    oracle: Callable | None = None

    def noise(self, seed=0):
        return self.unit * np.random.default_rng(seed).normal(size=self.outcomes.shape[1:])

    def totals(self, scores):
        return np.tensordot(self.outcomes, scores, scores.ndim)

    def value(self, scores, extra=0.0, costs=None):
        """Return the value by enumeration, with an extra payoff for each outcome."""
        if self.oracle:
            return self.oracle(scores)
        totals = self.totals(scores) + extra
        return totals.max() + matrix_game((totals - totals.max())[:, None] + (self.costs if costs is None else costs))


def value_of(solution):
    return float(np.sum(solution.value))


def categorical(outcomes):
    return lambda solution, *_: -xlogy(outcomes, solution.adversary).sum(axis=(1, 2))


def bernoulli(outcomes):
    return lambda solution, *_: -np.log(np.where(outcomes, solution.adversary, 1 - solution.adversary)).sum(axis=1)


def per_row(metric, table, n=2):
    """A cost game, given ``table[class, action]`` written out by hand."""
    labels, actions = labellings(n, table.shape[0]), labellings(n, table.shape[1])
    outcomes = np.eye(len(table))[labels]
    row_costs = table[labels[:, None], actions]
    return Game(partial(solve, metric), outcomes, row_costs.sum(axis=2), categorical(outcomes), row_costs)


def graph(metric, table, edges):
    """A game on a graph that reads the same when its nodes are numbered backwards."""
    n, k = np.max(edges) + 1, len(table)
    game = per_row(metric, table, n)
    edge_scores = 0.4 * np.cos(np.add.outer(range(k), range(k)) + np.eye(k))
    on_edges = score_of(labellings(n, k), np.zeros((n, k)), edges, edge_scores)

    def play(scores, **options):
        tol = 1e-9 + 1e-14 * float(np.abs(scores).max())
        return solve_graph(metric, scores, edges, edge_scores, tol=tol, **options)

    def gibbs(solution, scores, smoothing):
        return -log_softmax((game.totals(scores + solution.predictor @ table.T) + on_edges) / smoothing)

    return dataclasses.replace(
        game,
        solve=play,
        costs=game.costs + on_edges[:, None],
        surprisal=gibbs,
        symmetry=list(reversed(range(n))),
    )


def counted(metric, outcomes, gains):
    """A game in which the adversary must match the number of positives."""
    play = partial(solve, metric, n_positive=outcomes[0].sum())
    return Game(play, outcomes, -gains, bernoulli(outcomes), weights_repeat=True, unit=0.2)


def with_positives(n, n_positive):
    return all_labellings(n)[all_labellings(n).sum(axis=1) == n_positive]


def fixed_count(metric, n_positive=2):
    outcomes = with_positives(6, n_positive)
    return counted(metric, outcomes, gain_table(metric, outcomes, all_labellings(6)))


def ranking(metric, n_positive):
    outcomes, ranks = with_positives(5, n_positive), np.array(list(itertools.permutations(range(5))))
    if metric == "roc_auc":
        pairs = np.einsum("ti,tj,rij->tr", outcomes, 1 - outcomes, ranks[:, :, None] < ranks[:, None, :])
        return counted(metric, outcomes, pairs / (n_positive * (5 - n_positive)))
    name, k = metric.split("@")
    return counted(metric, outcomes, outcomes @ (ranks < int(k)).T / (n_positive if name == "recall" else int(k)))


def free_count(metric):
    outcomes = all_labellings(5)
    return Game(partial(solve, metric), outcomes, -gain_table(metric, outcomes, outcomes), unit=0.2)


def matching(n):
    outcomes = np.eye(n)[list(itertools.permutations(range(n)))]
    wrong_rows = n - np.einsum("aij,bij->ab", outcomes, outcomes)
    return Game(partial(solve_matching, tol=1e-10), outcomes, wrong_rows, categorical(outcomes))


def fair(criterion, n_groups, tolerance):
    """The fair game has no public ``solve``. Its value is its loss plus the score of the truth."""
    groups, y = np.arange(12) % n_groups, np.arange(12) // 6
    game = FairGame(criterion, tolerance, y == 1, groups, n_groups, np.ones(12))
    loss = FairLoss(game, np.zeros(game.sizes.shape), RIGID)

    def play(scores):
        result = loss.evaluate(scores[:, None], 1.0)
        adversary = result.gradient[:, 0] + y
        return Equilibrium(value=result.loss + scores @ y, adversary=adversary, predictor=y, gap=0.0, exact=True)

    def oracle(scores):
        return primal_loss(scores, y, differences(criterion, y, groups), tolerance) + scores @ y

    return Game(play, y[None], oracle=oracle, symmetry=[*np.roll(range(6), n_groups), *range(6, 12)])


DISTANCES = np.abs(np.subtract.outer(np.arange(4.0), np.arange(4.0)))
REVENUE = random_costs(4, n_extra=1) - np.array([[0.5], [0], [2], [0]])
GAMES = {
    "zero-one": per_row("accuracy", 1 - np.eye(4)),
    "absolute": per_row("absolute", DISTANCES),
    "squared": per_row("squared", DISTANCES**2),
    "root distance": per_row(Ordinal(range(4), 0.5), DISTANCES**0.5),
    "abstain": per_row(Abstain(0.3), np.column_stack([1 - np.eye(4), np.full(4, 0.3)])),
    "cost matrix": per_row(CostMatrix(REVENUE), REVENUE),
    **{
        f"fixed count, {name}": fixed_count(name)
        for name in ("f1", "f2", "precision", "gpr", "accuracy", "informedness", "markedness", "kappa", "mcc")
    },
    "fixed count, a mixture": fixed_count(PAPER_MIXTURE, n_positive=4),
    "free count, f2": free_count("f2"),
    "free count, mcc": free_count("mcc"),
    **{
        f"{name} of {n_positive}": ranking(name, n_positive)
        for name, counts in {"roc_auc": (1, 2), "precision@1": (4,), "precision@2": (1, 2), "recall@3": (2, 4)}.items()
        for n_positive in counts
    },
    "chain": graph("absolute", DISTANCES[:3, :3], chain(3)),
    "tree": graph("accuracy", 1 - np.eye(2), [[2, 0], [1, 2], [2, 3], [4, 2]]),
    "cycle": graph(CostMatrix(REVENUE[:2, :3]), REVENUE[:2, :3], [[0, 1], [1, 2], [2, 3], [3, 0]]),
    "matching of 2": matching(2),
    "matching of 4": matching(4),
    **{
        f"{criterion}, {n_groups} groups within {tolerance}": fair(criterion, n_groups, tolerance)
        for criterion in RATES
        for n_groups, tolerance in ((2, 0.0), (3, 0.1))
    },
}


def games(applies=lambda game: True):
    chosen = {name: game for name, game in GAMES.items() if applies(game)}
    return pytest.mark.parametrize("game", chosen.values(), ids=chosen)


def is_matrix(game):
    return game.costs is not None


def smoothings(game):
    """Return the options of the unsmoothed game and, if it has one, a smoothed one."""
    return [{}, {"smoothing": 0.3 * game.unit}] if game.surprisal else [{}]


@games()
@pytest.mark.parametrize("kind", ["close", "spread", "tied", "zero"])
def test_the_value_is_exact_and_the_adversary_is_a_subgradient(game, kind):
    noise = game.noise()
    ties = game.unit * np.round(noise / game.unit) / 2
    scores = {"close": 0.2 * noise, "spread": 2 * noise, "tied": ties, "zero": 0 * noise}[kind]
    solution = game.solve(scores)
    assert solution.exact
    assert 0 <= solution.gap < 1e-8
    assert value_of(solution) == pytest.approx(game.value(scores), abs=1e-8 if is_matrix(game) else 1e-5)
    for strategy in (solution.adversary, solution.predictor):
        assert -1e-12 <= strategy.min() <= strategy.max() <= 1 + 1e-12
    for move in (0.01 * game.noise(1), -0.01 * game.noise(1), game.noise(2)):
        assert value_of(game.solve(scores + move)) >= value_of(solution) + np.vdot(solution.adversary, move) - 1e-8


@games(lambda game: game.surprisal)
@pytest.mark.parametrize("strength", [0.1, 1, 20])
def test_the_smoothed_value_is_exact(game, strength):
    # Cross-entropy bounds entropy from above, and at the optimal adversary, and no other, the values agree.
    scores, smoothing = 0.5 * game.noise(), strength * game.unit
    solution = game.solve(scores, smoothing=smoothing)
    assert solution.exact
    assert 0 <= solution.gap < 1e-8
    expected = game.value(scores, smoothing * game.surprisal(solution, scores, smoothing))
    assert value_of(solution) == pytest.approx(expected, abs=1e-7)


@games()
def test_the_adversary_equals_finite_differences(game):
    scores, move = game.noise(3), 1e-4 * game.noise(4)
    for options in smoothings(game):
        behind, here, ahead = (game.solve(scores + step * move, **options) for step in (-1, 0, 1))
        assert (value_of(ahead) - value_of(behind)) / 2 == pytest.approx(np.vdot(here.adversary, move), abs=5e-9)


@games(is_matrix)
@pytest.mark.parametrize("size", [1e4, 1e9, 1e30])
def test_huge_scores_settle_the_outcome(game, size):
    scores = size * game.noise()
    best = game.totals(scores).argmax()
    for options in smoothings(game):
        solution = game.solve(scores, **options)
        assert value_of(solution) == pytest.approx(game.totals(scores)[best] + game.costs[best].min(), rel=1e-9)
        assert_allclose(solution.adversary, game.outcomes[best], atol=1e-6)


@games(lambda game: game.row_costs is not None)
@pytest.mark.parametrize("weights", [[0.1, 7.0], [2.0, 0.0]])
def test_weights_multiply_each_rows_costs(game, weights):
    scores = game.noise()
    weights = np.resize(weights, len(scores))
    expected = game.value(scores, costs=game.costs + game.row_costs @ (weights - 1))
    assert value_of(game.solve(scores, weights=weights)) == pytest.approx(expected, abs=1e-8)


@games(lambda game: game.weights_repeat)
def test_weights_act_as_repeated_rows(game):
    scores = 0.3 * game.noise()
    weights = np.resize([2, 1, 4], len(scores))
    for options in smoothings(game):
        solution, expected = (
            game.solve(scores, weights=weights, **options),
            game.solve(scores.repeat(weights), **options),
        )
        assert solution.value == pytest.approx(expected.value, abs=1e-10)
        assert_allclose(solution.adversary.repeat(weights), expected.adversary, atol=1e-8)


@games()
def test_the_order_of_the_rows_does_not_matter(game):
    scores = game.noise(5)
    order = game.symmetry or np.roll(range(len(scores)), 1)
    for options in smoothings(game):
        solution, shuffled = game.solve(scores, **options), game.solve(scores[order], **options)
        assert value_of(shuffled) == pytest.approx(value_of(solution), abs=1e-8)
        assert_allclose(shuffled.adversary, solution.adversary[order], atol=1e-5)


@games(is_matrix)
def test_input_of_any_layout_is_taken_and_left_alone(game):
    scores, options = game.noise().astype(np.float32), smoothings(game)[-1]
    writeable, read_only = scores.astype(np.float64), scores.astype(np.float64)
    read_only.flags.writeable = False
    expected = game.solve(scores.tolist(), **options).adversary
    for given in (writeable, read_only, np.array(scores, order="F")):
        assert_array_equal(game.solve(given, **options).adversary, expected)
        assert_array_equal(given, scores)


@games(is_matrix)
def test_the_result_is_a_frozen_record_that_pickles(game):
    solution = game.solve(game.noise())
    copy = pickle.loads(pickle.dumps(solution))
    assert type(copy) is Equilibrium
    np.testing.assert_equal(vars(copy), vars(solution))
    with pytest.raises(dataclasses.FrozenInstanceError):
        copy.gap = 0
