"""Reading the records of a model file, whose entries may be anything: each is checked before it is used."""

from types import UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np

Record = dict[str, Any]


def _fits(value: Any, hint: Any) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is list:
        return isinstance(value, list) and all(_fits(item, parts[0]) for item in value)
    if hint in (int, float):
        return type(value) in (int, hint)
    # The class behind NDArray differs between releases of numpy, and its name does not.
    return isinstance(value, np.ndarray if "ndarray" in str(hint).lower() else origin or hint)


def field(record: Record, name: str, hint: Any) -> Any:
    """Return a record's entry, which must be of the type that an annotation such as ``list[str] | None`` names."""
    if not _fits(record[name], hint):
        raise ValueError(f"its {name} is {record[name]!r:.40}")
    return record[name]


def check_arrays(*arrays: tuple[Any, tuple[int, ...]], sound: bool = True) -> None:
    """Refuse anything but finite floats of the given shapes: kernels trust the shapes that they are given."""
    if not (sound and all(_is_floats(array) and array.shape == shape for array, shape in arrays)):
        raise ValueError("its arrays do not fit together")


def _is_floats(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.float64 and bool(np.isfinite(value).all())
