"""The kinds of rule, from a row's scores and its forecast to its action."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.games.outcome._grid import Grid, Tables, cost_tables, likeliest_action, play
from metricfit.games.outcome._rows import context_of, minimise
from metricfit.games.outcome._survey import Survey
from metricfit.metrics._actions import Actions
from metricfit.metrics._decision_cost import Context, DecisionCost
from metricfit.model._pooling import pooled
from metricfit.storage._records import check_arrays

# The game's loss at a smoothing of 4. With less, two directions are too few for the scores that it asks for.
TEMPERATURE = 0.8
N_RESIDUALS = 48
# The spreads of a row's residuals that a rule allows, against the usual one.
_SPREADS = np.geomspace(0.04, 25, 49)
# Rows are priced in pieces of this many, whose tables stay in the processor's cache.
PIECE = 128
# An item needs this many residuals for a distribution of its own, and with the second number it is half its own.
_FEWEST_OF_ITEM, _HALF_OWN = 8, 30

# From a row of actions for each of some rows to their expected costs.
Pricing = Callable[[Floats], Floats]


@dataclass(frozen=True)
class DirectRule:
    """The score is the action."""

    kind: ClassVar[str] = "direct"
    n_scores: ClassVar[int] = 1
    needs_forecast: bool = False

    def actions(self, cost: DecisionCost, survey: Survey, scores: Floats, forecast: Floats, context: Context) -> Floats:
        return scores[:, 0]


@dataclass(frozen=True)
class ResidualRule:
    """The cheapest action if the outcome is the forecast plus one of the ``residuals``, times the row's spread.

    The spread is the square of the score. If the cost is shift invariant, the action is the forecast plus a margin that
    depends on the spread alone, and ``margins`` holds one for each of ``_SPREADS``.

    If the outcome ``has_zeros``, all this holds where it is above 0, and a second score is the chance of that.
    """

    kind: ClassVar[str] = "residuals"
    needs_forecast: ClassVar[bool] = True
    residuals: Grid
    margins: Floats | None = None
    has_zeros: bool = False

    def __post_init__(self) -> None:
        if self.margins is not None:
            check_arrays((self.margins, _SPREADS.shape))

    @classmethod
    def of(
        cls, cost: DecisionCost, survey: Survey, residuals: Floats, weights: Floats, has_zeros: bool = False
    ) -> Self:
        """Return the rule of these residuals, which are already divided by their spreads."""
        has_margins = survey.is_shift_invariant and not has_zeros
        rule = cls(Grid.of(pooled(residuals), weights, 256 if has_margins else N_RESIDUALS), None, has_zeros)
        if not has_margins:
            return rule
        centres = np.full(len(_SPREADS), survey.start)
        return replace(
            rule, margins=rule._search(cost.unrestricted(), survey, centres, np.sqrt(_SPREADS)[:, None], {}) - centres
        )

    @property
    def n_scores(self) -> int:
        return 1 + self.has_zeros

    def actions(self, cost: DecisionCost, survey: Survey, scores: Floats, forecast: Floats, context: Context) -> Floats:
        if self.margins is not None:
            return forecast + np.interp(spreads_of(scores), _SPREADS, self.margins)
        pieces = (slice(start, start + PIECE) for start in range(0, len(forecast), PIECE))
        return np.concatenate(
            [self._search(cost, survey, forecast[at], scores[at], context_of(context, at)) for at in pieces]
        )

    def quantiles(self, scores: Floats, forecast: Floats, levels: Floats) -> Floats:
        """Return a column for each level. All come from one distribution, so they cannot cross."""
        grid = self.residuals
        if self.has_zeros:
            levels = 1 - (1 - levels) / np.clip(scores[:, 1:], 1e-12, 1)
        residuals = np.interp(levels, np.cumsum(grid.masses) - grid.masses / 2, grid.levels)
        values = forecast[:, None] + self.of_rows(scores, residuals)
        return np.where(levels > 0, np.maximum(values, 0), 0.0) if self.has_zeros else values

    def of_rows(self, scores: Floats, residuals: Floats) -> Floats:
        """Return what some of the rule's residuals are in each row."""
        return spreads_of(scores)[:, None] * residuals

    def pricing(self, cost: DecisionCost, centres: Floats, scores: Floats, context: Context) -> Pricing:
        grid, context = self.residuals, context_of(context, np.s_[:, None, None])
        outcomes = centres[:, None] + self.of_rows(scores, grid.levels)
        if self.has_zeros:
            with_zero = np.pad(np.maximum(outcomes, 0), [(0, 0), (1, 0)])[:, None, :]

        def expected(actions: Floats) -> Floats:
            if not self.has_zeros:
                return cost.costs(outcomes[:, None, :], actions[:, :, None], context) @ grid.masses
            costs, chances = cost.costs(with_zero, actions[:, :, None], context), np.clip(scores[:, 1:], 0, 1)
            return (1 - chances) * costs[..., 0] + chances * (costs[..., 1:] @ grid.masses)

        return expected

    def _search(self, cost: DecisionCost, survey: Survey, centres: Floats, scores: Floats, context: Context) -> Floats:
        tops = centres[:, None] + self.of_rows(scores, self.residuals.tops)
        return cheapest(self.pricing(cost, centres, scores, context), cost.open_actions, survey, tops)


@dataclass(frozen=True)
class ItemRule(ResidualRule):
    """Each item has residuals of its own. The first score is its row of ``of_items``, in place of a spread.

    That row holds the item's quantiles, at the ranks of the levels of all ``residuals``.
    """

    kind: ClassVar[str] = "residuals of items"
    of_items: Floats = field(kw_only=True)

    def __post_init__(self) -> None:
        check_arrays(
            (self.of_items, (max(1, len(self.of_items)), len(self.residuals.levels))), sound=self.margins is None
        )

    def of_rows(self, scores: Floats, residuals: Floats) -> Floats:
        levels, items = self.residuals.levels, np.clip(scores[:, :1], 0, len(self.of_items) - 1).astype(np.intp)
        shares, below = np.modf(np.interp(residuals, levels, np.arange(len(levels))))
        ends = (self.of_items[items, np.minimum(below + step, len(levels) - 1).astype(np.intp)] for step in (0, 1))
        return (1 - shares) * next(ends) + shares * next(ends)


def item_quantiles(grid: Grid, residuals: Floats, weights: Floats, items: Ints, n_items: int) -> Floats:
    """Shrink each item's quantiles towards the shape that all items share, at the item's own scale."""
    ranks, table = np.cumsum(grid.masses) - grid.masses / 2, np.tile(grid.levels, (n_items, 1))

    def quantiles(values: Floats, own: Ints | slice) -> Floats:
        return np.quantile(pooled(values[own]), ranks, weights=weights[own], method="inverted_cdf")

    counts = np.bincount(items, minlength=n_items)
    sizes = np.bincount(items, np.abs(residuals), n_items) / np.maximum(counts, 1)
    shape = quantiles(residuals / np.where(sizes > 0, sizes, 1)[items], slice(None))
    for item, own in enumerate(np.split(np.argsort(items, kind="stable"), np.cumsum(counts)[:-1])):
        if len(own) >= _FEWEST_OF_ITEM:
            share = len(own) / (len(own) + _HALF_OWN)
            table[item] = share * quantiles(residuals, own) + (1 - share) * sizes[item] * shape
    return table


def cheapest(expected: Pricing, open_actions: Actions, survey: Survey, tops: Floats) -> Floats:
    """Search for each row's cheapest action, from the ``tops`` of the bins of its outcome."""
    if open_actions.listed:
        return minimise(expected, np.tile(open_actions.listed, (len(tops), 1)), 0, open_actions.nearest)
    # Zooming finds a convex minimum from anywhere. Under a jump it would creep down to a bin's mean, from its top.
    candidates = np.hstack([tops[:, ::8] if survey.is_convex else tops, np.tile(survey.candidates(), (len(tops), 1))])
    n_zooms = 5 if survey.is_convex else 0 if survey.is_shift_invariant else 2
    return minimise(expected, candidates, n_zooms, open_actions.nearest)


def spreads_of(scores: Floats) -> Floats:
    return np.clip(scores[:, 0], *np.sqrt(_SPREADS[[0, -1]])) ** 2


@dataclass(frozen=True)
class GridRule:
    """The game over a grid of outcomes or, if it ``needs_forecast``, over a grid of the forecast's residuals.

    ``shared`` holds the tables if every row has the same ones. Over residuals, their actions are margins.
    """

    kind: ClassVar[str] = "grid"
    grid: Grid
    needs_forecast: bool
    shared: Tables | None

    def __post_init__(self) -> None:
        if self.shared:
            n_actions = max(1, self.shared.actions.size)
            check_arrays((self.shared.regrets, (1, self.n_scores, n_actions)), (self.shared.actions, (1, n_actions)))

    @classmethod
    def of(cls, cost: DecisionCost, survey: Survey, values: Floats, weights: Floats, of_residuals: bool) -> Self:
        grid = Grid.of(pooled(values), weights)
        if cost.columns or (of_residuals and not survey.is_shift_invariant):
            return cls(grid, of_residuals, None)
        centre = np.array([survey.start if of_residuals else 0.0])
        tables = cost_tables(cost, survey, grid, {}, centre)
        return cls(grid, of_residuals, tables._replace(actions=tables.actions - centre))

    @property
    def n_scores(self) -> int:
        return len(self.grid.levels)

    def tables(self, cost: DecisionCost, survey: Survey, forecast: Floats, context: Context) -> Tables:
        centres = forecast if self.needs_forecast else np.zeros(1)
        return self.shared or cost_tables(cost, survey, self.grid, context, centres)

    def actions(self, cost: DecisionCost, survey: Survey, scores: Floats, forecast: Floats, context: Context) -> Floats:
        actions = np.empty(len(scores))
        for start in range(0, len(scores), 8 * PIECE):
            at = slice(start, start + 8 * PIECE)
            tables = self.tables(cost, survey, forecast[at], context_of(context, at))
            actions[at] = likeliest_action(play(scores[at], tables.regrets, TEMPERATURE), tables)
        return actions + forecast if self.shared and self.needs_forecast else actions


Rule = DirectRule | ResidualRule | GridRule
