"""The losses that a ``Problem`` solves on the host: of all the rows together, of each label, or of each list."""

import math
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device

from metricfit._checks import Array, Floats, check_finite
from metricfit._warnings import warn
from metricfit.games.cost._game import RowCostGame
from metricfit.games.free_count._game import check_options
from metricfit.games.tangent._losses import two_class_loss
from metricfit.games.tangent._operations import like
from metricfit.losses._base import CLASSES, LABELS, ROWS, Call, HostLoss, LossOptions, LossState, to_floats
from metricfit.losses._layout import without_classes
from metricfit.losses._truth import check_weights, read_truth, smoothed
from metricfit.metrics import Metric
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._ndcg import check_gains
from metricfit.problems import Batch, Options, Problem, State, Step, bind


def classes_of(metric: Metric, n_columns: int) -> Any:
    """Return the classes that the columns of scores stand for."""
    classes = metric.default_classes(n_columns)
    if len(classes) != n_columns:
        raise ValueError(f"scores has {n_columns} columns, but {metric!r} has {len(classes)} classes.")
    return classes


def as_rows(values: Array) -> Array:
    """Turn (n_samples, n_classes, ...) into (n_rows, n_classes)."""
    return values if values.ndim == 2 else np.moveaxis(values, 1, -1).reshape(-1, values.shape[1])


def from_rows(rows: Array, shape: tuple[int, ...]) -> Array:
    return rows if len(shape) == 2 else np.moveaxis(rows.reshape(*without_classes(shape), shape[1]), -1, 1)


class ProblemLoss(HostLoss):
    """It remembers the rows of its last steps, for ``is_exact`` and to refuse batches that teach nothing."""

    def __init__(self, metric: Any, options: LossOptions, layout: str) -> None:
        super().__init__(metric, options, layout)
        self.classes = self.decides_on_host = layout == CLASSES
        self._problems: dict[int, Problem] = {}
        # Any number of classes will do to learn the parts of the state.
        self.prototype = self.problem(len(metric.default_classes(2)) if self.classes else 1)
        self.unit = "row" if self.prototype.has_row_losses else None
        self.state_names = tuple(self.init(1))
        self._n_idle_steps = self._n_rows = 0
        self._last_rows = Batch(np.arange(100) % 2)

    def problem(self, n_columns: int) -> Problem:
        if n_columns not in self._problems:
            game = "free_count" if self.options.game == "free_count" else "fixed_count"
            options = Options(
                smoothing=self.smoothing, game=game, queue=self.options.queue, score_per_class=self.classes
            )
            classes = classes_of(self.metric, n_columns) if n_columns > 1 else range(2)
            self._problems[n_columns] = bind(self.metric, classes, options)
        return self._problems[n_columns]

    def init(self, n_columns: int) -> LossState:
        return {name: part for name, part in self.prototype.init()._asdict().items() if part.size}

    def _named(self, state: LossState) -> State:
        return self.prototype.fresh_state._replace(**state) if state else self.prototype.fresh_state

    def solve(self, state: LossState, call: Call) -> tuple[Any, Floats, LossState]:
        shape, options = call.scores.shape, self.options
        scores = as_rows(call.scores) if self.classes else call.scores.reshape(-1, 1)
        rows, y = self._read(call, len(scores))
        if y.weights is not None:
            check_options(weighted=options.game == "free_count")
        loss, of_rows, after = self.play(self._named(state), scores[rows], y, call)
        if isinstance(rows, slice):
            gradient = of_rows
        else:
            np.add.at(gradient := np.zeros(scores.shape), rows, of_rows)
            loss = np.bincount(rows, loss, len(scores)) if options.reduction == "none" else loss
        gradient = from_rows(gradient, shape) if self.classes else gradient.reshape(shape)
        return np.reshape(loss, self.loss_shape(shape)), gradient, {name: getattr(after, name) for name in state}

    def _read(self, call: Call, n_rows: int) -> tuple[Any, Batch]:
        """Return the rows that count, and their truth. A soft label stands for a row of each class, weighted."""
        truth, label_smoothing = read_truth(call, self.classes, self.options.ignore_index), self.options.label_smoothing
        costs = None if call.costs is None else check_finite(call.costs, "costs")
        masses, codes = truth.masses.ravel(), truth.values.astype(np.intp)
        if label_smoothing or (self.classes and codes.ndim == call.scores.ndim) or (codes != truth.values).any():
            shares = smoothed(truth.shares(call.scores), True, label_smoothing, self.classes)
            shares = as_rows(shares) if self.classes else np.column_stack([1 - shares.ravel(), shares.ravel()])
            rows, codes = np.nonzero(shares := shares * masses[:, None])
            return rows, Batch(codes, shares[rows, codes], None if costs is None else costs[rows])
        y = Batch(codes.ravel(), None if truth.weights is None else masses, costs)
        return (slice(None), y) if masses.all() else (rows := np.flatnonzero(masses), y.of_rows(rows))

    def play(self, state: State, scores: Floats, y: Batch, call: Call) -> tuple[Any, Floats, State]:
        """Return the loss, the gradient and the next state, for rows that all count."""
        problem, options, pool, own = self.problem(scores.shape[1]), self.options, call.pool, slice(None)
        n_members = 1 if options.reduction == "none" else pool.size
        if n_members > 1 and problem.is_separable:
            y = y._replace(pool=pool.sum)
        elif n_members > 1:
            (*columns, codes, weights), own = pool.gather(np.vstack([scores.T, y.codes, y.counted]))
            scores, y = (
                np.column_stack(columns),
                Batch(codes.astype(np.intp), None if (weights == 1).all() else weights),
            )

        # Rows with NaN or overflow are played all the same, since other members may be waiting for this one's sums.
        broken = _broken_rows(scores, y, takes_masks=problem.is_separable and self.classes)
        scores = scores if broken is None else np.where(broken[:, None], 0.0, scores)
        step, after = self._step(problem, state, scores, y, call.training)
        gradient = step.centred_gradient() if options.center else step.gradient
        if options.reduction == "none":
            assert step.row_losses is not None
            if broken is not None:
                step.row_losses[broken] = gradient[broken] = math.nan
            return step.row_losses, gradient, after
        loss, total = y.pool(np.array([step.loss if broken is None else math.nan, y.total])).tolist()
        if math.isnan(loss):
            return loss, gradient[own] * loss, state
        scale = 1 / total if total and options.reduction == "mean" else 1.0
        # The members' gradients are averaged, so each gives its share times their number.
        return loss * scale, gradient[own] * (scale * n_members), after

    def _step(self, problem: Problem, state: State, scores: Floats, y: Batch, training: bool) -> tuple[Step, State]:
        if not len(scores) and not problem.is_separable:  # a separable one may have sums to pool
            return Step(0.0, np.zeros(scores.shape), None), state
        step, state = problem.step(state, scores, y) if training else (problem.evaluate(state, scores, y), state)
        if training:
            self._watch(y, step.idle is True)
        if step.idle is not True:
            return step, state
        # Rows of one class leave the adversary no choice, and would get no gradient. They play the game of accuracy.
        losses, gradient = two_class_loss(scores.clip(-1e280, 1e280), y.codes[:, None], np.array(0.5), self.temperature)
        return Step(float(y.counted @ losses[:, 0]), y.counted[:, None] * gradient, y.weights), state

    def _watch(self, y: Batch, idle: bool) -> None:
        self._last_rows = y
        self.n_steps += 1
        self._n_rows += len(y.codes)
        self._n_idle_steps += idle
        is_settled = self.n_steps >= 20 and self._n_rows >= self.options.queue
        if idle and is_settled and self._n_idle_steps > 0.75 * self.n_steps and self.layout != _ONE_OF_MANY:
            raise ValueError(
                f"Most batches have held one class only, even with the queue, and those cannot train {self.metric}. "
                "Shuffle the data, use larger batches or a longer queue, or pass game='tangent'."
            )

    def decide(self, state: LossState, scores: Any, costs: Any = None) -> Any:
        if not self.classes:
            return scores > 0
        rows = as_rows(to_floats(scores))
        if costs is None:
            decided = self._aim(state, rows.shape[1])
            actions = decided.decision.choose(rows - decided.threshold)
        else:
            actions = RowCostGame(check_finite(to_floats(costs), "costs")).decide(rows, self.temperature)
        return array_namespace(scores).asarray(actions.reshape(without_classes(scores.shape)), device=device(scores))

    def probabilities(self, state: LossState, scores: Any) -> Any:
        if not self.classes or self.temperature == 0:
            return super().probabilities(state, scores)
        decided = self._aim(state, scores.shape[1])
        probabilities = decided.decision.predict_proba(as_rows(to_floats(scores)) - decided.threshold)
        return like(from_rows(probabilities, scores.shape), scores)

    def _aim(self, state: LossState, n_columns: int) -> Any:
        return self.problem(n_columns).aim(self._named({name: to_floats(part) for name, part in state.items()}))

    def report_constraints(self, state: LossState) -> list[ConstraintReport]:
        return self.prototype.report_constraints(self._named(state))

    def is_exact(self, state: LossState) -> bool:
        return bool(self.prototype.is_exact(self._named(state), self._last_rows))


# The layout of one label or one list among others, which may well hold a single class.
_ONE_OF_MANY = f"some {ROWS}"


def _broken_rows(scores: Floats, y: Batch, takes_masks: bool) -> Array | None:
    """Mark the rows that hold NaN or infinity, if any do. As a mask, ``-inf`` may rule out any false class."""
    if (finite := np.isfinite(scores)).all():
        return None
    if takes_masks:
        finite |= (scores == -np.inf) & (y.codes[:, None] != np.arange(scores.shape[1]))
    return None if finite.all() else np.asarray(~finite.all(axis=1))


class _SeparateGames(HostLoss):
    """A mean of games of two classes, which have no queue."""

    def __init__(self, metric: Any, options: LossOptions, layout: str) -> None:
        super().__init__(metric, options, layout)
        each = metric if metric.is_binary or layout != LABELS else metric.each_label
        self.each = ProblemLoss(each, self._options_of_each(options._replace(queue=0)), _ONE_OF_MANY)

    def _options_of_each(self, options: LossOptions) -> LossOptions:
        return options

    @property
    def n_steps(self) -> int:  # type: ignore[override]
        return self.each.n_steps

    def is_exact(self, state: LossState) -> bool:
        return self.each.is_exact({})


class LabelsLoss(_SeparateGames):
    """One game for each label."""

    def solve(self, state: LossState, call: Call) -> tuple[Any, Floats, LossState]:
        n_labels, gradient, loss = call.scores.shape[1], np.empty(call.scores.shape), 0.0
        for label in range(n_labels):
            own, gradient[:, label], _ = self.each.solve({}, call.mapped(partial(np.take, indices=label, axis=1)))
            loss += own
        return loss / n_labels, gradient / n_labels, state


class ListsLoss(_SeparateGames):
    """One game for each sample, such as the items of a query. A sample weighs the mean of its items that count."""

    unit = "sample"

    def _options_of_each(self, options: LossOptions) -> LossOptions:
        # A ranking needs no threshold, so nothing pulls its scores towards one.
        return options._replace(reduction="sum", center=options.center and not self.metric.takes_scores)

    def read(self, call: Call) -> tuple[Floats, Floats]:
        """Return the labels or gains, and weights that are 0 for the ignored ones."""
        if not self.metric.ranks_lists:
            truth = read_truth(call, False, self.options.ignore_index)
            return truth.values, 1.0 * truth.masses
        known, weights = call.target != self.options.ignore_index, 1.0 if call.weights is None else call.weights
        return check_gains(np.where(known, call.target, 0), "target"), check_weights(weights * known)

    def solve(self, state: LossState, call: Call) -> tuple[Any, Floats, LossState]:
        shape = len(call.scores), math.prod(call.scores.shape[1:])
        scores, truth, weights = (part.reshape(shape) for part in (call.scores, *self.read(call)))
        losses, gradient, masses = np.zeros(shape[0]), np.zeros(shape), np.zeros(shape[0])
        has_order = False
        for sample, (own, labels, counted) in enumerate(zip(scores, truth, weights, strict=True)):
            if len(kept := np.flatnonzero(counted)):
                masses[sample] = counted[kept].mean()
                relative = counted[kept] / masses[sample] if np.ptp(counted[kept]) else None
                loss, slopes = self._play(Call(own[kept], labels[kept], relative, None, call.training))
                losses[sample], gradient[sample, kept] = masses[sample] * loss, masses[sample] * slopes
                has_order |= bool(np.ptp(labels[kept]))
        if call.training and self.metric.takes_scores and masses.any() and not has_order:
            warn("No list of this batch has items that differ in relevance, so it gives no gradient.")
        gradient = gradient.reshape(call.scores.shape)
        if self.options.reduction == "none":
            return losses, gradient, state
        loss, total = call.pool.sum(np.array([losses.sum(), masses.sum()])).tolist()
        scale = 1 / total if total and self.options.reduction == "mean" else 1.0
        return loss * scale, scale * call.pool.size * gradient, state

    def _play(self, call: Call) -> tuple[float, Floats]:
        """Return the loss of one list, and its gradient."""
        gains, loss, gradient = call.target, 0.0, np.zeros(call.scores.shape)
        if not np.isfinite(call.scores).all():
            return math.nan, gradient + math.nan
        if self.metric.takes_scores and np.ptp(gains) == 0:  # every order is as good
            return loss, gradient
        if not self.metric.ranks_lists:
            loss, gradient, _ = self.each.solve({}, call)
            return loss / len(gains), gradient / len(gains)
        # Gains are a sum of steps, and so the discounted gain is a sum of those of the items that reach each step.
        levels = np.unique(gains)
        for level, rise in zip(levels[1:], np.diff(levels) / self.metric.ideal(gains), strict=True):
            own_loss, own_gradient, _ = self.each.solve({}, call._replace(target=gains >= level))
            loss += rise * own_loss
            gradient += rise * own_gradient
        return loss, gradient

    def decide(self, state: LossState, scores: Any, costs: Any = None) -> Any:
        if not self.metric.takes_scores:
            return scores > 0
        xp, lists = array_namespace(scores), scores.reshape(scores.shape[0], -1)
        if (n_top := self.metric.n_top(lists.shape[1])) is None:
            raise ValueError(f"{self.metric} judges the order of each list, and decides nothing; sort by the scores.")
        ranks = xp.argsort(xp.argsort(-lists, axis=1), axis=1)
        return ((ranks < int(n_top)) & (lists > -math.inf)).reshape(scores.shape)
