"""How a ``StepLoss`` reaches autograd, the compiler and ``torch.func``.

A loss on the device is the tensor operations that it is. Where a loss on the host is traced, it becomes the operator
``metricfit::play``. A graph holds only tensors and constants, so it names its loss by a text that describes it in full.
"""

import json
import uuid
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metricfit.games.tangent._operations import Played
from metricfit.losses._base import Call, LossOptions, StepLoss, to_floats
from metricfit.metrics import Metric, get
from metricfit.metrics._lookup import restore_metric
from metricfit.torch._distributed import pool_of
from metricfit.torch._operations import Attach, Final, Known, chain, is_traced

_LONGEST_SPEC = 100_000
# The metrics that no text describes, such as Python functions, by a name that is never given to another.
_NAMES: dict[Metric, str] = {}


def described(loss: Any) -> Any:
    """Give a loss its ``spec``, and return it."""

    def listed(values: Any) -> Any:
        if not isinstance(values, np.ndarray | np.generic) or values.size > _LONGEST_SPEC:
            raise TypeError
        return values.tolist()

    try:
        metric = json.loads(json.dumps(loss.metric._to_record(), default=listed))
        is_restored = get(restore_metric(metric)) == loss.metric
    except (TypeError, ValueError):
        is_restored = False
    metric = metric if is_restored else _NAMES.setdefault(loss.metric, uuid.uuid4().hex)
    loss.spec = json.dumps([type(loss).__name__, metric, loss.options, loss.layout, *loss.arguments], default=listed)
    return loss


@lru_cache(64)
def _loss_of(spec: str) -> Any:
    kind, record, options, *arguments = json.loads(spec)
    named = (metric for metric, name in _NAMES.items() if name == record)
    if (metric := next(named, None) if isinstance(record, str) else get(restore_metric(record))) is None:
        raise ValueError(
            "This graph was exported with a metric that it cannot hold, such as a Python function, so it runs only in "
            "the process that exported it. Write the metric as a formula."
        )
    loss = StepLoss.kinds[kind](metric, LossOptions(*options), *arguments)
    loss.spec = spec
    return loss


def _call(tensors: Any, training: bool, group: str | None) -> Call:
    return Call(*tensors)._replace(training=training, pool=pool_of(group, tensors[0].device))


def _solve(loss: Any, tensors: Any, state: list[Tensor], training: bool, group: str | None) -> list[Tensor]:
    """Return the loss and its gradient, as tensors like the scores, and then each part of the next state."""
    scores, call = tensors[0], _call(tensors, training, group).mapped(to_floats)
    with np.errstate(all="ignore"):
        value, gradient, after = loss.solve(dict(zip(loss.state_names, map(to_floats, state), strict=True)), call)
    # Finite scores give a finite loss, even where the scores' own type cannot hold it.
    results = np.minimum(value, torch.finfo(scores.dtype).max), gradient, *after.values()
    likes = zip(results, (scores, scores, *state), strict=True)
    return [torch.from_numpy(np.asarray(result, order="C")).to(like.dtype).to(like.device) for result, like in likes]


@torch.library.custom_op(
    "metricfit::play",
    mutates_args=(),
    schema="(Tensor scores, Tensor target, Tensor? weights, Tensor? costs, Tensor[] state, bool training, str? group, "
    "str spec) -> Tensor[]",
)
def operator(
    scores: Any, target: Any, weights: Any, costs: Any, state: Any, training: Any, group: Any, spec: Any
) -> Any:
    return _solve(_loss_of(spec), (scores, target, weights, costs), state, training, group)


@operator.register_fake
def _shapes(
    scores: Any, target: Any, weights: Any, costs: Any, state: Any, training: Any, group: Any, spec: Any
) -> Any:
    loss = scores.new_empty(_loss_of(spec).loss_shape(scores.shape))
    return [loss, scores.new_empty(scores.shape), *map(torch.empty_like, state)]


def _remember(ctx: Any, inputs: Any, output: list[Tensor]) -> None:
    ctx.save_for_backward(output[1], inputs[0])
    ctx.mark_non_differentiable(*output[1:])
    ctx.n_parts = len(output) - 2


def _backward(ctx: Any, incoming: list[Tensor]) -> tuple[Any, ...]:
    gradient = Final.apply(*ctx.saved_tensors) if torch.is_grad_enabled() else ctx.saved_tensors[0]
    return chain(incoming[0], gradient), None, None, None, [None] * ctx.n_parts, None, None, None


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


@torch.compiler.allow_in_graph
def _step(loss: Any, tensors: Any, state: list[Tensor], training: bool, group: str | None) -> list[Tensor]:
    """Return the loss, and then the next state. The compiler gives a spec, and records this without reading it."""
    loss, scores = _loss_of(loss) if isinstance(loss, str) else loss, tensors[0]
    if not loss.on_host:
        named = {name: part.to(scores.device) for name, part in zip(loss.state_names, state, strict=True)}
        with torch.autocast(scores.device.type, enabled=False) if _autocasts(scores) else nullcontext():
            value, after = loss.step(named, _call(tensors, training, group))
        return [value, *after.values()]
    if torch._C._are_functorch_transforms_active():  # these take no backward rule of an operator
        value, gradient, *after = operator(scores.detach(), *tensors[1:], state, training, group, loss.spec)
        return [Attach.apply(scores, value, gradient), *after]
    if is_traced(scores) or scores.is_meta:
        value, _, *after = operator(*tensors, state, training, group, loss.spec)
        return [value, *after]
    value, gradient, *after = _solve(loss, tensors, state, training, group)
    return [Known.apply(scores, Played(value, gradient), None), *after]


def _autocasts(scores: Tensor) -> bool:
    return not scores.is_meta and torch.is_autocast_enabled(scores.device.type)


def play(loss: Any, call: Call, state: list[Tensor], group: str | None = None) -> Tensor:
    """Return the loss of a call, attached to the graph. A training step overwrites the state."""
    named = loss.spec if torch.compiler.is_compiling() else loss
    value, *after = _step(named, tuple(call[:4]), state, call.training, group)
    if call.training and not torch._C._are_functorch_transforms_active():  # those allow no change of state
        for part, new in zip(state, after, strict=True):
            if part.is_meta or not new.is_meta:
                part.copy_(new)
    return value


def widened(scores: Tensor) -> Tensor:
    """A loss is worked out in at least single precision, where its gradient also meets any loss scale."""
    return scores if scores.dtype in (torch.float32, torch.float64) else scores.float()


def narrowed(loss: Tensor, scores: Tensor) -> Tensor:
    if loss.dtype == scores.dtype or _autocasts(scores):
        return loss
    return (loss.detach().clamp(max=torch.finfo(scores.dtype).max) + (loss - loss.detach())).to(scores.dtype)
