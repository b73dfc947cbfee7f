"""Kernels for the free-count game: the revised simplex method, with column and row generation.

Scores fall from row to row of the batch. A prediction of k rows that catches ``tp`` of l positives earns
``slopes[l, k] * tp + offsets[l, k]``. The adversary's linear program, in the probabilities x of its labellings, is

    maximise t   subject to   sum(x) = 1,   t <= sum_j x[j] * payoff(prediction, labelling j)

with one inequality for each prediction on a list. It has m rows: ``lp_row`` 0 is the equality, ``1 + k`` predicts
the top k scores, and later ones are best replies found on the way. Their multipliers are the predictor's strategy.
Each constraint on the predictor is one more variable, outside the sum. Generating both players' strategies on demand
is the double oracle method (McMahan, Gordon and Blum, 2003).
"""

import math
from typing import NamedTuple

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.games._jit import vector_kernel

# The kinds of variable. An artificial one is the negative slack of an inequality that was broken when it was added.
_LABELLING, _SLACK, _ARTIFICIAL, _CONSTRAINT, _VALUE = range(5)
# Big-M penalty on artificial variables. Multipliers are at most 1, so 2 drives them to zero.
_BIG_M = 2.0
# Pivoting that has brought the gap below this usually ends sooner than the interior point method would.
_PROMISING = 0.02
# After this many steps, a looser tolerance is accepted. Batches of a few dozen rows end long before.
_PATIENCE = 2000
# The weight of the best adversary so far in the blend that the predictor replies to.
_REPLY_DAMPING = 0.9


class SortedGame(NamedTuple):
    """Predicting k rows, ``tp`` of them in ``truth``, clears constraint c by ``rates[c, k] * tp + slacks[c, k]``."""

    scores: Floats
    slopes: Floats
    offsets: Floats
    truth: Floats
    rates: Floats
    slacks: Floats


class Adversary(NamedTuple):
    """``size_proba[l]`` is the probability of l positives, and ``joint[l, i]`` that of l with row i among them.

    ``joint[l]`` is undefined where ``size_proba[l]`` is 0. ``prices`` are the multipliers of the constraints.
    """

    size_proba: Floats
    joint: Floats
    prices: Floats


class Certificate(NamedTuple):
    """The best lower and upper bound on the value so far, and the strategies that prove them."""

    bounds: Floats
    adversary: Adversary  # its joint is defined everywhere
    predictor: Floats  # each row's probability of a positive prediction


class Basis(NamedTuple):
    """The program's state, in arrays with room for more rows. A variable is known by its kind and its index."""

    inverse: Floats  # [lp_row, position]: the transposed inverse of the basis matrix
    # For each position in the basis:
    values: Floats
    kinds: Ints
    indices: Ints  # the size of a labelling, the row of a slack, or the number of a constraint
    labellings: Floats
    # For each row of the program:
    multipliers: Floats
    slack_positions: Ints  # -1 if its slack is not in the basis
    predictions: Floats
    sizes: Ints  # of its prediction
    constraint_slacks: Floats  # [constraint, lp_row]: by how much its prediction clears the constraint


class _Pricing(NamedTuple):
    """The state of the search for an entering labelling. Few sizes are ever in play, so only those are priced."""

    in_play: Floats  # for each size, 1 or 0
    centre: Floats  # the multipliers with the best upper bound so far
    entering: Floats  # the best labelling found
    # Work arrays:
    blend: Floats
    chosen: Floats
    work: Floats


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
def _copy(target: Floats, source: Floats, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@vector_kernel
def _select_top(values: Floats, count: int, work: Floats, chosen: Floats) -> float:
    """Mark the ``count`` largest values in ``chosen``, earlier ones first among ties, and return their sum."""
    n = len(values)
    cutoff = math.inf
    if count > 0:
        # Quickselect without branches: keep the side of a pivot that holds the wanted rank.
        _copy(work, values, n)
        size, rank = n, count - 1
        while True:
            cutoff = work[rank]
            above, equal = 0, 0
            for i in range(size):
                above += work[i] > cutoff
                equal += work[i] == cutoff
            if above <= rank < above + equal or equal == 0:
                break
            sign = 1.0 if rank < above else -1.0
            kept = 0
            for i in range(size):
                work[kept] = work[i]
                kept += sign * work[i] > sign * cutoff
            size = kept
            rank = rank if rank < above else rank - above - equal
    total = 0.0
    missing = count
    for i in range(n):
        chosen[i] = values[i] > cutoff
        total += chosen[i] * values[i]
        missing -= values[i] > cutoff
    for i in range(n):
        if missing == 0:
            break
        if values[i] == cutoff:
            chosen[i] = 1.0
            total += cutoff
            missing -= 1
    return total


@vector_kernel
def _best_labelling(
    game: SortedGame, basis: Basis, m: int, p: Floats, size: int, work: Floats, chosen: Floats
) -> float:
    """Find the adversary's best labelling of one size against the multipliers p, and return its payoff."""
    n = len(game.scores)
    slopes = game.slopes[size]
    offsets = game.offsets[size]
    gains = work[0]
    tail = 0.0
    constant = p[1] * offsets[0]
    for k in range(n, 0, -1):
        tail += p[1 + k] * slopes[k]
        constant += p[1 + k] * offsets[k]
        gains[k - 1] = game.scores[k - 1] - tail
    for lp_row in range(n + 2, m):
        if p[lp_row] != 0:
            _add(gains, -p[lp_row] * slopes[basis.sizes[lp_row]], basis.predictions[lp_row], n)
            constant += p[lp_row] * offsets[basis.sizes[lp_row]]
    return _select_top(gains, size, work[1], chosen) - constant


@vector_kernel
def _entry(game: SortedGame, basis: Basis, lp_row: int, kind: int, index: int, labelling: Floats) -> float:
    """Return a variable's coefficient in a row of the program other than the first."""
    if kind == _LABELLING:
        k = basis.sizes[lp_row]
        caught = _dot(basis.predictions[lp_row], labelling)
        return game.slopes[index, k] * caught + game.offsets[index, k] - _dot(game.scores, labelling)
    if kind == _CONSTRAINT:
        return basis.constraint_slacks[index, lp_row]
    return 1.0 if kind == _VALUE else 0.0


@vector_kernel
def _express_column(
    game: SortedGame, basis: Basis, m: int, kind: int, index: int, labelling: Floats, direction: Floats
) -> None:
    """Set ``direction`` to a variable's column, expressed in the basis."""
    n = len(game.scores)
    for position in range(m):
        direction[position] = 0.0
    if kind == _SLACK:
        _add(direction, 1.0, basis.inverse[index], m)
        return
    total_score = _dot(game.scores, labelling)
    caught = 0.0
    for lp_row in range(m):
        if lp_row == 0:
            entry = 1.0 if kind == _LABELLING else 0.0
        elif kind == _LABELLING:
            k = basis.sizes[lp_row]
            if lp_row > n + 1:
                caught = _dot(basis.predictions[lp_row], labelling)
            elif k > 0:
                caught += labelling[k - 1]
            entry = game.slopes[index, k] * caught + game.offsets[index, k] - total_score
        else:
            entry = _entry(game, basis, lp_row, kind, index, labelling)
        if basis.slack_positions[lp_row] >= 0:
            direction[basis.slack_positions[lp_row]] += entry
        else:
            _add(direction, entry, basis.inverse[lp_row], m)


@vector_kernel
def _pivot(basis: Basis, m: int, position: int, kind: int, index: int, labelling: Floats, direction: Floats) -> None:
    """Bring a variable, whose column in the basis is ``direction``, in at a position, and update the inverse."""
    if basis.kinds[position] == _SLACK:
        basis.slack_positions[basis.indices[position]] = -1
    scale = 1 / direction[position]
    for lp_row in range(m):
        if basis.slack_positions[lp_row] < 0:
            factor = basis.inverse[lp_row, position] * scale
            _add(basis.inverse[lp_row], -factor, direction, m)
            basis.inverse[lp_row, position] = factor
    step = basis.values[position] * scale
    _add(basis.values, -step, direction, m)
    basis.values[position] = step
    basis.kinds[position], basis.indices[position] = kind, index
    if kind == _LABELLING:
        _copy(basis.labellings[position], labelling, len(labelling))
    elif kind == _SLACK:
        _make_slack(basis, m, index, position)


@vector_kernel
def _make_slack(basis: Basis, m: int, lp_row: int, position: int) -> None:
    """Record that a row's slack stands at a position in the basis."""
    for other in range(m):
        basis.inverse[lp_row, other] = 0.0
    basis.inverse[lp_row, position] = 1.0
    basis.slack_positions[lp_row] = position
    basis.kinds[position], basis.indices[position] = _SLACK, lp_row


@vector_kernel
def _update_multipliers(basis: Basis, m: int) -> bool:
    """Compute the multipliers, and return whether an artificial variable is still in the basis."""
    infeasible = False
    for lp_row in range(m):
        basis.multipliers[lp_row] = 0.0
    for position in range(m):
        if basis.kinds[position] in (_VALUE, _ARTIFICIAL):
            price = 1.0 if basis.kinds[position] == _VALUE else -_BIG_M
            infeasible = infeasible or price < 0
            for lp_row in range(m):
                if basis.slack_positions[lp_row] < 0:
                    basis.multipliers[lp_row] += price * basis.inverse[lp_row, position]
    return infeasible


@vector_kernel
def _describe_prediction(game: SortedGame, basis: Basis, lp_row: int) -> None:
    """Fill in the size of a row's prediction, and by how much it clears each constraint."""
    prediction = basis.predictions[lp_row]
    size = int(_dot(prediction, prediction) + 0.5)
    tp = _dot(prediction, game.truth)
    basis.sizes[lp_row] = size
    for c in range(len(game.slacks)):
        basis.constraint_slacks[c, lp_row] = game.rates[c, size] * tp + game.slacks[c, size]


@vector_kernel
def _add_prediction(game: SortedGame, basis: Basis, m: int, prediction: Floats, entries: Floats) -> None:
    """Add a prediction to the m on the list, with its slack or artificial variable at a new position in the basis."""
    _copy(basis.predictions[m], prediction, len(prediction))
    _describe_prediction(game, basis, m)
    _make_slack(basis, m + 1, m, m)
    for position in range(m):
        entries[position] = _entry(
            game, basis, m, basis.kinds[position], basis.indices[position], basis.labellings[position]
        )
    slack = -_dot(entries[:m], basis.values[:m])
    sign = 1.0 if slack >= 0 else -1.0
    for lp_row in range(m):
        tight = basis.slack_positions[lp_row] < 0
        basis.inverse[lp_row, m] = -sign * _dot(entries[:m], basis.inverse[lp_row, :m]) if tight else 0.0
    basis.values[m] = abs(slack)
    if slack < 0:
        basis.inverse[m, m] = -1.0
        basis.slack_positions[m] = -1
        basis.kinds[m] = _ARTIFICIAL


@vector_kernel
def _ratio_test(basis: Basis, m: int, direction: Floats) -> int:
    """Harris's ratio test (1973): return the position that empties first, by the largest pivot of near ties, or -1."""
    max_step, position = math.inf, -1
    for other in range(m):
        if direction[other] > 1e-9 and basis.kinds[other] != _VALUE:
            max_step = min(max_step, (max(basis.values[other], 0.0) + 1e-14) / direction[other])
    for other in range(m):
        near = direction[other] > 1e-9 and basis.values[other] <= max_step * direction[other]
        if near and basis.kinds[other] != _VALUE and (position < 0 or direction[other] > direction[position]):
            position = other
    return position


@vector_kernel
def _read_adversary(basis: Basis, m: int, adversary: Adversary) -> None:
    """Read the adversary's strategy, and the prices of the constraints, off the basis."""
    size_proba, joint, prices = adversary
    n = joint.shape[1]
    total = 0.0
    for size in range(n + 1):
        size_proba[size] = 0.0
    for c in range(len(prices)):
        prices[c] = 0.0
    for position in range(m):
        if basis.kinds[position] == _LABELLING:
            total += max(basis.values[position], 0.0)
            for i in range(n):
                joint[basis.indices[position], i] = 0.0
    for position in range(m):
        if basis.kinds[position] == _LABELLING and basis.values[position] > 0:
            size_proba[basis.indices[position]] += basis.values[position] / total
            _add(joint[basis.indices[position]], basis.values[position] / total, basis.labellings[position], n)
        elif basis.kinds[position] == _CONSTRAINT:
            prices[basis.indices[position]] = max(basis.values[position], 0.0)


@vector_kernel
def _argmax(values: Floats) -> int:
    best = 0
    for i in range(len(values)):
        if values[i] > values[best]:
            best = i
    return best


@vector_kernel
def lower_bound(
    game: SortedGame, adversary: Adversary, certificate: Certificate, gains: Floats, replies: Floats
) -> float:
    """Return what an adversary guarantees, and keep it in the certificate if it is the best so far.

    ``replies[k]`` becomes the predictor's best reply of size k, and ``gains[k]`` what that reply is worth to it.
    """
    size_proba, joint, prices = adversary
    n = len(game.scores)
    values, work = np.empty(n), np.empty(n)
    total_score = 0.0
    for size in range(n + 1):
        if size_proba[size] > 0:
            total_score += _dot(game.scores, joint[size])
    for k in range(n + 1):
        constant = -total_score
        for i in range(n):
            values[i] = 0.0
        for size in range(n + 1):
            if size_proba[size] > 0:
                _add(values, game.slopes[size, k], joint[size], n)
                constant += game.offsets[size, k] * size_proba[size]
        for c in range(len(prices)):
            _add(values, prices[c] * game.rates[c, k], game.truth, n)
            constant += prices[c] * game.slacks[c, k]
        gains[k] = constant + _select_top(values, k, work, replies[k])
    lower = -gains[_argmax(gains)]
    if lower > certificate.bounds[0]:
        certificate.bounds[0] = lower
        best = certificate.adversary
        _copy(best.prices, prices, len(prices))
        for size in range(n + 1):
            if size_proba[size] > 0 or best.size_proba[size] > 0:
                best.size_proba[size] = size_proba[size]
                for i in range(n):
                    best.joint[size, i] = joint[size, i] if size_proba[size] > 0 else 0.0
    return lower


@vector_kernel
def _initial_basis(game: SortedGame, capacity: int) -> tuple[Basis, int]:
    """List the top-k predictions, and the truth if there are constraints to meet; begin from one labelling."""
    n = len(game.scores)
    basis = Basis(
        inverse=np.empty((capacity, capacity)),
        values=np.zeros(capacity),
        kinds=np.empty(capacity, np.intp),
        indices=np.empty(capacity, np.intp),
        labellings=np.empty((capacity, n)),
        multipliers=np.zeros(capacity),
        slack_positions=np.empty(capacity, np.intp),
        predictions=np.empty((capacity, n)),
        sizes=np.empty(capacity, np.intp),
        constraint_slacks=np.zeros((len(game.rates), capacity)),
    )
    m = n + 2 + (len(game.rates) > 0)
    for lp_row in range(m):
        for i in range(n):
            basis.predictions[lp_row, i] = i < lp_row - 1 if lp_row < n + 2 else game.truth[i]
        _describe_prediction(game, basis, lp_row)
        _make_slack(basis, m, lp_row, lp_row)
        # A tiny, uneven perturbation keeps degeneracy from stalling the pivots. The certificate never sees it.
        basis.values[lp_row] = 1e-12 * (lp_row * 0.6180339887 % 1) if lp_row else 1.0
    size = 0
    while size < n and game.scores[size] > 0:
        size += 1
    labelling = basis.predictions[1 + size]
    direction = np.empty(m)
    # The labelling of the positive scores enters first, and then t, in place of the least slack.
    position, kind = 0, _LABELLING
    for _ in range(2):
        _express_column(game, basis, m, kind, size, labelling, direction)
        _pivot(basis, m, position, kind, size, labelling, direction)
        position, kind = 1, _VALUE
        for other in range(1, m):
            if basis.values[other] < basis.values[position]:
                position = other
    return basis, m


@vector_kernel
def _most_violated(basis: Basis, m: int) -> tuple[int, int]:
    """Return the slack or constraint of most negative reduced cost; kind -1 if the multipliers are feasible."""
    kind, index = -1, 0
    violation = 1e-11
    p = basis.multipliers
    for lp_row in range(1, m):
        if -p[lp_row] > violation:
            kind, index, violation = _SLACK, lp_row, -p[lp_row]
    for c in range(len(basis.constraint_slacks)):
        if -_dot(basis.constraint_slacks[c, 1:m], p[1:m]) > violation:
            kind, index, violation = _CONSTRAINT, c, -_dot(basis.constraint_slacks[c, 1:m], p[1:m])
    return kind, index


@vector_kernel
def _price(
    game: SortedGame, basis: Basis, m: int, pricing: _Pricing, damping: float, upper: float
) -> tuple[int, float]:
    """Find the best labelling of the sizes in play. Return its size, or -1 if it should not enter, and the new bound.

    Prices are the multipliers moved towards the centre, which damps the swings of column generation (Wentges's
    smoothing, 1997). ``upper`` is the best payoff against the centre.
    """
    in_play, centre, entering, blend, chosen, work = pricing
    p = basis.multipliers
    for lp_row in range(m):
        blend[lp_row] = damping * centre[lp_row] + (1 - damping) * p[lp_row]
    best, best_size = -math.inf, -1
    for size in range(len(in_play)):
        payoff = _best_labelling(game, basis, m, blend, size, work, chosen) if in_play[size] else -math.inf
        if payoff > best:
            best, best_size = payoff, size
            _copy(entering, chosen, len(chosen))
    if best < upper:
        _copy(centre, blend, m)
    # Short of this payoff, the labelling may not improve the basis, but the centre has moved.
    promised = p[0] + damping * (upper - p[0])
    return (best_size if best > max(promised - 1e-13, p[0] + 1e-12) else -1), min(best, upper)


@vector_kernel
def _upper_bound(game: SortedGame, basis: Basis, m: int, pricing: _Pricing, certificate: Certificate) -> float:
    """Return the best payoff of any size against the centre, and keep it in the certificate if it is the least so far.

    The sizes in play become those whose payoff peaks above the basis's value.
    """
    n = len(game.scores)
    payoffs = np.empty(n + 1)
    for size in range(n + 1):
        payoffs[size] = _best_labelling(game, basis, m, pricing.centre, size, pricing.work, pricing.chosen)
    for size in range(n + 1):
        peak = payoffs[size] >= max(payoffs[max(size - 1, 0)], payoffs[min(size + 1, n)])
        pricing.in_play[size] = peak and payoffs[size] > basis.multipliers[0]
    upper = payoffs[_argmax(payoffs)]
    if upper < certificate.bounds[1]:
        certificate.bounds[1] = upper
        for i in range(n):
            certificate.predictor[i] = 0.0
        for lp_row in range(1, m):
            _add(certificate.predictor, pricing.centre[lp_row], basis.predictions[lp_row], n)
    return upper


@vector_kernel
def _best_guess(game: SortedGame, adversary: Adversary) -> None:
    """Make an empty adversary the best one that draws its positives at random. Where scores tie, that is optimal."""
    n = len(game.scores)
    total_score = game.scores.sum()
    values = np.empty(n + 1)
    for size in range(n + 1):
        conceded = -math.inf
        for k in range(n + 1):
            conceded = max(conceded, game.slopes[size, k] * (k * size / n) + game.offsets[size, k])
        values[size] = total_score * size / n - conceded
    size = _argmax(values)
    adversary.size_proba[size] = 1.0
    for i in range(n):
        adversary.joint[size, i] = size / n


@vector_kernel
def _separate(
    game: SortedGame, adversary: Adversary, certificate: Certificate, least_gain: float, gains: Floats, replies: Floats
) -> None:
    """Find replies that gain more than ``least_gain`` against the adversary of the basis, and improve the lower bound.

    That adversary is a vertex, which is easy to exploit in ways that teach little. So the predictor replies to a
    blend of it and the best adversary so far: in-out separation (Ben-Ameur and Neto, 2007). If no reply does well,
    the blend is the new best, and it is tried again. ``gains`` become lower bounds on the gains against the vertex.
    """
    n = len(game.scores)
    best = certificate.adversary
    blend = Adversary(np.empty(n + 1), np.empty((n + 1, n)), np.empty(len(best.prices)))
    for _ in range(8):
        lower = certificate.bounds[0]
        for c in range(len(best.prices)):
            blend.prices[c] = _REPLY_DAMPING * best.prices[c] + (1 - _REPLY_DAMPING) * adversary.prices[c]
        for size in range(n + 1):
            proba = adversary.size_proba[size]
            blend.size_proba[size] = _REPLY_DAMPING * best.size_proba[size] + (1 - _REPLY_DAMPING) * proba
            if blend.size_proba[size] > 0:
                for i in range(n):
                    blend.joint[size, i] = _REPLY_DAMPING * best.joint[size, i]
            if proba > 0:
                _add(blend.joint[size], 1 - _REPLY_DAMPING, adversary.joint[size], n)
        lower_bound(game, blend, certificate, gains, replies)
        for k in range(n + 1):
            gains[k] = (gains[k] + _REPLY_DAMPING * lower) / (1 - _REPLY_DAMPING)
        if gains[_argmax(gains)] > least_gain:
            return


@vector_kernel
def simplex(
    game: SortedGame, tol: float, loose_tol: float, n_pivots: int, n_replies: int, certificate: Certificate, stop: Array
) -> None:
    """Improve the certificate to a gap of ``tol``, for as long as each run of ``n_pivots`` makes good progress.

    It pivots until the listed predictions and the sizes in play are solved to ``inner_tol``. Then it prices every
    size, and lists the predictor's best replies, of which there is room for ``n_replies``. If that goes on for
    long, a gap of ``loose_tol`` will do.
    """
    n = len(game.scores)
    capacity = n + 3 + n_replies
    basis, m = _initial_basis(game, capacity)
    p = basis.multipliers  # p[0] is the value of the basis
    pricing = _Pricing(
        np.zeros(n + 1), np.zeros(capacity), np.zeros(n), np.zeros(capacity), np.zeros(n), np.empty((2, n))
    )
    direction = np.empty(capacity)
    adversary = Adversary(np.zeros(n + 1), np.empty((n + 1, n)), np.zeros(len(game.rates)))
    gains, replies = np.empty(n + 1), np.empty((n + 1, n))
    _best_guess(game, adversary)
    lower_bound(game, adversary, certificate, gains, replies)
    upper = inner_tol = math.inf
    promising = first_promising = max(_PROMISING, 20 * loose_tol)
    pivots = 0
    for step in range(12 * n_pivots):
        gap = certificate.bounds[1] - certificate.bounds[0]
        if stop[0] or gap <= (tol if step < _PATIENCE else loose_tol):
            return
        if step and step % n_pivots == 0:
            if gap > promising:
                return
            promising = max(0.7 * gap, 0.15 * first_promising)

        infeasible = _update_multipliers(basis, m)
        kind, index = _most_violated(basis, m)
        damping = 0.8 if pivots > n and not infeasible else 0.0
        while kind < 0 and (upper - p[0] > inner_tol or infeasible):
            index, upper = _price(game, basis, m, pricing, damping, upper)
            if index >= 0:
                kind = _LABELLING
            elif damping == 0:
                break
        if kind >= 0:
            _express_column(game, basis, m, kind, index, pricing.entering, direction)
            position = _ratio_test(basis, m, direction)
            if position < 0:
                return
            _pivot(basis, m, position, kind, index, pricing.entering, direction)
            pivots += 1
            continue

        if upper == math.inf or infeasible:
            _copy(pricing.centre, p, m)
        upper = _upper_bound(game, basis, m, pricing, certificate)
        _read_adversary(basis, m, adversary)
        for size in range(n + 1):
            if adversary.size_proba[size] > 0:
                pricing.in_play[size] = 1.0
        if upper - p[0] > 2 * inner_tol:
            continue
        lower_bound(game, adversary, certificate, gains, replies)
        inner_tol = max(0.1 * (upper - certificate.bounds[0]), 0.25 * tol)
        if p[0] + gains[_argmax(gains)] > inner_tol:
            _separate(game, adversary, certificate, inner_tol - p[0], gains, replies)
        for _ in range(3):
            k = _argmax(gains)
            if p[0] + gains[k] <= inner_tol:
                break
            if m == capacity:
                return
            _add_prediction(game, basis, m, replies[k], direction)
            gains[k] = -math.inf
            m += 1
