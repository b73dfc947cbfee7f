"""What a member learns on one fold. Scores are one column that rises with the second class, or one for each class."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from metricfit._checks import Array, Floats
from metricfit.boosting._backends import LightGBM
from metricfit.games._jit import kernel
from metricfit.solvers.spaces._design import Matrix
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


@dataclass(frozen=True)
class Forest:
    """Trees whose nodes lie in flat arrays, each left child just after its parent.

    A split sends a row left if its ``feature`` is at most its ``threshold``, and else to the node ``right``. A leaf has
    the feature -1, and its ``right`` is its row in ``leaves``, the distinct sets of class probabilities.
    """

    __module__ = "metricfit.pickled"

    kind: ClassVar[str] = "forest"
    roots: Array
    feature: Array
    threshold: Array
    right: Array
    leaves: Floats

    @classmethod
    def of(cls, trees: list[Any], classes: Array, n_classes: int) -> Self:
        """Flatten scikit-learn's trees, which were grown depth first on rows of the given ``classes``."""
        sizes = np.array([tree.node_count for tree in trees])
        roots = np.cumsum(sizes) - sizes
        right = np.concatenate([tree.children_right for tree in trees])
        is_leaf = right < 0
        right += np.repeat(roots, sizes)
        values = np.zeros((is_leaf.sum(), n_classes))
        values[:, classes] = np.concatenate([tree.value[:, 0] for tree in trees])[is_leaf]
        is_mixed = values.max(axis=1) < 1
        right[is_leaf] = np.where(is_mixed, n_classes + np.cumsum(is_mixed) - 1, values.argmax(axis=1))
        feature = np.where(is_leaf, -1, np.concatenate([tree.feature for tree in trees]))
        threshold = np.concatenate([tree.threshold for tree in trees]).astype(np.float32)
        leaves = np.vstack([np.eye(n_classes), values[is_mixed]])
        return cls(roots.astype(np.int32), feature.astype(np.int32), threshold, right.astype(np.int32), leaves)

    def scores(self, X: Array, n_threads: int) -> Floats:
        """Return log-probabilities, to which every class gets half of one more tree's vote."""
        votes = _votes(
            np.require(X, np.float32, ["C", "W"]), self.roots, self.feature, self.threshold, self.right, self.leaves
        )
        logs = np.log(votes + 0.5)
        return logs[:, 1:] - logs[:, :1] if logs.shape[1] == 2 else logs

    def to_record(self) -> Record:
        nodes = {"feature": self.feature, "threshold": self.threshold, "right": self.right}
        return nodes | {"roots": self.roots, "leaves": self.leaves}

    @classmethod
    def from_record(cls, record: Record, n_inputs: int, n_outputs: int) -> Self:
        """The kernel trusts its indices, so every path must lead forwards to a leaf."""
        arrays = [field(record, name, Array) for name in ("roots", "feature", "threshold", "right", "leaves")]
        roots, feature, threshold, right, leaves = arrays
        check_arrays((leaves, (len(leaves), max(2, n_outputs))), sound=feature.shape == threshold.shape == right.shape)
        check_arrays(sound=roots.dtype == feature.dtype == right.dtype == np.int32 and threshold.dtype == np.float32)
        check_arrays(sound=roots.ndim == right.ndim == 1 and 0 <= roots.min() <= roots.max() < len(right))
        leads_on = (np.arange(len(right)) < right) & (right < len(right)) & (feature < n_inputs)
        is_sound = np.where(feature < 0, (right >= 0) & (right < len(leaves)), leads_on)
        check_arrays(sound=bool(is_sound.all() and leaves.min() >= 0))
        return cls(*arrays)


@kernel
def _votes(X: Array, roots: Array, feature: Array, threshold: Array, right: Array, leaves: Floats) -> Floats:
    votes = np.zeros((len(X), leaves.shape[1]))
    for root in roots:
        for row in range(len(X)):
            node = root
            while feature[node] >= 0:
                node = node + 1 if X[row, feature[node]] <= threshold[node] else right[node]
            for label in range(leaves.shape[1]):
                votes[row, label] += leaves[right[node], label]
    return votes


Model = Trees | Layers | Forest
