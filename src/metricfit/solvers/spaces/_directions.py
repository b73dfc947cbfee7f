"""Newton's direction for a linear model: by Cholesky's method, or by conjugate gradients."""

from typing import Protocol

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, cg

from metricfit._checks import Floats
from metricfit.games._losses import Curvature

# Hessians of up to this many coefficients are always formed, and those past the second limit never are.
_ALWAYS_DENSE = 256
_NEVER_DENSE = 3000


class Features(Protocol):
    """The products that a direction takes of a linear model's features."""

    is_sparse: bool

    def scores(self, coef: Floats) -> Floats: ...

    def pull_back(self, gradient: Floats) -> Floats: ...

    def hessian(self, curvature: Curvature) -> Floats: ...

    def hessian_scales(self, curvature: Curvature) -> Floats: ...


class Directions:
    """The directions of one fit. Once conjugate gradients have proved too slow, they are not tried again."""

    def __init__(self, design: Features, C: float) -> None:
        self.design = design
        self.C = C
        self.dense = False

    def __call__(self, curvature: Curvature, gradient: Floats, accuracy: float) -> Floats:
        """Solve ``(I + C * Hessian) direction = -gradient``, to the given relative accuracy at least."""
        size = gradient.size
        if not self.dense and size > _ALWAYS_DENSE:
            # Conjugate gradients get about as long as forming the matrix would take; if that is too short, form it.
            can_form = size <= _NEVER_DENSE
            max_iter = size // (2 if self.design.is_sparse else 12) if can_form else 500
            direction, converged = self._conjugate_gradients(curvature, gradient, accuracy, max_iter)
            if converged or not can_form:
                return direction
            self.dense = True
        return self._cholesky(curvature, gradient)

    def _conjugate_gradients(
        self, curvature: Curvature, gradient: Floats, accuracy: float, max_iter: int
    ) -> tuple[Floats, bool]:
        size, shape = gradient.size, gradient.shape
        diagonal = 1 + self.C * self.design.hessian_scales(curvature).ravel()

        def times(vector: Floats) -> Floats:
            product = curvature.times(self.design.scores(vector.reshape(shape)))
            return vector + self.C * self.design.pull_back(product).ravel()

        operator = LinearOperator((size, size), times, dtype=np.float64)
        jacobi = LinearOperator((size, size), lambda vector: vector / diagonal, dtype=np.float64)
        direction, status = cg(operator, -gradient.ravel(), rtol=accuracy, maxiter=max_iter, M=jacobi)
        return direction.reshape(shape), status <= 0

    def _cholesky(self, curvature: Curvature, gradient: Floats) -> Floats:
        hessian = self.C * self.design.hessian(curvature)
        diagonal = 1 + np.abs(hessian.diagonal())
        if not np.isfinite(diagonal).all():
            raise FloatingPointError
        for ridge in 10.0 ** np.arange(-15, 9, 2):
            np.fill_diagonal(hessian, diagonal * (1 + ridge))
            try:
                factor = cho_factor(hessian, check_finite=False)
            except LinAlgError:  # rounding has hidden the penalty beside the largest features
                continue
            return -cho_solve(factor, gradient.ravel(), check_finite=False).reshape(gradient.shape)
        return -gradient / diagonal.reshape(gradient.shape)
