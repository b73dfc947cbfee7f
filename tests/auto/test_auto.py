"""The automatic model, as a user calls it."""

import pickle
from itertools import count

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

from metricfit import AutoMetricClassifier, MetricClassifier, load, save
from metricfit.learning.blends import _members
from metricfit.learning.trees import _boosting
from metricfit.metrics import Abstain

SIZES = [(_boosting, "_MAX_ROUNDS"), (_members, "_MAX_EPOCHS"), (_members, "_FOREST_SIZE")]
FULL_SIZES = [(module, name, getattr(module, name)) for module, name in SIZES]


@pytest.fixture(autouse=True, scope="module")
def small_members():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_boosting, "_MAX_ROUNDS", 30)
        patch.setattr(_members, "_MAX_EPOCHS", 4)
        patch.setattr(_members, "_FOREST_SIZE", 5)
        yield


def customers(n_rows, seed):
    """Return a table in which a number, a category, a weekday and a word each make a row positive."""
    rng = np.random.default_rng(seed)
    words = rng.choice(
        ["late", "parcel", "thanks", "fine", "box", "again", "call", "refund"], (n_rows, 3), p=[0.14] * 7 + [0.02]
    )
    X = pd.DataFrame(
        {
            "noise": rng.normal(size=n_rows),
            "spend": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "store": rng.choice(list("abcdefghij"), n_rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=n_rows), "D"),
            "remark": [" ".join(row) for row in words],
        }
    )
    left = (
        (X["spend"] > 1.2) | (X["store"] == "c") | (X["day"].dt.day_of_week == 6) | X["remark"].str.contains("refund")
    )
    return X, np.where(left, "left", "stayed")


def rings(n_classes, seed, n_rows=300):
    X = np.random.default_rng(seed).normal(size=(n_rows, 3))
    return X, np.digitize(np.hypot(X[:, 0], X[:, 1]), [1.5] if n_classes == 2 else [0.9, 1.5])


@pytest.fixture(scope="module")
def model():
    return AutoMetricClassifier("f2", pos_label="left", cv=2).fit(*customers(900, 0))


@parametrize_with_checks(
    [AutoMetricClassifier(cv=2)],
    expected_failed_checks=lambda model: {
        f"check_sample_weight_equivalence_on_{kind}_data": "Folds and leaf sizes count rows, not weights."
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_conventions(estimator, check, monkeypatch):
    monkeypatch.setattr(_members, "MEMBERS", _members.MEMBERS[:1])  # these checks make about a hundred fits
    monkeypatch.setattr(_boosting, "_MAX_ROUNDS", 10)
    check(estimator)


def test_every_kind_of_column_is_learnt_and_credited(model):
    assert model.score(*customers(1000, 1)) > 0.95
    importances = pd.Series(model.feature_importances_, model.feature_names_in_)
    assert abs(importances["noise"]) < 0.02 < importances.drop("noise").min()


def test_the_leaderboard_has_every_member(model):
    board = model.leaderboard_
    assert board.index.tolist() == [member.name for member in _members.MEMBERS if member.view != "places"]
    assert board["weight"].sum() == pytest.approx(1)
    assert (board["seconds"] > 0).all()
    assert board["score"].min() < board["score"].max() < model.held_out_score_ + 0.02


def test_a_stored_model_predicts_and_retunes_as_it_did(model, tmp_path):
    X, y = customers(200, 1)
    save(model, tmp_path / "m")
    for twin in (load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.predict_proba(X), model.predict_proba(X))
        assert twin.retune("mcc").score(X, y) == model.retune("mcc").score(X, y)
        assert_array_equal(twin.feature_importances_, model.feature_importances_)
        pd.testing.assert_frame_equal(twin.leaderboard_, model.leaderboard_)


def test_a_row_scores_the_same_however_it_comes(model):
    X = customers(50, 1)[0]
    expected = model.decision_function(X)
    respelt = X.assign(store=X["store"].astype("category"), day=X["day"].astype(str), extra=1).iloc[:, ::-1]
    for same in (respelt, X.to_numpy(), X.to_numpy().tolist()):
        assert_allclose(model.decision_function(same), expected, atol=1e-5)
    assert_allclose([model.decision_function(X[at : at + 1])[0] for at in range(5)], expected[:5], atol=1e-5)
    unknown = pd.DataFrame({"noise": [1e300], "spend": None, "store": "new", "day": None, "remark": None})
    with pytest.warns(UserWarning, match="1 value.* of 'store' are new"):
        assert np.isfinite(model.predict_proba(unknown)).all()
    with pytest.raises(ValueError, match="needs the column.*'spend'"):
        model.predict(X.drop(columns="spend"))


def test_threads_and_pieces_change_no_score(model, monkeypatch):
    X = customers(200, 1)[0]
    expected = model.decision_function(X)
    monkeypatch.setattr("metricfit.model._ensemble._PIECE", 30)
    monkeypatch.setattr(model, "n_jobs", 2)
    assert_allclose(model.decision_function(X), expected, atol=1e-5)


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_other_libraries_frames_read_as_those_of_pandas(model, library):
    module, X = pytest.importorskip(library), customers(50, 1)[0].astype({"store": "category"})
    frame = module.from_pandas(X) if library == "polars" else module.table(X)
    assert_array_equal(model.decision_function(frame), model.decision_function(X))


def test_an_identifier_is_left_out_with_a_warning():
    X, y = rings(2, 0, 100)
    with pytest.warns(UserWarning, match="Left out the column 'id', which looks like an identifier"):
        model = AutoMetricClassifier(cv=2).fit(pd.DataFrame({"id": range(100), "x": X[:, 0]}), y)
    assert model.feature_importances_[0] == 0


@pytest.mark.parametrize(
    ("metric", "n_classes"),
    [("roc_auc", 2), ("precision given recall >= 0.8", 2), ("macro_f1", 3), ("qwk", 3), (Abstain(0.3, -1), 3)],
    ids=str,
)
def test_each_family_of_metrics_beats_any_straight_line(metric, n_classes, tmp_path):
    train, test = rings(n_classes, 0), rings(n_classes, 1)
    save(AutoMetricClassifier(metric, cv=2).fit(*train), tmp_path / "m")
    assert (
        load(tmp_path / "m").score(*test) > MetricClassifier(metric, smoothing=np.inf).fit(*train).score(*test) + 0.15
    )


def test_a_wide_sparse_matrix_stays_sparse_and_its_columns_are_credited(tmp_path):
    X = sparse.random_array((400, 3000), density=0.002, random_state=0, format="lil")
    y = np.arange(400) % 4 == 0
    X[np.flatnonzero(y), 1234] = 1
    save(AutoMetricClassifier("f1", cv=2).fit(X, y), tmp_path / "m")
    model = load(tmp_path / "m")
    assert model.score(X, y) > 0.98
    assert model.feature_importances_.argmax() == 1234


def test_weights_and_costs_move_the_decisions():
    X, y = np.arange(200.0)[:, None] % 2, np.arange(200) // 2 % 2
    weights = np.where(X[:, 0] == y, 9.0, np.arange(200) % 3)
    assert_array_equal(AutoMetricClassifier(cv=2).fit(X, y, weights).predict(X), X[:, 0])
    costs = np.where(np.arange(200)[:, None, None] < 100, [[0, 1], [20, 0]], [[0, 20], [1, 0]])
    assert_array_equal(AutoMetricClassifier(cv=2).fit(X, y, costs=costs).predict(X, costs), np.arange(200) < 100)


def test_several_outputs_get_a_model_each(tmp_path):
    X = rings(2, 0, 120)[0]
    save(AutoMetricClassifier(["f1", "mcc"], cv=2, time_limit=600).fit(X, X[:, :2] > 0), tmp_path / "m")
    model = load(tmp_path / "m")
    assert (model.predict(X) == (X[:, :2] > 0)).mean() > 0.95
    assert [one.time_limit for one in (model, *model.estimators_)] == [600, 300, 300]


def test_a_gap_between_groups_is_closed():
    X = rings(2, 0, 400)[0]
    y, group = X[:, 0] + X[:, 1] > 0, X[:, 0] > 0
    model = AutoMetricClassifier("accuracy given gap(pp/all) <= 0.05", cv=2).fit(X, y, sensitive_features=group)
    predicted = model.predict(X, sensitive_features=group)
    assert abs(predicted[group].mean() - predicted[~group].mean()) < 0.2 < y[group].mean() - y[~group].mean()


def test_copies_of_a_row_do_not_flatter_the_held_out_score():
    rng, groups = np.random.default_rng(0), np.arange(400) // 4
    X, y = rng.normal(size=(100, 5))[groups], rng.integers(2, size=100)[groups]
    assert AutoMetricClassifier(cv=2).fit(X, y).held_out_score_ < 0.68
    assert AutoMetricClassifier(cv=2).fit(X, y, groups=groups).held_out_score_ < 0.68


def test_after_a_split_by_time_the_last_rows_are_learnt_too():
    X = pd.DataFrame({"store": ["a", "b"] * 100 + ["a", "b", "new"] * 33})
    model = AutoMetricClassifier(cv=TimeSeriesSplit(2)).fit(X, X["store"] != "a")
    assert {len(part.models) for part in model._scorer.blend.parts} == {1}
    assert model.predict(X[-3:]).tolist() == [False, True, True]


def test_threads_and_dask_give_the_same_model(capsys):
    distributed = pytest.importorskip("distributed")
    X, y = rings(2, 0, 150)
    expected = AutoMetricClassifier("f1", cv=2, verbose=1).fit(X, y).decision_function(X)
    assert "Validating" in capsys.readouterr().err
    assert_allclose(AutoMetricClassifier("f1", cv=2, n_jobs=2).fit(X, y).decision_function(X), expected, atol=1e-6)
    options = {
        "n_workers": 1,
        "threads_per_worker": 2,
        "processes": False,
        "protocol": "tcp",
        "dashboard_address": None,
    }
    with distributed.Client(**options, host="127.0.0.1", silence_logs=60), joblib.parallel_config(backend="dask"):
        model = AutoMetricClassifier("f1", cv=2, n_jobs=2).fit(X, y)
    assert_allclose(model.decision_function(X), expected, atol=1e-6)


def test_a_time_limit_drops_the_last_members(monkeypatch):
    """The clock here advances by a second whenever it is read."""
    monkeypatch.setattr("time.time", count().__next__)
    X, y = rings(2, 0)
    for limit, n_members in [(1, 1), (150, 2)]:
        model = AutoMetricClassifier("f1", cv=2, time_limit=limit).fit(X, y)
        assert model.leaderboard_["score"].notna().tolist() == [at < n_members for at in range(6)]
        assert model.score(X, y) > 0.7
    with pytest.raises(ValueError, match="time_limit is -1"):
        AutoMetricClassifier(time_limit=-1).fit(X, y)


def test_a_time_limit_that_leaves_no_time_to_start_is_refused(monkeypatch):
    monkeypatch.setattr("time.thread_time", count().__next__)
    with pytest.raises(ValueError, match="time_limit leaves each fold .* the boosted trees cannot even make a start"):
        AutoMetricClassifier(cv=2, time_limit=3).fit(*rings(3, 0))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_that_return_no_generator_give_the_same_model(monkeypatch):
    for size in FULL_SIZES:  # only a forked process would share the small ones
        monkeypatch.setattr(*size)
    X, y = rings(2, 0, 100)
    expected = AutoMetricClassifier("f1", cv=2).fit(X, y).decision_function(X)
    with joblib.parallel_config(backend="multiprocessing"):
        assert_allclose(AutoMetricClassifier("f1", cv=2, n_jobs=2).fit(X, y).decision_function(X), expected, atol=1e-6)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_ends_the_fit(n_jobs, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("metricfit.learning.blends._network._epoch", interrupt)
    with pytest.raises(KeyboardInterrupt):
        AutoMetricClassifier(cv=2, n_jobs=n_jobs).fit(*rings(2, 0, 100))


def test_codes_written_as_numbers_are_learnt_in_pairs_and_stored(tmp_path):
    rng = np.random.default_rng(0)
    X, allowed = rng.integers(25, size=(3500, 2)), rng.random((25, 25)) < 0.5
    y, X = allowed[*X.T], 117_000 + 37 * X
    model = AutoMetricClassifier(cv=3, random_state=0).fit(X[:3000], y[:3000])
    assert model.leaderboard_.loc["pairs of codes", "score"] > 0.93
    assert model.score(X[3000:], y[3000:]) > 0.95
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_trees_learn_a_ratio_from_few_rows_and_store_it(tmp_path):
    rng = np.random.default_rng(0)
    homes, rooms_each = np.exp(rng.normal(size=1200)), rng.uniform(4, 5, 1200)
    X, y = pd.DataFrame({"homes": 1 + homes, "rooms": (1 + homes) * rooms_each}), rooms_each > 4.5
    model = AutoMetricClassifier(cv=3, random_state=0).fit(X[:200], y[:200])
    assert model.leaderboard_.loc["boosted trees", "score"] > 0.95
    assert model.score(X[200:], y[200:]) > 0.95
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_new_rows_are_flagged_as_often_as_held_out_ones_though_the_folds_are_averaged(monkeypatch):
    monkeypatch.setattr(_members, "MEMBERS", _members.MEMBERS[:1])
    shares = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(6000, 20))
        y = 0.3 * X[:, 0] + rng.logistic(size=len(X)) > 0
        model = AutoMetricClassifier("recall given pp/all <= 0.1").fit(X[:1000], y[:1000])
        shares.append(model.predict(X[1000:]).mean())
    assert 0.07 < np.mean(shares) < 0.115  # the plain mean flags 0.035
