"""Warnings that point at the user's call, however deep in the package they arise."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_held: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)


@contextmanager
def held_back() -> Iterator[list[str]]:
    """Collect this thread's warnings in a list, since nobody would see those of a worker on another machine."""
    texts: list[str] = []
    token = _held.set(texts)
    try:
        yield texts
    finally:
        _held.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    if (texts := _held.get()) is not None:
        return texts.append(message)
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(("metricfit.", "torch.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_unconverged(message: str) -> None:
    from sklearn.exceptions import ConvergenceWarning  # a game that is solved should not wait for this import

    warn(message, ConvergenceWarning)


def warn_unsolved(gap: float) -> None:
    warn_unconverged(f"The game was solved only to a gap of {gap:.1e}: rounding stopped the solver on these scores.")
