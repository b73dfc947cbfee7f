"""Each row's curve of expected cost, and the variables that stand for it in a linear program."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.metrics._actions import Actions
from metricfit.metrics._plan_table import PlanTable
from metricfit.plans._program import Linear, PlanPrograms

# Segments widen from a row's centre, and reach this many times its scale. A curve that is not convex gets more.
_REACH, _FINEST = 27.0, 1 / 81
_N_SEGMENTS, _N_UNEVEN = 8, 16
# Whole actions have a segment for every step this near the centre, and then a few wide ones.
EXACT_STEPS, _N_WIDE = 16, 6
# A curve that is not convex has a variable for each whole action, if there are at most this many.
_MOST_LEVELS = 128
# In a plan of more rows, whole parts of segments make a budget a knapsack, which is quicker than whole actions.
_FEW_ROWS = 8
# HiGHS's method for squares is dense, so larger plans take segments.
_MOST_SQUARES = 500


@dataclass(frozen=True)
class Curves:
    """``costs(rows, actions)`` gives the expected costs of a row of actions for each of some rows.

    ``own`` is what each row would do alone, which is infinite if its cost falls for ever. Its curve changes over a
    distance of about ``scales``. ``degree`` is that of the curves as polynomials, or infinite.
    """

    costs: Callable[[Ints, Floats], Floats]
    actions: Actions
    own: Floats
    scales: Floats
    is_convex: bool = False
    degree: float = math.inf

    @classmethod
    def of_table(cls, table: Floats, actions: Actions, own: Floats) -> Self:
        """``table`` has a column for each listed action."""

        def costs(rows: Ints, taken: Floats) -> Floats:
            return table[rows[:, None], np.searchsorted(actions.listed, taken)]

        return cls(costs, actions, own, np.ones(len(own)))

    def at(self, rows: Ints, actions: Floats) -> Floats:
        return self.costs(rows, actions[:, None])[:, 0]

    def table(self, rows: Ints, actions: Floats) -> Floats:
        return self.costs(rows, np.tile(actions, (len(rows), 1)))

    def coefficients(self, rows: Ints) -> tuple[Floats, Floats]:
        """Return those of the action and of its square, in curves of degree 2 or less."""
        step = (self.scales[rows] + np.abs(np.nan_to_num(self.own[rows], posinf=0, neginf=0)))[:, None]
        below, at, above = self.costs(rows, step * [-1.0, 0.0, 1.0]).T
        step = step[:, 0]
        return (above - below) / (2 * step), (self.degree == 2) * (above + below - 2 * at) / (2 * step**2)

    def cheapest_at(self, own: Floats) -> Self:
        """Return curves for a model that chose these actions by other means. Convex ones slide to agree with them."""
        rows, shifts = np.arange(len(own)), np.zeros(len(own))
        if self.is_convex and not self.actions.listed:
            shifts = own - self.own
            for bound in filter(math.isfinite, (self.actions.low, self.actions.high)):
                shifts[~np.isfinite(self.at(rows, bound - shifts))] = 0
        return replace(self, costs=lambda rows, taken: self.costs(rows, taken - shifts[rows, None]), own=own)

    @property
    def levels(self) -> Floats | None:
        """The open actions, if each is to have a variable."""
        actions = self.actions
        if actions.is_whole and not self.is_convex and actions.high - actions.low < _MOST_LEVELS:
            return np.arange(actions.low, actions.high + 1)
        return np.array(actions.listed) if actions.listed else None

    def has_segments(self, table: PlanTable) -> bool:
        """Whether a program can only approximate the curves."""
        if self.levels is not None or self.degree <= 1:
            return False
        is_small = np.diff(table.starts).max() <= _MOST_SQUARES and not self.actions.is_whole
        return not (self.degree == 2 and self.is_convex and (is_small or not np.isfinite(self.own).all()))


class ActionVariables(NamedTuple):
    """Each row's action. Where every action has a variable, ``of_levels`` gives any function of it, from a table."""

    value: Linear
    of_levels: Callable[[Floats], Linear] | None = None


def add_levels(programs: PlanPrograms, table: PlanTable, curves: Curves, levels: Floats) -> ActionVariables:
    """One of each row's binary variables is 1. Of two actions, only the second needs a variable."""
    costs, plans = curves.table(table.rows, levels), table.plans[:, None]
    is_pair = len(levels) == 2
    costs = np.diff(costs) if is_pair else costs - costs.min(axis=1, keepdims=True)
    chosen = programs.variables(plans, 0.0, 1.0, costs, is_whole=True)
    if not is_pair:
        programs.require(table.plans, Linear.of(chosen, constant=-1.0))

    def of_levels(values: Floats) -> Linear:
        return Linear.of(chosen, np.diff(values), values[..., 0]) if is_pair else Linear.of(chosen, values)

    return ActionVariables(of_levels(levels), of_levels)


def add_polynomial(programs: PlanPrograms, table: PlanTable, curves: Curves) -> ActionVariables:
    (slopes, squares), actions = curves.coefficients(table.rows), curves.actions
    value = Linear.of(programs.variables(table.plans, actions.low, actions.high, slopes, actions.is_whole))
    if squares.any():
        squared = programs.variables(table.plans, -np.inf, np.inf, np.maximum(squares, 0), is_squared=True)
        programs.require(table.plans, value - Linear.of(squared))
    return ActionVariables(value)


def add_segments(
    programs: PlanPrograms, table: PlanTable, curves: Curves, centres: Floats, zoom: float, is_relaxed: bool
) -> ActionVariables:
    """The action is the lowest knot plus a part of each segment. The finest are ``zoom`` times as fine as at first.

    The segments of a convex curve fill in order by themselves. Those of another are made to, by binary variables: this
    is the incremental formulation of Markowitz and Manne (1957).
    """
    actions, plans = curves.actions, table.plans[:, None]
    knots = _knots(curves, table.rows, centres, zoom)
    widths, rises = np.diff(knots), np.diff(curves.costs(table.rows, knots))
    if not np.isfinite(rises).all():
        raise ValueError("The expected cost of some open actions is not finite; set bounds that keep it so.")
    slopes = np.divide(rises, widths, out=np.zeros(rises.shape), where=widths > 1e-9 * curves.scales[table.rows, None])
    has_whole_parts = actions.is_whole and curves.is_convex and bool(np.diff(table.starts).max() > _FEW_ROWS)
    parts = programs.variables(plans, 0.0, widths, slopes, has_whole_parts)
    room = np.column_stack([knots[:, 0] - actions.low, actions.high - knots[:, -1]])
    beyond = programs.variables(plans, 0.0, room, np.abs(slopes).max(axis=1, keepdims=True), has_whole_parts)
    value = Linear.of(parts, constant=knots[:, 0]) + Linear.of(beyond, [-1.0, 1.0])
    if not curves.is_convex:
        is_full = programs.variables(plans, 0.0, np.ones(parts[:, 1:].shape), is_whole=True)
        shares = [Linear.of(parts[:, own].ravel()) for own in (np.s_[:-1], np.s_[1:])]
        each, full = np.repeat(table.plans, is_full.shape[1]), Linear.of(is_full.ravel())
        programs.require(each, full * widths[:, :-1].ravel() - shares[0], is_equality=False)
        programs.require(each, shares[1] - full * widths[:, 1:].ravel(), is_equality=False)
        # Across a segment of no width, only this keeps the order.
        programs.require(np.repeat(table.plans, is_full.shape[1] - 1), _rises(is_full), is_equality=False)
    if not actions.is_whole or has_whole_parts or is_relaxed:
        return ActionVariables(value)
    whole = Linear.of(programs.variables(table.plans, actions.low, actions.high, is_whole=True))
    programs.require(table.plans, value - whole)
    return ActionVariables(whole)


def _rises(variables: Ints) -> Linear:
    return Linear.of(variables[:, 1:].ravel()) - Linear.of(variables[:, :-1].ravel())


def _knots(curves: Curves, rows: Ints, centres: Floats, zoom: float) -> Floats:
    scales, own = curves.scales[rows, None], curves.own[rows, None]
    if curves.actions.is_whole:
        growth = np.maximum(_REACH * scales / EXACT_STEPS, 4) ** (np.arange(1, _N_WIDE + 1) / _N_WIDE)
        offsets = np.hstack([np.tile(np.arange(1.0, EXACT_STEPS + 1), (len(rows), 1)), np.round(EXACT_STEPS * growth)])
        centres = np.round(centres)
    else:
        offsets = scales * np.geomspace(_FINEST / zoom, _REACH, _N_SEGMENTS if curves.is_convex else _N_UNEVEN)
    centres = centres[:, None]
    # A fee for acting at all makes a curve jump at 0.
    near_zero = np.array([-1.0, 0.0, 1.0]) * (np.ones_like(scales) if curves.actions.is_whole else 1e-6 * scales)
    knots = np.hstack([centres - offsets, centres, own, centres + offsets, *[near_zero] * (not curves.is_convex)])
    return np.sort(curves.actions.clipped(knots))
