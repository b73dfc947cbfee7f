"""What a binary loss carries from one training step to the next, all in one vector of numbers."""

import numpy as np

from metricfit._checks import Floats
from metricfit.decisions._threshold import best_cut
from metricfit.games._payoffs import spread
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._counts import Counts, better_than_chance, evaluate

# A game is widened with earlier rows until it holds this many of each class; a constraint needs more to be measured.
ENOUGH, ENOUGH_FOR_CONSTRAINTS = 4, 32
# The running confusion matrix forgets at the pace of this many rows of the rarer class.
_HORIZON = 500
# The cut aims a little inside its constraints, since one that just meets them misses them half of the time.
_CONFIDENCE = 0.7
_LOG_MULTIPLIERS = (-6.0, 4.0)
_STEPS, _ROWS, _IDLE, _WARNED, _HELD, _HEAD = range(6)


class Memory:
    """Reads and updates the vector: step counts, a running confusion matrix, log multipliers, and the queue.

    The queue is a ring of scores, one of labels and one of weights.
    """

    def __init__(self, metric: ConfusionMetric, queue: int) -> None:
        self.metric, self.queue = metric, queue
        self.cells = slice(_HEAD + 1, _HEAD + 5)
        self.logs = slice(self.cells.stop, self.cells.stop + len(metric.constraints))
        self.size = self.logs.stop + 3 * queue
        self._enough = ENOUGH_FOR_CONSTRAINTS if metric.constraints else ENOUGH

    def multipliers(self, state: Floats) -> tuple[float, ...]:
        """Return the constraints' multipliers, to the nearest half octave so that games can be reused."""
        return tuple(2 ** (round(2 * log) / 2) for log in state[self.logs].tolist())

    def widen(
        self, state: Floats, scores: Floats, truth: Floats, weights: Floats | None
    ) -> tuple[Floats, Floats, Floats | None]:
        """Return the batch followed by as many recent rows as the game needs, and put the batch in the queue."""
        n, positives = len(scores), np.count_nonzero(truth)
        window = scores, truth, weights
        if n >= self.queue or min(positives, n - positives) >= 5 * self._enough:
            state[_HELD] = 0  # batches like this one need no queue, and keeping it up costs time
            return window
        ring, head = state[self.logs.stop :].reshape(3, -1), int(state[_HEAD])
        held = min(int(state[_HELD]), self.queue - n)
        state[_HELD] = held + n
        if held and min(positives, n - positives) < self._enough:
            recent = ring.take(np.arange(head, head + held), axis=1, mode="wrap")
            # Sizes double, which keeps the number of different games small.
            size = max(64, 1 << n.bit_length())
            while (
                size - n < held and not self._enough <= positives + recent[1, : size - n].sum() <= size - self._enough
            ):
                size *= 2
            recent = recent[:, : size - n]
            pooled = None
            if weights is not None or (recent[2] != 1).any():
                pooled = np.concatenate([np.ones(n) if weights is None else weights, recent[2]])
            window = np.concatenate([scores, recent[0]]), np.concatenate([truth, recent[1]]), pooled
        state[_HEAD] = head = (head - n) % self.queue
        places = slice(head, head + n) if head + n <= self.queue else np.arange(head, head + n) % self.queue
        ring[0, places], ring[1, places], ring[2, places] = scores, truth, 1.0 if weights is None else weights
        return window

    def is_starved(self, state: Floats, n: int, idle: bool) -> bool:
        """Count a step, and return True, once, if most steps have taught nothing although the queue has filled."""
        state[_STEPS] += 1
        state[_ROWS] += n
        if not idle:
            return False
        state[_IDLE] += 1
        settled = state[_STEPS] >= 20 and state[_ROWS] >= self.queue
        if state[_WARNED] or not settled or state[_IDLE] <= 0.75 * state[_STEPS]:
            return False
        state[_WARNED] = 1
        return True

    def count(self, state: Floats, scores: Floats, truth: Floats, weights: Floats | None) -> None:
        """Add a batch, decided at 0, to the running confusion matrix that constraints are reported on."""
        if self.metric.constraints:
            positives = np.count_nonzero(truth)
            state[self.cells] *= np.exp(-min(positives, len(truth) - positives) / _HORIZON)
            state[self.cells] += _cells(scores > 0, truth, weights)

    def report(self, state: Floats) -> list[ConstraintReport]:
        cells = state[self.cells]
        if not (cells.any() and self.metric.constraints):
            return [
                {"constraint": c.text, "value": np.nan, "bound": c.bound, "met": False} for c in self.metric.constraints
            ]
        return self.metric.report_constraints(Counts(*cells))

    def steer(self, state: Floats, cut: float, n: int, scores: Floats, truth: Floats, weights: Floats | None) -> float:
        """Raise the multiplier of each constraint that the game's own cut breaks, and lower the others.

        Return the best cut that does meet the constraints.
        """
        counts = Counts(*_cells(scores > cut, truth, weights))
        grid = better_than_chance(counts.ap[0], counts.an[0])
        slacks = [
            c.slack(evaluate(c.formula, counts)[0]) / spread(evaluate(c.formula, grid)) for c in self.metric.constraints
        ]
        steps = np.clip(np.nan_to_num(slacks), -0.2, 0.2) * n / len(scores)
        state[self.logs] = np.clip(state[self.logs] - steps, *_LOG_MULTIPLIERS)
        return best_cut(self.metric, scores, truth > 0, weights, _CONFIDENCE).threshold


def _cells(called: np.ndarray, truth: Floats, weights: Floats | None) -> Floats:
    """Return tp, fp, fn and tn."""
    return np.bincount(2 * ~called + (truth == 0), weights, minlength=4).astype(np.float64)
