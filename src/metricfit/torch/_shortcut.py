"""The commonest calls on the CPU, by the shortest way: a small batch of rows, with no weights, in one process.

Beside a small network, fifty tensor operations would double the time of a step. Once a call has been read,
later ones of its kind go straight to a kernel. A shortcut returns None for whatever it does not expect.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metricfit._checks import Array
from metricfit.games.tangent._kernels import class_step, label_step
from metricfit.games.tangent._operations import Played
from metricfit.games.tangent._tape import Tape
from metricfit.losses._base import CLASSES, PIXELS, ROWS, Call
from metricfit.losses._choice import TABLES, MetricLosses
from metricfit.losses._device import TangentLoss
from metricfit.problems import Batch
from metricfit.torch._operations import Known, is_traced

# Past this many scores, tensor operations on several threads beat a serial kernel.
_MOST_SCORES = 2**16


def _kind(scores: Tensor, target: Tensor) -> tuple[Any, ...]:
    return scores.shape[1:], scores.dtype, scores.is_cpu, target.shape[1:], target.dtype, target.is_cpu


class Shortcut:
    def __init__(self, losses: MetricLosses, loss: Any, scores: Tensor, target: Tensor, call: Call) -> None:
        self._kind, self._loss, options = _kind(scores, target), loss, loss.options
        self._tape = _tape_of(loss) if isinstance(loss, TangentLoss) else None
        self._costs: Any = losses.by_layout.get(TABLES, loss) if loss.layout == CLASSES and losses.is_cost else None
        is_plain = not (options.per_sample or options.label_smoothing or options.reduction == "none")
        is_plain &= call.scores is scores and call.weights is None and scores.ndim <= 2 and scores.is_cpu
        if loss.layout == CLASSES:
            is_plain &= target.dtype == torch.int64 and target.ndim == 1
            is_plain &= not 0 <= options.ignore_index < scores.shape[1]
            is_plain &= not (self._tape and loss.metric.averages_rows)
        elif loss.layout == PIXELS:  # the kernel would play each column apart
            is_plain = False
        self._is_open = is_plain and target.is_cpu and target.dtype != torch.bfloat16 and (self._tape or self._costs)

    def takes(self, scores: Any, target: Any) -> bool:
        if not (self._is_open and type(scores) is type(target) is Tensor and _kind(scores, target) == self._kind):
            return False
        is_shared = torch.distributed.is_available() and torch.distributed.is_initialized()
        if is_shared or is_traced(scores) or torch._C._len_torch_dispatch_stack():
            return False
        return scores.ndim > 0 and scores.shape[:1] == target.shape[:1] and 0 < scores.numel() <= _MOST_SCORES

    def __call__(self, scores: Tensor, target: Tensor, buffers: dict[str, Tensor], training: bool) -> Tensor | None:
        loss, values = self._loss, scores.numpy(force=True).reshape(len(scores), -1)
        counts = [buffers[name].numpy()[:, : values.shape[1]] for name in loss.state_names]
        before, after = ([part.copy() for part in counts] for _ in range(2))
        value, gradient = self._play(values, target.numpy(force=True), after)
        if not value < 1e30:
            return None
        if counts and training and scores.requires_grad and torch.is_grad_enabled():
            counts[0][...] = after[0]

        def play_again(scores: Tensor) -> tuple[Played, None]:
            state = dict(zip(loss.state_names, map(torch.from_numpy, before), strict=True))
            value = loss.step(state, Call(scores, target if loss.layout != ROWS else target.reshape(scores.shape)))[0]
            return Played(value, *torch.autograd.grad(value, scores, create_graph=True)), None

        played = Played(torch.from_numpy(np.array(value, values.dtype)), torch.from_numpy(gradient).view(scores.shape))
        return Known.apply(scores, played, None if loss.on_host else play_again)

    def _play(self, scores: Array, target: Array, counts: list[Array]) -> tuple[float, Any]:
        loss, gradient = self._loss, np.empty(scores.shape, scores.dtype)
        scale = 1 / len(scores) if loss.options.reduction == "mean" else 1.0
        step: Any
        if loss.layout == CLASSES:
            step, scores, truth = class_step, scores.astype(np.float64, order="C"), np.ascontiguousarray(target)
            if not (truth.min() >= 0 and truth.max() < scores.shape[1] and np.isfinite(scores).all()):
                return math.nan, None
        else:
            step, scores, scale = label_step, np.ascontiguousarray(scores), scale / scores.shape[1]
            truth = np.ascontiguousarray(target, scores.dtype).reshape(scores.shape)
        if self._costs is None:
            return scale * step(*self._tape or (), loss.temperature, scale, scores, truth, gradient, *counts), gradient
        solved = self._costs.problem(scores.shape[1]).evaluate((), scores, Batch(truth))
        return scale * solved.loss, np.multiply(solved.gradient, scale, dtype=gradient.dtype)


def _tape_of(loss: TangentLoss) -> Tape | None:
    """Return the formula of a tangent game that the kernels can play."""
    metric = loss.metric
    if metric.constraints or loss.game.metric.only is not None or (loss.temperature == 0 and not loss.classes):
        return None
    if loss.has_columns:
        return Tape.of(metric.formula.of_classes, metric.sign)
    return None if metric.formula.averages else Tape.of(metric.formula, metric.sign)
