"""Dual ascent for a kernel model of the zero-one game, on a working set of a few hundred rows at a time.

This is the decomposition method of support vector machines (Joachims, "Making Large-Scale SVM Learning Practical",
1999). The dual is that of ``_coordinate``, whose steps solve each working set.
"""

import numpy as np
from scipy.special import entr

from metricfit._checks import Floats, Ints
from metricfit.games._losses import CostLoss
from metricfit.games.cost._game import ZeroOneGame
from metricfit.solvers._coordinate import Block, ascend_block
from metricfit.solvers._result import LinearFit, Settings, refusing_overflow
from metricfit.solvers.spaces._kernel import KernelSpace

_NEW_ROWS = 256
# Momentum needs sweeps in random order; in a fixed one it overshoots. This many orders are drawn for a working set.
_N_ORDERS = 7
_BLOCK_TOL = 1e-2


def _best_rescaling(gaps: Floats, row_C: Floats, price: float) -> float:
    """Return the factor on the model that should lift most rows that are just short of the margin over it.

    At a large C those small shortfalls make up nearly all of the gap. ``price`` is the penalty's slope in the factor.
    """
    shortfalls = gaps / np.maximum(row_C, 1e-300)
    order = np.argsort(-shortfalls)
    place = np.searchsorted(np.cumsum(row_C[order]), 2 * price)
    return 1 + 2 * float(shortfalls[order[place]]) if place < len(order) // 20 else 1.0


def _too_slow(gaps: list[float], window: int, max_rounds: float, tol: float) -> bool:
    """Whether the gap would miss ``tol`` after ``max_rounds``, if it went on falling at its recent linear rate."""
    if len(gaps) <= window:
        return False
    rate = min(1.0, gaps[-1] / gaps[-window]) ** (1 / window)
    return gaps[-1] * rate ** (max_rounds - len(gaps)) > tol


class _Dual:
    """Each row's adversary q, and the model that they imply, with one output for each class."""

    def __init__(self, loss: CostLoss, space: KernelSpace, settings: Settings) -> None:
        self.space = space
        self.labels, self.temperature = loss.labels, loss.temperature
        n_classes = loss.game.costs.shape[1]
        self.game = ZeroOneGame(n_classes)
        # Two opposite vectors pay half the penalty of their difference, which is the model for two classes.
        self.copies = 2 if loss.n_outputs == 1 else 1
        self.row_C = settings.C * loss.weights / self.copies
        self.truth = np.eye(n_classes)[loss.labels]
        self.q = self.truth.copy()
        if settings.guess is not None:
            dual_coef = settings.guess[0].T if self.copies == 1 else settings.guess[0].T * [-0.5, 0.5]
            self.q = np.maximum(self.truth - dual_coef / np.maximum(self.row_C[:, None], 1e-300), 0.0)
            self.q /= self.q.sum(axis=1, keepdims=True)
        self.guaranteed = self._guaranteed(self.q)
        self.model = space.weights(np.ascontiguousarray((self.truth - self.q).T * self.row_C))
        diagonal = space.gram.diagonal + space.constant**2
        self.curvature = self.row_C**2 * diagonal
        self.unit = float(np.abs(diagonal).max()) or 1.0  # keeps any kernel within the range of single precision
        self.random = np.random.default_rng(settings.seed)

    def _guaranteed(self, q: Floats) -> Floats:
        """Return each row's own term in the dual."""
        return (1 - self.temperature) * (1 - q.max(axis=1)) + self.temperature * entr(q).sum(axis=1)

    def _objective(self, scores: Floats, values: Floats, factor: float) -> float:
        losses = values - scores[np.arange(len(scores)), self.labels]
        return 0.5 * factor**2 * self.space.inner(self.model, self.model) + float(self.row_C @ losses)

    def measure(self) -> tuple[float, Floats, Floats]:
        """Return the objective, each row's part of the duality gap, and each row's best adversary."""
        scores, t = self.space.scores(self.model), self.temperature
        values, replies, _, _ = self.game.play(scores, 1 - t, t)
        guaranteed = self.guaranteed + np.einsum("ij,ij->i", scores, self.q)
        return self._objective(scores, values, 1.0), self.row_C * np.maximum(values - guaranteed, 0.0), replies

    def rescaled_objective(self, factor: float) -> float:
        """Return the unsmoothed objective of the model times a factor."""
        scores = factor * self.space.scores(self.model)
        return self._objective(scores, self.game.play(scores, 1.0, 0.0).value, factor)

    def select(self, gaps: Floats, replies: Floats, kept: Ints) -> Ints:
        """Return ``kept`` and the rows that gain most by a Frank-Wolfe step towards their reply. Noise breaks ties."""
        n, moves = len(gaps), replies - self.q
        curvatures = self.curvature * np.einsum("ij,ij->i", moves, moves) + 1e-300
        steps = np.minimum(gaps, curvatures) / curvatures
        gains = steps * (gaps - steps * curvatures / 2) * (1 + 1e-3 * self.random.random(n))
        gains[kept] = -1
        return np.union1d(np.argpartition(-gains, min(_NEW_ROWS, n - 1))[:_NEW_ROWS], kept)

    def ascend(self, rows: Ints, n_sweeps: int) -> Floats:
        """Improve the adversaries of some rows, and return how far each one's dual coefficients moved."""
        q, row_C = self.q[rows], self.row_C[rows]
        gram = self.space.gram.block(rows, rows, np.float32, self.unit)
        gram += self.space.constant**2 / self.unit
        orders = self.random.permuted(np.tile(np.arange(len(rows)), (_N_ORDERS, 1)), axis=1)
        block = Block(gram, self.unit * row_C, q, self.model[1].take(rows, axis=1))
        ascend_block(block, self.temperature, orders, n_sweeps, _BLOCK_TOL)
        changes = (self.q[rows] - q).T * row_C
        self.q[rows] = q
        self.guaranteed[rows] = self._guaranteed(q)
        self.model[0][:, rows] = (self.truth[rows] - q).T * row_C
        self.model[1] += self.space.times(changes, rows)
        return np.abs(changes).sum(axis=0)


@refusing_overflow()
def fit_working_sets(loss: CostLoss, space: KernelSpace, settings: Settings) -> LinearFit:
    """Ascend until the gap is met or progress is slow. All rounds together count as one iteration."""
    dual = _Dual(loss, space, settings)
    # The larger C is, the more rows unsettle each other. Smoothed steps cost more, and settle sooner.
    n_kept = int(np.clip(96 * settings.C ** (1 / 3), 96 if loss.temperature else 192, 384))
    n_sweeps = min(24, 2 + int(2 * settings.C**0.5)) if loss.temperature else 60
    rounds_per_pass = 3 + space.n_samples // _NEW_ROWS
    n_passes = 12 + space.n_samples // 40  # about what Newton's method would cost
    window = rounds_per_pass * max(1, n_passes // 20)

    best = dual.model.copy()
    lowest, bound = np.inf, 0.0
    kept = np.empty(0, np.intp)
    history: list[float] = []
    for _ in range(n_passes * rounds_per_pass):
        objective, gaps, replies = dual.measure()
        bound = max(bound, objective - float(gaps.sum()))
        if objective < lowest:
            best[:], lowest = dual.model, objective
        factor = 1.0 if loss.temperature else _best_rescaling(gaps, dual.row_C, 2 * bound)
        if factor > 1 and (objective := dual.rescaled_objective(factor)) < lowest:
            best[:], lowest = factor * dual.model, objective
        history.append(1 - bound / lowest)
        settings.report(history[-1])
        if history[-1] <= settings.tol or _too_slow(history, window, 1.5 * n_passes * rounds_per_pass, settings.tol):
            break
        rows = dual.select(gaps, replies, kept)
        # The rows that moved most stay on, since moving others soon unsettles them.
        kept = rows[np.argsort(-dual.ascend(rows, n_sweeps))[:n_kept]]
    model = best if dual.copies == 1 else best[:, 1:] - best[:, :1]
    return LinearFit(model, dual.copies * lowest, dual.copies * bound, 1)
