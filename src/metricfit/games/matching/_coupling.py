"""Matching games whose scores share the coefficients of a linear model."""

import numpy as np

from metricfit._checks import Floats
from metricfit.games.matching._network import Network


class Coupling:
    """Scores that are ``coef @ features``, where ``coef`` minimises ``0.5 |coef|^2 + block_weight . values``.

    ``features`` has a column for each edge. Each step of a ``CentralPath`` then holds a Newton step for ``coef``, whose
    Hessian is the Schur complement left when the nodes are eliminated. Call ``differentiate`` before the step. A few
    blocks may take steps up to ``lag`` times shorter than the rest, and catch up later.
    """

    def __init__(self, network: Network, features: Floats, block_weight: Floats, lag: float) -> None:
        self.features, self.block_weight, self._lag = features, block_weight, lag
        self._edge_weight = np.repeat(block_weight, network.sizes)
        self._node_weight = np.repeat(block_weight, 2 * np.diff(network.node_starts))
        self.rhs, self.solution = np.zeros((2, len(features), len(self._node_weight)))
        self.coef, self._gradient, self._direction = np.zeros((3, len(features)))
        self.scores, self._changes = np.zeros((2, features.shape[1]))

    def limiting(self, shrinkages: Floats) -> float:
        """Return the relative decrease that limits the common step, given the largest in each block."""
        ranked = np.sort(shrinkages)
        return max(ranked[int(0.8 * len(ranked))], ranked[-1] / self._lag)

    def differentiate(self, adversary: Floats) -> Floats:
        """Return the gradient by ``coef`` against the given flows."""
        self._gradient = self.coef + self.features @ (adversary * self._edge_weight)
        return self._gradient

    def factorise(self, products: Floats) -> None:
        """Invert the Hessian, given the lower triangle of the part that holds while the potentials stay."""
        hessian = np.eye(len(products)) + products - (self.solution * self._node_weight) @ self.rhs.T
        if not np.isfinite(hessian).all():
            raise FloatingPointError
        scales = np.maximum(np.abs(hessian.diagonal()), 1) ** -0.5
        values, vectors = np.linalg.eigh(hessian * scales * scales[:, None], "L")
        # Rounding can hide the penalty beside the largest curvature, and even leave a negative eigenvalue.
        self._root = scales[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), 1e-15))

    def respond(self, flow_moves: Floats, rhs: Floats, solution: Floats) -> Floats:
        """Find the step of ``coef``, add its effect to the nodes' ``solution``, and return the scores' changes."""
        moved = self.features @ (flow_moves * self._edge_weight) - self.solution @ (rhs * self._node_weight)
        self._direction = -(self._root @ ((self._gradient + moved) @ self._root))
        solution += self._direction @ self.solution
        return np.matmul(self._direction, self.features, out=self._changes)

    def advance(self, step: float) -> None:
        self.coef = self.coef + step * self._direction
        self.scores += step * self._changes
