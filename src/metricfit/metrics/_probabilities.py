"""Metrics of the probabilities of the classes, as scikit-learn computes them."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._checks import Array, Floats, check_aligned, check_finite, check_weights, listing
from metricfit.metrics._base import Metric
from metricfit.metrics._labels import as_labels, declared, factorize, in_order, locate
from metricfit.metrics._lookup import register
from metricfit.storage._records import Record

# Each name's function in `sklearn.metrics`, and its arguments.
_FUNCTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "log_loss": ("log_loss", {}),
    "neg_log_loss": ("log_loss", {}),
    "d2_log_loss_score": ("d2_log_loss_score", {}),
    "brier": ("brier_score_loss", {}),
    "neg_brier_score": ("brier_score_loss", {}),
    "d2_brier_score": ("d2_brier_score", {}),
    "top_k_accuracy": ("top_k_accuracy_score", {}),
    "macro_average_precision": ("average_precision_score", {}),
    "roc_auc_ovr": ("roc_auc_score", {"multi_class": "ovr"}),
    "roc_auc_ovo": ("roc_auc_score", {"multi_class": "ovo"}),
    "roc_auc_ovr_weighted": ("roc_auc_score", {"multi_class": "ovr", "average": "weighted"}),
    "roc_auc_ovo_weighted": ("roc_auc_score", {"multi_class": "ovo", "average": "weighted"}),
}


def check_columns(
    y_true: Any, y_pred: Any, sample_weight: Any, classes: Sequence[Any] | None
) -> tuple[Array, Sequence[Any], Floats, Floats | None]:
    """Check a column for each class, or one for the second of two. Return the truth, the classes and the rest."""
    check_aligned(None, y_true=y_true, y_pred=y_pred, sample_weight=sample_weight)
    truth, columns = as_labels(y_true, "y_true"), check_finite(y_pred, "y_pred")
    n_classes = max(2, columns.shape[1]) if columns.ndim == 2 else 2
    if classes is None:
        classes = in_order(factorize(truth)[1])
        if len(classes) < n_classes and set(classes) <= set(range(n_classes)):
            classes = list(range(n_classes))
    if columns.ndim not in (1, 2) or len(columns) != len(truth) or len(classes) != n_classes:
        raise ValueError(
            f"y_pred has shape {columns.shape}; pass {len(truth)} rows, with a column for each of the classes "
            f"{listing(classes)}."
        )
    columns = columns[:, -1] if columns.ndim == 2 and n_classes == 2 else columns
    return truth, classes, columns, None if sample_weight is None else check_weights(sample_weight, len(truth))


@register
class ProbabilityMetric(Metric):
    """It takes a column for each of ``classes``, by default the sorted labels, or one column for the second of two."""

    takes_scores = True
    takes_probabilities = True

    def __init__(self, name: str, classes: Sequence[Any] | None = None) -> None:
        self.name = name
        self.classes = None if classes is None else declared(classes, "classes")
        self.greater_is_better = name not in ("log_loss", "brier")
        self.is_likelihood = "log_loss" in _FUNCTIONS[name][0]

    @classmethod
    def parse(cls, spec: Any) -> Metric | None:
        return cls(spec) if isinstance(spec, str) and spec in _FUNCTIONS else None

    def _to_record(self) -> Record:
        return {"kind": "probabilities", "name": self.name, "classes": self.classes}

    @classmethod
    def from_record(cls, record: Record) -> Metric | None:
        match record:
            case {"kind": "probabilities", "name": str(name), "classes": classes}:
                return cls(name, classes)
        return None

    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        import sklearn.metrics

        truth, classes, columns, weights = check_columns(y_true, y_pred, sample_weight, self.classes)
        rows, present = factorize(truth)
        function, arguments = _FUNCTIONS[self.name]
        codes, labels = locate(present, classes, "the model's classes")[rows], np.arange(len(classes))
        if function == "average_precision_score":  # it takes no list of labels, but a matrix of them
            codes = codes if columns.ndim == 1 else codes[:, None] == labels
        else:
            arguments = arguments | {"labels": labels}
        value = getattr(sklearn.metrics, function)(codes, columns, sample_weight=weights, **arguments)
        return float(-value if self.name.startswith("neg_") else value)

    def for_target(self, y: Any, classes: Sequence[Any]) -> Metric:
        return type(self)(self.name, classes)

    def _key(self) -> Hashable:
        return self.name, self.classes

    def __repr__(self) -> str:
        return self.name
