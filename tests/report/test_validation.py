import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metricfit.metrics import CostMatrix, get
from metricfit.report._cases import Cases
from metricfit.report._charts import calibration, trade_off
from metricfit.report._goal import Answers, Goal
from metricfit.report._judges import LabelJudge
from metricfit.report._validation import OURS, Dataset, validate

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
        low, high = LabelJudge(Goal(metric, CLASSES), cases).result(Answers(0 * y)).interval
        assert high - low == pytest.approx(2 * 1.96 * np.sqrt(0.16 / n_rows), rel=0.15)


def test_the_interval_of_a_ranking_matches_its_spread_over_new_samples():
    rng = np.random.default_rng(0)
    metric, y = get("roc_auc"), np.arange(1500) % 2
    samples = y + rng.normal(size=(100, 1500))
    result = LabelJudge(Goal(metric, CLASSES), Cases(y)).result(Answers(y, samples[:1].T))
    assert result.resampled.std() == pytest.approx(np.std([metric(y, scores) for scores in samples]), rel=0.2)
    assert result.resampled.mean() == pytest.approx(result.value, abs=0.003)


def test_the_trade_off_counts_each_rows_own_costs():
    # Acting costs 1. It is worth it only for the second row, which is the less likely to be positive.
    costs = np.array([[[0, 1], [loss, 1]] for loss in (0.5, 10.0)])
    judge = LabelJudge(Goal(CostMatrix(costs.mean(axis=0), [0, 1]), CLASSES), Cases(np.array([0, 1]), costs=costs))
    curve, chosen = trade_off(judge, Answers(np.array([0, 1]), None, np.array([[0.1, 0.9], [0.6, 0.4]])))
    assert [(point.share, point.value) for point in curve] == [(0, 5), (0.5, 0.5), (1, 1)]
    assert chosen == curve[1]


def test_calibration_sets_stated_probabilities_against_what_came_true():
    stated, y = np.repeat([0.2, 0.9], 100), np.arange(200) % 2
    mean, observed, error = calibration(
        LabelJudge(Goal(get("f1"), CLASSES), Cases(y)), np.column_stack([1 - stated, stated])
    )
    np.testing.assert_allclose([mean, observed, error], [[0.2, 0.9], [0.5, 0.5], [0.05, 0.05]])


def calling(n_hits, n_alarms):
    """A contender that flags this many of the 100 positive and the 100 negative rows, whatever it is taught."""
    flags = (np.arange(200) // 2 < np.where(np.arange(200) % 2, n_hits, n_alarms)) * 1
    return lambda training: lambda new: Answers(flags[new.numbers])


def validated(metric, contenders, n_folds=5, **options):
    cases = Cases(np.arange(200) % 2)
    judge = LabelJudge(Goal(get(metric), CLASSES), cases)
    return validate(contenders, Dataset(cases), judge, cases.folds(n_folds, 0), **options)


@pytest.mark.parametrize(
    ("rivals", "words"),
    [
        ({"timid": calling(20, 0), "near": calling(89, 40)}, "ahead of the best rival (near)."),
        ({"near": calling(89, 0), "meets": calling(90, 40)}, "(meets). Another rival (near) reaches 1.0000, but"),
        ({"near": calling(89, 0)}, "so there is no winner"),
        ({"meets": calling(90, 40), "better": calling(95, 0)}, "behind the best rival (better)."),
        ({"same": calling(90, 11)}, "within noise"),
    ],
)
def test_the_best_rival_is_first_of_all_the_nearest_to_the_constraints(rivals, words):
    assert words in validated("precision given recall >= 0.9", {OURS: calling(90, 10)} | rivals).verdict()


def test_counts_on_a_part_of_the_rows_are_scaled_to_the_whole():
    table = validated("recall given pp <= 150", {OURS: calling(100, 100)}, n_folds=1).table()
    assert (table.headings[0], table.rows[0][-1]) == ("50 held-out rows", "200.0000 missed")
    assert "scaled up" in table.footnote


def test_a_refused_fold_or_rival_is_left_out_only_when_forgiving():
    def refusing(row):
        def learn(training):
            if row not in training.numbers:
                raise ValueError("too few")
            return calling(90, 10)(training)

        return learn

    other = Cases(np.arange(200) % 2).folds(5, 0)[0][1][0], Cases(np.arange(200) % 2).folds(5, 0)[1][1][0]
    contenders = {OURS: refusing(other[0]), "alike": refusing(other[0]), "frail": refusing(other[1])}
    with pytest.raises(ValueError, match="too few"):
        validated("f1", contenders)
    with pytest.warns(UserWarning, match="1 of 5 folds are left out|The rival 'frail' is left out") as notes:
        validation = validated("f1", contenders, forgiving=True)
    assert (len(notes), len(validation.rows), list(validation.attempts)) == (2, 160, [OURS, "alike"])


@pytest.mark.parametrize("name", ["f2", "macro_f1", "precision given recall >= 0.8", "fpr"])
@pytest.mark.parametrize("pos_label", ["no", "yes"])
def test_resamples_of_counts_equal_the_metric_of_the_resampled_rows(name, pos_label):
    rng = np.random.default_rng(0)
    classes, weights = np.array(["no", "yes"]), rng.uniform(0.5, 2, 12)
    y, actions = classes[rng.integers(2, size=(2, 12))]
    metric = get(name).for_classes(2).with_pos_label(pos_label)
    judge = LabelJudge(Goal(metric, classes), Cases(y, weights))
    resampled, (bundles, counts) = judge.result(Answers(actions)).resampled, judge.draws
    assert resampled == pytest.approx([metric(y, actions, weights * row[bundles]) for row in counts])
