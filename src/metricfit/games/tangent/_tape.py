"""A formula of the counts, recorded as steps that a kernel can run and differentiate."""

from collections.abc import Callable
from functools import partialmethod
from typing import Any, NamedTuple

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.metrics._counts import Counts
from metricfit.metrics._slopes import DualCounts

NUMBER, ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, SUM, PRODUCT = range(8)


class Tape(NamedTuple):
    """Each step fills one place with a value for every class. A sum or product over the classes is the same for all.

    The first four places hold tp, fp, fn and tn, and the last the formula's value. Each row of ``steps`` holds an
    operation and the places of its operands, and ``numbers`` the constant of each step.
    """

    steps: Ints
    numbers: Floats

    @classmethod
    def of(cls, formula: Callable[[Counts], Any], sign: int) -> "Tape":
        """Record a formula, with the sign that makes greater better."""
        steps: list[tuple[int, int, int, float]] = []
        formula(_Places(*(_Place(place, steps) for place in range(4)))) * sign
        table = np.array(steps)
        return cls(table[:, :3].astype(np.intp), table[:, 3].copy())


class _Places(DualCounts):
    @property
    def present(self) -> Any:
        return 0 * self.tp + 1


class _Place:
    """Stands for a value while a formula is recorded."""

    __array_ufunc__ = None  # so that numpy's scalars leave the operators to this class

    def __init__(self, place: int, steps: list[tuple[int, int, int, float]]) -> None:
        self.place = place
        self.steps = steps

    def _then(self, *step: Any) -> "_Place":
        self.steps.append(step)
        return _Place(3 + len(self.steps), self.steps)

    def _apply(self, operation: int, reflected: bool, other: Any) -> "_Place":
        other = other if isinstance(other, _Place) else self._then(NUMBER, 0, 0, float(other))
        left, right = (other, self) if reflected else (self, other)
        return self._then(operation, left.place, right.place, 0.0)

    def __neg__(self) -> "_Place":
        return self._apply(MULTIPLY, False, -1)

    __add__ = __radd__ = partialmethod(_apply, ADD, False)
    __mul__ = __rmul__ = partialmethod(_apply, MULTIPLY, False)
    __sub__, __rsub__ = partialmethod(_apply, SUBTRACT, False), partialmethod(_apply, SUBTRACT, True)
    __truediv__, __rtruediv__ = partialmethod(_apply, DIVIDE, False), partialmethod(_apply, DIVIDE, True)
    __pow__, __rpow__ = partialmethod(_apply, POWER, False), partialmethod(_apply, POWER, True)

    def sum(self, axis: int) -> "_Place":
        return self._then(SUM, self.place, 0, 0.0)

    def prod(self, axis: int) -> "_Place":
        return self._then(PRODUCT, self.place, 0, 0.0)

    def mean(self, axis: int) -> "_Place":
        return self.sum(axis) / self._then(NUMBER, 0, 0, 1.0).sum(axis)
