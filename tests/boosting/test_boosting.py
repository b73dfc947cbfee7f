import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import binary_data, random_costs

from metricfit import MetricClassifier, load, save
from metricfit.boosting import BoostedMetricClassifier, Objective
from metricfit.metrics import Abstain, CostMatrix, Taxonomy, get
from metricfit.problems import _binary

BACKENDS = ["lightgbm", "xgboost"]
QUICK = {"n_estimators": 30, "cv": 2, "learning_rate": 0.2, "n_jobs": 1}
BINARY = ["f2", "mcc", "jaccard", "precision given recall >= 0.8", "roc_auc", "precision@10%", "macro_f1", "accuracy"]
MULTI = ["accuracy", "absolute", "squared", "qwk", "macro_f1", Abstain(0.3, -1), CostMatrix(random_costs(4, 1))]
MULTI.append(Taxonomy({0: "a", 1: "a", 2: "b", 3: "b"}))
# The back ends differ only in the shape of their scores: one column, or one for each class.
CASES = [(metric, 2, "lightgbm") for metric in BINARY] + [(metric, 4, "lightgbm") for metric in MULTI]
CASES += [("f2", 2, "xgboost"), ("roc_auc", 2, "xgboost"), ("absolute", 4, "xgboost"), (MULTI[6], 4, "xgboost")]


def rings(k, seed):
    """Return classes that no straight line parts."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(600, 3))
    return X, np.digitize(np.hypot(X[:, 0], X[:, 1]) + 0.1 * rng.normal(size=600), [1.7] if k == 2 else [0.7, 1.2, 1.7])


@parametrize_with_checks(
    [BoostedMetricClassifier(n_estimators=10, cv=2, smoothing=1.0, learning_rate=0.3)],
    expected_failed_checks=lambda model: {
        f"check_sample_weight_equivalence_on_{kind}_data": "Folds and leaf sizes count rows, not weights."
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("metric", "k", "backend"), CASES, ids=str)
def test_training_improves_the_metric_beyond_any_straight_line(metric, k, backend, tmp_path):
    (X, y), test = rings(k, 0), rings(k, 1)
    model = BoostedMetricClassifier(metric, backend=backend, smoothing=1, **QUICK).fit(X, y)
    assert model.score(*test) > MetricClassifier(metric, smoothing=np.inf).fit(X, y).score(*test) + 0.08
    save(model, tmp_path / "m")
    for twin in (load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.decision_function(X), model.decision_function(X))
        assert_array_equal(twin.predict(X), model.predict(X))


def train_natively(backend, objective, X, y, k, weights=None, n_rounds=30):
    """Return a function that gives raw scores, and the metric after each round."""
    log, classes = {}, {"num_class": k} if k > 1 else {}
    if backend == "lightgbm":
        data, parameters = lightgbm.Dataset(X, y, weight=weights), {"objective": objective, "verbosity": -1, **classes}
        callbacks = [lightgbm.record_evaluation(log)]
        booster = lightgbm.train(parameters, data, n_rounds, [data], feval=objective.evaluate, callbacks=callbacks)
        return booster.predict, next(iter(log["training"].values()))
    data, parameters = xgboost.DMatrix(X, y, weight=weights), {"disable_default_eval_metric": 1, **classes}
    options = {"obj": objective, "custom_metric": objective.evaluate, "evals_result": log, "verbose_eval": False}
    booster = xgboost.train(parameters, data, n_rounds, evals=[(data, "training")], **options)
    return lambda X: booster.predict(xgboost.DMatrix(X), output_margin=True), next(iter(log["training"].values()))


@pytest.mark.parametrize(("metric", "k", "backend"), CASES, ids=str)
def test_the_plain_objective_trains_evaluates_and_decides(metric, k, backend):
    (X, y), objective = rings(k, 0), Objective(metric)
    scores, log = train_natively(backend, objective, X, y, 1 if k == 2 or metric in MULTI[1:4] else k)
    value = get(metric)(y, scores(X) if metric in BINARY[4:6] else objective.predict(scores(X)))
    assert log[-1] == pytest.approx(value, abs=1e-5)
    sign = 1 if get(metric).greater_is_better else -1
    assert sign * value > MetricClassifier(metric, smoothing=np.inf).fit(X, y).score(X, y) + 0.1


@pytest.mark.parametrize("backend", BACKENDS)
def test_weights_reach_the_gradient(backend):
    X, y = np.arange(400.0)[:, None] % 2, np.arange(400) // 2 % 2
    weights, objective = np.where(X[:, 0] == y, 9.0, np.arange(400) % 3), Objective("accuracy")
    assert_array_equal(objective.predict(train_natively(backend, objective, X, y, 1, weights)[0](X)), X[:, 0])
    model = BoostedMetricClassifier("f1", backend=backend, **QUICK).fit(X, y, weights)
    assert_array_equal(model.predict(X), X[:, 0])


@pytest.mark.parametrize("backend", BACKENDS)
def test_missing_values_categories_and_sparse_rows(backend, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"ward": rng.choice(list("abcdef"), 600), "dose": np.where(rng.random(600) < 0.2, np.nan, 1.0)})
    y = np.where(X["ward"].isin(["b", "e"]) | X["dose"].isna(), "ill", "well")
    save(BoostedMetricClassifier("f2", backend=backend, pos_label="ill", **QUICK).fit(X, y), tmp_path / "m")
    model = load(tmp_path / "m")
    assert_array_equal(model.predict(X.astype({"ward": pd.CategoricalDtype(list("fedcba"))})), y)
    with pytest.warns(UserWarning, match="1 value.* of 'ward' are new"):
        assert model.predict(pd.DataFrame({"ward": ["new"], "dose": [np.nan]})).tolist() == ["ill"]
    assert np.abs(model.predict_proba(X)[:, 0] - (y == "ill")).mean() < 0.15
    rows = pd.get_dummies(X.fillna(0)).to_numpy(float)
    assert_array_equal(model.fit(sparse.csr_array(rows), y).predict(rows), y)


def test_noise_stops_the_trees_early_and_outputs_and_costs_are_taken(tmp_path):
    X, y = binary_data()
    model = BoostedMetricClassifier("mcc", cv=2, early_stopping_rounds=20).fit(X, y)
    assert model.n_estimators_ < 200
    assert model.smoothing_ in (1, np.inf)
    costs = np.where(np.arange(300)[:, None, None] % 2, [[0, 1], [20, 0]], [[0, 20], [1, 0]])
    predicted = BoostedMetricClassifier(**QUICK).fit(X, y, costs=costs).predict(X, costs=costs)
    assert predicted[1::2].mean() > predicted[::2].mean() + 0.3
    save(BoostedMetricClassifier(["f1", "mcc"], **QUICK).fit(X, np.column_stack([y, X[:, 2] > 0])), tmp_path / "m")
    assert (load(tmp_path / "m").predict(X)[:, 1] == (X[:, 2] > 0)).mean() > 0.97


@pytest.mark.parametrize("metric", ["f1", "roc_auc"])
def test_rounding_the_scores_of_many_rows_barely_changes_the_gradient(metric, monkeypatch):
    X, y = binary_data(3000)
    data = lightgbm.Dataset(X, y, params={"verbosity": -1}).construct()
    exact = Objective(metric)(X[:, 0], data)
    monkeypatch.setattr(_binary, "_BINNED_ROWS", 0)
    assert_allclose(Objective(metric)(X[:, 0], data), exact, atol=5e-3)
    assert exact[1].min() > 0


def test_a_wrong_number_of_scores_is_refused():
    with pytest.raises(ValueError, match="set num_class=4"):
        train_natively("lightgbm", Objective("accuracy"), *rings(4, 0), 1)


def rare_class(n_samples, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, 3))
    return X, (1.5 * X[:, 0] - X[:, 1] - 3.5 + rng.logistic(size=n_samples) > 0).astype(int)


@pytest.mark.parametrize("backend", BACKENDS)
def test_few_rounds_on_a_table_of_costs_start_from_the_best_constant(backend):
    (X, y), metric = rare_class(1000, 0), CostMatrix([[0, 1], [10, 0]])
    objective, best_constant = Objective(metric), min(metric(y, 0 * y), metric(y, 0 * y + 1))
    scores, log = train_natively(backend, objective, X, y, 1, n_rounds=5)
    assert log[0] <= best_constant
    assert metric(y, pickle.loads(pickle.dumps(objective)).predict(scores(X))) < 0.8 * best_constant
    model = BoostedMetricClassifier(metric, backend=backend, n_estimators=3, cv=2).fit(X, y)
    assert -model.score(X, y) < 0.8 * best_constant


@pytest.mark.parametrize("metric", ["accuracy", "f1"])
def test_the_sign_of_a_native_score_is_the_decision(metric):
    (X, y), objective = rare_class(500, 0), Objective(metric)
    scores = train_natively("lightgbm", objective, X, y, 1, n_rounds=10)[0](X)
    assert_array_equal(objective.predict(scores), scores > 0)


@pytest.mark.parametrize("metric", ["accuracy", CostMatrix([[0, 1], [4, 0]])], ids=str)
def test_probabilities_are_calibrated_even_after_few_rounds(metric):
    model = BoostedMetricClassifier(metric, n_estimators=10, learning_rate=0.03, cv=3, params={"max_depth": 4})
    X, y = rare_class(10_000, 1)
    probabilities = model.fit(*rare_class(3000, 0)).predict_proba(X)[:, 1]
    for rows in (probabilities < 0.1, probabilities > 0.25):
        assert probabilities[rows].mean() == pytest.approx(y[rows].mean(), rel=0.25)
