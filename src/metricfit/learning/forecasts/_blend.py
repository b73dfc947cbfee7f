"""How held-out rows choose the weights of a regressor's members, and one offset."""

import numpy as np

from metricfit._checks import Floats
from metricfit.games.outcome._rows import Rows, first_least, minimise
from metricfit.games.outcome._survey import Survey
from metricfit.model.forecasts._policy import settled

NO_SUPPORT = np.empty(0)
_BLEND_STEPS = 12


def mean_costs(rows: Rows, actions: Floats, support: Floats = NO_SUPPORT) -> Floats:
    """Return the mean cost of each column of actions."""
    return rows.mean(rows.costs(settled(rows.cost, actions, support)))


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


def offset_and_support(
    rows: Rows, survey: Survey, actions: Floats, outcomes: Floats, has_zeros: bool
) -> tuple[float, Floats]:
    """Return those that make the held-out actions cheapest. ``outcomes`` are those of all training rows."""
    if rows.cost.open_actions.listed:
        return 0.0, NO_SUPPORT
    values, counts = np.unique(outcomes, return_counts=True)
    has_few_values = (has_zeros or not survey.is_convex) and 5 * len(values) <= len(outcomes)
    supports = [NO_SUPPORT, values[counts > 1]] if has_few_values else [NO_SUPPORT]
    tried = [(_best_offset(rows, survey, actions, support), support) for support in supports]
    return tried[first_least(np.array([mean_costs(rows, actions + offset, support) for offset, support in tried]))]


def _best_offset(rows: Rows, survey: Survey, actions: Floats, support: Floats) -> float:
    steps = survey.scale * np.geomspace(1e-3, 8, 14)
    candidates = np.append(0.0, np.column_stack([steps, -steps]))

    def cost_of(offsets: Floats) -> Floats:
        return mean_costs(rows, actions[:, None] + offsets, support)[None]

    return float(minimise(cost_of, candidates[None], 2, np.asarray)[0])
