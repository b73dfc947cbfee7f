"""Kernels for games with a cost for each row.

Row i plays ``max_q min_p  w_i p'Lq + f_i . q + T entropy(q)``, with ``L[action, class] >= 0`` and ``w_i >= 0``.
Those that take ``tables`` take one L for all rows, or one for each.
Every kernel fills in ``value``, ``adversary`` and ``predictor``, the last two starting as zeros. The iterative ones
fill in ``gap`` as well. Each takes its row's largest score out first, so huge scores cost no accuracy.
"""

import math

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.games._jit import exp, kernel


@kernel
def _argmax(values: Floats) -> int:
    best = 0
    for j in range(1, len(values)):
        if values[j] > values[best]:
            best = j
    return best


@kernel
def _exponentiate(rows: Floats, temperature: float) -> None:
    """Replace entries of at most 0 by ``exp(entry / T)``, in one sweep so that it runs on vector instructions."""
    entries, coldness = rows.reshape(-1), 1 / max(temperature, 1e-300)
    for j in range(len(entries)):
        entries[j] = exp(entries[j] * coldness)


@kernel
def zero_one_rows(
    scores: Floats, weights: Floats, temperature: float, value: Floats, adversary: Floats, predictor: Floats
) -> None:
    """The predictor spends its weight on lowering the top scores to one level; the adversary sees what is left."""
    n_samples, n_classes = scores.shape
    for i in range(n_samples):
        top, weight = scores[i, 0], weights[i]
        for j in range(n_classes):
            top = max(top, scores[i, j])
        level, size = -weight, n_classes + 1
        while size > 1:
            total, count = 0.0, 0
            for j in range(n_classes):
                inside = scores[i, j] - top >= level
                total += max(scores[i, j] - top, level) * inside
                count += inside
            if count >= size:
                break
            level, size = max(level, (total - weight) / count), count
        share = 1 / weight
        for j in range(n_classes):
            above = scores[i, j] - top - level
            predictor[i, j] = max(above, 0.0) * share if weight > 0 else (above >= 0) / size
            adversary[i, j] = min(above, 0.0)
        value[i] = top + (weight + level)
    _exponentiate(adversary, temperature)
    for i in range(n_samples):
        mass = 0.0
        for j in range(n_classes):
            mass += adversary[i, j]
        value[i], share = value[i] + temperature * math.log(mass), 1 / mass
        for j in range(n_classes):
            adversary[i, j] *= share


@kernel
def abstain_rows(
    price: float, scores: Floats, weights: Floats, value: Floats, adversary: Floats, predictor: Floats
) -> None:
    """Unsmoothed abstention at a price of at most one half: only the two largest scores matter."""
    n_samples, n_classes = scores.shape
    for i in range(n_samples):
        best = _argmax(scores[i])
        second = 1 if best == 0 else 0
        for j in range(n_classes):
            if j != best and scores[i, j] > scores[i, second]:
                second = j
        lead = scores[i, best] - scores[i, second]
        answer = 1.0 if lead >= weights[i] else lead / weights[i]
        adversary[i, second] = price if answer < 1 else 0.0
        adversary[i, best] = 1 - adversary[i, second]
        predictor[i, best], predictor[i, n_classes] = answer, 1 - answer
        value[i] = scores[i, best] + weights[i] * price * (1 - answer)


@kernel
def absolute_rows(
    positions: Floats, scores: Floats, weights: Floats, value: Floats, adversary: Floats, predictor: Floats
) -> None:
    """Unsmoothed absolute error: the adversary splits between two levels, and the predictor aims between them."""
    n_samples, n_classes = scores.shape
    for i in range(n_samples):
        low = high = _argmax(scores[i])
        top, origin = scores[i, low], positions[low]
        down = up = 0.0
        for j in range(n_classes):
            score, distance = scores[i, j] - top, weights[i] * (positions[j] - origin)
            if score - distance > down:
                low, down = j, score - distance
            if score + distance > up:
                high, up = j, score + distance
        value[i] = top + (down + up) / 2
        adversary[i, low] += 0.5
        adversary[i, high] += 0.5
        if low == high:
            predictor[i, low] = 1.0
            continue
        aim = origin + (up - down) / (2 * weights[i])
        while low + 1 < high and positions[low + 1] <= aim:
            low += 1
        share = min(1.0, max(0.0, (aim - positions[low]) / (positions[low + 1] - positions[low])))
        predictor[i, low], predictor[i, low + 1] = 1 - share, share


@kernel
def smooth_absolute_rows(
    positions: Floats,
    scores: Floats,
    weight: float,
    temperature: float,
    value: Floats,
    adversary: Floats,
    predictor: Floats,
) -> None:
    """Smoothed absolute error with one exponential for each class. ``exp(weight * distance / T)`` must not overflow.

    Seen from level j, ``left[j]`` is the adversary's unnormalised mass below it and ``right[j]`` that above it. The
    predictor sits at the median: on a level, or between two where the masses on its two sides balance.
    """
    n_samples, k = scores.shape
    growth, steps, left, right = np.ones(k + 1), np.zeros(k), np.zeros(k), np.zeros(k)
    for j in range(1, k):
        steps[j] = weight * (positions[j] - positions[j - 1]) / temperature
        growth[j] = math.exp(steps[j])
    for i in range(n_samples):
        top = scores[i, 0]
        for j in range(k):
            top = max(top, scores[i, j])
        for j in range(k):
            adversary[i, j] = scores[i, j] - top
        value[i] = top
    _exponentiate(adversary, temperature)
    for i in range(n_samples):
        below = above = 0.0
        for j in range(1, k):
            left[j] = below = (below + adversary[i, j - 1]) * growth[j]
            right[k - 1 - j] = above = (above + adversary[i, k - j]) * growth[k - j]
        level = 0
        for j in range(k - 1):
            level += left[j] + adversary[i, j] < right[j]
        # The predictor lies below this level by a distance that multiplies the masses above it by `lift`.
        above = right[level] + adversary[i, level]
        lift = math.sqrt(max(left[level] / above, 1.0))
        mass = left[level] / lift + above * lift
        share = min(1.0, math.log(lift) / steps[level]) if lift > 1 else 0.0
        predictor[i, max(level - 1, 0)] = share
        predictor[i, level] = 1 - share
        factor = lift / mass
        for j in range(level, k):
            adversary[i, j] *= factor
            factor *= growth[j + 1]
        factor = 1 / (lift * mass)
        for j in range(level - 1, -1, -1):
            factor *= growth[j + 1]
            adversary[i, j] *= factor
        value[i] += temperature * math.log(mass)


@kernel
def subtract_truth(scores: Floats, labels: Ints, value: Floats, adversary: Floats) -> None:
    """Turn each row's value into its loss, and its adversary into the loss's gradient."""
    for i in range(len(labels)):
        value[i] = max(value[i] - scores[i, labels[i]], 0.0)
        adversary[i, labels[i]] -= 1


@kernel
def _pivot(tableau: Floats, n_rows: int, n_columns: int, row: int, column: int) -> None:
    inverse = 1 / tableau[row, column]
    tableau[row, column] = 1.0
    for c in range(n_columns + 1):
        tableau[row, c] *= inverse
    for r in range(n_rows + 1):
        factor = tableau[r, column]
        if r != row and factor != 0:
            tableau[r, column] = 0.0
            for c in range(n_columns + 1):
                tableau[r, c] -= factor * tableau[row, c]


@kernel
def _simplex(
    costs: Floats, span: float, f: Floats, weight: float, q: Floats, p: Floats, tableau: Floats, names: Ints
) -> None:
    """Solve one unsmoothed game, whose largest score is 0, as ``max sum(x)`` subject to ``payoff' x <= 1``."""
    n_actions, n_classes = costs.shape
    # names[:n_actions] are the variables outside the basis and the rest those in it; class j's slack is n_actions + j.
    n_rows = 0
    for j in range(n_classes):
        if f[j] == 0 or f[j] > -weight * span:  # any lower score loses to the top one whatever the action
            shift = 2 + (f[j] / (weight * span) if f[j] < 0 else 0.0)
            for a in range(n_actions):
                tableau[n_rows, a] = costs[a, j] / span + shift
            tableau[n_rows, n_actions] = 1.0
            names[n_actions + n_rows] = n_actions + j
            n_rows += 1
    for a in range(n_actions):
        tableau[n_rows, a], names[a] = -1.0, a
    tableau[n_rows, n_actions] = 0.0
    patience = 5 * (n_rows + n_actions)
    for step in range(50 * patience):
        bland = step > patience  # Bland's rule is slow but cannot cycle
        column = row = -1
        for a in range(n_actions):
            if tableau[n_rows, a] < -1e-14 and (
                column < 0 or (names[a] < names[column] if bland else tableau[n_rows, a] < tableau[n_rows, column])
            ):
                column = a
        if column < 0:
            break
        # Among rows that all but tie for the least ratio, a large pivot keeps rounding small.
        reach = math.inf
        for r in range(n_rows):
            if tableau[r, column] > 1e-13:
                reach = min(reach, (max(tableau[r, n_actions], 0.0) + 1e-15) / tableau[r, column])
        for r in range(n_rows):
            entry = tableau[r, column]
            tied = entry > 1e-13 and tableau[r, n_actions] <= reach * entry
            if tied and (
                row < 0 or (names[n_actions + r] < names[n_actions + row] if bland else entry > tableau[row, column])
            ):
                row = r
        if row < 0:
            break
        _pivot(tableau, n_rows, n_actions, row, column)
        names[column], names[n_actions + row] = names[n_actions + row], names[column]
    for r in range(n_rows):
        if names[n_actions + r] < n_actions:
            p[names[n_actions + r]] = max(tableau[r, n_actions], 0.0)
    for a in range(n_actions):
        if names[a] >= n_actions:
            q[names[a] - n_actions] = max(tableau[n_rows, a], 0.0)
    _normalise(p)
    _normalise(q)


@kernel
def _normalise(values: Floats) -> float:
    total = 0.0
    for j in range(len(values)):
        total += values[j]
    for j in range(len(values)):
        values[j] /= total
    return total


@kernel
def _payoffs(costs: Floats, f: Floats, weight: float, p: Floats, x: Floats) -> None:
    """Set ``x = f + weight L'p``: what each class would earn the adversary."""
    for j in range(len(f)):
        x[j] = f[j]
    for a in range(len(p)):
        if p[a] > 0:
            for j in range(len(f)):
                x[j] += weight * p[a] * costs[a, j]


@kernel
def _risks(costs: Floats, q: Floats, risk: Floats) -> int:
    """Set ``risk = Lq`` and return the cheapest action."""
    cheapest = 0
    for a in range(len(risk)):
        total = 0.0
        for j in range(len(q)):
            total += costs[a, j] * q[j]
        risk[a] = total
        if total < risk[cheapest]:
            cheapest = a
    return cheapest


@kernel
def _centre(scores: Floats, f: Floats) -> float:
    top = scores[_argmax(scores)]
    for j in range(len(f)):
        f[j] = max(scores[j] - top, -1e300)
    return top


@kernel
def simplex_rows(
    tables: Floats, scores: Floats, weights: Floats, value: Floats, adversary: Floats, predictor: Floats, gap: Floats
) -> None:
    """Unsmoothed games of any cost matrix."""
    n_tables, n_actions, n_classes = tables.shape
    span = max(tables.max(), 1e-300)
    tableau, names = np.empty((n_classes + 1, n_actions + 1)), np.empty(n_actions + n_classes, np.intp)
    f, x, risk = np.empty(n_classes), np.empty(n_classes), np.empty(n_actions)
    for i in range(len(scores)):
        costs, top, q = tables[min(i, n_tables - 1)], _centre(scores[i], f), adversary[i]
        _simplex(costs, span, f, weights[i], q, predictor[i], tableau, names)
        _payoffs(costs, f, weights[i], predictor[i], x)
        upper, lower = x[_argmax(x)], weights[i] * risk[_risks(costs, q, risk)]
        for j in range(n_classes):
            lower += f[j] * q[j]
        value[i], gap[i] = top + upper, max(upper - lower, 0.0)


@kernel
def _softmax(x: Floats, temperature: float, q: Floats) -> float:
    """Set ``q = softmax(x / T)`` and return ``T logsumexp(x / T)``."""
    top = x[_argmax(x)]
    for j in range(len(x)):
        q[j] = math.exp((x[j] - top) / temperature)
    return top + temperature * math.log(_normalise(q))


@kernel
def _line_search(x: Floats, direction: Floats, temperature: float, reach: float, step: float) -> float:
    """Return the step in [0, reach] that minimises ``logsumexp((x + step direction) / T)``, from a first guess.

    The slope is a sum of rising terms less a sum of falling ones. The log of their ratio is nearly linear in the
    step, at any temperature, so Newton's method on it needs only a few rounds.
    """
    low, high, tried_reach = 0.0, reach, False
    for _ in range(60):
        top_up = top_down = -math.inf
        for j in range(len(x)):
            if direction[j] > 0:
                top_up = max(top_up, x[j] + step * direction[j])
            elif direction[j] < 0:
                top_down = max(top_down, x[j] + step * direction[j])
        if top_up == -math.inf or top_down == -math.inf:
            return reach if top_up == -math.inf else 0.0
        up = down = bend_up = bend_down = 0.0
        for j in range(len(x)):
            d = direction[j]
            if d > 0:
                term = d * math.exp((x[j] + step * d - top_up) / temperature)
                up, bend_up = up + term, bend_up + term * d
            elif d < 0:
                term = -d * math.exp((x[j] + step * d - top_down) / temperature)
                down, bend_down = down + term, bend_down - term * d
        excess = top_up - top_down + temperature * math.log(up / down)
        tried_reach = tried_reach or step == reach
        if excess > 0:
            high = step
        else:
            low = step
        guess = step - excess / (bend_up / up + bend_down / down)
        if abs(excess) <= 1e-7 * temperature or high - low <= 1e-16 * high:
            return min(high, max(low, guess))
        if guess >= reach and not tried_reach:
            step = reach
        else:
            step = guess if low < guess < high else (low + high) / 2
    return step


@kernel
def _regret(costs: Floats, q: Floats, p: Floats, risk: Floats) -> tuple[int, float]:
    """Return the cheapest action under q, and how much more p pays: the gap, when q is the best reply to p."""
    cheapest, regret = _risks(costs, q, risk), 0.0
    for a in range(len(p)):
        regret += p[a] * (risk[a] - risk[cheapest])
    return cheapest, regret


@kernel
def _rise(costs: Floats, action: int, q: Floats) -> float:
    """Return how much more the next action costs than this one, under q."""
    total = 0.0
    for j in range(len(q)):
        total += (costs[action + 1, j] - costs[action, j]) * q[j]
    return total


@kernel
def line_rows(
    tables: Floats,
    scores: Floats,
    weights: Floats,
    temperature: float,
    value: Floats,
    adversary: Floats,
    predictor: Floats,
    gap: Floats,
) -> None:
    """Smoothed games whose costs are convex along a line of actions: the predictor mixes two neighbours at most."""
    n_tables, n_actions, n_classes = tables.shape
    f, x, direction = np.empty(n_classes), np.empty(n_classes), np.empty(n_classes)
    for i in range(len(scores)):
        top, weight, q = _centre(scores[i], f), weights[i], adversary[i]
        costs, low, high = tables[min(i, n_tables - 1)], 0, n_actions - 1
        action = _argmax(f) * n_actions // n_classes
        while True:
            for j in range(n_classes):
                x[j] = f[j] + weight * costs[action, j]
            upper = _softmax(x, temperature, q)
            pull = action  # the cheapest action under q, which bounds the answer from the other side
            while pull + 1 < n_actions and _rise(costs, pull, q) < 0:
                pull += 1
            while pull <= action and pull > 0 and _rise(costs, pull - 1, q) > 0:
                pull -= 1
            if pull == action:
                predictor[i, action] = 1.0
                break
            # Actions low..high are still untried as pure strategies.
            if pull > action:
                low, high = action + 1, min(high, pull)
            else:
                low, high = max(low, pull), action - 1
            if low <= high:
                action = (low + high + (pull < action)) // 2
                continue
            left = action if pull > action else action - 1
            for j in range(n_classes):
                x[j] = f[j] + weight * costs[left, j]
                direction[j] = weight * (costs[left + 1, j] - costs[left, j])
            share = _line_search(x, direction, temperature, 1.0, 0.5)
            predictor[i, left], predictor[i, left + 1] = 1 - share, share
            for j in range(n_classes):
                x[j] += share * direction[j]
            upper = _softmax(x, temperature, q)
            gap[i] = weight * _regret(costs, q, predictor[i], np.empty(n_actions))[1]
            break
        value[i] = top + upper


@kernel
def _newton_move(
    costs: Floats, q: Floats, risk: Floats, members: Ints, size: int, matrix: Floats, move: Floats
) -> None:
    """Set ``move[:size]`` to Newton's direction for the weights of the member actions, which keep their sum."""
    base = members[0]
    for r in range(1, size):
        a = members[r]
        for c in range(1, r + 1):
            b, total = members[c], 0.0
            for j in range(len(q)):
                total += (
                    q[j]
                    * (costs[a, j] - costs[base, j] - (risk[a] - risk[base]))
                    * (costs[b, j] - costs[base, j] - (risk[b] - risk[base]))
                )
            matrix[r, c] = total
        move[r] = risk[base] - risk[a]
    # Cholesky, with floored pivots: along a flat direction the move is long and ends at the simplex's edge.
    for r in range(1, size):
        floor = 1e-13 * matrix[r, r] + 1e-30
        for c in range(1, r + 1):
            total = matrix[r, c]
            for t in range(1, c):
                total -= matrix[r, t] * matrix[c, t]
            matrix[r, c] = total / matrix[c, c] if c < r else math.sqrt(max(total, floor))
        for c in range(1, r):
            move[r] -= matrix[r, c] * move[c]
        move[r] /= matrix[r, r]
    move[0] = 0.0
    for r in range(size - 1, 0, -1):
        for c in range(r + 1, size):
            move[r] -= matrix[c, r] * move[c]
        move[r] /= matrix[r, r]
        move[0] -= move[r]


@kernel
def newton_rows(
    tables: Floats,
    scores: Floats,
    weights: Floats,
    temperature: float,
    value: Floats,
    adversary: Floats,
    predictor: Floats,
    gap: Floats,
) -> None:
    """Smoothed games of any cost matrix, by an active-set Newton method that starts from the given predictor."""
    n_tables, n_actions, n_classes = tables.shape
    span = tables.max()
    f, x, direction = np.empty(n_classes), np.empty(n_classes), np.empty(n_classes)
    risk, move, members = np.empty(n_actions), np.empty(n_actions), np.empty(n_actions, np.intp)
    matrix = np.empty((n_actions, n_actions))
    for i in range(len(scores)):
        top, weight, q, p = _centre(scores[i], f), weights[i], adversary[i], predictor[i]
        costs = tables[min(i, n_tables - 1)]
        if p[_argmax(p)] == 0:
            _softmax(f, temperature, q)
            p[_risks(costs, q, risk)] = 1.0
        tolerance = span * (1e-13 + 1e-15 * weight * span / temperature)
        rounds = 100 + 20 * n_actions
        for iteration in range(rounds + 1):
            _payoffs(costs, f, weight, p, x)
            value[i] = top + _softmax(x, temperature, q)
            cheapest, regret = _regret(costs, q, p, risk)
            gap[i] = weight * regret
            if regret <= tolerance or iteration == rounds:
                break
            members[0], size = _argmax(p), 1
            dearest = members[0]
            for a in range(n_actions):
                if p[a] > 0 and a != members[0]:
                    members[size], size = a, size + 1
                    if risk[a] > risk[dearest]:
                        dearest = a
            members[min(size, n_actions - 1)] = cheapest if p[cheapest] == 0 else members[min(size, n_actions - 1)]
            grown = size + (p[cheapest] == 0)
            _newton_move(costs, q, risk, members, grown, matrix, move)
            if grown > size and move[size] <= 0:
                _newton_move(costs, q, risk, members, size, matrix, move)
            else:
                size = grown
            if iteration % 8 == 7:
                # A plain exchange now and then makes progress certain, however Newton's matrix is conditioned.
                members[0], members[1], move[0], move[1], size = dearest, cheapest, -1.0, 1.0, 2
            reach, blocker = math.inf, -1
            for r in range(size):
                if move[r] < 0 and p[members[r]] < -move[r] * reach:
                    reach, blocker = p[members[r]] / -move[r], members[r]
            if blocker < 0:
                continue
            for j in range(n_classes):
                total = 0.0
                for r in range(1, size):
                    a = members[r]
                    total += move[r] * (costs[a, j] - costs[members[0], j])
                direction[j] = weight * total * reach
            step = _line_search(x, direction, temperature, 1.0, min(1.0, temperature / (weight * reach)))
            for r in range(size):
                p[members[r]] = max(p[members[r]] + step * reach * move[r], 0.0)
            if step == 1:
                p[blocker] = 0.0
            _normalise(p)


@kernel
def pinned_directions(tables: Floats, adversary: Floats, predictor: Floats, owners: Ints, vectors: Floats) -> int:
    """List the vectors v of each row for which ``T dq/df = diag(q) - sum(v v')``, and return their number.

    The adversary keeps its total mass, and keeps the predictor's actions equally dear. Those conditions, made
    orthonormal under q, are the directions in which it cannot move.
    """
    n_tables, n_actions, n_classes = tables.shape
    basis, count = np.empty((n_actions, n_classes)), 0
    for i in range(len(adversary)):
        costs, q, base, size = tables[min(i, n_tables - 1)], adversary[i], _argmax(predictor[i]), 1
        basis[0] = 1.0
        for a in range(n_actions):
            if a == base or predictor[i, a] == 0:
                continue
            before = after = 0.0
            for j in range(n_classes):
                basis[size, j] = costs[a, j] - costs[base, j]
                before += q[j] * basis[size, j] ** 2
            for r in range(size):
                overlap = 0.0
                for j in range(n_classes):
                    overlap += q[j] * basis[size, j] * basis[r, j]
                for j in range(n_classes):
                    basis[size, j] -= overlap * basis[r, j]
            for j in range(n_classes):
                after += q[j] * basis[size, j] ** 2
            if after > 1e-12 * before:
                for j in range(n_classes):
                    basis[size, j] /= math.sqrt(after)
                size += 1
        for r in range(size):
            owners[count] = i
            for j in range(n_classes):
                vectors[count, j] = q[j] * basis[r, j]
            count += 1
    return count
