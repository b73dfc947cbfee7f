"""``Model``: a fitted model of a table, as plain data."""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from metricfit._checks import Floats
from metricfit.model.schema._schema import Schema

SomePolicy = TypeVar("SomePolicy")


class Scorer(Protocol):
    def scores(self, rows: Any, n_threads: int, /) -> Floats:
        """Return a row of scores for each of some ``Columns`` or, if the model has no schema, of a matrix's rows."""


@dataclass(frozen=True)
class Model(Generic[SomePolicy]):
    """The ``schema`` reads a table's cells, the ``scorer`` scores its rows, and the ``policy`` acts on the scores."""

    schema: Schema | None
    scorer: Scorer
    policy: SomePolicy

    def scores(self, rows: Any, n_threads: int = 1) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            scores = self.scorer.scores(rows, n_threads)
        if not np.isfinite(scores).all():
            row = np.argmin(np.isfinite(scores).all(axis=1))
            raise ValueError(f"Row {row} of X has features too large to compute with; scale them down.")
        return scores


class Linear(NamedTuple):
    """``coef`` has a row for each score."""

    coef: Floats
    intercept: Floats

    def scores(self, X: Any, n_threads: int) -> Floats:
        return X @ self.coef.T + self.intercept
