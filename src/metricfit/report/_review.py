"""What a reviewer who files the page of ``fit --report`` also needs: its costs, its periods and some of its cases."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Floats
from metricfit.metrics import get
from metricfit.model.schema._cells import match_name
from metricfit.model.schema._columns import DateColumn
from metricfit.report import _html as html
from metricfit.report._goal import Goal
from metricfit.report._judges import MAX_CLASSES
from metricfit.report._results import TextTable, figure
from metricfit.report._validation import Dataset, Validation

_N_PERIODS, _N_REASONS = 6, 3


def ranking(validation: Validation) -> Iterator[str]:
    goal, cases, answers = validation.judge.goal, validation.judge.cases, validation.answers
    if len(goal.classes) == 2 and answers.scores is not None:
        scores = answers.scores[:, 0] if answers.probabilities is None else answers.probabilities[:, goal.positive]
        auc = get("roc_auc")(cases.y == goal.classes[goal.positive], scores, cases.weights)
        yield html.paragraph(f"The AUC is {auc:.3f}: the chance that a positive case is ranked above a negative one.")


def terms(goal: Goal, signs: Mapping[str, int] | None) -> Iterator[str]:
    """Say what the model was told: its costs, and the columns in which it is monotone."""
    if goal.is_money and not goal.metric.takes_outcomes and len(goal.classes) <= MAX_CLASSES:
        classes, word = goal.classes.tolist(), "gain" if goal.gains else "cost"
        costs = goal.costs_of(classes, None)[0] * (-1 if goal.gains else 1) + 0.0
        rows = [[f"truly {label}", *map("{:,.6g}".format, own)] for label, own in zip(classes, costs, strict=True)]
        yield html.heading(f"The {word}s used")
        yield html.side_by_side([html.table(TextTable(["the model says", *map(str, goal.actions)], rows))])
        if goal.metric.columns:
            yield html.paragraph(f"These are means: each case's {word}s depend on {', '.join(goal.metric.columns)}.")
    if signs:
        rules = (f"never {'falls' if sign > 0 else 'rises'} as {name} rises" for name, sign in signs.items())
        yield html.heading("Monotone columns")
        yield html.paragraph(f"With all else equal, the model's answer {', and '.join(rules)}.")


def periods(validation: Validation, rows: Dataset, column: str | None) -> Iterator[str]:
    judge, times = validation.judge, validation.judge.cases.times
    if times is None or rows.cases.times is None:
        return
    is_number = column and rows.encoder and match_name(column, rows.encoder.schema_.number_columns)
    is_rank = rows.cases.times.min() == 0  # periods such as 2024-03 are only numbered
    if column is None and (dated := _dates_in_order(rows)):
        column, times, is_rank = dated[0], dated[1][validation.rows], False

    def shown(time: float) -> str:
        return (
            f"{time:.10g}" if is_number else f"period {time + 1:g}" if is_rank else str(np.datetime64(int(time), "D"))
        )

    starts = np.unique(np.quantile(times, np.arange(_N_PERIODS) / _N_PERIODS, method="lower"))
    lines = []
    for period in range(len(starts)):
        is_in = starts.searchsorted(times, "right") - 1 == period
        try:
            value = judge[is_in].value(validation.answers.take(is_in))
        except ValueError:  # the period lacks a class that the metric needs
            value = math.nan
        name = " to ".join(dict.fromkeys(map(shown, [times[is_in].min(), times[is_in].max()])))
        lines.append([name, f"{is_in.sum():,}", figure(value)])
    yield html.heading("Results by period")
    yield html.side_by_side([html.table(TextTable([column or "period", "rows", judge.goal.heading], lines))])


def _dates_in_order(rows: Dataset) -> tuple[str, Floats] | None:
    """Return the column of dates that the rows were found to be sorted by, with one date for each time."""
    for column, days in rows.frame.items() if rows.encoder else ():
        if isinstance(column, DateColumn) and ((np.diff(days) >= 0).all() or (np.diff(days) <= 0).all()):
            return column.name, pd.Series(days).groupby(rows.cases.times).transform("min").to_numpy()
    return None


def some_cases(model: Any, rows: Dataset, sensitive: Any) -> Iterator[str]:
    """Show cases from the lowest score to the highest. Their cells stay out of a page that is passed round."""
    watched = model._watched
    places = np.random.default_rng(0).permutation(len(rows.cases))[:200]
    order = np.argsort(watched._unwatched()._scores_of(rows.frame[places]).max(axis=1))
    places = np.unique(places[order[np.linspace(0, len(places) - 1, 5).astype(int)]])
    sample, cases = rows.frame[places], rows.cases[places]
    told: dict[str, Any]
    if watched._metric.takes_outcomes:
        told = {"context": cases.context(watched._metric.columns) or None}
    else:
        told = {"costs": cases.costs, "sensitive_features": None if sensitive is None else sensitive.iloc[places]}
    reasons = watched.explain(sample, **told)
    answer = watched._unwatched()._forecasts if model._makes_plans else watched._unwatched().predict
    actions = answer(model[0].encode(sample.values), **told)
    lines = []
    for place in np.argsort(-reasons.sum(axis=1).to_numpy()):
        pushes = reasons.iloc[place, :-1]
        strongest = pushes[pushes != 0].sort_values(key=abs, ascending=False)[:_N_REASONS]
        cells = [f"{name} {push:+.3g}" for name, push in strongest.items()] + [""] * (_N_REASONS - len(strongest))
        action = f"{actions[place]:.6g}" if actions.dtype.kind == "f" else str(actions[place])
        lines.append([action, f"{reasons.iloc[place].sum():.3g}", *cells])
    classes: Any = getattr(watched, "classes_", ())
    yield html.heading("Some cases, and why")
    header = ["forecast" if model._makes_plans else "the model says", "score", "first reason", "second", "third"]
    yield html.side_by_side([html.table(TextTable(header, lines))])
    yield html.paragraph(
        "Each reason is what a column adds to the score, against a typical case. The cases are from training."
        + (f" A higher score goes with {classes.tolist()[1]!r}." if len(classes) == 2 else ""),
        "note",
    )
