"""The names that people use, against scikit-learn's values, and the hints for those that we lack."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import GammaRegressor, LogisticRegression
from sklearn.model_selection import cross_validate
from sklearn.multiclass import OneVsRestClassifier

from metricfit import MetricClassifier, MetricDecision, MetricRegressor
from metricfit.metrics import get
from metricfit.metrics._decision_cost import _SCORERS, as_decision_cost

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
NOISY = X + RNG.normal(size=X.shape)
WEIGHTS = RNG.uniform(0.5, 2, len(X))
TARGETS = {"two": (NOISY[:, 0] > 0.5).astype(int), "many": NOISY.argmax(axis=1), "labels": (NOISY > -0.3).astype(int)}
AVERAGED = [
    f"{name}_{kind}" for name in ("f1", "jaccard", "precision", "recall") for kind in ("macro", "micro", "weighted")
]
ANY_CLASSES = [*AVERAGED, "accuracy", "balanced_accuracy", "matthews_corrcoef", "average_precision", "neg_log_loss"]
ANY_CLASSES += ["neg_brier_score", "d2_brier_score", "d2_log_loss_score", "roc_auc_ovr", "roc_auc_ovr_weighted"]
SCORERS = {
    "two": [
        *ANY_CLASSES,
        "f1",
        "jaccard",
        "precision",
        "recall",
        "roc_auc",
        "positive_likelihood_ratio",
        "neg_negative_likelihood_ratio",
    ],
    "many": [*ANY_CLASSES, "roc_auc_ovo", "roc_auc_ovo_weighted", "top_k_accuracy", "adjusted_rand_score"],
    "labels": [
        *AVERAGED,
        "f1_samples",
        "jaccard_samples",
        "precision_samples",
        "recall_samples",
        "roc_auc",
        "average_precision",
    ],
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("kind", SCORERS)
def test_scorer_names_equal_scikit_learn_s(kind):
    y = TARGETS[kind]
    model = (OneVsRestClassifier(LogisticRegression()) if kind == "labels" else LogisticRegression()).fit(X, y)
    for name in SCORERS[kind]:
        weighted = {} if "ovo" in name or "rand" in name or "ratio" in name else {"sample_weight": WEIGHTS}
        expected = sk.get_scorer(name)(model, X, y, **weighted)
        assert get(name).scorer(model, X, y, **weighted) == pytest.approx(expected), name


def test_every_scorer_name_parses():
    assert all(get(name).greater_is_better for name in sk.get_scorer_names())


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("dice", "2*tp/(ap + pp)"),
        ("IoU", "tp/(tp + fp + fn)"),
        ("tversky(0.3, 0.7)", "tp/(tp + 0.3*fp + 0.7*fn)"),
        ("tpr + 2*tnr + 4*ppv + 8*npv", "tp/ap + 2*tn/an + 4*tp/pp + 8*tn/pn"),
        ("1 - fpr - 2*fnr", "1 - fp/an - 2*fn/ap"),
        ("lift", "precision/(ap/all)"),
        ("macro_f0.5", "macro(1.25*tp/(0.25*ap + pp))"),
        ("miou", "(jaccard + tn/(tn + fp + fn))/2"),
    ],
)
def test_a_name_equals_its_formula(name, formula):
    y, predicted = TARGETS["two"], (X[:, 0] > 0).astype(int)
    assert get(name)(y, predicted, WEIGHTS) == pytest.approx(get(formula)(y, predicted, WEIGHTS))


def test_errors_are_better_when_lower():
    assert not any(
        get(name).greater_is_better for name in ("fpr", "fnr given fpr <= 0.1", "macro_fnr", "mae", "log_loss")
    )


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("seed", range(8))
def test_many_class_forms_equal_scikit_learn_s_with_absent_classes(seed):
    y, predicted = np.random.default_rng(seed).integers(6, size=(2, 9))
    recalls = sk.recall_score(y, predicted, labels=np.unique(y), average=None)
    assert get("mcc")(y, predicted) == pytest.approx(sk.matthews_corrcoef(y, predicted))
    assert get("kappa")(y, predicted) == pytest.approx(sk.cohen_kappa_score(y, predicted))
    assert get("balanced_accuracy")(y, predicted) == pytest.approx(sk.balanced_accuracy_score(y, predicted))
    assert get("gmean")(y, predicted) == pytest.approx(recalls.prod() ** (1 / len(recalls)))
    assert get("mcc")([0, 1, 2], [1, 1, 1]) == 0


@pytest.mark.parametrize("max_fpr", [0.05, 0.3, 1])
def test_rankings_equal_scikit_learn_s_with_ties(max_fpr):
    y, scores = TARGETS["two"], X[:, 0].round(1)
    expected = sk.roc_auc_score(y, scores, sample_weight=WEIGHTS, max_fpr=max_fpr)
    assert get(f"partial_auc@{max_fpr}")(y, scores, WEIGHTS) == pytest.approx(expected)
    assert get("average_precision")(y, scores) == pytest.approx(sk.average_precision_score(y, scores))


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        *(
            (name, None)
            for name in (
                "fdr",
                "smape",
                "rmspe",
                "mase",
                "r_squared",
                "hmean",
                "macro_fdr",
                "unbalanced_accuracy",
                "tpp",
            )
        ),
        *((name, None) for name in ("recall5", "precisionk", "accuracy5", "kappa2")),
        ("auc", "roc_auc"),
        ("specificty", "specificity"),
        ("micro_recal", "micro_recall"),
        ("cohen_kappa_score", "kappa"),
    ],
)
def test_a_hint_is_only_another_spelling(name, hint):
    with pytest.raises(ValueError, match="unknown name") as error:
        get(name)
    assert f"Did you mean {hint!r}" in str(error.value) if hint else "Did you mean" not in str(error.value)


def test_a_bound_below_one_row_is_refused():
    for constraint in ("fp <= 0.05", "0.1 >= fp + fn"):
        with pytest.raises(ValueError, match="less than one row"):
            MetricClassifier(f"recall given {constraint}").fit(X, TARGETS["two"])
    get("recall given fp <= 5 and fp/an <= 0.05 and fp <= 0 and fp <= 0.05*an").check_goal()


def test_a_scorer_with_pos_label_leaves_the_others_alone():
    scoring = {"first": get("average_precision", pos_label=0).scorer, "plain": "roc_auc", "ours": get("roc_auc").scorer}
    y, everything = TARGETS["two"], [(np.arange(len(X)),) * 2]
    values = cross_validate(LogisticRegression(), X, y, scoring=scoring, cv=everything)
    scores = LogisticRegression().fit(X, y).decision_function(X)
    assert values["test_first"] == pytest.approx(sk.average_precision_score(y == 0, -scores))
    assert values["test_plain"] == values["test_ours"] == pytest.approx(sk.roc_auc_score(y, scores))


def test_ordered_labels_keep_their_order():
    levels, codes = ["none", "low", "mid", "high"], np.digitize(NOISY[:, 0], [-1, 0, 1])
    y = pd.Series(pd.Categorical.from_codes(codes, levels, ordered=True))
    model = MetricClassifier("qwk").fit(X, y)
    expected = sk.cohen_kappa_score(y, model.predict(X), weights="quadratic", labels=levels)
    assert get("qwk").scorer(model, X, y) == pytest.approx(expected)
    assert get("mae")(y, ["none"] * len(y)) == pytest.approx(codes.mean())
    text = y.astype(str)
    for call in (lambda: get("qwk")(text, text), lambda: MetricClassifier("qwk").fit(X, text)):
        with pytest.raises(ValueError, match="order of the levels 'high', 'low', 'mid', 'none'.*ordered pandas"):
            call()


def test_qwk_counts_the_levels_of_training():
    y = np.digitize(NOISY[:, 0], [-1, 0, 1])
    model = MetricClassifier("qwk").fit(X, y)
    rows = (y != 1) & (model.predict(X) != 1)
    expected = sk.cohen_kappa_score(y[rows], model.predict(X[rows]), weights="quadratic", labels=range(4))
    assert model.score(X[rows], y[rows]) == pytest.approx(expected)


def test_a_gap_can_be_measured_but_is_no_goal():
    y, predicted, groups = TARGETS["two"], X[:, 0] > 0, X[:, 1] > 0
    recalls = [sk.recall_score(y[groups == one], predicted[groups == one]) for one in (False, True)]
    gap = get("gap(recall)")
    assert gap(y, predicted, sensitive_features=groups) == pytest.approx(np.ptp(recalls))
    assert not gap.greater_is_better
    assert get("1 - gap(recall) - gap(fpr)").greater_is_better
    with pytest.raises(ValueError, match="falls as the groups grow alike"):
        get("gap(recall) + gap(fpr)")
    with pytest.raises(ValueError, match="only compares groups"):
        MetricDecision("precomputed", gap).fit(X[:, :1], y, sensitive_features=groups)


@pytest.mark.parametrize(
    ("name", "scorer"),
    [
        ("rmse", "neg_root_mean_squared_error"),
        ("mape", "neg_mean_absolute_percentage_error"),
        ("rmsle", "neg_root_mean_squared_log_error"),
        *((name, name) for name in (*_SCORERS, "r2", "d2_absolute_error_score")),
    ],
)
def test_errors_of_a_number_equal_scikit_learn_s(name, scorer):
    y = np.exp(NOISY[:, 0])
    if "poisson" in name:
        y = y.round()
    model = GammaRegressor().fit(X, y + 0.1)
    cost = as_decision_cost(name)
    expected = sk.get_scorer(scorer)(model, X, y, sample_weight=WEIGHTS)
    assert cost.sign * cost(y, model.predict(X), WEIGHTS) == pytest.approx(expected, rel=1e-3 if "d2" in name else 1e-9)
    assert pickle.loads(pickle.dumps(cost.within((None, 99), None)))(y, y + 1) == cost(y, y + 1)


def test_a_model_of_rmse_is_one_of_squared_error_with_the_usual_score():
    root, plain = (MetricRegressor(name, model="linear").fit(X, NOISY[:, 0]) for name in ("rmse", "squared"))
    assert root.predict(X) == pytest.approx(plain.predict(X))
    assert root.score(X, NOISY[:, 0]) == pytest.approx(-sk.root_mean_squared_error(NOISY[:, 0], root.predict(X)))
