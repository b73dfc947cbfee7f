"""Macro-F1 of rare classes with optax, with each batch split over all the devices."""

import jax
import numpy as np
import optax
from jax.sharding import Mesh, PartitionSpec
from metricfit.jax import MetricLoss
from sklearn.datasets import make_classification

X, y = make_classification(
    4000, n_informative=8, n_classes=4, n_clusters_per_class=1, weights=[0.8, 0.1, 0.06], random_state=0
)
rng, loss, optimiser = np.random.default_rng(0), MetricLoss("macro_f1"), optax.adam(0.01)


def network(parameters, X):
    return jax.nn.relu(X @ parameters["hidden"]) @ parameters["last"] + parameters["intercept"]


def step(parameters, moments, state, X, y):
    def objective(parameters):
        return loss(state, network(parameters, X), y, axis_name="batch")

    gradient, state = jax.grad(objective, has_aux=True)(parameters)
    updates, moments = optimiser.update(jax.lax.pmean(gradient, "batch"), moments)
    return optax.apply_updates(parameters, updates), moments, state


whole, split, mesh = PartitionSpec(), PartitionSpec("batch"), Mesh(np.array(jax.devices()), "batch")
step = jax.jit(jax.shard_map(step, mesh=mesh, in_specs=(whole, whole, whole, split, split), out_specs=whole))

parameters = {"hidden": rng.normal(0, 0.1, (20, 32)), "last": rng.normal(0, 0.1, (32, 4)), "intercept": np.zeros(4)}
moments, state = optimiser.init(parameters), loss.init(network(parameters, X[:1]), y[:1])
for rows in rng.integers(3000, size=(300, 64 * mesh.size)):
    parameters, moments, state = step(parameters, moments, state, X[rows], y[rows])

value = loss.metric(y[3000:], loss.predict(state, network(parameters, X[3000:])))
print(f"macro-F1 on new rows: {value:.3f}")
assert value > 0.75
