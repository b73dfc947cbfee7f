"""Results as tables of text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from metricfit._checks import Array, Floats
from metricfit.metrics import get
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._labels import factorize, locate
from metricfit.report._goal import Answers, Goal
from metricfit.report._judges import BaseJudge, Judgement, LabelJudge


class TextTable(NamedTuple):
    """Text in columns, for a terminal or a page."""

    headings: list[str]
    rows: list[list[str]]
    footnote: str = ""


class Confusion(NamedTuple):
    """How many rows of each true label got each action."""

    truths: list[Any]
    actions: list[Any]
    counts: Array

    @classmethod
    def of(cls, goal: Goal, y: Array, predicted: Array, weights: Floats | None = None) -> "Confusion":
        """The classes come first, in their order, unless a cost file named other actions."""
        classes = goal.classes.tolist()
        truth_codes, labels = factorize(y)
        action_codes, taken = factorize(predicted)
        truths = list(dict.fromkeys([*classes, *labels]))
        actions = list(dict.fromkeys([*(goal.own_actions or classes), *goal.actions, *taken]))
        counts = np.zeros((len(truths), len(actions)), dtype=int if weights is None else float)
        places = locate(labels, truths, "labels")[truth_codes], locate(taken, actions, "actions")[action_codes]
        np.add.at(counts, places, 1 if weights is None else weights)
        return cls(truths, actions, counts)

    def table(self) -> TextTable:
        rows = [[str(truth), *(f"{n:.10g}" for n in row)] for truth, row in zip(self.truths, self.counts, strict=True)]
        return TextTable(["truth \\ predicted", *map(str, self.actions)], rows)


def constraint_cells(reports: Sequence[ConstraintReport]) -> list[str]:
    return [f"{report['value']:.4f} {'met' if report['met'] else 'missed'}" for report in reports]


def baseline_of(judge: BaseJudge, results: Mapping[str, Judgement]) -> Judgement | None:
    return next((result for name, result in reversed([*results.items()]) if name.startswith(judge.baseline)), None)


def results_table(title: str, judge: BaseJudge, results: Mapping[str, Judgement], footnote: str = "") -> TextTable:
    """Return a row for each result. Money is also summed, and set against the baseline."""
    goal, size, baseline = judge.goal, judge.cases.counted.sum(), baseline_of(judge, results)
    rows = []
    for name, result in results.items():
        bounds = "-" if math.isnan(result.interval[0]) else " to ".join(map(goal.shown, result.interval))
        cells = {goal.heading: goal.shown(result.value), "95% interval": bounds}
        if goal.is_money and baseline is not None:
            cells["total"] = f"{result.value * size:,.2f}"
            cells[f"lead over {judge.baseline}"] = f"{judge.lead(result, baseline)[0] * size:+,.2f}"
        cells |= {detail: figure(value) for detail, value in result.details.items()}
        rows.append([name, *cells.values(), *constraint_cells(result.constraints)])
    return TextTable([title, *cells, *(report["constraint"] for report in result.constraints)], rows, footnote)


def figure(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.4f}"


def by_group(judge: BaseJudge, answers: Answers, name: str, groups: Array) -> TextTable:
    """Return a row for each group: its size, how many are positive, how many are acted on, and its own result."""
    goal = judge.goal
    shares = {}
    if len(goal.classes) == 2:
        shares["positive"] = judge.cases.y == goal.classes[goal.positive]
        shares["acted on"] = answers.actions != goal.classes[1 - goal.positive]
    if goal.is_money:
        shares["acted on"] = answers.actions != goal.idle_action(judge.cases.y)
    if goal.metric.needs_groups:  # such a metric has no value within one group
        goal = replace(goal, metric=get("recall", pos_label=goal.metric.pos_label))
    rows = []
    for group in sorted(set(groups[judge.cases.counted > 0]), key=str):
        is_member = groups == group
        cases = replace(judge.cases[is_member], sensitive=None)
        try:
            value = LabelJudge(goal, cases).value(answers.take(is_member))
        except ValueError:  # the group lacks a class that the metric needs
            value = math.nan
        cells = [f"{np.average(marked[is_member], weights=cases.weights):.1%}" for marked in shares.values()]
        rows.append([str(group) or "(missing)", f"{len(cases):,}", *cells, figure(value)])
    return TextTable([name, "rows", *shares, goal.heading], rows)
