"""Warnings that point at the user's call, however deep in the package they arise."""

import inspect
import warnings


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(("metricfit.", "torch.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_unconverged(message: str) -> None:
    from sklearn.exceptions import ConvergenceWarning  # a game that is solved should not wait for this import

    warn(message, ConvergenceWarning)


def warn_unsolved(gap: float) -> None:
    warn_unconverged(f"The game was solved only to a gap of {gap:.1e}: rounding stopped the solver on these scores.")
