"""The best decision for a smooth metric of the confusion matrix, given the probabilities of the classes.

At its optimum, such a metric acts as the table of costs that is minus its gradient, so the best decision is that
table's cheapest action. The optimum is found by the method of Frank and Wolfe (Narasimhan and others, ICML 2015).
"""

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.metrics import Metric

_N_STEPS = 30


def tangent_costs(metric: Metric, classes: Array, probabilities: Floats, codes: Ints, weights: Floats) -> Floats:
    """Return ``costs[truth, action]``."""
    k = len(classes)
    # Half a row that is right, and half a row spread over the mistakes, keep every class's gradient finite.
    prior = min(1.0, weights.mean()) * (np.eye(k) + 1 / k) / 2

    def confusion_of(actions: Ints) -> Floats:
        return np.bincount(codes * k + actions, weights, k * k).reshape(k, k) + prior

    confusion = confusion_of(probabilities.argmax(axis=1))
    for step in range(_N_STEPS):
        actions = (probabilities @ metric.gradient(classes, confusion)).argmax(axis=1)
        confusion += 2 / (step + 3) * (confusion_of(actions) - confusion)
    return -metric.gradient(classes, confusion)
