"""Cost files: a row for each true class, a column for each action, and labels along the top and the left.

A cell is a number, or a sum of terms such as ``2 + 0.05*amount`` that name columns of the data.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Floats, listing
from metricfit.metrics import CostMatrix
from metricfit.metrics._labels import locate
from metricfit.tables._cells import as_target, match_name
from metricfit.tables._cost_columns import CostColumns
from metricfit.tables._read import ReadOptions, read_table
from metricfit.tables._units import CURRENCY, split_units

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def _terms(cell: str, columns: Sequence[str]) -> dict[str | None, float] | None:
    """Return the factor of each column in a cell, and of None for its constant; None if it is no such sum."""
    terms: dict[str | None, float] = {}
    whole = match_name(cell.strip(), columns)
    for part in [whole] if whole else re.split(r"(?<!\d[eE])(?=[-+])", cell.strip()):
        factor, names = -1.0 if part.startswith("-") else 1.0, []
        for word in (word.strip() for word in part.removeprefix("-").removeprefix("+").split("*") if part):
            if re.fullmatch(_NUMBER, word):
                factor *= float(word)
            else:
                names.append(match_name(word, columns))
        if None in names or len(names) > 1:
            return None
        if part:
            key = names[0] if names else None
            terms[key] = terms.get(key, 0.0) + factor
    return terms or None


def read_costs(
    path: str, classes: Sequence[Any], decimal: str | None = None, table: pd.DataFrame | None = None
) -> tuple[CostMatrix, CostColumns | None]:
    """Read a cost file for the given sorted classes. A bare grid takes the classes in that order.

    If cells name columns of ``table``, the matrix holds the mean costs, and the second result gives each row's.
    """
    cells = read_table(path, ReadOptions(header=False, decimal=decimal))
    # A first row or column of one cell only says what the labels are, as "predicted" and "actual" do.
    filled = cells.map(lambda cell: str(cell).strip() != "")
    down, across = filled.sum(axis=1), filled.sum(axis=0)
    cells = cells.loc[down > (down.index == down.index[0]), across > (across.index == across.index[0])]
    if min(cells.shape) < 2:
        raise ValueError(f"{path} is no table of costs; it needs a row for each class, and a column for each action.")
    numbers, units, _ = (
        np.column_stack(part) for part in zip(*(split_units(cells[name]) for name in cells), strict=True)
    )
    # Money may carry its sign, but letters after a number, as in 2amount, are a mistake.
    is_money = np.reshape([bool(re.fullmatch(f"|{CURRENCY}", unit)) for unit in units.flat], units.shape)
    numbers = np.where(is_money, numbers, np.nan)
    labelled = int(np.isnan(numbers[0, 0]))
    if len(signs := set(units[labelled:, labelled:][is_money[labelled:, labelled:]]) - {""}) > 1:
        raise ValueError(f"{path} mixes the currencies {listing(sorted(signs))}; write every cost in one.")
    grids: dict[str | None, Floats] = {None: np.nan_to_num(numbers[labelled:, labelled:])}
    for row, column in np.argwhere(np.isnan(numbers[labelled:, labelled:])):
        cell = cells.iloc[row + labelled, column + labelled]
        if (terms := _terms(str(cell), [] if table is None else list(table.columns))) is None:
            raise ValueError(
                f"{path}, {cells.index.name} {cells.index[row + labelled]}, column {cells.columns[column + labelled]}: "
                f"{cell!r} is not a cost. Write the actions along the top, the true classes down the left, and in "
                "every other cell a number, or a sum such as 2 + 0.05*amount that names columns of the data other "
                "than the target."
            )
        for name, factor in terms.items():
            grids.setdefault(name, np.zeros_like(grids[None]))[row, column] = factor
    grid, names = grids.pop(None), [str(name) for name in grids]
    priced = CostColumns(grid, names, np.array(list(grids.values()))) if names else None
    grid = grid if priced is None else priced.of(table).mean(axis=0)
    try:
        if not labelled:
            return CostMatrix(grid).labelled(classes), priced
        n_classes = len(grid)
        labels = as_target(pd.concat([cells.iloc[1:, 0], cells.iloc[0, 1:]]), classes)
        if any(label is None for label in labels):
            raise ValueError("A row or a column has no label.")
        metric = CostMatrix(
            pd.DataFrame(grid, index=pd.Index(labels[:n_classes]), columns=pd.Index(labels[n_classes:]))
        )
        metric.cost_table(classes)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    order = locate(metric.actions(), labels[n_classes:].tolist(), "the header")
    return metric, priced and CostColumns(priced.fixed[:, order], names, priced.factors[:, :, order])
