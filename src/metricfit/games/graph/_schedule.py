"""A set of graphs, and the order in which messages cross their edges.

A *step* is an edge with a direction: step ``2 e`` runs from ``edges[e, 0]`` to ``edges[e, 1]``, and ``2 e + 1`` back.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from metricfit._checks import Array, Floats, Ints, check_choice
from metricfit.games._jit import kernel
from metricfit.games._runs import starts_of
from metricfit.games.graph._junction_tree import Junction, build_junction, eliminate

INFERENCE = ("auto", "exact", "relaxed")
# "auto" builds a junction tree up to this treewidth and this many entries in one table.
AUTO_WIDTH, AUTO_TABLE = 4, 2**17
# The most entries in all the tables of one graph.
MAX_ENTRIES = 2**25


def check_edges(edges: Any, n_nodes: int, name: str) -> Ints:
    """Return pairs of distinct node numbers, shaped (n_edges, 2)."""
    try:
        pairs = np.asarray(edges)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths; pass a pair of node numbers for each edge.") from None
    if pairs.size == 0:
        return np.empty((0, 2), np.intp)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        hint = "; transpose it" if pairs.ndim == 2 and len(pairs) == 2 else ""
        raise ValueError(f"{name} has shape {pairs.shape}, not (n_edges, 2){hint}.")
    if pairs.dtype.kind not in "iuf" or (pairs.dtype.kind == "f" and (np.floor(pairs) != pairs).any()):
        raise ValueError(f"{name} holds values of type {pairs.dtype} that are not whole numbers; pass node numbers.")
    if pairs.min() < 0 or pairs.max() >= n_nodes:
        edge = int(np.argmax(((pairs < 0) | (pairs >= n_nodes)).any(axis=1)))
        raise ValueError(
            f"{name}: edge {edge} is {pairs[edge].tolist()}, which is out of range; "
            f"the nodes are numbered from 0 to {n_nodes - 1}."
        )
    loops = pairs[:, 0] == pairs[:, 1]
    if loops.any():
        edge = int(np.argmax(loops))
        raise ValueError(f"{name}: edge {edge} is {pairs[edge].tolist()}, a self-loop; an edge joins two nodes.")
    return np.require(pairs, np.intp, ["C", "W"])


class Schedule(NamedTuple):
    """Graphs laid end to end, each numbering its own nodes and steps from 0.

    ``inward`` crosses each edge once, leaving a node only after every step into it. ``tour`` crosses each edge both
    ways, and ends as ``inward`` does. The entropy in play gives each edge its ``share`` of the entropy of its
    inward source given its target, and each node its ``spare`` of its own. On a forest that is the joint entropy.
    """

    node_starts: Ints
    edge_starts: Ints
    ends: Ints  # the node that each step leaves
    inward: Ints
    tour: Ints
    shares: Floats
    spares: Floats
    cyclic: Array


@kernel
def _walk(node_starts: Ints, edge_starts: Ints, ends: Ints, inward: Ints, tour: Ints, spares: Floats) -> Ints:
    """Schedule each graph by a depth-first search, and return how many of its edges close a cycle."""
    extra = np.empty(len(node_starts) - 1, np.intp)
    waiting, arrival = np.empty(len(spares), np.intp), np.empty(len(spares), np.intp)
    after = np.empty(len(ends), np.intp)
    for graph in range(len(extra)):
        first, base = node_starts[graph], edge_starts[graph]
        n_nodes, n_edges = node_starts[graph + 1] - first, edge_starts[graph + 1] - base
        for node in range(n_nodes):
            waiting[node], arrival[node] = -1, -2
        for step in range(2 * n_edges):
            node = ends[2 * base + step]
            after[step], waiting[node] = waiting[node], step
        n_inward = n_toured = 0
        for root in range(n_nodes):
            if arrival[root] != -2:
                continue
            node, arrival[root], spares[first + root] = root, -1, 1.0
            while waiting[node] >= 0 or node != root:
                step = waiting[node]
                if step >= 0:
                    waiting[node] = after[step]
                    if arrival[ends[2 * base + (step ^ 1)]] != -2:
                        continue
                    arrival[ends[2 * base + (step ^ 1)]] = step
                else:
                    step = arrival[node] ^ 1
                    inward[base + n_inward] = step
                    n_inward += 1
                tour[2 * base + n_toured] = step
                n_toured += 1
                node = ends[2 * base + (step ^ 1)]
        extra[graph] = n_edges - n_inward
    return extra


def schedule_forests(node_starts: Ints, edge_starts: Ints, edges: Ints) -> Schedule:
    """Schedule the graphs that are forests, and mark the others as cyclic."""
    ends, spares = edges.reshape(-1), np.zeros(node_starts[-1])
    inward, tour = np.zeros(len(edges), np.intp), np.zeros(len(ends), np.intp)
    cyclic = _walk(node_starts, edge_starts, ends, inward, tour, spares) > 0
    return Schedule(node_starts, edge_starts, ends, inward, tour, np.ones(len(edges)), spares, cyclic)


def _relax(schedule: Schedule, graph: int) -> None:
    """Schedule sweeps down and up the node numbers. The shares come from covering the graph with rising chains."""
    (first, last), (base, top) = schedule.node_starts[graph : graph + 2], schedule.edge_starts[graph : graph + 2]
    pairs = schedule.ends[2 * base : 2 * top].reshape(-1, 2)
    low, high = pairs.min(axis=1), pairs.max(axis=1)
    rising = 2 * np.arange(len(pairs)) + (pairs[:, 0] > pairs[:, 1])
    inward = rising[np.argsort(low, kind="stable")]
    schedule.inward[base:top] = inward
    schedule.tour[2 * base : 2 * top] = np.concatenate([rising[np.argsort(-high, kind="stable")] ^ 1, inward])
    schedule.shares[base:top] = shares = 1 / np.maximum(np.bincount(low)[low], np.bincount(high)[high])
    schedule.spares[first:last] = np.maximum(1 - np.bincount(low, shares, last - first), 0)


class Graphs:
    """Graphs with checked edges, each with its way of passing messages: as a forest, by junction tree, or relaxed.

    ``name`` says what to call a graph in a refusal, with ``{}`` for its number.
    """

    def __init__(
        self,
        node_starts: Ints,
        edge_starts: Ints,
        edges: Ints,
        n_classes: int,
        inference: str = "auto",
        name: str = "Example {}",
    ) -> None:
        check_choice(inference, "inference", INFERENCE)
        self.node_starts, self.edge_starts, self.edges = node_starts, edge_starts, edges
        self.n_nodes, self.n_edges = np.diff(node_starts), np.diff(edge_starts)
        self.schedule = schedule_forests(node_starts, edge_starts, edges)
        self.junctions: dict[int, tuple[Junction, Schedule]] = {}
        self.relaxed = np.zeros(len(self), dtype=bool)
        plans: dict[tuple[int, bytes], tuple[Junction, Schedule] | None] = {}
        for graph in np.flatnonzero(self.schedule.cyclic).tolist():
            n_nodes, pairs = int(self.n_nodes[graph]), self.edges_of(graph)
            key = n_nodes, pairs.tobytes()
            if key not in plans:
                plans[key] = None if inference == "relaxed" else _plan(n_nodes, pairs, n_classes, inference)
            if plan := plans[key]:
                self.junctions[graph] = plan
            elif inference == "exact":
                raise ValueError(
                    f"{name.format(graph)} has too high a treewidth for inference='exact': its junction tree would "
                    f"hold over {MAX_ENTRIES:,} numbers. Pass inference='relaxed' or 'auto'."
                )
            else:
                self.relaxed[graph] = True
                _relax(self.schedule, graph)

    @classmethod
    def chains(cls, lengths: Sequence[int] | Array, n_classes: int) -> "Graphs":
        node_starts = starts_of(lengths)
        edge_starts = node_starts - np.arange(len(node_starts))
        firsts = np.arange(edge_starts[-1]) - np.repeat(edge_starts[:-1], np.diff(edge_starts))
        return cls(node_starts, edge_starts, np.column_stack([firsts, firsts + 1]), n_classes)

    def __len__(self) -> int:
        return len(self.n_nodes)

    def edges_of(self, graph: int) -> Ints:
        return self.edges[self.edge_starts[graph] : self.edge_starts[graph + 1]]

    def joined_edges(self) -> Ints:
        """Return every edge, with nodes numbered across all the graphs."""
        return self.edges + np.repeat(self.node_starts[:-1], self.n_edges)[:, None]


def _plan(n_nodes: int, edges: Ints, n_classes: int, inference: str) -> tuple[Junction, Schedule] | None:
    largest = AUTO_TABLE if inference == "auto" else MAX_ENTRIES
    width = int(np.log2(largest) / np.log2(max(n_classes, 2)) + 1e-9) - 1
    gone = eliminate(n_nodes, edges, min(width, AUTO_WIDTH) if inference == "auto" else width)
    if gone is None or sum(n_classes ** (len(rest) + 1) for rest in gone.values()) > MAX_ENTRIES:
        return None
    junction = build_junction(gone, edges, n_classes)
    return junction, schedule_forests(starts_of([n_nodes]), starts_of([len(junction.links)]), junction.links)
