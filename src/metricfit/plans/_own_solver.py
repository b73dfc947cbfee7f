"""A user's own solver: what it is given, and the check of its answers."""

import numpy as np
import pandas as pd

from metricfit._checks import Floats, Ints
from metricfit.metrics._plan_table import PlanTable
from metricfit.plans._curves import Curves

_MOST_WHOLE, _N_POINTS = 1000, 101


def own_solver_actions(curves: Curves, table: PlanTable) -> Floats:
    solver, open_actions, answers = table.planning.solver, curves.actions, []
    assert solver is not None
    for plan, rows in enumerate(np.split(table.rows, table.starts[1:-1])):
        frame = table.frame.iloc[rows]
        if curves.degree <= 1:
            answer = solver(curves.coefficients(rows)[0], frame)
        else:
            offered = _offered(curves, rows)
            answer = solver(
                pd.DataFrame(curves.table(rows, offered), frame.index, open_actions.as_written(offered)), frame
            )
        if np.shape(answer) != rows.shape:
            raise ValueError(
                f"{table.place(plan)}your solver returned the shape {np.shape(answer)}; it must return an action for "
                f"each of the {len(rows)} rows."
            )
        if isinstance(answer, pd.Series) and frame.index.is_unique and frame.index.isin(answer.index).all():
            answer = answer[frame.index]
        taken = open_actions.as_numbers(answer, "Your solver's answer")
        for action in taken[np.abs(open_actions.nearest(taken) - taken) > 1e-6][:1]:
            raise ValueError(f"{table.place(plan)}your solver returned {action:g}, which is no open action.")
        answers.append(open_actions.nearest(taken))
    return np.concatenate(answers)


def _offered(curves: Curves, rows: Ints) -> Floats:
    """Return the listed actions, or a grid between the bounds. An open side ends well beyond the rows' own actions."""
    actions, own, reach = curves.actions, np.nan_to_num(curves.own[rows], posinf=0, neginf=0), 4 * curves.scales[rows]
    if actions.listed:
        return np.array(actions.listed)
    low, high = np.nan_to_num([actions.low, actions.high], neginf=(own - reach).min(), posinf=(own + reach).max())
    return np.unique(actions.nearest(np.linspace(low, high, _MOST_WHOLE if actions.is_whole else _N_POINTS)))
