"""What a member learns on one fold. Each model turns one view of some rows into ``n_outputs`` scores for each."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from metricfit._checks import Array, Floats, Matrix
from metricfit.model._trees import Trees
from metricfit.storage._records import check_arrays


@dataclass(frozen=True)
class BoostedTrees:
    """``coef`` and ``intercept`` add the trees' starting score, or spread one score over ordered classes."""

    kind: ClassVar[str] = "boosted trees"
    trees: Trees
    coef: Floats
    intercept: Floats

    def __post_init__(self) -> None:
        check_arrays((self.coef, (self.n_outputs, self.trees.n_scores)), (self.intercept, (self.n_outputs,)))

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)

    def scores(self, X: Matrix) -> Floats:
        return self.trees.sums(X) @ self.coef.T + self.intercept


@dataclass(frozen=True)
class Forest:
    """Trees whose leaves are the probabilities of the classes."""

    kind: ClassVar[str] = "forest"
    trees: Trees

    def __post_init__(self) -> None:
        leaves = self.trees.leaves
        check_arrays(sound=leaves.shape[1] == self.trees.n_scores > 1 and bool((leaves >= 0).all()))

    @property
    def n_outputs(self) -> int:
        return 1 if self.trees.n_scores == 2 else self.trees.n_scores

    def scores(self, X: Matrix) -> Floats:
        """Return log-odds or log-probabilities, to which every class gets half of one more tree's vote."""
        logs = np.log(self.trees.sums(X) + 0.5)
        return logs[:, 1:] - logs[:, :1] if self.n_outputs == 1 else logs


@dataclass(frozen=True)
class Layers:
    """A network with ReLU between its layers. With one layer, it is a linear model."""

    kind: ClassVar[str] = "layers"
    coefs: list[Floats]
    intercepts: list[Floats]

    def __post_init__(self) -> None:
        widths = [len(self.coefs[0]), *map(len, self.intercepts)]
        for coef, intercept, n_in, n_out in zip(self.coefs, self.intercepts, widths[:-1], widths[1:], strict=True):
            check_arrays((coef, (n_in, n_out)), (intercept, (n_out,)))

    @property
    def n_outputs(self) -> int:
        return len(self.intercepts[-1])

    def scores(self, X: Matrix) -> Floats:
        values = X @ self.coefs[0] + self.intercepts[0]
        for coef, intercept in zip(self.coefs[1:], self.intercepts[1:], strict=True):
            values = np.maximum(values, 0) @ coef + intercept
        return values


@dataclass(frozen=True)
class TreesOnStatistics:
    """After its first ``n_plain`` columns, its view holds the numbers of rows of ``statistics``."""

    kind: ClassVar[str] = "trees on statistics"
    n_plain: int
    statistics: Array
    boosted: BoostedTrees

    def __post_init__(self) -> None:
        check_arrays(sound=self.statistics.ndim == 2 and self.statistics.dtype == np.float32 and self.n_plain > 0)
        check_arrays(sound=self.statistics.size > 0)

    @property
    def n_outputs(self) -> int:
        return self.boosted.n_outputs

    def scores(self, X: Matrix) -> Floats:
        return self.boosted.scores(with_statistics(X, self.n_plain, self.statistics))


def with_statistics(X: Array, n_plain: int, statistics: Array) -> Array:
    found = statistics.take(X[:, n_plain:].astype(np.intp), axis=0, mode="clip")
    return np.hstack([X[:, :n_plain], found.reshape(len(X), -1)])


@dataclass(frozen=True)
class LogLink:
    """A model of the logarithm of a mean's size. It is cut off at ``most``, so that no far row gets a wild forecast."""

    kind: ClassVar[str] = "log link"
    n_outputs: ClassVar[int] = 1
    of_log: BoostedTrees | Layers
    sign: float
    most: float

    def scores(self, X: Matrix) -> Floats:
        return self.sign * np.exp(np.minimum(self.of_log.scores(X), self.most))


MemberModel = BoostedTrees | TreesOnStatistics | Forest | Layers | LogLink
