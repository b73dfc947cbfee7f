"""A command-line model whose costs depend on columns of the table."""

from typing import Any, Self

import pandas as pd
from sklearn.pipeline import Pipeline

from metricfit._checks import Array, Floats
from metricfit.tables._cost_columns import CostColumns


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
