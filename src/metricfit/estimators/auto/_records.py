"""``AutoMetricClassifier`` as it is stored in a model file."""

from typing import Any

import pandas as pd

from metricfit._checks import Array
from metricfit.model._ensemble import Ensemble, Part
from metricfit.model._features import TableReader
from metricfit.model._forest import Forest
from metricfit.model._policy import Policy
from metricfit.model._scorers import Layers, Trees
from metricfit.model._views import Views
from metricfit.storage._codec import decode, encode
from metricfit.storage._records import Record, check_arrays, field

# The kind of model that takes each view.
_MODELS: dict[str, type[Trees | Layers | Forest]] = {
    "cells": Trees,
    "ratios": Trees,
    "differences": Trees,
    "pairs": Layers,
    "additive": Layers,
    "kernel": Layers,
    "dense": Layers,
    "ranks": Forest,
}
_LEADERBOARD = ["score", "weight", "seconds"]


def dump(model: Any) -> Record:
    table, ensemble = model._table, model._ensemble
    return {
        "policy": encode(model._policy),
        "n_features_in_": model.n_features_in_,
        **({"feature_names_in_": model.feature_names_in_} if hasattr(model, "feature_names_in_") else {}),
        "table": encode(table),
        **ensemble.views.to_record(),
        "members": [
            {"view": part.view, "coef": part.coef, "models": [one.to_record() for one in part.models]}
            for part in ensemble.parts
        ],
        "intercept": ensemble.intercept,
        "leaderboard": {"members": model.leaderboard_.index.tolist(), "values": model.leaderboard_.to_numpy()},
        "importances": model.feature_importances_,
    }


def restore(model: Any, record: Record) -> Any:
    model._policy = decode(Policy, record["policy"])
    vars(model).update({name: record[name] for name in ("n_features_in_", "feature_names_in_") if name in record})
    model._table = decode(TableReader, record["table"])
    model._ensemble = _restore_ensemble(record, model._table, model._policy.n_scores)
    members = pd.Index(field(record["leaderboard"], "members", list[str]), name="member")
    model.leaderboard_ = pd.DataFrame(field(record["leaderboard"], "values", Array), members, _LEADERBOARD)
    model.feature_importances_ = field(record, "importances", Array)
    return model


def _restore_ensemble(record: Record, table: TableReader, n_outputs: int) -> Ensemble:
    row = table.blank_row()
    views = Views.from_record(record, table.n_levels(len(table.centres)), row)
    check_arrays((record["intercept"], (n_outputs,)))
    parts = []
    for member in field(record, "members", list[dict]):
        view, coef = field(member, "view", str), field(member, "coef", float)
        kind, n_inputs = _MODELS[view], getattr(views, view)(row).shape[1]
        models = [kind.from_record(one, n_inputs, n_outputs) for one in field(member, "models", list[dict])]
        check_arrays(sound=len(models) > 0 and 0 < coef < 1e100)
        parts.append(Part(view, coef, models))
    return Ensemble(views, parts, record["intercept"])
