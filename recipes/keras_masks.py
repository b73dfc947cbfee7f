"""Dice in Keras 3 on JAX. The state of the loss is weights of the model, so steps carry it and files keep it."""

import os
import tempfile

os.environ["KERAS_BACKEND"] = "jax"

import jax
import keras
import numpy as np
from metricfit.jax import MetricLoss


class MetricModel(keras.Model):
    """A network that trains on a MetricLoss. ``state`` is what the loss's ``init`` returned."""

    def __init__(self, network, metric_loss, state):
        super().__init__()
        self.network, self.metric_loss = network, metric_loss
        parts, self.structure = jax.tree.flatten(state)
        self.parts = [self.add_weight(shape=part.shape, initializer="zeros", trainable=False) for part in parts]
        self.built = True

    @property
    def state(self):
        return jax.tree.unflatten(self.structure, [part.value for part in self.parts])

    def call(self, x, training=False):
        return self.network(x, training=training)

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        value, state = self.metric_loss(self.state, y_pred, y, sample_weight)
        if training:
            for part, after in zip(self.parts, jax.tree.leaves(state), strict=True):
                part.assign(after)
        return value + sum(self.losses)


rng = np.random.default_rng(0)
offsets = np.indices((16, 16)) - rng.uniform(3, 13, (600, 2, 1, 1))
masks = (np.linalg.norm(offsets, axis=1) < 2.5)[..., None].astype("float32")
images = masks + rng.normal(size=masks.shape).astype("float32")


def make_model():
    layers = [keras.layers.Conv2D(4, 5, padding="same", activation="relu"), keras.layers.Conv2D(1, 3, padding="same")]
    network, loss = keras.Sequential([keras.Input(images.shape[1:]), *layers]), MetricLoss("dice")
    return MetricModel(network, loss, loss.init(network(images[:1]), masks[:1]))


keras.utils.set_random_seed(0)
trained, model = make_model(), make_model()
trained.compile(keras.optimizers.Adam(0.02))
trained.fit(images[:512], masks[:512], batch_size=16, epochs=4, verbose=0)
with tempfile.TemporaryDirectory() as folder:
    trained.save_weights(path := os.path.join(folder, "model.weights.h5"))
    model.load_weights(path)
assert all(part.all() for part in jax.tree.leaves(model.state))

found = model.metric_loss.predict(model.state, model(images[512:]))
dice = model.metric_loss.metric(masks[512:].ravel(), np.ravel(found))
print(f"Dice on new images: {dice:.3f}")
assert dice > 0.65
