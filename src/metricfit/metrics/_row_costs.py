"""A table of costs for each row: ``costs[row, class, action]``. A labelled ``CostMatrix`` names the last two axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from metricfit._checks import Array, Floats, check_finite, listing
from metricfit.metrics._base import Metric
from metricfit.metrics._cost_matrix import CostMatrix
from metricfit.metrics._costs import Abstain
from metricfit.metrics._labels import factorize, locate


def check_costs(costs: Any, n_samples: int) -> Floats:
    array = check_finite(costs, "costs")
    if array.ndim != 3 or len(array) != n_samples or not 2 <= array.shape[1] <= array.shape[2]:
        raise ValueError(
            f"costs has shape {array.shape}; pass ({n_samples}, n_classes, n_actions): for each row, a table with "
            "true classes down and actions across. For one table, use metric=CostMatrix(table)."
        )
    return array


def mean_costs(metric: Metric, costs: Floats, weights: Floats | None, classes: Sequence[Any]) -> CostMatrix:
    """Return the mean table, with the labels that the metric gives to classes and extra actions."""
    if not metric.is_cost:
        raise ValueError(f"costs take the place of the metric, so they cannot go with {str(metric)!r}; leave one out.")
    labels = list(classes)
    if isinstance(metric, CostMatrix):
        if costs.shape[1:] != metric.costs.shape:
            raise ValueError(f"costs has shape {costs.shape}, but the metric's table has shape {metric.costs.shape}.")
        labels = metric.labelled(classes).actions()
        if metric.columns or metric.own_actions:
            return metric.labelled(classes).averaged(np.average(costs, axis=0, weights=weights))
    elif costs.shape[1] != len(classes):
        raise ValueError(
            f"costs has {costs.shape[1]} classes, but y has {len(classes)}: {listing(classes)}. "
            "To name classes that y lacks, pass a CostMatrix with labels as the metric."
        )
    elif isinstance(metric, Abstain) and costs.shape[2] == len(classes) + 1:
        labels.append(metric.label)
    return CostMatrix(np.average(costs, axis=0, weights=weights), labels)


def arranged(metric: Metric, costs: Floats, classes: Sequence[Any], actions: Sequence[Any]) -> Floats:
    """Return the costs of the given classes and actions, in their order."""
    rows, columns = list(classes), list(actions)
    if isinstance(metric, CostMatrix):
        columns = metric.actions()
        rows = columns[: len(metric.costs)]
    if costs.shape[1:] != (len(rows), len(columns)):
        raise ValueError(
            f"costs has shape {costs.shape}, but this model has the classes {listing(rows)} and the actions "
            f"{listing(columns)}; pass ({len(costs)}, {len(rows)}, {len(columns)})."
        )
    return costs[:, locate(classes, rows, "costs")[:, None], locate(actions, columns, "costs")]


def paid(metric: Metric, costs: Floats, classes: Array, actions: Array, truth: Array, predicted: Array) -> Floats:
    """Return what each row's action costs, for a model of the given classes and actions."""
    known = metric.default_classes(0) if isinstance(metric, CostMatrix) else classes.tolist()
    (rows, true_labels), (columns, labels) = factorize(truth), factorize(predicted)
    table = arranged(metric, costs, known, actions.tolist())
    rows, columns = locate(true_labels, known, "costs")[rows], locate(labels, actions.tolist(), "costs")[columns]
    return table[np.arange(len(truth)), rows, columns]


def pooled_costs(earlier: Metric, earlier_total: float, later: Metric, later_total: float) -> Metric:
    """Return the mean table of two sets of rows, given the mean table and the total weight of each."""
    if not (isinstance(earlier, CostMatrix) and isinstance(later, CostMatrix)):
        return later
    return later.averaged(np.average([earlier.costs, later.costs], 0, [earlier_total, later_total]))
