"""What ``fit`` and ``compare`` make of a table and the options that say how it is judged."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metricfit._caller import note
from metricfit._checks import Array, Floats, listing, plain
from metricfit.metrics import Metric, get
from metricfit.tables._cells import as_target
from metricfit.tables._cost_columns import CostColumns
from metricfit.tables._costs import read_costs
from metricfit.tables._encoder import TableEncoder
from metricfit.tables._read import read_table
from metricfit.tasks._columns import (
    describe_columns,
    dropped_columns,
    find_column,
    labelled_rows,
    naming_file,
    new_encoder,
    positive_class,
)
from metricfit.tasks._task import Options


@dataclass(frozen=True)
class Labelled:
    """The labelled rows, an encoder fitted on their features, and how predictions are judged."""

    table: pd.DataFrame
    y: Array
    encoder: TableEncoder
    metric: Metric
    pos_label: Any
    priced: CostColumns | None

    @property
    def costs(self) -> Floats | None:
        return None if self.priced is None else self.priced.of(self.table)


def read_for_fit(options: Options) -> Labelled:
    data, costs, levels, positive = options.data, options.costs, options.levels, options.positive
    judged, priced = get("accuracy" if options.metric is None else options.metric), None
    table = read_table(data, options.reading, [str(options.target)], note=note)
    target = find_column(table, str(options.target), data, "--target")
    dropped = dropped_columns(table, options.drop, data, target)
    table, y = labelled_rows(table, target)
    classes, counts = np.unique(y, return_counts=True)
    _check_classes(classes, len(y), target, judged)
    if costs is not None:
        judged, priced = read_costs(costs, classes.tolist(), options.reading.decimal, table.drop(columns=target))
    if levels is not None:
        judged = _with_levels(judged, levels, classes)
    binary = positive is not None or judged.is_binary
    pos_label = positive_class(classes, counts, positive) if binary else None
    encoder = new_encoder(table, target, options)
    with naming_file(data):
        describe_columns(encoder.fit(table.drop(columns=dropped)), len(y))
    return Labelled(table, y, encoder, judged, pos_label, priced)


def _with_levels(metric: Metric, levels: str, classes: Array) -> Metric:
    if not metric.is_ordered:
        raise ValueError("--levels orders the classes for --metric absolute, squared or qwk; pass one of those.")
    return metric.with_levels(as_target(pd.Series(levels.split(",")), classes.tolist()).tolist())


def _check_classes(classes: Array, n_samples: int, target: str, metric: Metric) -> None:
    if len(classes) < 2:
        raise ValueError(f"The target {target!r} holds one class only, {plain(classes[0])!r}; it needs two or more.")
    if len(classes) > max(20, n_samples // 2):
        raise ValueError(
            f"The target {target!r} has {len(classes)} different values in {n_samples} rows ({listing(classes, 3)}); "
            "name a column of classes with --target, or group its values into levels."
        )
    if metric.is_binary and len(classes) > 2:
        raise ValueError(
            f"The metric {str(metric)!r} needs two classes, but {target!r} has {len(classes)}: {listing(classes)}. "
            "Merge classes in the file, or use --metric accuracy, macro_f1 or --costs."
        )
