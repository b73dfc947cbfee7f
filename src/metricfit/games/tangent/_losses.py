"""The losses of the tangent game, given its prices.

Everything here is array operations, in the library, precision and device of the scores. Nothing is read back to Python.
"""

from typing import Any, NamedTuple

from array_api_compat import array_namespace


class Played(NamedTuple):
    """The loss of each row or cell, and its gradient by the scores: the adversary's probabilities less the truth."""

    losses: Any
    gradient: Any


def two_class_loss(scores: Any, truth: Any, break_even: Any, temperature: float) -> Played:
    """Play each cell's game, in which a false alarm costs ``break_even`` and a miss costs the rest of 1.

    The scores are shifted so that ``score > 0`` is the cheaper answer. Within a band round 0 the predictor mixes its
    answers, and the adversary stays at the break-even probability. ``truth`` may lie anywhere from 0 to 1.
    """
    xp = array_namespace(scores)
    half_band = (1 - temperature) / 2
    inside = xp.clip(scores, -half_band, half_band)
    outside = scores - inside
    losses = (break_even - truth) * inside + half_band * (break_even + truth - 2 * break_even * truth)
    if temperature == 0:
        adversary = xp.where(outside == 0, break_even, xp.astype(outside > 0, scores.dtype))
        return Played(losses + (adversary - truth) * outside, adversary - truth)
    log_odds = xp.log(break_even / (1 - break_even)) + outside / temperature
    softplus = xp.clip(log_odds, min=0.0) + xp.log1p(xp.exp(-xp.abs(log_odds)))
    adversary = (1 + xp.tanh(log_odds / 2)) / 2
    return Played(losses + temperature * (softplus - truth * log_odds), adversary - truth)


def log_softmax(scores: Any) -> Any:
    xp = array_namespace(scores)
    shifted = scores - xp.max(scores, axis=1, keepdims=True)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))


def softmax_loss(scores: Any, truth: Any) -> Played:
    """Return log loss, for a row of ``truth`` that sums to 1. A score of ``-inf`` rules its class out."""
    xp = array_namespace(scores)
    logs = log_softmax(scores)
    losses = -xp.sum(truth * xp.where(truth > 0, logs, xp.zeros_like(logs)), axis=1)
    return Played(losses, xp.exp(logs) - truth)


def cheapest_class(probabilities: Any, miss: Any, alarm: Any) -> Any:
    """Return each row's best answer, when taking class t for class a costs ``miss[t] + alarm[a]``."""
    return array_namespace(probabilities).argmax(probabilities * (miss + alarm) - alarm, axis=1)
