"""How inner loops are compiled."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cached_property, update_wrapper
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])


class Kernel:
    """A function that numba compiles when it is first needed, since importing numba alone takes a while."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options = function, options
        update_wrapper(self, function, updated=())

    @cached_property
    def _compiled(self) -> Any:
        from metricfit.games._compiler import compiled

        return compiled(self._function, **self._options)

    @cached_property
    def _inside(self) -> Any:
        from metricfit.games._compiler import compiled_inside

        return compiled_inside(self._function, **self._options)

    @property
    def _numba_type_(self) -> Any:
        """What numba takes this for where another kernel calls it. The type refers to the function only weakly."""
        return self._inside._numba_type_

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._compiled(*arguments, **named)

    def __reduce__(self) -> str:
        return self._function.__name__


def compiled_with(**options: Any) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        return cast(Function, Kernel(function, options))

    return decorate


def kernel(function: Function) -> Function:
    """Compile a serial function over arrays. It must share a file with the kernels that it calls."""
    return compiled_with()(function)


def vector_kernel(function: Function) -> Function:
    """Compile a kernel whose sums may be reordered, which lets them use vector instructions."""
    return compiled_with(fastmath={"reassoc", "contract", "nsz"})(function)


def inline_kernel(function: Function) -> Function:
    """Compile a short step of another kernel, over a few numbers, for which a call would cost more than the work."""
    return compiled_with(forceinline=True, fastmath={"contract", "nsz", "arcp"})(function)


def run_interruptibly(function: Callable[..., None], *arguments: Any) -> None:
    """Run a long kernel in a thread, so that Ctrl-C is heard. It must end once the flag that it is given is set."""
    stop = np.zeros(1, np.bool_)
    with ThreadPoolExecutor(1) as pool:
        try:
            job = pool.submit(function, *arguments, stop)
            while not wait([job], timeout=0.2).done:
                pass
            job.result()
        finally:
            stop[0] = True


_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest whole number in the low bits
_LOG2_HIGH = float.fromhex("0x1.62e42feep-1")  # few enough bits that whole multiples are exact
_LOG2_LOW = 1.9082149292705877e-10
_TAYLOR = np.array([1 / math.factorial(power) for power in range(12, -1, -1)])


@compiled_with(forceinline=True, fastmath={"contract"})
def exp(x: float) -> float:
    """``math.exp`` to within two units in the last place, in a form that a loop can run on vector instructions.

    Cody and Waite's range reduction writes ``x = exponent * log(2) + remainder``, and a Taylor series gives
    ``exp(remainder)``. The result is 0 below -708 and levels off above 709. This is the one kernel that other files
    call, so after an edit delete their ``__pycache__`` folders.
    """
    clipped = min(max(x, -708.0), 709.0)
    rounded = clipped * (1 / math.log(2)) + _ROUNDER
    exponent = rounded - _ROUNDER
    remainder = clipped - exponent * _LOG2_HIGH - exponent * _LOG2_LOW
    series = 0.0
    for term in range(13):
        series = series * remainder + _TAYLOR[term]
    power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return series * power if x > -708 else 0.0
