"""How a game reaches autograd. The game gives a loss and its gradient at once; nothing is differentiated through it.

Eager mode uses a plain ``autograd.Function``, which costs least. ``torch.compile`` and ``torch.func`` cannot look
inside one, so they get the same work as the operator ``metricfit::play``.
"""

import itertools
import weakref
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from metricfit._checks import Array, Floats
from metricfit.torch._tensors import to_array, to_floats


class Engine(Protocol):
    """Computes on arrays. Scores are (n,) or (n, k), and the gradient is shaped like them."""

    handle: int
    per_row: bool

    def __call__(
        self, scores: Floats, target: Array, weights: Floats | None, state: Floats, training: bool, device: torch.device
    ) -> tuple[Floats | float, Floats]:
        """Return the loss and its gradient. A training step updates ``state`` in place."""


# An operator takes only tensors and numbers, so it finds its engine by a number.
_ENGINES: weakref.WeakValueDictionary[int, Engine] = weakref.WeakValueDictionary()
_HANDLES = itertools.count()
_PLAIN = {torch.float32: np.float32, torch.float64: np.float64}
_LARGEST = {dtype: torch.finfo(dtype).max for dtype in _PLAIN}


def register(engine: Engine) -> int:
    handle = next(_HANDLES)
    _ENGINES[handle] = engine
    return handle


def _run(
    engine: Engine, scores: Tensor, target: Tensor, weights: Tensor | None, state: Floats, training: bool
) -> tuple[Tensor, Tensor]:
    row_weights = None if weights is None else to_floats(weights).ravel()
    loss, gradient = engine(to_floats(scores), to_array(target).ravel(), row_weights, state, training, scores.device)
    dtype = _PLAIN[scores.dtype]
    # Finite scores give a finite loss, even where the scores' own type cannot hold it.
    largest = _LARGEST[scores.dtype]
    loss = min(loss, largest) if isinstance(loss, float) else np.minimum(loss, largest)
    found = torch.from_numpy(np.asarray(loss, dtype)), torch.from_numpy(gradient.astype(dtype, copy=False))
    return found if scores.is_cpu else (found[0].to(scores.device), found[1].to(scores.device))


def _chain(incoming: Tensor, gradient: Tensor) -> Tensor:
    return (incoming[:, None] if incoming.ndim else incoming) * gradient


class _Play(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, arguments: tuple[Engine, Tensor, Tensor | None, Floats, bool]) -> Tensor:
        loss, ctx.gradient = _run(arguments[0], scores, *arguments[1:])
        return loss

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, None]:
        return _chain(incoming, ctx.gradient), None


@torch.library.custom_op("metricfit::play", mutates_args=())
def operator(
    scores: Tensor, target: Tensor, weights: Tensor | None, state: Tensor, training: bool, handle: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the loss, its gradient and the next state."""
    after = to_floats(state)
    loss, gradient = _run(_ENGINES[handle], scores, target, weights, after, training)
    return loss, gradient, torch.from_numpy(after)


@operator.register_fake
def _shapes(
    scores: Tensor, target: Tensor, weights: Tensor | None, state: Tensor, training: bool, handle: int
) -> tuple[Tensor, Tensor, Tensor]:
    loss = scores.new_empty(scores.shape[:1] if _ENGINES[handle].per_row else ())
    return loss, scores.new_empty(scores.shape), torch.empty_like(state)


def _remember(ctx: Any, inputs: Any, output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1])
    ctx.mark_non_differentiable(*output[1:])


def _backward(ctx: Any, incoming: Tensor, *unused: Tensor) -> tuple[Tensor | None, ...]:
    return _chain(incoming, ctx.saved_tensors[0]), None, None, None, None, None


def _each(info: Any, dimensions: tuple[int | None, ...], *arguments: Any) -> tuple[tuple[Tensor, ...], tuple[int, ...]]:
    """Under ``vmap``, play one game for each member of the batch."""
    found = [
        operator(*(a if d is None else a.select(d, member) for a, d in zip(arguments, dimensions, strict=True)))
        for member in range(info.batch_size)
    ]
    return tuple(torch.stack(parts) for parts in zip(*found, strict=True)), (0, 0, 0)


operator.register_autograd(_backward, setup_context=_remember)
operator.register_vmap(_each)


def play(
    engine: Engine, scores: Tensor, target: Tensor, weights: Tensor | None, state: Tensor, training: bool
) -> Tensor:
    """Return the engine's loss of the scores, attached to the graph. ``state`` is a float64 tensor on the CPU."""
    dtype = scores.dtype
    if dtype not in _PLAIN:
        # The gradient meets a loss scale in single precision, before it is narrowed.
        scores = scores.float()
    if torch._C._are_functorch_transforms_active():
        # These transforms allow no change of state, and no backward rule of an operator: use the loss's tangent.
        loss, gradient, _ = operator(scores.detach(), target.detach(), weights, state, training, engine.handle)
        finite = scores.nan_to_num()
        tangent = (finite - finite.detach()) * gradient
        loss = loss + (tangent.sum(dim=1) if engine.per_row else tangent.sum())
    elif torch.compiler.is_compiling():
        loss, _, after = operator(scores, target, weights, state, training, engine.handle)
        if training:
            state.copy_(after)
    else:
        loss = _Play.apply(scores, (engine, target, weights, state.numpy(), training))
    if dtype in _PLAIN or torch.is_autocast_enabled(scores.device.type):
        return loss
    return (loss.detach().clamp(max=torch.finfo(dtype).max) + (loss - loss.detach())).to(dtype)
