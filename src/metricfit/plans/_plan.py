"""``Plan``: the actions of some plans, and what their constraints do to them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from metricfit._checks import Array, Floats
from metricfit.metrics._plan_table import PlanTable
from metricfit.plans._curves import Curves
from metricfit.plans._solve import TOLERANCE, conflict, slacks, solve_plans


@dataclass(frozen=True, eq=False)
class Plan:
    """The actions of some rows that share constraints.

    Attributes
    ----------
    rows : DataFrame
        In the order of ``X``: each row's ``action``, its ``forecast`` of the outcome, and its ``expected_cost``, or
        ``expected_gain`` if greater is better.
    constraints : DataFrame
        For each ``plan`` and ``constraint``: its ``slack``, whether it ``binds``, and its ``price``, which is what
        loosening it by one unit would save. With whole or listed actions, the price is that of fractional ones.
    """

    rows: pd.DataFrame
    constraints: pd.DataFrame


@dataclass(frozen=True)
class Planned:
    """``actions`` are numbers in the order of the ``table``, and NaN in a plan that has none."""

    curves: Curves
    table: PlanTable
    sign: float
    actions: Floats
    prices: Floats

    @classmethod
    def solve(cls, curves: Curves, table: PlanTable, sign: float = -1, with_prices: bool = False) -> Self:
        """``sign`` is 1 if the formula is a gain."""
        solved = solve_plans(curves, table, sign, with_prices)
        return cls(curves, table, sign, solved.actions, solved.prices)

    def feasible(self, remedy: str = "") -> Self:
        if np.isnan(self.actions).any():
            raise ValueError(f"{conflict(self.curves, self.table, self.actions)} {remedy}".strip())
        return self

    @property
    def numbers(self) -> Floats:
        """The actions in the user's order of rows."""
        return self.actions[np.argsort(self.table.rows)]

    @property
    def written(self) -> Array:
        numbers, open_actions = self.numbers, self.curves.actions
        if not (is_missing := np.isnan(numbers)).any():
            return open_actions.as_written(numbers)
        written = open_actions.as_written(open_actions.nearest(np.nan_to_num(numbers)))
        return np.where(is_missing, np.nan if written.dtype.kind in "iuf" else np.array(None), written)

    def constraints(self) -> pd.DataFrame:
        table, texts = self.table, [rule.text for rule in self.table.planning.rules]
        blanks = 0 * self.actions[table.starts[:-1], None]
        slack = np.maximum(slacks(np.nan_to_num(self.actions), self.curves, table), 0) + blanks
        prices = np.where(np.abs(self.prices) > 1e-9, self.prices, 0) + blanks
        columns: dict[str, Any] = {"plan": np.repeat(table.names(), len(texts)), "constraint": texts * table.n_plans}
        binds = (slack <= TOLERANCE) | (np.abs(prices) > 0)
        prices = prices if table.planning.solver is None else prices * np.nan
        return pd.DataFrame(columns | {"slack": slack.ravel(), "binds": binds.ravel(), "price": prices.ravel()})

    def described(self, forecasts: Floats) -> Plan:
        table, known = self.table, self.curves.actions.nearest(np.nan_to_num(self.actions))
        values = table.joint_costs(known, self.curves.actions) - self.sign * self.curves.at(table.rows, known)
        name = "expected_gain" if self.sign > 0 else "expected_cost"
        columns = {
            "action": self.written,
            "forecast": forecasts,
            name: (values + 0 * self.actions)[np.argsort(table.rows)],
        }
        return Plan(pd.DataFrame(columns, table.frame.index), self.constraints())
