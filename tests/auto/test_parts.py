"""The pieces of the automatic model, each against an independent route."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.ensemble import ExtraTreesClassifier
from support import multiclass_data

from metricfit.auto._blend import fit_blend
from metricfit.auto._models import Forest
from metricfit.auto._table import Features, _calendar
from metricfit.auto._training import enough_folds, suited_members
from metricfit.estimators._folds import stratified_folds
from metricfit.estimators._training import check_target
from metricfit.metrics import get


@pytest.fixture(scope="module")
def forests():
    X, y = multiclass_data(200, 3)
    theirs = ExtraTreesClassifier(7, min_samples_leaf=2, random_state=0).fit(X, y)
    return X, theirs, Forest.of([tree.tree_ for tree in theirs.estimators_], np.array([0, 1, 3]), 4)


def test_a_flat_forest_votes_as_scikit_learn_does(forests):
    X, theirs, ours = forests
    votes = np.insert(7 * theirs.predict_proba(X + 0.1), 2, 0, axis=1)
    assert_allclose(ours.scores(X + 0.1, 1), np.log(votes + 0.5))


@pytest.mark.parametrize(("name", "value"), [("right", 0), ("right", 10**6), ("feature", 99), ("roots", -1)])
def test_a_stored_forest_that_would_loop_or_read_astray_is_refused(forests, name, value):
    X, _, forest = forests
    record = forest.to_record()
    assert_allclose(Forest.from_record(record, X.shape[1], 4).scores(X, 1), forest.scores(X, 1))
    record[name] = np.append(np.int32(value), record[name][1:])
    with pytest.raises(ValueError, match="do not fit together"):
        Forest.from_record(record, X.shape[1], 4)


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_a_blend_recovers_the_true_scores_from_members_on_any_scale(n_outputs):
    rng = np.random.default_rng(0)
    first, second, noise = rng.normal(size=(3, 20_000, n_outputs))
    truth = first + 0.5 * second
    probabilities = softmax(truth, axis=1) if n_outputs > 1 else expit(np.hstack([-truth, truth]))
    codes = (probabilities.cumsum(axis=1) < rng.random((20_000, 1))).sum(axis=1)
    blend = fit_blend(np.array([100 * first + 7, second / 100, noise, -first]), codes, None)
    coefs = blend.slopes * blend.weights
    assert_allclose(coefs * [100, 0.01, 1, 1], [1, 0.5, 0, 0], atol=0.06)


def test_the_calendar_is_that_of_numpy():
    moment = np.datetime64("2024-02-29T18:00")
    days = (moment - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    _, day_of_year, weekday, time_of_day = np.ravel(_calendar(np.array([days])))
    assert (weekday, time_of_day) == (moment.item().weekday(), 0.75)
    assert abs(day_of_year - 59) <= 1


@pytest.mark.parametrize(
    ("n_rows", "n_rare", "n_folds", "views"),
    [(20_000, 9000, 5, 5), (60_000, 9000, 2, 5), (300_000, 9000, 1, 1), (300_000, 500, 5, 1)],
)
def test_a_large_table_gets_fewer_folds_and_members(n_rows, n_rare, n_folds, views):
    codes = (np.arange(n_rows) < n_rare) * 1
    assert len(enough_folds(stratified_folds(codes, 5, 0), codes)) == n_folds
    features = Features(np.broadcast_to(np.float32(0), (n_rows, 50)), sparse.csr_array((n_rows, 0)))
    members = suited_members(features, check_target(get("f1"), None, codes, None, None))
    assert len({member.view for member in members}) == views
