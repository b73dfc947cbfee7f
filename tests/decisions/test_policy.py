"""What every classifier has from its policy: one positive class, retuning, expected costs, and no stored row."""

import io
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from command_support import output_table, run
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, fbeta_score
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from metricfit import AutoMetricClassifier, MetricClassifier, MetricClassifierCV, MetricDecision, load, save
from metricfit.boosting import BoostedMetricClassifier
from metricfit.metrics import CostMatrix
from metricfit.model._held_out import HeldOutScores

CLASSIFIERS = pytest.mark.parametrize(
    "model",
    [
        MetricClassifier(),
        MetricClassifierCV(Cs=[1], smoothings=[1.0], cv=2),
        BoostedMetricClassifier(n_estimators=30, smoothing=1.0, cv=3, params={"max_depth": 2}),
        MetricDecision(LogisticRegression()),
        AutoMetricClassifier(cv=2),
    ],
    ids=lambda model: type(model).__name__,
)


def loans(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=n_rows), "amount": rng.uniform(0.1, 3, n_rows)})
    return X, (rng.random(n_rows) < expit(2 * X["x"] - 2)).to_numpy() * 1


@pytest.mark.parametrize(
    ("rare", "common", "positive"),
    [
        (0, 1, 1),
        (-1, 1, 1),
        (True, False, True),
        ("Yes", "no", "Yes"),
        ("NO", "yes", "yes"),
        ("+1", "-1", "+1"),
        (2, 1, 2),
    ],
)
def test_python_and_the_command_line_take_the_same_positive_class(rare, common, positive, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = loans(300)
    labels = np.where(y, rare, common)
    expected = MetricClassifier("f2", pos_label=positive).fit(X, labels).predict(X)
    assert_array_equal(MetricClassifier("f2").fit(X, labels).predict(X), expected)
    X.assign(y=labels).to_csv("a.csv", index=False)
    run("fit a.csv --target y --metric f2 --no-search -o m")
    assert str(load("m")[1]._metric.pos_label) == str(positive)


@CLASSIFIERS
def test_a_positive_class_with_two_meanings_is_refused(model):
    X, y = loans(200)
    with pytest.raises(ValueError, match="could be 'fraud', which is the rarer, or 'legit'.*pos_label"):
        clone(model).set_params(metric="f2").fit(X, np.where(y, "fraud", "legit"))


def test_a_symmetric_metric_needs_no_positive_class_until_it_is_retuned():
    X, y = loans(400)
    labels = np.where(y, "fraud", "legit")
    model = MetricClassifier("mcc").fit(X, labels)
    for change in ({"metric": "f2"}, {"prevalence": 0.1}):
        with pytest.raises(ValueError, match="pos_label"):
            model.retune(**change)
    assert (model.set_params(pos_label="fraud").retune("f4").predict(X)[y == 1] == "fraud").mean() > 0.9


@CLASSIFIERS
def test_every_classifier_retunes_alike_from_memory_a_pickle_and_a_file(model, tmp_path):
    (X, y), (X_new, y_new) = loans(600), loans(5000, 1)
    model = clone(model).fit(X, y)
    before, retuned = model.predict(X_new), model.retune("f4")
    best = max(fbeta_score(y_new, X_new["x"] > threshold, beta=4) for threshold in np.linspace(-2, 1, 13))
    assert retuned.score(X_new, y_new) > best - 0.03 > fbeta_score(y_new, before, beta=4) + 0.1
    assert model.retune("precision given recall >= 0.8", confidence=0.9).predict(X_new)[y_new == 1].mean() > 0.8
    assert_array_equal(model.predict(X_new), before)
    twins = [pickle.loads(pickle.dumps(model)).retune("f4"), pickle.loads(pickle.dumps(retuned))]
    if not isinstance(model, MetricDecision):
        save(model, tmp_path / "m")
        twins.append(load(tmp_path / "m").retune("f4"))
    for twin in twins:
        assert_array_equal(twin.decision_function(X_new), retuned.decision_function(X_new))


def test_a_model_that_can_overfit_is_retuned_on_held_out_scores_or_not_at_all():
    (X, y), (X_new, y_new) = loans(400), loans(3000, 1)
    model = MetricClassifier(kernel="rbf", gamma=30, C=100)
    with pytest.raises(ValueError, match="no held-out scores.*cv=5"):
        model.fit(X, y).retune("f1")
    retuned = model.set_params(cv=5).fit(X, y).retune("precision given recall >= 0.8", confidence=0.9)
    assert retuned.predict(X_new)[y_new == 1].mean() > 0.8


@pytest.mark.parametrize("model", [MetricClassifier(), MetricClassifierCV(Cs=[1], cv=3)], ids=["plain", "search"])
def test_a_trained_classifier_sets_a_threshold_for_each_group(model):
    (X, y), (X_new, _) = loans(2000), loans(8000, 1)
    model.set_params(metric="f1 given gap(pp/all) <= 0.02").fit(X, y, sensitive_features=X["x"] > X["amount"] - 1)
    group = X_new["x"] > X_new["amount"] - 1
    assert np.ptp(pd.Series(model.predict(X_new, sensitive_features=group)).groupby(group).mean()) < 0.06
    assert len(model.groups_) == 2


@pytest.mark.parametrize("metric", ["f2", "macro_f1", CostMatrix([[0, 1, 0.4], [4, 0, 0.4]]), "accuracy"], ids=str)
@pytest.mark.parametrize("model", [MetricClassifier(smoothing=np.inf), MetricDecision(LogisticRegression())], ids=str)
def test_the_action_taken_is_the_one_of_least_expected_cost(model, metric):
    X, y = loans(500)
    model = clone(model).set_params(metric=metric).fit(X, y + (X["amount"] > 2) * (metric == "macro_f1"))
    expected = model._policy.expected_costs(model._raw_scores(X))
    assert_array_equal(model._policy.rule.actions[expected.argmin(axis=1)], model.predict(X))
    if isinstance(metric, CostMatrix):
        assert_allclose(expected, model.predict_proba(X) @ metric.costs)


@settings(max_examples=40)
@given(st.integers(0, 1000), st.integers(6, 3000), st.sampled_from([1, 3]), st.sampled_from([1, 12]))
def test_bins_keep_every_total_and_edges_part_them(seed, n_rows, n_scores, digits):
    rng = np.random.default_rng(seed)
    scores, weights = rng.normal(size=(n_rows, n_scores)).round(digits), rng.uniform(0.5, 2, n_rows)
    codes, groups = np.arange(n_rows) % max(2, n_scores), rng.integers(2, size=n_rows)
    binned = HeldOutScores(scores, codes, weights, groups, weights.sum()).binned()
    assert binned.n_rows == n_rows
    assert_allclose(
        np.bincount(2 * binned.codes + binned.groups, binned.weights), np.bincount(2 * codes + groups, weights)
    )
    for edge in [] if binned.edges is None else binned.edges[::7]:
        kept, real = binned.weights * binned.codes, weights * codes
        assert kept @ (binned.scores[:, 0] > edge) == pytest.approx(real @ (scores[:, 0] > edge))


def stored_numbers(model, tmp_path):
    save(model, tmp_path / "m")
    with zipfile.ZipFile(tmp_path / "m") as file:
        arrays = [np.load(io.BytesIO(file.read(name))) for name in file.namelist() if name.endswith(".npy")]
    return np.concatenate([array.ravel() for array in arrays if array.dtype.kind == "f"])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_no_score_weight_or_cost_of_a_row_is_stored(n_classes, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=400)
    scores = rng.normal(3 + np.eye(n_classes)[y])[:, n_classes == 2 :]
    weights, costs = rng.uniform(1, 9, 400), rng.uniform(1, 9, (400, n_classes, n_classes)) * (1 - np.eye(n_classes))
    model = MetricDecision("precomputed").fit(scores, y, weights, costs)
    secrets, pickled = np.concatenate([scores.ravel(), weights, costs[costs > 0]]), pickle.dumps(model)
    assert not np.isin(secrets, stored_numbers(model, tmp_path)).any()
    assert not any(secret.tobytes() in pickled for secret in secrets)


def test_a_stream_stores_no_recent_row_and_a_file_does_not_grow_with_the_rows(tmp_path):
    X, y = loans(500)
    stream = MetricClassifier("f1").partial_fit(X, y, [0, 1], sample_weight=X["amount"])
    assert not np.isin(stream._stream.recent[[0, 2]], stored_numbers(stream, tmp_path)).any()
    sizes = [len(stored_numbers(MetricClassifier("f1").fit(*loans(n_rows)), tmp_path)) for n_rows in (10_000, 100_000)]
    assert sizes[1] < 2 * sizes[0] < 15_000


LENDING = CostMatrix([[0, "0.2*amount"], ["amount + 0.5", 0]])


def lending_costs(X):
    return np.moveaxis(np.array([[0 * X["amount"], 0.2 * X["amount"]], [X["amount"] + 0.5, 0 * X["amount"]]]), -1, 0)


@CLASSIFIERS
def test_cells_that_name_columns_act_as_the_array_of_their_values(model):
    (X, y), (X_new, y_new) = loans(300), loans(500, 1)
    named, arrayed = clone(model).set_params(metric=LENDING).fit(X, y), clone(model).fit(X, y, costs=lending_costs(X))
    predicted = pickle.loads(pickle.dumps(named)).predict(X_new)
    assert_array_equal(predicted, arrayed.predict(X_new, lending_costs(X_new)))
    paid = lending_costs(X_new)[np.arange(500), y_new, predicted].mean()
    assert [named.score(X_new, y_new), LENDING.scorer(named, X_new, y_new)] == pytest.approx([-paid, -paid])
    with pytest.raises(ValueError, match="amount"):
        named.predict(X_new[["x"]])


def test_a_table_of_own_actions_with_no_constant_is_the_same_in_python_and_in_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = loans(400)
    gains = pd.DataFrame([["0.1*amount", 0], ["-0.6*amount", 0]], [0, 1], ["lend", "refuse"])
    costs = CostMatrix(gains.map(lambda cell: f"-({cell})"))
    gains.to_csv("gains.csv")
    X.assign(y=y).to_csv("a.csv", index=False)
    run("fit a.csv --target y --gains gains.csv --smoothing inf --no-search -o m")
    scored = output_table("predict m a.csv --scores")
    assert_array_equal(scored["prediction"], np.where(scored["probability"] < 1 / 7, "lend", "refuse"))
    for model in (MetricClassifier(costs, smoothing=np.inf).fit(X, y), MetricClassifier().fit(X, y).retune(costs)):
        save(model, "python")
        assert_array_equal(output_table("predict python a.csv")["prediction"], model.predict(X))
        assert (model.predict(X) == scored["prediction"]).mean() > 0.95
    assert cross_val_score(MetricClassifier(costs), X, y, cv=2).mean() > 0


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda X, y: MetricClassifier(LENDING).fit(X.to_numpy(), y), "X must be a data frame"),
        (lambda X, y: MetricClassifier(CostMatrix([[0, 1], ["log(x)", 0]])).fit(X, y), "'log.x.' is nan in row 1"),
        (lambda X, y: CostMatrix([[0, 1], ["2*", 0]]), "The cell '2.' of costs"),
        (lambda X, y: CostMatrix([[0, 1], ["outcome", 0]]), "name only columns"),
        (lambda X, y: LENDING(y, y), "'amount'"),
        (lambda X, y: MetricClassifier().fit(X, pd.Series(y)[::-1]), "index"),
    ],
)
def test_costs_and_labels_that_cannot_be_read_are_refused(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt(*loans(100))


def test_a_model_saved_from_python_works_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = loans(300)
    X["town"] = np.where(X["amount"] > 1.5, "Lyon", "Oslo")
    X.assign(y=y).to_csv("a.csv", index=False)
    model = BoostedMetricClassifier("f1 given gap(pp/all) <= 0.1", n_estimators=20, cv=2)
    save(model.fit(X, y, sensitive_features=X["town"]), "m")
    assert_array_equal(output_table("predict m a.csv")["prediction"], model.predict(X, sensitive_features=X["town"]))
    assert "300 rows" in run("evaluate m a.csv --target y").stdout
    run("retune m --metric f2 -o new")
    assert_array_equal(output_table("predict new a.csv")["prediction"], model.retune("f2").predict(X))
    both = MetricClassifier({"bad": "f1", "large": "accuracy"})
    save(both.fit(X[["x", "amount"]], pd.DataFrame({"bad": y, "large": X["town"]})), "both")
    assert_array_equal(output_table("predict both a.csv")["prediction_large"], both.predict(X[["x", "amount"]])[:, 1])


def blobs(y, seed=0):
    return np.random.default_rng(seed).normal(3 * np.array([[0, 0], [1, 0], [0, 1], [1, 1]])[y])


@pytest.mark.parametrize("prefix", ["", "probability_"])
def test_columns_of_scores_that_are_named_for_the_classes_are_read_by_name(prefix):
    y = np.random.default_rng(0).integers(3, size=300)
    scores = pd.DataFrame(LogisticRegression().fit(blobs(y), y).predict_proba(blobs(y, 1)), columns=list("abc"))
    labels, scores = np.array(list("abc"))[y], scores.add_prefix(prefix)
    expected = MetricDecision("precomputed", "macro_f1").fit(scores.to_numpy(), labels).predict(scores.to_numpy())
    model = MetricDecision("precomputed", "macro_f1").fit(scores.iloc[:, [1, 2, 0]], labels)
    assert_array_equal(model.predict(scores.iloc[:, ::-1]), expected)


@pytest.mark.parametrize("n_classes", [3, 4])
def test_scores_of_one_class_against_one_decide_as_those_against_the_rest(n_classes):
    y = np.random.default_rng(0).integers(n_classes, size=300)
    ovo, ovr = (
        MetricDecision(make_pipeline(SVC(decision_function_shape=shape)), cv=3).fit(blobs(y), y)
        for shape in ("ovo", "ovr")
    )
    assert_allclose(ovo.predict_proba(blobs(y, 1)), ovr.predict_proba(blobs(y, 1)), atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [MetricDecision(LogisticRegression()), BoostedMetricClassifier(n_estimators=30, smoothing=np.inf)],
    ids=["wrapped", "boosted"],
)
def test_a_class_that_starts_late_is_decided_on_the_folds_that_know_it(model):
    rng = np.random.default_rng(0)
    y, y_new = np.append(rng.integers(2, size=300), rng.integers(3, size=300)), rng.integers(3, size=2000)
    model.set_params(metric="macro_f1", cv=TimeSeriesSplit(5)).fit(blobs(y), y)
    plain = LogisticRegression().fit(blobs(y), y).predict(blobs(y_new, 1))
    assert model.score(blobs(y_new, 1), y_new) > f1_score(y_new, plain, average="macro") - 0.04


def test_weights_reach_the_classifier_inside_a_search_and_are_kept_from_one_that_takes_none():
    X, y = loans(300)
    search = GridSearchCV(make_pipeline(LogisticRegression()), {"logisticregression__max_iter": [100]}, cv=2)
    weighted, plain = (MetricDecision(one).fit(X, y, 1 + 4 * y) for one in (search, LogisticRegression()))
    assert_allclose(weighted.predict_proba(X), plain.predict_proba(X))
    with pytest.warns(UserWarning, match="OneVsRestClassifier takes no sample_weight"):
        MetricDecision(OneVsRestClassifier(LogisticRegression())).fit(X, y, 1 + 4 * y)
