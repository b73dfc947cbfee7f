"""Setting a ``Policy`` on held-out scores, for the first time or anew."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from metricfit._checks import Floats, check_finite, listing
from metricfit._warnings import held_back, warn
from metricfit.decisions._calibration import calibrate
from metricfit.games._losses import class_scores
from metricfit.learning._group_report import check_groups, group_report
from metricfit.learning._held_out import HeldOut
from metricfit.learning._training import Training
from metricfit.metrics import CostMatrix, Metric
from metricfit.model._calibration import Calibration
from metricfit.model._held_out import HeldOutScores
from metricfit.model._policy import Policy
from metricfit.model._rules import GameRule
from metricfit.problems import Decided, Options

# With more rows than fill this many scores, the labels themselves are exact enough.
_MOST_EXPECTED = 2_000_000


def fit_policy(held_out: HeldOut, metric: Metric, confidence: float | None) -> Policy:
    """Calibrate held-out scores, and set the best decision on them."""
    rows, binned = held_out.rows, held_out.binned()
    calibration = calibrate(rows.scores, rows.codes, rows.weights, held_out.known)
    held_out = held_out._replace(rows=replace(rows, row_weights=binned.row_weights))
    return replace(_decide(held_out, metric, confidence, calibration), held_out=binned)


def trained_policy(data: Training, decided: Decided, held_out: HeldOut | None) -> Policy:
    """Return the policy of a model whose training set its decision. ``held_out`` has its raw scores."""
    for message in decided.warnings:
        warn(message)
    policy = Policy(data.metric, data.classes, decided.decision, decided.constraints)
    if held_out is None:
        return policy
    groups = (
        None if held_out.group_labels is None else _reported(policy, held_out, held_out.judged_by(data.metric)).groups
    )
    shown = held_out.with_scores(policy.shown_scores(held_out.rows.scores))
    return replace(policy, held_out=shown.binned(), groups=groups)


def retuned(
    policy: Policy, metric: Metric | None, confidence: float | None, pos_label: Any, prevalence: Any = None
) -> Policy:
    """Return the policy for another metric, confidence or base rate. What is None stays, but for the confidence."""
    assert policy.decided_on is not None
    keeps_costs = metric is None and policy.needs_costs
    rows = as_if_new(policy.decided_on.as_rows())
    metric = metric or policy.metric
    if isinstance(metric, CostMatrix) and not metric.is_settled:
        metric = metric.averaged(metric.costs)  # no row is left to average over, and each row's own costs will decide
    if metric.needs_groups and rows.groups is None:
        source = "fit was" if policy.groups is None else "the recent rows were"
        raise ValueError(f"The metric {str(metric)!r} compares groups, but {source} given no sensitive_features.")

    earlier = 1.0 if policy.class_ratios is None else policy.class_ratios
    ratios = policy.class_ratios if prevalence is None else _class_ratios(prevalence, rows, policy.classes.tolist())
    calibration = policy.calibration or calibrate(rows.scores, rows.codes, rows.weights)
    if ratios is not None:
        calibration = calibration.with_odds(ratios / earlier)
        worth = None if rows.row_weights is None else rows.row_weights * ratios
        rows = replace(rows, weights=rows.weights * ratios[rows.codes], row_weights=worth)

    held_out = HeldOut(rows, policy.classes, None if policy.groups is None else policy.groups.index, pos_label)
    new = (decide_on_recent if policy.recent else _decide)(held_out, metric, confidence, calibration)
    if keeps_costs or metric.columns:  # no row's costs are kept, so what the decision comes to is not known
        assert isinstance(new.rule, GameRule)
        new = replace(new, rule=replace(new.rule, per_row=True), score=math.nan)
    kept: dict[str, Any] = {
        "held_out": policy.held_out,
        "recent": policy.recent,
        "trained_rule": policy.rule_of_training,
    }
    return replace(new, class_ratios=ratios, **kept)


def for_pricing(policy: Policy) -> Policy | None:
    """Return the policy with calibrated probabilities, if any. Those of a game of costs suit only its actions."""
    if policy.calibration is not None or (policy.has_probabilities and not isinstance(policy.rule, GameRule)):
        return policy
    if policy.decided_on is None:
        return None
    with held_back():
        return retuned(policy, None, None, policy.classes[-1])


def decide_on_recent(recent: HeldOut, metric: Metric, confidence: float | None, calibration: Calibration) -> Policy:
    """A few labels are noisy, so each row counts in every class by its probability. Only a proof needs the labels."""
    rows, n_classes = recent.rows, len(recent.classes)
    if metric.constraints or metric.needs_groups or metric.is_cost or len(rows.codes) * n_classes**2 > _MOST_EXPECTED:
        policy = _decide(recent, metric, confidence, calibration)
    else:
        probabilities = softmax(class_scores(calibration.apply(rows.scores)), axis=1).clip(1e-12)
        codes, weights = np.tile(np.arange(n_classes), len(rows.codes)), rows.weights[:, None] * probabilities
        expected = HeldOutScores(
            rows.scores.repeat(n_classes, 0), codes, weights.ravel(), None, rows.total, rows.levels
        )
        policy = _decide(HeldOut(expected, recent.classes, None, recent.pos_label), metric, confidence, calibration)
        policy = _reported(policy, recent, recent.judged_by(policy.metric))
    if policy.groups is None and recent.group_labels is not None:  # later rows may come with their groups again
        return replace(policy, groups=pd.DataFrame(index=recent.group_labels))
    return policy


def _decide(held_out: HeldOut, metric: Metric, confidence: float | None, calibration: Calibration) -> Policy:
    rows, data = held_out.rows, held_out.judged_by(metric)
    if np.ptp(rows.codes) == 0:
        raise ValueError("The held-out rows hold one class only; a decision needs two or more to tell apart.")
    problem = data.problem(Options(smoothing=math.inf, confidence=confidence, has_groups=True))
    worth = None if rows.row_weights is None else data.scale * rows.row_weights
    y = data.batch._replace(row_weights=worth, groups=rows.groups)
    groups = None
    if data.metric.needs_groups:
        assert rows.groups is not None
        check_groups(data, rows.groups, held_out.group_labels)
        groups = pd.DataFrame(index=held_out.group_labels)
    calibrated = calibration.apply(rows.scores)
    decided = problem.decide_calibrated(problem.sign * calibrated, y)
    for message in () if data.metric.columns and held_out.costs is None else decided.warnings:
        warn(message)

    threshold = np.atleast_1d(np.asarray(decided.threshold, np.float64))
    if rows.edges is not None and problem.tunes_decision:
        # A threshold between two bins' means moves to the edge between them, which parts the real rows as it did these.
        edges = calibration.apply(rows.edges[:, None])[:, 0]
        above = np.searchsorted(np.unique(calibrated), threshold)
        is_inner = (above > 0) & (above <= len(edges))
        threshold[is_inner] = edges[above[is_inner] - 1]
    policy = Policy(
        data.metric, data.classes, decided.decision, decided.constraints, None, groups, calibration, threshold
    )
    return _reported(policy, held_out, data)


def _reported(policy: Policy, held_out: HeldOut, data: Training) -> Policy:
    """Add what the held-out rows say of the decision: in all, and in each group."""
    rows = held_out.rows
    if data.metric.columns and data.costs is None:  # what each row is told would depend on costs that were not kept
        return replace(policy, groups=None if rows.groups is None else pd.DataFrame(index=held_out.group_labels))
    score = policy.value(rows.scores, data.labels, data.weights, data.costs, rows.groups)
    if rows.groups is None or held_out.group_labels is None:
        return replace(policy, score=score)
    predicted = policy.decide(rows.scores, data.costs, rows.groups)
    return replace(policy, score=score, groups=group_report(data, rows.groups, held_out.group_labels, predicted))


def as_if_new(rows: HeldOutScores) -> HeldOutScores:
    """Return a linear model's training scores as they would be had each row been left out of its fit.

    Leaving a row out moves its log-odds by ``-(y - p) * h``, where the leverage h averages the number of weights over
    ``sum(p * (1 - p))`` (Rad and Maleki, 2020). That is for log loss; a game leans harder on a row, so h is doubled.
    """
    if not rows.n_trained or rows.scores.shape[1] > 1 or not np.ptp(rows.scores):
        return rows
    log_odds = calibrate(rows.scores, rows.codes, rows.weights).apply(rows.scores)[:, 0]
    probabilities = expit(log_odds)
    leverage = 2 * rows.n_trained / max(probabilities @ (1 - probabilities), 2 * rows.n_trained)
    moves = leverage * (rows.codes - probabilities) * rows.scores.std() / max(log_odds.std(), 0.1)
    return replace(rows, scores=rows.scores - moves[:, None], edges=None)


def _class_ratios(prevalence: Any, rows: HeldOutScores, classes: list[Any]) -> Floats:
    """Return how many times as common each class is at this prevalence as in the held-out rows."""
    seen = np.bincount(rows.codes, rows.weights, len(classes))
    if isinstance(prevalence, Mapping | pd.Series):
        if set(prevalence.keys()) != set(classes):
            raise ValueError(f"prevalence names {listing(prevalence.keys())}; name each of {listing(classes)}.")
        prevalence = [prevalence[label] for label in classes]
    shares = check_finite(prevalence, "prevalence").ravel()
    if len(shares) != len(classes) or shares.min() <= 0 or abs(shares.sum() - 1) > 1e-6:
        raise ValueError(
            f"prevalence is {prevalence!r}; pass the positive class's share, above 0 and below 1, or a share for "
            f"each of {listing(classes)}, adding up to 1."
        )
    if not seen.all():
        raise ValueError(f"The class {classes[seen.argmin()]!r} has no held-out row, so its share cannot be changed.")
    return shares * seen.sum() / seen
