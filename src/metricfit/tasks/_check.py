"""``check``: how a file's rows compare with those that a saved model was trained on."""

import os
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metricfit._checks import listing, naming
from metricfit.estimators._watching import Check, Inspection
from metricfit.report._goal import Goal
from metricfit.report._results import TextTable, figure
from metricfit.tasks import _classify, _forecast
from metricfit.tasks._choice import task_of
from metricfit.tasks._forecast_saved import SavedRegressor, read_outcomes
from metricfit.tasks._roles import read_cases, role_columns
from metricfit.tasks._saved import SavedClassifier, read_recent
from metricfit.tasks._task import CommandOptions
from metricfit.tasks._watch import note_if_trained_on, watched


class Checked(NamedTuple):
    """The result for programs, in a sentence and in tables; whether it calls for action; the page of ``--report``."""

    record: dict[str, Any]
    summary: str
    tables: list[TextTable]
    has_changed: bool
    page: str | None


def check(saved: Any, options: CommandOptions) -> Checked:
    if (task := task_of(saved)) not in (_classify, _forecast):
        raise ValueError(
            f"{options.model_file} is no classifier for a metric and no forecast, so it cannot be checked."
        )
    model = watched(saved)
    model._own_profile("check")
    goal, X, y, told = (_of_classifier if task is _classify else _of_forecast)(saved, options)
    with naming(options.data):
        result = model.check(X, y, **told)
    if y is not None:
        note_if_trained_on(saved, X, options.data)
    sign = goal.sign * goal.metric.sign  # costs that were given as gains are shown as those
    estimate = None if result.estimate is None else sign * result.estimate
    trained = getattr(model._policy, "score", None) if task is _classify else model.held_out_score_
    before = None if trained is None else goal.sign * trained
    has_changed = result.verdict not in ("unchanged", "too few rows") or result.calibration_fits is False
    record = {"verdict": result.verdict, "n_samples": X.shape[0], "has_labels": y is not None, "metric": goal.name}
    record |= {"estimate": estimate, "held_out": before, "prevalence": result.prevalence}
    record |= {"calibration_fits": result.calibration_fits, "constraints": result.constraints}
    record["columns"] = result.columns.reset_index().to_dict("records")
    summary = _summary(result, y is not None, task is _classify)
    tables = [_figures(result, goal, record), *_moved(result.columns)]
    if not options.report:
        return Checked(record, summary, tables, has_changed, None)
    from metricfit.report._drift_page import drift_page  # matplotlib is slow to import

    source = "standard input" if options.data == "-" else os.path.basename(options.data)
    title = f"{source} against the training rows of {os.path.basename(options.model_file)}"
    page = drift_page(title, summary, tables, Inspection(model, model._read(X)))
    return Checked(record, summary, tables, has_changed, page)


def _of_classifier(saved: Any, options: CommandOptions) -> tuple[Goal, Any, Any, dict[str, Any]]:
    model = SavedClassifier(saved)
    inputs, cases = model.recent(options)
    told = {"sample_weight": cases.weights, "costs": inputs.costs, "sensitive_features": inputs.groups}
    return model.goal, inputs.raw, cases.y, told


def _of_forecast(saved: Any, options: CommandOptions) -> tuple[Goal, Any, Any, dict[str, Any]]:
    model = SavedRegressor(saved)
    table, target = read_recent(model.encoder, options)
    roles = role_columns(table, str(target), options)
    with naming(options.data):
        table, y = (table, None) if target is None else read_outcomes(table, target, model.reading)
        X, context = model.read(table, [*filter(None, [target]), *roles.values()])
        plans = None if y is None else model.plans(table, context)
    weights = read_cases(table, np.zeros(len(table)), None, roles, options.data).weights
    goal = Goal(model.cost, np.empty(0), gains=model.cost.greater_is_better)
    return goal, X, y, {"sample_weight": weights, "context": context or None if plans is None else plans}


def _summary(result: Check, has_labels: bool, can_retune: bool) -> str:
    columns = result.columns.sort_values("shift", ascending=False)
    remedy = "`metricfit retune --data` renews the decision" if can_retune else "fit again on recent rows"
    labelled = " once some hundreds of these rows have labels" * (can_retune and not has_labels)
    text = {
        "unchanged": "The columns are like those of training.",
        "too few rows": "They show no change, but would hide most.",
        "base rate": f"The classes have new shares, which explains the columns; {remedy}.",
        "columns moved": f"The rows differ in {listing(columns.index[columns['moved']], 3)}; {remedy}{labelled}.",
        "broken": " ".join(f"{name!r} {fault}." for name, fault in columns["fault"].items() if fault),
    }[result.verdict]
    if result.calibration_fits is not None:
        text += " The probabilities still fit the labels." if result.calibration_fits else ""
        text += "" if result.calibration_fits else " The probabilities no longer fit the labels."
    return f"Verdict: {result.verdict}. {text}"


def _figures(result: Check, goal: Goal, record: dict[str, Any]) -> TextTable:
    def shown(value: float | None) -> str:
        return "-" if value is None or np.isnan(value) else goal.shown(value)

    how = "measured" if record["has_labels"] else "estimated"
    rows = [[goal.heading, shown(record["estimate"]), how if result.estimate is not None else "unknown"]]
    if shown(record["held_out"]) != "-":
        rows.append([f"{goal.heading}, when the decision was set", shown(record["held_out"]), "measured"])
    shares = result.prevalence or {}
    if isinstance(result.prevalence, float):
        shares = {goal.classes.tolist()[goal.positive]: result.prevalence}
    rows += [[f"share of {label!r}", figure(share), how] for label, share in list(shares.items())[:20]]
    states = {True: "met", False: "missed", None: "estimated"}
    rows += [[one["constraint"], figure(one["value"]), states[one["met"]]] for one in result.constraints]
    footnote = "An estimate trusts the model's probabilities, which drift can spoil." * (how == "estimated")
    return TextTable([f"{record['n_samples']:,} rows", "value", ""], rows, footnote * (result.estimate is not None))


def _moved(columns: pd.DataFrame) -> list[TextTable]:
    moved = columns[columns["moved"]].sort_values("shift", ascending=False)
    rows = [[str(name), f"{one['shift']:.0%}", "broken" if one["fault"] else "moved"] for name, one in moved.iterrows()]
    return [TextTable(["column", "rows that changed bins", ""], rows)] if rows else []
