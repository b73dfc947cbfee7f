"""Our scorer of trees, against LightGBM's and XGBoost's own."""

import json
from dataclasses import replace

import lightgbm
import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from metricfit.exporting._boosters import _of_xgboost
from metricfit.model import _trees
from metricfit.model._trees import Trees
from metricfit.storage._lightgbm_text import read_trees


def table(n_rows, seed):
    """Return few categories, many, a number with gaps, one that is mostly 0, and one with no gaps."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.integers(9, size=n_rows), rng.integers(90, size=n_rows), rng.normal(size=(n_rows, 3))])
    X[:, 3] *= rng.random(n_rows) < 0.3
    y = np.sin(3 * X).sum(axis=1)
    X[:, :3][rng.random((n_rows, 3)) < 0.1] = np.nan
    return X, y + np.isnan(X[:, 2])


def trained(X, y, **options):
    options = {"verbosity": -1, "num_threads": 1, "min_data_per_group": 3, "min_data_in_leaf": 3} | options
    booster = lightgbm.train(options, lightgbm.Dataset(X, y, categorical_feature=[0, 1]), 6)
    return booster, Trees(**read_trees(booster.model_to_string())).compact()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "options",
    [{}, {"num_leaves": 400}, {"min_gain_to_split": 1e9}, {"objective": "multiclass", "num_class": 3}],
    ids=["small", "large", "no split", "three classes"],
)
def test_every_route_gives_the_sums_of_lightgbm_to_the_last_bit(options, dtype, monkeypatch):
    X, y = table(2000, 0)
    booster, trees = trained(X, np.digitize(y, [-1, 1]) if "num_class" in options else y, **options)
    new = table(700, 1)[0]
    new[:6] = np.array([np.nan, -1, 31, 32, 96, 1e30])[:, None]
    edges = trees.threshold[(trees.feature == 4)][:200]
    new[10 : 10 + 3 * len(edges), 4] = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -9)])
    new = new.astype(dtype)
    expected = booster.predict(new, raw_score=True, num_threads=1).reshape(700, -1)
    monkeypatch.setattr(_trees, "_FEW_PATHS", -1)
    assert_array_equal(trees.sums(new), expected)
    assert_array_equal(trees.sums(new[:9]), expected[:9])
    assert_array_equal(trees.sums(sparse.csr_matrix(new)), expected)
    monkeypatch.setattr(_trees, "_sums", _trees._sums_by_numpy)
    assert_array_equal(trees.sums(new), expected)


@pytest.mark.parametrize(
    "options", [{"max_depth": 4}, {"max_depth": 12}, {"objective": "multi:softprob", "num_class": 3}], ids=str
)
def test_every_route_gives_the_sums_of_xgboost(options, monkeypatch):
    (X, y), new = table(2000, 0), table(700, 1)[0].astype(np.float32)
    kinds = {"feature_types": list("ccqqq"), "enable_categorical": True}
    data = xgboost.DMatrix(X, np.digitize(y, [-1, 1]), **kinds)
    booster = xgboost.train({"nthread": 1, "base_score": 0.0} | options, data, 6)
    trees = _of_xgboost(json.loads(booster.save_raw("json"))["learner"])
    assert set(trees.gaps_go_left[trees.set_sizes > 0]) == {False, True}
    edges = trees.threshold[trees.feature == 4][:200].astype(np.float32)
    new[: 2 * len(edges), 4] = np.append(edges, np.nextafter(edges, -9))
    expected = booster.predict(xgboost.DMatrix(new, **kinds), output_margin=True).reshape(700, -1)
    monkeypatch.setattr(_trees, "_FEW_PATHS", -1)
    assert_allclose(trees.sums(new), expected, atol=1e-6)  # XGBoost adds in float32
    assert_allclose(trees.sums(new[:9]), expected[:9], atol=1e-6)
    monkeypatch.setattr(_trees, "_sums", _trees._sums_by_numpy)
    assert_allclose(trees.sums(new), expected, atol=1e-6)


def test_the_first_small_batches_compile_nothing(monkeypatch):
    X, y = table(200, 0)
    booster, trees = trained(X, y)
    monkeypatch.setattr(_trees, "_sums", type("Uncompiled", (), {})())
    monkeypatch.setattr(_trees, "_n_calls", iter(range(_trees._FIRST_CALLS - 1, 999)))
    assert_array_equal(trees.sums(X[:5])[:, 0], booster.predict(X[:5], num_threads=1))
    with pytest.raises(TypeError, match="'Uncompiled' object is not callable"):
        trees.sums(X[:5])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("children", 0),
        ("children", 31),
        ("children", -999),
        ("feature", 5),
        ("feature", -1),
        ("sizes", 1),
        ("set_sizes", 9),
    ],
)
def test_trees_that_would_loop_or_read_astray_are_refused(name, value):
    trees = trained(*table(500, 0))[1]
    damaged = getattr(trees, name).astype(np.int64)
    damaged.flat[0] = value
    with pytest.raises(ValueError, match="do not fit together"):
        replace(trees, **{name: damaged})
