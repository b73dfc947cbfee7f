"""What every classifier stores in a model file: its classes, columns, metric and decision rule."""

from typing import Any

import numpy as np

from metricfit.decisions._rules import CutRule, GameRule, LargestRule, Rule
from metricfit.estimators._records import restore_feature_names
from metricfit.metrics import get
from metricfit.metrics._lookup import dump_metric, restore_metric
from metricfit.storage._records import Record, check_arrays, field
from metricfit.tables._records import tagged, untagged

_RULES = {"cut": CutRule, "game": GameRule, "largest": LargestRule}


def dump_predictor(model: Any) -> Record:
    return {
        "classes": model.classes_,
        "n_features": model.n_features_in_,
        "feature_names": getattr(model, "feature_names_in_", None),
        "metric": dump_metric(model._metric),
        "rule": tagged(model._rule, _RULES),
    }


def restore_predictor(model: Any, record: Record) -> int:
    """Set the attributes, and return the number of scores that the rule takes."""
    model.classes_, model.n_features_in_ = record["classes"], field(record, "n_features", int)
    check_arrays(sound=model.classes_.ndim == 1)
    restore_feature_names(model, record)
    model._metric, model._rule = get(restore_metric(record["metric"])), untagged(record["rule"], _RULES)
    return _check_rule(model._rule, len(model.classes_))


def _check_rule(rule: Rule, n_classes: int) -> int:
    check_arrays(sound=0 <= rule.temperature <= 1 and rule.actions.ndim == 1)
    if isinstance(rule, CutRule):
        check_arrays((rule.link, (2, max(1, rule.link.shape[1]))), sound=len(rule.actions) == n_classes == 2)
    elif isinstance(rule, LargestRule):
        check_arrays(sound=len(rule.actions) == n_classes > 1)
    else:
        sound = 2 <= n_classes <= len(rule.actions) and np.isfinite(rule.shift)
        check_arrays((rule.costs, (n_classes, len(rule.actions))), sound=sound)
        if rule.positions is not None:
            check_arrays((rule.positions, (len(rule.actions),)))
    return 1 if n_classes == 2 else n_classes
