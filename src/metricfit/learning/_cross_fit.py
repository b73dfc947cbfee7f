"""One function on every fold: in parallel, with progress, and on any of joblib's back ends."""

import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from typing import Any, Literal, TypeVar

from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from metricfit.learning._progress import count_progress

Result = TypeVar("Result")
# Processes and threads are preferences, which ``joblib.parallel_config`` overrides. A closure needs shared memory.
Workers = Literal["processes", "threads", "shared memory"]
_HINTS = {"processes": {}, "threads": {"prefer": "threads"}, "shared memory": {"require": "sharedmem"}}


def cross_fit(
    function: Callable[..., Result],
    folds: Sequence[tuple[Any, ...]],
    n_jobs: int | None = None,
    verbose: int = 0,
    workers: Workers = "processes",
) -> list[Result]:
    """Return ``function(*fold)`` for each fold, in order. A fold is any tuple of arguments, such as (train, test)."""
    with count_progress(verbose, len(folds)) as tick, closing(results(function, folds, n_jobs, workers)) as done:
        return [tick(result) for result in done]


def results(
    function: Callable[..., Result], jobs: Iterable[tuple[Any, ...]], n_jobs: int | None, workers: Workers
) -> Generator[Result, None, None]:
    """Yield ``function(*job)`` for each job, in order. Jobs are drawn as workers come free; closing drops the rest."""
    hints = _HINTS[workers]
    return_as = "generator" if get_active_backend(**hints)[0].supports_return_generator else "list"
    done = iter(Parallel(n_jobs, return_as=return_as, batch_size=1, **hints)(delayed(function)(*job) for job in jobs))
    try:
        for result in done:  # noqa: UP028 - "yield from" would close it before the warning is silenced
            yield result
    finally:
        if isinstance(done, Generator):
            with warnings.catch_warnings(action="ignore"):  # joblib's, that jobs were cancelled
                done.close()
