"""A network with two hidden layers, trained on log loss by Adam (Kingma and Ba, 2015).

A layer is one float32 array: its weights, and the running means of their gradients and of the squares of those. The
last row of each holds the biases.
"""

import math
from collections.abc import Iterator
from itertools import count, pairwise

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.games._jit import vector_kernel

_WIDTH = 96
_RATE = 0.005
_PENALTY = 0.03


def epochs(X: Array, codes: Ints, weights: Floats, n_outputs: int, seed: int) -> Iterator[list[Floats]]:
    """Yield each layer's weights after every epoch, without end. Averaging over recent epochs steadies them."""
    random, n_rows = np.random.default_rng(seed), len(X)
    layers = [_new_layer(*shape, random) for shape in pairwise([X.shape[1], _WIDTH, _WIDTH, n_outputs])]
    n_batches = math.ceil(n_rows / np.clip(n_rows // 15, 16, 512))
    X, averages = np.ascontiguousarray(X, np.float32), list[Floats]()
    for epoch in count():
        _epoch(X, codes, weights, random.permutation(n_rows), n_batches, epoch * n_batches, *layers)
        latest = [layer[0].astype(np.float64) for layer in layers]
        averages = [0.6 * old + 0.4 * new for old, new in zip(averages or latest, latest, strict=True)]
        yield averages


def _new_layer(n_inputs: int, n_outputs: int, random: np.random.Generator) -> Array:
    layer = np.zeros((3, n_inputs + 1, n_outputs), np.float32)
    layer[0] = random.uniform(-1, 1, layer[0].shape) * math.sqrt(6 / (n_inputs + n_outputs))
    return layer


@vector_kernel
def _epoch(
    X: Array,
    codes: Ints,
    weights: Floats,
    order: Ints,
    n_batches: int,
    n_steps: int,
    first: Array,
    second: Array,
    last: Array,
) -> None:
    for batch in range(n_batches):
        rows, step = order[batch::n_batches], n_steps + batch + 1
        rate, penalty = _RATE * math.sqrt(1 - 0.999**step) / (1 - 0.9**step), _PENALTY / len(rows)
        inputs = np.empty((len(rows), X.shape[1]), np.float32)
        for place in range(len(rows)):
            for column in range(X.shape[1]):
                inputs[place, column] = X[rows[place], column]
        early = _forward(inputs, first, 0.0)
        late = _forward(early, second, 0.0)
        at_last = _forward(late, last, -np.inf)
        _to_gradient(at_last, rows, codes, weights)
        at_second = _backward(at_last, last, late)
        at_first = _backward(at_second, second, early)
        _descend(last, late, at_last, rate, penalty)
        _descend(second, early, at_second, rate, penalty)
        _descend(first, inputs, at_first, rate, penalty)


@vector_kernel
def _forward(inputs: Array, layer: Array, floor: float) -> Array:
    outputs, biases = inputs @ layer[0][:-1], layer[0, -1]
    for row in range(len(outputs)):
        for unit in range(len(biases)):
            outputs[row, unit] = max(outputs[row, unit] + biases[unit], np.float32(floor))
    return outputs


@vector_kernel
def _to_gradient(scores: Array, rows: Ints, codes: Ints, weights: Floats) -> None:
    """Replace the scores by the gradient of the mean log loss. A single score is the log-odds of the second class."""
    for place, row in enumerate(rows):
        own, share = scores[place], weights[row] / len(rows)
        if len(own) == 1:
            own[0] = share * (1 / (1 + math.exp(-own[0])) - codes[row])
            continue
        largest, total = own.max(), 0.0
        for label in range(len(own)):
            own[label] = math.exp(own[label] - largest)
            total += own[label]
        for label in range(len(own)):
            own[label] = share * (own[label] / total - (label == codes[row]))


@vector_kernel
def _backward(gradient: Array, layer: Array, inputs: Array) -> Array:
    """Carry the gradient at a layer's outputs back through it, and through the ReLU that gave its inputs."""
    earlier = gradient @ layer[0][:-1].T
    for row in range(len(inputs)):
        for unit in range(inputs.shape[1]):
            earlier[row, unit] *= inputs[row, unit] > 0
    return earlier


@vector_kernel
def _descend(layer: Array, inputs: Array, gradient: Array, rate: float, penalty: float) -> None:
    slopes = np.zeros(layer.shape[1:], np.float32)
    np.dot(inputs.T, gradient, slopes[:-1])
    for row in range(len(gradient)):
        for unit in range(gradient.shape[1]):
            slopes[-1, unit] += gradient[row, unit]
    values, means, squares, flat = layer[0].ravel(), layer[1].ravel(), layer[2].ravel(), slopes.ravel()
    for place in range(len(flat)):
        # The tiny constant keeps an idle unit's weights from decaying to subnormal numbers, which are slow.
        slope = flat[place] + np.float32(penalty) * values[place] + np.float32(1e-12)
        means[place] += np.float32(0.1) * (slope - means[place])
        squares[place] += np.float32(0.001) * (slope * slope - squares[place])
        values[place] -= np.float32(rate) * means[place] / (np.sqrt(squares[place]) + np.float32(1e-8))
