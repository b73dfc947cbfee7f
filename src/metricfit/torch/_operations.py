"""PyTorch's own forms of the operations that the losses are written in, and how a known gradient reaches autograd."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from metricfit._checks import Array
from metricfit.games.tangent import _operations as operations
from metricfit.games.tangent._operations import Played
from metricfit.losses._base import to_floats


def is_traced(tensor: Tensor) -> bool:
    """Whether the compiler or ``torch.func`` is recording this call."""
    return type(tensor) is not Tensor or torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()


def to_array(tensor: Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


@cache  # none is ever dropped, since a CUDA graph may hold its address
def _kept_constant(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # a validation pass may come first
        return torch.tensor(values, dtype=dtype, device=device)


@operations.constant.register
def _constant(array: Tensor, values: Any) -> Tensor:
    return array.new_tensor(values) if is_traced(array) else _kept_constant(values, array.dtype, array.device)


@operations.combined.register
def _combined(rows: Tensor, factors: Any) -> Tensor:
    """A GPU may be allowed to round a matrix product to three digits, and a compiler cannot fuse one."""
    factors = _constant(rows, factors)
    return (factors[..., None] * rows).sum(1) if rows.is_cuda or is_traced(rows) else factors @ rows


@operations.required.register
def _required(valid: Tensor, refuse: Callable[[], None]) -> Tensor | None:
    if valid.is_mps or torch._C._are_functorch_transforms_active():  # neither can assert
        return valid
    if not valid.is_cpu or is_traced(valid) or torch._C._len_torch_dispatch_stack():
        torch._assert_async(valid, "MetricLoss: a target or a weight is out of range; a call on the CPU names it.")
    elif not valid:
        refuse()
    return None


@operations.logistic_loss.register
def _logistic_loss(log_odds: Tensor, truth: Tensor, factor: float) -> Tensor:
    truth, weight = truth.expand_as(log_odds), _constant(log_odds, factor)
    return functional.binary_cross_entropy_with_logits(log_odds, truth, weight, reduction="none")


@operations.cross_entropy.register
def _cross_entropy(scores: Tensor, codes: Tensor, class_weights: Tensor, ignore_index: int) -> Tensor:
    return functional.cross_entropy(scores, codes.long(), class_weights, ignore_index=ignore_index, reduction="sum")


operations.dot.register(Tensor, lambda left, right: (left * right).sum() if left.is_cuda else left @ right)
operations.add_scaled.register(Tensor, lambda base, values, factor: base.add(values, alpha=factor))
operations.add_product.register(Tensor, lambda base, left, right, factor=1: base.addcmul(left, right, value=factor))
operations.logit.register(Tensor, torch.logit)
operations.sigmoid.register(Tensor, torch.sigmoid)
operations.log_softmax.register(Tensor, lambda scores: scores.log_softmax(1))
operations.softmax.register(Tensor, lambda scores: scores.softmax(1))
operations.argmin.register(Tensor, lambda values: values.min(1).indices)  # on the CPU, argmin is far slower
operations.detached.register(Tensor, Tensor.detach)
operations.attached.register(Tensor, lambda scores, played: Attach.apply(scores, *played))
to_floats.register(Tensor, lambda tensor: to_array(tensor).astype(np.float64, order="C"))


@operations.losses_of.register
def _losses_of(scores: Tensor, play: Callable[[Tensor], tuple[Played, Any]]) -> tuple[Tensor, Any]:
    if is_traced(scores) or not scores.requires_grad:
        played, extra = play(scores)
        return played.losses, extra
    played, extra = play(scores.detach())
    return Known.apply(scores, played, play), extra


def chain(incoming: Tensor, gradient: Tensor) -> Tensor:
    """Multiply by the incoming gradient: of one loss, of one for each sample, or of one for each row or cell."""
    if incoming.ndim == 1:
        incoming = incoming.reshape(-1, *[1] * (gradient.ndim - 1))
    elif 0 < incoming.ndim < gradient.ndim:
        incoming = incoming[:, None]
    return incoming * gradient


class Known(torch.autograd.Function):
    """Losses that have been played, in eager mode. For a second derivative, ``play`` gives their gradient again."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, played: Played, play: Any) -> Tensor:
        ctx.scores, ctx.gradient, ctx.play = scores, played.gradient, play
        return played.losses

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, None, None]:
        gradient = ctx.gradient
        if torch.is_grad_enabled():
            gradient = ctx.play(ctx.scores)[0].gradient if ctx.play else Final.apply(gradient, ctx.scores)
        return chain(incoming, gradient), None, None


class Final(torch.autograd.Function):
    """A gradient that depends on the scores in a way that is not known, so that differentiating it is an error."""

    generate_vmap_rule = True

    @staticmethod
    def forward(gradient: Tensor, scores: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> Any:
        raise NotImplementedError(
            "This game has first derivatives only. In MetricLoss, the tangent game, accuracy and log loss have second "
            "ones."
        )

    jvp = backward


class Attach(torch.autograd.Function):
    """Like ``Known``, with no second derivative. It costs more, and ``torch.func`` takes it."""

    generate_vmap_rule = True

    @staticmethod
    def forward(scores: Tensor, loss: Tensor, gradient: Tensor) -> Tensor:
        return loss.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.save_for_backward(inputs[2], inputs[0])
        ctx.save_for_forward(inputs[2], inputs[0])
        ctx.n_axes = output.ndim

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, None, None]:
        return chain(incoming, Final.apply(*ctx.saved_tensors)), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Tensor:
        rises = tangent * Final.apply(*ctx.saved_tensors)
        if ctx.n_axes in (0, rises.ndim):
            return rises if ctx.n_axes else rises.sum()
        return rises.flatten(1).sum(dim=1) if ctx.n_axes == 1 else rises.sum(dim=1)
