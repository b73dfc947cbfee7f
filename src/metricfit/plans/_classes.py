"""A classifier's actions under constraints that its rows share."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from metricfit._caller import in_terms
from metricfit._checks import Array, Floats, Ints
from metricfit.metrics._actions import Actions
from metricfit.model._policy import Policy
from metricfit.plans._curves import Curves


@dataclass(frozen=True)
class Choices:
    """Some rows as a ``Policy`` takes them. ``usual`` is the place of the negative class or, of many, the commonest."""

    policy: Policy
    usual: int
    scores: Floats
    costs: Floats | None
    groups: Ints | None

    @property
    def idle(self) -> int:
        """The place of doing nothing: an action that costs nothing, or else the one that suits the usual class."""
        table, actions = self.policy.rule.cost_table(), self.policy.rule.actions
        if table is None or actions.tolist() == self.policy.classes.tolist():
            return self.usual
        is_free = ~table.any(axis=0)
        return int(is_free.argmax() if is_free.any() else table[self.usual].argmin())

    def expected_costs(self) -> Floats:
        if not self.policy.has_probabilities:
            remedy = in_terms(
                python="call predict_top, or fit an AutoMetricClassifier", command="use --top or --model auto"
            )
            raise ValueError(
                f"This model gives no probabilities, so it cannot weigh one row against another; {remedy}."
            )
        return self.policy.expected_costs(self.scores, self.costs, self.groups)

    def top(self, k: int) -> Array:
        """Act on the k rows that gain most by it, each in its best way. Scores break ties."""
        policy, idle, taken = self.policy, self.idle, np.full(len(self.scores), self.idle)
        leaning = self.scores[:, 0] * (1 if self.usual == 0 else -1)
        if policy.has_probabilities or policy.needs_costs or len(policy.rule.actions) > 2:
            costs = self.expected_costs()
            losses = np.where(np.arange(costs.shape[1]) == idle, np.inf, costs - costs[:, [idle]])
        else:
            losses = np.where(np.arange(2) == idle, np.inf, -leaning[:, None])
        chosen = np.lexsort([-leaning, losses.min(axis=1)])[:k]
        taken[chosen] = losses[chosen].argmin(axis=1)
        return policy.rule.actions[taken]

    def curves(self) -> Curves:
        """Of two actions, doing nothing counts as 0 and the other as 1. Among more, a number counts as itself."""
        labels = self.policy.rule.actions.tolist()
        are_numbers = all(isinstance(label, Real) for label in labels)
        if len(labels) == 2:
            numbers = 1.0 * (np.arange(2) != self.idle)
        else:
            numbers = np.array(labels if are_numbers else range(len(labels)), np.float64)
        order = np.argsort(numbers)
        listed, has_numbers = tuple(numbers[order].tolist()), are_numbers or len(labels) == 2
        actions = Actions(listed[0], listed[-1], False, listed, tuple(labels[place] for place in order), has_numbers)
        own = numbers[self.policy.choose(self.scores, self.costs, self.groups)]
        return Curves.of_table(self.expected_costs()[:, order], actions, own)
