"""Matching games whose scores share the coefficients of a linear model."""

import numpy as np

from metricfit._checks import Floats
from metricfit.games.matching._network import Network


class Coupling:
    """Scores that are ``coef @ features``, where ``coef`` minimises ``0.5 |coef|^2 + weights . values``.

    ``features`` has a column for each edge, and ``weights`` an entry for each block. Each step of a ``CentralPath``
    then holds a Newton step for ``coef``. Call ``differentiate`` before it. A few blocks may take steps up to ``lag``
    times shorter than the rest, and catch up later.
    """

    def __init__(self, network: Network, features: Floats, weights: Floats, lag: float) -> None:
        self.features, self.weights, self._lag = features, weights, lag
        self._edge_weights = np.repeat(weights, network.sizes)
        self._node_weights = np.repeat(weights, 2 * np.diff(network.node_starts))
        self.loads, self.shares = np.zeros((2, len(features), len(self._node_weights)))
        self.coef, self._gradient, self._direction = np.zeros((3, len(features)))
        self.scores, self._changes = np.zeros((2, features.shape[1]))

    def pace(self, falls: Floats) -> float:
        """Return the relative fall that limits the common step, given the fastest in each block."""
        ranked = np.sort(falls)
        return max(ranked[int(0.8 * len(ranked))], ranked[-1] / self._lag)

    def differentiate(self, adversary: Floats) -> Floats:
        """Return the gradient by ``coef`` against the given flows."""
        self._gradient = self.coef + self.features @ (adversary * self._edge_weights)
        return self._gradient

    def factorise(self, products: Floats) -> None:
        """Invert the Hessian, given the lower triangle of the part that holds while the potentials stay."""
        hessian = np.eye(len(products)) + products - (self.shares * self._node_weights) @ self.loads.T
        if not np.isfinite(hessian).all():
            raise FloatingPointError
        scales = np.maximum(np.abs(hessian.diagonal()), 1) ** -0.5
        values, vectors = np.linalg.eigh(hessian * scales * scales[:, None], "L")
        # Rounding can hide the penalty beside the largest curvature, and even leave a direction bending downwards.
        self._root = scales[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), 1e-15))

    def respond(self, drift: Floats, loads: Floats, shares: Floats) -> Floats:
        """Find the step of ``coef``, add its effect to the nodes' ``shares``, and return the scores' changes."""
        moved = self.features @ (drift * self._edge_weights) - self.shares @ (loads * self._node_weights)
        self._direction = -(self._root @ ((self._gradient + moved) @ self._root))
        shares += self._direction @ self.shares
        return np.matmul(self._direction, self.features, out=self._changes)

    def advance(self, step: float) -> None:
        self.coef = self.coef + step * self._direction
        self.scores += step * self._changes
