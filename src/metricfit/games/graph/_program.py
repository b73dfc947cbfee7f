"""The unsmoothed game on one small graph, as a linear program over tables of marginals."""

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


def _margins(table_starts: Ints, tables: Ints, places: list[Ints], sizes: Ints) -> sparse.csr_array:
    """Return the matrix that sums each listed table into a margin, given the place in it of each entry."""
    starts = starts_of(sizes)
    empty = np.empty(0, np.intp)
    rows = np.concatenate([empty, *(start + part for start, part in zip(starts, places, strict=False))])
    columns = np.concatenate([empty, *(np.arange(*table_starts[table : table + 2]) for table in tables)])
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(starts[-1], table_starts[-1]))


def _local_polytope(n: int, edges: Ints, k: int) -> tuple[Ints, sparse.csr_array, sparse.csr_array, sparse.csr_array]:
    """Return the tables' starts, their node and edge marginals, and the differences that must be zero."""
    m = len(edges)
    starts = starts_of([k] * n + [k * k] * m)
    whole = sparse.eye_array(starts[-1], format="csr")
    sides = _margins(starts, np.repeat(n + np.arange(m), 2), [*divmod(np.arange(k * k), k)] * m, np.full(2 * m, k))
    return starts, whole[: n * k], whole[n * k :], sides - whole[(k * edges.reshape(-1, 1) + np.arange(k)).ravel()]


def _junction_polytope(junction: Junction, k: int) -> tuple[Ints, sparse.csr_array, sparse.csr_array, sparse.csr_array]:
    def margins(tables: Ints, strides: Ints, sizes: Ints) -> sparse.csr_array:
        digits = [np.arange(k**width)[:, None] // k ** np.arange(width) % k for width in junction.widths[tables]]
        places = [part @ row[: part.shape[1]] for part, row in zip(digits, strides, strict=True)]
        return _margins(junction.table_starts, tables, places, sizes)

    n, most = len(junction.widths), junction.edge_strides.shape[1]
    nodes = margins(np.arange(n), np.eye(most, dtype=np.intp)[[0] * n], np.full(n, k))
    pairs = margins(junction.homes, junction.edge_strides, np.full(len(junction.homes), k * k))
    sizes = np.diff(junction.message_starts)
    first, second = (margins(junction.links[:, end], junction.link_strides[end::2], sizes) for end in (0, 1))
    return junction.table_starts, nodes, pairs, first - second


def solve_program(graph: Graphs, costs: Floats, weights: Floats, scores: Floats, tables: Floats) -> Equilibrium | None:
    """Return the solution, or None if the graph is too large or the program fails."""
    (n, k), n_actions, plan = scores.shape, len(costs), graph.junctions.get(0)
    if (plan[0].table_starts[-1] if plan else tables.size) + n * costs.size > MAX_ENTRIES:
        return None
    starts, nodes, pairs, agreement = _junction_polytope(plan[0], k) if plan else _local_polytope(n, graph.edges, k)
    sizes = np.diff(starts)
    sums = _margins(starts, np.arange(len(sizes)), [np.zeros(size, np.intp) for size in sizes], np.ones_like(sizes))
    gains = scores.ravel() @ nodes + tables.ravel() @ pairs
    # After the marginals comes a variable for each node, which is held below the cost of every action.
    risks = sparse.kron(sparse.eye_array(n), costs) @ nodes
    equalities = sparse.vstack([agreement, sums])
    result = linprog(
        -np.append(gains - np.repeat(np.maximum.reduceat(gains, starts[:-1]), sizes), weights),
        A_ub=sparse.hstack([-risks, sparse.kron(sparse.eye_array(n), np.ones((n_actions, 1)))]),
        b_ub=np.zeros(n * n_actions),
        A_eq=sparse.hstack([equalities, sparse.csr_array((equalities.shape[0], n))]),
        b_eq=np.repeat([0.0, 1.0], [agreement.shape[0], len(sizes)]),
        bounds=[(0, None)] * starts[-1] + [(None, None)] * n,
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    if not result.success:
        return None
    marginals = np.maximum(result.x[:-n], 0)
    risk = (risks @ marginals).reshape(n, n_actions)
    predictor = np.maximum(-result.ineqlin.marginals.reshape(n, n_actions), 0)
    idle = np.flatnonzero(predictor.sum(axis=1) == 0)
    predictor[idle, risk[idle].argmin(axis=1)] = 1.0
    predictor /= predictor.sum(axis=1, keepdims=True)
    # With any prices on disagreement, each table may choose its best entry alone: that bounds the value from above.
    priced = gains + (weights[:, None] * predictor).ravel() @ risks
    priced += result.eqlin.marginals[: agreement.shape[0]] @ agreement
    upper, lower = np.maximum.reduceat(priced, starts[:-1]).sum(), gains @ marginals + weights @ risk.min(axis=1)
    return Equilibrium(
        value=float(upper),
        adversary=(nodes @ marginals).reshape(n, k),
        predictor=predictor,
        gap=max(float(upper - lower), 0.0),
        exact=not graph.relaxed[0],
        edge_adversary=(pairs @ marginals).reshape(tables.shape),
    )
