"""A command-line model whose costs depend on columns of the table."""

from typing import Any, Self

import pandas as pd
from sklearn.pipeline import Pipeline

from metricfit._checks import Array
from metricfit.model.schema._cost_columns import CostColumns
from metricfit.model.schema._schema import Reading


class PricedPipeline(Pipeline):
    """An encoder and a classifier, which is given each row's costs: those of its columns, or else ``costs``."""

    __module__ = "metricfit.pickled"

    def __init__(self, steps: Any, *, columns: CostColumns) -> None:
        super().__init__(steps)
        self.columns = columns

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return super().__getitem__(index)
        steps = Pipeline(self.steps)[index].steps
        # The costs need the raw columns and the classifier, so a part that lacks either is a plain pipeline.
        return PricedPipeline(steps, columns=self.columns) if len(steps) == len(self) else Pipeline(steps)

    def _costs(self, X: pd.DataFrame, costs: Any) -> Any:
        return self.columns.of(X, Reading(self[0].schema_)) if costs is None else costs

    def fit(self, X: pd.DataFrame, y: Any, sample_weight: Any = None, costs: Any = None) -> Self:
        self[1].fit(self[0].fit_transform(X), y, sample_weight, costs=self._costs(X, costs))
        return self

    def predict(self, X: pd.DataFrame, costs: Any = None) -> Array:
        return self[1].predict(self[0].transform(X), costs=self._costs(X, costs))

    def score(self, X: pd.DataFrame, y: Any, sample_weight: Any = None, costs: Any = None) -> float:
        return self[1].score(self[0].transform(X), y, sample_weight, costs=self._costs(X, costs))
