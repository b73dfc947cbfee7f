"""Kernel functions, and a training set's kernel matrix held within a fixed amount of memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from metricfit._checks import Array, Floats, Ints, Matrix, check_finite
from metricfit.games._jit import exp, vector_kernel

MAX_ROWS = 20_000
# Kernel values are computed about this many at a time.
_CHUNK = 1 << 19


@vector_kernel
def _gaussian(products: Floats, row_squares: Floats, column_squares: Floats, gamma: float) -> None:
    """Turn inner products into ``exp(-gamma |x - y|^2)``, in place."""
    for i in range(len(products)):
        row = products[i]
        for j in range(len(row)):
            power = gamma * min(2 * row[j] - row_squares[i] - column_squares[j], 0.0)
            row[j] = exp(power) if power > -80 else 0.0  # products of smaller values would be subnormal, and slow


@vector_kernel
def _accumulate(store: Floats, slots: Ints, dual_coef: Floats, out: Floats) -> None:
    """Add ``dual_coef[output, i] * store[slots[i]]`` to each output's row, four kernel rows at a time."""
    last = len(slots) - 1
    for i in range(0, len(slots), 4):
        r0, r1 = store[slots[i]], store[slots[min(i + 1, last)]]
        r2, r3 = store[slots[min(i + 2, last)]], store[slots[min(i + 3, last)]]
        for output in range(len(out)):
            a = dual_coef[output]
            total = out[output]
            a0, a1 = a[i], a[i + 1] if i + 1 <= last else 0.0
            a2, a3 = a[i + 2] if i + 2 <= last else 0.0, a[i + 3] if i + 3 <= last else 0.0
            if a0 != 0 or a1 != 0 or a2 != 0 or a3 != 0:
                for j in range(len(total)):
                    total[j] += a0 * r0[j] + a1 * r1[j] + a2 * r2[j] + a3 * r3[j]


@vector_kernel
def _gather(store: Floats, slots: Ints, columns: Ints, factor: float, out: Array) -> None:
    """Copy some columns of the rows that are held. A slot of -1 skips its row."""
    for i in range(len(slots)):
        if slots[i] >= 0:
            row = store[slots[i]]
            for j in range(len(columns)):
                out[i, j] = factor * row[columns[j]]


@dataclass(frozen=True)
class Kernel:
    """A kernel by name, with scikit-learn's parameters, or a function of two matrices of rows."""

    kind: str | Callable[[Matrix, Matrix], Matrix]
    gamma: float
    degree: int
    coef0: float

    def against(self, Y: Matrix) -> Callable[..., Floats]:
        """Return a function that gives the kernel of some rows with every row of Y, in ``out`` if it can."""
        # Distances keep more digits when they are measured near the origin.
        centre = Y.mean(axis=0) if self.kind == "rbf" and not sparse.issparse(Y) and len(Y) else None
        centred = Y if centre is None else Y - centre
        squares = np.empty(0) if callable(self.kind) else row_norms(centred, squared=True)

        def values(X: Matrix, out: Floats | None = None) -> Floats:
            if callable(self.kind):
                matrix = self.kind(X, Y)
                matrix = check_finite(matrix.toarray() if sparse.issparse(matrix) else matrix, "The kernel's result")
                if matrix.shape != (X.shape[0], Y.shape[0]):
                    raise ValueError(
                        f"The kernel returned shape {matrix.shape} for {X.shape[0]} and {Y.shape[0]} rows; it must "
                        "take two matrices, and return a value for each pair of their rows."
                    )
                return matrix
            if centre is not None:
                X = (X.toarray() if sparse.issparse(X) else X) - centre
            if sparse.issparse(X) or sparse.issparse(Y):
                products = np.ascontiguousarray(safe_sparse_dot(X, centred.T, dense_output=True))
            else:
                products = np.matmul(X, centred.T, out=out)
            if self.kind == "rbf":
                _gaussian(products, row_norms(X, squared=True), squares, self.gamma)
                return products
            return (self.gamma * products + self.coef0) ** self.degree

        return values

    def times(self, X: Matrix, Y: Matrix, coefficients: Floats) -> Floats:
        """Return ``kernel(X, Y) @ coefficients.T`` without holding the whole matrix."""
        if Y.shape[0] == 0:
            return np.zeros((X.shape[0], len(coefficients)))
        values = self.against(Y)
        size = max(16, _CHUNK // Y.shape[0])
        return np.vstack([values(X[start : start + size]) @ coefficients.T for start in range(0, X.shape[0], size)])


class Gram:
    """Rows of the kernel matrix are computed when they are first needed; the least recently used make room.

    This is the cache of LIBSVM. ``_slots`` gives each row's place in ``_store``, or -1.
    """

    def __init__(self, kernel: Kernel, X: Matrix, megabytes: float) -> None:
        self.kernel = kernel
        self.X = X
        self.n = X.shape[0]
        if kernel.kind == "precomputed":
            self._store = np.require(X, requirements=["C", "W"])
            self._slots = np.arange(self.n)
        else:
            self._values = kernel.against(X)
            self._store = np.empty((min(self.n, max(1, int(megabytes * 2**20) // (8 * self.n))), self.n))
            self._slots = np.full(self.n, -1)
        self._row_in_slot = np.full(len(self._store), -1)
        self._last_used = np.zeros(len(self._store))
        self._clock = 0

    @cached_property
    def diagonal(self) -> Floats:
        if self.kernel.kind == "precomputed":
            return self._store.diagonal()
        if self.kernel.kind == "rbf":
            return np.ones(self.n)
        parts = (self.X[start : start + 128] for start in range(0, self.n, 128))
        return np.concatenate([self.kernel.against(part)(part).diagonal() for part in parts])

    def _visit(self, rows: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Yield places in ``rows`` and the slots that hold them for now; those that are held already come first."""
        held = self._slots[rows] >= 0
        self._clock += 1
        self._last_used[self._slots[rows[held]]] = self._clock
        yield np.flatnonzero(held), self._slots[rows[held]]
        missing = np.flatnonzero(~held)
        size = min(len(self._store), max(16, _CHUNK // self.n))
        for start in range(0, len(missing), size):
            places = missing[start : start + size]
            slots = np.argsort(self._last_used, kind="stable")[: len(places)]
            evicted = self._row_in_slot[slots]
            self._slots[evicted[evicted >= 0]] = -1
            in_place = self._store[slots[0] : slots[-1] + 1] if (np.diff(slots) == 1).all() else None
            values = self._values(self.X[rows[places]], in_place)
            if values is not in_place:
                self._store[slots] = values
            self._slots[rows[places]] = slots
            self._row_in_slot[slots] = rows[places]
            self._last_used[slots] = self._clock + 0.5
            yield places, slots

    def block(self, rows: Ints, columns: Ints, dtype: type = np.float64, unit: float = 1.0) -> Array:
        """Return ``K[rows][:, columns] / unit``."""
        distinct, inverse = np.unique(rows, return_inverse=True)
        block: Array = np.empty((len(rows), len(columns)), dtype)
        for places, slots in self._visit(distinct):
            where = np.full(len(distinct), -1)
            where[places] = slots
            _gather(self._store, where[inverse], columns, 1 / unit, block)
        return block

    def times(self, dual_coef: Floats, rows: Ints | None = None) -> Floats:
        """Return ``dual_coef @ K[rows]``, of shape (n_outputs, n). Rows whose coefficients are zero cost nothing."""
        used = np.flatnonzero(dual_coef.any(axis=0))
        out = np.zeros((len(dual_coef), self.n))
        for places, slots in self._visit(used if rows is None else rows[used]):
            _accumulate(self._store, slots, dual_coef.take(used[places], axis=1), out)
        return out
