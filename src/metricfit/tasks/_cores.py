"""How a job of the command line shares out the cores."""

from collections.abc import Iterator
from contextlib import contextmanager

from joblib import cpu_count, parallel_config
from threadpoolctl import threadpool_limits

# Up to this many rows times features, the folds take little memory, and products of matrices are too small to repay the
# threads of BLAS, which spin while they wait.
_SMALL_TABLE = 1_000_000
# The members of an automatic model share their features, and need little of BLAS.
_SMALL_FOR_A_BLEND = 50_000_000
# On a small table, more threads than this would mostly wait for the interpreter.
_MOST_JOBS = 4


@contextmanager
def sharing_cores(n_jobs: int | None, n_cells: int, is_blend: bool = False) -> Iterator[None]:
    """Run this many folds at once, in threads. By default a small table takes a core for each of a few folds.

    A large table's folds take turns, which saves memory, and leave the cores to BLAS.
    """
    if n_jobs is None and n_cells > (_SMALL_FOR_A_BLEND if is_blend else _SMALL_TABLE):
        yield
        return
    if n_jobs == 0:
        raise ValueError("--jobs is 0; pass the number of folds to fit at once, or -1 for every core.")
    with parallel_config("threading", n_jobs=n_jobs or min(cpu_count(), _MOST_JOBS)), threadpool_limits(1, "blas"):
        yield
