"""Kernel models as Newton's method sees them."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve, lu_factor, lu_solve, solve_triangular
from scipy.sparse.linalg import LinearOperator, gmres

from metricfit._checks import Floats, Ints
from metricfit.games._jit import kernel
from metricfit.games._losses import Curvature
from metricfit.solvers.spaces._gram import Gram

# A Newton system of up to this many unknowns is factored. A larger one is solved by iteration, preconditioned by a
# sample of its columns that holds about this many numbers.
_DIRECT = 2000
_SKETCH = 4_000_000
_INDEFINITE = "The kernel is not positive semi-definite, so the fit has no minimum; use another."


@kernel
def _row_roots(diagonal: Floats, starts: Ints, vectors: Floats, signs: Floats, floors: Floats, roots: Floats) -> None:
    """Write each row's second derivative as a sum of squares of ``roots[row]``, by pivoted Cholesky steps."""
    n_samples, k = diagonal.shape
    matrix = np.empty((k, k))
    for i in range(n_samples):
        for a in range(k):
            for b in range(k):
                matrix[a, b] = diagonal[i, a] * (a == b)
                for v in range(starts[i], starts[i + 1]):
                    matrix[a, b] += signs[v] * vectors[v, a] * vectors[v, b]
        for rank in range(k - 1):
            pivot = 0
            for a in range(k):
                pivot = a if matrix[a, a] > matrix[pivot, pivot] else pivot
            if matrix[pivot, pivot] <= floors[i]:
                break
            for a in range(k):
                roots[i, rank, a] = matrix[a, pivot] / np.sqrt(matrix[pivot, pivot])
            for a in range(k):
                for b in range(k):
                    matrix[a, b] -= roots[i, rank, a] * roots[i, rank, b]


class KernelSpace:
    """Scores are ``mixing @ amounts @ K + constant**2 * sum(amounts)``, with one amount for each output and row.

    Weights are (2, n_outputs, n_samples): the amounts, then their scores on the training rows. ``positions`` ties
    the outputs to one direction, as ``CutPointDesign`` does.
    """

    def __init__(self, gram: Gram, constant: float, positions: Floats | None = None) -> None:
        self.gram, self.constant, self.positions, self.n_samples = gram, constant, positions, gram.n

    def _mixed(self, amounts: Floats) -> Floats:
        return amounts if self.positions is None else (self.positions @ amounts)[None]

    def times(self, amounts: Floats, rows: Ints | None = None) -> Floats:
        scores = self.gram.times(self._mixed(amounts), rows)
        if self.positions is not None:
            scores = self.positions[:, None] * scores
        scores += self.constant**2 * amounts.sum(axis=1, keepdims=True)
        return scores

    def weights(self, amounts: Floats) -> Floats:
        return np.stack([amounts, self.times(amounts)])

    def expand(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return each output's coefficient of each row's kernel, and its intercept."""
        mixed = self._mixed(weights[0])
        coefficients = mixed if self.positions is None else self.positions[:, None] * mixed
        return coefficients, self.constant**2 * weights[0].sum(axis=1)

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

    def scores(self, weights: Floats) -> Floats:
        return np.ascontiguousarray(weights[1].T)

    def pull_back(self, gradient: Floats) -> Floats:
        # Amounts that are lost in rounding beside the largest would each cost a row of the kernel.
        return self.weights(np.where(np.abs(gradient.T) > 1e-17 * np.abs(gradient).max(), gradient.T, 0.0))

    def directions(self, C: float) -> Callable[[Curvature, Floats, float], Floats]:
        return partial(self._direction, C)

    def _direction(self, C: float, curvature: Curvature, gradient: Floats, accuracy: float) -> Floats:
        system = _System(self, C, curvature)
        if len(system.owners) == 0:
            return -gradient
        step = self.weights(system.spread(system.solve(system.bend(system.read(gradient[1]))))) - gradient
        return step if self.inner(step, gradient) < 0 else -gradient


class _System:
    """Newton's system, in as few unknowns as the loss has directions that bend.

    With C times the curvature written as ``B N B'``, the step is ``B y - gradient``, where
    ``(I + N B'KB) y = N B'K gradient``. Each column of B is a vector over the outputs of one row, its owner. N is the
    identity unless the loss couples rows.
    """

    def __init__(self, space: KernelSpace, C: float, curvature: Curvature) -> None:
        self.space, self._coupling = space, None
        n_samples, k = curvature.diagonal.shape
        reach = C * (space.gram.diagonal + space.constant**2)
        factors, signs = curvature.factors, curvature.signs
        if curvature.owners is not None and curvature.vectors is not None and signs is not None:
            order, roots = np.argsort(curvature.owners, kind="stable"), np.zeros((n_samples, k - 1, k))
            starts = np.searchsorted(curvature.owners[order], np.arange(n_samples + 1))
            floors = 1e-12 * curvature.diagonal.max(axis=1) + 1e-9 / np.maximum(reach, 1e-100)
            _row_roots(curvature.diagonal, starts, curvature.vectors[order], signs[order], floors, roots)
            owners, vectors, factors = np.arange(n_samples).repeat(k - 1), roots.reshape(-1, k), None
        else:
            raising = 0.0 if factors is None or signs is None else factors.power(2).T @ np.maximum(signs, 0)
            owners, vectors = np.arange(n_samples), np.sqrt(curvature.diagonal[:, 0] + raising)[:, None]
        # Directions that, all together, bend far less than the penalty does are left out.
        strengths = space.gram.diagonal[owners] * (space._mixed(vectors.T) ** 2).sum(axis=0)
        strengths = C * (strengths + space.constant**2 * (vectors**2).sum(axis=1))
        order = np.argsort(strengths)
        kept = np.sort(order[np.cumsum(strengths[order]) > 0.1])
        self.owners, self.vectors, self.strengths = owners[kept], np.sqrt(C) * vectors[kept], strengths[kept]
        if factors is not None and signs is not None:
            scales = 1 / vectors[kept, 0]
            self._coupling = curvature.diagonal[kept, 0] * scales**2, (factors.tocsc()[:, kept] * scales).tocsr(), signs

    def bend(self, columns: Floats) -> Floats:
        """Multiply by N."""
        if self._coupling is None:
            return columns
        diagonal, factors, signs = self._coupling
        return (diagonal * columns.T).T + factors.T @ (signs * (factors @ columns).T).T

    def read(self, scores: Floats) -> Floats:
        return np.einsum("ij,ji->i", self.vectors, scores[:, self.owners])

    def spread(self, unknowns: Floats) -> Floats:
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
            matrix = self.bend(self._rows(slice(None)))
            matrix[np.diag_indices(size)] += 1
            if self._coupling is not None:
                return lu_solve(lu_factor(matrix, overwrite_a=True, check_finite=False), target, check_finite=False)
            return cho_solve(_factor(matrix), target, check_finite=False)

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
        bent = self.bend(sketch.T) / diagonal[:, None]
        factor = lu_factor(sketch @ bent + np.eye(len(sketch)), check_finite=False)

        def precondition(vector: Floats) -> Floats:
            vector = vector / diagonal
            return vector - bent @ lu_solve(factor, sketch @ vector, check_finite=False)

        def times(vector: Floats) -> Floats:
            unknowns = precondition(vector)
            return unknowns + self.bend(self.read(self.space.times(self.spread(unknowns))))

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
