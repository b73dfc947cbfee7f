"""Costs for each row that depend on columns of a table."""

from typing import Any

import pandas as pd

from metricfit._checks import Floats, listing
from metricfit.metrics import CostMatrix
from metricfit.model.schema._cells import as_table
from metricfit.model.schema._schema import Columns, Reading, Schema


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
