"""``BoostedMetricClassifier`` as it is stored in a model file. Each booster is in its library's own format."""

from numbers import Integral

from metricfit._checks import Array
from metricfit.estimators._outputs import first_trained
from metricfit.estimators._predictor_records import dump_predictor, restore_predictor
from metricfit.estimators._records import Kind, dump_fitted, dump_parameters, restore_fitted, restore_parameters
from metricfit.estimators.boosted._classifier import BoostedMetricClassifier
from metricfit.learning.trees._target import Head
from metricfit.model.schema._schema import Schema
from metricfit.storage._codec import decode, encode
from metricfit.storage._records import Record, check_arrays, field

_FITTED = {"smoothing_": float, "n_estimators_": int, "best_score_": float, "constraints_": list[dict]}


def _parameters(model: BoostedMetricClassifier) -> Record:
    # A splitter is code, so only its number of folds is kept.
    folds = model.cv if isinstance(model.cv, Integral) else max(2, len(first_trained(model)._saved))
    return dump_parameters(model) | {"cv": folds}


def _dump(model: BoostedMetricClassifier) -> Record:
    return {
        "parameters": _parameters(model),
        "fitted": dump_fitted(model, _FITTED),
        "exact": getattr(model, "exact_", None),
        **dump_predictor(model),
        "schema": encode(model._schema),
        "sparse": model._sparse,
        "backend": model._backend,
        "boosters": model._saved,
        "coef": model._head.coef,
        "intercept": model._head.intercept,
    }


def _build(record: Record) -> BoostedMetricClassifier:
    return BoostedMetricClassifier(**restore_parameters(record))


def _restore(record: Record) -> BoostedMetricClassifier:
    model = _build(record["parameters"])
    coef = field(record, "coef", Array)
    restore_fitted(model, record["fitted"], _FITTED)
    if record.get("exact") is not None:
        model.exact_ = field(record, "exact", bool)
    n_outputs, saved = restore_predictor(model, record), field(record, "boosters", list[Array])
    model._schema = decode(Schema | None, record["schema"])
    model._sparse = field(record, "sparse", bool)
    model._head = Head(coef, record["intercept"], model._rule)
    sound = len(saved) > 0 and (model._schema is None or len(model._schema.names) == model.n_features_in_)
    check_arrays((coef, (n_outputs, coef.shape[1])), (record["intercept"], (n_outputs,)), sound=sound)
    model._set_boosters(saved, record["backend"])
    check_arrays(sound=all(booster.shape() == (model.n_features_in_, coef.shape[1]) for booster in model._boosters))
    return model


KINDS = {"BoostedMetricClassifier": Kind(BoostedMetricClassifier, _dump, _restore, (_parameters, _build))}
