import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metricfit.metrics import CostMatrix, get
from metricfit.report._cases import Cases
from metricfit.report._charts import calibration, trade_off
from metricfit.report._folds import OURS
from metricfit.report._goal import Answers, Goal
from metricfit.report._judge import Judge, bootstrap_draws
from metricfit.report._validation import Validation

CLASSES = np.arange(2)


@settings(derandomize=True, max_examples=40)
@given(st.integers(0, 1000), st.sampled_from([1, 2, 5]), st.booleans(), st.booleans())
def test_folds_never_train_on_a_tested_row_its_group_or_its_future(seed, n_folds, grouped, timed):
    rng = np.random.default_rng(seed)
    times = rng.integers(12, size=80)
    groups = times // 2 * 3 + rng.integers(4, size=80)
    cases = Cases(rng.integers(2, size=80), groups=groups if grouped else None, times=times if timed else None)
    folds = cases.folds(n_folds, seed)
    tested = [row for _, test in folds for row in test]
    assert len(set(tested)) == len(tested) > 0
    for train, test in folds:
        assert not set(train) & set(test)
        assert not (grouped and set(groups[train]) & set(groups[test]))
        assert not timed or times[train].max() < times[test].min()


@pytest.mark.parametrize(("n_rows", "copies"), [(400, 1), (3000, 1), (100, 8)])
def test_the_interval_is_the_binomial_one_for_the_number_of_independent_cases(n_rows, copies):
    y = (np.arange(n_rows) % 5 == 0).repeat(copies).astype(int)
    cases = Cases(y, groups=np.arange(n_rows).repeat(copies))
    for metric in (get("accuracy"), CostMatrix([[0, 1], [1, 0]], [0, 1])):
        low, high = Judge(Goal(metric, CLASSES), cases).result(Answers(0 * y)).interval
        assert high - low == pytest.approx(2 * 1.96 * np.sqrt(0.16 / n_rows), rel=0.15)


def test_the_interval_of_a_ranking_matches_its_spread_over_new_samples():
    rng = np.random.default_rng(0)
    metric, y = get("roc_auc"), np.arange(1500) % 2
    samples = y + rng.normal(size=(100, 1500))
    result = Judge(Goal(metric, CLASSES), Cases(y)).result(Answers(y, samples[:1].T))
    assert result.resampled.std() == pytest.approx(np.std([metric(y, scores) for scores in samples]), rel=0.2)
    assert result.resampled.mean() == pytest.approx(result.value, abs=0.003)


def test_the_trade_off_counts_each_rows_own_costs():
    # Acting costs 1. It is worth it only for the second row, which is the less likely to be positive.
    costs = np.array([[[0, 1], [loss, 1]] for loss in (0.5, 10.0)])
    judge = Judge(Goal(CostMatrix(costs.mean(axis=0), [0, 1]), CLASSES), Cases(np.array([0, 1]), costs=costs))
    curve, chosen = trade_off(judge, Answers(np.array([0, 1]), None, np.array([[0.1, 0.9], [0.6, 0.4]])))
    assert [(point.share, point.value) for point in curve] == [(0, 5), (0.5, 0.5), (1, 1)]
    assert chosen == curve[1]


def test_calibration_sets_stated_probabilities_against_what_came_true():
    stated, y = np.repeat([0.2, 0.9], 100), np.arange(200) % 2
    mean, observed, error = calibration(
        Judge(Goal(get("f1"), CLASSES), Cases(y)), np.column_stack([1 - stated, stated])
    )
    np.testing.assert_allclose([mean, observed, error], [[0.2, 0.9], [0.5, 0.5], [0.05, 0.05]])


def test_the_verdict_passes_over_a_rival_that_ignores_the_constraints():
    y = np.arange(200) % 2
    judge = Judge(Goal(get("precision given recall >= 0.9"), CLASSES), Cases(y))

    def calling(n_hits, n_alarms):
        return judge.result(Answers((np.arange(200) // 2 < np.where(y, n_hits, n_alarms)) * 1))

    rivals = {"trees, at 0.5": calling(20, 0), "trees, best threshold": calling(89, 40)}
    results = rivals | {OURS: calling(90, 10)}
    validation = Validation(judge, np.arange(200), 5, Answers(y), results, list(rivals), 0, {})
    assert "ahead of the best rival (trees, best threshold)" in validation.verdict()


@pytest.mark.parametrize("name", ["f2", "macro_f1", "precision given recall >= 0.8", "fpr"])
@pytest.mark.parametrize("pos_label", ["no", "yes"])
def test_resamples_of_counts_equal_the_metric_of_the_resampled_rows(name, pos_label):
    rng = np.random.default_rng(0)
    classes, weights = np.array(["no", "yes"]), rng.uniform(0.5, 2, 12)
    y, actions = classes[rng.integers(2, size=(2, 12))]
    metric = get(name).for_classes(2).with_pos_label(pos_label)
    resampled = Judge(Goal(metric, classes), Cases(y, weights)).result(Answers(actions)).resampled
    bundles, counts = bootstrap_draws(12, None, 0)
    assert resampled == pytest.approx([metric(y, actions, weights * row[bundles]) for row in counts])
