"""Metrics as they are stored in a model file."""

from typing import Any

from metricfit.metrics import Abstain, ConfusionMetric, CostMatrix, Metric, Ordinal, PerOutput, Taxonomy, get
from metricfit.metrics._costs import Accuracy
from metricfit.metrics._formula import Formula
from metricfit.metrics._lookup import MetricLike
from metricfit.metrics._multiclass import Macro, QuadraticKappa
from metricfit.metrics._ranking import RankingMetric
from metricfit.metrics._unsaved import UnsavedFunction


def dump_metric(metric: MetricLike) -> Any:
    """Return a string as it is, and a record for anything else."""
    if isinstance(metric, str):
        return metric
    match get(metric):
        case Accuracy():
            return {"kind": "accuracy"}
        case Abstain(cost=cost, label=label):
            return {"kind": "abstain", "cost": cost, "label": label}
        case Ordinal(levels=levels, power=power):
            return {"kind": "ordinal", "levels": levels, "power": power}
        case Taxonomy(parents=parents):
            return {"kind": "taxonomy", "parents": list(parents.items())}
        case CostMatrix(costs=costs, labels=labels):
            return {"kind": "costs", "costs": costs, "labels": labels}
        case Macro() | RankingMetric() as named:
            return {"kind": "named", "text": str(named), "pos_label": getattr(named, "pos_label", None)}
        case QuadraticKappa(levels=levels):
            return {"kind": "qwk", "levels": levels}
        case PerOutput(metrics=each, names=names, weights=weights):
            return {"kind": "outputs", "metrics": list(map(dump_metric, each)), "names": names, "weights": weights}
        case ConfusionMetric() as found:
            record = {"greater_is_better": found.greater_is_better, "pos_label": found.pos_label}
            if isinstance(found._function, Formula):
                return {"kind": "formula", "text": str(found), **record}
            constraints = [constraint.text for constraint in found._constraints]
            return {"kind": "function", "name": found._name, "subject_to": constraints, **record}
    raise TypeError(f"A model file cannot hold the metric {metric!r}; use one from metricfit.metrics.")


def restore_metric(record: Any) -> str | Metric:
    match record:
        case str():
            return record
        case {"kind": "accuracy"}:
            return Accuracy()
        case {"kind": "abstain", "cost": cost, "label": label}:
            return Abstain(cost, label)
        case {"kind": "ordinal", "levels": levels, "power": power}:
            return Ordinal(levels, power)
        case {"kind": "taxonomy", "parents": parents}:
            return Taxonomy(dict(parents))
        case {"kind": "costs", "costs": costs, "labels": labels}:
            return CostMatrix(costs, labels)
        case {"kind": "named", "text": text, "pos_label": pos_label}:
            return get(str(text), pos_label=pos_label)
        case {"kind": "qwk", "levels": levels}:
            return QuadraticKappa(levels)
        case {"kind": "outputs", "metrics": each, "names": names, "weights": weights}:
            found = list(map(restore_metric, each))
            return PerOutput(found if names is None else dict(zip(names, found, strict=True)), weights)
        case {"kind": "formula", "text": text, "greater_is_better": direction, "pos_label": pos_label}:
            return ConfusionMetric(text, direction, pos_label=pos_label)
        case {"kind": "function", "name": name, "greater_is_better": direction, "pos_label": pos_label}:
            return ConfusionMetric(
                UnsavedFunction(name, "metric"), direction, subject_to=record["subject_to"], pos_label=pos_label
            )
    raise ValueError("its metric is of an unknown kind")
