"""The free-count game over a fixed partition into batches, by Kelley's cutting-plane method.

Each round solves every batch's game, which gives a plane below that batch's loss. The next coefficients minimise the
largest planes, and that minimum is a lower bound on the objective (Teo, Vishwanathan, Smola and Le, "Bundle Methods
for Regularized Risk Minimization", 2010).
"""

import copy
import math
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import entr

from metricfit._checks import Floats, Ints
from metricfit.games._batch_losses import FreeCountBatches
from metricfit.games._losses import Curvature, Evaluation
from metricfit.games.free_count._game import TIGHT_TOL
from metricfit.solvers._newton import Space, fit_newton
from metricfit.solvers._result import LinearFit, Settings


class _Planes:
    """A loss that is, for each batch, the largest of ``offsets[plane, batch] + slopes[plane] . scores``."""

    n_outputs = 1
    temperature = 0.0

    def __init__(self, batches: list[Ints], n_samples: int) -> None:
        self.batch_of = np.empty(n_samples, np.intp)
        for number, rows in enumerate(batches):
            self.batch_of[rows] = number
        self.sums = sparse.csr_array((np.ones(n_samples), (np.arange(n_samples), self.batch_of)))
        # The first plane says that no loss is below 0.
        self.slopes, self.offsets = np.zeros((1, n_samples)), np.zeros((1, len(batches)))

    def add(self, scores: Floats, losses: Floats, slopes: Floats) -> None:
        self.slopes = np.vstack([self.slopes, slopes])
        self.offsets = np.vstack([self.offsets, losses - (slopes * scores) @ self.sums])

    def evaluate(self, scores: Floats, temperature: float) -> Evaluation:
        heights = self.offsets + (self.slopes * scores[:, 0]) @ self.sums
        top = heights.max(axis=0)
        softmax = np.exp((heights - top) / temperature) if temperature else (heights == top) * 1.0
        masses = softmax.sum(axis=0)
        softmax /= masses
        by_row = softmax[:, self.batch_of]
        gradient = (by_row * self.slopes).sum(axis=0)

        def curvature() -> Curvature:
            planes, rows = np.nonzero((by_row > 1e-9) & (by_row < 1))
            entries = np.sqrt(by_row[planes, rows] / temperature) * (self.slopes[planes, rows] - gradient[rows])
            used, places = np.unique(planes * len(top) + self.batch_of[rows], return_inverse=True)
            factors = sparse.csr_array((entries, (places, rows)), shape=(len(used), len(scores)))
            return Curvature(np.zeros(scores.shape), factors, np.ones(len(used)))

        loss = float((top + temperature * np.log(masses)).sum())
        return Evaluation(loss, 0.0, gradient[:, None], lambda: float(entr(softmax).sum()), curvature)


def fit_batches(game: FreeCountBatches, space: Space, truth: Floats, batch_size: int, settings: Settings) -> LinearFit:
    """Minimise the penalty plus C times the losses of one random partition of the rows into batches."""
    # A gradient step can bear a loose game, but here each game's gap adds to that of the fit.
    game = copy.copy(game)
    game.tol = TIGHT_TOL
    n = len(truth)
    batches = np.array_split(np.random.default_rng(settings.seed).permutation(n), math.ceil(n / batch_size))
    planes = _Planes(batches, n)
    coef = space.zeros(1) if settings.guess is None else settings.guess
    best = LinearFit(coef, math.inf, 0.0, 0)
    while True:
        scores = space.scores(coef)[:, 0]
        slopes = np.empty(n)
        solved = [game(scores[rows], truth[rows]) for rows in batches]
        for rows, batch in zip(batches, solved, strict=True):
            slopes[rows] = batch.gradient
        objective = 0.5 * space.inner(coef, coef) + settings.C * sum(batch.loss for batch in solved)
        if objective < best.objective:
            best = replace(best, weights=coef, objective=objective)
        planes.add(scores, np.array([batch.loss - batch.gap for batch in solved]), slopes)
        inner = fit_newton(planes, space, Settings(settings.C, 0.2 * max(min(best.gap, 0.5), settings.tol), 200))
        improved = inner.bound > best.bound or objective == best.objective
        best = replace(best, bound=max(best.bound, inner.bound), n_iter=best.n_iter + 1)
        settings.report(best.gap)
        if best.gap <= settings.tol or best.n_iter >= settings.max_iter or (not improved and best.gap < 1e-5):
            return best
        # Half a step damps the swings of the planes' minimum, and near the best point lie the planes that matter.
        coef = (inner.weights + best.weights) / 2
