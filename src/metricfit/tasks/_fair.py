"""``fit``, ``predict`` and ``evaluate`` for a fair classifier."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import clone

from metricfit._checks import Array, naming, plain
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators.fair._classifier import FairClassifier
from metricfit.estimators.fair._report import FairnessReport, Outcome
from metricfit.estimators.fair._report import outcome as outcome_of
from metricfit.estimators.fair._table import FairTable
from metricfit.metrics import get
from metricfit.model.schema._labels import group_labels
from metricfit.report._cases import Cases
from metricfit.report._classifiers import likeliest, logistic_regression
from metricfit.report._goal import Answers, Goal
from metricfit.report._judges import LabelJudge
from metricfit.report._plots import plot_fairness
from metricfit.report._results import Table, by_group, figure, results_table
from metricfit.report._validation import OURS, Answerer, Dataset, Validation
from metricfit.tasks._reading import (
    find_column,
    fit_encoder,
    note_unseen,
    read_labelled,
    read_new_rows,
    read_training,
    refuse_missing,
    with_ids,
)
from metricfit.tasks._roles import read_cases, role_columns
from metricfit.tasks._target import (
    check_seen,
    group_codes,
    grouped_rows,
    labelled_rows,
    positive_class,
    sensitive_columns,
    two_classes,
)
from metricfit.tasks._task import CHOOSING, READING, Evaluation, Fitted, Options, evaluation_record
from metricfit.tasks._validation import fit_page, validate_fit

SAVED = (FairTable, FairClassifier)
TAKES = {
    "fit": READING
    | CHOOSING
    | {"sensitive", "fairness", "tolerance", "model", "C", "seed", "report", "split_by", "time"},
    "predict": READING | {"seed", "id", "scores"},
    "evaluate": READING | {"target", "plot"},
}
NEEDS = ("target", "sensitive")

_PICTURES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class FairJudge(LabelJudge):
    """Judges accuracy, and shows how far the decisions are from the criterion."""

    criterion: str = "demographic_parity"

    @classmethod
    def of(cls, classifier: FairClassifier, cases: Cases, seed: int = 0) -> "FairJudge":
        goal = Goal(get("accuracy"), classifier.classes_, classifier.classes_.tolist()[classifier._positive])
        return cls(goal, cases, seed, criterion=classifier.criterion)

    def details(self, answers: Answers) -> dict[str, float]:
        positive = self.goal.classes[self.goal.positive]
        groups, codes = np.unique(np.asarray(self.cases.sensitive), return_inverse=True)
        called = (answers.actions == positive).astype(np.float64)
        judged = outcome_of(
            self.criterion, called, self.cases.y == positive, codes, groups.tolist(), self.cases.counted
        )
        return {f"violation of {self.criterion}": judged.violation}


def fit(options: Options) -> Fitted:
    if options.model not in (None, "linear"):
        raise ValueError(f"A fair classifier is linear; leave out --model {options.model}.")
    criterion = options.fairness or "demographic_parity"
    classifier = FairClassifier(criterion, **options.given("C", "tolerance", "verbose"))
    classifier._check_parameters()

    data = options.data
    table = read_training(options, [options.split_by, *options.sensitive])
    target = find_column(table, str(options.target), data, "--target")
    sensitive = sensitive_columns(table, target, options)
    table, y = labelled_rows(grouped_rows(table, sensitive), target, options.exact_labels)
    classes, counts = two_classes(y, target, "a fair classifier needs two classes")
    classifier.pos_label = positive_class(classes, counts, options.positive)
    roles, groups = role_columns(table, target, options), group_labels(table, sensitive)
    cases = replace(read_cases(table, y, None, roles, data), sensitive=group_codes(groups))
    encoder = fit_encoder(table, target, options, roles)
    with naming(data):
        model = FairTable(encoder, classifier, sensitive).fit(table, y)
    classifier.verbose = 0
    fitted = Fitted(model, [], f"all {len(y)} rows in {len(classifier.groups_)} groups")

    rows = Dataset(cases, encoder.read(table), encoder)
    if (validation := _validate(classifier, rows, groups, options)) is None:
        return fitted
    tables = [validation.table()]
    for name, cells in groups.items():
        tables.append(by_group(validation.judge, validation.answers, name, cells.to_numpy()[validation.rows]))
    used = {target, *(column.name for column in encoder.columns_)}
    page = fit_page(options, rows, validation, [name for name in table if name not in used], groups)
    return fitted._replace(tables=tables, page=page)


def _validate(classifier: FairClassifier, rows: Dataset, groups: pd.DataFrame, options: Options) -> Validation | None:
    judge = FairJudge.of(classifier, rows.cases, options.seed or 0)

    def learn(training: Dataset) -> Answerer:
        twin = clone(classifier)
        twin.fit(training.matrix, training.cases.y, sensitive_features=groups.iloc[training.numbers])

        def answer(new: Dataset) -> Answers:
            own = groups.iloc[new.numbers]
            probabilities = twin.predict_proba(new.matrix, sensitive_features=own)
            return Answers(twin.predict(new.matrix, sensitive_features=own), probabilities=probabilities)

        return answer

    rival = likeliest(logistic_regression(classifier.C), judge.goal)
    return validate_fit({OURS: learn, "logistic regression, with no criterion": rival}, rows, judge, options)


def _outcomes(report: FairnessReport) -> dict[str, Outcome]:
    return {"decisions": report.decisions, "probabilities": report.probabilities}


def _as_table(saved: FairTable | FairClassifier, model: str) -> FairTable:
    """A classifier saved from Python takes complete columns of numbers, by the names that it was fitted with."""
    if isinstance(saved, FairTable):
        return saved
    if saved._sensitive_names is None or not hasattr(saved, "feature_names_in_"):
        raise ValueError(
            f"{model} does not know the names of its columns; fit it on a DataFrame, with named sensitive features, "
            "or with `metricfit fit --sensitive`."
        )
    wrapped = FairTable(TableEncoder.of_numbers(saved.feature_names_in_), saved, saved._sensitive_names)
    wrapped.alternatives_ = []
    return wrapped


def _inputs(saved: FairTable, table: pd.DataFrame) -> tuple[Any, pd.DataFrame]:
    note_unseen(saved.encoder, table)
    X, groups = saved.inputs(table)
    refuse_missing(groups)
    if isinstance(X, pd.DataFrame):
        refuse_missing(X.set_axis(table.index))
    return X, groups


def predict(saved: FairTable | FairClassifier, options: Options) -> Iterator[pd.DataFrame]:
    saved = _as_table(saved, options.model_file)
    classifier = saved.classifier
    [(table, ids)] = read_new_rows(saved.encoder, options, saved.sensitive, whole=True)
    with naming(options.data):
        X, groups = _inputs(saved, table)
        probabilities = classifier.predict_proba(X, sensitive_features=groups)[:, classifier._positive]
    if options.seed is None:
        labels = classifier.predict(X, sensitive_features=groups)
    else:
        labels = classifier.sample_decisions(X, sensitive_features=groups, random_state=options.seed)
    scores = {"score": logit(np.clip(probabilities, 1e-15, 1 - 1e-15))} if options.scores else {}
    yield with_ids(ids, {"prediction": labels, **scores, "probability": probabilities})


def evaluate(saved: FairTable | FairClassifier, options: Options) -> Evaluation:
    if options.plot is not None and Path(options.plot).suffix.lower() not in _PICTURES:
        raise ValueError(f"--plot is {options.plot}; end the name with one of {', '.join(_PICTURES)}.")
    saved = _as_table(saved, options.model_file)
    classifier = saved.classifier
    table, target = read_labelled(saved.encoder, options, saved.sensitive)
    exact = saved.encoder.conventions_.exact_labels
    with naming(options.data):
        table, y = labelled_rows(grouped_rows(table, saved.sensitive), target, exact, classifier.classes_.tolist())
        check_seen(table, target, y, classifier.classes_.tolist())
        X, groups = _inputs(saved, table)
        report = classifier.report(X, y, sensitive_features=groups)
    judge = FairJudge.of(classifier, Cases(y, sensitive=group_codes(groups)))
    result = judge.result(Answers(classifier.predict(X, sensitive_features=groups)))
    record = evaluation_record("accuracy", result.value, True, len(y)) | {"interval": result.interval}
    record |= _details(classifier, report)
    tables = [results_table(f"{len(y)} rows", judge, {options.model_file: result})]
    tables += [_rates(way, outcome) for way, outcome in _outcomes(report).items()]
    picture = None if options.plot is None else _draw(saved, X, y, groups, report, options.plot)
    return Evaluation(record, tables, picture)


def _rates(way: str, outcome: Outcome) -> Table:
    rows = [
        [", ".join(map(str, group)) if isinstance(group, tuple) else str(group), f"{size:.0f}", *map(figure, rates)]
        for group, size, *rates in outcome.rates.itertuples(name=None)
    ]
    return Table([way, *(name.replace("_", " ") for name in outcome.rates)], rows)


def _details(classifier: FairClassifier, report: FairnessReport) -> dict[str, Any]:
    def entry(outcome: Outcome) -> dict[str, Any]:
        rates = outcome.rates.astype({"rows": int}).to_dict("records")
        groups = [{"group": group, **own} for group, own in zip(classifier.groups_, rates, strict=True)]
        return {"error": outcome.error, "violation": outcome.violation, "groups": groups}

    return {
        "pos_label": plain(classifier.classes_[classifier._positive]),
        "criterion": report.criterion,
        "tolerance": classifier.tolerance,
        "probabilities": entry(report.probabilities),
        "decisions": entry(report.decisions),
    }


def _draw(saved: FairTable, X: Any, y: Array, groups: pd.DataFrame, report: FairnessReport, path: str) -> bytes:
    from matplotlib.figure import Figure

    chart = Figure(layout="constrained")
    ax = chart.subplots()
    own = _outcomes(report).values()
    points = [outcome.violation for outcome in own], [outcome.error for outcome in own]
    ax.scatter(*points, s=220, facecolors="none", edgecolors="black", label="the saved model")
    models = {model.tolerance: model for model in (*saved.alternatives_, saved.classifier)}
    plot_fairness(models.values(), X, y, sensitive_features=groups, ax=ax)
    picture = io.BytesIO()
    chart.savefig(picture, format=Path(path).suffix[1:].lower(), dpi=150)
    return picture.getvalue()
