"""The model of a label that never occurs in training, or always does."""

from typing import Any, Self

import numpy as np

from metricfit._checks import Array, Floats
from metricfit.decisions._joint import LabelScores
from metricfit.estimators._joint import SURE
from metricfit.estimators._stored import Stored
from metricfit.storage._records import check_arrays


class ConstantLabel(Stored):
    """It always answers ``classes[answer]``. ``weight`` is that of the rows which it stands for."""

    exact_ = True

    def __init__(self, classes: Array, answer: int, weight: float) -> None:
        self.classes = classes
        self.answer = answer
        self.weight = weight

    @property
    def classes_(self) -> Array:
        return self.classes

    def fit(self, *_: Any) -> Self:
        return self

    def retune(self, *_: Any, **__: Any) -> Self:
        return self

    def decision_function(self, X: Any, *_: Any) -> Floats:
        return np.full(X.shape[0] if hasattr(X, "shape") else len(X), SURE if self.answer else -SURE)

    def predict(self, X: Any, *_: Any) -> Array:
        return self.classes[(self.decision_function(X) > 0).astype(np.intp)]

    def predict_proba(self, X: Any) -> Floats:
        return np.eye(2)[(self.decision_function(X) > 0).astype(np.intp)]

    def _held_out_scores(self) -> LabelScores:
        return LabelScores(self.decision_function([0]), np.array([self.answer == 1]), np.array([self.weight]))

    def _check_restored(self) -> None:
        check_arrays(sound=self.classes.shape == (2,) and self.answer in (0, 1) and self.weight >= 0)

    def __sklearn_is_fitted__(self) -> bool:
        return True
