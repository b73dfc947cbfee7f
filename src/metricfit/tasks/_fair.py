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

from metricfit._checks import Array, naming
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators.fair._classifier import FairClassifier
from metricfit.estimators.fair._report import FairnessReport, outcome
from metricfit.estimators.fair._table import FairTable
from metricfit.metrics import get
from metricfit.model.schema._labels import group_labels
from metricfit.report._cases import Cases
from metricfit.report._classifiers import likeliest, logistic_regression
from metricfit.report._goal import Answers, Goal
from metricfit.report._judges import LabelJudge
from metricfit.report._plots import plot_fairness
from metricfit.report._results import TextTable, figure
from metricfit.report._validation import OURS, Answerer, Contender, Dataset
from metricfit.tasks._labelled import with_sampling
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
from metricfit.tasks._task import CHOOSING, READING, CommandOptions, Evaluated, Fitted
from metricfit.tasks._validation import cross_validate, evaluation, results_of

_FITTING = {"sensitive", "fairness", "tolerance", "model", "C", "seed", "report", "split_by", "time"}
TAKES = {
    "fit": READING | CHOOSING | _FITTING,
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
        judged = outcome(self.criterion, called, self.cases.y == positive, codes, groups.tolist(), self.cases.counted)
        return {f"violation of {self.criterion}": judged.violation}


def fit(options: CommandOptions) -> Fitted:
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
    values = encoder.read(table)
    rows = Dataset(with_sampling(cases, encoder.frame(values)), values, encoder)
    with naming(data):
        model = FairTable(encoder, classifier, sensitive).fit(table, y)
    classifier.verbose = 0

    judge = FairJudge.of(classifier, rows.cases, options.seed or 0)
    rival = likeliest(logistic_regression(classifier.C), judge.goal)
    contenders = {OURS: _contender(classifier, groups), "logistic regression, with no criterion": rival}
    unused = [name for name in table if name not in (target, *(column.name for column in encoder.columns_))]
    results = results_of(cross_validate(contenders, rows, judge, options), rows, options, unused, groups)
    return Fitted(model, f"all {len(y)} rows in {len(classifier.groups_)} groups", *results)


def _contender(classifier: FairClassifier, groups: pd.DataFrame) -> Contender:
    def learn(training: Dataset) -> Answerer:
        twin = clone(classifier)
        twin.fit(training.matrix, training.cases.y, sensitive_features=groups.iloc[training.numbers])

        def answer(new: Dataset) -> Answers:
            own = groups.iloc[new.numbers]
            probabilities = twin.predict_proba(new.matrix, sensitive_features=own)
            return Answers(twin.predict(new.matrix, sensitive_features=own), probabilities=probabilities)

        return answer

    return learn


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


def predict(saved: FairTable | FairClassifier, options: CommandOptions) -> Iterator[pd.DataFrame]:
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


def evaluate(saved: FairTable | FairClassifier, options: CommandOptions) -> Evaluated:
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
    record, tables, _ = evaluation(judge, Answers(classifier.predict(X, sensitive_features=groups)), options.model_file)
    record |= {"pos_label": judge.goal.pos_label, "criterion": report.criterion, "tolerance": classifier.tolerance}
    for way, own in (("decisions", report.decisions), ("probabilities", report.probabilities)):
        rates = zip(classifier.groups_, own.rates.astype({"rows": int}).to_dict("records"), strict=True)
        by_group = [{"group": group, **figures} for group, figures in rates]
        record[way] = {"error": own.error, "violation": own.violation, "groups": by_group}
        tables.append(_rates(way, own.rates))
    return Evaluated(record, tables, None if options.plot is None else _draw(saved, X, y, groups, report, options.plot))


def _rates(way: str, rates: pd.DataFrame) -> TextTable:
    rows = [
        [", ".join(map(str, group)) if isinstance(group, tuple) else str(group), f"{size:.0f}", *map(figure, own)]
        for group, size, *own in rates.itertuples(name=None)
    ]
    return TextTable([way, *(name.replace("_", " ") for name in rates)], rows)


def _draw(saved: FairTable, X: Any, y: Array, groups: pd.DataFrame, report: FairnessReport, path: str) -> bytes:
    from matplotlib.figure import Figure

    chart = Figure(layout="constrained")
    ax = chart.subplots()
    own = report.decisions, report.probabilities
    points = [way.violation for way in own], [way.error for way in own]
    ax.scatter(*points, s=220, facecolors="none", edgecolors="black", label="the saved model")
    models = {model.tolerance: model for model in (*saved.alternatives_, saved.classifier)}
    plot_fairness(models.values(), X, y, sensitive_features=groups, ax=ax)
    picture = io.BytesIO()
    chart.savefig(picture, format=Path(path).suffix[1:].lower(), dpi=150)
    return picture.getvalue()
