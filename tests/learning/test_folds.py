"""Held-out rows are really new: copies, entities and time."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from command_support import output_table, run
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, StratifiedKFold

from metricfit import AutoMetricClassifier, MetricClassifier, MetricDecision, MetricRegressor
from metricfit.boosting import BoostedMetricClassifier
from metricfit.learning._dependence import find_originals
from metricfit.learning._folds import Sampling, make_folds


def draw(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, (rng.random(n_rows) < expit(2 * X[:, 0] - 2)) * 1


def oversampled(y, times=4):
    return np.append(np.arange(len(y)), np.flatnonzero(y).repeat(times))


def folds_of(X, y, cv=5, groups=None):
    return make_folds(cv, X, y, groups, 0, np.arange(len(y)), np.asarray(y)).folds


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame, pl.DataFrame, np.ndarray.tolist])
def test_copies_are_found_in_a_table_of_any_form(form):
    X, y = draw(300, 0)
    rows = oversampled(y)
    assert_array_equal(find_originals(form(X[rows]), y[rows]), rows)
    assert_array_equal(find_originals(form(X), y), np.arange(300))


@pytest.mark.parametrize("base_rate", [0.02, 0.4])
@pytest.mark.parametrize("levels", [(2, 3), (5, 5, 5), (30, 30), (4,) * 6, (400,)])
@pytest.mark.parametrize("one_hot", [False, True])
def test_rows_that_are_equal_by_chance_are_no_copies(levels, base_rate, one_hot):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({place: rng.integers(n_levels, size=3000) for place, n_levels in enumerate(levels)})
    y = (rng.random(3000) < 2 * base_rate * X[0] / levels[0]).to_numpy() * 1
    assert_array_equal(find_originals(pd.get_dummies(X.astype(str)) if one_hot else X, y), np.arange(3000))


def test_a_very_frequent_row_is_no_copy():
    X, y = draw(1000, 0)
    X[:300], y[:300] = 0, 0
    rows = oversampled(y)
    assert_array_equal(find_originals(X[rows], y[rows]), rows)


@settings(max_examples=40)
@given(st.integers(0, 1000), st.booleans(), st.booleans(), st.sampled_from([1, 3, 5]))
def test_no_fold_parts_a_group_a_time_or_a_set_of_copies(seed, has_groups, has_times, n_folds):
    rng = np.random.default_rng(seed)
    copies = rng.integers(120, size=200)
    groups, times, codes = (rng.integers(n_values, size=120)[copies] for n_values in (80, 30, 2))
    sampling = Sampling(copies, groups if has_groups else None, times * 1.0 if has_times else None)
    folds = sampling.folds(n_folds, seed, codes)
    tested = np.concatenate([test for _, test in folds])
    assert len(set(copies[tested])) == len(tested) > 0
    for train, test in folds:
        assert not set(copies[train]) & set(copies[test])
        assert not (has_groups and set(groups[train]) & set(groups[test]))
        assert not has_times or times[train].max() < times[test].min(initial=99)


@pytest.mark.parametrize("cv", [5, StratifiedKFold(4), KFold(3, shuffle=True, random_state=0)], ids=str)
def test_a_guarantee_on_oversampled_rows_holds_on_new_ones(cv):
    (X, y), (X_new, y_new) = draw(1200, 0), draw(5000, 1)
    rows = np.random.default_rng(0).permutation(oversampled(y))
    model = MetricDecision(
        ExtraTreesClassifier(30, random_state=0), "precision given recall >= 0.9", confidence=0.9, cv=cv
    )
    flagged = model.fit(X[rows], y[rows]).predict(X_new) == 1
    assert flagged[y_new == 1].mean() > 0.88
    # The copies count once, so the precision that it reports is that of the true base rate.
    assert model.held_out_score_ == pytest.approx(y_new[flagged].mean(), abs=0.05)


def visits(n_people=300):
    X, y = draw(n_people, 0)
    people = np.random.default_rng(0).permutation(np.arange(n_people).repeat(3))
    noise = np.random.default_rng(1).normal(0, 0.1, (len(people), 4))
    table = pd.DataFrame(X[people] + noise, columns=list("abcd"))
    return table.assign(customer=[f"c{person}" for person in people]), y[people], people


@pytest.mark.parametrize(
    "model",
    [
        AutoMetricClassifier("f1"),
        BoostedMetricClassifier("f1"),
        MetricDecision(ExtraTreesClassifier()),
        MetricRegressor("squared"),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("as_number", [False, True])
def test_a_column_that_may_name_an_entity_is_refused_with_both_remedies(model, as_number):
    X, y, people = visits()
    with pytest.raises(ValueError, match="'customer' has 300 values.*as groups.*pandas category"):
        model.fit(X.assign(customer=people) if as_number else X, y)


def test_either_remedy_settles_an_entity_and_other_repeated_values_need_none():
    X, y, people = visits()
    assert all(not set(people[train]) & set(people[test]) for train, test in folds_of(X, y, groups=people))
    assert len(folds_of(X.astype({"customer": "category"}), y)) == 5
    assert len(folds_of(X, np.random.default_rng(0).permutation(y))) == 5
    age = np.random.default_rng(0).integers(300, size=900)  # it settles the label, and so does a neighbouring one
    assert len(folds_of(X.assign(customer=age), (age > 200) * 1)) == 5


def test_the_command_line_names_its_own_remedies_and_either_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, _ = visits()
    X.assign(y=y).to_csv("a.csv", index=False)
    for job in ("--metric f1 --no-search", "--cost absolute"):
        refusal = run(f"fit a.csv --target y {job} -o m", code=2).stderr
        assert "--split-by customer" in refusal
        assert "--keep customer" in refusal
    for remedy in ("--split-by", "--keep"):
        run(f"fit a.csv --target y --metric f1 --no-search {remedy} customer -o m")
        assert len(output_table("predict m a.csv")) == len(y)


@pytest.mark.parametrize("spell", [lambda dates: dates, lambda dates: dates[::-1], lambda dates: dates.astype(str)])
def test_rows_in_order_of_a_date_are_validated_on_later_ones_unless_a_splitter_is_given(spell):
    X, y = draw(400, 0)
    dates = spell(pd.date_range("2024-01-01", periods=100).repeat(4))
    table = pd.DataFrame(X).assign(date=dates)
    assert all(dates[train].max() < dates[test].min() for train, test in folds_of(table, y))
    for folds in (folds_of(table, y, KFold(5)), folds_of(table.sample(frac=1, random_state=0), y)):
        assert sum(len(test) for _, test in folds) == 400


def test_a_forecast_of_rows_in_time_is_judged_on_the_future():
    walk = np.random.default_rng(0).normal(size=600).cumsum()
    X = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=600)})
    by_time, shuffled = (
        -MetricRegressor("absolute", model="boosted", cv=cv).fit(X, walk).held_out_score_
        for cv in (5, KFold(5, shuffle=True, random_state=0))
    )
    assert by_time > 2 * shuffled


def test_boosted_trees_that_are_validated_in_time_learn_the_latest_rows_too():
    X = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=600), "x": np.random.default_rng(0).random(600)})
    X["new"] = (np.arange(600) >= 545) & (np.arange(600) % 2 == 0)
    y = (X["x"] > 0.7) | X["new"]
    model = BoostedMetricClassifier(smoothing=np.inf, n_estimators=60, early_stopping_rounds=None).fit(X, y)
    assert model.predict(X[X["new"]]).all()


@pytest.mark.parametrize(
    "model",
    [MetricDecision(LogisticRegression()), MetricClassifier()],
    ids=lambda model: type(model).__name__,
)
def test_a_bound_on_a_count_refers_to_all_rows_when_only_some_are_held_out(model):
    X, y = draw(3000, 0)
    model.set_params(metric="recall given pp <= 400", cv=[(np.arange(2000), np.arange(2000, 3000))])
    assert model.fit(X, y).predict(X).sum() == pytest.approx(400, abs=60)
    assert model.retune("recall given pp <= 200").predict(X).sum() == pytest.approx(200, abs=45)


@pytest.mark.parametrize("n_numbers", [1, 4])
def test_copies_are_found_when_half_of_the_columns_have_few_values(n_numbers):
    rng = np.random.default_rng(0)
    X = np.hstack([rng.normal(size=(60, n_numbers)), rng.random((60, n_numbers)) < 0.1])
    rows = np.tile(np.arange(60), 3)
    assert_array_equal(Sampling.find(X[rows], rng.integers(2, size=60)[rows]).copies, rows)


@pytest.mark.parametrize("kind", ["wrapped", "boosted"])
def test_the_mean_of_noisy_models_flags_as_many_new_rows_as_the_folds_did(kind):
    metric, shares = "recall given pp/all <= 0.1", []
    models = {
        "wrapped": MetricDecision(LGBMClassifier(n_estimators=30, learning_rate=0.3, verbose=-1, n_jobs=1), metric),
        "boosted": BoostedMetricClassifier(
            metric, smoothing=np.inf, n_estimators=30, learning_rate=0.3, early_stopping_rounds=None, n_jobs=1
        ),
    }
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(5000, 6))
        y = X[:, 0] + rng.logistic(size=5000) > 1.2
        shares.append(models[kind].fit(X[:1200], y[:1200]).predict(X[1200:]).mean())
    assert np.mean(shares) == pytest.approx(0.1, abs=0.015)  # the plain mean flags about 0.07
