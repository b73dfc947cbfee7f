import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import entr
from sklearn.exceptions import ConvergenceWarning
from support import GAINS, PAPER_MIXTURE, enumerated_value

from metricfit import solve
from metricfit.games._payoffs import Payoffs
from metricfit.games.fixed_count import _game as _fixed_count
from metricfit.metrics import ConfusionMetric, get

CONCAVE = ["f1", "f2", "precision", "gpr", "accuracy", "informedness", "markedness", "kappa", "mcc", PAPER_MIXTURE]


def adversarys_worth(metric, scores, q, n_positive, smoothing):
    """Return what q guarantees, from the predictor's best reply of each size."""
    n = len(q)
    caught = np.append(0, np.cumsum(np.sort(q)[::-1]))
    best = GAINS[metric](caught, np.arange(n + 1.0), np.float64(n_positive), n).max()
    return scores @ q - best + smoothing * (entr(q) + entr(1 - q)).sum()


@pytest.mark.parametrize("metric", GAINS)
@pytest.mark.parametrize("n", [2, 5])
def test_every_formula_has_the_value_of_full_enumeration(metric, n):
    rng = np.random.default_rng(n)
    for n_positive in range(1, n):
        plain = rng.normal(size=n)
        for scores in (plain / 20, plain / 3, np.round(plain) / 4, np.zeros(n), np.where(plain > 0.5, 1e4, plain / 9)):
            solution = solve(metric, scores, n_positive=n_positive)
            assert solution.exact
            assert solution.gap < 1e-8
            assert solution.value == pytest.approx(enumerated_value(metric, scores, n_positive), abs=1e-8)
            assert solution.adversary.sum() == pytest.approx(n_positive)
            assert adversarys_worth(metric, scores, solution.adversary, n_positive, 0) == pytest.approx(
                solution.value, abs=1e-8
            )


@pytest.mark.parametrize("metric", ["f1", "3*f1 - 7", "f2", "gpr", "accuracy", "mcc", "kappa", "informedness"])
@pytest.mark.parametrize("n", [1, 4])
def test_batches_of_one_class(metric, n):
    scores = np.arange(n) - 0.3
    for n_positive in (0, n):
        solution = solve(metric, scores, n_positive=n_positive, smoothing=0.5)
        assert solution.value == pytest.approx(enumerated_value(metric, scores, n_positive), abs=1e-8)
        assert solution.adversary.tolist() == solution.predictor.tolist() == [n_positive / n] * n


@pytest.mark.parametrize("smoothing", [0, 0.02])
def test_the_predictor_holds_the_adversary_to_the_value(smoothing):
    # Accuracy is linear in each row's prediction, so the predictor's marginals are its whole strategy.
    scores = np.random.default_rng(0).normal(size=8) / 8
    solution = solve("accuracy", scores, n_positive=3, smoothing=smoothing)
    p, q = solution.predictor, solution.adversary
    margins = scores - (2 * p - 1) / 8
    if smoothing:
        assert np.ptp(margins - smoothing * np.log(q / (1 - q))) < 1e-9
    else:
        assert np.sort(margins)[-3:].sum() - (1 - p).mean() == pytest.approx(solution.value)


@pytest.mark.parametrize("metric", CONCAVE)
@pytest.mark.parametrize("smoothing", [0, 1e-12, 1e-3, 0.3, 30])
def test_large_batches_close_the_gap(metric, smoothing):
    rng = np.random.default_rng(2)
    for n, n_positive, scale in ((50, 25, 3), (400, 3, 1), (400, 390, 0.1), (3000, 600, 1), (3000, 600, 1e4)):
        scores = np.round(rng.standard_t(3, size=n) * scale, 1) / n
        solution = solve(metric, scores, n_positive=n_positive, smoothing=smoothing / n)
        worth = adversarys_worth(metric, scores, solution.adversary, n_positive, smoothing / n)
        assert solution.exact
        assert solution.adversary.sum() == pytest.approx(n_positive, abs=1e-6)
        assert solution.value == pytest.approx(worth, abs=1e-7 * scale)
        assert abs(solution.value - worth) <= solution.gap + 1e-9 * (1 + scale)
        assert solution.gap < 1e-7
        order = np.argsort(scores)
        assert (np.diff(solution.predictor[order]) >= 0).all()
        assert_allclose(np.diff(solution.adversary[order])[np.diff(scores[order]) == 0], 0, atol=1e-7)


@pytest.mark.parametrize("smoothing", [0, 0.01])
def test_a_row_of_no_weight_takes_no_part(smoothing):
    scores, weights = np.random.default_rng(3).normal(size=12) / 20, np.arange(12) % 4
    solution = solve("f1", scores, n_positive=7, smoothing=smoothing, weights=weights)
    expected = solve("f1", np.repeat(scores, weights), n_positive=7, smoothing=smoothing)
    assert solution.value == pytest.approx(expected.value, abs=1e-10)
    assert_allclose(np.repeat(solution.adversary, weights), expected.adversary, atol=1e-8)


@pytest.mark.parametrize("smoothing", [0, 0.05])
def test_huge_scores_lose_nothing(smoothing):
    scores = np.array([0.125, 0, -0.125, 0.0625, 1e3, -1e3])
    expected = solve("mcc", scores, n_positive=3, smoothing=smoothing)
    for changed, more in ((scores + 2.0**40, 3 * 2.0**40), (np.append(scores[:4], [1e200, -1e300]), 1e200)):
        solution = solve("mcc", changed, n_positive=3, smoothing=smoothing)
        assert_allclose(solution.adversary, expected.adversary, atol=1e-9)
        assert solution.value == pytest.approx(expected.value + more, rel=1e-15)
        assert solution.gap < 1e-9


def test_the_shape_of_a_shifted_formula_survives_ten_million_rows():
    payoffs = Payoffs(get("2*tp/(2*tp+fp+fn) - 1").gain, 1e5, 1e7)
    assert payoffs.is_concave
    assert payoffs.margin == pytest.approx(1e-5, rel=1e-12)


def test_a_minimised_formula_plays_as_its_negative():
    scores = np.random.default_rng(0).normal(size=9) / 9
    errors = ConfusionMetric("1 - f2", greater_is_better=False)
    assert solve(errors, scores, n_positive=3).value == pytest.approx(solve("f2", scores, n_positive=3).value + 1)


@pytest.mark.parametrize(("metric", "stand_in"), [("jaccard", "f1"), ("gmean", "informedness"), ("mcc^3", "mcc")])
@pytest.mark.parametrize("n_positive", [5, 30, 70])
def test_metrics_that_are_not_affine_say_that_a_stand_in_played(metric, stand_in, n_positive):
    scores = np.random.default_rng(0).normal(size=100) / 50
    solution = solve(metric, scores, n_positive=n_positive)
    assert not solution.exact
    assert solution.value == solve(stand_in, scores, n_positive=n_positive).value


def test_a_large_game_that_is_not_concave_is_never_passed_off_as_exact():
    assert not solve("f1 - 2*(pp/all - 0.3)**2", np.linspace(0, 1e-3, 200), n_positive=20).exact


def test_a_game_left_unsolved_warns(monkeypatch):
    monkeypatch.setattr(_fixed_count, "_MAX_STEPS", 0)
    with pytest.warns(ConvergenceWarning, match="gap"):
        solve("f1", np.linspace(0, 1, 20), n_positive=5, smoothing=0.1)
