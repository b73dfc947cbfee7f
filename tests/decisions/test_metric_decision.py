import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import TimeSeriesSplit
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from metricfit import MetricClassifier, MetricDecision, load, save
from metricfit.metrics import Abstain, CostMatrix, Metric, get


def known(n_samples, n_classes, seed):
    """Return the true probabilities of ordered classes, the last of them rare, and labels drawn from those."""
    rng, levels = np.random.default_rng(seed), np.arange(n_classes)
    probabilities = softmax(2 * rng.normal(size=(n_samples, 1)) * levels - 1.2 * levels**2, axis=1)
    return probabilities, (rng.random((n_samples, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)


def distorted(probabilities):
    return 3 * np.log(probabilities) + np.arange(probabilities.shape[1])


@parametrize_with_checks([MetricDecision(LogisticRegression(), cv=2)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_distorted_scores_are_calibrated(n_classes):
    probabilities, y = known(8000, n_classes, 0)
    model = MetricDecision("precomputed").fit(distorted(probabilities), y)
    assert np.abs(model.predict_proba(distorted(probabilities)) - probabilities).mean() < 0.01


@pytest.mark.parametrize(
    "metric",
    ["f1", "mcc", "accuracy", "absolute", Abstain(0.2, -1), CostMatrix([[0, 1, 0.4], [6, 0, 0.4]]), "macro_f1", "qwk"],
    ids=str,
)
def test_two_classes_get_the_best_decision_of_the_true_probabilities(metric):
    (probabilities, y), (new, y_new), metric = known(3000, 2, 0), known(20_000, 2, 1), get(metric)
    model = MetricDecision("precomputed", metric).fit(distorted(probabilities), y)
    candidates = [(new[:, 1] > threshold) * 1 for threshold in np.linspace(0.05, 0.95, 19)]
    if metric.is_cost:
        table = metric.cost_table([0, 1])
        candidates.append(np.array(table.actions)[(new @ table.costs).argmin(axis=1)])
    assert model.score(distorted(new), y_new) > max(metric.sign * metric(y_new, one) for one in candidates) - 0.004


@pytest.mark.parametrize("metric", ["macro_f1", "macro_recall", "macro_mcc", "qwk", "squared"])
def test_many_classes_do_as_well_as_the_best_cut_points_of_the_true_score(metric):
    (probabilities, y), (new, y_new), metric = known(3000, 3, 0), known(10_000, 3, 1), get(metric)
    score, grid = np.log(new[:, 1] / new[:, 0]), np.linspace(-1.5, 3, 10)
    best = max(metric.sign * metric(y_new, np.digitize(score, [a, b])) for a in grid for b in grid if a <= b)
    assert (
        MetricDecision("precomputed", metric).fit(distorted(probabilities), y).score(distorted(new), y_new)
        > best - 0.006
    )


@pytest.mark.parametrize("metric", ["macro_f1", "macro_mcc", "macro_precision"])
def test_the_gradient_of_an_average_is_that_of_finite_differences(metric):
    confusion, metric = np.random.default_rng(0).uniform(1, 50, (4, 4)), get(metric)
    assert_allclose(
        metric.gradient(np.arange(4), confusion), Metric.gradient(metric, np.arange(4), confusion), atol=1e-9
    )


def test_the_threshold_is_steadier_than_the_best_one_of_the_sample():
    grid, errors = np.linspace(0.01, 0.99, 491), []
    for seed in range(40):
        probabilities, y = known(300, 2, seed)
        p = probabilities[:, 1]
        ours = grid[np.argmax(MetricDecision("precomputed", "f1").fit(p, y).predict(grid))]
        flagged = p > grid[:, None]
        errors.append([ours, grid[np.argmax(flagged @ y / (flagged.sum(axis=1) + y.sum()))]])
    ours, sample = np.std(errors, axis=0)
    assert ours < 0.6 * sample


def test_every_shape_of_two_classes_scores_gives_one_decision():
    probabilities, y = known(500, 2, 0)
    y, p = np.array(["well", "ill"])[y], probabilities[:, 1]
    shapes = [p, 1 - p, p[:, None], probabilities[:, ::-1], np.log(p / (1 - p)), np.log(probabilities[:, ::-1])]
    first, *others = (MetricDecision("precomputed", "f2", pos_label="ill").fit(X, y).predict(X) for X in shapes)
    assert get("f2", pos_label="ill")(y, first) > 0.7
    for other in others:
        assert (other == first).mean() > 0.995


def test_scores_of_the_wrong_class_or_kind_are_refused():
    probabilities, y = known(500, 2, 0)
    with pytest.raises(ValueError, match="Higher scores go with 0"):
        MetricDecision("precomputed").fit(probabilities[:, 0], y)
    with pytest.raises(ValueError, match="were probabilities, but these run from -2 to 3"):
        MetricDecision("precomputed").fit(probabilities[:, 1], y).predict([-2.0, 3.0])


def test_costs_for_each_row_are_followed_and_their_absence_is_refused():
    probabilities, y = known(4000, 2, 0)
    costs = np.random.default_rng(0).uniform(1, 20, (4000, 2, 2)) * (1 - np.eye(2))
    for model in (MetricDecision("precomputed"), MetricClassifier(smoothing=np.inf)):
        model.fit(np.log(probabilities), y, costs=costs)
        cheapest = np.einsum("ij,ija->ia", probabilities, costs).argmin(axis=1)
        assert (model.predict(np.log(probabilities), costs) == cheapest).mean() > 0.98
        for twin in (model, model.retune(prevalence=0.3)):
            with pytest.raises(ValueError, match="needs the costs of these rows too"):
                twin.score(np.log(probabilities), y)
            with pytest.raises(ValueError, match="needs the costs of these rows too"):
                twin.predict(np.log(probabilities))


def table(n_samples, seed):
    rng = np.random.default_rng(seed)
    x, word = rng.normal(size=n_samples), rng.choice(["good", "bad"], n_samples)
    y = np.where(rng.random(n_samples) < expit(2 * x + 2 * (word == "bad") - 2), "lost", "kept")
    return pd.DataFrame({"x": x, "note": np.char.add(word, " day")}), y


@pytest.mark.parametrize("cv", [3, TimeSeriesSplit(3)], ids=str)
@pytest.mark.parametrize("last", [LogisticRegression(), LinearSVC()], ids=str)
def test_a_pipeline_gets_raw_columns_and_weights(last, cv):
    (X, y), (X_new, y_new) = table(600, 0), table(2000, 1)
    pipeline = make_pipeline(make_column_transformer((CountVectorizer(), "note"), remainder="passthrough"), last)
    model = MetricDecision(pipeline, "f2", cv=cv).fit(X, y, sample_weight=np.arange(600) % 3)
    assert len(model.models_) == (3 if cv == 3 else 1)
    assert model.feature_names_in_.tolist() == ["x", "note"]
    assert model.score(X_new, y_new) > get("f2")(y_new, pipeline.fit(X, y).predict(X_new)) + 0.05
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X_new), model.predict(X_new))


def test_a_precomputed_kernel_a_rare_class_and_a_model_without_weights():
    probabilities, y = known(200, 3, 0)
    X, y = np.log(probabilities), np.append(y[:-1], 3)
    assert MetricDecision(SVC(kernel="precomputed")).fit(X @ X.T, y).score(X @ X.T, y) > np.mean(y == 0) + 0.05
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        model = MetricDecision(KNeighborsClassifier(15), "macro_f1").fit(X, y, np.ones(200))
    assert model.predict_proba(X).shape == (200, 4)


def test_a_frozen_model_decides_as_its_scores_do_and_is_not_trained():
    probabilities, y = known(1000, 2, 0)
    X = np.log(probabilities)
    trained = LogisticRegression().fit(X[:500], y[:500])
    coef, scores = trained.coef_.copy(), trained.decision_function(X)
    frozen = MetricDecision(FrozenEstimator(trained), "f2").fit(X[500:], y[500:])
    assert_array_equal(
        frozen.predict(X), MetricDecision("precomputed", "f2").fit(scores[500:], y[500:]).predict(scores)
    )
    assert_array_equal(trained.coef_, coef)
    with pytest.raises(ValueError, match="held out already"):
        frozen.set_params(cv=3).fit(X, y)


def test_several_labels_from_each_kind_of_estimator(tmp_path):
    X = np.random.default_rng(0).normal(size=(600, 3))
    Y = (X + np.random.default_rng(1).normal(size=(600, 3)) > 1) * 1
    frozen = FrozenEstimator(MultiOutputClassifier(LogisticRegression()).fit(X, Y))
    best = np.mean([max(get("f1")(Y[:, j], (X[:, j] > t) * 1) for t in np.linspace(0, 1, 11)) for j in range(3)])
    for estimator in (LogisticRegression(), frozen, "precomputed"):
        model = MetricDecision(estimator, "macro_f1", cv=5).fit(X, Y)
        assert model.score(X, Y) > best - 0.025
        assert model.retune("macro_f2").predict(X).sum() > model.predict(X).sum()
    save(model, tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").predict(X), model.predict(X))


def test_retuning_on_bins_is_as_good_as_fitting_anew_and_leaves_the_model_alone(tmp_path):
    probabilities, y = known(800, 2, 0)
    model = MetricDecision("precomputed", "f1").fit(probabilities, y)
    before = model.predict(probabilities)
    save(model, tmp_path / "m")
    for metric, confidence in [("recall given precision >= 0.7", 0.9), (Abstain(0.2), None), ("f0.5", None)]:
        fresh = MetricDecision("precomputed", metric, confidence=confidence).fit(probabilities, y)
        retuned, from_file = (one.retune(metric, confidence=confidence) for one in (model, load(tmp_path / "m")))
        assert_array_equal(retuned.predict(probabilities), from_file.predict(probabilities))
        assert (retuned.predict(probabilities) != fresh.predict(probabilities)).sum() <= 5  # the rows of one bin
        assert retuned.get_params() == fresh.get_params()
        # Its threshold lies on the edge of a bin, so what it reports is exactly so of the rows that it no longer has.
        exact = get(metric).check_constraints(y, retuned.predict(probabilities))
        assert [one["value"] for one in retuned.constraints_] == pytest.approx([one["value"] for one in exact])
        assert all(one["met"] for one in retuned.constraints_)
    assert_array_equal(model.predict(probabilities), before)


def test_retuning_keeps_the_order_of_levels_and_the_positive_class():
    probabilities, y = known(800, 3, 0)
    y = pd.Series(pd.Categorical.from_codes(y, ["low", "mid", "high"], ordered=True))
    X = probabilities[:, [2, 0, 1]]
    assert MetricDecision("precomputed").fit(X, y).retune("absolute").score(X, y) > -0.3
    model = MetricDecision("precomputed", get("f1", pos_label=False)).fit(X[:, 1], y == "low")
    assert (~model.retune("f4").predict(X[:, 1])).sum() > (~model.predict(X[:, 1])).sum()


@pytest.mark.parametrize(("n_classes", "prevalence"), [(2, 0.05), (3, {0: 0.2, 1: 0.3, 2: 0.5})])
def test_a_new_base_rate_gives_the_probabilities_and_decisions_of_such_rows(n_classes, prevalence):
    probabilities, y = known(8000, n_classes, 0)
    shares = np.array([0.95, 0.05] if n_classes == 2 else list(prevalence.values()))
    ratios = shares / (np.bincount(y) / len(y))
    shifted = probabilities * ratios / (probabilities @ ratios)[:, None]
    model = MetricDecision("precomputed", "macro_f1").fit(probabilities, y)
    retuned = model.retune(prevalence=prevalence)
    assert np.abs(retuned.predict_proba(probabilities) - shifted).mean() < 0.01
    assert retuned.score(probabilities, y, ratios[y]) > model.score(probabilities, y, ratios[y]) + 0.03
    assert_array_equal(retuned.retune("accuracy").predict_proba(probabilities), retuned.predict_proba(probabilities))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda X, y: MetricDecision("precomputd").fit(X, y), "Did you mean 'precomputed'"),
        (lambda X, y: MetricDecision("precomputed").fit(X[:, :2], y), "2 column.*3 classes"),
        (lambda X, y: MetricDecision("precomputed").fit(X[:5], y), "inconsistent numbers of samples"),
        (lambda X, y: MetricDecision("precomputed", "f1").fit(X, y), "needs two classes"),
        (lambda X, y: MetricDecision("precomputed").fit(X, y).retune(prevalence=0.1), "a share for each"),
        (lambda X, y: MetricDecision("precomputed").fit(X[:, 0], y == 0).retune(prevalence=1), "above 0 and below 1"),
    ],
)
def test_bad_input_is_refused(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt(*known(100, 3, 0))


def test_a_model_file_refuses_another_library_s_model(tmp_path):
    with pytest.raises(TypeError, match="LogisticRegression inside.*joblib"):
        save(MetricDecision(LogisticRegression(), cv=2).fit(*known(100, 2, 0)), tmp_path / "m")


def test_recoded_labels_are_explained_and_the_way_round_works():
    X, y = known(200, 2, 0)
    y = np.array(["well", "ill"])[y]
    with pytest.raises(ValueError, match="recodes labels.*MetricDecision"):
        VotingClassifier([("m", MetricClassifier("f2", pos_label="ill"))]).fit(X, y)
    model = MetricDecision(VotingClassifier([("m", MetricClassifier())], voting="soft"), "f2", pos_label="ill").fit(
        X, y
    )
    assert model.score(X, y) > 0.7


@pytest.mark.parametrize("wild", [1e9, -1e9])
@pytest.mark.parametrize("label", [0, 1])
def test_one_wild_score_barely_moves_the_decision(wild, label):
    rng = np.random.default_rng(0)
    y = np.arange(1000) % 10 == 0
    scores = 3 * y + rng.normal(size=1000)
    usual = MetricDecision("precomputed", "f1").fit(scores, y).predict(scores)
    model = MetricDecision("precomputed", "f1").fit(np.append(scores, wild), np.append(y, bool(label)))
    assert np.mean(model.predict(scores) != usual) < 0.02
