"""What the jobs of tables do for rows that share constraints."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from metricfit._caller import note
from metricfit._checks import Floats
from metricfit.games.outcome._rows import Rows
from metricfit.metrics._decision_cost import DecisionCost
from metricfit.metrics._plan_table import PlanTable
from metricfit.plans._forecasts import hindsight_curves
from metricfit.plans._plan import Planned
from metricfit.report._cases import Cases
from metricfit.report._goal import Answers
from metricfit.report._judges import OutcomeJudge
from metricfit.report._results import TextTable


@dataclass(frozen=True)
class PlanJudge(OutcomeJudge):
    """The cases' ``items`` are their places in the ``frame``, which has the columns of the plans and of the cost."""

    frame: pd.DataFrame = field(kw_only=True)

    baseline = "plan without a forecast"

    def table_of(self, cases: Cases) -> PlanTable:
        cost: Any = self.goal.metric
        return PlanTable.of(cost.planning, self.frame.iloc[cases.items], len(cases))

    def row_values(self, answers: Answers) -> tuple[Floats, Floats]:
        cost: Any = self.goal.metric
        return cost.realised(self.cases.y, answers.actions, self.frame.iloc[self.cases.items]), self.cases.counted

    def details(self, answers: Answers) -> dict[str, float]:
        rows_of_plan = len(self.cases) / self.table_of(self.cases).n_plans
        return {"per plan": self.value(answers) * rows_of_plan} if self.goal.is_money and rows_of_plan > 1 else {}

    def hindsight(self) -> Floats:
        """Return the best actions once the outcomes are known, or NaN in a plan that has none."""
        cost: Any = self.goal.metric
        rows = Rows.of(cost.of_rows(), self.cases.y, self.cases.context(cost.columns))
        return Planned.solve(hindsight_curves(rows), self.table_of(self.cases), cost.sign).numbers

    def beside_hindsight(self, value: float) -> str:
        return f"With hindsight, the {self.goal.name} would have been {self.goal.shown(value)}."


def with_plans(cases: Cases, cost: DecisionCost, frame: pd.DataFrame) -> Cases:
    """Keep each plan whole: it gets one group and one time. Groups that share a plan become one."""
    cases = replace(cases, items=np.arange(len(cases)))
    if not cost.planning.together:
        return cases
    groups = plans = cost.planning.plan_codes(frame, len(cases))
    if cases.groups is not None:
        links = sparse.csr_array((np.ones(len(plans)), (plans, cases.groups)))
        groups = connected_components(links @ links.T)[1][plans]
    times = None if cases.times is None else pd.Series(cases.times).groupby(plans).transform("min").to_numpy()
    return replace(cases, groups=groups, times=times, copies=None)


def binding(constraints: pd.DataFrame) -> list[dict[str, Any]]:
    """Sum up ``Plan.constraints`` over the feasible plans."""
    by_text = constraints.dropna(subset="slack").groupby("constraint", sort=False)
    return (
        by_text[["binds", "price"]].mean().rename(columns={"binds": "binding_share"}).reset_index().to_dict("records")
    )


def binding_table(constraints: Sequence[dict[str, Any]], footnote: str = "") -> list[TextTable]:
    rows = [[one["constraint"], f"{one['binding_share']:.0%} of plans", f"{one['price']:.4g}"] for one in constraints]
    return [TextTable(["constraint", "binds in", "one more unit is worth, per plan"], rows, footnote)] if rows else []


def note_binding(constraints: pd.DataFrame, is_money: bool = True) -> None:
    has_several = constraints["plan"].nunique() > 1
    for one in binding(constraints):
        where = f" in {one['binding_share']:.0%} of the plans" * has_several
        worth = f"; one more unit would be worth {one['price']:.4g}{' per plan' * has_several}" * is_money
        note(f"`{one['constraint']}` " + (f"binds{where}{worth}." if one["binding_share"] else "does not bind."))
