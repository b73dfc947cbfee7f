"""A quasi-Newton fit of a linear model on graphs, with a duality gap.

Every pass gives a cutting plane below the loss, however roughly its games were solved. The best mixture of recent
planes proves a far better bound than the last gradient alone, as in the bundle method of Teo, Vishwanathan, Smola and
Le, "Bundle Methods for Regularized Risk Minimization" (JMLR 2010).
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import nnls

from metricfit._checks import Floats
from metricfit.solvers._result import LinearFit, Settings
from metricfit.solvers.graph._objective import GraphProblem, Measurement, first_temperature, next_temperature

# The numbers that the remembered steps and planes may hold between them, and the most steps to remember.
_MEMORY = 2**25
_MAX_HISTORY = 20
# A typical second derivative of a node's loss by one score, times the temperature.
_TYPICAL_CURVATURE = 0.005


class _Bundle:
    """Planes ``slope . coef + offset`` below the loss term. The first is the best mixture so far; then the latest."""

    def __init__(self, size: int, n_planes: int) -> None:
        self.slopes = np.zeros((n_planes + 1, size))
        self.offsets = np.zeros(n_planes + 1)
        self.gram = np.zeros((n_planes + 1, n_planes + 1))
        self.n_added = 0
        self.bound = 0.0

    def _put(self, place: int, slope: Floats, offset: float) -> None:
        self.slopes[place], self.offsets[place] = slope, offset
        self.gram[place] = self.gram[:, place] = self.slopes @ slope

    def _best_mixture(self) -> Floats:
        """Return the weights on the planes that maximise ``offset - 0.5 |slope|^2`` of their mixture.

        Measured from the first plane, the others' weights solve a least-squares problem with a sum of at most 1.
        """
        used = slice(1, self.n_added + 1)
        with_first = self.gram[0, used]
        gram = self.gram[used, used] - with_first - with_first[:, None] + self.gram[0, 0]
        gains = self.offsets[used] - self.offsets[0] - with_first + self.gram[0, 0]
        scales = np.sqrt(np.maximum(gram.diagonal(), 0) + 1e-12 * self.gram.diagonal()[used] + 1e-300)
        eigenvalues, eigenvectors = np.linalg.eigh(gram / scales / scales[:, None])
        roots = np.sqrt(np.maximum(eigenvalues, 1e-10))
        matrix = (eigenvectors * roots).T
        target = eigenvectors.T @ (gains / scales) / roots
        max_iter = 50 * len(gains)
        mixture = nnls(matrix, target, maxiter=max_iter)[0] / scales
        if mixture.sum() > 1:  # add the sum as one more equation, with a large weight
            penalty = 1e4 * scales.min()
            mixture = nnls(np.vstack([matrix, penalty / scales]), np.append(target, penalty), maxiter=max_iter)[0]
            mixture /= scales * (mixture / scales).sum()
        return np.append(max(1 - mixture.sum(), 0), mixture)

    def add(self, slope: Floats, offset: float) -> float:
        """Return the least value of ``0.5 |coef|^2`` plus the best mixture, which bounds the objective from below."""
        self._put(1 + self.n_added % (len(self.offsets) - 1), slope, offset)
        self.n_added += 1
        try:
            mixture = self._best_mixture()
        except RuntimeError:  # the active-set method cycled; the next plane will change its problem
            return self.bound
        mixed_slope = mixture @ self.slopes[: len(mixture)]
        mixed_offset = float(mixture @ self.offsets[: len(mixture)])
        bound = mixed_offset - 0.5 * float(mixed_slope @ mixed_slope)
        if bound > self.bound:
            self.bound = bound
            self._put(0, mixed_slope, mixed_offset)
        return self.bound


def is_dense(X: sparse.csr_array) -> bool:
    return X.nnz > 0.05 * X.shape[0] * X.shape[1]


def can_whiten(X: sparse.csr_array) -> bool:
    """Return whether the features' whole covariance is worth factoring, or only their variances should scale steps."""
    return X.shape[1] <= (4200 if is_dense(X) else 1000)


def column_squares(X: sparse.csr_array) -> Floats:
    return np.bincount(X.indices, X.data**2, X.shape[1]).astype(np.float64)


def _whitener(X: sparse.csr_array, n_edges: Floats | None, curvature: float) -> Callable[[Floats], Floats]:
    """Return the inverse of ``I + curvature X'X``, or of its diagonal: a rough inverse Hessian for each output.

    If the graphs share one table of edge scores, ``n_edges`` says how often each uses it.
    """
    if n_edges is not None:
        return lambda part: part / (1 + curvature * n_edges.sum())
    if not can_whiten(X):
        scales = 1 + curvature * column_squares(X)
        return lambda part: part / scales[:, None]
    if is_dense(X):
        matrix = np.zeros((X.shape[1], X.shape[1]))
        for start in range(0, X.shape[0], 4096):
            block = X[start : start + 4096].toarray()
            matrix += curvature * (block.T @ block)
    else:
        matrix = curvature * (X.T @ X).toarray()
    if not np.isfinite(matrix).all():
        raise FloatingPointError
    np.fill_diagonal(matrix, 1 + matrix.diagonal() * (1 + 1e-10))
    factor = cho_factor(matrix, check_finite=False)
    return lambda part: cho_solve(factor, part, check_finite=False)


class _Secant(NamedTuple):
    step: Floats
    gradient_change: Floats
    curvature: float  # their product


class _InverseHessian:
    """The limited-memory BFGS estimate (Nocedal, 1980), which starts from the inverse covariance of the features."""

    def __init__(self, problem: GraphProblem, history: int) -> None:
        self.design = problem.design
        self.secants = deque[_Secant](maxlen=history)
        game = problem.game
        nodes, edges = problem.design.matrices
        curvature = _TYPICAL_CURVATURE * problem.C / first_temperature(problem.temperature)
        n_edges = game.graphs.n_edges.astype(np.float64) if game.shared else None
        self._whiteners = _whitener(nodes, None, curvature), _whitener(edges, n_edges, curvature * 2 / game.n_classes)
        self._scale = 0.1

    def _whiten(self, vector: Floats) -> Floats:
        parts = zip(self._whiteners, self.design.split(vector), strict=True)
        return np.concatenate([whiten(part).ravel() for whiten, part in parts])

    def update(self, step: Floats, gradient_change: Floats) -> None:
        curvature = float(step @ gradient_change)
        # The penalty alone gives twice this curvature; less comes from games that were solved too roughly.
        if curvature > 0.5 * (step @ step):
            self.secants.append(_Secant(step, gradient_change, curvature))
            self._scale = curvature / float(gradient_change @ self._whiten(gradient_change))

    def direction(self, gradient: Floats) -> Floats:
        """Return ``-H @ gradient``, by the two-loop recursion."""
        vector = -gradient
        alphas = []
        for secant in reversed(self.secants):
            alphas.append(secant.step @ vector / secant.curvature)
            vector -= alphas[-1] * secant.gradient_change
        vector = self._scale * self._whiten(vector)
        for secant, alpha in zip(self.secants, reversed(alphas), strict=True):
            vector += (alpha - secant.gradient_change @ vector / secant.curvature) * secant.step
        return vector


def fit_descent(problem: GraphProblem, settings: Settings, start: LinearFit | None = None) -> LinearFit:
    """Minimise from zero, or carry on from an earlier fit. An iteration is one pass over the examples."""
    size = problem.design.size
    history = min(_MAX_HISTORY, max(3, _MEMORY // (4 * size)))
    bundle = _Bundle(size, 2 * history)
    inverse_hessian = _InverseHessian(problem, history)
    best = start or LinearFit(np.zeros(size), problem.C * problem.n_nodes, 0.0, 0)
    temperature = first_temperature(problem.temperature)

    def evaluate(coef: Floats) -> tuple[Measurement, Floats]:
        """Return a pass's measurement and the objective's gradient, and keep the best point and bound."""
        nonlocal best
        tol = problem.node_tol(best.objective, max(best.gap, settings.tol))
        measurement = problem.measure(coef, temperature, tol, slope=True)
        assert measurement.slope is not None
        if measurement.objective < best.objective or best.n_iter == 0:  # before any pass, the objective is a guess
            best = replace(best, weights=coef, objective=measurement.objective)
        bound = bundle.add(measurement.slope, measurement.offset)
        best = replace(best, bound=max(best.bound, bound), n_iter=best.n_iter + 1)
        settings.report(best.gap)
        return measurement, coef + measurement.slope

    def unfinished() -> bool:
        return best.gap > settings.tol and best.n_iter < settings.max_iter

    coef = best.weights
    current, gradient = evaluate(coef)
    direction = inverse_hessian.direction(gradient)
    step_size = 1.0
    while unfinished():
        trial_coef = coef + step_size * direction
        trial, trial_gradient = evaluate(trial_coef)
        # Armijo's test, less strict by the error of the games. It backtracks to the minimum of a fitted parabola.
        predicted_change = step_size * float(gradient @ direction)
        change = trial.smoothed - current.smoothed
        if change > 1e-4 * predicted_change + trial.game_gap and step_size > 1e-12:
            step_size *= min(0.5, max(0.01, -predicted_change / (2 * (change - predicted_change))))
            continue
        inverse_hessian.update(trial_coef - coef, trial_gradient - gradient)
        coef, current, gradient = trial_coef, trial, trial_gradient
        lower_temperature = next_temperature(temperature, problem.temperature, current, best)
        if lower_temperature < temperature and unfinished():
            temperature = lower_temperature
            current, gradient = evaluate(coef)
        direction = inverse_hessian.direction(gradient)
        step_size = 1.0
    return best
