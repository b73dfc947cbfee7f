"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006): how they grow, vote and are stored."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.games._jit import kernel
from metricfit.storage._records import Record, check_arrays, field

# A tree's features, thresholds and right children, as in ``Forest``, and the probabilities of its leaves that are
# mixed.
Tree = tuple[Array, Array, Array, Floats]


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
    def of(cls, trees: Iterable[Tree]) -> Self:
        features, thresholds, rights, mixed = zip(*trees, strict=True)
        n_classes, sizes = mixed[0].shape[1], [len(own) for own in features]
        roots, first_leaves = np.cumsum([0, *sizes[:-1]]), np.cumsum([0, *map(len, mixed[:-1])])
        feature, right = np.concatenate(features), np.concatenate(rights)
        right += np.where(feature >= 0, np.repeat(roots, sizes), np.repeat(first_leaves, sizes) * (right >= n_classes))
        leaves = np.vstack([np.eye(n_classes), *mixed])
        return cls(roots.astype(np.int32), feature, np.concatenate(thresholds), right, leaves)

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


def random_trees(X: Array, codes: Ints, weights: Floats, n_classes: int, seed: int) -> Iterator[Tree]:
    """Yield trees without end. On many rows, larger leaves bound their size."""
    n_rows, n_features = X.shape
    n_tried, least_rows = round(1.5 * math.sqrt(n_features)), 1 + n_rows // 10_000
    columns, random = np.ascontiguousarray(X.T, np.float32), np.random.default_rng(seed)
    while True:
        yield _grow(columns, codes, weights, n_classes, n_tried, least_rows, random)


@kernel
def _grow(
    columns: Array,
    codes: Ints,
    weights: Floats,
    n_classes: int,
    n_tried: int,
    least_rows: int,
    random: np.random.Generator,
) -> Tree:
    """Grow depth first. A node takes the best of one random threshold on each of ``n_tried`` features that vary."""
    n_features, n_rows = columns.shape
    feature, right = np.empty(2 * n_rows, np.int32), np.empty(2 * n_rows, np.int32)
    threshold, mixed = np.zeros(2 * n_rows, np.float32), np.empty((n_rows // 2, n_classes))
    rows, features = np.arange(n_rows), np.arange(n_features)
    totals, left = np.empty(n_classes), np.empty(n_classes)
    n_nodes = n_mixed = 0
    # A node's run of rows, its parent if it is a right child, and how many leading features are known to be constant.
    waiting = [(0, n_rows, -1, 0)]
    while waiting:
        start, end, parent, n_constant = waiting.pop()
        node, own = n_nodes, rows[start:end]
        n_nodes += 1
        if parent >= 0:
            right[parent] = node
        n_present = _count_classes(own, codes, weights, totals)
        feature[node], least_entropy, n_seen = -1, np.inf, n_constant
        while n_present > 1 and len(own) >= 2 * least_rows and n_seen < min(n_features, n_constant + n_tried):
            drawn = n_seen + int(random.random() * (n_features - n_seen))
            tried = features[drawn]
            features[drawn], features[n_seen] = features[n_seen], tried
            low, high = _extremes(columns[tried], own)
            if low == high:
                features[n_seen], features[n_constant] = features[n_constant], tried
                n_constant += 1
            else:
                cut = float(np.float32(low + random.random() * (high - low)))  # as it is stored
                n_left = _count_left(columns[tried], cut, own, codes, weights, left)
                if least_rows <= n_left <= len(own) - least_rows:
                    entropy = _entropy(left, totals)
                    if entropy < least_entropy:
                        feature[node], threshold[node], least_entropy = tried, cut, entropy
            n_seen += 1
        if feature[node] >= 0:
            middle = start + _partition(columns[feature[node]], threshold[node], own)
            waiting.append((middle, end, node, n_constant))
            waiting.append((start, middle, -1, n_constant))
        elif n_present == 1:
            right[node] = codes[own[0]]
        else:
            for label in range(n_classes):
                mixed[n_mixed, label] = totals[label] / totals.sum()
            right[node] = n_classes + n_mixed
            n_mixed += 1
    return feature[:n_nodes].copy(), threshold[:n_nodes].copy(), right[:n_nodes].copy(), mixed[:n_mixed].copy()


@kernel
def _count_classes(rows: Ints, codes: Ints, weights: Floats, totals: Floats) -> int:
    """Set each class's weight, which is positive in every row, and return how many classes are present."""
    totals[:] = 0
    n_present = 0
    for row in rows:
        n_present += totals[codes[row]] == 0
        totals[codes[row]] += weights[row]
    return n_present


@kernel
def _extremes(column: Array, rows: Ints) -> tuple[float, float]:
    low = high = column[rows[0]]
    for row in rows:
        low, high = min(low, column[row]), max(high, column[row])
    return low, high


@kernel
def _count_left(column: Array, cut: float, rows: Ints, codes: Ints, weights: Floats, left: Floats) -> int:
    """Set each class's weight on the left of the cut, and return the number of rows there."""
    left[:] = 0
    n_left = 0
    for row in rows:
        goes_left = column[row] <= cut
        left[codes[row]] += goes_left * weights[row]
        n_left += goes_left
    return n_left


@kernel
def _entropy(left: Floats, totals: Floats) -> float:
    """Return the entropy of the classes on each side of a cut times that side's weight, summed."""
    entropy = on_left = on_right = 0.0
    for label in range(len(totals)):
        entropy -= _x_log_x(left[label]) + _x_log_x(totals[label] - left[label])
        on_left += left[label]
        on_right += totals[label] - left[label]
    return entropy + _x_log_x(on_left) + _x_log_x(on_right)


@kernel
def _x_log_x(x: float) -> float:
    return x * math.log(x) if x > 0 else 0.0


@kernel
def _partition(column: Array, cut: float, rows: Ints) -> int:
    """Move the rows that go left to the front, and return their number."""
    n_left = 0
    for place in range(len(rows)):
        row = rows[place]
        rows[place], rows[n_left] = rows[n_left], row
        n_left += column[row] <= cut
    return n_left
