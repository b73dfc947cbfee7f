"""Costs for each row that depend on columns of a table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from metricfit._checks import Floats
from metricfit.model.schema._cells import column_of
from metricfit.model.schema._columns import needed_numbers


@dataclass(frozen=True)
class CostColumns:
    """Each row's table is ``fixed`` plus, for each of ``names``, the row's value times that column's ``factors``.

    ``decimal`` is the decimal mark of training. With ``own_actions``, the columns that stand for the classes are not
    on offer: see ``rule_out_classes``.
    """

    __module__ = "metricfit.pickled"

    fixed: Floats
    names: list[str]
    factors: Floats
    decimal: str | None = None
    own_actions: bool = False

    def of(self, table: pd.DataFrame) -> Floats:
        cells = (column_of(table, name, "The costs need the column") for name in self.names)
        values = np.array([needed_numbers(own, "The costs need", self.decimal) for own in cells])
        costs = self.fixed + np.einsum("cn,cja->nja", values, self.factors)
        return rule_out_classes(costs) if self.own_actions else costs


def rule_out_classes(costs: Floats) -> Floats:
    """Make each class, as an action, dearer than every other action, whatever the truth.

    A ``CostMatrix`` starts with an action for each class. A strictly dominated action is never taken, so these costs
    leave only the actions that a cost file names.
    """
    n_classes = costs.shape[-2]
    named = costs[..., n_classes:]
    margin = 1e-3 * np.ptp(named, axis=(-2, -1), keepdims=True)
    dearest = named.max(axis=-1, keepdims=True) + np.where(margin > 0, margin, 1e-3)
    return np.concatenate([dearest.repeat(n_classes, axis=-1), named], axis=-1)
