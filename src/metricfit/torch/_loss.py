"""``MetricLoss``."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn

from metricfit._checks import check_choice, check_finite
from metricfit.games._losses import DEFAULT_SMOOTHING, check_smoothing
from metricfit.games.free_count._game import check_options
from metricfit.metrics import ConfusionMetric, PerOutput, get
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._costs import Accuracy, CostMetric
from metricfit.metrics._lookup import MetricLike
from metricfit.metrics._multiclass import Macro, QuadraticKappa
from metricfit.metrics._ranking import RankingMetric
from metricfit.torch._bridge import play
from metricfit.torch._compound import KappaEngine, MacroEngine
from metricfit.torch._engines import BinaryEngine, CostEngine, Options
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
        ``"qwk"`` and macro averages take (n, k); the latter also take targets of 0 and 1 in that shape. Several
        outputs take lists of tensors, or a column for each.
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
    >>> scores = torch.tensor([2.0, -1.0, 0.5, -3.0], requires_grad=True)
    >>> loss = MetricLoss("f2")
    >>> loss(scores, torch.tensor([1, 1, 0, 0])).backward()
    >>> loss.predict(scores)
    tensor([1, 0, 1, 0])
    """

    _binary: BinaryEngine | None
    _costs: CostEngine | MacroEngine | None
    _multilabel: bool
    _options: Options
    outputs: nn.ModuleList
    _state: Tensor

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
        free = check_choice(game, "game", ("fixed_count", "free_count")) == "free_count"
        check_choice(reduction, "reduction", ("mean", "sum", "none"))
        if smoothing is None:
            smoothing = 0.0 if free else DEFAULT_SMOOTHING
        smoothing = check_smoothing(smoothing)
        if free:
            check_options(smoothing=smoothing)
        if queue is True or not isinstance(queue or 0, Integral) or (queue or 0) < 0:
            raise ValueError(f"queue is {queue!r}; pass a number of rows, or 0 for no queue.")
        options = Options(
            game, smoothing, bool(center), 0 if free else int(queue or 0), reduction, ignore_index, distributed
        )

        self._options, self._multilabel = options, False
        self._binary = self._costs = None
        self._state = torch.zeros(0, dtype=torch.float64, device="cpu")
        self.outputs = nn.ModuleList()
        if isinstance(self.metric, PerOutput):
            if reduction == "none":
                raise ValueError(
                    "reduction is 'none', but the losses of several outputs are averaged; pass 'mean' or 'sum'."
                )
            self.outputs.extend(MetricLoss(own, **vars(options)) for own in self.metric.metrics)
            return
        if free and not isinstance(self.metric, ConfusionMetric | CostMetric):
            raise ValueError(f"The metric {self.metric} has no free-count game; leave out game=.")

        binary = ConfusionMetric("accuracy") if isinstance(self.metric, Accuracy) else self.metric
        if isinstance(self.metric, CostMetric) and not free:
            self._costs = CostEngine(self.metric, options)
        elif isinstance(self.metric, Macro | QuadraticKappa) and reduction != "none":
            self._costs = (MacroEngine if isinstance(self.metric, Macro) else KappaEngine)(self.metric, options)
        if isinstance(binary, ConfusionMetric | RankingMetric) and reduction != "none":
            if binary.pos_label not in (None, 1):
                raise ValueError(
                    f"pos_label is {binary.pos_label!r}, but a loss takes 1 as the positive class; recode the targets."
                )
            self._binary = BinaryEngine(binary, options)
        if self._costs is None and self._binary is None:
            raise ValueError(
                f"The metric {str(self.metric)!r} is a cost for each row, which has one game only; leave out game=."
                if isinstance(binary, CostMetric)
                else f"reduction is 'none', but {str(self.metric)!r} judges a whole batch; pass 'mean' or 'sum'."
            )
        size = self._binary.memory.size if self._binary else KappaEngine.size * isinstance(self._costs, KappaEngine)
        # Not a buffer: it stays on the CPU in double precision whatever happens to the model, and is never broadcast.
        self._state = torch.zeros(size, dtype=torch.float64, device="cpu")

    def _engine(self, scores: Tensor) -> BinaryEngine | CostEngine | MacroEngine:
        check_scores(scores, "scores")
        single = scores.ndim == 1 or (scores.ndim == 2 and scores.shape[1] == 1)
        engine = self._binary if single else self._costs if scores.ndim > 1 and scores.shape[1] > 1 else None
        if engine is None:
            wanted = "(n, k) or (n, k, ...), with a score for each class" if self._costs else "(n,) or (n, 1)"
            raise ValueError(f"scores has shape {tuple(scores.shape)}; the metric {str(self.metric)!r} takes {wanted}.")
        return engine

    def _each(self, values: Any, name: str) -> Any:
        """Return a tensor for each output, from a list of them or from the columns of one."""
        parts = values.unbind(1) if isinstance(values, Tensor) and values.ndim > 1 else values
        if isinstance(parts, Tensor) or len(parts) != len(self.outputs):
            raise ValueError(f"{name} must be a list of {len(self.outputs)} tensors, or have a column for each output.")
        return parts

    def _tables(self, costs: Tensor, scores: Tensor) -> Tensor:
        """Return each row's table of costs as a row of numbers."""
        if type(self._engine(scores)) is not CostEngine:
            raise ValueError("costs need a score for each class, and a cost metric such as 'accuracy' to stand in for.")
        wanted = (scores.shape[0], *scores.shape[2:], scores.shape[1])
        if not isinstance(costs, Tensor) or costs.shape[:-1] != wanted or costs.shape[-1] < wanted[-1]:
            found = tuple(costs.shape) if isinstance(costs, Tensor) else type(costs).__name__
            raise ValueError(f"costs is {found}; pass a tensor of shape ({', '.join(map(str, wanted))}, n_actions).")
        return costs.detach().flatten(-2).flatten(0, -2).cpu().double()

    def forward(
        self, scores: Tensor, target: Tensor, sample_weight: Tensor | None = None, costs: Tensor | None = None
    ) -> Tensor:
        """Return the loss. ``sample_weight``, shaped like the target, counts each row as that many.

        ``costs``, shaped (*target.shape, n_classes, n_actions), gives each row its own table in place of the metric.
        """
        if isinstance(self.metric, PerOutput):
            parts = zip(
                self.outputs,
                self._each(scores, "scores"),
                self._each(target, "target"),
                self.metric.weights,
                strict=True,
            )
            losses = [weight * loss(own, truth, sample_weight, costs) for loss, own, truth, weight in parts]
            return torch.stack(losses).sum() / sum(self.metric.weights)
        engine = self._engine(scores)
        tables = None if costs is None else self._tables(costs, scores)
        training = self.training and scores.requires_grad and torch.is_grad_enabled()
        shapes: tuple[Any, ...] = (scores.shape[:1], (scores.shape[0], 1))
        targets = shapes
        if isinstance(engine, MacroEngine):
            self._multilabel = getattr(target, "shape", None) == scores.shape
            shapes = (scores.shape[:1] + scores.shape[2:],)
            targets = (scores.shape,) if self._multilabel else shapes
            target, scores = check_shape(target, "target", *targets), _rows(scores)
            target = _rows(target) if self._multilabel else target
            targets = (target.shape,)
        elif engine is self._costs:
            shapes = targets = (scores.shape[:1] + scores.shape[2:],)
            if isinstance(target, Tensor) and target.is_floating_point():
                raise TypeError(f"target is {target.dtype}; a cost metric takes class numbers, so pass target.long().")
            scores = _rows(scores)
        elif sample_weight is not None and self._options.game == "free_count":
            check_options(weighted=True)
        weights = None if sample_weight is None else check_shape(sample_weight, "sample_weight", *shapes).detach()
        if tables is not None:
            # The engine takes them together: each row's weight, then its table.
            ones = torch.ones_like(tables[:, 0]) if weights is None else weights.reshape(-1).to(tables)
            weights = torch.column_stack([ones, tables])
        loss = play(engine, scores, check_shape(target, "target", *targets), weights, self._state, training)
        return loss.reshape(shapes[0]) if engine.per_row else loss

    @torch.compiler.disable
    def predict(self, scores: Tensor, costs: Tensor | None = None) -> Tensor:
        """Return the decisions as int64: 0 or 1 for a binary metric, shaped (n,), or else each row's action.

        Actions are numbered as the columns of the metric's costs: the classes first, so abstaining is ``k``.
        A macro average whose last target was a matrix gives a matrix, as do several outputs.
        """
        if isinstance(self.metric, PerOutput):
            pairs: Any = zip(self.outputs, self._each(scores, "scores"), strict=True)
            return torch.stack([loss.predict(own, costs) for loss, own in pairs], dim=1)
        engine = self._engine(scores)
        tables = None if costs is None else to_floats(self._tables(costs, scores))
        if self._multilabel:
            return (scores > 0).long()
        if isinstance(engine, KappaEngine):
            engine.sums = self._state.numpy().copy()
        if isinstance(engine, BinaryEngine):
            if scores.isnan().any():
                check_finite(to_floats(scores), "scores")
            return (scores.reshape(-1) > 0).long()
        actions = torch.from_numpy(engine.decide(to_floats(_rows(scores)), tables))
        return actions.to(scores.device, torch.int64).reshape(scores.shape[:1] + scores.shape[2:])

    @property
    def constraints_(self) -> list[ConstraintReport]:
        """For each constraint: its text, its value at ``score > 0`` on recent training rows, its bound, and ``met``."""
        return self._binary.memory.report(self._state.numpy()) if self._binary else []

    def _parts(self, prefix: str) -> dict[str, Tensor]:
        """Return the views of the state that a checkpoint holds: none except for constraints and weighted kappa."""
        if isinstance(self._costs, KappaEngine):
            return {f"{prefix}moments": self._state}
        if self._binary is None or not self._binary.metric.constraints:
            return {}
        memory = self._binary.memory
        return {f"{prefix}log2_multipliers": self._state[memory.logs], f"{prefix}counts": self._state[memory.cells]}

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
