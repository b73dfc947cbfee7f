"""Which problem a metric poses."""

from collections.abc import Sequence
from typing import Any

from metricfit._checks import Array
from metricfit.metrics import Metric
from metricfit.problems._base import Problem
from metricfit.problems._counts import CountsProblem
from metricfit.problems._free_count import FreeCountProblem
from metricfit.problems._options import Options

_FAMILIES: dict[type, type[Problem]] = {}


def register(metric_class: type, problem_class: type[Problem]) -> None:
    """Make the metrics of a class, and of its subclasses, train in every front end."""
    _FAMILIES[metric_class] = problem_class


def family(metric: Metric) -> type[Problem]:
    """Return the class of a metric's problem. A metric of several outputs has none of its own, and gets the base."""
    return next((_FAMILIES[cls] for cls in type(metric).__mro__ if cls in _FAMILIES), Problem)


def bind(metric: Metric, classes: Array | Sequence[Any], options: Options, weighted: bool = False) -> Problem:
    """Return the problem of training on a metric for these classes, once the options are found to suit it."""
    metric = metric.for_classes(len(classes)).on_classes(list(classes))
    if family(metric) is Problem:
        raise ValueError(
            f"The metric {str(metric)!r} does not judge single rows; for spans, use SequenceTagger or ChainLoss."
        )
    options.checked(metric, len(classes), weighted)
    if options.game == "free_count":
        return FreeCountProblem(metric.as_confusion(), classes, options)
    if len(classes) == 2 and not (options.score_per_class or metric.is_cost) and (binary := metric.as_confusion()):
        return CountsProblem(binary, classes, options)
    return family(metric)(metric, classes, options)
