import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import PredefinedSplit
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import binary_data, multiclass_data, random_costs

from metricfit import MetricClassifier
from metricfit.metrics import Abstain, ConfusionMetric, CostMatrix, Ordinal, Taxonomy, get

COSTS = [
    "accuracy",
    "absolute",
    "squared",
    Abstain(0.3, label=-1),
    Taxonomy({0: "a", 1: "a", 2: "b", 3: "b"}),
    CostMatrix(random_costs(4, 1)),
]
CONFUSION = ["f2", "mcc", "jaccard", "precision given recall >= 0.8"]


def data_for(metric):
    return binary_data() if isinstance(get(metric), ConfusionMetric) else multiclass_data()


def expected_failures(model):
    if model.smoothing == 0 or model.kernel == "rbf":
        reason = "Coordinate ascent visits weighted and repeated rows in different orders, so they agree only to tol."
        return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
    if model.metric != "accuracy":
        return {"check_classifiers_train": "It wants predict to be the likelier class, but the best cut is not at 0.5."}
    return {}


@parametrize_with_checks(
    [
        MetricClassifier(),
        MetricClassifier(smoothing=0),
        MetricClassifier("f1"),
        MetricClassifier("mcc"),
        MetricClassifier(kernel="rbf"),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def population(probabilities, size=2000):
    """Return one-hot cells with weights that spell out the given distribution of labels in each cell exactly."""
    n_cells, n_classes = probabilities.shape
    X = np.repeat(np.eye(n_cells), n_classes, axis=0)
    return X, np.tile(np.arange(n_classes), n_cells), size * probabilities.ravel()


@pytest.mark.parametrize("smoothing", [0, 1])
@pytest.mark.parametrize("metric", [*COSTS, Abstain(0.62, label=-1)], ids=str)
def test_fisher_consistency_with_no_majority_class(metric, smoothing):
    cells = np.random.default_rng(0).dirichlet([4] * 4, 200)
    table = get(metric).cost_table(range(4))
    risks = np.sort(cells @ table.costs, axis=1)
    cells = cells[(cells.max(axis=1) < 0.5) & (risks[:, 1] - risks[:, 0] > 0.02)][:12]
    assert len(cells) == 12
    model = MetricClassifier(metric, smoothing=smoothing, tol=1e-5).fit(*population(cells))
    assert model.predict(np.eye(12)).tolist() == [table.actions[a] for a in (cells @ table.costs).argmin(axis=1)]
    if smoothing:
        assert_allclose(model.predict_proba(np.eye(12)), cells, atol=0.005)


@pytest.mark.parametrize("smoothing", [0, 1])
@pytest.mark.parametrize("metric", ["f1", "mcc"])
@pytest.mark.parametrize("seed", range(4))
def test_the_best_possible_metric_is_reached_on_a_known_distribution(metric, smoothing, seed):
    rng = np.random.default_rng(seed)
    chances, sizes = rng.beta(1, 2, 7), rng.uniform(0.2, 1, (7, 1))
    X, y, weights = population(sizes * np.column_stack([1 - chances, chances]))
    best = max(get(metric)(y, np.repeat(rule, 2), weights) for rule in itertools.product([0, 1], repeat=7))
    model = MetricClassifier(metric, smoothing=smoothing, tol=1e-5).fit(X, y, weights)
    assert model.score(X, y, weights) == pytest.approx(best, abs=1e-12)
    if smoothing:
        assert_allclose(model.predict_proba(np.eye(7))[:, 1], chances, atol=0.01)


@pytest.mark.parametrize("smoothing", [0, 1])
@pytest.mark.parametrize(
    ("name", "given"), [("f1", ""), ("mcc", ""), ("gmean", ""), ("precision", " given recall >= 0.8")]
)
def test_shifting_scaling_or_negating_a_formula_changes_no_prediction(name, given, smoothing):
    (X, y), (new, _) = binary_data(), binary_data(2000, seed=1)
    expected = MetricClassifier(name + given, smoothing=smoothing).fit(X, y).predict(new)
    minimised = ConfusionMetric(f"1 - {name}{given}", greater_is_better=False)
    for metric in (f"{name} - 1{given}", f"100*{name} + 1000{given}", f"{name}/1e9{given}", minimised):
        assert_array_equal(MetricClassifier(metric, smoothing=smoothing).fit(X, y).predict(new), expected)


@pytest.mark.parametrize("metric", COSTS + CONFUSION, ids=str)
def test_sample_weights_act_as_repeated_rows(metric):
    X, y = data_for(metric)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    fold = np.arange(len(y)) % 3  # the copies of a row must share a fold
    weighted = MetricClassifier(metric, cv=PredefinedSplit(fold)).fit(X, y, weights)
    repeated = MetricClassifier(metric, cv=PredefinedSplit(fold.repeat(weights)))
    repeated.fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(weighted.decision_function(X), repeated.decision_function(X), atol=1e-7)
    assert_array_equal(weighted.predict(X), repeated.predict(X))


@pytest.mark.parametrize(("metric", "k"), [("accuracy", 3), ("absolute", 3), ("mcc", 2)])
def test_sample_weights_give_the_objective_of_repeated_rows_when_unsmoothed(metric, k):
    X, y = multiclass_data(90, k)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    model = MetricClassifier(metric, smoothing=0, tol=1e-5)
    expected = model.fit(X.repeat(weights, axis=0), y.repeat(weights)).objective_
    assert model.fit(X, y, weights).objective_ == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("smoothing", [0, 1, np.inf])
@pytest.mark.parametrize("k", [2, 4])
def test_cents_euros_and_fees_give_the_same_predictions(k, smoothing):
    X, y = multiclass_data(n_classes=k)
    euros = np.round(10 * random_costs(k), 2)
    found = [
        MetricClassifier(CostMatrix(costs), smoothing=smoothing).fit(X, y).predict(X)
        for costs in (euros, 100 * euros, euros - 7 * np.arange(k)[:, None])
    ]
    assert_array_equal(found[0], found[1])
    assert_array_equal(found[0], found[2])


@pytest.mark.parametrize("metric", COSTS + CONFUSION, ids=str)
def test_sparse_input_equals_dense_and_rows_are_decided_alone(metric):
    X, y = data_for(metric)
    X = X * (np.abs(X) > 0.5)
    dense, model = MetricClassifier(metric).fit(X, y), MetricClassifier(metric).fit(sparse.csc_matrix(X), y)
    assert_allclose(model.decision_function(sparse.coo_array(X)), dense.decision_function(X), atol=1e-7)
    assert model.predict(X[:20]).tolist() == [model.predict(row[None])[0] for row in X[:20]]


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("smoothing", [0, 1, np.inf])
@pytest.mark.parametrize(
    ("metric", "pos_label"),
    [
        ("f2", None),
        ("f2", "ill"),
        (CostMatrix([[0, 1], [5, 0]], ["well", "ill"]), None),
        (Ordinal(["well", "ill"]), None),
    ],
)
def test_a_positive_decision_function_means_the_second_class(metric, pos_label, smoothing, fit_intercept):
    X, y = binary_data(offset=0.5 if pos_label is None else -0.5)
    y = np.array(["well", "ill"])[y]
    model = MetricClassifier(metric, pos_label=pos_label, smoothing=smoothing, fit_intercept=fit_intercept).fit(X, y)
    scores = model.decision_function(X)
    assert model.classes_.tolist() == ["ill", "well"]
    assert_array_equal(model.predict(X), np.where(scores > 0, "well", "ill"))
    assert_allclose(scores, X @ model.coef_[0] + model.intercept_ - model.threshold_)
    assert (model.threshold_ if fit_intercept else model.intercept_) == 0
    judge = get(metric, pos_label=pos_label)
    assert abs(model.score(X, y)) == judge(y, model.predict(X))
    assert (model.score(X, y) > 0) == judge.greater_is_better
    assert hasattr(model, "predict_proba") == (smoothing > 0)
    if smoothing:
        assert (np.diff(model.predict_proba(X)[np.argsort(scores), 1]) > -1e-12).all()


@pytest.mark.parametrize("smoothing", [0.3, np.inf])
def test_a_two_class_cost_model_takes_the_cheaper_action_under_its_probabilities(smoothing):
    X, y = binary_data()
    costs = np.array([[0, 1], [5, 0]])
    model = MetricClassifier(CostMatrix(costs), smoothing=smoothing).fit(X, y)
    risks = model.predict_proba(X) @ costs
    assert_allclose(risks[np.arange(len(X)), model.predict(X)], risks.min(axis=1), atol=1e-9)


def test_pos_label_mirrors_the_model():
    X, y = binary_data()
    plain, mirrored = MetricClassifier("f2").fit(X, y), MetricClassifier("f2", pos_label=0).fit(X, 1 - y)
    assert_array_equal(mirrored.predict(X), 1 - plain.predict(X))
    assert_allclose(mirrored.predict_proba(X), plain.predict_proba(X)[:, ::-1], atol=1e-9)


@pytest.mark.parametrize(
    "labels", [[False, True], np.int8([-1, 1]), [2.0, 7.0], ["no", "yes"], np.array(["no", "yes"], object)]
)
@pytest.mark.parametrize("metric", ["f1", "accuracy"])
def test_predictions_are_the_users_own_labels(metric, labels):
    X, y = binary_data()
    predicted = MetricClassifier(metric).fit(X, np.asarray(labels)[y]).predict(X)
    assert predicted.dtype == np.asarray(labels).dtype
    assert_array_equal(predicted, np.asarray(labels)[MetricClassifier(metric).fit(X, y).predict(X)])


def test_abstentions_keep_the_other_labels_types():
    X, y = multiclass_data(n_features=10)
    model = MetricClassifier(Abstain(0.3), C=0.1).fit(X, y)
    assert set(model.predict(X)) == {0, 1, 2, 3, "abstain"}
    assert -0.3 < model.score(X, y) < 0


@pytest.mark.parametrize("smoothing", [0, 1])
def test_a_level_absent_from_training_counts_and_can_be_the_best_answer(smoothing):
    X, y, weights = population(np.array([[0.95, 0.05], [0.5, 0.5], [0.05, 0.95]]))
    levels, y = ["low", "mid", "high"], np.array(["low", "high"])[y]
    ordered = pd.Series(pd.Categorical(y, levels, ordered=True))
    for metric, target in ((Ordinal(levels, power=2), y), ("squared", ordered)):
        model = MetricClassifier(metric, smoothing=smoothing).fit(X, target, weights)
        assert model.predict(np.eye(3)).tolist() == levels
        assert model.score(np.eye(3), ["mid", "mid", "low"]) == pytest.approx(-5 / 3)


def test_constraints_are_met_reported_and_no_worse_than_log_loss():
    X, y = binary_data()
    spec = "precision given recall >= 0.8 and fp/an <= 0.5"
    model = MetricClassifier(spec).fit(X, y)
    predicted = model.predict(X)
    assert [{key: one[key] for key in ("constraint", "value", "bound", "met")} for one in model.constraints_] == [
        {"constraint": "recall >= 0.8", "value": pytest.approx(predicted[y == 1].mean()), "bound": 0.8, "met": True},
        {"constraint": "fp/an <= 0.5", "value": pytest.approx(predicted[y == 0].mean()), "bound": 0.5, "met": True},
    ]
    new = binary_data(5000, seed=1)
    assert model.score(*new) > MetricClassifier(spec, smoothing=np.inf).fit(X, y).score(*new) - 0.03
    assert MetricClassifier(spec, confidence=0.95).fit(X, y).constraints_[0]["value"] > 0.86


def test_a_constraint_that_cannot_be_met_warns_with_the_best_value():
    with pytest.warns(UserWarning, match=r"cannot all be met.*mcc >= 0.99 \(best value reached: 0\.\d+"):
        model = MetricClassifier("f1 given mcc >= 0.99").fit(*binary_data())
    assert not model.constraints_[0]["met"]
    assert model.constraints_[0]["value"] > 0.55


@pytest.mark.parametrize(
    ("metric", "message", "answer"),
    [
        ("recall", "add a constraint", 1),
        ("specificity", "add a constraint", 0),
        (CostMatrix([[0, 1], [0, 0]]), "Always answering 0", 0),
    ],
)
def test_a_metric_that_a_constant_maximises_warns(metric, message, answer):
    X, y = binary_data()
    with pytest.warns(UserWarning, match=message):
        model = MetricClassifier(metric).fit(X, y)
    assert (model.predict(X)[y == answer] == answer).all()


def test_constant_scores_warn():
    X, y = binary_data(offset=2)
    with pytest.warns(UserWarning, match="scores are constant"):
        MetricClassifier("f2", smoothing=0).fit(X[:, 2:], y)
    with pytest.warns(UserWarning, match="scores are constant"):
        assert MetricClassifier("f1").fit(np.ones_like(X), y).predict(np.ones_like(X)).all()


def test_a_stand_in_is_reported_and_the_cut_uses_the_true_metric():
    X, y = binary_data()
    model, stand_in = MetricClassifier("gmean").fit(X, y), MetricClassifier("informedness").fit(X, y)
    assert (model.exact_, stand_in.exact_) == (False, True)
    assert_allclose(model.coef_, stand_in.coef_)
    scores = model.decision_function(X)
    assert model.score(X, y) == max(get("gmean")(y, scores > threshold) for threshold in scores)


def test_only_verbose_prints_and_only_to_standard_error(capsys):
    MetricClassifier("f1").fit(*binary_data())
    assert capsys.readouterr() == ("", "")
    MetricClassifier("f1", verbose=1).fit(*binary_data())
    out, err = capsys.readouterr()
    assert not out
    assert "duality gap" in err


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"C": 0}, [0, 1, 1], "C is 0"),
        ({"C": "1"}, [0, 1, 1], "C is '1'"),
        ({"smoothing": np.nan}, [0, 1, 1], "smoothing is nan"),
        ({"tol": -1}, [0, 1, 1], "tol is -1"),
        ({"max_iter": 0}, [0, 1, 1], "max_iter is 0"),
        ({"confidence": 95}, [0, 1, 1], "confidence is 95"),
        ({"metric": "f11x"}, [0, 1, 1], "unknown name"),
        ({"metric": "f1", "pos_label": 2}, [0, 1, 1], "pos_label is 2"),
        ({"metric": "f1"}, [0, 1, 2], "needs two classes"),
        ({}, [1, 1, 1], "one class"),
        ({}, [0, 1], "inconsistent numbers"),
        ({}, ["a", None, "b"], r"y\[1\] is None"),
        ({}, [0.5, 1, 2], "continuous"),
        ({"metric": "absolute"}, ["a", "b", "c"], r"Ordinal\(levels\)"),
        ({"metric": CostMatrix([[0, 1], [1, 0]])}, [0, 1, 2], "3 classes"),
        ({"metric": CostMatrix([[0, 1], [1, 0]], ["a", "b"])}, ["a", "c", "a"], "'c' is missing"),
    ],
)
def test_bad_input_is_named(options, y, message):
    with pytest.raises(ValueError, match=message):
        MetricClassifier(**options).fit([[0], [1], [2]], y)


def test_scores_that_overflow_are_refused_rather_than_decided():
    model = MetricClassifier(kernel="poly").fit(*binary_data(40))
    with pytest.raises(ValueError, match="Row 1 of X has features too large"):
        model.predict(np.array([[0.0], [1e200]]) * np.ones(4))
