"""Steps that some array library does in one operation, where the array API takes several or has none.

On a GPU each operation is a launch, and beside a small network the launches are the whole cost of a loss. Each function
here works on any arrays. ``metricfit.torch`` and ``metricfit.jax`` register their own forms by the type of the first
argument. Classes run along the second axis.
"""

import math
from collections.abc import Callable
from functools import singledispatch
from typing import Any, NamedTuple

from array_api_compat import array_namespace, device


class Played(NamedTuple):
    """The loss of each row or cell, and its gradient by the scores: the adversary's probabilities less the truth."""

    losses: Any
    gradient: Any


def like(values: Any, array: Any) -> Any:
    """Return numbers in the library, precision and device of an array."""
    return array_namespace(array).asarray(values, dtype=array.dtype, device=device(array))


@singledispatch
def constant(array: Any, values: Any) -> Any:
    """Like ``like``, for a number, a range or nested tuples that never change, which a device may therefore keep."""
    return like(values, array)


@singledispatch
def combined(rows: Any, factors: tuple[tuple[float, ...], ...]) -> Any:
    """Return the matrix product ``factors @ rows``, in the full precision of the rows."""
    return constant(rows, factors) @ rows


@singledispatch
def dot(left: Any, right: Any) -> Any:
    return left @ right


@singledispatch
def add_scaled(base: Any, values: Any, factor: float) -> Any:
    return base + factor * values


@singledispatch
def add_product(base: Any, left: Any, right: Any, factor: float = 1.0) -> Any:
    return base + factor * left * right


@singledispatch
def logit(probabilities: Any) -> Any:
    return array_namespace(probabilities).log(probabilities / (1 - probabilities))


@singledispatch
def sigmoid(log_odds: Any) -> Any:
    xp = array_namespace(log_odds)
    return xp.exp(-xp.logaddexp(-log_odds, constant(log_odds, 0.0)))


@singledispatch
def logistic_loss(log_odds: Any, truth: Any, factor: float) -> Any:
    return factor * (array_namespace(log_odds).logaddexp(log_odds, constant(log_odds, 0.0)) - truth * log_odds)


@singledispatch
def log_softmax(scores: Any) -> Any:
    xp = array_namespace(scores)
    shifted = scores - xp.max(scores, axis=1, keepdims=True)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))


@singledispatch
def softmax(scores: Any) -> Any:
    return array_namespace(scores).exp(log_softmax(scores))


@singledispatch
def argmin(values: Any) -> Any:
    return array_namespace(values).argmin(values, axis=1)


def by_class(values: Any, array: Any) -> Any:
    """Shape a value for each class so that it lines up with the second axis of an array."""
    return values.reshape((-1,) + (1,) * (array.ndim - 2))


def is_class(codes: Any, scores: Any) -> Any:
    """Mark each row's class, in an array shaped like the scores."""
    return codes[:, None] == by_class(constant(codes, range(scores.shape[1])), scores)


@singledispatch
def cross_entropy(scores: Any, codes: Any, class_weights: Any, ignore_index: int) -> Any:
    """Return the sum of the rows' log losses, each times its class's weight. A code must be a class, or ignored."""
    xp, is_true = array_namespace(scores), is_class(codes, scores)
    losses = xp.sum(xp.where(is_true, -log_softmax(scores), 0.0) * by_class(class_weights, scores), axis=1)
    return xp.sum(xp.where(codes == ignore_index, 0.0, xp.where(xp.any(is_true, axis=1), losses, math.nan)))


@singledispatch
def detached(values: Any) -> Any:
    """Return values through which no gradient flows."""
    return values


@singledispatch
def losses_of(scores: Any, play: Callable[[Any], tuple[Played, Any]]) -> tuple[Any, Any]:
    """Return the losses that ``play`` gives, and its second result. Autograd may take its gradient as it is."""
    played, extra = play(scores)
    return played.losses, extra


@singledispatch
def attached(scores: Any, played: Played) -> Any:
    """Return losses that autograd cannot work out, with their gradient attached. They have no second derivative."""
    return played.losses


@singledispatch
def required(valid: Any, refuse: Callable[[], None]) -> Any:
    """Call ``refuse`` unless all is ``valid``, and return None. Where that cannot be known yet, return ``valid``."""
    if not valid:
        refuse()
