import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import entr, logsumexp
from support import random_costs

from metricfit import solve
from metricfit.metrics import Abstain, CostMatrix, Ordinal, Taxonomy


def distances(levels, power):
    return np.abs(np.subtract.outer(levels, levels)) ** power


def with_column(k, price):
    return np.column_stack([1 - np.eye(k), np.full(k, price)])


def from_matrix(costs):
    return CostMatrix(costs), np.array(costs, float)


def groups(k):
    parity = np.arange(k) % 2
    return (1 - np.eye(k)) * (1 + (parity[:, None] != parity))


# Each game for k classes: the metric, and its costs written out by hand.
GAMES = {
    "zero-one": lambda k: ("accuracy", 1 - np.eye(k)),
    "scaled zero-one with fees": lambda k: from_matrix(3 * (1 - np.eye(k)) - np.arange(k)[:, None]),
    "absolute": lambda k: ("absolute", distances(np.arange(k), 1)),
    "squared": lambda k: ("squared", distances(np.arange(k), 2)),
    "uneven levels": lambda k: (Ordinal(-(np.arange(k) ** 2)), distances(np.arange(k) ** 2, 1)),
    "root distance": lambda k: (Ordinal(range(k), 0.5), distances(np.arange(k), 0.5)),
    "abstain": lambda k: (Abstain(0.3), with_column(k, 0.3)),
    "abstain at a half": lambda k: (Abstain(0.5, label=0), with_column(k, 0.5)),
    "abstain for free": lambda k: (Abstain(0), with_column(k, 0)),
    "dear abstention": lambda k: (Abstain(0.7), with_column(k, 0.7)),
    "taxonomy": lambda k: (Taxonomy({j: f"group {j % 2}" for j in range(k)}), groups(k)),
    "random": lambda k: from_matrix(random_costs(k, 2, seed=k)),
    "revenue": lambda k: from_matrix(random_costs(k, seed=k) - 0.4),
    "degenerate": lambda k: from_matrix(np.ceil(3 * random_costs(k, 1, seed=k))),
}
games = pytest.mark.parametrize("game", GAMES)


def awkward_scores(k):
    rng = np.random.default_rng(k)
    plain = rng.normal(size=(9, k)) * np.repeat([0.2, 1, 5], 3)[:, None]
    return np.vstack([plain, np.round(rng.normal(size=(5, k)) * 2) / 2, np.zeros(k), np.arange(k), np.eye(k)[0]])


def assert_optimal(solution, scores, costs, smoothing, weights=1.0, atol=1e-9):
    """Check, from the definition alone, that each strategy holds the other player to the value."""
    q, p = solution.adversary, solution.predictor
    for strategy in (q, p):
        assert (strategy >= 0).all()
        assert_allclose(strategy.sum(axis=1), 1, atol=1e-12)
    payoffs = scores + np.reshape(weights, (-1, 1)) * (p @ costs.T)
    upper = smoothing * logsumexp(payoffs / smoothing, axis=1) if smoothing else payoffs.max(axis=1)
    lower = weights * (q @ costs).min(axis=1) + (scores * q).sum(axis=1) + smoothing * entr(q).sum(axis=1)
    assert_allclose(solution.value, upper, atol=atol, rtol=1e-14)
    assert_allclose(solution.value, lower, atol=atol, rtol=1e-14)
    assert (np.abs(solution.value - lower) <= solution.gap + 1e-12 * (1 + np.abs(lower) + costs.max())).all()
    assert solution.exact
    assert solution.gap <= atol


@games
@pytest.mark.parametrize("smoothing", [0, 1e-12, 1e-3, 0.3, 50])
def test_the_strategies_prove_the_value(game, smoothing):
    for k in (2, 3, 7, 20):
        (metric, costs), scores = GAMES[game](k), awkward_scores(k)
        assert_optimal(solve(metric, scores, smoothing=smoothing), scores, costs, smoothing, atol=1e-8 * costs.max())


@games
@pytest.mark.parametrize("smoothing", [0, 0.3])
def test_weights_multiply_each_rows_costs(game, smoothing):
    (metric, costs), scores = GAMES[game](4), awkward_scores(4)
    weights = np.resize([0.0, 0.1, 1.0, 7.0], len(scores))
    assert_optimal(solve(metric, scores, smoothing=smoothing, weights=weights), scores, costs, smoothing, weights)


@games
@pytest.mark.parametrize("smoothing", [0, 0.3])
def test_huge_scores_lose_nothing(game, smoothing):
    metric, _ = GAMES[game](4)
    small = np.array([[0.25, 0, -0.5, -1e3], [0, 0, -1e3, -1e3], [-1e3, 0, -1e3, -1e3]])
    expected = solve(metric, small, smoothing=smoothing)
    for scores, shift in ((np.where(small == -1e3, -1e300, small), 0), (small + 2.0**30, 2.0**30)):
        solution = solve(metric, scores, smoothing=smoothing)
        assert_allclose(solution.value - shift, expected.value, atol=1e-8 + 1e-15 * shift)
        assert solution.gap < 1e-8
    assert solve(metric, [[1e308, -1e308, 0, 0]], smoothing=smoothing).adversary.tolist() == [[1, 0, 0, 0]]


@pytest.mark.parametrize("metric", ["accuracy", "absolute", "squared", Abstain(0.3)])
@pytest.mark.parametrize("smoothing", [0, 1])
def test_a_single_class(metric, smoothing):
    solution = solve(metric, [[2.5]], smoothing=smoothing)
    assert (solution.value.tolist(), solution.adversary.tolist(), solution.predictor[0, 0]) == ([2.5], [[1]], 1)


@pytest.mark.parametrize(
    ("metric", "scores", "options", "message"),
    [
        ("accuracy", [[0, np.nan]], {}, r"scores\[0, 1\] is NaN"),
        ("f1", [0, np.inf], {"n_positive": 1}, r"scores\[1\] is inf"),
        ("absolute", [0, 1], {}, r"takes \(n_samples, n_classes\)"),
        ("f1", [[0, 1]], {"n_positive": 1}, r"takes \(n_samples,\)"),
        ("accuracy", np.empty((0, 3)), {}, "not empty"),
        ("accuracy", [[0, 1]], {"smoothing": np.inf}, "smoothing is inf"),
        ("accuracy", [[0, 1]], {"smoothing": -1}, "smoothing is -1"),
        ("accuracy", [[0, 1]], {"n_positive": 1}, "for confusion metrics"),
        (CostMatrix([[0, 1], [1, 0]]), [[0, 1, 2]], {}, "3 columns"),
        ("f1", [0, 1], {"n_positive": 3}, "from 0 to 2"),
        ("f1", [0, 1], {"n_positive": 0.5}, "n_positive is 0.5"),
        ("f1 given recall >= 0.5", [0, 1], {"n_positive": 1}, "constraints"),
    ],
)
def test_bad_arguments_are_named(metric, scores, options, message):
    with pytest.raises(ValueError, match=message):
        solve(metric, scores, **options)
