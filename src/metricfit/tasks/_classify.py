"""``fit``, ``predict``, ``evaluate`` and ``compare`` for a classifier of a table's rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from metricfit._caller import note
from metricfit._checks import Ints, naming
from metricfit.decisions._constraints import check_confidence
from metricfit.estimators._table_model import TableModel
from metricfit.estimators.classifier._classifier import MetricClassifier
from metricfit.estimators.classifier._cross_fitting import MOST_CLASSES_HELD_OUT
from metricfit.report._classifiers import deciding, fit_model, is_small, new_model
from metricfit.report._comparison import compare_rows
from metricfit.report._goal import Answers
from metricfit.report._judges import MAX_CLASSES, LabelJudge
from metricfit.report._results import Confusion, TextTable, by_group
from metricfit.report._validation import OURS, Dataset
from metricfit.tasks._cores import sharing_cores
from metricfit.tasks._labelled import Labelled, read_for_fit
from metricfit.tasks._monotone import monotone_of
from metricfit.tasks._reading import read_labelled, read_new_rows, with_ids
from metricfit.tasks._rivals import INNER_FOLDS, label_rivals
from metricfit.tasks._saved import SavedClassifier
from metricfit.tasks._target import group_codes
from metricfit.tasks._task import CHOOSING, READING, CommandOptions, Evaluated, Fitted
from metricfit.tasks._validation import evaluation, held_out_results
from metricfit.tasks._watch import Watch, note_if_trained_on, note_leaks

_JUDGING = {"metric", "costs", "gains", "levels", "weight", "time", "split_by", "model", "confidence", "seed", "report"}
_AUTO = {"monotone", "time_limit"}
TAKES = {
    "fit": READING | CHOOSING | _JUDGING | {"C", "smoothing", "gamma", "search", "sensitive", "jobs"} | _AUTO,
    "compare": READING | CHOOSING | _JUDGING | {"folds", "jobs"},
    "predict": READING | {"id", "scores", "reasons", "force"},
    "evaluate": READING | {"target", "weight", "split_by"},
}
NEEDS = ("target",)


def fit(options: CommandOptions) -> Fitted:
    if options.monotone or options.time_limit is not None:
        if options.model not in (None, "auto"):
            raise ValueError(f"--monotone and --time-limit are for --model auto, not {options.model}; leave them out.")
        options = replace(options, model="auto")
    kind = options.model or "linear"
    if options.gamma is not None and kind == "linear":
        raise ValueError("--gamma is for a kernel; pass --model rbf or --model poly with it.")
    if kind == "boosted" and options.given("C", "gamma", "search"):
        raise ValueError("-C, --gamma and --search do not apply to --model boosted; leave them out.")
    if kind == "auto" and options.given("C", "smoothing", "gamma", "search"):
        raise ValueError("-C, --smoothing, --gamma and --search do not apply to --model auto; leave them out.")
    check_confidence(options.confidence)
    MetricClassifier(**options.given("C", "smoothing", "gamma"))._check_parameters()

    labelled = read_for_fit(options)
    with sharing_cores(options.jobs, len(labelled.cases) * len(labelled.encoder.get_feature_names_out())):
        return _fit_and_validate(labelled, options)


def _fit_and_validate(labelled: Labelled, options: CommandOptions) -> Fitted:
    features = labelled.encoder.encode(labelled.values)
    classifier = _fit(
        _new_classifier(labelled, features.shape, options), features, labelled, np.arange(len(labelled.cases))
    )
    trained = classifier.set_params(verbose=0)
    if classifier._policy.held_out is None and len(classifier.classes_) <= MOST_CLASSES_HELD_OUT:
        # It can overfit, though its decision needs no folds. A later `metricfit retune` does.
        kept = _fit(
            clone(getattr(classifier, "best_estimator_", classifier)).set_params(cv=5),
            features,
            labelled,
            np.arange(len(labelled.cases)),
        )
        classifier._set_policy(replace(classifier._policy, held_out=kept._policy.held_out))
    if settings := getattr(trained, "best_params_", None):
        shown = (
            f"{name} {value if isinstance(value, str) else format(value, 'g')}" for name, value in settings.items()
        )
        note(f"Cross-validation chose {', '.join(shown)}; --no-search skips that.")
    if labelled.goal.metric.constraints and options.confidence is None:
        note("A constraint just met in training is often missed on new rows; --confidence 0.9 adds a margin.")
    if options.model is None:
        note("This model is linear; --model auto usually scores higher, and takes longer.")

    del features
    saved = TableModel.of(labelled.encoder, classifier)
    saved.described(columns := labelled.encoder.frame(labelled.values), labelled.cases.y, labelled.cases.weights)
    note_leaks(classifier._profile, list(columns.by_name), str(labelled.encoder.target))
    rows, seed = Dataset(labelled.cases, labelled.values, labelled.encoder), options.seed or 0
    C = _rival_C(trained) if options.model in (None, "linear") else 1.0
    rivals = label_rivals(labelled.goal, len(rows.cases), C, options.confidence, seed)
    # Each fold repeats any search for settings, on fewer folds of its own rows.
    template = clone(classifier).set_params(cv=INNER_FOLDS) if settings else classifier
    contenders = {OURS: deciding(template, labelled.goal)} | rivals
    judge = LabelJudge(labelled.goal, rows.cases, seed)
    results = held_out_results(contenders, rows, judge, options, labelled.unused, labelled.sensitive, saved)
    return Fitted(saved, f"all {len(rows.cases)} rows", *results)


def _new_classifier(labelled: Labelled, shape: tuple[int, ...], options: CommandOptions) -> Any:
    kind, goal, seed = options.model or "linear", labelled.goal, options.seed or 0
    search = options.search
    if search is None:
        search = is_small(shape, np.unique(labelled.cases.y, return_counts=True)[1], kind)
    candidates = {name: [value] for name, value in options.given("C", "smoothing", "gamma").items()}
    pos_label = goal.pos_label if goal.metric.is_binary or options.positive else None
    classifier = new_model(kind, search, **candidates).set_params(pos_label=pos_label, random_state=seed)
    if kind == "auto":
        classifier.set_params(monotone=monotone_of(options.monotone), time_limit=options.time_limit)
    return classifier.set_params(metric=goal.metric, confidence=options.confidence, verbose=options.verbose)


def _fit(classifier: Any, X: Any, labelled: Labelled, rows: Ints) -> Any:
    groups = {} if labelled.sensitive is None else {"sensitive_features": labelled.sensitive.iloc[rows]}
    return fit_model(classifier, X, labelled.cases[rows], **groups)


def _rival_C(classifier: Any) -> float:
    """Return the C that a search found best for log loss, so that the linear rival is tuned as the model is."""
    if not hasattr(classifier, "cv_results_"):
        return classifier.C
    results = classifier.cv_results_
    return float(results["param_C"][np.lexsort([results["mean_test_score"], results["param_smoothing"]])[-1]])


def compare(options: CommandOptions) -> tuple[TextTable, str | None]:
    """Return the results, and the page of ``--report``."""
    labelled, seed = read_for_fit(options), options.seed or 0
    rows = Dataset(labelled.cases, labelled.values, labelled.encoder)
    folds = rows.cases.folds(options.folds or 10, seed)
    if len(folds) < 2:
        raise ValueError(f"{options.data} has too few rows, groups or times for two folds with two classes to learn.")
    with sharing_cores(options.jobs, len(rows.cases) * len(labelled.encoder.get_feature_names_out())):
        comparison = compare_rows(
            rows, labelled.goal, folds, options.model or "linear", options.confidence, seed, options.verbose
        )
    return comparison._summary(), comparison._page() if options.report else None


def predict(saved: Any, options: CommandOptions) -> Iterator[pd.DataFrame]:
    model = SavedClassifier(saved)
    if model.goal.metric.takes_scores and not options.scores:
        note(f"This model was trained to rank rows ({model.goal.name}); --scores writes the score to sort them by.")
    watch = Watch(saved, options)
    for table, ids in read_new_rows(model.encoder, options, model.text_columns):
        with naming(options.data):
            inputs = model.inputs(table, list(ids))
            columns, actions = model.columns(inputs, options.scores)
            towards = model.towards(actions) if options.reasons and actions is not None else None
            told = {"costs": inputs.costs, "sensitive_features": inputs.groups}
            columns |= watch.see(inputs.raw, table, towards, inputs.names, **told)
        yield with_ids(ids, columns)
    watch.finish()
    model.reading.tell()


def evaluate(saved: Any, options: CommandOptions) -> Evaluated:
    model = SavedClassifier(saved)
    goal = model.goal
    if hasattr(model.classifier, "estimators_"):
        raise ValueError("This model has several outputs; evaluate takes one target, so use score from Python.")
    table, target = read_labelled(model.encoder, options, [*model.text_columns, options.split_by])
    inputs, cases = model.labelled(table, target, options)
    with naming(options.data):
        answers = goal.answers(model.classifier, inputs.X, inputs.costs, inputs.groups, goal.metric.takes_scores)
    model.reading.tell()
    note_if_trained_on(saved, inputs.raw, options.data)
    if inputs.groups is None:
        return _evaluation(LabelJudge(goal, cases), answers, options.model_file)
    judge = LabelJudge(goal, replace(cases, sensitive=group_codes(inputs.groups)))
    result = _evaluation(judge, answers, options.model_file)
    result.tables.extend(by_group(judge, answers, name, cells.to_numpy()) for name, cells in inputs.groups.items())
    return result


def _evaluation(judge: LabelJudge, answers: Answers, name: str) -> Evaluated:
    goal, cases = judge.goal, judge.cases
    action = goal.idle_action(cases.y) if goal.is_money else None
    baseline = ("doing_nothing", action, goal.always(action, len(cases))) if goal.is_money else None
    result = evaluation(judge, answers, name, baseline)
    confusion = Confusion.of(goal, cases.y, answers.actions, cases.weights)
    result.record.update(
        pos_label=goal.metric.pos_label,
        confusion={"truth": confusion.truths, "predicted": confusion.actions, "counts": confusion.counts.tolist()},
    )
    if len(confusion.actions) <= MAX_CLASSES:
        result.tables.append(confusion.table())
    return result
