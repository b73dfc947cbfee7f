"""A metric for each of several outputs."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from metricfit._checks import check_weights, listing
from metricfit.metrics._base import Metric
from metricfit.metrics._lookup import get, register, restore_metric
from metricfit.storage._records import Record


@register
class PerOutput(Metric):
    """The weighted mean of one metric for each column of the target. Costs and errors enter it negated.

    Parameters
    ----------
    metrics : list or dict
        The metrics in the order of the columns, or by the names of a DataFrame's columns.
    weights : list of float or dict, optional
        Equal by default.

    Examples
    --------
    >>> PerOutput(["accuracy", "absolute"], weights=[3, 1])([[1, 0], [0, 4]], [[1, 0], [0, 2]])
    0.5

    References
    ----------
    scikit-learn, `"Multiclass and multioutput algorithms" <https://scikit-learn.org/stable/modules/multiclass.html>`__
    (user guide).
    """

    __module__ = "metricfit.metrics"

    greater_is_better = True
    # The metric of the whole matrix, if the outputs are its labels.
    whole: Any = None
    # One decision has to serve all outputs, since the metric is no mean of theirs.
    is_joint = False

    def __init__(self, metrics: Sequence[Any] | Mapping[str, Any], weights: Any = None) -> None:
        if isinstance(metrics, str) or not isinstance(metrics, Sequence | Mapping) or len(metrics) < 2:
            raise ValueError(
                f"metrics is {metrics!r}; pass a list or a dict with a metric for each of two or more outputs."
            )
        self.names = tuple(metrics) if isinstance(metrics, Mapping) else None
        self.metrics = tuple(map(get, metrics.values() if isinstance(metrics, Mapping) else metrics))
        if any(isinstance(metric, PerOutput) for metric in self.metrics):
            raise ValueError("An output's metric cannot itself have several outputs; list them all in one PerOutput.")
        if isinstance(weights, Mapping):
            if set(weights) != set(self.names or ()):
                raise ValueError(f"weights names {listing(weights)}; name the same outputs as the metrics do.")
            weights = [weights[name] for name in self.names or ()]
        self.weights = tuple(check_weights(1.0 if weights is None else weights, len(self.metrics), "weights").tolist())
        if not all(self.weights):
            raise ValueError("An output has the weight 0; leave it out, or give it a weight above 0.")

    @classmethod
    def parse(cls, spec: Any) -> Metric | None:
        return cls(spec) if isinstance(spec, list | tuple | Mapping) else None

    @classmethod
    def _of(cls, metrics: Sequence[Any], names: Sequence[str] | None, weights: Any) -> "PerOutput":
        return cls(metrics if names is None else dict(zip(names, metrics, strict=True)), weights)

    def with_metrics(self, metrics: Sequence[Metric]) -> "PerOutput":
        return self._of(metrics, self.names, self.weights)

    def _to_record(self) -> Record:
        return {
            "kind": "outputs",
            "metrics": self.metrics,
            "names": self.names,
            "weights": self.weights,
        }

    @classmethod
    def from_record(cls, record: Record) -> Metric | None:
        match record:
            case {"kind": "outputs", "metrics": metrics, "names": names, "weights": weights}:
                return cls._of(list(map(restore_metric, metrics)), names, weights)
        return None

    def with_pos_label(self, pos_label: Any) -> "PerOutput":
        return self.with_metrics([metric.with_pos_label(pos_label) for metric in self.metrics])

    @property
    def objective(self) -> Metric:
        return self.with_metrics([metric.objective for metric in self.metrics])

    @property
    def is_symmetric(self) -> bool:
        return all(metric.is_symmetric for metric in self.metrics)

    def per_output(self, y: Any = None) -> "PerOutput":
        return self

    def split(self, values: Any, name: str) -> list[Any]:
        if isinstance(values, pd.DataFrame) and self.names is not None:
            if absent := [column for column in self.names if column not in values]:
                raise ValueError(f"{name} lacks the column(s) {listing(absent)}; it has {listing(values.columns)}.")
            return [values[column] for column in self.names]
        table = pd.DataFrame(values.toarray() if sparse.issparse(values) else values).infer_objects()
        if table.shape[1] != len(self.metrics):
            raise ValueError(
                f"{name} has {table.shape[1]} column(s); pass one for each of the {len(self.metrics)} metrics."
            )
        return [column for _, column in table.items()]

    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the weighted mean of the columns' metrics.

        Parameters
        ----------
        y_true, y_pred : array-like or DataFrame of shape (n_samples, n_outputs)
            The true and the predicted labels.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many rows.

        Returns
        -------
        float
        """
        pairs = zip(self.metrics, self.split(y_true, "y_true"), self.split(y_pred, "y_pred"), strict=True)
        values = [m.sign * m(truth, predicted, sample_weight) for m, truth, predicted in pairs]
        return float(np.average(values, weights=self.weights))

    def _key(self) -> Hashable:
        return self.names, self.metrics, self.weights

    def __repr__(self) -> str:
        texts = [str(metric) for metric in self.metrics]
        shown = texts if self.names is None else dict(zip(self.names, texts, strict=True))
        return f"PerOutput({shown}{f', weights={list(self.weights)}' if set(self.weights) != {1} else ''})"


@register
class LabelMatrix(PerOutput):
    """A metric of a whole matrix of 0 and 1, with the metric that each label's own model trains on."""

    def __init__(self, whole: Metric, metrics: Sequence[Any]) -> None:
        super().__init__(metrics)
        self.whole = whole
        self.greater_is_better = whole.greater_is_better
        self.is_joint = self.metrics[0].is_cost

    @classmethod
    def parse(cls, spec: Any) -> Metric | None:
        return None

    def _to_record(self) -> Record:
        return {"kind": "labels", "whole": self.whole, "metrics": self.metrics}

    @classmethod
    def from_record(cls, record: Record) -> Metric | None:
        match record:
            case {"kind": "labels", "whole": whole, "metrics": metrics}:
                return cls(get(restore_metric(whole)), list(map(restore_metric, metrics)))
        return None

    def with_pos_label(self, pos_label: Any) -> "LabelMatrix":
        return self

    @property
    def objective(self) -> Metric:
        return LabelMatrix(self.whole.objective, self.metrics)

    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        return self.whole(y_true, y_pred, sample_weight)

    def _key(self) -> Hashable:
        return self.whole, self.metrics

    def __repr__(self) -> str:
        return str(self.whole)
