"""From training data to weights and a decision rule: for costs and for confusion metrics."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from metricfit._checks import Floats
from metricfit._warnings import warn
from metricfit.decisions._rules import CutRule, GameRule, Rule, crossing
from metricfit.decisions._threshold import Cut, best_cut
from metricfit.estimators._training import Training
from metricfit.estimators.classifier._spaces import Spaces
from metricfit.games._batches import FreeCountBatches
from metricfit.games._losses import CostLoss, temperature_of
from metricfit.games.cost._game import CostGame, RowCostGame
from metricfit.games.free_count._game import check_options
from metricfit.metrics import ConfusionMetric, Ordinal
from metricfit.metrics._base import ConstraintReport, CostTable
from metricfit.metrics._costs import CostMetric
from metricfit.metrics._labels import label_array, locate
from metricfit.metrics._multiclass import QuadraticKappa
from metricfit.metrics._row_costs import arranged
from metricfit.problems._counts import fit_confusion
from metricfit.solvers._cutting_planes import fit_batches
from metricfit.solvers._fits import fit_loss
from metricfit.solvers._result import LinearFit, Settings


@dataclass(frozen=True)
class Trained:
    """Scores are ``features @ coef.T + intercept - cut``, where a kernel model's features are its kernel's values."""

    fit: LinearFit
    coef: Floats
    intercept: Floats
    cut: float | Floats
    rule: Rule
    exact: bool = True
    constraints: list[ConstraintReport] = field(default_factory=list)


def game_rule(data: Training, smoothing: float, table: CostTable | None = None) -> GameRule:
    """Return the decision rule of a cost metric, or of the table that stands for another metric."""
    classes, temperature = data.classes.tolist(), temperature_of(smoothing)
    if table is None:
        assert isinstance(data.metric, CostMetric)
        table = data.metric.cost_table(classes)
    shift = 0.0
    if len(classes) == 2:
        first, second = locate(classes, table.actions, "the actions")
        shift = crossing(CostGame(table), temperature, first, second)
    actions = data.classes if list(table.actions) == classes else label_array(table.actions)
    return GameRule(actions, temperature, table.costs, table.positions, shift, data.costs is not None)


def cost_loss(data: Training, rule: GameRule, smoothing: float, mean_unit: float | None = None) -> CostLoss:
    if data.costs is None:
        return CostLoss(rule.game(), data.codes, data.weights, smoothing)
    assert isinstance(data.metric, CostMetric)
    game = RowCostGame(arranged(data.metric, data.costs, data.classes.tolist(), rule.actions.tolist()))
    weights = game.importance(mean_unit or float(np.average(game.units, weights=data.weights)), rule.temperature)
    return CostLoss(game, data.codes, weights if data.weights is None else weights * data.weights, smoothing)


def level_positions(model: Any, data: Training) -> Floats | None:
    """Return where the classes lie on the one direction of the cut-point form: centred, and a step apart on average."""
    if (
        model.ordinal_form != "cut_points"
        or len(data.classes) == 2
        or not isinstance(data.metric, Ordinal | QuadraticKappa)
    ):
        return None
    positions = data.metric.positions(data.classes.tolist())
    return (positions - positions.mean()) * (len(positions) - 1) / np.ptp(positions)


def costs(model: Any, data: Training, spaces: Spaces, settings: Settings) -> Trained:
    rule = game_rule(data, model.smoothing)
    loss = cost_loss(data, rule, model.smoothing)
    if len(always := np.flatnonzero((loss.game.costs == 0).all(axis=1))):
        action = rule.actions.tolist()[always[0]]
        warn(f"Always answering {action!r} is as cheap as any other action; check the costs.")
    space = spaces(model.fit_intercept, level_positions(model, data))
    fit = fit_loss(loss, space, settings)
    return Trained(fit, *space.expand(fit.weights), rule.shift, rule)


def cut_rule(data: Training, temperature: float, link: Floats | None = None) -> CutRule:
    """Return the rule of a confusion metric, given the positive class's log-odds against its score."""
    link = np.zeros((2, 1)) if link is None else link
    return CutRule(data.classes, temperature, link if data.sign > 0 else -link[:, ::-1])


def fixed_count(model: Any, data: Training, spaces: Spaces, settings: Settings) -> Trained:
    metric, sign, space = data.metric, data.sign, spaces(False)
    assert isinstance(metric, ConfusionMetric)
    positive = data.positive
    found = fit_confusion(metric, space, positive, data.weights, model.smoothing, model.confidence, settings)
    loss, cut = found.loss, found.cut
    rule = cut_rule(data, loss.temperature, loss.link(found.scores - cut.threshold) if loss.temperature else None)
    no_better = loss.temperature == 0 and settings.C * loss.constant_loss <= found.fit.objective * (1 + settings.tol)
    warn_about(metric, cut, no_better or float(np.ptp(found.scores)) <= 1e-9, model.confidence)
    exact, reports = loss.payoffs.stand_in is None, metric.report_constraints(cut.counts)
    return Trained(found.fit, *space.expand(sign * found.fit.weights), sign * cut.threshold, rule, exact, reports)


def free_count(model: Any, data: Training, spaces: Spaces, settings: Settings) -> Trained:
    metric = ConfusionMetric("accuracy") if str(data.metric) == "accuracy" else data.metric
    if not isinstance(metric, ConfusionMetric) or len(data.classes) > 2:
        raise ValueError("game='free_count' is for two classes and a metric of their confusion matrix; leave it out.")
    check_options(weighted=bool((data.counted != 1).any()))
    sign, space, game = data.sign, spaces(model.fit_intercept), FreeCountBatches(metric)
    positive = data.positive
    fit = fit_batches(game, space, positive.astype(np.float64), model.batch_size, settings)
    scores = space.scores(fit.weights)[:, 0]
    cut = best_cut(metric, scores, positive, None, model.confidence)
    warn_about(metric, cut, float(np.ptp(scores)) <= 1e-9, model.confidence)
    rule, exact = cut_rule(data, 0.0), game.game(min(model.batch_size, len(scores))).exact
    return Trained(
        fit, *space.expand(sign * fit.weights), sign * cut.threshold, rule, exact, metric.report_constraints(cut.counts)
    )


def warn_about(metric: ConfusionMetric, cut: Cut, flat: bool, confidence: float | None) -> None:
    """Warn if there was nothing to learn, nothing was learnt, or a constraint is not met."""
    messages = []
    if constant := metric.best_constant(float(cut.counts.ap[0]), float(cut.counts.an[0])):
        example = "recall given precision" if constant == "positive" else "specificity given recall"
        messages.append(
            f"Predicting every row {constant} maximises {str(metric)!r}, so there is nothing to learn; "
            f"add a constraint, as in '{example} >= 0.8'."
        )
    elif flat:
        messages.append(
            "The fitted scores are constant, or no better than that; raise smoothing, or check the features."
        )
    if cut.shortfall > 0:
        reports = metric.report_constraints(cut.counts)
        reached = "; ".join(f"{c['constraint']} (best value reached: {c['value']:.4g})" for c in reports)
        margin = "" if confidence is None else f" with confidence {confidence:g}"
        messages.append(f"The constraints cannot all be met{margin} on the training rows: {reached}. Loosen a bound.")
    for message in messages:
        warn(message)
