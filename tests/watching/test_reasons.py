import itertools
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from watching_support import blobs, loans

from metricfit import MetricClassifier, MetricDecision


def exact_shapley(score, row, typical):
    """Enumerate the subsets of the columns."""
    n = len(row)
    subsets = np.array(list(itertools.product([False, True], repeat=n)))
    scores = score(np.where(subsets, row, typical))
    weights = np.array([1 / (n * math.comb(n - 1, size)) for size in range(n)] + [0.0])
    sizes = subsets.sum(axis=1, keepdims=True)
    return scores @ np.where(subsets, weights[sizes - 1], -weights[sizes])


@pytest.mark.parametrize(("n_columns", "tolerance"), [(3, 1e-9), (8, 0.08)])
def test_values_are_those_of_enumeration(n_columns, tolerance):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, n_columns))
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=600) > 0
    model = MetricDecision(RandomForestClassifier(10, max_depth=6, random_state=0), cv=2).fit(X, y)
    with_no_profile = model._unwatched()
    exact = np.array([exact_shapley(with_no_profile.decision_function, row, np.median(X, axis=0)) for row in X[:10]])
    found = model.explain(X[:10]).drop(columns="base").to_numpy()
    assert np.abs(found - exact).sum() <= tolerance * np.abs(exact).sum()


@pytest.mark.parametrize("name", ["wrapped", "boosted"])
def test_a_row_adds_up_to_its_score_in_any_batch(name, request):
    model, X = request.getfixturevalue(name), loans(40, seed=1)[0].set_axis(range(100, 140))
    reasons = model.explain(X)
    assert list(reasons) == [*X, "base"]
    assert reasons.index.equals(X.index)
    assert_allclose(reasons.sum(axis=1), model.decision_function(X), atol=1e-9)
    assert_allclose(model.explain(X[7:8][X.columns[::-1]]), reasons[7:8], atol=1e-9)
    assert reasons["debt"].abs().mean() > 5 * reasons["noise"].abs().mean()


@pytest.mark.parametrize("n_columns", [6, 1500])
def test_a_linear_model_gives_its_weight_times_the_distance_from_the_typical_row(n_columns):
    X = sparse.random_array((200, n_columns), density=2 / n_columns, rng=0, format="csr")
    model = MetricClassifier().fit(X, X[:, ::2].sum(axis=1) > 0.4)
    reasons = model.explain(X[:5])
    assert_allclose(reasons.iloc[:, :-1], X[:5].toarray() * model.coef_, atol=1e-12)
    assert_allclose(reasons["base"], model.intercept_[0])


def test_among_many_classes_the_predicted_one_is_explained():
    X, y = blobs(600, [0.6, 0.3, 0.1])
    model = MetricDecision(LogisticRegression(), "macro_f1", cv=2).fit(X, y)
    scores = model.decision_function(X[:60])[np.arange(60), model.predict(X[:60])]
    assert_allclose(model.explain(X[:60]).sum(axis=1), scores)


def test_a_wrapped_model_is_given_columns_of_the_types_that_it_knows():
    class Strict(LogisticRegression):
        def fit(self, X, y):
            self.dtypes_ = X.dtypes
            return super().fit(X[["base"]], y)

        def decision_function(self, X):
            assert X.dtypes.equals(self.dtypes_)
            return super().decision_function(X[["base"]]) + (X["kind"] == "b")

    rng = np.random.default_rng(0)
    X = pd.DataFrame({"base": rng.integers(0, 90, 100), "kind": pd.Categorical(rng.choice([*"aab"], 100))})
    X = X.assign(flag=X["base"] > 9, day=pd.date_range("2024-01-01", periods=100, tz="Asia/Tokyo"), name="x")
    model = MetricDecision(Strict(), cv=2).fit(X, X["base"] + rng.normal(0, 20, 100) > 40)
    reasons = model.explain(X)
    assert_allclose(reasons["base_"] + reasons["base"] + reasons["kind"], model.decision_function(X))


def test_a_model_without_a_profile_asks_to_be_fitted_again():
    X, y = blobs(200, [0.5, 0.5])
    model = MetricDecision("precomputed").fit(X[:, 1], y)
    for call in (model.explain, model.check, lambda X: model.retune(X=X)):
        with pytest.raises(ValueError, match="fit it again"):
            call(X[:, 1])
