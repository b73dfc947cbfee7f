"""Constraints, and a cost's terms that tie rows together, as rows of the plans' programs."""

import functools
import math
from dataclasses import replace

import numpy as np

from metricfit._checks import Floats, Ints, listing
from metricfit.metrics._actions import Actions
from metricfit.metrics._cost_formula import COMPARISONS, FunctionCall, OutsideColumn, Program, operands
from metricfit.metrics._plan_formula import (
    Across,
    HasLabel,
    PlanConstraint,
    has_action,
    only_sum,
    outside_sums,
    refuse_nonlinear,
)
from metricfit.metrics._plan_table import PlanTable
from metricfit.plans._curves import ActionVariables
from metricfit.plans._program import Linear, PlanPrograms

_NOT_CONVEX = "is not convex, since it asks for abs or max to be large, or for min to be small"


class Translation:
    """Adds formulas to ``programs``.

    ``abs``, ``max`` and ``min`` split a value into two parts that are not negative. On the convex side, nothing is
    gained by raising both. A bounded action itself may be split on either side, as a battery's charge and discharge
    are. Where both of its ``parts`` then come out positive, the plan is solved again, and ``is_exclusive`` forbids it.
    """

    def __init__(
        self, programs: PlanPrograms, table: PlanTable, actions: Actions, action: ActionVariables, is_exclusive: bool
    ) -> None:
        self.programs, self.table, self.actions, self.action = programs, table, actions, action
        self.is_exclusive = is_exclusive
        self.parts: Ints | None = None
        self._text = ""
        self._all = np.arange(len(table))
        self._known: dict[Program, Linear] = {}

    def add_constraint(self, constraint: PlanConstraint, tag: int) -> None:
        self._text = constraint.text
        for comparison in constraint.comparisons:
            at = self._places(comparison.program)
            value = self._linear(comparison.program, at)
            if not (value.is_affine if comparison.is_equality else value.is_convex):
                refuse_nonlinear(self._text, _NOT_CONVEX)
            self.programs.require(self.table.plans[at], value, comparison.is_equality, tag)

    def add_cost(self, program: Program) -> None:
        self._text = "cumsum or diff in the cost"
        value = self._linear(program, self._all)
        if not value.is_convex:
            refuse_nonlinear(self._text, "is not convex")
        self.programs.add_cost(value)

    def _places(self, program: Program) -> Ints:
        """Return the rows for which a comparison is made: all, or the first of each group that it adds up."""
        if (kind := only_sum(program)) is None:
            return self._all
        groups = self.table.groups(kind.by)
        firsts = np.unique(groups, return_index=True)[1]
        for step in (step for step in outside_sums(program) if isinstance(step, OutsideColumn | HasLabel)):
            values = self._numbers((step,))
            for row in np.flatnonzero(values != values[firsts][groups])[:1]:
                name = step.name if isinstance(step, OutsideColumn) else step.column
                place = self.table.place(self.table.plans[row])
                raise ValueError(
                    f"{place}`{self._text}` needs one value of {name!r} for the rows that it adds up, but they have "
                    f"{values[firsts[groups[row]]]:g} and {values[row]:g}. Make them agree, or part them into plans."
                )
        return firsts

    def _numbers(self, program: Program, action: float = 0.0) -> Floats:
        return self.table.values(program, np.full(len(self.table), action), self.actions)

    def _linear(self, program: Program, at: Ints) -> Linear:
        if at is not self._all:
            return self._translated(program, at)
        if program not in self._known:
            self._known[program] = self._translated(program, at)
        return self._known[program]

    def _translated(self, program: Program, at: Ints) -> Linear:
        step, parts = operands(program)
        if not has_action(program):
            return Linear.fixed(self._numbers(program)[at])
        if step == "action" and not self.actions.has_numbers:
            example = f"(action == {str(self.actions.labels[-1])!r})"
            raise ValueError(f"`{self._text}` computes with the action, which is a name; count one, as in {example}.")
        if step == "action":
            return self.action.value
        if isinstance(step, HasLabel) or step in COMPARISONS:
            return self._of_levels(program)
        if isinstance(step, Across):
            return self._across(step, self._linear(parts[0], self._all), at)
        if isinstance(step, FunctionCall):
            return self._kinked(step.function, parts, at)
        first, *rest = (self._linear(part, at) for part in parts)
        if step == "negate":
            return first * -1.0
        if step in ("+", "-"):
            return first + rest[0] if step == "+" else first - rest[0]
        if step == "^":
            return self._squared(first)
        if step == "/":
            return first * self._numbers((1.0, *parts[1], "/"))[at]
        return first * rest[0].constant if has_action(parts[0]) else rest[0] * first.constant

    def _of_levels(self, program: Program) -> Linear:
        if not self.actions.listed or self.action.of_levels is None:
            refuse_nonlinear(self._text, "compares the action, which is linear only if the actions are listed")
        match operands(program):
            case "==" | "!=", [("action",), (float(number),)] if number not in self.actions.listed:
                raise ValueError(
                    f"`{self._text}` names the action {number:g}, but the actions are {listing(self.actions.listed)}."
                )
        return self.action.of_levels(np.column_stack([self._numbers(program, one) for one in self.actions.listed]))

    def _across(self, step: Across, value: Linear, at: Ints) -> Linear:
        table, previous = self.table, self.table.previous(step.by) if step.function != "sum" else self._all
        following = np.full(len(table) + 1, -1)
        following[previous] = self._all
        if step.function == "diff":
            before = value.gathered(following[:-1], len(table))
            lacks_value = np.isnan(np.append(value.constant, np.nan)[previous])
            return value - replace(before, constant=np.where(lacks_value, np.nan, before.constant))
        if step.function == "cumsum":
            totals = Linear.of(self.programs.variables(table.plans, -np.inf, np.inf))
            steps = totals - totals.gathered(following[:-1], len(table))
            self.programs.require(table.plans, steps - value.gathered(self._all, len(table)))
        else:
            groups = table.groups(step.by)
            value = value.gathered(groups, groups.max() + 1)
            if at is not self._all:
                return value
            plans = table.plans[np.unique(groups, return_index=True)[1]]
            sums = self.programs.variables(plans, -np.inf, np.inf)
            self.programs.require(plans, Linear.of(sums) - value)
            totals = Linear.of(sums[groups])
        return replace(totals, is_convex=value.is_convex, is_concave=value.is_concave)

    def _kinked(self, function: str, parts: list[Program], at: Ints) -> Linear:
        sign, values = -1.0 if function == "min" else 1.0, [self._linear(part, at) for part in parts]
        is_bounded = math.isfinite(self.actions.high - self.actions.low)
        if is_bounded and len(parts) == 2 and set(parts) == {("action",), (0.0,)}:
            return Linear.of(self._parts_of_action()[:, int(sign < 0)], sign)
        values = [values[0], values[0] * -1.0] if function == "abs" else [value * sign for value in values]
        largest = functools.reduce(functools.partial(self._larger, self.table.plans[at]), values)
        return replace(largest, is_convex=all(value.is_convex for value in values), is_concave=False) * sign

    def _larger(self, plans: Ints, first: Linear, second: Linear) -> Linear:
        """``max(a, b)`` is their mean, plus half of both parts of their difference."""
        half, parts = (first - second) * 0.5, self.programs.variables(plans[:, None], 0.0, np.full(2, np.inf))
        self.programs.require(plans, half - Linear.of(parts, [1.0, -1.0]))
        return (first + second) * 0.5 + Linear.of(parts)

    def _parts_of_action(self) -> Ints:
        if self.parts is None:
            plans, limits = self.table.plans, np.maximum([self.actions.high, -self.actions.low], 0)
            self.parts = self.programs.variables(plans[:, None], 0.0, limits)
            self.programs.require(plans, self.action.value - Linear.of(self.parts, [1.0, -1.0]))
            if self.is_exclusive:
                is_positive = self.programs.variables(plans, 0.0, 1.0, is_whole=True)
                allowed = Linear.of(is_positive, limits[0]), Linear.of(is_positive, -limits[1], limits[1])
                for part, most in zip(self.parts.T, allowed, strict=True):
                    self.programs.require(plans, Linear.of(part) - most, is_equality=False)
        return self.parts

    def _squared(self, value: Linear) -> Linear:
        """A square is only ever added to the cost, where its variable stands for the square of itself."""
        root = self.programs.variables(self.table.plans, -np.inf, np.inf, is_squared=True)
        self.programs.require(self.table.plans, value - Linear.of(root))
        return replace(Linear.of(root, constant=0 * value.constant), is_convex=value.is_affine, is_concave=False)
