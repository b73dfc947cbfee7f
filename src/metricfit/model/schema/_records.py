"""The encoder of a table and its columns of costs, as a model file stores them. The keys are the file's format."""

from typing import Any

from metricfit._checks import Floats
from metricfit.model.schema._columns import Column, DateColumn, NumberColumn, TextColumn
from metricfit.model.schema._cost_columns import CostColumns
from metricfit.model.schema._dates import ORDERS
from metricfit.model.schema._encoder import Conventions, TableEncoder
from metricfit.storage._records import Record, check_arrays, field

_LABEL = str | float | bool


def _optional(record: Record, name: str, hint: Any, default: Any) -> Any:
    """Return an entry that older files lack."""
    return field(record, name, hint) if name in record else default


def _decimal(record: Record) -> str | None:
    decimal = _optional(record, "decimal", str | None, None)
    check_arrays(sound=decimal in (None, ".", ","))
    return decimal


def dump_encoder(encoder: TableEncoder) -> Record:
    return {
        "target": encoder.target,
        "missing": encoder.missing,
        "keep": encoder.keep,
        "category": encoder.category,
        "columns": list(map(_dump_column, encoder.columns_)),
        "left_out": list(encoder.left_out_.items()),
        "header_size": encoder.conventions_.header_size,
        "exact_labels": encoder.conventions_.exact_labels,
        "positive": encoder.conventions_.positive,
        "written": encoder.conventions_.written,
        "actions": encoder.conventions_.actions,
        "gains": encoder.conventions_.gains,
        "other_means": encoder.conventions_.other_means,
        "as_frame": encoder.conventions_.as_frame,
        "held_out": encoder.held_out_,
    }


def restore_encoder(record: Record) -> TableEncoder:
    encoder = TableEncoder(
        target=field(record, "target", str | None),
        missing=tuple(field(record, "missing", list[str])),
        keep=tuple(_optional(record, "keep", list[str], [])),
        category=tuple(_optional(record, "category", list[str], [])),
    )
    encoder.columns_ = list(map(_restore_column, field(record, "columns", list[dict])))
    encoder.left_out_ = dict(field(record, "left_out", list[list[str]]))
    means = _optional(record, "other_means", list[list[str | float]], [])
    encoder.conventions_ = Conventions(
        header_size=_optional(record, "header_size", int | None, None),
        exact_labels=_optional(record, "exact_labels", bool, False),
        positive=_optional(record, "positive", _LABEL | None, None),
        written=tuple((label, str(text)) for label, text in _optional(record, "written", list[list[_LABEL]], [])),
        actions=tuple(_optional(record, "actions", list[_LABEL], [])),
        gains=_optional(record, "gains", bool, False),
        as_frame=_optional(record, "as_frame", bool, False),
        other_means=tuple((str(name), float(mean)) for name, mean in means),
    )
    encoder.held_out_ = _optional(record, "held_out", dict | None, None)
    return encoder


def _dump_column(column: Column) -> Record:
    if isinstance(column, TextColumn):
        return {"kind": "text", "name": column.name, "categories": column.categories}
    record = {
        "kind": "number",
        "name": column.name,
        "fill": column.fill,
        "mean": column.mean,
        "scale": column.scale,
        "flagged": column.flagged,
        "unit": column.unit,
        "decimal": column.decimal,
        "gaps": column.gaps,
    }
    if isinstance(column, DateColumn):
        record |= {"kind": "date", "order": column.order, "separator": column.separator}
    return record


def _restore_column(record: Record) -> Column:
    kind, name = field(record, "kind", str), field(record, "name", str)
    if kind == "text":
        categories = field(record, "categories", list[str])
        check_arrays(sound=0 < len(set(categories)) == len(categories))
        return TextColumn(name, categories)
    fill, mean, scale = (field(record, key, float) for key in ("fill", "mean", "scale"))
    order = _optional(record, "order", str | None, None)
    is_finite = scale > 0 and abs(fill) + abs(mean) + scale < 1e151
    check_arrays(sound=is_finite and kind in ("number", "date") and order in (None, *ORDERS))
    statistics = (name, fill, mean, scale, field(record, "flagged", bool))
    gaps = tuple(_optional(record, "gaps", list[str], []))
    if kind == "date":
        return DateColumn(*statistics, order, _optional(record, "separator", str, ""), gaps=gaps)
    return NumberColumn(*statistics, unit=_optional(record, "unit", str, ""), decimal=_decimal(record), gaps=gaps)


def dump_cost_columns(columns: CostColumns) -> Record:
    return {
        "fixed": columns.fixed,
        "names": columns.names,
        "factors": columns.factors,
        "decimal": columns.decimal,
        "own_actions": columns.own_actions,
    }


def restore_cost_columns(record: Record, shape: tuple[int, ...]) -> CostColumns:
    """Read the columns of a table of costs of the given shape."""
    columns = CostColumns(
        fixed=field(record, "fixed", Floats),
        names=field(record, "names", list[str]),
        factors=field(record, "factors", Floats),
        decimal=_decimal(record),
        own_actions=_optional(record, "own_actions", bool, False),
    )
    has_actions = shape[1] > shape[0] or not columns.own_actions
    check_arrays((columns.fixed, shape), (columns.factors, (len(columns.names), *shape)), sound=has_actions)
    return columns
