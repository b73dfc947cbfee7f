"""Decisions that are array operations, so that they run on any device and export with a network."""

import math
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from metricfit._checks import Floats
from metricfit.games.tangent._losses import class_risks
from metricfit.games.tangent._operations import argmin, by_class, is_class, like, sigmoid, softmax


def _beside(values: Any, scores: Any) -> Any:
    return by_class(like(values, scores), scores)


class LabelRule(NamedTuple):
    """A label's log-odds rise in straight pieces between four knots, and it is called above its threshold.

    The arrays have a column for each label. With ``at_least_one``, the best label of a row is always called.
    """

    knots: Floats
    log_odds: Floats
    thresholds: Floats
    at_least_one: bool = False

    def margins(self, scores: Any) -> Any:
        """Return the log-odds less the threshold. They count from the second knot, as the outer ones lie far away."""
        slopes = np.diff(self.log_odds, axis=0) / np.maximum(np.diff(self.knots, axis=0), 1e-300)
        margins = _beside(self.log_odds[1] - self.thresholds, scores)
        for low, high, slope in zip(self.knots[:-1], self.knots[1:], slopes, strict=True):
            inside = scores.clip(_beside(low, scores), _beside(high, scores))
            margins = margins + _beside(slope, scores) * (inside - _beside(self.knots[1].clip(low, high), scores))
        return margins

    def decide(self, scores: Any, costs: Any = None) -> Any:
        margins = self.margins(scores)
        return (margins > 0) | is_class(argmin(-margins), scores) if self.at_least_one else margins > 0

    def probabilities(self, scores: Any) -> Any:
        return sigmoid(self._replace(thresholds=0 * self.thresholds).margins(scores))


class ClassRule(NamedTuple):
    """The probabilities are ``softmax(slope * scores + offsets)``. To decide, ``shifts`` come off those logits.

    The answer is the cheapest action of the table ``costs[class, action]`` or, if there is none, the cheapest class
    when taking t for a costs ``miss[t] + alarm[a]``.
    """

    slope: float
    offsets: Any
    shifts: Any
    miss: Any = None
    alarm: Any = None
    costs: Any = None

    def probabilities(self, scores: Any) -> Any:
        return softmax(self.slope * scores + _beside(self.offsets, scores))

    def decide(self, scores: Any, costs: Any = None) -> Any:
        """``costs``, shaped (n_rows, n_classes, n_actions), take the place of the rule's own."""
        xp, n_classes = array_namespace(scores), scores.shape[1]
        probabilities = self._replace(offsets=self.offsets - self.shifts).probabilities(scores)
        if costs is None and self.costs is None:
            risks = class_risks(probabilities, like(self.miss + self.alarm, scores), like(self.alarm, scores))
        elif costs is None:
            risks = xp.moveaxis(xp.moveaxis(probabilities, 1, -1) @ like(self.costs, scores), -1, 1)
        else:
            rows = xp.moveaxis(self.probabilities(scores), 1, -1)
            risks = xp.moveaxis((rows[..., None] * costs.reshape(*rows.shape, -1)).sum(-2), -1, 1)
        allowed = xp.where(scores == -math.inf, math.inf, risks[:, :n_classes])
        return argmin(xp.concat([allowed, risks[:, n_classes:]], axis=1) if risks.shape[1] > n_classes else allowed)
