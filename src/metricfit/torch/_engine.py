"""What ``MetricLoss`` does on arrays, round its problem: checks, ignored rows, other processes and the reduction."""

from functools import partial
from typing import NamedTuple

import numpy as np

from metricfit._checks import Array, Floats, Ints, check_finite
from metricfit._warnings import warn
from metricfit.games._jit import kernel
from metricfit.games.cost._game import RowCostGame
from metricfit.metrics import Metric
from metricfit.problems import Batch, Options, Problem, State, Step, bind
from metricfit.torch import _distributed
from metricfit.torch._bridge import Call, register


class LossOptions(NamedTuple):
    """The arguments of ``MetricLoss``, once checked."""

    game: str
    smoothing: float
    center: bool
    queue: int
    reduction: str
    ignore_index: int
    distributed: bool


class Engine:
    """Plays a metric on one score for each row, or with ``score_per_class`` on any number of columns."""

    def __init__(self, metric: Metric, options: LossOptions, score_per_class: bool) -> None:
        self.metric = metric
        self.options = options
        self.per_row = options.reduction == "none"
        self.handle = register(self)
        self._training = Options(
            smoothing=options.smoothing, game=options.game, queue=options.queue, score_per_class=score_per_class
        )
        self._problems: dict[int, Problem] = {}
        # Any number of classes will do to learn the parts of the state.
        self.prototype = self._problem(len(metric.default_classes(2)) if score_per_class else 1)
        self.state_names: tuple[str, ...] = self.prototype.fresh_state._fields
        self.n_steps = self._n_idle_steps = self._n_rows = 0
        self._has_warned = False
        # The rows of the last training step, or until then some of each class.
        self.last_rows = Batch(np.arange(100) % 2)

    def _problem(self, n_columns: int) -> Problem:
        if n_columns not in self._problems:
            classes = self.metric.default_classes(n_columns) if n_columns > 1 else range(2)
            if n_columns > 1 and len(classes) != n_columns:
                raise ValueError(f"scores has {n_columns} columns, but {self.metric!r} has {len(classes)} classes.")
            self._problems[n_columns] = bind(self.metric, classes, self._training)
        return self._problems[n_columns]

    def __call__(self, call: Call, state: list[Floats]) -> tuple[Floats | float, Floats]:
        scores = call.scores if call.scores.ndim == 2 else call.scores[:, None]
        problem = self._problem(scores.shape[1])
        if call.target.size == len(scores):
            loss, gradient = self._loss(problem, call if scores is call.scores else call._replace(scores=scores), state)
            return loss, gradient.reshape(call.scores.shape)
        if problem.label_problem is None:
            return self._joint_loss(problem, call, state)
        labels, empty = problem.label_problem, list(problem.label_problem.fresh_state)
        columns = [
            self._loss(labels, call._replace(scores=scores[:, [j]], target=truth), empty)
            for j, truth in enumerate(call.target.reshape(scores.shape).T)
        ]
        return sum(loss for loss, _ in columns) / len(columns), np.hstack([part for _, part in columns]) / len(columns)

    def _joint_loss(self, problem: Problem, call: Call, state: list[Floats]) -> tuple[float, Floats]:
        """Return the loss of a matrix of labels that one game ties together, as a mean over the labels."""
        target = call.target.reshape(call.scores.shape)
        weights = np.ones(len(target)) if call.weights is None else _checked_weights(call.weights)
        weights = weights[:, None] * (target != self.options.ignore_index)
        if (wrong := target[(weights > 0) & (target != 0) & (target != 1)]).size:
            raise ValueError(
                f"target holds {wrong[0]:g}; the metric {str(self.metric)!r} takes labels of 0 and 1 only."
            )
        n_processes = _distributed.world_size() if call.training and self.options.distributed else 1
        y = Batch((target == 1).astype(np.intp), weights)
        if n_processes > 1:
            y = y._replace(pool=partial(_distributed.add_up, device=call.device))
        scores = check_finite(np.where(weights > 0, call.scores, 0.0), "scores")
        step, after = problem.step_labels(problem.fresh_state._make(state), scores, y, call.training)
        _overwrite(state, after)
        loss, total = y.pool(np.array([step.loss, y.total])).tolist()
        scale = 1 / total if total and self.options.reduction == "mean" else 1 / scores.shape[-1]
        return loss * scale, step.gradient * (scale * n_processes)

    def _loss(self, problem: Problem, call: Call, state: list[Floats]) -> tuple[Floats | float, Floats]:
        shared = call.training and self.options.distributed and not self.per_row
        n_processes = _distributed.world_size() if shared else 1
        own = slice(None)
        if n_processes > 1 and not problem.is_separable:
            call, own = _gathered(call)
        y, kept = self._checked(call, problem)
        if n_processes > 1 and problem.is_separable:
            y = y._replace(pool=partial(_distributed.add_up, device=call.device))

        step = self._step(problem, call.scores if kept is None else call.scores[kept], y, call.training, state)
        gradient = step.centred_gradient() if self.options.center else step.gradient
        if self.per_row:
            assert step.row_losses is not None
            return _scattered(step.row_losses, kept, len(call.scores)), _scattered(gradient, kept, len(call.scores))

        loss, total = (step.loss, y.total) if n_processes == 1 else y.pool(np.array([step.loss, y.total])).tolist()
        scale = 1 / total if total and self.options.reduction == "mean" else 1.0
        # DistributedDataParallel averages the processes' gradients, so each gives its share times their number.
        gradient *= scale * n_processes
        return loss * scale, _scattered(gradient, kept, len(call.scores))[own]

    def _checked(self, call: Call, problem: Problem) -> tuple[Batch, Ints | None]:
        """Return the truth of the rows that count, and which those are if some do not."""
        codes = np.empty(len(call.target), np.intp)
        # With one score, 0 and 1 are labels even if one of them is the index to ignore.
        ignored = -1 if problem.n_outputs == 1 else self.options.ignore_index
        plain = _read_plain(call.target.astype(np.float64), call.scores.ravel(), len(problem.classes), ignored, codes)
        if plain and call.weights is None and call.costs is None:
            return Batch(codes), None
        y = Batch(codes if plain else self._codes(call.target, problem), call.weights, call.costs)
        kept = _kept_rows(y)
        _check_scores(call.scores, y.codes, kept, takes_masks=problem.is_separable)
        return y if kept is None else y.of_rows(kept), kept

    def _step(self, problem: Problem, scores: Floats, y: Batch, training: bool, state: list[Floats]) -> Step:
        if not len(scores) and not problem.is_separable:  # a separable one may have sums to pool
            return Step(0.0, np.zeros(scores.shape), None)
        before = problem.fresh_state._make(state)
        if not training:
            return problem.evaluate(before, scores, y)
        step, after = problem.step(before, scores, y)
        _overwrite(state, after)
        self.last_rows = y
        if problem in self._problems.values():
            self._watch(len(scores), step.idle is True)
        return step

    def _watch(self, n_rows: int, idle: bool) -> None:
        """Warn, once, if most steps have taught nothing although the queue has filled."""
        self.n_steps += 1
        self._n_rows += n_rows
        self._n_idle_steps += idle
        settled = self.n_steps >= 20 and self._n_rows >= self.options.queue
        if idle and settled and self._n_idle_steps > 0.75 * self.n_steps and not self._has_warned:
            self._has_warned = True
            warn(
                "Most batches have held one class only, even with the queue, and those teach a confusion metric "
                "nothing. Shuffle the data, use larger batches or a longer queue, or sample the rare class more often."
            )

    def _codes(self, target: Array, problem: Problem) -> Ints:
        """Return each row's class, or -1 if it is ignored."""
        k, ignore = len(problem.classes), self.options.ignore_index
        with np.errstate(invalid="ignore"):
            codes = target.astype(np.intp)
        ignored = target == ignore
        if (wrong := target[~ignored & ((codes != target) | (codes < 0) | (codes >= k))]).size:
            raise ValueError(
                f"target holds {wrong[0]:g}; the metric {str(self.metric)!r} takes labels of 0 and 1 only."
                if problem.n_outputs == 1
                else f"target holds {wrong[0]:g}, but the scores have {k} classes; "
                f"pass class numbers from 0 to {k - 1}, or ignore_index={ignore}."
            )
        return np.where(ignored, -1, codes)

    def decide(self, scores: Floats, costs: Floats | None, state: list[Floats]) -> Ints:
        """Return the number of each row's action, given a score for each class."""
        problem = self._problem(scores.shape[1])
        _check_scores(scores, None, None, takes_masks=problem.is_separable)
        if (empty := (scores == -np.inf).all(axis=1)).any():
            raise ValueError(f"Every score of row {np.argmax(empty)} is -inf; leave at least one class unmasked.")
        if costs is not None:
            return RowCostGame(check_finite(costs, "costs")).decide(scores, problem.temperature)
        decided = problem.aim(problem.fresh_state._make(state))
        return decided.decision.choose(scores - decided.threshold)


def _overwrite(state: list[Floats], after: State) -> None:
    for part, updated in zip(state, after, strict=True):
        if updated is not part:
            part[...] = updated


def _checked_weights(weights: Floats) -> Floats:
    if (check_finite(weights, "sample_weight") < 0).any():
        raise ValueError(f"sample_weight holds {weights.min():g}; weights cannot be negative.")
    return weights


@kernel
def _read_plain(target: Floats, scores: Floats, n_classes: int, ignored: int, codes: Ints) -> bool:
    """Write each row's class, and return whether all rows have one and all scores are finite, as they mostly do.

    On a small batch, the array operations of the full checks would take longer than the game.
    """
    for row, label in enumerate(target):
        if not 0 <= label < n_classes or label == ignored or label != int(label):
            return False
        codes[row] = int(label)
    finite = True
    for score in scores:
        finite &= abs(score) < np.inf
    return finite


def _gathered(call: Call) -> tuple[Call, slice]:
    """Return the rows of all processes, and where this one's lie among them."""
    counted = np.ones(len(call.scores)) if call.weights is None else call.weights
    joined, own = _distributed.gather(np.vstack([call.scores.T, call.target, counted]), call.device)
    weights = None if (joined[-1] == 1).all() else joined[-1]
    return call._replace(scores=np.ascontiguousarray(joined[:-2].T), target=joined[-2], weights=weights), own


def _kept_rows(y: Batch) -> Ints | None:
    """Check the weights and costs, and return the rows that count if some do not."""
    if y.costs is not None:
        check_finite(y.costs, "costs")
    if y.weights is None:
        return None if y.codes.min(initial=0) >= 0 else np.flatnonzero(y.codes >= 0)
    kept = (y.codes >= 0) & (_checked_weights(y.weights) > 0)
    return None if kept.all() else np.flatnonzero(kept)


def _check_scores(scores: Floats, codes: Ints | None, kept: Ints | None, takes_masks: bool) -> None:
    """Refuse NaN and infinity in the rows that count. As a mask, ``-inf`` may rule out any class but the true one."""
    if np.isfinite(scores).all():
        return
    scores = scores if kept is None else _scattered(scores[kept], kept, len(scores))
    masked = (scores == -np.inf) & takes_masks
    unmasked = np.where(masked, 0.0, scores)
    check_finite(unmasked[:, 0] if scores.shape[1] == 1 else unmasked, "scores")
    if codes is not None and (impossible := masked[np.arange(len(scores)), codes]).any():
        row = int(np.argmax(impossible))
        raise ValueError(f"In row {row} the true class {codes[row]} has the score -inf, which rules it out.")


def _scattered(values: Floats, kept: Ints | None, n_rows: int) -> Floats:
    if kept is None:
        return values
    full = np.zeros((n_rows, *values.shape[1:]))
    full[kept] = values
    return full
