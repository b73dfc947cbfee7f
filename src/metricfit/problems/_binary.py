"""What the problems of two classes share: one game over a whole batch, whose loss ignores a shift of the scores."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from metricfit._checks import Array, Floats
from metricfit.games._batch_losses import BatchLoss
from metricfit.problems._base import Batch, Decided, Problem, Step

# With the option `binned`, more rows than this are played on scores rounded to this many steps of their range.
_BINNED_ROWS = 50_000
_BINS = 4096


class BinaryState(NamedTuple):
    """``queue`` has recent scores, labels and weights as its rows, newest first. A free place has the weight 0.

    Under constraints, ``counts`` is a running tp, fp, fn and tn at the threshold 0.
    """

    queue: Floats
    counts: Floats
    log2_multipliers: Floats


class GameRows(NamedTuple):
    """The rows of one game. ``truth`` is 1.0 for a positive row and 0.0 for a negative one."""

    scores: Floats
    truth: Floats
    weights: Floats | None

    @property
    def total(self) -> float:
        return len(self.scores) if self.weights is None else float(self.weights.sum())


class BinaryProblem(Problem):
    is_shift_invariant = True
    tunes_decision = True
    # A batch is widened with rows from the queue until it holds this many of each class.
    enough = 4

    def positive(self, y: Batch) -> Array:
        return y.codes == int(self.sign > 0)

    def decide_calibrated(self, scores: Floats, y: Batch) -> Decided:
        return self.decide(scores, y)

    def _beyond(self, scores: Floats, y: Batch) -> float:
        """Return a threshold that gives every row the one class that these rows have."""
        return self.sign * (float(scores.min()) - 1 if self.positive(y)[0] else float(scores.max()) + 1)

    @abstractmethod
    def _play(self, state: BinaryState, rows: GameRows) -> BatchLoss | None:
        """Return the loss, or None if the rows are of one class."""

    def _learn(self, state: BinaryState, rows: GameRows, played: BatchLoss, share: float) -> tuple[float, BinaryState]:
        """Return the threshold to centre on, and the next state. The step's own batch is a ``share`` of the rows."""
        return played.threshold, state

    def init(self) -> BinaryState:
        return BinaryState(np.zeros((3, self.options.queue)), np.zeros(4), np.zeros(len(self.metric.constraints)))

    def _rows(self, scores: Floats, y: Batch) -> GameRows:
        truth = y.codes if self.sign > 0 else 1 - y.codes
        return GameRows(scores.ravel(), truth.astype(np.float64), y.weights)

    def evaluate(self, state: BinaryState, scores: Floats, y: Batch) -> Step:
        rows = self._rows(scores, y)
        return _as_step(self._play(state, rows), rows, rows)

    def step(self, state: BinaryState, scores: Floats, y: Batch) -> tuple[Step, BinaryState]:
        rows = self._rows(scores, y)
        if not (self.options.binned and len(scores) > _BINNED_ROWS):
            return self._step(state, rows)
        bins, place = _binned(rows)
        step, state = self._step(state, bins)
        assert bins.weights is not None
        gradient = (step.gradient[:, 0] / bins.weights).take(place)
        if rows.weights is not None:
            gradient *= rows.weights
        return step._replace(gradient=gradient[:, None], weights=rows.weights), state

    def _step(self, state: BinaryState, rows: GameRows) -> tuple[Step, BinaryState]:
        window, queue = _widen(rows, state.queue, self.enough)
        if queue is not state.queue:
            state = state._replace(queue=queue)
        played = self._play(state, window)
        if played is not None:
            threshold, state = self._learn(state, window, played, len(rows.scores) / len(window.scores))
            played = played._replace(threshold=threshold)
        return _as_step(played, rows, window), state


def _as_step(played: BatchLoss | None, rows: GameRows, window: GameRows) -> Step:
    """Return the batch's part of a game that was played over a window, which starts with the batch."""
    n = len(rows.scores)
    if played is None:
        return Step(0.0, np.zeros((n, 1)), rows.weights, offset=0.0, idle=True)
    loss = played.loss if window is rows else played.loss * rows.total / window.total
    return Step(loss, played.gradient[:n, None], rows.weights, offset=max(-1.0, min(1.0, played.threshold)))


def _widen(rows: GameRows, queue: Floats, enough: int) -> tuple[GameRows, Floats]:
    """Return the batch followed by as many recent rows as its game needs, and the queue with the batch in it."""
    n, capacity = len(rows.scores), queue.shape[1]
    n_positive = np.count_nonzero(rows.truth)
    rarer = min(n_positive, n - n_positive)
    if n >= capacity or rarer >= 5 * enough:  # batches like this one need no queue, and keeping it up costs time
        return rows, np.zeros_like(queue) if capacity and queue[2, 0] else queue
    joined = np.empty_like(queue)
    joined[0, :n], joined[1, :n], joined[2, :n] = rows.scores, rows.truth, 1.0 if rows.weights is None else rows.weights
    joined[:, n:] = queue[:, : capacity - n]
    if rarer >= enough or not queue[2, 0]:
        return rows, joined
    held = np.count_nonzero(joined[2])
    size = max(64, 1 << n.bit_length())  # sizes double, which keeps the number of different games small
    while size < held and not enough <= joined[1, :size].sum() <= size - enough:
        size *= 2
    scores, truth, weights = joined[:, : min(size, held)]
    return GameRows(scores, truth, None if (weights == 1).all() else weights), joined


def _binned(rows: GameRows) -> tuple[GameRows, Array]:
    """Merge the rows of one class and nearly one score into one weighted row, and say where each row went."""
    low = float(rows.scores.min())
    width = (float(rows.scores.max()) - low) / _BINS or 1.0
    cells = ((rows.scores - (low - width / 2)) * (1 / width)).astype(np.intp)
    cells += cells + (rows.truth > 0)
    masses = np.bincount(cells, rows.weights).astype(np.float64)
    used = np.flatnonzero(masses)
    bins = GameRows(low + width * (used // 2), (used % 2).astype(np.float64), masses[used])
    return bins, (np.cumsum(masses > 0) - 1).take(cells)
