"""Features that stay in a Dask array or data frame. Only scores, gradients and coefficients travel."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array

from metricfit._checks import Floats, Ints, Matrix
from metricfit.games._losses import Curvature
from metricfit.solvers.spaces._design import Design


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def pieces_of(X: Any) -> list[Any]:
    """Return a delayed block of whole rows for each piece of a collection."""
    if not hasattr(X, "rechunk"):
        return X.to_delayed()
    return list(np.ravel(X.rechunk(dict.fromkeys(range(1, X.ndim), -1)).to_delayed()))


def _read(block: Any, kept: Ints | None) -> Matrix:
    block = check_array(block, accept_sparse="csr", dtype=np.float64, ensure_min_samples=0, input_name="X")
    return block if kept is None else block[kept]


def _run(function: Callable[..., Any], block: Any, kept: Ints | None, arguments: Any) -> Any:
    return function(_read(block, kept), *arguments.values)


class _Opaque:
    """Arguments that Dask need not search for tasks. They ride in the graph, so a lost worker loses nothing."""

    def __init__(self, *values: Any) -> None:
        self.values = values


class Blocks:
    """The blocks of rows of a Dask collection, with as much of a matrix's interface as a linear model needs."""

    def __init__(self, X: Any) -> None:
        if X.ndim != 2:
            raise ValueError(f"X has {X.ndim} dimension(s); pass a row for each example and a column for each feature.")
        self.names = list(X.columns) if hasattr(X, "columns") else None
        for name, dtype in X.dtypes.items() if self.names else ():
            if dtype.kind not in "biuf":
                raise ValueError(f"The column {name!r} of X is of type {dtype}; encode it as numbers, or drop it.")
        self.parts = pieces_of(X)
        self.kept: list[Ints | None] = [None] * len(self.parts)
        self.starts = np.zeros(len(self.parts) + 1, np.intp)
        shapes = self.map(np.shape, lambda rows: ())
        self.starts[1:] = np.cumsum([shape[0] for shape in shapes])
        self.shape = int(self.starts[-1]), shapes[0][1]

    def map(self, function: Callable[..., Any], arguments: Callable[[slice], tuple[Any, ...]]) -> list[Any]:
        """Return ``function(block, *arguments(its rows))`` of each block, computed where the block is."""
        import dask

        rows = map(slice, self.starts[:-1], self.starts[1:])
        run = dask.delayed(_run, pure=False)
        tasks = [
            run(function, part, kept, _Opaque(*arguments(block_rows)))
            for part, kept, block_rows in zip(self.parts, self.kept, rows, strict=True)
        ]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # it holds the gradient, which has to travel
            return list(dask.compute(*tasks))

    def __matmul__(self, coef: Floats) -> Floats:
        return np.concatenate(self.map(lambda block, coef: block @ coef, lambda rows: (coef,)))

    def __getitem__(self, rows: Ints) -> "Blocks":
        """Keep the given rows, which are in order, of blocks that are still whole."""
        some = copy.copy(self)
        some.starts = np.searchsorted(rows, self.starts)
        some.shape = (len(rows), self.shape[1])
        some.kept = [part - start for part, start in zip(np.split(rows, some.starts[1:-1]), self.starts, strict=False)]
        return some


def _local(block: Matrix, method: str, intercept: bool, *arguments: Any) -> Any:
    return getattr(Design(block, intercept), method)(*arguments)


class BlockDesign(Design):
    """Each product is the sum of the blocks' own."""

    def _sum(self, method: str, arguments: Callable[[slice], Any]) -> Floats:
        return np.sum(self.X.map(_local, lambda rows: (method, self.intercept, arguments(rows))), axis=0)

    def pull_back(self, gradient: Floats) -> Floats:
        return self._sum("pull_back", lambda rows: gradient[rows])

    def _combine(self, mixtures: sparse.sparray) -> Floats:
        columns = sparse.csc_array(mixtures)
        return self._sum("_combine", lambda rows: columns[:, rows])

    def _gram(self, row_weight: Floats) -> Floats:
        return self._sum("_gram", lambda rows: row_weight[rows])

    def _squares(self, diagonal: Floats) -> Floats:
        return self._sum("_squares", lambda rows: diagonal[rows])

    def hessian(self, curvature: Curvature) -> Floats:
        owners, factors, signs = curvature.owners, curvature.factors, curvature.signs
        k = curvature.diagonal.shape[1]
        if owners is None or factors is None or signs is None:
            return super().hessian(curvature)

        def curvature_of(rows: slice) -> Curvature:
            # No factor spans two rows, so one pass over the data does.
            owned = np.flatnonzero((owners >= rows.start) & (owners < rows.stop))
            return Curvature(curvature.diagonal[rows], factors[owned][:, rows.start * k : rows.stop * k], signs[owned])

        return self._sum("hessian", curvature_of)
