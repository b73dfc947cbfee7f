"""``fit`` and ``compare`` for a classifier of a table's rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from metricfit._caller import note
from metricfit._checks import Array, Floats, Ints
from metricfit.decisions._constraints import check_confidence
from metricfit.estimators._table_model import TableModel
from metricfit.estimators.classifier._classifier import MetricClassifier
from metricfit.estimators.classifier._cross_fitting import MOST_CLASSES_HELD_OUT
from metricfit.learning._own_folds import keeping_folds
from metricfit.model._policy import Policy
from metricfit.report._classifiers import deciding, fit_model, is_small, new_model
from metricfit.report._comparison import compare_rows
from metricfit.report._goal import Answers
from metricfit.report._judges import LabelJudge
from metricfit.report._own_folds import rechosen
from metricfit.report._results import TextTable
from metricfit.report._validation import OURS, Dataset, Validation
from metricfit.tasks._cores import sharing_cores
from metricfit.tasks._labelled import Labelled, read_for_fit
from metricfit.tasks._leaks import note_leaks
from metricfit.tasks._monotone import monotone_of
from metricfit.tasks._retunable import FoldScores
from metricfit.tasks._rivals import INNER_FOLDS, label_rivals
from metricfit.tasks._task import TUNING, CommandOptions, Fitted
from metricfit.tasks._validation import cross_validate, note_blending, results_of, same_answer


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
    kind = options.model or next((kind for kind, takes in TUNING.items() if takes.issuperset(given)), "auto")
    if unused := [flags[name] for name in given if name not in TUNING[kind]]:
        fitting = " or ".join(other for other, takes in TUNING.items() if takes.issuperset(given))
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
