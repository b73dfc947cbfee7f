"""Bringing the scores, target and weights of a call into the layout of its loss."""

import math
from typing import Any, NamedTuple

from array_api_compat import array_namespace

from metricfit.games.tangent._operations import by_class, required
from metricfit.losses._base import CLASSES, LABELS
from metricfit.losses._truth import ROUNDING, refuse_shares


class Form(NamedTuple):
    """How a caller lays out the scores. They are ``paired`` if two logits stand for one score: the second's lead."""

    layout: str
    paired: bool = False
    classes_last: bool = False

    def scores_of(self, scores: Any) -> Any:
        scores = array_namespace(scores).moveaxis(scores, -1, 1) if self.classes_last else scores
        return scores[:, 1] - scores[:, 0] if self.paired else scores

    def restored(self, values: Any, scores: Any) -> Any:
        """Put the axes of a result in the order of the caller's scores."""
        moved = self.classes_last and values.ndim == scores.ndim
        return array_namespace(values).moveaxis(values, 1, -1) if moved else values

    def decisions(self, values: Any, scores: Any) -> Any:
        """Like ``restored``, but without the axis of a single channel."""
        is_single = values.ndim == scores.ndim > 1 and values.shape[1] == 1
        return values[:, 0] if is_single else self.restored(values, scores)

    def arranged(
        self, scores: Any, target: Any, weights: Any, class_weights: Any, ignore_index: int
    ) -> tuple[Any, ...]:
        """Return the scores, the target and the weights as a ``Call`` takes them."""
        own, shape, classes = self.scores_of(scores), scores.shape, self.layout == CLASSES or self.paired
        if self.classes_last:
            xp, shape = array_namespace(scores), classes_second(shape)
            target, weights = (
                xp.moveaxis(part, -1, 1) if part is not None and part.ndim == scores.ndim else part
                for part in (target, weights)
            )
        if not classes:
            target = like_scores(target, "target", shape)
        elif target.shape != shape:
            target = for_each_row(target, "target", shape)
        elif self.paired:
            target = _second_share(target, own, ignore_index)
        weights = None if weights is None else spread_weights(weights, shape, classes)
        if class_weights is not None:
            target, factors = _weigh_classes(class_weights, own, target, self.layout)
            weights = factors if weights is None else factors * weights
        return own, target, weights


def has_one_score(shape: tuple[int, ...]) -> bool:
    return len(shape) == 1 or (len(shape) > 1 and shape[1] == 1)


def classes_second(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Move the last axis of a shape to the second place."""
    return (*shape[:1], *shape[1:][-1:], *shape[1:-1])


def without_classes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[0], *shape[2:])


def like_scores(values: Any, name: str, shape: tuple[int, ...]) -> Any:
    """Return a value for each score. If the scores have one channel, it may be left out; so may (n,) have one."""
    if values.shape == shape:
        return values
    if has_one_score(shape) and values.shape == ((shape[0], 1) if len(shape) == 1 else without_classes(shape)):
        return values.reshape(shape)
    raise ValueError(f"{name} has shape {tuple(values.shape)}, but these scores need {tuple(shape)}.")


def for_each_row(values: Any, name: str, shape: tuple[int, ...]) -> Any:
    """Return a value for each row or pixel of scores that have classes on their second axis."""
    if values.shape == without_classes(shape):
        return values
    if values.shape == (shape[0], 1, *shape[2:]):
        return values[:, 0]
    raise ValueError(f"{name} has shape {tuple(values.shape)}, but these scores need {without_classes(shape)}.")


def spread_weights(weights: Any, shape: tuple[int, ...], classes: bool) -> Any:
    """Return a weight for each cell or, with ``classes``, for each row, from those or from one for each sample."""
    xp, wanted = array_namespace(weights), without_classes(shape) if classes else shape
    if weights.shape == shape[:1]:
        return xp.broadcast_to(weights.reshape(-1, *[1] * (len(wanted) - 1)), wanted)
    if classes:
        return for_each_row(weights, "sample_weight", shape)
    if len(shape) > 1 and weights.shape in (without_classes(shape), (shape[0], 1, *shape[2:])):
        return xp.broadcast_to(weights.reshape(shape[0], 1, *shape[2:]), shape)  # one for all the labels of a pixel
    return like_scores(weights, "sample_weight", shape)


def _second_share(target: Any, scores: Any, ignore_index: int) -> Any:
    """Return the second class's part of a one-hot or soft target of two classes."""
    xp = array_namespace(target)
    first, second = (xp.astype(target[:, place], scores.dtype, copy=False) for place in (0, 1))
    valid = required(xp.all((abs(first + second - 1) <= ROUNDING) | (second == ignore_index)), refuse_shares)
    return second if valid is None else xp.where(valid, second, math.nan)


def _weigh_classes(weight: Any, scores: Any, target: Any, layout: str) -> tuple[Any, Any]:
    """Return the target, and the factor on each of its weights, if a row of class c counts ``weight[c]`` times.

    A soft label stands for a row of each class, so its classes' shares change too. Marks are left as they are.
    """
    xp, n_weights = array_namespace(scores), scores.shape[1] if layout in (CLASSES, LABELS) else 2
    if weight.shape[0] != n_weights:
        raise ValueError(f"weight has {weight.shape[0]} entries, but these scores need {n_weights}.")
    if layout == LABELS:
        return target, xp.broadcast_to(by_class(weight, scores), scores.shape)
    if target.ndim < scores.ndim:
        return target, weight[xp.astype(target, xp.int32).clip(0, n_weights - 1)]
    target = xp.astype(target, weight.dtype)
    shares = target.clip(0, 1)
    if layout == CLASSES:
        masses = by_class(weight, scores) * shares
        factors = masses.sum(1)
        totals = (factors / shares.sum(1))[:, None]
    else:
        masses = weight[1] * shares
        totals = factors = masses + weight[0] * (1 - shares)
    return xp.where((shares == target) & (totals > 0), masses / totals, target), factors
