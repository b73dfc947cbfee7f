"""A linear fit of the fair game by the method of multipliers (Hestenes, 1969), with Newton's method inside."""

import math
from dataclasses import replace
from typing import cast

import numpy as np
from scipy import sparse

from metricfit._checks import Floats
from metricfit.games._losses import Loss
from metricfit.games.fair._game import RIGID, FairGame, FairLoss
from metricfit.solvers._newton import fit_newton
from metricfit.solvers._result import LinearFit, Settings
from metricfit.solvers.spaces._design import Design

# By how much a rate may miss its band on the training rows.
_FEASIBILITY_TOL = 1e-8
_FIRST_SOFTNESS = 1e-3
_SOFTNESS_DECAY = 0.03
_MAX_INNER_ITER = 100


def _compact(design: Design) -> Design:
    """Hold wide features that are nearly all zero, such as categories with many levels, as a sparse matrix."""
    if design.is_sparse or design.n_features < 200:
        return design
    filled = design.X != 0
    if np.count_nonzero(filled) > 0.05 * filled.size:
        return design
    rows, columns = np.divmod(np.flatnonzero(filled), design.n_features)
    return Design(sparse.csr_array((design.X[rows, columns], (rows, columns)), filled.shape), design.intercept)


def fit_fair(game: FairGame, design: Design, settings: Settings) -> tuple[LinearFit, Floats]:
    """Return the fit and its multipliers, which meet the criterion on the training rows even if the fit stops short.

    Each round minimises a softened loss. That lies below the true one, so its bound holds for both.
    """
    design = _compact(design)
    anchors = np.zeros(game.sizes.shape)
    softness = _FIRST_SOFTNESS
    tol = 1e-2
    fit = LinearFit(np.zeros((1, design.width)), math.inf, 0.0, 0)
    while True:
        loss = FairLoss(game, anchors, softness)
        inner = Settings(settings.C, max(tol, 1e-14), min(settings.max_iter, fit.n_iter + _MAX_INNER_ITER))
        # Given a start, Newton's method only evaluates the loss.
        soft = fit_newton(cast(Loss, loss), design, inner, LinearFit(fit.weights, math.inf, 0.0, fit.n_iter))
        scores = design.scores(soft.weights)
        multipliers = loss.multipliers(scores)
        rigid = FairLoss(game, multipliers, RIGID)
        objective = 0.5 * float(np.vdot(soft.weights, soft.weights)) + settings.C * rigid.evaluate(scores, 1.0).loss
        fit = replace(soft, objective=objective, bound=max(fit.bound, soft.bound))
        settings.report(fit.gap)
        # The soft multipliers are kept if they will do: where rates agree without truncation, rigid ones would
        # answer the least error by jumping to a cap at the group's highest training score.
        settled = softness * np.abs(multipliers - anchors).max() <= _FEASIBILITY_TOL
        if (settled and fit.gap <= settings.tol) or fit.n_iter >= settings.max_iter or softness <= RIGID:
            return fit, multipliers if settled else rigid.multipliers(scores)
        anchors = multipliers
        softness *= _SOFTNESS_DECAY
        tol = 0.1 * min(tol, settings.tol)
