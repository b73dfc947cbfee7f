"""Trees as one ONNX node. Searches of sorted values are trees too, since ONNX has no other."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.exporting._tensor import Traced, example_of, mirrors, node, take
from metricfit.model._trees import Trees, rounded_down

_AT_MOST, _MEMBER = 0, 6  # ONNX's modes of a split


def tree_sums(trees: Trees, X: Traced) -> Traced:
    """As ``Trees.sums``, in the type of ``X``, where codes are whole numbers and each leaf adds to one score."""
    if not len(trees.sizes):
        return node("Constant", np.zeros((1, trees.n_scores)))
    splits, is_leaf = np.arange(len(trees.children)), trees.children < 0
    ends, width = trees.children + splits[:, None], trees.leaves.shape[1]
    leaves = ~trees.children[is_leaf].astype(np.int64)
    tree_of = np.repeat(np.arange(len(trees.sizes)), trees.sizes)[np.nonzero(is_leaf)[0]]
    scores = (tree_of * width + abs(trees.leaves).argmax(axis=1)[leaves]) % trees.n_scores
    distinct, ends[is_leaf] = np.unique(leaves * trees.n_scores + scores, return_inverse=True)

    owners, codes = _members(trees)
    is_set = np.isin(splits, owners)
    members = np.insert(codes.astype(X.dtype), np.searchsorted(owners, splits[is_set], "right"), np.nan)
    thresholds = np.where(trees.set_sizes > 0, -np.inf, trees.threshold)  # so an empty set takes no row
    return node(
        "TreeEnsemble",
        np.zeros((len(X), trees.n_scores), X.dtype),
        X,
        n_targets=trees.n_scores,
        tree_roots=np.cumsum(trees.sizes) - trees.sizes,
        nodes_modes=np.where(is_set, _MEMBER, _AT_MOST).astype(np.uint8),
        nodes_featureids=trees.feature.astype(np.int64),
        nodes_splits=rounded_down(thresholds, X.dtype),
        nodes_missing_value_tracks_true=1 * trees.gaps_go_left,
        nodes_truenodeids=ends[:, 0],
        nodes_falsenodeids=ends[:, 1],
        nodes_trueleafs=1 * is_leaf[:, 0],
        nodes_falseleafs=1 * is_leaf[:, 1],
        leaf_targetids=distinct % trees.n_scores,
        leaf_weights=trees.leaves.sum(axis=1)[distinct // trees.n_scores].astype(X.dtype),
        **{"membership_values": members} if len(members) else {},
    ).astype(np.float64)


def leaves_reached(trees: Trees, X: Traced) -> Traced:
    """Return the number of each row's leaf in each tree."""
    numbered = replace(trees, n_scores=len(trees.sizes), leaves=np.arange(len(trees.leaves), dtype=float)[:, None])
    return tree_sums(numbered, X).astype(np.int64)


def _members(trees: Trees) -> tuple[Ints, Ints]:
    """Return the split and the code of every category in a set."""
    words = np.flatnonzero(trees.sets)
    rows, bits = np.nonzero(trees.sets[words, None] >> np.arange(32, dtype=np.uint32) & 1)
    set_ends = np.cumsum(trees.set_sizes)
    owners = np.searchsorted(set_ends, words[rows], "right")
    return owners, 32 * (words[rows] - (set_ends - trees.set_sizes)[owners]) + bits


def _places(edges: Sequence[Floats], X: Traced) -> Traced:
    """Return how many of its own edges each cell is above, plus the number of intervals in the columns before it."""
    splits: list[list[Any]] = []

    def bisect(column: int, low: int, high: int, offset: int) -> int:
        if low == high:
            return ~(offset + low)
        here, middle = len(splits), (low + high) // 2
        splits.append([column, edges[column][middle]])
        halves = bisect(column, low, middle, offset), bisect(column, middle + 1, high, offset)
        splits[here] += [child - here * (child > 0) for child in halves]
        return here

    sizes = np.array(list(map(len, edges)))
    for column, offset in enumerate(np.cumsum(sizes + 1) - sizes - 1):
        bisect(column, 0, sizes[column], offset)
    table, none = np.array(splits, np.float64), np.zeros(len(splits), np.intp)
    feature, children, leaves = table[:, 0].astype(int), table[:, 2:].astype(int), np.arange(sum(sizes + 1.0))[:, None]
    no_sets = np.empty(0, np.uint32)
    trees = Trees(len(edges), len(edges), sizes, feature, table[:, 1], none > 0, children, none, no_sets, leaves)
    return leaves_reached(trees, X)


@mirrors("searchsorted")
def _searchsorted(edges: Any, values: Traced) -> Traced:
    return _places([np.append(example_of(edges), np.inf)], values.reshape((-1, 1))).reshape(values.shape)


def interpolated(X: Traced, knots: Sequence[Any]) -> Traced:
    """As ``numpy.interp`` of each column, whose knots are a pair of arrays."""
    if not knots:
        return X
    pieces = []
    for at, values in knots:
        slopes = np.divide(np.diff(values), np.diff(at), out=np.zeros(len(at) - 1), where=np.diff(at) > 0)
        pieces.append([np.append(at[0], at), np.append(values[0], values), np.pad(slopes, 1)])
    X = X.astype(np.float64)
    places = _places([np.nextafter(at, -np.inf) for at, _ in knots], X)
    start, value, slope = (take(table, places) for table in np.hstack(pieces))
    return slope * (X - start) + value


@mirrors("interp")
def _interp(values: Traced, at: Floats, results: Floats) -> Traced:
    if values.shape[1:] == (1,):
        return interpolated(values, [(at, results)])
    return interpolated(values.reshape((-1, 1)), [(at, results)]).reshape(values.shape)
