"""The command line's fair classifier of tables, as it is stored in a model file."""

from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators._records import Kind
from metricfit.estimators.fair._classifier import FairClassifier
from metricfit.estimators.fair._table import FairTable
from metricfit.storage._codec import decode
from metricfit.storage._records import Record, check_arrays


def _dump_table(model: FairTable) -> Record:
    return {
        "encoder": model.encoder.to_record(),
        "classifier": model.classifier.to_record(),
        "alternatives": [other.to_record() for other in model.alternatives_],
    }


def _restore_table(record: Record) -> FairTable:
    encoder, classifier = decode(TableEncoder, record["encoder"]), decode(FairClassifier, record["classifier"])
    model = FairTable(encoder, classifier, classifier._sensitive_names or [])
    model.alternatives_ = decode(list[FairClassifier], record["alternatives"])
    widths = {len(encoder.get_feature_names_out()), *(fit.n_features_in_ for fit in (classifier, *model.alternatives_))}
    check_arrays(sound=len(widths) == 1 and len(model.sensitive) > 0)
    return model


KINDS = {"FairTable": Kind(FairTable, _dump_table, _restore_table)}
