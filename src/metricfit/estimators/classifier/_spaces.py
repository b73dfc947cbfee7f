"""The kind of model that an estimator's parameters describe, over one set of training rows."""

from typing import Any

import numpy as np
from scipy import sparse

from metricfit._checks import Floats
from metricfit.estimators._training import Training
from metricfit.solvers.spaces._blocks import BlockDesign, Blocks
from metricfit.solvers.spaces._design import CUT_POINT_SCALE, CutPointDesign, Design
from metricfit.solvers.spaces._gram import MAX_ROWS, Gram, Kernel
from metricfit.solvers.spaces._kernel import KernelSpace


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


class Spaces:
    """Fits that differ in C or smoothing share one of these: the kernel cache, and the last weights as a start."""

    def __init__(self, model: Any, data: Training) -> None:
        self.X, self.gram = data.X, None
        self.guess: Floats | None = None
        self.ratio = 0.5  # one less the weighted kappa last reached
        if model.kernel == "linear":
            return
        check_kernel_size(len(data.codes))
        X, gamma = data.X, resolve_gamma(model.gamma, data) if model.kernel in ("rbf", "poly") else 1.0
        if model.kernel == "precomputed":
            X = X.toarray() if sparse.issparse(X) else X
            probe = np.random.default_rng(0).normal(size=len(X))
            if np.abs(X @ probe - probe @ X).max() > 1e-4 * np.abs(X @ probe).max():
                raise ValueError("X is not symmetric, so it is no kernel matrix; pass kernel(X_train, X_train).")
        self.gram = Gram(Kernel(model.kernel, gamma, int(model.degree), float(model.coef0)), X, model.cache_size)

    def __call__(self, intercept: bool, positions: Floats | None = None) -> Design | KernelSpace:
        if self.gram is not None:
            return KernelSpace(self.gram, intercept * (1.0 if positions is None else CUT_POINT_SCALE), positions)
        design = (BlockDesign if isinstance(self.X, Blocks) else Design)(self.X, intercept and positions is None)
        return design if positions is None else CutPointDesign(design, intercept, positions)
