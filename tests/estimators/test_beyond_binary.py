import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from support import binary_data, multiclass_data

from metricfit import MetricClassifier, MetricClassifierCV, load, save
from metricfit.metrics import PerOutput, get

MODELS = [
    lambda metric, **options: MetricClassifier(metric, **options),
    lambda metric, **options: MetricClassifier(metric, kernel="rbf", gamma=0.05, C=10, **options),
    lambda metric, **options: MetricClassifierCV(metric, Cs=[0.1, 1], smoothings=[0.3, np.inf], cv=2, **options),
]


def reloaded(model, tmp_path):
    save(model, tmp_path / "m")
    return load(tmp_path / "m")


@pytest.mark.parametrize("metric", ["qwk", "macro_f1"])
@pytest.mark.parametrize("smoothing", [0.3, np.inf])
def test_the_best_possible_value_is_neared_on_a_known_distribution(metric, smoothing):
    cells = np.random.default_rng(3).dirichlet([1, 4, 1], 5)
    X, y, weights = np.eye(5).repeat(3, axis=0), np.tile(np.arange(3), 5), 2000 * cells.ravel()
    best = max(get(metric)(y, np.repeat(choice, 3), weights) for choice in itertools.product(range(3), repeat=5))
    found = MetricClassifier(metric, smoothing=smoothing).fit(X, y, weights).score(X, y, weights)
    assert found > max(best - 0.02, get(metric)(y, cells.argmax(axis=1).repeat(3), weights))


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize(("metric", "k"), [("macro_f1", 4), ("macro_mcc", 2), ("qwk", 4), ("qwk", 2)])
def test_rare_classes_fare_better_than_under_the_likeliest_class(metric, k, make, tmp_path):
    X, y = multiclass_data(1000, k, seed=5)
    kept = (y == 1) | (np.arange(1000) % 7 == 0)
    X, y = X[kept], y[kept]
    model = make(metric).fit(X, y)
    assert model.score(X, y) > get(metric)(y, LogisticRegression().fit(X, y).predict(X))
    assert reloaded(model, tmp_path).score(X, y) == model.score(X, y) == get(metric)(y, model.predict(X))


@pytest.mark.parametrize("make", MODELS)
def test_rankings_are_scored_by_scores_and_cut_at_a_fixed_threshold(make, tmp_path):
    X, y = binary_data()
    y = np.where(y, "ill", "well")
    model = make("roc_auc", pos_label="ill").fit(X, y)
    assert 0.85 < model.score(X, y) == pytest.approx(roc_auc_score(y == "ill", -model.decision_function(X)))
    assert not hasattr(model, "predict_proba")
    model = reloaded(make("precision@10%", pos_label="ill").fit(X, y), tmp_path)
    assert (model.predict(X) != model.predict_top(X)).sum() <= (0 if model.kernel == "linear" else 5)
    assert model.score(X, y) == pytest.approx((y[model.predict_top(X) == "ill"] == "ill").mean())
    assert_array_equal(model.predict(X[:50]), model.predict(X)[:50])
    assert [(model.predict_top(X[:50], k) == "ill").sum() for k in (None, 7)] == [5, 7]


def test_a_matrix_of_labels_gets_a_binary_model_for_each_column(tmp_path):
    X, first = binary_data()
    Y = np.column_stack([first, X[:, 2] > 1, X[:, 3] + X[:, 0] > 0])
    model = reloaded(MetricClassifier("macro_f1").fit(X, Y), tmp_path)
    assert_array_equal(model.predict(X)[:, 0], MetricClassifier("f1").fit(X, first).predict(X))
    assert model.score(X, Y) == pytest.approx(f1_score(Y, model.predict(X), average="macro"))
    assert model.fit(X, first).predict(X).shape == (300,)


@pytest.mark.parametrize("make", MODELS)
def test_each_output_has_its_own_metric_and_labels(make, tmp_path):
    X, grade = multiclass_data()
    grades = pd.Categorical(np.array(list("dcba"))[grade], list("dcba"), ordered=True)
    Y = pd.DataFrame({"grade": grades, "flag": X[:, 0] > 1})
    model = reloaded(make(PerOutput({"flag": "f2", "grade": "qwk"})).fit(X, Y), tmp_path)
    flags, alone = model.predict(X)[:, 0], make("qwk").fit(X, grade)
    assert model.predict(X)[:, 1].tolist() == ["dcba"[level] for level in alone.predict(X)]
    assert model.score(X, Y) == pytest.approx((get("f2")(Y["flag"], flags) + alone.score(X, grade)) / 2)


def test_an_output_s_weight_scales_its_loss_and_its_faults_are_named():
    X, y = binary_data()
    model = MetricClassifier(PerOutput(["f1", "mcc"], weights=[3, 1])).fit(X, np.column_stack([y, y]))
    assert [one.C for one in model.estimators_] == [1.5, 0.5]
    with pytest.raises(ValueError, match="Output 1: y holds one class"):
        model.fit(X, np.column_stack([y, 0 * y]))
