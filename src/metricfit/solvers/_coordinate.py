"""Dual coordinate ascent for the zero-one game.

The dual holds one adversary ``q_i`` for each row, and the coefficients are ``sum_i C_i (y_i - q_i) x_i'``, where
``C_i`` is C times the row's weight. Each step maximises over one row exactly, as in Keerthi, Sundararajan, Chang,
Hsieh and Lin, "A Sequential Dual Method for Large Scale Multi-Class Linear SVMs" (2008).
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.games._jit import inline_kernel, vector_kernel
from metricfit.games._losses import CostLoss
from metricfit.solvers._result import LinearFit, Settings, refusing_overflow
from metricfit.solvers.spaces._design import Design

# About this many operations run in one kernel call, so that Ctrl-C is heard.
_WORK = 300_000_000


class _Rows(NamedTuple):
    """The features in CSR form, or flattened with no ``columns`` and ``starts`` if dense, and a constant feature."""

    data: Floats
    columns: Array
    starts: Array
    constant: float
    squared_norms: Floats


@inline_kernel
def _simplex_threshold(values: Floats, mass: float) -> float:
    """Solve ``sum(max(values - level, 0)) = mass`` for the level, by Michelot's algorithm (1986)."""
    level, size = values[0], len(values) + 1
    for j in range(len(values)):
        level = max(level, values[j])
    level -= mass
    while size > 1:
        total, count = 0.0, 0
        for j in range(len(values)):
            total += values[j] if values[j] >= level else 0.0
            count += values[j] >= level
        if count >= size:
            break
        level, size = max(level, (total - mass) / count), count
    return level


@inline_kernel
def _lower_top(payoffs: Floats, mass: float, scale: float) -> None:
    """Play the predictor, who lowers the top payoffs to one level. Leave the payoffs less that level, over a scale."""
    ceiling = _simplex_threshold(payoffs, mass)
    for j in range(len(payoffs)):
        payoffs[j] = min(payoffs[j] - ceiling, 0.0) / scale


@inline_kernel
def _best_step(payoffs: Floats, curvature: float) -> None:
    """Turn a row's ``scores + curvature * q`` into its best adversary. Its scores fall by curvature times the change.

    That is the projection on the simplex of what the predictor leaves.
    """
    _lower_top(payoffs, 1.0, curvature)
    floor = _simplex_threshold(payoffs, 1.0)
    for j in range(len(payoffs)):
        payoffs[j] = max(payoffs[j] - floor, 0.0)


@inline_kernel
def _best_smoothed_step(payoffs: Floats, curvature: float, temperature: float, q: Floats, logs: Floats) -> None:
    """As ``_best_step``, but solve ``curvature * q + T log(q) = payoffs + constant`` with ``sum(q) = 1``.

    Newton's method moves log(q) and the constant together. It starts from the given q and its logarithms, which it
    updates, so once the row has nearly settled one iteration is enough.
    """
    _lower_top(payoffs, 1 - temperature, temperature)
    ratio, total = curvature / temperature, 1.0
    for _ in range(60):
        missing, slope = 1.0, 0.0
        for j in range(len(q)):
            rate = q[j] / (1 + ratio * q[j])
            missing -= q[j] + rate * (payoffs[j] - ratio * q[j] - logs[j])
            slope += rate
        constant = missing / slope
        largest = total = 0.0
        for j in range(len(q)):
            old = q[j]
            change = (payoffs[j] + constant - ratio * old - logs[j]) / (1 + ratio * old)
            if abs(change) < 0.03:
                logs[j] += change
                q[j] *= 1 + change * (1 + change / 2 * (1 + change / 3 * (1 + change / 4 * (1 + change / 5))))
            elif change > 0 and ratio * old > 1:  # here the equation is nearly linear in q itself
                q[j] *= 1 + change
                logs[j] = math.log(q[j])
            else:
                logs[j] = min(logs[j] + change, 0.0 if change < 0 else min(1 - math.log(ratio), 0.0))
                q[j] = math.exp(logs[j])
            total += q[j]
            largest = max(largest, abs(change) * min(1.0, (1 + ratio) * max(old, q[j])))
        if largest < 0.03:
            break
    log_total = math.log(total)
    for j in range(len(q)):
        q[j] /= total
        logs[j] -= log_total
        payoffs[j] = q[j]


class Block(NamedTuple):
    """Some rows of a kernel model. ``adversary`` is (n_rows, n_classes), and ``scores`` is (n_classes, n_rows).

    ``gram`` is in single precision, which is enough to steer the steps: the caller scores their result exactly.
    """

    gram: Array
    row_C: Floats
    adversary: Floats
    scores: Floats


class _Iterate(NamedTuple):
    """Adversaries, how far they have moved the block's scores, and each row's own term in the dual."""

    adversary: Floats
    moves: Array
    guaranteed: Floats


@vector_kernel
def _sweep(block: Block, now: _Iterate, starts: Floats, temperature: float, order: Ints, visited: Array) -> float:
    """Take the best step on each row that is marked as visited, and return the sum of their squared lengths.

    ``starts`` holds the result of each row's last smoothed step, and its logarithm.
    """
    gram, row_C, _, scores = block
    adversary, moves, guaranteed = now
    n_classes, n_rows = scores.shape
    new, q, logs = np.empty(n_classes), np.empty(n_classes), np.empty(n_classes)
    total = 0.0
    for i in order:
        if not visited[i]:
            continue
        curvature = max(row_C[i] * gram[i, i], 1e-12)
        for j in range(n_classes):
            new[j] = scores[j, i] + moves[j, i] + curvature * adversary[i, j]
        top = entropy = 0.0
        if temperature > 0:
            for j in range(n_classes):
                q[j], logs[j] = starts[0, i, j], starts[1, i, j]
            _best_smoothed_step(new, curvature, temperature, q, logs)
            for j in range(n_classes):
                starts[0, i, j], starts[1, i, j] = q[j], logs[j]
                entropy -= q[j] * logs[j]
        else:
            _best_step(new, curvature)
        for j in range(n_classes):
            change = row_C[i] * (adversary[i, j] - new[j])
            adversary[i, j], top = new[j], max(top, new[j])
            total += change * change
            if abs(change) * gram[i, i] > 1e-7:
                single = np.float32(change)
                for other in range(n_rows):
                    moves[j, other] += single * gram[i, other]
        guaranteed[i] = (1 - temperature) * (1 - top) + temperature * entropy
    return total


@vector_kernel
def _dual_gain(block: Block, now: _Iterate, previous: _Iterate, visited: Array) -> float:
    """Return by how much the dual has risen since the previous iterate. Rows that have not moved lose their mark."""
    gain = 0.0
    for i in range(len(visited)):
        if visited[i]:
            distance = along = 0.0
            for j in range(len(block.scores)):
                change = now.adversary[i, j] - previous.adversary[i, j]
                distance += abs(change)
                # The mean of the two scores is exact, since the penalty is quadratic.
                along += change * (block.scores[j, i] + (now.moves[j, i] + previous.moves[j, i]) / 2)
            visited[i] = distance > 0
            gain += block.row_C[i] * (now.guaranteed[i] - previous.guaranteed[i] + along)
    return gain


@vector_kernel
def _extrapolate(now: _Iterate, previous: _Iterate, momentum: float) -> None:
    """Set ``now, previous = now + momentum * (now - previous), now``."""
    q, old_q = now.adversary.reshape(-1), previous.adversary.reshape(-1)
    moves, old_moves = now.moves.reshape(-1), previous.moves.reshape(-1)
    for i in range(len(q)):
        old_q[i], q[i] = q[i], q[i] + momentum * (q[i] - old_q[i])
        old_moves[i], moves[i] = moves[i], moves[i] + momentum * (moves[i] - old_moves[i])
    for i in range(len(now.guaranteed)):
        previous.guaranteed[i] = now.guaranteed[i]


@vector_kernel
def ascend_block(block: Block, temperature: float, orders: Ints, n_sweeps: int, tol: float) -> None:
    """Sweep the rows, in each of the orders by turns, until the squared steps are ``tol`` times their largest.

    At a large C plain sweeps crawl, so each starts from Nesterov's extrapolation of the last two. A sweep that then
    lowers the dual is undone, and the momentum starts again (O'Donoghue and Candes, "Adaptive Restart", 2015).
    """
    now = _Iterate(block.adversary, np.zeros(block.scores.shape, np.float32), np.zeros(len(block.row_C)))
    previous = _Iterate(now.adversary.copy(), now.moves.copy(), now.guaranteed.copy())
    starts = np.empty((2, *block.adversary.shape))
    if temperature > 0:
        for i, j in np.ndindex(block.adversary.shape):
            starts[0, i, j] = start = max(float(block.adversary[i, j]), 1e-300)
            starts[1, i, j] = math.log(start)
    visited = np.ones(len(block.row_C), np.bool_)
    largest = 0.0
    run = 0  # sweeps since the last restart
    for sweep in range(n_sweeps):
        # An extrapolated row may be infeasible until its step. The others are visited only in every fourth sweep.
        if sweep % 4 == 0:
            visited[:] = True
        size = _sweep(block, now, starts, temperature, orders[sweep % len(orders)], visited)
        largest = max(largest, size)
        if _dual_gain(block, now, previous, visited) < 0 and run > 0:
            _extrapolate(previous, now, 0.0)  # with the roles swapped, this copies the previous iterate back
            run = 0
        elif size <= tol * largest or sweep == n_sweeps - 1:
            return
        else:
            run += 1
            _extrapolate(now, previous, run / (run + 3))


@vector_kernel
def _row_gap(scores: Floats, q: Floats) -> float:
    """Return the value of a row's game less what q guarantees: the row's part of the duality gap."""
    gap = _simplex_threshold(scores, 1.0)
    top = 0.0
    for j in range(len(q)):
        gap -= scores[j] * q[j]
        top = max(top, q[j])
    return gap + top


@vector_kernel
def _ascend(
    rows: _Rows, row_C: Floats, coef: Floats, adversary: Floats, max_visits: int, target_gap: float, seed: int
) -> int:
    """Sweep the rows in random order, with exact steps, until a sweep's gap meets the target; return the visits made.

    The last coefficient of each class belongs to the constant feature. A row that sits at its optimum leaves the
    active list, which liblinear calls shrinking.
    """
    data, columns, starts, constant, squared_norms = rows
    dense = len(starts) == 0
    n_classes = coef.shape[0]
    d = coef.shape[1] - 1
    scores, new = np.empty(n_classes), np.empty(n_classes)
    n_active = len(adversary)
    active = np.arange(n_active)
    state = np.uint64(seed)
    visits = 0
    while n_active > 0 and visits < max_visits:
        gap = 0.0
        place = 0
        while place < n_active:
            # One step of a Fisher-Yates shuffle, drawn by Knuth's linear congruential generator.
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = place + int(((state >> np.uint64(32)) * np.uint64(n_active - place)) >> np.uint64(32))
            i = active[other]
            active[other] = active[place]
            active[place] = i
            visits += 1
            row = data[i * d : (i + 1) * d] if dense else data[starts[i] : starts[i + 1]]
            where = columns if dense else columns[starts[i] : starts[i + 1]]
            q = adversary[i]
            for j in range(n_classes):
                w = coef[j]
                total = 0.0
                if dense:
                    for t in range(d):
                        total += w[t] * row[t]
                else:
                    for t in range(len(row)):
                        total += w[where[t]] * row[t]
                scores[j] = total + constant * w[d]

            row_gap = _row_gap(scores, q)
            if row_gap <= 1e-12:
                n_active -= 1
                active[place] = active[n_active]
                active[n_active] = i
                continue
            gap += row_C[i] * row_gap
            place += 1

            curvature = max(row_C[i] * squared_norms[i], 1e-12)
            for j in range(n_classes):
                new[j] = scores[j] + curvature * q[j]
            _best_step(new, curvature)
            for j in range(n_classes):
                if abs(q[j] - new[j]) > 1e-15:
                    change = row_C[i] * (q[j] - new[j])
                    q[j] = new[j]
                    w = coef[j]
                    w[d] += constant * change
                    if dense:
                        for t in range(d):
                            w[t] += change * row[t]
                    else:
                        for t in range(len(row)):
                            w[where[t]] += change * row[t]
        if gap <= target_gap:
            break
    return visits


def _rows_of(design: Design) -> _Rows:
    X = design.X
    if design.is_sparse:
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        data, columns, starts = X.data.view(), X.indices.view(), X.indptr.view()
        squared_norms = X.power(2).sum(axis=1)
    else:
        data = X.ravel().view()
        columns = starts = np.empty(0, np.int32)
        squared_norms = np.einsum("ij,ij->i", X, X)
    # Marked read-only, writable input shares one compiled kernel with memory-mapped input.
    data.flags.writeable = columns.flags.writeable = starts.flags.writeable = False
    if not np.isfinite(squared_norms).all():
        raise FloatingPointError
    return _Rows(data, columns, starts, float(design.intercept), squared_norms + design.intercept)


@refusing_overflow()
def fit_zero_one(loss: CostLoss, design: Design, settings: Settings, max_passes: int) -> LinearFit:
    """Fit a linear model unsmoothed: ascend until the gap is met, or the work of ``max_passes`` passes is spent."""
    rows = _rows_of(design)
    n_classes = loss.game.costs.shape[1]
    # Two opposite vectors pay half the penalty of their difference, which is the model for two classes.
    row_C = settings.C * loss.weights / (2 if loss.n_outputs == 1 else 1)
    coef, adversary = np.zeros((n_classes, design.n_features + 1)), np.zeros((design.n_samples, n_classes))
    adversary[np.arange(design.n_samples), loss.labels] = 1.0
    seeds = np.random.default_rng(settings.seed)
    max_visits = max(1, _WORK // (n_classes * (10 + len(rows.data) // design.n_samples)))

    fit = LinearFit(np.zeros((loss.n_outputs, design.width)), np.inf, 0.0, 0)
    target_gap = 0.01 * float(row_C.sum())
    visits = 0
    while True:
        n_visits = min(max_visits, max(3 * design.n_samples, visits // 2))
        visits += _ascend(rows, row_C, coef, adversary, n_visits, target_gap, int(seeds.integers(1 << 62)))
        model = coef[:, : design.width].copy()
        if loss.n_outputs == 1:
            model = model[1:] - model[:1]
        penalty = 0.5 * float(np.vdot(model, model))
        objective = penalty + settings.C * loss.evaluate(design.scores(model), 0.0).loss
        if objective < fit.objective:
            fit = replace(fit, weights=model, objective=objective)
        bound = settings.C * float(loss.weights @ (1 - adversary.max(axis=1))) - penalty
        fit = replace(fit, bound=bound, n_iter=fit.n_iter + 1)
        settings.report(fit.gap)
        if fit.gap <= settings.tol or fit.n_iter >= settings.max_iter or visits >= max_passes * design.n_samples:
            return fit
        target_gap = fit.objective * max(0.3 * settings.tol, 0.05 * fit.gap)
