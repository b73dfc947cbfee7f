"""``Decider``: from a loss's state to decisions, probabilities and the metric."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace

from metricfit.losses._base import CLASSES, LABELS, LossState, StepLoss
from metricfit.losses._calibrate import rule_in
from metricfit.losses._choice import MetricLosses, check_raw, check_scores_decide
from metricfit.losses._layout import Form, classes_second, has_one_score
from metricfit.losses._score import Judge, JudgedBatch, Tally


def state_of(loss: StepLoss, state: LossState, shape: tuple[int, ...]) -> LossState:
    """Return a loss's own parts of a state, and of the counts of the classes only the columns in use."""
    own = {name: state[name] for name in loss.state_names}
    return own | {"class_counts": own["class_counts"][:, : shape[1]]} if "class_counts" in own else own


class Decider:
    """``state`` holds every layout's parts, the calibration, and what the targets were like, on the host."""

    def __init__(self, losses: MetricLosses, state: LossState) -> None:
        self.losses = losses
        self.state = state

    def form(self, shape: tuple[int, ...]) -> Form:
        """Read scores that come with no target as those of training were read."""
        losses, is_last = self.losses, len(shape) == 3 and bool(self.state["class_axis"] == 2)
        shape = classes_second(shape) if is_last else shape
        in_cells = losses.multilabel
        if in_cells is None and len(shape) > 1:
            only_cells = CLASSES not in losses.by_layout and shape[1] != 2
            in_cells = only_cells or losses.ranks_lists or bool(self.state["multilabel"] > 0.5)
        return losses.form(shape, bool(in_cells) and not has_one_score(shape), is_last)

    def check(self, scores: Any) -> None:
        form = self.form(scores.shape)
        scores = form._replace(paired=False).scores_of(scores)
        check_scores_decide(scores, form.layout == CLASSES)
        if not self.losses.ranks_lists:
            check_raw(scores)

    def state_of(self, loss: StepLoss, scores: Any) -> LossState:
        state = state_of(loss, self.state, scores.shape)
        if (counts := state.get("class_counts")) is not None:  # there may be more classes than it has had room for
            state["class_counts"] = np.pad(counts, ((0, 0), (0, scores.shape[1] - counts.shape[1])))
        return state

    def _own(self, loss: StepLoss, scores: Any) -> tuple[Any, LossState]:
        """Return the calibrated rule, if there is one, and the loss's state."""
        n_columns = scores.shape[1] if loss.layout in (CLASSES, LABELS) else 1
        return rule_in(self.state["calibration"], loss, n_columns), self.state_of(loss, scores)

    def _check_trained(self, loss: StepLoss, scores: Any) -> None:
        if loss.state_names and not any(self.state[name].any() for name in loss.state_names):
            raise ValueError(
                f"This needs what the loss learns in training, and this loss of {self.losses.name!r} has had no "
                "training step. Load the state_dict of the one that trained the network, or call calibrate() on "
                "validation rows." + " For many labels, pass multilabel=True." * (LABELS in self.losses.by_layout)
            )
        if "class_counts" in loss.state_names:
            n_trained = np.count_nonzero(self.state["class_counts"].sum(axis=0) > 1e-12)
            if n_trained not in (0, scores.shape[1]):
                raise ValueError(
                    f"The loss was trained on {n_trained} classes, but these scores have {scores.shape[1]}; lay them "
                    "out as in training."
                )

    def decide(self, scores: Any, costs: Any = None, on_device: bool = False) -> Any:
        form = self.form(scores.shape)
        own = form.scores_of(scores)
        loss = self.losses.loss(form, own.shape, costs is not None)
        rule, state = self._own(loss, own)
        if rule is None and form.layout == CLASSES:
            self._check_trained(loss, own)
            if on_device and loss.decides_on_host:
                raise ValueError(f"Until calibrate(), {self.losses.name!r} decides by a game that does not export.")
        return form.decisions(loss.decide(state, own, costs) if rule is None else rule.decide(own, costs), scores)

    def probabilities(self, scores: Any) -> Any:
        form = self.form(scores.shape)
        own = form.scores_of(scores)
        loss = self.losses.loss(form, own.shape)
        rule, state = self._own(loss, own)
        probabilities = loss.probabilities(state, own) if rule is None else rule.probabilities(own)
        if rule is None:
            self._check_trained(loss, own)
        if form.paired:
            probabilities = array_namespace(scores).stack([1 - probabilities, probabilities], axis=1)
        return form.restored(probabilities, scores)

    def tally(self, loss: StepLoss, batch: JudgedBatch) -> tuple[Judge, Tally]:
        """Before training, as when a framework first tries its validation, this judges the plain decision."""
        (rule, state), judge = self._own(loss, batch.scores), Judge(loss, batch.scores.shape[1])
        if loss.metric.takes_probabilities:
            answers = loss.probabilities(state, batch.scores) if rule is None else rule.probabilities(batch.scores)
        elif loss.metric.takes_scores:
            answers = batch.scores
        else:
            answers = loss.decide(state, batch.scores) if rule is None else rule.decide(batch.scores)
        return judge, judge.tally(batch, answers)
