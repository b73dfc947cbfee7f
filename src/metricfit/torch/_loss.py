"""``MetricLoss``."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from metricfit._checks import check_choice, check_finite
from metricfit.games._losses import DEFAULT_SMOOTHING
from metricfit.games.free_count._game import check_options
from metricfit.metrics import get
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._lookup import MetricLike
from metricfit.problems import Options, family
from metricfit.torch._bridge import Inputs, play
from metricfit.torch._engine import Engine, LossOptions
from metricfit.torch._tensors import check_scores, check_shape, to_floats


class MetricLoss(nn.Module):
    """A convex loss for any metric, to use in place of cross-entropy.

    The game is solved on the CPU in double precision; results return on the device of the scores. Only first
    derivatives are provided.

    Parameters
    ----------
    metric : str, callable or Metric
        A binary metric takes scores of shape (n,) or (n, 1) and targets of 0 and 1. A cost metric takes scores of
        shape (n, k) or (n, k, ...) and class numbers, as ``cross_entropy`` does. ``"accuracy"`` takes either.
        ``"qwk"``, averages and metrics of many classes take (n, k); averages also take targets of 0 and 1 in that
        shape. Several outputs take lists of tensors, or a column for each.
    game : {"fixed_count", "free_count"}, default="fixed_count"
        The game of a binary metric. ``"free_count"`` is the published AP-Perf game, for batches of up to 256 rows.
    smoothing : float, optional
        From 0, the published loss, to ``inf``, log loss. The default is 0.3; the free-count game takes only 0.
    center : bool, default=True
        In the fixed-count game, add to the gradient a shift of all scores that makes ``score > 0`` the right
        decision. The loss's value does not change.
    queue : int, default=2048
        In the fixed-count game, a training batch with under four rows of a class is played together with earlier
        scores, up to this many rows in all. 0 turns that off.
    reduction : {"mean", "sum", "none"}, default="mean"
        ``"none"`` is for cost metrics only: a binary metric has no loss for a single row.
    ignore_index : int, default=-100
        Rows with this target are left out.
    distributed : bool, default=True
        If ``torch.distributed`` is initialised, play each training step over the batches of all processes, as
        ``DistributedDataParallel`` needs. Every process must then call the loss on every step.

    Notes
    -----
    A training step is a call in training mode on scores that require a gradient. Other calls neither use nor change
    the queue, and involve no other process. With ``center`` or the queue at work, the gradient is not that of the
    returned value, so turn both off for ``gradcheck`` and for optimisers with a line search.

    Examples
    --------
    >>> import torch
    >>> scores = torch.tensor([2.0, -1.0, 0.5, -3.0], requires_grad=True)
    >>> loss = MetricLoss("f2")
    >>> loss(scores, torch.tensor([1, 1, 0, 0])).backward()
    >>> loss.predict(scores)
    tensor([1, 0, 1, 0])
    """

    __module__ = "metricfit.torch"

    outputs: nn.ModuleList
    _options: LossOptions
    _multilabel: bool

    def __init__(
        self,
        metric: MetricLike,
        *,
        game: str = "fixed_count",
        smoothing: float | None = None,
        center: bool = True,
        queue: int = 2048,
        reduction: str = "mean",
        ignore_index: int = -100,
        distributed: bool = True,
    ) -> None:
        super().__init__()
        self.metric = get(metric)
        free = isinstance(game, str) and game == "free_count"
        if smoothing is None:
            smoothing = 0.0 if free else DEFAULT_SMOOTHING
        Options(smoothing=smoothing, game=game)
        check_choice(reduction, "reduction", ("mean", "sum", "none"))
        if queue is True or not isinstance(queue or 0, Integral) or (queue or 0) < 0:
            raise ValueError(f"queue is {queue!r}; pass a number of rows, or 0 for no queue.")
        queue = 0 if free else int(queue or 0)
        self._options = LossOptions(game, float(smoothing), bool(center), queue, reduction, ignore_index, distributed)
        self._multilabel = False
        self.outputs = nn.ModuleList()
        if outputs := self.metric.per_output():
            if reduction == "none":
                raise ValueError(
                    "reduction is 'none', but the losses of several outputs are averaged; pass 'mean' or 'sum'."
                )
            self.outputs.extend(MetricLoss(own, **self._options._asdict()) for own in outputs.metrics)
        self._start_engines()

    def _start_engines(self) -> None:
        """Make the engine of one score for each row, and that of a score for each class, as the metric takes them."""
        metric, options = self.metric, self._options
        self._one_score: Engine | None = None
        self._class_scores: Engine | None = None
        if metric.pos_label not in (None, 1):
            raise ValueError(
                f"pos_label is {metric.pos_label!r}, but a loss takes 1 as the positive class; recode the targets."
            )
        if metric.is_binary or family(metric).is_log_loss or (metric.is_zero_one and options.reduction != "none"):
            self._one_score = Engine(metric.as_confusion() or metric, options, score_per_class=False)
        of_classes = metric.for_classes(3)
        if not (of_classes.is_binary or self.outputs or (self._one_score and options.game == "free_count")):
            self._class_scores = Engine(of_classes, options, score_per_class=True)
        # Not buffers: they stay on the CPU in double precision whatever happens to the model, and are never broadcast.
        self._state: dict[str, Tensor] = {}
        for engine in self._engines():
            if engine.per_row and not engine.prototype.has_row_losses:
                raise ValueError(
                    f"reduction is 'none', but {str(metric)!r} judges a whole batch; pass 'mean' or 'sum'."
                )
            self._state |= {name: torch.from_numpy(part) for name, part in engine.prototype.init()._asdict().items()}
            # Until the first scores show the number of classes, these parts have no columns.
            self._state |= {name: self._state[name][..., :0].clone() for name in engine.prototype.per_class}

    def _engines(self) -> list[Engine]:
        return [engine for engine in (self._one_score, self._class_scores) if engine is not None]

    def _engine(self, scores: Tensor) -> Engine:
        check_scores(scores, "scores")
        single = scores.ndim == 1 or (scores.ndim == 2 and scores.shape[1] == 1)
        engine = self._one_score if single else self._class_scores if scores.ndim > 1 and scores.shape[1] > 1 else None
        if engine is None:
            wanted = "(n, k) or (n, k, ...), with a score for each class" if self._class_scores else "(n,) or (n, 1)"
            raise ValueError(f"scores has shape {tuple(scores.shape)}; the metric {str(self.metric)!r} takes {wanted}.")
        return engine

    def _state_of(self, engine: Engine, n_classes: int | None = None) -> list[Tensor]:
        """Return the engine's state. A part for each class starts afresh if their number has changed."""
        for name in engine.prototype.per_class:
            part = self._state[name]
            if n_classes is not None and part.shape[-1] != n_classes:
                with torch.inference_mode(False):  # a validation pass may come first
                    self._state[name] = torch.zeros(*part.shape[:-1], n_classes, dtype=part.dtype, device="cpu")
        return [self._state[name] for name in engine.state_names]

    def _each(self, values: Any, name: str) -> Any:
        """Return a tensor for each output, from a list of them or from the columns of one."""
        parts = values.unbind(1) if isinstance(values, Tensor) and values.ndim > 1 else values
        if isinstance(parts, Tensor) or len(parts) != len(self.outputs):
            raise ValueError(f"{name} must be a list of {len(self.outputs)} tensors, or have a column for each output.")
        return parts

    def _tables(self, costs: Tensor, scores: Tensor) -> Tensor:
        """Return the costs as (n_rows, n_classes, n_actions)."""
        if not (self.metric.is_cost and self._engine(scores) is self._class_scores):
            raise ValueError("costs need a score for each class, and a cost metric such as 'accuracy' to stand in for.")
        wanted = (scores.shape[0], *scores.shape[2:], scores.shape[1])
        if not isinstance(costs, Tensor) or costs.shape[:-1] != wanted or costs.shape[-1] < wanted[-1]:
            given = tuple(costs.shape) if isinstance(costs, Tensor) else type(costs).__name__
            raise ValueError(f"costs is {given}; pass a tensor of shape ({', '.join(map(str, wanted))}, n_actions).")
        return costs.detach().flatten(0, -3)

    def forward(
        self, scores: Tensor, target: Tensor, sample_weight: Tensor | None = None, costs: Tensor | None = None
    ) -> Tensor:
        """Return the loss. ``sample_weight``, shaped like the target, counts each row as that many.

        ``costs``, shaped (*target.shape, n_classes, n_actions), gives each row its own table in place of the metric.
        """
        if self._one_score is None and self._class_scores is None:  # several outputs
            weights = self.metric.per_output().weights
            parts = zip(self.outputs, self._each(scores, "scores"), self._each(target, "target"), weights, strict=True)
            losses = [weight * loss(own, truth, sample_weight, costs) for loss, own, truth, weight in parts]
            return torch.stack(losses).sum() / sum(weights)
        engine = self._engine(scores)
        tables = None if costs is None else self._tables(costs, scores)
        training = self.training and scores.requires_grad and torch.is_grad_enabled()
        if engine is self._one_score:
            shapes: tuple[Any, ...] = (scores.shape[:1], (scores.shape[0], 1))
            check_shape(target, "target", *shapes)
            if sample_weight is not None:
                check_options(weighted=self._options.game == "free_count")
        else:
            shapes = (scores.shape[:1] + scores.shape[2:],)
            target = self._class_target(target, scores, shapes[0])
            scores = _rows(scores)
        if sample_weight is not None:
            sample_weight = check_shape(sample_weight, "sample_weight", *shapes).detach()
        state = self._state_of(engine, scores.shape[-1])
        loss = play(engine, scores, Inputs(target, sample_weight, tables), state, training)
        return loss.reshape(shapes[0]) if engine.per_row else loss

    def _class_target(self, target: Tensor, scores: Tensor, shape: torch.Size) -> Tensor:
        """Check the target of a score for each class: class numbers, or a matrix of labels if the metric takes one."""
        if self._class_scores is not None and self._class_scores.metric.takes_label_matrix:
            self._multilabel = getattr(target, "shape", None) == scores.shape
            return _rows(target) if self._multilabel else check_shape(target, "target", shape)
        if isinstance(target, Tensor) and target.is_floating_point():
            raise TypeError(f"target is {target.dtype}; a cost metric takes class numbers, so pass target.long().")
        return check_shape(target, "target", shape)

    @torch.compiler.disable
    def predict(self, scores: Tensor, costs: Tensor | None = None) -> Tensor:
        """Return the decisions as int64: 0 or 1 for a binary metric, shaped (n,), or else each row's action.

        Actions are numbered as the columns of the metric's costs: the classes first, so abstaining is ``k``.
        An average whose last target was a matrix gives a matrix, as do several outputs.
        """
        if self.outputs:
            pairs: Any = zip(self.outputs, self._each(scores, "scores"), strict=True)
            return torch.stack([loss.predict(own, costs) for loss, own in pairs], dim=1)
        engine = self._engine(scores)
        tables = None if costs is None else to_floats(self._tables(costs, scores))
        if self._multilabel:
            return (scores > 0).long()
        if engine is self._one_score:
            if scores.isnan().any():
                check_finite(to_floats(scores), "scores")
            return (scores.reshape(-1) > 0).long()
        state = [part.numpy() for part in self._state_of(engine, scores.shape[1])]
        actions = torch.from_numpy(engine.decide(to_floats(_rows(scores)), tables, state))
        return actions.to(scores.device, torch.int64).reshape(scores.shape[:1] + scores.shape[2:])

    @property
    def constraints_(self) -> list[ConstraintReport]:
        """For each constraint: its text, its value at ``score > 0`` on recent training rows, its bound, and ``met``."""
        if self.outputs:
            return []
        engine, state = self._in_use()
        return engine.prototype.report_constraints(state)

    @property
    def exact_(self) -> bool:
        """False if the loss is that of a stand-in metric, on rows like those of the last training step."""
        if self.outputs:
            return all(loss.exact_ for loss in self.outputs)
        engine, state = self._in_use()
        return bool(engine.prototype.is_exact(state, engine.last_rows))

    def _in_use(self) -> tuple[Engine, Any]:
        """Return the engine that has counted classes, or else has trained most, and its state."""
        engines = self._engines()
        counting = [engine for engine in engines if engine.prototype.per_class and not self._awaits_classes(engine)]
        engine = max(counting or engines, key=lambda one: one.n_steps)
        return engine, engine.prototype.fresh_state._make(map(Tensor.numpy, self._state_of(engine)))

    def __getstate__(self) -> dict[str, Any]:
        """A copy needs engines of its own, which the options are enough to make."""
        state = {
            name: value
            for name, value in vars(self).items()
            if name not in ("_one_score", "_class_scores", "_compiled_call_impl")
        }
        return state | {"_options": self._options._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = _from_first_release(state) if "_binary" in state else state
        super().__setstate__(state | {"_options": LossOptions(**state["_options"])})
        self._start_engines()
        for name, part in state["_state"].items():
            self._state[name] = part.clone()

    def _parts(self, prefix: str) -> dict[str, Tensor]:
        """Return the parts of the state that a checkpoint holds."""
        engines = [engine for engine in self._engines() if not self._awaits_classes(engine)]
        return {prefix + name: self._state[name] for engine in engines for name in engine.prototype.checkpointed}

    def _awaits_classes(self, engine: Engine) -> bool:
        return any(self._state[name].numel() == 0 for name in engine.prototype.per_class)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update({key: part.clone() for key, part in self._parts(prefix).items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        for engine in self._engines():
            for name in engine.prototype.per_class:  # a checkpoint that lacks it was taken before any counting
                self._state_of(engine, state_dict[prefix + name].shape[-1] if prefix + name in state_dict else 0)
        parts = self._parts(prefix)
        own = (key for key in state_dict if key.startswith(prefix) and not key.startswith(f"{prefix}outputs."))
        unexpected_keys.extend(key for key in own if key not in parts)
        for key, part in parts.items():
            if key not in state_dict:
                missing_keys.append(key)
            elif state_dict[key].shape != part.shape:
                error_msgs.append(
                    f"{key} has shape {tuple(state_dict[key].shape)}, but this loss needs {tuple(part.shape)}."
                )
            else:
                part.copy_(state_dict[key])

    def extra_repr(self) -> str:
        return f"{str(self.metric)!r}, game={self._options.game!r}, smoothing={self._options.smoothing:g}"


def _rows(scores: Tensor) -> Tensor:
    return scores if scores.ndim == 2 else scores.movedim(1, -1).reshape(-1, scores.shape[1])


def _from_first_release(state: dict[str, Any]) -> dict[str, Any]:
    """That release pickled its engines, and held the state in one vector."""
    vector, options = state["_state"].cpu(), vars(state["_options"])
    parts = {}
    if state["_binary"] is not None:
        # Four counters, the length and the head of a ring of rows, the counts, the multipliers, and then the ring.
        length, head = int(vector[4]), int(vector[5])
        ring_start = len(vector) - 3 * options["queue"]
        queue = vector[ring_start:].reshape(3, options["queue"]).roll(-head, dims=1)
        queue[:, length:] = 0
        parts = {"counts": vector[6:10], "log2_multipliers": vector[10:ring_start], "queue": queue}
    elif len(vector):
        parts = {"moments": vector}
    kept = {name: value for name, value in state.items() if name not in ("_binary", "_costs")}
    return kept | {"_options": options, "_state": parts}
