"""From an estimator's kernel parameters and its training rows to a kernel, and the scorer that uses it."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from metricfit._checks import Floats, Ints, Matrix
from metricfit.learning._training import Training
from metricfit.solvers.spaces._gram import MAX_ROWS, Kernel


def resolve_gamma(gamma: float | str, data: Training) -> float:
    """Return gamma as scikit-learn's ``SVC`` defines it, with a weight counted as that many rows."""
    if gamma != "scale":
        return 1 / data.X.shape[1] if gamma == "auto" else float(gamma)
    X = data.X
    mean = np.average(np.ravel(X.mean(axis=1)), weights=data.weights)
    if sparse.issparse(X):
        variance = np.average(np.ravel(X.power(2).mean(axis=1)), weights=data.weights) - mean**2
    else:
        variance = np.average(((X - mean) ** 2).mean(axis=1), weights=data.weights)
    return float(1 / (X.shape[1] * variance)) if variance > 0 else 1.0


def check_kernel_size(n_samples: int) -> None:
    if n_samples > MAX_ROWS:
        raise ValueError(
            f"A kernel model takes at most {MAX_ROWS} rows, but got {n_samples}. Put "
            "sklearn.kernel_approximation.Nystroem before a linear model in a Pipeline instead."
        )


def make_kernel(kind: Any, gamma: float | str, degree: int, coef0: float, data: Training) -> Kernel:
    check_kernel_size(len(data.codes))
    if kind == "precomputed":
        probe = np.random.default_rng(0).normal(size=len(data.codes))
        if np.abs(data.X @ probe - probe @ data.X).max() > 1e-4 * np.abs(data.X @ probe).max():
            raise ValueError("X is not symmetric, so it is no kernel matrix; pass kernel(X_train, X_train).")
    return Kernel(kind, resolve_gamma(gamma, data) if kind in ("rbf", "poly") else 1.0, int(degree), float(coef0))


class KernelExpansion(NamedTuple):
    """A sum of the kernel with each of the support rows. A precomputed kernel has a column for each training row."""

    kernel: Kernel
    support: Ints
    support_vectors: Matrix
    dual_coef: Floats
    intercept: Floats

    def scores(self, X: Matrix, n_threads: int) -> Floats:
        if self.kernel.kind == "precomputed":
            return X[:, self.support] @ self.dual_coef.T + self.intercept
        return self.kernel.times(X, self.support_vectors, self.dual_coef) + self.intercept
