"""``fit``, ``predict``, ``evaluate`` and ``compare`` for a classifier of a table's rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from metricfit._caller import note
from metricfit._checks import Floats
from metricfit.estimators.classifier._classifier import MetricClassifier
from metricfit.estimators.classifier._priced import PricedPipeline, row_costs
from metricfit.estimators.classifier._search import MetricClassifierCV
from metricfit.report._comparison import Comparison, compare_encoded
from metricfit.report._holdout import held_out_results, held_out_rows
from metricfit.report._models import is_small, new_model
from metricfit.report._results import (
    MAX_SHOWN_CLASSES,
    Result,
    confusion,
    confusion_table,
    judge,
    metric_name,
    results_table,
)
from metricfit.tables._encoder import TableEncoder
from metricfit.tasks._columns import (
    check_seen,
    labelled_rows,
    naming_file,
    note_unseen,
    read_for,
    read_labelled,
    refuse_missing,
)
from metricfit.tasks._labelled import read_for_fit
from metricfit.tasks._task import CHOOSING, READING, Evaluation, Fitted, Options, evaluation_record, note_none_held_out

SAVED = (BaseEstimator,)  # whatever no other job applies
_JUDGING = READING | CHOOSING | {"metric", "costs", "levels", "model", "seed"}
TAKES = {
    "fit": _JUDGING | {"C", "smoothing", "gamma", "search", "confidence"},
    "compare": _JUDGING | {"folds", "jobs", "report"},
    "predict": READING,
    "evaluate": READING | {"target"},
}
NEEDS = ("target",)

_MIN_HELD_OUT = 5


def fit(options: Options) -> Fitted:
    model, search, confidence, seed = options.model or "linear", options.search, options.confidence, options.seed or 0
    if options.gamma is not None and model == "linear":
        raise ValueError("--gamma is for a kernel; pass --model rbf or --model poly with it.")
    if model == "boosted" and options.given("C", "gamma", "search"):
        raise ValueError("-C, --gamma and --search do not apply to --model boosted; leave them out.")
    chosen = options.given("C", "smoothing", "gamma")
    MetricClassifier(confidence=confidence, **chosen)._check_parameters()

    task = read_for_fit(options)
    features, y = task.encoder.transform(task.table), task.y
    if search is None:
        search = is_small(features.shape, np.unique(y, return_counts=True)[1], model)
    classifier = new_model(model, search, **{name: [value] for name, value in chosen.items()})
    classifier.set_params(metric=task.metric, pos_label=task.pos_label, confidence=confidence, random_state=seed)
    classifier.set_params(verbose=options.verbose).fit(features, y, costs=task.costs)
    if isinstance(classifier, MetricClassifierCV):
        found = (f"{name} {v if isinstance(v, str) else format(v, 'g')}" for name, v in classifier.best_params_.items())
        note(f"Cross-validation chose {', '.join(found)}; --no-search skips that.")

    steps = [("encode", task.encoder), ("classify", classifier)]
    pipeline = Pipeline(steps) if task.priced is None else PricedPipeline(steps, columns=task.priced)
    tables = []
    test = held_out_rows(y, seed)
    if len(np.unique(y[test])) < 2 or len(test) < _MIN_HELD_OUT:
        note_none_held_out("rows")
    else:
        results = held_out_results(pipeline, task.table, y, test)
        tables.append(results_table(f"{len(test)} held-out rows", classifier._metric, results))
        note("The scores come from one split, so small differences are noise; `metricfit compare` tells how small.")
    if classifier.constraints_ and confidence is None:
        note("A constraint just met in training is often missed on new rows; --confidence 0.9 adds a margin.")
    classifier.verbose = 0
    return Fitted(pipeline, tables, f"all {len(y)} rows")


def compare(options: Options) -> Comparison:
    task = read_for_fit(options)
    return compare_encoded(
        task.encoder,
        task.table,
        task.y,
        task.metric,
        model=options.model or "linear",
        costs=task.costs,
        cv=options.folds or 10,
        groups=None,
        pos_label=task.pos_label,
        n_jobs=options.jobs,
        random_state=options.seed or 0,
        verbose=options.verbose,
    )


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


def predict(saved: Any, options: Options) -> Iterator[pd.DataFrame]:
    encoder, classifier = _parts(saved)
    table = read_for(encoder, options.data, [], options.reading)
    with naming_file(options.data):
        inputs = _inputs(saved, table)
    yield pd.DataFrame({"prediction": classifier.predict(*inputs)})


def evaluate(saved: Any, options: Options) -> Evaluation:
    encoder, classifier = _parts(saved)
    metric, classes = classifier._metric, classifier.classes_.tolist()
    table, target = read_labelled(encoder, options.data, options.target, [], options.reading)
    table, y = labelled_rows(table, target, classes)
    with naming_file(options.data):
        check_seen(table, target, y, classes, refuse=metric.is_binary)
        X, costs = _inputs(saved, table, target)
    predicted = classifier.predict(X, costs)
    result = Result(classifier.score(X, y), []) if metric.takes_scores else judge(metric, y, predicted, costs)

    truths, actions, counts = confusion(y, predicted, classes, classifier._rule.actions.tolist())
    record = evaluation_record(metric_name(metric), result.value, metric.greater_is_better, len(y)) | {
        "pos_label": getattr(metric, "pos_label", None),
        "constraints": result.constraints,
        "confusion": {"truth": truths, "predicted": actions, "counts": counts.tolist()},
    }
    tables = [results_table(f"{len(y)} rows", metric, {options.model_file: result})]
    if len(actions) <= MAX_SHOWN_CLASSES:
        tables.append(confusion_table(truths, actions, counts))
    return Evaluation(record, tables)
