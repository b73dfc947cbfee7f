"""A whole step of the tangent game in one kernel, for a small batch on the CPU.

There the array operations of ``TangentGame`` and its rounds would take as long as a small network.
Tests hold the two equal. Each step returns the summed loss, writes its gradient times ``scale``, and adds the batch to
the running ``counts``, which are (4, n_classes). For a loss near overflow it returns NaN and counts nothing.

The compiled code holds the constants that are imported here, so after changing one, delete the ``__pycache__`` folder.
"""

import math

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.games._jit import exp, kernel, vector_kernel
from metricfit.games.tangent._game import HORIZON, HORIZON_OF_CLASS, LEAST_KEPT, LEAST_WEIGHT
from metricfit.games.tangent._tape import ADD, DIVIDE, MULTIPLY, NUMBER, POWER, PRODUCT, SUBTRACT, SUM
from metricfit.metrics._class_metric import TYPICAL_RECALL


@kernel
def prices(steps: Ints, numbers: Floats, cells: Floats) -> tuple[Floats, Floats]:
    """Return the price of each class's miss and of its false alarm, by running a tape forwards and then backwards."""
    n_places, n_classes = 4 + len(steps), cells.shape[1]
    values, slopes = np.empty((n_places, n_classes)), np.zeros((n_places, n_classes))
    for cell, label in np.ndindex(cells.shape):
        values[cell, label] = cells[cell, label]
    for step in range(len(steps)):
        operation, first, second = steps[step]
        whole = 1.0 if operation == PRODUCT else numbers[step]
        for label in range(n_classes if operation >= SUM else 0):
            whole = whole + values[first, label] if operation == SUM else whole * values[first, label]
        for label in range(n_classes):
            is_whole = operation == NUMBER or operation >= SUM
            values[4 + step, label] = (
                whole if is_whole else _result(operation, values[first, label], values[second, label])
            )
    slopes[-1, 0] = 1.0
    for step in range(len(steps) - 1, -1, -1):
        operation, first, second = steps[step]
        whole = slopes[4 + step].sum() if operation >= SUM else 0.0
        for label in range(n_classes if operation != NUMBER else 0):
            incoming = whole if operation >= SUM else slopes[4 + step, label]
            by_left, by_right = _partials(
                operation, values[first, label], values[second, label], values[4 + step, label]
            )
            slopes[first, label] += incoming * by_left
            slopes[second, label] += incoming * by_right
    return slopes[0] - slopes[2], slopes[3] - slopes[1]


@kernel
def _result(operation: int, left: float, right: float) -> float:
    if operation == ADD:
        return left + right
    if operation == SUBTRACT:
        return left - right
    if operation == MULTIPLY:
        return left * right
    return left / right if operation == DIVIDE else left**right


@kernel
def _partials(operation: int, left: float, right: float, result: float) -> tuple[float, float]:
    if operation == ADD:
        return 1.0, 1.0
    if operation == SUBTRACT:
        return 1.0, -1.0
    if operation == MULTIPLY:
        return right, left
    if operation == DIVIDE:
        return 1 / right, -result / right
    if operation == POWER:
        return right * left ** (right - 1), result * math.log(left) if left > 0 else 0.0
    return (1.0 if operation == SUM else result / left), 0.0


@kernel
def _shares(counts: Array) -> Floats:
    total = whole = 0.0
    for label in range(counts.shape[1]):
        total = max(total, float(counts[:, label].sum()))
        whole += float(counts[:, label].sum())
    padding, shares = min(max(whole, 1e-20) / (20 * counts.shape[1] ** 2), 0.5), np.empty(counts.shape)
    for cell, label in np.ndindex(counts.shape):
        shares[cell, label] = (counts[cell, label] + padding) / (total + 4 * padding)
    return shares


@kernel
def _learn(counts: Array, shares: Floats, margins: Floats, n_rows: int) -> None:
    """``margins`` holds the batch's tp, pp and ap of each class."""
    n_classes, rarer = counts.shape[1], 0.0
    for label in range(n_classes):
        rarer += (shares[0, label] + shares[2, label]) * (shares[1, label] + shares[3, label]) / n_classes
    kept = max(LEAST_KEPT, math.exp(-n_rows / max(HORIZON, HORIZON_OF_CLASS / rarer)))
    for label in range(n_classes):
        tp, pp, ap = margins[0, label], margins[1, label], margins[2, label]
        for cell, count in enumerate((tp, pp - tp, ap - tp, n_rows - ap - pp + tp)):
            counts[cell, label] = kept * counts[cell, label] + max(count, 0.0)


@kernel
def label_step(
    steps: Ints,
    numbers: Floats,
    temperature: float,
    scale: float,
    scores: Array,
    truth: Array,
    gradient: Array,
    counts: Array,
) -> float:
    """Play ``LabelRound``, at a temperature above 0. A truth outside 0 to 1 also gives NaN."""
    shares = _shares(counts)
    misses, alarms = prices(steps, numbers, shares)
    half_band, loss, margins = (1 - temperature) / 2, 0.0, np.zeros((3, scores.shape[1]))
    for label in range(scores.shape[1]):
        miss, alarm = max(misses[label], 1e-30), max(alarms[label], 1e-30)
        break_even = min(max(alarm / (miss + alarm), 1e-3), 1 - 1e-3)
        middle = math.log(break_even / (1 - break_even))
        for row in range(len(scores)):
            score, y = float(scores[row, label]), float(truth[row, label])
            if not 0 <= y <= 1:
                return math.nan
            inside = min(max(score, -half_band), half_band)
            log_odds = middle + (score - inside) / temperature
            odds = math.exp(-abs(log_odds))
            loss += break_even * (inside + half_band) - y * (inside - half_band * (1 - 2 * break_even))
            loss += temperature * (max(log_odds, 0.0) + math.log1p(odds) - y * log_odds)
            gradient[row, label] = scale * ((1.0 if log_odds > 0 else odds) / (1 + odds) - y)
            margins[0, label] += y * (score > 0)
            margins[1, label] += score > 0
            margins[2, label] += y
    if not loss < 1e30:
        return math.nan
    _learn(counts, shares, margins, len(scores))
    return loss


@kernel
def class_step(
    steps: Ints,
    numbers: Floats,
    temperature: float,
    scale: float,
    scores: Floats,
    codes: Ints,
    gradient: Array,
    counts: Array,
) -> float:
    """Play ``ClassRound`` on finite scores, which are overwritten."""
    (n_rows, n_classes), shares = scores.shape, _shares(counts)
    weights = _class_weights(steps, numbers, temperature, shares)
    miss, alarm = prices(steps, numbers, shares)
    loss, margins, worth = 0.0, np.zeros((3, n_classes)), (miss + alarm) / weights
    for row, code in enumerate(codes):
        largest = scores[row, 0]
        for label in range(n_classes):
            largest = max(largest, scores[row, label])
        for label in range(n_classes):
            scores[row, label] -= largest
        loss -= weights[code] * scores[row, code]
    _exponentiate(scores.ravel())
    unweighting = 1 / weights
    for row, code in enumerate(codes):
        total = unweighted = 0.0
        for label in range(n_classes):
            total += scores[row, label]
            unweighted += scores[row, label] * unweighting[label]
        loss += weights[code] * math.log(total)
        factor, best, called = scale * weights[code] / total, -np.inf, 0
        for label in range(n_classes):
            gradient[row, label] = factor * (scores[row, label] - total * (label == code))
            gain = scores[row, label] * worth[label] - alarm[label] * unweighted
            if gain > best:
                best, called = gain, label
        margins[0, code] += called == code
        margins[1, called] += 1
        margins[2, code] += 1
    if not loss < 1e30:
        return math.nan
    _learn(counts, shares, margins, n_rows)
    return loss


@kernel
def _class_weights(steps: Ints, numbers: Floats, temperature: float, shares: Floats) -> Floats:
    typical, ap = np.empty(shares.shape), shares[0] + shares[2]
    for label in range(len(ap)):
        an = shares[1, label] + shares[3, label]
        errors = (1 - TYPICAL_RECALL) * min(ap[label], an)
        for cell, count in enumerate((ap[label] - errors, errors, errors, an - errors)):
            typical[cell, label] = count
    miss, alarm = prices(steps, numbers, typical)
    weights, total, staked, weighted = np.empty(len(ap)), ap.sum(), 0.0, 0.0
    for label in range(len(ap)):
        weights[label] = abs(miss[label] + alarm[label]) + 1e-30
        staked += weights[label] * ap[label]
    for label in range(len(ap)):
        weights[label] = max(weights[label] * total / staked, LEAST_WEIGHT) ** (1 - temperature)
        weighted += weights[label] * ap[label]
    return weights * (total / weighted)


@vector_kernel
def _exponentiate(values: Floats) -> None:
    for place in range(len(values)):
        values[place] = exp(values[place])
