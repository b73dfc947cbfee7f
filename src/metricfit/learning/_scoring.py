"""A decision applied to rows, and judged by the metric that it was made for."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricfit._checks import Array, Floats, check_weights
from metricfit.decisions._constraints import shortfall
from metricfit.decisions._threshold import best_threshold
from metricfit.learning._training import Training
from metricfit.metrics import Metric
from metricfit.metrics._labels import as_labels, factorize, in_order, positive_sign
from metricfit.metrics._row_costs import arranged, check_costs, paid
from metricfit.model._rules import Decision
from metricfit.problems import Options


@dataclass(frozen=True)
class Judge:
    """Takes scores as ``decision_function`` gives them, in columns, and costs as a user gives them."""

    metric: Metric
    classes: Array
    decision: Decision

    def predict(self, scores: Floats, costs: Any = None) -> Array:
        if costs is None:
            return self.decision.predict(scores)
        if not self.metric.is_cost:
            raise ValueError(f"costs do not apply to a model of {str(self.metric)!r}; pass them to fit as well.")
        costs = check_costs(costs, len(scores))
        return self.decision.predict(
            scores, arranged(self.metric, costs, self.classes.tolist(), self.decision.actions.tolist())
        )

    def for_positive(self, scores: Floats) -> Floats:
        return scores[:, 0] * positive_sign(self.metric.pos_label, self.classes)

    def judged(self, scores: Floats) -> Array:
        """Return what the metric takes for rows with these scores: decisions, scores or probabilities."""
        if not self.metric.takes_scores:
            return self.predict(scores)
        return self.metric.from_scores(self.for_positive(scores) if scores.shape[1] == 1 else scores)

    def _knowing_levels(self, y: Any) -> Metric:
        """Return the metric with the levels of training, if it counts steps between levels that ``y`` may lack."""
        if self.metric.is_cost or not self.metric.is_ordered or self.metric.levels is not None:
            return self.metric
        return self.metric.with_levels(in_order([*self.classes.tolist(), *factorize(as_labels(y, "y"))[1]]))

    def value(self, scores: Floats, y: Any, sample_weight: Any = None, costs: Any = None) -> float:
        """Return the metric of rows with these scores, or their mean costs, negated if lower is better."""
        if costs is None:
            return self.metric.sign * self._knowing_levels(y)(y, self.judged(scores), sample_weight)
        predicted, truth = self.predict(scores, costs), as_labels(y, "y")
        if len(truth) != len(scores):
            raise ValueError(f"X has {len(scores)} rows and y has {len(truth)}; they must agree.")
        weights = None if sample_weight is None else check_weights(sample_weight, len(truth))
        each = paid(self.metric, check_costs(costs, len(truth)), self.classes, self.decision.actions, truth, predicted)
        return -float(np.average(each, weights=weights))

    def validation_value(self, scores: Floats, rows: Training) -> float:
        """Return the value by which held-out rows rank models.

        A threshold meets a constraint on new rows only about half the time, and the metric would reward the thresholds
        that miss it. So under constraints the scores are judged at the best threshold that does meet them here.
        """
        if not self.metric.constraints or np.ptp(rows.codes) == 0:
            return self.value(scores, rows.labels, rows.weights, rows.costs)
        if scores.shape[1] > 1:
            decided = rows.problem(Options()).decide(scores, rows.batch, rough=True)
            missed = shortfall(decided.constraints)
            value = replace(self, decision=decided.decision).value(
                scores - decided.threshold, rows.labels, rows.weights
            )
            return value - (1 + missed) * (missed > 0)
        metric = self.metric.as_confusion()
        best = best_threshold(metric, self.for_positive(scores), rows.positive, rows.weights)
        unit = metric.scales(float(best.counts.ap[0]), float(best.counts.an[0]))[0]
        return best.gain - unit * (1 + best.shortfall) * (best.shortfall > 0)
