"""The page of ``fit --report``: what a model achieves, for a reader who did not build it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from metricfit._checks import Array
from metricfit.report import _html as html
from metricfit.report._cases import Cases
from metricfit.report._charts import calibration_chart, trade_off, trade_off_chart
from metricfit.report._folds import MAX_SHUFFLED_COLUMNS, OURS
from metricfit.report._judge import interval
from metricfit.report._results import MAX_SHOWN_CLASSES, Confusion, Table, by_group
from metricfit.report._validation import Validation

MAX_GROUPS = 12
_MAX_FEATURES = 12


@dataclass(frozen=True)
class Subject:
    """What was fitted. ``y`` and each of ``groups`` have a value for every row; ``tables`` are more on the groups."""

    data: str
    target: str
    model: str
    y: Array
    columns: Sequence[str]
    left_out: Sequence[str]
    groups: Mapping[str, Array] = field(default_factory=dict)
    tables: Sequence[Table] = ()


def model_page(subject: Subject, validation: Validation) -> str:
    parts = [
        html.paragraph(_headline(validation), "verdict"),
        *_data(subject, validation),
        *_result(validation),
        *_thousand_cases(validation),
        *features_section(validation.importances, validation.judge.goal.heading),
        *_trade_off(validation),
        *_calibration(validation),
        *_groups(subject, validation),
    ]
    return html.document(f"A model of {subject.target}, from {subject.data}", parts)


def _amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:,.2f}"


def _headline(validation: Validation) -> str:
    goal, ours, idle = validation.judge.goal, validation.results[OURS], validation.idle
    lead, resampled = validation.lead_over(idle)
    low, high = interval(resampled)
    if goal.is_money:
        verb = ("earns" if goal.gains else "saves") if lead >= 0 else "loses"
        bounds = sorted(1000 * math.copysign(1, lead) * bound for bound in (low, high))
        text = (
            f"Against doing nothing, the model {verb} {_amount(1000 * abs(lead))} for every 1,000 cases "
            f"(95% interval {_amount(bounds[0])} to {_amount(bounds[1])})."
        )
    else:
        text = (
            f"On cases that it had not seen, the model reaches {ours.value:.3f} on {goal.heading} (95% interval "
            f"{ours.interval[0]:.3f} to {ours.interval[1]:.3f}). Doing nothing reaches {idle.value:.3f}."
        )
    if high < 0 and all(report["met"] for report in idle.constraints):
        text += " The model is worse than doing nothing."
    elif not low > 0 and all(report["met"] for report in idle.constraints):
        text += " The difference could be chance."
    for report in ours.constraints:
        text += f" It {'meets' if report['met'] else 'misses'} {report['constraint']}, at {report['value']:.3f}."
    return text


def data_sentence(subject: Subject) -> str:
    text = (
        f"A {subject.model} model learned {subject.target} from {len(subject.y):,} rows and {len(subject.columns):,} "
        f"column(s) of {subject.data}."
    )
    if subject.left_out:
        text += f" It does not use {', '.join(subject.left_out[:20])}{' and more' if subject.left_out[20:] else ''}."
    return text


def _data(subject: Subject, validation: Validation) -> Iterator[str]:
    goal = validation.judge.goal
    yield html.heading("The data")
    text = data_sentence(subject)
    if len(goal.classes) == 2:
        text += f" The positive class is {goal.classes.tolist()[goal.positive]!r}."
    yield html.paragraph(text)
    labels, counts = np.unique(subject.y, return_counts=True)
    if len(labels) <= MAX_SHOWN_CLASSES:
        rows = [[str(label), f"{n:,}", f"{n / counts.sum():.1%}"] for label, n in zip(labels, counts, strict=True)]
        yield html.side_by_side([html.table(Table([subject.target, "rows", "share"], rows))])


def _result(validation: Validation) -> Iterator[str]:
    yield html.heading("The result")
    yield html.side_by_side([html.table(validation.table())])
    yield html.paragraph(f"{validation.verdict()} {method_sentence(validation.judge.cases)}", "note")


def method_sentence(cases: Cases) -> str:
    method = "Each row was judged by a copy of the model that was fitted without it"
    if cases.times is not None:
        method = "Each row was judged by a copy of the model that was fitted on earlier rows"
    if cases.groups is not None:
        method += ", and without the rest of its group"
    weighting = "" if cases.weights is None else " Rows count by their weights."
    return (
        f"{method}.{weighting} An interval shows how much the figure would vary with other cases of the same kind; it "
        "does not cover a change in the world."
    )


def _thousand_cases(validation: Validation) -> Iterator[str]:
    goal, cases = validation.judge.goal, validation.judge.cases
    truths, actions, counts = Confusion.of(goal, cases.y, validation.answers.actions, cases.weights)
    if max(len(truths), len(actions)) > MAX_SHOWN_CLASSES:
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
    yield html.side_by_side([html.table(Table(["the model says", *map(str, actions), "all"], rows))])


def _ranked_columns(importances: Mapping[str, float]) -> list[tuple[str, float]]:
    defined = ((name, loss) for name, loss in importances.items() if math.isfinite(loss))
    return sorted(defined, key=lambda column: -column[1])


def features_section(importances: Mapping[str, float], measure: str) -> Iterator[str]:
    yield html.heading("The features that matter")
    if not importances:
        yield html.paragraph(f"Columns are weighed only if there are at most {MAX_SHUFFLED_COLUMNS}.")
        return
    shown = [(name, loss) for name, loss in _ranked_columns(importances)[:_MAX_FEATURES] if loss > 0]
    if not shown:
        yield html.paragraph("No single column makes a difference to the result.")
        return
    rows = [[name, f"{loss:.4f}"] for name, loss in shown]
    bars = [loss / shown[0][1] for _, loss in shown]
    yield html.side_by_side([html.table(Table(["column", "worse when shuffled, by"], rows), bars=bars)])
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


def _groups(subject: Subject, validation: Validation) -> Iterator[str]:
    ranked = [name for name, _ in _ranked_columns(validation.importances) if name in subject.groups]
    names = list(dict.fromkeys([*ranked, *subject.groups]))
    yield html.heading("Groups")
    if not names:
        yield html.paragraph(f"No column parts the rows into {MAX_GROUPS} or fewer named groups.")
        return
    shown = names if subject.tables else names[:3]
    tables = (
        by_group(validation.judge, validation.answers, name, subject.groups[name][validation.rows]) for name in shown
    )
    yield html.side_by_side(map(html.table, tables))
    yield html.paragraph("The held-out rows by group. The figures of a small group are noisy.", "note")
    for table in subject.tables:
        yield html.side_by_side([html.table(table)]) + html.paragraph(table.footnote, "note")
