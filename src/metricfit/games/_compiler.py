"""numba, and its cache of compiled code."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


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


def compiled_inside(function: Callable[..., Any], **options: Any) -> Any:
    """For a call from another kernel, whose cache holds this one's code. An entry from Python would add a quarter."""
    return numba.njit(function, no_cpython_wrapper=True, **_OPTIONS, **options)


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = numba.njit(function, **_OPTIONS, **options)
    # numba raises this if no folder is writable, beside the package or under the user's home.
    with suppress(RuntimeError):
        dispatcher._cache = _OptionalCache(function)  # as cache=True does, which takes no class
    return dispatcher
