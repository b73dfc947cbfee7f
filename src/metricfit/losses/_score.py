"""The metric itself, of the decisions on some batches."""

from typing import Any, NamedTuple, Self

import numpy as np

from metricfit._checks import Array, Floats, check_finite
from metricfit.losses._base import CLASSES, LABELS, Call, StepLoss, to_floats
from metricfit.losses._host import ListsLoss, as_rows, classes_of
from metricfit.losses._truth import read_truth
from metricfit.metrics._counts import Counts
from metricfit.metrics._labels import label_array

# What a batch adds to a score: arrays that are joined along their first axis with those of other batches.
Tally = tuple[Array, ...]


class JudgedBatch(NamedTuple):
    """A batch on the host. Scores are (n_samples, n_columns, n_places), and 0 where the target is ignored.

    The truth and the weights, which are 0 there too, have the same shape. For classes they have one column.
    """

    scores: Floats
    truth: Array
    weights: Floats

    @classmethod
    def of(cls, loss: StepLoss, call: Call) -> Self:
        call, classes = call.mapped(to_floats), loss.layout == CLASSES
        if isinstance(loss, ListsLoss):
            truth, weights = loss.read(call)
        else:
            read = read_truth(call, classes, loss.options.ignore_index)
            truth, weights = read.values, 1.0 * read.masses
        if not loss.metric.ranks_lists and (truth % 1).any():
            raise ValueError("A metric counts right and wrong decisions, so score and calibrate take no soft labels.")
        truth = truth.argmax(axis=1) if classes and truth.ndim == call.scores.ndim else truth
        n_samples, n_columns = len(truth), call.scores.shape[1] if loss.layout in (CLASSES, LABELS) else 1
        truth, weights = (part.reshape(n_samples, 1 if classes else n_columns, -1) for part in (truth, weights))
        scores = np.where(weights > 0, call.scores.reshape(n_samples, n_columns, -1), 0.0)
        check_finite(np.where((scores == -np.inf) & classes, 0.0, scores), "scores")
        return cls(scores, truth if loss.metric.ranks_lists else truth.astype(np.intp), weights)

    def of_samples(self, samples: Any) -> "JudgedBatch":
        return JudgedBatch(*(part[samples] for part in self))


class Judge:
    """Tallies the answers to batches of ``n_columns`` scores: decisions, or whatever else the loss's metric takes."""

    def __init__(self, loss: StepLoss, n_columns: int) -> None:
        self.metric = loss.metric
        self.layout = loss.layout
        self.n_columns = n_columns
        self.per_sample = loss.options.per_sample or isinstance(loss, ListsLoss)
        # The metric sees whole rows of scores or of labels, where others need only the counts.
        self.takes_rows = self.metric.takes_scores or (self.layout == LABELS and self.metric.averages_rows)

    def tally(self, batch: JudgedBatch, answers: Array) -> Tally:
        answers = answers.reshape(len(answers), -1, batch.truth.shape[2])
        if not self.per_sample:
            return self._rows(batch.truth, answers, batch.weights)
        counted = batch.weights.any(axis=(1, 2))
        if self.metric.takes_scores and not self.metric.ranks_lists:  # a list of one class has no better order
            counted = np.all([((batch.truth == label) & (batch.weights > 0)).any(axis=(1, 2)) for label in (0, 1)], 0)
        samples = [slice(sample, sample + 1) for sample in np.flatnonzero(counted)]
        values = [self._of_rows(*self._rows(batch.truth[own], answers[own], batch.weights[own])) for own in samples]
        return np.nan_to_num(values), np.array([batch.weights[own][batch.weights[own] > 0].mean() for own in samples])

    def value(self, tallies: list[Tally]) -> float:
        parts = [np.concatenate(own) for own in zip(*tallies, strict=True)]
        if not len(parts[-1]):
            raise ValueError("Every target is ignored or has no weight, so there is nothing to score.")
        return float(np.average(parts[0], weights=parts[1])) if self.per_sample else self._of_rows(*parts)

    def _rows(self, truth: Array, answers: Array, weights: Floats) -> Tally:
        if self.takes_rows:
            kept = (weights := as_rows(weights)).any(axis=1)
            truth = np.where(weights > 0, as_rows(truth), np.nan) if self.layout == LABELS else truth.ravel()
            return truth[kept], as_rows(answers)[kept], weights.max(axis=1)[kept]
        if self.layout == LABELS:  # each label gets two classes of its own
            truth = truth + 2 * np.arange(self.n_columns)[:, None]
        width = int(answers.max(initial=0)) + 1
        pairs, weights = (truth * width + answers).ravel(), weights.ravel()
        if pairs.max(initial=0) < 2**22:
            weights = np.bincount(pairs, weights).astype(np.float64)
            pairs = np.arange(len(weights))
        return *np.divmod(pairs[weights > 0], width), weights[weights > 0]

    def _of_rows(self, truth: Array, answers: Array, weights: Floats) -> float:
        metric = self.metric
        if metric.ranks_lists and self.per_sample:
            return metric(truth[None], answers.T)
        if self.takes_rows:
            return metric(truth, answers if answers.shape[1] > 1 or truth.ndim > 1 else answers[:, 0], weights)
        if self.layout == CLASSES:
            classes = classes_of(metric, self.n_columns)
            has_table = metric.is_cost and not metric.is_zero_one
            actions = metric.cost_table(classes).actions if has_table else classes
            return metric(label_array(classes)[truth], label_array(actions)[answers], weights)
        tn, fp, fn, tp = np.bincount(2 * truth + answers, weights, 4 * self.n_columns).reshape(-1, 4).T
        if self.per_sample:  # an empty mask that is left empty is a perfect answer
            tp = tp + 1e-9 * tn * (tp + fp + fn == 0)
        if self.layout != LABELS:
            return metric(np.array([1, 0, 1, 0]), np.array([1, 1, 0, 0]), np.concatenate([tp, fp, fn, tn]))
        counts = Counts(*np.array([tp, fp, fn, tn])[:, :, None])
        chosen = [metric.only is None or label in metric.only for label in range(self.n_columns)]
        counts.counted = (counts.all > 0) * np.array(chosen, float)[:, None]
        return metric.value(counts)
