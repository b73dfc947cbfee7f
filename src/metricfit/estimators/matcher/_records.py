"""``Matcher``, and the command line's matcher of tables, as they are stored in a model file."""

import math

from metricfit._checks import Array
from metricfit.decisions._links import link_metric
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators._held_out_records import dump_held_out, restore_held_out
from metricfit.estimators._records import (
    CONVERGENCE,
    Kind,
    dump_fitted,
    dump_parameters,
    restore_fitted,
    restore_parameters,
)
from metricfit.estimators.matcher._matcher import Matcher
from metricfit.estimators.matcher._table import PairColumns, PairTable
from metricfit.metrics._lookup import dump_metric, restore_metric
from metricfit.storage._codec import decode
from metricfit.storage._records import Record, check_arrays, field

_FITTED = {"coef_": Array, "unmatched_score_": float, **CONVERGENCE, "n_features_in_": int}


def _dump(model: Matcher) -> Record:
    metric = model._link_metric
    return {
        "parameters": dump_parameters(model),
        "fitted": dump_fitted(model, _FITTED),
        "temperature": model._temperature,
        "links": None if metric is None else {"metric": dump_metric(metric), "threshold": model.threshold_},
        "held_out": dump_held_out(model.held_out_score_, model.constraints_),
    }


def _restore(record: Record) -> Matcher:
    model = Matcher(**restore_parameters(record["parameters"]))
    restore_fitted(model, record["fitted"], _FITTED)
    model._temperature = field(record, "temperature", float)
    model._link_metric = model.threshold_ = None
    if (links := record.get("links")) is not None:
        model._link_metric = link_metric(restore_metric(links["metric"]))
        model.threshold_ = threshold = field(links, "threshold", float)
        check_arrays(sound=model._link_metric is not None and 0 <= threshold <= 1)
    model.held_out_score_, model.constraints_ = restore_held_out(record.get("held_out"))
    sound = 0 <= model._temperature <= 1 and model.unmatched_score_ < math.inf and model.n_features_in_ > 0
    check_arrays((model.coef_, (model.n_features_in_,)), sound=sound)
    return model


def _dump_table(model: PairTable) -> Record:
    return {
        "encoder": model.encoder.to_record(),
        "matcher": _dump(model.matcher),
        "columns": {"group": model.columns.group, "left": model.columns.left, "right": model.columns.right},
        "labels": model.labels,
    }


def _restore_table(record: Record) -> PairTable:
    encoder = decode(TableEncoder, record["encoder"])
    matcher = _restore(record["matcher"])
    names = record["columns"]
    columns = PairColumns(field(names, "group", str | None), field(names, "left", str), field(names, "right", str))
    wrong, match = field(record, "labels", list[str | float | bool])
    check_arrays(sound=len(encoder.get_feature_names_out()) == matcher.n_features_in_)
    return PairTable(encoder, matcher, columns, [wrong, match])


KINDS = {"Matcher": Kind(Matcher, _dump, _restore), "PairTable": Kind(PairTable, _dump_table, _restore_table)}
