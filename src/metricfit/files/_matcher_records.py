"""``Matcher``, and the command line's matcher of tables, as they are stored in a model file."""

import math
from dataclasses import asdict

from metricfit.estimators._matcher import Matcher
from metricfit.estimators.tables._pair_table import PairColumns, PairTable
from metricfit.files._records import Kind, Record, check_arrays, dump_encoder, dump_parameters, restore_encoder

_FITTED = ("coef_", "unmatched_score_", "objective_", "dual_gap_", "n_iter_", "n_features_in_")


def _dump(model: Matcher) -> Record:
    fitted = {name: getattr(model, name) for name in _FITTED}
    return {"parameters": dump_parameters(model), "fitted": fitted, "temperature": model._temperature}


def _restore(record: Record) -> Matcher:
    model = Matcher(**record["parameters"])
    for name in _FITTED:
        setattr(model, name, record["fitted"][name])
    model._temperature = record["temperature"]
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
    columns, (wrong, match) = PairColumns(**record["columns"]), record["labels"]
    named = all(isinstance(name, str) for name in (columns.group or "", columns.left, columns.right))
    check_arrays(sound=named and len(encoder.get_feature_names_out()) == matcher.n_features_in_)
    return PairTable(encoder, matcher, columns, [wrong, match])


KINDS = {"Matcher": Kind(Matcher, _dump, _restore), "PairTable": Kind(PairTable, _dump_table, _restore_table)}
