"""An automatic model keeps no training row's own values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from metricfit import MetricRegressor
from metricfit.learning.trees import _boosting
from metricfit.model._features import TableReader
from metricfit.model._pooling import pooled
from metricfit.model._views import Views
from metricfit.storage._codec import encode


def floats_in(record):
    if isinstance(record, dict | list):
        parts = record.values() if isinstance(record, dict) else record
        return np.concatenate([np.empty(0), *map(floats_in, parts)])
    is_float = isinstance(record, float | np.ndarray) and np.asarray(record).dtype.kind == "f"
    return np.ravel(record) if is_float else np.empty(0)


@pytest.mark.parametrize("seed", range(5))
def test_every_pooled_value_stands_for_several_rows_and_shared_ones_stay(seed):
    rng = np.random.default_rng(seed)
    lone, shared = np.append(rng.lognormal(size=200), 1e9), np.repeat([0.0, 1.0], [30, 2])
    values = pooled(np.append(shared, lone))
    assert np.unique(values, return_counts=True)[1].min() >= 2
    assert_array_equal(values[:32], shared)
    assert not np.isin(lone, values).any()
    assert values.max() < np.sort(lone)[-2]
    assert np.median(np.abs(values[32:] - lone)) < 0.02
    assert_allclose(pooled(100 * np.append(shared, lone)), 100 * values)


def test_no_quantile_or_kernel_centre_is_a_rows_own():
    X = np.tile(np.random.default_rng(0).normal(size=(150, 8)), (4, 1))
    features = TableReader.fit(X).read(X)
    views = Views.fit(features.of_rows(slice(150)), np.zeros(8, np.intp)).with_kernel(features)
    for column, (values, _) in zip(features.cells.T, views.quantiles, strict=True):
        assert len(values) > 30
        assert not np.isin(values, column).any()
    assert len(views.centres) > 10
    assert cdist(views.centres, views.dense(features)).min() > 0.3  # though every row has three copies


@pytest.mark.parametrize("cost", ["absolute", "30*(outcome > action) + max(action - outcome, 0)"])
def test_a_regressor_keeps_no_outcome_that_only_one_row_had(cost, monkeypatch):
    monkeypatch.setattr(_boosting, "_MAX_ROUNDS", 10)
    monkeypatch.setattr(
        "metricfit.learning.forecasts._training.greedy_weights", lambda rows, each: np.full(len(each), 1 / len(each))
    )
    rng = np.random.default_rng(0)
    X, lone = rng.normal(size=(201, 2)), 1000 + 100 * rng.normal(size=31)
    model = MetricRegressor(cost, model="boosted", cv=2).fit(X, np.append(lone, rng.choice([500.0, 1500], 170)))
    kept = floats_in(encode(model._fitted_record()))
    assert len(kept) > 500
    assert np.abs(kept[:, None] - lone).min() > 1e-4
