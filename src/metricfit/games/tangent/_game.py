"""The minibatch step of the tangent game, for one label a row or for many.

Near given counts, a smooth metric charges a price for each class's misses and another for its false alarms. The step
keeps running counts of the model's own decisions, and trains at the prices there. Constraints add their own prices,
times multipliers that rise while they are missed. As in ``_losses``, it is all array operations of any library.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from array_api_compat import array_namespace, device

from metricfit.games.tangent._losses import Played, cheapest_class, log_softmax, softmax_loss, two_class_loss
from metricfit.metrics._class_metric import ClassMetric, break_even, prices

# The running counts forget at the pace of this many rows, or of this many for each class if that is more.
_HORIZON = 2000
_HORIZON_PER_CLASS = 50
# However large a batch is, the counts keep this much of their past, so that the prices do not swing back and forth.
_LEAST_KEPT = 0.8
_LOG2_MULTIPLIER_RANGE = (-8.0, 6.0)
# A class's rows weigh at least this much, against the mean, so that its probability can still be estimated.
_LEAST_WEIGHT = 0.01


class TangentState(NamedTuple):
    """``class_counts`` holds the running tp, fp, fn and tn of each class or label, shaped (4, n_classes)."""

    class_counts: Any
    class_log2_multipliers: Any


TangentState.__module__ = "metricfit.pickled"


def count_cells(called: Any, truth: Any, weights: Any) -> Any:
    """Return the (4, n_classes) counts of decisions and truth shaped (n_samples, n_classes), and of weighted cells."""
    xp = array_namespace(called)
    positive, negative = weights * truth, weights * (1 - truth)
    cells = (called * positive, called * negative, (1 - called) * positive, (1 - called) * negative)
    return xp.stack([xp.sum(cell, axis=0) for cell in cells])


def one_hot(codes: Any, like: Any) -> Any:
    xp = array_namespace(like)
    return xp.astype(codes[:, None] == xp.arange(like.shape[1], device=device(like)), like.dtype)


class TangentGame:
    """The game of a metric at a temperature from 0 to 1. It keeps nothing between calls."""

    def __init__(self, metric: ClassMetric, temperature: float) -> None:
        self.metric = metric
        self.temperature = temperature

    def _shares(self, counts: Any) -> Any:
        """Return the counts as shares of the rows, which single precision can multiply, with no cell empty."""
        xp = array_namespace(counts)
        # Half a row is added to each cell, or less if the weights are so small that it would outweigh the rows.
        total = xp.max(xp.sum(counts, axis=0))
        padded = counts + xp.clip(total / (20 * counts.shape[1]), 1e-30, 0.5)
        return padded / xp.max(xp.sum(padded, axis=0))

    def _lagrangian(self, state: TangentState) -> tuple[Any, list[Any]]:
        """Return the slopes of the metric plus its weighted constraints, and each constraint's slack in like units."""
        xp, shares = array_namespace(state.class_counts), self._shares(state.class_counts)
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
        slacks = xp.clip(xp.stack(self._lagrangian(state)[1]), -0.05, 0.05)
        logs = xp.clip(state.class_log2_multipliers - rate * slacks, *_LOG2_MULTIPLIER_RANGE)
        return state._replace(class_log2_multipliers=logs)

    def observe(
        self, state: TangentState, called: Any, truth: Any, weights: Any, pool: Callable[[Any], Any]
    ) -> TangentState:
        """Return the state after a batch of decisions. ``pool`` sums an array over the processes that share a step."""
        xp, n_classes = array_namespace(called), called.shape[1]
        counts = count_cells(called, truth, weights)
        sums = pool(xp.concat([counts, xp.full_like(counts[:1], called.shape[0])]))
        kept = xp.clip(xp.exp(-sums[4, 0] / max(_HORIZON, _HORIZON_PER_CLASS * n_classes)), min=_LEAST_KEPT)
        return self.advance(state, sums[:4], kept, rate=20 * (1 - kept))

    def play_labels(self, state: TangentState, scores: Any, truth: Any) -> Played:
        """Return the loss of each cell of a matrix of labels, of which those above 0 are to be predicted."""
        miss, alarm = self.prices(state)
        return two_class_loss(scores, truth, break_even(miss, alarm), self.temperature)

    def class_weights(self, counts: Any) -> Any:
        """Return the weight of each class's rows, 1 on average, for one label a row.

        It is what is at stake in such a row, to the power ``1 - temperature``. The stakes are a typical classifier's
        rather than the model's own, so that the scores have a fixed target.
        """
        xp, shares = array_namespace(counts), self._shares(counts)
        ap = shares[0] + shares[2]
        miss, alarm = self.metric.typical_prices(ap, shares[1] + shares[3])
        stakes = xp.abs(miss + alarm) + 1e-30
        weights = xp.clip(stakes * xp.sum(ap) / xp.sum(stakes * ap), min=_LEAST_WEIGHT) ** (1 - self.temperature)
        return weights * xp.sum(ap) / xp.sum(weights * ap)

    def play_classes(self, state: TangentState, scores: Any, truth: Any) -> tuple[Played, Any]:
        """Return each row's loss, and the factor on its weight. ``truth`` has a column for each class."""
        return softmax_loss(scores, truth), truth @ self.class_weights(state.class_counts)

    def choose_classes(self, state: TangentState, scores: Any) -> Any:
        """Return each row's cheapest class, under the probabilities that the weighted loss trains the scores for."""
        xp = array_namespace(scores)
        logs = log_softmax(scores - xp.log(self.class_weights(state.class_counts)))
        return cheapest_class(xp.exp(logs), *self.prices(state))
