"""Cost files: a row for each true class, a column for each action, and labels along the top and the left.

A cell is a number, or a sum of terms such as ``2 + 0.05*amount`` that name columns of the data.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Array, listing, naming
from metricfit.files._read import ReadOptions, read_table
from metricfit.metrics import CostMatrix
from metricfit.metrics._labels import locate
from metricfit.model.schema._cells import match_name, written
from metricfit.model.schema._labels import as_target
from metricfit.model.schema._numbers import CURRENCY, bare_number, is_number, quantity
from metricfit.model.schema._spelling import Spelling

_BEFORE_SIGN = re.compile(r"(?<!\d[eE])(?=[-+])")


def read_costs(
    path: str,
    classes: Sequence[Any],
    options: ReadOptions | None = None,
    columns: Sequence[str] = (),
    gains: bool = False,
) -> CostMatrix:
    """Read a file of costs, or of ``gains``, for the given sorted classes. A bare grid takes them in that order.

    Its cells may name the ``columns`` of the data.
    """
    options = options or ReadOptions()
    cells = _without_captions(read_table(path, ReadOptions(options.encoding, decimal=options.decimal, header=False)))
    if min(cells.shape) < 2:
        raise ValueError(f"{path} is no table of costs; it needs a row for each class, and a column for each action.")
    is_labelled = not is_number(cells.iloc[0, 0])
    with naming(path):
        grid = _costs(cells.iloc[1:, 1:] if is_labelled else cells, columns, -1 if gains else 1)
        truths, actions = _labels(cells, classes) if is_labelled else _bare_labels(grid, classes)
        metric = CostMatrix(pd.DataFrame(grid, pd.Index(truths, object), pd.Index(actions, object)))
        locate(classes, metric.default_classes(0), "the cost matrix's rows")
    return metric


def _without_captions(cells: pd.DataFrame) -> pd.DataFrame:
    """Leave out what is empty, and a first row or column of one cell, such as "predicted" or "actual"."""
    filled = cells.map(lambda cell: written(cell).strip() != "")
    in_row = filled.sum(axis=1)
    in_column = filled.sum(axis=0)
    return cells.loc[in_row > (in_row.index == in_row.index[0]), in_column > (in_column.index == in_column.index[0])]


def _labels(cells: pd.DataFrame, classes: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Return the labels down the left and along the top, spelt as the classes are."""
    truths, actions = (as_target(side, classes).tolist() for side in (cells.iloc[1:, 0], cells.iloc[0, 1:]))
    if None in truths or None in actions:
        raise ValueError("A row or a column has no label.")
    return truths, actions


def _bare_labels(grid: Array, classes: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    numbers = list(map(bare_number, classes))
    if None not in numbers:  # -1 comes before +1, though not as text
        classes = [classes[place] for place in np.argsort(np.array(numbers), kind="stable")]
    actions = CostMatrix(grid).labelled(classes).actions()
    return actions[: len(grid)], actions


def _costs(cells: pd.DataFrame, columns: Sequence[str], sign: int) -> Array:
    """Return each cell times the sign, as ``CostMatrix`` takes it: a number, or a formula of columns."""
    words = cells.stack().droplevel(1).map(lambda cell: re.split(r"[-+*]", cell) if isinstance(cell, str) else "")
    mark = Spelling.of(cells).mark(words.explode().rename("costs")) or "."
    if (
        len(currencies := {quantity(cell, mark).unit for cell in cells.to_numpy().flat if _is_money(cell, mark)} - {""})
        > 1
    ):
        raise ValueError(f"It mixes the currencies {listing(sorted(currencies))}; write every cost in one.")
    grid = np.empty(cells.shape, object)
    for (row, column), cell in np.ndenumerate(cells.to_numpy()):
        if not (terms := _sum_of_terms(cell, mark, columns)):
            raise ValueError(
                f"On {cells.index.name} {cells.index[row]}, column {cells.columns[column]}: {cell!r} is not a cost. "
                "Write the actions along the top, the true classes down the left, and in every other cell a number, "
                "or a sum such as 2 + 0.05*amount that names columns of the data other than the target."
            )
        constant = sum(sign * factor for name, factor in terms if name is None) + 0.0
        named = [f"{sign * factor!r}*`{name}`" for name, factor in terms if name is not None]
        grid[row, column] = " + ".join([repr(constant), *named]) if named else constant
    return grid


def _is_money(cell: Any, mark: str) -> bool:
    """A number may carry a currency, but other letters after it, as in 2amount, are a mistake."""
    number, unit, _ = quantity(cell, mark)
    return not math.isnan(number) and re.fullmatch(f"|{CURRENCY}", unit) is not None


def _sum_of_terms(cell: Any, mark: str, columns: Sequence[str]) -> list[tuple[str | None, float]]:
    """Return each term's column, or None for a constant, and its factor. A cell that is no such sum has none."""
    if _is_money(cell, mark):
        return [(None, quantity(cell, mark).number)]
    if name := match_name(text := written(cell).strip(), columns):
        return [(name, 1.0)]
    terms = []
    for term in filter(None, _BEFORE_SIGN.split(text)):
        words = [word.strip() for word in term.removeprefix("-").removeprefix("+").split("*")]
        factor = math.prod(quantity(word, mark).number for word in words if _is_money(word, mark))
        names = [match_name(word, columns) for word in words if not _is_money(word, mark)]
        if None in names or len(names) > 1:
            return []
        terms.append((names[0] if names else None, -factor if term.startswith("-") else factor))
    return terms
