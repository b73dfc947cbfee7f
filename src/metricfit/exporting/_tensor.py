"""``Tensor``: an array whose numpy operations are recorded as ONNX nodes, so a model's own code can write its graph."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx.helper import np_dtype_to_tensor_dtype

# A Tensor. numpy's functions give one for another, though by their annotations they take and give only arrays.
Traced = Any
_serials = itertools.count()


class NotExportable(ValueError):
    """Its message finishes the sentence "This model cannot be exported: ..."."""


class Tensor(NDArrayOperatorsMixin):
    """The result of an ``operator``, or else an input or a constant.

    numpy works out the ``example``, which has the type and the shape for one row, and is a constant's value. Its length
    is therefore 1, so whatever code tiles for each row has a single row, which broadcasts.
    """

    device = "cpu"

    def __init__(self, example: Any, operator: str, inputs: Sequence["Tensor"] = (), **attributes: Any) -> None:
        self.example, self.operator, self.inputs, self.attributes = np.asarray(example), operator, inputs, attributes
        self.dtype, self.ndim, self.varies = self.example.dtype, self.example.ndim, operator != "Constant"
        self.shape = (-1, *self.example.shape[1:]) if self.varies else self.example.shape
        self.serial = next(_serials)

    def __len__(self) -> int:
        return len(self.example)

    def __bool__(self) -> bool:
        raise NotExportable("it takes a step that depends on a whole batch of rows")

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[place] for place in range(len(self)))

    def __getitem__(self, index: Any) -> "Tensor":
        index = index if isinstance(index, tuple) else (index,)
        if len(index) > 1 and isinstance(index[1], Tensor):  # an element of each row, as in values[rows, places]
            taken = node("GatherElements", self.example[:, :1], self, index[1][:, None], axis=1)
            return taken if index[2:] else taken[:, 0]
        result, axis = self, 0
        for part in index:
            if part is Ellipsis:
                axis += self.ndim - sum(other is not None for other in index) + 1
                continue
            example = result.example[(slice(None),) * axis + (part,)]
            if part is None:
                result = node("Unsqueeze", example, result, [axis])
            elif not isinstance(part, slice):
                places = np.arange(result.example.shape[axis])[part]
                if np.ndim(places) != 1 or not np.array_equal(places, range(result.example.shape[axis])):
                    result = node("Gather", example, result, places, axis=axis)
                axis += np.ndim(places) - 1
            elif part != slice(None):
                ends = [part.start or 0], [2**62 if part.stop is None else part.stop]
                result = node("Slice", example, result, *ends, [axis], [part.step or 1])
            axis += 1
        return result

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc.__name__ not in _UFUNCS:
            return _mirrored(ufunc.__name__)(*operands)
        examples = [one if type(one) in (int, float) else example_of(one) for one in operands]
        with np.errstate(all="ignore"):
            example = ufunc(*examples)
        dtype = np.result_type(*examples) if example.dtype == bool else example.dtype
        return node(_UFUNCS[ufunc.__name__], example, *(tensor(one).astype(dtype) for one in operands))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return _mirrored(function.__name__)(*arguments, **options)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return _Namespace()

    def astype(self, dtype: Any) -> "Tensor":
        if self.dtype == dtype:
            return self
        with np.errstate(all="ignore"):
            return node("Cast", self.example.astype(dtype), self, to=np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def __getattr__(self, name: str) -> Any:
        """Methods, such as ``sum``, are numpy's functions of the same name."""
        if name == "T":
            return _mirrored("transpose")(self)
        if name not in _MIRRORS:
            raise AttributeError(name)
        return partial(_MIRRORS[name], self)


class _Namespace:
    """numpy, but for the functions in which it would not ask a ``Tensor``."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def asarray(self, values: Any, dtype: Any = None, device: Any = None) -> Tensor:
        return tensor(values) if dtype is None else tensor(values).astype(dtype)

    def broadcast_to(self, row: Tensor, shape: tuple[int, ...]) -> Tensor:
        return tensor(np.broadcast_to(row.example, (1, *shape[1:])))


def tensor(values: Any) -> Tensor:
    return values if isinstance(values, Tensor) else Tensor(values, "Constant")


def example_of(values: Any) -> Any:
    return tensor(values).example


def node(operator: str, example: Any, *inputs: Any, **attributes: Any) -> Tensor:
    """Return an operator's result, of which ``example`` is one row. What is empty or never varies is a constant."""
    operands = list(map(tensor, inputs))
    varies = np.size(example) and any(one.varies for one in operands)
    return Tensor(example, operator, operands, **attributes) if varies else tensor(example)


def take(table: Any, places: Traced) -> Traced:
    table = tensor(table)
    return node("Gather", np.take(table.example, places.example, 0, mode="clip"), table, places)


def for_rows(row: Any, other: Traced) -> Traced:
    """Repeat a constant row for each row of another tensor."""
    if (row := tensor(row)).varies or not other.varies:
        return row
    n_rows = node("Shape", [1], other, end=1)
    return node("Expand", row.example, row, node("Concat", row.shape, n_rows, np.array(row.shape[1:], int), axis=0))


def softmax(values: Traced, operator: str = "Softmax") -> Traced:
    return node(operator, values.example, values, axis=1)


def cumsum(values: Traced, **options: int) -> Traced:
    return node("CumSum", values.example, values, 1, **options)


def descending(values: Traced) -> Traced:
    """Sort each row."""
    return node("TopK", values.example, values, node("Shape", [1], values, start=1), axis=1)


def looked_up(values: Traced, table: dict[Any, int], default: int = -1) -> Traced:
    """Return the number that a table gives each string or whole number."""
    keys = {"keys_strings" if values.dtype == object else "keys_int64s": list(table)}
    options = {"values_int64s": list(table.values()), "default_int64": default}
    return node("LabelEncoder", np.zeros(values.example.shape, np.int64), values, **keys, **options)


def refusing(values: Traced, is_wrong: Traced, reason: str) -> Traced:
    """Return the values, or stop the run. ONNX cannot raise an error, but a failed look-up is reported by its name."""
    return values + node(
        "Gather",
        np.zeros_like(is_wrong.example, values.dtype),
        np.zeros(1, values.dtype),
        is_wrong.astype(np.int64),
        name=reason,
    )


def _reduced(operator: str, values: Tensor, axis: Any, keepdims: bool = False) -> Tensor:
    example = _REDUCTIONS[operator](values.example, axis=axis, keepdims=keepdims)
    if operator.startswith("Arg"):
        return node(operator, example, values.astype(np.float64), axis=axis, keepdims=int(keepdims))
    return node(operator, example, values.astype(example.dtype), np.atleast_1d(axis), keepdims=int(keepdims))


def _where(condition: Any, *choices: Any) -> Tensor:
    example = np.where(example_of(condition), *(one if np.isscalar(one) else example_of(one) for one in choices))
    return node("Where", example, condition, *(tensor(one).astype(example.dtype) for one in choices))


def _concatenate(parts: Sequence[Any], axis: int = 1, dtype: Any = None) -> Tensor:
    example = np.concatenate(list(map(example_of, parts)), axis, dtype=dtype)
    kept = [tensor(part).astype(example.dtype) for part in parts if example_of(part).size] or [tensor(example)]
    rows = max(kept, key=lambda part: part.varies)
    return kept[0] if len(kept) == 1 else node("Concat", example, *(for_rows(one, rows) for one in kept), axis=axis)


def _transpose(values: Tensor, axes: Sequence[int] = ()) -> Tensor:
    axes = list(axes or reversed(range(values.ndim)))
    return node("Transpose", values.example.transpose(axes), values, perm=axes)


def _remainder(values: Tensor, divisor: float) -> Tensor:
    signed = node("Mod", values.example, values, float(divisor), fmod=1)
    return signed + (signed < 0) * divisor


def _limits(values: Tensor) -> tuple[Any, Any]:
    return np.finfo(values.dtype).min, np.finfo(values.dtype).max


def _mirrored(name: str) -> Callable[..., Any]:
    if name not in _MIRRORS:
        raise NotExportable(f"it uses numpy's {name}, which has no counterpart in the file")
    return _MIRRORS[name]


def mirrors(name: str) -> Callable[[Any], Any]:
    """Make a function stand for numpy's function of this name."""
    return lambda function: _MIRRORS.setdefault(name, function)


_UFUNCS = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "matmul": "MatMul"}
_UFUNCS |= {"less": "Less", "less_equal": "LessOrEqual", "greater": "Greater", "greater_equal": "GreaterOrEqual"}
_UFUNCS |= {"equal": "Equal", "bitwise_and": "And", "bitwise_or": "Or", "invert": "Not", "isnan": "IsNaN"}
_UFUNCS |= {"maximum": "Max", "minimum": "Min", "negative": "Neg", "absolute": "Abs", "isinf": "IsInf"}
_UFUNCS |= {name: name.title() for name in ("exp", "log", "sqrt", "sin", "cos", "floor")} | {"rint": "Round"}
_REDUCTIONS: dict[str, Any] = {"ReduceSum": np.sum, "ReduceMax": np.max, "ReduceMin": np.min}
_REDUCTIONS |= {"ArgMax": np.argmax, "ArgMin": np.argmin}
_MIRRORS: dict[str, Callable[..., Any]] = {
    "astype": Tensor.astype,
    "clip": lambda values, low, high: np.minimum(np.maximum(values, low), high),
    "column_stack": lambda parts: _concatenate([part[:, None] for part in parts]),
    "concatenate": _concatenate,
    "expit": lambda values: 1 / (1 + np.exp(-values)),
    "hstack": _concatenate,
    "hypot": lambda first, second: np.sqrt(first * first + second * second),
    "isfinite": lambda values: abs(values) < np.inf,
    "matrix_transpose": lambda values: _transpose(values, [0, 2, 1]),
    "nan_to_num": lambda values: np.clip(np.where(np.isnan(values), 0, values), *_limits(values)),
    "not_equal": lambda first, second: ~np.equal(first, second),
    "ones_like": lambda values: np.ones_like(values.example),
    "pad": lambda values, widths: node("Pad", np.pad(values.example, widths), values, np.ravel(widths, "F")),
    "remainder": _remainder,
    "reshape": lambda values, shape: node("Reshape", values.example.reshape(shape), values, shape),
    "round": np.rint,
    "square": lambda values: values * values,
    "take": take,
    "transpose": _transpose,
    "where": _where,
    "zeros_like": lambda values: np.zeros_like(values.example),
}
_MIRRORS |= {function.__name__: partial(_reduced, operator) for operator, function in _REDUCTIONS.items()}
