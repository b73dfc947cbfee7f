"""What recent rows say of a ``Policy``: their likely classes, and the decision renewed for them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from metricfit._caller import in_terms
from metricfit._checks import Floats, Ints, listing
from metricfit.decisions._calibration import calibrate
from metricfit.decisions._drift import new_base_rate, recalibrated
from metricfit.games._losses import class_scores
from metricfit.learning._deciding import as_if_new, decide_on_recent
from metricfit.learning._dependence import find_originals
from metricfit.learning._folds import Sampling, group_codes
from metricfit.learning._held_out import HeldOut
from metricfit.learning._training import Given, check_target
from metricfit.metrics import Metric
from metricfit.metrics._groups import as_columns, locate_groups
from metricfit.metrics._labels import factorize
from metricfit.model._calibration import Calibration
from metricfit.model._policy import Policy, Recent
from metricfit.model._profile import Profile

# A metric's expected value is taken on at most this many scores.
_MOST_SCORES = 2_000_000


class Likely(NamedTuple):
    """Each row's class probabilities. ``ratios`` says how many times as common each class has become, if that alone
    explains the rows; the probabilities then allow for it."""

    probabilities: Floats
    ratios: Floats | None = None


def original_calibration(policy: Policy) -> Calibration | None:
    """Return the calibration of the held-out rows, from which every later one starts."""
    if policy.recent is not None:
        return policy.recent.original
    if policy.calibration is not None:
        ratios = policy.class_ratios
        return policy.calibration if ratios is None else policy.calibration.with_odds(1 / ratios)
    if policy.held_out is None:
        return None
    rows = as_if_new(policy.held_out.as_rows())
    return calibrate(rows.scores, rows.codes, rows.weights)


def class_shares(policy: Policy, weighted: bool = True) -> Floats:
    rows = policy.held_out or policy.decided_on
    assert rows is not None
    sizes = np.bincount(rows.codes, rows.weights if weighted else rows.counts, len(policy.classes))
    return sizes / sizes.sum()


def _unweighting(policy: Policy) -> Floats:
    """Return the factors on the odds that undo what the weights of training did to the classes' shares."""
    return (class_shares(policy, weighted=False) + 1e-12) / (class_shares(policy) + 1e-12)


def likely_classes(policy: Policy, profile: Profile, counts: Ints, scores: Floats) -> Likely | None:
    """Return None for a model that has neither probabilities nor held-out scores. ``counts`` are the rows' own."""
    original = original_calibration(policy)
    if original is None or policy.held_out is None:
        return Likely(policy.probabilities(scores)) if policy.has_probabilities else None

    def logs(calibration: Calibration, ratios: Any = 1.0) -> Floats:
        calibrated = calibration.with_odds(ratios * _unweighting(policy)).apply(policy.to_calibrate(scores))
        return log_softmax(class_scores(calibrated), axis=1)

    assumed = 1.0 if policy.class_ratios is None or policy.recent else policy.class_ratios
    trained = class_shares(policy, weighted=False)
    shares = assumed * trained / (assumed * trained).sum()
    if (new := new_base_rate(profile, counts, logs(original, assumed), shares, policy.held_out.n_rows)) is None:
        return Likely(np.exp(logs(policy.calibration or original)))
    return Likely(np.exp(logs(original, new / trained)), new / trained)


def calibration_fits(policy: Policy, scores: Floats, codes: Ints, weights: Floats | None) -> bool | None:
    """Whether the Bayes factor for a change is at most 3, as it is in about 97% of batches without one."""
    calibration = policy.calibration or original_calibration(policy)
    if calibration is None or policy.decided_on is None:
        return None
    if weights is None:
        calibration, weights = calibration.with_odds(_unweighting(policy)), np.ones(len(codes))
    _, evidence = recalibrated(calibration, policy.to_calibrate(scores), codes, weights, class_shares(policy))
    return bool(evidence <= np.log(3))


def expected_value(
    policy: Policy, scores: Floats, probabilities: Floats, weights: Floats, costs: Any, groups: Ints | None
) -> float:
    """Return the metric as ``Policy.value`` does, with each row counted in every class by its probability."""
    n_rows, n_classes = probabilities.shape
    kept = np.random.default_rng(0).permutation(n_rows)[: max(1, _MOST_SCORES // n_classes**2)]
    rows, codes = np.repeat(kept, n_classes), np.tile(np.arange(n_classes), len(kept))
    shares = probabilities[rows, codes] * weights[rows] * n_rows / len(kept)
    costs, groups = (None if part is None else np.asarray(part)[rows] for part in (costs, groups))
    return policy.value(scores[rows], policy.classes[codes], shares, costs, groups)


def expected_constraints(
    policy: Policy, predicted: Any, probabilities: Floats, weights: Floats, groups: Ints | None
) -> list[dict[str, Any]]:
    """Measure each constraint that needs no labels, and estimate the others, of which ``met`` is None."""
    if not policy.metric.constraints:
        return []
    n_classes = len(policy.classes)
    keys = factorize(predicted)[0] * (1 if groups is None else groups.max() + 1) + (0 if groups is None else groups)
    _, firsts, cells = np.unique(keys, return_index=True, return_inverse=True)
    counts: Any = np.column_stack([np.bincount(cells, weights * own) for own in probabilities.T])
    truth, rows = np.tile(policy.classes, len(firsts)), np.repeat(firsts, n_classes)
    # A constraint needs no labels if it keeps its value when the same rows are given other classes.
    others = np.random.default_rng(0).dirichlet(np.ones(n_classes), len(firsts)) * counts.sum(axis=1, keepdims=True)
    likely, other = (
        policy.metric.check_constraints(truth, predicted[rows], own.ravel(), None if groups is None else groups[rows])
        for own in (counts, others)
    )
    return [
        {**one, "met": one["met"] if np.isclose(one["value"], two["value"], rtol=1e-9) else None}
        for one, two in zip(likely, other, strict=True)
    ]


def at_new_base_rate(policy: Policy, ratios: Floats) -> tuple[Policy, Floats]:
    """Return the policy without any recent labels, and the prevalence at which to retune it."""
    if policy.recent is not None:
        policy = replace(policy, calibration=policy.recent.original, class_ratios=None, recent=None)
    shares = ratios * class_shares(policy)
    return policy, shares / shares.sum()


def depend_on_base_rate(policy: Policy) -> list[bool]:
    """Say of each constraint whether its value changes with the shares of the classes, as a recall does not."""
    if not policy.metric.constraints:
        return []
    n_classes, n_groups = len(policy.classes), len(policy.threshold)
    groups, truth, predicted = np.indices((n_groups, n_classes, n_classes)).reshape(3, -1)
    counts, labels = np.random.default_rng(0).uniform(1, 2, len(truth)), policy.classes
    before, after = (
        policy.metric.check_constraints(labels[truth], labels[predicted], own, groups if n_groups > 1 else None)
        for own in (counts, counts * (1 + truth))
    )
    return [not np.isclose(one["value"], two["value"], rtol=1e-9) for one, two in zip(before, after, strict=True)]


def renewed(
    policy: Policy, scores: Floats, given: Given, metric: Metric, confidence: float | None, pos_label: Any
) -> Policy:
    """Calibrate again on recent labelled rows, and decide on those rows alone. A row's copies count once."""
    data = check_target(metric, scores, given.y, given.sample_weight, given.costs, policy.classes, pos_label)
    if np.ptp(data.codes) == 0:
        raise ValueError(
            f"The recent rows all have the label {listing(data.labels[:1])}; pass a random sample of all rows, and not "
            "only the flagged ones."
        )
    copies = find_originals(scores[:, -1:], np.asarray(given.y))
    sampling = Sampling(copies, group_codes(given.groups, data.n_given))[data.rows]
    places = sampling.originals
    recent = HeldOut.of(policy.to_calibrate(data.X[places]), data, places, sampling.groups)
    # A bound on a count keeps referring to as many rows as training had.
    earlier = policy.decided_on or recent.rows
    groups = _groups(policy, given.sensitive_features, data.n_given, data.rows[places])
    rows = replace(recent.rows, groups=groups, total=earlier.total, levels=earlier.levels)
    labels = None if policy.groups is None else policy.groups.index
    recent = recent._replace(rows=rows, classes=policy.classes, group_labels=labels)
    binned = recent.binned()
    if (original := original_calibration(policy)) is None:
        calibration = original = calibrate(rows.scores, rows.codes, rows.weights)
    else:
        shares = class_shares(policy) if policy.decided_on else np.ones(len(policy.classes)) / len(policy.classes)
        calibration, _ = recalibrated(original, rows.scores, rows.codes, rows.weights, shares)
    recent = recent._replace(rows=replace(rows, row_weights=binned.row_weights))
    new = decide_on_recent(recent, data.metric, confidence, calibration)
    return replace(new, held_out=policy.held_out, recent=Recent(binned, original), trained_rule=policy.rule_of_training)


def _groups(policy: Policy, sensitive_features: Any, n_given: int, rows: Ints) -> Ints | None:
    if sensitive_features is None:
        return None
    if policy.groups is None:
        raise ValueError("sensitive_features has no effect, since fit was given none; leave it out.")
    index: pd.Index = policy.groups.index
    names = None if None in index.names else list(index.names)
    groups = locate_groups(as_columns(sensitive_features, n_given), index.tolist(), names)[rows]
    if absent := sorted(set(range(len(index))) - set(groups.tolist())):
        remedy = in_terms(python="pass", command="give it a file with")
        raise ValueError(f"The group {index[absent[0]]!r} has no recent row to decide on; {remedy} rows of each group.")
    return groups
