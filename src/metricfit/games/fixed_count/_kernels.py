"""Kernels for the fixed-count game.

Scores fall from row to row. Cut j predicts the first j rows positive, and earns ``(S_j - base[j]) / room[j]`` more
than guessing does, where ``S_j`` is the adversary's mass on those rows. So the adversary, to concede only ``excess``,
keeps ``S_j <= base[j] + excess * room[j]``. At the ends, ``base`` is 0 and the number of positives, and ``room`` is 0.

The predictor is held as falling ``levels``, one for each row: cut j has probability
``room[j] * (levels[j - 1] - levels[j])``, and what is left of 1 goes to guessing. The adversary's best reply is
``sigmoid((scores - levels) / T)``.
"""

import math

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.games._jit import exp, kernel

# Scores past this are as good as infinite, and sums of them still fit in a float.
HUGE = 1e290


@kernel
def _best_excess(cuts: Floats, base: Floats, room: Floats, j: int) -> float:
    """Return the most that cut j can earn, or -1 for an end, which earns no more than guessing."""
    n = len(cuts) - 1
    return (min(cuts[j], base[n]) - base[j]) / room[j] if 0 < j < n else -1.0


@kernel
def _unsmoothed(
    scores: Floats, weights: Floats, cuts: Floats, base: Floats, room: Floats, levels: Floats, q: Floats
) -> float:
    """Fill in both strategies and return the excess.

    The predictor takes the cuts in the order of what they can earn, outwards from the pivot, each with just the
    probability that levels the scores on its two sides.
    """
    n = len(scores)
    first = last = pivot = _pivot(cuts, base)
    levels[pivot] = scores[pivot]
    left, excess = 1.0, 0.0
    above, below = _best_excess(cuts, base, room, first), _best_excess(cuts, base, room, last + 1)
    while left > 0 and max(above, below) > 0:
        upwards = above > below
        j = first if upwards else last + 1
        drop = scores[j - 1] - scores[j]
        if drop * room[j] >= left:
            drop, left, excess = left / room[j], 0.0, max(above, below)
        else:
            left -= drop * room[j]
        if upwards:
            first -= 1
            levels[first] = scores[first] if left > 0 else levels[first + 1] + drop
            above = _best_excess(cuts, base, room, first)
        else:
            last += 1
            levels[last] = scores[last] if left > 0 else levels[last - 1] - drop
            below = _best_excess(cuts, base, room, last + 1)
    for i in range(first):
        levels[i], q[i] = levels[first], 1.0
    for i in range(last + 1, n):
        levels[i], q[i] = levels[last], 0.0
    before = cuts[first]
    for i in range(first, last + 1):
        after = base[n] if i == last else min(cuts[i + 1], base[n], base[i + 1] + excess * room[i + 1])
        q[i] = min(1.0, max(0.0, (after - before) / weights[i]))
        before = after
    # The row past a cut that is only partly levelled is wholly in or out.
    if levels[first] < scores[first]:
        q[first] = 1.0
    if levels[last] > scores[last]:
        q[last] = 0.0
    start = 0
    for end in range(1, n + 1):
        if end == n or scores[end] != scores[start]:
            if end - start > 1:
                mass = total = 0.0
                for i in range(start, end):
                    mass, total = mass + weights[i] * q[i], total + weights[i]
                for i in range(start, end):
                    q[i] = mass / total
            start = end
    return excess


@kernel
def _slope(
    scores: Floats,
    weights: Floats,
    base: Floats,
    temperature: float,
    levels: Floats,
    move: Floats,
    step: float,
    q: Floats,
) -> tuple[float, float]:
    """Set q to the best reply to ``levels + step * move``; return the value's first two derivatives in the step."""
    slope = bend = 0.0
    coldness = 1 / temperature
    for i in range(len(scores)):
        q[i] = 1 / (1 + exp((levels[i] + step * move[i] - scores[i]) * coldness))
    for i in range(len(scores)):
        slope += (base[i + 1] - base[i] - weights[i] * q[i]) * move[i]
        bend += weights[i] * q[i] * (1 - q[i]) * move[i] * move[i]
    return slope, bend / temperature


@kernel
def _search(
    scores: Floats,
    weights: Floats,
    base: Floats,
    temperature: float,
    levels: Floats,
    move: Floats,
    low: float,
    high: float,
    step: float,
    tolerance: float,
    q: Floats,
) -> None:
    """Add to the levels the multiple of ``move`` in [low, high] at which the value's slope is within the tolerance."""
    stride = high - low
    for attempt in range(101):
        slope, bend = _slope(scores, weights, base, temperature, levels, move, step, q)
        if slope > 0:
            high = step
        else:
            low = step
        if abs(slope) <= tolerance or high - low <= 1e-15 * abs(step) or attempt == 100:
            break
        guess = step - slope / bend
        if not low < guess < high or (attempt % 4 == 3 and abs(guess - step) > stride / 2):
            guess = (low + high) / 2
        stride, step = abs(guess - step), guess
    for i in range(len(scores)):
        levels[i] += step * move[i]


@kernel
def _pool(
    pulls: Floats, bends: Floats, base: Floats, room: Floats, excess: float, ends: Ints, sums: Floats, masses: Floats
) -> tuple[int, float, float]:
    """Pool adjacent violators for Newton's model at one excess.

    Return the number of blocks, the probability that their levels ``sums / masses`` spend on cuts, and how fast
    that falls as the excess grows.
    """
    count, before = 0, 0.0
    for i in range(len(pulls)):
        cap = base[i + 1] + excess * room[i + 1]
        total, mass, before = pulls[i] - (cap - before), bends[i], cap
        while count > 0 and sums[count - 1] * mass <= total * masses[count - 1]:
            count -= 1
            total, mass = total + sums[count], mass + masses[count]
        sums[count], masses[count], ends[count] = total, mass, i + 1
        count += 1
    spent = fall = 0.0
    start = 0
    for block in range(count):
        end = ends[block]
        fall += (room[end] - room[start]) ** 2 / masses[block]
        if block + 1 < count:
            spent += room[end] * (sums[block] / masses[block] - sums[block + 1] / masses[block + 1])
        start = end
    return count, spent, fall


@kernel
def _add_levels(count: int, ends: Ints, sums: Floats, masses: Floats, share: float, total: Floats) -> None:
    start = 0
    for block in range(count):
        level = share * sums[block] / masses[block]
        for i in range(start, ends[block]):
            total[i] += level
        start = ends[block]


@kernel
def certify(
    weights: Floats,
    base: Floats,
    room: Floats,
    span: float,
    temperature: float,
    levels: Floats,
    q: Floats,
    falling: Floats,
) -> float:
    """Return how much more the best cut earns against ``falling`` than the predictor does against q.

    That is the gap, if q is the best reply to the levels. Any surplus of positives in q is charged on top.

    ``falling`` is q's isotonic regression, or q itself if that falls already. It is worth at least as much to the
    adversary, and no set of rows holds more of it than the first ones do.
    """
    over = over_falling = best = earned = 0.0
    for i in range(len(q)):
        # Sums are taken against the caps as they go, so that they stay small and keep their digits.
        over += weights[i] * q[i] - (base[i + 1] - base[i])
        over_falling += weights[i] * falling[i] - (base[i + 1] - base[i])
        if i + 1 < len(q):
            if over_falling > best * room[i + 1]:
                best = over_falling / room[i + 1]
            earned += (levels[i] - levels[i + 1]) * over
    return (best - earned if span > 0 else 0.0) + abs(over) * (levels[0] - levels[-1] + span + temperature)


@kernel
def _balance(
    scores: Floats, weights: Floats, base: Floats, temperature: float, slack: float, levels: Floats, q: Floats
) -> None:
    """Shift the levels until the best reply holds the right number of positives, give or take the slack."""
    n = len(scores)
    # The levels lie within the scores' range, so any shift past twice that saturates every row.
    reach = min(2 * (scores[0] - scores[n - 1]) + 800 * temperature, 1e300)
    _search(scores, weights, base, temperature, levels, np.ones(n), -reach, reach, 0.0, slack, q)


@kernel
def _newton_step(
    scores: Floats,
    weights: Floats,
    base: Floats,
    room: Floats,
    temperature: float,
    excess: float,
    levels: Floats,
    q: Floats,
    work: Floats,
    ends: Ints,
) -> tuple[float, float]:
    """Improve the levels of a smoothed game, and their best reply q; return the excess and the longest move.

    The value is separable in the levels, so Newton's model of it is a weighted isotonic regression, and the excess
    is the multiplier that keeps the predictor's probabilities from summing past 1.
    """
    n = len(scores)
    pulls, bends, sums, masses = work[0, :n], work[1], work[2], work[3]
    for i in range(n):
        bends[i] = weights[i] * max(q[i] * (1 - q[i]), 1e-12) / temperature
        pulls[i] = bends[i] * levels[i] + weights[i] * q[i]
    low, high, tried_zero, nudge = 0.0, math.inf, False, 4e-16
    accuracy = max(1e-11 * temperature / (levels[0] - levels[n - 1] + temperature), 4e-16)
    for attempt in range(200):
        count, spent, fall = _pool(pulls, bends, base, room, excess, ends, sums, masses)
        tried_zero = tried_zero or excess == 0
        if spent > 1:
            low = excess
        else:
            high = excess
        found = abs(spent - 1) <= accuracy or high == 0
        if found or high - low <= 1e-14 * low or attempt == 199:
            break
        guess = excess + (spent - 1) / fall
        if abs(guess - excess) < nudge * excess:
            guess, nudge = excess + math.copysign(nudge * excess, spent - 1), 4 * nudge
        if guess <= 0 and low == 0 and not tried_zero:
            guess = 0.0
        elif high < math.inf and (not low < guess < high or attempt % 8 == 7):
            guess = (low + high) / 2
        excess = guess

    move, caps = work[4], work[5]
    for i in range(n):
        move[i] = -levels[i]
    share = 1.0
    if not found and high < math.inf:
        # Where rows are saturated, the probability spent jumps past 1 between two neighbouring values of the excess.
        # The levels for those two differ only in such rows, so a blend of them spends exactly 1.
        over = _pool(pulls, bends, base, room, low, ends, sums, masses)
        count, spent, fall = _pool(pulls, bends, base, room, high, ends, sums, masses)
        share = (over[1] - 1) / (over[1] - spent) if over[1] > 1 else 1.0
        _add_levels(count, ends, sums, masses, share, move)
        count, share = _pool(pulls, bends, base, room, low, ends, sums, masses)[0], 1 - share
    elif spent > 1 or (found and excess > 0):
        share = 1 / spent
    _add_levels(count, ends, sums, masses, share, move)

    descent = longest = 0.0
    for i in range(n):
        longest = max(longest, abs(move[i]))
        descent += bends[i] * move[i] * move[i]
    # Searching on the Lagrangian keeps the rounding of the predictor's total out of the slope.
    for j in range(n + 1):
        caps[j] = base[j] + excess * room[j]
    noise = 1e-15 * base[n] * (abs(levels[0]) + abs(levels[n - 1]) + temperature)
    _search(scores, weights, caps, temperature, levels, move, 0.0, 1.0, 1.0, 0.3 * descent + noise, q)
    for i in range(1, n):
        levels[i] = min(levels[i], levels[i - 1])
    return excess, longest


@kernel
def _upper_bound(scores: Floats, weights: Floats, base: Floats, temperature: float, levels: Floats, q: Floats) -> float:
    """Return the most that any adversary gets against the levels. If T > 0, q must be the best reply."""
    total, product = 0.0, 1.0
    for i in range(len(scores)):
        total += weights[i] * max(scores[i] - levels[i], 0.0) + levels[i] * (base[i + 1] - base[i])
        if temperature > 0:
            # Neighbours of one weight share a logarithm; 256 factors of a half or more cannot underflow.
            product *= max(q[i], 1 - q[i])
            if i % 256 == 255 or i + 1 == len(scores) or weights[i + 1] != weights[i]:
                total, product = total - temperature * weights[i] * math.log(product), 1.0
    return total


@kernel
def _pivot(cuts: Floats, base: Floats) -> int:
    """Return the row at which the positives run out."""
    return min(np.searchsorted(cuts, base[-1]), len(cuts) - 1) - 1


@kernel
def _smooth(
    scores: Floats,
    weights: Floats,
    cuts: Floats,
    base: Floats,
    room: Floats,
    span: float,
    temperature: float,
    excess: float,
    max_steps: int,
    levels: Floats,
    q: Floats,
) -> float:
    """Carry the levels, in place, to those of the smoothed game; fill in q and return the excess."""
    n, total = len(scores), cuts[-1]
    if span > 0:
        _balance(scores, weights, base, temperature, 0.05 * min(base[n], total - base[n]), levels, q)
        work, ends = np.empty((6, n + 1)), np.empty(n, np.intp)
        tolerance = total * (1e-13 * (span + temperature) + 1e-15 * span * span / temperature)
        for step in range(max_steps):
            excess, longest = _newton_step(scores, weights, base, room, temperature, excess, levels, q, work, ends)
            tolerance *= 1.2 if step > 30 else 1.0  # by now only rounding is left, and the caller can measure the gap
            # The error left is the square of the last move. Levels of saturated rows never settle, nor matter.
            if longest <= 1e-6 * temperature or (
                step >= 2 and certify(weights, base, room, span, temperature, levels, q, q) <= tolerance
            ):
                return excess
    _balance(scores, weights, base, temperature, 1e-13 * total, levels, q)
    return excess


@kernel
def equilibrium(
    scores: Floats,
    weights: Floats,
    cuts: Floats,
    base: Floats,
    room: Floats,
    span: float,
    temperature: float,
    max_steps: int,
    levels: Floats,
    q: Floats,
) -> tuple[float, float, float]:
    """Centre the scores on the pivot's, in place, and fill in both strategies.

    ``span`` is what one more true positive earns at the pivot; at 0 only the entropy counts. Return the centre, the
    value for the centred scores less the best guess, and the excess.
    """
    n, pivot = len(scores), _pivot(cuts, base)
    centre, narrowest = min(max(scores[pivot], -HUGE), HUGE), math.inf
    for j in range(1, n):
        narrowest = min(narrowest, room[j])
    # Rows further than this from the pivot are certain, so only their score matters to the value.
    reach, certain, near = 2 / narrowest + 1500 * temperature, 0.0, np.empty(n)
    for i in range(n):
        scores[i] = min(max(scores[i], -HUGE), HUGE) - centre
        near[i], levels[i] = min(max(scores[i], -reach), reach), 0.0
        certain += weights[i] * max(scores[i] - reach, 0.0)

    # A large smoothed game starts from that of groups of neighbouring rows, and any other from the unsmoothed one.
    excess, size = 0.0, int(min(64.0, n / 128, n * min(base[n], cuts[n] - base[n]) / cuts[n] / 16))
    if size >= 4 and temperature > 0.01 * span > 0:
        m = (n + size - 1) // size
        group = np.zeros((7, m + 1))
        means, masses, coarse, their_q = group[0, :m], group[1, :m], group[2, :m], group[3, :m]
        for j in range(m):
            end = min((j + 1) * size, n)
            for i in range(j * size, end):
                means[j], masses[j] = means[j] + weights[i] * near[i], masses[j] + weights[i]
            means[j] = min(means[j] / masses[j], means[j - 1] if j else math.inf)
            group[4, j + 1], group[5, j + 1], group[6, j + 1] = cuts[end], base[end], room[end]
        excess = _unsmoothed(means, masses, group[4], group[5], group[6], coarse, their_q)
        excess = _smooth(
            means, masses, group[4], group[5], group[6], span, temperature, excess, max_steps, coarse, their_q
        )
        for j in range(m):
            for i in range(j * size, min((j + 1) * size, n)):
                levels[i] = coarse[j]
    elif span > 0:
        excess = _unsmoothed(near, weights, cuts, base, room, levels, q)
    if temperature > 0:
        excess = _smooth(near, weights, cuts, base, room, span, temperature, excess, max_steps, levels, q)
    return centre, certain + _upper_bound(near, weights, base, temperature, levels, q), excess


@kernel
def against_truth(
    scores: Floats,
    weights: Floats,
    room: Floats,
    levels: Floats,
    q: Floats,
    order: Ints,
    truth: Floats,
    gradient: Floats,
) -> tuple[float, float]:
    """Fill in the loss's gradient, in the order of ``truth``. Return ``-scores . truth`` and where the predictor cuts.

    That is the mean, by the cuts' probabilities, of the midpoints between their two scores; NaN if it uses no cut.
    """
    total = mean = chance = 0.0
    for i in range(len(scores)):
        gradient[order[i]] = weights[i] * (q[i] - truth[order[i]])
        total -= weights[i] * truth[order[i]] * scores[i]
        if i > 0 and levels[i] < levels[i - 1]:
            share = room[i] * (levels[i - 1] - levels[i])
            mean, chance = mean + share * (scores[i - 1] + scores[i]) / 2, chance + share
    return total, mean / chance
