"""The columns that ``--weight``, ``--split-by``, ``--time`` and ``--censored`` name."""

import numpy as np
import pandas as pd

from metricfit._checks import Array, Floats, Ints, naming
from metricfit.model.schema._cells import as_text, refuse_cells
from metricfit.model.schema._inference import date_column
from metricfit.model.schema._numbers import mostly_numbers
from metricfit.model.schema._schema import Reading, Schema
from metricfit.model.schema._spelling import Spelling
from metricfit.report._cases import Cases
from metricfit.tasks._reading import find_column
from metricfit.tasks._task import CommandOptions

# Months, quarters and weeks that start with the year sort as text does.
_PERIOD = r"\d{4}[-/ ]?(?:q[1-4]|w?\d\d)"


def role_columns(table: pd.DataFrame, target: str, options: CommandOptions) -> dict[str, str]:
    """Return the column of each flag that was given."""
    given = {
        "--weight": options.weight,
        "--split-by": options.split_by,
        "--time": options.time,
        "--censored": options.censored,
    }
    columns = {flag: find_column(table, name, options.data, flag) for flag, name in given.items() if name is not None}
    for flag, name in columns.items():
        if name == target:
            raise ValueError(f"{flag} names the target {target!r}; name another column.")
    return columns


def read_cases(table: pd.DataFrame, y: Array, costs: Floats | None, roles: dict[str, str], path: str) -> Cases:
    with naming(path):
        return Cases(
            y,
            weights=_weights(table[roles["--weight"]]) if "--weight" in roles else None,
            costs=costs,
            groups=_groups(table[roles["--split-by"]]) if "--split-by" in roles else None,
            times=_times(table[roles["--time"]]) if "--time" in roles else None,
        )


def _weights(cells: pd.Series) -> Floats:
    weights = Reading(Schema()).numbers(cells.to_frame(), str(cells.name), "--weight needs")
    refuse_cells(cells, weights < 0, "--weight needs a number of 0 or more")
    if not weights.any():
        raise ValueError(f"--weight names {cells.name!r}, which is 0 in every row; name another column.")
    return weights


def _groups(cells: pd.Series) -> Ints:
    texts = as_text(cells)
    refuse_cells(cells, texts == "", "--split-by needs a group")
    return pd.factorize(texts)[0]


def _times(cells: pd.Series) -> Floats:
    if mostly_numbers(cells):
        return Reading(Schema()).numbers(cells.to_frame(), str(cells.name), "--time needs")
    if dates := date_column(cells, Spelling.of(cells)):
        _, days = dates
        refuse_cells(cells, np.isnan(days), "--time needs a date")
        return days
    periods = as_text(cells)
    is_period = pd.Series(periods).str.fullmatch(_PERIOD).to_numpy(bool)
    refuse_cells(cells, ~is_period, "--time needs a date, a number or a period (2024-03)")
    return pd.factorize(periods, sort=True)[0].astype(np.float64)
