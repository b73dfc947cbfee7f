"""What the page of ``fit --report`` is told about a fit."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from metricfit._checks import Array
from metricfit.estimators._encoder import TableEncoder
from metricfit.model.schema._columns import CategoryColumn
from metricfit.report._results import Table
from metricfit.report._validation import Validation
from metricfit.tasks._labelled import Labelled
from metricfit.tasks._task import Options

if TYPE_CHECKING:
    from metricfit.report._model_page import Subject

_KINDS = {"rbf": "Gaussian kernel", "poly": "polynomial kernel", "boosted": "boosted tree", "auto": "blended"}


def fit_page(
    options: Options,
    labelled: Labelled,
    validation: Validation,
    groups: Mapping[str, Array] | None = None,
    tables: Sequence[Table] = (),
) -> str:
    """Without ``groups`` or sensitive columns, the columns of few categories stand for them."""
    from metricfit.report._model_page import MAX_GROUPS, model_page  # matplotlib is slow to import

    encoder = labelled.encoder
    if labelled.sensitive is not None:
        groups = {name: cells.to_numpy() for name, cells in labelled.sensitive.items()}
    if groups is None:
        groups = {
            column.name: texts
            for column, texts in zip(encoder.columns_, labelled.values, strict=True)
            if isinstance(column, CategoryColumn) and 1 < len(column.categories) <= MAX_GROUPS
        }
    subject = subject_of(options, encoder, labelled.cases.y, labelled.unused)
    return model_page(replace(subject, groups=groups, tables=tables), validation)


def subject_of(options: Options, encoder: TableEncoder, y: Array, unused: Sequence[str]) -> "Subject":
    from metricfit.report._model_page import Subject

    return Subject(
        data="standard input" if options.data == "-" else os.path.basename(options.data),
        target=str(encoder.target),
        model=_KINDS.get(options.model or "", options.model or "linear"),
        y=y,
        columns=[column.name for column in encoder.columns_],
        left_out=unused,
    )
