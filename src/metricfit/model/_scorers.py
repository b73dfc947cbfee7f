"""What a member learns on one fold. Scores are one column that rises with the second class, or one for each class."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from metricfit._checks import Array, Floats, Matrix
from metricfit.learning.trees._backends import LightGBM
from metricfit.model._forest import Forest
from metricfit.storage._records import Record, check_arrays, field


@dataclass(frozen=True)
class Trees:
    """Boosted trees. ``coef`` and ``intercept`` add their starting score, or spread one score over ordered classes."""

    __module__ = "metricfit.pickled"

    kind: ClassVar[str] = "trees"
    booster: LightGBM
    coef: Floats
    intercept: Floats

    def scores(self, X: Matrix, n_threads: int) -> Floats:
        return self.booster.scores(X, n_threads=n_threads) @ self.coef.T + self.intercept

    def to_record(self) -> Record:
        return {"booster": self.booster.saved(self.booster.n_rounds()), "coef": self.coef, "intercept": self.intercept}

    @classmethod
    def from_record(cls, record: Record, n_inputs: int, n_outputs: int) -> Self:
        booster = LightGBM(field(record, "booster", Array))
        n_features, n_scores = booster.shape()
        check_arrays(
            (record["coef"], (n_outputs, n_scores)), (record["intercept"], (n_outputs,)), sound=n_features == n_inputs
        )
        return cls(booster, record["coef"], record["intercept"])


@dataclass(frozen=True)
class Layers:
    """A network with ReLU between its layers. With one layer, it is a linear model."""

    __module__ = "metricfit.pickled"

    kind: ClassVar[str] = "layers"
    coefs: list[Floats]
    intercepts: list[Floats]

    def scores(self, X: Matrix, n_threads: int) -> Floats:
        values = X @ self.coefs[0] + self.intercepts[0]
        for coef, intercept in zip(self.coefs[1:], self.intercepts[1:], strict=True):
            values = np.maximum(values, 0) @ coef + intercept
        return values

    def to_record(self) -> Record:
        return {"coefs": self.coefs, "intercepts": self.intercepts}

    @classmethod
    def from_record(cls, record: Record, n_inputs: int, n_outputs: int) -> Self:
        coefs, intercepts = field(record, "coefs", list[Array]), field(record, "intercepts", list[Array])
        widths = [n_inputs, *(len(intercept) for intercept in intercepts[:-1]), n_outputs]
        check_arrays(sound=len(coefs) == len(intercepts) > 0)
        for coef, intercept, n_in, n_out in zip(coefs, intercepts, widths, widths[1:], strict=False):
            check_arrays((coef, (n_in, n_out)), (intercept, (n_out,)))
        return cls(coefs, intercepts)


Model = Trees | Layers | Forest
