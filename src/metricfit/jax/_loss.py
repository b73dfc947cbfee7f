"""``MetricLoss`` for JAX."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp
from jax.core import Tracer

from metricfit.games.tangent import _operations as operations
from metricfit.losses._base import CLASSES, Call, LossOptions, LossState, Pool, to_floats
from metricfit.losses._choice import MetricLosses, check_raw, check_scores_decide, foreground
from metricfit.losses._layout import Form, classes_second
from metricfit.metrics import get
from metricfit.metrics._lookup import MetricLike

operations.required.register(Tracer, lambda valid, refuse: valid)
operations.detached.register(Tracer, jax.lax.stop_gradient)
# A GPU rounds a matrix product to three digits, and the compiler cannot fuse one.
operations.combined.register(Tracer, lambda rows, factors: (operations.like(factors, rows)[..., None] * rows).sum(1))
operations.dot.register(Tracer, lambda left, right: (left * right).sum())
operations.sigmoid.register(Tracer, jax.nn.sigmoid)
operations.log_softmax.register(Tracer, partial(jax.nn.log_softmax, axis=1))
operations.softmax.register(Tracer, partial(jax.nn.softmax, axis=1))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RunningState:
    """A pytree, whose leaves are the loss's running counts. ``in_cells`` says that each score has its own label."""

    parts: LossState
    in_cells: bool = field(metadata={"static": True})


class _Devices(Pool):
    is_shared = True

    def __init__(self, axis_name: Any) -> None:
        self.axis_name = axis_name

    def sum(self, values: Any) -> Any:
        return jax.lax.psum(values, self.axis_name)


class MetricLoss:
    """A convex loss for any metric, to use in place of cross-entropy. It is pure: its state is passed in and returned.

    The tangent game, accuracy and the costs of two classes are array operations. The other games are solved on the CPU
    through a callback, and have first derivatives only.

    Parameters
    ----------
    metric : str, callable or Metric
        Classes or labels run along the last axis. A metric of two classes takes one score for each row or pixel, or
        two logits. Metrics of many classes take class numbers, and averages also labels shaped like the scores.
    game, per_sample, smoothing, label_smoothing, multilabel, include_background, reduction, ignore_index
        As in :class:`metricfit.torch.MetricLoss`.

    References
    ----------
    Narasimhan, Ramaswamy, Saha and Agarwal, `"Consistent Multiclass Algorithms for Complex Performance Measures"
    <https://proceedings.mlr.press/v37/narasimhanb15.html>`__ (ICML 2015).

    Examples
    --------
    >>> import jax
    >>> scores, y = jax.numpy.array([2.0, -1.0, 0.5, -3.0]), jax.numpy.array([1, 1, 0, 0])
    >>> loss = MetricLoss("f2")
    >>> step = jax.jit(jax.value_and_grad(loss, argnums=1, has_aux=True))
    >>> (value, state), gradient = step(loss.init(scores, y), scores, y)
    >>> loss.predict(state, scores).tolist()
    [1, 0, 1, 0]
    """

    __module__ = "metricfit.jax"

    def __init__(
        self,
        metric: MetricLike,
        *,
        game: str = "auto",
        per_sample: bool = False,
        smoothing: float | None = None,
        label_smoothing: float = 0.0,
        multilabel: bool | None = None,
        include_background: bool = True,
        reduction: str = "mean",
        ignore_index: int = -100,
    ) -> None:
        self.metric = get(metric)
        if self.metric.takes_outcomes or self.metric.per_output():
            raise ValueError(f"metricfit.jax takes a metric of one output's classes or labels, not {self.metric}.")
        options = LossOptions(game, per_sample, smoothing, label_smoothing, multilabel, include_background)
        self._options = options._replace(reduction=reduction, ignore_index=ignore_index).checked(self.metric)
        self.metric = self.metric if include_background else foreground(self.metric)
        self._losses = MetricLosses(self.metric, self._options)

    def __getstate__(self) -> dict[str, Any]:
        return {"metric": self.metric, "options": self._options._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.metric, self._options = state["metric"], LossOptions(**state["options"])
        self._losses = MetricLosses(self.metric, self._options)

    def _in_cells(self, scores: Any, y: Any) -> bool:
        is_soft = jnp.issubdtype(y.dtype, jnp.floating)
        return self._losses.has_cells(classes_second(scores.shape), classes_second(y.shape), is_soft)

    def _loss(self, scores: Any, in_cells: bool) -> tuple[Form, Any]:
        form = self._losses.form(classes_second(scores.shape), in_cells, scores.ndim > 2)
        return form, self._losses.loss(form, classes_second(scores.shape))

    def init(self, scores: Any, y: Any) -> RunningState:
        """Return the state before the first step.

        Parameters
        ----------
        scores, y : Array
            A batch as the loss will be given it, of any size. Their shapes and types are enough.

        Returns
        -------
        pytree
            It belongs in checkpoints, beside the network's parameters.
        """
        in_cells = self._in_cells(scores, y)
        parts = self._loss(scores, in_cells)[1].init(scores.shape[-1])
        return RunningState({name: jnp.asarray(part) for name, part in parts.items()}, in_cells)

    def __call__(
        self, state: RunningState, scores: Any, y: Any, sample_weight: Any = None, axis_name: Any = None
    ) -> tuple[jax.Array, RunningState]:
        """Return the loss and the next state. In validation, discard that state.

        Parameters
        ----------
        state : pytree
            From ``init``, or from the last training step.
        scores : Array
            Raw scores, with any classes or labels along the last axis.
        y : Array
            Class numbers, or labels or probabilities shaped like the scores. Under ``jit``, one that is out of range
            makes the loss NaN and leaves the state as it was.
        sample_weight : Array, optional
            Counts each row or cell as that many. It is shaped like ``y``, or has one entry for each sample.
        axis_name : hashable, optional
            Under ``shard_map`` or ``pmap``, the axis whose devices share the step. Each gets the loss and the state of
            the whole batch, whose gradient is the ``pmean`` of theirs.

        Returns
        -------
        value : Array
        state : pytree
        """
        scores, y = _widened(scores), jnp.asarray(y)
        form, loss = self._loss(scores, self._in_cells(scores, y))
        fresh = loss.init(scores.shape[-1])
        if {name: part.shape for name, part in state.parts.items()} != {name: fresh[name].shape for name in fresh}:
            raise ValueError(f"state is not for scores of shape {scores.shape}; make it by init() from such a batch.")
        weights = None if sample_weight is None else jnp.asarray(sample_weight, scores.dtype)
        arrays = form.arranged(scores, y, weights, None, self._options.ignore_index)
        if loss.on_host:
            value, parts = _solved(loss, state.parts, arrays, axis_name)
        else:
            pool = Pool() if axis_name is None else _Devices(axis_name)
            with jax.default_matmul_precision("highest"):  # the prices are sums of logarithms
                value, parts = loss.step(state.parts, Call(*arrays)._replace(training=True, pool=pool))
        parts = {name: jax.lax.stop_gradient(parts[name]).astype(part.dtype) for name, part in state.parts.items()}
        value = form.restored(value, scores)
        return value.reshape(y.shape) if value.ndim and value.size == y.size else value, replace(state, parts=parts)

    def predict(self, state: RunningState, scores: Any) -> jax.Array:
        """Return the decisions that the loss trains the scores for.

        Parameters
        ----------
        state : pytree
            From the last training step.
        scores : Array
            Laid out as in training. A table of costs of more than two classes cannot decide under ``jit``.

        Returns
        -------
        Array
            0 or 1 for each score, less the axis of a single channel, or else the action of each row or pixel.
        """
        form, loss = self._loss(scores := _widened(scores), state.in_cells)
        if not any(isinstance(part, Tracer) for part in (scores, *state.parts.values())):
            check_scores_decide(own := form._replace(paired=False).scores_of(scores), form.layout == CLASSES)
            if not self._losses.ranks_lists:
                check_raw(own)
            if form.layout == CLASSES and state.parts and not any(part.any() for part in state.parts.values()):
                raise ValueError("state has had no training step; pass the one that the last step returned.")
        with jax.default_matmul_precision("highest"):
            return form.decisions(loss.decide(state.parts, form.scores_of(scores)), scores).astype(int)


def _widened(scores: Any) -> jax.Array:
    scores = jnp.asarray(scores)
    if not jnp.issubdtype(scores.dtype, jnp.floating):
        raise TypeError(f"scores is {scores.dtype}; pass floating-point raw scores.")
    return scores.astype(jnp.promote_types(scores.dtype, jnp.float32))


def _solved(loss: Any, parts: LossState, arrays: Any, axis_name: Any) -> tuple[Any, LossState]:
    """Play a game on the host. Devices that share a step each play the whole batch."""
    if axis_name is not None and loss.options.reduction != "none":
        whole = jax.tree.map(lambda part: jax.lax.all_gather(part, axis_name, tiled=True), arrays)
        return jax.lax.pmean(_solved(loss, parts, whole, None), axis_name)
    scores, shape = arrays[0], loss.loss_shape(arrays[0].shape)
    results = jax.tree.map(lambda like: jax.ShapeDtypeStruct(like.shape, like.dtype), (scores, scores, parts))
    results = jax.ShapeDtypeStruct(shape, scores.dtype), *results[1:]

    def solve(parts: LossState, arrays: Any) -> Any:
        parts, arrays = jax.tree.map(to_floats, (parts, arrays))
        with np.errstate(all="ignore"):
            solution = loss.solve(parts, Call(*arrays)._replace(training=True))
        return jax.tree.map(lambda found, like: np.asarray(found, like.dtype), solution, results)

    inputs = jax.lax.stop_gradient((parts, arrays))
    value, gradient, parts = jax.pure_callback(solve, results, *inputs, vmap_method="sequential")
    varying = jnp.zeros_like(scores).sum()  # under shard_map, a value must vary among the devices as its tangent does
    return _attached(scores, value + varying, gradient), parts


@jax.custom_jvp
def _attached(scores: Any, value: Any, gradient: Any) -> Any:
    return value


@_attached.defjvp
def _rise(primals: Any, tangents: Any) -> tuple[Any, Any]:
    scores, value, gradient = primals
    rises = tangents[0] * _final(scores, gradient)
    return value, rises.sum(axis=tuple(range(value.ndim, rises.ndim)) if value.ndim <= 1 else 1)


@jax.custom_jvp
def _final(scores: Any, gradient: Any) -> Any:
    return gradient


@_final.defjvp
def _refuse(primals: Any, tangents: Any) -> tuple[Any, Any]:
    raise NotImplementedError("This game has first derivatives only.")
