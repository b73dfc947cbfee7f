import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from command_support import run
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_regressor
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support import binary_data, multiclass_data

from metricfit import (
    AutoMetricClassifier,
    FairClassifier,
    MetricClassifier,
    MetricClassifierCV,
    MetricDecision,
    MetricRegressor,
    load,
)
from metricfit.boosting import BoostedMetricClassifier
from metricfit.metrics import CostMatrix, DecisionCost
from metricfit.solvers.spaces._blocks import Blocks


@pytest.mark.parametrize(
    ("metric", "options", "n_features"),
    [
        ("f2", {}, 4),
        ("roc_auc", {}, 4),
        ("accuracy", {"smoothing": 0}, 3),
        ("squared", {"ordinal_form": "cut_points"}, 3),
        ("accuracy", {"C": 0.01}, 70),
    ],
)
def test_blocks_give_the_fit_of_the_whole(metric, options, n_features):
    X, y = binary_data(200) if n_features == 4 else multiclass_data(n_features=n_features)
    weights, blocks = (np.arange(200) > 70) * (np.arange(200) % 3), da.from_array(X, chunks=((70, 0, 30, 100), 2))
    whole = MetricClassifier(metric, **options).fit(X, y, weights)
    model = MetricClassifier(metric, **options).fit(blocks, da.from_array(y, 64), weights)
    assert model.objective_ == pytest.approx(whole.objective_, rel=1e-3)
    assert_allclose(whole.decision_function(blocks), whole.decision_function(X))


def test_faults_in_blocks_and_models_that_need_memory_are_refused():
    X, y = binary_data()
    for model in (MetricClassifier(kernel="rbf"), MetricClassifierCV(), FairClassifier(), BoostedMetricClassifier()):
        with pytest.raises(ValueError, match="in memory"):
            model.fit(da.from_array(X), y)
    with pytest.raises(ValueError, match="column 'town' of X"):
        MetricClassifier().fit(dd.from_pandas(pd.DataFrame({"x": X[:, 0], "town": "Lund"}), 2), y)
    X[200, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        MetricClassifier().fit(da.from_array(X, 100), y)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_cluster_gives_the_same_fit_when_a_worker_is_lost_and_the_same_search(monkeypatch):
    X, y = binary_data(600)
    table, passes, original = pd.DataFrame(X, columns=list("abcd")), [], Blocks.map
    whole, search = MetricClassifier("f1").fit(table, y), MetricClassifierCV("f1", Cs=[0.1, 1], cv=3)
    expected = search.fit(X, y).cv_results_["mean_test_score"]
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, silence_logs=60) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            assert_allclose(search.set_params(n_jobs=2).fit(X, y).cv_results_["mean_test_score"], expected)
        frame = dd.from_pandas(table, npartitions=4).persist()

        def losing_a_worker(*arguments):
            passes.append(len(client.nthreads()))
            if len(passes) == 4:
                holder = next(iter(client.who_has(frame).values()))[0]
                nanny = next(one for one in cluster.workers.values() if one.worker_address == holder)
                nanny.auto_restart = False
                cluster.sync(lambda: nanny.process.process.kill())
            return original(*arguments)

        monkeypatch.setattr(Blocks, "map", losing_a_worker)
        model = MetricClassifier("f1").fit(frame, dd.from_pandas(pd.Series(y), npartitions=3))
        assert_array_equal(model.predict(frame), whole.predict(table))
    assert (passes[0], min(passes)) == (2, 1)
    assert model.objective_ == pytest.approx(whole.objective_, rel=1e-9)
    assert model.feature_names_in_.tolist() == list("abcd")


def shop(n_rows=240):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "price": rng.uniform(1, 9, n_rows),
            "age": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(40, 9, n_rows)),
            "town": rng.choice(["Lund", "Kiel", None], n_rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, n_rows), "D"),
        }
    )
    return table, table["price"] + 2 * (table["town"] == "Lund") + rng.normal(size=n_rows)


def in_pieces(table):
    """The second piece is empty."""
    return dd.from_map(
        lambda rows: table[rows], [slice(0, 70), slice(0, 0), slice(70, 71), slice(71, None)], meta=table[:0]
    )


BY_PRICE = CostMatrix([[0, 3], ["price", 0]])


@pytest.mark.parametrize(
    "model",
    [
        AutoMetricClassifier(BY_PRICE, cv=2, n_jobs=1),
        BoostedMetricClassifier("f1", n_estimators=10, smoothing=1, cv=2),
        MetricDecision(make_pipeline(make_column_transformer(("passthrough", ["price"])), LogisticRegression()), "f2"),
        MetricRegressor(DecisionCost("price*max(outcome - action, 0) + max(action - outcome, 0)")),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_frame_is_predicted_piece_by_piece(model, monkeypatch):
    table, outcome = shop()
    model.fit(table, outcome if is_regressor(model) else outcome > 7)
    frame = in_pieces(table)
    monkeypatch.setattr(type(frame), "compute", None)
    assert_allclose(model.predict(frame), model.predict(table))
    if is_regressor(model):
        for context in ({"price": np.linspace(1, 9, 240)}, {"price": 3.0}, table[["price"]] * 2):
            assert_allclose(model.predict(frame, context), model.predict(table, context))
        assert_allclose(model.predict_quantiles(frame, [0.2, 0.7]), model.predict_quantiles(table, [0.2, 0.7]))
        with pytest.raises(ValueError, match="X has 240 rows and context"):
            model.predict(frame, {"price": np.ones(241)})
        with pytest.raises(ValueError, match="in another order"):
            model.predict(frame, table[["price"]][::-1])
    else:
        assert_allclose(model.predict_proba(frame), model.predict_proba(table))
        assert model.score(frame, outcome > 7) == pytest.approx(model.score(table, outcome > 7))
    with pytest.raises(ValueError, match="in memory"):
        model.explain(frame)


def test_groups_go_with_their_rows():
    X, y = binary_data(240)
    table, groups = pd.DataFrame(X, columns=list("abcd")), pd.Series(np.where(X[:, 0] > 0, "north", "south"))
    for model in (FairClassifier(), MetricClassifier("f1 given gap(tpr) <= 0.1")):
        expected = model.fit(table, y, sensitive_features=groups).predict(table, sensitive_features=groups)
        for given in (groups, groups.tolist(), dd.from_pandas(groups, 5)):
            assert_array_equal(model.predict(in_pieces(table), sensitive_features=given), expected)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_workers_score_the_pieces_and_their_warnings_and_errors_reach_the_user(tmp_path):
    table, outcome = shop()
    table.assign(sold=outcome > 7).to_csv(tmp_path / "shop.csv", index=False)
    run(f"fit {tmp_path}/shop.csv --target sold --model linear --no-search -o {tmp_path}/m")
    model, later = load(tmp_path / "m"), table.assign(town=table["town"].mask(table.index % 50 == 0, "Riga"))
    with pytest.warns(UserWarning, match="5 value"):
        expected = model.predict(later)
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, silence_logs=60) as cluster, Client(cluster):
        with pytest.warns(UserWarning, match="In piece 0 of X, and likewise in 1 more: 2 value.*'town'") as warnings:
            assert_array_equal(model.predict(in_pieces(later)), expected)
        assert len(warnings) == 1
        with pytest.raises(ValueError, match="(?s)'age'.*piece 3 of X"):
            model.predict(in_pieces(table.assign(age=table["age"].astype(str).mask(table.index == 99, "#REF!"))))
