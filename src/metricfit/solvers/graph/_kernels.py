"""Products of sparse features with coefficients over a batch of examples, and the steps of dual ascent."""

from typing import NamedTuple

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.games._jit import vector_kernel


class SparseRows(NamedTuple):
    """A compressed sparse row matrix, in which example i has the rows from ``starts[i]`` up to ``starts[i + 1]``."""

    starts: Ints
    indptr: Ints
    indices: Array
    data: Floats


@vector_kernel
def multiply(rows: SparseRows, batch: Ints, coef: Floats, scores: Floats) -> None:
    """Add ``features @ coef`` to the scores of the batch."""
    starts, indptr, indices, data = rows
    place = 0
    for example in batch:
        for row in range(starts[example], starts[example + 1]):
            for entry in range(indptr[row], indptr[row + 1]):
                feature, value = indices[entry], data[entry]
                for j in range(coef.shape[1]):
                    scores[place, j] += value * coef[feature, j]
            place += 1


@vector_kernel
def multiply_transposed(rows: SparseRows, batch: Ints, sample_weight: Floats, marginals: Floats, sums: Floats) -> None:
    """Add ``features.T @ marginals``, times each example's weight, to the sums."""
    starts, indptr, indices, data = rows
    place = 0
    for example in batch:
        for row in range(starts[example], starts[example + 1]):
            for entry in range(indptr[row], indptr[row + 1]):
                feature, value = indices[entry], sample_weight[example] * data[entry]
                for j in range(sums.shape[1]):
                    sums[feature, j] += value * marginals[place, j]
            place += 1


class DualBlock(NamedTuple):
    """The nodes' or the edges' half of a dual point, with its coefficients, and room in which to work out a step."""

    rows: SparseRows
    coef: Floats
    marginals: Floats
    slots: Ints  # each feature's row of `changes`, or -1
    features: Ints  # the feature of each row of `changes`
    changes: Floats


class DualPoint(NamedTuple):
    """Marginals for every example. The last three arrays have a number for each example."""

    nodes: DualBlock
    edges: DualBlock
    C: Floats
    # A lower bound on the example's cost and entropy terms. They are concave, so the bound mixes as marginals do.
    offsets: Floats
    gaps: Floats  # the dual's slope at the last visit, which estimates the example's part of the duality gap


@vector_kernel
def _find_direction(block: DualBlock, example: int, target: Floats) -> tuple[int, float, float]:
    """Turn ``target`` into the direction from the example's marginals to it, and sum the direction's features.

    Return how many features that touches, and the sum's products with the coefficients and with itself.
    """
    (starts, indptr, indices, data), coef, marginals, slots, features, changes = block
    width = coef.shape[1]
    n_touched = 0
    for place in range(len(target)):
        row = starts[example] + place
        for j in range(width):
            target[place, j] -= marginals[row, j]
        for entry in range(indptr[row], indptr[row + 1]):
            feature, value = indices[entry], data[entry]
            slot = slots[feature]
            if slot < 0:
                slots[feature] = n_touched
                features[n_touched] = feature
                for j in range(width):
                    changes[n_touched, j] = value * target[place, j]
                n_touched += 1
            else:
                for j in range(width):
                    changes[slot, j] += value * target[place, j]
    slope = curvature = 0.0
    for slot in range(n_touched):
        feature = features[slot]
        slots[feature] = -1
        for j in range(width):
            slope += changes[slot, j] * coef[feature, j]
            curvature += changes[slot, j] * changes[slot, j]
    return n_touched, slope, curvature


@vector_kernel
def _take_step(block: DualBlock, example: int, direction: Floats, n_touched: int, step: float, C: float) -> None:
    rows, coef, marginals, _, features, changes = block
    for place in range(len(direction)):
        row = rows.starts[example] + place
        for j in range(coef.shape[1]):
            marginals[row, j] += step * direction[place, j]
    coef_step = C * step
    for slot in range(n_touched):
        feature = features[slot]
        for j in range(coef.shape[1]):
            coef[feature, j] -= coef_step * changes[slot, j]


@vector_kernel
def ascend(dual: DualPoint, batch: Ints, adversary: Floats, pairs: Floats, offsets: Floats) -> None:
    """Move each example's marginals towards the adversary's, as far as raises the dual most.

    This is the step of block-coordinate Frank-Wolfe (Lacoste-Julien, Jaggi, Schmidt and Pletscher, ICML 2013): along
    the line the dual is a parabola, so the step is ``min(slope / curvature, 1)``. ``offsets`` holds the adversary's
    cost and entropy terms. ``adversary`` and ``pairs`` are overwritten.
    """
    nodes, edges = dual.nodes, dual.edges
    first_node = first_edge = np.intp(0)
    for slot, example in enumerate(batch):
        n_nodes = nodes.rows.starts[example + 1] - nodes.rows.starts[example]
        node_direction = adversary[first_node : first_node + n_nodes]
        first_node += n_nodes
        n_node_features, node_slope, node_curvature = _find_direction(nodes, example, node_direction)

        n_edges = edges.rows.starts[example + 1] - edges.rows.starts[example]
        edge_direction = pairs[first_edge : first_edge + n_edges]
        first_edge += n_edges
        n_edge_features, edge_slope, edge_curvature = _find_direction(edges, example, edge_direction)

        C = dual.C[example]
        slope = node_slope + edge_slope + offsets[slot] - dual.offsets[example]
        curvature = C * (node_curvature + edge_curvature)
        dual.gaps[example] = max(slope, 0.0)
        if slope > 0:
            step = 1.0 if slope >= curvature else slope / curvature
            _take_step(nodes, example, node_direction, n_node_features, step, C)
            _take_step(edges, example, edge_direction, n_edge_features, step, C)
            dual.offsets[example] += step * (offsets[slot] - dual.offsets[example])


@vector_kernel
def extrapolate(coef: Floats, anchor: Floats, previous: Floats, kappa: float, momentum: float) -> tuple[float, float]:
    """Move the anchor past the coefficients, and the coefficients with it; ``previous`` keeps them as they were.

    The dual point's own coefficients are ``coef - kappa * (anchor - coef)``, and do not change. Return their squared
    norm, and their squared distance from the coefficients as they were.
    """
    squared_norm = squared_distance = 0.0
    for j in range(len(coef)):
        current = coef[j]
        pull = kappa * (anchor[j] - current)
        squared_norm += (current - pull) ** 2
        squared_distance += pull**2
        new_anchor = current + momentum * (current - previous[j])
        coef[j] = current + kappa / (1 + kappa) * (new_anchor - anchor[j])
        anchor[j] = new_anchor
        previous[j] = current
    return squared_norm, squared_distance
