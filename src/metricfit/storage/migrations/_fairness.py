"""Fair classifiers, from version 2 to version 3."""

from metricfit.storage._records import Record


def upgrade(record: Record) -> Record:
    match record["kind"]:
        case "FairClassifier":
            return _classifier(record)
        case "FairTable":
            old = record["classifier"]
            own = {"classifier": _classifier(old), "sensitive": old["sensitive_names"]}
            fitted = {"alternatives_": list(map(_classifier, record["alternatives"]))}
            return {"kind": "FairTable", "parameters": {"encoder": record["encoder"], **own}, "fitted": fitted}
    return record


def _classifier(record: Record) -> Record:
    """It has no rule, and no rows to set one on, so it goes on rounding its probabilities."""
    fitted = record["fitted"] | {
        "groups_": record["groups"],
        "_criterion": record["criterion"],
        "_positive": int(record["positive"]),
        "_sensitive_names": record["sensitive_names"],
        "_rule": None,
    }
    if record["feature_names"] is not None:
        fitted["feature_names_in_"] = record["feature_names"]
    return {"kind": "FairClassifier", "parameters": record["parameters"], "fitted": fitted}
