"""Reading a target: ignored marks, soft labels, label smoothing, and what is refused."""

import math
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from metricfit._checks import check_finite
from metricfit.games.tangent._operations import constant, is_class, required
from metricfit.losses._base import Call, to_floats

# Probabilities in half precision sum to 1 only this closely.
ROUNDING = 0.02


class Truth(NamedTuple):
    """A target, with 0 wherever it is not ``known``: where it is ignored, or has no weight.

    ``known`` and the weights, if any, have no axis of classes. ``valid`` is None if the values have been checked.
    """

    values: Any
    known: Any
    weights: Any
    valid: Any

    def shares(self, scores: Any) -> Any:
        """Return the probability of each class or label, shaped like the scores."""
        if self.values.ndim == scores.ndim:
            return self.values
        return array_namespace(scores).astype(is_class(self.values, scores) & self.known[:, None], scores.dtype)

    @property
    def masses(self) -> Any:
        return self.known if self.weights is None else self.weights


def read_truth(call: Call, classes: bool, ignore_index: int) -> Truth:
    """Read labels shaped like the scores or, for ``classes``, those or class numbers."""
    scores, target, weights = call[:3]
    xp, numbered = array_namespace(scores), target.ndim < scores.ndim
    highest, has_shares = scores.shape[1] - 1 if numbered else 1, classes and not numbered
    if not (numbered and xp.isdtype(target.dtype, "signed integer")):
        target = xp.astype(target, scores.dtype, copy=False)
    # With one score, 0 and 1 are labels even if one of them is the index to ignore.
    known = target != (ignore_index if numbered or not 0 <= ignore_index <= 1 else -100)
    known = xp.all(known, axis=1) if has_shares else known
    checks = []
    if weights is not None:
        checks.append((weights >= 0) & (weights < math.inf))
        known = known & (weights > 0)
        weights = weights * known
    values = xp.where(known[:, None] if has_shares else known, target, constant(target, 0))
    checks.append(values == (xp.round(values) if numbered else values).clip(0, highest))
    if has_shares:
        checks.append((abs(values.sum(1) - 1) <= ROUNDING) | ~known)

    def refuse() -> None:
        if call.weights is not None:
            check_weights(to_floats(call.weights))
        found = to_floats(values)
        if (wrong := found[found != (found.round() if numbered else found).clip(0, highest)]).size:
            labels = f"class numbers from 0 to {highest}" if numbered else "0 and 1 only, or soft labels between them"
            raise ValueError(f"target holds {wrong[0]:g}; pass {labels}, or ignore_index={ignore_index}.")
        refuse_shares()

    valid = checks[0].all() if len(checks) == 1 else xp.stack([check.all() for check in checks]).all()
    return Truth(values, known, weights, required(valid, refuse))


def smoothed(shares: Any, known: Any, label_smoothing: float, classes: bool) -> Any:
    """Spread a part of each known label evenly over the classes, or over 0 and 1."""
    if not label_smoothing:
        return shares
    return ((1 - label_smoothing) * shares + label_smoothing / (shares.shape[1] if classes else 2)) * known


def check_weights(weights: Any) -> Any:
    if (check_finite(weights, "sample_weight") < 0).any():
        raise ValueError(f"sample_weight holds {np.min(weights):g}; weights cannot be negative.")
    return weights


def refuse_shares() -> None:
    raise ValueError(
        "target is shaped like the scores, so it is read as the probabilities of the classes, but they do not sum to "
        "1. If each cell is a label of its own, pass multilabel=True."
    )
