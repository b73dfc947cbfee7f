"""A classifier's actions under constraints that its rows share."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from metricfit._caller import in_terms, note
from metricfit._checks import Array, Floats, Ints, listing
from metricfit.metrics._actions import Actions
from metricfit.model._policy import Policy
from metricfit.plans._curves import Curves


@dataclass(frozen=True)
class Choices:
    """Some rows as a ``Policy`` takes them. ``usual`` is the place of the negative class or, of many, the commonest.

    ``pricing`` is the same policy with probabilities that can be trusted, if there is one.
    """

    policy: Policy
    pricing: Policy | None
    usual: int
    scores: Floats
    costs: Floats | None
    groups: Ints | None

    @property
    def _offered(self) -> Ints:
        """The places of the rule's actions that are on offer. A table with actions of its own offers no class."""
        return np.arange(len(self.policy.rule.actions))[-len(self.policy.metric.own_actions) :]

    @property
    def _idle(self) -> int:
        """Which of those is doing nothing: one that costs nothing, or else the one that suits the usual class."""
        table = self.policy.rule.cost_table()
        if table is None or not self.policy.metric.own_actions:
            return self.usual
        is_free = ~table[:, self._offered].any(axis=0)
        return int(is_free.argmax() if is_free.any() else table[self.usual, self._offered].argmin())

    def _expected_costs(self) -> Floats:
        if self.pricing is None:
            remedy = in_terms(python="fit it with cv=5", command="fit it again")
            raise ValueError(
                f"This model kept no scores to calibrate, so it cannot weigh rows against each other; {remedy}."
            )
        return self.pricing.expected_costs(self.scores, self.costs, self.groups)[:, self._offered]

    def told(self, actions: Array) -> Array:
        """Return the actions, with a warning if they set aside what the model's own decision promised."""
        promises = [one["constraint"] for one in self.policy.constraints]
        if promises and (actions != self.policy.decide(self.scores, self.costs, self.groups)).any():
            note(f"These are not the model's own decisions, so {listing(promises)} need not hold for them.")
        return actions

    def top(self, k: int) -> Array:
        """Act on the k rows that gain most by it, each in its best way. Scores break ties."""
        idle, taken = self._idle, np.full(len(self.scores), self._idle)
        leaning = self.scores[:, 0] * (1 if self.usual == 0 else -1)
        metric = self.policy.metric
        if len(self.policy.rule.actions) == 2 and self.costs is None and not metric.needs_groups:
            losses = np.tile(-leaning[:, None], 2)  # the gain rises with the score
        else:
            costs = self._expected_costs()
            losses = costs - costs[:, [idle]]
        losses[:, idle] = np.inf
        chosen = np.lexsort([-leaning, losses.min(axis=1)])[:k]
        taken[chosen] = losses[chosen].argmin(axis=1)
        return self.told(self.policy.rule.actions[self._offered[taken]])

    def curves(self) -> Curves:
        """Of two actions, doing nothing counts as 0 and the other as 1. Among more, a number counts as itself."""
        labels = self.policy.rule.actions[self._offered].tolist()
        are_numbers = all(isinstance(label, Real) for label in labels)
        if len(labels) == 2:
            numbers = 1.0 * (np.arange(2) != self._idle)
        else:
            numbers = np.array(labels if are_numbers else range(len(labels)), np.float64)
        order = np.argsort(numbers)
        listed, has_numbers = tuple(numbers[order].tolist()), are_numbers or len(labels) == 2
        actions = Actions(listed[0], listed[-1], False, listed, tuple(labels[place] for place in order), has_numbers)
        own = numbers[self.policy.choose(self.scores, self.costs, self.groups) - self._offered[0]]
        return Curves.of_table(self._expected_costs()[:, order], actions, own)
