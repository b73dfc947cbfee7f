"""What the automatic classifier does on many rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from metricfit import AutoMetricClassifier, load, save
from metricfit.learning.blends import _members
from metricfit.learning.trees import _boosting


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(_boosting, "_MAX_ROUNDS", 20)


def only(monkeypatch, *views):
    monkeypatch.setattr(_members, "MEMBERS", [member for member in _members.MEMBERS if member.view in views])


def test_codes_written_as_numbers_are_learnt_from_other_rows_and_a_lone_row_leaves_no_statistic(monkeypatch, tmp_path):
    """The second code is noise, but its statistics would look perfect if they held a row's own label."""
    only(monkeypatch, "ratios", "places")
    rng = np.random.default_rng(0)
    X = rng.integers([600, 2500], size=(8000, 2))
    y = (rng.random(600) < 0.5)[X[:, 0]] ^ (rng.random(8000) < 0.1)
    train, test = np.arange(5000), np.arange(5000, 6000)
    model = AutoMetricClassifier(cv=[(train, test), (np.append(train, test), np.arange(6000, 6100))])
    monkeypatch.setattr(AutoMetricClassifier, "_keep_refitted", lambda *arguments: None)
    save(model.fit(X[:6100], y[:6100]), tmp_path / "m")
    assert model.score(X[6100:], y[6100:]) > 0.85 > 0.75 > model.leaderboard_.loc["boosted trees", "score"]
    assert_array_equal(load(tmp_path / "m").predict_proba(X), model.predict_proba(X))

    scorer = model._scorer
    statistics = scorer.blend.parts[-1].models[0].statistics
    places = scorer.views.code_pairs.places(scorer.table.read(X[train].astype(float)).cells)
    codes = X[train, scorer.views.code_pairs.columns[0]]
    counts, sums = np.bincount(codes)[codes], np.bincount(codes, y[train] - y[train].mean())[codes]
    assert (counts == 1).sum() > 100
    expected = np.column_stack([sums / (counts + 5), counts / 5000]) * (counts > 1)[:, None]
    assert_allclose(statistics[places[:, 0]], expected, atol=1e-6)


@pytest.mark.parametrize(("time_limit", "n_folds"), [(None, 1), (600, 3)])
def test_a_member_that_earns_nothing_stops_after_one_fold_and_changes_nothing(time_limit, n_folds, monkeypatch):
    lessons = []

    def learn_backwards(lesson):
        lessons.append(lesson)
        for stage in _members._fit_linear(lesson):
            layers = stage.model()
            yield stage.of(type(layers)([-layers.coefs[0]], layers.intercepts), lesson)

    useless = _members.Member("useless", "additive", learn_backwards, 1)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    y = X[:, 0] + rng.logistic(size=1500) > 0
    only(monkeypatch, "ratios", "additive")
    monkeypatch.setattr(_members, "_TRIAL_ROWS", 10**9)
    expected = AutoMetricClassifier(cv=3).fit(X, y).decision_function(X)
    monkeypatch.setattr(_members, "_TRIAL_ROWS", 400)
    _members.MEMBERS.append(useless)
    model = AutoMetricClassifier(cv=3, time_limit=time_limit).fit(X, y)
    assert len(lessons) == n_folds
    assert model.leaderboard_.loc["useless", "weight"] == 0
    assert_allclose(model.decision_function(X), expected, atol=0.05 if time_limit else 1e-9)


def test_a_table_that_needs_one_fold_is_learnt_whole_by_larger_trees(monkeypatch):
    only(monkeypatch, "ratios")
    monkeypatch.setattr(_members, "_ENOUGH_ROWS", 1000)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 2))
    model = AutoMetricClassifier().fit(X, X.sum(axis=1) + rng.logistic(size=len(X)) > 0)
    [trees] = model._scorer.blend.parts[0].models
    assert trees.trees.sizes.max() + 1 == len(X) // 500
