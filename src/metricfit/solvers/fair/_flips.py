"""The fewest random flips of decisions that make a predictor meet a criterion (after Hardt, Price and Srebro, 2016)."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from metricfit._checks import Floats, Ints
from metricfit.games.fair._game import FairGame


def flipped(proba: Floats, flips: Floats) -> Floats:
    """Return the probability of a positive once each row's negatives and positives are flipped at these rates."""
    return np.clip(proba + flips[:, 0] * (1 - proba) - flips[:, 1] * proba, 0, 1)


def fewest_flips(game: FairGame, proba: Floats, groups: Ints) -> Floats:
    """Return each group's two rates of flipping, given the predictor's probabilities on the game's rows.

    They add up to 1 at most, which keeps the order of a group's rows. A solution exists, as flips can make every
    probability the same.
    """
    rates = game.totals(game.sample_weight * proba) / game.sizes
    n_rates, n_groups = rates.shape
    if np.ptp(rates, axis=1).max() <= game.tolerance + 1e-7:
        return np.zeros((n_groups, 2))
    # The unknowns are every group's first rate, every group's second, and the lower end of each rate's band.
    moves = [sparse.hstack([sparse.diags_array(1 - rate), sparse.diags_array(-rate)]) for rate in rates]
    above = sparse.hstack([sparse.vstack(moves), sparse.kron(-sparse.eye_array(n_rates), np.ones((n_groups, 1)))])
    both = sparse.eye_array(n_groups, above.shape[1]) + sparse.eye_array(n_groups, above.shape[1], k=n_groups)
    flippable = [
        np.bincount(groups, game.sample_weight * mass) / game.sample_weight.sum() for mass in (1 - proba, proba)
    ]
    result = linprog(
        np.concatenate([*flippable, np.zeros(n_rates)]),
        A_ub=sparse.vstack([above, -above, both]),
        b_ub=np.concatenate([game.tolerance - rates.ravel(), rates.ravel(), np.ones(n_groups)]),
    )
    if not result.success:
        raise ValueError(f"The groups' rates could not be brought together ({result.message}); raise tolerance.")
    return np.clip(result.x[: 2 * n_groups], 0, 1).reshape(2, n_groups).T.copy()
