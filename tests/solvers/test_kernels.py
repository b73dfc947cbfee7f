import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import entr
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel
from sklearn.model_selection import cross_val_score
from support import binary_data, multiclass_data, random_costs

from metricfit import MetricClassifier
from metricfit.metrics import Abstain, CostMatrix
from metricfit.solvers import _fits
from metricfit.solvers._coordinate import Block, ascend_block
from metricfit.solvers.spaces import _kernel as _kernel_space
from metricfit.solvers.spaces._gram import Gram, Kernel

CASES = [
    ("accuracy", 4, {}),
    ("accuracy", 2, {}),
    ("absolute", 4, {}),
    ("squared", 4, {"ordinal_form": "cut_points"}),
    (CostMatrix(random_costs(3, 1)), 3, {"fit_intercept": False}),
    (Abstain(0.3, -1), 2, {}),
    ("f1", 2, {}),
    ("mcc", 2, {"pos_label": 0}),
]


def features_of(matrix):
    """Return rows whose inner products are the given kernel matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 0))


@pytest.mark.parametrize("direct", [2000, 10])
@pytest.mark.parametrize("smoothing", [0, 0.3, np.inf])
@pytest.mark.parametrize(("metric", "k", "options"), CASES, ids=str)
def test_a_kernel_fit_is_the_linear_fit_on_the_kernel_s_features(metric, k, options, smoothing, direct, monkeypatch):
    monkeypatch.setattr(_kernel_space, "_DIRECT", direct)
    (X, y), weights = multiclass_data(60, k, seed=1), 1 + np.arange(60) % 3
    options = options | {"smoothing": smoothing, "C": 2, "tol": 1e-4}
    model = MetricClassifier(metric, kernel="rbf", gamma=0.3, **options).fit(X, y, weights)
    features = features_of(rbf_kernel(X, gamma=0.3))
    linear = MetricClassifier(metric, **options).fit(features, y, weights)
    assert model.objective_ == pytest.approx(linear.objective_, rel=1e-4)
    assert model.objective_ * (1 - model.dual_gap_) <= linear.objective_ * (1 + 1e-12)
    assert_allclose(model.decision_function(X), linear.decision_function(features), atol=0.5)


def test_every_way_to_give_a_kernel_agrees():
    X, y = multiclass_data(80)
    weights, options = np.arange(60) % 5, {"tol": 1e-8, "smoothing": 1}

    def cubic(A, B):
        return polynomial_kernel(A, B, gamma=0.2, coef0=1)

    named = MetricClassifier(kernel="poly", gamma=0.2, coef0=1, **options)
    expected = named.fit(X[:60], y[:60], weights).decision_function(X[60:])
    for kernel, rows in (("poly", sparse.csr_array(X)), (cubic, X), ("precomputed", cubic(X, X[:60]))):
        model = named.set_params(kernel=kernel).fit(rows[:60], y[:60], weights)
        assert_allclose(model.decision_function(rows[60:]), expected, atol=1e-2)
    assert cross_val_score(named, cubic(X, X), y, cv=2).mean() > 0.4


def test_gamma_scale_counts_weights_as_rows():
    (X, y), weights = multiclass_data(50), np.arange(50) % 3
    for rows in (X, sparse.csr_array(X)):
        gamma = MetricClassifier(kernel="rbf").fit(rows, y, weights).gamma_
        assert gamma == pytest.approx(1 / (3 * X.repeat(weights, axis=0).var()))


@pytest.mark.parametrize("metric", ["accuracy", "absolute", "f1"])
def test_an_unsmoothed_model_keeps_only_the_rows_near_the_margin(metric):
    X, y = binary_data(400) if metric == "f1" else multiclass_data(400, 3, seed=2)
    model = MetricClassifier(metric, kernel="rbf", gamma=0.1, smoothing=0, C=5).fit(X, y)
    assert len(model.support_) < 0.7 * len(y)
    assert_array_equal(model.support_vectors_, X[model.support_])
    scores = rbf_kernel(X, model.support_vectors_, gamma=0.1) @ model.dual_coef_.T + model.intercept_
    assert_allclose(model.decision_function(X), scores.squeeze(), atol=1e-9)


@pytest.mark.parametrize("rows_held", [1, 7, 50])
def test_a_small_cache_gives_the_same_products(rows_held):
    rng = np.random.default_rng(0)
    X = 1e6 + rng.normal(size=(50, 3))
    gram, full = Gram(Kernel("rbf", 0.5, 3, 0.0), X, 400 * rows_held / 2**20), rbf_kernel(X - 1e6, gamma=0.5)
    assert len(gram._store) == rows_held
    for _ in range(10):
        rows, amounts = rng.integers(50, size=20), rng.normal(size=(3, 50)) * (rng.random(50) < 0.5)
        assert_allclose(gram.block(rows, rows[:5]), full[np.ix_(rows, rows[:5])], atol=1e-9)
        assert_allclose(gram.times(amounts), amounts @ full, atol=1e-9)


@pytest.mark.parametrize("C", [64, 4096])
@pytest.mark.parametrize("metric", ["accuracy", "absolute"])
@pytest.mark.parametrize("gamma", [None, 2.0**-12, 2.0**-5, 4.0])
def test_the_gap_is_reached_at_a_large_c(metric, gamma, C):
    options = {} if gamma is None else {"kernel": "rbf", "gamma": gamma}
    assert MetricClassifier(metric, C=C, smoothing=0, **options).fit(*multiclass_data(150, 5)).dual_gap_ <= 1e-3


def test_few_rows_of_many_features_are_fitted_through_their_kernel(monkeypatch):
    X, y = multiclass_data(200, 6, 60)
    X, y = X * 0.6 ** np.arange(60) + X[:, :1], np.random.default_rng(0).permutation(y)
    model = MetricClassifier(C=1000, smoothing=0).fit(X, y)
    monkeypatch.setattr(_fits, "_fit_wide", _fits.fit_newton)
    direct = MetricClassifier(C=1000, smoothing=0).fit(X, y)
    assert not np.array_equal(model.coef_, direct.coef_)
    assert model.objective_ == pytest.approx(direct.objective_, rel=1e-3)
    assert_allclose(model.decision_function(X), direct.decision_function(X), atol=0.5)


@pytest.mark.parametrize(
    ("kernel", "X", "message"),
    [
        ("rbf", np.zeros((20_001, 1)), "at most 20000 rows.*Nystroem"),
        ("gaussian", np.eye(4), "kernel is 'gaussian'"),
        ("precomputed", np.ones((4, 3)), "square"),
        ("precomputed", np.tri(4), "not symmetric"),
        ("precomputed", 5 - 5 * np.eye(4), "not positive semi-definite"),
        (lambda A, B: 1.0, np.eye(4), "take two matrices"),
    ],
)
def test_a_bad_kernel_is_refused(kernel, X, message):
    with pytest.raises(ValueError, match=message):
        MetricClassifier(kernel=kernel).fit(X, np.arange(len(X)) % 2)


@pytest.mark.parametrize("temperature", [0.0, 0.2])
@pytest.mark.parametrize("n_orders", [1, 7])
def test_sweeps_with_momentum_never_lower_the_dual_even_in_a_fixed_order(temperature, n_orders):
    X, y = multiclass_data(40, 3)
    gram, truth, C = np.exp(-0.1 * ((X[:, None] - X) ** 2).sum(axis=2)) + 1, np.eye(3)[y], 100.0
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(40), (n_orders, 1)), axis=1)
    duals = []
    for n_sweeps in range(1, 60):
        block = Block(gram.astype(np.float32), np.full(40, C), truth.copy(), np.zeros((3, 40)))
        ascend_block(block, temperature, orders, n_sweeps, 0.0)
        q, dual_coef = block.adversary, C * (truth - block.adversary)
        assert q.min() >= 0
        assert_allclose(q.sum(axis=1), 1)
        own = (1 - temperature) * (1 - q.max(axis=1)) + temperature * entr(q).sum(axis=1)
        duals.append(C * own.sum() - 0.5 * np.vdot(dual_coef, gram @ dual_coef))
    assert np.diff(duals).min() >= -1e-6 * duals[-1]
    assert duals[-1] > 2 * duals[0] > 0
