"""Judging predictions, and laying out the results as tables of text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from metricfit._checks import Array, Floats
from metricfit.metrics import CostMatrix, Metric
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._labels import label_array, locate
from metricfit.metrics._row_costs import paid

# A larger confusion matrix is not shown.
MAX_SHOWN_CLASSES = 20


class Table(NamedTuple):
    """Text in columns, for a terminal or a page."""

    headings: list[str]
    rows: list[list[str]]
    footnote: str = ""


@dataclass(frozen=True)
class Result:
    """How one set of predictions fares."""

    value: float
    constraints: list[ConstraintReport]


def judge(metric: Metric, y: Array, predicted: Array, costs: Floats | None = None) -> Result:
    if costs is not None and isinstance(metric, CostMatrix):
        actions = label_array(metric.actions())
        return Result(float(paid(metric, costs, actions, actions, y, predicted).mean()), [])
    return Result(metric(y, predicted), metric.check_constraints(y, predicted))


def metric_name(metric: Metric) -> str:
    return "mean cost" if isinstance(metric, CostMatrix) else str(metric)


def metric_heading(metric: Metric) -> str:
    return metric_name(metric) + ("" if metric.greater_is_better else " (lower is better)")


def constraint_cells(reports: Sequence[ConstraintReport]) -> list[str]:
    return [f"{report['value']:.4f} {'met' if report['met'] else 'missed'}" for report in reports]


def results_table(title: str, metric: Metric, results: Mapping[str, Result]) -> Table:
    constraints = [report["constraint"] for report in next(iter(results.values())).constraints]
    rows = [[name, f"{found.value:.4f}", *constraint_cells(found.constraints)] for name, found in results.items()]
    return Table([title, metric_heading(metric), *constraints], rows)


def confusion(
    y: Array, predicted: Array, classes: list[Any], more: Sequence[Any] = ()
) -> tuple[list[Any], list[Any], Array]:
    """Return the true labels, the actions and their counts. The classes come first, then ``more`` actions."""
    truths, actions = (
        list(dict.fromkeys([*classes, *y.tolist()])),
        list(dict.fromkeys([*classes, *more, *predicted.tolist()])),
    )
    counts = np.zeros((len(truths), len(actions)), dtype=int)
    np.add.at(counts, (locate(y.tolist(), truths, "labels"), locate(predicted.tolist(), actions, "actions")), 1)
    return truths, actions, counts


def confusion_table(truths: list[Any], actions: list[Any], counts: Array) -> Table:
    rows = [[str(truth), *map(str, row)] for truth, row in zip(truths, counts, strict=True)]
    return Table(["truth \\ predicted", *map(str, actions)], rows)
