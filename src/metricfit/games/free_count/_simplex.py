"""Kernels for the free-count game: a revised simplex method that generates both players' strategies as it goes.

Scores fall from row to row of the batch. A prediction of k rows that catches ``tp`` of l positives earns
``slopes[l, k] * tp + offsets[l, k]``. The adversary's linear program is

    maximise t   subject to   sum(shares) = 1,   t <= sum_j shares[j] * payoff(prediction, labelling j)

with one inequality, a *rule*, for each prediction on the list. Rule 0 is the equality, rule ``1 + k`` predicts the
top k scores, and later rules are best replies found on the way. The rules' multipliers are the predictor's strategy.
Each constraint on the predictor is one more variable, outside the sum of shares.
"""

import math
from typing import NamedTuple

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.games._jit import vector_kernel

# What stands at a place in the basis. A debt is the negative slack of a rule that was broken when it was added.
_LABELLING, _SLACK, _DEBT, _CONSTRAINT, _VALUE = range(5)
# A multiplier never exceeds 1, so at this price every debt is repaid.
_INTEREST = 2.0
# Pivoting that has brought the gap below this usually ends sooner than the interior point method would.
_PROMISING = 0.02


class Problem(NamedTuple):
    """Predicting k rows, ``tp`` of them in ``truth``, clears constraint c by ``rates[c, k] * tp + slacks[c, k]``."""

    scores: Floats
    slopes: Floats
    offsets: Floats
    truth: Floats
    rates: Floats
    slacks: Floats


class Proof(NamedTuple):
    """The best lower and upper bound on the value so far, and the strategies that prove them.

    ``shares[l]`` is the adversary's chance of l positives, and ``joint[l, i]`` that of l positives with row i among
    them. ``predictor[i]`` is row i's chance of a positive prediction.
    """

    bounds: Floats
    shares: Floats
    joint: Floats
    predictor: Floats


class Basis(NamedTuple):
    """The program's state. ``inverse[rule, place]`` is the transposed inverse of the basis matrix."""

    inverse: Floats
    amounts: Floats
    multipliers: Floats
    kinds: Ints
    names: Ints  # of each place: the size of its labelling, or the number of its rule or constraint
    labellings: Floats
    slack_places: Ints  # of each rule, or -1 if its slack is not in the basis
    sizes: Ints
    predictions: Floats
    rule_slacks: Floats


@vector_kernel
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@vector_kernel
def _add(target: Floats, factor: float, source: Floats, size: int) -> None:
    for i in range(size):
        target[i] += factor * source[i]


@vector_kernel
def _top(values: Floats, count: int, work: Floats, chosen: Floats) -> float:
    """Mark the ``count`` largest values in ``chosen``, earlier ones first among ties, and return their sum."""
    n = len(values)
    cutoff = math.inf
    if count > 0:
        # Quickselect without branches: keep the side of a pivot that holds the wanted rank.
        for i in range(n):
            work[i] = values[i]
        size, rank = n, count - 1
        while True:
            cutoff, above, level = work[rank], 0, 0
            for i in range(size):
                above += work[i] > cutoff
                level += work[i] == cutoff
            if above <= rank < above + level or level == 0:
                break
            sign, kept = (1.0 if rank < above else -1.0), 0
            for i in range(size):
                work[kept] = work[i]
                kept += sign * work[i] > sign * cutoff
            size, rank = kept, rank if rank < above else rank - above - level
    total, left = 0.0, count
    for i in range(n):
        chosen[i] = values[i] > cutoff
        total += chosen[i] * values[i]
        left -= values[i] > cutoff
    for i in range(n):
        if left == 0:
            break
        if values[i] == cutoff:
            chosen[i], total, left = 1.0, total + cutoff, left - 1
    return total


@vector_kernel
def _best_labelling(game: Problem, basis: Basis, m: int, p: Floats, size: int, work: Floats, chosen: Floats) -> float:
    """Find the adversary's best labelling of one size against the multipliers p, and return its payoff."""
    n = len(game.scores)
    slopes, offsets, gains = game.slopes[size], game.offsets[size], work[0]
    tail, constant = 0.0, p[1] * offsets[0]
    for k in range(n, 0, -1):
        tail += p[1 + k] * slopes[k]
        constant += p[1 + k] * offsets[k]
        gains[k - 1] = game.scores[k - 1] - tail
    for rule in range(n + 2, m):
        if p[rule] != 0:
            _add(gains, -p[rule] * slopes[basis.sizes[rule]], basis.predictions[rule], n)
            constant += p[rule] * offsets[basis.sizes[rule]]
    return _top(gains, size, work[1], chosen) - constant


@vector_kernel
def _entry(game: Problem, basis: Basis, rule: int, kind: int, name: int, labelling: Floats) -> float:
    """Return a variable's coefficient in a rule other than the first."""
    if kind == _LABELLING:
        k = basis.sizes[rule]
        caught = _dot(basis.predictions[rule], labelling)
        return game.slopes[name, k] * caught + game.offsets[name, k] - _dot(game.scores, labelling)
    if kind == _CONSTRAINT:
        return basis.rule_slacks[name, rule]
    return 1.0 if kind == _VALUE else 0.0


@vector_kernel
def _solve(game: Problem, basis: Basis, m: int, kind: int, name: int, labelling: Floats, direction: Floats) -> None:
    """Set ``direction`` to a variable's column, expressed in the basis."""
    n = len(game.scores)
    for place in range(m):
        direction[place] = 0.0
    if kind == _SLACK:
        _add(direction, 1.0, basis.inverse[name], m)
        return
    worth, caught = _dot(game.scores, labelling), 0.0
    for rule in range(m):
        if rule == 0:
            entry = 1.0 if kind == _LABELLING else 0.0
        elif kind == _LABELLING:
            k = basis.sizes[rule]
            if rule > n + 1:
                caught = _dot(basis.predictions[rule], labelling)
            elif k > 0:
                caught += labelling[k - 1]
            entry = game.slopes[name, k] * caught + game.offsets[name, k] - worth
        else:
            entry = _entry(game, basis, rule, kind, name, labelling)
        if basis.slack_places[rule] >= 0:
            direction[basis.slack_places[rule]] += entry
        else:
            _add(direction, entry, basis.inverse[rule], m)


@vector_kernel
def _pivot(basis: Basis, m: int, place: int, kind: int, name: int, labelling: Floats, direction: Floats) -> None:
    if basis.kinds[place] == _SLACK:
        basis.slack_places[basis.names[place]] = -1
    scale = 1 / direction[place]
    for rule in range(m):
        if basis.slack_places[rule] < 0:
            factor = basis.inverse[rule, place] * scale
            _add(basis.inverse[rule], -factor, direction, m)
            basis.inverse[rule, place] = factor
    step = basis.amounts[place] * scale
    _add(basis.amounts, -step, direction, m)
    basis.amounts[place], basis.kinds[place], basis.names[place] = step, kind, name
    if kind == _LABELLING:
        for i in range(len(labelling)):
            basis.labellings[place, i] = labelling[i]
    elif kind == _SLACK:
        _make_slack(basis, m, name, place)


@vector_kernel
def _make_slack(basis: Basis, m: int, rule: int, place: int) -> None:
    for other in range(m):
        basis.inverse[rule, other] = 0.0
    basis.inverse[rule, place], basis.slack_places[rule] = 1.0, place
    basis.kinds[place], basis.names[place] = _SLACK, rule


@vector_kernel
def _price_rules(basis: Basis, m: int) -> bool:
    """Compute the multipliers, and return whether a debt is outstanding."""
    indebted = False
    for rule in range(m):
        basis.multipliers[rule] = 0.0
    for place in range(m):
        if basis.kinds[place] in (_VALUE, _DEBT):
            price = 1.0 if basis.kinds[place] == _VALUE else -_INTEREST
            indebted = indebted or price < 0
            for rule in range(m):
                if basis.slack_places[rule] < 0:
                    basis.multipliers[rule] += price * basis.inverse[rule, place]
    return indebted


@vector_kernel
def _describe_rule(game: Problem, basis: Basis, rule: int) -> None:
    prediction = basis.predictions[rule]
    size, tp = int(_dot(prediction, prediction) + 0.5), _dot(prediction, game.truth)
    basis.sizes[rule] = size
    for c in range(len(game.slacks)):
        basis.rule_slacks[c, rule] = game.rates[c, size] * tp + game.slacks[c, size]


@vector_kernel
def _add_rule(game: Problem, basis: Basis, m: int, prediction: Floats, entries: Floats) -> None:
    """Add a prediction to the m on the list, with its slack or its debt at a new place in the basis."""
    for i in range(len(prediction)):
        basis.predictions[m, i] = prediction[i]
    _describe_rule(game, basis, m)
    _make_slack(basis, m + 1, m, m)
    for place in range(m):
        entries[place] = _entry(game, basis, m, basis.kinds[place], basis.names[place], basis.labellings[place])
    slack = -_dot(entries[:m], basis.amounts[:m])
    sign = 1.0 if slack >= 0 else -1.0
    for rule in range(m):
        tight = basis.slack_places[rule] < 0
        basis.inverse[rule, m] = -sign * _dot(entries[:m], basis.inverse[rule, :m]) if tight else 0.0
    basis.amounts[m] = abs(slack)
    if slack < 0:
        basis.inverse[m, m], basis.slack_places[m], basis.kinds[m] = -1.0, -1, _DEBT


@vector_kernel
def _leaving(basis: Basis, m: int, direction: Floats) -> int:
    """Return the place that empties first, preferring a large pivot among near ties; -1 if none does."""
    reach, place = math.inf, -1
    for other in range(m):
        if direction[other] > 1e-9 and basis.kinds[other] != _VALUE:
            reach = min(reach, (max(basis.amounts[other], 0.0) + 1e-14) / direction[other])
    for other in range(m):
        near = direction[other] > 1e-9 and basis.amounts[other] <= reach * direction[other]
        if near and basis.kinds[other] != _VALUE and (place < 0 or direction[other] > direction[place]):
            place = other
    return place


@vector_kernel
def _adversary(basis: Basis, m: int, joint: Floats, shares: Floats, prices: Floats) -> None:
    """Read the adversary's strategy, and the prices of the constraints, off the basis."""
    n, total = joint.shape[1], 0.0
    for size in range(n + 1):
        shares[size] = 0.0
    for c in range(len(prices)):
        prices[c] = 0.0
    for place in range(m):
        if basis.kinds[place] == _LABELLING:
            total += max(basis.amounts[place], 0.0)
            for i in range(n):
                joint[basis.names[place], i] = 0.0
    for place in range(m):
        if basis.kinds[place] == _LABELLING and basis.amounts[place] > 0:
            shares[basis.names[place]] += basis.amounts[place] / total
            _add(joint[basis.names[place]], basis.amounts[place] / total, basis.labellings[place], n)
        elif basis.kinds[place] == _CONSTRAINT:
            prices[basis.names[place]] = max(basis.amounts[place], 0.0)


@vector_kernel
def _largest(values: Floats) -> int:
    best = 0
    for i in range(len(values)):
        if values[i] > values[best]:
            best = i
    return best


@vector_kernel
def challenge(
    game: Problem, joint: Floats, shares: Floats, prices: Floats, proof: Proof, gains: Floats, replies: Floats
) -> float:
    """Return what an adversary guarantees, and keep it in the proof if it is the best so far.

    ``replies[k]`` becomes the predictor's best reply of size k, and ``gains[k]`` what that reply is worth to it.
    """
    n = len(game.scores)
    values, work, worth = np.empty(n), np.empty(n), 0.0
    for size in range(n + 1):
        if shares[size] > 0:
            worth += _dot(game.scores, joint[size])
    for k in range(n + 1):
        constant = -worth
        for i in range(n):
            values[i] = 0.0
        for size in range(n + 1):
            if shares[size] > 0:
                _add(values, game.slopes[size, k], joint[size], n)
                constant += game.offsets[size, k] * shares[size]
        for c in range(len(prices)):
            _add(values, prices[c] * game.rates[c, k], game.truth, n)
            constant += prices[c] * game.slacks[c, k]
        gains[k] = constant + _top(values, k, work, replies[k])
    lower = -gains[_largest(gains)]
    if lower > proof.bounds[0]:
        proof.bounds[0] = lower
        for size in range(n + 1):
            if shares[size] > 0 or proof.shares[size] > 0:
                proof.shares[size] = shares[size]
                for i in range(n):
                    proof.joint[size, i] = joint[size, i] if shares[size] > 0 else 0.0
    return lower


@vector_kernel
def _start(game: Problem, capacity: int) -> tuple[Basis, int]:
    """List the top-k predictions, and the truth if there are constraints to meet; begin from one labelling."""
    n, integers = len(game.scores), np.empty((4, capacity), np.intp)
    inverse, rule_slacks = np.empty((capacity, capacity)), np.zeros((len(game.rates), capacity))
    basis = Basis(
        inverse, np.zeros(capacity), np.zeros(capacity), integers[0], integers[1],
        np.empty((capacity, n)), integers[2], integers[3], np.empty((capacity, n)), rule_slacks,
    )  # fmt: skip
    m = n + 2 + (len(game.rates) > 0)
    for rule in range(m):
        for i in range(n):
            basis.predictions[rule, i] = i < rule - 1 if rule < n + 2 else game.truth[i]
        _describe_rule(game, basis, rule)
        _make_slack(basis, m, rule, rule)
        # Uneven specks of slack keep ties from stalling the pivots. The proof never sees them.
        basis.amounts[rule] = 1e-12 * (rule * 0.6180339887 % 1) if rule else 1.0
    size, direction = 0, np.empty(m)
    while size < n and game.scores[size] > 0:
        size += 1
    place, kind = 0, _LABELLING
    for _ in range(2):
        _solve(game, basis, m, kind, size, basis.predictions[1 + size], direction)
        _pivot(basis, m, place, kind, size, basis.predictions[1 + size], direction)
        place, kind = 1, _VALUE
        for other in range(1, m):
            if basis.amounts[other] < basis.amounts[place]:
                place = other
    return basis, m


@vector_kernel
def _repair(basis: Basis, m: int) -> tuple[int, int]:
    """Return the variable that most needs to enter for the multipliers to be a strategy that meets the constraints."""
    kind, name, fault, p = -1, 0, 1e-11, basis.multipliers
    for rule in range(1, m):
        if -p[rule] > fault:
            kind, name, fault = _SLACK, rule, -p[rule]
    for c in range(len(basis.rule_slacks)):
        if -_dot(basis.rule_slacks[c, 1:m], p[1:m]) > fault:
            kind, name, fault = _CONSTRAINT, c, -_dot(basis.rule_slacks[c, 1:m], p[1:m])
    return kind, name


@vector_kernel
def simplex(game: Problem, tol: float, n_pivots: int, n_replies: int, proof: Proof, stop: Array) -> None:
    """Improve the proof to a gap of ``tol``, for as long as each run of ``n_pivots`` makes good progress.

    Few sizes of labelling are ever in play, so only those are priced until they are settled. They are priced at
    multipliers pulled towards the best ones so far, the ``centre``, which damps the swings of column generation.
    """
    n = len(game.scores)
    capacity = n + 3 + n_replies
    basis, m = _start(game, capacity)
    direction, centre, blend = np.empty(capacity), np.zeros(capacity), np.zeros(capacity)
    work, chosen, entering = np.empty((2, n)), np.zeros(n), np.zeros(n)
    joint, shares, prices = np.empty((n + 1, n)), np.empty(n + 1), np.empty(len(game.rates))
    payoffs, gains, replies, watched = np.empty(n + 1), np.empty(n + 1), np.empty((n + 1, n)), np.zeros(n + 1)
    p, upper, enough, pivots = basis.multipliers, math.inf, math.inf, 0
    promising = _PROMISING
    for step in range(12 * n_pivots):
        if stop[0]:
            return
        if step and step % n_pivots == 0:
            if proof.bounds[1] - proof.bounds[0] > promising:
                return
            promising = max(0.7 * (proof.bounds[1] - proof.bounds[0]), 0.15 * _PROMISING)
        indebted = _price_rules(basis, m)
        kind, name = _repair(basis, m)
        pull = 0.8 if pivots > n and not indebted else 0.0
        while kind < 0 and (upper - p[0] > enough or indebted):
            for rule in range(m):
                blend[rule] = pull * centre[rule] + (1 - pull) * p[rule]
            best, promised = -math.inf, p[0] + pull * (upper - p[0])
            for size in range(n + 1):
                payoff = _best_labelling(game, basis, m, blend, size, work, chosen) if watched[size] else -math.inf
                if payoff > best:
                    best, name, chosen, entering = payoff, size, entering, chosen
            if best < upper:
                upper = best
                for rule in range(m):
                    centre[rule] = blend[rule]
            # Short of the promised payoff, the labelling may not improve the basis, but the centre has moved.
            if best > max(promised - 1e-13, p[0] + 1e-12):
                kind = _LABELLING
            elif pull == 0:
                break
        if kind >= 0:
            _solve(game, basis, m, kind, name, entering, direction)
            place, pivots = _leaving(basis, m, direction), pivots + 1
            if place < 0:
                return
            _pivot(basis, m, place, kind, name, entering, direction)
            continue

        if upper == math.inf or indebted:
            for rule in range(m):
                centre[rule] = p[rule]
        for size in range(n + 1):
            payoffs[size] = _best_labelling(game, basis, m, centre, size, work, chosen)
        upper = payoffs[_largest(payoffs)]
        if upper < proof.bounds[1]:
            proof.bounds[1] = upper
            for i in range(n):
                proof.predictor[i] = 0.0
            for rule in range(1, m):
                _add(proof.predictor, centre[rule], basis.predictions[rule], n)
        _adversary(basis, m, joint, shares, prices)
        for size in range(n + 1):
            peak = payoffs[size] >= max(payoffs[max(size - 1, 0)], payoffs[min(size + 1, n)])
            watched[size] = shares[size] > 0 or (peak and payoffs[size] > p[0])
        if upper - p[0] > 2 * enough:
            continue
        challenge(game, joint, shares, prices, proof, gains, replies)
        if proof.bounds[1] - proof.bounds[0] <= tol:
            return
        enough = max(0.1 * (upper - proof.bounds[0]), 0.25 * tol)
        for _ in range(3):
            k = _largest(gains)
            if p[0] + gains[k] <= enough:
                break
            if m == capacity:
                return
            _add_rule(game, basis, m, replies[k], direction)
            m, gains[k] = m + 1, -math.inf
