"""The losses that stay on the device: the tangent game, and the cost games that have a closed form.

They are array operations alone, in the precision of the scores, and read nothing back.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from metricfit.games.cost._game import cost_game
from metricfit.games.tangent import _operations as operations
from metricfit.games.tangent._game import TangentGame, TangentState, count_margins
from metricfit.games.tangent._losses import TwoCosts, one_hot, two_class_loss, zero_one_loss
from metricfit.games.tangent._operations import Played, constant, detached, is_class, like
from metricfit.games.tangent._rounds import ClassRound, LabelRound
from metricfit.games.tangent._two_classes import TwoClasses
from metricfit.losses._base import CLASSES, LABELS, Call, DeviceLoss, LossOptions, LossState
from metricfit.losses._rules import ClassRule
from metricfit.losses._truth import read_truth, smoothed
from metricfit.metrics import Metric
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._counts import Counts
from metricfit.problems import family

# An ignored cell gets this score and the label 0, at which it has no loss and no gradient, and is not called.
_BLANK = -1e4


class _Sums(NamedTuple):
    """``losses`` may have been summed already. A mean divides them by the ``weight``."""

    losses: Any
    weight: Any
    n_rows: Any = None
    margins: Any = None


class _RowLoss(DeviceLoss):
    """Given the state, it is a sum over rows or cells."""

    def __init__(self, metric: Any, options: LossOptions, layout: str) -> None:
        super().__init__(metric, options, layout)
        self.classes = layout == CLASSES
        self.unit = "sample" if options.per_sample else "row" if self.classes else "cell"

    def _as_three_axes(self, call: Call) -> Call:
        """Shape the scores as (n_samples, n_columns, n_places), and the rest to match."""
        scores, target, weights = call[:3]
        leading = scores.shape[:2] if self.layout in (CLASSES, LABELS) else (scores.shape[0], 1)
        shape = (*leading, math.prod(scores.shape[2 if self.layout in (CLASSES, LABELS) else 1 :]))
        rows = shape[::2] if self.classes else shape
        target = target.reshape(rows if target.ndim < scores.ndim else shape)
        return Call(scores.reshape(shape), target, None if weights is None else weights.reshape(rows), *call[3:])

    def _play(self, call: Call, play: Callable[[Any, Any, Any], Played], calls: Callable[..., Any] | None) -> _Sums:
        """``play`` takes scores, truth and each sample's own margins. ``calls`` decides, if decisions are counted."""
        call, options = self._as_three_axes(call), self.options
        xp, dtype, truth = (
            array_namespace(call.scores),
            call.scores.dtype,
            read_truth(call, self.classes, options.ignore_index),
        )
        shares, known, weights = truth.shares(call.scores), truth.known, truth.weights
        if self.classes:
            known, weights = known[:, None], None if weights is None else weights[:, None]
        targets = smoothed(shares, known, options.label_smoothing, self.classes)

        def play_known(scores: Any) -> tuple[Played, Any]:
            scores = xp.where(known, scores, constant(scores, _BLANK))
            margins = calls and count_margins(calls(scores, known), shares, known, weights, dtype, options.per_sample)
            losses, gradient = play(scores, targets, margins if options.per_sample else None)
            return Played(losses[:, None] if self.classes else losses, gradient), margins

        losses, margins = operations.losses_of(call.scores, play_known)
        is_plain = weights is None and not options.per_sample
        n_cells = margins[3, 0] if is_plain and calls and self.layout != LABELS else known.sum(dtype=dtype)
        weights = known if weights is None else weights
        if options.per_sample:  # a sample weighs the mean of its cells, however many they are
            weights = weights / known.sum((1, 2), dtype=dtype)[:, None, None].clip(min=1.0)
            margins = None if margins is None else margins.sum(1)
        losses = losses if is_plain and not self.classes else weights * losses
        if truth.valid is not None:
            losses = losses * xp.where(truth.valid, 1.0, math.nan)
        n_rows = n_cells / shares.shape[1] if self.layout == LABELS else n_cells
        return _Sums(losses, n_cells if is_plain else weights.sum(), n_rows, margins)

    def _reduced(self, sums: _Sums, call: Call) -> tuple[Any, _Sums]:
        """Return the loss that the options ask for, and the sums of all the members of the pool."""
        xp, reduction, losses = array_namespace(call.scores), self.options.reduction, sums.losses
        sums = sums._replace(losses=losses.sum() if losses.ndim else losses)
        if call.pool.is_shared and (reduction != "none" or sums.margins is not None):
            margins = [] if sums.margins is None else [sums.margins.reshape(-1)]
            pooled = call.pool.sum(xp.concat([xp.stack(sums[:3]), *margins]))
            counts = detached(pooled)
            sums = _Sums(pooled[0], counts[1], counts[2], counts[3:].reshape(4, -1) if margins else None)
        # An infinite score may have a finite gradient, which a loss scale would not skip. Its loss times 0 is NaN.
        if reduction == "none":
            losses = losses.sum((1, 2)) if self.options.per_sample else losses
            losses = losses * (1 + 0 * detached(losses))
            return losses.reshape(self.loss_shape(call.scores.shape)), sums
        if reduction == "mean":
            divisor = sums.weight.clip(min=1e-30)
        else:  # the loss of a row of labels is their mean
            is_mean = self.layout == LABELS and not self.options.per_sample
            divisor = constant(sums.weight, call.scores.shape[1] if is_mean else 1)
        if losses.ndim:  # cross-entropy needs no such help
            divisor = operations.add_scaled(divisor, detached(sums.losses), 0.0)
        return sums.losses / divisor, sums


class ClosedFormLoss(_RowLoss):
    """Log loss, accuracy, or the costs of two classes."""

    def __init__(self, metric: Any, options: LossOptions, layout: str) -> None:
        super().__init__(metric, options, layout)
        if family(metric).is_log_loss:
            self.temperature = 1.0
        self.two_costs = TwoCosts(*costs, self.temperature) if self.classes and (costs := two_costs(metric)) else None

    def play(self, scores: Any, truth: Any, own: None = None) -> Played:
        if not self.classes:
            return two_class_loss(scores, truth, constant(scores, 0.5), self.temperature)
        return (self.two_costs or partial(zero_one_loss, temperature=self.temperature))(scores, truth)

    def step(self, state: LossState, call: Call) -> tuple[Any, LossState]:
        return self._reduced(self._play(call, self.play, None), call)[0], state

    def decide(self, state: LossState, scores: Any, costs: Any = None) -> Any:
        if self.two_costs:
            return self.two_costs.lead(scores) > 0
        return operations.argmin(-scores) if self.classes else scores > 0

    def probabilities(self, state: LossState, scores: Any) -> Any:
        if self.temperature == 0:
            return super().probabilities(state, scores)
        xp = array_namespace(scores)
        truth = one_hot(xp.zeros_like(scores[:, 0]), scores) if self.classes else xp.zeros_like(scores)
        return self.play(scores, truth).gradient + truth

    def is_exact(self, state: LossState) -> bool:
        return not family(self.metric).is_log_loss or self.metric.is_likelihood


def two_costs(metric: Metric) -> tuple[float, float] | None:
    """Return what a false alarm and a miss cost, if the metric has such a table for two classes and is not accuracy."""
    if not metric.is_cost or metric.is_zero_one or len(metric.default_classes(2)) != 2:
        return None
    costs = cost_game(metric, 2).costs
    return (float(costs[1, 0]), float(costs[0, 1])) if len(costs) == 2 and min(costs[1, 0], costs[0, 1]) > 0 else None


class TangentLoss(_RowLoss):
    """The tangent game of a formula of two classes, of many classes or of many labels."""

    def __init__(self, metric: Any, options: LossOptions, layout: str) -> None:
        super().__init__(metric, options, layout)
        self.has_columns = layout in (CLASSES, LABELS)
        self.game = TangentGame(metric if self.has_columns else TwoClasses(metric), self.temperature)
        kind = "class" if self.has_columns else "binary"
        self.state_names = (f"{kind}_counts", f"{kind}_log2_multipliers")[: 1 + bool(metric.constraints)]

    def default_smoothing(self) -> float:
        return self.options.class_smoothing if self.layout == CLASSES else super().default_smoothing()

    def init(self, n_columns: int) -> LossState:
        shapes = (4, n_columns if self.has_columns else 1), len(self.metric.constraints)
        return {name: np.zeros(shape, np.float32) for name, shape in zip(self.state_names, shapes, strict=False)}

    def round(self, state: LossState, dtype: Any = None) -> Any:
        parts = [state[name] for name in self.state_names]
        if dtype is not None:
            parts = [array_namespace(part).astype(part, dtype, copy=False) for part in parts]
        return (ClassRound if self.classes else LabelRound)(self.game, TangentState(parts[0], parts[-1]))

    def step(self, state: LossState, call: Call) -> tuple[Any, LossState]:
        if self.classes:
            self.metric.refuse_one_label_a_row()
        xp, options, round_ = array_namespace(call.scores), self.options, self.round(state, call.scores.dtype)

        def calls(scores: Any, known: Any) -> Any:
            return is_class(operations.argmin(round_.risks(scores)), scores) & known if self.classes else scores > 0

        is_plain = call.weights is None and not (options.per_sample or options.label_smoothing)
        is_numbered = call.target.ndim < call.scores.ndim and xp.isdtype(call.target.dtype, "signed integer")
        if is_plain and is_numbered and options.reduction != "none":
            sums = self._cross_entropy(call, round_.weights, calls)
        else:
            sums = self._play(call, round_.play, calls if call.training or options.per_sample else None)
        loss, sums = self._reduced(sums, call)
        if not call.training:
            return loss, state
        after, is_finite = (
            self.game.learn(round_.state, sums.margins, sums.n_rows, round_.tangent[3]),
            sums.losses < math.inf,
        )
        parts = zip(self.state_names, after, round_.state, strict=False)
        return loss, {name: xp.where(is_finite, new, old) for name, new, old in parts}

    def _cross_entropy(self, call: Call, class_weights: Any, calls: Callable[..., Any]) -> _Sums:
        """Class numbers with no weights are the commonest call, and the library's own loss takes them fastest."""
        scores, codes, ignore_index = call.scores, call.target, self.options.ignore_index
        try:
            loss = operations.cross_entropy(scores, codes, class_weights, ignore_index)
        except IndexError:
            read_truth(call, True, ignore_index)
            raise
        known, is_true = (codes != ignore_index)[:, None], is_class(codes, scores)
        if not call.training:
            return _Sums(loss, known.sum(dtype=scores.dtype))
        is_true = is_true & known if 0 <= ignore_index < scores.shape[1] else is_true
        margins = count_margins(calls(detached(scores), known), is_true, known, None, scores.dtype)
        return _Sums(loss, margins[3, 0], margins[3, 0], margins)

    def rule(self, state: LossState) -> ClassRule:
        round_ = self.round(state)
        offsets = -array_namespace(round_.weights).log(round_.weights)
        return ClassRule(1.0, offsets, 0 * offsets, round_.prices[0], round_.prices[1])

    def decide(self, state: LossState, scores: Any, costs: Any = None) -> Any:
        return self.rule(state).decide(scores) if self.classes else scores > 0

    def probabilities(self, state: LossState, scores: Any) -> Any:
        if self.classes:
            return self.rule(state).probabilities(scores)
        if self.temperature == 0:
            return super().probabilities(state, scores)
        round_ = self.round({name: like(part, scores) for name, part in state.items()})
        return round_.play(scores, constant(scores, 0.0)).gradient

    def report_constraints(self, state: LossState) -> list[ConstraintReport]:
        counts = state[self.state_names[0]]
        if not counts.any():
            return super().report_constraints(state)
        return self.metric.report_constraints(
            Counts(*(counts[:, counts.any(axis=0), None] if self.has_columns else counts))
        )

    def is_exact(self, state: LossState) -> bool:
        return not (self.has_columns and self.metric.averages_rows)
