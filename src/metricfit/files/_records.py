"""What the records of every kind of model share. The names that they write are the file format, kept for ever."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from metricfit.estimators.tables._encoder import DateColumn, NumberColumn, TableEncoder, TextColumn
from metricfit.files._metric_records import dump_metric, restore_metric

Record = dict[str, Any]
_COLUMNS = {"date": DateColumn, "number": NumberColumn, "text": TextColumn}


class Kind(NamedTuple):
    """How one class of model is written and read. ``restore`` refuses arrays that do not fit together.

    A class that takes several outputs has ``shell``: the functions that write and read its parameters alone.
    """

    cls: Any
    dump: Callable[[Any], Record]
    restore: Callable[[Record], Any]
    shell: tuple[Callable[[Any], Record], Callable[[Record], Any]] | None = None


def tagged(record: Any, kinds: dict[str, Any]) -> Record:
    return {"kind": next(kind for kind, cls in kinds.items() if isinstance(record, cls)), **asdict(record)}


def untagged(record: Record, kinds: dict[str, Any]) -> Any:
    return kinds[record.pop("kind")](**record)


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
    encoder = TableEncoder(record["target"], tuple(record["missing"]), tuple(record.get("keep", ())))
    encoder.columns_ = [untagged(column, _COLUMNS) for column in record["columns"]]
    encoder.left_out_ = dict(record["left_out"])
    return encoder


def check_arrays(*arrays: tuple[Any, tuple[int, ...]], sound: bool = True) -> None:
    """Refuse anything but finite floats of the given shapes: kernels trust the shapes that they are given."""
    if not (sound and all(a.shape == shape and a.dtype == np.float64 and np.isfinite(a).all() for a, shape in arrays)):
        raise ValueError("its arrays do not fit together")
