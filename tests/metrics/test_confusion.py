import itertools
import pickle
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from support import binary_data

from metricfit.metrics import ConfusionMetric, get

SKLEARN = {
    "f1": sk.f1_score,
    "F2": partial(sk.fbeta_score, beta=2),
    "f0.5": partial(sk.fbeta_score, beta=0.5),
    "f3.25": partial(sk.fbeta_score, beta=3.25),
    "precision": sk.precision_score,
    "recall": sk.recall_score,
    "sensitivity": sk.recall_score,
    "specificity": partial(sk.recall_score, pos_label=0),
    "balanced_accuracy": sk.balanced_accuracy_score,
    "mcc": sk.matthews_corrcoef,
    "kappa": sk.cohen_kappa_score,
    "jaccard": sk.jaccard_score,
    "accuracy": sk.accuracy_score,
    "1 * accuracy": sk.accuracy_score,
    "2*TP/(2*TP+FP+FN)": sk.f1_score,
    "2*precision*recall/(precision+recall)": sk.f1_score,
    "(tp*tn - fp*fn) / sqrt((tp+fp)*(tp+fn)*(tn+fp)*(tn+fn))": sk.matthews_corrcoef,
}


def labels(n, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.random(n) < 0.3
    return truth, truth ^ (rng.random(n) < 0.2)


def own_f1(c):
    return 2 * c.tp / (c.ap + c.pp)


@pytest.mark.parametrize("name", SKLEARN)
@pytest.mark.parametrize("convert", [np.asarray, np.int8, np.float32, pd.Series, lambda y: y.astype(int).tolist()])
def test_values_equal_scikit_learn(name, convert):
    truth, predicted = labels(600)
    weights = np.random.default_rng(1).random(600)
    for sample_weight in (None, weights):
        found = get(name)(convert(truth), convert(predicted), sample_weight)
        assert type(found) is float
        assert found == pytest.approx(SKLEARN[name](truth, predicted, sample_weight=sample_weight), abs=1e-12)


@pytest.mark.parametrize("name", ["f1", "mcc", "kappa", "accuracy"])
def test_a_million_int8_rows_do_not_overflow(name):
    truth, predicted = (part.astype(np.int8) for part in labels(1_000_000))
    assert get(name)(truth, predicted) == pytest.approx(SKLEARN[name](truth, predicted), abs=1e-12)


@pytest.mark.parametrize("name", SKLEARN)
def test_empty_cases_equal_scikit_learn(name):
    for truth, predicted in itertools.product([[0, 0, 0], [0, 0, 1], [0, 1, 0], [1, 1, 1]], repeat=2):
        if "sqrt" in name and {sum(truth), sum(predicted)} == {0, 3}:
            continue  # MCC has no single limit here, so only the name can follow scikit-learn
        with warnings.catch_warnings(action="ignore"):
            expected = np.nan_to_num(SKLEARN[name](truth, predicted))
        assert get(name)(truth, predicted) == pytest.approx(expected, abs=1e-12), (truth, predicted)


def test_metrics_that_scikit_learn_lacks():
    truth, predicted = [1] * 5 + [0] * 10, [1, 1, 1, 0, 0] + [1] + [0] * 9
    precision, recall, specificity, npv = 3 / 4, 3 / 5, 9 / 10, 9 / 11
    assert get("gpr")(truth, predicted) == pytest.approx(np.sqrt(precision * recall))
    assert get("gmean")(truth, predicted) == pytest.approx(np.sqrt(specificity * recall))
    assert get("informedness")(truth, predicted) == pytest.approx(specificity + recall - 1)
    assert get("markedness")(truth, predicted) == pytest.approx(precision + npv - 1)


def test_an_empty_case_moves_with_the_formula():
    assert get("3*precision - 1")([0, 1], [0, 0]) == pytest.approx(-1)
    assert get(lambda c: c.tp / c.pp)([0, 1], [0, 0]) == 0


def test_text_labels_and_the_positive_class():
    truth, predicted = (np.where(part, "spam", "ham") for part in labels(200))
    assert get("f1")(truth, predicted.tolist()) == pytest.approx(sk.f1_score(truth, predicted, pos_label="spam"))
    assert get("f1", pos_label="ham")(truth, predicted) == pytest.approx(sk.f1_score(truth, predicted, pos_label="ham"))
    assert get("f1", pos_label="spam")(["ham"], ["ham"]) == 0


def test_a_callable_gets_float64_arrays():
    seen = []
    metric = ConfusionMetric(lambda c: seen.append(c) or own_f1(c))
    assert metric(np.int8([1, 1, 0]), np.int8([1, 0, 0])) == pytest.approx(2 / 3)
    for name, count in {"tp": 1, "fp": 0, "fn": 1, "tn": 1, "ap": 2, "an": 1, "pp": 1, "pn": 2, "all": 3}.items():
        assert getattr(seen[-1], name).dtype == np.float64
        assert getattr(seen[-1], name).tolist() == [count]


@pytest.mark.parametrize(
    ("truth", "predicted", "weights", "message"),
    [
        ([0, 1], [0, 1, 1], None, "2 rows and y_pred has 3"),
        ([], [], None, "at least one row"),
        ([0, 1, 2], [0, 1, 1], None, "needs two classes"),
        ([0, 1], [0.2, 0.7], None, "labels rather than scores"),
        ([0, np.nan], [0, 1], None, r"y_true\[1\] is nan"),
        (["a", "b"], ["a", None], None, r"y_pred\[1\] is None"),
        ([0, 1], ["0", "1"], None, "mix types"),
        (["a"], ["a"], None, "pass pos_label"),
        ([[0, 1]], [[0, 1]], None, r"shape \(1, 2\)"),
        ([0, 1], [0, 1], [1, -1], "cannot be negative"),
        ([0, 1], [0, 1], [0, 0], "zero for every row"),
        ([0, 1], [0, 1], [1], "one weight for each"),
    ],
)
def test_bad_labels_are_named(truth, predicted, weights, message):
    with pytest.raises(ValueError, match=message):
        get("f1")(truth, predicted, weights)


def test_pos_label_must_be_a_label_and_be_set_once():
    with pytest.raises(ValueError, match="pos_label is 'x', which is not among"):
        get("f1", pos_label="x")([0, 1], [0, 1])
    with pytest.raises(ValueError, match="set only one"):
        get(get("f1", pos_label=0), pos_label=1)


@pytest.mark.parametrize(
    ("spec", "greater", "message"),
    [
        ("fp + fn", True, "falls as predictions improve"),
        ("-f1", True, "greater_is_better=False"),
        ("mcc", False, "rises as predictions improve"),
        ("3", True, "ignores"),
        ("pp / all", True, "ignores"),
        ("tp + fn", True, "ignores"),
        ("tp / 0", True, "NaN or infinite"),
        ("sqrt(-f1)", True, "NaN or infinite"),
        ("9^9^9^9 * f1", True, "NaN or infinite"),
        (sk.f1_score, True, "must take one object"),
    ],
)
def test_metrics_that_cannot_be_trained_are_refused(spec, greater, message):
    with pytest.raises(ValueError, match=message):
        ConfusionMetric(spec, greater)


def test_metrics_compare_by_value_pickle_and_print_as_written():
    text = "Precision  given recall>=0.8 and specificity >= 0.5"
    metric = get(text)
    assert str(metric) == text
    assert repr(metric) == f"ConfusionMetric({text!r})"
    assert metric == ConfusionMetric("precision", subject_to=["0.8 <= sensitivity", "specificity >= .5"])
    assert len({metric, pickle.loads(pickle.dumps(metric))}) == 1
    assert pickle.loads(pickle.dumps(get(own_f1))) == get(own_f1)
    assert len({get("f1"), get("F1.0"), get("f2"), get("f1", pos_label=0), get("f1 given recall <= 0.9")}) == 4


def test_scorer_plugs_into_a_search_with_the_right_sign():
    X, y = binary_data()
    scoring = {
        "ours": get("f2").scorer,
        "theirs": sk.make_scorer(sk.fbeta_score, beta=2),
        "errors": ConfusionMetric("(fp + fn) / all", greater_is_better=False).scorer,
        "accuracy": "accuracy",
    }
    grid = {"class_weight": [None, "balanced"]}
    found = GridSearchCV(LogisticRegression(), grid, scoring=scoring, refit="ours").fit(X, y).cv_results_
    assert found["mean_test_ours"] == pytest.approx(found["mean_test_theirs"])
    assert found["mean_test_errors"] == pytest.approx(found["mean_test_accuracy"] - 1)
    assert "f2" in repr(pickle.loads(pickle.dumps(scoring["ours"])))
