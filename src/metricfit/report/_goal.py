"""What a model is judged by, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.metrics import Metric
from metricfit.metrics._decision_cost import _ROOTS, _SHARES, DecisionCost
from metricfit.metrics._labels import factorize, label_array, locate
from metricfit.model._policy import Policy


class Answers(NamedTuple):
    """What a model says of some rows.

    For two classes, ``scores`` has one column, which rises towards the positive class. Otherwise it has one for each
    class, as ``probabilities`` has.
    """

    actions: Array
    scores: Floats | None = None
    probabilities: Floats | None = None

    def take(self, rows: Array) -> "Answers":
        return Answers._make(None if part is None else part[rows] for part in self)

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        """Join the answers for several sets of rows. What one of them lacks, the whole lacks."""
        parts = zip(*pieces, strict=True)
        return cls._make(None if any(one is None for one in part) else np.concatenate(part) for part in parts)


@dataclass(frozen=True)
class Goal:
    """A metric and its classes. With ``gains``, its costs are shown as profits."""

    metric: Metric
    classes: Array
    pos_label: Any = None
    gains: bool = False

    @property
    def is_money(self) -> bool:
        """Whether the metric is a mean of costs or gains, which add up to a total."""
        if isinstance(self.metric, DecisionCost):
            return self.metric.name not in (*_ROOTS, *_SHARES)
        return self.metric.is_table

    @property
    def own_actions(self) -> tuple[Any, ...]:
        """The actions of a table of costs, if they are not the classes."""
        return self.metric.own_actions

    @property
    def name(self) -> str:
        if not self.is_money or (isinstance(self.metric, DecisionCost) and self.metric.name):
            return str(self.metric)
        return "mean gain" if self.gains else "mean cost"

    @property
    def sign(self) -> int:
        """The factor that makes greater values better, as they are shown."""
        return 1 if self.gains else self.metric.sign

    @property
    def heading(self) -> str:
        """The name without its constraints, which have columns of their own."""
        return (self.name if self.is_money else str(self.metric.objective)) + " (lower is better)" * (self.sign < 0)

    def shown(self, value: float) -> str:
        """Show a value of the metric. Money may be of any size, and gets about four digits."""
        if not self.is_money:
            return f"{value:.4f}"
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.4g}"

    @property
    def positive(self) -> int:
        """Of two classes, the place of the positive one."""
        pos_label = self.metric.pos_label if self.pos_label is None else self.pos_label
        return 1 if pos_label is None else self.classes.tolist().index(pos_label)

    @cached_property
    def actions(self) -> list[Any]:
        """The actions on offer."""
        if self.own_actions:
            return list(self.own_actions)
        is_listed = self.is_money or (self.metric.is_cost and len(self.classes) <= 1000)
        return list(self.metric.cost_table(self.classes.tolist()).actions) if is_listed else self.classes.tolist()

    def costs_of(self, truths: Sequence[Any], row_costs: Floats | None) -> Floats:
        """Return the costs of ``actions`` for the given labels: one table, or one for each row."""
        table = self.metric.cost_table(truths)
        if row_costs is not None:
            listed = list(self.metric.default_classes(0))
            rows = locate(truths, listed, "the costs")
            columns = locate(self.actions, self.metric.cost_table(listed).actions, "the costs")
            return row_costs[:, rows[:, None], columns]
        return table.costs[None][:, :, locate(self.actions, table.actions, "the costs")]

    def paid(self, y: Array, actions: Array, row_costs: Floats | None) -> Floats:
        """Return what each row's action costs, given its label."""
        truth_codes, truths = factorize(y)
        rows = 0 if row_costs is None else np.arange(len(y))
        return self.costs_of(truths, row_costs)[rows, truth_codes, self.codes(actions)]

    def codes(self, actions: Array) -> Ints:
        codes, taken = factorize(actions)
        return locate(taken, self.actions, "the actions")[codes]

    def always(self, action: Any, n_rows: int) -> Answers:
        """Return the answers of a rule that treats every row alike."""
        return Answers(label_array([action]).repeat(n_rows), np.zeros((n_rows, 1)))

    def idle_action(self, y: Array) -> Any:
        """Return what doing nothing is: the negative class, or the action that suits the commonest class.

        Of the actions that a file names, one that neither costs nor gains anything is doing nothing.
        """
        if self.metric.is_binary:
            return self.classes.tolist()[1 - self.positive]
        codes, labels = factorize(y)
        commonest = labels[np.argmax(np.bincount(codes))]
        if not self.is_money:
            return commonest if commonest in self.actions else self.actions[0]
        costs = self.costs_of(labels, None)[0]
        is_free = ~costs.any(axis=0)
        return self.actions[np.argmax(is_free) if is_free.any() else np.argmin(costs[labels.index(commonest)])]

    def answers(
        self, classifier: Any, X: Any, row_costs: Floats | None, groups: Any = None, scores: bool = True
    ) -> Answers:
        """Ask a fitted classifier."""
        raw, codes = classifier._scores_and_groups(X, groups)
        return self.answers_by(classifier._policy, raw, classifier._costs(X, row_costs), codes, scores)

    def answers_by(
        self, policy: Policy, raw: Floats, row_costs: Floats | None, groups: Ints | None, scores: bool = True
    ) -> Answers:
        """Return what a policy makes of raw scores. It may know only some of the classes."""
        actions = policy.decide(raw, row_costs, groups)
        if not scores:
            return Answers(actions)
        seen = locate(policy.classes.tolist(), self.classes.tolist(), "the classes")
        values: Any = policy.shown_scores(raw, groups)
        if len(self.classes) == 2:
            values = values * (1 if self.positive else -1)
        elif len(seen) < len(self.classes):
            values = None
        if not policy.has_probabilities:
            return Answers(actions, values)
        probabilities = np.zeros((len(actions), len(self.classes)))
        probabilities[:, seen] = policy.probabilities(raw)
        return Answers(actions, values, probabilities)
