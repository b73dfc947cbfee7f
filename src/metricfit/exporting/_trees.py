"""Trees as one ONNX node. Searches of sorted values are trees too, since ONNX has no other."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.exporting._tensor import Traced, example_of, mirrors, node, take
from metricfit.model._trees import Trees


def tree_sums(trees: Trees, X: Traced, gaps_join_sets: bool = False) -> Traced:
    """As ``Trees.sums``, rounded to float32. With ``gaps_join_sets``, ``gaps_go_left`` also holds at a set.

    Each split is a chain of cuts, followed by its leaves. A row at or below a cut leaves the chain for that cut's side,
    and one that passes them all goes right.
    """
    if not len(trees.sizes):
        return node("Constant", np.zeros((1, trees.n_scores)))
    owners, thresholds, sides = _cuts(trees)
    children, is_set = trees.children.astype(np.int64), trees.set_sizes > 0
    n_cuts, is_leaf = np.bincount(owners), children < 0
    lengths = n_cuts + is_leaf.sum(axis=1)
    firsts, splits = np.cumsum(lengths) - lengths, np.arange(len(lengths))[:, None]
    own_leaves = (firsts + n_cuts - 1)[:, None] + np.cumsum(is_leaf, axis=1)
    ends = np.where(is_leaf, own_leaves, firsts[splits + children * ~is_leaf])
    steps = np.arange(len(owners)) - (np.cumsum(n_cuts) - n_cuts)[owners]
    cuts, leaves = firsts[owners] + steps, ends[is_leaf]
    tree_of = np.repeat(np.arange(len(trees.sizes)), trees.sizes).repeat(lengths)
    roots = np.searchsorted(tree_of, tree_of)

    def at_cuts(values: Any) -> Any:
        spread = np.zeros(len(tree_of), np.result_type(values, np.int8))
        spread[cuts] = values
        return spread

    values = trees.leaves[~children[is_leaf]]
    width = values.shape[1]
    rows, places = np.nonzero((values != 0) | (np.arange(width) == 0))
    takes_gaps = (trees.gaps_go_left & (gaps_join_sets | ~is_set))[owners] & (sides == 0)
    numbers = {"nodes_values_as_tensor": at_cuts(thresholds), "target_weights_as_tensor": values[rows, places]}
    if X.dtype == np.float32:  # smaller nodes, of which more stay in the cache
        numbers = {"nodes_values": _rounded_down(at_cuts(thresholds)), "target_weights": values[rows, places]}
    return node(
        "TreeEnsembleRegressor",
        np.zeros((len(X), trees.n_scores), np.float32),
        X,
        n_targets=trees.n_scores,
        nodes_treeids=tree_of,
        nodes_nodeids=np.arange(len(tree_of)) - roots,
        nodes_modes=np.where(at_cuts(1), b"BRANCH_LEQ", b"LEAF"),
        nodes_featureids=at_cuts(trees.feature[owners]),
        nodes_missing_value_tracks_true=at_cuts(takes_gaps),
        nodes_truenodeids=at_cuts(ends[owners, sides] - roots[cuts]),
        nodes_falsenodeids=at_cuts(np.where(steps + 1 < n_cuts[owners], cuts + 1, ends[owners, 1]) - roots[cuts]),
        target_treeids=tree_of[leaves[rows]],
        target_nodeids=(leaves - roots[leaves])[rows],
        target_ids=(tree_of[leaves[rows]] * width + places) % trees.n_scores,
        **numbers,
    ).astype(np.float64)


def _rounded_down(exact: Floats) -> Floats:
    """A float32 compares with these as it does with the exact thresholds."""
    nearest = exact.clip(-3e38, 3e38).astype(np.float32)
    return np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def _cuts(trees: Trees) -> tuple[Ints, Floats, Ints]:
    """Return each cut's split, threshold and side. A set has a cut before and after each run of its categories."""
    words = np.flatnonzero(trees.sets)
    rows, bits = np.nonzero(trees.sets[words, None] >> np.arange(32, dtype=np.uint32) & 1)
    set_ends = np.cumsum(trees.set_sizes)
    owners = np.searchsorted(set_ends, words[rows], "right")
    codes = 32 * (words[rows] - (set_ends - trees.set_sizes)[owners]) + bits
    is_apart = np.diff(codes + (owners << 32), prepend=-2, append=-2) != 1
    starts, stops = is_apart[:-1], is_apart[1:]
    plain = np.setdiff1d(np.arange(len(set_ends)), owners)
    # A code is the whole part of a value.
    before = np.where(codes[starts] > 0, np.nextafter(codes[starts], -np.inf), -1)
    own = np.where(trees.set_sizes[plain] > 0, -np.inf, trees.threshold[plain])
    thresholds = np.concatenate([own, before, np.nextafter(codes[stops] + 1, -np.inf)])
    sides = np.repeat([0, 1, 0], [len(plain), len(before), len(before)])
    owners = np.concatenate([plain, owners[starts], owners[stops]])
    order = np.lexsort((thresholds, owners))
    return owners[order], thresholds[order], sides[order]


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
    sums = tree_sums(trees, X)
    return sums.inputs[0].astype(np.int64)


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
