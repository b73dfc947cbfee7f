"""A tagger's arguments, checked example by example and laid end to end."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from metricfit._checks import Array, Floats, Ints, check_finite, check_weights, plain
from metricfit.estimators.taggers._features import FeatureSpace, is_named
from metricfit.games._runs import rows_of, starts_of
from metricfit.games.graph._schedule import Graphs, check_edges
from metricfit.metrics._labels import label_array

FeatureSpaces = tuple[FeatureSpace, FeatureSpace | None]


def as_list(values: Any, name: str, what: str, empty: bool = False) -> list[Any]:
    if isinstance(values, str | Mapping | set | pd.DataFrame) or sparse.issparse(values) or not np.iterable(values):
        raise ValueError(f"{name} is a {type(values).__name__}; pass a list with {what}.")
    if not (items := list(values)) and not empty:
        raise ValueError(f"{name} is empty; pass a list with {what}.")
    return items


def _is_pair(example: Any) -> bool:
    """Tell ``(node_features, edge_features)`` from a tuple of two tokens."""
    if not (isinstance(example, tuple) and len(example) == 2):
        return False
    first = example[0]
    if isinstance(first, list | tuple) or getattr(first, "ndim", 0) == 1:
        return len(first) > 0 and (is_named(first[0]) or np.ndim(first[0]) == 1)
    return getattr(first, "ndim", 0) == 2


@dataclass(frozen=True)
class Examples:
    """Node and edge features, with the columns that they span. Sequences have no list of ``edges``.

    A sequence may be empty. It has no graph, so graphs are numbered among the examples that are ``filled``.
    """

    spaces: FeatureSpaces
    nodes: sparse.csr_array
    n_nodes: Ints
    edge_features: sparse.csr_array | None
    edges: list[Ints] | None

    @classmethod
    def read(cls, X: Any, chains: bool, spaces: FeatureSpaces | None = None) -> "Examples":
        """Read ``X`` into the given columns, or learn its own."""
        items = as_list(X, "X", "an entry for each " + ("sequence" if chains else "graph"))
        if chains:
            parts = [(item[0], None, item[1]) if _is_pair(item) else (item, None, None) for item in items]
        else:
            parts = [_graph_parts(item, number) for number, item in enumerate(items)]
        node_parts, edge_lists, edge_parts = zip(*parts, strict=True)
        node_space, nodes, n_nodes = _features(node_parts, spaces and spaces[0], "Example {0}, X[{0}]")
        if not (chains or n_nodes.all()):
            raise ValueError(f"Example {np.argmin(n_nodes)} is empty; drop it, or give it at least one node.")
        first = int(np.argmax(n_nodes > 0))
        wanted = edge_parts[first] is not None if spaces is None else spaces[1] is not None
        for number in np.flatnonzero(n_nodes).tolist():
            if (edge_parts[number] is not None) != wanted:
                other = f"example {first}" if spaces is None else "the training data"
                raise ValueError(f"Example {number} {'lacks' if wanted else 'has'} edge features, unlike {other}.")

        edges = None
        if not chains:
            edges = [check_edges(part, n_nodes[i], f"Example {i}'s list of edges") for i, part in enumerate(edge_lists)]
        if not wanted:
            return cls((node_space, None), nodes, n_nodes, None, edges)
        given: list[Any] = [[] if part is None else part for part in edge_parts]
        edge_space, features, n_rows = _features(given, spaces and spaces[1], "Example {}'s edge_features")
        n_edges = _count_edges(n_nodes, edges)
        if (n_rows != n_edges).any():
            number = int(np.argmax(n_rows != n_edges))
            raise ValueError(
                f"Example {number} has {n_edges[number]} edges but {n_rows[number]} rows of edge features; "
                f"pass one row for each {'pair of neighbouring positions' if chains else 'edge'}."
            )
        return cls((node_space, edge_space), nodes, n_nodes, features, edges)

    @property
    def filled(self) -> Ints:
        return np.flatnonzero(self.n_nodes)

    def subset(self, numbers: Ints) -> "Examples":
        edge_features = self.edge_features
        if edge_features is not None:
            edge_features = edge_features[rows_of(starts_of(_count_edges(self.n_nodes, self.edges)), numbers)]
        nodes = self.nodes[rows_of(starts_of(self.n_nodes), numbers)]
        edges = None if self.edges is None else [self.edges[number] for number in numbers]
        return Examples(self.spaces, nodes, self.n_nodes[numbers], edge_features, edges)

    def columns_of(self, numbers: Ints) -> list[Ints]:
        """Return the columns of nodes, and of any edges, without those that only other examples than these use."""
        if len(numbers) == len(self.n_nodes):
            return [np.arange(space.width) for space in self.spaces if space is not None]
        some = self.subset(numbers)
        return [np.unique(part.indices) for part in (some.nodes, some.edge_features) if part is not None]

    def graphs(self, n_classes: int, inference: str) -> Graphs:
        if self.edges is None:
            filled = self.filled
            return Graphs.chains(self.n_nodes[filled], n_classes, name=lambda graph: f"Example {filled[graph]}")
        edge_starts = starts_of([len(part) for part in self.edges])
        return Graphs(starts_of(self.n_nodes), edge_starts, np.concatenate(self.edges), n_classes, inference)


def _count_edges(n_nodes: Ints, edges: list[Ints] | None) -> Ints:
    return np.maximum(n_nodes - 1, 0) if edges is None else np.array([len(part) for part in edges])


def _features(parts: Any, space: FeatureSpace | None, what: str) -> tuple[FeatureSpace, sparse.csr_array, Ints]:
    return FeatureSpace.learn(parts, what) if space is None else (space, *space.read(parts, what))


def _graph_parts(item: Any, number: int) -> tuple[Any, Any, Any]:
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        raise ValueError(
            f"Example {number} is a {type(item).__name__}, not (node_features, edges) or "
            "(node_features, edges, edge_features). X is a list of such tuples."
        )
    return item[0], item[1], item[2] if len(item) == 3 else None


def _for_each_node(values: Any, n_nodes: Ints, name: str, what: str) -> list[Any]:
    items = as_list(values, name, f"a list of {what} for each example")
    if len(items) != len(n_nodes):
        raise ValueError(f"X has {len(n_nodes)} examples and {name} has {len(items)}; they must agree.")
    for number, (item, size) in enumerate(zip(items, n_nodes.tolist(), strict=True)):
        if isinstance(item, str) or not isinstance(item, Sized) or getattr(item, "ndim", 1) != 1:
            raise ValueError(f"Example {number}: {name}[{number}] is {plain(item)!r}; pass a list of {size} {what}.")
        if len(item) != size:
            raise ValueError(f"Example {number} has {size} positions, but {name}[{number}] has {len(item)} {what}.")
    return items


def _place(node: Any, n_nodes: Ints) -> tuple[int, int]:
    starts = starts_of(n_nodes)
    number = int(np.searchsorted(starts, node, side="right")) - 1
    return number, int(node - starts[number])


def read_labels(y: Any, n_nodes: Ints) -> Array:
    items = _for_each_node(y, n_nodes, "y", "labels")
    labels = label_array(label for item in items for label in (item.tolist() if hasattr(item, "tolist") else item))
    wrong = ~np.isfinite(labels) if labels.dtype.kind == "f" else pd.isna(labels)
    if labels.dtype == object and len(labels):
        wrong |= [isinstance(label, list | tuple | dict | set | np.ndarray) for label in labels]
    if wrong.any():
        number, place = _place(np.argmax(wrong), n_nodes)
        label = plain(labels[np.argmax(wrong)])
        raise ValueError(f"Example {number}: y[{number}][{place}] is {label!r}; every position needs one label.")
    return labels


def read_sample_weight(sample_weight: Any, n_nodes: Ints) -> Floats:
    return check_weights(1.0 if sample_weight is None else sample_weight, len(n_nodes), what="example")


def read_node_weights(node_weights: Any, n_nodes: Ints) -> Floats:
    if node_weights is None:
        return np.ones(n_nodes.sum())
    items = _for_each_node(node_weights, n_nodes, "node_weights", "weights")
    parts = [check_finite(item, f"Example {number}: node_weights[{number}]") for number, item in enumerate(items)]
    weights = np.concatenate(parts)
    if weights.ndim != 1:
        raise ValueError("node_weights holds lists of lists; pass one number for each position.")
    if (weights < 0).any():
        number, place = _place(np.argmax(weights < 0), n_nodes)
        raise ValueError(f"Example {number}: node_weights[{number}][{place}] is negative; weights are 0 or more.")
    if not weights.any():
        raise ValueError("node_weights is zero everywhere; at least one weight must be above zero.")
    return weights
