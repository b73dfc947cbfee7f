"""The results that every job shows: those of a fit on held-out rows, and those of ``evaluate``."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from metricfit._caller import note
from metricfit._checks import Array, Ints, plain
from metricfit.report._goal import Answers
from metricfit.report._judges import BaseJudge
from metricfit.report._own_folds import Rechosen
from metricfit.report._results import TextTable, by_group, results_table
from metricfit.report._validation import OURS, Contender, Dataset, Validation, validate
from metricfit.tasks._monotone import monotone_of
from metricfit.tasks._task import CommandOptions, Evaluated

_MIN_TESTED = 10
# With more rows, one split gives a narrow enough interval, for a fifth of the work.
_ROWS_FOR_FOLDS = 20_000
_ROWS_FOR_FOLDS_OF_SLOW_MODELS = 5_000


def note_blending(options: CommandOptions) -> None:
    remedy = "; --time-limit SECONDS bounds that, and --model linear is quicker" * (options.time_limit is None)
    note(f"Training and blending several models{remedy}.")


def results_of(
    validation: Validation | None,
    rows: Dataset,
    options: CommandOptions,
    unused: Sequence[str] = (),
    sensitive: pd.DataFrame | None = None,
    model: Any = None,
    more: Sequence[TextTable] = (),
) -> tuple[list[TextTable], str | None]:
    """Return the tables of a fit, and the page of ``--report``. There are none if no rows could be held out."""
    if validation is None:
        return [], None
    groups = {} if sensitive is None else {name: cells.to_numpy()[validation.rows] for name, cells in sensitive.items()}
    tables = [validation.table(), *(by_group(validation.judge, validation.answers, *group) for group in groups.items())]
    tables += more
    if not options.report:
        return tables, None
    from metricfit.report._pages import model_page  # matplotlib is slow to import

    source = "standard input" if options.data == "-" else os.path.basename(options.data)
    told = model, monotone_of(options.monotone), options.time, sensitive
    return tables, model_page(validation, rows, source, options.model or "linear", unused, tables[1:], *told)


def cross_validate(
    contenders: Mapping[str, Contender],
    rows: Dataset,
    judge: BaseJudge,
    options: CommandOptions,
    own: Rechosen | None = None,
    judged: Array | None = None,
) -> Validation | None:
    """Validate on a blend's ``own`` folds, on ``--folds``, or on as many as are affordable.

    ``judged`` marks the rows that can be.
    """
    cases, is_linear = rows.cases, options.model in (None, "linear", "matching")
    affordable = 5 if len(cases) <= (_ROWS_FOR_FOLDS if is_linear else _ROWS_FOR_FOLDS_OF_SLOW_MODELS) else 1
    folds = own.folds if own else cases.folds(options.folds or affordable, judge.seed)
    if judged is not None:
        folds = [(train, test[judged[test]]) for train, test in folds if judged[test].any()]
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
    told: dict[str, Any] = {"explains": bool(options.report) and not own, "forgiving": True, "verbose": options.verbose}
    with warnings.catch_warnings(action="ignore"):  # the fit on all rows has given those that concern the saved model
        validation = validate({**contenders, OURS: own.contender} if own else contenders, rows, judge, folds, **told)
    return replace(validation, measured=own.importances) if own and validation else validation


def same_answer(validation: Validation | None, predict: Callable[[Ints], Array], n_rows: int) -> Any:
    """Return the answer that every held-out row gets, or every row of training, and otherwise None."""
    if validation is not None and len(pd.unique(actions := validation.answers.actions)) == 1:
        return plain(actions[0])
    for step in dict.fromkeys([max(1, n_rows // 500), 1]):  # a few rows show most models to differ
        if len(pd.unique(actions := predict(np.arange(0, n_rows, step)))) > 1:
            return None
    return plain(actions[0])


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
