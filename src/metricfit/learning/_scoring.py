"""The value by which held-out rows rank models."""

from dataclasses import replace

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.decisions._constraints import shortfall
from metricfit.decisions._threshold import best_threshold
from metricfit.learning._training import Training
from metricfit.model._policy import Policy
from metricfit.problems import Options


def validation_value(policy: Policy, scores: Floats, rows: Training, groups: Ints | None = None) -> float:
    """Return the metric of the policy's decisions on rows with these raw scores.

    A threshold meets a constraint on new rows only about half the time, and the metric would reward the thresholds
    that miss it. So under constraints the scores are judged at the best threshold that does meet them here.
    """
    if not policy.metric.constraints or policy.metric.needs_groups or np.ptp(rows.codes) == 0:
        return policy.value(scores, rows.labels, rows.weights, rows.costs, groups)
    y = rows.batch
    if scores.shape[1] > 1:
        scores = scores if policy.calibration is None else policy.shown_scores(scores)
        decided = rows.problem(Options()).decide(scores, y, rough=True)
        missed, own = shortfall(decided.constraints), replace(policy, rule=decided.decision, calibration=None)
        return own.value(scores - decided.threshold, rows.labels, rows.weights) - (1 + missed) * (missed > 0)
    metric = policy.metric.as_confusion()
    best = best_threshold(metric, policy.for_positive(scores), rows.positive, y.weights)
    unit = metric.scales(float(best.counts.ap[0]), float(best.counts.an[0]))[0]
    return best.gain - unit * (1 + best.shortfall) * (best.shortfall > 0)
