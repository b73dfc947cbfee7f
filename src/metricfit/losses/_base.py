"""``StepLoss``: a metric's loss on scores of one layout. Classes or labels run along the second axis."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import singledispatch
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from metricfit._checks import Floats, check_choice, check_flag, check_number
from metricfit.games._losses import DEFAULT_SMOOTHING, check_smoothing, temperature_of
from metricfit.games.free_count._game import check_options
from metricfit.metrics import Metric
from metricfit.metrics._base import ConstraintReport

# The layouts of scores. The first two have one score for each row or pixel, and the others have a second axis.
ROWS = "rows"  # (n,) or (n, 1)
PIXELS = "pixels"  # any other shape, such as (batch, height, width) or (queries, items)
CLASSES = "classes"  # (n, n_classes, ...), of which one is true
LABELS = "labels"  # (n, n_labels, ...), of which any may be true

DEFAULT_QUEUE = 2048
# The smoothing of the tangent game of many classes, and of a cost of numeric outcomes, unless the user gives one.
CLASS_SMOOTHING = 3.0
OUTCOME_SMOOTHING = 1.0

# Arrays by name. Each is 0 until the first training step.
LossState = dict[str, Any]


class LossOptions(NamedTuple):
    """The arguments of a ``MetricLoss``. Where ``smoothing`` is None, many classes take ``class_smoothing``."""

    game: str = "auto"
    per_sample: bool = False
    smoothing: float | None = None
    label_smoothing: float = 0.0
    multilabel: bool | None = None
    include_background: bool = True
    center: bool = True
    queue: int = DEFAULT_QUEUE
    reduction: str = "mean"
    ignore_index: int = -100
    class_smoothing: float = CLASS_SMOOTHING

    def checked(self, metric: Metric, weighted: bool = False) -> Self:
        """Refuse what suits no layout of the metric, and return the options as plain values."""
        free = check_choice(self.game, "game", ("auto", "tangent", "fixed_count", "free_count")) == "free_count"
        smoothing = None if self.smoothing is None else float(check_smoothing(self.smoothing))
        if self.queue is True or not isinstance(self.queue or 0, Integral) or (self.queue or 0) < 0:
            raise ValueError(f"queue is {self.queue!r}; pass a number of rows, or 0 for no queue.")
        if check_number(self.label_smoothing, "label_smoothing", zero=True) >= 1:
            raise ValueError(f"label_smoothing is {self.label_smoothing!r}; pass a share from 0 up to 1.")
        weighted = weighted or self.label_smoothing > 0
        if free:
            check_options(smoothing=smoothing or 0.0, weighted=weighted)
        if metric.takes_outcomes and (self.game != "auto" or self.per_sample or weighted):
            raise ValueError(f"{metric} judges a number; leave out game, per_sample, weight and label_smoothing.")
        if metric.ranks_lists and weighted:
            raise ValueError(f"{metric} takes gains rather than classes; leave out weight and label_smoothing.")
        if metric.pos_label not in (None, 1):
            raise ValueError(
                f"pos_label is {metric.pos_label!r}, but a loss takes 1 as the positive class; recode the targets."
            )
        if (binary := metric.as_confusion()) is not None:
            binary.check_goal()
        return self._replace(
            per_sample=check_flag(self.per_sample, "per_sample"),
            smoothing=0.0 if free else smoothing,
            label_smoothing=float(self.label_smoothing),
            multilabel=None if self.multilabel is None else check_flag(self.multilabel, "multilabel"),
            include_background=check_flag(self.include_background, "include_background"),
            center=bool(self.center),
            queue=0 if free else int(self.queue or 0),
            reduction=check_choice(self.reduction, "reduction", ("mean", "sum", "none")),
            ignore_index=-100 if self.ignore_index is None else int(self.ignore_index),
        )


class Pool:
    """The processes or devices that share a training step. This one is alone."""

    size = 1
    is_shared = False

    def sum(self, values: Any) -> Any:
        """Add up an array. Its gradient is such that the mean of the members' gradients is that of the sum."""
        return values

    def gather(self, columns: Floats) -> tuple[Floats, slice]:
        """Join every member's (n_fields, n_rows) array along the rows, and say where this member's rows lie."""
        return columns, slice(None)


class Call(NamedTuple):
    """A batch. The weights are shaped like the target, less any axis of classes.

    ``costs`` is (n_rows, n_classes, n_actions) or, for numeric outcomes, has a row for each outside column.
    """

    scores: Any
    target: Any
    weights: Any = None
    costs: Any = None
    training: bool = False
    pool: Pool = Pool()

    def mapped(self, function: Callable[[Any], Any]) -> Self:
        """Apply a function to each of the arrays that there are."""
        parts: list[Any] = [*(None if part is None else function(part) for part in self[:4]), *self[4:]]
        return type(self)(*parts)


class StepLoss:
    """It keeps nothing between calls, and changes no array that it is given."""

    # It takes NumPy arrays in double precision, and has `solve` where a loss on the device has `step`.
    on_host = False
    # Its decision needs the scores on the host.
    decides_on_host = False
    # What the losses that are not reduced are each of: "row", "cell" or "sample". None if it judges a whole batch.
    unit: str | None = None
    # A text from which a compiled graph makes the same loss again.
    spec = ""
    state_names: tuple[str, ...] = ()
    # The training steps that it has solved on the host.
    n_steps = 0
    kinds: ClassVar[dict[str, type["StepLoss"]]] = {}

    def __init_subclass__(cls) -> None:
        StepLoss.kinds[cls.__name__] = cls

    def __init__(self, metric: Any, options: LossOptions, layout: str, *arguments: Any) -> None:
        self.metric = metric
        self.options = options
        self.layout = layout
        self.arguments = arguments
        self.smoothing = self.default_smoothing() if options.smoothing is None else options.smoothing
        self.temperature = temperature_of(self.smoothing)

    def default_smoothing(self) -> float:
        return DEFAULT_SMOOTHING

    def init(self, n_columns: int) -> LossState:
        return {}

    def loss_shape(self, scores: tuple[int, ...]) -> tuple[int, ...]:
        if self.options.reduction != "none":
            return ()
        return tuple({"sample": scores[:1], "row": scores[:1] + scores[2:]}.get(self.unit or "", scores))

    def decide(self, state: LossState, scores: Any, costs: Any = None) -> Any:
        """Return the action of each row, or whether each cell is called."""
        return scores > 0

    def probabilities(self, state: LossState, scores: Any) -> Any:
        raise ValueError("The scores of this game do not estimate probabilities until calibrate() has seen some rows.")

    def report_constraints(self, state: LossState) -> list[ConstraintReport]:
        """Say how each constraint has fared on recent steps."""
        constraints = self.metric.constraints
        return [{"constraint": c.text, "value": np.nan, "bound": c.bound, "met": False} for c in constraints]

    def is_exact(self, state: LossState) -> bool:
        """Whether it plays the metric's own game, rather than a stand-in's."""
        return True


class DeviceLoss(StepLoss, ABC):
    @abstractmethod
    def step(self, state: LossState, call: Call) -> tuple[Any, LossState]:
        """Return the loss, which the library of the scores can differentiate, and the next state."""


class HostLoss(StepLoss, ABC):
    on_host = True

    @abstractmethod
    def solve(self, state: LossState, call: Call) -> tuple[Any, Floats, LossState]:
        """Return the loss, its gradient shaped like the scores, and the next state."""


@singledispatch
def to_floats(values: Any) -> Floats:
    """Copy an array of any library and device to the host."""
    return np.array(values, np.float64, order="C")
