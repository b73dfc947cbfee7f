"""The JAX loss, against the PyTorch one."""

import pickle

import jax
import numpy as np
import pytest
import torch
from jax.sharding import PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal

import metricfit.torch
from metricfit.jax import MetricLoss

jax.config.update("jax_num_cpu_devices", 2)

# The metric, its options, the shape of the scores, and whether the target holds class numbers.
CASES = {
    "rows": ("f2", {}, (12,), False),
    "each image": ("dice", {"per_sample": True}, (4, 3, 5, 1), False),
    "tokens": ("macro_f1", {"include_background": False}, (4, 5, 3), True),
    "labels": ("macro_f1", {"reduction": "none"}, (4, 2, 5, 3), False),
    "two logits": ("mcc", {"label_smoothing": 0.1}, (12, 2), True),
    "on the host": ("roc_auc", {}, (24,), False),
    "costs": ("absolute", {"reduction": "none"}, (4, 5, 3), True),
}


def draw(shape, numbered, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(shape[-1] if numbered else 2, size=shape[:-1] if numbered else shape)
    y.flat[1] = -100
    return rng.normal(size=shape).astype(np.float32), y


def stepper(loss, **named):
    def total(scores, state, y):
        value, state = loss(state, scores, y, **named)
        return value.sum(), (value, state)

    return jax.grad(total, has_aux=True)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_values_gradients_and_decisions_are_those_of_pytorch(case):
    metric, options, shape, numbered = case
    loss, peer = (
        pickle.loads(pickle.dumps(MetricLoss(metric, **options))),
        metricfit.torch.MetricLoss(metric, **options),
    )
    state, step = loss.init(*draw(shape, numbered)), jax.jit(stepper(loss))

    def moved(values, source, destination):
        return values.movedim(source, destination) if values.ndim == len(shape) > 2 else values

    for seed in range(3):
        scores, y = draw(shape, numbered, seed)
        gradient, (value, state) = step(scores, state, y)
        tensor = torch.tensor(scores, requires_grad=True)
        expected = peer(moved(tensor, -1, 1), moved(torch.tensor(y), -1, 1))
        assert_allclose(value, moved(expected, 1, -1).detach(), rtol=1e-4, atol=1e-6)
        assert_allclose(gradient, torch.autograd.grad(expected.sum(), tensor)[0], rtol=1e-4, atol=1e-6)
    predict = loss.predict if metric == "absolute" else jax.jit(loss.predict)
    assert_array_equal(predict(state, scores), moved(peer.predict(moved(tensor, -1, 1)), 1, -1))


@pytest.mark.parametrize("name", ["tokens", "on the host"])
def test_two_devices_get_the_gradient_and_the_state_of_one(name):
    metric, options, shape, numbered = CASES[name]
    loss, (X, y) = MetricLoss(metric, **options), draw(shape, numbered)
    state, mesh = loss.init(X, y), jax.sharding.Mesh(np.array(jax.devices()), "batch")

    def step(coef, X, y, axis_name=None):
        return jax.value_and_grad(lambda coef: loss(state, coef * X, y, axis_name=axis_name), has_aux=True)(coef)

    def shared(*arguments):
        results, gradient = step(*arguments, "batch")
        return results, jax.lax.pmean(gradient, "batch")

    whole, split = PartitionSpec(), PartitionSpec("batch")
    found = jax.jit(jax.shard_map(shared, mesh=mesh, in_specs=(whole, split, split), out_specs=whole))(2.0, X, y)
    assert mesh.size == 2
    jax.tree.map(lambda *pair: assert_allclose(*pair, rtol=1e-4), found, jax.jit(step)(2.0, X, y))


def test_a_target_out_of_range_makes_the_loss_nan_and_leaves_the_state():
    loss, (scores, y) = MetricLoss("f2"), draw((12,), False)
    value, state = jax.jit(loss)(loss.init(scores, y), scores, 2 * y)
    assert np.isnan(value)
    assert not state.parts["binary_counts"].any()


def test_what_would_be_wrong_is_refused():
    loss, (scores, y) = MetricLoss("macro_f1"), draw((12, 3), True)
    with pytest.raises(ValueError, match="no training step"):
        loss.predict(loss.init(scores, y), scores)
    with pytest.raises(ValueError, match="state is not for"):
        loss(loss.init(scores[:, :2], y), scores, y)
    with pytest.raises(ValueError, match="probabilities"):
        loss.predict(loss.init(scores, y), jax.nn.softmax(scores))
    costs = MetricLoss("absolute")
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        jax.eval_shape(jax.hessian(lambda scores: costs(costs.init(scores, y), scores, y)[0]), scores)
