"""How a game reaches autograd. The game gives a loss and its gradient at once; nothing is differentiated through it.

Eager mode uses a plain ``autograd.Function``, which costs least. ``torch.compile`` and ``torch.func`` cannot look
inside one, so they get the same work as the operator ``metricfit::play``.
"""

import itertools
import weakref
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from metricfit._checks import Array, Floats
from metricfit.torch._tensors import to_array, to_floats


class Call(NamedTuple):
    """One call of a loss, on arrays. Scores are (n,) or (n, k), costs (n, k, n_actions), and the rest are flat."""

    scores: Floats
    target: Array
    weights: Floats | None
    costs: Floats | None
    training: bool
    device: torch.device


class Engine(Protocol):
    handle: int
    per_row: bool

    def __call__(self, call: Call, state: list[Floats]) -> tuple[Floats | float, Floats]:
        """Return the loss, and its gradient shaped like the scores. A training step overwrites the state's arrays."""


class Inputs(NamedTuple):
    """The tensors of a call that take no gradient."""

    target: Tensor
    weights: Tensor | None = None
    costs: Tensor | None = None


# An operator takes only tensors and numbers, so it finds its engine by a number.
_ENGINES: weakref.WeakValueDictionary[int, Engine] = weakref.WeakValueDictionary()
_HANDLES = itertools.count()
_PLAIN = {torch.float32: np.float32, torch.float64: np.float64}
_LARGEST = {dtype: torch.finfo(dtype).max for dtype in _PLAIN}


def register(engine: Engine) -> int:
    handle = next(_HANDLES)
    _ENGINES[handle] = engine
    return handle


def _run(engine: Engine, scores: Tensor, inputs: Inputs, state: list[Floats], training: bool) -> tuple[Tensor, Tensor]:
    weights = None if inputs.weights is None else to_floats(inputs.weights).ravel()
    costs = None if inputs.costs is None else to_floats(inputs.costs)
    call = Call(to_floats(scores), to_array(inputs.target).ravel(), weights, costs, training, scores.device)
    loss, gradient = engine(call, state)
    dtype = _PLAIN[scores.dtype]
    # Finite scores give a finite loss, even where the scores' own type cannot hold it.
    largest = _LARGEST[scores.dtype]
    loss = min(loss, largest) if isinstance(loss, float) else np.minimum(loss, largest)
    result = torch.from_numpy(np.asarray(loss, dtype)), torch.from_numpy(gradient.astype(dtype, copy=False))
    return result if scores.is_cpu else (result[0].to(scores.device), result[1].to(scores.device))


def _chain(incoming: Tensor, gradient: Tensor) -> Tensor:
    return (incoming[:, None] if incoming.ndim else incoming) * gradient


class _Play(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, arguments: tuple[Engine, Inputs, list[Floats], bool]) -> Tensor:
        loss, ctx.gradient = _run(arguments[0], scores, *arguments[1:])
        return loss

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, None]:
        return _chain(incoming, ctx.gradient), None


@torch.library.custom_op("metricfit::play", mutates_args=())
def operator(
    scores: Tensor,
    target: Tensor,
    weights: Tensor | None,
    costs: Tensor | None,
    state: list[Tensor],
    training: bool,
    handle: int,
) -> list[Tensor]:
    """Return the loss, its gradient, and then each part of the next state."""
    after = [to_floats(part) for part in state]
    loss, gradient = _run(_ENGINES[handle], scores, Inputs(target, weights, costs), after, training)
    return [loss, gradient, *map(torch.from_numpy, after)]


@operator.register_fake
def _shapes(
    scores: Tensor,
    target: Tensor,
    weights: Tensor | None,
    costs: Tensor | None,
    state: list[Tensor],
    training: bool,
    handle: int,
) -> list[Tensor]:
    loss = scores.new_empty(scores.shape[:1] if _ENGINES[handle].per_row else ())
    return [loss, scores.new_empty(scores.shape), *map(torch.empty_like, state)]


def _remember(ctx: Any, inputs: Any, output: list[Tensor]) -> None:
    ctx.save_for_backward(output[1])
    ctx.mark_non_differentiable(*output[1:])
    ctx.n_parts = len(output) - 2


def _backward(ctx: Any, incoming: list[Tensor]) -> tuple[Any, ...]:
    return _chain(incoming[0], ctx.saved_tensors[0]), None, None, None, [None] * ctx.n_parts, None, None


def _each(info: Any, dimensions: tuple[Any, ...], *arguments: Any) -> tuple[list[Tensor], list[int]]:
    """Under ``vmap``, play one game for each member of the batch."""
    results = [
        operator(
            *(a.select(d, member) if isinstance(d, int) else a for a, d in zip(arguments, dimensions, strict=True))
        )
        for member in range(info.batch_size)
    ]
    return [torch.stack(parts) for parts in zip(*results, strict=True)], [0] * len(results[0])


operator.register_autograd(_backward, setup_context=_remember)
operator.register_vmap(_each)


def play(engine: Engine, scores: Tensor, inputs: Inputs, state: list[Tensor], training: bool) -> Tensor:
    """Return the engine's loss of the scores, attached to the graph. ``state`` holds float64 tensors on the CPU."""
    dtype = scores.dtype
    if dtype not in _PLAIN:
        # The gradient meets a loss scale in single precision, before it is narrowed.
        scores = scores.float()
    if torch._C._are_functorch_transforms_active():
        # These transforms allow no change of state, and no backward rule of an operator: use the loss's tangent.
        loss, gradient, *_ = operator(
            scores.detach(), inputs.target.detach(), *inputs[1:], state, training, engine.handle
        )
        finite = scores.nan_to_num()
        tangent = (finite - finite.detach()) * gradient
        loss = loss + (tangent.sum(dim=1) if engine.per_row else tangent.sum())
    elif torch.compiler.is_compiling():
        loss, _, *after = operator(scores, *inputs, state, training, engine.handle)
        for part, updated in zip(state, after, strict=True) if training else ():
            part.copy_(updated)
    else:
        loss = _Play.apply(scores, (engine, inputs, [part.numpy() for part in state], training))
    if dtype in _PLAIN or torch.is_autocast_enabled(scores.device.type):
        return loss
    return (loss.detach().clamp(max=torch.finfo(dtype).max) + (loss - loss.detach())).to(dtype)
