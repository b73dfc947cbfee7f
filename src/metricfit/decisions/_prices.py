"""The best decision among many classes, as a price for each class's misses and one for its false alarms.

At its optimum a smooth metric of counts acts as the prices of its tangent, which the method of Frank and Wolfe finds.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from metricfit._checks import Floats, Ints
from metricfit.games.tangent._game import TangentGame, TangentState
from metricfit.games.tangent._losses import cheapest_class
from metricfit.metrics._class_metric import ClassMetric, prices
from metricfit.metrics._counts import Counts

_N_STEPS = 30
_N_CONSTRAINED_STEPS = 80
# Offsets are tuned on decisions that are softened to this temperature, with this penalty, in rows, on their squares.
_SOFTNESS = 0.25
_PENALTY = 0.1


def prior_offsets(scores: Floats, codes: Ints, weights: Floats) -> Floats:
    """Return the offsets at which each class's probabilities sum to its number of rows, by iterative scaling."""
    probabilities, factors = softmax(scores, axis=1), np.ones(scores.shape[1])
    # A fraction of a row on both sides leaves alone a class that these rows neither have nor expect.
    padding = weights.mean() / 2
    actual = np.bincount(codes, weights, len(factors)) + padding
    for _ in range(30):
        expected = factors * ((weights / (probabilities @ factors)) @ probabilities)
        factors *= actual / (expected + padding)
    return np.log(factors)


def best_prices(
    game: TangentGame, probabilities: Floats, codes: Ints, weights: Floats, rough: bool = False
) -> tuple[Floats, Floats]:
    """Return the price of each class's miss, and of its false alarm.

    Without constraints they are the tangent where the steps end, which fits the noise of the rows less than the best
    prices seen would. With constraints they are the best seen that meet them, or else the nearest to that.
    """
    metric, n_classes = game.metric, probabilities.shape[1]

    def counts_of(actions: Ints) -> Counts:
        return Counts.of_classes(codes, actions, weights, n_classes)

    state = TangentState(np.hstack(counts_of(probabilities.argmax(axis=1)).cells).T, np.zeros(len(metric.constraints)))
    n_steps = _N_CONSTRAINED_STEPS if metric.constraints else _N_STEPS
    tried = []
    for step in range(n_steps // 4 if rough else n_steps):
        tangent = game.prices(state)
        counts = counts_of(cheapest_class(probabilities, *tangent))
        tried.append((tangent, counts))
        share = max(2 / (step + 3), 0.2 if metric.constraints else 0.0)
        state = game.advance(state, share * np.hstack(counts.cells).T, 1 - share, rate=8.0)
    return max(tried if metric.constraints else tried[-1:], key=lambda one: metric.merit(one[1]))[0]


def best_offsets(metric: ClassMetric, scores: Floats, codes: Ints, weights: Floats) -> Floats:
    """Return the offset of each class's score that makes the largest score a good decision.

    The tangent's prices are the best only if the probabilities are right. Offsets assume less: they climb the metric
    of softened decisions, whose gradient the tangent gives.
    """
    n_classes, rows, total = scores.shape[1], np.arange(len(codes)), weights.sum()
    ap, padding = np.bincount(codes, weights, n_classes), min(0.05, total / len(codes) / 20)

    def objective(offsets: Floats) -> tuple[float, Floats]:
        called = softmax((scores + offsets) / _SOFTNESS, axis=1)
        right = called[rows, codes]
        tp, pp = np.bincount(codes, weights * right, n_classes), weights @ called
        gain = metric.linearised(np.array(Counts.from_margins(tp, pp, ap, total).cells) + padding)[0]
        miss, alarm = prices(gain.slopes)
        stakes = miss + alarm
        row_gains = right * stakes[codes] - called @ alarm
        slopes = (stakes * tp - alarm * pp - (weights * row_gains) @ called) / _SOFTNESS
        return _PENALTY * offsets @ offsets - total * gain.value, 2 * _PENALTY * offsets - total * slopes

    return minimize(objective, np.zeros(n_classes), jac=True, method="L-BFGS-B", options={"maxiter": 15}).x
