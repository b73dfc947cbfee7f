"""A classifier's decision and probabilities, as in ``model/_policy.py`` and ``_rules.py``."""

from typing import Any

import numpy as np

from metricfit._checks import Array
from metricfit.exporting._graph import repeated
from metricfit.exporting._inputs import GraphInputs
from metricfit.exporting._scorers import unknown
from metricfit.exporting._tensor import NotExportable, cumsum, descending, refusing, softmax, take
from metricfit.metrics._cost_formula import evaluate_cost, parse_cost
from metricfit.metrics._row_costs import arranged
from metricfit.model._policy import Policy
from metricfit.model._rules import CutRule, GameRule, LargestRule, PriceRule, _regrets

_MAX_STEPS, _GAP = 5000, 1e-9


def decided(policy: Policy, scores: Any, inputs: GraphInputs) -> dict[str, Any]:
    """Return the file's outputs."""
    rule = policy.rule
    for own in filter(None, (rule, policy.trained_rule)):
        if type(own) not in (CutRule, GameRule, LargestRule, PriceRule):
            raise unknown("rule", own)
    scores = refusing(scores, ~np.isfinite(scores), "A row has a gap or a size of feature that the model cannot take")
    calibrated = _calibrated(policy, scores)
    threshold: Any = policy.threshold
    if policy.groups is not None and policy.metric.needs_groups:
        threshold = take(threshold[:, None], inputs.groups(policy.groups.index))
    outputs = {"prediction": labelled(rule.actions, _chosen(rule, calibrated - threshold, _costs(policy, inputs)))}
    if policy.calibration is not None:
        outputs["probability"] = softmax(_for_classes(calibrated))
    elif policy.has_probabilities:
        outputs["probability"] = _probabilities(rule, scores)
    return outputs


def labelled(labels: Array, places: Any) -> Any:
    """Return labels as booleans, int64 or float64 if they all are such, and otherwise as text."""
    kinds = {type(label) for label in labels.tolist()}
    dtype = bool if kinds == {bool} else np.int64 if kinds == {int} else np.float64 if kinds <= {int, float} else None
    return take(np.array(labels.tolist(), dtype) if dtype else np.array(list(map(str, labels)), object), places)


def _for_classes(scores: Any) -> Any:
    return scores @ np.array([[0.0, 1.0]]) if scores.shape[1] == 1 else scores


def _calibrated(policy: Policy, scores: Any) -> Any:
    if (calibration := policy.calibration) is None:
        return scores
    if isinstance(rule := policy.trained_rule, PriceRule):
        gains = softmax(scores) * (rule.miss + rule.alarm) + (rule.alarm.max() - rule.alarm)
        scores = np.log(np.maximum(gains, 1e-300))
    if len(calibration.offsets) == 1:
        return calibration.apply(scores)
    linked = scores if calibration.link is None else np.interp(scores, *calibration.link)
    return softmax(calibration.slope * linked + calibration.offsets, "LogSoftmax")


def _costs(policy: Policy, inputs: GraphInputs) -> Any:
    """Return ``costs[row, class, action]``, as ``CostMatrix.row_costs`` and then ``arranged`` give them."""
    metric: Any = policy.metric
    if not metric.columns:
        if policy.needs_costs:
            raise NotExportable("it was fitted with an array of costs; fit it with a CostMatrix that names columns")
        return None
    columns = {name: inputs.price(name) for name in metric.columns}
    zeros = 0 * columns[metric.columns[0]]
    cells = [cell for row in metric.cells for cell in row]
    values = [evaluate_cost(parse_cost(one), None, zeros, columns) if isinstance(one, str) else one for one in cells]
    flat: Any = np.column_stack([zeros + value for value in values])
    flat = refusing(flat, ~np.isfinite(flat), "A row's cost is not finite; correct its columns")
    costs = flat.reshape((-1, len(metric.cells), len(metric.cells[0])))
    if metric.own_actions:
        margin = 1e-3 * (flat.max(axis=1) - flat.min(axis=1))[:, None, None]
        dearest = costs.max(axis=2, keepdims=True) + np.where(margin > 0, margin, 1e-3)
        costs = np.concatenate([*[dearest] * len(metric.cells), costs], axis=2)
    places = np.arange(metric.costs.size).reshape(1, *metric.costs.shape)
    order = arranged(metric, places, policy.classes.tolist(), policy.rule.actions.tolist())[0]
    return costs.reshape((-1, places.size))[:, order]


def _chosen(rule: Any, scores: Any, costs: Any) -> Any:
    if isinstance(rule, PriceRule):
        return (rule.alarm - softmax(scores) * (rule.miss + rule.alarm)).argmin(axis=1)
    if costs is not None and not rule.per_row:
        return (_probabilities(rule, scores)[:, None, :] @ costs)[:, 0].argmin(axis=1)
    if isinstance(rule, GameRule):
        game, shifted = rule.game(), _for_classes(scores + rule.shift)
        if costs is not None:
            regrets = costs - costs.min(axis=2, keepdims=True)
            units = regrets.sum(axis=(1, 2), keepdims=True) / (costs.shape[1] * (costs.shape[2] - 1))
            return _likeliest(rule, shifted, np.matrix_transpose(regrets / np.where(units > 0, units, 1.0)))
        if not (scores.shape[1] == 1 and len(rule.actions) == 2 and min(_regrets(game, 0, 1)) > 0):
            return shifted.argmax(axis=1) if game.is_zero_one else _likeliest(rule, shifted, game.costs[None])
    return (scores[:, 0] > 0).astype(np.int64) if scores.shape[1] == 1 else scores.argmax(axis=1)


def _probabilities(rule: Any, scores: Any) -> Any:
    if isinstance(rule, CutRule):
        return rule.predict_proba(scores)
    if isinstance(rule, PriceRule):
        return softmax(scores)
    game, scores, temperature = rule.game(), _for_classes(scores + rule.shift), rule.temperature
    if not game.is_zero_one:
        return _adversary(scores, game.costs[None], _predictor(scores, game.costs[None], temperature), temperature)
    # The predictor lowers the top scores to one level.
    level = ((cumsum(descending(scores)) - (1 - temperature)) / np.arange(1, scores.shape[1] + 1)).max(axis=1)
    return softmax(np.minimum(scores, level[:, None]) / temperature)


def _likeliest(rule: GameRule, scores: Any, tables: Any) -> Any:
    if rule.temperature == 0:
        raise NotExportable("at smoothing=0 each row's decision is a linear program; fit it with smoothing above 0")
    predictor = _predictor(scores, tables, rule.temperature)
    return (predictor >= predictor.max(axis=1, keepdims=True) - 1e-9).argmax(axis=1)


def _adversary(scores: Any, tables: Any, predictor: Any, temperature: float) -> Any:
    return softmax((scores + (1 - temperature) * (predictor[:, None, :] @ tables)[:, 0]) / temperature)


def _predictor(scores: Any, tables: Any, temperature: float) -> Any:
    """Solve each row's game, of ``tables[row, action, class]``, for the predictor's probabilities.

    A step moves probability from the dearest action in use to the one that gains most. Its length is Newton's, damped
    so that it always descends (Bach, "Self-Concordant Analysis for Logistic Regression", 2010).
    """
    actions, sharpness = np.arange(tables.shape[1]), (1 - temperature) / temperature

    def expected(values: Any, adversary: Any) -> Any:
        return (values @ adversary[:, :, None])[:, :, 0]

    def only(places: Any) -> Any:
        return (places[:, None] == actions).astype(np.float64)

    def step(predictor: Any) -> tuple[Any, Any]:
        adversary = _adversary(scores, tables, predictor, temperature)
        source = only(np.where(predictor > 0, expected(tables, adversary), -np.inf).argmax(axis=1))
        savings = source[:, None, :] @ tables - tables
        means = expected(savings, adversary)
        slopes, deviations = np.maximum(means, 0), savings - means[:, :, None]
        curvatures = np.maximum(expected(deviations * deviations, adversary), 1e-30)
        spans = np.maximum(savings.max(axis=2) - savings.min(axis=2), 1e-6)
        held = (source * predictor).sum(axis=1, keepdims=True)
        lengths = np.minimum(np.log(1 + spans * slopes / curvatures) / (spans * sharpness), held)
        target = only((lengths * slopes).argmax(axis=1))
        moved = (target * lengths).sum(axis=1, keepdims=True)
        return predictor + moved * (target - source), slopes.max(axis=(0, 1)) > _GAP

    risks = expected(tables, softmax(scores / temperature))
    cheapest = risks.argmin(axis=1)
    if len(actions) == 2:  # of two that cost the same, the likelier class
        cheapest = np.where(risks[:, 0] == risks[:, 1], scores.argmax(axis=1), cheapest)
    return only(cheapest) if temperature == 1 else repeated(step, only(cheapest), _MAX_STEPS)
