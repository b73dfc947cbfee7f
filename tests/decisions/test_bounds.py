"""Bounds are held against populations whose true rates are known."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from metricfit.decisions._bounds import confidence_bound, normal_bound
from metricfit.decisions._clusters import ACROSS, WITHIN, row_weights
from metricfit.decisions._curve import Curve
from metricfit.decisions._guarantee import proven
from metricfit.decisions._selection import tune_threshold
from metricfit.metrics import get
from metricfit.metrics._counts import Counts, evaluate
from metricfit.problems import Batch, Options, bind


def constraint_of(text):
    return get(f"f1 given {text}").constraints[0]


def decide(metric, scores, y, weights=None, groups=None, table=None, pos_label=None):
    problem = bind(
        get(metric, pos_label=pos_label), range(2), Options(smoothing=math.inf, confidence=0.9, has_groups=True)
    )
    return problem.decide(problem.sign * scores[:, None], Batch(y, weights, groups=groups, row_weights=table))


@pytest.mark.parametrize(
    ("text", "low"),
    [
        ("(50*tp - 10*fp)/all >= 3", 0.06),
        ("(20*fn + 5*fp)/all <= 3", 0.06),
        ("mcc >= 0.5", 0.06),
        ("fp <= 100", 0.06),
        ("gap(pp/all) <= 0.05", 0.06),
        ("worst(f1) >= 0.5", 0.06),
        ("mcc - gap(pp/all) >= 0.5", 0.05),
    ],
)
def test_a_bound_is_wrong_as_often_as_it_says_over_the_whole_multinomial(text, low):
    constraint, shares = constraint_of(text), np.array([[45, 120], [20, 30], [5, 10], [430, 340]]) / 1000
    cells = np.random.default_rng(0).multinomial(3000, shares.ravel(), 4000).T.reshape(4, 2, -1)
    bounds = normal_bound(constraint, Counts.of_groups(Counts(*cells)), np.ones((2, 2, 2)), 0.1)
    truth = evaluate(constraint.formula, Counts.of_groups(Counts(*3000 * shares[:, :, None])))
    assert low < np.mean(constraint.sign * (bounds - truth) > 0) < 0.11


def test_precision_is_bounded_rightly_when_negatives_were_thinned_out():
    rng = np.random.default_rng(0)
    counts = Counts(rng.poisson(900, 4000), 10 * rng.poisson(20, 4000), 100, 9000)
    bounds = confidence_bound(constraint_of("precision >= 0.8"), counts, np.array([[1.0, 10.0]] * 2), 0.1)
    assert 0.05 < np.mean(bounds > 900 / 1100) < 0.11


def test_tests_that_run_both_ways_share_the_chance_of_error():
    rng, constraint, wrong = np.random.default_rng(1), constraint_of("accuracy >= 0.72"), []
    for _ in range(200):
        y = rng.random(400) < 0.5
        curve = Curve.of(rng.normal(2 * y), y, None)
        thresholds = curve.thresholds[proven(constraint, curve, 0.2)[0]]
        wrong.append((norm.cdf(2 - thresholds) + norm.cdf(thresholds) < 1.44).any())
    assert 0.08 < np.mean(wrong) < 0.23


def test_the_search_over_groups_does_not_prove_what_is_false_at_every_threshold():
    rng, groups, met = np.random.default_rng(0), np.arange(2000) % 2, []
    for _ in range(30):
        y = (rng.random(2000) < 0.2 + 0.105 * groups) * 1
        met.append(
            decide("f2 given gap(precision) <= 0.1", rng.normal(size=2000), y, None, groups).constraints[0]["met"]
        )
    assert sum(met) <= 4


@pytest.mark.parametrize("pos_label", [0, 1])
@pytest.mark.parametrize("metric", ["precision given recall >= 0.8", "f1 given gap(recall) <= 0.2"])
def test_copies_count_once(metric, pos_label):
    rng, groups = np.random.default_rng(0), np.arange(600) % 2
    y = rng.integers(2, size=600)
    scores, rows = rng.normal(2.0 * y), np.repeat(np.arange(600), 1 + 3 * y)
    table = row_weights(scores[rows], y[rows], None, rows, groups[rows])
    assert_allclose(table, np.broadcast_to([1, 4], (2, 2, 2)))
    copied = decide(metric, scores[rows], y[rows], None, groups[rows], table, pos_label)
    weighted = decide(metric, scores, y, 1.0 + 3 * y, groups, None, pos_label)
    assert copied.constraints[0] == pytest.approx(weighted.constraints[0])


def test_clusters_of_independent_rows_cost_next_to_nothing():
    rng, tables = np.random.default_rng(0), []
    for _ in range(20):
        y = (rng.random(3000) < 0.3) * 1
        tables.append(row_weights(rng.normal(2.0 * y), y, None, np.arange(3000) // 5, None))
    assert np.median(tables) == 1
    assert np.mean(tables) < 1.05


def test_shared_labels_widen_the_class_totals_and_leave_recall_alone():
    rng, clusters = np.random.default_rng(0), np.arange(6000) // 6
    y = (rng.random(1000) < 0.3)[clusters] * 1
    (table,) = row_weights(rng.normal(2.0 * y), y, None, clusters, None)
    assert_allclose(table[WITHIN], 1)
    assert_allclose(table[ACROSS], 6, rtol=0.02)


@pytest.mark.parametrize(("n_clusters", "correlation"), [(6, 0.1), (20, 0.1), (150, 0.9)])
def test_a_floor_holds_for_new_clusters(n_clusters, correlation):
    rng, clusters, held = np.random.default_rng(0), np.arange(900) % n_clusters, []
    for _ in range(60):
        y = (rng.random(900) < 0.5) * 1
        scores = rng.normal(2.0 * y, (1 - correlation) ** 0.5) + rng.normal(0, correlation**0.5, n_clusters)[clusters]
        table = row_weights(scores, y, None, clusters, None)
        held.append(norm.sf(decide("precision given recall >= 0.7", scores, y, table=table).threshold - 2))
    assert np.mean(np.array(held) >= 0.7) >= 0.85
    assert np.mean(held) < 0.9


def test_binned_rows_prove_what_their_rows_do():
    rng = np.random.default_rng(0)
    y = (rng.random(5000) < 0.3) * 1
    scores, weights = rng.normal(2.0 * y).round(1), rng.uniform(1, 3, 5000)
    bins, places = np.unique(np.column_stack([scores, y]), axis=0, return_inverse=True)
    table, metric = row_weights(scores, y, weights, None, None), "recall given mcc >= 0.5"
    binned = decide(metric, bins[:, 0], bins[:, 1].astype(int), np.bincount(places.ravel(), weights), None, table)
    assert binned.constraints[0] == pytest.approx(decide(metric, scores, y, weights).constraints[0])


def test_the_spans_of_one_sentence_are_not_taken_for_independent():
    rng, metric, held = np.random.default_rng(0), get("precision given recall >= 0.7"), []
    for _ in range(40):
        found, alarms = rng.random(100), rng.random(100) ** 2  # each sentence has eight spans, which share a score

        def counts_at(threshold, found=found, alarms=alarms):
            return 8.0 * np.array([found > threshold, alarms > threshold**0.5, found <= threshold, 9 + 0 * found])

        held.append(tune_threshold(metric, counts_at, np.ones(800), 0.9)[0] <= 0.3)
    assert np.mean(held) >= 0.85
