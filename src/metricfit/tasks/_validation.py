"""The held-out results of a fit: its folds, its table and its page."""

import os
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from metricfit._caller import note
from metricfit.model.schema._columns import CategoryColumn
from metricfit.report._judges import BaseJudge
from metricfit.report._validation import Contender, Dataset, Validation, validate
from metricfit.tasks._task import Options

_MIN_TESTED = 10
_MAX_GROUPS = 12
# With more rows, one split gives a narrow enough interval, for a fifth of the work.
_ROWS_FOR_FOLDS = 20_000
_ROWS_FOR_FOLDS_OF_SLOW_MODELS = 5_000
_KINDS = {"rbf": "Gaussian kernel", "poly": "polynomial kernel", "boosted": "boosted tree", "auto": "blended"}


def validate_fit(
    contenders: Mapping[str, Contender], rows: Dataset, judge: BaseJudge, options: Options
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


def fit_page(
    options: Options,
    rows: Dataset,
    validation: Validation,
    unused: Sequence[str],
    sensitive: pd.DataFrame | None = None,
) -> str | None:
    """Return the page of ``--report``, if it is asked for. Without ``sensitive``, short categories are the groups."""
    if not options.report or rows.encoder is None:
        return None
    from metricfit.report._pages import Subject, model_page  # matplotlib is slow to import

    groups = {
        column.name: texts
        for column, texts in zip(rows.encoder.columns_, rows.values, strict=True)
        if isinstance(column, CategoryColumn) and 1 < len(column.categories) <= _MAX_GROUPS
    }
    subject = Subject(
        data="standard input" if options.data == "-" else os.path.basename(options.data),
        target=str(rows.encoder.target),
        model=_KINDS.get(options.model or "", "linear"),
        y=rows.cases.y,
        n_columns=len(rows.values),
        left_out=unused,
        groups=groups if sensitive is None else {name: cells.to_numpy() for name, cells in sensitive.items()},
    )
    return model_page(subject, validation)
