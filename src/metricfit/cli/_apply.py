"""``metricfit predict`` and ``metricfit evaluate``."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from metricfit._checks import Floats
from metricfit.cli._columns import naming_file, note_unseen
from metricfit.cli._messages import note, print_json, print_table
from metricfit.cli._shared import check_output, find_column, labelled_rows, print_results, write_table
from metricfit.estimators.tables._encoder import TableEncoder
from metricfit.estimators.tables._priced import row_costs
from metricfit.files._tables import ReadOptions, read_table
from metricfit.metrics._ranking import RankingMetric
from metricfit.report._holdout import Result, confusion, judge, metric_name

_MAX_SHOWN_CLASSES = 20


class _SavedModel:
    """A model file and a table to apply it to. A model saved from Python takes complete columns of numbers."""

    def __init__(self, model: Any, data: str, options: ReadOptions, target: str | None = None) -> None:
        self.data, self.model = data, model
        self.encoder: Any = model[0] if isinstance(model, Pipeline) else None
        self.classifier = model if self.encoder is None else model[1]
        if hasattr(self.classifier, "estimators_"):
            raise ValueError(
                "This model has several outputs, which the command line does not take; use it from Python."
            )
        names = list(getattr(self.classifier, "feature_names_in_", ()))
        self.target = target
        if self.encoder is not None:
            names, self.target = [column.name for column in self.encoder.columns_], target or self.encoder.target
            options = replace(options, missing=(*options.missing, *self.encoder.missing))
        self.table = read_table(data, options, names, note)
        self.names = names

    def features(self, table: pd.DataFrame) -> tuple[Any, Floats | None]:
        """Return the features, and each row's costs if the model has such."""
        with naming_file(self.data):
            if self.encoder is None:
                return self._numbers(table), None
            note_unseen(self.encoder, table)
            return self.encoder.transform(table), row_costs(self.model, table)

    def _numbers(self, table: pd.DataFrame) -> Any:
        names = self.names or [name for name in table if name != self.target]
        if len(names) != self.classifier.n_features_in_:
            raise ValueError(
                f"The model was fitted on {self.classifier.n_features_in_} unnamed columns, but the table has "
                f"{len(names)}; keep only the features, in the order of training."
            )
        X = TableEncoder.of_numbers(names).transform(table)
        if np.isnan(X).any():
            row, column = np.argwhere(np.isnan(X))[0]
            raise ValueError(
                f"Line {table.index[row]} has no value for {names[column]!r}, and this model fills none in."
            )
        return pd.DataFrame(X, columns=names) if self.names else X


def run_predict(saved: Any, model: str, data: str, output: str = "-", **reading: Any) -> None:
    check_output(output, model, data)
    job = _SavedModel(saved, data, ReadOptions(**reading))
    write_table(pd.DataFrame({"prediction": job.classifier.predict(*job.features(job.table))}), output)


def run_evaluate(
    saved: Any, model: str, data: str, target: str | None = None, as_json: bool = False, **reading: Any
) -> None:
    job = _SavedModel(saved, data, ReadOptions(**reading), target)
    if job.target is None:
        raise ValueError(f"{model} was saved from Python and does not know its target column; name it with --target.")
    job.target = find_column(job.table, job.target, data, "the true labels; --target names another")
    metric, classes = job.classifier._metric, job.classifier.classes_.tolist()
    table, y = labelled_rows(job.table, job.target, classes)
    X, costs = job.features(table)
    predicted = job.classifier.predict(X, costs)
    ranked = isinstance(metric, RankingMetric)
    result = Result(job.classifier.score(X, y), []) if ranked else judge(metric, y, predicted, costs)

    truths, actions, counts = confusion(y, predicted, classes, job.classifier._rule.actions.tolist())
    if as_json:
        record = {
            "metric": metric_name(metric),
            "value": result.value,
            "greater_is_better": metric.greater_is_better,
            "n_samples": len(y),
            "pos_label": getattr(metric, "pos_label", None),
            "constraints": result.constraints,
            "confusion": {"truth": truths, "predicted": actions, "counts": counts.tolist()},
        }
        print_json(record)
        return
    print_results(f"{len(y)} rows", metric, {model: result})
    if len(actions) <= _MAX_SHOWN_CLASSES:
        sys.stdout.write("\n")
        rows = [[str(truth), *map(str, row)] for truth, row in zip(truths, counts, strict=True)]
        print_table(["truth \\ predicted", *map(str, actions)], rows)
