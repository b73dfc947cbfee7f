"""Message passing for the game on a graph.

With costs L, node weights w, a temperature T and the predictor's probabilities p at each node, the game's value is

    min_p  T log sum_y exp((score(y) + sum_i w_i (L'p_i)[y_i]) / T)

For a fixed p that is the log partition function of a graphical model, which sum-product computes, and the adversary q
is the model's Gibbs distribution. The minimum is found by block coordinate descent: a *sweep* carries messages from
node to node, and at each node the predictor makes its best response to the rest of the graph.

Messages are in the log domain, in the units of the scores. A node's *belief* is its score, plus its costs, plus every
message into it. A *step* is an edge with a direction, as ``_schedule.py`` numbers them: ``step >> 1`` is its edge,
and ``step ^ 1`` is the step back.

The entry points are ``play_pairwise`` and ``play_junction``. They share this file with their parts because numba's
cache misses edits to other files.

References
----------
Fathony, Rezaei, Bashiri, Zhang and Ziebart, "Distributionally Robust Graphical Models" (NeurIPS 2018): the game.
Wainwright and Jordan, "Graphical Models, Exponential Families, and Variational Inference" (2008): sum-product,
junction trees and tree-reweighted messages.
"""

import math
from typing import NamedTuple

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.games._jit import compiled_with, exp, kernel, vector_kernel
from metricfit.games.graph._junction_tree import Junction
from metricfit.games.graph._schedule import Schedule

# As ``max_sweeps``, this asks only for the value at the given predictor. It alone allows a temperature of 0.
VALUE_ONLY = -1
# The columns of ``Play.totals``.
_VALUE, _GAP, _COST, _ENTROPY = range(4)
# Edge scores are exponentiated once if that takes at most so many numbers, and no exponent is larger than this.
_MAX_POTENTIALS = 2**22
_MAX_EXPONENT = 300
# log(x) = 2 atanh(r) = 2 (r + r^3 / 3 + r^5 / 5 + ...), for r = (x - 1) / (x + 1). The highest power comes first.
_ATANH_SERIES = np.array([2 / power for power in range(21, 0, -2)])
_BITS_OF_ONE = 0x3FF0000000000000
_BITS_OF_SQRT_HALF = 0x3FE6A09E667F3BCD


class Costs(NamedTuple):
    """``table[action, class]``, and whether it is the zero-one cost, whose best response has a closed form."""

    table: Floats
    zero_one: bool


class SweepOptions(NamedTuple):
    """Sweeps stop at a gap of ``tol`` for each node. Every node's weight is multiplied by ``cost_scale``."""

    temperature: float
    tol: float
    max_sweeps: int
    cost_scale: float


class State(NamedTuple):
    """What lasts between calls, for all the graphs of a schedule."""

    node_weights: Floats
    predictor: Floats
    messages: Floats  # used by relaxed graphs alone
    seeds: Array  # each graph's random state, which orders the neighbours of its hubs


class Play(NamedTuple):
    """The outcome for a batch. ``pairs`` has a table for each edge, or their sum for each graph if scores are shared.

    ``value - gap`` is what the adversary proves: its expected score, plus ``cost``, plus T times ``entropy``.
    """

    adversary: Floats
    pairs: Floats
    totals: Floats

    @property
    def value(self) -> Floats:
        return self.totals[:, _VALUE]

    @property
    def gap(self) -> Floats:
        return self.totals[:, _GAP]

    @property
    def cost(self) -> Floats:
        """The least that a predictor can pay against the adversary."""
        return self.totals[:, _COST]

    @property
    def entropy(self) -> Floats:
        return self.totals[:, _ENTROPY]


# Arithmetic


@compiled_with(forceinline=True, fastmath={"contract"})
def _log(x: float) -> float:
    """``math.log`` of a normal positive number, in a form that a loop can run on vector instructions."""
    # Write x as mantissa * 2^exponent, with the mantissa between sqrt(1/2) and sqrt(2).
    bits = np.float64(x).view(np.int64) + (_BITS_OF_ONE - _BITS_OF_SQRT_HALF)
    exponent = np.int64((bits >> 52) | 0x4330000000000000).view(np.float64) - (2.0**52 + 1023)
    mantissa = np.int64((bits & 0xFFFFFFFFFFFFF) + _BITS_OF_SQRT_HALF).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for term in range(11):
        series = series * (ratio * ratio) + _ATANH_SERIES[term]
    return exponent * math.log(2) + ratio * series


@vector_kernel
def _softmax(x: Floats, temperature: float, q: Floats) -> float:
    """Return ``T logsumexp(x / T)``, and if T is above 0 set ``q = softmax(x / T)``."""
    largest = x[0]
    for j in range(len(x)):
        largest = max(largest, x[j])
    if temperature == 0:
        return largest
    inverse_temperature = 1 / temperature
    total = 0.0
    for j in range(len(x)):
        q[j] = exp((x[j] - largest) * inverse_temperature)
        total += q[j]
    normaliser = 1 / total
    for j in range(len(x)):
        q[j] *= normaliser
    return largest + temperature * math.log(total)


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


# The predictor at one node


@vector_kernel
def _add_costs(costs: Costs, weight: float, p: Floats, belief: Floats) -> None:
    """Add ``weight * L'p`` to the belief: for each class, what the predictor would pay if it were the truth."""
    if costs.zero_one:
        for j in range(len(p)):
            belief[j] += weight * (1 - p[j])
        return
    table = costs.table
    for action in range(len(p)):
        if p[action] > 0:
            scale = weight * p[action]
            for j in range(len(belief)):
                belief[j] += scale * table[action, j]


@vector_kernel
def _compare_actions(costs: Costs, q: Floats, p: Floats) -> tuple[int, int, float, float]:
    """Return the cheapest action under q, the dearest one that p takes, the least risk, and p's regret."""
    table = costs.table
    cheapest, least_risk = 0, math.inf
    dearest, most_risk = 0, -math.inf
    expected_risk = 0.0
    for action in range(len(p)):
        if costs.zero_one:
            risk = 1 - q[action]
        else:
            risk = 0.0
            for j in range(len(q)):
                risk += table[action, j] * q[j]
        expected_risk += p[action] * risk
        if risk < least_risk:
            cheapest, least_risk = action, risk
        if p[action] > 0 and risk > most_risk:
            dearest, most_risk = action, risk
    return cheapest, dearest, least_risk, max(expected_risk - least_risk, 0.0)


@vector_kernel
def _respond_to_zero_one(weight: float, p: Floats, belief: Floats) -> None:
    """Make the exact best response under zero-one cost, at any temperature, by water-filling.

    With b the belief before the predictor's part, ``p = max(b - level, 0) / weight``: the projection of ``b / weight``
    on the simplex. Michelot's algorithm finds the level, by dropping the classes below it until none is left to drop.
    """
    largest = -math.inf
    for j in range(len(p)):
        belief[j] += weight * p[j]
        largest = max(largest, belief[j])
    level = -weight  # measured from the largest belief
    n_active = len(p) + 1
    while n_active > 1:
        total = 0.0
        count = 0
        for j in range(len(p)):
            active = belief[j] - largest >= level
            total += belief[j] - largest if active else 0.0
            count += active
        if count >= n_active:
            break
        level = max(level, (total - weight) / count)
        n_active = count
    inverse_weight = 1 / weight
    for j in range(len(p)):
        p[j] = max(belief[j] - largest - level, 0.0) * inverse_weight
        belief[j] -= weight * p[j]


@kernel
def _respond_to_any_costs(
    costs: Costs, weight: float, options: SweepOptions, p: Floats, belief: Floats, q: Floats
) -> None:
    """Approach the best response by pairwise Frank-Wolfe steps, each from the dearest action to the cheapest.

    Moving probability s changes the belief by ``weight * s * d``, with d the difference of the two actions' costs.
    The value is least where ``E_q[max(d, 0)] = E_q[max(-d, 0)]``, and the step solves that in logarithms.
    """
    table = costs.table
    temperature = options.temperature
    value = _softmax(belief, temperature, q)
    for _ in range(len(p)):
        cheapest, dearest, _least_risk, regret = _compare_actions(costs, q, p)
        if weight * regret <= options.tol / 4 or cheapest == dearest:
            return
        mean_rise = mean_fall = 1e-300
        mean_square_rise = mean_square_fall = 0.0
        largest_rise = largest_fall = 0.0
        for j in range(len(q)):
            difference = table[cheapest, j] - table[dearest, j]
            rise = max(difference, 0.0)
            mean_rise += q[j] * rise
            mean_square_rise += q[j] * rise * rise
            largest_rise = max(largest_rise, rise)
            fall = max(-difference, 0.0)
            mean_fall += q[j] * fall
            mean_square_fall += q[j] * fall * fall
            largest_fall = max(largest_fall, fall)
        imbalance = max(temperature * math.log(mean_fall / mean_rise) / weight, 0.0)

        # Newton's step is tried first. The bound on the curvature gives a shorter one, which cannot raise the value.
        newton_curvature = mean_square_rise / mean_rise + mean_square_fall / mean_fall
        moved = 0.0
        for curvature in (newton_curvature, largest_rise + largest_fall):
            step = p[dearest] if imbalance >= curvature * p[dearest] else imbalance / curvature
            for j in range(len(q)):
                belief[j] += weight * (step - moved) * (table[cheapest, j] - table[dearest, j])
            moved = step
            new_value = _softmax(belief, temperature, q)
            if new_value <= value:
                break
        p[cheapest] += moved
        p[dearest] -= moved
        value = new_value


@kernel
def _respond(costs: Costs, weight: float, options: SweepOptions, p: Floats, belief: Floats, scratch: Floats) -> None:
    """Improve one node's predictor, and update its belief to match."""
    if costs.zero_one:
        _respond_to_zero_one(weight, p, belief)
    else:
        _respond_to_any_costs(costs, weight, options, p, belief, scratch)


@kernel
def _cost_and_regret(costs: Costs, node_weights: Floats, q: Floats, p: Floats) -> tuple[float, float]:
    """Return a graph's least cost and its predictor's regret. Nodes of no weight are given their cheapest action."""
    total_cost = total_regret = 0.0
    for node in range(len(node_weights)):
        cheapest, _, least_risk, regret = _compare_actions(costs, q[node], p[node])
        total_cost += node_weights[node] * least_risk
        total_regret += node_weights[node] * regret
        if node_weights[node] == 0:
            for action in range(p.shape[1]):
                p[node, action] = action == cheapest
    return total_cost, total_regret


# The order of a sweep


@kernel
def _shuffle_sweep(ends: Ints, inward: Ints, n_nodes: int, seed: Array, sweep: Ints) -> None:
    """Set ``sweep`` to a depth-first walk of a forest that takes each node's children in a new random order.

    The d neighbours of a hub all push on its one belief. Coordinate descent on such variables needs about d^2 sweeps
    in a fixed order, and a number that does not grow with d if the order changes: see Lee and Wright, "Random
    Permutations Fix a Worst Case for Cyclic Coordinate Descent" (2019).
    """
    shuffled = np.empty(len(inward), np.intp)
    for place in range(len(inward)):  # Fisher and Yates's shuffle, from a linear congruential generator
        seed[0] = seed[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = np.intp(seed[0] >> np.uint64(33)) % (place + 1)
        shuffled[place] = shuffled[other]
        shuffled[other] = inward[place]

    lengths = np.zeros(n_nodes, np.intp)  # the steps that the walk takes below each node
    is_child = np.zeros(n_nodes, np.intp)
    for step in inward:
        lengths[ends[step ^ 1]] += lengths[ends[step]] + 2
        is_child[ends[step]] = 1
    starts = np.zeros(n_nodes, np.intp)  # where those steps start: at first, counted from where the parent's do
    taken = np.zeros(n_nodes, np.intp)
    for step in shuffled:
        child, parent = ends[step], ends[step ^ 1]
        starts[child] = taken[parent] + 1
        taken[parent] += lengths[child] + 2
    n_steps = 0
    for node in range(n_nodes):
        if not is_child[node]:
            starts[node] = n_steps
            n_steps += lengths[node]
    for place in range(len(inward) - 1, -1, -1):
        step = inward[place]
        child, parent = ends[step], ends[step ^ 1]
        starts[child] += starts[parent]
        sweep[starts[child] - 1] = step ^ 1
        sweep[starts[child] + lengths[child]] = step


# Forests and relaxed graphs


class _Graph(NamedTuple):
    """One graph's part of the schedule and of the state, with the arrays that its messages work on."""

    ends: Ints
    inward: Ints
    edge_entropy_weights: Floats
    relaxed: bool
    tables: Floats  # one for each edge, or one for them all
    potentials: Floats  # see `_exponentiate`; empty if messages must stay in the log domain
    node_weights: Floats
    predictor: Floats
    beliefs: Floats
    messages: Floats  # a row for each step, whose last entry is the constant that was taken out of the others
    scratch: Floats  # three rows, padded as the potentials are


@kernel
def _exponentiate(tables: Floats, temperature: float) -> Floats:
    """Return each ``exp(table / T)`` and then its transpose, padded with zeros to a multiple of four classes.

    Return none if they would take too much room, or if products of them could leave the range of a float.
    """
    n_tables, n_classes, _ = tables.shape
    entries = tables.ravel()
    largest = 0.0
    for score in entries:
        largest = max(largest, abs(score))
    padded = (n_classes + 3) // 4 * 4
    if not (largest < _MAX_EXPONENT * temperature and n_tables * padded * padded <= _MAX_POTENTIALS):
        n_tables = 0

    inverse_temperature = 1 / temperature
    powers = np.empty(n_tables * n_classes * n_classes)
    for entry in range(len(powers)):
        powers[entry] = exp(entries[entry] * inverse_temperature)
    potentials = np.zeros((2 * n_tables, padded, padded))
    for table in range(n_tables):
        for i in range(n_classes):
            for j in range(n_classes):
                power = powers[(table * n_classes + i) * n_classes + j]
                potentials[2 * table, i, j] = power
                potentials[2 * table + 1, j, i] = power
    return potentials


@vector_kernel
def _message_by_product(potential: Floats, temperature: float, cavity: Floats, message: Floats) -> None:
    """Set ``message = T log(exp(cavity / T) @ potential)``, four rows at a time. ``cavity`` is overwritten."""
    size = len(cavity)
    inverse_temperature = 1 / temperature
    for j in range(size):
        cavity[j] = exp(cavity[j] * inverse_temperature)
        message[j] = 0.0
    for block in range(size // 4):
        i = 4 * block
        a, b, c, d = cavity[i], cavity[i + 1], cavity[i + 2], cavity[i + 3]
        for j in range(size):
            message[j] += (
                a * potential[i, j] + b * potential[i + 1, j] + c * potential[i + 2, j] + d * potential[i + 3, j]
            )
    for j in range(size):
        message[j] = temperature * _log(message[j])


@kernel
def _pass_messages(graph: _Graph, steps: Ints, costs: Costs, options: SweepOptions, responding: bool) -> None:
    """Send a message along each step. If ``responding``, the predictor first responds at the node that it leaves.

    With the edge's entropy weight r, the tree-reweighted message from node s to node t is

        m_st[j] = r T logsumexp_i((table[i, j] + cavity[i]) / (r T)),    cavity = r * belief_s - m_ts

    On a forest r is 1, and this is sum-product.
    """
    ends, beliefs, messages = graph.ends, graph.beliefs, graph.messages
    tables, potentials = graph.tables, graph.potentials
    node_weights, predictor = graph.node_weights, graph.predictor
    n_classes = beliefs.shape[1]
    cavity, message, terms = graph.scratch[0], graph.scratch[1], graph.scratch[2, :n_classes]
    previous = -1
    for step in steps:
        source, target = ends[step], ends[step ^ 1]
        if responding and source != previous and node_weights[source] > 0:
            _respond(costs, node_weights[source], options, predictor[source], beliefs[source], terms)
        previous = source

        entropy_weight = graph.edge_entropy_weights[step >> 1]
        largest = -math.inf
        for j in range(n_classes):
            cavity[j] = entropy_weight * beliefs[source, j] - messages[step ^ 1, j]
            largest = max(largest, cavity[j])
        for j in range(n_classes):
            cavity[j] -= largest

        if len(potentials):
            for j in range(n_classes, len(cavity)):
                cavity[j] = 0.0
            potential = potentials[step if len(tables) > 1 else step & 1]
            _message_by_product(potential, options.temperature, cavity, message)
        else:
            table = step >> 1 if len(tables) > 1 else 0
            for j in range(n_classes):
                for i in range(n_classes):
                    terms[i] = cavity[i] + (tables[table, j, i] if step & 1 else tables[table, i, j])
                message[j] = _softmax(terms, entropy_weight * options.temperature, terms)

        for j in range(n_classes):
            beliefs[target, j] += message[j] - messages[step, j]
            messages[step, j] = message[j]
        messages[step, n_classes] = largest


@vector_kernel
def _edge_marginals_by_product(graph: _Graph, temperature: float, q: Floats, pairs: Floats) -> None:
    """Set a forest's edge marginals, summed if there is one table: a child's marginal times its parent's given it.

    Each is an outer product times the edge's potential, so a shared potential multiplies their sum only once.
    """
    beliefs, messages, scratch, potentials = graph.beliefs, graph.messages, graph.scratch, graph.potentials
    n_classes = beliefs.shape[1]
    inverse_temperature = 1 / temperature
    parent_factor, child_factor = scratch[0], scratch[1]
    pairs.fill(0.0)
    for step in graph.inward:
        child, parent = graph.ends[step], graph.ends[step ^ 1]
        for j in range(n_classes):
            parent_factor[j] = beliefs[parent, j] - messages[step, j] - messages[step ^ 1, n_classes]
            child_factor[j] = -messages[step ^ 1, j]
        for j in range(scratch.shape[1]):
            parent_factor[j] = exp(parent_factor[j] * inverse_temperature)
            child_factor[j] = exp(child_factor[j] * inverse_temperature)
        for j in range(n_classes):
            child_factor[j] *= q[child, j]

        table = step >> 1 if len(pairs) > 1 else 0
        first, second = (0, 1) if step & 1 else (1, 0)  # the rows of scratch for the edge's two ends
        for i in range(n_classes):
            factor = scratch[first, i]
            for j in range(n_classes):
                pairs[table, i, j] += factor * scratch[second, j]
    for table in range(len(pairs)):
        for i in range(n_classes):
            for j in range(n_classes):
                pairs[table, i, j] *= potentials[2 * table, i, j]


@kernel
def _round_to_marginals(joint: Floats, rows: Floats, columns: Floats, scratch: Floats) -> None:
    """Give a flattened table the two marginals: scale down what is too heavy, then spread what is missing.

    This is the rounding of Altschuler, Weed and Rigollet, "Near-linear Time Approximation Algorithms for Optimal
    Transport via Sinkhorn Iteration" (NeurIPS 2017).
    """
    size = len(rows)
    row_deficits, column_deficits = scratch[0], scratch[1]
    for i in range(size):
        total = 0.0
        for j in range(size):
            total += joint[i * size + j]
        if total > rows[i]:
            for j in range(size):
                joint[i * size + j] *= rows[i] / total
        row_deficits[i] = rows[i]
    missing = 0.0
    for j in range(size):
        total = 0.0
        for i in range(size):
            total += joint[i * size + j]
        factor = columns[j] / total if total > columns[j] else 1.0
        for i in range(size):
            joint[i * size + j] *= factor
            row_deficits[i] -= joint[i * size + j]
        column_deficits[j] = max(columns[j] - total, 0.0)
        missing += column_deficits[j]
    if missing > 0:
        for i in range(size):
            for j in range(size):
                joint[i * size + j] += max(row_deficits[i], 0.0) * (column_deficits[j] / missing)


@kernel
def _edge_marginals(graph: _Graph, temperature: float, q: Floats, pairs: Floats) -> float:
    """Set the edge marginals in the log domain, summed if there is one table.

    A relaxed graph's are rounded to agree with the nodes', and their part of the entropy is returned.
    """
    ends, beliefs, messages, tables = graph.ends, graph.beliefs, graph.messages, graph.tables
    n_classes = beliefs.shape[1]
    joint = np.empty(n_classes * n_classes)
    entropy = 0.0
    pairs.fill(0.0)
    for step in graph.inward:
        edge = step >> 1
        first, second = ends[2 * edge], ends[2 * edge + 1]
        entropy_weight = graph.edge_entropy_weights[edge]
        table = edge if len(tables) > 1 else 0
        for i in range(n_classes):
            first_cavity = entropy_weight * beliefs[first, i] - messages[2 * edge + 1, i]
            for j in range(n_classes):
                second_cavity = entropy_weight * beliefs[second, j] - messages[2 * edge, j]
                joint[i * n_classes + j] = tables[table, i, j] + first_cavity + second_cavity
        _softmax(joint, entropy_weight * temperature, joint)
        if graph.relaxed:
            _round_to_marginals(joint, q[first], q[second], graph.scratch)
            entropy += entropy_weight * (_entropy(joint) - _entropy(q[ends[step ^ 1]]))
        for i in range(n_classes):
            for j in range(n_classes):
                pairs[table, i, j] += joint[i * n_classes + j]
    return entropy


@compiled_with(inline="always")
def _start_beliefs(graph: _Graph, costs: Costs, scores: Floats) -> None:
    """Set each belief from the node's scores, the predictor, and the messages that a relaxed graph has kept."""
    beliefs, messages = graph.beliefs, graph.messages
    n_nodes, n_classes = beliefs.shape
    for node in range(n_nodes):
        for j in range(n_classes):
            beliefs[node, j] = scores[node, j]
        _add_costs(costs, graph.node_weights[node], graph.predictor[node], beliefs[node])
    if graph.relaxed:
        for step in range(len(messages)):
            for j in range(n_classes):
                beliefs[graph.ends[step ^ 1], j] += messages[step, j]
    else:
        messages.fill(0.0)


@kernel
def _solve_pairwise(
    graph: _Graph,
    schedule: Schedule,
    number: int,
    seed: Array,
    costs: Costs,
    options: SweepOptions,
    scores: Floats,
    out: Play,
) -> None:
    """Sweep the schedule's graph of that number until its gap is small. ``out`` is that graph's part of the outcome."""
    beliefs, node_weights, predictor, inward = graph.beliefs, graph.node_weights, graph.predictor, graph.inward
    q, pairs, totals = out
    n_nodes, n_classes = beliefs.shape
    temperature = options.temperature
    sweep = schedule.sweep[2 * schedule.edge_starts[number] : 2 * schedule.edge_starts[number + 1]]
    node_entropy_weights = schedule.node_entropy_weights[schedule.node_starts[number] :]
    outward = np.empty(len(inward), np.intp)
    for place in range(len(inward)):
        outward[place] = inward[len(inward) - 1 - place] ^ 1
    iterative = graph.relaxed  # a forest without costs is solved by one pass inward and one outward
    for weight in node_weights:
        iterative = iterative or weight > 0
    # A literal True or False would compile the callee once for each.
    responding, passive = bool(np.True_), bool(np.False_)

    _start_beliefs(graph, costs, scores)
    _pass_messages(graph, inward, costs, options, passive)
    n_sweeps = 0
    while True:
        # Measuring the gap costs about a sweep, so it is done less and less often.
        for _ in range(min(options.max_sweeps - n_sweeps, 1 + n_sweeps // 2) if iterative else 0):
            if schedule.has_hub[number]:
                _shuffle_sweep(graph.ends, inward, n_nodes, seed, sweep)
            for node in range(n_nodes):
                if node_entropy_weights[node] == 1 and node_weights[node] > 0:  # a root, which may have no edge
                    _respond(costs, node_weights[node], options, predictor[node], beliefs[node], q[node])
            _pass_messages(graph, sweep, costs, options, responding)
            n_sweeps += 1

        value = 0.0
        for step in inward:
            value += graph.messages[step, n_classes]
        for node in range(n_nodes):
            if node_entropy_weights[node] > 0:
                value += node_entropy_weights[node] * _softmax(beliefs[node], temperature, q[node])
        totals[0, _VALUE] = value
        if options.max_sweeps == VALUE_ONLY:
            return

        _pass_messages(graph, outward, costs, options, passive)
        for node in range(n_nodes):
            _softmax(beliefs[node], temperature, q[node])
        cost, gap = _cost_and_regret(costs, node_weights, q, predictor)
        last = n_sweeps >= options.max_sweeps or not iterative
        if gap > options.tol * n_nodes and not last:
            continue

        entropy = 0.0
        if len(graph.potentials):
            _edge_marginals_by_product(graph, temperature, q, pairs)
        else:
            entropy = _edge_marginals(graph, temperature, q, pairs)
        # value = expected score + cost + T * entropy + gap. A forest's gap is known, and a relaxed graph's entropy.
        remainder = value - cost - _dot(scores.ravel(), q.ravel()) - _dot(graph.tables.ravel(), pairs.ravel())
        if graph.relaxed:
            for node in range(n_nodes):
                entropy += node_entropy_weights[node] * _entropy(q[node])
            gap = max(remainder - temperature * entropy, 0.0)
        else:
            entropy = max(remainder - gap, 0.0) / temperature
        if gap <= options.tol * n_nodes or last:
            totals[0, _GAP] = gap
            totals[0, _COST] = cost
            totals[0, _ENTROPY] = entropy
            return


class GraphBatch(NamedTuple):
    """Some of a schedule's graphs, with their scores laid end to end."""

    graphs: Ints
    places: Ints  # a row for each graph: its first node, its first table, and its row of the totals
    scores: Floats
    tables: Floats
    shared: bool  # whether one table serves every edge


@kernel
def play_pairwise(
    schedule: Schedule, state: State, costs: Costs, options: SweepOptions, batch: GraphBatch, out: Play
) -> None:
    """Play forests exactly, and graphs with cycles by tree-reweighted messages."""
    node_starts, edge_starts = schedule.node_starts, schedule.edge_starts
    n_classes = batch.scores.shape[1]
    max_nodes = 0
    for number in batch.graphs:
        max_nodes = max(max_nodes, node_starts[number + 1] - node_starts[number])
    beliefs = np.empty((max_nodes, n_classes))
    forest_messages = np.empty((2 * max_nodes, n_classes + 1))
    node_weights = np.empty(max_nodes)
    scratch = np.zeros((3, (n_classes + 3) // 4 * 4))
    shared_potentials = _exponentiate(batch.tables if batch.shared else batch.tables[:0], options.temperature)

    for slot, number in enumerate(batch.graphs):
        first_node, first_edge = node_starts[number], edge_starts[number]
        n_nodes = node_starts[number + 1] - first_node
        n_edges = edge_starts[number + 1] - first_edge
        node_place, table_place, row = batch.places[slot, 0], batch.places[slot, 1], batch.places[slot, 2]
        for node in range(n_nodes):
            node_weights[node] = options.cost_scale * state.node_weights[first_node + node]

        tables = batch.tables if batch.shared else batch.tables[table_place : table_place + n_edges]
        relaxed = schedule.cyclic[number]
        if relaxed:
            messages = state.messages[2 * first_edge : 2 * (first_edge + n_edges)]
            potentials = shared_potentials[:0]
        else:
            messages = forest_messages[: 2 * n_edges]
            potentials = shared_potentials if batch.shared else _exponentiate(tables, options.temperature)
        graph = _Graph(
            ends=schedule.ends[2 * first_edge : 2 * (first_edge + n_edges)],
            inward=schedule.inward[first_edge : first_edge + n_edges],
            edge_entropy_weights=schedule.edge_entropy_weights[first_edge : first_edge + n_edges],
            relaxed=relaxed,
            tables=tables,
            potentials=potentials,
            node_weights=node_weights[:n_nodes],
            predictor=state.predictor[first_node : first_node + n_nodes],
            beliefs=beliefs[:n_nodes],
            messages=messages,
            scratch=scratch,
        )
        own_out = Play(
            adversary=out.adversary[node_place : node_place + n_nodes],
            pairs=out.pairs[table_place : table_place + len(tables)],
            totals=out.totals[row : row + 1],
        )
        scores = batch.scores[node_place : node_place + n_nodes]
        _solve_pairwise(graph, schedule, number, state.seeds[number : number + 1], costs, options, scores, own_out)


# Junction trees


class _Cliques(NamedTuple):
    """The tables of a junction tree, end to end, each of which holds its log-marginal, and room to work on them."""

    beliefs: Floats
    messages: Floats  # the last one across each link, in either direction
    node_strides: Ints  # the strides that pick out a table's own node
    places: Ints
    reduced: Floats
    sums: Floats
    before: Floats
    after: Floats


@kernel
def _index_entries(strides: Ints, width: int, n_classes: int, places: Ints) -> None:
    """Set ``places`` to the place, under the strides, of each entry of a table over ``width`` nodes."""
    places[0] = 0
    size = 1
    for axis in range(width):
        for label in range(1, n_classes):
            for entry in range(size):
                places[label * size + entry] = places[entry] + label * strides[axis]
        size *= n_classes


@kernel
def _marginalise(table: Floats, places: Ints, temperature: float, reduced: Floats, sums: Floats) -> None:
    """Set each place of ``reduced`` to ``T logsumexp(entries / T)`` of the entries that ``places`` sends there."""
    for place in range(len(reduced)):
        reduced[place] = -math.inf
        sums[place] = 0.0
    for entry in range(len(table)):
        reduced[places[entry]] = max(reduced[places[entry]], table[entry])
    if temperature > 0:
        for entry in range(len(table)):
            sums[places[entry]] += exp((table[entry] - reduced[places[entry]]) / temperature)
        for place in range(len(reduced)):
            reduced[place] += temperature * _log(sums[place])


@kernel
def _pass_clique_messages(
    junction: Junction, ends: Ints, moves: Ints, cliques: _Cliques, state: State, costs: Costs, options: SweepOptions
) -> None:
    """Make each move: a step across a link, or ``~node`` to stay there. First the predictor responds, if it has weight.

    This is the Hugin update: the table at the far end gains the new message less the last one across the link.
    """
    beliefs, messages, node_strides, places, reduced, sums, before, after = cliques
    starts, widths = junction.table_starts, junction.widths
    n_classes = len(before)
    for move in moves:
        source = ends[move] if move >= 0 else ~move
        table = beliefs[starts[source] : starts[source + 1]]
        weight = options.cost_scale * state.node_weights[source]
        if weight > 0:
            _index_entries(node_strides, widths[source], n_classes, places)
            _marginalise(table, places, options.temperature, before, sums)
            for j in range(n_classes):
                after[j] = before[j]
            _respond(costs, weight, options, state.predictor[source], after, sums[:n_classes])
            for entry in range(len(table)):
                table[entry] += after[places[entry]] - before[places[entry]]
        if move < 0:
            continue

        target, link = ends[move ^ 1], move >> 1
        message = messages[junction.message_starts[link] : junction.message_starts[link + 1]]
        _index_entries(junction.link_strides[move], widths[source], n_classes, places)
        _marginalise(table, places, options.temperature, reduced[: len(message)], sums)
        for place in range(len(message)):
            change = reduced[place] - message[place]
            message[place] = reduced[place]
            reduced[place] = change
        _index_entries(junction.link_strides[move ^ 1], widths[target], n_classes, places)
        for entry in range(starts[target + 1] - starts[target]):
            beliefs[starts[target] + entry] += reduced[places[entry]]


@compiled_with(inline="always")
def _start_cliques(
    junction: Junction, costs: Costs, node_weights: Floats, predictor: Floats, scores: Floats, tables: Floats
) -> _Cliques:
    """Put each node's scores and costs in its own table, and each edge's scores in a table that spans the edge."""
    n_nodes, n_classes = scores.shape
    starts = junction.table_starts
    largest = n_classes
    for node in range(n_nodes):
        largest = max(largest, starts[node + 1] - starts[node])
    cliques = _Cliques(
        beliefs=np.zeros(starts[n_nodes]),
        messages=np.zeros(junction.message_starts[len(junction.links)]),
        node_strides=np.zeros(junction.edge_strides.shape[1], np.intp),
        places=np.empty(largest, np.intp),
        reduced=np.empty(largest),
        sums=np.empty(largest),
        before=np.empty(n_classes),
        after=np.empty(n_classes),
    )
    cliques.node_strides[0] = 1
    belief = cliques.after
    for node in range(n_nodes):
        for j in range(n_classes):
            belief[j] = scores[node, j]
        _add_costs(costs, node_weights[node], predictor[node], belief)
        for entry in range(starts[node + 1] - starts[node]):
            cliques.beliefs[starts[node] + entry] = belief[entry % n_classes]
    for edge, home in enumerate(junction.homes):
        _index_entries(junction.edge_strides[edge], junction.widths[home], n_classes, cliques.places)
        edge_scores = tables[edge if len(tables) > 1 else 0].ravel()
        for entry in range(starts[home + 1] - starts[home]):
            cliques.beliefs[starts[home] + entry] += edge_scores[cliques.places[entry]]
    return cliques


@compiled_with(inline="always")
def _clique_edge_marginals(junction: Junction, cliques: _Cliques, temperature: float, pairs: Floats) -> None:
    """Set the edge marginals, summed if there is one table."""
    starts = junction.table_starts
    pairs.fill(0.0)
    for edge, home in enumerate(junction.homes):
        table = cliques.beliefs[starts[home] : starts[home + 1]]
        _softmax(table, temperature, cliques.sums)
        _index_entries(junction.edge_strides[edge], junction.widths[home], pairs.shape[1], cliques.places)
        marginal = pairs[edge if len(pairs) > 1 else 0].ravel()
        for entry in range(len(table)):
            marginal[cliques.places[entry]] += cliques.sums[entry]


@kernel
def play_junction(
    junction: Junction,
    schedule: Schedule,
    state: State,
    costs: Costs,
    options: SweepOptions,
    scores: Floats,
    tables: Floats,
    out: Play,
) -> None:
    """Play one graph on its junction tree, whose links ``schedule`` orders. ``state`` and ``out`` are its own parts."""
    q, pairs, totals = out
    n_nodes, n_classes = scores.shape
    ends, inward, starts = schedule.ends, schedule.inward, junction.table_starts
    temperature = options.temperature
    node_weights = np.empty(n_nodes)
    iterative = False
    for node in range(n_nodes):
        node_weights[node] = options.cost_scale * state.node_weights[node]
        iterative = iterative or node_weights[node] > 0
    outward = np.empty(len(inward), np.intp)
    for place in range(len(inward)):
        outward[place] = inward[len(inward) - 1 - place] ^ 1
    roots = np.empty(n_nodes - len(inward), np.intp)  # as moves, since a root may have no link
    n_roots = 0
    for node in range(n_nodes):
        if schedule.node_entropy_weights[node] > 0:
            roots[n_roots] = ~node
            n_roots += 1
    passive = SweepOptions(temperature, options.tol, options.max_sweeps, cost_scale=0.0)

    cliques = _start_cliques(junction, costs, node_weights, state.predictor, scores, tables)
    _pass_clique_messages(junction, ends, inward, cliques, state, costs, passive)
    n_sweeps = 0
    while True:
        for _ in range(min(options.max_sweeps - n_sweeps, 1 + n_sweeps // 2) if iterative else 0):
            if schedule.has_hub[0]:
                _shuffle_sweep(ends, inward, n_nodes, state.seeds, schedule.sweep)
            _pass_clique_messages(junction, ends, roots, cliques, state, costs, options)
            _pass_clique_messages(junction, ends, schedule.sweep, cliques, state, costs, options)
            n_sweeps += 1
        if options.max_sweeps != VALUE_ONLY:
            _pass_clique_messages(junction, ends, outward, cliques, state, costs, passive)

        value = 0.0
        for node in range(n_nodes):
            table = cliques.beliefs[starts[node] : starts[node + 1]]
            _index_entries(cliques.node_strides, junction.widths[node], n_classes, cliques.places)
            _marginalise(table, cliques.places, temperature, cliques.before, cliques.sums)
            value += schedule.node_entropy_weights[node] * _softmax(cliques.before, temperature, q[node])
        totals[0, _VALUE] = value
        if options.max_sweeps == VALUE_ONLY:
            return
        cost, gap = _cost_and_regret(costs, node_weights, q, state.predictor)
        if gap <= options.tol * n_nodes or n_sweeps >= options.max_sweeps or not iterative:
            break

    _clique_edge_marginals(junction, cliques, temperature, pairs)
    remainder = value - cost - _dot(scores.ravel(), q.ravel()) - _dot(tables.ravel(), pairs.ravel())
    totals[0, _GAP] = gap
    totals[0, _COST] = cost
    totals[0, _ENTROPY] = max(remainder - gap, 0.0) / temperature
