"""Costs for each row that depend on columns of a table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Floats, listing
from metricfit.metrics import CostMatrix
from metricfit.model.schema._cells import as_table
from metricfit.model.schema._schema import Columns, Reading, Schema
from metricfit.storage._records import check_arrays


@dataclass(frozen=True)
class CostColumns:
    """Each row's table is ``fixed`` plus, for each of ``names``, the row's value times that column's ``factors``.

    With ``own_actions``, the columns that stand for the classes are not on offer: see ``rule_out_classes``.
    """

    fixed: Floats
    names: list[str]
    factors: Floats
    own_actions: bool = False

    def __post_init__(self) -> None:
        shape = self.fixed.shape
        has_actions = len(shape) == 2 and (shape[1] > shape[0] or not self.own_actions)
        check_arrays((self.fixed, shape), (self.factors, (len(self.names), *shape)), sound=has_actions)

    def of(self, table: pd.DataFrame, reading: Reading | None = None) -> Floats:
        """A saved model's ``reading`` knows the units and decimal marks of training."""
        reading = reading or Reading(Schema())
        values = np.array([reading.numbers(table, name, "The costs need") for name in self.names])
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


def row_costs(metric: Any, X: Any, schema: Schema | None = None) -> Floats | None:
    """Return each row's table of costs, if the metric's cells name columns of X. They are read as in training."""
    if not (isinstance(metric, CostMatrix) and metric.columns):
        return None
    if isinstance(X, Columns):
        return metric.row_costs(X.by_name)
    if not isinstance(table := as_table(X), pd.DataFrame):
        raise ValueError(f"The costs name the column(s) {listing(metric.columns)}, so X must be a data frame.")
    reading = Reading(schema or Schema())
    return metric.row_costs({name: reading.numbers(table, name, "The costs need") for name in metric.columns})
