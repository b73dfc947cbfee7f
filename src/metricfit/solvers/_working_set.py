"""Dual ascent for a kernel model of the zero-one game, on a few hundred rows at a time."""

import numpy as np
from scipy.special import entr

from metricfit._checks import Floats
from metricfit.games._losses import CostLoss
from metricfit.games.cost._game import ZeroOneGame
from metricfit.solvers._coordinate import ascend_block
from metricfit.solvers._result import LinearFit, Settings, refusing_overflow
from metricfit.solvers.spaces._kernel import KernelSpace

_NEW_ROWS = 192


def best_stretch(gaps: Floats, budgets: Floats, price: float) -> float:
    """Return the factor on the weights that should lift most rows that are just short of the margin over it.

    At a large C those small shortfalls make up nearly all of the gap. ``price`` is what a unit of stretch costs.
    """
    shortfalls = gaps / np.maximum(budgets, 1e-300)
    order = np.argsort(-shortfalls)
    place = np.searchsorted(np.cumsum(budgets[order]), 2 * price)
    return 1 + 2 * float(shortfalls[order[place]]) if place < len(order) // 20 else 1.0


@refusing_overflow()
def fit_working_sets(loss: CostLoss, space: KernelSpace, settings: Settings) -> LinearFit:
    """Ascend until the gap is met or progress is slow. All rounds together count as one iteration."""
    n, n_classes, temperature = space.n_samples, loss.game.costs.shape[1], loss.temperature
    game = ZeroOneGame(n_classes)
    # Two opposite vectors pay half the penalty of their difference, which is the model for two classes.
    copies = 2 if loss.n_outputs == 1 else 1
    budgets, truth = settings.C * loss.weights / copies, np.eye(n_classes)[loss.labels]
    q = truth.copy()
    if settings.guess is not None:
        amounts = settings.guess[0].T if copies == 1 else settings.guess[0].T * [-0.5, 0.5]
        q = np.maximum(truth - amounts / np.maximum(budgets[:, None], 1e-300), 0.0)
        q /= q.sum(axis=1, keepdims=True)
    weights = space.weights(np.ascontiguousarray((truth - q).T * budgets))
    entropy, random = entr(q).sum(axis=1), np.random.default_rng(settings.seed)

    best, lowest, bound, old = weights.copy(), np.inf, 0.0, np.empty(0, np.intp)
    # Smoothed steps cost more, and settle the sooner the smaller C is.
    n_old, n_sweeps = (96, min(24, 3 + int(settings.C**0.5))) if temperature else (192, 24)
    history: list[float] = []
    bend, n_blocks = budgets**2 * (space.gram.diagonal + space.constant**2), 3 + n // _NEW_ROWS
    n_passes = 12 + n // 40  # about what Newton's method would cost; stop as soon as they look too few
    for _ in range(n_passes * n_blocks):
        scores = space.scores(weights)
        values, replies, _, _ = game.play(scores, 1 - temperature, temperature)
        worth = (1 - temperature) * (1 - q.max(axis=1)) + temperature * entropy + np.einsum("ij,ij->i", scores, q)
        gaps = budgets * np.maximum(values - worth, 0.0)
        objective = 0.5 * space.inner(weights, weights) + float(budgets @ (values - scores[np.arange(n), loss.labels]))
        bound = max(bound, objective - float(gaps.sum()))
        if objective < lowest:
            best[:], lowest = weights, objective
        if temperature == 0 and (stretch := best_stretch(gaps, budgets, 2 * bound)) > 1:
            losses = game.play(stretch * scores, 1.0, 0.0).value - stretch * scores[np.arange(n), loss.labels]
            if (objective := 0.5 * stretch**2 * space.inner(weights, weights) + float(budgets @ losses)) < lowest:
                best[:], lowest = stretch * weights, objective
        settings.report(1 - bound / lowest)
        if lowest - bound <= settings.tol * lowest:
            break

        history.append(1 - bound / lowest)
        if len(history) > (span := n_blocks * max(1, n_passes // 20)):
            rate = min(1.0, history[-1] / history[-span]) ** (1 / span)
            if history[-1] * rate ** (1.5 * n_passes * n_blocks - len(history)) > settings.tol:
                break

        # Take the rows that gain most by a step towards their best reply; noise breaks ties. Rows that moved last
        # time stay on, since moving others soon unsettles them.
        bends = bend * np.einsum("ij,ij->i", replies - q, replies - q) + 1e-300
        steps = np.minimum(gaps, bends) / bends
        gains = steps * (gaps - steps * bends / 2) * (1 + 1e-3 * random.random(n))
        gains[old] = -1
        rows = np.union1d(np.argpartition(-gains, min(_NEW_ROWS, n - 1))[:_NEW_ROWS], old)
        moved, block = q[rows], space.gram.block(rows, rows)
        block += space.constant**2
        order = np.concatenate([random.permutation(len(rows)) for _ in range(3)])
        ascend_block(block, budgets[rows], temperature, weights[1].take(rows, axis=1), moved, order, n_sweeps)
        changes = (q[rows] - moved).T * budgets[rows]
        q[rows], entropy[rows] = moved, entr(moved).sum(axis=1)
        weights[0][:, rows] = (truth[rows] - moved).T * budgets[rows]
        weights[1] += space.times(changes, rows)
        old = rows[np.argsort(-np.abs(changes).sum(axis=0))[:n_old]]
    return LinearFit(best if copies == 1 else best[:, 1:] - best[:, :1], copies * lowest, copies * bound, 1)
