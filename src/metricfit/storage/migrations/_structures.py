"""Taggers and matchers, from version 2 to version 3."""

from metricfit.storage._records import Record

_CONVERGENCE = ("objective_", "dual_gap_", "n_iter_")


def upgrade(record: Record) -> Record:
    match record["kind"]:
        case "SequenceTagger" | "GraphTagger" as kind:
            return _tagger(kind, record)
        case "TextTagger":
            tagger = _tagger("GraphTagger" if record["tree"] else "SequenceTagger", record["tagger"])
            layout = {name: record[name] for name in ("format", "inputs", "target")}
            return {"kind": "TextTagger", "parameters": {"tagger": tagger, **layout}, "fitted": {}}
        case "Matcher":
            return _matcher(record)
        case "PairTable":
            parts = {name: record[name] for name in ("encoder", "columns", "labels")}
            return {"kind": "PairTable", "parameters": parts | {"matcher": _matcher(record["matcher"])}, "fitted": {}}
    return record


def _held_out_result(record: Record) -> Record:
    result = record.get("held_out") or {"score": None, "constraints": []}
    return {"held_out_score_": result["score"], "constraints_": result["constraints"]}


def _matcher(record: Record) -> Record:
    links = record.get("links") or {"metric": None, "threshold": None}
    own = {"_temperature": record["temperature"], "_link_metric": links["metric"], "threshold_": links["threshold"]}
    fitted = record["fitted"] | own | _held_out_result(record)
    return {"kind": "Matcher", "parameters": record["parameters"], "fitted": fitted}


def _tagger(kind: str, record: Record) -> Record:
    old, banned = record["fitted"], record["banned"]
    fitted = {name: old[name] for name in ("classes_", "exact_", *_CONVERGENCE)} | {
        "C_": old["C_"] if "C_" in old else record["parameters"]["C"],
        "_coef": old["weights"],
        "_temperature": old["temperature"],
        "_mean_node_weight": old["mean_node_weight"],
        "_has_intercept": old["constants"],
        "_metric": record["metric"],
        "_spaces": record["features"],
        "_transitions": None if banned is None else {"banned": banned},
        "_rule_parameters": record.get("rule"),
    }
    return {"kind": kind, "parameters": record["parameters"], "fitted": fitted | _held_out_result(record)}
