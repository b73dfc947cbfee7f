import numpy as np
import pytest
from numpy.testing import assert_allclose

from metricfit.games.ranking._game import RankedLoss
from metricfit.metrics import get

NAMES = ["roc_auc", "precision@2", "recall@3", "precision@1"]


@pytest.mark.parametrize("name", NAMES)
def test_weights_repeat_rows_and_derivatives_match_differences(name):
    rng = np.random.default_rng(0)
    scores, move, counts, y = (
        rng.normal(size=(20, 1)),
        rng.normal(size=(20, 1)),
        rng.integers(1, 3, 20),
        np.arange(20) < 6,
    )
    loss = RankedLoss(get(name), y, counts * 1.0, 0.5)
    here, up, down = (loss.evaluate(scores + step * move, loss.temperature) for step in (0, 1e-6, -1e-6))
    repeated = RankedLoss(get(name), y.repeat(counts), None, 0.5).evaluate(
        scores.repeat(counts, axis=0), loss.temperature
    )
    assert here.loss == pytest.approx(repeated.loss)
    assert np.vdot(here.gradient, move) == pytest.approx((up.loss - down.loss) / 2e-6, abs=1e-6)
    assert_allclose(here.curvature().times(move), (up.gradient - down.gradient) / 2e-6, atol=1e-5)
