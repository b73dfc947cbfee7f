"""A command-line model whose costs depend on columns of the table."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from metricfit._checks import Array, Floats, listing
from metricfit.estimators.tables._cells import as_numbers, match_name


@dataclass(frozen=True)
class CostColumns:
    """Each row's table is ``fixed`` plus, for each of ``names``, the row's value times that column's ``factors``."""

    fixed: Floats
    names: list[str]
    factors: Floats

    def of(self, table: pd.DataFrame) -> Floats:
        table, columns = table.rename(columns=str), []
        for name in self.names:
            if (found := match_name(name, table.columns)) is None:
                raise ValueError(f"The costs need the column {name!r}; the data has {listing(table.columns)}.")
            columns.append(as_numbers(table[found])[0])
            if np.isnan(columns[-1]).any():
                row = int(np.argmax(np.isnan(columns[-1])))
                raise ValueError(
                    f"The costs need a number in {name!r}, but {table.index.name or 'row'} {table.index[row]} has "
                    f"{str(table[found].iloc[row])!r}; fill it in."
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
