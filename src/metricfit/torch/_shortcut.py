"""The commonest calls on the CPU, by the shortest way: a small batch of rows, with no weights, in one process.

Beside a small network, every layer of Python between the call and its kernel shows in the time of a step. A shortcut
returns None for whatever it does not expect, and the call then takes the usual way, which gives the same result.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metricfit._checks import Array
from metricfit.games.tangent._kernels import class_step, label_step
from metricfit.games.tangent._tape import Tape
from metricfit.problems import Batch
from metricfit.torch._bridge import Inputs, Known
from metricfit.torch._call import LossOptions
from metricfit.torch._engine import read_plain
from metricfit.torch._games import CLASSES, LABELS, ROWS, MetricGame

_SCORE_TYPES = (torch.float32, torch.float64)
# Past this many scores, tensor operations on several threads beat a serial kernel.
_MOST_SCORES = 2**16

# A loss, its gradient, and the state before the call.
_Played = tuple[float, Array, list[Array]]


class Shortcut:
    def __init__(self, games: dict[str, MetricGame], options: LossOptions) -> None:
        self._games, self._options = games, options
        self._tapes = {layout: tape for layout, game in games.items() if (tape := _tape_of(game))}
        if options.multilabel is False:  # a target shaped like the scores then holds the classes' probabilities
            self._tapes.pop(LABELS, None)
        plays_costs = CLASSES in games and games[CLASSES].metric.is_cost and options.game != "tangent"
        self._takes_classes = not options.multilabel and (plays_costs or CLASSES in self._tapes)

    @classmethod
    def of(cls, games: dict[str, MetricGame], options: LossOptions) -> "Shortcut | None":
        plain = not (options.per_sample or options.label_smoothing or options.reduction == "none")
        return cls(games, options) if games and plain else None

    def __call__(self, scores: Tensor, target: Tensor, buffers: dict[str, Any], training: bool) -> Tensor | None:
        if (
            not (type(scores) is type(target) is Tensor and scores.is_cpu and target.is_cpu)
            or scores.dtype not in _SCORE_TYPES
            or target.dtype is torch.bfloat16
            or buffers["weight"] is not None
            or torch._C._len_torch_dispatch_stack()
            or torch._C._are_functorch_transforms_active()
            or (torch.distributed.is_available() and torch.distributed.is_initialized())
        ):
            return None
        values, labels = scores.numpy(force=True), target.numpy(force=True)
        shape = values.shape
        if not (0 < len(shape) <= 2 and 0 < values.size <= _MOST_SCORES and buffers["multilabel"].is_cpu):
            return None
        training = training and scores.requires_grad and torch.is_grad_enabled()
        if values.size == shape[0]:
            layout, is_expected = ROWS, ROWS in self._tapes and labels.shape in (shape[:1], (shape[0], 1))
        elif labels.shape == shape:
            layout, is_expected = LABELS, LABELS in self._tapes
        else:
            layout, is_expected = CLASSES, self._takes_classes and labels.shape == shape[:1]
        play = self._play_classes if layout == CLASSES else self._play_labels
        if not is_expected or (played := play(layout, values, labels, buffers, training)) is None:
            return None
        if layout != ROWS:
            buffers["multilabel"].fill_(layout == LABELS)
        loss, gradient, state = played
        known = torch.from_numpy(np.array(loss, values.dtype)), torch.from_numpy(gradient.reshape(shape))
        return Known.apply(scores, (*known, self._games[layout], Inputs(target), state, training))

    def _scale(self, n_rows: int) -> float:
        return 1 / n_rows if self._options.reduction == "mean" else 1.0

    def _play_labels(
        self, layout: str, scores: Array, labels: Array, buffers: dict[str, Any], training: bool
    ) -> _Played | None:
        cells = np.ascontiguousarray(scores).reshape(len(scores), -1)
        truth = np.ascontiguousarray(labels, scores.dtype).reshape(cells.shape)
        scale = self._scale(len(cells)) / cells.shape[1]
        return self._play_tangent(label_step, layout, scale, cells, truth, np.empty_like(cells), buffers, training)

    def _play_classes(
        self, layout: str, scores: Array, labels: Array, buffers: dict[str, Any], training: bool
    ) -> _Played | None:
        wide, codes = scores.astype(np.float64, order="C"), np.empty(len(labels), np.intp)
        if not read_plain(labels.astype(np.float64), wide.ravel(), wide.shape[1], self._options.ignore_index, codes):
            return None
        scale = self._scale(len(codes))
        if layout in self._tapes:
            gradient = np.empty(wide.shape, scores.dtype)
            return self._play_tangent(class_step, layout, scale, wide, codes, gradient, buffers, training)
        step = self._games[layout].host.problem(wide.shape[1]).evaluate((), wide, Batch(codes))
        gradient = np.multiply(step.gradient, scale, dtype=scores.dtype)
        return (scale * step.loss, gradient, []) if step.loss < 1e30 else None

    def _play_tangent(
        self,
        step: Callable[..., float],
        layout: str,
        scale: float,
        scores: Array,
        truth: Array,
        gradient: Array,
        buffers: dict[str, Any],
        training: bool,
    ) -> _Played | None:
        game = self._games[layout]
        buffer = buffers[game.state_names[0]]
        if not buffer.is_cpu or buffer.shape[1] < scores.shape[1]:
            return None
        running = buffer.numpy()[:, : scores.shape[1]]
        before, after = running.copy(), running.copy()
        loss = step(*self._tapes[layout], game.temperature, scale, scores, truth, gradient, after)
        if math.isnan(loss):
            return None
        if training:
            running[...] = after
        return scale * loss, gradient, [before]


def _tape_of(game: MetricGame) -> Tape | None:
    """Return the formula of a tangent game that the kernels can play."""
    metric = game.metric
    if metric.constraints or (game.temperature == 0 and game.layout != CLASSES):
        return None
    if game.counts_classes and not (game.layout == CLASSES and metric.averages_rows):
        return Tape.of(metric.formula.of_classes, metric.sign)
    if game.layout == ROWS and "binary_counts" in game.state and not (binary := metric.as_confusion()).formula.averages:
        return Tape.of(binary.formula, binary.sign)
    return None
