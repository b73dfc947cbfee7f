"""``fit``, ``predict`` and ``evaluate`` for a fair classifier."""

import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.base import clone

from metricfit._checks import Array, plain
from metricfit._model_files import save
from metricfit.cli._columns import (
    check_seen,
    describe_columns,
    dropped_columns,
    find_column,
    known_rows,
    labelled_rows,
    named_columns,
    naming_file,
    new_encoder,
    note_unseen,
    positive_class,
    read_for,
    read_labelled,
    refuse_missing,
    two_classes,
)
from metricfit.cli._messages import note, note_none_held_out, print_evaluation, print_table, verbosity
from metricfit.cli._output import check_output, write_output, write_table
from metricfit.estimators.fair._classifier import FairClassifier
from metricfit.estimators.fair._groups import find_groups
from metricfit.estimators.fair._report import FairnessReport, Outcome
from metricfit.estimators.fair._table import FairTable, group_labels
from metricfit.report._fairness_plot import plot_fairness
from metricfit.report._holdout import held_out_rows
from metricfit.tables._encoder import TableEncoder
from metricfit.tables._read import ReadOptions, read_table

_MIN_HELD_OUT = 10
_PICTURES = (".png", ".svg", ".pdf")


def run_fit(
    data: str,
    target: str,
    output: str,
    sensitive: Sequence[str],
    fairness: str = "demographic_parity",
    tolerance: float = 0.0,
    positive: str | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    model: str = "linear",
    C: float = 1.0,
    seed: int = 0,
    **reading: Any,
) -> None:
    if model != "linear":
        raise ValueError(f"A fair classifier is linear; leave out --model {model}.")
    check_output(output, data)
    classifier = FairClassifier(fairness, C=C, tolerance=tolerance, verbose=verbosity())
    classifier._check_parameters()

    options = ReadOptions(**reading)
    table = read_table(data, options, [target, *sensitive, *",".join(sensitive).split(",")], note=note)
    target = find_column(table, target, data, "--target")
    sensitive = named_columns(table, sensitive, data, "--sensitive")
    dropped = dropped_columns(table, drop, data, target)
    if target in sensitive:
        raise ValueError(f"--sensitive names the target {target!r}; name the column that defines the groups.")
    table, y = labelled_rows(_grouped_rows(table, sensitive), target)
    classifier.pos_label = positive_class(*two_classes(y, target, "a fair classifier needs two classes"), positive)
    with naming_file(data):
        encoder = new_encoder(table, target, keep, data, options).fit(table.drop(columns=dropped))
        fitted = FairTable(encoder, classifier, sensitive).fit(table, y)
    describe_columns(encoder, len(y))
    classifier.verbose = 0
    _show_held_out(fitted, table, y, seed)
    save(fitted, output)
    note(f"Saved {output}, fitted on all {len(y)} rows in {len(classifier.groups_)} groups.")


def _grouped_rows(table: pd.DataFrame, sensitive: Sequence[str]) -> pd.DataFrame:
    """Return the rows whose group is known."""
    missing = group_labels(table, sensitive).isna().any(axis=1).to_numpy()
    if missing.all():
        raise ValueError(f"Every row lacks a value for {' or '.join(map(repr, sensitive))}, so no group is known.")
    return known_rows(table, missing, sensitive)


def _show_held_out(fitted: FairTable, table: pd.DataFrame, y: Array, seed: int) -> None:
    groups = group_labels(table, fitted.sensitive)
    test = np.isin(np.arange(len(y)), held_out_rows(2 * find_groups(groups)[0] + (y == y[0]), seed))
    if test.sum() < _MIN_HELD_OUT:
        note_none_held_out("rows")
        return
    X = fitted.encoder.refitted(table[~test]).transform(table)
    reports = {}
    for name, tolerance in (("metricfit", fitted.classifier.tolerance), ("logistic regression", math.inf)):
        twin = clone(fitted.classifier).set_params(tolerance=tolerance)
        twin.fit(X[~test], y[~test], sensitive_features=groups[~test])
        reports[name] = twin.report(X[test], y[test], sensitive_features=groups[test])
    _print_summary(f"{test.sum()} held-out rows", reports)
    note("These scores come from one split, so small differences are noise.")


def _outcomes(report: FairnessReport) -> dict[str, Outcome]:
    return {"probabilities": report.probabilities, "rounded decisions": report.decisions}


def _shown(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.4f}"


def _print_summary(title: str, reports: Mapping[str, FairnessReport]) -> None:
    rows = [
        [f"{name}, {way}", _shown(outcome.error), _shown(outcome.violation)]
        for name, report in reports.items()
        for way, outcome in _outcomes(report).items()
    ]
    print_table([title, "error", f"violation of {next(iter(reports.values())).criterion}"], rows)
    note("The criterion binds the probabilities, not the rounded decisions; predict --seed N draws from the former.")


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


def run_predict(
    saved: FairTable | FairClassifier, model: str, data: str, output: str = "-", seed: int | None = None, **reading: Any
) -> None:
    check_output(output, model, data)
    saved = _as_table(saved, model)
    table, classifier = read_for(saved.encoder, data, saved.sensitive, reading), saved.classifier
    with naming_file(data):
        X, groups = _inputs(saved, table)
        chances = classifier.predict_proba(X, sensitive_features=groups)[:, classifier._positive]
    if seed is None:
        labels = classifier.predict(X, sensitive_features=groups)
        note("Rounded decisions need not meet the criterion; --seed N draws them from the probabilities instead.")
    else:
        labels = classifier.sample_decisions(X, sensitive_features=groups, random_state=seed)
    write_table(pd.DataFrame({"prediction": labels, "probability": chances}), output)


def run_evaluate(
    saved: FairTable | FairClassifier,
    model: str,
    data: str,
    target: str | None = None,
    as_json: bool = False,
    plot: str | None = None,
    **reading: Any,
) -> None:
    if plot is not None:
        check_output(plot, model, data)
        if Path(plot).suffix.lower() not in _PICTURES:
            raise ValueError(f"--plot is {plot}; end the name with one of {', '.join(_PICTURES)}.")
    saved = _as_table(saved, model)
    (table, target), classifier = read_labelled(saved.encoder, data, target, saved.sensitive, reading), saved.classifier
    with naming_file(data):
        table, y = labelled_rows(_grouped_rows(table, saved.sensitive), target, classifier.classes_.tolist())
        check_seen(table, target, y, classifier.classes_.tolist())
        X, groups = _inputs(saved, table)
        report = classifier.report(X, y, sensitive_features=groups)
    if as_json:
        print_evaluation("accuracy", 1 - report.decisions.error, True, len(y), **_details(classifier, report))
    else:
        _print_summary(f"{len(y)} rows", {model: report})
        _print_rates(report)
    if plot is not None:
        _draw(saved, X, y, groups, report, plot)


def _print_rates(report: FairnessReport) -> None:
    for way, outcome in _outcomes(report).items():
        rows = [
            [", ".join(map(str, group)) if isinstance(group, tuple) else str(group), f"{size:.0f}", *map(_shown, rates)]
            for group, size, *rates in outcome.rates.itertuples(name=None)
        ]
        click.echo()
        print_table([way, *(name.replace("_", " ") for name in outcome.rates)], rows)


def _details(classifier: FairClassifier, report: FairnessReport) -> dict[str, Any]:
    def entry(outcome: Outcome) -> dict[str, Any]:
        rates = outcome.rates.astype({"rows": int}).to_dict("records")
        groups = [{"group": group, **found} for group, found in zip(classifier.groups_, rates, strict=True)]
        return {"error": outcome.error, "violation": outcome.violation, "groups": groups}

    return {
        "pos_label": plain(classifier.classes_[classifier._positive]),
        "criterion": report.criterion,
        "tolerance": classifier.tolerance,
        "probabilities": entry(report.probabilities),
        "decisions": entry(report.decisions),
    }


def _draw(saved: FairTable, X: Any, y: Array, groups: pd.DataFrame, report: FairnessReport, path: str) -> None:
    from matplotlib.figure import Figure

    figure, picture = Figure(layout="constrained"), io.BytesIO()
    ax, own = figure.subplots(), _outcomes(report).values()
    points = [outcome.violation for outcome in own], [outcome.error for outcome in own]
    ax.scatter(*points, s=220, facecolors="none", edgecolors="black", label="the saved model")
    models = {fit.tolerance: fit for fit in (*saved.alternatives_, saved.classifier)}
    plot_fairness(models.values(), X, y, sensitive_features=groups, ax=ax)
    figure.savefig(picture, format=Path(path).suffix[1:].lower(), dpi=150)
    write_output(picture.getvalue(), path, "the plot")
