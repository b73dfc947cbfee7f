"""The running counts of the tangent game, and the prices that they imply.

Near given counts, a smooth metric charges a price for each class's misses and another for its false alarms. The game
keeps running counts of the model's own decisions, and trains at the prices there. Constraints add their own prices,
times multipliers that rise while they are missed. As in ``_losses``, it is all array operations of any library.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from array_api_compat import array_namespace

from metricfit.games.tangent._two_classes import TwoClasses
from metricfit.metrics._class_metric import ClassMetric, prices

# The running counts forget at the pace of this many rows, or of this many rows of an average class if that is more.
HORIZON = 2000
HORIZON_OF_CLASS = 50
# However large a batch is, the counts keep this much of their past, so that the prices do not swing back and forth.
LEAST_KEPT = 0.8
_LOG2_MULTIPLIER_RANGE = (-8.0, 6.0)
# A class's rows weigh at least this much, against the mean, so that its probability can still be estimated.
LEAST_WEIGHT = 0.01


class TangentState(NamedTuple):
    """``class_counts`` holds the running tp, fp, fn and tn of each class or label, shaped (4, n_classes)."""

    class_counts: Any
    class_log2_multipliers: Any


TangentState.__module__ = "metricfit.pickled"


def count_cells(called: Any, truth: Any, weights: Any, per_sample: bool = False) -> Any:
    """Count decisions shaped (n_samples, n_classes, ...) against the truth. The weights of the cells may be None.

    The counts are (4, n_classes), or ``per_sample`` (4, n_classes, n_samples).
    """
    xp = array_namespace(called)
    axes = tuple(range(2, called.ndim)) if per_sample else (0, *range(2, called.ndim))
    if weights is None:
        total = math.prod(called.shape[axis] for axis in axes)
    else:
        total = xp.sum(xp.broadcast_to(weights, called.shape), axis=axes)
        called = called * weights
    tp, pp = xp.sum(called * truth, axis=axes), xp.sum(called, axis=axes)
    ap = xp.sum(truth if weights is None else truth * weights, axis=axes)
    counts = xp.stack([tp, pp - tp, ap - tp, total - ap - pp + tp]).clip(min=0.0)
    return xp.permute_dims(counts, (0, 2, 1)) if per_sample else counts


class TangentGame:
    """The game of a metric at a temperature from 0 to 1. It keeps nothing between calls."""

    def __init__(self, metric: ClassMetric | TwoClasses, temperature: float) -> None:
        self.metric: Any = metric
        self.temperature = temperature

    def shares(self, counts: Any) -> Any:
        """Return the counts as shares of the rows, which single precision can multiply, with no cell empty."""
        xp = array_namespace(counts)
        # Half a row is added to each cell, or less if the weights are so small that it would outweigh the rows.
        total = xp.max(xp.sum(counts, axis=0))
        padded = counts + (total / (20 * counts.shape[1])).clip(1e-30, 0.5)
        return padded / xp.max(xp.sum(padded, axis=0))

    def _lagrangian(self, state: TangentState) -> tuple[Any, list[Any]]:
        """Return the slopes of the metric plus its weighted constraints, and each constraint's slack in like units."""
        xp, shares = array_namespace(state.class_counts), self.shares(state.class_counts)
        gain, *slacks = self.metric.linearised(shares)

        def size(slopes: Any) -> Any:
            miss, alarm = prices(slopes)
            return xp.sum((xp.abs(miss) + xp.abs(alarm)) * (shares[0] + shares[2])) + 1e-30

        slopes = gain.slopes / size(gain.slopes)
        for place, slack in enumerate(slacks):
            slopes = slopes + 2 ** state.class_log2_multipliers[place] * slack.slopes / size(slack.slopes)
        return slopes, [slack.value / size(slack.slopes) for slack in slacks]

    def prices(self, state: TangentState) -> tuple[Any, Any]:
        """Return the price of a miss and of a false alarm, for each class."""
        return prices(self._lagrangian(state)[0])

    def advance(self, state: TangentState, counts: Any, kept: Any, rate: Any) -> TangentState:
        """Add counts to what is ``kept`` of the old ones, and move the multipliers by dual ascent at this rate."""
        xp = array_namespace(counts)
        state = state._replace(class_counts=kept * state.class_counts + counts)
        if not self.metric.constraints:
            return state
        slacks = xp.stack(self._lagrangian(state)[1]).clip(-0.05, 0.05)
        logs = (state.class_log2_multipliers - rate * slacks).clip(*_LOG2_MULTIPLIER_RANGE)
        return state._replace(class_log2_multipliers=logs)

    def learn(self, state: TangentState, counts: Any, n_rows: Any) -> TangentState:
        """Return the state after a batch with these counts, which came from this many rows."""
        xp, shares = array_namespace(counts), self.shares(state.class_counts)
        rarer = xp.mean(xp.minimum(shares[0] + shares[2], shares[1] + shares[3]))
        kept = xp.exp(-n_rows / (HORIZON_OF_CLASS / rarer).clip(min=HORIZON)).clip(min=LEAST_KEPT)
        return self.advance(state, counts, kept, rate=20 * (1 - kept))

    def observe(
        self, state: TangentState, called: Any, truth: Any, weights: Any, pool: Callable[[Any], Any]
    ) -> TangentState:
        """Return the state after a batch of decisions. ``pool`` sums an array over the processes that share a step."""
        xp, counts = array_namespace(called), count_cells(called, truth, weights)
        sums = pool(xp.concat([counts, xp.full_like(counts[:1], called.shape[0])]))
        return self.learn(state, sums[:4], sums[4, 0])

    def typical_stakes(self, shares: Any) -> Any:
        """Return what is at stake in a row of each class, for one label a row.

        The stakes are a typical classifier's rather than the model's own, so that the scores have a fixed target.
        """
        miss, alarm = self.metric.typical_prices(shares[0] + shares[2], shares[1] + shares[3])
        return abs(miss + alarm) + 1e-30

    def class_weights(self, counts: Any) -> Any:
        """Return the weight of each class's rows, 1 on average: their stakes to the power ``1 - temperature``."""
        xp, shares = array_namespace(counts), self.shares(counts)
        ap, stakes = shares[0] + shares[2], self.typical_stakes(shares)
        weights = (stakes * xp.sum(ap) / xp.sum(stakes * ap)).clip(min=LEAST_WEIGHT) ** (1 - self.temperature)
        return weights * xp.sum(ap) / xp.sum(weights * ap)
