"""Setting a decision on validation rows, and the table that keeps it.

The table has a column for each label or class, so the shape of a buffer that holds it need not depend on the decision.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from metricfit._checks import Array, Floats
from metricfit.decisions._calibration import fit_link, fit_softmax
from metricfit.decisions._constraints import unmet
from metricfit.decisions._joint import JointDecision, LabelScores
from metricfit.decisions._search import search_offsets, search_threshold
from metricfit.losses._base import CLASSES, LABELS, LossState, StepLoss
from metricfit.losses._device import TangentLoss
from metricfit.losses._host import as_rows, classes_of
from metricfit.losses._rules import ClassRule, LabelRule
from metricfit.losses._score import Judge, JudgedBatch
from metricfit.metrics._base import ConstraintReport
from metricfit.model._rules import PriceRule
from metricfit.problems import Batch, Options, bind

# The rows of the table. The first says which kind of decision a column belongs to, and is 0 until there is one.
N_ROWS = 16
_KIND, _THRESHOLD = 0, 1
_LABEL, _PRICES, _COSTS, _OWN_COSTS = 1, 2, 3, 4
# For a label: its link from scores to log-odds, and whether a row's best label is predicted whatever its score.
_KNOTS, _LOG_ODDS, _AT_LEAST_ONE = slice(2, 6), slice(6, 10), 10
# For a class: its calibration, and then the prices of its miss and false alarm, or the cost of each action.
_SLOPE, _OFFSET, _RULE = 2, 3, 4
# A label with fewer validation rows of either class would fit their noise. It takes the link and the threshold that are
# best for all the labels together.
_ENOUGH = 10
# The decision of training counts as this many samples against the validation ones.
_PRIOR_SAMPLES = 50
# It is dropped if those are this sure, by the jackknife over so many groups of them, that it does harm.
_SURE, _N_GROUPS = 0.995, 20

Rule = LabelRule | ClassRule


class Calibrated(NamedTuple):
    table: Floats
    constraints: list[ConstraintReport]
    warnings: list[str]


def rule_in(table: Floats, loss: StepLoss, n_columns: int) -> Rule | None:
    """Return the decision that the table holds, if any. It must be one for scores like these."""
    if not len(kinds := table[_KIND][table[_KIND] > 0]):
        return None
    if len(kinds) != n_columns or (kinds[0] == _LABEL) == (loss.layout == CLASSES):
        had = f"{len(kinds)} {'label(s)' if kinds[0] == _LABEL else 'classes'}"
        raise ValueError(f"The loss was calibrated on scores of {had}, which these are not; calibrate it again.")
    table = table[:, :n_columns]
    if kinds[0] == _LABEL:
        return LabelRule(table[_KNOTS], table[_LOG_ODDS], table[_THRESHOLD], bool(table[_AT_LEAST_ONE, 0]))
    rule = ClassRule(float(table[_SLOPE, 0]), table[_OFFSET], table[_THRESHOLD])
    if kinds[0] == _PRICES:
        return rule._replace(miss=table[_RULE], alarm=table[_RULE + 1])
    if kinds[0] == _COSTS:
        return rule._replace(costs=table[_RULE : _RULE + n_columns].T)
    return _with_own_costs(rule, loss.metric)


def _with_own_costs(rule: ClassRule, metric: Any) -> ClassRule:
    if metric.is_zero_one:  # a vocabulary is too large for a table
        return rule._replace(miss=np.ones(len(rule.offsets)), alarm=np.zeros(len(rule.offsets)))
    return rule._replace(costs=metric.cost_table(classes_of(metric, len(rule.offsets))).costs)


def _table_of(rule: Rule, is_cost: bool) -> Floats:
    if isinstance(rule, LabelRule):
        rows: list[Any] = [_LABEL, rule.thresholds, *rule.knots, *rule.log_odds, rule.at_least_one]
    elif is_cost:
        rows = [_OWN_COSTS, rule.shifts, rule.slope, rule.offsets]
    elif rule.costs is None:
        prices = np.array([rule.miss, rule.alarm]) / (np.abs(rule.miss + rule.alarm).max() or 1.0)
        rows = [_PRICES, rule.shifts, rule.slope, rule.offsets, *prices]
    else:
        rows = [_COSTS, rule.shifts, rule.slope, rule.offsets, *rule.costs.T]
    return np.array(np.broadcast_arrays(*rows), np.float64)


def calibrate(loss: StepLoss, state: LossState, batch: JudgedBatch) -> Calibrated:
    """Set the decision as ``MetricDecision`` would, and then move it back towards that of training."""
    metric, judge = loss.metric, Judge(loss, batch.scores.shape[1])
    if judge.per_sample and metric.takes_scores:
        raise ValueError(f"{metric} ranks each list by its scores, so there is no decision to calibrate.")
    if loss.layout == CLASSES:
        rule, reports, warnings = _fit_classes(judge, batch)
        shrunk = _shrunk_classes(rule, loss, state, batch)
    else:
        rule, reports, warnings, n_samples = _fit_labels(judge, batch)
        margins_of_zero = rule.margins(np.zeros((1, len(n_samples))))[0]  # training calls a score above 0
        shrunk = rule._replace(thresholds=rule.thresholds + _share_of_training(n_samples) * margins_of_zero)
    # A loss that has not trained has no decision to keep, though a few images are still too few to move far from 0.
    is_new = bool(state) and not any(part.any() for part in state.values()) and batch.scores.shape[2] == 1
    may_shrink = shrunk is not rule and not (is_new or metric.takes_scores or metric.constraints)
    rule = shrunk if may_shrink and not _is_surely_better(rule, shrunk, judge, batch) else rule
    return Calibrated(_table_of(rule, metric.is_cost), reports, list(dict.fromkeys(warnings)))


def _share_of_training(n_samples: Any) -> Any:
    return _PRIOR_SAMPLES / (n_samples + _PRIOR_SAMPLES)


def _is_surely_better(rule: Rule, rival: Rule, judge: Judge, batch: JudgedBatch) -> bool:
    samples = np.flatnonzero(batch.weights.any(axis=(1, 2)))
    if (n_groups := min(len(samples), _N_GROUPS)) < 2:
        return False
    groups = [batch.of_samples(own) for own in np.array_split(samples, n_groups)]

    def values_without_each_group(rule: Rule) -> Floats:
        tallies = [judge.tally(group, rule.decide(group.scores)) for group in groups]
        return np.array([judge.value(tallies[:group] + tallies[group + 1 :]) for group in range(n_groups)])

    leads = judge.metric.sign * (values_without_each_group(rule) - values_without_each_group(rival))
    return bool(leads.mean() > stdtrit(n_groups - 1, _SURE) * math.sqrt((n_groups - 1) * leads.var()))


def _batch(batch: JudgedBatch, cells: Array) -> Batch:
    weights = batch.weights[cells]
    return Batch(batch.truth[cells], None if (weights == 1).all() else weights)


def _mean_over_samples(judge: Judge, batch: JudgedBatch, shape: tuple[int, ...]) -> Callable[[Array], float]:
    return lambda actions: judge.metric.sign * judge.value([judge.tally(batch, actions.reshape(shape))])


def _fit_labels(judge: Judge, batch: JudgedBatch) -> tuple[Any, list[ConstraintReport], list[str], Array]:
    """Set a threshold for each column, and count the samples behind each. An average may take one shift of them all."""
    metric, averaged, known = judge.metric, judge.layout == LABELS, batch.weights > 0
    of_each_class = np.array([known & (batch.truth == label) for label in (0, 1)])
    n_rarer, n_samples = of_each_class.sum(axis=(1, 3)).min(axis=0), of_each_class.any(axis=3).sum(axis=1).min(axis=0)
    if not n_rarer.any():
        raise ValueError("The validation rows hold one class only; a decision needs two to tell apart.")
    outputs = metric.per_output(as_rows(np.where(known, batch.truth, np.nan))) if averaged else None
    rule = LabelRule(np.zeros((4, len(n_rarer))), np.zeros((4, len(n_rarer))), np.zeros(len(n_rarer)))
    reports, warnings = [], []

    def fit(cells: Array, columns: Any) -> tuple[Floats, Batch]:
        y = _batch(batch, cells)
        link = fit_link(batch.scores[cells], y.codes, y.weights)
        rule.knots[:, columns], rule.log_odds[:, columns] = np.pad(link, ((0, 0), (0, 4 - link.shape[1])), "edge")[
            ..., None
        ]
        return np.interp(batch.scores[cells], *link)[:, None], y

    def best_shift() -> JointDecision:
        parts = (part.swapaxes(0, 1) for part in (rule.margins(batch.scores), batch.truth == 1, batch.weights))
        return JointDecision.best(
            metric, [LabelScores(own[w > 0], y[w > 0], w[w > 0]) for own, y, w in zip(*parts, strict=True)]
        )

    shared = n_rarer < (_ENOUGH if averaged and not metric.takes_scores else 1)
    if shared.any():
        fit(known, slice(None))
        rule.thresholds[:] = 0.0 if metric.takes_scores else best_shift().shift
    for column in np.flatnonzero(~shared):
        problem = bind(outputs.metrics[column] if outputs else metric, range(2), Options(smoothing=math.inf))
        decided = problem.decide_calibrated(*fit(known & (np.arange(len(shared)) == column)[:, None], [column]))
        rule.thresholds[column] = decided.threshold
        reports += decided.constraints
        warnings += decided.warnings
    if judge.per_sample:
        judged = _mean_over_samples(judge, batch, batch.scores.shape)
        rule.thresholds[:] += search_threshold(judged, rule.margins(batch.scores).ravel())
    elif outputs and outputs.is_joint:
        joint = best_shift()
        rule = rule._replace(thresholds=rule.thresholds + joint.shift, at_least_one=joint.at_least_one)
        reports, shared = joint.report_constraints(outputs.whole), np.ones_like(shared)
        warnings += unmet(reports)
    return rule, reports, warnings, np.where(shared, of_each_class[1].any(axis=(1, 2)).sum(), n_samples)


def _fit_classes(judge: Judge, batch: JudgedBatch) -> tuple[Any, list[ConstraintReport], list[str]]:
    metric, scores, known = judge.metric, as_rows(batch.scores), batch.weights > 0
    y, kept = _batch(batch, known), known.ravel()
    if len(np.unique(y.codes)) < 2:
        raise ValueError("The validation rows hold one class only; a decision needs two or more to tell apart.")
    masked = scores == -np.inf  # such a class gets a finite score, far below the others of its row
    scores = np.where(masked, np.where(masked, np.inf, scores).min(axis=1, keepdims=True) - 30, scores)
    calibration = fit_softmax(scores[kept], y.codes, y.weights)
    rule = ClassRule(calibration.slope, calibration.offsets, np.zeros(scores.shape[1]))
    if judge.per_sample:
        offsets = search_offsets(_mean_over_samples(judge, batch, known.shape), calibration.apply(scores))
        return rule._replace(shifts=-offsets, miss=np.ones(len(offsets)), alarm=np.zeros(len(offsets))), [], []
    problem = bind(metric, classes_of(metric, scores.shape[1]), Options(smoothing=math.inf, score_per_class=True))
    decided = problem.decide_calibrated(calibration.apply(scores[kept]), y)
    own: Any = decided.decision
    rule = rule._replace(shifts=rule.shifts + decided.threshold)
    if metric.is_cost:
        rule = _with_own_costs(rule, metric)
    else:
        rule = (
            rule._replace(miss=own.miss, alarm=own.alarm)
            if isinstance(own, PriceRule)
            else rule._replace(costs=own.costs)
        )
    return rule, decided.constraints, decided.warnings


def _shrunk_classes(rule: ClassRule, loss: StepLoss, state: LossState, batch: JudgedBatch) -> ClassRule:
    """Move a rule towards that of training. A table of costs is left alone, as training decides it by another game."""
    if rule.costs is not None:
        return rule
    is_class = (batch.truth == np.arange(len(rule.offsets))[:, None]) & (batch.weights > 0)
    share, ap = _share_of_training(np.median(is_class.any(axis=2).sum(axis=0))), (is_class * batch.weights).sum((0, 2))
    if not isinstance(loss, TangentLoss):  # accuracy, which training decides by the largest score
        return rule._replace(shifts=rule.shifts + share * (rule.offsets - rule.shifts))
    trained, shares = loss.rule(state), np.array([share, 1 - share])
    if loss.options.per_sample:  # its prices differ from sample to sample, and the largest score stands for them
        trained = trained._replace(shifts=trained.offsets, miss=rule.miss, alarm=rule.alarm)
    slope, offsets, shifts = (shares @ np.array(pair) for pair in zip(trained[:3], rule[:3], strict=True))
    stakes = np.array([np.maximum(own.miss + own.alarm, 1e-30) for own in (trained, rule)])
    break_even = shares @ (np.array([trained.alarm, rule.alarm]) / stakes)
    # Stakes fall as a class's counts rise, so their harmonic mean is like adding up the counts.
    stakes = 1 / (shares @ ((stakes @ ap)[:, None] / stakes))
    return ClassRule(float(slope), offsets, shifts, stakes * (1 - break_even), stakes * break_even)
