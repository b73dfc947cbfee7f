"""What every classifier stores in a model file: its classes, columns, metric and decision rule."""

from metricfit._checks import Array
from metricfit.estimators._predictor import Predictor
from metricfit.estimators._records import restore_feature_names
from metricfit.metrics import get
from metricfit.metrics._lookup import restore_metric
from metricfit.model._rules import restore_decision
from metricfit.storage._records import Record, check_arrays, field


def dump_predictor(model: Predictor) -> Record:
    return {
        "classes": model.classes_,
        "n_features": model.n_features_in_,
        "feature_names": getattr(model, "feature_names_in_", None),
        "metric": model._metric.to_record(),
        "rule": model._rule.to_record(),
    }


def restore_predictor(model: Predictor, record: Record) -> int:
    """Set the attributes, and return the number of scores that the decision takes."""
    model.classes_ = field(record, "classes", Array)
    check_arrays(sound=model.classes_.ndim == 1)
    model.n_features_in_ = field(record, "n_features", int)
    restore_feature_names(model, record)
    model._metric = get(restore_metric(record["metric"]))
    model._rule = restore_decision(record["rule"], len(model.classes_))
    return 1 if len(model.classes_) == 2 else len(model.classes_)
