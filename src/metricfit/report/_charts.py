"""The charts of the pages. They hold no text from the data, which their fonts might lack."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from metricfit._checks import Array, Floats
from metricfit.metrics._labels import label_array
from metricfit.report._goal import Answers
from metricfit.report._judges import BaseJudge

_COLOURS = ("#3465a4", "#c4700e")
_N_POINTS = 60
MAX_DOTS = 600


class OperatingPoint(NamedTuple):
    """One way to decide: the share of rows acted on, its value, and whether it meets the constraints."""

    share: float
    value: float
    met: bool
    recall: float
    precision: float


class TradeOff(NamedTuple):
    """The points from acting on no row to acting on all, most promising first, and the model's own."""

    curve: list[OperatingPoint]
    chosen: OperatingPoint


def trade_off(judge: BaseJudge, answers: Answers) -> TradeOff | None:
    """With money, rows are acted on in the order of their expected saving, by their own costs; otherwise by score."""
    goal, cases = judge.goal, judge.cases
    actions = label_array(goal.actions)
    if goal.is_money and answers.probabilities is not None:
        idle = goal.actions.index(goal.idle_action(cases.y))
        expected = (answers.probabilities[:, None] @ goal.costs_of(goal.classes.tolist(), cases.costs))[:, 0]
        others = np.where(np.arange(len(actions)) == idle, np.inf, expected)
        acted = others.argmin(axis=1)
        priority = expected[:, idle] - others.min(axis=1)
    elif len(goal.classes) == 2 and answers.scores is not None and not goal.own_actions:
        idle = goal.actions.index(goal.classes[1 - goal.positive])
        acted = np.full(len(cases), goal.actions.index(goal.classes[goal.positive]))
        priority = answers.scores[:, 0]
    else:
        return None
    weights = cases.counted
    is_positive = cases.y == goal.classes[goal.positive]

    def point(taken: Array) -> OperatingPoint:
        acts = goal.codes(taken) != idle
        hits = weights[acts & is_positive].sum()
        own = answers._replace(actions=taken)
        return OperatingPoint(
            share=np.average(acts, weights=weights),
            value=judge.value(own),
            met=all(report["met"] for report in judge.constraints(own)),
            recall=hits / (weights[is_positive].sum() or np.nan),
            precision=hits / (weights[acts].sum() or np.nan),
        )

    # Most choices lie among the first rows, so the points are denser there.
    thresholds = np.unique(np.quantile(priority, 1 - np.linspace(0, 1, _N_POINTS) ** 2, method="nearest"))
    curve = [point(actions[np.where(priority >= threshold, acted, idle)]) for threshold in [np.inf, *thresholds[::-1]]]
    return TradeOff(curve, point(answers.actions))


def trade_off_chart(judge: BaseJudge, trade_offs: Mapping[str, TradeOff]) -> Figure:
    goal = judge.goal
    panels = [] if goal.metric.takes_scores else [("share", "value")]
    panels += [] if goal.is_money else [("recall", "precision")]
    labels = {
        "share": "share of cases acted on",
        "value": goal.heading if goal.heading.isascii() else "the metric",
        "recall": "recall: share of positives found",
        "precision": "precision: share of flags that are right",
    }
    figure = Figure(figsize=(9 if len(panels) > 1 else 6.5, 3.5), layout="constrained")
    for ax, (across, up) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for (name, (curve, chosen)), colour in zip(trade_offs.items(), _COLOURS, strict=False):
            x, y, met = (np.array([getattr(point, part) for point in curve]) for part in (across, up, "met"))
            ax.plot(x, y, color=colour, label=name)
            if goal.metric.constraints:
                ax.plot(x, np.where(met, y, np.nan), color=colour, linewidth=7, alpha=0.3, label="constraints met")
            ax.plot(getattr(chosen, across), getattr(chosen, up), "o", color=colour, mec="black", label="chosen point")
        _label(ax, labels[across], labels[up][:45], "xy" if up == "precision" else "x")
    handles, names = figure.axes[0].get_legend_handles_labels()
    legend = dict(zip(names, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside upper left", ncols=len(legend), frameon=False)
    return figure


def calibration(judge: BaseJudge, probabilities: Floats) -> tuple[Floats, Floats, Floats]:
    """Return, for up to ten bins of like size, the mean probability, the share that came true and its standard error.

    The probability is that of the positive class or, among many, of each row's likeliest one.
    """
    goal, weights = judge.goal, judge.cases.counted
    n_rows = len(weights)
    columns = np.full(n_rows, goal.positive) if len(goal.classes) == 2 else probabilities.argmax(axis=1)
    stated = probabilities[np.arange(n_rows), columns]
    came_true = judge.cases.y == goal.classes[columns]
    n_bins = int(np.clip(n_rows // 30, 2, 10))
    bins = np.searchsorted(np.quantile(stated, np.arange(1, n_bins) / n_bins), stated)
    sums = np.array([np.bincount(bins, weights * part) for part in (1, stated, came_true, weights)])
    sizes = sums[0, sums[0] > 0]
    mean, observed, mean_weight = sums[1:, sums[0] > 0] / sizes
    return mean, observed, np.sqrt(np.abs(observed * (1 - observed)) * mean_weight / sizes)


def calibration_chart(judge: BaseJudge, probabilities: Floats) -> Figure:
    stated, observed, error = calibration(judge, probabilities)
    figure = Figure(figsize=(5, 3.5), layout="constrained")
    ax = figure.subplots()
    top = min(1.0, 1.1 * max(stated.max(), observed.max()))
    ax.plot([0, top], [0, top], ":", color="0.5", label="perfect")
    bars = np.minimum(2 * error, [observed, np.abs(1 - observed)])
    ax.errorbar(stated, observed, bars, fmt="o-", color=_COLOURS[0], label="the model")
    _label(ax, "probability that the model states", "share that came true", "xy")
    ax.legend(frameon=False)
    return figure


def outcome_chart(outcomes: Floats, actions: Floats, are_comparable: bool) -> Figure:
    drawn = np.random.default_rng(0).permutation(len(actions))[:MAX_DOTS]
    figure = Figure(figsize=(6.5, 3.8), layout="constrained")
    ax = figure.subplots()
    ax.plot(actions[drawn], outcomes[drawn], ".", color=_COLOURS[0], alpha=0.5)
    if are_comparable:
        ends = [actions[drawn].min(), actions[drawn].max()]
        ax.plot(ends, ends, ":", color="0.3", label="outcome equals action")
        ax.legend(frameon=False)
    _label(ax, "action", "outcome")
    return figure


def _label(ax: Axes, across: str, up: str, percentages: str = "") -> None:
    """``percentages`` names the axes that show shares: x, y or both."""
    ax.set_xlabel(across)
    ax.set_ylabel(up, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    for name in percentages:
        getattr(ax, f"{name}axis").set_major_formatter(PercentFormatter(1))
