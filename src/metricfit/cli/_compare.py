"""``metricfit compare``."""

from collections.abc import Sequence
from typing import Any

import click

from metricfit.cli._messages import note, print_table, verbosity
from metricfit.cli._output import check_output
from metricfit.cli._task import read_task
from metricfit.report._comparison import compare_encoded
from metricfit.report._page import summary
from metricfit.tables._read import ReadOptions


def run_compare(
    data: str,
    target: str,
    metric: str | None = None,
    costs: str | None = None,
    positive: str | None = None,
    levels: str | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    model: str = "linear",
    folds: int = 10,
    jobs: int | None = None,
    report: str | None = None,
    seed: int = 0,
    **reading: Any,
) -> None:
    if report is not None:
        check_output(report, data, costs)
    task = read_task(data, target, metric, costs, positive, levels, drop, keep, ReadOptions(**reading))
    result = compare_encoded(
        task.encoder,
        task.table,
        task.y,
        task.metric,
        model=model,
        costs=task.costs,
        cv=folds,
        groups=None,
        pos_label=task.pos_label,
        n_jobs=jobs,
        random_state=seed,
        verbose=verbosity(),
    )
    print_table(*summary(result))
    click.echo(f"\n{result.verdict}")
    if report is not None:
        result.save_html(report)
        note(f"Wrote {report}.")
