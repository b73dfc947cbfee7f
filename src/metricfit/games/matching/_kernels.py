"""The interior-point steps of the matching game, block by block.

On each edge the adversary has a flow q and the predictor a flow p, with slacks z and s; each node has two
potentials, whose differences along an edge are u and a. With stake c and temperature t, the central path is

    z = u + c p + t (log q + 1) - score,    s = a - c q,    q z = p s = mu.

A Newton step moves ``(q, -p)`` by a symmetric 2 x 2 *conductance* times the change of ``(score - u, -a)``. So its
system is a graph Laplacian with matrices for weights. Nodes are eliminated in order, and each pivot is taken as the
sum of the node's remaining conductances, which avoids the cancellation of subtracting from a diagonal.

``state`` and ``moves`` have the rows q, p, z and s, and a column for each edge. A block's ``table`` has two rows for
each node, and two columns for each node of its smaller side and for the ground. Arithmetic on edges is kept apart
from loops that look nodes up, so that it runs on vector instructions.
"""

from typing import Any, NamedTuple

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.games._jit import exp, kernel, vector_kernel

# The share of the barrier that is dealt out by the adversary's flow. Few edges matter, and an even barrier lets those
# come so near their bounds that they cut every step short.
_UNEVEN = 0.75
# Indices that stay unsigned need no test for a negative value.
_ONE = np.uint64(1)
# The features of this many edges stay in the cache.
_PIECE = np.uint64(512)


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


@kernel
def _table(layout: Layout, block: int, tables: Floats) -> Floats:
    n_nodes = layout.node_starts[block + 1] - layout.node_starts[block]
    return tables[layout.table_starts[block] : layout.table_starts[block + 1]].reshape(2 * n_nodes, -1)


@kernel
def _edges(layout: Layout, block: int) -> range:
    return range(layout.edge_starts[block], layout.edge_starts[block + 1])


@kernel
def _send(layout: Layout, block: int, flows: Floats, sign: float, sums: Floats) -> None:
    """Add to each node what leaves it, less what enters, of the first row of flows and ``sign`` times the second."""
    tails, heads = layout.tails, layout.heads
    for edge in _edges(layout, block):
        tail, head, one, two = tails[edge], heads[edge], flows[0, edge], sign * flows[1, edge]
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
    stake: float,
    temperature: float,
    state: Floats,
    potentials: Floats,
    implied: Floats,
    surplus: Floats,
    found: Floats,
) -> None:
    """Find the slacks that the potentials imply, and each node's surplus of both flows.

    ``found`` gets a column for each block: the payoff without its constant, how far the value may lie above it and
    below it, the sum of q z + p s, and the largest surplus. The bounds price each best response by the potentials,
    with flows of at most 1.
    """
    tails, heads, paid = layout.tails, layout.heads, layout.paid
    coldness = 1 / max(temperature, 1e-200)
    for block in blocks:
        first, ground = layout.node_starts[block], layout.node_starts[block + 1] - 1
        for node in range(first, ground + 1):
            surplus[node, 0] = surplus[node, 1] = -layout.supply[node]
        _send(layout, block, state, 1.0, surplus)
        for edge in _edges(layout, block):
            tail, head = tails[edge], heads[edge]
            u, a = potentials[tail, 0] - potentials[head, 0], potentials[tail, 1] - potentials[head, 1]
            implied[0, edge], implied[1, edge] = u, a
        payoff = above = below = products = worst = 0.0
        for edge in _edges(layout, block):
            q, p, c, t = state[0, edge], state[1, edge], stake * paid[edge], temperature * paid[edge]
            gain, slack = scores[edge] - implied[0, edge] - c * p, implied[1, edge] - c * q
            implied[0, edge], implied[1, edge] = t * (logs[edge] + 1) - gain, slack
            best = t * exp(gain * coldness - 1) if gain < t else gain
            payoff += q * (scores[edge] - c * p - t * logs[edge])
            above += best - q * (gain - t * logs[edge])
            below += max(-slack, 0.0) + p * slack
            products += q * state[2, edge] + p * state[3, edge]
        for node in range(first, ground):
            above += abs(surplus[node, 0] * potentials[node, 0])
            below += abs(surplus[node, 1] * potentials[node, 1])
            worst = max(worst, abs(surplus[node, 0]), abs(surplus[node, 1]))
        found[0, block], found[1, block], found[2, block] = payoff, above, below
        found[3, block], found[4, block] = products, worst


@kernel
def _invert(table: Floats, row: int, start: int, pivot: Floats) -> None:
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
def assemble(
    blocks: Ints,
    layout: Layout,
    stake: float,
    temperature: float,
    state: Floats,
    conductances: Floats,
    tables: Floats,
    pivots: Floats,
) -> None:
    """Enter each edge's conductance in its block's table, and find the pivots of the larger side."""
    tails, heads, paid = layout.tails, layout.heads, layout.paid
    for block in blocks:
        first, middle, ground = layout.node_starts[block], layout.middles[block], layout.node_starts[block + 1] - 1
        table = _table(layout, block, tables)
        start, width = layout.table_starts[block], table.shape[1]
        tables[start : start + table.size] = 0.0
        for edge in _edges(layout, block):
            q, p, c = state[0, edge], state[1, edge], stake * paid[edge]
            z, s = state[2, edge] + temperature * paid[edge], state[3, edge]
            scale = 1 / (z * s + c * c * q * p)
            conductances[0, edge] = q * s * scale
            conductances[1, edge] = -c * q * p * scale
            conductances[2, edge] = -p * z * scale
        for edge in _edges(layout, block):
            tail, head = np.intp(tails[edge]), np.intp(heads[edge])
            place = np.uint64(start + 2 * (min(tail, head) - first) * width + 2 * (max(tail, head) - middle))
            below, cross = place + np.uint64(width), conductances[1, edge]
            tables[place], tables[place + _ONE] = conductances[0, edge], cross
            tables[below], tables[below + _ONE] = cross, conductances[2, edge]
        for node in range(first, min(middle, ground)):
            _invert(table, 2 * (node - first), 0, pivots[node])


@vector_kernel
def eliminate(blocks: Ints, layout: Layout, start: int, stop: int, tables: Floats, pivots: Floats) -> None:
    """Finish the table rows and pivots of the smaller side's nodes from ``start`` up to ``stop``."""
    for block in blocks:
        first, middle, ground = layout.node_starts[block], layout.middles[block], layout.node_starts[block + 1] - 1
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
                a, b, c, d = a * top + c * cross, a * cross + c * bottom, b * top + d * cross, b * cross + d * bottom
                for later in range(np.uint64(column + 2), width):
                    x, y = one[later], two[later]
                    upper[later] += a * x + b * y
                    lower[later] += c * x + d * y
            _invert(table, row, column + 2, pivots[node])


@vector_kernel
def _forward(table: Floats, pivots: Floats, loads: Floats, shares: Floats) -> None:
    """Pass each node's load on to the later nodes. ``shares`` gets what is left, times the node's pivot."""
    n_larger, width = (table.shape[0] - table.shape[1]) // 2, np.uint64(table.shape[1])
    later = loads[2 * n_larger :]
    for node in range(len(pivots) - 1):
        x = pivots[node, 0] * loads[2 * node] + pivots[node, 1] * loads[2 * node + 1]
        y = pivots[node, 1] * loads[2 * node] + pivots[node, 2] * loads[2 * node + 1]
        shares[2 * node], shares[2 * node + 1] = x, y
        for column in range(np.uint64(max(0, 2 * (node + 1 - n_larger))), width):
            later[column] += x * table[2 * node, column] + y * table[2 * node + 1, column]


@vector_kernel
def _backward(table: Floats, pivots: Floats, shares: Floats) -> None:
    """Turn the shares into the potentials' changes, from the last node to the first. The ground's stay 0."""
    n_larger, width = (table.shape[0] - table.shape[1]) // 2, np.uint64(table.shape[1])
    later = shares[2 * n_larger :]
    for node in range(len(pivots) - 2, -1, -1):
        x = y = 0.0
        for column in range(np.uint64(max(0, 2 * (node + 1 - n_larger))), width):
            x += table[2 * node, column] * later[column]
            y += table[2 * node + 1, column] * later[column]
        shares[2 * node] += pivots[node, 0] * x + pivots[node, 1] * y
        shares[2 * node + 1] += pivots[node, 1] * x + pivots[node, 2] * y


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
                one, two, three = slopes[edge] * a[edge], slopes[edge] * b[edge], slopes[edge] * c[edge]
                ax, ay, az = ax + one * x[edge], ay + one * y[edge], az + one * z[edge]
                bx, by, bz = bx + two * x[edge], by + two * y[edge], bz + two * z[edge]
                cx, cy, cz = cx + three * x[edge], cy + three * y[edge], cz + three * z[edge]
            for place, total in enumerate((ax, ay, az, bx, by, bz, cx, cy, cz)):
                products[row + place // 3, column + place % 3] += weight * total


@vector_kernel
def spread(
    blocks: Ints,
    layout: Layout,
    features: Floats,
    conductances: Floats,
    tables: Floats,
    pivots: Floats,
    weights: Floats,
    loads: Floats,
    shares: Floats,
    products: Floats,
) -> None:
    """Eliminate the load that a unit of each feature's coefficient puts on the nodes; results have a row a feature.

    ``products``, with two spare rows and columns, gains the weighted curvature that holds while the potentials stay.
    """
    runs, tails, heads = layout.runs, layout.tails, layout.heads
    for block in blocks:
        first, last = layout.node_starts[block], layout.node_starts[block + 1]
        table, own, sums = _table(layout, block, tables), pivots[first:last], np.zeros((2, last - first))
        for feature in range(len(features)):
            for run in range(layout.run_starts[block], layout.run_starts[block + 1]):
                start = runs[run]
                tail, head = np.uint64(tails[start] - first), np.uint64(heads[start] - first)
                one = two = 0.0
                for step in range(runs[run + 1] - start):
                    x = features[feature, start + step]
                    top, cross = x * conductances[0, start + step], x * conductances[1, start + step]
                    one, two = one + top, two + cross
                    sums[0, head + step] -= top
                    sums[1, head + step] -= cross
                sums[0, tail] += one
                sums[1, tail] += two
            load = loads[feature, 2 * first : 2 * last]
            for node in range(last - first):
                load[2 * node], load[2 * node + 1] = sums[0, node], sums[1, node]
                sums[0, node] = sums[1, node] = 0.0
            _forward(table, own, load, shares[feature, 2 * first : 2 * last])
        stop = layout.edge_starts[block + 1]
        for start in range(layout.edge_starts[block], stop, _PIECE):
            _add_products(features, conductances[0], start, min(start + _PIECE, stop), weights[block], products)


@kernel
def pull(
    blocks: Ints,
    layout: Layout,
    targets: Floats,
    corrections: Floats,
    state: Floats,
    implied: Floats,
    surplus: Floats,
    conductances: Floats,
    tables: Floats,
    pivots: Floats,
    moves: Floats,
    loads: Floats,
    shares: Floats,
) -> None:
    """Begin a step towards each block's target for mu: how flows would move if scores and potentials stayed.

    ``moves`` holds a trial step, and ``corrections`` the share of its second-order error to allow for. On return
    the last two columns of ``moves`` hold the products that the step aims at.
    """
    for block in blocks:
        first, last = layout.node_starts[block], layout.node_starts[block + 1]
        for node in range(first, last):
            loads[node, 0], loads[node, 1] = surplus[node, 0], -surplus[node, 1]
        degree = (layout.edge_starts[block + 1] - layout.edge_starts[block]) / (layout.middles[block] - first)
        even, uneven = (1 - _UNEVEN) * targets[block], _UNEVEN * targets[block] * degree
        share = corrections[block]
        for edge in _edges(layout, block):
            aim_q = even + uneven * state[0, edge] - share * moves[0, edge] * moves[2, edge]
            aim_p = even + uneven * state[0, edge] - share * moves[1, edge] * moves[3, edge]
            x, y = aim_q / state[0, edge] - implied[0, edge], aim_p / state[1, edge] - implied[1, edge]
            dq = conductances[0, edge] * x + conductances[1, edge] * y
            dp = -(conductances[1, edge] * x + conductances[2, edge] * y)
            moves[0, edge], moves[1, edge], moves[2, edge], moves[3, edge] = dq, dp, aim_q, aim_p
        _send(layout, block, moves, -1.0, loads)
        table = _table(layout, block, tables)
        _forward(table, pivots[first:last], loads[first:last].reshape(-1), shares[first:last].reshape(-1))


@vector_kernel
def push(
    blocks: Ints,
    layout: Layout,
    changes: Floats,
    state: Floats,
    conductances: Floats,
    tables: Floats,
    pivots: Floats,
    moves: Floats,
    shares: Floats,
    found: Floats,
) -> None:
    """Finish the step, given the changes of the scores. ``shares`` becomes the change of the potentials.

    ``found`` gets a column for each block: the fastest relative fall of any variable, and the second-order term of
    the sum of q z + p s.
    """
    tails, heads = layout.tails, layout.heads
    for block in blocks:
        first, last = layout.node_starts[block], layout.node_starts[block + 1]
        _backward(_table(layout, block, tables), pivots[first:last], shares[first:last].reshape(-1))
        for edge in _edges(layout, block):
            x = changes[edge] - shares[tails[edge], 0] + shares[heads[edge], 0]
            y = shares[heads[edge], 1] - shares[tails[edge], 1]
            cross = conductances[1, edge]
            moves[0, edge] += conductances[0, edge] * x + cross * y
            moves[1, edge] -= cross * x + conductances[2, edge] * y
        # Positive floats are in the order of their bits, and only a maximum of integers is vectorised.
        fall, bend = np.int64(0), 0.0
        for side in range(2):
            for edge in _edges(layout, block):
                flow, slack, move = state[side, edge], state[side + 2, edge], moves[side, edge]
                inverse = 1 / (flow * slack)
                rate = move * slack * inverse
                slack_rate = moves[side + 2, edge] * inverse - 1 - rate
                moves[side + 2, edge] = slack * slack_rate
                fall = max(fall, np.float64(-min(rate, slack_rate)).view(np.int64))
                bend += move * slack * slack_rate
        found[0, block], found[1, block] = np.int64(fall).view(np.float64), bend


@kernel
def advance(
    blocks: Ints, layout: Layout, steps: Floats, moves: Floats, shares: Floats, state: Floats, potentials: Floats
) -> None:
    for block in blocks:
        step = steps[block]
        for part in range(4):
            for edge in _edges(layout, block):
                state[part, edge] += step * moves[part, edge]
        for node in range(layout.node_starts[block], layout.node_starts[block + 1]):
            potentials[node, 0] += step * shares[node, 0]
            potentials[node, 1] += step * shares[node, 1]
