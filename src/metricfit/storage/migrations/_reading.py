"""From the three table readers of version 2 to the one schema of version 3. Each model keeps its own reading."""

import math
from typing import Any

import numpy as np

from metricfit.storage._records import Record

_CONVENTIONS: Record = {"header_size": None, "exact_labels": False, "positive": None, "written": [], "actions": []}
_CONVENTIONS |= {"gains": False, "as_frame": False}
_PARAMETERS: Record = {"target": None, "missing": [], "keep": [], "category": []}
_ENCODER = {*_CONVENTIONS, *_PARAMETERS, "columns", "left_out", "other_means"}
_READER = {"encoder", "vocabularies", "sparse", "centres", "scales", "word_weights"}
_NUMBER = {"fill": 0.0, "mean": 0.0, "scale": 1.0, "has_gaps": False, "is_flag": True}
_SPELLING: Record = {"unit": "", "decimal": None, "gaps": []}
# Version 2 read every zoned time in UTC, and two-digit years as 1969 to 2068.
_DATE = {"kind": "date", "order": None, "separator": "", "first_year": 1969, "zone": "UTC"}


def upgrade(record: Record) -> Record:
    kind = record["kind"]
    if kind == "table":
        costs = record["costs"] and {"own_actions": False} | record["costs"]
        return _without(record, _ENCODER) | {"encoder": _encoder(record, costs), "costs": costs}
    if kind == "TableEncoder" and "columns" in record:
        return _encoder(record)
    if kind in ("FairTable", "PairTable"):
        return record | {"encoder": _encoder(record["encoder"])}
    if kind == "AutoMetricClassifier" and "vocabularies" in record:
        return _with_table(record, record["feature_names"], record["n_features"])
    if kind == "MetricRegressor":
        n_features = record["fitted"]["n_features_in_"]
        return record | {"inputs": _with_table(record["inputs"], record["feature_names"], n_features)}
    if kind == "BoostedMetricClassifier" and "categories" in record:
        return _without(record, {"categories", "dates"}) | {"schema": _boosted_schema(record)}
    return record


def _without(record: Record, keys: set[str]) -> Record:
    return {key: value for key, value in record.items() if key not in keys}


def _taken(record: Record, defaults: Record) -> Record:
    return {key: record.get(key, default) for key, default in defaults.items()}


def _number(name: str, **fields: Any) -> Record:
    return {"kind": "number", "name": name, "declared": False} | _NUMBER | _SPELLING | fields


def _category(name: str, categories: list[str], as_written: bool) -> Record:
    return {"kind": "category", "name": name, "declared": False, "categories": categories, "as_written": as_written}


def _text(name: str, words: list[str], weights: Any) -> Record:
    return {"kind": "text", "name": name, "declared": False, "words": words, "weights": weights, "any_script": False}


def _column(old: Record) -> Record:
    if old["kind"] == "text":
        return _category(old["name"], old["categories"], as_written=False)
    mean, scale = old["mean"], old["scale"]
    # Only zeros and ones have this variance.
    is_flag = math.isclose(scale**2, mean * (1 - mean))
    statistics = {"fill": old["fill"], "mean": mean, "scale": scale, "has_gaps": old["flagged"], "is_flag": is_flag}
    column = _number(old["name"], **statistics, **_taken(old, _SPELLING))
    return column if old["kind"] == "number" else column | _taken(old, _DATE)


def _schema(old: Record, texts: dict[str, Record], names: Any = None) -> Record:
    columns, left_out = [texts.get(one["name"]) or _column(one) for one in old["columns"]], dict(old["left_out"])
    names = [*(one["name"] for one in columns), *left_out] if names is None else list(map(str, names))
    return {"columns": columns, "names": names, "left_out": left_out, "others": [], "missing": old["missing"]}


def _encoder(old: Record, costs: Record | None = None) -> Record:
    parameters, conventions = _taken(old, _PARAMETERS), _taken(old, _CONVENTIONS)
    # Kept text went to an automatic model as it was, since it might be prose.
    kept = {*parameters["keep"]} - {*parameters["category"]} if conventions["as_frame"] else set()
    prose = kept & {one["name"] for one in old["columns"] if one["kind"] == "text"}
    schema = _schema(old, {name: _text(name, [], np.empty(0)) for name in prose})
    # The unit of a column that was no feature is unknown.
    unknown = {"unit": None, "decimal": (costs or {}).get("decimal")}
    means = {name: 0.0 for name in (costs or {}).get("names", []) if name not in schema["names"]}
    means |= dict(old.get("other_means", []))
    schema["others"] = [_number(name, mean=mean, **unknown) for name, mean in means.items()]
    fitted = {"schema_": schema, "conventions_": conventions}
    return {"kind": "TableEncoder", "parameters": parameters, "fitted": fitted}


def _with_table(old: Record, names: Any, n_features: int) -> Record:
    """A vocabulary was a list of its column's name and then its words."""
    texts, weights, schema = {}, old["word_weights"], None
    for name, *words in old["vocabularies"]:
        texts[name], weights = _text(name, words, weights[: len(words)]), weights[len(words) :]
    if old["encoder"] is not None:
        schema = _schema(old["encoder"], texts, names)
        if names is None and {*schema["names"]} == {*map(str, range(n_features))}:
            schema["names"].sort(key=int)
    table = {"schema": schema, "centres": old["centres"], "scales": old["scales"], "sparse_weights": weights}
    return _without(old, _READER) | {"table": table}


def _boosted_schema(old: Record) -> Record | None:
    if not old["categories"]:
        return None
    unnamed = [f"column {place}" for place in range(len(old["categories"]))]
    names = unnamed if old["feature_names"] is None else list(map(str, old["feature_names"]))
    kinds = dict.fromkeys(old.get("dates", []), _DATE)
    columns = [
        _number(name, **kinds.get(place, {})) if known is None else _category(name, known, as_written=True)
        for place, (name, known) in enumerate(zip(names, old["categories"], strict=True))
    ]
    return {"columns": columns, "names": names, "left_out": {}, "others": [], "missing": []}
