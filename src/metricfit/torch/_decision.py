"""The decision that ``MetricLoss.calibrate`` sets, as ``MetricDecision`` would, and the table that keeps it.

The table is a buffer with a column for each label or class, so its shape need not depend on the decision.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from metricfit._checks import Array, Floats, Ints
from metricfit.decisions._calibration import Calibration
from metricfit.decisions._joint import JointDecision, LabelScores
from metricfit.decisions._search import search_offsets, search_threshold
from metricfit.metrics import Metric
from metricfit.metrics._base import ConstraintReport
from metricfit.model._rules import Decision, GameRule, PriceRule
from metricfit.problems import Batch, Decided, Options, Problem, bind
from metricfit.problems._classes import unmet
from metricfit.torch._engine import classes_of

# The rows of the table. The first says which kind of decision a column belongs to, and is 0 until there is one.
N_ROWS = 16
_KIND, _THRESHOLD = 0, 1
_LABEL, _PRICES, _COSTS, _OWN_COSTS = 1, 2, 3, 4
# For a label: its link from scores to log-odds, and whether a row's best label is predicted whatever its score.
_LINK, _KNOTS, _LOG_ODDS, _AT_LEAST_ONE = slice(2, 10), slice(2, 6), slice(6, 10), 10
# For a class: its calibration, and then the prices of its miss and false alarm, or the cost of each action.
_SLOPE, _OFFSET, _RULE = 2, 3, 4
# A label with fewer validation rows of either class would fit their noise. It takes the link and the threshold that are
# best for all the labels together.
_ENOUGH = 10


class HeldOut(NamedTuple):
    """Validation scores shaped (n_rows, n_columns), their truth, weights that are 0 where it is ignored, and samples.

    The truth and the weights are shaped like the scores, or for classes (n_rows,). ``n_samples`` is set if the metric
    is a mean over samples, which then have equal runs of the rows.
    """

    scores: Floats
    truth: Array
    weights: Floats
    n_samples: int | None


class Calibrated(NamedTuple):
    table: Floats
    constraints: list[ConstraintReport]
    warnings: list[str]


def is_set(table: Floats, n_columns: int, classes: bool) -> bool:
    """Whether the table holds a decision. It must be one for scores like these."""
    kinds = table[_KIND][table[_KIND] > 0]
    if len(kinds) and (len(kinds) != n_columns or (kinds[0] == _LABEL) == classes):
        had = f"{len(kinds)} {'label(s)' if kinds[0] == _LABEL else 'classes'}"
        raise ValueError(f"The loss was calibrated on scores of {had}, which these are not; calibrate it again.")
    return bool(len(kinds))


def calibrate_labels(metric: Metric, rows: HeldOut, averaged: bool) -> Calibrated:
    """Set a threshold for each column. If the metric is ``averaged`` over labels, that may be one shift of them all."""
    known, positive = rows.weights > 0, rows.truth == 1
    n_rarer = np.minimum((known & positive).sum(axis=0), (known & ~positive).sum(axis=0))
    if not n_rarer.any():
        raise ValueError("The validation rows hold one class only; a decision needs two to tell apart.")
    outputs = metric.per_output(np.where(known, rows.truth, np.nan)) if averaged else None
    table, reports, warnings = np.zeros((N_ROWS, len(n_rarer))), [], []
    table[_KIND] = _LABEL

    shares = n_rarer < (_ENOUGH if averaged and not metric.takes_scores else 1)
    if shares.any():
        table[_LINK] = _fit_link(rows, known)[1][:, None]
        if not metric.takes_scores:
            table[_THRESHOLD] = _best_shift(metric, rows, _log_odds(table, rows.scores)).shift
    for column in np.flatnonzero(~shares):
        cells = known & (np.arange(len(shares)) == column)
        log_odds, table[_LINK, column] = _fit_link(rows, cells)
        problem = bind(outputs.metrics[column] if outputs else metric, range(2), Options(smoothing=math.inf))
        decided = problem.decide_calibrated(log_odds, _batch(rows, cells))
        table[_THRESHOLD, column] = decided.threshold
        reports += decided.constraints
        warnings += decided.warnings

    margins = _margins(table, rows.scores)
    if rows.n_samples is not None:
        table[_THRESHOLD] += search_threshold(_mean_over_samples(metric, rows, averaged), margins.ravel())
    elif outputs and outputs.is_joint:
        joint = _best_shift(metric, rows, margins)
        table[_THRESHOLD] += joint.shift
        table[_AT_LEAST_ONE] = joint.at_least_one
        reports = joint.report_constraints(outputs.whole)
        warnings += unmet(reports)
    return Calibrated(table, reports, list(dict.fromkeys(warnings)))


def _batch(rows: HeldOut, cells: Array) -> Batch:
    return Batch(rows.truth[cells].astype(np.intp), _unless_even(rows.weights[cells]))


def _fit_link(rows: HeldOut, cells: Array) -> tuple[Floats, Floats]:
    """Calibrate the marked cells together. Return their log-odds as a column, and the link as the table holds it."""
    y = _batch(rows, cells)
    scores = rows.scores[cells][:, None]
    calibration = Calibration.fit(scores, y.codes, y.weights)
    assert calibration.link is not None
    link = np.pad(calibration.link, ((0, 0), (0, 4 - calibration.link.shape[1])), "edge")
    return calibration.apply(scores), link.ravel()


def _best_shift(metric: Any, rows: HeldOut, scores: Floats) -> JointDecision:
    columns = zip(scores.T, rows.truth.T == 1, rows.weights.T, rows.weights.T > 0, strict=True)
    return JointDecision.best(metric, [LabelScores(own[kept], y[kept], w[kept]) for own, y, w, kept in columns])


def _log_odds(table: Floats, scores: Floats) -> Floats:
    links = zip(scores.T, table[_KNOTS].T, table[_LOG_ODDS].T, strict=False)
    return np.column_stack([np.interp(*link) for link in links])


def _margins(table: Floats, scores: Floats) -> Floats:
    return _log_odds(table, scores) - table[_THRESHOLD, : scores.shape[1]]


def choose_labels(table: Floats, scores: Floats) -> Array:
    return JointDecision(0.0, bool(table[_AT_LEAST_ONE, 0]), None).apply(_margins(table, scores)) > 0  # type: ignore[arg-type]


def label_probabilities(table: Floats, scores: Floats) -> Floats:
    return expit(_log_odds(table, scores))


def calibrate_classes(metric: Metric, rows: HeldOut) -> Calibrated:
    kept, n_classes = rows.weights > 0, rows.scores.shape[1]
    scores, y = _unmasked(rows.scores), Batch(rows.truth[kept].astype(np.intp), _unless_even(rows.weights[kept]))
    if len(np.unique(y.codes)) < 2:
        raise ValueError("The validation rows hold one class only; a decision needs two or more to tell apart.")
    calibration = Calibration.fit(scores[kept], y.codes, y.weights)
    problem = _class_problem(metric, n_classes)
    if rows.n_samples is None:
        decided = problem.decide_calibrated(calibration.apply(scores[kept]), y)
    else:
        offsets = search_offsets(_mean_over_samples(metric, rows, False), calibration.apply(scores))
        decided = Decided(PriceRule.of_offsets(problem.classes, offsets))

    rule: Any = decided.decision
    if metric.is_cost:
        kind, parameters = _OWN_COSTS, np.empty((0, n_classes))
    elif isinstance(rule, PriceRule):
        kind, parameters = _PRICES, np.array([rule.miss, rule.alarm]) / (np.abs(rule.miss + rule.alarm).max() or 1.0)
    else:
        kind, parameters = _COSTS, rule.costs.T
    table = np.zeros((_RULE + len(parameters), n_classes))
    table[_KIND], table[_THRESHOLD] = kind, decided.threshold
    table[_SLOPE], table[_OFFSET], table[_RULE:] = calibration.slope, calibration.offsets, parameters
    return Calibrated(table, decided.constraints, decided.warnings)


def _class_problem(metric: Metric, n_classes: int) -> Problem:
    return bind(metric, classes_of(metric, n_classes), Options(smoothing=math.inf, score_per_class=True))


def class_log_probabilities(table: Floats, scores: Floats) -> Floats:
    return Calibration(None, table[_SLOPE, 0], table[_OFFSET, : scores.shape[1]]).apply(scores)


def choose_classes(metric: Metric, table: Floats, scores: Floats, costs: Floats | None) -> Ints:
    n_classes, logs = scores.shape[1], class_log_probabilities(table, scores)
    table, classes = table[:, :n_classes], np.arange(n_classes)
    rule: Decision
    if costs is not None:
        return np.einsum("ij,ija->ia", np.exp(logs), costs).argmin(axis=1)
    if table[_KIND, 0] == _OWN_COSTS:
        problem = _class_problem(metric, n_classes)
        rule = problem.aim(problem.init()).decision
    elif table[_KIND, 0] == _PRICES:
        rule = PriceRule(classes, 1.0, *table[_RULE : _RULE + 2])
    else:
        rule = GameRule(classes, 1.0, table[_RULE : _RULE + n_classes].T, None, 0.0, False)
    return rule.choose(logs - table[_THRESHOLD])


def _unmasked(scores: Floats) -> Floats:
    """Give a class that is ruled out a finite score, far below the others of its row."""
    masked = scores == -np.inf
    return np.where(masked, np.where(masked, np.inf, scores).min(axis=1, keepdims=True) - 30, scores)


def _unless_even(weights: Floats) -> Floats | None:
    return None if (weights == 1).all() else weights


def _mean_over_samples(metric: Metric, rows: HeldOut, averaged: bool) -> Callable[[Ints], float]:
    """Return the function that judges decisions, one for each cell or row, by the metric's mean over the samples."""
    assert rows.n_samples is not None
    shape = (rows.n_samples, -1, *rows.truth.shape[1:] * averaged)
    truth, weights = rows.truth.reshape(shape), rows.weights.reshape(shape)
    samples = [sample for sample, own in enumerate(weights) if own.any()]
    masses = [weights[sample][weights[sample] > 0].mean() for sample in samples]

    def value(truth: Array, actions: Array, weights: Floats) -> float:
        if averaged:
            return metric(np.where(weights > 0, truth, np.nan), actions, weights.max(axis=1))
        return metric(truth[weights > 0].astype(np.intp), actions[weights > 0], weights[weights > 0])

    def judge(actions: Ints) -> float:
        actions = actions.reshape(shape)
        values = [value(truth[sample], actions[sample], weights[sample]) for sample in samples]
        return metric.sign * float(np.average(np.nan_to_num(values), weights=masses))

    return judge
