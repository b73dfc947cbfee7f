"""Outcomes that are only lower bounds, such as the sales of a day that sold out.

Each is replaced by a draw from its row's forecast distribution above the bound, and the forecast is learnt again from
the result. This is stochastic EM (Celeux and Diebolt, 1985), with normal errors.
"""

import math
import time
from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from metricfit._checks import Array, Floats
from metricfit.learning._stages import Clock, Member, Trainer
from metricfit.learning.forecasts._blend import greedy_weights
from metricfit.learning.forecasts._learners import LINEAR, QUICK_TREES
from metricfit.learning.forecasts._rounds import is_intermittent
from metricfit.learning.trees._outcomes import SquaredTarget

_ROUNDS = 8
# The rounds have this share of a time limit.
_SHARE = 0.3


def filled(outcome: Floats, weights: Floats, censored: Array, trainer: Trainer, kind: str) -> Floats:
    """Return the outcomes, with a draw in place of each that is censored."""
    # Among many zeros, only the sizes are cut off.
    rows = np.flatnonzero(outcome > 0) if is_intermittent(outcome) else np.arange(len(outcome))
    random, members = np.random.default_rng(trainer.seed), [LINEAR] if kind == "linear" else [LINEAR, QUICK_TREES]
    halves = np.array_split(random.permutation(len(rows)), 2)
    end = time.time() + _SHARE * (trainer.clock.deadline - time.time())
    trainer = replace(trainer, rows=trainer.rows[rows], folds=[(halves[1], halves[0]), (halves[0], halves[1])])

    def held_out(values: Floats, members: list[Member]) -> Floats:
        timed = replace(trainer, clock=Clock((time.time() + end) / 2))
        fits = timed.train(members, lambda _, fold, own: SquaredTarget(values[own], weights[rows[own]]))
        each = np.array([fit.scores[np.argsort(np.concatenate(halves)), 0] for fit in fits])
        return greedy_weights(SquaredTarget(values, weights[rows]).rows, each) @ each

    # The roots of amounts are less skewed than the amounts. A whole number stands for all that round to it.
    power, is_whole = 2 if outcome.min() >= 0 else 1, not (outcome % 1).any()
    bounds = outcome[rows] - 0.5 * is_whole if power == 1 else np.sqrt(np.maximum(outcome[rows] - 0.5 * is_whole, 0))
    values = outcome[rows] ** (1 / power)
    for _ in range(_ROUNDS):
        forecast = held_out(values, members)
        sizes = np.abs(values - forecast)
        scales = np.maximum(held_out(sizes, members[-1:]), 0.2 * sizes.mean() + 1e-30) * math.sqrt(math.pi / 2)
        log_survival = np.log(random.uniform(1e-9, 1, len(rows))) + log_ndtr((forecast - bounds) / scales)
        values = np.where(censored[rows], forecast - scales * ndtri_exp(log_survival), values)
        if time.time() >= end:
            break
    result = outcome.copy()
    result[rows] = np.round(values**power) if is_whole else values**power
    return np.where(censored, np.maximum(result, outcome), outcome)
