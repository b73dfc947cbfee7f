"""``FairClassifier``, and the command line's fair classifier of tables, as they are stored in a model file."""

from metricfit.estimators._fair import FairClassifier
from metricfit.estimators.tables._fair_table import FairTable
from metricfit.files._records import Kind, Record, check_arrays, dump_encoder, dump_parameters, restore_encoder
from metricfit.games._fair import CRITERIA

_FITTED = (
    "classes_",
    "coef_",
    "intercept_",
    "multipliers_",
    "flips_",
    "objective_",
    "dual_gap_",
    "n_iter_",
    "n_features_in_",
)


def _dump(model: FairClassifier) -> Record:
    return {
        "parameters": dump_parameters(model),
        "criterion": model._criterion,
        "positive": model._positive,
        "groups": model.groups_,
        "sensitive_names": model._sensitive_names,
        "feature_names": getattr(model, "feature_names_in_", None),
        "fitted": {name: getattr(model, name) for name in _FITTED},
    }


def _restore(record: Record) -> FairClassifier:
    model = FairClassifier(**record["parameters"])
    for name in _FITTED:
        setattr(model, name, record["fitted"][name])
    model.groups_ = [tuple(group) if isinstance(group, list) else group for group in record["groups"]]
    model._criterion, model._positive = record["criterion"], int(record["positive"])
    model._sensitive_names = record["sensitive_names"]
    if record["feature_names"] is not None:
        model.feature_names_in_ = record["feature_names"]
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
        "encoder": dump_encoder(model.encoder),
        "classifier": _dump(model.classifier),
        "alternatives": [_dump(other) for other in model.alternatives_],
    }


def _restore_table(record: Record) -> FairTable:
    encoder, classifier = restore_encoder(record["encoder"]), _restore(record["classifier"])
    model = FairTable(encoder, classifier, classifier._sensitive_names or [])
    model.alternatives_ = [_restore(other) for other in record["alternatives"]]
    widths = {len(encoder.get_feature_names_out()), *(fit.n_features_in_ for fit in (classifier, *model.alternatives_))}
    check_arrays(sound=len(widths) == 1 and len(model.sensitive) > 0)
    return model


KINDS = {
    "FairClassifier": Kind(FairClassifier, _dump, _restore),
    "FairTable": Kind(FairTable, _dump_table, _restore_table),
}
