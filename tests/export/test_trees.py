import numpy as np
import pytest
from export_support import assert_agrees, table
from scipy import sparse

from metricfit.boosting import BoostedMetricClassifier

X, SIGNAL = table(500)
NEW, _ = table(300, seed=1)
NEW.loc[::7, "shop"], NEW.loc[::9, "shop"], NEW.loc[::5, "income"] = None, "Elsewhere", np.nan


def boosted(backend, **params):
    return BoostedMetricClassifier(
        backend=backend, smoothing=1.0, n_estimators=10, learning_rate=0.3, cv=2, params=params, n_jobs=1
    )


@pytest.mark.parametrize("backend", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("edges", [[1], [0, 1.5]])
def test_gaps_and_categories_go_as_in_the_library(backend, edges):
    params = {"cat_smooth": 1} if backend == "lightgbm" else {}
    model = boosted(backend, **params).fit(X, np.digitize(SIGNAL, edges))
    assert_agrees(model, NEW)


@pytest.mark.parametrize(
    ("backend", "params"),
    [
        ("lightgbm", {"boosting": "dart", "categorical_feature": [2]}),
        ("xgboost", {"booster": "dart", "rate_drop": 0.3, "categorical_feature": [2]}),
        ("xgboost", {"num_parallel_tree": 2, "subsample": 0.7, "gamma": 1}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*dart.*deprecated")
def test_other_boosters_of_a_sparse_matrix_agree(backend, params):
    A, B = (own[["income", "debt", "children", "is_member"]].to_numpy(float) + np.eye(4)[2] for own in (X, NEW))
    assert_agrees(boosted(backend, **params).fit(sparse.csr_array(A), np.digitize(SIGNAL, [0, 1.5])), B)


@pytest.mark.parametrize("backend", ["lightgbm", "xgboost"])
def test_sets_of_many_codes_agree_on_values_that_are_no_code(backend):
    random = np.random.default_rng(0)
    A = np.column_stack([random.integers(300, size=3000), random.integers(6, size=3000)]).astype(float)
    A[random.random(A.shape) < 0.1] = np.nan
    y = np.sin(3 * np.nan_to_num(A, nan=2)).sum(axis=1) > 0
    params = {"cat_smooth": 1, "min_data_per_group": 3} if backend == "lightgbm" else {}
    model = boosted(backend, categorical_feature=[0, 1], **params).fit(A, y)
    odd = np.repeat([[-2], [-1], [-0.5], [0.5], [2.7], [32], [64], [999], [1e12]], 2, axis=1)
    assert_agrees(model, np.vstack([A[:300], odd]))
