import numpy as np
import pytest
from scipy.optimize import linprog
from support import GAINS, all_labellings, enumerated_value, gain_table, matrix_game

from metricfit import solve
from metricfit.games.free_count import _game as _free_count
from metricfit.metrics import get

# The paper's precision is 0 with no predicted positive, where the fixed-count game takes the limit of guessing.
METRICS = [metric for metric in GAINS if metric != "precision"]


def score_sets(n):
    rng = np.random.default_rng(n)
    noise = rng.normal(size=n)
    return [noise, 0.3 * noise, 0.05 * noise, np.zeros(n), 0.2 * np.round(noise), 1e6 * noise, 0.1 * noise - 0.2]


def precision_table(n):
    rows = all_labellings(n)
    actual, predicted = rows.sum(axis=1, keepdims=True), rows.sum(axis=1)
    return np.where(predicted > 0, rows @ rows.T / np.maximum(predicted, 1), actual == 0)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("n", [1, 2, 5])
def test_the_value_is_that_of_the_full_matrix_game(metric, n):
    for scores in score_sets(n):
        solution = solve(metric, scores)
        assert solution.exact
        assert solution.value == pytest.approx(enumerated_value(metric, scores), abs=1e-8, rel=1e-13)
        assert solution.gap < 1e-8


@pytest.mark.parametrize("metric", METRICS)
def test_the_interior_point_method_alone_finds_the_value(metric, monkeypatch):
    monkeypatch.setattr(_free_count.kernels, "simplex", lambda *arguments: None)
    for scores in score_sets(5):
        solution = solve(metric, scores)
        assert abs(solution.value - enumerated_value(metric, scores)) <= solution.gap + 1e-9 < 1e-6


@pytest.mark.parametrize("metric", ["f2", "kappa", "precision given recall >= 0.8 and specificity >= 0.4"])
def test_the_two_methods_agree_where_the_slopes_are_cut_to_a_low_rank(metric, monkeypatch):
    scores, truth = 0.1 * np.random.default_rng(0).normal(size=30) - 0.03, np.arange(30) % 3 == 0
    expected = solve(metric, scores, y_true=truth)
    monkeypatch.setattr(_free_count.kernels, "simplex", lambda *arguments: None)
    solution = solve(metric, scores, y_true=truth)
    assert abs(solution.value - expected.value) <= solution.gap + expected.gap + 1e-9 < 1e-6


@pytest.mark.parametrize("bounds", [(0.8, 0.0), (0.7, 0.6), (1.0, 1.0)])
def test_constraints_bind_the_predictor_against_the_true_labels(bounds):
    n, truth = 6, np.array([1.0, 0, 0, 1, 0, 1])
    rows = all_labellings(n)
    slacks = np.array([rows @ truth / 3 - bounds[0], (1 - rows) @ (1 - truth) / 3 - bounds[1]])
    for scores in score_sets(n)[:5]:
        payoffs = (rows @ scores)[:, None] - precision_table(n)
        expected = linprog(
            np.append(np.zeros(64), 1),
            A_ub=np.block([[payoffs, -np.ones((64, 1))], [-slacks, np.zeros((2, 1))]]),
            b_ub=np.zeros(66),
            A_eq=[np.append(np.ones(64), 0)],
            b_eq=[1],
            bounds=[(0, None)] * 64 + [(None, None)],
        ).fun
        solution = solve("precision given recall >= {} and specificity >= {}".format(*bounds), scores, y_true=truth)
        assert solution.value == pytest.approx(expected, abs=1e-7)
        assert solution.predictor @ truth / 3 >= bounds[0] - 1e-7
        assert solve("precision", scores).value == pytest.approx(matrix_game(payoffs), abs=1e-8)


def test_a_metric_that_is_not_affine_plays_a_stand_in_and_says_so():
    scores, rows = score_sets(4)[1], all_labellings(4)
    solution = solve("jaccard", scores)
    assert not solution.exact
    assert solution.value == pytest.approx(matrix_game((rows @ scores)[:, None] - gain_table("f1", rows, rows)))


def test_a_hard_training_batch_ends_early_with_a_gap_that_holds():
    game = _free_count.FreeCountGame.of(get("precision given recall >= 0.8"), 100)
    scores, truth = np.random.default_rng(0).normal(-0.1, 0.5, 100) / 25, 1.0 * (np.arange(100) % 4 == 0)
    rough = game.play_batch(scores, truth, 1e-2)
    assert _free_count.TIGHT_TOL < rough.gap / game.unit <= 1e-2
    assert game.play(scores, truth, 1e-6).value <= rough.value + 1e-6
    # The adversary is a subgradient to within the gap.
    for move in (0 * scores, -0.5 * scores, truth / 50):
        assert game.play(scores + move, truth, 1e-6).value >= rough.value + rough.adversary @ move - rough.gap


def test_a_small_training_batch_is_solved_tightly_whatever_would_do():
    game = _free_count.FreeCountGame.of(get("f1"), 25)
    for scores in score_sets(25):
        assert game.play_batch(scores, 1.0 * (scores > 0), 1e-2).gap <= _free_count.TIGHT_TOL


@pytest.mark.parametrize(("n", "spread"), [(100, 0.2), (256, 1.0)])
def test_large_batches_converge(n, spread):
    assert solve("f1", np.random.default_rng(0).normal(size=n) * spread * 4 / n).gap < 1e-5


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        ("f1", {"scores": np.zeros(257)}, "at most 256 rows.*fixed-count"),
        ("f1", {"smoothing": 1}, "no smoothing"),
        ("precision given recall >= 0.8", {}, "pass y_true"),
        ("precision given recall >= 0.8", {"y_true": [1, 2, 0]}, "a 0 or a 1"),
        ("f1 given recall >= 0.9 and pp <= 1", {"y_true": [1, 1, 0]}, "No prediction meets"),
    ],
)
def test_bad_input_is_refused(metric, options, message):
    with pytest.raises(ValueError, match=message):
        solve(metric, **{"scores": np.zeros(3)} | options)
