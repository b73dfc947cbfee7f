"""Cost games that have a closed form, and with them the losses of the tangent game, given its prices.

Everything here is array operations, in the library, precision and device of the scores. Nothing is read back to Python.
Classes or labels run along the second axis, and any further axes hold more rows, such as an image's pixels.
"""

import math
from typing import Any, NamedTuple

from array_api_compat import array_namespace, device

from metricfit.games.tangent._operations import (
    Played,
    add_product,
    add_scaled,
    argmin,
    by_class,
    constant,
    is_class,
    log_softmax,
    logistic_loss,
    logit,
    sigmoid,
)

# Where a formula cannot take the score -inf, this one rules a class out as well.
HOPELESS = -1e30


def one_hot(codes: Any, scores: Any) -> Any:
    return array_namespace(scores).astype(is_class(codes, scores), scores.dtype)


def two_class_loss(scores: Any, truth: Any, break_even: Any, temperature: float) -> Played:
    """Play each cell's game, in which a false alarm costs ``break_even`` and a miss costs the rest of 1.

    The scores are shifted so that ``score > 0`` is the cheaper answer. Within a band round 0 the predictor mixes its
    answers, and the adversary stays at the break-even probability. ``truth`` may lie anywhere from 0 to 1.
    """
    band = 1 - temperature
    inside = scores.clip(-band / 2, band / 2)
    if temperature == 0:
        xp, outside = array_namespace(scores), scores - inside
        gradient = xp.where(outside == 0, break_even, xp.astype(outside > 0, scores.dtype)) - truth
        losses = gradient * outside
    else:
        log_odds = add_scaled(logit(break_even), scores - inside, 1 / temperature)
        losses, gradient = logistic_loss(log_odds, truth, temperature), sigmoid(log_odds) - truth
        del log_odds  # it may be as large as a batch of images
    losses = add_product(losses, break_even - truth, inside + band / 2)
    return Played(add_product(losses, 1 - break_even, truth, band), gradient)


class TwoCosts(NamedTuple):
    """The cost game of two classes, on a score for each, as ``cost_losses`` scales it. Both costs are above 0.

    Divided by the sum of its costs and its temperature, and shifted, that game is the one of ``two_class_loss``.
    """

    alarm: float
    miss: float
    temperature: float

    @property
    def scale(self) -> float:
        return (1 - self.temperature) * (self.alarm + self.miss) + self.temperature

    def lead(self, scores: Any) -> Any:
        """Return the one score of that game, which is above 0 where the second class is the cheaper answer."""
        temperature, scores = self.temperature / self.scale, scores.clip(min=HOPELESS)
        shift = (1 - temperature) * (self.alarm / (self.alarm + self.miss) - 0.5)
        return (scores[:, 1] - scores[:, 0]) / self.scale - shift - temperature * math.log(self.alarm / self.miss)

    def __call__(self, scores: Any, truth: Any) -> Played:
        break_even = constant(scores, self.alarm / (self.alarm + self.miss))
        losses, gradient = two_class_loss(self.lead(scores), truth[:, 1], break_even, self.temperature / self.scale)
        return Played(self.scale * losses, array_namespace(scores).stack([-gradient, gradient], axis=1))


def softmax_loss(scores: Any, truth: Any) -> Played:
    """Return log loss. A row of ``truth`` sums to the row's weight. A score of ``-inf`` rules its class out."""
    xp = array_namespace(scores)
    logs = log_softmax(scores)
    return Played(-_expected(logs, truth), xp.exp(logs) * xp.sum(truth, axis=1, keepdims=True) - truth)


def zero_one_loss(scores: Any, truth: Any, temperature: float) -> Played:
    """Play the zero-one game, as ``cost_losses`` scales it.

    The predictor lowers the top scores to one level, by ``1 - temperature`` in all, and the adversary is a softmax of
    the result. That level is the largest that the top j scores would come to on their own.
    """
    if temperature == 1:
        return softmax_loss(scores, truth)
    xp, cost = array_namespace(scores), 1 - temperature
    scores = scores - xp.max(scores, axis=1, keepdims=True)
    sizes = by_class(xp.arange(1, scores.shape[1] + 1, dtype=scores.dtype, device=device(scores)), scores)
    sums = xp.cumulative_sum(xp.sort(scores, axis=1, descending=True, stable=False), axis=1)
    level = xp.max((sums - cost) / sizes, axis=1, keepdims=True)
    losses = cost + level[:, 0] - _expected(scores, truth)
    if temperature == 0:
        masses = xp.astype(scores >= level, scores.dtype)
    else:
        masses = xp.exp((scores - level).clip(max=0.0) / temperature)
    total = xp.sum(masses, axis=1, keepdims=True)
    return Played(losses + temperature * xp.log(total[:, 0]), masses / total - truth)


def _expected(values: Any, truth: Any) -> Any:
    """Return each row's mean value under the truth, to which a class that is ruled out and false adds nothing."""
    xp = array_namespace(values)
    return xp.sum(truth * xp.where(truth > 0, values, 0.0), axis=1)


def cheapest_class(probabilities: Any, miss: Any, alarm: Any) -> Any:
    """Return each row's answer, when taking class t for class a costs ``miss[t] + alarm[a]``."""
    return argmin(class_risks(probabilities, miss + alarm, alarm))


def class_risks(probabilities: Any, stakes: Any, alarm: Any) -> Any:
    """Return what each answer is expected to cost, less a term that is the same for all."""
    return add_product(by_class(alarm, probabilities), probabilities, by_class(stakes, probabilities), -1)
