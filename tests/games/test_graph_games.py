import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from labellings import chain, grid, labellings, listed_value, score_of
from numpy.testing import assert_allclose
from scipy.special import entr, logsumexp
from sklearn.exceptions import ConvergenceWarning
from support import random_costs

from metricfit import solve, solve_graph
from metricfit.games._runs import starts_of
from metricfit.games.graph import _program as _graph_program
from metricfit.games.graph._decoding import Transitions, decode, scheme_of
from metricfit.games.graph._schedule import Graphs
from metricfit.metrics import Abstain, CostMatrix

DISTANCES = np.abs(np.arange(3.0)[:, None] - np.arange(3))
FEES = random_costs(3, n_extra=1) - np.array([[0.5], [0], [2]])
COSTS = {
    "accuracy": ("accuracy", 1 - np.eye(3)),
    "absolute": ("absolute", DISTANCES),
    "squared": ("squared", DISTANCES**2),
    "abstain": (Abstain(0.3), np.column_stack([1 - np.eye(3), np.full(3, 0.3)])),
    "fees": (CostMatrix(FEES), FEES),
}
SHAPES = {
    "chain": chain(5),
    "tree": [[1, 0], [1, 2], [3, 1], [3, 4]],
    "forest": [[4, 0], [2, 1]],
    "cycle": [[0, 1], [1, 2], [2, 3], [3, 4], [4, 0]],
    "doubled edge": [[0, 1], [1, 0], [3, 2]],
    "complete": list(itertools.combinations(range(5), 2)),
}


def problem(edges, n=5, k=3, seed=0, scale=1.0):
    rng = np.random.default_rng(seed)
    return scale * rng.normal(size=(n, k)), np.asarray(edges), scale * rng.normal(size=(len(edges), k, k))


@pytest.fixture(params=["program", "messages"])
def route(request, monkeypatch):
    if request.param == "messages":
        monkeypatch.setattr(_graph_program, "MAX_ENTRIES", 0)


@pytest.mark.parametrize("smoothing", [0, 0.02, 0.5])
@pytest.mark.parametrize("name", COSTS)
@pytest.mark.parametrize("shape", SHAPES)
def test_the_value_equals_full_enumeration(shape, name, smoothing):
    (metric, costs), data, weights = COSTS[name], problem(SHAPES[shape], scale=0.6), np.array([1, 0, 2, 0.5, 1])
    found = solve_graph(metric, *data, weights=weights, smoothing=smoothing)
    assert found.exact
    assert found.gap < 1e-5
    assert found.value == pytest.approx(listed_value(costs, *data, weights, smoothing), abs=found.gap + 1e-7)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("name", ["accuracy", "fees"])
@pytest.mark.parametrize("shape", ["tree", "cycle"])
def test_the_strategies_prove_the_unsmoothed_gap(shape, name):
    (metric, costs), (scores, edges, tables) = COSTS[name], problem(SHAPES[shape], scale=0.4)
    found = solve_graph(metric, scores, edges, tables, tol=1e-4)
    conceded = score_of(labellings(5, 3), scores + found.predictor @ costs.T, edges, tables).max()
    proven = (scores * found.adversary).sum() + (tables * found.edge_adversary).sum()
    proven += (found.adversary @ costs).min(axis=1).sum()
    assert_allclose([conceded, proven], [found.value, found.value - found.gap], atol=1e-8)
    assert proven - 1e-8 <= listed_value(costs, scores, edges, tables) <= conceded + 1e-8 <= proven + 1.001e-4


@pytest.mark.parametrize("shape", ["tree", "complete"])
def test_the_smoothed_adversary_is_the_gibbs_distribution_of_the_predictor(shape):
    (scores, edges, tables), every = problem(SHAPES[shape]), labellings(5, 3)
    found = solve_graph("absolute", scores, edges, tables, smoothing=0.4)
    earned = score_of(every, scores + found.predictor @ DISTANCES, edges, tables) / 0.4
    q, marks = np.exp(earned - logsumexp(earned)), np.eye(3)[every]
    assert_allclose(found.adversary, np.einsum("y,yia->ia", q, marks), atol=1e-10)
    pairs = np.einsum("y,yea,yeb->eab", q, marks[:, edges[:, 0]], marks[:, edges[:, 1]])
    assert_allclose(found.edge_adversary, pairs, atol=1e-10)
    proven = 0.4 * entr(q).sum() + q @ score_of(every, scores, edges, tables)
    assert proven + (found.adversary @ DISTANCES).min(axis=1).sum() == pytest.approx(found.value - found.gap)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.1, 1]), st.sampled_from(list(COSTS)), st.sampled_from([0.2, 2]))
def test_the_relaxation_is_never_below_the_exact_value(seed, smoothing, name, scale):
    rng = np.random.default_rng(seed)
    pairs = rng.permuted(rng.permutation(list(itertools.combinations(range(6), 2))), axis=1)[: rng.integers(6, 13)]
    data, options = problem(pairs, n=6, seed=seed, scale=scale), {"smoothing": smoothing, "tol": 1e-4}
    exact, relaxed = (solve_graph(COSTS[name][0], *data, inference=way, **options) for way in ("exact", "relaxed"))
    assert (exact.exact, relaxed.exact) == (True, False)
    assert relaxed.value >= exact.value - exact.gap - 1e-9
    for found in (exact, relaxed):
        assert found.edge_adversary.min() >= 0
        assert_allclose(found.edge_adversary.sum(axis=2), found.adversary[pairs[:, 0]], atol=1e-8)
        assert_allclose(found.edge_adversary.sum(axis=1), found.adversary[pairs[:, 1]], atol=1e-8)
        assert_allclose([found.adversary.sum(axis=1), found.predictor.sum(axis=1)], 1)


@pytest.mark.usefixtures("route")
def test_a_frustrated_triangle_shows_what_the_relaxation_gives_away():
    data = np.zeros((3, 2)), [[0, 1], [1, 2], [2, 0]], 1 - np.eye(2)
    # Two labels can differ along only two of the three edges, but marginals that merely agree claim all three.
    assert solve_graph("accuracy", *data, tol=1e-4).value == pytest.approx(1.5 + 2, abs=1e-4)
    assert solve_graph("accuracy", *data, inference="relaxed", tol=1e-4).value == pytest.approx(1.5 + 3, abs=1e-4)


def test_a_grid_is_relaxed_and_message_passing_reaches_its_linear_program(monkeypatch):
    data = problem(grid(6, 6), n=36)
    program = solve_graph("accuracy", *data)
    monkeypatch.setattr(_graph_program, "MAX_ENTRIES", 0)
    passed = solve_graph("accuracy", *data, tol=0.01)
    assert not program.exact
    assert not passed.exact
    assert passed.value - passed.gap - 1e-8 <= program.value <= passed.value + 1e-8


def test_a_wider_graph_is_exact_on_request_and_a_too_wide_one_is_refused():
    data = problem(list(itertools.combinations(range(7), 2)), n=7, k=2)
    assert not solve_graph("accuracy", *data).exact
    assert solve_graph("accuracy", *data, inference="exact").value == pytest.approx(listed_value(1 - np.eye(2), *data))
    assert solve_graph("accuracy", *problem(grid(3, 40), n=120), smoothing=1).exact
    with pytest.raises(ValueError, match="treewidth.*'relaxed'"):
        solve_graph("accuracy", *problem(grid(30, 30), n=900), inference="exact")


@pytest.mark.parametrize("inference", ["exact", "relaxed"])
def test_the_marginals_are_the_gradient(inference):
    (scores, edges, tables), (nudge, _, push) = problem(SHAPES["cycle"]), problem(SHAPES["cycle"], seed=1, scale=1e-4)

    def play(step):
        data = scores + step * nudge, edges, tables + step * push
        return solve_graph("squared", *data, smoothing=0.5, inference=inference, tol=1e-11)

    slope = (play(0).adversary * nudge).sum() + (play(0).edge_adversary * push).sum()
    assert (play(1).value - play(-1).value) / 2 == pytest.approx(slope, abs=1e-9)


@pytest.mark.parametrize("smoothing", [0, 0.3])
def test_without_edges_it_is_a_game_for_each_row(smoothing):
    scores, weights = problem([], k=7)[0], np.arange(1.0, 6)
    rows = solve("accuracy", scores, weights=weights, smoothing=smoothing)
    found = solve_graph("accuracy", scores, [], [], weights=weights, smoothing=smoothing)
    assert found.value == pytest.approx(rows.value.sum())
    assert found.edge_adversary.shape == (0, 7, 7)
    assert rows.edge_adversary is None


@pytest.mark.parametrize("smoothing", [0, 0.3])
def test_huge_scores_and_other_currencies_cost_no_accuracy(smoothing):
    scores, edges, tables = problem(SHAPES["tree"])
    tables[:, 0, 1] = -1e9
    plain = solve_graph(CostMatrix(FEES), scores, edges, tables, smoothing=smoothing)
    scaled = solve_graph(CostMatrix(1e6 * FEES), 1e6 * (scores + 1e5), edges, 1e6 * tables, smoothing=1e6 * smoothing)
    assert scaled.value / 1e6 - 5e5 == pytest.approx(plain.value, abs=1e-5)
    assert plain.value == pytest.approx(listed_value(FEES, scores, edges, tables.clip(-100), None, smoothing), abs=1e-5)


@pytest.mark.parametrize("smoothing", [0, 0.3])
def test_a_sequence_of_100_000_tokens_neither_underflows_nor_recurses(smoothing):
    """Blocks of four tokens with no scores between them, so that the value is known."""
    scores, edges, tables = problem(chain(4), n=4, k=2)
    long = np.tile(scores - 50, (25_000, 1)), chain(100_000), np.tile([*tables, np.zeros((2, 2))], (25_000, 1, 1))[:-1]
    found = solve_graph("accuracy", *long, smoothing=smoothing, tol=100)
    expected = 25_000 * (listed_value(1 - np.eye(2), scores, edges, tables, None, smoothing) - 200)
    assert found.value - found.gap - 1e-3 <= expected <= found.value + 1e-3


@pytest.mark.parametrize("extra", [[], [[1, 2]]], ids=["tree", "junction tree"])
def test_a_star_of_3000_leaves_converges_in_as_few_sweeps_as_a_chain(extra):
    scores = np.random.default_rng(0).normal(size=(3001, 3))
    for edges in (chain(3001), [[0, leaf] for leaf in range(1, 3001)] + extra):
        assert solve_graph("accuracy", scores, edges, np.eye(3), smoothing=0.3, max_iter=100).gap <= 1e-4 * 3001


def test_shuffled_sweeps_over_a_forest_with_hubs_reach_its_linear_program(monkeypatch):
    rng = np.random.default_rng(0)
    edges = rng.permuted([[rng.integers(min(node, 3)), node] for node in range(1, 70)] + [[71, 72]], axis=1)
    assert Graphs(starts_of([74]), starts_of([len(edges)]), edges, 3).schedule.has_hub[0]
    data = problem(edges, n=74, scale=0.3)
    program = solve_graph("accuracy", *data)
    monkeypatch.setattr(_graph_program, "MAX_ENTRIES", 0)
    shuffled = solve_graph("accuracy", *data, tol=1e-3)
    assert shuffled.value - shuffled.gap - 1e-8 <= program.value <= shuffled.value + 1e-8


def test_stopping_early_warns_and_the_gap_still_holds():
    data = problem(SHAPES["cycle"], scale=0.3)
    with pytest.warns(ConvergenceWarning, match="gap .* exceeds tol"):
        found = solve_graph("squared", *data, smoothing=0.2, max_iter=1)
    assert found.value - found.gap < listed_value(DISTANCES**2, *data, None, 0.2) < found.value


def test_read_only_input_is_left_alone():
    data = problem(SHAPES["cycle"])
    for part in data:
        part.flags.writeable = False
    assert (
        solve_graph("accuracy", *data, smoothing=1).value
        == solve_graph("accuracy", *problem(SHAPES["cycle"]), smoothing=1).value
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metric": "f1"}, "'f1' judges a whole set"),
        ({"node_scores": np.zeros((0, 2))}, r"node_scores has shape \(0, 2\)"),
        ({"node_scores": [[0, np.nan], [0, 0]]}, r"node_scores\[0, 1\] is NaN"),
        ({"node_scores": [[0, 1e308], [0, 0]]}, "scale them down"),
        ({"edges": [[0, 2]]}, r"edge 0 is \[0, 2\], which is out of range"),
        ({"edges": [[-1, 0]]}, "out of range"),
        ({"edges": [[1, 1]]}, "self-loop"),
        ({"edges": [[0, 0.5]]}, "not whole numbers"),
        ({"edges": [[0], [1]]}, "transpose"),
        ({"edge_scores": np.zeros((2, 2, 2))}, r"pass \(1, 2, 2\)"),
        ({"weights": [1, -1]}, "negative"),
        ({"smoothing": np.inf}, "smoothing is inf"),
        ({"inference": "relax"}, "Did you mean 'relaxed'"),
        ({"metric": CostMatrix(FEES)}, "3 classes"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    good = {"metric": "accuracy", "node_scores": np.eye(2), "edges": [[0, 1]], "edge_scores": np.zeros((1, 2, 2))}
    with pytest.raises(ValueError, match=message):
        solve_graph(**good | change)


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from(list(SHAPES)))
def test_decoding_finds_the_best_allowed_labelling_or_says_that_there_is_none(seed, shape):
    rng, edges, every = np.random.default_rng(seed), np.array(SHAPES[shape]), labellings(5, 3)
    gains, banned = rng.normal(size=(5, 3)), np.pad(rng.random((3, 3)) < 0.45, (0, 1))
    graph = Graphs(starts_of([5]), starts_of([len(edges)]), edges, 3)
    totals = score_of(every, gains, edges, np.where(banned[:3, :3], -np.inf, 0))
    if np.isfinite(totals.max()):
        assert decode(graph, np.arange(1), gains, Transitions(banned)).tolist() == every[totals.argmax()].tolist()
    else:
        with pytest.raises(ValueError, match="Example 0 has no labelling"):
            decode(graph, np.arange(1), gains, Transitions(banned))


@pytest.mark.parametrize(
    ("tags", "scheme"),
    [
        ("O B-A I-A B-B", "bio"),
        ("B I O B", "bio"),
        ("B-A I-A E-A S-B O", "bioes"),
        ("B-A L-A U-B", "bioes"),
        ("I-A B-A O", None),
        ("B-A I-B", None),
        ("S-A B-A E-A B-A", None),
        ("NOUN B-A", None),
    ],
)
def test_a_scheme_is_recognised_only_if_the_tags_keep_to_it(tags, scheme):
    assert scheme_of([tags.split()]) == scheme
