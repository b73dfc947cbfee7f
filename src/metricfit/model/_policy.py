"""``Policy``: how a fitted classifier turns its scores into actions, probabilities and expected costs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from metricfit._checks import Array, Floats, Ints, check_weights
from metricfit.games._losses import class_scores
from metricfit.metrics import Metric
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._groups import as_columns, locate_groups
from metricfit.metrics._labels import as_labels, factorize, in_order, positive_sign
from metricfit.metrics._row_costs import arranged, check_costs, paid
from metricfit.model._calibration import Calibration
from metricfit.model._held_out import HeldOutScores
from metricfit.model._rules import Decision, LargestRule
from metricfit.storage._records import check_arrays


@dataclass(frozen=True)
class Recent:
    """Labelled rows that came after training, and the calibration that was there before any did."""

    rows: HeldOutScores
    original: Calibration


@dataclass(frozen=True, eq=False)
class Policy:
    """Its methods take a model's raw scores: one column that rises with the second class, or a column for each.

    A ``rule`` that came from training reads those scores as they are. One that was set on held-out scores reads their
    ``calibration`` less the ``threshold``, of which there is one for each group if the metric compares groups. What
    is calibrated is what the model showed before: the raw scores, or its ``trained_rule``'s view of them.

    ``score``, ``constraints`` and ``groups`` say how the held-out rows fared. ``class_ratios`` says how many times as
    common each class is expected to be as it was there. ``costs`` are as a user gives them, a table for each row.
    If there are ``recent`` rows, they have taken the place of the held-out ones in all of that.
    """

    metric: Metric
    classes: Array
    rule: Decision
    constraints: list[ConstraintReport] = field(default_factory=list)
    held_out: HeldOutScores | None = None
    groups: pd.DataFrame | None = None
    calibration: Calibration | None = None
    threshold: Floats = field(default_factory=lambda: np.zeros(1))
    trained_rule: Decision | None = None
    class_ratios: Floats | None = None
    score: float | None = None
    recent: Recent | None = None

    def __post_init__(self) -> None:
        n_classes, n_groups = len(self.classes), 0 if self.groups is None else len(self.groups)
        for rule in filter(None, (self.rule, self.trained_rule)):
            rule.check(n_classes)
        check_arrays((self.threshold, (n_groups if self.metric.needs_groups else 1,)), sound=self.classes.ndim == 1)
        for calibration in filter(None, (self.calibration, self.recent.original if self.recent else None)):
            check_arrays((calibration.offsets, (self.n_scores,)))
        for rows in filter(None, (self.held_out, self.decided_on)):
            has_groups = rows.groups.max() < n_groups if rows.groups is not None else bool(self.recent or not n_groups)
            check_arrays(sound=rows.scores.shape[1] == self.n_scores and rows.codes.max() < n_classes and has_groups)
        # Whatever it is given, a policy holds no row, so neither does a file or a pickle.
        object.__setattr__(self, "held_out", self.held_out and self.held_out.to_keep())
        object.__setattr__(self, "recent", self.recent and Recent(self.recent.rows.to_keep(), self.recent.original))

    @property
    def decided_on(self) -> HeldOutScores | None:
        return self.recent.rows if self.recent else self.held_out

    @property
    def rule_of_training(self) -> Decision | None:
        return self.rule if self.calibration is None else self.trained_rule

    @property
    def n_scores(self) -> int:
        return 1 if len(self.classes) == 2 else len(self.classes)

    @property
    def needs_costs(self) -> bool:
        """Whether it was set for rows that each have their own costs."""
        return getattr(self.rule, "per_row", False)

    @property
    def has_probabilities(self) -> bool:
        return self.calibration is not None or (self.rule.temperature > 0 and not isinstance(self.rule, LargestRule))

    def locate_groups(self, sensitive_features: Any, n_samples: int) -> Ints | None:
        """Return the number of each row's group, if the metric compares groups."""
        if self.groups is None or not self.metric.needs_groups:
            return None
        names = list(self.groups.index.names)
        columns = as_columns(sensitive_features, n_samples)
        return locate_groups(columns, self.groups.index.tolist(), None if None in names else names)

    def to_calibrate(self, scores: Floats) -> Floats:
        """Return raw scores on the scale of the held-out ones."""
        return scores if (rule := self.rule_of_training) is None else rule.action_scores(scores)

    def _calibrated(self, scores: Floats) -> Floats:
        return scores if self.calibration is None else self.calibration.apply(self.to_calibrate(scores))

    def _for_rule(self, scores: Floats, groups: Ints | None) -> Floats:
        return self._calibrated(scores) - (self.threshold[groups, None] if self.metric.needs_groups else self.threshold)

    def shown_scores(self, scores: Floats, groups: Ints | None = None) -> Floats:
        """Return the scores as ``decision_function`` shows them, in columns."""
        adjusted = self._for_rule(scores, groups)
        return adjusted if self.calibration is not None else self.rule.action_scores(adjusted)

    def for_positive(self, scores: Floats, groups: Ints | None = None) -> Floats:
        """Return one score of two classes that rises towards the positive one."""
        return self._for_rule(scores, groups)[:, 0] * positive_sign(self.metric.pos_label, self.classes)

    def probabilities(self, scores: Floats) -> Floats:
        if self.calibration is None:
            return self.rule.predict_proba(scores)
        return softmax(class_scores(self._calibrated(scores)), axis=1)

    def decide(self, scores: Floats, costs: Any = None, groups: Ints | None = None) -> Array:
        return self.rule.actions[self.choose(scores, costs, groups)]

    def choose(self, scores: Floats, costs: Any = None, groups: Ints | None = None) -> Ints:
        """Return the place of each row's action among the rule's."""
        adjusted, tables = self._for_rule(scores, groups), self._arranged(costs, len(scores))
        return self.rule.choose(adjusted) if tables is None else self.rule.choose_by_costs(adjusted, tables)

    def _arranged(self, costs: Any, n_samples: int) -> Floats | None:
        if costs is None:
            return None
        if not self.metric.is_cost:
            raise ValueError(f"costs do not apply to a model of {str(self.metric)!r}; pass them to fit as well.")
        return arranged(self.metric, check_costs(costs, n_samples), self.classes.tolist(), self.rule.actions.tolist())

    def expected_costs(self, scores: Floats, costs: Any = None, groups: Ints | None = None) -> Floats:
        """Return each row's expected cost of each of the rule's actions.

        A metric that is no mean of costs acts, near its best decision, as the costs for which that decision is the
        cheapest. At a threshold of probability p, a false alarm costs p and a miss 1 - p.
        """
        probabilities, tables = self.probabilities(scores), self._arranged(costs, len(scores))
        if tables is None and self.metric.is_cost:
            tables = self.metric.cost_table(self.classes.tolist()).costs
        if tables is None and (tables := self.rule.cost_table()) is None:
            if self.n_scores > 1:
                return 1 - probabilities
            if self.calibration is None:
                even = self.rule.predict_proba(np.zeros((1, 1)))[:, 1]
            else:
                even = expit(self._calibrated(scores) - self._for_rule(scores, groups))[:, 0]
            return probabilities[:, ::-1] * np.column_stack([1 - even, even])
        return (probabilities[:, None] @ tables)[:, 0]

    def value(
        self, scores: Floats, y: Any, sample_weight: Any = None, costs: Any = None, groups: Ints | None = None
    ) -> float:
        """Return the metric of rows with these scores, or their mean costs, negated if lower is better."""
        metric = self.metric
        if metric.takes_scores:
            ranked = self.for_positive(scores) if self.n_scores == 1 else self._for_rule(scores, None)
            return metric.sign * metric(y, metric.from_scores(ranked), sample_weight)
        predicted, truth = self.decide(scores, costs, groups), as_labels(y, "y")
        if len(truth) != len(scores):
            raise ValueError(f"X has {len(scores)} rows and y has {len(truth)}; they must agree.")
        if costs is not None:
            each = paid(metric, check_costs(costs, len(truth)), self.classes, self.rule.actions, truth, predicted)
            weights = None if sample_weight is None else check_weights(sample_weight, len(truth))
            return -float(np.average(each, weights=weights))
        if metric.needs_groups:
            return metric.sign * metric.as_confusion()(y, predicted, sample_weight, sensitive_features=groups)
        if metric.is_ordered and not metric.is_cost and metric.levels is None:
            # The metric counts steps between the levels of training, some of which these rows may lack.
            metric = metric.with_levels(in_order([*self.classes.tolist(), *factorize(truth)[1]]))
        return metric.sign * metric(y, predicted, sample_weight)
