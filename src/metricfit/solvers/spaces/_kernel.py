"""Kernel models as Newton's method sees them."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve, lu_factor, lu_solve, solve_triangular
from scipy.sparse.linalg import LinearOperator, gmres

from metricfit._checks import Floats, Ints
from metricfit.games._losses import Curvature
from metricfit.solvers.spaces._gram import Gram

# A Newton system of up to this many unknowns is factored. A larger one is solved by iteration, preconditioned by a
# sample of its columns that holds about this many numbers.
_DIRECT = 2000
_SKETCH = 4_000_000
_INDEFINITE = "The kernel is not positive semi-definite, so the fit has no minimum; use another."


def _row_roots(curvature: Curvature) -> tuple[Ints, Floats]:
    """Return owners and vectors, whose outer products sum to each owner's second derivative: scaled eigenvectors."""
    n_samples, n_outputs = curvature.diagonal.shape
    matrices = np.stack([curvature.times(np.tile(unit, (n_samples, 1))) for unit in np.eye(n_outputs)], axis=1)
    curved = np.flatnonzero(matrices.any(axis=(1, 2)))
    eigenvalues, eigenvectors = np.linalg.eigh(matrices[curved])
    rows, ranks = np.nonzero(eigenvalues > 1e-12 * eigenvalues[:, -1:].clip(min=0))
    return curved[rows], eigenvectors[rows, :, ranks] * np.sqrt(eigenvalues[rows, ranks, None])


class KernelSpace:
    """Scores are ``mixing @ dual_coef @ K + constant**2 * sum(dual_coef)``.

    A model is (2, n_outputs, n_samples): the dual coefficients, then their scores on the training rows. ``positions``
    ties the outputs to one direction, as ``CutPointDesign`` does.
    """

    def __init__(self, gram: Gram, constant: float, positions: Floats | None = None) -> None:
        self.gram = gram
        self.constant = constant
        self.positions = positions
        self.n_samples = gram.n

    def _mixed(self, dual_coef: Floats) -> Floats:
        return dual_coef if self.positions is None else (self.positions @ dual_coef)[None]

    def times(self, dual_coef: Floats, rows: Ints | None = None) -> Floats:
        scores = self.gram.times(self._mixed(dual_coef), rows)
        if self.positions is not None:
            scores = self.positions[:, None] * scores
        scores += self.constant**2 * dual_coef.sum(axis=1, keepdims=True)
        return scores

    def weights(self, dual_coef: Floats) -> Floats:
        """Return the model that has these dual coefficients."""
        return np.stack([dual_coef, self.times(dual_coef)])

    def expand(self, coef: Floats) -> tuple[Floats, Floats]:
        """Return each output's coefficient of each row's kernel, and its intercept."""
        mixed = self._mixed(coef[0])
        coefficients = mixed if self.positions is None else self.positions[:, None] * mixed
        return coefficients, self.constant**2 * coef[0].sum(axis=1)

    def zeros(self, n_outputs: int) -> Floats:
        return np.zeros((2, n_outputs, self.n_samples))

    def inner(self, first: Floats, second: Floats) -> float:
        product = float(np.vdot(first[0], second[1]))
        if first is second and product < 0:
            largest = self.constant**2 + self.gram.diagonal.max()
            if product < -1e-7 * largest * np.abs(first[0]).sum() ** 2:
                raise ValueError(_INDEFINITE)
            return 0.0
        return product

    def scores(self, coef: Floats) -> Floats:
        return np.ascontiguousarray(coef[1].T)

    def pull_back(self, gradient: Floats) -> Floats:
        # Coefficients that are lost in rounding beside the largest would each cost a row of the kernel.
        return self.weights(np.where(np.abs(gradient.T) > 1e-17 * np.abs(gradient).max(), gradient.T, 0.0))

    def directions(self, C: float) -> Callable[[Curvature, Floats, float], Floats]:
        return partial(self._direction, C)

    def _direction(self, C: float, curvature: Curvature, gradient: Floats, accuracy: float) -> Floats:
        system = _System(self, C, curvature)
        if len(system.owners) == 0:
            return -gradient
        unknowns = system.solve(system.couple(system.gather(gradient[1])))
        step = self.weights(system.scatter(unknowns)) - gradient
        return step if self.inner(step, gradient) < 0 else -gradient


class _System:
    """Newton's system, in as few unknowns as the loss has directions of curvature.

    With C times the curvature written as ``B N B'``, by Woodbury's identity the step is ``B y - gradient``, where
    ``(I + N B'KB) y = N B'K gradient``. Each column of B is a vector over the outputs of one row, its owner. N is the
    identity unless the loss couples rows.
    """

    def __init__(self, space: KernelSpace, C: float, curvature: Curvature) -> None:
        self.space = space
        self._coupling = None
        factors, signs = curvature.factors, curvature.signs
        if curvature.owners is not None:
            owners, vectors = _row_roots(curvature)
            factors = None
        else:
            raising = 0.0 if factors is None or signs is None else factors.power(2).T @ np.maximum(signs, 0)
            owners = np.arange(space.n_samples)
            vectors = np.sqrt(curvature.diagonal[:, 0] + raising)[:, None]
        # Directions that, all together, have far less curvature than the penalty are left out.
        strengths = space.gram.diagonal[owners] * (space._mixed(vectors.T) ** 2).sum(axis=0)
        strengths = C * (strengths + space.constant**2 * (vectors**2).sum(axis=1))
        order = np.argsort(strengths)
        kept = np.sort(order[np.cumsum(strengths[order]) > 0.1])
        self.owners = owners[kept]
        self.vectors = np.sqrt(C) * vectors[kept]
        self.strengths = strengths[kept]
        if factors is not None and signs is not None:
            scales = 1 / vectors[kept, 0]
            self._coupling = curvature.diagonal[kept, 0] * scales**2, (factors.tocsc()[:, kept] * scales).tocsr(), signs

    def couple(self, columns: Floats) -> Floats:
        """Multiply by N."""
        if self._coupling is None:
            return columns
        diagonal, factors, signs = self._coupling
        return (diagonal * columns.T).T + factors.T @ (signs * (factors @ columns).T).T

    def gather(self, scores: Floats) -> Floats:
        """Multiply by B'."""
        return np.einsum("ij,ji->i", self.vectors, scores[:, self.owners])

    def scatter(self, unknowns: Floats) -> Floats:
        """Multiply by B."""
        return np.array([np.bincount(self.owners, part * unknowns, self.space.n_samples) for part in self.vectors.T])

    def _rows(self, chosen: Ints | slice) -> Floats:
        """Return some rows of B'KB."""
        space, vectors = self.space, self.vectors
        rows = space.gram.block(self.owners[chosen], self.owners)
        mixed = space._mixed(vectors.T)
        for start in range(0, len(rows), 64):
            part = slice(start, start + 64)
            rows[part] *= mixed[:, chosen][:, part].T @ mixed
            rows[part] += (space.constant**2 * vectors[chosen][part]) @ vectors.T
        return rows

    def solve(self, target: Floats) -> Floats:
        size = len(target)
        if size <= _DIRECT:
            matrix = self.couple(self._rows(slice(None)))
            matrix[np.diag_indices(size)] += 1
            if self._coupling is not None:
                return lu_solve(lu_factor(matrix, overwrite_a=True, check_finite=False), target, check_finite=False)
            return cho_solve(_factor(matrix), target, check_finite=False)
        return self._solve_iteratively(target)

    def _solve_iteratively(self, target: Floats) -> Floats:
        """GMRES, preconditioned by a Nystrom approximation of B'KB (Williams and Seeger, 2001)."""
        size = len(target)
        # Strong directions are the likeliest to be drawn.
        draws = np.random.default_rng(0).exponential(size=size) / self.strengths
        chosen = np.argsort(draws)[: max(50, min(700, _SKETCH // size))]
        sketch = self._rows(chosen)
        core = sketch[:, chosen]
        core[np.diag_indices(len(core))] += 1e-2
        sketch = solve_triangular(_factor(core)[0], sketch, lower=True, overwrite_b=True, check_finite=False)
        # What the sample misses is stood in for by its diagonal.
        explained = np.einsum("ij,ij->j", sketch, sketch)
        diagonal = 1 + np.maximum(self.strengths - explained, 0)
        accuracy = min(1e-2, max(1e-9, 0.3 / (1 + np.einsum("ij,ij->i", sketch, sketch).max() + diagonal.max())))
        coupled = self.couple(sketch.T) / diagonal[:, None]
        factor = lu_factor(sketch @ coupled + np.eye(len(sketch)), check_finite=False)

        def precondition(vector: Floats) -> Floats:
            vector = vector / diagonal
            return vector - coupled @ lu_solve(factor, sketch @ vector, check_finite=False)

        def times(vector: Floats) -> Floats:
            unknowns = precondition(vector)
            return unknowns + self.couple(self.gather(self.space.times(self.scatter(unknowns))))

        operator = LinearOperator((size, size), times, dtype=np.float64)
        return precondition(gmres(operator, target, rtol=accuracy, restart=150, maxiter=2)[0])


def _factor(matrix: Floats) -> tuple[Floats, bool]:
    """Return Cholesky's factor, with as small a ridge as rounding allows."""
    for ridge in 10.0 ** np.arange(-14, -3, 2):
        try:
            return cho_factor(matrix.T, lower=True, check_finite=False)
        except LinAlgError:
            matrix[np.diag_indices(len(matrix))] += ridge * np.abs(matrix.diagonal()).max()
    raise ValueError(_INDEFINITE)
