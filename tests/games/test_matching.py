import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from matching_support import all_matchings, enumerated_value
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment
from sklearn.exceptions import ConvergenceWarning

from metricfit import solve, solve_matching
from metricfit.games.matching import _game as _matching
from metricfit.games.matching._decoding import decide
from metricfit.games.matching._network import Network, Pairs


def best_assignment(table):
    return table[linear_sum_assignment(table, maximize=True)].sum()


def choices(scores, allowed, unmatched):
    return Pairs(*np.nonzero(allowed), *allowed.shape), np.append(scores[allowed], np.full(len(scores), unmatched or 0))


@settings(max_examples=60)
@given(st.data(), st.integers(1, 4), st.integers(0, 4), st.sampled_from([None, -1.0, 0.0, 0.7]))
def test_ties_forbidden_pairs_and_unmatched_rows_agree_with_enumeration(data, n_rows, n_columns, unmatched):
    scores = data.draw(arrays(float, (n_rows, n_columns), elements=st.sampled_from([-2.0, 0.0, 0.3, 0.5, 1.0])))
    allowed = ~data.draw(arrays(bool, scores.shape))
    pairs, values = choices(scores, allowed, unmatched)
    solution = _matching.play(Network(pairs, unmatched is not None), values, 1.0, 0.0, 1e-8)
    assert solution.value.sum() == pytest.approx(enumerated_value(scores, allowed, unmatched), abs=1e-6)

    # The answer is a matching, and none does better against the adversary.
    matchings = all_matchings(allowed, unmatched is not None)
    partners = decide(pairs, unmatched is not None, values, 0.0).partners
    assert (matchings == partners).all(axis=1).any()
    most = max(pairs.indicator(matching) @ solution.adversary for matching in matchings)
    assert pairs.indicator(partners) @ solution.adversary >= most - 0.02


@pytest.mark.parametrize("tol", [1.0, 1e-2, 1e-7])
def test_the_gap_covers_both_best_responses(tol):
    scores = np.random.default_rng(0).normal(size=(30, 30))
    solution = solve_matching(scores, tol=tol)
    for strategy in (solution.adversary, solution.predictor):
        assert strategy.min() >= 0
        assert_allclose([strategy.sum(axis=0), strategy.sum(axis=1)], 1, atol=1e-9)
    upper = 30 + best_assignment(scores - solution.predictor)
    lower = 30 + np.vdot(scores, solution.adversary) - best_assignment(solution.adversary)
    assert lower - 1e-9 <= solution.value <= upper + 1e-9
    assert upper - lower - 1e-9 <= solution.gap <= tol


def test_one_row_plays_the_zero_one_game():
    scores = np.array([[0.4, 0.1, -0.5, 0.3]])
    pairs, values = choices(scores[:, :3], np.ones((1, 3), bool), 0.3)
    solution = _matching.play(Network(pairs, True), values, 1.0, 0.2, 1e-9)
    expected = solve("accuracy", scores, smoothing=0.2)
    assert_allclose(solution.value, expected.value, atol=1e-8)
    assert_allclose(solution.adversary, expected.adversary[0], atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_a_very_low_score_rules_its_pair_out(seed):
    rng = np.random.default_rng(seed)
    scores, allowed = rng.normal(size=(5, 5)), (rng.random((5, 5)) < 0.6) | np.eye(5, dtype=bool)
    solution = solve_matching(np.where(allowed, scores, -1e9))
    assert_allclose(solution.adversary[~allowed], 0, atol=1e-9)
    assert solution.value == pytest.approx(solve_matching(np.where(allowed, scores, -100)).value, abs=3e-6)


def test_work_cut_into_small_calls_gives_the_same_answer(monkeypatch):
    scores = np.random.default_rng(4).normal(size=(12, 12))
    whole = solve_matching(scores)
    monkeypatch.setattr(_matching, "_WORK", 2e4)
    assert_array_equal(solve_matching(scores).adversary, whole.adversary)


def test_a_gap_that_is_not_reached_is_reported(monkeypatch):
    monkeypatch.setattr(_matching, "_MAX_STEPS", 3)
    scores = np.random.default_rng(5).normal(size=(4, 4))
    with pytest.warns(ConvergenceWarning, match="gap of"):
        solution = solve_matching(scores)
    assert abs(solution.value - enumerated_value(scores)) <= solution.gap


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        (np.zeros((2, 3)), {}, r"shape \(2, 3\); pass a square"),
        (np.zeros((0, 0)), {}, "not empty"),
        ([[0, np.nan], [0, 0]], {}, r"scores\[0, 1\] is NaN"),
        ([[0, 1e200], [0, 0]], {}, "scale them down"),
        (np.zeros((2001, 2001)), {}, "limit is 2,000"),
        (np.eye(2), {"smoothing": np.inf}, "smoothing is inf"),
        (np.eye(2), {"tol": 0}, "tol is 0"),
    ],
)
def test_bad_arguments_are_refused(scores, options, message):
    with pytest.raises(ValueError, match=message):
        solve_matching(scores, **options)
