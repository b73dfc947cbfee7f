"""The interior-point steps of the matching game, block by block.

On each edge the adversary has a flow q and the predictor a flow p, with dual slacks z and s; each node has two
potentials, whose differences along an edge are u and a. With cost scale c and temperature t, the central path is

    z = u + c p + t (log q + 1) - score,    s = a - c q,    q z = p s = mu.

A Newton step moves ``(q, -p)`` by a symmetric 2 x 2 *conductance* times the change of ``(score - u, -a)``. So its
system is a graph Laplacian with matrices for weights, solved by block Gaussian elimination. Each pivot is taken as
the sum of the node's remaining conductances, which avoids the cancellation of subtracting from a diagonal
(Grassmann, Taksar and Heyman, 1985).

Arithmetic on edges is kept apart from loops that look nodes up, so that it runs on vector instructions.
"""

from typing import Any, NamedTuple

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.games._jit import exp, kernel, vector_kernel

# The path is weighted: this fraction of each edge's mu is proportional to the adversary's flow. Few edges matter, and
# an even mu lets those come so near their bounds that they cut every step short.
_UNEVEN = 0.75
# Indices that stay unsigned need no test for a negative value.
_ONE = np.uint64(1)
# The features of this many edges stay in the cache.
_EDGES_IN_CACHE = np.uint64(512)


class Layout(NamedTuple):
    """What the kernels need of a ``Network``, and where each block's table and runs begin.

    A run is a stretch of edges with one tail and consecutive heads. ``runs`` holds the first edge of each.
    """

    edge_starts: Array
    node_starts: Ints
    middles: Ints
    table_starts: Ints
    run_starts: Ints
    runs: Array
    tails: Array
    heads: Array
    paid: Floats
    supply: Floats


class Point(NamedTuple):
    """An iterate, and the residuals that ``measure`` finds there."""

    variables: Floats  # (4, n_edges): q, p, z and s
    potentials: Floats  # (n_nodes, 2)
    implied_slacks: Floats  # (2, n_edges): the z and s that the potentials imply
    surplus: Floats  # (n_nodes, 2): by how much each flow misses the node's constraint


class System(NamedTuple):
    """Newton's system. A symmetric 2 x 2 matrix is held as its top, cross and bottom entries.

    A block's table has two rows for each node, and two columns for each node of its smaller side and for the ground.
    """

    conductances: Floats  # (3, n_edges)
    tables: Floats  # every block's table, flattened
    pivots: Floats  # (n_nodes, 3), inverted


class NewtonStep(NamedTuple):
    """A Newton step. ``solution`` ends as the change of the potentials."""

    moves: Floats  # (4, n_edges): the change of the variables
    rhs: Floats  # (n_nodes, 2)
    solution: Floats  # (n_nodes, 2)


@kernel
def _table(layout: Layout, block: int, tables: Floats) -> Floats:
    """Return a block's table as a matrix."""
    n_nodes = layout.node_starts[block + 1] - layout.node_starts[block]
    return tables[layout.table_starts[block] : layout.table_starts[block + 1]].reshape(2 * n_nodes, -1)


@kernel
def _edges(layout: Layout, block: int) -> range:
    return range(layout.edge_starts[block], layout.edge_starts[block + 1])


@kernel
def _add_net_outflow(layout: Layout, block: int, flows: Floats, sign: float, sums: Floats) -> None:
    """Add to each node what leaves it, less what enters, of the first row of flows and ``sign`` times the second."""
    tails, heads = layout.tails, layout.heads
    for edge in _edges(layout, block):
        tail = tails[edge]
        head = heads[edge]
        one = flows[0, edge]
        two = sign * flows[1, edge]
        sums[tail, 0] += one
        sums[tail, 1] += two
        sums[head, 0] -= one
        sums[head, 1] -= two


@vector_kernel
def measure(
    blocks: Ints,
    layout: Layout,
    scores: Floats,
    logs: Floats,
    costs: Floats,
    temperature: float,
    point: Point,
    out: Floats,
) -> None:
    """Find the slacks that the potentials imply, and each node's surplus of both flows.

    ``out`` gets a column for each block: the payoff without its constant, how far the value may lie above it and
    below it, the sum of q z + p s, and the largest surplus. The bounds price each best response by the potentials,
    with flows of at most 1. ``costs`` holds each edge's rebate for agreement, and then its fee to the predictor.
    """
    tails, heads, paid = layout.tails, layout.heads, layout.paid
    variables, potentials, implied_slacks, surplus = point
    inverse_temperature = 1 / max(temperature, 1e-200)
    for block in blocks:
        first, ground = layout.node_starts[block], layout.node_starts[block + 1] - 1
        for node in range(first, ground + 1):
            surplus[node, 0] = surplus[node, 1] = -layout.supply[node]
        _add_net_outflow(layout, block, variables, 1.0, surplus)
        for edge in _edges(layout, block):
            tail, head = tails[edge], heads[edge]
            u, a = potentials[tail, 0] - potentials[head, 0], potentials[tail, 1] - potentials[head, 1]
            implied_slacks[0, edge], implied_slacks[1, edge] = u, a
        payoff = above = below = products = worst = 0.0
        for edge in _edges(layout, block):
            q, p = variables[0, edge], variables[1, edge]
            c, fee, t = costs[0, edge], costs[1, edge], temperature * paid[edge]
            gain = scores[edge] - implied_slacks[0, edge] - c * p
            slack = implied_slacks[1, edge] + fee - c * q
            implied_slacks[0, edge] = t * (logs[edge] + 1) - gain
            implied_slacks[1, edge] = slack
            best = t * exp(gain * inverse_temperature - 1) if gain < t else gain
            payoff += q * (scores[edge] - c * p - t * logs[edge]) + fee * p
            above += best - q * (gain - t * logs[edge])
            below += max(-slack, 0.0) + p * slack
            products += q * variables[2, edge] + p * variables[3, edge]
        for node in range(first, ground):
            above += abs(surplus[node, 0] * potentials[node, 0])
            below += abs(surplus[node, 1] * potentials[node, 1])
            worst = max(worst, abs(surplus[node, 0]), abs(surplus[node, 1]))
        out[0, block], out[1, block], out[2, block] = payoff, above, below
        out[3, block], out[4, block] = products, worst


@kernel
def _invert_pivot(table: Floats, row: int, start: int, pivot: Floats) -> None:
    """Write the inverse of a node's summed conductances, from column ``start`` on."""
    top = cross = bottom = 0.0
    for column in range(start, table.shape[1], 2):
        top += table[row, column]
        cross += 0.5 * (table[row, column + 1] + table[row + 1, column])
        bottom += table[row + 1, column + 1]
    determinant = top * bottom - cross * cross
    scale = 1 / determinant if determinant != 0 else 0.0
    pivot[0], pivot[1], pivot[2] = bottom * scale, -cross * scale, top * scale


@kernel
def assemble(blocks: Ints, layout: Layout, costs: Floats, temperature: float, point: Point, system: System) -> None:
    """Enter each edge's conductance in its block's table, and find the pivots of the larger side."""
    variables = point.variables
    conductances, tables, pivots = system
    tails, heads, paid = layout.tails, layout.heads, layout.paid
    for block in blocks:
        first = layout.node_starts[block]
        middle = layout.middles[block]
        ground = layout.node_starts[block + 1] - 1
        table = _table(layout, block, tables)
        start = layout.table_starts[block]
        width = table.shape[1]
        tables[start : start + table.size] = 0.0
        for edge in _edges(layout, block):
            q, p = variables[0, edge], variables[1, edge]
            c = costs[0, edge]
            z = variables[2, edge] + temperature * paid[edge]
            s = variables[3, edge]
            scale = 1 / (z * s + c * c * q * p)
            conductances[0, edge] = q * s * scale
            conductances[1, edge] = -c * q * p * scale
            conductances[2, edge] = -p * z * scale
        for edge in _edges(layout, block):
            tail, head = np.intp(tails[edge]), np.intp(heads[edge])
            place = np.uint64(start + 2 * (min(tail, head) - first) * width + 2 * (max(tail, head) - middle))
            below = place + np.uint64(width)
            cross = conductances[1, edge]
            tables[place] = conductances[0, edge]
            tables[place + _ONE] = cross
            tables[below] = cross
            tables[below + _ONE] = conductances[2, edge]
        for node in range(first, min(middle, ground)):
            _invert_pivot(table, 2 * (node - first), 0, pivots[node])


@vector_kernel
def eliminate(blocks: Ints, layout: Layout, start: int, stop: int, system: System) -> None:
    """Finish the table rows and pivots of the smaller side's nodes from ``start`` up to ``stop``."""
    _, tables, pivots = system
    for block in blocks:
        first = layout.node_starts[block]
        middle = layout.middles[block]
        ground = layout.node_starts[block + 1] - 1
        table = _table(layout, block, tables)
        width = np.uint64(table.shape[1])
        for node in range(middle + start, min(middle + stop, ground)):
            row, column = 2 * (node - first), 2 * (node - middle)
            upper, lower = table[row], table[row + 1]
            for earlier in range(first, node):
                one, two = table[2 * (earlier - first)], table[2 * (earlier - first) + 1]
                a, b, c, d = one[column], one[column + 1], two[column], two[column + 1]
                if a == 0 and d == 0:
                    continue
                top, cross, bottom = pivots[earlier, 0], pivots[earlier, 1], pivots[earlier, 2]
                # The multiplier of the elimination: that 2 x 2 entry, transposed, times the inverted pivot.
                a, b, c, d = a * top + c * cross, a * cross + c * bottom, b * top + d * cross, b * cross + d * bottom
                for later in range(np.uint64(column + 2), width):
                    x, y = one[later], two[later]
                    upper[later] += a * x + b * y
                    lower[later] += c * x + d * y
            _invert_pivot(table, row, column + 2, pivots[node])


@vector_kernel
def _forward(table: Floats, pivots: Floats, rhs: Floats, solution: Floats) -> None:
    """Forward substitution: pass each node's right-hand side on to the later nodes, then divide it by the pivot."""
    n_larger = (table.shape[0] - table.shape[1]) // 2
    width = np.uint64(table.shape[1])
    later = rhs[2 * n_larger :]
    for node in range(len(pivots) - 1):
        x = pivots[node, 0] * rhs[2 * node] + pivots[node, 1] * rhs[2 * node + 1]
        y = pivots[node, 1] * rhs[2 * node] + pivots[node, 2] * rhs[2 * node + 1]
        solution[2 * node], solution[2 * node + 1] = x, y
        for column in range(np.uint64(max(0, 2 * (node + 1 - n_larger))), width):
            later[column] += x * table[2 * node, column] + y * table[2 * node + 1, column]


@vector_kernel
def _backward(table: Floats, pivots: Floats, solution: Floats) -> None:
    """Back substitution: finish the solution, from the last node to the first. The ground's stays 0."""
    n_larger = (table.shape[0] - table.shape[1]) // 2
    width = np.uint64(table.shape[1])
    later = solution[2 * n_larger :]
    for node in range(len(pivots) - 2, -1, -1):
        x = y = 0.0
        for column in range(np.uint64(max(0, 2 * (node + 1 - n_larger))), width):
            x += table[2 * node, column] * later[column]
            y += table[2 * node + 1, column] * later[column]
        solution[2 * node] += pivots[node, 0] * x + pivots[node, 1] * y
        solution[2 * node + 1] += pivots[node, 1] * x + pivots[node, 2] * y


@vector_kernel
def _add_products(features: Floats, slopes: Floats, start: Any, stop: Any, weight: float, products: Floats) -> None:
    """Add to the lower triangle the outer products of some edges' features, times their slopes.

    Working on three by three features at a time, this takes a third as long as BLAS does on so thin a matrix.
    """
    last = len(features) - 1
    for row in range(0, last + 1, 3):
        a, b, c = features[row], features[min(row + 1, last)], features[min(row + 2, last)]
        for column in range(0, row + 1, 3):
            x, y, z = features[column], features[min(column + 1, last)], features[min(column + 2, last)]
            ax = ay = az = bx = by = bz = cx = cy = cz = 0.0
            for edge in range(start, stop):
                one = slopes[edge] * a[edge]
                two = slopes[edge] * b[edge]
                three = slopes[edge] * c[edge]
                ax += one * x[edge]
                ay += one * y[edge]
                az += one * z[edge]
                bx += two * x[edge]
                by += two * y[edge]
                bz += two * z[edge]
                cx += three * x[edge]
                cy += three * y[edge]
                cz += three * z[edge]
            for place, total in enumerate((ax, ay, az, bx, by, bz, cx, cy, cz)):
                products[row + place // 3, column + place % 3] += weight * total


@vector_kernel
def eliminate_features(
    blocks: Ints,
    layout: Layout,
    features: Floats,
    system: System,
    block_weight: Floats,
    rhs: Floats,
    solution: Floats,
    products: Floats,
) -> None:
    """Forward substitution for a unit of each feature's coefficient; ``rhs`` and ``solution`` have a row a feature.

    ``products``, with two spare rows and columns, gains the weighted curvature that holds while the potentials stay.
    """
    runs, tails, heads = layout.runs, layout.tails, layout.heads
    conductances, tables, pivots = system
    for block in blocks:
        first, last = layout.node_starts[block], layout.node_starts[block + 1]
        table = _table(layout, block, tables)
        block_pivots = pivots[first:last]
        sums = np.zeros((2, last - first))
        for feature in range(len(features)):
            for run in range(layout.run_starts[block], layout.run_starts[block + 1]):
                start = runs[run]
                tail, head = np.uint64(tails[start] - first), np.uint64(heads[start] - first)
                one = two = 0.0
                for step in range(runs[run + 1] - start):
                    x = features[feature, start + step]
                    top, cross = x * conductances[0, start + step], x * conductances[1, start + step]
                    one += top
                    two += cross
                    sums[0, head + step] -= top
                    sums[1, head + step] -= cross
                sums[0, tail] += one
                sums[1, tail] += two
            block_rhs = rhs[feature, 2 * first : 2 * last]
            for node in range(last - first):
                block_rhs[2 * node], block_rhs[2 * node + 1] = sums[0, node], sums[1, node]
                sums[0, node] = sums[1, node] = 0.0
            _forward(table, block_pivots, block_rhs, solution[feature, 2 * first : 2 * last])
        stop = layout.edge_starts[block + 1]
        for start in range(layout.edge_starts[block], stop, _EDGES_IN_CACHE):
            _add_products(
                features, conductances[0], start, min(start + _EDGES_IN_CACHE, stop), block_weight[block], products
            )


@kernel
def begin_step(
    blocks: Ints, layout: Layout, targets: Floats, corrections: Floats, point: Point, system: System, step: NewtonStep
) -> None:
    """Begin a step towards each block's target for mu: how flows would move if scores and potentials stayed.

    ``moves`` holds a trial step, and ``corrections`` the fraction of its second-order error to allow for. On return
    the last two rows of ``moves`` hold the products that the step aims at.
    """
    variables, _, implied_slacks, surplus = point
    conductances, tables, pivots = system
    moves, rhs, solution = step
    for block in blocks:
        first, last = layout.node_starts[block], layout.node_starts[block + 1]
        for node in range(first, last):
            rhs[node, 0], rhs[node, 1] = surplus[node, 0], -surplus[node, 1]
        degree = (layout.edge_starts[block + 1] - layout.edge_starts[block]) / (layout.middles[block] - first)
        even, uneven = (1 - _UNEVEN) * targets[block], _UNEVEN * targets[block] * degree
        correction = corrections[block]
        for edge in _edges(layout, block):
            aim_q = even + uneven * variables[0, edge] - correction * moves[0, edge] * moves[2, edge]
            aim_p = even + uneven * variables[0, edge] - correction * moves[1, edge] * moves[3, edge]
            x, y = (
                aim_q / variables[0, edge] - implied_slacks[0, edge],
                aim_p / variables[1, edge] - implied_slacks[1, edge],
            )
            dq = conductances[0, edge] * x + conductances[1, edge] * y
            dp = -(conductances[1, edge] * x + conductances[2, edge] * y)
            moves[0, edge], moves[1, edge] = dq, dp
            moves[2, edge], moves[3, edge] = aim_q, aim_p
        _add_net_outflow(layout, block, moves, -1.0, rhs)
        table = _table(layout, block, tables)
        _forward(table, pivots[first:last], rhs[first:last].reshape(-1), solution[first:last].reshape(-1))


@vector_kernel
def finish_step(
    blocks: Ints, layout: Layout, changes: Floats, point: Point, system: System, step: NewtonStep, out: Floats
) -> None:
    """Finish the step, given the changes of the scores.

    ``out`` gets a column for each block: the largest relative decrease of any variable, and the second-order term of
    the sum of q z + p s.
    """
    tails, heads = layout.tails, layout.heads
    variables = point.variables
    conductances, tables, pivots = system
    moves, _, solution = step
    for block in blocks:
        first, last = layout.node_starts[block], layout.node_starts[block + 1]
        _backward(_table(layout, block, tables), pivots[first:last], solution[first:last].reshape(-1))
        for edge in _edges(layout, block):
            x = changes[edge] - solution[tails[edge], 0] + solution[heads[edge], 0]
            y = solution[heads[edge], 1] - solution[tails[edge], 1]
            cross = conductances[1, edge]
            moves[0, edge] += conductances[0, edge] * x + cross * y
            moves[1, edge] -= cross * x + conductances[2, edge] * y
        # Positive floats are in the order of their bits, and only a maximum of integers is vectorised.
        shrinkage = np.int64(0)
        second_order = 0.0
        for side in range(2):
            for edge in _edges(layout, block):
                flow, slack = variables[side, edge], variables[side + 2, edge]
                move = moves[side, edge]
                inverse = 1 / (flow * slack)
                rate = move * slack * inverse
                slack_rate = moves[side + 2, edge] * inverse - 1 - rate
                moves[side + 2, edge] = slack * slack_rate
                shrinkage = max(shrinkage, np.float64(-min(rate, slack_rate)).view(np.int64))
                second_order += move * slack * slack_rate
        out[0, block], out[1, block] = np.int64(shrinkage).view(np.float64), second_order


@kernel
def advance(blocks: Ints, layout: Layout, lengths: Floats, step: NewtonStep, point: Point) -> None:
    """Move each block along the step, by its own length."""
    variables, potentials, _, _ = point
    moves, _, solution = step
    for block in blocks:
        length = lengths[block]
        for part in range(4):
            for edge in _edges(layout, block):
                variables[part, edge] += length * moves[part, edge]
        for node in range(layout.node_starts[block], layout.node_starts[block + 1]):
            potentials[node, 0] += length * solution[node, 0]
            potentials[node, 1] += length * solution[node, 1]
