"""A command-line model whose costs depend on columns of the table."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from metricfit._checks import Array, Floats, place_of
from metricfit.estimators.tables._cells import column_of
from metricfit.estimators.tables._units import as_quantities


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


class PricedPipeline(Pipeline):
    """An encoder and a classifier, which is given each row's costs."""

    def __init__(self, steps: Any, *, columns: CostColumns) -> None:
        super().__init__(steps)
        self.columns = columns

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        self[1].fit(self[0].fit_transform(X), y, costs=self.columns.of(X))
        return self

    def predict(self, X: pd.DataFrame) -> Array:
        return self[1].predict(self[0].transform(X), costs=self.columns.of(X))

    def score(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> float:
        return self[1].score(self[0].transform(X), y, sample_weight, costs=self.columns.of(X))


def row_costs(model: Any, table: pd.DataFrame) -> Floats | None:
    return model.columns.of(table) if isinstance(model, PricedPipeline) else None
