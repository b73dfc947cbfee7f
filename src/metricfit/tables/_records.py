"""The encoder of a table, as a model file stores it."""

from dataclasses import asdict
from typing import Any

from metricfit.storage._records import Record, built, check_arrays, field
from metricfit.tables._encoder import DateColumn, NumberColumn, TableEncoder, TextColumn

_COLUMNS = {"date": DateColumn, "number": NumberColumn, "text": TextColumn}


def tagged(record: Any, kinds: dict[str, Any]) -> Record:
    return {"kind": next(kind for kind, cls in kinds.items() if isinstance(record, cls)), **asdict(record)}


def untagged(record: Record, kinds: dict[str, Any]) -> Any:
    return built(kinds[record["kind"]], {name: value for name, value in record.items() if name != "kind"})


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
