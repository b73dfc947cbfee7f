"""Which solver runs for which game and kind of model."""

from dataclasses import replace

import numpy as np
from sklearn.utils.extmath import safe_sparse_dot

from metricfit._checks import Floats
from metricfit.games._losses import CostLoss, FixedCountLoss, Loss
from metricfit.games.ranking._game import RankedLoss
from metricfit.solvers._coordinate import fit_zero_one
from metricfit.solvers._newton import Space, fit_newton
from metricfit.solvers._result import LinearFit, Settings
from metricfit.solvers._working_set import fit_working_sets
from metricfit.solvers.spaces._design import Design
from metricfit.solvers.spaces._gram import Gram, Kernel
from metricfit.solvers.spaces._kernel import KernelSpace

_SAMPLING = 16
_Sampled = CostLoss | FixedCountLoss | RankedLoss


def fit_loss(loss: _Sampled, space: Design | KernelSpace, settings: Settings) -> LinearFit:
    """Where dual ascent applies it is the faster, until C or the features grow large; then Newton's method ends."""
    if isinstance(space, KernelSpace):
        return _fit_kernel(loss, space, settings)
    start = None
    if type(space) is Design and isinstance(loss, CostLoss) and loss.game.is_zero_one and loss.temperature == 0:
        start = fit_zero_one(loss, space, settings, max_passes=max(300, loss.n_outputs * space.width))
        if start.gap <= settings.tol:
            return start
        if space.n_samples <= min(4 * space.width, 2000) and loss.n_outputs * space.width > 256:
            return _fit_wide(loss, space, settings)
    elif type(space) is Design and settings.guess is None:
        settings = replace(settings, guess=_fit_sample(loss, space, settings))
    return fit_newton(loss, space, settings, start)


def _objective(loss: Loss, space: Space, C: float, weights: Floats) -> float:
    return 0.5 * space.inner(weights, weights) + C * loss.evaluate(space.scores(weights), loss.temperature).loss


def _fit_wide(loss: CostLoss, design: Design, settings: Settings) -> LinearFit:
    """Fit a linear model through its kernel matrix, in which Newton's systems are smaller when rows are few."""
    gram = safe_sparse_dot(design.X, design.X.T, dense_output=True)
    space = KernelSpace(Gram(Kernel("precomputed", 1.0, 1, 0.0), gram, 0), float(design.intercept))
    fit = _fit_kernel(loss, space, replace(settings, guess=None))
    return replace(fit, weights=design.pull_back(fit.weights[0].T))


def _fit_sample(loss: _Sampled, design: Design, settings: Settings) -> Floats | None:
    """On many rows, return the weights of a sample, which saves most passes over the rest."""
    if design.n_samples < _SAMPLING * max(4000, 50 * loss.n_outputs * design.width):
        return None
    rows = np.flatnonzero(np.random.default_rng(0).random(design.n_samples) < 1 / _SAMPLING)
    if np.bincount(loss.labels[rows], minlength=loss.labels.max() + 1).min() < design.width:
        return None
    rough = Settings(settings.C * _SAMPLING, max(settings.tol, 0.1), max_iter=30)
    return fit_loss(loss.sample(rows), Design(design.X[rows], design.intercept), rough).weights


def _fit_kernel(loss: _Sampled, space: KernelSpace, settings: Settings) -> LinearFit:
    start = None
    if isinstance(loss, CostLoss) and space.positions is None and (loss.game.is_zero_one or loss.temperature == 1):
        start = fit_working_sets(loss, space, settings)
        if start.gap <= settings.tol:
            return start
        if (
            settings.guess is not None
            and (objective := _objective(loss, space, settings.C, settings.guess)) < start.objective
        ):
            start = replace(start, weights=settings.guess, objective=objective)
    if loss.temperature > 0:
        return fit_newton(loss, space, settings, start)
    # Newton's method leaves a trace on rows that an unsmoothed optimum does not use. Spend some of the gap on them.
    fit = fit_newton(loss, space, replace(settings, tol=0.7 * settings.tol), start)
    sizes = np.abs(fit.weights[0]).max(axis=0)
    for share in 10.0 ** -np.arange(3, 10):
        weights = space.weights(fit.weights[0] * (sizes > share * sizes.max()))
        pruned = replace(fit, weights=weights, objective=_objective(loss, space, settings.C, weights))
        if pruned.gap <= max(settings.tol, fit.gap):
            return pruned
    return fit
