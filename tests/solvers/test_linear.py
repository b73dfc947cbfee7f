"""The objective and its certificate, checked through the estimator against general-purpose solvers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import LinearConstraint, minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from support import binary_data, multiclass_data, random_costs

from metricfit import MetricClassifier, solve
from metricfit.metrics import CostMatrix
from metricfit.solvers import _fits


def cost_objective(model, X, y, costs):
    """Return the documented objective, recomputed from the public attributes and ``solve``."""
    k, m = costs.shape
    regrets = costs - costs.min(axis=1, keepdims=True)
    T, scores = model.smoothing, X @ model.coef_.T + model.intercept_
    scores = (1 + T) * (np.column_stack([0 * scores, scores]) if k == 2 else scores)
    values = solve(CostMatrix(regrets / (regrets.sum() / (k * (m - 1)))), scores, smoothing=T).value
    penalty = (model.coef_**2).sum() + (model.intercept_**2).sum()
    return penalty / 2 + model.C * (values - scores[np.arange(len(y)), y]).sum() / (1 + T)


def dual_optimum(X, y, costs, C):
    """Solve the unsmoothed dual as a quadratic program in each row's adversary q and its value v."""
    n, k = len(y), len(costs)
    X, truth = np.column_stack([X, np.ones(n)]), np.eye(k)[y]
    gram = C * X @ X.T

    def negative(z):
        residual = truth - z[: n * k].reshape(n, k)
        return 0.5 * np.vdot(residual, gram @ residual) - z[n * k :].sum(), np.append(-gram @ residual, -np.ones(n))

    each = np.eye(n)
    constraints = [
        LinearConstraint(np.column_stack([np.kron(each, np.ones(k)), 0 * each]), 1, 1),
        LinearConstraint(np.column_stack([np.kron(each, costs.T), -np.repeat(each, costs.shape[1], axis=0)]), lb=0),
    ]
    start = np.append(truth, np.zeros(n))
    options = {"ftol": 1e-12, "maxiter": 1000}
    return (
        -C
        * minimize(
            negative,
            start,
            jac=True,
            bounds=[(0, None)] * len(start),
            constraints=constraints,
            method="SLSQP",
            options=options,
        ).fun
    )


@pytest.mark.parametrize("C", [0.1, 30])
@pytest.mark.parametrize("costs", [1 - np.eye(3), random_costs(3, 1)], ids=["zero-one", "random"])
def test_the_gap_bounds_the_distance_to_the_true_optimum(costs, C):
    X, y = multiclass_data(18, 3)
    best = dual_optimum(X, y, costs / costs[costs > 0].mean(), C)
    for tol in (0.1, 1e-3, 1e-5):
        model = MetricClassifier(CostMatrix(costs), C=C, smoothing=0, tol=tol).fit(X, y)
        assert -1e-7 <= (model.objective_ - best) / model.objective_ <= model.dual_gap_ + 1e-7
        assert model.dual_gap_ <= tol


@pytest.mark.parametrize("smoothing", [0, 0.01, 1])
@pytest.mark.parametrize("costs", [1 - np.eye(2), 1 - np.eye(4), 100 * random_costs(4, 1) - 20], ids=str)
def test_the_objective_is_the_documented_one(costs, smoothing):
    X, y = multiclass_data(100, len(costs))
    model = MetricClassifier(CostMatrix(costs), C=2, smoothing=smoothing).fit(X, y)
    tight = MetricClassifier(CostMatrix(costs), C=2, smoothing=smoothing, tol=1e-6).fit(X, y)
    assert model.objective_ == pytest.approx(cost_objective(model, X, y, costs), rel=1e-9)
    assert model.objective_ * (1 - model.dual_gap_) <= tight.objective_ * (1 + 1e-12)


@pytest.mark.parametrize("smoothing", [0, 1])
def test_the_confusion_objective_is_the_documented_one_and_its_gap_holds(smoothing):
    X, y = binary_data(80, 2)
    margin, T = 1 / y.sum(), smoothing

    def objective(w):
        z = margin * (1 + T) * (X @ w)
        value = solve("f1", z, n_positive=y.sum(), smoothing=margin * T).value
        return w @ w / 2 + (value + 1 - z @ y) / (margin * (1 + T))

    model = MetricClassifier("f1", smoothing=smoothing).fit(X, y)
    best = minimize(objective, model.coef_[0], method="Nelder-Mead", options={"fatol": 1e-8}).fun
    assert model.objective_ == pytest.approx(objective(model.coef_[0]), rel=1e-9)
    assert model.objective_ - best <= model.dual_gap_ * model.objective_ + 1e-9
    assert model.dual_gap_ <= 1e-3


@pytest.mark.parametrize("k", [2, 4])
def test_infinite_smoothing_is_logistic_regression_with_the_cheapest_action(k):
    X, y = multiclass_data(n_classes=k)
    costs, padded = random_costs(k, 1), np.column_stack([X, np.ones(len(X))])
    model = MetricClassifier(CostMatrix(costs), C=0.5, smoothing=np.inf, tol=1e-12).fit(X, y)
    peer = LogisticRegression(fit_intercept=False, tol=1e-10, solver="newton-cg")
    expected = peer.fit(padded, y, sample_weight=np.full(len(y), model.C)).predict_proba(padded)
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    assert model.predict(X).tolist() == (expected @ costs).argmin(axis=1).tolist()


def test_infinite_smoothing_of_a_confusion_metric_is_logistic_regression():
    X, y = binary_data()
    model = MetricClassifier("f2", smoothing=np.inf, tol=1e-12).fit(X, y)
    peer = LogisticRegression(tol=1e-10, solver="newton-cg").fit(X, y)
    assert_allclose(model.coef_, peer.coef_, atol=1e-6)
    assert_allclose(model.predict_proba(3 * X), peer.predict_proba(3 * X), atol=1e-6)


@pytest.mark.parametrize(("metric", "k"), [("accuracy", 2), ("accuracy", 3), ("absolute", 3), ("mcc", 2)])
@pytest.mark.parametrize("smoothing", [0, 1])
def test_hard_problems_reach_the_gap(metric, k, smoothing):
    X, y = multiclass_data(150, k, 5)
    unscaled = X * [1, 1e-3, 1e4, 10, 1] + [0, 0, 0, 0, 1e3]
    separable = np.column_stack([X, 10 * y, X[:, 0], np.zeros(150)])
    for features, C in ((X, 4096), (X, 1e-4), (unscaled, 1), (separable, 100)):
        model = MetricClassifier(metric, C=C, smoothing=smoothing).fit(features, y)
        assert model.dual_gap_ <= 1e-3


@pytest.mark.parametrize(
    ("metric", "k", "smoothing"), [("accuracy", 3, 0), ("accuracy", 3, 1), ("squared", 3, 0), ("f1", 2, 1)]
)
def test_wide_sparse_features_need_no_hessian_matrix(metric, k, smoothing, monkeypatch):
    rng = np.random.default_rng(0)
    X = sparse.random_array((200, 100_000), density=2e-4, random_state=rng, format="csr")
    y = rng.integers(k, size=200)
    monkeypatch.delattr(_fits.Design, "hessian")
    model = MetricClassifier(metric, smoothing=smoothing).fit(X, y)
    assert model.dual_gap_ <= 1e-3
    assert (model.predict(X) == y).mean() > 0.95


@pytest.mark.parametrize("metric", ["f1", "accuracy"])
def test_a_start_from_a_sample_ends_at_the_same_optimum(metric, monkeypatch):
    X, y = binary_data(70_000)
    warm = MetricClassifier(metric, tol=1e-8).fit(X, y)
    monkeypatch.setattr(_fits, "_SAMPLING", 10**6)
    cold = MetricClassifier(metric, tol=1e-8).fit(X, y)
    assert_allclose(warm.coef_, cold.coef_, atol=1e-5)
    assert warm.n_iter_ < cold.n_iter_


@pytest.mark.parametrize(
    ("metric", "smoothing"), [("accuracy", 0), ("accuracy", 1), ("f1", 0), ("f1", 1), ("f1 given recall >= 0.5", 1)]
)
def test_stopping_early_warns_with_the_gap(metric, smoothing):
    with pytest.warns(ConvergenceWarning, match=r"gap \d\.\de.\d\d exceeds tol.*max_iter"):
        model = MetricClassifier(metric, smoothing=smoothing, max_iter=1, tol=1e-9).fit(*binary_data())
    assert model.dual_gap_ > 1e-9


@pytest.mark.parametrize(("metric", "smoothing"), [("accuracy", 0), ("accuracy", 1), ("f1", 1)])
def test_features_that_overflow_are_refused(metric, smoothing):
    X, y = binary_data()
    with pytest.raises(ValueError, match="too large"):
        MetricClassifier(metric, smoothing=smoothing).fit(X * 1e200, y)
