"""Version 2's regressor: its rules part from their models."""

import numpy as np

from metricfit.storage._records import Record
from metricfit.storage.migrations._scoring import _leaderboard, _model, _views


def upgrade(old: Record) -> Record:
    if old["kind"] != "MetricRegressor":
        return old
    forecast = old["forecast"] or {"predictors": [], "weights": np.empty(0)}
    predictors = [rule["predictor"] for rule in old["rules"]]
    sees_forecast = [not one or one["sees_forecast"] for one in predictors]
    names = {} if old["feature_names"] is None else {"feature_names_in_": old["feature_names"]}
    scorer = {
        "reader": old["inputs"] | {"views": _views(old["inputs"]), "limits": None, "item": None},
        "forecast": _blend(forecast["predictors"], forecast["weights"].tolist()),
        # A rule of residuals with no predictor has a spread of 1.
        "of_rules": [_blend([one], [1.0]) if one else {"parts": [], "intercept": np.ones(1)} for one in predictors],
        "sees_forecast": sees_forecast,
        "of_distribution": [],
    }
    policy: Record = {name: old[name] for name in ("survey", "weights", "offset", "support")} | {
        "cost": old["metric"],
        "rules": list(map(_rule, old["rules"], sees_forecast)),
        "usual": {},
        "of_curves": False,
    }
    policy |= dict.fromkeys(("floor", "log_shift", "distribution"))
    parts = {"_scorer": scorer, "_policy": policy, "leaderboard_": _leaderboard(old["leaderboard"])}
    return {"kind": old["kind"], "parameters": old["parameters"], "fitted": old["fitted"] | names | parts}


def _blend(predictors: list[Record], coefs: list[float]) -> Record:
    parts, n_outputs = [], 1
    for predictor, coef in zip(predictors, coefs, strict=True):
        model = _model(predictor["model"])
        parts.append({"view": predictor["view"], "coef": coef, "models": [model]})
        n_outputs = len(model["intercept"] if "trees" in model else model["intercepts"][-1])
    return {"parts": parts, "intercept": np.zeros(n_outputs)}


def _rule(rule: Record, sees_forecast: bool) -> Record:
    shared = rule.get("shared")
    return rule | {
        "needs_forecast": sees_forecast,
        "has_zeros": False,
        "shared": shared and shared | {"units": np.ones(1)},
    }
