"""A command-line model that has a threshold for each group."""

from typing import Any

import pandas as pd
from sklearn.pipeline import Pipeline

from metricfit._checks import Array, Floats
from metricfit.model.schema._labels import group_labels


class GroupedPipeline(Pipeline):
    """An encoder and a fitted classifier, which is told each row's group from the columns that training named."""

    __module__ = "metricfit.pickled"

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return super().__getitem__(index)
        part = Pipeline(self.steps)[index]
        return GroupedPipeline(part.steps) if len(part) == len(self) else part

    @property
    def sensitive(self) -> list[str]:
        return list(self[1].groups_.index.names)

    def groups_of(self, X: pd.DataFrame) -> pd.DataFrame:
        return group_labels(X, self.sensitive, self[1].groups_.index.tolist())

    def decision_function(self, X: pd.DataFrame) -> Floats:
        return self[1].decision_function(self[0].transform(X), sensitive_features=self.groups_of(X))

    def predict(self, X: pd.DataFrame) -> Array:
        return self[1].predict(self[0].transform(X), sensitive_features=self.groups_of(X))

    def score(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> float:
        return self[1].score(self[0].transform(X), y, sample_weight, sensitive_features=self.groups_of(X))
