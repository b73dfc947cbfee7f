import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from support import binary_data, multiclass_data

from metricfit import FairClassifier, MetricClassifier, MetricClassifierCV
from metricfit.boosting import BoostedMetricClassifier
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
