"""The results that every job shows: those of a fit on held-out rows, and those of ``evaluate``."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from metricfit._caller import note
from metricfit.report._goal import Answers
from metricfit.report._judges import BaseJudge
from metricfit.report._results import TextTable, by_group, results_table
from metricfit.report._validation import Contender, Dataset, Validation, validate
from metricfit.tasks._monotone import monotone_of
from metricfit.tasks._task import CommandOptions, Evaluated

_MIN_TESTED = 10
# With more rows, one split gives a narrow enough interval, for a fifth of the work.
_ROWS_FOR_FOLDS = 20_000
_ROWS_FOR_FOLDS_OF_SLOW_MODELS = 5_000


def held_out_results(
    contenders: Mapping[str, Contender],
    rows: Dataset,
    judge: BaseJudge,
    options: CommandOptions,
    unused: Sequence[str] = (),
    sensitive: pd.DataFrame | None = None,
    model: Any = None,
) -> tuple[list[TextTable], str | None]:
    """Return the tables of a fit, and the page of ``--report``. There are none if no rows can be held out."""
    if (validation := _validate(contenders, rows, judge, options)) is None:
        return [], None
    groups = {} if sensitive is None else {name: cells.to_numpy()[validation.rows] for name, cells in sensitive.items()}
    tables = [validation.table(), *(by_group(validation.judge, validation.answers, *group) for group in groups.items())]
    if not options.report:
        return tables, None
    from metricfit.report._pages import model_page  # matplotlib is slow to import

    source = "standard input" if options.data == "-" else os.path.basename(options.data)
    told = model, monotone_of(options.monotone), options.time, sensitive
    return tables, model_page(validation, rows, source, options.model or "linear", unused, tables[1:], *told)


def _validate(
    contenders: Mapping[str, Contender], rows: Dataset, judge: BaseJudge, options: CommandOptions
) -> Validation | None:
    """Cross-validate on ``--folds``, or on as many as are affordable. Say so if too few rows can be held out."""
    cases, is_linear = rows.cases, options.model in (None, "linear", "matching")
    affordable = 5 if len(cases) <= (_ROWS_FOR_FOLDS if is_linear else _ROWS_FOR_FOLDS_OF_SLOW_MODELS) else 1
    folds = cases.folds(options.folds or affordable, judge.seed)
    if (groups := cases.sensitive) is not None:
        known = [(train, test[np.isin(groups[test], groups[train])]) for train, test in folds]
        if n_unknown := sum(len(test) for _, test in folds) - sum(len(test) for _, test in known):
            note(f"{n_unknown} row(s) are not judged, since their fold trains on no row of their --sensitive group.")
        folds = [(train, test) for train, test in known if cases.counted[test].any()]
    tested = np.concatenate([np.empty(0, np.intp), *(test for _, test in folds)])
    if len(tested) < _MIN_TESTED or len(np.unique(cases.y[tested])) < 2:
        what = judge.unit if cases.are_exchangeable else "separate groups or times"
        note(f"There are too few {what} to hold some out, so no score is shown.")
        return None
    with warnings.catch_warnings(action="ignore"):  # the fit on all rows has given those that concern the saved model
        return validate(
            contenders, rows, judge, folds, explains=bool(options.report), forgiving=True, verbose=options.verbose
        )


def evaluation(
    judge: BaseJudge, answers: Answers, name: str, baseline: tuple[str, Any, Answers] | None = None
) -> Evaluated:
    """Return the result of a saved model, as every job's JSON starts and as a table.

    Money is set against the ``baseline``: its key in the JSON, the action that it always takes, and its answers.
    """
    goal, result, size = judge.goal, judge.result(answers), float(judge.cases.counted.sum())
    record = {"metric": goal.name, "value": result.value, "greater_is_better": goal.sign > 0}
    record |= {"n_samples": len(judge.cases), "interval": result.interval, "constraints": result.constraints}
    results = {name: result}
    if baseline is not None:
        key, action, constant = baseline
        results[f"{judge.baseline} (always {action!r})"] = idle = judge.result(constant)
        if goal.is_money:
            record |= {"total": result.value * size, key: {"action": action, "total": idle.value * size}}
            record["lead"] = judge.lead(result, idle)[0] * size
    return Evaluated(record, [results_table(f"{len(judge.cases)} {judge.unit}", judge, results)])
