"""Trainers of the metrics that are built from other games: rankings, macro averages and weighted kappa."""

from dataclasses import replace
from typing import Any

import numpy as np

from metricfit._checks import Floats
from metricfit.decisions._offsets import best_offsets
from metricfit.decisions._rules import LargestRule
from metricfit.decisions._threshold import best_cut
from metricfit.estimators._trainers import Trained, fixed_count, game_rule, level_positions
from metricfit.estimators._training import Training
from metricfit.estimators.classifier._spaces import Spaces
from metricfit.games._losses import CostLoss
from metricfit.games.ranking._game import RankedLoss
from metricfit.metrics import ConfusionMetric, get
from metricfit.metrics._base import CostTable
from metricfit.metrics._multiclass import Macro, QuadraticKappa, kappa_costs
from metricfit.metrics._ranking import AtTop, RankingMetric
from metricfit.problems._counts import fit_confusion
from metricfit.solvers._fits import fit_loss
from metricfit.solvers._result import LinearFit, Settings

_KAPPA_ROUNDS = 8


def ranking_threshold(metric: RankingMetric, scores: Floats, positive: Any, weights: Floats | None) -> float:
    """Return the score that parts the top rows from the rest; for AUC, the cut furthest above the diagonal."""
    if not isinstance(metric, AtTop):
        return best_cut(ConfusionMetric("informedness"), scores, positive, weights).threshold
    order = np.argsort(-scores)
    passed = np.cumsum(np.ones(len(scores)) if weights is None else weights[order])
    last = scores[order[min(len(order) - 1, int(np.searchsorted(passed, metric.n_top(passed[-1]))))]]
    return float(last + np.max(scores[scores < last], initial=scores.min() - 2)) / 2


def ranking(model: Any, data: Training, spaces: Spaces, settings: Settings) -> Trained:
    assert isinstance(data.metric, RankingMetric)
    sign, space = data.sign, spaces(False)
    positive = data.positive
    fit = fit_loss(RankedLoss(data.metric, positive, data.weights, model.smoothing), space, settings)
    threshold = ranking_threshold(data.metric, space.scores(fit.weights)[:, 0], positive, data.weights)
    return Trained(fit, *space.expand(sign * fit.weights), sign * threshold, LargestRule(data.classes))


def as_binary(data: Training) -> Training:
    """Return two-class data with its macro average or weighted kappa as the confusion metric that it then is."""
    if len(data.classes) > 2 or not isinstance(data.metric, Macro | QuadraticKappa):
        return data
    return replace(data, metric=data.metric.as_confusion())


def macro(model: Any, data: Training, spaces: Spaces, settings: Settings) -> Trained:
    """Fit one fixed-count game for each class, or at infinite smoothing one softmax; then tune the offsets."""
    metric, k = data.metric, len(data.classes)
    assert isinstance(metric, Macro)
    if k == 2:
        return replace(fixed_count(model, as_binary(data), spaces, settings), rule=LargestRule(data.classes))
    if np.isinf(model.smoothing):
        space, game = spaces(model.fit_intercept), game_rule(replace(data, metric=get("accuracy")), np.inf).game()
        fit, cuts, exact = (
            fit_loss(CostLoss(game, data.codes, data.weights, np.inf), space, settings),
            np.zeros(k),
            True,
        )
    else:
        space, found = spaces(False), []
        for j in range(k):
            # The last fit may have been a softmax, whose weights end in an intercept, or suit only a kernel's dual.
            known = settings.guess if spaces.gram is None else None
            own = replace(settings, guess=None if known is None else known[j : j + 1, : data.X.shape[1]])
            found.append(fit_confusion(metric.binary, space, data.codes == j, data.weights, model.smoothing, None, own))
        fit = LinearFit(
            np.concatenate([one.fit.weights for one in found], axis=-2),
            sum(one.fit.objective for one in found),
            sum(one.fit.bound for one in found),
            max(one.fit.n_iter for one in found),
        )
        cuts, exact = (
            np.array([one.cut.threshold for one in found]),
            all(one.loss.payoffs.stand_in is None for one in found),
        )
    cuts -= best_offsets(metric, space.scores(fit.weights) - cuts, data.codes, data.weights)
    return Trained(fit, *space.expand(fit.weights), cuts, LargestRule(data.classes), exact)


def kappa_table(data: Training, ratio: float) -> CostTable:
    assert isinstance(data.metric, QuadraticKappa)
    truths = data.metric.positions(data.classes.tolist())
    mean = float(np.average(truths[data.codes], weights=data.weights))
    return kappa_costs(truths, data.metric.levels or data.classes.tolist(), ratio, mean)


def kappa(model: Any, data: Training, spaces: Spaces, settings: Settings) -> Trained:
    """Dinkelbach's method: fit the costs that the current kappa implies, until it no longer moves."""
    if len(data.classes) == 2:
        return fixed_count(model, as_binary(data), spaces, settings)
    space, ratio, found = spaces(model.fit_intercept, level_positions(model, data)), spaces.ratio, []
    for _ in range(_KAPPA_ROUNDS):
        rule = game_rule(data, model.smoothing, kappa_table(data, ratio))
        fit = fit_loss(CostLoss(rule.game(), data.codes, data.weights, model.smoothing), space, settings)
        reached = 1 - data.metric(data.labels, rule.decide(space.scores(fit.weights)), data.weights)
        found.append((reached, Trained(fit, *space.expand(fit.weights), 0.0, rule)))
        if abs(min(reached, 0.9) - ratio) < 0.02:
            break
        ratio, settings = min(reached, 0.9), replace(settings, guess=fit.weights)
    spaces.ratio = ratio
    return min(found, key=lambda pair: pair[0])[1]
