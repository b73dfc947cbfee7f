"""The one codec: frozen dataclasses to plain records and back, as their annotations say.

A dataclass's field names are its format. It checks its shapes in ``__post_init__``, because a file may hold anything
and kernels trust what they are given. Where a field may hold one of several dataclasses, each has a ``kind``.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

import numpy as np
import pandas as pd
from scipy import sparse

from metricfit._checks import Array, Floats, Ints

# For each class whose objects write their own record with ``_to_record``, the function that reads one.
READERS: dict[type, Callable[[Any], Any]] = {}
_DTYPES = {Floats: "f", Ints: "i", Array: "biufUMmO"}

hints_of: Callable[[Any], dict[str, Any]] = cache(get_type_hints)


def encode(value: Any) -> Any:
    """Return dicts, lists, arrays and scalars. Any other object stays as it is, for a pickle to hold."""
    if hasattr(value, "_to_record"):
        return value
    if isinstance(value, pd.DataFrame):
        columns = {name: cells.to_numpy() for name, cells in value.items()}
        return {"index": value.index.tolist(), "names": list(value.index.names), "columns": columns}
    if sparse.issparse(value):
        return {"data": value.data, "indices": value.indices, "indptr": value.indptr, "shape": list(value.shape)}
    if names := _field_names(type(value)):
        kind = {"kind": value.kind} if hasattr(value, "kind") else {}
        return kind | {name: encode(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    return list(map(encode, value)) if isinstance(value, list | tuple) else value


def decode(hint: Any, stored: Any, name: str = "model") -> Any:
    """Return the value of an annotated type that ``encode`` turned into ``stored``, or refuse what is not one."""
    origin, parts = get_origin(hint), get_args(hint)
    if hint is Any:
        return stored
    if hint in _DTYPES:
        return _checked(stored, name, isinstance(stored, np.ndarray) and _has_dtype(stored, hint))
    if origin in (Union, UnionType):
        return _decode_one_of(parts, stored, name)
    if origin is Literal:
        return _checked(stored, name, stored in parts)
    if origin in (list, tuple):
        items = _checked(stored, name, isinstance(stored, list | tuple))
        hints = parts[:1] * len(items) if origin is list or parts[-1] is ... else parts
        return origin(decode(part, item, name) for part, item in zip(hints, items, strict=True))
    if origin is dict:
        items = _checked(stored, name, isinstance(stored, dict)).items()
        return {decode(parts[0], key, name): decode(parts[1], item, name) for key, item in items}
    if hint in (int, float):
        return _checked(stored, name, isinstance(stored, int | hint | np.integer) and not isinstance(stored, bool))
    if is_typeddict(hint):
        _checked(stored, name, isinstance(stored, dict) and hint.__required_keys__ <= stored.keys())
        return {key: decode(hints_of(hint)[key], item, key) for key, item in stored.items()}
    return stored if isinstance(stored, hint) else _decode_object(hint, stored, name)


def _decode_object(cls: Any, record: Any, name: str) -> Any:
    for base, read in READERS.items():
        if issubclass(cls, base):
            return _checked(value := read(record), name, isinstance(value, cls))
    _checked(record, name, isinstance(record, dict))
    if cls is pd.DataFrame:
        index = pd.Index([tuple(label) if isinstance(label, list) else label for label in record["index"]])
        return pd.DataFrame(decode(dict[str, Array], record["columns"], name), index.set_names(record["names"]))
    if cls is sparse.csr_array:
        parts = decode(tuple[Floats, Ints, Ints], [record["data"], record["indices"], record["indptr"]], name)
        (matrix := cls(parts, tuple(record["shape"]))).check_format(full_check=True)
        return matrix
    cls = _class_of_kind(cls, record)
    _checked(record, name, cls is not None and bool(_field_names(cls)))
    hints = hints_of(cls)
    return cls(**{field: decode(hints[field], record[field], field) for field in _field_names(cls)})


def _decode_one_of(hints: tuple[Any, ...], stored: Any, name: str) -> Any:
    """Try each type in turn, and report the failure of the last one that the record's kind allows."""
    if stored is None and type(None) in hints:
        return None
    error = None
    for hint in hints:
        if hint is not type(None) and not (_field_names(hint) and _class_of_kind(hint, stored) is None):
            try:
                return decode(hint, stored, name)
            except ValueError as failure:
                error = failure
    raise error or _wrong(stored, name)


def _class_of_kind(cls: type, record: Any) -> Any:
    """Return the class, or that one of its subclasses, whose kind a record has; None if there is none."""
    if not isinstance(record, dict) or "kind" not in record or "kind" in _field_names(cls):
        return cls
    return next((one for one in _family(cls) if vars(one).get("kind") == record["kind"]), None)


def _family(cls: Any) -> Iterator[type]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _family(subclass)


def _field_names(cls: Any) -> tuple[str, ...]:
    return tuple(field.name for field in fields(cls)) if is_dataclass(cls) else getattr(cls, "_fields", ())


def _has_dtype(array: Array, hint: Any) -> bool:
    return array.dtype == np.float64 if hint == Floats else array.dtype.kind in _DTYPES[hint]


def _checked(stored: Any, name: str, is_sound: bool) -> Any:
    if not is_sound:
        raise _wrong(stored, name)
    return stored


def _wrong(stored: Any, name: str) -> ValueError:
    return ValueError(f"its {name} is {stored!r:.40}")
