"""The adversarial game of any cost, over a grid of outcomes.

The adversary picks probabilities q of the grid's levels, and the predictor probabilities p of some actions. For scores
f, costs L and the temperature t, the value is ``min_p t * logsumexp((f + (1 - t) L p) / t)``, as in ``games/cost``.
Here every row may have a table of its own, and it is solved by array operations, on any device.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from array_api_compat import array_namespace, device
from scipy.special import ndtr

from metricfit._checks import Floats, Ints
from metricfit.games.outcome._rows import context_of
from metricfit.games.outcome._survey import Survey
from metricfit.games.tangent._losses import Played
from metricfit.metrics._decision_cost import Context, DecisionCost
from metricfit.storage._records import check_arrays

N_LEVELS = 24
N_ITERATIONS = 40
# The game is solved by gradient steps, which need some smoothness.
MIN_TEMPERATURE = 0.1
_MAX_REGRET = 8


@dataclass(frozen=True)
class Grid:
    """Outcomes in bins. ``levels`` are the bins' means, ``masses`` their shares, and ``tops`` their largest members."""

    levels: Floats
    masses: Floats
    tops: Floats

    def __post_init__(self) -> None:
        check_arrays(*((one, (max(1, self.levels.size),)) for one in (self.levels, self.masses, self.tops)))

    @classmethod
    def of(cls, values: Floats, weights: Floats, n_levels: int = N_LEVELS) -> Self:
        """Ties among the values may leave fewer levels than were asked for."""
        tops, places = np.unique(values, return_inverse=True)
        if len(tops) > n_levels:
            tops = tops[_cuts(tops, np.cumsum(np.bincount(places, weights)) / weights.sum(), n_levels)]
        bins = np.searchsorted(tops, values)
        masses = np.bincount(bins, weights)
        means = np.bincount(bins, weights * (values - tops[bins])) / masses + tops
        return cls(means, masses / masses.sum(), tops)

    def directions(self, n_columns: int) -> Floats:
        """Return the matrix that spreads a model's columns over the levels.

        One column moves the distribution and a second widens it. Any more are a score for each level.
        """
        if n_columns > 2:
            return np.eye(n_columns, len(self.levels))
        centred = self.levels - self.masses @ self.levels
        standard = np.clip(centred / (np.sqrt(self.masses @ centred**2) or 1.0), -4, 4)
        return np.array([standard, (standard**2 - 1) / 2])[:n_columns]

    def truth(self, values: Any) -> Any:
        """Return a row for each value, with a 1 in its bin."""
        xp = array_namespace(values)
        bins = xp.sum(xp.astype(values[:, None] > like(self.tops[:-1], values), values.dtype), axis=1, keepdims=True)
        return xp.astype(bins == like(np.arange(len(self.tops)), values), values.dtype)


def _cuts(values: Floats, ranks: Floats, n_levels: int) -> Ints:
    """Return the last of the sorted values in each bin, at quantiles that lie closer in the tails.

    The nearest cut moves to any wide gap between modes, since the action that covers just the lower mode lies there.
    """
    shares = ndtr(np.linspace(-1, 1, n_levels + 1)[1:-1] * np.sqrt(2.2 * np.log(n_levels)))
    cuts = np.searchsorted(ranks, shares - 1e-12)
    low, high = np.searchsorted(ranks, [0.01 - 1e-12, 0.99 - 1e-12])
    for gap in low + np.flatnonzero(np.diff(values[low : high + 1]) > 0.11 * (values[high] - values[low])):
        cuts[np.argmin(np.abs(shares - ranks[gap]))] = gap
    return np.unique(np.append(cuts, len(values) - 1))


class Tables(NamedTuple):
    """``regrets[row, level, action]`` and ``actions[row, action]``, with a single row if all rows share them.

    A regret is a cost less the level's cheapest, over the row's ``units``, so that no currency changes a model.
    """

    regrets: Any
    actions: Any
    units: Any


class GridSolution(NamedTuple):
    """The value is an upper bound, which the ``predictor`` proves."""

    value: Any
    adversary: Any
    predictor: Any


def like(values: Any, array: Any) -> Any:
    return array_namespace(array).asarray(values, dtype=array.dtype, device=device(array))


def cost_tables(cost: DecisionCost, survey: Survey, grid: Grid, context: Context, centres: Any) -> Tables:
    """Return the games of outcomes at ``centres + grid.levels``. Pass a single 0 for a grid of the outcomes themselves.

    The actions are the listed ones, or else the top of each bin, which just avoids a fine there, and some fixed ones.
    """
    xp, open_actions = array_namespace(centres), cost.open_actions
    if open_actions.listed:
        actions = like(open_actions.listed, centres)[None, :]
    else:
        actions = centres[:, None] + like(grid.tops, centres)
        if not survey.is_shift_invariant:
            fixed = like(np.append(0.0, np.linspace(survey.low, survey.high, 12)), centres)
            actions = xp.concat([actions, xp.broadcast_to(fixed, (actions.shape[0], fixed.shape[0]))], axis=1)
        actions = open_actions.nearest(actions)
    outcomes = centres[:, None] + like(grid.levels, centres)
    costs = cost.costs(outcomes[:, :, None], actions[:, None, :], context_of(context, np.s_[:, None, None]))
    regrets = costs - xp.min(costs, axis=2, keepdims=True)
    # The unit is the regret of the best single action, which no far-fetched action can inflate.
    units = xp.min(like(grid.masses, centres) @ regrets, axis=1)
    units = xp.maximum(units, xp.max(regrets, axis=(1, 2)) / _MAX_REGRET)
    return Tables(regrets / xp.where(units > 0, units, xp.ones_like(units))[:, None, None], actions, units)


def _times(rows: Any, tables: Any) -> Any:
    """Multiply each row by its table."""
    return rows @ tables[0] if tables.shape[0] == 1 else (rows[:, None, :] @ tables)[:, 0, :]


def _totals(values: Any) -> Any:
    """Sum each row. For rows this short, a product is several times as fast as ``sum``."""
    return values @ array_namespace(values).ones((values.shape[1], 1), dtype=values.dtype, device=device(values))


def _shares(values: Any) -> Any:
    return values / _totals(values)


def _softmax(logits: Any) -> Any:
    xp = array_namespace(logits)
    return _shares(xp.exp(logits - xp.max(logits, axis=1, keepdims=True)))


def play(scores: Any, regrets: Any, temperature: float, start: Any = None, n_iter: int = N_ITERATIONS) -> GridSolution:
    """Solve each row's game by accelerated mirror descent on the predictor, from ``start`` or from even odds.

    The error falls as ``1 / n_iter^2`` (Tseng, "On Accelerated Proximal Gradient Methods for Convex-Concave
    Optimization", 2008). With ``n_iter=0`` the adversary answers ``start``, which is log loss with margins.
    """
    xp = array_namespace(scores)
    margins = (1 - temperature) / temperature * regrets
    charges, tops = xp.matrix_transpose(margins), xp.max(scores, axis=1, keepdims=True)
    # Regrets are at most _MAX_REGRET, so with the largest logit at 0 no power overflows, even in single precision.
    logits = (scores - tops) / temperature
    predictor = _softmax(-_times(_shares(xp.exp(logits)), margins)) if start is None else start
    # No difference between two actions has a variance above span^2, which bounds the curvature.
    spans = xp.max(margins, axis=(1, 2))[:, None]
    step = 4 / (1e-6 + spans**2)
    leader, logs = predictor, xp.log(predictor + 1e-4) if n_iter else predictor
    for iteration in range(n_iter):
        share = 2 / (iteration + 2)
        adversary = _shares(xp.exp(logits + _times(predictor + share * (leader - predictor), charges)))
        logs = logs - step / share * _times(adversary, margins)
        leader = _softmax(logs)
        predictor = predictor + share * (leader - predictor)
    powers = xp.exp(logits + _times(predictor, charges))
    totals = _totals(powers)
    return GridSolution((tops + temperature * xp.log(totals))[:, 0], powers / totals, predictor)


def grid_loss(scores: Any, truth: Any, solution: GridSolution) -> Played:
    """Return each row's loss, and its gradient by the levels' scores."""
    xp = array_namespace(scores)
    return Played(solution.value - xp.sum(scores * truth, axis=1), solution.adversary - truth)


def likeliest_action(solution: GridSolution, tables: Tables) -> Any:
    """Return each row's likeliest action. It is among the cheapest under the adversary, who leaves several level."""
    xp, predictor = array_namespace(solution.predictor), solution.predictor
    # Actions that tie must not be told apart by rounding, which differs between currencies.
    is_likeliest = predictor >= xp.max(predictor, axis=1, keepdims=True) - 1e-9
    places = xp.astype(xp.argmax(xp.astype(is_likeliest, predictor.dtype), axis=1), predictor.dtype)
    is_taken = like(np.arange(predictor.shape[1]), predictor) == places[:, None]
    return xp.sum(xp.where(is_taken, tables.actions, xp.zeros_like(predictor)), axis=1)


def first_intercept(grid: Grid, tables: Tables, temperature: float) -> Any:
    """Return the levels' scores at which the adversary plays their shares, against the best single action."""
    xp = array_namespace(tables.regrets)
    regrets, masses = xp.mean(tables.regrets, axis=0), like(grid.masses, tables.regrets)
    return temperature * xp.log(masses) - (1 - temperature) * regrets[:, xp.argmin(masses @ regrets)]


def next_intercept(intercept: Any, played: Any, observed: Any, temperature: float, rate: float = 1.0) -> Any:
    """Take a step of iterative scaling, given the adversary's mean probabilities and the true shares."""
    xp = array_namespace(intercept)
    return intercept + rate * temperature * xp.log((observed + 1e-4) / (played + 1e-4))
