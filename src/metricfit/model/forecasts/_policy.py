"""A blend of rules, and how held-out rows choose it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from metricfit._checks import Floats
from metricfit.games.outcome._rows import Rows, first_least, minimise
from metricfit.games.outcome._survey import Survey
from metricfit.metrics._decision_cost import DecisionCost
from metricfit.model.forecasts._inputs import Inputs
from metricfit.model.forecasts._rules import Forecast, Rule

NO_SUPPORT = np.empty(0)
_BLEND_STEPS = 12
_PIECE = 100_000


class Blend(NamedTuple):
    """The action is the open one nearest to ``weights @ actions + offset``.

    Where outcomes take few values, a fine makes those values the best actions. Then they are the ``support``, and an
    action among them moves to the nearest.
    """

    weights: Floats
    offset: float
    support: Floats

    def actions(self, cost: DecisionCost, each: Floats) -> Floats:
        return _settled(cost, self.weights @ each + self.offset, self.support)


Blend.__module__ = "metricfit.pickled"


@dataclass(frozen=True)
class Policy:
    """All that a fitted regressor needs, besides its cost, to turn inputs into actions."""

    __module__ = "metricfit.pickled"

    survey: Survey
    forecast: Forecast | None
    rules: list[Rule]
    blend: Blend

    def actions(self, cost: DecisionCost, inputs: Inputs, n_threads: int) -> Floats:
        pieces = []
        for start in range(0, len(inputs), _PIECE):
            piece = inputs[start : start + _PIECE]
            if self.forecast is not None:
                piece = replace(piece, forecast=self.forecast.values(piece, n_threads))
            each = np.array([rule.actions(cost, self.survey, piece, n_threads) for rule in self.rules])
            pieces.append(self.blend.actions(cost, each))
        return np.concatenate(pieces)


def _settled(cost: DecisionCost, actions: Floats, support: Floats) -> Floats:
    if len(support):
        nearest = support[np.searchsorted((support[1:] + support[:-1]) / 2, actions)]
        actions = np.where((support[0] < actions) & (actions < support[-1]), nearest, actions)
    return cost.open_actions.nearest(actions)


def mean_costs(rows: Rows, actions: Floats, support: Floats = NO_SUPPORT) -> Floats:
    """Return the mean cost of each column of actions."""
    return rows.mean(rows.costs(_settled(rows.cost, actions, support)))


def greedy_weights(rows: Rows, each: Floats) -> Floats:
    """Add one member at a time to an average, with repeats, and keep the cheapest average on the way.

    This is the ensemble selection of Caruana and others (2004). Listed actions are not averaged.
    """
    counts = np.zeros(len(each))
    averages, values = [], []
    for size in range(1, 2 if rows.cost.open_actions.listed else _BLEND_STEPS + 1):
        costs = mean_costs(rows, (counts @ each + each).T / size)
        counts[first_least(costs)] += 1
        averages.append(counts / size)
        values.append(costs[first_least(costs)])
    return averages[first_least(np.array(values))]


def choose_blend(rows: Rows, survey: Survey, each: Floats, outcomes: Floats) -> Blend:
    """Return the cheapest blend of the members' held-out actions. ``outcomes`` are those of all training rows."""
    weights = greedy_weights(rows, each)
    if rows.cost.open_actions.listed:
        return Blend(weights, 0.0, NO_SUPPORT)
    values = np.unique(outcomes)
    supports = [NO_SUPPORT, values] if not survey.is_convex and 5 * len(values) <= len(outcomes) else [NO_SUPPORT]
    blends = [Blend(weights, _best_offset(rows, survey, weights @ each, support), support) for support in supports]
    return blends[first_least(np.array([mean_costs(rows, blend.actions(rows.cost, each)) for blend in blends]))]


def _best_offset(rows: Rows, survey: Survey, actions: Floats, support: Floats) -> float:
    steps = survey.scale * np.geomspace(1e-3, 8, 14)
    candidates = np.append(0.0, np.column_stack([steps, -steps]))

    def cost_of(offsets: Floats) -> Floats:
        return mean_costs(rows, actions[:, None] + offsets, support)[None]

    return float(minimise(cost_of, candidates[None], 2, np.asarray)[0])
