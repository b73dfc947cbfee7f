"""From a name, or a record of a model file, to a metric."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from metricfit.metrics._base import Metric
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._labels import declared
from metricfit.storage._codec import READERS

MetricLike = str | Metric | Callable[..., Any] | list[Any] | tuple[Any, ...] | Mapping[str, Any]
MetricClass = TypeVar("MetricClass", bound=type[Metric])

_CLASSES: list[type[Metric]] = [ConfusionMetric]


def register(cls: MetricClass) -> MetricClass:
    """Let ``get`` and ``load`` find the metrics of a class, through its ``parse`` and ``from_record``."""
    _CLASSES.append(cls)
    return cls


def get(spec: MetricLike, *, pos_label: Any = None, labels: Iterable[Any] | None = None) -> Metric:
    """Turn a name, a formula, a function or a scikit-learn scorer into a metric.

    Parameters
    ----------
    spec : str, callable or Metric
        A metric object is returned as it is, or as a copy with ``pos_label`` set. A list or a dict of
        metrics has one for each output. A function takes ``(y_true, y_pred)``, or one object of counts.
    pos_label : label, optional
        The positive class of a confusion metric. Cost metrics have none and ignore it.
    labels : list, optional
        The classes over which an average such as ``"macro_f1"`` runs. Rows of other classes still count as its false
        alarms. For a matrix of labels, these are column numbers.

    Returns
    -------
    Metric

    Examples
    --------
    >>> get("f1", pos_label="spam")(["spam", "spam", "ham", "ham"], ["spam", "ham", "spam", "ham"])
    0.5
    >>> get("macro_recall", labels=["cat", "dog"])(["cat", "dog", "other"], ["cat", "cat", "cat"])
    0.5
    >>> get("absolute").greater_is_better
    False
    """
    metric = spec if isinstance(spec, Metric) else _parse(spec)
    if labels is not None:
        if not (labels := declared(labels, "labels")):
            raise ValueError("labels is empty; list the classes to average over, or leave it out.")
        metric = metric.among(labels)
    return metric if pos_label is None else metric.with_pos_label(pos_label)


def _parse(spec: Any) -> Metric:
    folded = spec.strip().lower() if isinstance(spec, str) else spec
    for cls in _CLASSES:
        if (metric := cls.parse(folded)) is not None:
            return metric
    return ConfusionMetric.of_text(spec) if isinstance(spec, str) else ConfusionMetric(spec)


def dump_metric(metric: MetricLike) -> Any:
    """Return a string as it is, and a record for anything else."""
    return metric if isinstance(metric, str) else get(metric)._to_record()


def restore_metric(record: Any) -> str | Metric:
    match record:
        case str() | Metric():
            return record
        case {"kind": "named", "text": str(text), "pos_label": pos_label}:
            return get(text, pos_label=pos_label)
    for cls in _CLASSES:
        if (metric := cls.from_record(record)) is not None:
            return metric
    raise ValueError("its metric is of an unknown kind")


READERS[Metric] = lambda record: get(restore_metric(record))
