"""A set of graphs, and the order in which messages cross their edges.

A *step* is an edge with a direction: step ``2 e`` runs from ``edges[e, 0]`` to ``edges[e, 1]``, and ``2 e + 1`` back.
"""

from collections.abc import Callable, Sequence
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
# A node with this many neighbours is a hub.
_HUB_DEGREE = 16
_NONE, _UNREACHED = -1, -2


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

    ``inward`` crosses each edge once, leaving a node only after every step into it. ``sweep`` crosses each edge both
    ways, and its last step over each is the inward one. The adversary's entropy is taken to be

        sum_edges edge_entropy_weight * H(inward source | target)  +  sum_nodes node_entropy_weight * H(node)

    On a forest the weights are 1 for every edge and root, which gives the joint entropy.
    """

    node_starts: Ints
    edge_starts: Ints
    ends: Ints  # the node that each step leaves
    inward: Ints
    sweep: Ints
    edge_entropy_weights: Floats
    node_entropy_weights: Floats
    cyclic: Array
    has_hub: Array  # true of a forest with a node of many neighbours; the kernels reorder its sweep


@kernel
def _search_depth_first(schedule: Schedule) -> None:
    """Fill in the schedule of each forest, and mark each graph that has a cycle."""
    node_starts, edge_starts = schedule.node_starts, schedule.edge_starts
    # The steps that are still to be tried from a node form a linked list, which ends in _NONE.
    untried = np.empty(node_starts[-1], np.intp)
    next_untried = np.empty(len(schedule.ends), np.intp)
    arrival = np.empty(node_starts[-1], np.intp)  # the step by which each node was reached
    degrees = np.empty(node_starts[-1], np.intp)
    for graph in range(len(node_starts) - 1):
        first_node, first_edge = node_starts[graph], edge_starts[graph]
        n_nodes = node_starts[graph + 1] - first_node
        n_edges = edge_starts[graph + 1] - first_edge
        ends = schedule.ends[2 * first_edge :]
        for node in range(n_nodes):
            untried[node] = _NONE
            arrival[node] = _UNREACHED
            degrees[node] = 0
        max_degree = 0
        for step in range(2 * n_edges):
            node = ends[step]
            next_untried[step] = untried[node]
            untried[node] = step
            degrees[node] += 1
            max_degree = max(max_degree, degrees[node])

        n_inward = n_swept = 0
        for root in range(n_nodes):
            if arrival[root] != _UNREACHED:
                continue
            arrival[root] = _NONE
            schedule.node_entropy_weights[first_node + root] = 1.0
            node = root
            while untried[node] != _NONE or node != root:
                step = untried[node]
                if step != _NONE:
                    untried[node] = next_untried[step]
                    if arrival[ends[step ^ 1]] != _UNREACHED:
                        continue
                    arrival[ends[step ^ 1]] = step
                else:
                    step = arrival[node] ^ 1
                    schedule.inward[first_edge + n_inward] = step
                    n_inward += 1
                schedule.sweep[2 * first_edge + n_swept] = step
                n_swept += 1
                node = ends[step ^ 1]
        schedule.cyclic[graph] = n_inward < n_edges
        schedule.has_hub[graph] = n_inward == n_edges and max_degree >= _HUB_DEGREE


def schedule_forests(node_starts: Ints, edge_starts: Ints, edges: Ints) -> Schedule:
    """Schedule the graphs that are forests, and mark the others as cyclic."""
    n_graphs = len(node_starts) - 1
    schedule = Schedule(
        node_starts=node_starts,
        edge_starts=edge_starts,
        ends=edges.reshape(-1),
        inward=np.zeros(len(edges), np.intp),
        sweep=np.zeros(2 * len(edges), np.intp),
        edge_entropy_weights=np.ones(len(edges)),
        node_entropy_weights=np.zeros(node_starts[-1]),
        cyclic=np.zeros(n_graphs, dtype=bool),
        has_hub=np.zeros(n_graphs, dtype=bool),
    )
    _search_depth_first(schedule)
    return schedule


def _relax(schedule: Schedule, graph: int) -> None:
    """Schedule sweeps down and up the node numbers, with entropy weights from a cover of the graph by rising chains.

    The order is that of Kolmogorov, "Convergent Tree-Reweighted Message Passing for Energy Minimization" (2006).
    """
    first_node, end_node = schedule.node_starts[graph : graph + 2]
    first_edge, end_edge = schedule.edge_starts[graph : graph + 2]
    pairs = schedule.ends[2 * first_edge : 2 * end_edge].reshape(-1, 2)
    low, high = pairs.min(axis=1), pairs.max(axis=1)
    rising = 2 * np.arange(len(pairs)) + (pairs[:, 0] > pairs[:, 1])
    upward = rising[np.argsort(low, kind="stable")]
    downward = rising[np.argsort(-high, kind="stable")] ^ 1
    schedule.inward[first_edge:end_edge] = upward
    schedule.sweep[2 * first_edge : 2 * end_edge] = np.concatenate([downward, upward])

    edge_weights = 1 / np.maximum(np.bincount(low)[low], np.bincount(high)[high])
    schedule.edge_entropy_weights[first_edge:end_edge] = edge_weights
    given_to_edges = np.bincount(low, edge_weights, end_node - first_node)
    schedule.node_entropy_weights[first_node:end_node] = np.maximum(1 - given_to_edges, 0)


class Graphs:
    """Graphs with checked edges, each with its way of passing messages: as a forest, by junction tree, or relaxed.

    ``name`` says what to call a graph in a message, given its number.
    """

    def __init__(
        self,
        node_starts: Ints,
        edge_starts: Ints,
        edges: Ints,
        n_classes: int,
        inference: str = "auto",
        name: Callable[[int], str] = "Example {}".format,
    ) -> None:
        check_choice(inference, "inference", INFERENCE)
        self.node_starts, self.edge_starts = node_starts, edge_starts
        self.edges = edges
        self.name = name
        self.n_nodes, self.n_edges = np.diff(node_starts), np.diff(edge_starts)
        self.schedule = schedule_forests(node_starts, edge_starts, edges)
        self.junctions: dict[int, tuple[Junction, Schedule]] = {}
        self.relaxed = np.zeros(len(self), dtype=bool)
        plans: dict[tuple[int, bytes], tuple[Junction, Schedule] | None] = {}
        for graph in np.flatnonzero(self.schedule.cyclic).tolist():
            n_nodes = int(self.n_nodes[graph])
            pairs = self.edges_of(graph)
            key = n_nodes, pairs.tobytes()
            if key not in plans:
                plans[key] = None if inference == "relaxed" else _plan(n_nodes, pairs, n_classes, inference)
            if plan := plans[key]:
                self.junctions[graph] = plan
            elif inference == "exact":
                raise ValueError(
                    f"{name(graph)} has too high a treewidth for inference='exact': its junction tree would "
                    f"hold over {MAX_ENTRIES:,} numbers. Pass inference='relaxed' or 'auto'."
                )
            else:
                self.relaxed[graph] = True
                _relax(self.schedule, graph)

    @classmethod
    def chains(
        cls, lengths: Sequence[int] | Array, n_classes: int, name: Callable[[int], str] = "Example {}".format
    ) -> "Graphs":
        node_starts = starts_of(lengths)
        edge_starts = node_starts - np.arange(len(node_starts))
        firsts = np.arange(edge_starts[-1]) - np.repeat(edge_starts[:-1], np.diff(edge_starts))
        return cls(node_starts, edge_starts, np.column_stack([firsts, firsts + 1]), n_classes, name=name)

    def __len__(self) -> int:
        return len(self.n_nodes)

    def edges_of(self, graph: int) -> Ints:
        return self.edges[self.edge_starts[graph] : self.edge_starts[graph + 1]]

    def joined_edges(self) -> Ints:
        """Return every edge, with nodes numbered across all the graphs."""
        return self.edges + np.repeat(self.node_starts[:-1], self.n_edges)[:, None]


def _plan(n_nodes: int, edges: Ints, n_classes: int, inference: str) -> tuple[Junction, Schedule] | None:
    """Return a graph's junction tree and the schedule of its links, or None if the tables would be too large."""
    largest = AUTO_TABLE if inference == "auto" else MAX_ENTRIES
    width = int(np.log2(largest) / np.log2(max(n_classes, 2)) + 1e-9) - 1
    eliminated = eliminate(n_nodes, edges, min(width, AUTO_WIDTH) if inference == "auto" else width)
    if eliminated is None or sum(n_classes ** (len(rest) + 1) for rest in eliminated.values()) > MAX_ENTRIES:
        return None
    junction = build_junction(eliminated, edges, n_classes)
    return junction, schedule_forests(starts_of([n_nodes]), starts_of([len(junction.links)]), junction.links)
