"""The features of a linear model, and the products that solvers need of them. The data is never copied whole."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, cg

from metricfit._checks import Floats, Matrix
from metricfit.games._losses import Curvature

# The constant feature of cut points. They grow as the square of the number of levels, so their penalty is light.
CUT_POINT_SCALE = 10.0
# Work arrays hold about this many numbers.
_CHUNK = 1 << 16
# Hessians of up to this many coefficients are always formed, and those past the second limit never are.
_ALWAYS_DENSE = 256
_NEVER_DENSE = 3000


def _dense(matrix: Matrix) -> Floats:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


class Design:
    """Dense or sparse features, followed by a constant 1 if ``intercept``. Coefficients are (n_outputs, width)."""

    def __init__(self, X: Matrix, intercept: bool) -> None:
        self.is_sparse = sparse.issparse(X)
        self.X = sparse.csr_array(X) if self.is_sparse else X
        self.intercept = intercept
        self.n_samples, self.n_features = X.shape
        self.width = self.n_features + intercept

    def zeros(self, n_outputs: int) -> Floats:
        return np.zeros((n_outputs, self.width))

    def inner(self, first: Floats, second: Floats) -> float:
        return float(np.vdot(first, second))

    def directions(self, C: float) -> "Directions":
        return Directions(self, C)

    def expand(self, coef: Floats) -> tuple[Floats, Floats]:
        """Return the features' coefficients and the intercept of each output."""
        return coef[:, : self.n_features], coef[:, -1] if self.intercept else np.zeros(len(coef))

    def scores(self, coef: Floats) -> Floats:
        scores = self.X @ coef[:, : self.n_features].T
        if self.intercept:
            scores += coef[:, -1]
        return scores

    @cached_property
    def _transposed(self) -> Matrix:
        """A view, which on small sparse data takes longer to make than to multiply by."""
        return self.X.T

    def pull_back(self, gradient: Floats) -> Floats:
        """Turn a derivative by the scores into one by the coefficients."""
        pulled = (self._transposed @ gradient).T if self.is_sparse else gradient.T @ self.X
        return np.column_stack([pulled, gradient.sum(axis=0)]) if self.intercept else pulled

    def _combine(self, mixtures: sparse.sparray) -> Floats:
        """Return the given linear combinations of rows."""
        if self.is_sparse or self.X.flags.c_contiguous:
            combined = _dense(mixtures @ self.X)
        else:  # scipy would copy the whole of X into row order
            combined = np.column_stack([mixtures @ column for column in self.X.T])
        return np.column_stack([combined, mixtures.sum(axis=1)]) if self.intercept else combined

    def _gram(self, row_weight: Floats) -> Floats:
        """Return the weighted sum of the rows' outer products."""
        d = self.n_features
        gram = np.zeros((self.width, self.width))
        used = np.flatnonzero(row_weight > 0)
        size = len(used) + 1 if self.is_sparse else max(256, _CHUNK // d)
        for start in range(0, len(used), size):
            rows = used[start : start + size]
            roots = np.sqrt(row_weight[rows])
            if self.is_sparse:
                scaled = sparse.diags_array(roots) @ self.X[rows]
            else:
                scaled = self.X.take(rows, axis=0) if self.X.flags.c_contiguous else self.X[rows]
                scaled *= roots[:, None]
            gram[:d, :d] += _dense(scaled.T @ scaled)
            if self.intercept:
                gram[d] += np.append(roots @ scaled, roots @ roots)
        gram[:d, d:] = gram[d:, :d].T
        return gram

    def hessian(self, curvature: Curvature) -> Floats:
        """Turn a second derivative by the scores into a matrix over the flattened coefficients."""
        n_outputs = curvature.diagonal.shape[1]
        width = self.width
        hessian = np.zeros((n_outputs * width, n_outputs * width))
        for output in range(n_outputs):
            block = slice(output * width, (output + 1) * width)
            hessian[block, block] = self._gram(curvature.diagonal[:, output])
        if curvature.factors is None or curvature.signs is None:
            return hessian
        size = max(64, 32 * _CHUNK // len(hessian))
        for start in range(0, len(curvature.signs), size):
            signs = curvature.signs[start : start + size]
            factors = curvature.factors if size >= len(curvature.signs) else curvature.factors[start : start + size]
            if n_outputs > 1:
                entries = factors.tocoo()
                places = entries.row * n_outputs + entries.col % n_outputs, entries.col // n_outputs
                factors = sparse.csr_array((entries.data, places), (len(signs) * n_outputs, self.n_samples))
            pulled = self._combine(factors).reshape(len(signs), -1)
            raising, lowering = pulled[signs > 0], pulled[signs < 0]
            hessian += raising.T @ raising - lowering.T @ lowering
        return hessian

    def hessian_scales(self, curvature: Curvature) -> Floats:
        """Return roughly the diagonal of the Hessian, shaped like the coefficients: a preconditioner."""
        diagonal = curvature.diagonal
        if curvature.factors is not None:
            low_rank = curvature.factors.power(2).T @ curvature.signs
            diagonal = np.maximum(diagonal + low_rank.reshape(diagonal.shape), 0)
        return self._squares(diagonal)

    def _squares(self, diagonal: Floats) -> Floats:
        """Return the weighted sums of the features' squares."""
        scales = np.zeros((diagonal.shape[1], self.n_features))
        size = self.n_samples + 1 if self.is_sparse else max(1, _CHUNK // self.n_features)
        for start in range(0, self.n_samples, size):
            scales += diagonal[start : start + size].T @ self.X[start : start + size] ** 2
        return np.column_stack([scales, diagonal.sum(axis=0)]) if self.intercept else scales


class Directions:
    """Newton's directions in one fit: by conjugate gradients until they prove too slow, then by Cholesky's method."""

    def __init__(self, design: Design, C: float) -> None:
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


class CutPointDesign(Design):
    """The ordinal form with one direction: class j scores ``positions[j] * (w . x) + b[j]``.

    The coefficients are one row: w, then ``b / constant``. ``line`` holds the features, with no intercept.
    """

    def __init__(self, line: Design, intercept: bool, positions: Floats) -> None:
        super().__init__(line.X, False)
        self._line = line
        self.positions = positions
        self.constant = CUT_POINT_SCALE * intercept

    def zeros(self, n_outputs: int) -> Floats:
        return np.zeros((1, self.n_features + n_outputs))

    def expand(self, coef: Floats) -> tuple[Floats, Floats]:
        return np.outer(self.positions, coef[0, : self.n_features]), self.constant * coef[0, self.n_features :]

    def scores(self, coef: Floats) -> Floats:
        return self._line.scores(coef) * self.positions + self.constant * coef[0, self.n_features :]

    def pull_back(self, gradient: Floats) -> Floats:
        return np.append(
            self._line.pull_back((gradient @ self.positions)[:, None]), self.constant * gradient.sum(axis=0)
        )[None]

    def _parts(self, curvature: Curvature) -> tuple[Floats, Curvature, Floats]:
        """Return each row's second derivative by direction and class, by the direction twice, and the classes' own."""
        assert curvature.vectors is not None
        assert curvature.signs is not None
        mixed = curvature.times(np.tile(self.positions, (self.n_samples, 1)))
        by_classes = (
            np.diag(curvature.diagonal.sum(axis=0)) + (curvature.vectors.T * curvature.signs) @ curvature.vectors
        )
        return mixed, Curvature(np.maximum(mixed @ self.positions, 0)[:, None]), self.constant**2 * by_classes

    def hessian(self, curvature: Curvature) -> Floats:
        mixed, by_direction, by_classes = self._parts(curvature)
        cross = self.constant * self._line.pull_back(mixed)
        return np.block([[self._line.hessian(by_direction), cross.T], [cross, by_classes]])

    def hessian_scales(self, curvature: Curvature) -> Floats:
        _, by_direction, by_classes = self._parts(curvature)
        return np.append(self._line.hessian_scales(by_direction), np.maximum(by_classes.diagonal(), 0))[None]
