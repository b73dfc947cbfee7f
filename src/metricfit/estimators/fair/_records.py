"""``FairClassifier``, and the command line's fair classifier of tables, as they are stored in a model file."""

from metricfit._checks import Array
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators._records import (
    CONVERGENCE,
    Kind,
    dump_fitted,
    restore_feature_names,
    restore_fitted,
)
from metricfit.estimators.fair._classifier import FairClassifier
from metricfit.estimators.fair._table import FairTable
from metricfit.games.fair._game import CRITERIA
from metricfit.storage._codec import decode
from metricfit.storage._records import Record, check_arrays, field

# These names are the file format.
_PARAMETERS = ("criterion", "C", "tolerance", "repair", "fit_intercept", "pos_label", "tol", "max_iter", "verbose")
_FITTED = {
    "classes_": Array,
    "coef_": Array,
    "intercept_": Array,
    "multipliers_": Array,
    "flips_": Array,
    **CONVERGENCE,
    "n_features_in_": int,
}


def _dump(model: FairClassifier) -> Record:
    return {
        "parameters": {name: getattr(model, name) for name in _PARAMETERS},
        "criterion": model._criterion,
        "positive": model._positive,
        "groups": model.groups_,
        "sensitive_names": model._sensitive_names,
        "feature_names": getattr(model, "feature_names_in_", None),
        "fitted": dump_fitted(model, _FITTED),
    }


def _restore(record: Record) -> FairClassifier:
    model = FairClassifier(**record["parameters"])
    restore_fitted(model, record["fitted"], _FITTED)
    model.groups_ = [tuple(group) if isinstance(group, list) else group for group in record["groups"]]
    model._criterion = record["criterion"]
    model._positive = int(record["positive"])
    model._sensitive_names = field(record, "sensitive_names", list[str] | None)
    restore_feature_names(model, record)
    widths = {len(group) if isinstance(group, tuple) else 1 for group in model.groups_}
    if model._sensitive_names is not None:
        widths.add(len(model._sensitive_names))
    two_classes = model.classes_.shape == (2,) and model._positive in (0, 1)
    check_arrays(
        (model.coef_, (1, model.n_features_in_)),
        (model.intercept_, (1,)),
        (model.multipliers_, (len(set(model.groups_)), 2)),
        (model.flips_, (len(model.groups_), 2)),
        sound=two_classes and model._criterion in CRITERIA and len(widths) == 1 and len(model.groups_) > 1,
    )
    return model


def _dump_table(model: FairTable) -> Record:
    return {
        "encoder": model.encoder.to_record(),
        "classifier": _dump(model.classifier),
        "alternatives": [_dump(other) for other in model.alternatives_],
    }


def _restore_table(record: Record) -> FairTable:
    encoder = decode(TableEncoder, record["encoder"])
    classifier = _restore(record["classifier"])
    model = FairTable(encoder, classifier, classifier._sensitive_names or [])
    model.alternatives_ = [_restore(other) for other in record["alternatives"]]
    widths = {len(encoder.get_feature_names_out()), *(fit.n_features_in_ for fit in (classifier, *model.alternatives_))}
    check_arrays(sound=len(widths) == 1 and len(model.sensitive) > 0)
    return model


KINDS = {
    "FairClassifier": Kind(FairClassifier, _dump, _restore),
    "FairTable": Kind(FairTable, _dump_table, _restore_table),
}
