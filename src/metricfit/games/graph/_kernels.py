"""Kernels for the game on a graph: ``min_p  T log sum_y exp((scores(y) + sum_i w_i (L'p_i)[y_i]) / T)``.

Messages are passed in the units of the scores. A tour carries them from node to node, and at each node the predictor
makes its best reply to the rest of the graph, which is coordinate descent on p. The adversary is then the Gibbs
distribution. Tours stop at a gap of ``tol`` a node. ``tours = -1`` asks only for the value at the given p, and
alone allows ``T = 0``.
"""

import math

import numba
import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.games._jit import exp, kernel, vector_kernel
from metricfit.games.graph._junction_tree import Junction
from metricfit.games.graph._schedule import Schedule

# The columns of a graph's totals. COST is the least that a predictor can pay against the adversary.
VALUE, GAP, COST, ENTROPY = range(4)
_MOST_PRODUCTS = 2**22
_ODD_SERIES = np.array([2 / power for power in range(21, 0, -2)])


@numba.njit(forceinline=True, fastmath={"contract"}, error_model="numpy")
def _log(x: float) -> float:
    """``math.log`` of a normal positive number, in a form that a loop can run on vector instructions."""
    bits = np.float64(x).view(np.int64) + (0x3FF0000000000000 - 0x3FE6A09E667F3BCD)
    octaves = np.int64((bits >> 52) | 0x4330000000000000).view(np.float64) - (2.0**52 + 1023)
    rest = np.int64((bits & 0xFFFFFFFFFFFFF) + 0x3FE6A09E667F3BCD).view(np.float64)  # from sqrt(1/2) to sqrt(2)
    ratio, series = (rest - 1) / (rest + 1), 0.0
    for term in range(11):
        series = series * (ratio * ratio) + _ODD_SERIES[term]
    return octaves * math.log(2) + ratio * series


@vector_kernel
def _softmax(x: Floats, temperature: float, q: Floats) -> float:
    """Return ``T logsumexp(x / T)``, and if T is above 0 set ``q = softmax(x / T)``."""
    top, mass, coldness = x[0], 0.0, 1 / temperature
    for j in range(len(x)):
        top = max(top, x[j])
    if temperature == 0:
        return top
    for j in range(len(x)):
        q[j] = exp((x[j] - top) * coldness)
        mass += q[j]
    share = 1 / mass
    for j in range(len(x)):
        q[j] *= share
    return top + temperature * math.log(mass)


@vector_kernel
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@kernel
def _entropy(q: Floats) -> float:
    total = 0.0
    for j in range(len(q)):
        total -= q[j] * _log(max(q[j], 1e-300))
    return total


@vector_kernel
def _charge(costs: Floats, zero_one: bool, weight: float, p: Floats, belief: Floats) -> None:
    """Add to each class what the predictor would pay if it were the truth."""
    if zero_one:
        for j in range(len(p)):
            belief[j] += weight * (1 - p[j])
        return
    for a in range(len(p)):
        if p[a] > 0:
            stake = weight * p[a]
            for j in range(len(belief)):
                belief[j] += stake * costs[a, j]


@vector_kernel
def _judge(costs: Floats, zero_one: bool, q: Floats, p: Floats) -> tuple[int, int, float, float]:
    """Return the cheapest action under q, the dearest one that p takes, the least cost, and p's regret."""
    cheapest, dearest, least, most, paid = 0, 0, math.inf, -math.inf, 0.0
    for a in range(len(p)):
        if zero_one:
            risk = 1 - q[a]
        else:
            risk = 0.0
            for j in range(len(q)):
                risk += costs[a, j] * q[j]
        paid += p[a] * risk
        if risk < least:
            cheapest, least = a, risk
        if p[a] > 0 and risk > most:
            dearest, most = a, risk
    return cheapest, dearest, least, max(paid - least, 0.0)


@vector_kernel
def _level(weight: float, p: Floats, belief: Floats) -> None:
    """The best reply under zero-one cost: spend the weight on lowering the top beliefs to one level."""
    top = -math.inf
    for j in range(len(p)):
        belief[j] += weight * p[j]
        top = max(top, belief[j])
    level, size = -weight, len(p) + 1
    while size > 1:
        total, count = 0.0, 0
        for j in range(len(p)):
            inside = belief[j] - top >= level
            total += belief[j] - top if inside else 0.0
            count += inside
        if count >= size:
            break
        level, size = max(level, (total - weight) / count), count
    share = 1 / weight
    for j in range(len(p)):
        p[j] = max(belief[j] - top - level, 0.0) * share
        belief[j] -= weight * p[j]


@kernel
def _exchange(
    costs: Floats, weight: float, temperature: float, tol: float, p: Floats, belief: Floats, q: Floats
) -> None:
    """Approach the best reply under any costs, by moving probability from the dearest action to the cheapest."""
    value = _softmax(belief, temperature, q)
    for _ in range(len(p)):
        # A literal False would compile the callee a second time.
        cheapest, dearest, _least, regret = _judge(costs, bool(np.False_), q, p)
        if weight * regret <= tol or cheapest == dearest:
            return
        up = down = 1e-300
        bend_up = bend_down = reach_up = reach_down = 0.0
        for j in range(len(q)):
            change = costs[cheapest, j] - costs[dearest, j]
            rise, fall = max(change, 0.0), max(-change, 0.0)
            up, bend_up, reach_up = up + q[j] * rise, bend_up + q[j] * rise * rise, max(reach_up, rise)
            down, bend_down, reach_down = down + q[j] * fall, bend_down + q[j] * fall * fall, max(reach_down, fall)
        # The step makes the rising and falling parts of the slope equal. Newton's guess at it is tried first;
        # the second is too short but cannot raise the value.
        excess, moved = max(temperature * math.log(down / up) / weight, 0.0), 0.0
        for bend in (bend_up / up + bend_down / down, reach_up + reach_down):
            step = p[dearest] if excess >= bend * p[dearest] else excess / bend
            for j in range(len(q)):
                belief[j] += weight * (step - moved) * (costs[cheapest, j] - costs[dearest, j])
            moved, after = step, _softmax(belief, temperature, q)
            if after <= value:
                break
        p[cheapest], p[dearest], value = p[cheapest] + moved, p[dearest] - moved, after


@kernel
def _reply(
    costs: Floats, zero_one: bool, weight: float, temperature: float, tol: float, p: Floats, belief: Floats, q: Floats
) -> None:
    """Improve one node's predictor, and its belief with it."""
    if zero_one:
        _level(weight, p, belief)
    else:
        _exchange(costs, weight, temperature, tol, p, belief, q)


@kernel
def _settle(costs: Floats, zero_one: bool, weights: Floats, q: Floats, p: Floats) -> tuple[float, float]:
    """Return a graph's least cost and its predictor's regret. Nodes of no weight take their cheapest action."""
    cost = regrets = 0.0
    for node in range(len(weights)):
        cheapest, _, least, regret = _judge(costs, zero_one, q[node], p[node])
        cost, regrets = cost + weights[node] * least, regrets + weights[node] * regret
        if weights[node] == 0:
            for a in range(p.shape[1]):
                p[node, a] = a == cheapest
    return cost, regrets


@vector_kernel
def _send_by_product(gibbs: Floats, temperature: float, source: Floats, sent: Floats) -> None:
    """Set ``sent = T log(exp(source / T) @ gibbs)``, for vectors padded to a multiple of four."""
    size, coldness = len(source), 1 / temperature
    for j in range(size):
        source[j], sent[j] = exp(source[j] * coldness), 0.0
    for block in range(size // 4):
        i = 4 * block
        a, b, c, d = source[i], source[i + 1], source[i + 2], source[i + 3]
        for j in range(size):
            sent[j] += a * gibbs[i, j] + b * gibbs[i + 1, j] + c * gibbs[i + 2, j] + d * gibbs[i + 3, j]
    for j in range(size):
        sent[j] = temperature * _log(sent[j])


@kernel
def _sweep(
    steps: Ints,
    weights: Floats,
    ends: Ints,
    shares: Floats,
    tables: Floats,
    gibbs: Floats,
    temperature: float,
    beliefs: Floats,
    messages: Floats,
    costs: Floats,
    zero_one: bool,
    predictor: Floats,
    tol: float,
    work: Floats,
) -> None:
    """Send a message along each step. If there are ``weights``, the predictor replies at each node first.

    A belief is a node's score plus its costs and every message into it. The last column of ``messages`` is the
    constant that was taken out of each.
    """
    k, last = beliefs.shape[1], -1
    source, sent, terms = work[0], work[1], work[2, :k]
    for step in steps:
        node, target, share = ends[step], ends[step ^ 1], shares[step >> 1]
        if len(weights) and node != last and weights[node] > 0:
            _reply(costs, zero_one, weights[node], temperature, tol, predictor[node], beliefs[node], terms)
        last, top = node, -math.inf
        for j in range(k):
            source[j] = share * beliefs[node, j] - messages[step ^ 1, j]
            top = max(top, source[j])
        for j in range(k):
            source[j] -= top
        if len(gibbs):
            for j in range(k, len(source)):
                source[j] = 0.0
            _send_by_product(gibbs[step if len(tables) > 1 else step & 1], temperature, source, sent)
        else:
            table = step >> 1 if len(tables) > 1 else 0
            for j in range(k):
                for i in range(k):
                    terms[i] = source[i] + (tables[table, j, i] if step & 1 else tables[table, i, j])
                sent[j] = _softmax(terms, share * temperature, terms)
        for j in range(k):
            beliefs[target, j] += sent[j] - messages[step, j]
            messages[step, j] = sent[j]
        messages[step, k] = top


@vector_kernel
def _pairs_by_product(
    inward: Ints,
    ends: Ints,
    gibbs: Floats,
    temperature: float,
    beliefs: Floats,
    messages: Floats,
    q: Floats,
    pairs: Floats,
    work: Floats,
) -> None:
    """Set a forest's edge marginals, summed if there is one table: a child's marginal times its parent's given it."""
    k, size, coldness = beliefs.shape[1], work.shape[1], 1 / temperature
    parent, child = work[0], work[1]
    pairs.fill(0.0)
    for step in inward:
        node, above, table = ends[step], ends[step ^ 1], step >> 1 if len(pairs) > 1 else 0
        for j in range(k):
            parent[j] = beliefs[above, j] - messages[step, j] - messages[step ^ 1, k]
            child[j] = -messages[step ^ 1, j]
        for j in range(size):
            parent[j], child[j] = exp(parent[j] * coldness), exp(child[j] * coldness)
        for j in range(k):
            child[j] *= q[node, j]
        rows, columns = (0, 1) if step & 1 else (1, 0)
        for i in range(k):
            factor = work[rows, i]
            for j in range(k):
                pairs[table, i, j] += factor * work[columns, j]
    for table in range(len(pairs)):
        for i in range(k):
            for j in range(k):
                pairs[table, i, j] *= gibbs[2 * table, i, j]


@kernel
def _fit_margins(joint: Floats, rows: Floats, columns: Floats, work: Floats) -> None:
    """Give a flattened table the two marginals: scale down what is too heavy, then spread what is missing."""
    k, missing = len(rows), 0.0
    for i in range(k):
        total = 0.0
        for j in range(k):
            total += joint[i * k + j]
        if total > rows[i]:
            for j in range(k):
                joint[i * k + j] *= rows[i] / total
        work[0, i] = rows[i]
    for j in range(k):
        total = 0.0
        for i in range(k):
            total += joint[i * k + j]
        factor = columns[j] / total if total > columns[j] else 1.0
        for i in range(k):
            joint[i * k + j] *= factor
            work[0, i] -= joint[i * k + j]
        work[1, j] = max(columns[j] - total, 0.0)
        missing += work[1, j]
    if missing > 0:
        for i in range(k):
            for j in range(k):
                joint[i * k + j] += max(work[0, i], 0.0) * (work[1, j] / missing)


@kernel
def _pairs(
    inward: Ints,
    ends: Ints,
    shares: Floats,
    relaxed: bool,
    tables: Floats,
    temperature: float,
    beliefs: Floats,
    messages: Floats,
    q: Floats,
    pairs: Floats,
    work: Floats,
) -> float:
    """Set the edge marginals, summed if there is one table.

    A relaxed graph's are rounded to agree with the nodes', and their part of the entropy is returned.
    """
    k, entropy = beliefs.shape[1], 0.0
    joint = np.empty(k * k)
    pairs.fill(0.0)
    for step in inward:
        edge = step >> 1
        first, second, share, table = ends[2 * edge], ends[2 * edge + 1], shares[edge], edge if len(tables) > 1 else 0
        for i in range(k):
            lead = share * beliefs[first, i] - messages[2 * edge + 1, i]
            for j in range(k):
                joint[i * k + j] = tables[table, i, j] + lead + (share * beliefs[second, j] - messages[2 * edge, j])
        _softmax(joint, share * temperature, joint)
        if relaxed:
            _fit_margins(joint, q[first], q[second], work)
            entropy += share * (_entropy(joint) - _entropy(q[ends[step ^ 1]]))
        for i in range(k):
            for j in range(k):
                pairs[table, i, j] += joint[i * k + j]
    return entropy


@kernel
def _exponentiate(tables: Floats, temperature: float) -> Floats:
    """Return each ``exp(table / T)`` and then its transpose, padded.

    Return none if they would take too much room, or if products of them could leave the range of a float.
    """
    (n_tables, k, _), entries, largest = tables.shape, tables.ravel(), 0.0
    for score in entries:
        largest = max(largest, abs(score))
    size, coldness = (k + 3) // 4 * 4, 1 / temperature
    n_tables *= largest < 300 * temperature and n_tables * size * size <= _MOST_PRODUCTS
    gibbs, powers = np.zeros((2 * n_tables, size, size)), np.empty(n_tables * k * k)
    for entry in range(len(powers)):
        powers[entry] = exp(entries[entry] * coldness)
    for table in range(n_tables):
        for i in range(k):
            for j in range(k):
                gibbs[2 * table, i, j] = gibbs[2 * table + 1, j, i] = powers[(table * k + i) * k + j]
    return gibbs


@kernel
def play_pairwise(
    schedule: Schedule,
    graphs: Ints,
    places: Ints,
    costs: Floats,
    zero_one: bool,
    weights: Floats,
    stake: float,
    scores: Floats,
    tables: Floats,
    shared: bool,
    temperature: float,
    tol: float,
    tours: int,
    predictor: Floats,
    kept: Floats,
    adversary: Floats,
    pairs: Floats,
    totals: Floats,
) -> None:
    """Play forests exactly, and cyclic graphs by tree-reweighted messages, which ``kept`` holds between calls.

    ``weights``, ``predictor`` and ``kept`` span all the schedule's graphs. The other arrays span a batch, in which
    ``places`` gives each graph's first node, first table and row. Every weight is multiplied by ``stake``.
    """
    k, most = scores.shape[1], 0
    for graph in graphs:
        most = max(most, schedule.node_starts[graph + 1] - schedule.node_starts[graph])
    all_beliefs, fresh, work = np.empty((most, k)), np.empty((2 * most, k + 1)), np.zeros((3, (k + 3) // 4 * 4))
    outward, stakes = np.empty(0, np.intp), np.empty(most)
    products = _exponentiate(tables if shared else tables[:0], temperature)
    for slot, graph in enumerate(graphs):
        first, last = schedule.node_starts[graph], schedule.node_starts[graph + 1]
        base, top, relaxed = schedule.edge_starts[graph], schedule.edge_starts[graph + 1], schedule.cyclic[graph]
        n, m, at, table_at, row = last - first, top - base, places[slot, 0], places[slot, 1], places[slot, 2]
        ends, tour = schedule.ends[2 * base : 2 * top], schedule.tour[2 * base : 2 * top]
        inward = schedule.inward[base:top]
        shares, spares, w, p = schedule.shares[base:top], schedule.spares[first:last], stakes[:n], predictor[first:last]
        f, q, beliefs = scores[at : at + n], adversary[at : at + n], all_beliefs[:n]
        own = tables if shared else tables[table_at : table_at + m]
        joint = pairs[table_at : table_at + len(own)]
        messages = kept[2 * base : 2 * top] if relaxed else fresh[: 2 * m]
        gibbs = products[:0] if relaxed else products if shared else _exponentiate(own, temperature)
        if len(outward) < m:
            outward = np.empty(m, np.intp)

        staked = False
        for node in range(n):
            w[node] = stake * weights[first + node]
            for j in range(k):
                beliefs[node, j] = f[node, j]
            _charge(costs, zero_one, w[node], p[node], beliefs[node])
            staked = staked or w[node] > 0
        if relaxed:
            for step in range(2 * m):
                for j in range(k):
                    beliefs[ends[step ^ 1], j] += messages[step, j]
        else:
            messages.fill(0.0)
        for place in range(m):
            outward[place] = inward[m - 1 - place] ^ 1
        state = ends, shares, own, gibbs, temperature, beliefs, messages, costs, zero_one, p, tol / 4, work
        _sweep(inward, w[:0], *state)

        done, value, cost, gap, entropy = 0, 0.0, 0.0, 0.0, 0.0
        while True:
            for _ in range(min(tours - done, 1 + done // 2) if staked or relaxed else 0):
                for node in range(n):
                    if spares[node] == 1 and w[node] > 0:  # among these are the nodes that no edge reaches
                        _reply(costs, zero_one, w[node], temperature, tol / 4, p[node], beliefs[node], q[node])
                _sweep(tour, w, *state)
                done += 1
            value = 0.0
            for step in inward:
                value += messages[step, k]
            for node in range(n):
                if spares[node] > 0:
                    value += spares[node] * _softmax(beliefs[node], temperature, q[node])
            if tours < 0:
                break
            _sweep(outward[:m], w[:0], *state)
            for node in range(n):
                _softmax(beliefs[node], temperature, q[node])
            cost, gap = _settle(costs, zero_one, w, q, p)
            finished = done >= tours or not (staked or relaxed)
            if gap > tol * n and not finished:
                continue
            if len(gibbs):
                _pairs_by_product(inward, ends, gibbs, temperature, beliefs, messages, q, joint, work)
            else:
                entropy = _pairs(inward, ends, shares, relaxed, own, temperature, beliefs, messages, q, joint, work)
            rest = value - cost - _dot(f.ravel(), q.ravel()) - _dot(own.ravel(), joint.ravel())
            if relaxed:
                for node in range(n):
                    entropy += spares[node] * _entropy(q[node])
                gap = max(rest - temperature * entropy, 0.0)
            else:
                entropy = max(rest - gap, 0.0) / temperature
            if gap <= tol * n or finished:
                break
        totals[row, VALUE], totals[row, GAP], totals[row, COST], totals[row, ENTROPY] = value, gap, cost, entropy


@kernel
def index_entries(strides: Ints, width: int, k: int, index: Ints) -> None:
    """Set ``index`` to the place, under the strides, of each entry of a table over ``width`` nodes."""
    index[0], size = 0, 1
    for axis in range(width):
        for label in range(1, k):
            for entry in range(size):
                index[label * size + entry] = index[entry] + label * strides[axis]
        size *= k


@kernel
def _reduce(table: Floats, index: Ints, temperature: float, reduced: Floats, masses: Floats) -> None:
    """Set each place of ``reduced`` to ``T logsumexp(entries / T)`` of the entries that ``index`` sends there."""
    for place in range(len(reduced)):
        reduced[place], masses[place] = -math.inf, 0.0
    for entry in range(len(table)):
        reduced[index[entry]] = max(reduced[index[entry]], table[entry])
    if temperature > 0:
        for entry in range(len(table)):
            masses[index[entry]] += exp((table[entry] - reduced[index[entry]]) / temperature)
        for place in range(len(reduced)):
            reduced[place] += temperature * _log(masses[place])


@kernel
def play_junction(
    junction: Junction,
    schedule: Schedule,
    costs: Floats,
    zero_one: bool,
    weights: Floats,
    scores: Floats,
    tables: Floats,
    temperature: float,
    tol: float,
    tours: int,
    predictor: Floats,
    adversary: Floats,
    pairs: Floats,
    totals: Floats,
) -> None:
    """Play one graph on its junction tree, whose links ``schedule`` orders.

    Each table holds its log-marginal. A link holds the last message across it, so a new one adds only the change.
    """
    (n, k), starts, widths, ends = scores.shape, junction.table_starts, junction.widths, schedule.ends
    largest, n_links, staked = k, len(schedule.inward), False
    for node in range(n):
        largest, staked = max(largest, starts[node + 1] - starts[node]), staked or weights[node] > 0
    beliefs, messages = np.zeros(starts[n]), np.zeros(junction.message_starts[n_links])
    index, reduced, masses = np.empty(largest, np.intp), np.empty(largest), np.empty(largest)
    own_axis, before, after = np.zeros(junction.edge_strides.shape[1], np.intp), np.empty(k), np.empty(k)
    own_axis[0] = 1
    for node in range(n):
        for j in range(k):
            after[j] = scores[node, j]
        _charge(costs, zero_one, weights[node], predictor[node], after)
        for entry in range(starts[node + 1] - starts[node]):
            beliefs[starts[node] + entry] = after[entry % k]
    for edge, home in enumerate(junction.homes):
        index_entries(junction.edge_strides[edge], widths[home], k, index)
        flat = tables[edge if len(tables) > 1 else 0].ravel()
        for entry in range(starts[home + 1] - starts[home]):
            beliefs[starts[home] + entry] += flat[index[entry]]

    # Moves are steps, or ~node for a reply at a root. They go inward, then on tour, then outward.
    moves, n_moves = np.empty(4 * n_links + n, np.intp), n_links
    for place in range(n_links):
        moves[place] = schedule.inward[place]
    for node in range(n):
        if schedule.spares[node] > 0:
            moves[n_moves], n_moves = ~node, n_moves + 1
    for place in range(2 * n_links):
        moves[n_moves + place] = schedule.tour[place]
    for place in range(n_links):
        moves[n_moves + 2 * n_links + place] = schedule.inward[n_links - 1 - place] ^ 1
    bounds = 0, n_links, n_moves + 2 * n_links, n_moves + 3 * n_links

    stage, done, due, value, cost, gap = 0, 0, min(tours, 1) if staked else 0, 0.0, 0.0, 0.0
    while True:
        for move in moves[bounds[stage] : bounds[stage + 1]]:
            node = ends[move] if move >= 0 else ~move
            table = beliefs[starts[node] : starts[node + 1]]
            if stage == 1 and weights[node] > 0:
                index_entries(own_axis, widths[node], k, index)
                _reduce(table, index, temperature, before, masses)
                for j in range(k):
                    after[j] = before[j]
                _reply(costs, zero_one, weights[node], temperature, tol / 4, predictor[node], after, adversary[node])
                for entry in range(len(table)):
                    table[entry] += after[index[entry]] - before[index[entry]]
            if move < 0:
                continue
            target, link = ends[move ^ 1], move >> 1
            message = messages[junction.message_starts[link] : junction.message_starts[link + 1]]
            index_entries(junction.link_strides[move], widths[node], k, index)
            _reduce(table, index, temperature, reduced[: len(message)], masses)
            for place in range(len(message)):
                message[place], reduced[place] = reduced[place], reduced[place] - message[place]
            index_entries(junction.link_strides[move ^ 1], widths[target], k, index)
            for entry in range(starts[target + 1] - starts[target]):
                beliefs[starts[target] + entry] += reduced[index[entry]]
        done += stage == 1
        if stage < 2 and tours >= 0:
            stage = 1 if done < due else 2
            continue
        value = 0.0
        for node in range(n):
            index_entries(own_axis, widths[node], k, index)
            _reduce(beliefs[starts[node] : starts[node + 1]], index, temperature, before, masses)
            value += schedule.spares[node] * _softmax(before, temperature, adversary[node])
        totals[VALUE] = value
        if tours < 0:
            return
        cost, gap = _settle(costs, zero_one, weights, adversary, predictor)
        if gap <= tol * n or done >= tours:
            break
        stage, due = 1, min(tours, done + 1 + done // 2)

    pairs.fill(0.0)
    for edge, home in enumerate(junction.homes):
        table, flat = beliefs[starts[home] : starts[home + 1]], pairs[edge if len(pairs) > 1 else 0].ravel()
        _softmax(table, temperature, masses)
        index_entries(junction.edge_strides[edge], widths[home], k, index)
        for entry in range(len(table)):
            flat[index[entry]] += masses[entry]
    rest = value - cost - _dot(scores.ravel(), adversary.ravel()) - _dot(tables.ravel(), pairs.ravel())
    totals[GAP], totals[COST], totals[ENTROPY] = gap, cost, max(rest - gap, 0.0) / temperature
