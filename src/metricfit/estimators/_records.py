"""What the records of every kind of model share. The names that they write are the file format, kept for ever."""

from collections.abc import Callable
from dataclasses import asdict
from types import UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import numpy as np

from metricfit._checks import Array
from metricfit.metrics._records import dump_metric, restore_metric
from metricfit.tables._encoder import DateColumn, NumberColumn, TableEncoder, TextColumn

Record = dict[str, Any]
# The attributes that every solver leaves, with their types.
CONVERGENCE = {"objective_": float, "dual_gap_": float, "n_iter_": int}
_COLUMNS = {"date": DateColumn, "number": NumberColumn, "text": TextColumn}


class Kind(NamedTuple):
    """How one class of model is written and read. ``restore`` refuses arrays that do not fit together.

    A class that takes several outputs has ``shell``: the functions that write and read its parameters alone.
    """

    cls: Any
    dump: Callable[[Any], Record]
    restore: Callable[[Record], Any]
    shell: tuple[Callable[[Any], Record], Callable[[Record], Any]] | None = None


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


def built(cls: Any, record: Record) -> Any:
    """Return the dataclass whose fields a record holds."""
    hints = get_type_hints(cls)
    return cls(**{name: field(record, name, hints[name]) for name in record})


def dump_fitted(model: Any, hints: Record) -> Record:
    return {name: getattr(model, name) for name in hints}


def restore_fitted(model: Any, record: Record, hints: Record) -> None:
    for name, hint in hints.items():
        setattr(model, name, field(record, name, hint))


def restore_feature_names(model: Any, record: Record) -> None:
    if (names := field(record, "feature_names", Array | None)) is not None:
        check_arrays(sound=_fits(names.tolist(), list[str]) and len(names) == model.n_features_in_)
        model.feature_names_in_ = names


def tagged(record: Any, kinds: dict[str, Any]) -> Record:
    return {"kind": next(kind for kind, cls in kinds.items() if isinstance(record, cls)), **asdict(record)}


def untagged(record: Record, kinds: dict[str, Any]) -> Any:
    return built(kinds[record.pop("kind")], record)


def dump_parameters(model: Any) -> Record:
    parameters = model.get_params(deep=False)
    if "metric" in parameters:
        parameters["metric"] = dump_metric(parameters["metric"])
    if isinstance(parameters.get("random_state"), np.random.RandomState):
        parameters["random_state"] = None
    return parameters


def restore_parameters(record: Record) -> Record:
    record = {name: tuple(value) if isinstance(value, list) else value for name, value in record.items()}
    return record | ({"metric": restore_metric(record["metric"])} if "metric" in record else {})


def dump_encoder(encoder: TableEncoder) -> Record:
    return {
        "target": encoder.target,
        "missing": encoder.missing,
        "keep": encoder.keep,
        "columns": [tagged(column, _COLUMNS) for column in encoder.columns_],
        "left_out": list(encoder.left_out_.items()),
    }


def restore_encoder(record: Record) -> TableEncoder:
    missing, keep = (tuple(field({"keep": []} | record, name, list[str])) for name in ("missing", "keep"))
    encoder = TableEncoder(field(record, "target", str | None), missing, keep)
    encoder.columns_ = [untagged(column, _COLUMNS) for column in record["columns"]]
    encoder.left_out_ = dict(record["left_out"])
    for column in encoder.columns_:
        if isinstance(column, TextColumn):
            check_arrays(sound=len(set(column.categories)) == len(column.categories))
        else:
            check_arrays(sound=column.scale > 0 and abs(column.fill) + abs(column.mean) + column.scale < 1e151)
    return encoder


def check_arrays(*arrays: tuple[Any, tuple[int, ...]], sound: bool = True) -> None:
    """Refuse anything but finite floats of the given shapes: kernels trust the shapes that they are given."""
    if not (sound and all(a.shape == shape and a.dtype == np.float64 and np.isfinite(a).all() for a, shape in arrays)):
        raise ValueError("its arrays do not fit together")
