"""``MetricLosses``: which loss a metric has on scores of each layout, and how a call's shapes are read."""

import math
import sys
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from metricfit._checks import check_finite
from metricfit.games.tangent._two_classes import TwoClasses
from metricfit.losses._base import CLASSES, DEFAULT_QUEUE, LABELS, PIXELS, ROWS, LossOptions, StepLoss, to_floats
from metricfit.losses._device import ClosedFormLoss, TangentLoss, two_costs
from metricfit.losses._host import LabelsLoss, ListsLoss, ProblemLoss
from metricfit.losses._layout import Form, has_one_score
from metricfit.metrics import Metric
from metricfit.metrics._class_metric import ClassMetric
from metricfit.problems import Options, family
from metricfit.problems._classes import ClassesProblem
from metricfit.problems._options import refuse_groups

_FOREGROUND = range(1, sys.maxsize)
# The losses of classes have this key too, for the calls that their closed form cannot take.
TABLES = "tables"


def foreground(metric: Any) -> Metric:
    """Return the metric without class 0. One of two classes already judges the other alone."""
    if getattr(metric, "labels", None) not in (None, _FOREGROUND):
        raise ValueError(f"{metric} chooses its classes already; leave out include_background.")
    if metric.for_classes(3).is_binary and not metric.takes_scores:
        return metric
    if not isinstance(metric, ClassMetric):
        raise ValueError(f"include_background is for an average such as 'macro_dice', not {metric}; leave it out.")
    return metric.among(_FOREGROUND)


def _wants_tangent(metric: Metric, options: LossOptions, layout: str) -> bool:
    """Whether a metric that has both games plays the tangent one. docs/pytorch.md gives the reasons."""
    if options.game != "auto":
        return options.game == "tangent"
    if layout == PIXELS or options.per_sample or options.reduction == "none":
        return True
    # These two arguments belong to the fixed-count game, and a line search needs its loss, which has no memory.
    return options.center and options.queue == DEFAULT_QUEUE and not metric.constraints


def _choose(metric: Any, options: LossOptions, layout: str) -> StepLoss:
    tangent = _wants_tangent(metric, options, layout)
    if layout == CLASSES:
        if issubclass(family(metric), ClassesProblem):
            return TangentLoss(metric, options, layout)
        is_closed = metric.is_zero_one or family(metric).is_log_loss or two_costs(metric)
        return (ClosedFormLoss if is_closed else ProblemLoss)(metric, options, layout)
    if layout == LABELS:
        is_macro = not metric.is_binary and metric.each_label is not None and metric.formula.averages[0].kind == "macro"
        if metric.is_binary or (is_macro and metric.only is None and not (tangent or options.per_sample)):
            return LabelsLoss(metric, options, layout)
        return TangentLoss(metric, options, layout)
    if family(metric).is_log_loss or (metric.is_zero_one and tangent):
        return ClosedFormLoss(metric, options, layout)
    if tangent and TwoClasses.of(metric) is not None:
        return TangentLoss(metric.as_confusion(), options, layout)
    is_list = options.per_sample or (metric.ranks_lists and layout == PIXELS)
    return (ListsLoss if is_list else ProblemLoss)(metric.as_confusion() or metric, options, layout)


def _complaint(loss: StepLoss) -> str | None:
    """Say why the options do not suit this loss, if they do not."""
    options, name = loss.options, repr(str(loss.metric))
    if options.game == "tangent" and loss.on_host:
        return (
            f"{name} has no tangent game here, which takes a formula of the counts, accuracy, or the costs of two "
            "classes; leave out game=."
        )
    if options.per_sample and loss.metric.constraints:
        return f"per_sample takes no constraints, but {name} has some; they bind the rows of all samples together."
    if options.per_sample and loss.unit != "sample":
        return f"per_sample is for metrics of counts or of rankings, not for {name}; leave it out."
    if options.reduction == "none" and loss.unit is None:
        return f"reduction is 'none', but this game of {name} judges a whole batch; pass 'mean' or 'sum'."
    return None


class MetricLosses:
    """The loss of each layout that the metric and the options allow. What reads shapes is plain enough to compile."""

    def __init__(self, metric: Metric, options: LossOptions) -> None:
        refuse_groups(metric)
        free, of_classes = options.game == "free_count", metric.for_classes(3)
        if free:
            Options(smoothing=0, game=options.game).checked(metric, 2 if metric.is_binary or metric.is_zero_one else 3)
        has_formula = not metric.is_ordered and TwoClasses.of(metric) is not None
        one_score = metric.is_binary or family(metric).is_log_loss or has_formula
        allowed = {
            ROWS: one_score and not options.per_sample,
            PIXELS: one_score,
            CLASSES: not (of_classes.is_binary or free),
            LABELS: metric.takes_label_matrix and not (metric.is_binary and options.per_sample),
        }
        self.by_layout = {
            layout: _choose(of_classes if layout == CLASSES else metric, options, layout)
            for layout in allowed
            if allowed[layout]
        }
        self.complaints = {layout: _complaint(loss) for layout, loss in self.by_layout.items()}
        if all(self.complaints.values()):
            raise ValueError(next(iter(self.complaints.values())))
        if metric.is_cost and isinstance(self.by_layout.get(CLASSES), ClosedFormLoss):
            self.by_layout[TABLES] = ProblemLoss(of_classes, options, CLASSES)
            self.complaints[TABLES] = _complaint(self.by_layout[TABLES])
        self.name = str(metric)
        self.per_sample, self.multilabel = options.per_sample, options.multilabel
        self.is_binary, self.is_cost, self.is_zero_one = metric.is_binary, metric.is_cost, metric.is_zero_one
        self.takes_label_matrix, self.takes_scores = metric.takes_label_matrix, metric.takes_scores
        self.ranks_lists = metric.ranks_lists or (metric.takes_scores and options.per_sample)

    def classes_are_last(self, scores: tuple[int, ...], target: tuple[int, ...], known: bool | None) -> bool:
        """Whether scores are (batch, tokens, classes). ``known`` is the answer for any earlier batch."""
        if len(scores) != 3 or tuple(target) != tuple(scores[:2]) or scores[1] == scores[2] == 1:
            return False
        if scores[1] == scores[2] and known is None:
            raise ValueError(
                f"scores has shape {tuple(scores)}, so its classes could be on the second axis or on the last. Pass "
                "them as (rows, classes), with a flat target."
            )
        return scores[1] != scores[2] or bool(known)

    def has_cells(self, scores: tuple[int, ...], target: tuple[int, ...], is_soft: bool) -> bool:
        """Whether the target has a label of its own for each of several columns. Only shapes and types tell that."""
        if has_one_score(scores) or self.multilabel is not None:
            return bool(self.multilabel) and not has_one_score(scores)
        if tuple(target) != tuple(scores):
            return False
        if self.is_binary:  # two channels are the two classes, unless they are a list's two items
            return scores[1] != 2 or (len(scores) == 2 and (self.per_sample or self.takes_scores))
        if self.takes_label_matrix and len(scores) == 3:
            raise ValueError(
                f"scores and target have shape {tuple(scores)}, which could be masks of one class or sequences of many "
                "labels. Give the masks an axis of one channel, or pass multilabel=True."
            )
        return self.takes_label_matrix or (not is_soft and PIXELS in self.by_layout)

    def form(self, shape: tuple[int, ...], in_cells: bool, classes_last: bool) -> Form:
        """Return how scores are laid out. ``shape`` has the classes on its second axis."""
        paired = len(shape) > 1 and shape[1] == 2 and not (in_cells or CLASSES in self.by_layout)
        if paired or has_one_score(shape):
            layout = ROWS if len(shape) <= 2 else PIXELS
        elif in_cells:
            layout = LABELS if LABELS in self.by_layout and (len(shape) == 2 or not self.is_binary) else PIXELS
        else:
            layout = CLASSES
        if self.per_sample and layout in (ROWS, CLASSES) and len(shape) <= 2:
            raise ValueError(f"per_sample needs many rows in each sample, but scores of shape {tuple(shape)} have one.")
        if layout not in self.by_layout or not shape:
            wanted = "(n, k) or (n, k, ...), with a score for each class."
            if CLASSES not in self.by_layout:
                wanted = (
                    "(n,) or (n, 1), two logits, or a target shaped like the scores. For more classes, pass an average "
                    "such as 'macro_f1'."
                )
            raise ValueError(f"scores has shape {tuple(shape)}; the metric {self.name!r} takes {wanted}")
        return Form(layout, paired, classes_last)

    def loss(self, form: Form, shape: tuple[int, ...], has_costs: bool = False) -> Any:
        if has_costs and not (self.is_cost and form.layout == CLASSES):
            raise ValueError("costs need a score for each class, and a cost metric such as 'accuracy' to stand in for.")
        needs_table = form.layout == CLASSES and (has_costs or (shape[1] != 2 and not self.is_zero_one))
        key = TABLES if needs_table and TABLES in self.by_layout else form.layout
        if self.complaints[key] is not None:
            raise ValueError(self.complaints[key])
        return self.by_layout[key]


def check_scores_decide(scores: Any, classes: bool) -> None:
    """Refuse scores that decide nothing. This reads the device."""
    xp = array_namespace(scores)
    if xp.any(wrong := xp.isnan(scores) | (scores == math.inf) & classes):
        check_finite(np.where(to_floats(wrong), to_floats(scores), 0), "scores")
    if classes and xp.any(is_empty := xp.all(scores == -math.inf, axis=1)):
        row = np.flatnonzero(to_floats(is_empty))[0]
        raise ValueError(f"Every score of row {row} is -inf; leave at least one class unmasked.")


def check_raw(scores: Any) -> None:
    """Refuse probabilities. An untrained network's scores may lie from 0 to 1, but do not fill that or sum to 1."""
    size = math.prod(scores.shape)
    if size < 16 or not (scores.min() >= 0 and scores.max() <= 1):
        return
    sum_to_one = not has_one_score(scores.shape) and (abs(scores.sum(1) - 1) < 0.01).all()
    if sum_to_one or (size >= 64 and scores.min() < 0.02 and scores.max() > 0.9):
        refuse_probabilities("lie from 0 to 1")


def refuse_probabilities(evidence: str) -> None:
    raise ValueError(
        f"scores {evidence}, so they are probabilities. Pass the raw scores, from before the sigmoid or softmax."
    )
