"""``MetricLoss``."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from metricfit._warnings import warn
from metricfit.losses import _calibrate, _outcomes
from metricfit.losses._base import CLASSES, DEFAULT_QUEUE, LABELS, PIXELS, Call, LossOptions, LossState, to_floats
from metricfit.losses._choice import MetricLosses, check_raw, foreground, refuse_probabilities
from metricfit.losses._decider import Decider, state_of
from metricfit.losses._layout import Form, classes_second, has_one_score
from metricfit.losses._score import JudgedBatch
from metricfit.metrics import get
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._lookup import MetricLike
from metricfit.torch._bridge import described, narrowed, play, widened
from metricfit.torch._distributed import DEFAULT_GROUP, pool_of
from metricfit.torch._outcomes import Outcomes, check_actions
from metricfit.torch._results import DecisionModule, Meter
from metricfit.torch._shortcut import Shortcut
from metricfit.torch._state import CAPACITY, StatefulLoss
from metricfit.torch._tensors import beside, check_scores

# What the calls have been like, each in a buffer that is 0 until one has shown it: whether the targets are many labels
# (1) or classes (-1), which of three axes has the classes, and the smoothing at which classes were trained.
_HABITS = ("multilabel", "class_axis", "class_smoothing")
# Steps of autograd that only rearrange their input.
_REARRANGING = ("View", "Squeeze", "Unsqueeze", "Select", "Slice", "Transpose", "Permute", "Reshape", "Clone", "ToCopy")


class MetricLoss(StatefulLoss):
    """A convex loss for any metric, to use in place of cross-entropy.

    The tangent game, accuracy and the costs of two classes are tensor operations on the device of the scores. The other
    games are solved on the CPU in double precision, and their results return to that device.

    Parameters
    ----------
    metric : str, callable or Metric
        A metric of two classes takes one score for each row or pixel, in any shape, or two logits along the second
        axis. Costs, ``"qwk"`` and metrics of many classes take (n, k), (n, k, ...) or (batch, tokens, k), and class
        numbers. Averages also take labels of 0 and 1 shaped like the scores. ``"ndcg"`` takes (queries, items). A
        ``DecisionCost`` or ``"pinball@0.9"`` takes numeric outcomes. Several outputs take lists of tensors, or a column
        for each.
    game : {"auto", "tangent", "fixed_count", "free_count"}, default="auto"
        The game of a metric of counts. ``"tangent"`` prices each mistake by running counts of the model's decisions.
        ``"fixed_count"`` plays each batch as a whole. ``"free_count"`` is the published AP-Perf game, for batches of up
        to 256 rows. ``"auto"`` chooses by the metric and the shape of the scores, never by their device.
    per_sample : bool, default=False
        Train on the mean of the metric over the first axis, such as each image's Dice or each query's ROC AUC, rather
        than on the metric of all rows together.
    smoothing : float, optional
        From 0, the published loss, to ``inf``, log loss. The default is 0.3, or 3 for the tangent game of many
        classes and 1 for a ``DecisionCost``. The free-count game takes only 0.
    weight : Tensor, optional
        A row of class c counts ``weight[c]`` times, in the metric too. For many labels, the weight of each label.
    label_smoothing : float, default=0
        The share of each label that is spread evenly over the classes.
    multilabel : bool, optional
        Whether a target shaped like the scores holds a label in each cell, rather than probabilities of classes.
        By default it does for averages, for metrics of two classes unless there are two channels, and for integers.
    include_background : bool, default=True
        If False, the metric's averages leave out class 0. Its rows still count, as false alarms of the others.
    center : bool, default=True
        In the fixed-count game, add to the gradient a shift of all scores that makes ``score > 0`` the right
        decision. The loss's value does not change.
    queue : int, default=2048
        In the fixed-count game, a training batch with under four rows of a class is played together with earlier
        scores, up to this many rows in all. 0 turns that off.
    reduction : {"mean", "sum", "none"}, default="mean"
        ``"none"`` gives a loss for each row or cell, or with ``per_sample`` for each sample. A game that judges a whole
        batch has none.
    ignore_index : int, default=-100
        Rows or cells with this target are left out.
    distributed : bool, default=True
        If ``torch.distributed`` is initialised, play each training step over the batches of all processes, as
        ``DistributedDataParallel`` needs. Every process must then call the loss on every step. Under its ``join()``,
        each process plays its own batches.
    process_group : ProcessGroup, optional
        The processes that share a step, if not all: the group that ``DistributedDataParallel`` was given.

    Notes
    -----
    A training step is a call in training mode on scores that require a gradient. Other calls change no running counts,
    use no queue, and involve no other process. All state is in buffers.

    Scores with NaN or overflow give a loss and a gradient of NaN, and leave the state as it was. Second derivatives are
    exact on the device, and refused otherwise.

    References
    ----------
    Fathony and Kolter, `"AP-Perf: Incorporating Generic Performance Metrics in Differentiable Learning"
    <https://arxiv.org/abs/1912.00965>`__ (AISTATS 2020).

    Narasimhan, Ramaswamy, Saha and Agarwal, `"Consistent Multiclass Algorithms for Complex Performance Measures"
    <https://proceedings.mlr.press/v37/narasimhanb15.html>`__ (ICML 2015).

    Kotłowski and others, `"A General Online Algorithm for Optimizing Complex Performance Metrics"
    <https://proceedings.mlr.press/v235/kotlowski24a.html>`__ (ICML 2024).

    Examples
    --------
    >>> import torch
    >>> scores = torch.tensor([2.0, -1.0, 0.5, -3.0], requires_grad=True)
    >>> loss = MetricLoss("f2")
    >>> loss(scores, torch.tensor([1, 1, 0, 0])).backward()
    >>> loss.predict(scores)
    tensor([1, 0, 1, 0])
    >>> loss.score(scores, torch.tensor([1, 1, 0, -100]))
    0.5
    """

    __module__ = "metricfit.torch"

    _derived = ("_losses", "_outcomes", "_parts", "_habits", "_shortcut")

    def __init__(
        self,
        metric: MetricLike,
        *,
        game: str = "auto",
        per_sample: bool = False,
        smoothing: float | None = None,
        weight: Tensor | None = None,
        label_smoothing: float = 0.0,
        multilabel: bool | None = None,
        include_background: bool = True,
        center: bool = True,
        queue: int = DEFAULT_QUEUE,
        reduction: str = "mean",
        ignore_index: int = -100,
        distributed: bool = True,
        process_group: Any = None,
    ) -> None:
        super().__init__()
        self.metric: Any = get(metric)
        options = LossOptions(
            game, per_sample, smoothing, label_smoothing, multilabel, include_background, center, queue, reduction
        )
        self._options = options._replace(ignore_index=ignore_index).checked(self.metric, weight is not None)._asdict()
        del self._options["class_smoothing"]
        self._group = (process_group.group_name if process_group else DEFAULT_GROUP) if distributed else None
        self._reports: list[ConstraintReport] | None = None  # what `calibrate` found of the constraints
        self.outputs: Any = nn.ModuleList()
        if outputs := self.metric.per_output():
            if reduction == "none" or weight is not None:
                raise ValueError(
                    "The losses of several outputs are averaged, so they take neither reduction='none' nor weight."
                )
            shared: Any = self._options | {"distributed": distributed, "process_group": process_group}
            self.outputs.extend(MetricLoss(own, **shared) for own in outputs.metrics)
        elif not include_background:
            self.metric = foreground(self.metric)
        self.register_buffer("weight", None if weight is None else _checked_class_weights(weight))
        self._derive()

    def _derive(self) -> None:
        """Make the loss of each layout, and their buffers. By default, classes go on at the smoothing that they had."""
        self._recall()
        self._shortcut: Shortcut | None = None
        options, parts = LossOptions(**self._options), {}
        if smoothing := self._habits.get("class_smoothing"):
            options = options._replace(class_smoothing=round(smoothing, 6))
        self._outcomes = Outcomes(self.metric, options) if self.metric.takes_outcomes else None
        self._losses: Any = None if self._outcomes or self.outputs else MetricLosses(self.metric, options)
        if self._outcomes:
            parts = _outcomes.fresh_state()
        elif self._losses:
            for loss in self._losses.by_layout.values():
                parts |= described(loss).init(CAPACITY)
            has_columns = CLASSES in self._losses.by_layout or LABELS in self._losses.by_layout
            parts["calibration"] = np.zeros((_calibrate.N_ROWS, CAPACITY if has_columns else 1), np.float32)
            parts |= {name: np.zeros((), np.float32) for name in _HABITS[: 2 + ("class_counts" in parts)]}
        self._keep(parts)

    def _recall(self) -> None:
        buffers = {name: self._buffers[name] for name in _HABITS if name in self._buffers}
        self._habits = {name: float(part) for name, part in buffers.items() if not part.is_meta and part}

    def _remember(self, name: str, value: float) -> None:
        """Python's copy spares a step the writing. A compiled graph writes always, rather than be compiled twice."""
        if self._habits.get(name) != value and not torch._C._are_functorch_transforms_active():
            self._buffers[name].fill_(value)
            if not self._buffers[name].is_meta and (name == "class_axis" or not torch.compiler.is_compiling()):
                self._habits[name] = value

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._reports = None
        self._derive()

    def _replace(self, *arguments: Any) -> None:
        super()._replace(*arguments)
        self._shortcut = None  # the state may have left the CPU

    def _each(self, values: Any, name: str = "scores") -> Any:
        """Return a tensor for each output, from a list of them or from the columns of one."""
        parts = values.unbind(1) if isinstance(values, Tensor) and values.ndim > 1 else values
        if isinstance(parts, Tensor) or len(parts) != len(self.outputs):
            raise ValueError(f"{name} must be a list of {len(self.outputs)} tensors, or have a column for each output.")
        return parts

    def _form(self, scores: Tensor, target: Tensor) -> Form:
        losses, axis, shape = self._losses, self._habits.get("class_axis"), tuple(scores.shape)
        is_last = losses.classes_are_last(shape, target.shape, None if axis is None else axis == 2)
        shape = classes_second(shape) if is_last else shape
        in_cells = losses.has_cells(shape, () if is_last else target.shape, target.is_floating_point())
        form = losses.form(shape, in_cells, is_last)
        if len(shape) == 3:
            self._remember("class_axis", 1 + is_last)
        if not has_one_score(shape):
            has_both = LABELS in losses.by_layout and CLASSES in losses.by_layout
            if has_both and self._habits.get("multilabel") == (-1 if in_cells else 1):
                raise ValueError(
                    "This loss has been given both class numbers and targets shaped like the scores, which it reads as "
                    "many labels. If those are one-hot or soft classes, pass multilabel=False."
                )
            self._remember("multilabel", 1 if in_cells else -1)
        return form

    def _read(
        self, scores: Any, target: Any, sample_weight: Any, costs: Any, context: Any, judges: bool = False
    ) -> tuple[Any, Call]:
        """Return the loss that suits a call, and the call in its layout. One that ``judges`` may read the device."""
        scores, outcomes = self._scores(scores, costs, context), self._outcomes
        target, ignore_index = beside(target, "target", scores), self._options["ignore_index"]
        weights = beside(sample_weight, "sample_weight", scores, True), beside(self.weight, "weight", scores, True)
        training = self.training and scores.requires_grad and torch.is_grad_enabled()
        if outcomes is None:
            form = self._form(scores, target)
            own, target, weight = _arranged(tuple(form), scores, target, *weights, ignore_index)
            loss = self._losses.loss(form, own.shape, costs is not None)
            if not (torch.compiler.is_compiling() or self._losses.ranks_lists):
                _check_not_squashed(scores)
            if judges and not self._losses.ranks_lists:
                check_raw(form._replace(paired=False).scores_of(scores))
            return loss, Call(own, target, weight, _tables(costs, own), training)
        has_two = scores.ndim == 2 and scores.shape[1] == 2 and target.shape != scores.shape
        own, target, weight = _arranged((CLASSES if has_two else PIXELS,), scores, target, *weights, ignore_index)
        own, weight = own if has_two else own.reshape(-1, 1), None if weight is None else weight.reshape(-1)
        call = Call(own, target.reshape(-1), weight, outcomes.columns(context, own), training)
        loss = outcomes.loss_for(self._state(), call, context, self._group)
        if not loss.is_convex and len(own) != len(scores):
            raise ValueError("This cost is not convex in the action, so it takes scores of shape (n, 2) or (n, 1).")
        return loss, call

    def _scores(self, scores: Any, costs: Any, context: Any) -> Tensor:
        if context is not None and self._outcomes is None:
            raise ValueError(f"context is for a DecisionCost, but the metric is {str(self.metric)!r}; leave it out.")
        if costs is not None and self._outcomes is not None:
            raise ValueError("costs are tables for classes; a DecisionCost takes its outside columns as context.")
        check_scores(scores := _logits(scores), "scores")
        return widened(scores)

    def forward(
        self,
        scores: Tensor,
        target: Tensor,
        sample_weight: Tensor | None = None,
        costs: Tensor | None = None,
        context: Mapping[str, Tensor] | None = None,
        num_items_in_batch: Tensor | int | None = None,
    ) -> Tensor:
        """Return the loss.

        Parameters
        ----------
        scores : Tensor
            Raw scores, with any classes or labels along the second axis, or a model's output that has them as
            ``logits``. ``-inf`` rules a class out.
        target : Tensor
            Class numbers, labels or probabilities shaped like the scores, or the outcomes of a ``DecisionCost``.
        sample_weight : Tensor, optional
            Counts each row or cell as that many. It is shaped like the target, or has one entry for each sample.
        costs : Tensor of shape (..., n_classes, n_actions), optional
            Gives each row its own table in place of the metric.
        context : dict of Tensor, optional
            The outside columns that a ``DecisionCost`` names, each shaped like the target.
        num_items_in_batch : int or Tensor, optional
            The number of targets that count in all the batches whose gradients are accumulated, as Hugging Face's
            ``Trainer`` gives it. The loss is then this batch's part of their mean.

        Returns
        -------
        Tensor
            On the device and in the type of the scores.
        """
        if self._losses is None and self._outcomes is None:
            shares, extras = self.metric.per_output().weights, (sample_weight, costs, context, num_items_in_batch)
            parts = zip(self.outputs, self._each(scores), self._each(target, "target"), shares, strict=True)
            return torch.stack([share * loss(own, truth, *extras) for loss, own, truth, share in parts]).sum() / sum(
                shares
            )
        is_plain = sample_weight is None and costs is None and context is None and num_items_in_batch is None
        is_plain, state = is_plain and self._losses is not None and not torch.compiler.is_compiling(), self._state()
        if is_plain and (quick := self._by_shortcut(scores, target)) is not None:
            return quick
        loss, call = self._read(scores, target, sample_weight, costs, context)
        group = self._group if call.training else None
        if not (loss.on_host or call.scores.is_meta or torch.compiler.is_compiling()):
            for name in loss.state_names:
                self._bring(name, call.scores.device)
        if "class_counts" in loss.state_names:
            self._make_room("class_counts", 4, call.scores.shape[1])
            if loss.layout == CLASSES:
                self._remember("class_smoothing", loss.smoothing)
        if is_plain and self._shortcut is None:  # this call takes it too, so that a resumed run repeats to the last bit
            self._shortcut = Shortcut(self._losses, loss, _logits(scores), target, call)
            if (quick := self._by_shortcut(scores, target)) is not None:
                return quick
        value = play(loss, call, list(state_of(loss, state, call.scores.shape).values()), group)
        if num_items_in_batch is not None:
            value = value * (self._n_items(target.to(value.device), group) / num_items_in_batch)
        value = value if self._outcomes else narrowed(value, _logits(scores))
        return value.reshape(target.shape) if value.ndim and value.numel() == target.numel() else value

    def _by_shortcut(self, scores: Any, target: Any) -> Tensor | None:
        if self._shortcut is None or not self._shortcut.takes(scores, target):
            return None
        _check_not_squashed(scores)
        return (
            None
            if self._buffers["weight"] is not None
            else self._shortcut(scores, target, self._buffers, self.training)
        )

    def _n_items(self, target: Tensor, group: str | None) -> Tensor:
        """Return the number of targets that count, in the mean process."""
        if self._options["reduction"] != "mean":
            raise ValueError("num_items_in_batch rescales a mean; leave it out, or pass reduction='mean'.")
        return _mean_of_processes((target != self._options["ignore_index"]).sum(dtype=torch.float32), group)

    def _snapshot(self) -> Any:
        """Return the state on the host, or that of each output."""
        if self.outputs:
            return [output._snapshot() for output in self.outputs]
        parts = {name: self._state()[name] for name in self._parts}
        return {name: np.zeros(part.shape) if part.is_meta else to_floats(part) for name, part in parts.items()}

    def _decide(self, state: LossState, scores: Any, costs: Any, context: Any, is_exported: bool = False) -> Tensor:
        if self.outputs:
            parts = zip(self.outputs, state, self._each(scores), strict=True)
            return torch.stack([loss._decide(*own, costs, context, is_exported) for loss, *own in parts], dim=1)
        scores = self._scores(scores, costs, context).detach()
        if self._outcomes is not None:
            if not is_exported:
                check_actions(scores)
            return self._outcomes.decide(state, scores, context)
        decider = Decider(self._losses, state)
        if not is_exported:
            decider.check(scores)
        tables = costs if costs is None else _tables(costs, decider.form(scores.shape).scores_of(scores))
        with torch.autocast(scores.device.type, enabled=False):
            return decider.decide(scores, tables, is_exported).long()

    @torch.compiler.disable
    def predict(
        self, scores: Tensor, costs: Tensor | None = None, context: Mapping[str, Tensor] | None = None
    ) -> Tensor:
        """Return the decisions: those that the loss trains the scores for or, after ``calibrate``, the ones it set.

        Parameters
        ----------
        scores : Tensor
            Laid out as in training.
        costs : Tensor, optional
            As in ``forward``.
        context : dict of Tensor, optional
            As in ``forward``.

        Returns
        -------
        Tensor
            0 or 1 for each score, less the axis of a single channel, or else the action of each row or pixel. Actions
            are numbered as the columns of the metric's costs: the classes first, so abstaining is ``k``. Those are
            int64. A ``DecisionCost`` gives floats, with a named action as its number.
        """
        return self._decide(self._snapshot(), scores, costs, context)

    def decision(self) -> nn.Module:
        """Return ``predict`` as it is now, as a module to export with the network. It does not check its scores.

        Returns
        -------
        Module
            From scores, and for a ``DecisionCost`` any ``context``, to decisions.
        """
        return DecisionModule(self)

    @torch.compiler.disable
    def predict_proba(self, scores: Tensor) -> Any:
        """Return the probability of each class or label: the adversary's or, after ``calibrate``, a calibrated one.

        Parameters
        ----------
        scores : Tensor
            Laid out as in training.

        Returns
        -------
        Tensor
            Shaped like the scores, so a single score gives the probability of 1. Several outputs give a list.
        """
        if self._outcomes is not None:
            raise ValueError(f"{self.metric} judges a number, so there are no classes to give probabilities of.")
        if self.outputs:
            return [loss.predict_proba(own) for loss, own in zip(self.outputs, self._each(scores), strict=True)]
        decider, own = Decider(self._losses, self._snapshot()), self._scores(scores, None, None).detach()
        decider.check(own)
        with torch.autocast(own.device.type, enabled=False):
            return decider.probabilities(own).to(_logits(scores).dtype)

    def score(
        self,
        scores: Tensor,
        target: Tensor,
        sample_weight: Tensor | None = None,
        context: Mapping[str, Tensor] | None = None,
    ) -> float:
        """Return the metric of this loss's decisions, leaving out ignored targets. Choose checkpoints by it.

        Parameters
        ----------
        scores, target, sample_weight : Tensor
            As in ``forward``. Labels may not be soft.
        context : dict of Tensor, optional
            As in ``forward``.

        Returns
        -------
        float
            The metric's own value, so lower is better for a cost. With ``per_sample``, its mean over the samples.
        """
        meter = self.meter()
        meter.update(scores, target, sample_weight, context)
        return meter.compute()

    def meter(self) -> Meter:
        """Return an object that gives the ``score`` of many batches together.

        Returns
        -------
        object
            ``update`` takes a batch as ``score`` does, ``compute`` returns the metric, and ``reset`` starts again.
        """
        return Meter(self)

    @torch.compiler.disable
    @torch.no_grad()
    def calibrate(
        self,
        scores: Tensor,
        target: Tensor,
        sample_weight: Tensor | None = None,
        context: Mapping[str, Tensor] | None = None,
    ) -> Self:
        """Calibrate the scores and set the decision on validation rows, as :class:`metricfit.MetricDecision` does.

        The fewer the samples, the closer the decision stays to that of training, unless it has constraints to meet.
        The ``state_dict`` keeps the result. It suits these weights of the network only, so calibrate after training.

        Parameters
        ----------
        scores, target : Tensor
            As in ``forward``, for all the validation rows at once. Labels may not be soft.
        sample_weight : Tensor, optional
            As in ``forward``.
        context : dict of Tensor, optional
            As in ``forward``.

        Returns
        -------
        self
        """
        if self.outputs:
            for loss, own, truth in zip(self.outputs, self._each(scores), self._each(target, "target"), strict=True):
                loss.calibrate(own, truth, sample_weight, context)
            return self
        (loss, call), state = self._read(scores, target, sample_weight, None, context, True), self._snapshot()
        if self._outcomes is not None:
            shifts = loss.calibration(state, call)
            self._buffers["calibration"][: len(shifts)] = torch.from_numpy(shifts).float()
            return self
        batch, decider = JudgedBatch.of(loss, call), Decider(self._losses, state)
        table, self._reports, warnings = _calibrate.calibrate(loss, decider.state_of(loss, batch.scores), batch)
        kept = self._make_room("calibration", *table.shape).zero_()
        kept[: table.shape[0], : table.shape[1]] = torch.from_numpy(table).float()
        for message in warnings:
            warn(message)
        return self

    @property
    def constraints_(self) -> list[ConstraintReport]:
        """For each constraint: its text, its value on recent training rows or in ``calibrate``, its bound, ``met``."""
        if self._losses is None or self._reports is not None:
            return list(self._reports or [])
        loss, state = self._in_use()
        return loss.report_constraints(state)

    @property
    def exact_(self) -> bool:
        """False if the loss is that of a stand-in metric, on rows like those of the last training step."""
        if self._losses is None:
            return all(loss.exact_ for loss in self.outputs)
        loss, state = self._in_use()
        return loss.is_exact(state)

    def _in_use(self) -> tuple[Any, LossState]:
        """Return the loss that has kept any state, or else has trained most, and its state."""
        state = self._snapshot()
        losses = [(loss, {name: state[name] for name in loss.state_names}) for loss in self._losses.by_layout.values()]
        return max(losses, key=lambda one: (any(part.any() for part in one[1].values()), one[0].n_steps))

    def extra_repr(self) -> str:
        defaults = LossOptions._field_defaults
        changed = [f"{name}={value!r}" for name, value in self._options.items() if value != defaults[name]]
        return ", ".join([repr(str(self.metric)), *changed])


@torch.compiler.allow_in_graph
def _arranged(form: tuple[Any, ...], *arguments: Any) -> tuple[Any, ...]:
    return Form(*form).arranged(*arguments)


@torch.compiler.allow_in_graph
def _mean_of_processes(value: Tensor, group: str | None) -> Tensor:
    pool = pool_of(group, value.device)
    return pool.sum(value[None])[0] / pool.size


def _logits(scores: Any) -> Any:
    return scores["logits"] if isinstance(scores, Mapping) and "logits" in scores else scores


def _tables(costs: Any, scores: Tensor) -> Tensor | None:
    """Return the costs as (n_rows, n_classes, n_actions)."""
    if costs is None or scores.ndim < 2:
        return costs
    wanted = (scores.shape[0], *scores.shape[2:], scores.shape[1])
    if not isinstance(costs, Tensor) or costs.shape[:-1] != wanted or costs.shape[-1] < wanted[-1]:
        given = tuple(costs.shape) if isinstance(costs, Tensor) else type(costs).__name__
        raise ValueError(f"costs is {given}; pass a tensor of shape ({', '.join(map(str, wanted))}, n_actions).")
    return costs.detach().flatten(0, -3)


def _check_not_squashed(scores: Tensor) -> None:
    """Autograd knows which operation made the scores, so this reads nothing from their device."""
    step: Any = scores.grad_fn
    while step is not None and step.name().startswith(_REARRANGING):
        step = step.next_functions[0][0]
    if step is not None and step.name().startswith(("SigmoidBackward", "SoftmaxBackward")):
        refuse_probabilities(f"come from a {step.name()[:7].lower()}")


def _checked_class_weights(weight: Any) -> Tensor:
    weight = torch.as_tensor(weight).detach()
    weight = weight.clone() if weight.is_floating_point() else weight.float()
    if weight.ndim != 1 or not (weight.is_meta or (weight.isfinite() & (weight >= 0)).all()):
        raise ValueError(f"weight is {weight}; pass one finite number of 0 or more for each class or label.")
    return weight
