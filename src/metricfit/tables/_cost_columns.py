"""Costs for each row that depend on columns of a table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from metricfit._checks import Floats, place_of
from metricfit.tables._cells import column_of
from metricfit.tables._units import as_quantities


@dataclass(frozen=True)
class CostColumns:
    """Each row's table is ``fixed`` plus, for each of ``names``, the row's value times that column's ``factors``."""

    fixed: Floats
    names: list[str]
    factors: Floats

    def of(self, table: pd.DataFrame) -> Floats:
        columns = []
        for name in self.names:
            cells = column_of(table, name, "The costs need the column")
            columns.append(as_quantities(cells).numbers)
            if (absent := np.isnan(columns[-1])).any():
                raise ValueError(
                    f"The costs need a number in {name!r}, but {place_of(cells.index, absent)} has "
                    f"{str(cells[absent].iloc[0])!r}; fill it in."
                )
        return self.fixed + np.einsum("cn,cja->nja", np.array(columns), self.factors)
