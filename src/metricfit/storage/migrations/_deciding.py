"""From the five ways in which version 2 held a classifier's decision to the one policy of version 3."""

from typing import Any

import numpy as np

from metricfit.storage._records import Record

_CALIBRATED = {"held_out", "class_ratios", "calibration", "threshold", "constraints", "held_out_score", "group_report"}
_PREDICTOR = {"classes", "n_features", "feature_names", "metric", "rule"}
# What a kind's record held beside its "fitted", and the attribute that now holds it.
_MOVED = {
    "MetricClassifier": {"start": "_start", "stream": "_stream", "kernel": "_kernel"},
    "MetricDecision": {"output": "_output", "columns": "_columns", "models": "models_"},
    "BoostedMetricClassifier": {"schema": "_schema", "exact": "exact_"},
}


def upgrade(record: Record) -> Record:
    kind = record["kind"]
    if "outputs" in record:
        return _with_outputs(record)
    if kind == "ConstantLabel":
        parameters = {name: record[name] for name in ("classes", "answer", "weight")}
        return {"kind": kind, "parameters": parameters, "fitted": {}}
    if kind in _MOVED:
        return _classifier(record)
    if kind == "MetricClassifierCV":
        best = (
            _classifier(record["best"] | {"kind": "MetricClassifier"}) if "rule" in record["best"] else record["best"]
        )
        return _estimator(record, record["fitted"] | _columns_of(best) | {"best_estimator_": best})
    if kind == "AutoMetricClassifier":
        rest = {
            key: value for key, value in record.items() if key not in {*_CALIBRATED, *_PREDICTOR, "kind", "parameters"}
        }
        names = {} if record["feature_names"] is None else {"feature_names_in_": record["feature_names"]}
        return _estimator(record, rest | names | {"n_features_in_": record["n_features"], "policy": _policy(record)})
    if kind == "retuned":
        return _retuned(record)
    return _table_model(record) if kind == "table" else record


def _table_model(record: Record) -> Record:
    """The encoder held the scores for retuning, and the pipeline held the costs that name columns."""
    model, costs = record["classifier"], record["costs"]
    if (held_out := record.get("held_out")) is not None:
        _fitted_of(model)["_policy"]["held_out"] = _held_out(held_out)
    has_own_actions = bool(record["encoder"]["fitted"]["conventions_"]["actions"])
    if costs is not None or has_own_actions:
        policy = _fitted_of(model)["_policy"]
        mean = policy["metric"] if isinstance(policy["metric"], dict) else policy["metric"]._to_record()
        cells = costs and _cells(costs, first=len(mean["costs"]) * has_own_actions)
        policy["metric"] = mean | {"cells": cells, "has_own_actions": has_own_actions, "is_settled": True}
        model["parameters"]["metric"] = policy["metric"]  # so that a new fit has the same costs
        policy["rule"] = policy["rule"] | {"per_row": policy["rule"]["per_row"] or costs is not None}
    steps = [["encode", record["encoder"]], ["classify", model]]
    return {"kind": "TableModel", "parameters": {"steps": steps}, "fitted": {}}


def _cells(costs: Record, first: int) -> list[list[str]]:
    """Write each cell, from the ``first`` column on, as a constant plus a factor on each named column."""
    cells = np.vectorize(lambda fixed: repr(float(fixed)), [object])(costs["fixed"])
    for name, factors in zip(costs["names"], costs["factors"], strict=True):
        cells += np.vectorize(lambda factor, name=name: f" + {float(factor)!r}*`{name}`", [object])(factors)
    return cells[:, first:].tolist()


def _estimator(record: Record, fitted: Record) -> Record:
    parameters = dict(record["parameters"])
    if "class_weight" in parameters:
        parameters["class_weight"] = _class_weight(parameters["class_weight"])
    return {"kind": record["kind"], "parameters": parameters, "fitted": fitted}


def _class_weight(stored: Any) -> Any:
    if isinstance(stored, list):
        return list(map(_class_weight, stored))
    return dict(stored["pairs"]) if isinstance(stored, dict) and "pairs" in stored else stored


def _classifier(record: Record) -> Record:
    kind, fitted = record["kind"], dict(record.get("fitted", {}))
    fitted |= {"n_features_in_": record["n_features"], "_policy": _policy(record, fitted.pop("constraints_", []))}
    fitted |= {"feature_names_in_": record["feature_names"]}
    fitted |= {name: record.get(key) for key, name in _MOVED[kind].items()}
    if (rows := record.get("rows")) is not None:
        shape = [len(fitted["support_"]), record["n_features"]]
        fitted["support_vectors_"] = rows | {"shape": shape} if isinstance(rows, dict) else rows
    if kind == "MetricDecision":
        scale = {"floor": record["floor"], "sign": record["sign"], "stretch": 1.0, "offset": 0.0}
        fitted |= {"_scorer": scale, "models_": record.get("models", [])}
    if kind == "BoostedMetricClassifier":
        boosters = {"saved": record["boosters"], "is_sparse": record["sparse"]}
        fitted["_scorer"] = boosters | {name: record[name] for name in ("backend", "coef", "intercept")}
    return _estimator(record, {name: value for name, value in fitted.items() if value is not None})


def _with_outputs(record: Record) -> Record:
    models, joint = record["outputs"], record.get("joint")
    if joint is not None:
        state = {"class_counts": joint["counts"], "class_log2_multipliers": joint["multipliers"]}
        joint = {"shift": joint["shift"], "at_least_one": joint["at_least_one"], "state": state}
    return _estimator(record, {"_outputs": {"metric": record["metric"], "models": models, "joint": joint}})


def _fitted_of(estimator: Record) -> Record:
    """Return what an estimator of version 3 has learnt or, if it is a search, what its best one has."""
    fitted = estimator["fitted"]
    return fitted["best_estimator_"]["fitted"] if "best_estimator_" in fitted else fitted


def _columns_of(estimator: Record) -> Record:
    return {
        name: value for name, value in estimator["fitted"].items() if name in ("n_features_in_", "feature_names_in_")
    }


def _retuned(record: Record) -> Record:
    """A wrapper held the new decision. It becomes that of the classifier inside."""
    classifier = record["classifier"]
    fitted = _fitted_of(classifier)
    fitted["_policy"] = _policy(record) | {"trained_rule": fitted["_policy"]["rule"]}
    return classifier | {"parameters": classifier["parameters"] | record["parameters"]}


def _policy(record: Record, constraints: Any = ()) -> Record:
    stored = record.get("held_out")
    return {
        "metric": record["metric"],
        "classes": record["classes"],
        "rule": record["rule"],
        "constraints": record.get("constraints", constraints),
        "held_out": stored and _held_out(stored),
        "groups": stored and stored["groups"] and _groups(stored["groups"], record["group_report"]),
        "calibration": record.get("calibration"),
        "threshold": record.get("threshold", np.zeros(1)),
        "trained_rule": None,
        "class_ratios": record.get("class_ratios"),
        "score": record.get("held_out_score"),
        "recent": None,
    }


def _held_out(stored: Record) -> Record:
    """The rows stay rows here. A policy puts them in bins as it is built, and their costs are not kept."""
    weights = np.ones(len(stored["codes"])) if stored["weights"] is None else stored["weights"]
    rows = {"scores": stored["scores"], "codes": stored["codes"], "weights": weights, "levels": stored["levels"]}
    unbinned = {"row_weights": None, "n_trained": 0, "counts": None, "edges": None}
    return rows | unbinned | {"groups": stored["groups"] and stored["groups"]["codes"], "total": float(weights.sum())}


def _groups(stored: Record, report: Record) -> Record:
    columns = dict(zip(report["columns"], report["values"].T, strict=True))
    first = stored["labels"][0]
    names = stored["names"] or [None] * (len(first) if isinstance(first, list | tuple) else 1)
    return {"index": stored["labels"], "names": names, "columns": columns | {"rows": columns["rows"].astype(np.intp)}}
