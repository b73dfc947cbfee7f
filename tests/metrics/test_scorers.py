"""The positive class and the levels, when a metric is called and when it scores a model."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from metricfit import MetricClassifier, MetricDecision
from metricfit.metrics import get

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 2))
RISK = 2 * X[:, 0] + RNG.logistic(size=len(X))
FRAUD = RISK > 2
Y = np.where(FRAUD, "fraud", "legit")
LEVELS = np.digitize(RISK, [-2.5, -1, 1, 2.5])


@pytest.mark.parametrize("pair", [("no", "yes"), ("no", "Yes"), ("false", "True"), (-1, 1), ("fine", "ill")])
def test_a_usual_pair_or_a_rare_last_label_settles_the_positive_class(pair):
    y, predicted = np.array(pair)[FRAUD * 1], np.array(pair)[(X[:, 0] > 0.5) * 1]
    assert get("f2")(y, predicted) == pytest.approx(sk.fbeta_score(FRAUD, X[:, 0] > 0.5, beta=2))
    expected = sk.average_precision_score(FRAUD, X[:, 0])
    assert get("average_precision")(y, X[:, 0]) == pytest.approx(expected)
    model = LogisticRegression().fit(X[:, :1], y)
    assert get("average_precision").scorer(model, X[:, :1], y) == pytest.approx(expected)
    assert get("roc_auc").scorer(model, X[:, :1], y) == pytest.approx(sk.roc_auc_score(FRAUD, X[:, 0]))


def test_other_labels_are_refused_where_the_choice_matters():
    for model in LogisticRegression().fit(X, Y), MetricClassifier("mcc").fit(X, Y):
        predicted = model.predict(X)
        with pytest.raises(ValueError, match="pos_label='fraud'"):
            get("f2")(Y, predicted)
        for name in "f2", "average_precision", "mcc given recall >= 0.5":
            with pytest.raises(ValueError, match="pos_label='fraud'"):
                get(name).scorer(model, X, Y)
        assert get("mcc").scorer(model, X, Y) == pytest.approx(sk.matthews_corrcoef(Y, predicted))
    assert get("balanced_accuracy")(["legit"], ["legit"]) == 1


@pytest.mark.parametrize(
    "wrap",
    [lambda one: one, lambda one: make_pipeline(StandardScaler(), one), lambda one: GridSearchCV(one, {}, cv=2)],
    ids=["alone", "pipeline", "search"],
)
def test_a_scorer_keeps_the_positive_class_of_the_model(wrap):
    model = wrap(MetricClassifier("f2", pos_label="fraud")).fit(X, Y)
    flagged = model.predict(X) == "fraud"
    assert get("recall").scorer(model, X, Y) == pytest.approx(flagged[FRAUD].mean())
    expected = sk.average_precision_score(FRAUD, -model.decision_function(X))
    assert get("average_precision").scorer(model, X, Y) == pytest.approx(expected)
    quiet = ~FRAUD & ~flagged
    assert get("specificity").scorer(model, X[quiet], Y[quiet]) == 1
    assert get("recall", pos_label="legit").scorer(model, X, Y) == pytest.approx(1 - flagged[~FRAUD].mean())


def test_a_second_positive_class_is_refused():
    for metric in get("average_precision", pos_label=1), sk.f1_score, sk.make_scorer(sk.f1_score):
        with pytest.raises(ValueError, match="pos_label is 0, but .* has pos_label=1"):
            MetricClassifier(metric, pos_label=0).fit(X, FRAUD * 1)
    for settings in {"pos_label": 0}, {"average": "macro"}:
        assert get(sk.make_scorer(sk.f1_score, **settings), pos_label=0)([0, 1], [0, 1]) == 1


def test_each_output_keeps_its_own_positive_class():
    y = pd.DataFrame({"kind": Y, "level": LEVELS})
    model = MetricClassifier([get("f2", pos_label="fraud"), "absolute"]).fit(X, y)
    assert get(["f2", "absolute"]).scorer(model, X, y) == pytest.approx(model.score(X, y))


@pytest.mark.parametrize("model", [MetricClassifier("qwk"), LogisticRegression()], ids=["ours", "theirs"])
def test_a_scorer_counts_the_classes_that_a_fold_lacks(model):
    predicted = model.fit(X, LEVELS).predict(X)
    rows = np.isin(LEVELS, [0, 2, 3, 4]) & np.isin(predicted, [0, 2, 3, 4])
    expected = sk.cohen_kappa_score(LEVELS[rows], predicted[rows], weights="quadratic", labels=range(5))
    assert get("qwk").scorer(model, X[rows], LEVELS[rows]) == pytest.approx(expected)


def test_a_scorer_of_probabilities_knows_every_column():
    y, rows = np.array(list("abcde"))[LEVELS], LEVELS != 1
    model = LogisticRegression().fit(X, y)
    expected = sk.log_loss(y[rows], model.predict_proba(X[rows]), labels=model.classes_)
    assert get("log_loss").scorer(model, X[rows], y[rows]) == pytest.approx(-expected)
    with pytest.raises(ValueError, match="order of the levels"):
        get("qwk").scorer(model, X, y)


def test_a_scorer_keeps_the_order_of_text_levels():
    names = ["none", "low", "mid", "high", "top"]
    y = pd.Series(pd.Categorical.from_codes(LEVELS, names, ordered=True))
    model = MetricClassifier("qwk").fit(X, y)
    for name in "qwk", "absolute":
        metric = get(name)
        assert metric.scorer(model, X, y.astype(str)) == pytest.approx(metric.sign * metric(y, model.predict(X)))


def test_any_scorer_hands_groups_to_a_model_that_needs_them():
    groups, everything = X[:, 1] > 0, [(np.arange(len(X)),) * 2]
    model = MetricDecision(LogisticRegression(), "f1 given gap(pp/all) <= 0.1", cv=2, random_state=0)
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_val_score(
            model, X, FRAUD, scoring=get("f2").scorer, cv=everything, params={"sensitive_features": groups}
        )
    predicted = model.fit(X, FRAUD, sensitive_features=groups).predict(X, sensitive_features=groups)
    assert found == pytest.approx([sk.fbeta_score(FRAUD, predicted, beta=2)])


def test_a_scorer_tunes_scikit_learn_s_threshold_and_pickles():
    ours, theirs = (
        TunedThresholdClassifierCV(LogisticRegression(), scoring=scoring, cv=2).fit(X, FRAUD)
        for scoring in (get("f1").scorer, "f1")
    )
    assert pickle.loads(pickle.dumps(ours)).best_threshold_ == theirs.best_threshold_
