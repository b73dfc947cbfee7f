"""What ``MetricRegressor`` does for a cost whose rows share constraints."""

from dataclasses import replace
from typing import Any

import pandas as pd

from metricfit._caller import in_terms
from metricfit._checks import Floats, suggestion
from metricfit.estimators._encoder import with_context
from metricfit.estimators._pieces import in_memory
from metricfit.metrics._decision_cost import DecisionCost
from metricfit.model.schema._cells import as_table
from metricfit.model.schema._schema import Columns
from metricfit.plans._forecasts import policy_curves
from metricfit.plans._plan import Planned
from metricfit.plans._table import not_features, read_plans, with_columns


def features_of(X: Any, cost: DecisionCost, context: Any) -> Any:
    """Return the table to learn from."""
    X, item = with_context(X, cost, context), cost.planning.item
    names = list(X.by_name if isinstance(X, Columns) else getattr(X, "columns", ()))
    if item is not None and item not in names:
        hint = suggestion(item, map(str, names))
        raise ValueError(f"item is {item!r}, which is no column of X; pass a data frame that has it.{hint}")
    if item in cost.columns:
        raise ValueError(f"item is {item!r}, which the cost takes as a number; make a copy of that column for it.")
    return X.drop(columns=not_features(cost, X)) if cost.planning and isinstance(X, pd.DataFrame) else X


def planned(
    model: Any, X: Any, context: Any, subject_to: Any, on_infeasible: str, with_prices: bool = False
) -> tuple[Planned, Floats]:
    """Return the solved plans, and each row's forecast. A plan must be whole, so Dask's pieces come into memory."""
    policy, X, context = model._policy, as_table(in_memory(X)), in_memory(context)
    if policy.distribution is None:
        raise ValueError("This model is from an earlier release, which kept no expected costs; fit it again.")
    cost = policy.cost if subject_to is None else policy.cost.planned(subject_to=subject_to)
    planning = cost.planning if cost.planning.needs_solving else replace(cost.planning, together=(), order=None)
    rows = model._priced(X, context, cost)
    table = read_plans(planning, with_columns(X, context, rows.X.shape[0]), model._schema)
    of_distribution = model._scores(rows, with_rules=False)
    curves = policy_curves(policy, model._scores(rows), of_distribution, rows.context)
    solved = Planned.solve(curves, table, cost.sign, with_prices)
    if on_infeasible == "raise":
        solved.feasible(in_terms(python="on_infeasible='missing' leaves such plans blank.", command=""))
    return solved, policy.forecasts(of_distribution)
