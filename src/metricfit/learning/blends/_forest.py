"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006)."""

import math
from collections.abc import Callable

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.games._jit import kernel
from metricfit.model._scorers import Forest
from metricfit.model._trees import Trees


def random_forest(
    X: Array, codes: Ints, weights: Floats, n_classes: int, n_trees: int, seed: int, check_time: Callable[[], None]
) -> Forest:
    """On many rows, larger leaves bound the trees' size."""
    n_rows, n_features = X.shape
    n_tried, least_rows = round(1.5 * math.sqrt(n_features)), 1 + n_rows // 4000
    columns, random = np.ascontiguousarray(X.T, np.float32), np.random.default_rng(seed)
    # Most leaves have the same probabilities as others, so each distinct row is numbered once.
    numbers: dict[bytes, int] = {}
    trees = []
    for _ in range(n_trees):
        check_time()
        feature, threshold, children, leaves = _grow(columns, codes, weights, n_classes, n_tried, least_rows, random)
        distinct, places = np.unique(leaves.view(f"V{leaves.strides[0]}").ravel(), return_inverse=True)
        own = np.array([numbers.setdefault(leaf, len(numbers)) for leaf in distinct.tolist()])
        children[children < 0] = ~own[places[~children[children < 0]]]
        trees.append((feature, threshold, children))
    sizes = np.array([len(tree[0]) for tree in trees])
    feature, threshold, children = map(np.concatenate, zip(*trees, strict=True))
    no_gaps, no_sets = np.zeros(len(feature), bool), (np.zeros_like(feature), np.empty(0, np.uint32))
    leaves = np.frombuffer(b"".join(numbers)).reshape(-1, n_classes)
    return Forest(
        Trees(n_features, n_classes, sizes, feature, threshold, no_gaps, children, *no_sets, leaves).compact()
    )


@kernel
def _grow(
    columns: Array,
    codes: Ints,
    weights: Floats,
    n_classes: int,
    n_tried: int,
    least_rows: int,
    random: np.random.Generator,
) -> tuple[Array, Array, Array, Floats]:
    """Grow depth first, and return the features, thresholds, children and leaves that ``Trees`` takes.

    A node takes the best of one random threshold on each of ``n_tried`` features that vary.
    """
    n_features, n_rows = columns.shape
    feature, threshold = np.zeros(n_rows, np.int32), np.zeros(n_rows, np.float32)
    children, leaves = np.full((n_rows, 2), -1, np.int32), np.empty((1 + n_rows // least_rows, n_classes))
    rows, features = np.arange(n_rows), np.arange(n_features)
    totals, left = np.empty(n_classes), np.empty(n_classes)
    n_splits = n_leaves = 0
    # A node's run of rows, its parent, its side of that, and how many leading features are known to be constant.
    waiting = [(0, n_rows, 0, 0, 0)]
    while waiting:
        start, end, parent, side, n_constant = waiting.pop()
        own = rows[start:end]
        n_present = _count_classes(own, codes, weights, totals)
        least_entropy, n_seen = np.inf, n_constant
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
                        feature[n_splits], threshold[n_splits], least_entropy = tried, cut, entropy
            n_seen += 1
        if least_entropy < np.inf:
            children[parent, side] = n_splits - parent
            middle = start + _partition(columns[feature[n_splits]], threshold[n_splits], own)
            waiting.append((middle, end, n_splits, 1, n_constant))
            waiting.append((start, middle, n_splits, 0, n_constant))
            n_splits += 1
        else:
            children[parent, side], total = ~n_leaves, totals.sum()
            for label in range(n_classes):
                leaves[n_leaves, label] = totals[label] / total
            n_leaves += 1
    n_splits = max(n_splits, 1)  # a lone leaf is both children of one split
    return feature[:n_splits].copy(), threshold[:n_splits].copy(), children[:n_splits].copy(), leaves[:n_leaves]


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
