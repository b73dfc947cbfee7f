"""``predict`` and ``evaluate`` for a classifier of a table's rows."""

from typing import Any

import click
import pandas as pd
from sklearn.pipeline import Pipeline

from metricfit._checks import Floats
from metricfit.cli._columns import (
    check_seen,
    labelled_rows,
    naming_file,
    note_unseen,
    read_for,
    read_labelled,
    refuse_missing,
)
from metricfit.cli._messages import print_evaluation, print_table
from metricfit.cli._output import check_output, write_table
from metricfit.estimators.classifier._priced import row_costs
from metricfit.metrics import ConfusionMetric
from metricfit.metrics._ranking import RankingMetric
from metricfit.report._holdout import (
    MAX_SHOWN_CLASSES,
    Result,
    confusion,
    confusion_table,
    judge,
    metric_name,
    results_table,
)
from metricfit.tables._encoder import TableEncoder


def _parts(saved: Any) -> tuple[TableEncoder, Any]:
    """Return the encoder and the classifier. A model saved from Python takes complete columns of numbers."""
    if isinstance(saved, Pipeline):
        return saved[0], saved[1]
    if hasattr(saved, "estimators_"):
        raise ValueError("This model has several outputs, which the command line does not take; use it from Python.")
    return TableEncoder.of_numbers(getattr(saved, "feature_names_in_", ())), saved


def _inputs(saved: Any, table: pd.DataFrame, target: str | None = None) -> tuple[Any, Floats | None]:
    """Return the features, and each row's costs if the model has such."""
    if isinstance(saved, Pipeline):
        note_unseen(saved[0], table)
        return saved[0].transform(table), row_costs(saved, table)
    names = list(getattr(saved, "feature_names_in_", table.columns.drop(target, errors="ignore")))
    if len(names) != saved.n_features_in_:
        raise ValueError(
            f"The model was fitted on {saved.n_features_in_} unnamed columns, but the table has {len(names)}; "
            "keep only the features, in the order of training."
        )
    X = pd.DataFrame(TableEncoder.of_numbers(names).transform(table), table.index, names)
    refuse_missing(X)
    return X if hasattr(saved, "feature_names_in_") else X.to_numpy(), None


def run_predict(saved: Any, model: str, data: str, output: str = "-", **reading: Any) -> None:
    check_output(output, model, data)
    encoder, classifier = _parts(saved)
    table = read_for(encoder, data, [], reading)
    with naming_file(data):
        inputs = _inputs(saved, table)
    write_table(pd.DataFrame({"prediction": classifier.predict(*inputs)}), output)


def run_evaluate(
    saved: Any, model: str, data: str, target: str | None = None, as_json: bool = False, **reading: Any
) -> None:
    encoder, classifier = _parts(saved)
    metric, classes = classifier._metric, classifier.classes_.tolist()
    table, target = read_labelled(encoder, data, target, [], reading)
    table, y = labelled_rows(table, target, classes)
    with naming_file(data):
        check_seen(table, target, y, classes, refuse=isinstance(metric, ConfusionMetric | RankingMetric))
        X, costs = _inputs(saved, table, target)
    predicted = classifier.predict(X, costs)
    ranked = isinstance(metric, RankingMetric)
    result = Result(classifier.score(X, y), []) if ranked else judge(metric, y, predicted, costs)

    truths, actions, counts = confusion(y, predicted, classes, classifier._rule.actions.tolist())
    if as_json:
        print_evaluation(
            metric_name(metric),
            result.value,
            metric.greater_is_better,
            len(y),
            pos_label=getattr(metric, "pos_label", None),
            constraints=result.constraints,
            confusion={"truth": truths, "predicted": actions, "counts": counts.tolist()},
        )
        return
    print_table(*results_table(f"{len(y)} rows", metric, {model: result}))
    if len(actions) <= MAX_SHOWN_CLASSES:
        click.echo()
        print_table(*confusion_table(truths, actions, counts))
