"""``fit``, ``predict``, ``evaluate`` and ``compare`` for a classifier of a table's rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from metricfit._caller import note
from metricfit._checks import Array, Floats, Ints, naming
from metricfit.decisions._constraints import check_confidence
from metricfit.estimators._table_model import TableModel
from metricfit.estimators.classifier._classifier import MetricClassifier
from metricfit.estimators.classifier._cross_fitting import MOST_CLASSES_HELD_OUT
from metricfit.learning._own_folds import keeping_folds
from metricfit.model._policy import Policy
from metricfit.report._classifiers import deciding, fit_model, is_small, new_model
from metricfit.report._comparison import compare_rows
from metricfit.report._goal import Answers
from metricfit.report._judges import MAX_CLASSES, LabelJudge
from metricfit.report._own_folds import rechosen
from metricfit.report._results import Confusion, TextTable, by_group
from metricfit.report._validation import OURS, Dataset, Validation
from metricfit.tasks._cores import sharing_cores
from metricfit.tasks._labelled import Labelled, read_for_fit
from metricfit.tasks._leaks import note_leaks
from metricfit.tasks._monotone import monotone_of
from metricfit.tasks._reading import read_labelled, read_new_rows, with_ids
from metricfit.tasks._retunable import FoldScores
from metricfit.tasks._rivals import INNER_FOLDS, label_rivals
from metricfit.tasks._saved import SavedClassifier
from metricfit.tasks._target import group_codes
from metricfit.tasks._task import CHOOSING, READING, CommandOptions, Evaluated, Fitted
from metricfit.tasks._validation import cross_validate, evaluation, note_blending, results_of, same_answer
from metricfit.tasks._watch import Watch, note_if_trained_on

_JUDGING = {"metric", "costs", "gains", "levels", "weight", "time", "split_by", "model", "confidence", "seed", "report"}
# The options of each kind of model. Without --model, the first kind that takes all those given is fitted.
_TUNING = {
    "auto": {"monotone", "time_limit"},
    "linear": {"C", "smoothing", "search"},
    "rbf": {"C", "smoothing", "search", "gamma"},
    "poly": {"C", "smoothing", "search", "gamma"},
    "boosted": {"smoothing"},
}
TAKES = {
    "fit": READING | CHOOSING | _JUDGING | {"sensitive", "jobs"}.union(*_TUNING.values()),
    "compare": READING | CHOOSING | _JUDGING | {"folds", "jobs"},
    "predict": READING | {"id", "scores", "reasons", "force"},
    "evaluate": READING | {"target", "weight", "split_by"},
}
NEEDS = ("target",)


def fit(options: CommandOptions) -> Fitted:
    options = replace(options, model=_kind(options))
    check_confidence(options.confidence)
    MetricClassifier(**options.given("C", "smoothing", "gamma"))._check_parameters()

    labelled = read_for_fit(options)
    n_cells = len(labelled.cases) * len(labelled.encoder.get_feature_names_out())
    with sharing_cores(options.jobs, n_cells, options.model == "auto"):
        return _fit_and_validate(labelled, options)


def _kind(options: CommandOptions) -> str:
    """Return the kind of model: the one that is named, or the one that the other options belong to."""
    flags = {"C": "-C", "smoothing": "--smoothing", "gamma": "--gamma", "time_limit": "--time-limit"}
    flags |= {"search": "--search" if options.search else "--no-search", "monotone": "--monotone"}
    given = [name for name in options.given(*flags) if name != "monotone" or options.monotone]
    kind = options.model or next((kind for kind, takes in _TUNING.items() if takes.issuperset(given)), "auto")
    if unused := [flags[name] for name in given if name not in _TUNING[kind]]:
        fitting = " or ".join(other for other, takes in _TUNING.items() if takes.issuperset(given))
        remedy = f", or pass --model {fitting}" if fitting else ""
        raise ValueError(f"The {kind} model takes no {' or '.join(unused)}; leave that out{remedy}.")
    return kind


def _fit_and_validate(labelled: Labelled, options: CommandOptions) -> Fitted:
    goal, encoder, seed = labelled.goal, labelled.encoder, options.seed or 0
    rows, features = Dataset(labelled.cases, labelled.values, encoder), encoder.encode(labelled.values)
    classifier = _new_classifier(labelled, features.shape, options)
    with keeping_folds() as own_folds:
        fit_model(classifier, features, rows.cases, sensitive_features=labelled.sensitive).set_params(verbose=0)
    lacks_scores = classifier._policy.held_out is None and len(classifier.classes_) <= MOST_CLASSES_HELD_OUT
    fold_scores = FoldScores(classifier, rows) if lacks_scores else None
    del features
    if settings := getattr(classifier, "best_params_", None):
        shown = (
            f"{name} {value if isinstance(value, str) else format(value, 'g')}" for name, value in settings.items()
        )
        note(f"Cross-validation chose {', '.join(shown)}; --no-search skips that.")
    if goal.metric.constraints and options.confidence is None:
        note("A constraint just met in training is often missed on new rows; --confidence 0.9 adds a margin.")
    saved = TableModel.of(encoder, classifier).described(columns := rows.frame, rows.cases.y, rows.cases.weights)
    note_leaks(classifier._profile, list(columns.by_name), str(encoder.target))

    # Each fold repeats any search for settings, on fewer folds of its own rows.
    template = clone(classifier).set_params(cv=INNER_FOLDS) if settings else classifier
    C = _rival_C(classifier) if options.model == "linear" else 1.0
    contenders = {OURS: deciding(template, goal, see=fold_scores.see if fold_scores else None)}
    contenders |= label_rivals(goal, len(rows.cases), C, options.confidence, seed)
    own = rechosen(classifier, own_folds[0], rows.cases, partial(_answers, labelled)) if own_folds else None
    validation = cross_validate(contenders, rows, LabelJudge(goal, rows.cases, seed), options, own)
    if fold_scores:
        fold_scores.keep(rows.cases)
    _note_if_constant(classifier, labelled, validation)
    results = results_of(validation, rows, options, labelled.unused, labelled.sensitive, saved)
    return Fitted(saved, f"all {len(rows.cases)} rows", *results)


def _new_classifier(labelled: Labelled, shape: tuple[int, ...], options: CommandOptions) -> Any:
    kind, goal = str(options.model), labelled.goal
    search = options.search
    if search is None:
        search = is_small(shape, np.unique(labelled.cases.y, return_counts=True)[1], kind)
    candidates = {name: [value] for name, value in options.given("C", "smoothing", "gamma").items()}
    pos_label = goal.pos_label if goal.metric.is_binary or options.positive else None
    classifier = new_model(kind, search, **candidates).set_params(pos_label=pos_label, random_state=options.seed)
    if kind == "auto":
        classifier.set_params(monotone=monotone_of(options.monotone), time_limit=options.time_limit)
        note_blending(options)
    return classifier.set_params(metric=goal.metric, confidence=options.confidence, verbose=options.verbose)


def _answers(labelled: Labelled, chosen: tuple[Policy, Floats], rows: Ints) -> Answers:
    (policy, scores), groups = chosen, None if labelled.sensitive is None else labelled.sensitive.iloc[rows]
    return labelled.goal.answers_by(policy, scores, labelled.cases[rows].costs, policy.locate_groups(groups, len(rows)))


def _note_if_constant(classifier: Any, labelled: Labelled, validation: Validation | None) -> None:
    def predict(rows: Ints) -> Array:
        X = labelled.encoder.encode([column[rows] for column in labelled.values])
        return _answers(labelled, (classifier._policy, classifier._raw_scores(X)), rows).actions

    goal = labelled.goal
    if goal.metric.takes_scores or (answer := same_answer(validation, predict, len(labelled.cases))) is None:
        return
    if goal.is_money:
        remedy = "Check the costs, or add columns that tell the classes apart"
    else:
        names = ["f1", "mcc", "balanced_accuracy"] if len(goal.classes) == 2 else ["macro_f1", "balanced_accuracy"]
        names = [name for name in names if name != goal.name]
        remedy = f"If the other classes matter, try --metric {' or '.join(names[:2])}, or price mistakes with --costs"
    note(f"The model gives every row the same answer, {answer!r}: it found nothing better for {goal.name}. {remedy}.")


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
