"""Argument checks and message helpers that every layer shares."""

import difflib
import importlib
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Array = NDArray[Any]
# Dense features, or a CSR matrix.
Matrix = Any


def plain(value: Any) -> Any:
    """Turn a numpy scalar into the Python value that messages and files show."""
    return value.item() if isinstance(value, np.generic) else value


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put the name of a file, or of another place, in front of any refusal of its contents."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from error


def listing(values: Iterable[Any], limit: int = 8) -> str:
    """Show the first few values of a collection, and only the start of a long one."""
    items = list(values)
    texts = (repr(plain(item)) for item in items[:limit])
    shown = ", ".join(text if len(text) <= 80 else f"{text[:60]}..." for text in texts)
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or nothing if none is near."""
    spelling = {name.lower(): name for name in known}
    near = difflib.get_close_matches(word.lower(), spelling, n=1, cutoff=0.5)
    return f" Did you mean {spelling[near[0]]!r}?" if near else ""


def check_number(value: Any, name: str, *, zero: bool = False, infinite: bool = False) -> float:
    """Return a positive number as a float; ``zero`` and ``infinite`` admit those ends too."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if (number > 0 or (zero and number == 0)) and (infinite or math.isfinite(number)):
            return number
    wanted = f"a {'' if infinite else 'finite '}number {'of 0 or more' if zero else 'above 0'}"
    raise ValueError(f"{name} is {plain(value)!r}; pass {wanted}.")


def check_confidence(confidence: float | None) -> None:
    if confidence is not None and not 0.5 <= check_number(confidence, "confidence") < 1:
        raise ValueError(f"confidence is {confidence!r}; pass a level from 0.5 up to 1, such as 0.9.")


def check_count(value: Any, name: str) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} is {plain(value)!r}; pass a whole number of 1 or more.")
    return int(value)


def check_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} is {value!r}; pass True or False.")
    return bool(value)


def check_choice(value: Any, name: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}; pass one of {listing(choices)}.{suggestion(str(value), choices)}")
    return value


def check_finite(values: Any, name: str) -> Floats:
    """Return finite numbers in the one layout that the kernels are compiled for."""
    try:
        values = np.asarray(values)
        if np.iscomplexobj(values):
            raise TypeError("some are complex")
        array = np.require(values, np.float64, ["C", "W", "E"])
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        found = np.atleast_1d(array)[tuple(place)]
        raise ValueError(f"{name}{place} is {'NaN' if np.isnan(found) else found}; pass finite numbers.")
    return array


def check_weights(weights: Any, n_samples: int, name: str = "sample_weight", what: str = "row") -> Floats:
    """Return one non-negative weight for each row, not all of them zero."""
    array = check_finite(weights, name)
    if array.ndim == 0:
        array = np.full(n_samples, float(array))
    if array.shape != (n_samples,):
        raise ValueError(f"{name} has shape {array.shape}; pass one weight for each of the {n_samples} {what}s.")
    if (array < 0).any():
        row = int(np.argmax(array < 0))
        raise ValueError(f"{name}[{row}] is {array[row]:g}; weights cannot be negative.")
    if not array.any():
        raise ValueError(f"{name} is zero for every {what}; at least one weight must be above zero.")
    return array


def check_aligned(X: Any, **others: Any) -> None:
    """Refuse pandas objects that have the same index in different orders: position or label could pair their rows."""
    indexes: list[Any] = [(name, getattr(values, "index", None)) for name, values in {"X": X, **others}.items()]
    indexes = [(name, index) for name, index in indexes if type(index).__module__.startswith("pandas")]
    for name, index in indexes[1:]:
        first, order = indexes[0]
        if len(index) == len(order) and not index.equals(order) and index.isin(order).all() and order.isin(index).all():
            raise ValueError(
                f"{name} has the index of {first} in another order, so its rows could be meant by label or by "
                f"position. Pass {name}.loc[{first}.index] for the first, or {name}.to_numpy() for the second."
            )


def require(package: str, user: str, extra: str | None = None) -> None:
    """Import the package of an optional extra, by default of the same name, or say how to install it."""
    try:
        importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise ModuleNotFoundError(
            f"{user} needs {package}; run `pip install {package}`, "
            f'or `pip install ".[{extra or package}]"` in a clone.',
            name=package,
        ) from None


def place_of(index: Any, marked: Array) -> str:
    """Name the first marked row of a pandas index, as a line if the table came from a text file."""
    return f"{index.name or 'row'} {index[np.argmax(marked)]}"
