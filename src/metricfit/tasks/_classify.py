"""``fit``, ``predict``, ``evaluate`` and ``compare`` for a classifier of a table's rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from metricfit._caller import note
from metricfit._checks import Array, Floats, Ints
from metricfit.estimators.classifier._classifier import MetricClassifier
from metricfit.estimators.classifier._priced import PricedPipeline, row_costs
from metricfit.report._cases import Cases
from metricfit.report._comparison import Comparison, Settings, compare_cases
from metricfit.report._goal import Answers, Goal
from metricfit.report._judge import Judge
from metricfit.report._models import fit_model, is_small, new_model
from metricfit.report._results import MAX_SHOWN_CLASSES, Confusion, doing_nothing, results_table
from metricfit.report._validation import Model, Plan, validate
from metricfit.tables._encoder import TableEncoder
from metricfit.tasks._labelled import Labelled, read_for_fit
from metricfit.tasks._page import fit_page
from metricfit.tasks._reading import Unseen, naming_file, read_labelled, read_new_rows, refuse_missing, with_ids
from metricfit.tasks._roles import read_cases, role_columns
from metricfit.tasks._target import check_seen, labelled_rows
from metricfit.tasks._task import CHOOSING, READING, Evaluation, Fitted, Options, evaluation_record, note_none_held_out

SAVED = (BaseEstimator,)  # whatever no other job applies
_JUDGING = {"metric", "costs", "gains", "levels", "weight", "time", "split_by", "model", "seed", "report"}
TAKES = {
    "fit": READING | CHOOSING | _JUDGING | {"C", "smoothing", "gamma", "search", "confidence"},
    "compare": READING | CHOOSING | _JUDGING | {"folds", "jobs"},
    "predict": READING | {"id", "scores"},
    "evaluate": READING | {"target", "weight", "split_by"},
}
NEEDS = ("target",)

_FOLDS = 5
# With more rows, one split gives a narrow enough interval, for a fifth of the work.
_ROWS_FOR_FOLDS = 20_000
_ROWS_FOR_FOLDS_OF_SLOW_MODELS = 5_000


def fit(options: Options) -> Fitted:
    kind = options.model or "linear"
    if options.gamma is not None and kind == "linear":
        raise ValueError("--gamma is for a kernel; pass --model rbf or --model poly with it.")
    if kind == "boosted" and options.given("C", "gamma", "search"):
        raise ValueError("-C, --gamma and --search do not apply to --model boosted; leave them out.")
    chosen = options.given("C", "smoothing", "gamma")
    MetricClassifier(confidence=options.confidence, **chosen)._check_parameters()

    labelled = read_for_fit(options)
    goal, cases = labelled.goal, labelled.cases
    features = labelled.encoder.encode(labelled.values)
    search = options.search
    if search is None:
        search = is_small(features.shape, np.unique(cases.y, return_counts=True)[1], kind)
    classifier = new_model(kind, search, **{name: [value] for name, value in chosen.items()})
    classifier.set_params(
        metric=goal.metric,
        pos_label=goal.pos_label if goal.metric.is_binary or options.positive else None,
        confidence=options.confidence,
        random_state=options.seed or 0,
        verbose=options.verbose,
    )
    fit_model(classifier, features, cases).set_params(verbose=0)
    del features
    if settings := getattr(classifier, "best_params_", None):
        shown = (
            f"{name} {value if isinstance(value, str) else format(value, 'g')}" for name, value in settings.items()
        )
        note(f"Cross-validation chose {', '.join(shown)}; --no-search skips that.")
    if goal.metric.constraints and options.confidence is None:
        note("A constraint just met in training is often missed on new rows; --confidence 0.9 adds a margin.")

    steps = [("encode", labelled.encoder), ("classify", classifier)]
    pipeline = Pipeline(steps) if labelled.priced is None else PricedPipeline(steps, columns=labelled.priced)
    return _validated(Fitted(pipeline, [], f"all {len(cases)} rows"), labelled, options)


def _validated(fitted: Fitted, labelled: Labelled, options: Options) -> Fitted:
    goal, cases, classifier = labelled.goal, labelled.cases, fitted.model[1]

    def learner(X: Any, train: Ints) -> Model:
        twin = fit_model(clone(classifier), X, cases[train])
        return lambda X, rows: goal.answers(twin, X, cases[rows].costs)

    kind = options.model or "linear"
    has_folds = len(cases) <= (_ROWS_FOR_FOLDS if kind == "linear" else _ROWS_FOR_FOLDS_OF_SLOW_MODELS)
    plan = Plan(
        n_folds=_FOLDS if has_folds else 1,
        seed=options.seed or 0,
        confidence=options.confidence,
        C=_rival_C(classifier) if kind == "linear" else 1.0,
        explains=options.report is not None,
        verbose=options.verbose,
    )
    validation = validate(learner, labelled.encoder, labelled.values, cases, goal, plan)
    if validation is None:
        note_none_held_out("rows" if cases.are_exchangeable else "separate groups or times")
        return fitted
    page = fit_page(options, labelled, validation) if options.report else None
    return fitted._replace(tables=[validation.table()], page=page)


def _rival_C(classifier: Any) -> float:
    """Return the C that a search found best for log loss, so that the linear rival is tuned as the model is."""
    if not hasattr(classifier, "cv_results_"):
        return classifier.C
    results = classifier.cv_results_
    return float(results["param_C"][np.lexsort([results["mean_test_score"], results["param_smoothing"]])[-1]])


def compare(options: Options) -> Comparison:
    labelled = read_for_fit(options)
    settings = Settings(options.model or "linear", options.seed or 0, options.jobs, options.verbose)
    folds = labelled.cases.folds(options.folds or 10, settings.seed)
    if len(folds) < 2:
        raise ValueError(f"{options.data} has too few rows, groups or times for two folds with two classes to learn.")
    return compare_cases(labelled.encoder, labelled.values, labelled.cases, labelled.goal, folds, settings)


class _Saved:
    """A saved classifier, with the encoder of the command line or, if it came from Python, of complete numbers."""

    def __init__(self, model: Any) -> None:
        if hasattr(model, "estimators_"):
            raise ValueError(
                "This model has several outputs, which the command line does not take; use it from Python."
            )
        self.model = model
        self.is_pipeline = isinstance(model, Pipeline)
        self.classifier = model[1] if self.is_pipeline else model
        self.encoder = (
            model[0] if self.is_pipeline else TableEncoder.of_numbers(getattr(model, "feature_names_in_", ()))
        )
        self.unseen = Unseen(self.encoder)
        conventions = self.encoder.conventions_
        pos_label = self.classifier.pos_label if conventions.positive is None else conventions.positive
        self.goal = Goal(
            self.classifier._metric, self.classifier.classes_, pos_label, conventions.actions, conventions.gains
        )
        priced = model.columns if isinstance(model, PricedPipeline) else None
        self.text_columns = priced.names if priced and priced.decimal == "," else []

    def inputs(self, table: pd.DataFrame, others: list[str]) -> tuple[Any, Floats | None]:
        """Return the features, and each row's costs if the model has such. The ``others`` are not features."""
        if self.is_pipeline:
            values = self.encoder.read(table)
            self.unseen.count(values)
            return self.encoder.encode(values), row_costs(self.model, table)
        names = list(getattr(self.model, "feature_names_in_", table.columns.drop(others)))
        if len(names) != self.model.n_features_in_:
            raise ValueError(
                f"The model was fitted on {self.model.n_features_in_} unnamed columns, but the table has {len(names)}; "
                "keep only the features, in the order of training."
            )
        X = pd.DataFrame(TableEncoder.of_numbers(names).transform(table), table.index, names)
        refuse_missing(X)
        return X if hasattr(self.model, "feature_names_in_") else X.to_numpy(), None


def predict(saved: Any, options: Options) -> Iterator[pd.DataFrame]:
    model = _Saved(saved)
    written = dict(model.encoder.conventions_.written)
    if model.goal.metric.takes_scores and not options.scores:
        note(f"This model was trained to rank rows ({model.goal.name}); --scores writes the score to sort them by.")
    for table, ids in read_new_rows(model.encoder, options, model.text_columns):
        with naming_file(options.data):
            X, costs = model.inputs(table, list(ids))
        answers = (
            model.goal.answers(model.classifier, X, costs)
            if options.scores
            else Answers(model.classifier.predict(X, costs))
        )
        labels = answers.actions
        if written:
            labels = np.array([written.get(label, label) for label in labels.tolist()], dtype=object)
        scores = _score_columns(model.goal, answers, costs, written) if options.scores else {}
        yield with_ids(ids, {"prediction": labels} | scores)
    model.unseen.tell()


def _score_columns(goal: Goal, answers: Answers, costs: Floats | None, written: dict[Any, str]) -> dict[str, Array]:
    labels = [written.get(label, label) for label in goal.classes.tolist()]
    columns = {}
    if len(labels) == 2:
        note(f"The score and any probability are for the class {labels[goal.positive]!r}.")
    for name, values in (("score", answers.scores), ("probability", answers.probabilities)):
        if values is not None and len(labels) == 2:
            columns[name] = values[:, goal.positive if name == "probability" else 0]
        elif values is not None:
            columns |= {f"{name}_{label}": own for label, own in zip(labels, values.T, strict=True)}
    if goal.is_money and answers.probabilities is None:
        note("This model gives no probabilities, and so no expected costs; fit it with a --smoothing above 0.")
    elif goal.is_money and answers.probabilities is not None:
        expected = goal.expected_costs(answers.probabilities, costs)
        chosen = expected[np.arange(len(expected)), goal.codes(answers.actions)]
        columns |= {"expected_gain": 0.0 - chosen} if goal.gains else {"expected_cost": chosen}
    return columns


def evaluate(saved: Any, options: Options) -> Evaluation:
    model = _Saved(saved)
    goal = model.goal
    table, target = read_labelled(model.encoder, options, [*model.text_columns, options.split_by])
    roles = role_columns(table, target, options)
    table, y = labelled_rows(table, target, model.encoder.conventions_.exact_labels, goal.classes.tolist())
    with naming_file(options.data):
        check_seen(table, target, y, goal.classes.tolist(), refuse=goal.metric.is_binary)
        X, costs = model.inputs(table, [target, *roles.values()])
    model.unseen.tell()
    cases = read_cases(table, y, costs, roles, options.data)
    return _evaluation(goal, cases, goal.answers(model.classifier, X, costs), options.model_file)


def _evaluation(goal: Goal, cases: Cases, answers: Answers, name: str) -> Evaluation:
    judge = Judge(goal, cases)
    result = judge.result(answers)
    confusion = Confusion.of(goal, cases.y, answers.actions, cases.weights)
    record = evaluation_record(goal.name, result.value, goal.sign > 0, len(cases)) | {
        "interval": result.interval,
        "pos_label": goal.metric.pos_label,
        "constraints": result.constraints,
        "confusion": {"truth": confusion.truths, "predicted": confusion.actions, "counts": confusion.counts.tolist()},
    }
    results = {name: result}
    idle = result
    if goal.is_money:
        action = goal.idle_action(cases.y)
        results[doing_nothing(action)] = idle = judge.result(goal.always(action, len(cases)))
        size = float(cases.counted.sum())
        record["total"] = result.value * size
        record["doing_nothing"] = {"action": action, "total": idle.value * size}
        record["lead"] = goal.sign * (result.value - idle.value) * size
    tables = [results_table(f"{len(cases)} rows", judge, results, idle)]
    if len(confusion.actions) <= MAX_SHOWN_CLASSES:
        tables.append(confusion.table())
    return Evaluation(record, tables)
