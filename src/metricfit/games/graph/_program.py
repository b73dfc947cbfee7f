"""The unsmoothed game on one small graph, as a linear program over tables of marginals."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from metricfit._checks import Floats, Ints
from metricfit.games._equilibrium import Equilibrium
from metricfit.games._runs import starts_of
from metricfit.games.graph._junction_tree import Junction
from metricfit.games.graph._schedule import Graphs

# Past this many entries in its tables and costs, the program takes longer than message passing.
MAX_ENTRIES = 50_000


class _Polytope(NamedTuple):
    """Tables of marginals, end to end in one vector, and the matrices that act on it."""

    table_starts: Ints
    nodes: sparse.csr_array  # gives the node marginals
    pairs: sparse.csr_array  # gives the edge marginals
    disagreement: sparse.csr_array  # gives the differences between overlapping tables, which must be zero


def _margins(table_starts: Ints, tables: Ints, places: list[Ints], sizes: Ints) -> sparse.csr_array:
    """Return the matrix that sums each listed table into a margin, given the place in it of each entry."""
    starts = starts_of(sizes)
    empty = np.empty(0, np.intp)
    rows = np.concatenate([empty, *(start + part for start, part in zip(starts, places, strict=False))])
    columns = np.concatenate([empty, *(np.arange(*table_starts[table : table + 2]) for table in tables)])
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(starts[-1], table_starts[-1]))


def _local_polytope(n_nodes: int, edges: Ints, n_classes: int) -> _Polytope:
    """A table for each node and each edge, where an edge's margins must be its nodes' tables."""
    n_edges = len(edges)
    starts = starts_of([n_classes] * n_nodes + [n_classes**2] * n_edges)
    identity = sparse.eye_array(starts[-1], format="csr")
    rows_and_columns = [*divmod(np.arange(n_classes**2), n_classes)]
    edge_tables = np.repeat(n_nodes + np.arange(n_edges), 2)
    edge_margins = _margins(starts, edge_tables, rows_and_columns * n_edges, np.full(2 * n_edges, n_classes))
    end_marginals = identity[(n_classes * edges.reshape(-1, 1) + np.arange(n_classes)).ravel()]
    n_node_entries = n_nodes * n_classes
    return _Polytope(starts, identity[:n_node_entries], identity[n_node_entries:], edge_margins - end_marginals)


def _junction_polytope(junction: Junction, n_classes: int) -> _Polytope:
    """The tables of a junction tree, where linked tables must agree on the nodes that they share."""

    def labellings(width: int) -> Ints:
        return np.arange(n_classes**width)[:, None] // n_classes ** np.arange(width) % n_classes

    def margins(tables: Ints, strides: Ints, sizes: Ints) -> sparse.csr_array:
        places = [labellings(width) @ row[:width] for width, row in zip(junction.widths[tables], strides, strict=True)]
        return _margins(junction.table_starts, tables, places, sizes)

    n_nodes = len(junction.widths)
    node_strides = np.zeros((n_nodes, junction.edge_strides.shape[1]), np.intp)
    node_strides[:, 0] = 1
    nodes = margins(np.arange(n_nodes), node_strides, np.full(n_nodes, n_classes))
    pairs = margins(junction.homes, junction.edge_strides, np.full(len(junction.homes), n_classes**2))
    sizes = np.diff(junction.message_starts)
    first, second = (margins(junction.links[:, end], junction.link_strides[end::2], sizes) for end in (0, 1))
    return _Polytope(junction.table_starts, nodes, pairs, first - second)


def solve_program(
    graph: Graphs, costs: Floats, node_weights: Floats, scores: Floats, tables: Floats
) -> Equilibrium | None:
    """Return the solution, or None if the graph is too large or the program fails.

    It maximises ``scores . q + sum_i w_i v_i`` over marginals q, where v_i is at most the risk of each action at node
    i. The multipliers of those bounds are the predictor.
    """
    n_nodes, n_classes = scores.shape
    n_actions = len(costs)
    plan = graph.junctions.get(0)
    if (plan[0].table_starts[-1] if plan else tables.size) + n_nodes * costs.size > MAX_ENTRIES:
        return None
    polytope = _junction_polytope(plan[0], n_classes) if plan else _local_polytope(n_nodes, graph.edges, n_classes)
    starts, nodes, pairs, disagreement = polytope
    sizes = np.diff(starts)
    sums = _margins(starts, np.arange(len(sizes)), [np.zeros(size, np.intp) for size in sizes], np.ones_like(sizes))
    gains = scores.ravel() @ nodes + tables.ravel() @ pairs
    risks = sparse.kron(sparse.eye_array(n_nodes), costs) @ nodes
    equalities = sparse.vstack([disagreement, sums])
    result = linprog(
        -np.append(gains - np.repeat(np.maximum.reduceat(gains, starts[:-1]), sizes), node_weights),
        A_ub=sparse.hstack([-risks, sparse.kron(sparse.eye_array(n_nodes), np.ones((n_actions, 1)))]),
        b_ub=np.zeros(n_nodes * n_actions),
        A_eq=sparse.hstack([equalities, sparse.csr_array((equalities.shape[0], n_nodes))]),
        b_eq=np.repeat([0.0, 1.0], [disagreement.shape[0], len(sizes)]),
        bounds=[(0, None)] * starts[-1] + [(None, None)] * n_nodes,
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    if not result.success:
        return None

    marginals = np.maximum(result.x[:-n_nodes], 0)
    risk = (risks @ marginals).reshape(n_nodes, n_actions)
    predictor = np.maximum(-result.ineqlin.marginals.reshape(n_nodes, n_actions), 0)
    weightless = np.flatnonzero(predictor.sum(axis=1) == 0)
    predictor[weightless, risk[weightless].argmin(axis=1)] = 1.0
    predictor /= predictor.sum(axis=1, keepdims=True)

    # Dual decomposition: with any multipliers on disagreement, the tables' best entries add up to an upper bound.
    lagrangian = gains + (node_weights[:, None] * predictor).ravel() @ risks
    lagrangian += result.eqlin.marginals[: disagreement.shape[0]] @ disagreement
    upper = np.maximum.reduceat(lagrangian, starts[:-1]).sum()
    lower = gains @ marginals + node_weights @ risk.min(axis=1)
    return Equilibrium(
        value=float(upper),
        adversary=(nodes @ marginals).reshape(n_nodes, n_classes),
        predictor=predictor,
        gap=max(float(upper - lower), 0.0),
        exact=not graph.relaxed[0],
        edge_adversary=(pairs @ marginals).reshape(tables.shape),
    )
