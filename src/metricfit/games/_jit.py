"""How inner loops are compiled."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])


class _OptionalCache(FunctionCache):
    """numba's cache of compiled code, except that a disk which fails, such as a full one, only costs a compilation."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except OSError:
            return None
        except (AttributeError, ImportError):  # an older version's index names a class that is gone
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except (OSError, AttributeError, ImportError):
            # The index is written first, and may now name a file that holds an older version's code.
            with suppress(OSError):
                self.flush()


def _compile(function: Function, **options: Any) -> Function:
    compiled = numba.njit(function, nogil=True, error_model="numpy", **options)
    # numba raises this if no folder is writable, beside the package or under the user's home.
    with suppress(RuntimeError):
        compiled._cache = _OptionalCache(function)  # as cache=True does, which takes no class
    return compiled


def kernel(function: Function) -> Function:
    """Compile a serial function over arrays. It must share a file with the kernels that it calls."""
    return _compile(function)


def vector_kernel(function: Function) -> Function:
    """Compile a kernel whose sums may be reordered, which lets them use vector instructions."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def inline_kernel(function: Function) -> Function:
    """Compile a short step of another kernel, over a few numbers, for which a call would cost more than the work."""
    return _compile(function, forceinline=True, fastmath={"contract", "nsz", "arcp"})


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


@numba.njit(forceinline=True, fastmath={"contract"}, error_model="numpy")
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
