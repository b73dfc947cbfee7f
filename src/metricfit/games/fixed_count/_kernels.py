"""Kernels for the fixed-count game, ``max_q  scores . q - max_j metric(threshold j, q) + T entropy(q)``.

Scores fall from row to row. Threshold j predicts the first j rows positive, whose weight is ``sizes[j]``. It earns
``(S_j - base[j]) / room[j]`` more than guessing does, where ``S_j`` is the adversary's mass on those rows. So the
adversary, to concede only ``excess`` over guessing, keeps ``S_j <= base[j] + excess * room[j]``: the *cap* of
threshold j. At the ends, ``base`` is 0 and the number of positives, and ``room`` is 0. The *pivot* is the row at
which the positives run out, and ``margin`` is what one more true positive earns there.

The predictor is held as falling ``levels``, one for each row: threshold j has probability
``room[j] * (levels[j - 1] - levels[j])``, and what is left of 1 goes to guessing. The adversary's best reply is
``sigmoid((scores - levels) / T)``.

At T = 0 there is a closed form. Otherwise Newton's method improves the levels, and each of its steps is a weighted
isotonic regression (Barlow and others, "Statistical Inference under Order Restrictions", 1972).
"""

import math
from typing import NamedTuple

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.games._jit import exp, kernel

# Scores past this are as good as infinite, and sums of them still fit in a float.
HUGE = 1e290


class _Game(NamedTuple):
    """The terms of the module's docstring. ``sizes``, ``base`` and ``room`` have one entry more than there are rows."""

    scores: Floats
    sample_weight: Floats
    sizes: Floats
    base: Floats
    room: Floats
    margin: float
    temperature: float


class _Regression(NamedTuple):
    """Work arrays for Newton's step: the isotonic regression of ``targets / hessian``, weighted by ``hessian``.

    Block b of its solution ends before row ``ends[b]``, and has the level ``sums[b] / masses[b]``.
    """

    targets: Floats
    hessian: Floats
    ends: Ints
    sums: Floats
    masses: Floats


@kernel
def _best_excess(sizes: Floats, base: Floats, room: Floats, j: int) -> float:
    """Return the most that threshold j can earn, or -1 for an end, which earns no more than guessing."""
    n = len(sizes) - 1
    return (min(sizes[j], base[n]) - base[j]) / room[j] if 0 < j < n else -1.0


@kernel
def _average_ties(scores: Floats, sample_weight: Floats, q: Floats) -> None:
    """Give rows of equal score their weighted mean of q."""
    n = len(scores)
    start = 0
    for end in range(1, n + 1):
        if end == n or scores[end] != scores[start]:
            if end - start > 1:
                mass = total = 0.0
                for i in range(start, end):
                    mass += sample_weight[i] * q[i]
                    total += sample_weight[i]
                for i in range(start, end):
                    q[i] = mass / total
            start = end


@kernel
def _unsmoothed(game: _Game, levels: Floats, q: Floats) -> float:
    """Fill in both strategies at T = 0, and return the excess.

    The predictor takes the thresholds in the order of what they can earn, outwards from the pivot, each with just the
    probability that levels the scores on its two sides. The adversary then fills every cap in that window.
    """
    scores, sample_weight, sizes, base, room, _, _ = game
    n = len(scores)
    first = last = pivot = _pivot(sizes, base)
    levels[pivot] = scores[pivot]
    unspent = 1.0
    excess = 0.0
    above, below = _best_excess(sizes, base, room, first), _best_excess(sizes, base, room, last + 1)
    while unspent > 0 and max(above, below) > 0:
        upwards = above > below
        j = first if upwards else last + 1
        drop = scores[j - 1] - scores[j]
        if drop * room[j] >= unspent:
            drop = unspent / room[j]
            unspent = 0.0
            excess = max(above, below)
        else:
            unspent -= drop * room[j]
        if upwards:
            first -= 1
            levels[first] = scores[first] if unspent > 0 else levels[first + 1] + drop
            above = _best_excess(sizes, base, room, first)
        else:
            last += 1
            levels[last] = scores[last] if unspent > 0 else levels[last - 1] - drop
            below = _best_excess(sizes, base, room, last + 1)
    for i in range(first):
        levels[i] = levels[first]
        q[i] = 1.0
    for i in range(last + 1, n):
        levels[i] = levels[last]
        q[i] = 0.0
    before = sizes[first]
    for i in range(first, last + 1):
        after = base[n] if i == last else min(sizes[i + 1], base[n], base[i + 1] + excess * room[i + 1])
        q[i] = min(1.0, max(0.0, (after - before) / sample_weight[i]))
        before = after
    # The row past a threshold that is only partly levelled is wholly in or out.
    if levels[first] < scores[first]:
        q[first] = 1.0
    if levels[last] > scores[last]:
        q[last] = 0.0
    _average_ties(scores, sample_weight, q)
    return excess


@kernel
def _derivatives(
    game: _Game, caps: Floats, levels: Floats, move: Floats, step: float, q: Floats
) -> tuple[float, float]:
    """Set q to the best reply to ``levels + step * move``; return the value's first two derivatives in the step."""
    scores, sample_weight = game.scores, game.sample_weight
    slope = curvature = 0.0
    inverse_temperature = 1 / game.temperature
    for i in range(len(scores)):
        q[i] = 1 / (1 + exp((levels[i] + step * move[i] - scores[i]) * inverse_temperature))
    for i in range(len(scores)):
        slope += (caps[i + 1] - caps[i] - sample_weight[i] * q[i]) * move[i]
        curvature += sample_weight[i] * q[i] * (1 - q[i]) * move[i] * move[i]
    return slope, curvature / game.temperature


@kernel
def _line_search(
    game: _Game, caps: Floats, levels: Floats, move: Floats, low: float, high: float, step: float, tol: float, q: Floats
) -> None:
    """Add to the levels the multiple of ``move`` in [low, high] at which the value's slope is within ``tol`` of 0.

    This is Newton's method from the given step, safeguarded by bisection. q becomes the best reply.
    """
    last_change = high - low
    for attempt in range(101):
        slope, curvature = _derivatives(game, caps, levels, move, step, q)
        if slope > 0:
            high = step
        else:
            low = step
        if abs(slope) <= tol or high - low <= 1e-15 * abs(step) or attempt == 100:
            break
        guess = step - slope / curvature
        if not low < guess < high or (attempt % 4 == 3 and abs(guess - step) > last_change / 2):
            guess = (low + high) / 2
        last_change = abs(guess - step)
        step = guess
    for i in range(len(levels)):
        levels[i] += step * move[i]


@kernel
def _pool_adjacent_violators(game: _Game, regression: _Regression, excess: float) -> tuple[int, float, float]:
    """Solve Newton's isotonic regression at one excess.

    Return the number of blocks, the probability that their levels spend on thresholds, and how fast that falls as
    the excess grows.
    """
    base, room = game.base, game.room
    targets, hessian, ends, sums, masses = regression
    n_blocks = 0
    previous_cap = 0.0
    for i in range(len(targets)):
        cap = base[i + 1] + excess * room[i + 1]
        total, mass = targets[i] - (cap - previous_cap), hessian[i]
        previous_cap = cap
        while n_blocks > 0 and sums[n_blocks - 1] * mass <= total * masses[n_blocks - 1]:
            n_blocks -= 1
            total += sums[n_blocks]
            mass += masses[n_blocks]
        sums[n_blocks], masses[n_blocks] = total, mass
        ends[n_blocks] = i + 1
        n_blocks += 1
    spent = decline = 0.0
    start = 0
    for block in range(n_blocks):
        end = ends[block]
        decline += (room[end] - room[start]) ** 2 / masses[block]
        if block + 1 < n_blocks:
            spent += room[end] * (sums[block] / masses[block] - sums[block + 1] / masses[block + 1])
        start = end
    return n_blocks, spent, decline


@kernel
def _add_levels(regression: _Regression, n_blocks: int, factor: float, total: Floats) -> None:
    """Add a multiple of the regression's solution to the total."""
    _, _, ends, sums, masses = regression
    start = 0
    for block in range(n_blocks):
        level = factor * sums[block] / masses[block]
        for i in range(start, ends[block]):
            total[i] += level
        start = ends[block]


@kernel
def certify(
    sample_weight: Floats,
    base: Floats,
    room: Floats,
    margin: float,
    temperature: float,
    levels: Floats,
    q: Floats,
    falling: Floats,
) -> float:
    """Return how much more the best threshold earns against ``falling`` than the predictor does against q.

    That is the gap, if q is the best reply to the levels. Any surplus of positives in q is charged on top.

    ``falling`` is q's isotonic regression, or q itself if that falls already. It is worth at least as much to the
    adversary, and no set of rows holds more of it than the first ones do.
    """
    surplus = falling_surplus = best = earned = 0.0
    for i in range(len(q)):
        # Sums are taken against the caps as they go, so that they stay small and keep their digits.
        surplus += sample_weight[i] * q[i] - (base[i + 1] - base[i])
        falling_surplus += sample_weight[i] * falling[i] - (base[i + 1] - base[i])
        if i + 1 < len(q):
            if falling_surplus > best * room[i + 1]:
                best = falling_surplus / room[i + 1]
            earned += (levels[i] - levels[i + 1]) * surplus
    return (best - earned if margin > 0 else 0.0) + abs(surplus) * (levels[0] - levels[-1] + margin + temperature)


@kernel
def _balance(game: _Game, tol: float, levels: Floats, q: Floats) -> None:
    """Shift the levels until the best reply holds the right number of positives, to within ``tol``."""
    n = len(levels)
    # The levels lie within the scores' range, so any shift past twice that saturates every row.
    radius = min(2 * (game.scores[0] - game.scores[n - 1]) + 800 * game.temperature, 1e300)
    _line_search(game, game.base, levels, np.ones(n), -radius, radius, 0.0, tol, q)


@kernel
def _add_model_minimum(game: _Game, regression: _Regression, excess: float, tol: float, total: Floats) -> float:
    """Add to the total the levels that minimise Newton's model, and return their excess.

    The excess is the multiplier that keeps the predictor's probabilities from summing past 1. From the given guess,
    Newton's method with bisection finds where they sum to within ``tol`` of 1, or that the excess is 0.
    """
    low, high = 0.0, math.inf
    tried_zero = False
    least_change = 4e-16
    for attempt in range(200):
        n_blocks, spent, decline = _pool_adjacent_violators(game, regression, excess)
        tried_zero = tried_zero or excess == 0
        if spent > 1:
            low = excess
        else:
            high = excess
        converged = abs(spent - 1) <= tol or high == 0
        if converged or high - low <= 1e-14 * low or attempt == 199:
            break
        guess = excess + (spent - 1) / decline
        if abs(guess - excess) < least_change * excess:
            guess = excess + math.copysign(least_change * excess, spent - 1)
            least_change *= 4
        if guess <= 0 and low == 0 and not tried_zero:
            guess = 0.0
        elif high < math.inf and (not low < guess < high or attempt % 8 == 7):
            guess = (low + high) / 2
        excess = guess

    factor = 1.0
    if not converged and high < math.inf:
        # Where rows are saturated, the probability spent jumps past 1 between two neighbouring values of the excess.
        # The levels for those two differ only in such rows, so a blend of them spends exactly 1.
        overspent = _pool_adjacent_violators(game, regression, low)[1]
        n_blocks, spent, _ = _pool_adjacent_violators(game, regression, high)
        factor = (overspent - 1) / (overspent - spent) if overspent > 1 else 1.0
        _add_levels(regression, n_blocks, factor, total)
        n_blocks = _pool_adjacent_violators(game, regression, low)[0]
        factor = 1 - factor
    elif spent > 1 or (converged and excess > 0):
        factor = 1 / spent
    _add_levels(regression, n_blocks, factor, total)
    return excess


@kernel
def _newton_step(
    game: _Game, regression: _Regression, excess: float, levels: Floats, q: Floats, move: Floats, caps: Floats
) -> tuple[float, float]:
    """Improve the levels of a smoothed game, and their best reply q; return the excess and the longest move.

    The value is separable in the levels, so Newton's model of it is a weighted isotonic regression. ``move`` and
    ``caps`` are work arrays.
    """
    _, sample_weight, _, base, room, _, temperature = game
    targets, hessian = regression.targets, regression.hessian
    n = len(levels)
    for i in range(n):
        hessian[i] = sample_weight[i] * max(q[i] * (1 - q[i]), 1e-12) / temperature
        targets[i] = hessian[i] * levels[i] + sample_weight[i] * q[i]
        move[i] = -levels[i]
    tol = max(1e-11 * temperature / (levels[0] - levels[n - 1] + temperature), 4e-16)
    excess = _add_model_minimum(game, regression, excess, tol, move)

    decrement = longest = 0.0
    for i in range(n):
        longest = max(longest, abs(move[i]))
        decrement += hessian[i] * move[i] * move[i]
    # Searching on the Lagrangian keeps the rounding of the predictor's total out of the slope.
    for j in range(n + 1):
        caps[j] = base[j] + excess * room[j]
    noise = 1e-15 * base[n] * (abs(levels[0]) + abs(levels[n - 1]) + temperature)
    _line_search(game, caps, levels, move, 0.0, 1.0, 1.0, 0.3 * decrement + noise, q)
    for i in range(1, n):
        levels[i] = min(levels[i], levels[i - 1])
    return excess, longest


@kernel
def _upper_bound(game: _Game, levels: Floats, q: Floats) -> float:
    """Return the most that any adversary gets against the levels. If T > 0, q must be the best reply."""
    scores, sample_weight, _, base, _, _, temperature = game
    total = 0.0
    product = 1.0
    for i in range(len(scores)):
        total += sample_weight[i] * max(scores[i] - levels[i], 0.0) + levels[i] * (base[i + 1] - base[i])
        if temperature > 0:
            # Neighbours of one weight share a logarithm; 256 factors of a half or more cannot underflow.
            product *= max(q[i], 1 - q[i])
            if i % 256 == 255 or i + 1 == len(scores) or sample_weight[i + 1] != sample_weight[i]:
                total, product = total - temperature * sample_weight[i] * math.log(product), 1.0
    return total


@kernel
def _pivot(sizes: Floats, base: Floats) -> int:
    """Return the row at which the positives run out."""
    return min(np.searchsorted(sizes, base[-1]), len(sizes) - 1) - 1


@kernel
def _smoothed(game: _Game, excess: float, max_steps: int, levels: Floats, q: Floats) -> float:
    """Carry the levels, in place, to those of the smoothed game; fill in q and return the excess."""
    _, sample_weight, sizes, base, room, margin, temperature = game
    n = len(levels)
    total = sizes[n]
    if margin > 0:
        _balance(game, 0.05 * min(base[n], total - base[n]), levels, q)
        work = np.empty((6, n + 1))
        regression = _Regression(work[0, :n], work[1], np.empty(n, np.intp), work[2], work[3])
        tol = total * (1e-13 * (margin + temperature) + 1e-15 * margin * margin / temperature)
        for step in range(max_steps):
            excess, longest = _newton_step(game, regression, excess, levels, q, work[4], work[5])
            tol *= 1.2 if step > 30 else 1.0  # by now only rounding is left, and the caller can measure the gap
            # The error left is the square of the last move. Levels of saturated rows never settle, nor matter.
            if longest <= 1e-6 * temperature or (
                step >= 2 and certify(sample_weight, base, room, margin, temperature, levels, q, q) <= tol
            ):
                return excess
    _balance(game, 1e-13 * total, levels, q)
    return excess


@kernel
def _coarse_start(game: _Game, group_size: int, max_steps: int, levels: Floats) -> float:
    """Set the levels to those of the game in which neighbouring rows are merged into groups; return its excess."""
    scores, sample_weight = game.scores, game.sample_weight
    n = len(scores)
    m = (n + group_size - 1) // group_size
    means, masses = np.zeros(m), np.zeros(m)
    sizes, base, room = np.zeros(m + 1), np.zeros(m + 1), np.zeros(m + 1)
    for j in range(m):
        end = min((j + 1) * group_size, n)
        for i in range(j * group_size, end):
            means[j] += sample_weight[i] * scores[i]
            masses[j] += sample_weight[i]
        means[j] = min(means[j] / masses[j], means[j - 1] if j else math.inf)
        sizes[j + 1], base[j + 1], room[j + 1] = game.sizes[end], game.base[end], game.room[end]
    coarse = _Game(means, masses, sizes, base, room, game.margin, game.temperature)
    coarse_levels, coarse_q = np.zeros(m), np.zeros(m)
    excess = _unsmoothed(coarse, coarse_levels, coarse_q)
    excess = _smoothed(coarse, excess, max_steps, coarse_levels, coarse_q)
    for j in range(m):
        for i in range(j * group_size, min((j + 1) * group_size, n)):
            levels[i] = coarse_levels[j]
    return excess


@kernel
def equilibrium(
    scores: Floats,
    sample_weight: Floats,
    sizes: Floats,
    base: Floats,
    room: Floats,
    margin: float,
    temperature: float,
    max_steps: int,
    levels: Floats,
    q: Floats,
) -> tuple[float, float, float]:
    """Centre the scores on the pivot's, in place, and fill in both strategies.

    At a margin of 0 only the entropy counts. Return the centre, the value for the centred scores less the best
    guess, and the excess.
    """
    n = len(scores)
    centre = min(max(scores[_pivot(sizes, base)], -HUGE), HUGE)
    least_room = math.inf
    for j in range(1, n):
        least_room = min(least_room, room[j])
    # Rows further than this from the pivot are certain, so only their score matters to the value.
    radius = 2 / least_room + 1500 * temperature
    certain = 0.0
    clipped = np.empty(n)
    for i in range(n):
        scores[i] = min(max(scores[i], -HUGE), HUGE) - centre
        clipped[i] = min(max(scores[i], -radius), radius)
        levels[i] = 0.0
        certain += sample_weight[i] * max(scores[i] - radius, 0.0)
    game = _Game(clipped, sample_weight, sizes, base, room, float(margin), float(temperature))

    # A large smoothed game starts from a coarser one, and any other from the unsmoothed one.
    excess = 0.0
    group_size = int(min(64.0, n / 128, n * min(base[n], sizes[n] - base[n]) / sizes[n] / 16))
    if group_size >= 4 and temperature > 0.01 * margin > 0:
        excess = _coarse_start(game, group_size, max_steps, levels)
    elif margin > 0:
        excess = _unsmoothed(game, levels, q)
    if temperature > 0:
        excess = _smoothed(game, excess, max_steps, levels, q)
    return centre, certain + _upper_bound(game, levels, q), excess
