"""Steps that several commands take."""

import gzip
import os
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Array, listing, suggestion
from metricfit.cli._messages import note, print_table
from metricfit.estimators.tables._cells import as_target, match_name
from metricfit.files._atomic import replacing
from metricfit.metrics import Metric
from metricfit.metrics._labels import label_array
from metricfit.report._holdout import Result, metric_name


def find_column(table: pd.DataFrame, name: str, path: str, role: str) -> str:
    found = match_name(name, table.columns)
    if found is None:
        hint = suggestion(name, table.columns)
        raise ValueError(f"{path} has no column {name!r} ({role}); it has {listing(table.columns, 12)}.{hint}")
    return found


def labelled_rows(table: pd.DataFrame, target: str, known: Iterable[Any] | None = None) -> tuple[pd.DataFrame, Array]:
    """Return the rows that have a label, and their labels."""
    labels = as_target(table[target], known)
    missing = pd.isna(labels)
    if missing.all():
        raise ValueError(f"The target column {target!r} is empty; name the column of labels with --target.")
    if missing.any():
        first = table.index[np.argmax(missing)]
        note(f"Left out {missing.sum()} row(s) with no value for {target!r}, the first on line {first}.")
    return table[~missing], label_array(labels[~missing])


def check_output(output: str, *inputs: str | None) -> None:
    """Refuse, before any work is done, an output that cannot be written or would destroy an input."""
    if not os.path.isdir(os.path.dirname(output) or "."):
        raise ValueError(f"Cannot write {output}: the folder {os.path.dirname(output)} does not exist.")
    for path in inputs:
        if path not in (None, "-") and os.path.isfile(output) and os.path.samefile(output, str(path)):
            raise ValueError(f"-o {output} would overwrite an input file; choose another name.")


def write_output(content: bytes, output: str, what: str) -> None:
    """Write to a file, gzipped if its name says so, or to standard output for "-"."""
    if output == "-":
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
        return
    with replacing(output) as stream:
        stream.write(gzip.compress(content) if output.endswith(".gz") else content)
    note(f"Wrote {what} to {output}.")


def _defused(cell: Any) -> Any:
    """Return text that a spreadsheet would run as a formula with an apostrophe in front, which keeps it text."""
    risky = (
        isinstance(cell, str) and re.match(r"\s*[-+=@]\s*\S|[\t\r]", cell) and not re.fullmatch(r"[-+]?[\d.]+", cell)
    )
    return f"'{cell}" if risky else cell


def write_table(table: pd.DataFrame, output: str) -> None:
    given, table = table, table.rename(columns=_defused)
    for name in (name for name, cells in table.items() if cells.dtype.kind not in "biuf"):
        table[name] = table[name].map(_defused)
    if (table.astype(str).to_numpy() != given.astype(str).to_numpy())[given.notna().to_numpy()].any():
        note("Text that starts with =, +, - or @ was written after an apostrophe, so that no spreadsheet runs it.")
    write_output(table.to_csv(index=False, lineterminator="\n").encode(), output, f"{len(table)} predictions")


def print_results(title: str, metric: Metric, results: Mapping[str, Result]) -> None:
    heading = metric_name(metric) + ("" if metric.greater_is_better else " (lower is better)")
    constraints = [report["constraint"] for report in next(iter(results.values())).constraints]
    rows = [
        [
            name,
            f"{result.value:.4f}",
            *(f"{c['value']:.4f} {'met' if c['met'] else 'missed'}" for c in result.constraints),
        ]
        for name, result in results.items()
    ]
    print_table([title, heading, *constraints], rows)
