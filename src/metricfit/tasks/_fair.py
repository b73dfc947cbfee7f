"""``fit``, ``predict`` and ``evaluate`` for a fair classifier."""

import io
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import clone

from metricfit._caller import note
from metricfit._checks import Array, Ints, naming, plain
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators.fair._classifier import FairClassifier
from metricfit.estimators.fair._report import FairnessReport, Outcome
from metricfit.estimators.fair._table import FairTable
from metricfit.metrics import get
from metricfit.metrics._groups import find_groups
from metricfit.model.schema._labels import group_labels
from metricfit.report._cases import Cases, held_out_rows
from metricfit.report._fairness_plot import plot_fairness
from metricfit.report._folds import Plan
from metricfit.report._goal import Answers, Goal
from metricfit.report._results import Table
from metricfit.report._validation import Model, validate
from metricfit.tasks._labelled import Labelled
from metricfit.tasks._page import fit_page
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
from metricfit.tasks._target import (
    check_seen,
    grouped_rows,
    labelled_rows,
    positive_class,
    sensitive_columns,
    two_classes,
)
from metricfit.tasks._task import CHOOSING, READING, Evaluation, Fitted, Options, evaluation_record, note_none_held_out

SAVED = (FairTable, FairClassifier)
TAKES = {
    "fit": READING | CHOOSING | {"sensitive", "fairness", "tolerance", "model", "C", "seed", "report"},
    "predict": READING | {"seed", "id", "scores"},
    "evaluate": READING | {"target", "plot"},
}
NEEDS = ("target", "sensitive")

_MIN_HELD_OUT = 10
_PICTURES = (".png", ".svg", ".pdf")


def fit(options: Options) -> Fitted:
    if options.model not in (None, "linear"):
        raise ValueError(f"A fair classifier is linear; leave out --model {options.model}.")
    criterion = options.fairness or "demographic_parity"
    classifier = FairClassifier(criterion, **options.given("C", "tolerance", "verbose"))
    classifier._check_parameters()

    data = options.data
    table = read_training(options, options.sensitive)
    target = find_column(table, str(options.target), data, "--target")
    sensitive = sensitive_columns(table, target, options)
    table, y = labelled_rows(grouped_rows(table, sensitive), target, options.exact_labels)
    classes, counts = two_classes(y, target, "a fair classifier needs two classes")
    classifier.pos_label = positive_class(classes, counts, options.positive)
    encoder = fit_encoder(table, target, options)
    with naming(data):
        fitted = FairTable(encoder, classifier, sensitive).fit(table, y)
    classifier.verbose = 0
    held_out = _held_out(fitted, table, y, options.seed or 0)
    page = _page(fitted, table, y, held_out, options) if options.report and held_out else None
    return Fitted(fitted, held_out, f"all {len(y)} rows in {len(classifier.groups_)} groups", page)


def _page(fitted: FairTable, table: pd.DataFrame, y: Array, held_out: list[Table], options: Options) -> str | None:
    encoder, classifier = fitted.encoder, fitted.classifier
    groups = group_labels(table, fitted.sensitive)
    goal = Goal(get("accuracy"), classifier.classes_, classifier.pos_label)
    used = {encoder.target, *(column.name for column in encoder.columns_)}
    labelled = Labelled(
        encoder, encoder.read(table), Cases(y), goal, None, [name for name in table if name not in used]
    )

    def learner(X: Any, train: Ints) -> Model:
        twin = clone(classifier).fit(X, y[train], sensitive_features=groups.iloc[train])

        def answer(X: Any, rows: Ints) -> Answers:
            probabilities = twin.predict_proba(X, sensitive_features=groups.iloc[rows])
            actions = twin.predict(X, sensitive_features=groups.iloc[rows])
            return Answers(actions, probabilities[:, [goal.positive]], probabilities)

        return answer

    plan = Plan(n_folds=5, seed=options.seed or 0, C=classifier.C, explains=True, verbose=options.verbose)
    validation = validate(learner, encoder, labelled.values, labelled.cases, goal, plan)
    by_column = {name: groups[name].to_numpy() for name in fitted.sensitive}
    return fit_page(options, labelled, validation, by_column, held_out) if validation else None


def _held_out(fitted: FairTable, table: pd.DataFrame, y: Array, seed: int) -> list[Table]:
    groups = group_labels(table, fitted.sensitive)
    test = np.isin(np.arange(len(y)), held_out_rows(2 * find_groups(groups)[0] + (y == y[0]), seed))
    if test.sum() < _MIN_HELD_OUT:
        note_none_held_out("rows")
        return []
    X = fitted.encoder.refitted(table[~test]).transform(table)
    reports = {}
    for name, tolerance in (("metricfit", fitted.classifier.tolerance), ("logistic regression", math.inf)):
        twin = clone(fitted.classifier).set_params(tolerance=tolerance)
        twin.fit(X[~test], y[~test], sensitive_features=groups[~test])
        reports[name] = twin.report(X[test], y[test], sensitive_features=groups[test])
    note("The scores come from one split, so small differences are noise.")
    return [_summary(f"{test.sum()} held-out rows", reports)]


def _outcomes(report: FairnessReport) -> dict[str, Outcome]:
    return {"probabilities": report.probabilities, "rounded decisions": report.decisions}


def _shown(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.4f}"


def _summary(title: str, reports: Mapping[str, FairnessReport]) -> Table:
    rows = [
        [f"{name}, {way}", _shown(outcome.error), _shown(outcome.violation)]
        for name, report in reports.items()
        for way, outcome in _outcomes(report).items()
    ]
    return Table(
        [title, "error", f"violation of {next(iter(reports.values())).criterion}"],
        rows,
        "The criterion binds the probabilities, not the rounded decisions; predict --seed N draws from the former.",
    )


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
        note("Rounded decisions need not meet the criterion; --seed N draws them from the probabilities instead.")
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
    record = evaluation_record("accuracy", 1 - report.decisions.error, True, len(y)) | _details(classifier, report)
    tables = [_summary(f"{len(y)} rows", {options.model_file: report})]
    tables += [_rates(way, outcome) for way, outcome in _outcomes(report).items()]
    picture = None if options.plot is None else _draw(saved, X, y, groups, report, options.plot)
    return Evaluation(record, tables, picture)


def _rates(way: str, outcome: Outcome) -> Table:
    rows = [
        [", ".join(map(str, group)) if isinstance(group, tuple) else str(group), f"{size:.0f}", *map(_shown, rates)]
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

    figure = Figure(layout="constrained")
    ax = figure.subplots()
    own = _outcomes(report).values()
    points = [outcome.violation for outcome in own], [outcome.error for outcome in own]
    ax.scatter(*points, s=220, facecolors="none", edgecolors="black", label="the saved model")
    models = {model.tolerance: model for model in (*saved.alternatives_, saved.classifier)}
    plot_fairness(models.values(), X, y, sensitive_features=groups, ax=ax)
    picture = io.BytesIO()
    figure.savefig(picture, format=Path(path).suffix[1:].lower(), dpi=150)
    return picture.getvalue()
