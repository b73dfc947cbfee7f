"""What ``fit`` and ``compare`` make of a table and the options that say how it is judged."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from metricfit._caller import note
from metricfit._checks import Array, listing, naming, plain
from metricfit.estimators._encoder import TableEncoder
from metricfit.files._costs import read_costs
from metricfit.learning._folds import Sampling
from metricfit.metrics import Metric, get
from metricfit.metrics._row_costs import mean_costs
from metricfit.model.schema._cost_columns import row_costs
from metricfit.model.schema._labels import as_target, group_labels
from metricfit.model.schema._numbers import mostly_numbers
from metricfit.model.schema._schema import Columns
from metricfit.report._cases import Cases
from metricfit.report._goal import Goal
from metricfit.tasks._reading import find_column, fit_encoder, read_training
from metricfit.tasks._roles import read_cases, role_columns
from metricfit.tasks._target import (
    as_levels,
    group_codes,
    grouped_rows,
    labelled_rows,
    positive_class,
    sensitive_columns,
)
from metricfit.tasks._task import CommandOptions


@dataclass(frozen=True)
class Labelled:
    """An encoder fitted on the labelled rows, its ``values`` of them, and how predictions are judged."""

    encoder: TableEncoder
    values: list[Array]
    cases: Cases
    goal: Goal
    unused: list[str]
    sensitive: pd.DataFrame | None = None


def read_for_fit(options: CommandOptions) -> Labelled:
    metric = get("accuracy" if options.metric is None else options.metric)
    if options.levels is not None and not metric.is_ordered:
        raise ValueError("--levels orders the classes for --metric absolute, squared or qwk; pass one of those.")
    if metric.needs_groups and not options.sensitive:
        raise ValueError(f"The metric {str(metric)!r} compares groups; name their column with --sensitive.")
    if options.sensitive and not metric.needs_groups:
        raise ValueError(
            "With --sensitive, the metric must name gap or worst, as in 'f2 given gap(pp/all) <= 0.02'. Without a "
            "metric, --fairness says what must be equal."
        )
    cost_file = options.costs or options.gains
    table = read_training(options, [options.split_by, *options.sensitive])
    target = find_column(table, str(options.target), options.data, "--target")
    roles = role_columns(table, target, options)
    names = sensitive_columns(table, target, options)
    table, y = labelled_rows(grouped_rows(table, names) if names else table, target, options.exact_labels)
    written: tuple[tuple[Any, str], ...] = ()
    if metric.is_ordered and not re.search(r"(^|,)\s*0\d", options.levels or ""):  # --levels 02,01 orders codes
        with naming(options.data):
            y, written = as_levels(table[target], y)
    elif y.dtype.kind == "f" and (y % 1).any() and not cost_file:
        y = y.astype(str)  # 1.1 and 1.2 are codes, unless the metric measures the distance between them
    classes, counts = np.unique(y, return_counts=True)
    _check_classes(classes, len(y), target, mostly_numbers(table[target]))
    check_metric_fits(metric, classes, target)
    metric = metric.for_classes(len(classes))

    if cost_file:
        columns = [name for name in table if name != target]
        metric = read_costs(cost_file, classes.tolist(), options.reading, columns, options.gains is not None)
    with naming(options.data):
        costs = row_costs(metric, table)
    cases = read_cases(table, y, costs, roles, options.data)
    if costs is not None:
        metric = mean_costs(metric, costs, cases.weights, classes.tolist())
    if metric.is_ordered:
        metric = in_order(metric, options.levels, classes, target)
    has_positive = options.positive is not None or (len(classes) == 2 and not metric.is_ordered)
    pos_label = positive_class(classes, counts, options.positive) if has_positive else None
    goal = Goal(metric.with_pos_label(pos_label), classes, pos_label, options.gains is not None)

    sensitive = group_labels(table, names) if names else None
    if sensitive is not None:
        cases = replace(cases, sensitive=group_codes(sensitive))
    encoder = fit_encoder(table, target, options, roles)
    used = {target, *(column.name for column in encoder.columns_)}
    unused = [name for name in table if name not in used]
    encoder.conventions_ = replace(
        encoder.conventions_,
        positive=pos_label,
        written=written,
        gains=goal.gains,
    )
    values = encoder.read(table)
    return Labelled(encoder, values, with_sampling(cases, encoder.frame(values)), goal, unused, sensitive)


def with_sampling(cases: Cases, columns: Columns, is_number: bool = False) -> Cases:
    """Add the copies and the order in time that the columns show. Refuse a column that may name an entity."""
    sampling = Sampling.find(columns, cases.y, cases.groups, cases.times, is_number)
    if n_copies := len(cases) - len(sampling.originals):
        note(f"{n_copies} row(s) are copies of others. A row and its copies stay in one fold, and count once.")
    if cases.times is None and sampling.times is not None:
        note("The rows are in order of a date, so the model is validated on later rows.")
    return replace(cases, copies=sampling.copies, times=sampling.times)


def in_order(metric: Metric, levels: str | None, classes: Array, target: str) -> Metric:
    if levels is not None:
        return metric.with_levels(as_target(pd.Series(levels.split(",")), classes.tolist()).tolist())
    if metric.is_cost and classes.dtype.kind not in "if":
        raise ValueError(
            f"The metric {str(metric)!r} needs numbers, but {target!r} holds {listing(classes)}; give their order "
            "with --levels, or give a table of costs with --costs."
        )
    return metric


def _check_classes(classes: Array, n_samples: int, target: str, are_numbers: bool) -> None:
    if len(classes) < 2:
        raise ValueError(f"The target {target!r} holds one class only, {plain(classes[0])!r}; it needs two or more.")
    if len(classes) > max(20, n_samples // 2):
        raise ValueError(
            f"The target {target!r} has {len(classes)} different values in {n_samples} rows ({listing(classes, 3)}); "
            "name a column of classes with --target, or group its values into levels."
            + (" To forecast a number, say what a mistake costs with --cost." if are_numbers else "")
        )


def check_metric_fits(metric: Metric, classes: Array, target: str) -> None:
    if len(classes) > 2 and metric.for_classes(len(classes)).is_binary:
        raise ValueError(
            f"The metric {str(metric)!r} needs two classes, but {target!r} has {len(classes)}: {listing(classes)}. "
            "Merge classes in the file, or use --metric accuracy, macro_f1 or --costs; to forecast a number, --cost."
        )
