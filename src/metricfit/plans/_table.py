"""Reading the columns that a plan names."""

from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import listing
from metricfit.metrics._decision_cost import DecisionCost
from metricfit.metrics._plan_table import PlanTable
from metricfit.metrics._planning import Planning
from metricfit.model.schema._cells import as_table, as_text, column_of, match_name
from metricfit.model.schema._columns import DateColumn, NumberColumn
from metricfit.model.schema._dates import looks_like_dates
from metricfit.model.schema._numbers import mostly_numbers
from metricfit.model.schema._schema import Columns, Reading, Schema


def with_columns(X: Any, context: Any, n_rows: int) -> pd.DataFrame:
    """Return the named columns of X, if it has any, with those of ``context`` in their place or beside them."""
    X, context = as_table(X.by_name if isinstance(X, Columns) else X), as_table({} if context is None else context)
    if not isinstance(context, pd.DataFrame | dict):
        raise ValueError(f"context is a {type(context).__name__}; pass a data frame, or a dict of columns.")
    own_index = context.index if isinstance(context, pd.DataFrame) and len(context) == n_rows else range(n_rows)
    table = X.copy(deep=False) if isinstance(X, pd.DataFrame) else pd.DataFrame(X if type(X) is dict else {}, own_index)
    for name, cells in context.items():
        if np.shape(cells) not in ((), (n_rows,)):
            raise ValueError(f"context[{name!r}] has shape {np.shape(cells)}; pass a value for each of {n_rows} rows.")
        table[name] = getattr(cells, "array", cells)
    return table


def not_features(cost: DecisionCost, table: pd.DataFrame) -> list[str]:
    """Return the columns that only say what a plan may do, and one whose text names each plan."""
    planning = cost.planning
    found = [match_name(name, table.columns) for name in planning.not_features(cost.columns)]
    if len(planning.together) == 1 and (name := match_name(planning.together[0], table.columns)):
        is_measure = mostly_numbers(table[name]) or looks_like_dates(table[name])
        found += [] if is_measure and table[name].dtype != "category" else [name]
    return list(filter(None, found))


def read_plan_columns(planning: Planning, table: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """Return the table with the columns that solving needs: numbers as training read them, labels in one spelling."""
    if planning.columns and table.columns.empty:
        raise ValueError(f"The plan needs the column(s) {listing(planning.columns)}; pass a data frame, or context.")
    columns: dict[str, Any] = {}
    for name in planning.columns:
        cells = column_of(table, name, "The plan needs the column")
        if name in planning.numbers:
            is_read = cells.dtype.kind in "biuf" and cells.notna().all()
            columns[name] = cells.array if is_read else reading.numbers(table, name, "The plan needs")
        elif cells.dtype.kind != "O" or (name == planning.order and getattr(cells.dtype, "ordered", False)):
            columns[name] = cells.array
        else:
            columns[name] = _in_order(cells, reading.schema) if name == planning.order else _spelt_alike(cells)
    return table.assign(**columns)


def read_plans(planning: Planning, table: pd.DataFrame, schema: Schema | None) -> PlanTable:
    return PlanTable.of(planning, read_plan_columns(planning, table, Reading(schema or Schema())), len(table))


def _spelt_alike(cells: pd.Series) -> Any:
    texts = as_text(cells)
    codes = pd.factorize(texts)[0]
    firsts = cells.to_numpy(object)[np.unique(codes, return_index=True)[1]]
    return np.where(texts == "", np.array(None), firsts[codes])


def _in_order(cells: pd.Series, schema: Schema) -> Any:
    """Return text as the numbers or dates that it spells, if it spells any."""
    name, table = str(cells.name), cells.astype(object).to_frame()
    known = tuple(one for one in schema.columns if one.name == name and isinstance(one, NumberColumn | DateColumn))
    (values,) = (Schema(known, (name,)).read(table) if known else Columns.learn(table, keep=[name])).values
    return values
