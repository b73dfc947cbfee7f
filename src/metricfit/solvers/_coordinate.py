"""Dual coordinate ascent for the zero-one game.

The dual holds one adversary ``q_i`` for each row, and the weights are ``sum_i C_i (y_i - q_i) x_i'``.
"""

import math
from dataclasses import replace

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.games._jit import vector_kernel
from metricfit.games._losses import CostLoss
from metricfit.solvers._result import LinearFit, Settings, refusing_overflow
from metricfit.solvers.spaces._design import Design

# About this many operations run in one kernel call, so that Ctrl-C is heard.
_WORK = 300_000_000


@vector_kernel
def _water_level(values: Floats, mass: float) -> float:
    """Return the level above which the values hold the given mass."""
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
def _best_step(scores: Floats, q: Floats, stiffness: float, temperature: float, new: Floats, work: Floats) -> None:
    """Set ``new`` to the best adversary for one row alone, whose scores fall by ``stiffness`` times its change.

    The predictor lowers the top payoffs to one level. Then ``stiffness * new + T log(new)`` is the payoff less a
    constant, which at T = 0 is a projection on the simplex. ``scores`` is overwritten.
    """
    n_classes = len(q)
    for j in range(n_classes):
        new[j] = scores[j] + stiffness * q[j]
    ceiling = _water_level(new, 1 - temperature)
    for j in range(n_classes):
        work[j] = min(new[j] - ceiling, 0.0) / stiffness
    floor = _water_level(work, 1.0)
    for j in range(n_classes):
        new[j] = max(work[j] - floor, 0.0)
    if temperature == 0:
        return
    # Newton's method on x = ratio * new, with x + log(x) = work + offset and sum(x) = ratio.
    ratio = stiffness / temperature
    offset, total = math.log(ratio), 0.0
    for j in range(n_classes):
        work[j] = z = (work[j] - floor) * ratio + offset
        new[j] = z - math.log(z) if z > 1 else 1 / (math.exp(-z) + 0.6) if z > -60 else 0.0
    for _ in range(50):
        missing, slope, largest, total = ratio, 0.0, 0.0, 0.0
        for j in range(n_classes):
            x = new[j]
            scores[j] = work[j] - x - math.log(x) if x > 0 else 0.0
            missing, slope = missing - x - x * scores[j] / (1 + x), slope + x / (1 + x)
        offset = missing / slope
        for j in range(n_classes):
            change = (scores[j] + offset) / (1 + new[j])
            new[j] *= 1 + change if change > -0.01 else math.exp(change)
            work[j], total, largest = work[j] + offset, total + new[j], max(largest, abs(change))
        if largest < 1e-3:
            break
    for j in range(n_classes):
        new[j] /= total


@vector_kernel
def ascend_block(
    gram: Floats, budgets: Floats, temperature: float, scores: Floats, adversary: Floats, order: Ints, n_sweeps: int
) -> None:
    """Sweep some rows of a kernel model until the steps have grown small. ``scores`` is (n_classes, n_rows)."""
    n_classes, n_rows = scores.shape
    own, new, work = np.empty(n_classes), np.empty(n_classes), np.empty(n_classes)
    sizes, first, last = np.full(n_rows, math.inf), 0.0, 0.0
    for sweep in range(n_sweeps):
        for place in range(n_rows):
            i = order[(sweep * (n_rows + 1) + place) % len(order)]
            if sizes[i] < 0.02 * last / n_rows and sweep % 4:
                continue
            q, stiffness = adversary[i], max(budgets[i] * gram[i, i], 1e-12)
            for j in range(n_classes):
                own[j] = scores[j, i]
            _best_step(own, q, stiffness, temperature, new, work)
            sizes[i] = 0.0
            for j in range(n_classes):
                change = budgets[i] * (q[j] - new[j])
                q[j] = new[j]
                sizes[i] += change * change
                if abs(change) * gram[i, i] > 1e-7:
                    row, moved = gram[i], scores[j]
                    for other in range(n_rows):
                        moved[other] += change * row[other]
        last = sizes.sum()
        first = max(first, last)
        if last <= 0.01 * first:
            break


@vector_kernel
def _ascend(
    data: Floats,
    columns: Array,
    starts: Array,
    constant: float,
    labels: Ints,
    budgets: Floats,
    norms: Floats,
    weights: Floats,
    adversary: Floats,
    active: Ints,
    n_visits: int,
    enough: float,
    seed: int,
) -> int:
    """Take exact steps on the active rows, in random order, until their share of the gap is small enough.

    Dense rows have no ``columns``. The last weight of each class belongs to the constant feature. A row that sits at
    its optimum with room to spare is dropped from the list. Return the number of rows visited.
    """
    n_classes, d = weights.shape[0], weights.shape[1] - 1
    scores, target, work = np.empty(n_classes), np.empty(n_classes), np.empty(n_classes)
    state, size, visits = np.uint64(seed), len(active), 0
    while size > 0 and visits < n_visits:
        gap, place = 0.0, 0
        while place < size:
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = place + int(((state >> np.uint64(32)) * np.uint64(size - place)) >> np.uint64(32))
            i = active[other]
            active[other], active[place] = active[place], i
            visits += 1
            dense = len(starts) == 0
            row = data[i * d : (i + 1) * d] if dense else data[starts[i] : starts[i + 1]]
            where = columns if dense else columns[starts[i] : starts[i + 1]]
            q = adversary[i]
            for j in range(n_classes):
                w, total = weights[j], 0.0
                if dense:
                    for t in range(d):
                        total += w[t] * row[t]
                else:
                    for t in range(len(row)):
                        total += w[where[t]] * row[t]
                scores[j] = total + constant * w[d]

            level = _water_level(scores, 1.0)
            own_gap, top = level, 0.0
            for j in range(n_classes):
                own_gap -= scores[j] * q[j]
                top = max(top, q[j])
            own_gap += top
            if own_gap <= 1e-12:
                size -= 1
                active[place], active[size] = active[size], i
                continue
            gap += budgets[i] * own_gap
            place += 1

            _best_step(scores, q, max(budgets[i] * norms[i], 1e-12), 0.0, target, work)
            for j in range(n_classes):
                new = target[j]
                change = budgets[i] * (q[j] - new)
                if abs(q[j] - new) > 1e-15:
                    w, q[j] = weights[j], new
                    w[d] += constant * change
                    if dense:
                        for t in range(d):
                            w[t] += change * row[t]
                    else:
                        for t in range(len(row)):
                            w[where[t]] += change * row[t]
        if gap <= enough:
            break
    return visits


@refusing_overflow()
def fit_zero_one(loss: CostLoss, design: Design, settings: Settings, max_passes: int) -> LinearFit:
    """Fit a linear model unsmoothed: ascend until the gap is met, or the work of ``max_passes`` passes is spent."""
    X, n_classes = design.X, loss.game.costs.shape[1]
    if design.is_sparse:
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        data, columns, starts, norms = X.data, X.indices, X.indptr, X.power(2).sum(axis=1)
    else:
        nothing = np.empty(0, np.int32)
        data, columns, starts, norms = X.ravel(), nothing, nothing, np.einsum("ij,ij->i", X, X)
    data, columns, starts = data.view(), columns.view(), starts.view()
    # Marked read-only, writable input shares one compiled kernel with memory-mapped input.
    data.flags.writeable = columns.flags.writeable = starts.flags.writeable = False
    norms += design.intercept
    if not np.isfinite(norms).all():
        raise FloatingPointError
    # Two opposite vectors pay half the penalty of their difference, which is the model for two classes.
    budgets = settings.C * loss.weights / (2 if loss.n_outputs == 1 else 1)
    weights, adversary = np.zeros((n_classes, design.n_features + 1)), np.zeros((design.n_samples, n_classes))
    adversary[np.arange(design.n_samples), loss.labels] = 1.0
    seeds = np.random.default_rng(settings.seed)
    burst = max(1, _WORK // (n_classes * (10 + len(data) // design.n_samples)))

    fit = LinearFit(np.zeros((loss.n_outputs, design.width)), np.inf, 0.0, 0)
    enough, visits = 0.01 * float(budgets.sum()), 0
    while True:
        n_visits = min(burst, max(3 * design.n_samples, visits // 2))
        active = np.arange(design.n_samples)
        visits += _ascend(
            data, columns, starts, float(design.intercept), loss.labels, budgets, norms,
            weights, adversary, active, n_visits, enough, int(seeds.integers(1 << 62)),
        )  # fmt: skip
        model = weights[:, : design.width].copy()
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
        enough = fit.objective * max(0.3 * settings.tol, 0.05 * fit.gap)
