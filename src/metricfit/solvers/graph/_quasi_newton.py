"""A quasi-Newton fit of a linear model on graphs, with a duality gap.

Every pass gives a plane below the loss, however roughly its games were solved. The best mixture of recent planes
proves a far better bound than the last gradient alone.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import nnls

from metricfit._checks import Floats
from metricfit.solvers._result import LinearFit, Settings
from metricfit.solvers.graph._objective import GraphProblem, Measurement, cooled, warmest

# The numbers that the remembered steps and planes may hold between them.
_MEMORY = 2**25
_DEPTH = 20
# A typical second derivative of a node's loss by one score, times the temperature.
_BEND = 0.005


class _Planes:
    """Planes below the loss term. The first is the best mixture so far; the others are the latest."""

    def __init__(self, size: int, room: int) -> None:
        self.slopes, self.offsets, self.gram = np.zeros((room + 1, size)), np.zeros(room + 1), np.zeros((room + 1,) * 2)
        self.count, self.bound = 0, 0.0

    def _put(self, place: int, slope: Floats, offset: float) -> None:
        self.slopes[place], self.offsets[place] = slope, offset
        self.gram[place] = self.gram[:, place] = self.slopes @ slope

    def add(self, slope: Floats, offset: float) -> float:
        """Return the least value of ``0.5 |w|^2`` plus the best mixture, which bounds the objective from below."""
        self._put(1 + self.count % (len(self.offsets) - 1), slope, offset)
        self.count += 1
        # Measured from the best mixture, the others' shares solve a least-squares problem with a sum of at most 1.
        used = slice(1, self.count + 1)
        gram, first = self.gram[used, used], self.gram[0, used]
        gram = gram - first - first[:, None] + self.gram[0, 0]
        gains = self.offsets[used] - self.offsets[0] - first + self.gram[0, 0]
        scales = np.sqrt(np.maximum(gram.diagonal(), 0) + 1e-12 * self.gram.diagonal()[used] + 1e-300)
        values, vectors = np.linalg.eigh(gram / scales / scales[:, None])
        roots = np.sqrt(np.maximum(values, 1e-10))
        matrix, target = (vectors * roots).T, vectors.T @ (gains / scales) / roots
        try:
            shares = nnls(matrix, target, maxiter=50 * len(gains))[0] / scales
            if shares.sum() > 1:
                heavy = 1e4 * scales.min()
                shares = nnls(np.vstack([matrix, heavy / scales]), np.append(target, heavy), maxiter=50 * len(gains))[0]
                shares /= scales * (shares / scales).sum()
        except RuntimeError:  # the search went round in circles; the next plane will change it
            return self.bound
        mixture = np.append(max(1 - shares.sum(), 0), shares)
        slope, offset = mixture @ self.slopes[: len(mixture)], float(mixture @ self.offsets[: len(mixture)])
        if (bound := offset - 0.5 * float(slope @ slope)) > self.bound:
            self.bound = bound
            self._put(0, slope, offset)
        return self.bound


def is_dense(X: sparse.csr_array) -> bool:
    return X.nnz > 0.05 * X.shape[0] * X.shape[1]


def can_whiten(X: sparse.csr_array) -> bool:
    """Return whether the features' whole covariance is worth factoring, or only their variances should scale steps."""
    return X.shape[1] <= (4200 if is_dense(X) else 1000)


def column_squares(X: sparse.csr_array) -> Floats:
    return np.bincount(X.indices, X.data**2, X.shape[1]).astype(np.float64)


def _whitener(X: sparse.csr_array, counts: Floats | None, bend: float) -> Callable[[Floats], Floats]:
    """Return the inverse of ``I + bend X'X``, or of its diagonal: a rough inverse Hessian for each output."""
    if counts is not None:
        return lambda part: part / (1 + bend * counts.sum())
    if not can_whiten(X):
        scales = 1 + bend * column_squares(X)
        return lambda part: part / scales[:, None]
    if is_dense(X):
        matrix = np.zeros((X.shape[1], X.shape[1]))
        for start in range(0, X.shape[0], 4096):
            block = X[start : start + 4096].toarray()
            matrix += bend * (block.T @ block)
    else:
        matrix = bend * (X.T @ X).toarray()
    if not np.isfinite(matrix).all():
        raise FloatingPointError
    np.fill_diagonal(matrix, 1 + matrix.diagonal() * (1 + 1e-10))
    factor = cho_factor(matrix, check_finite=False)
    return lambda part: cho_solve(factor, part, check_finite=False)


class _Steps:
    """The limited-memory BFGS estimate of the inverse Hessian."""

    def __init__(self, problem: GraphProblem, depth: int) -> None:
        self.design, self.pairs = problem.design, deque[tuple[Floats, Floats, float]](maxlen=depth)
        game, (nodes, edges) = problem.game, problem.design.matrices
        bend = _BEND * problem.C / warmest(problem.temperature)
        counts = game.graphs.n_edges.astype(np.float64) if game.shared else None
        self._whiteners = _whitener(nodes, None, bend), _whitener(edges, counts, bend * 2 / game.n_classes)
        self._scale = 0.1

    def _whiten(self, vector: Floats) -> Floats:
        parts = zip(self._whiteners, self.design.split(vector), strict=True)
        return np.concatenate([whiten(part).ravel() for whiten, part in parts])

    def learn(self, move: Floats, change: Floats) -> None:
        # The penalty alone bends this much; anything less comes from games that were solved too roughly.
        if (bend := float(move @ change)) > 0.5 * (move @ move):
            self.pairs.append((move, change, bend))
            self._scale = bend / float(change @ self._whiten(change))

    def direction(self, gradient: Floats) -> Floats:
        vector, shares = -gradient, []
        for move, change, bend in reversed(self.pairs):
            shares.append(move @ vector / bend)
            vector -= shares[-1] * change
        vector = self._scale * self._whiten(vector)
        for (move, change, bend), share in zip(self.pairs, reversed(shares), strict=True):
            vector += (share - change @ vector / bend) * move
        return vector


def fit_descent(problem: GraphProblem, settings: Settings, start: LinearFit | None = None) -> LinearFit:
    """Minimise from zero, or carry on from an earlier fit. An iteration is one pass over the examples."""
    size = problem.design.size
    depth = min(_DEPTH, max(3, _MEMORY // (4 * size)))
    planes, steps = _Planes(size, 2 * depth), _Steps(problem, depth)
    best = start or LinearFit(np.zeros(size), problem.C * problem.n_nodes, 0.0, 0)
    temperature, known = warmest(problem.temperature), start is not None

    def visit(weights: Floats) -> tuple[Measurement, Floats]:
        nonlocal best, known
        tol = problem.node_tol(best.objective, max(best.gap, settings.tol))
        found = problem.measure(weights, temperature, tol, slope=True)
        assert found.slope is not None
        if found.objective < best.objective or not known:
            best, known = replace(best, weights=weights, objective=found.objective), True
        best = replace(best, bound=max(best.bound, planes.add(found.slope, found.offset)), n_iter=best.n_iter + 1)
        settings.report(best.gap)
        return found, weights + found.slope

    weights = best.weights
    here, gradient = visit(weights)
    direction, step = steps.direction(gradient), 1.0
    while best.gap > settings.tol and best.n_iter < settings.max_iter:
        trial = weights + step * direction
        there, slope = visit(trial)
        descent, rise = step * float(gradient @ direction), there.played - here.played
        if rise > 1e-4 * descent + there.unsolved and step > 1e-12:
            step *= min(0.5, max(0.01, -descent / (2 * (rise - descent))))
            continue
        steps.learn(trial - weights, slope - gradient)
        weights, here, gradient = trial, there, slope
        colder = cooled(temperature, problem.temperature, here.mismatch, best.objective - best.bound)
        if colder < temperature and best.gap > settings.tol and best.n_iter < settings.max_iter:
            temperature = colder
            here, gradient = visit(weights)
        direction, step = steps.direction(gradient), 1.0
    return best
