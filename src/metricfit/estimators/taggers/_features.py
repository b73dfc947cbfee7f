"""The features of many examples' nodes or edges, given as matrices or as feature dicts, in one sparse matrix."""

import math
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from metricfit._checks import Floats, Ints, check_finite, listing
from metricfit.storage._records import check_arrays

_LISTS = (list, tuple, set, frozenset, np.ndarray)


def is_named(token: Any) -> bool:
    """Return whether a token's features are a dict or a list of names, rather than a row of numbers."""
    if isinstance(token, _LISTS):
        return len(token) == 0 or isinstance(next(iter(token)), str | bytes)
    return isinstance(token, Mapping)


def _unwrapped(part: Any) -> Any:
    """Return the feature dicts that python-crfsuite's ``ItemSequence`` holds, and any other example as it is."""
    return part.items() if type(part).__name__ == "ItemSequence" else part


def _has_names(part: Any) -> bool:
    listed = isinstance(part, list | tuple) or (isinstance(part, np.ndarray) and part.ndim and part.dtype.kind in "OUS")
    return bool(listed and len(part) and is_named(part[0]))


def _text(name: Any) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


def _entries(name: str, value: Any) -> Iterator[tuple[str, float]]:
    """Yield the named numbers that a value stands for, by the rules of python-crfsuite. A vector's are numbered."""
    if isinstance(value, str | bytes):
        yield f"{name}:{_text(value)}", 1.0
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _entries(f"{name}:{_text(key)}", inner)
    elif isinstance(value, Real | np.bool_) and math.isfinite(value):
        yield name, float(value)
    elif isinstance(value, _LISTS) and is_named(value):
        for item in sorted(map(_text, value)):
            yield f"{name}:{item}", 1.0
    elif isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1:
        for place, item in enumerate(value.tolist() if hasattr(value, "tolist") else value):
            if type(item) is float and math.isfinite(item):  # spares a long vector the tests above
                yield f"{name}:{place}", item
            else:
                yield from _entries(f"{name}:{place}", item)
    else:
        raise ValueError(
            f"the feature {name!r} is {value!r}; pass a finite number, a bool, a text, a dict, or a list of texts or "
            "of numbers"
        )


class _Growing(dict[str, int]):
    def __missing__(self, name: str) -> int:
        self[name] = column = len(self)
        return column


class _Fixed(dict[str, int]):
    def __missing__(self, name: str) -> int:
        return -1


def _read_names(parts: Sequence[Any], columns: dict[str, int], what: str) -> tuple[sparse.csr_array, Ints]:
    """Return the rows of all the parts, and how many each has. This loop runs once for every feature of every token."""
    indices, data, indptr = array("i"), array("d"), array("q", [0])
    sizes = []
    add_index, add_value = indices.append, data.append
    for number, part in enumerate(parts):
        if not (_has_names(part) or (isinstance(part, _LISTS) and len(part) == 0)):
            raise ValueError(f"{what.format(number)} is not a list of feature dicts, which this model takes.")
        for place, token in enumerate(part):
            try:
                if type(token) is not dict and not isinstance(token, Mapping):
                    if not is_named(token):
                        raise ValueError(f"it is {token!r}; pass a dict of features, or a list of their names")
                    for name in sorted(token, key=_text) if isinstance(token, set | frozenset) else token:
                        add_index(columns[name if type(name) is str else _text(name)])
                        add_value(1.0)
                else:
                    for key, value in token.items():
                        if type(value) is str and type(key) is str:
                            add_index(columns[key + ":" + value])
                            add_value(1.0)
                        elif value is not False:
                            plain = value is True or (type(value) is float and math.isfinite(value))
                            for name, amount in ((_text(key), value),) if plain else _entries(_text(key), value):
                                add_index(columns[name])
                                add_value(amount)
            except ValueError as error:
                raise ValueError(f"{what.format(number)}, position {place}: {error}.") from None
            indptr.append(len(indices))
        sizes.append(len(part))
    places, values = np.frombuffer(indices, np.int32), np.frombuffer(data)
    values[places < 0] = 0.0  # features that training did not see count for nothing
    np.maximum(places, 0, out=places)
    shape = len(indptr) - 1, max(len(columns), 1)
    matrix = sparse.csr_array((values, places, _narrow(np.frombuffer(indptr, np.int64))), shape=shape)
    matrix.eliminate_zeros()
    matrix.resize(shape[0], len(columns))
    return matrix, np.array(sizes, dtype=np.intp)


def _narrow(indptr: Ints) -> Any:
    return indptr.astype(np.int32) if indptr[-1] < 2**31 else indptr


def _matrix(part: Any, name: str) -> Any:
    if sparse.issparse(part):
        matrix = sparse.csr_array(part)
        check_finite(matrix.data, f"{name}: the stored value")
    elif _has_names(part):
        raise ValueError(f"{name} holds feature dicts or names, but this model takes matrices of numbers.")
    elif isinstance(part, Mapping):
        raise ValueError(f"{name} is a dict; each example is a list of feature dicts, and X a list of such examples.")
    elif isinstance(part, list | tuple) and any(isinstance(token, str) for token in part[:1]):
        raise ValueError(f"{name} is a list of words; give each a dict of features, as in {{'word': {part[0]!r}}}.")
    else:
        matrix = check_finite(part, name)
    if matrix.ndim != 2 and matrix.shape != (0,):
        raise ValueError(
            f"{name} has shape {matrix.shape}; each example needs a matrix with a row for each position and a "
            "column for each feature, or a list of feature dicts. X is a list of such examples."
        )
    return matrix


def _read_matrices(parts: Sequence[Any], width: int | None, what: str) -> tuple[sparse.csr_array, Ints]:
    matrices = [_matrix(part, what.format(number)) for number, part in enumerate(parts)]
    for number, matrix in enumerate(matrices):
        if matrix.shape[0] and matrix.shape[1] != (width := matrix.shape[1] if width is None else width):
            raise ValueError(f"{what.format(number)} has {matrix.shape[1]} features, but {width} are expected.")
    filled = [matrix for matrix in matrices if matrix.shape[0]] or [np.empty((0, width or 0))]
    if any(map(sparse.issparse, filled)):
        stacked = sparse.vstack([sparse.csr_array(matrix) for matrix in filled], format="csr", dtype=np.float64)
    else:
        stacked = sparse.csr_array(np.concatenate(filled))
    return stacked, np.array([matrix.shape[0] for matrix in matrices], dtype=np.intp)


@dataclass(frozen=True)
class FeatureSpace:
    """The columns that a model was fitted on. ``names`` come from feature dicts if ``named``, or from DataFrames."""

    width: int
    names: list[str] | None
    named: bool

    def __post_init__(self) -> None:
        check_arrays(sound=self.width >= 0 and not self.named if self.names is None else len(self.names) == self.width)

    @classmethod
    def learn(cls, parts: Sequence[Any], what: str) -> tuple["FeatureSpace", sparse.csr_array, Ints]:
        """Return the space of the parts, their rows and how many each has. ``what`` names a part, given its number."""
        parts = list(map(_unwrapped, parts))
        if any(map(_has_names, parts)):
            columns = _Growing()
            matrix, sizes = _read_names(parts, columns, what)
            return cls(len(columns), list(columns), True), matrix, sizes
        matrix, sizes = _read_matrices(parts, None, what)
        first = parts[np.argmax(sizes > 0)]
        names = list(map(str, first.columns)) if isinstance(first, pd.DataFrame) and len(first) else None
        space = cls(matrix.shape[1], names, False)
        space._check_columns(parts, what)
        return space, matrix, sizes

    def read(self, parts: Sequence[Any], what: str) -> tuple[sparse.csr_array, Ints]:
        parts = list(map(_unwrapped, parts))
        if self.named:
            return _read_names(parts, self._columns, what)
        self._check_columns(parts, what)
        return _read_matrices(parts, self.width, what)

    def sorted_with(self, coef: Floats, columns: Ints) -> tuple["FeatureSpace", Floats]:
        """Keep these columns of feature dicts, sorted by name. ``coef`` starts with a row for each column."""
        if not (self.named and self.names):
            return self, coef
        order = sorted(columns.tolist(), key=self.names.__getitem__)
        space = FeatureSpace(len(order), [self.names[column] for column in order], named=True)
        return space, np.concatenate([coef[order], coef[self.width :]])

    @cached_property
    def _columns(self) -> _Fixed:
        return _Fixed(zip(self.names or (), range(self.width), strict=True))

    def _check_columns(self, parts: Sequence[Any], what: str) -> None:
        for number, part in enumerate(parts if self.names else ()):
            if isinstance(part, pd.DataFrame) and len(part) and list(map(str, part.columns)) != self.names:
                raise ValueError(
                    f"{what.format(number)} has the columns {listing(part.columns)}; "
                    f"give it {listing(self.names or ())}, in that order."
                )
