import numpy as np
import pytest
from fair_support import RATES, differences, grouped_data
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy.special import expit

from metricfit.games.fair._game import RIGID, FairGame, FairLoss, fair_probabilities, strategies


def make_loss(criterion, y, groups, tolerance=0.0, weights=None, softness=RIGID, anchor=0.0):
    weights = np.ones(len(y)) if weights is None else weights
    game = FairGame(criterion, tolerance, y == 1, groups, groups.max() + 1, weights)
    return FairLoss(game, np.full(game.sizes.shape, anchor), softness)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("n_groups", "tolerance"), [(2, 0.0), (4, 0.0), (4, 0.05)])
@pytest.mark.parametrize("criterion", RATES)
def test_the_gradient_equals_finite_differences_for_both_signs_of_the_multiplier(criterion, n_groups, tolerance, sign):
    (X, y, groups), rng = grouped_data(200, n_groups), np.random.default_rng(1)
    loss = make_loss(criterion, y, groups, tolerance, rng.uniform(0.5, 2, 200))
    scores = sign * X[:, :1]
    assert (sign * loss.multipliers(scores)[:, -1] > 0).all()
    for direction in rng.normal(size=(3, 200, 1)):
        ahead, behind = (loss.evaluate(scores + step * direction, 1.0).loss for step in (1e-5, -1e-5))
        assert (ahead - behind) / 2e-5 == pytest.approx(np.vdot(loss.evaluate(scores, 1.0).gradient, direction), 1e-5)


@pytest.mark.parametrize("tolerance", [0.0, 0.1])
@pytest.mark.parametrize("criterion", RATES)
def test_the_softened_loss_lies_below_and_has_the_stated_derivatives(criterion, tolerance):
    X, y, groups = grouped_data(200, 4)
    loss, scores, direction = make_loss(criterion, y, groups, tolerance, None, 0.05, 0.3), X[:, :1], X[:, 1:2]
    behind, here, ahead = (loss.evaluate(scores + step * direction, 1.0) for step in (-1e-6, 0, 1e-6))
    assert here.loss < make_loss(criterion, y, groups, tolerance).evaluate(scores, 1.0).loss
    assert (ahead.loss - behind.loss) / 2e-6 == pytest.approx(np.vdot(here.gradient, direction), 1e-5)
    hessian = here.curvature()
    product = hessian.diagonal * direction + hessian.factors.T @ (
        hessian.signs[:, None] * (hessian.factors @ direction)
    )
    assert_allclose((ahead.gradient - behind.gradient) / 2e-6, product, atol=1e-6)


@settings(max_examples=60)
@given(
    arrays(float, 12, elements=st.sampled_from([-800.0, -40.0, 0.0, 40.0]) | st.floats(-5, 5)),
    arrays(float, 12, elements=st.floats(0.01, 100)),
    st.integers(2, 5),
    st.sampled_from([0.0, 0.02, 0.5]),
)
def test_the_multipliers_always_meet_parity(scores, weights, n_groups, tolerance):
    groups, y = np.arange(12) % n_groups, np.arange(12) // 6
    loss = make_loss("demographic_parity", y, groups, tolerance, weights)
    multipliers = loss.multipliers(scores[:, None])
    proba = fair_probabilities(scores, loss.game.by_label(multipliers)[groups])
    assert (differences("demographic_parity", y, groups, weights) @ proba).max() <= tolerance + 1e-6
    assert np.vdot(loss.game.sizes, multipliers) == pytest.approx(
        0, abs=1e-9 * weights.sum() * np.abs(multipliers).max()
    )


@pytest.mark.parametrize("multiplier", [-4.0, -0.5, 0.0, 0.9, 3.0])
def test_the_strategies_of_a_row_answer_each_other(multiplier):
    scores, grid = np.linspace(-3, 3, 13), np.linspace(1e-4, 1 - 1e-4, 9999)[:, None]
    predictor, adversary = strategies(expit(scores), np.full(13, multiplier))
    worst = np.maximum(scores - np.log(grid), -np.log(1 - grid)) + multiplier * grid
    against = -adversary * np.log(grid) - (1 - adversary) * np.log(1 - grid) + multiplier * grid
    assert_allclose(grid[[worst.argmin(axis=0), against.argmin(axis=0)], 0], [predictor] * 2, atol=2e-4)


def test_an_unknown_label_is_mixed_at_the_fixed_point_or_else_by_the_score():
    scores, multipliers = np.array([-1.0, 0.3, 0.2]), np.array([[-0.5, 0.8], [2.5, -5.0], [-4.0, 2.5]])
    (p0, q0), (p1, q1) = (strategies(expit(scores), column) for column in multipliers.T)
    q = np.full(3, 0.5)
    for _ in range(200):
        q = (q + q * q1 + (1 - q) * q0) / 2
    assert (q1[2], q0[2]) == (1, 0)
    q[2] = expit(0.2)
    assert_allclose(fair_probabilities(scores, multipliers), q * p1 + (1 - q) * p0)
