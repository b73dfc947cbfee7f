"""Kernels for games with a cost for each row.

Row i plays ``max_q min_p  w_i p'Lq + f_i . q + T entropy(q)``, where f is its scores, ``L[action, class] >= 0`` the
costs, ``w_i >= 0`` its cost scale and T the temperature. ``tables`` holds one L for all rows, or one for each.
Every kernel fills in ``value``, ``adversary`` (q) and ``predictor`` (p), the last two starting as zeros. The iterative
ones fill in ``gap`` as well. Each subtracts its row's largest score first, so huge scores cost no accuracy.

The unsmoothed closed forms are those of Fathony and others, "Consistent Robust Adversarial Prediction for General
Multiclass Classification" (2018), https://arxiv.org/abs/1812.07526.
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
    entries = rows.reshape(-1)
    inverse_temperature = 1 / max(temperature, 1e-300)
    for j in range(len(entries)):
        entries[j] = exp(entries[j] * inverse_temperature)


@kernel
def zero_one_rows(
    scores: Floats, cost_scales: Floats, temperature: float, value: Floats, adversary: Floats, predictor: Floats
) -> None:
    """Zero-one cost. The predictor lowers the top scores to one level, and the adversary is a softmax of the result.

    The level solves ``sum(max(f - level, 0)) = w``, so p is the projection of ``f / w`` on the simplex. It is found by
    Michelot's algorithm (1986): average the scores at or above the level, until none drops out.
    """
    n_samples, n_classes = scores.shape
    for i in range(n_samples):
        top = scores[i, 0]
        cost_scale = cost_scales[i]
        for j in range(n_classes):
            top = max(top, scores[i, j])
        level, size = -cost_scale, n_classes + 1
        while size > 1:
            total, count = 0.0, 0
            for j in range(n_classes):
                inside = scores[i, j] - top >= level
                total += max(scores[i, j] - top, level) * inside
                count += inside
            if count >= size:
                break
            level, size = max(level, (total - cost_scale) / count), count
        inverse_scale = 1 / cost_scale
        for j in range(n_classes):
            above = scores[i, j] - top - level
            predictor[i, j] = max(above, 0.0) * inverse_scale if cost_scale > 0 else (above >= 0) / size
            adversary[i, j] = min(above, 0.0)
        value[i] = top + (cost_scale + level)
    _exponentiate(adversary, temperature)
    for i in range(n_samples):
        mass = 0.0
        for j in range(n_classes):
            mass += adversary[i, j]
        value[i] += temperature * math.log(mass)
        normaliser = 1 / mass
        for j in range(n_classes):
            adversary[i, j] *= normaliser


@kernel
def abstain_rows(
    price: float, scores: Floats, cost_scales: Floats, value: Floats, adversary: Floats, predictor: Floats
) -> None:
    """Unsmoothed abstention at a price a of at most one half.

    With f1 and f2 the two largest scores, ``value = max(f1, (1 - a) f1 + a f2 + a w)``.
    """
    n_samples, n_classes = scores.shape
    for i in range(n_samples):
        best = _argmax(scores[i])
        second = 1 if best == 0 else 0
        for j in range(n_classes):
            if j != best and scores[i, j] > scores[i, second]:
                second = j
        lead = scores[i, best] - scores[i, second]
        p_answer = 1.0 if lead >= cost_scales[i] else lead / cost_scales[i]
        adversary[i, second] = price if p_answer < 1 else 0.0
        adversary[i, best] = 1 - adversary[i, second]
        predictor[i, best], predictor[i, n_classes] = p_answer, 1 - p_answer
        value[i] = scores[i, best] + cost_scales[i] * price * (1 - p_answer)


@kernel
def absolute_rows(
    positions: Floats, scores: Floats, cost_scales: Floats, value: Floats, adversary: Floats, predictor: Floats
) -> None:
    """Unsmoothed absolute error: the adversary splits between two levels, and the predictor aims between them.

    With x the positions, ``value = (max_i (f_i - w x_i) + max_j (f_j + w x_j)) / 2``.
    """
    n_samples, n_classes = scores.shape
    for i in range(n_samples):
        low = high = _argmax(scores[i])
        top = scores[i, low]
        origin = positions[low]
        down = up = 0.0
        for j in range(n_classes):
            score = scores[i, j] - top
            distance = cost_scales[i] * (positions[j] - origin)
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
        aim = origin + (up - down) / (2 * cost_scales[i])
        while low + 1 < high and positions[low + 1] <= aim:
            low += 1
        fraction = min(1.0, max(0.0, (aim - positions[low]) / (positions[low + 1] - positions[low])))
        predictor[i, low], predictor[i, low + 1] = 1 - fraction, fraction


@kernel
def smooth_absolute_rows(
    positions: Floats,
    scores: Floats,
    cost_scale: float,
    temperature: float,
    value: Floats,
    adversary: Floats,
    predictor: Floats,
) -> None:
    """Smoothed absolute error with one exponential for each class. ``exp(w * distance / T)`` must not overflow.

    Seen from level j, ``left[j]`` is the adversary's unnormalised mass below it and ``right[j]`` that above it. The
    predictor sits at the median: on a level, or between two where the masses on its two sides balance.
    """
    n_samples, k = scores.shape
    growth, log_growth = np.ones(k + 1), np.zeros(k)
    left, right = np.zeros(k), np.zeros(k)
    for j in range(1, k):
        log_growth[j] = cost_scale * (positions[j] - positions[j - 1]) / temperature
        growth[j] = math.exp(log_growth[j])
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
        fraction = min(1.0, math.log(lift) / log_growth[level]) if lift > 1 else 0.0
        predictor[i, max(level - 1, 0)] = fraction
        predictor[i, level] = 1 - fraction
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
    """Exchange a basic and a nonbasic variable of a condensed tableau, by Gauss-Jordan elimination."""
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
def _entering_column(reduced_costs: Floats, variables: Ints, n_columns: int, bland: bool) -> int:
    """Return the column with the most negative reduced cost, or by Bland's rule the first; -1 at the optimum."""
    column = -1
    for c in range(n_columns):
        if reduced_costs[c] < -1e-14 and (
            column < 0 or (variables[c] < variables[column] if bland else reduced_costs[c] < reduced_costs[column])
        ):
            column = c
    return column


@kernel
def _leaving_row(tableau: Floats, variables: Ints, n_rows: int, n_columns: int, column: int, bland: bool) -> int:
    """Harris's ratio test (1973): of the rows that nearly tie for the least ratio, take the largest pivot."""
    max_step = math.inf
    for r in range(n_rows):
        if tableau[r, column] > 1e-13:
            max_step = min(max_step, (max(tableau[r, n_columns], 0.0) + 1e-15) / tableau[r, column])
    row = -1
    for r in range(n_rows):
        entry = tableau[r, column]
        tied = entry > 1e-13 and tableau[r, n_columns] <= max_step * entry
        if tied and (
            row < 0
            or (variables[n_columns + r] < variables[n_columns + row] if bland else entry > tableau[row, column])
        ):
            row = r
    return row


@kernel
def _simplex(
    costs: Floats, span: float, f: Floats, cost_scale: float, q: Floats, p: Floats, tableau: Floats, variables: Ints
) -> None:
    """Solve one unsmoothed game, whose largest score is 0, by the simplex method.

    With the payoffs shifted to be positive, the game is ``max sum(x)`` subject to ``payoff' x <= 1`` and ``x >= 0``;
    p is x normalised, and q its dual normalised. ``variables`` lists the nonbasic variables, one for each action, and
    then the basic ones. Class j's slack is variable ``n_actions + j``.
    """
    n_actions, n_classes = costs.shape
    n_rows = 0
    for j in range(n_classes):
        if f[j] == 0 or f[j] > -cost_scale * span:  # any lower score loses to the top one whatever the action
            shift = 2 + (f[j] / (cost_scale * span) if f[j] < 0 else 0.0)
            for a in range(n_actions):
                tableau[n_rows, a] = costs[a, j] / span + shift
            tableau[n_rows, n_actions] = 1.0
            variables[n_actions + n_rows] = n_actions + j
            n_rows += 1
    reduced_costs = tableau[n_rows]
    for a in range(n_actions):
        reduced_costs[a] = -1.0
        variables[a] = a
    reduced_costs[n_actions] = 0.0
    patience = 5 * (n_rows + n_actions)
    for step in range(50 * patience):
        bland = step > patience  # Bland's rule (1977) is slow but cannot cycle
        column = _entering_column(reduced_costs, variables, n_actions, bland)
        if column < 0:
            break
        row = _leaving_row(tableau, variables, n_rows, n_actions, column, bland)
        if row < 0:
            break
        _pivot(tableau, n_rows, n_actions, row, column)
        variables[column], variables[n_actions + row] = variables[n_actions + row], variables[column]
    for r in range(n_rows):
        if variables[n_actions + r] < n_actions:
            p[variables[n_actions + r]] = max(tableau[r, n_actions], 0.0)
    for a in range(n_actions):
        if variables[a] >= n_actions:
            q[variables[a] - n_actions] = max(reduced_costs[a], 0.0)
    _normalise(p)
    _normalise(q)


@kernel
def _normalise(values: Floats) -> float:
    """Divide the values by their sum, and return that sum."""
    total = 0.0
    for j in range(len(values)):
        total += values[j]
    for j in range(len(values)):
        values[j] /= total
    return total


@kernel
def _payoffs(costs: Floats, f: Floats, cost_scale: float, p: Floats, x: Floats) -> None:
    """Set ``x = f + cost_scale L'p``: what each class would earn the adversary."""
    for j in range(len(f)):
        x[j] = f[j]
    for a in range(len(p)):
        if p[a] > 0:
            for j in range(len(f)):
                x[j] += cost_scale * p[a] * costs[a, j]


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
    """Set f to the scores less the largest, and return the largest."""
    top = scores[_argmax(scores)]
    for j in range(len(f)):
        f[j] = max(scores[j] - top, -1e300)
    return top


@kernel
def simplex_rows(
    tables: Floats,
    scores: Floats,
    cost_scales: Floats,
    value: Floats,
    adversary: Floats,
    predictor: Floats,
    gap: Floats,
) -> None:
    """Unsmoothed games of any cost matrix."""
    n_tables, n_actions, n_classes = tables.shape
    span = max(tables.max(), 1e-300)
    tableau = np.empty((n_classes + 1, n_actions + 1))
    variables = np.empty(n_actions + n_classes, np.intp)
    f, x, risk = np.empty(n_classes), np.empty(n_classes), np.empty(n_actions)
    for i in range(len(scores)):
        costs = tables[min(i, n_tables - 1)]
        top = _centre(scores[i], f)
        q = adversary[i]
        _simplex(costs, span, f, cost_scales[i], q, predictor[i], tableau, variables)
        _payoffs(costs, f, cost_scales[i], predictor[i], x)
        upper = x[_argmax(x)]
        lower = cost_scales[i] * risk[_risks(costs, q, risk)]
        for j in range(n_classes):
            lower += f[j] * q[j]
        value[i] = top + upper
        gap[i] = max(upper - lower, 0.0)


@kernel
def _softmax(x: Floats, temperature: float, q: Floats) -> float:
    """Set ``q = softmax(x / T)`` and return ``T logsumexp(x / T)``."""
    top = x[_argmax(x)]
    for j in range(len(x)):
        q[j] = math.exp((x[j] - top) / temperature)
    return top + temperature * math.log(_normalise(q))


@kernel
def _line_search(x: Floats, direction: Floats, temperature: float, max_step: float, step: float) -> float:
    """Return the step in [0, max_step] that minimises ``logsumexp((x + step direction) / T)``, from a first guess.

    The slope is a sum of rising terms less a sum of falling ones. The log of their ratio is nearly linear in the
    step, at any temperature, so Newton's method on it, safeguarded by bisection, needs only a few iterations.
    """
    low, high = 0.0, max_step
    tried_max_step = False
    for _ in range(60):
        top_up = top_down = -math.inf
        for j in range(len(x)):
            if direction[j] > 0:
                top_up = max(top_up, x[j] + step * direction[j])
            elif direction[j] < 0:
                top_down = max(top_down, x[j] + step * direction[j])
        if top_up == -math.inf or top_down == -math.inf:
            return max_step if top_up == -math.inf else 0.0
        up = down = curvature_up = curvature_down = 0.0
        for j in range(len(x)):
            d = direction[j]
            if d > 0:
                term = d * math.exp((x[j] + step * d - top_up) / temperature)
                up += term
                curvature_up += term * d
            elif d < 0:
                term = -d * math.exp((x[j] + step * d - top_down) / temperature)
                down += term
                curvature_down -= term * d
        log_ratio = top_up - top_down + temperature * math.log(up / down)
        tried_max_step = tried_max_step or step == max_step
        if log_ratio > 0:
            high = step
        else:
            low = step
        guess = step - log_ratio / (curvature_up / up + curvature_down / down)
        if abs(log_ratio) <= 1e-7 * temperature or high - low <= 1e-16 * high:
            return min(high, max(low, guess))
        if guess >= max_step and not tried_max_step:
            step = max_step
        else:
            step = guess if low < guess < high else (low + high) / 2
    return step


@kernel
def _regret(costs: Floats, q: Floats, p: Floats, risk: Floats) -> tuple[int, float]:
    """Return the cheapest action under q, and how much more p pays: the gap, when q is the best reply to p."""
    cheapest = _risks(costs, q, risk)
    regret = 0.0
    for a in range(len(p)):
        regret += p[a] * (risk[a] - risk[cheapest])
    return cheapest, regret


@kernel
def _marginal_cost(costs: Floats, action: int, q: Floats) -> float:
    """Return how much more the next action costs than this one, under q."""
    total = 0.0
    for j in range(len(q)):
        total += (costs[action + 1, j] - costs[action, j]) * q[j]
    return total


@kernel
def line_rows(
    tables: Floats,
    scores: Floats,
    cost_scales: Floats,
    temperature: float,
    value: Floats,
    adversary: Floats,
    predictor: Floats,
    gap: Floats,
) -> None:
    """Smoothed games whose costs are convex along a line of actions, such as squared error.

    The predictor mixes two neighbouring actions at most. Bisection finds them, and a line search their mixture.
    """
    n_tables, n_actions, n_classes = tables.shape
    f, x, direction = np.empty(n_classes), np.empty(n_classes), np.empty(n_classes)
    for i in range(len(scores)):
        top = _centre(scores[i], f)
        cost_scale = cost_scales[i]
        q = adversary[i]
        costs = tables[min(i, n_tables - 1)]
        low, high = 0, n_actions - 1
        action = _argmax(f) * n_actions // n_classes
        while True:
            for j in range(n_classes):
                x[j] = f[j] + cost_scale * costs[action, j]
            upper = _softmax(x, temperature, q)
            # The cheapest action under q bounds the answer from the other side.
            cheapest = action
            while cheapest + 1 < n_actions and _marginal_cost(costs, cheapest, q) < 0:
                cheapest += 1
            while cheapest <= action and cheapest > 0 and _marginal_cost(costs, cheapest - 1, q) > 0:
                cheapest -= 1
            if cheapest == action:
                predictor[i, action] = 1.0
                break
            # Actions low..high are still untried as pure strategies.
            if cheapest > action:
                low, high = action + 1, min(high, cheapest)
            else:
                low, high = max(low, cheapest), action - 1
            if low <= high:
                action = (low + high + (cheapest < action)) // 2
                continue
            left = action if cheapest > action else action - 1
            for j in range(n_classes):
                x[j] = f[j] + cost_scale * costs[left, j]
                direction[j] = cost_scale * (costs[left + 1, j] - costs[left, j])
            fraction = _line_search(x, direction, temperature, 1.0, 0.5)
            predictor[i, left], predictor[i, left + 1] = 1 - fraction, fraction
            for j in range(n_classes):
                x[j] += fraction * direction[j]
            upper = _softmax(x, temperature, q)
            gap[i] = cost_scale * _regret(costs, q, predictor[i], np.empty(n_actions))[1]
            break
        value[i] = top + upper


@kernel
def _newton_direction(
    costs: Floats, q: Floats, risk: Floats, active: Ints, size: int, hessian: Floats, move: Floats
) -> None:
    """Set ``move[:size]`` to Newton's direction for the probabilities of the active actions, which keep their sum.

    The first action is eliminated by that sum. The Hessian in the others is the covariance, under q, of their costs
    less the first one's.
    """
    base = active[0]
    for r in range(1, size):
        a = active[r]
        for c in range(1, r + 1):
            b = active[c]
            total = 0.0
            for j in range(len(q)):
                total += (
                    q[j]
                    * (costs[a, j] - costs[base, j] - (risk[a] - risk[base]))
                    * (costs[b, j] - costs[base, j] - (risk[b] - risk[base]))
                )
            hessian[r, c] = total
        move[r] = risk[base] - risk[a]
    # Cholesky, with floored pivots: along a flat direction the move is long and ends at the simplex's edge.
    for r in range(1, size):
        floor = 1e-13 * hessian[r, r] + 1e-30
        for c in range(1, r + 1):
            total = hessian[r, c]
            for t in range(1, c):
                total -= hessian[r, t] * hessian[c, t]
            hessian[r, c] = total / hessian[c, c] if c < r else math.sqrt(max(total, floor))
        for c in range(1, r):
            move[r] -= hessian[r, c] * move[c]
        move[r] /= hessian[r, r]
    move[0] = 0.0
    for r in range(size - 1, 0, -1):
        for c in range(r + 1, size):
            move[r] -= hessian[c, r] * move[c]
        move[r] /= hessian[r, r]
        move[0] -= move[r]


@kernel
def _support(p: Floats, risk: Floats, active: Ints) -> tuple[int, int]:
    """List the actions that p uses in ``active``, the likeliest first. Return their number, and the costliest."""
    active[0] = costliest = _argmax(p)
    size = 1
    for a in range(len(p)):
        if p[a] > 0 and a != active[0]:
            active[size] = a
            size += 1
            if risk[a] > risk[costliest]:
                costliest = a
    return size, costliest


@kernel
def _ratio_test(p: Floats, active: Ints, size: int, move: Floats) -> tuple[float, int]:
    """Return the longest step along the move that keeps ``p >= 0``, and the action that blocks it; -1 if none does."""
    max_step, blocker = math.inf, -1
    for r in range(size):
        if move[r] < 0 and p[active[r]] < -move[r] * max_step:
            max_step, blocker = p[active[r]] / -move[r], active[r]
    return max_step, blocker


@kernel
def newton_rows(
    tables: Floats,
    scores: Floats,
    cost_scales: Floats,
    temperature: float,
    value: Floats,
    adversary: Floats,
    predictor: Floats,
    gap: Floats,
) -> None:
    """Smoothed games of any cost matrix, by an active-set Newton method that starts from the given predictor.

    It minimises ``T logsumexp((f + w L'p) / T)`` over the simplex. The gradient is the actions' risks, ``w Lq``.
    """
    n_tables, n_actions, n_classes = tables.shape
    span = tables.max()
    f, x, direction = np.empty(n_classes), np.empty(n_classes), np.empty(n_classes)
    risk, move, active = np.empty(n_actions), np.empty(n_actions), np.empty(n_actions, np.intp)
    hessian = np.empty((n_actions, n_actions))
    for i in range(len(scores)):
        top = _centre(scores[i], f)
        cost_scale = cost_scales[i]
        q, p = adversary[i], predictor[i]
        costs = tables[min(i, n_tables - 1)]
        if p[_argmax(p)] == 0:
            _softmax(f, temperature, q)
            p[_risks(costs, q, risk)] = 1.0
        tolerance = span * (1e-13 + 1e-15 * cost_scale * span / temperature)
        max_iter = 100 + 20 * n_actions
        for iteration in range(max_iter + 1):
            _payoffs(costs, f, cost_scale, p, x)
            value[i] = top + _softmax(x, temperature, q)
            cheapest, regret = _regret(costs, q, p, risk)
            gap[i] = cost_scale * regret
            if regret <= tolerance or iteration == max_iter:
                break
            size, costliest = _support(p, risk, active)
            entering = p[cheapest] == 0
            if entering:
                active[size] = cheapest
                size += 1
            _newton_direction(costs, q, risk, active, size, hessian, move)
            if entering and move[size - 1] <= 0:
                size -= 1
                _newton_direction(costs, q, risk, active, size, hessian, move)
            if iteration % 8 == 7:
                # A pairwise Frank-Wolfe step now and then ensures progress, however the Hessian is conditioned.
                size = 2
                active[0], active[1] = costliest, cheapest
                move[0], move[1] = -1.0, 1.0
            max_step, blocker = _ratio_test(p, active, size, move)
            if blocker < 0:
                continue
            for j in range(n_classes):
                total = 0.0
                for r in range(1, size):
                    a = active[r]
                    total += move[r] * (costs[a, j] - costs[active[0], j])
                direction[j] = cost_scale * total * max_step
            step = _line_search(x, direction, temperature, 1.0, min(1.0, temperature / (cost_scale * max_step)))
            for r in range(size):
                p[active[r]] = max(p[active[r]] + step * max_step * move[r], 0.0)
            if step == 1:
                p[blocker] = 0.0
            _normalise(p)


@kernel
def pinned_directions(tables: Floats, adversary: Floats, predictor: Floats, owners: Ints, vectors: Floats) -> int:
    """List the vectors v of each row for which ``T dq/df = diag(q) - sum(v v')``, and return their number.

    The adversary keeps its total mass, and keeps the risks of the predictor's actions equal. Those conditions, made
    orthonormal under q by Gram-Schmidt, are the directions in which it cannot move.
    """
    n_tables, n_actions, n_classes = tables.shape
    basis = np.empty((n_actions, n_classes))
    count = 0
    for i in range(len(adversary)):
        costs = tables[min(i, n_tables - 1)]
        q = adversary[i]
        base = _argmax(predictor[i])
        size = 1
        basis[0] = 1.0
        for a in range(n_actions):
            if a == base or predictor[i, a] == 0:
                continue
            norm_before = norm_after = 0.0
            for j in range(n_classes):
                basis[size, j] = costs[a, j] - costs[base, j]
                norm_before += q[j] * basis[size, j] ** 2
            for r in range(size):
                overlap = 0.0
                for j in range(n_classes):
                    overlap += q[j] * basis[size, j] * basis[r, j]
                for j in range(n_classes):
                    basis[size, j] -= overlap * basis[r, j]
            for j in range(n_classes):
                norm_after += q[j] * basis[size, j] ** 2
            if norm_after > 1e-12 * norm_before:
                for j in range(n_classes):
                    basis[size, j] /= math.sqrt(norm_after)
                size += 1
        for r in range(size):
            owners[count] = i
            for j in range(n_classes):
                vectors[count, j] = q[j] * basis[r, j]
            count += 1
    return count
