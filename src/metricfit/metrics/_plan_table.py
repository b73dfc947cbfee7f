"""The rows of some plans, and the value of a plan's formula on them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from metricfit._caller import in_terms
from metricfit._checks import Array, Floats, Ints, check_finite, listing
from metricfit.metrics._actions import Actions
from metricfit.metrics._cost_formula import OutsideColumn, Program, evaluate_cost, operands
from metricfit.metrics._labels import joint_codes
from metricfit.metrics._plan_formula import Across, HasLabel
from metricfit.metrics._planning import Planning, label_codes


@dataclass(frozen=True)
class PlanTable:
    """Rows sorted by plan, and in order within each. ``rows`` are their positions in the user's ``frame``.

    ``plans`` numbers the plans from 0. ``numbers`` are the columns that formulas compute with, and ``labels`` are codes
    of the other columns.
    """

    planning: Planning
    frame: pd.DataFrame
    rows: Ints
    plans: Ints
    numbers: dict[str, Floats]
    labels: dict[str, Ints]

    @classmethod
    def of(cls, planning: Planning, context: Any, n_rows: int) -> Self:
        frame = _as_frame(planning.columns, context, n_rows)
        plans, keys = planning.plan_codes(frame, n_rows), []
        if planning.order is not None:
            keys = [_ranks(frame[planning.order])]
        rows = np.lexsort([*keys, plans])
        numbers = {name: check_finite(frame[name], name)[rows] for name in planning.numbers}
        groupings = {step.by for step in planning.steps if isinstance(step, Across) and step.by}
        labels = {name: label_codes(frame[name])[rows] for name in groupings}
        table = cls(planning, frame, rows, plans[rows], numbers, labels)
        for ranks in keys:
            table._refuse_ties(ranks[rows])
        return table

    def _refuse_ties(self, ranks: Ints) -> None:
        for previous in map(self.previous, self.planning.sequences):
            for row in np.flatnonzero((previous >= 0) & (ranks[previous] == ranks))[:1]:
                name = self.planning.order
                raise ValueError(
                    f"{self.place(self.plans[row])}two rows have the same {name!r}, so their order is not known. Name "
                    f"each plan with {in_terms(python='together', command='--together')}, or write by=... in cumsum "
                    "and diff."
                )

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def starts(self) -> Ints:
        """Each plan's first row, and then the number of rows."""
        return np.append(0, np.cumsum(np.bincount(self.plans)))

    @property
    def n_plans(self) -> int:
        return len(self.starts) - 1

    @property
    def plan_of_row(self) -> Ints:
        """Each row's plan, in the user's order."""
        return self.plans[np.argsort(self.rows)]

    def places_of(self, plans: Ints) -> Ints:
        """Return the places of all rows of these plans."""
        sizes = self.starts[plans + 1] - self.starts[plans]
        return np.repeat(self.starts[plans] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())

    def of_plans(self, plans: Ints) -> Self:
        places, sizes = self.places_of(plans), self.starts[plans + 1] - self.starts[plans]
        return replace(
            self,
            rows=self.rows[places],
            plans=np.repeat(np.arange(len(plans)), sizes),
            numbers={name: column[places] for name, column in self.numbers.items()},
            labels={name: column[places] for name, column in self.labels.items()},
        )

    def holding(self, rows: Ints) -> Self:
        """Return the whole plans that hold these rows of the frame."""
        return self.of_plans(np.unique(self.plans[np.isin(self.rows, rows)]))

    def names(self) -> list[str]:
        """Return what messages and reports call each plan."""
        firsts = self.frame.iloc[self.rows[self.starts[:-1]]]
        if not self.planning.together:
            return [""] if self.planning.ties_rows else [f"{firsts.index.name or 'row'} {at}" for at in firsts.index]
        parts = [name + "=" + firsts[name].astype(str) for name in self.planning.together]
        return list(map(", ".join, zip(*parts, strict=True)))

    def place(self, plan: int) -> str:
        """Return the start of a message about a plan."""
        (name,) = self.of_plans(np.array([plan])).names()
        return f"{name}: " if name else "In this plan, "

    def groups(self, by: str | None) -> Ints:
        return self.plans if by is None else joint_codes(self.plans, self.labels[by])

    def previous(self, by: str | None) -> Ints:
        """Return the row before each in its group, or -1."""
        groups, previous = self.groups(by), np.full(len(self), -1)
        order = np.argsort(groups, kind="stable")
        previous[order[1:]] = np.where(np.diff(groups[order]) == 0, order[:-1], -1)
        return previous

    def values(self, program: Program, action: Floats, actions: Actions) -> Floats:
        """Return a formula's value in each row. It is NaN where it rests on the ``diff`` of a group's first row."""
        step, parts = operands(program)
        if isinstance(step, HasLabel):
            return self._has_label(step, action, actions).astype(np.float64)
        inner = [self.values(part, action, actions) for part in parts]
        if isinstance(step, Across):
            return self._across(step, inner[0])
        names = [OutsideColumn(str(place)) for place in range(len(parts))]
        columns = {name: own for (name,), own in zip(names, inner, strict=True)} if parts else self.numbers
        with np.errstate(all="ignore"):
            values = np.broadcast_to(evaluate_cost((*names, step), None, action, columns), action.shape)
        is_absent = np.isnan(sum(inner, action))
        for row in np.flatnonzero(~np.isfinite(values) & ~is_absent)[:1]:
            raise ValueError(
                f"A formula of the plan is {values[row]} in {self.frame.index.name or 'row'} "
                f"{self.frame.index[self.rows[row]]}; correct its columns."
            )
        return np.where(is_absent, np.nan, values)

    def _across(self, step: Across, values: Floats) -> Floats:
        if step.function == "diff":
            previous = self.previous(step.by)
            return np.where(previous < 0, np.nan, values - values[previous])
        groups, values = self.groups(step.by), np.nan_to_num(values)
        # pandas adds with compensation, so that a million rows lose no digits.
        return pd.Series(values).groupby(groups, sort=False).transform(step.function).to_numpy()

    def _has_label(self, step: HasLabel, action: Floats, actions: Actions) -> Array:
        if step.column is not None:
            return (
                self.frame[step.column].iloc[self.rows].astype(str).str.casefold().to_numpy() == step.label.casefold()
            )
        if step.label not in (texts := list(map(str, actions.labels))):
            known = f"the actions are {listing(actions.labels)}" if texts else "the actions are numbers"
            raise ValueError(f"A constraint names the action {step.label!r}, but {known}.")
        return action == actions.listed[texts.index(step.label)]

    def joint_costs(self, action: Floats, actions: Actions) -> Floats:
        """Return what each row adds to the terms of the formula that tie rows together."""
        terms = (np.nan_to_num(self.values(term, action, actions)) for term in self.planning.joint)
        return sum(terms, np.zeros(len(self)))


def _as_frame(names: list[str], context: Any, n_rows: int) -> pd.DataFrame:
    is_table = isinstance(context, Mapping) or hasattr(context, "columns")
    present = list(getattr(context, "columns", context)) if is_table else []
    if absent := [name for name in names if name not in present]:
        raise ValueError(f"The plan needs the column(s) {listing(absent)}; pass them in context.")
    if isinstance(context, pd.DataFrame) and len(context) == n_rows:
        return context
    return pd.DataFrame({name: np.broadcast_to(context[name], n_rows) for name in names}, pd.RangeIndex(n_rows))


def _ranks(cells: pd.Series) -> Ints:
    if cells.dtype.kind not in "biufmM" and not getattr(cells.dtype, "ordered", False):
        raise ValueError(f"The order of a plan's rows is in {cells.name!r}, which holds text; use numbers or dates.")
    return label_codes(cells, sort=True)
