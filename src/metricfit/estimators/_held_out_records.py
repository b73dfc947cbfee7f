"""How a tagger or a matcher fared on held-out examples, as a model file stores it."""

from metricfit.metrics._base import ConstraintReport
from metricfit.storage._records import Record, field


def _report(entry: Record | ConstraintReport) -> ConstraintReport:
    record = dict(entry)
    return {
        "constraint": field(record, "constraint", str),
        "value": field(record, "value", float),
        "bound": field(record, "bound", float),
        "met": field(record, "met", bool),
    }


def dump_held_out(score: float | None, constraints: list[ConstraintReport]) -> Record | None:
    return None if score is None else {"score": score, "constraints": list(map(_report, constraints))}


def restore_held_out(record: Record | None) -> tuple[float | None, list[ConstraintReport]]:
    if record is None:
        return None, []
    return field(record, "score", float), list(map(_report, field(record, "constraints", list[dict])))
