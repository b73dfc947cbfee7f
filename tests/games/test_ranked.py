import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import all_labellings, matrix_game

from metricfit import solve
from metricfit.games.ranking._game import RankedLoss
from metricfit.metrics import get

NAMES = ["roc_auc", "precision@2", "recall@3", "precision@1"]


def gains(name, truths, ranks):
    """Return the metric of each labelling (rows) under each ranking (columns), where rank 0 is the top."""
    if name == "roc_auc":
        pairs = np.einsum("ti,tj,rij->tr", truths, 1 - truths, ranks[:, :, None] < ranks[:, None, :])
        return pairs / (truths[0].sum() * (1 - truths[0]).sum())
    k = int(name[-1])
    return truths @ (ranks < k).T / (k if name[0] == "p" else truths[0].sum())


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("n_positive", [1, 2, 4])
def test_the_value_is_that_of_the_game_between_all_labellings_and_rankings(name, n_positive):
    truths, noise = all_labellings(5), np.random.default_rng(n_positive).normal(size=5)
    truths = truths[truths.sum(axis=1) == n_positive]
    table = gains(name, truths, np.array(list(itertools.permutations(range(5)))))
    for scores in (noise, 0.2 * noise, 0 * noise, 0.3 * np.round(noise), 1e5 * noise):
        found, worth = solve(name, scores, n_positive=n_positive), truths @ scores
        assert found.value == pytest.approx(worth.max() + matrix_game((worth - worth.max())[:, None] - table), abs=1e-8)
        assert (found.gap, found.adversary.sum()) == pytest.approx((0, n_positive))
        smooth = solve(name, scores, n_positive=n_positive, smoothing=0.01)
        assert found.value - 1e-9 <= smooth.value <= found.value + 0.05 * np.log(2)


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
