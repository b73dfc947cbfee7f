"""What a linear solver is asked for, and what it gives back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from metricfit._checks import Floats


@dataclass(frozen=True)
class Settings:
    """Minimise ``0.5 |w|^2 + C * loss`` to a relative duality gap of ``tol``; ``report`` hears of each new gap.

    ``guess`` holds the coefficients of a similar problem, to start from.
    """

    C: float
    tol: float
    max_iter: int
    seed: int = 0
    report: Callable[[float], None] = lambda gap: None
    guess: Floats | None = None


@dataclass(frozen=True)
class LinearFit:
    """Coefficients, laid out as their space says, their objective, and a proven lower bound on the best objective."""

    weights: Floats
    objective: float
    bound: float
    n_iter: int

    @property
    def gap(self) -> float:
        return max(self.objective - self.bound, 0.0) / self.objective if self.objective else 0.0


@contextmanager
def refusing_overflow() -> Iterator[None]:
    """Turn an overflow into an error that tells the user what to change."""
    try:
        with np.errstate(over="raise"):
            yield
    except FloatingPointError:
        raise ValueError("The features, weights or C are too large to compute with; scale them down.") from None
