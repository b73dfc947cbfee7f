"""How a game reaches autograd, the compiler and ``torch.func``.

In eager mode an engine gives a loss and its gradient at once, through a plain ``autograd.Function``, which costs least.
Where a call is traced, a game on the device is differentiated as the tensor operations that it is. A game on the host
becomes the operator ``metricfit::play``, whose second derivative is refused.

A graph holds only tensors and constants, so it names its game by a text that describes it in full: the ``spec``.
"""

import json
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from metricfit.torch._call import Call, Engine, HostEngine, LossOptions
from metricfit.torch._tensors import to_array, to_floats

# Up to this many scores, NumPy does the array operations of a game on the CPU sooner than PyTorch.
SMALL = 2**15
_PLAIN = {torch.float32: np.float32, torch.float64: np.float64}
_LARGEST = {dtype: torch.finfo(dtype).max for dtype in _PLAIN}


class Inputs(NamedTuple):
    """The tensors of a call that take no gradient."""

    target: Tensor
    weights: Tensor | None = None
    costs: Tensor | None = None


class Game(ABC):
    """What a loss plays on scores of one layout. It has an engine on the host, one on the device, or both."""

    _kinds: ClassVar[dict[str, type["Game"]]] = {}
    spec: str
    host: HostEngine | None = None
    options: LossOptions
    # Its engine gives no gradient, and leaves that to autograd even in eager mode.
    uses_autograd = False

    def __init_subclass__(cls) -> None:
        Game._kinds[cls.__name__] = cls

    def describe(self, *arguments: Any) -> str:
        """Return the spec of a game that ``restore`` makes from these arguments."""
        return json.dumps([type(self).__name__, *arguments])

    @classmethod
    @abstractmethod
    def restore(cls, *arguments: Any) -> "Game": ...

    def device_engine(self, scores: Tensor, inputs: Inputs) -> Engine | None:
        """Return the engine that plays this call in tensor operations, if there is one."""
        return None

    def prefers_host(self, scores: Tensor, inputs: Inputs) -> bool:
        """Whether the host's kernels play this call, at least if the tensors are on the CPU anyway."""
        return True


@lru_cache(64)
def _game_of(spec: str) -> Game:
    kind, *arguments = json.loads(spec)
    return Game._kinds[kind].restore(*arguments)


def _call(scores: Tensor, inputs: Inputs, training: bool, readable: bool) -> Call:
    """Return the call of an engine on the device. Numbers are narrowed as they move, since MPS has no float64."""
    target = inputs.target.to(scores) if inputs.target.is_floating_point() else inputs.target.to(scores.device)
    weights = None if inputs.weights is None else inputs.weights.to(scores)
    return Call(scores, target, weights, inputs.costs, training, scores.device, readable)


def _on_host(game: Game, scores: Tensor, inputs: Inputs, state: list[Any], training: bool) -> tuple[Any, ...]:
    """Return the loss and its gradient as tensors like the scores, and the next state as arrays."""
    assert game.host is not None
    weights = None if inputs.weights is None else to_floats(inputs.weights)
    costs = None if inputs.costs is None else to_floats(inputs.costs)
    call = Call(to_floats(scores), to_array(inputs.target), weights, costs, training, scores.device)
    loss, gradient, after = game.host(call, state)
    # Finite scores give a finite loss, even where the scores' own type cannot hold it.
    dtype, largest = _PLAIN[scores.dtype], _LARGEST[scores.dtype]
    loss = min(loss, largest) if isinstance(loss, float) else np.minimum(loss, largest)
    loss, gradient = torch.from_numpy(np.asarray(loss, dtype)), torch.from_numpy(gradient.astype(dtype, copy=False))
    return (loss, gradient, after) if scores.is_cpu else (loss.to(scores.device), gradient.to(scores.device), after)


def _on_numpy(engine: Engine, scores: Tensor, inputs: Inputs, state: list[Any], training: bool) -> tuple[Any, ...]:
    """Like ``_on_host``, for an engine of array operations, in the precision of the scores."""
    values, weights = to_array(scores), None if inputs.weights is None else to_array(inputs.weights)
    with np.errstate(all="ignore"):
        loss, gradient, after = engine(
            Call(values, to_array(inputs.target), weights, None, training, scores.device), state
        )
        return torch.from_numpy(np.asarray(loss, values.dtype)), torch.from_numpy(gradient), after


def _chain(incoming: Tensor, gradient: Tensor) -> Tensor:
    """Multiply by the incoming gradient: of one loss, of one for each sample, or of one for each row or cell."""
    if incoming.ndim == 1:
        incoming = incoming.reshape(-1, *[1] * (gradient.ndim - 1))
    elif 0 < incoming.ndim < gradient.ndim:
        incoming = incoming[:, None]
    return incoming * gradient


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


class _Play(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, arguments: tuple[Game, Inputs, list[Tensor], bool]) -> Tensor:
        game, inputs, state, training = arguments
        readable = scores.is_cpu and not torch._C._len_torch_dispatch_stack()
        engine = None if readable and game.prefers_host(scores, inputs) else game.device_engine(scores, inputs)
        small = readable and scores.numel() <= SMALL and (engine is None or game.options.n_processes(training) == 1)
        before: list[Any]
        if engine is None:
            before = [to_array(part) for part in state]
            loss, ctx.gradient, after = _on_host(game, scores, inputs, before, training)
        elif small:
            before = [part.numpy().copy() for part in state]
            loss, ctx.gradient, after = _on_numpy(engine, scores, inputs, before, training)
        else:
            before = [part.to(scores.device, copy=True) for part in state]
            loss, ctx.gradient, after = engine(_call(scores.detach(), inputs, training, readable), before)
        for part, old, new in zip(state, before, after, strict=True):
            if new is not old:
                _overwrite(part, new)
        ctx.again = scores, scores._version if scores.requires_grad else 0, game, inputs, before, training
        return loss

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, None]:
        if not torch.is_grad_enabled():
            return _chain(incoming, ctx.gradient), None
        # The graph of the gradient is wanted, so play again where autograd can see it.
        scores, version, game, inputs, state, training = ctx.again
        engine = game.device_engine(scores, inputs)
        if engine is None or scores._version != version:
            return _chain(incoming, Final.apply(ctx.gradient, scores)), None
        state = [torch.as_tensor(part, device=scores.device) for part in state]
        loss = engine(_call(scores, inputs, training, readable=False), state).loss
        return torch.autograd.grad(loss, scores, incoming, create_graph=True)[0], None


class Known(_Play):
    """The loss of a call that has been played already."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, known: tuple[Any, ...]) -> Tensor:
        loss, ctx.gradient, *call = known
        ctx.again = scores, scores._version if scores.requires_grad else 0, *call
        return loss


def _overwrite(part: Tensor, new: Any) -> None:
    if isinstance(new, Tensor):
        if part.is_meta or not new.is_meta:
            part.copy_(new.detach())
    elif part.is_cpu:
        part.numpy()[...] = new
    else:
        part.copy_(torch.from_numpy(new))


@torch.library.custom_op("metricfit::play", mutates_args=())
def operator(
    scores: Tensor,
    target: Tensor,
    weights: Tensor | None,
    costs: Tensor | None,
    state: list[Tensor],
    training: bool,
    spec: str,
) -> list[Tensor]:
    """Return the loss, its gradient, and then each part of the next state."""
    before = [to_floats(part) for part in state]
    loss, gradient, after = _on_host(_game_of(spec), scores, Inputs(target, weights, costs), before, training)
    return [loss, gradient.contiguous(), *(torch.tensor(new).to(part) for part, new in zip(state, after, strict=True))]


@operator.register_fake
def _shapes(
    scores: Tensor,
    target: Tensor,
    weights: Tensor | None,
    costs: Tensor | None,
    state: list[Tensor],
    training: bool,
    spec: str,
) -> list[Tensor]:
    host = _game_of(spec).host
    assert host is not None
    loss = scores.new_empty(host.loss_shape(scores.shape))
    return [loss, scores.new_empty(scores.shape), *map(torch.empty_like, state)]


def _remember(ctx: Any, inputs: Any, output: list[Tensor]) -> None:
    ctx.save_for_backward(output[1], inputs[0])
    ctx.mark_non_differentiable(*output[1:])
    ctx.n_parts = len(output) - 2


def _backward(ctx: Any, incoming: list[Tensor]) -> tuple[Any, ...]:
    gradient = Final.apply(*ctx.saved_tensors) if torch.is_grad_enabled() else ctx.saved_tensors[0]
    return _chain(incoming[0], gradient), None, None, None, [None] * ctx.n_parts, None, None


def _each(info: Any, dimensions: tuple[Any, ...], *arguments: Any) -> tuple[list[Tensor], list[int]]:
    """Under ``vmap``, play one game for each member of the batch."""

    def member_of(argument: Any, dimension: Any, member: int) -> Any:
        if isinstance(argument, list):
            return [
                member_of(*pair, member) for pair in zip(argument, dimension or [None] * len(argument), strict=True)
            ]
        return argument.select(dimension, member) if isinstance(dimension, int) else argument

    results = [
        operator(*(member_of(*pair, member) for pair in zip(arguments, dimensions, strict=True)))
        for member in range(info.batch_size)
    ]
    return [torch.stack(parts) for parts in zip(*results, strict=True)], [0] * len(results[0])


operator.register_autograd(_backward, setup_context=_remember)
operator.register_vmap(_each)


class Attach(torch.autograd.Function):
    """A loss whose gradient is known. ``torch.func`` takes this, where it takes no backward rule of an operator."""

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
        return _chain(incoming, Final.apply(*ctx.saved_tensors)), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: Any) -> Tensor:
        rises = tangent * Final.apply(*ctx.saved_tensors)
        if ctx.n_axes in (0, rises.ndim):
            return rises if ctx.n_axes else rises.sum()
        return rises.flatten(1).sum(dim=1) if ctx.n_axes == 1 else rises.sum(dim=1)


@torch.compiler.allow_in_graph
def _traced(
    scores: Tensor,
    target: Tensor,
    weights: Tensor | None,
    costs: Tensor | None,
    state: list[Tensor],
    training: bool,
    spec: str,
) -> list[Tensor]:
    """Return the loss, and then the next state. The compiler records the operations here without reading the code."""
    inputs = Inputs(target.detach(), weights, costs)
    if (engine := _game_of(spec).device_engine(scores, inputs)) is not None:
        state = [part.to(scores.device, copy=True) for part in state]
        loss, _, after = engine(_call(scores, inputs, training, readable=False), state)
        return [loss, *(part.detach() for part in after)]
    if torch._C._are_functorch_transforms_active():
        loss, gradient, *after = operator(scores.detach(), *inputs, state, training, spec)
        return [Attach.apply(scores, loss, gradient), *after]
    loss, _, *after = operator(scores, *inputs, state, training, spec)
    return [loss, *after]


def play(game: Game, scores: Tensor, inputs: Inputs, state: list[Tensor], training: bool) -> Tensor:
    """Return the game's loss of the scores, attached to the graph. A training step overwrites the state."""
    dtype = scores.dtype
    if dtype not in _PLAIN:
        # The gradient meets a loss scale in single precision, before it is narrowed.
        scores = scores.float()
    if torch._C._are_functorch_transforms_active():  # these allow no change of state
        loss = _traced(scores, *inputs, state, training, game.spec)[0]
    elif torch.compiler.is_compiling() or game.uses_autograd or (scores.is_meta and game.host is not None):
        loss, *after = _traced(scores, *inputs, state, training, game.spec)
        for part, new in zip(state, after, strict=True) if training else ():
            _overwrite(part, new)
    else:
        loss = _Play.apply(scores, (game, inputs, state, training))
    if dtype in _PLAIN or (not scores.is_meta and torch.is_autocast_enabled(scores.device.type)):
        return loss
    return (loss.detach().clamp(max=torch.finfo(dtype).max) + (loss - loss.detach())).to(dtype)
