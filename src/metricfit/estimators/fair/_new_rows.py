"""The scores that a fair model will give to rows like those that it was trained on."""

from dataclasses import replace

import numpy as np

from metricfit._checks import Array, Floats, Ints, Matrix
from metricfit.games.fair._game import FairGame
from metricfit.learning._dependence import find_originals
from metricfit.model._fair_rule import row_hashes
from metricfit.solvers._result import Settings
from metricfit.solvers.fair._fit import fit_fair
from metricfit.solvers.spaces._design import Design

_N_FOLDS = 5
# With this many distinct rows of the rarer class for each feature, a model treats new rows as it does its own.
_ROWS_PER_FEATURE = 50
# A row will recur if it stands this many times, and makes up this share of its group.
_FREQUENT_ROWS, _FREQUENT_SHARE = 5, 0.001


def scores_as_if_new(scores: Floats, game: FairGame, design: Design, settings: Settings) -> tuple[Floats, Array]:
    """Return the training rows' scores, held out if the model can overfit, and which of the rows will recur.

    Folds are dealt by the rows' hashes, so copies stay together. A row that recurs is not new, and keeps its score.
    """
    hashes = row_hashes(design.X)
    recurs = _recurs(design.X, hashes, game)
    n_rarer = min(len(np.unique(hashes[game.positive == label])) for label in (False, True))
    if n_rarer >= _ROWS_PER_FEATURE * design.n_features:
        return scores, recurs
    folds = np.where(recurs, -1, (hashes % np.uint64(_N_FOLDS)).astype(np.intp))
    # Every fit needs a row in each cell of the game.
    is_filled = np.zeros((game.n_cells + 1, _N_FOLDS + 1), bool)
    is_filled[game.cells, folds] = True
    folds[is_filled.sum(axis=1)[game.cells] == 1] = -1

    scores = scores.copy()
    for fold in np.unique(folds[folds >= 0]):
        train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        share = game.sample_weight[train].sum() / game.sample_weight.sum()
        own = replace(settings, C=settings.C / share, tol=max(settings.tol, 1e-4))
        fit, _ = fit_fair(game.of_rows(train), Design(design.X[train], design.intercept), own)
        scores[test] = Design(design.X[test], design.intercept).scores(fit.weights)[:, 0]
    return scores, recurs


def _recurs(features: Matrix, hashes: Array, game: FairGame) -> Array:
    """Mark the frequent rows. Copies and heavy weights do not make a row so, unless it is seen with both labels."""
    weights, groups = game.sample_weight, game.groups
    patterns: Ints = np.unique(hashes + groups.astype(np.uint64), return_inverse=True)[1]
    masses = np.bincount(patterns, weights)[patterns]
    is_frequent = masses >= np.maximum(
        _FREQUENT_ROWS * min(1.0, weights.mean()), _FREQUENT_SHARE * np.bincount(groups, weights)[groups]
    )
    if not is_frequent.any():
        return is_frequent
    n_originals = np.bincount(patterns, find_originals(features, game.positive) == np.arange(len(groups)))
    is_mixed = np.bincount(patterns, game.positive) * np.bincount(patterns, ~game.positive) > 0
    return is_frequent & (is_mixed | (n_originals >= _FREQUENT_ROWS))[patterns]
