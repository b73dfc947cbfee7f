"""A whole jitted Adam step of a 30-100-100-k network with the JAX loss, as a multiple of the step with optax's.

It alternates the two losses. On the CPU it takes the process's own time, and on a GPU the time on the clock.
"""

import time
from itertools import pairwise, product

import jax
import numpy as np
import optax
from _common import header, row

from metricfit.jax import MetricLoss

N_STEPS, N_ROUNDS = 20, 50
clock = time.process_time if jax.default_backend() == "cpu" else time.perf_counter


def cross_entropy(state, scores, y):
    if scores.shape[1] == 1:
        return optax.sigmoid_binary_cross_entropy(scores[:, 0], y).mean(), state
    return optax.softmax_cross_entropy_with_integer_labels(scores, y).mean(), state


def timer(loss, state, X, y, n_outputs):
    """Return a function that takes some steps, and returns the seconds of each."""
    rng, optimiser = np.random.default_rng(0), optax.adam(1e-3)
    layers = [(rng.normal(0, 0.1, shape), np.zeros(shape[1])) for shape in pairwise([30, 100, 100, n_outputs])]

    def objective(layers, state, X, y):
        for coef, intercept in layers[:-1]:
            X = jax.nn.relu(X @ coef + intercept)
        return loss(state, X @ layers[-1][0] + layers[-1][1], y)

    @jax.jit
    def step(layers, moments, state, X, y):
        gradient, state = jax.grad(objective, has_aux=True)(layers, state, X, y)
        updates, moments = optimiser.update(gradient, moments)
        return optax.apply_updates(layers, updates), moments, state

    carried = [layers, optimiser.init(layers), state]

    def seconds():
        start = clock()
        for _ in range(N_STEPS):
            carried[:] = step(*carried, X, y)
        jax.block_until_ready(carried)
        return (clock() - start) / N_STEPS

    return seconds


if __name__ == "__main__":
    header("metric", "outputs", "batch", "optax, ms", "metricfit, ms", "ratio")
    for (metric, n_outputs), batch_size in product([("f1", 1), ("macro_f1", 10)], [256, 4096]):
        X = jax.numpy.asarray(np.random.default_rng(0).normal(size=(batch_size, 30)))
        y = (X[:, 0] > 0.8).astype(float) if n_outputs == 1 else (2 * X[:, 0] + 5).astype(int).clip(0, 9)
        loss = MetricLoss(metric)
        state = loss.init(np.zeros((batch_size, n_outputs)), y)
        timers = timer(cross_entropy, None, X, y, n_outputs), timer(loss, state, X, y, n_outputs)
        seconds = np.array([[one() for one in timers] for _ in range(N_ROUNDS + 1)])[1:]
        row(
            metric, n_outputs, batch_size, *(1e3 * np.median(seconds, axis=0)), np.median(seconds[:, 1] / seconds[:, 0])
        )
