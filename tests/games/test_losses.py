import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from support import binary_data, multiclass_data, random_costs

from metricfit.games._losses import CostLoss, FixedCountLoss
from metricfit.games._payoffs import Payoffs
from metricfit.games.cost._game import CostGame
from metricfit.metrics import Abstain, CostMatrix, get
from metricfit.solvers.spaces._design import Design


def problem(metric, k, smoothing):
    X, y = multiclass_data(60, k) if k else binary_data(60)
    weights = np.random.default_rng(0).uniform(0.5, 2, 60)
    if k:
        return X, CostLoss(CostGame(get(metric).cost_table(range(k))), y, weights, smoothing)
    return X, FixedCountLoss(Payoffs(get(metric).gain, weights @ y, weights.sum()), y == 1, weights, smoothing)


@pytest.mark.parametrize("smoothing", [0.3, np.inf])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("metric", "k"),
    [
        ("accuracy", 2),
        ("accuracy", 5),
        ("squared", 4),
        (Abstain(0.3), 2),
        (CostMatrix(random_costs(5, 1)), 5),
        ("f2", 0),
        ("mcc", 0),
    ],
)
def test_derivatives_equal_finite_differences(metric, k, layout, smoothing):
    X, loss = problem(metric, k, smoothing)
    design = Design(layout(X), intercept=True)
    weights, direction = np.random.default_rng(1).normal(size=(2, loss.n_outputs, design.width)) / 3
    here, ahead, behind = (
        loss.evaluate(design.scores(weights + h * direction), loss.temperature) for h in (0, 1e-6, -1e-6)
    )
    assert here.loss > 0
    assert (ahead.loss - behind.loss) / 2e-6 == pytest.approx(
        np.vdot(design.pull_back(here.gradient), direction), abs=1e-5
    )
    bend = design.pull_back(ahead.gradient - behind.gradient) / 2e-6
    assert_allclose(design.pull_back(here.curvature().times(design.scores(direction))), bend, atol=1e-4)
    assert_allclose(design.hessian(here.curvature()) @ direction.ravel(), bend.ravel(), atol=1e-4)


@pytest.mark.parametrize("n", [10, 1000])
@pytest.mark.parametrize("metric", ["f1", "mcc"])
def test_the_fixed_count_margin_is_about_one_at_any_size(metric, n):
    positive = np.arange(n) < n // 5
    loss = FixedCountLoss(Payoffs(get(metric).gain, n // 5, n), positive, None, smoothing=0)
    assert loss.evaluate(1.001 * positive[:, None], 0).loss == pytest.approx(0, abs=1e-9)
    assert loss.evaluate(0.9 * positive[:, None], 0).loss > 1e-3 * n
    assert loss.evaluate(np.zeros((n, 1)), 0).loss == pytest.approx(loss.constant_loss)
