"""``Matcher``, and the command line's matcher of tables, as they are stored in a model file."""

import math
from dataclasses import asdict

from metricfit._checks import Array
from metricfit.estimators._records import CONVERGENCE, Kind, dump_fitted, dump_parameters, restore_fitted
from metricfit.estimators.matcher._matcher import Matcher
from metricfit.estimators.matcher._table import PairColumns, PairTable
from metricfit.storage._records import Record, built, check_arrays, field
from metricfit.tables._records import dump_encoder, restore_encoder

_FITTED = {"coef_": Array, "unmatched_score_": float, **CONVERGENCE, "n_features_in_": int}


def _dump(model: Matcher) -> Record:
    fitted = dump_fitted(model, _FITTED)
    return {"parameters": dump_parameters(model), "fitted": fitted, "temperature": model._temperature}


def _restore(record: Record) -> Matcher:
    model = Matcher(**record["parameters"])
    restore_fitted(model, record["fitted"], _FITTED)
    model._temperature = field(record, "temperature", float)
    sound = 0 <= model._temperature <= 1 and model.unmatched_score_ < math.inf and model.n_features_in_ > 0
    check_arrays((model.coef_, (model.n_features_in_,)), sound=sound)
    return model


def _dump_table(model: PairTable) -> Record:
    return {
        "encoder": dump_encoder(model.encoder),
        "matcher": _dump(model.matcher),
        "columns": asdict(model.columns),
        "labels": model.labels,
    }


def _restore_table(record: Record) -> PairTable:
    encoder, matcher = restore_encoder(record["encoder"]), _restore(record["matcher"])
    columns, (wrong, match) = built(PairColumns, record["columns"]), field(record, "labels", list[str | float | bool])
    check_arrays(sound=len(encoder.get_feature_names_out()) == matcher.n_features_in_)
    return PairTable(encoder, matcher, columns, [wrong, match])


KINDS = {"Matcher": Kind(Matcher, _dump, _restore), "PairTable": Kind(PairTable, _dump_table, _restore_table)}
