"""One decision over the models of many labels, for a metric that is no mean of theirs, such as micro-F1.

Each label's model trains on the costs of the metric's tangent, so all scores mean the same at 0. What is left to decide
is one shift of them all, which held-out scores choose.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from metricfit._checks import Array, Floats
from metricfit.decisions._search import thresholds_between
from metricfit.games.tangent._game import TangentGame, TangentState
from metricfit.metrics import Metric
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._class_metric import ClassMetric, break_even, two_class_costs
from metricfit.metrics._counts import Counts

_N_SHIFTS = 200


class LabelScores(NamedTuple):
    """Scores of one label, on rows that its model has not seen."""

    scores: Floats
    positive: Array
    weights: Floats


@dataclass(frozen=True)
class JointDecision:
    """A label is predicted if its score is above ``shift``, or if ``at_least_one`` and it is the best of its row.

    ``state`` holds the counts of that decision on held-out or recent rows.
    """

    shift: float
    at_least_one: bool
    state: TangentState

    @classmethod
    def first(cls, metric: ClassMetric, n_labels: int) -> Self:
        """Return the decision before any row is seen."""
        # A row with no label predicted often scores as badly as a wrong one, and then a guess can only gain.
        truth, nothing, wrong = [[1, 0], [0, 0]], [[0, 0], [0, 0]], [[0, 1], [0, 1]]
        guessing_is_free = metric.sign * metric(truth, wrong) >= metric.sign * metric(truth, nothing)
        at_least_one = metric.averages_rows and not metric.constraints and guessing_is_free
        return cls(0.0, at_least_one, TangentState(np.zeros((4, n_labels)), np.zeros(len(metric.constraints))))

    @classmethod
    def best(cls, metric: ClassMetric, labels: Sequence[LabelScores]) -> Self:
        """Return the decision with the best shift that meets the constraints, or else comes nearest to that."""
        thresholds = thresholds_between(np.concatenate([label.scores for label in labels]))
        # Most cells are negative, so the candidates crowd towards the top.
        shifts = np.unique(np.quantile(thresholds, 1 - np.linspace(0, 1, _N_SHIFTS) ** 3))
        cells = np.stack([_cells_above(label, shifts) for label in labels], axis=1)
        merits = [metric.merit(Counts(*cells[:, :, [place]])) for place in range(len(shifts))]
        best = max(range(len(shifts)), key=lambda place: (merits[place], -abs(shifts[place])))
        decision = cls.first(metric, len(labels))
        return replace(
            decision, shift=float(shifts[best]), state=decision.state._replace(class_counts=cells[:, :, best])
        )

    def apply(self, scores: Floats) -> Floats:
        """Return scores that are above 0 for the labels to predict."""
        scores = scores - self.shift
        if self.at_least_one:
            tops = np.arange(len(scores)), scores.argmax(axis=1)
            scores[tops] = np.maximum(scores[tops], 1e-9)
        return scores

    def observed(self, metric: ClassMetric, scores: Floats, truth: Floats, weights: Floats) -> Self:
        """Add rows to the running counts. Their unknown cells are NaN."""
        called, cell_weights = (self.apply(scores) > 0).astype(np.float64), weights[:, None] * ~np.isnan(truth)
        state = TangentGame(metric, 1.0).observe(
            self.state, called, np.nan_to_num(truth), cell_weights, lambda own: own
        )
        return replace(self, state=state)

    def label_costs(self, metric: ClassMetric) -> list[Metric]:
        """Return each label's table of costs, at the tangent of the running counts."""
        return list(map(two_class_costs, break_even(*TangentGame(metric, 1.0).prices(self.state))))

    def report_constraints(self, metric: ClassMetric) -> list[ConstraintReport]:
        return metric.report_constraints(Counts(*self.state.class_counts[:, :, None]))


def _cells_above(label: LabelScores, shifts: Floats) -> Floats:
    """Return tp, fp, fn and tn at each shift."""
    passed = np.searchsorted(shifts, label.scores)  # a row is called positive at the shifts before this one
    positives, negatives = (
        np.bincount(passed, label.weights * own, len(shifts) + 1).cumsum() for own in (label.positive, ~label.positive)
    )
    return np.array([positives[-1] - positives, negatives[-1] - negatives, positives, negatives])[:, :-1]
