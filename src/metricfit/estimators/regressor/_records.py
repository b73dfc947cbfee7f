"""``MetricRegressor`` as it is stored in a model file."""

import math
from numbers import Integral

from metricfit._checks import Array
from metricfit.estimators._records import (
    Kind,
    dump_fitted,
    dump_parameters,
    restore_feature_names,
    restore_fitted,
    restore_parameters,
)
from metricfit.estimators.regressor._regressor import MetricRegressor, leaderboard
from metricfit.games.outcome._survey import Survey
from metricfit.metrics._decision_cost import as_decision_cost
from metricfit.metrics._lookup import restore_metric
from metricfit.model.forecasts._inputs import InputReader, Inputs
from metricfit.model.forecasts._policy import Blend, Policy
from metricfit.model.forecasts._rules import DirectRule, Forecast, GridRule, ResidualRule, Rule
from metricfit.storage._records import Record, check_arrays, field

_FITTED = {"n_features_in_": int, "held_out_score_": float, "dual_gap_": float | None}
_SURVEY = {
    "is_convex": bool,
    "is_shift_invariant": bool,
    "low": float,
    "high": float,
    "start": float,
    "scale": float,
    "unit": float,
}
_RULES: dict[str, type[Rule]] = {rule.kind: rule for rule in (DirectRule, ResidualRule, GridRule)}


def _dump(model: MetricRegressor) -> Record:
    policy = model._policy
    return {
        # A splitter is code, so it is not kept.
        "parameters": dump_parameters(model) | {"cv": model.cv if isinstance(model.cv, Integral) else 5},
        "fitted": dump_fitted(model, _FITTED),
        "feature_names": getattr(model, "feature_names_in_", None),
        "metric": model._metric.to_record(),
        "inputs": model._reader.to_record(),
        "survey": {name: getattr(policy.survey, name) for name in _SURVEY},
        "forecast": policy.forecast and policy.forecast.to_record(),
        "rules": [{"kind": rule.kind, **rule.to_record()} for rule in policy.rules],
        "weights": policy.blend.weights,
        "offset": policy.blend.offset,
        "support": policy.blend.support,
        "leaderboard": {"members": model.leaderboard_.index.tolist(), "values": model.leaderboard_.to_numpy()},
    }


def _restore(record: Record) -> MetricRegressor:
    model = MetricRegressor(**restore_parameters(record["parameters"]))
    restore_fitted(model, record["fitted"], _FITTED)
    restore_feature_names(model, record)
    model._metric = as_decision_cost(restore_metric(record["metric"]))
    model._reader = InputReader.from_record(record["inputs"], model.n_features_in_)
    model._policy = _restore_policy(record, model._reader.blank_row())
    board = record["leaderboard"]
    model.leaderboard_ = leaderboard(field(board, "members", list[str]), field(board, "values", Array))
    return model


def _restore_policy(record: Record, row: Inputs) -> Policy:
    survey = Survey(**{name: field(record["survey"], name, hint) for name, hint in _SURVEY.items()})
    forecast = None if record["forecast"] is None else Forecast.from_record(record["forecast"], row)
    rules = [_RULES[rule["kind"]].from_record(rule, row) for rule in field(record, "rules", list[dict])]
    blend = Blend(record["weights"], field(record, "offset", float), field(record, "support", Array))
    check_arrays((blend.weights, (len(rules),)), (blend.support, (blend.support.size,)), sound=bool(rules))
    check_arrays(sound=forecast is not None or not any(rule.needs_forecast for rule in rules))
    check_arrays(sound=all(map(math.isfinite, (blend.offset, survey.low, survey.high, survey.scale))))
    return Policy(survey, forecast, rules, blend)


KINDS = {"MetricRegressor": Kind(MetricRegressor, _dump, _restore)}
