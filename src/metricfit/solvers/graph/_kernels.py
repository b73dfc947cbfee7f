"""Products of sparse features with weights, over the rows of a batch of examples."""

from typing import NamedTuple

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.games._jit import vector_kernel


class Rows(NamedTuple):
    """A compressed sparse row matrix, in which example i has the rows from ``starts[i]`` up to ``starts[i + 1]``."""

    starts: Ints
    indptr: Ints
    indices: Array
    data: Floats


@vector_kernel
def multiply(rows: Rows, batch: Ints, weights: Floats, scores: Floats) -> None:
    """Add ``features @ weights`` to the scores of the batch."""
    starts, indptr, indices, data = rows
    at = 0
    for example in batch:
        for row in range(starts[example], starts[example + 1]):
            for entry in range(indptr[row], indptr[row + 1]):
                feature, amount = indices[entry], data[entry]
                for j in range(weights.shape[1]):
                    scores[at, j] += amount * weights[feature, j]
            at += 1


@vector_kernel
def pull_back(rows: Rows, batch: Ints, shares: Floats, marginals: Floats, sums: Floats) -> None:
    """Add ``features.T @ marginals``, times each example's share, to the sums."""
    starts, indptr, indices, data = rows
    at = 0
    for example in batch:
        for row in range(starts[example], starts[example + 1]):
            for entry in range(indptr[row], indptr[row + 1]):
                feature, amount = indices[entry], shares[example] * data[entry]
                for j in range(sums.shape[1]):
                    sums[feature, j] += amount * marginals[at, j]
            at += 1


class Block(NamedTuple):
    """The nodes' or the edges' half of a dual point, and the room in which to work out a step."""

    rows: Rows
    weights: Floats
    marginals: Floats
    slots: Ints  # each feature's row of `changes`, or -1
    features: Ints  # the feature of each row of `changes`
    changes: Floats


@vector_kernel
def _gather(block: Block, example: int, wanted: Floats) -> tuple[int, float, float]:
    """Turn ``wanted`` marginals into moves, and sum the moves' features.

    Return how many features that touches, and the sum's products with the weights and with itself.
    """
    (starts, indptr, indices, data), weights, marginals, slots, features, changes = block
    width, count, first = weights.shape[1], 0, starts[example]
    for at in range(len(wanted)):
        row = first + at
        for j in range(width):
            wanted[at, j] -= marginals[row, j]
        for entry in range(indptr[row], indptr[row + 1]):
            feature, amount = indices[entry], data[entry]
            slot = slots[feature]
            if slot < 0:
                slots[feature], features[count] = count, feature
                for j in range(width):
                    changes[count, j] = amount * wanted[at, j]
                count += 1
            else:
                for j in range(width):
                    changes[slot, j] += amount * wanted[at, j]
    slope = bend = 0.0
    for slot in range(count):
        feature = features[slot]
        slots[feature] = -1
        for j in range(width):
            slope += changes[slot, j] * weights[feature, j]
            bend += changes[slot, j] * changes[slot, j]
    return count, slope, bend


@vector_kernel
def _move(block: Block, example: int, moves: Floats, count: int, step: float, C: float) -> None:
    rows, weights, marginals, _, features, changes = block
    first, pull = rows.starts[example], C * step
    for at in range(len(moves)):
        row = first + at
        for j in range(weights.shape[1]):
            marginals[row, j] += step * moves[at, j]
    for slot in range(count):
        feature = features[slot]
        for j in range(weights.shape[1]):
            weights[feature, j] -= pull * changes[slot, j]


@vector_kernel
def ascend(
    nodes: Block,
    edges: Block,
    batch: Ints,
    adversary: Floats,
    pairs: Floats,
    offered: Floats,
    budgets: Floats,
    bonuses: Floats,
    gaps: Floats,
) -> None:
    """Move each example's marginals towards the adversary's, as far as raises the dual most.

    An example's bonus is a lower bound on its cost and entropy terms: they are concave, so it mixes as marginals do.
    ``budgets`` holds each example's C, and ``gaps`` records the slope of each move.
    """
    node = edge = np.intp(0)
    for slot, example in enumerate(batch):
        node_moves = adversary[node : node + nodes.rows.starts[example + 1] - nodes.rows.starts[example]]
        edge_moves = pairs[edge : edge + edges.rows.starts[example + 1] - edges.rows.starts[example]]
        node, edge = node + len(node_moves), edge + len(edge_moves)
        C = budgets[example]
        n_node_features, node_slope, node_bend = _gather(nodes, example, node_moves)
        n_edge_features, edge_slope, edge_bend = _gather(edges, example, edge_moves)
        slope, bend = node_slope + edge_slope + offered[slot] - bonuses[example], C * (node_bend + edge_bend)
        gaps[example] = max(slope, 0.0)
        if slope > 0:
            step = 1.0 if slope >= bend else slope / bend
            _move(nodes, example, node_moves, n_node_features, step, C)
            _move(edges, example, edge_moves, n_edge_features, step, C)
            bonuses[example] += step * (offered[slot] - bonuses[example])


@vector_kernel
def advance(weights: Floats, anchor: Floats, previous: Floats, tie: float, momentum: float) -> tuple[float, float]:
    """Move the anchor past the weights, and the weights with it; ``previous`` keeps them as they were.

    The dual point's own weights are ``weights - tie * (anchor - weights)``, and do not change. Return their squared
    length, and their squared distance from the weights as they were.
    """
    length = distance = 0.0
    for j in range(len(weights)):
        now, pull = weights[j], tie * (anchor[j] - weights[j])
        length, distance = length + (now - pull) ** 2, distance + pull**2
        ahead = now + momentum * (now - previous[j])
        weights[j], anchor[j], previous[j] = now + tie / (1 + tie) * (ahead - anchor[j]), ahead, now
    return length, distance
