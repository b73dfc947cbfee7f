import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import binary_data, multiclass_data, random_costs

from metricfit import MetricClassifier, MetricClassifierCV
from metricfit.metrics import CostMatrix


@parametrize_with_checks([MetricClassifierCV(Cs=[1, 10], smoothings=[1], cv=2)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("metric", "kernel", "more"),
    [
        ("f2", "linear", {}),
        ("absolute", "linear", {"ordinal_form": ["levels", "cut_points"]}),
        ("accuracy", "rbf", {"gamma": [0.1, 1]}),
    ],
)
def test_warm_starts_give_the_results_of_a_plain_grid_search(metric, kernel, more):
    X, y = binary_data(600) if metric == "f2" else multiclass_data(150)
    grid, options = {"C": [0.01, 1], "smoothing": [0.3, np.inf], **more}, {"kernel": kernel, "tol": 1e-9}
    plain = GridSearchCV(MetricClassifier(metric, **options), grid, cv=KFold(3)).fit(X, y)
    model = MetricClassifierCV(metric, cv=KFold(3), **options, **{f"{name}s": v for name, v in grid.items()}).fit(X, y)
    ours, theirs = (pd.DataFrame(m.cv_results_).sort_values([f"param_{name}" for name in grid]) for m in (model, plain))
    for column in ("split0_test_score", "mean_test_score", "std_test_score"):
        assert_allclose(ours[column], theirs[column])
    assert model.best_score_ == pytest.approx(plain.best_score_)
    assert (model.C_, model.smoothing_) == (model.best_params_["C"], model.best_params_["smoothing"])
    assert_array_equal(model.predict(X), MetricClassifier(metric, **options, **model.best_params_).fit(X, y).predict(X))


def test_jobs_groups_and_a_precomputed_kernel_change_nothing():
    (X, y), groups = make_circles(120, noise=0.1, factor=0.4, random_state=0), np.arange(120) % 7
    model = MetricClassifierCV("f1", kernel="rbf", gammas=[1], Cs=[0.1, 1], cv=GroupKFold(3))
    expected = model.fit(X, y, groups=groups).cv_results_["mean_test_score"]
    assert model.score(X, y) > 0.95
    model.set_params(kernel="precomputed", cv=list(GroupKFold(3).split(X, y, groups)), n_jobs=2)
    assert_allclose(model.fit(rbf_kernel(X, gamma=1), y).cv_results_["mean_test_score"], expected)


def test_a_class_of_one_row_and_rows_of_no_weight_are_no_obstacle():
    X, y = multiclass_data(60, 3)
    y[0], weights = 3, np.arange(60) % 4 != 1
    model = MetricClassifierCV(CostMatrix(random_costs(4)), Cs=[1]).fit(X, y, weights)
    assert model.classes_.tolist() == [0, 1, 2, 3]
    assert model.best_score_ == model.fit(X[weights], y[weights]).best_score_


def test_constraints_are_judged_at_cuts_that_meet_them():
    X, y = binary_data(600)
    model = MetricClassifierCV("precision given recall >= 0.9", Cs=[1], cv=[(np.arange(300), np.arange(300, 600))])
    model.set_params(smoothings=[np.inf]).fit(X, y)
    scores = MetricClassifier(model.metric, smoothing=np.inf, tol=1e-2).fit(X[:300], y[:300]).decision_function(X[300:])
    hits = np.cumsum(y[300:][np.argsort(-scores)])
    assert model.best_score_ == pytest.approx((hits / np.arange(1, 301))[hits >= 0.9 * hits[-1]].max())
    assert model.constraints_[0]["met"]


def test_folds_that_stop_early_are_reported_once():
    with pytest.warns(ConvergenceWarning) as caught:
        MetricClassifierCV(max_iter=1, tol=1e-9).fit(*multiclass_data())
    assert ["fits on folds" in str(warning.message) for warning in caught] == [True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"Cs": 10}, "pass a list"), ({"smoothings": [-1]}, "smoothing is -1"), ({"cv": 1}, "two or more")],
)
def test_a_bad_grid_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        MetricClassifierCV(**options).fit(*multiclass_data())
