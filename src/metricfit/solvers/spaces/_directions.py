"""Newton's direction for a linear model: by Cholesky's method, or by conjugate gradients."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, cg

from metricfit._checks import Floats
from metricfit.games._losses import Curvature

if TYPE_CHECKING:
    from metricfit.solvers.spaces._design import Design

# Hessians of up to this many weights are always formed, and those past the second limit never are.
_ALWAYS_DENSE = 256
_NEVER_DENSE = 3000


class Directions:
    """The directions of one fit. Once conjugate gradients have proved too slow, they are not tried again."""

    def __init__(self, design: "Design", C: float) -> None:
        self.design, self.C, self.dense = design, C, False

    def __call__(self, curvature: Curvature, gradient: Floats, accuracy: float) -> Floats:
        if not self.dense and gradient.size > _ALWAYS_DENSE:
            size, shape = gradient.size, gradient.shape
            scales = 1 + self.C * self.design.hessian_scales(curvature).ravel()

            def times(vector: Floats) -> Floats:
                bent = curvature.times(self.design.scores(vector.reshape(shape)))
                return vector + self.C * self.design.pull_back(bent).ravel()

            # Conjugate gradients get about as long as forming the matrix would take; if that is too short, form it.
            can_form = size <= _NEVER_DENSE
            step, unfinished = cg(
                LinearOperator((size, size), times, dtype=np.float64),
                -gradient.ravel(),
                rtol=accuracy,
                maxiter=size // (2 if self.design.is_sparse else 12) if can_form else 500,
                M=LinearOperator((size, size), lambda vector: vector / scales, dtype=np.float64),
            )
            self.dense = can_form and unfinished > 0
            if not self.dense:
                return step.reshape(shape)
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
