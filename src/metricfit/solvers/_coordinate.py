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
from metricfit.games._jit import vector_kernel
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


@vector_kernel
def _simplex_threshold(values: Floats, mass: float) -> float:
    """Solve ``sum(max(values - level, 0)) = mass`` for the level, by Michelot's algorithm (1986)."""
    level, size = values[0], len(values) + 1
    for j in range(len(values)):
        level = max(level, values[j])
    level -= mass
    while True:
        total, count = 0.0, 0
        for j in range(len(values)):
            total += values[j] if values[j] >= level else 0.0
            count += values[j] >= level
        if count >= size:
            return level
        level, size = max(level, (total - mass) / count), count


@vector_kernel
def _add_entropy(payoffs: Floats, ratio: float, q: Floats, residuals: Floats) -> None:
    """Solve ``q + log(q) / ratio = payoffs + constant`` with ``sum(q) = 1``. ``payoffs`` is overwritten.

    In ``x = ratio * q`` each equation is ``x + log(x) = z``, which defines Wright's omega function. Newton's method
    moves x and the constant together, from that function's asymptotes.
    """
    n_classes = len(q)
    shift = math.log(ratio)
    for j in range(n_classes):
        payoffs[j] = z = payoffs[j] * ratio + shift
        q[j] = z - math.log(z) if z > 1 else 1 / (math.exp(-z) + 0.6) if z > -60 else 0.0
    total = 0.0
    for _ in range(50):
        missing = ratio
        slope = largest = total = 0.0
        for j in range(n_classes):
            x = q[j]
            residuals[j] = payoffs[j] - x - math.log(x) if x > 0 else 0.0
            missing -= x + x * residuals[j] / (1 + x)
            slope += x / (1 + x)
        shift = missing / slope
        for j in range(n_classes):
            change = (residuals[j] + shift) / (1 + q[j])
            q[j] *= 1 + change if change > -0.01 else math.exp(change)
            payoffs[j] += shift
            total += q[j]
            largest = max(largest, abs(change))
        if largest < 1e-3:
            break
    for j in range(n_classes):
        q[j] /= total


@vector_kernel
def _best_step(scores: Floats, q: Floats, curvature: float, temperature: float, new: Floats, work: Floats) -> None:
    """Set ``new`` to the best adversary for one row alone, whose scores fall by ``curvature`` times its change.

    The predictor lowers the top payoffs to one level. Then ``curvature * new + T log(new)`` is the payoff less a
    constant, which at T = 0 is a projection on the simplex. ``scores`` is overwritten.
    """
    n_classes = len(q)
    for j in range(n_classes):
        new[j] = scores[j] + curvature * q[j]
    ceiling = _simplex_threshold(new, 1 - temperature)
    for j in range(n_classes):
        work[j] = min(new[j] - ceiling, 0.0) / curvature
    floor = _simplex_threshold(work, 1.0)
    for j in range(n_classes):
        new[j] = max(work[j] - floor, 0.0)
    if temperature > 0:
        for j in range(n_classes):
            work[j] -= floor
        _add_entropy(work, curvature / temperature, new, scores)


class Block(NamedTuple):
    """Some rows of a kernel model. ``adversary`` is (n_rows, n_classes), and ``scores`` is (n_classes, n_rows)."""

    gram: Floats
    row_C: Floats
    adversary: Floats
    scores: Floats


@vector_kernel
def _sweep(block: Block, temperature: float, order: Ints, visited: Array) -> float:
    """Take an exact step on each row that is marked as visited, and return the sum of their squared lengths."""
    gram, row_C, adversary, scores = block
    n_classes, n_rows = scores.shape
    row_scores, new, work = np.empty(n_classes), np.empty(n_classes), np.empty(n_classes)
    total = 0.0
    for i in order:
        if not visited[i]:
            continue
        q = adversary[i]
        for j in range(n_classes):
            row_scores[j] = scores[j, i]
        _best_step(row_scores, q, max(row_C[i] * gram[i, i], 1e-12), temperature, new, work)
        for j in range(n_classes):
            change = row_C[i] * (q[j] - new[j])
            q[j] = new[j]
            total += change * change
            if abs(change) * gram[i, i] > 1e-7:
                row, moved = gram[i], scores[j]
                for other in range(n_rows):
                    moved[other] += change * row[other]
    return total


@vector_kernel
def _guaranteed_cost(q: Floats, temperature: float) -> float:
    """Return ``(1 - T) * (1 - max(q)) + T * entropy(q)``: a row's own term in the dual."""
    top = entropy = 0.0
    for j in range(len(q)):
        top = max(top, q[j])
        if temperature > 0 and q[j] > 0:
            entropy -= q[j] * math.log(q[j])
    return (1 - temperature) * (1 - top) + temperature * entropy


@vector_kernel
def _dual_gain(block: Block, previous: Block, temperature: float, moved: Array) -> float:
    """Return by how much the dual has risen since the previous iterate, and mark the rows that have moved."""
    _, row_C, adversary, scores = block
    _, _, old_adversary, old_scores = previous
    gain = 0.0
    for i in range(len(row_C)):
        distance = along = 0.0
        for j in range(len(scores)):
            change = adversary[i, j] - old_adversary[i, j]
            distance += abs(change)
            along += change * (scores[j, i] + old_scores[j, i]) / 2  # exact, since the penalty is quadratic
        moved[i] = distance > 0
        if moved[i]:
            own = _guaranteed_cost(adversary[i], temperature) - _guaranteed_cost(old_adversary[i], temperature)
            gain += row_C[i] * (own + along)
    return gain


@vector_kernel
def _extrapolate(current: Floats, previous: Floats, momentum: float) -> None:
    """Set ``current, previous = current + momentum * (current - previous), current``."""
    now, before = current.reshape(-1), previous.reshape(-1)
    for i in range(len(now)):
        before[i], now[i] = now[i], now[i] + momentum * (now[i] - before[i])


@vector_kernel
def ascend_block(block: Block, temperature: float, orders: Ints, n_sweeps: int, tol: float) -> None:
    """Sweep the rows, in each of the orders by turns, until the squared steps are ``tol`` times their largest.

    At a large C plain sweeps crawl, so each starts from Nesterov's extrapolation of the last two. A sweep that then
    lowers the dual is undone, and the momentum starts again (O'Donoghue and Candes, "Adaptive Restart", 2015).
    """
    previous = Block(block.gram, block.row_C, block.adversary.copy(), block.scores.copy())
    visited = np.ones(len(block.row_C), np.bool_)
    largest = 0.0
    run = 0  # sweeps since the last restart
    for sweep in range(n_sweeps):
        # An extrapolated row may be infeasible until its step. The others are visited only in every fourth sweep.
        if sweep % 4 == 0:
            visited[:] = True
        size = _sweep(block, temperature, orders[sweep % len(orders)], visited)
        largest = max(largest, size)
        if _dual_gain(block, previous, temperature, visited) < 0 and run > 0:
            # With the roles swapped, no momentum copies the previous iterate back.
            _extrapolate(previous.adversary, block.adversary, 0.0)
            _extrapolate(previous.scores, block.scores, 0.0)
            run = 0
        elif size <= tol * largest or sweep == n_sweeps - 1:
            return
        else:
            run += 1
            _extrapolate(block.adversary, previous.adversary, run / (run + 3))
            _extrapolate(block.scores, previous.scores, run / (run + 3))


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
    scores, new, work = np.empty(n_classes), np.empty(n_classes), np.empty(n_classes)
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

            _best_step(scores, q, max(row_C[i] * squared_norms[i], 1e-12), 0.0, new, work)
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
