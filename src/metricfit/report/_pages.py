"""The pages of ``--report``: what a model achieves, for a reader who did not build it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from metricfit._checks import Array
from metricfit.model.schema._columns import CategoryColumn
from metricfit.report import _html as html
from metricfit.report._charts import MAX_DOTS, calibration_chart, outcome_chart, trade_off, trade_off_chart
from metricfit.report._goal import Answers, Goal
from metricfit.report._judges import MAX_CLASSES, BaseJudge, interval
from metricfit.report._results import Confusion, TextTable, baseline_of, by_group
from metricfit.report._review import periods, ranking, some_cases, terms
from metricfit.report._validation import MAX_SHUFFLED_COLUMNS, OURS, Dataset, Validation

_MAX_FEATURES = 12
_MAX_GROUPS = 12
_MAX_GROUPINGS = 3
_KINDS = {"rbf": "Gaussian kernel", "poly": "polynomial kernel", "boosted": "boosted tree", "auto": "blended"}


def model_page(
    validation: Validation,
    rows: Dataset,
    source: str,
    kind: str,
    unused: Sequence[str],
    groups: Sequence[TextTable],
    model: Any = None,
    monotone: Mapping[str, int] | None = None,
    time: str | None = None,
    sensitive: Any = None,
) -> str:
    """Describe a ``kind`` of model that was fitted on the ``rows`` of a file.

    ``groups`` are the tables of the sensitive groups, or of a plan's constraints.
    ``model`` is the one that is saved, ``time`` names the column of ``--time``, and ``sensitive`` has each row's group.
    """
    target = str(rows.encoder and rows.encoder.target)
    learned = f"A {_KINDS.get(kind, kind)} model learned {target} from {len(rows.cases):,} rows and "
    learned += f"{len(rows.values):,} column(s) of {source}."
    if unused:
        learned += f" It does not learn from {', '.join(unused[:20])}{' and more' if unused[20:] else ''}."
    parts = [
        html.stamp(),
        html.paragraph(_headline(validation), "verdict"),
        *_data(validation.judge.goal, rows.cases.y, target, learned),
    ]
    parts += [*terms(validation.judge.goal, monotone), *_result(validation), *ranking(validation)]
    parts += periods(validation, rows, time)
    if validation.judge.goal.metric.takes_outcomes:
        parts += [*_constraints(groups), *_actions(validation), *_features(validation)]
    else:
        parts += [*_thousand_cases(validation), *_features(validation), *_trade_off(validation)]
        parts += [*_calibration(validation), *_groups(groups or _by_category(validation, rows))]
    parts += [] if model is None else some_cases(model, rows, sensitive)
    return html.document(f"A model of {target}, from {source}", parts)


def comparison_page(summary: TextTable, judge: BaseJudge, answers: Mapping[str, Answers]) -> str:
    goal, cases = judge.goal, judge.cases
    parts = [
        html.paragraph(summary.footnote, "verdict"),
        html.side_by_side([html.table(summary)]),
        html.paragraph(
            f"Means over the folds of {len(cases)} held-out rows. Leads are paired, with one standard error, widened "
            "because folds share training rows. A lead within two of those is noise.",
            "note",
        ),
    ]
    if len(goal.classes) <= MAX_CLASSES:
        confusions = {name: Confusion.of(goal, cases.y, own.actions, cases.weights) for name, own in answers.items()}
        parts.append(html.heading("Confusion matrices"))
        parts.append(html.side_by_side(html.table(confusion.table(), name) for name, confusion in confusions.items()))
    # The first model only repeats the ranking of the second.
    trade_offs = {name: found for name, own in list(answers.items())[1:] if (found := trade_off(judge, own))}
    if trade_offs and not goal.metric.takes_scores:
        parts.append(html.heading("The metric against the share of rows acted on"))
        parts.append(html.picture(trade_off_chart(judge, trade_offs), "The trade-off of each model"))
    return html.document(f"Does training on {goal.name} help?", parts)


def _headline(validation: Validation) -> str:
    judge, goal, ours = validation.judge, validation.judge.goal, validation.results[OURS]
    idle = baseline_of(judge, validation.results) or ours
    baseline = f"taking the {judge.baseline}" if goal.metric.takes_outcomes else judge.baseline
    lead, resampled = judge.lead(ours, idle)
    if goal.is_money:
        verb = ("earns" if goal.gains else "saves") if lead >= 0 else "loses"
        text = f"Against {baseline}, the model {verb} {goal.shown(1000 * abs(lead))} for every 1,000 cases"
        bounds = interval(math.copysign(1000, lead) * resampled)
    else:
        text = f"On cases that it had not seen, the model reaches {goal.shown(ours.value)} on {goal.heading}"
        bounds = ours.interval
    text += "." if math.isnan(bounds[0]) else f" (95% interval {' to '.join(map(goal.shown, bounds))})."
    if not goal.is_money:
        text += f" {baseline.capitalize()} reaches {goal.shown(idle.value)}."
    low, high = interval(resampled)
    if not low > 0 and all(report["met"] for report in idle.constraints):
        text += f" The model is worse than {baseline}." if high < 0 else " The difference could be chance."
    for report in ours.constraints:
        text += f" It {'meets' if report['met'] else 'misses'} {report['constraint']}, at {report['value']:.3f}."
    return text


def _data(goal: Goal, y: Array, target: str, text: str) -> Iterator[str]:
    if len(goal.classes) == 2:
        text += f" The positive class is {goal.classes.tolist()[goal.positive]!r}."
    if goal.metric.takes_outcomes:
        cost: Any = goal.metric
        text += "" if cost.name else f" Each row's {'gain' if goal.gains else 'cost'} is {cost.text}."
        headings = ["", "least", "10% are below", "median", "10% are above", "greatest"]
        rows = [[target, *map(goal.shown, np.quantile(y, [0, 0.1, 0.5, 0.9, 1]))]]
    else:
        headings = [target, "rows", "share"]
        labels, counts = np.unique(y, return_counts=True)
        rows = [[str(label), f"{n:,}", f"{n / counts.sum():.1%}"] for label, n in zip(labels, counts, strict=True)]
    yield html.heading("The data")
    yield html.paragraph(text)
    if len(rows) <= MAX_CLASSES:
        yield html.side_by_side([html.table(TextTable(headings, rows))])


def _result(validation: Validation) -> Iterator[str]:
    cases, table = validation.judge.cases, validation.table()
    method = "Each row was judged by a copy of the model that was fitted "
    method += "without it" if cases.times is None else "on earlier rows"
    method += "." if cases.groups is None else ", and without the rest of its group."
    method += "" if cases.weights is None else " Rows count by their weights."
    yield html.heading("The result")
    yield html.side_by_side([html.table(table)])
    yield html.paragraph(
        f"{table.footnote} {method} An interval shows how much the figure would vary with other cases of the same "
        "kind; it does not cover a change in the world.",
        "note",
    )


def _constraints(tables: Sequence[TextTable]) -> Iterator[str]:
    for table in tables:
        yield html.heading("The constraints")
        yield html.side_by_side([html.table(table)])
        yield html.paragraph(f"Counted on the latest plans of training. {table.footnote}", "note")


def _actions(validation: Validation) -> Iterator[str]:
    goal, outcomes, actions = validation.judge.goal, validation.judge.cases.y, validation.answers.actions
    cost: Any = goal.metric
    if listed := cost.open_actions.listed:
        labels = cost.open_actions.labels
        kinds = {f"action {label}": actions == number for label, number in zip(labels, listed, strict=True)}
    else:
        kinds = {"outcome above the action": outcomes > actions, "outcome at or below the action": outcomes <= actions}
    judge, rows = validation.judge, []
    paid, weights = judge.row_values(validation.answers)
    for name, marked in kinds.items():
        if weights[marked].any():
            mean_outcome, mean_cost = (np.average(own[marked], weights=weights[marked]) for own in (outcomes, paid))
            means = mean_outcome, judge[marked].reported(mean_cost)
            rows.append([name, f"{weights[marked].sum() / weights.sum():.1%}", *map(goal.shown, means)])
    yield html.heading("What it does")
    yield html.side_by_side([html.table(TextTable(["", "share of cases", "mean outcome", goal.name], rows))])
    yield html.paragraph(f"Each dot below is a held-out case; at most {MAX_DOTS} are drawn.")
    yield html.picture(outcome_chart(outcomes, actions, not listed), "Each held-out outcome against its action")


def _thousand_cases(validation: Validation) -> Iterator[str]:
    goal, cases = validation.judge.goal, validation.judge.cases
    truths, actions, counts = Confusion.of(goal, cases.y, validation.answers.actions, cases.weights)
    if max(len(truths), len(actions)) > MAX_CLASSES:
        return
    # Round so that the cells add up to 1,000: the largest remainders go up.
    exact = 1000 * counts.ravel() / counts.sum()
    whole = np.floor(exact).astype(int)
    whole[np.argsort(whole - exact, kind="stable")[: 1000 - whole.sum()]] += 1
    whole = whole.reshape(counts.shape)
    yield html.heading("What it does to 1,000 cases")
    if len(actions) == 2 == len(truths) and not goal.own_actions:
        positive, label = goal.positive, truths[goal.positive]
        yield html.paragraph(
            f"Of 1,000 cases, {whole[positive].sum()} are positive, with the label {label!r}. The model "
            f"flags {whole[:, positive].sum()}: it finds {whole[positive, positive]}, misses "
            f"{whole[positive, 1 - positive]}, and raises {whole[1 - positive, positive]} false alarms."
        )
    rows = [[f"truly {truth}", *map(str, row), str(row.sum())] for truth, row in zip(truths, whole, strict=True)]
    rows.append(["all", *map(str, whole.sum(axis=0)), "1,000"])
    yield html.side_by_side([html.table(TextTable(["the model says", *map(str, actions), "all"], rows))])


def _features(validation: Validation) -> Iterator[str]:
    importances, measure = validation.importances, validation.judge.goal.heading
    yield html.heading("The features that matter")
    if not importances:
        yield html.paragraph(f"Columns are weighed only if there are at most {MAX_SHUFFLED_COLUMNS}.")
        return
    useful = [(name, loss) for name, loss in importances.items() if 0 < loss < math.inf]
    shown = sorted(useful, key=lambda column: -column[1])[:_MAX_FEATURES]
    if not shown:
        yield html.paragraph("No single column makes a difference to the result.")
        return
    rows = [[name, f"{loss:.4f}"] for name, loss in shown]
    bars = [loss / shown[0][1] for _, loss in shown]
    yield html.side_by_side([html.table(TextTable(["column", "worse when shuffled, by"], rows), bars=bars)])
    yield html.paragraph(
        f"How much worse {measure} gets when a column is shuffled among the held-out rows. That "
        "shows what the model relies on, not what causes the outcome.",
        "note",
    )


def _trade_off(validation: Validation) -> Iterator[str]:
    judge = validation.judge
    if (found := trade_off(judge, validation.answers)) is None:
        return
    yield html.heading("The trade-off")
    text = f"Taking the most promising cases first, the model acts on {found.chosen.share:.1%} of them."
    if judge.goal.metric.constraints:
        text += " The shaded part of the curve meets the constraints."
    if judge.cases.costs is not None:
        text += " Each case counts with its own costs."
    yield html.paragraph(text)
    yield html.picture(trade_off_chart(judge, {"other choices": found}), "The trade-off, with the chosen point")


def _calibration(validation: Validation) -> Iterator[str]:
    yield html.heading("Can its probabilities be trusted?")
    if validation.answers.probabilities is None:
        yield html.paragraph("This model gives scores, which rank the cases, and no probabilities.")
        return
    which = "the positive class" if len(validation.judge.goal.classes) == 2 else "their likeliest class"
    yield html.paragraph(
        f"Each dot is a band of cases with a like probability of {which}. Near the dotted line, the probabilities "
        "mean what they say. The bars are two standard errors."
    )
    yield html.picture(calibration_chart(validation.judge, validation.answers.probabilities), "Calibration")


def _by_category(validation: Validation, rows: Dataset) -> list[TextTable]:
    """Part the held-out rows by each of the most important columns of few categories."""
    groups = {
        column.name: texts[validation.rows]
        for column, texts in zip(rows.encoder.columns_ if rows.encoder else (), rows.values, strict=True)
        if isinstance(column, CategoryColumn) and 1 < len(column.categories) <= _MAX_GROUPS
    }
    names = sorted(groups, key=lambda name: -validation.importances.get(name, 0))[:_MAX_GROUPINGS]
    return [by_group(validation.judge, validation.answers, name, groups[name]) for name in names]


def _groups(tables: Sequence[TextTable]) -> Iterator[str]:
    yield html.heading("Groups")
    if not tables:
        yield html.paragraph(f"No column parts the rows into {_MAX_GROUPS} or fewer named groups.")
        return
    yield html.side_by_side(map(html.table, tables))
    yield html.paragraph("The held-out rows by group. The figures of a small group are noisy.", "note")
