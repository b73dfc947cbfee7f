"""``labels=``: averages over some of the classes."""

import pickle
import sys

import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from metricfit import MetricClassifier, MetricDecision, load, save
from metricfit.metrics import get

NAMES = np.array(["ant", "bee", "cat", "other"])


def draw(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    logits = np.column_stack([X, np.full(n_rows, 2.5)]) + rng.gumbel(size=(n_rows, 4))
    return X, NAMES[logits.argmax(axis=1)]


@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
@pytest.mark.parametrize("labels", [["cat"], ["cat", "ant"], ["bee", "absent"]])
def test_values_equal_scikit_learn_s(average, labels):
    y, predicted, weights = draw(99, 0)[1], draw(99, 1)[1], np.arange(99.0)
    expected = sk.f1_score(y, predicted, labels=labels, average=average, sample_weight=weights, zero_division=0)
    assert get(f"{average}_f1", labels=labels)(y, predicted, weights) == pytest.approx(expected)


@pytest.mark.parametrize("average", ["macro", "micro", "weighted", "samples"])
def test_labels_of_a_matrix_are_its_column_numbers(average):
    y, predicted = np.random.default_rng(0).integers(2, size=(2, 50, 4))
    expected = sk.jaccard_score(y, predicted, labels=[1, 3], average=average, zero_division=0)
    assert get(f"{average}_jaccard", labels=[1, 3])(y, predicted) == pytest.approx(expected)


@pytest.mark.parametrize("spec", ["macro_f1", "micro_f2", "weighted_mcc + accuracy"])
def test_slopes_equal_differences_of_the_value(spec):
    metric = get(spec, labels=["cat", "ant"]).on_classes(NAMES)
    confusion = np.random.default_rng(0).uniform(1, 9, (4, 4))
    differences = super(type(metric), metric).gradient(NAMES, confusion)
    assert metric.gradient(NAMES, confusion) == pytest.approx(differences, abs=1e-8)


@pytest.mark.parametrize("make", [MetricClassifier, lambda metric: MetricDecision(LogisticRegression(), metric)])
@pytest.mark.parametrize(("n_classes", "labels"), [(4, ["ant", "cat"]), (2, ["ant"])])
def test_a_model_does_better_on_the_chosen_classes(make, n_classes, labels):
    (X, y), (new, truth) = draw(2000, 0), draw(8000, 1)
    if n_classes == 2:
        y, truth = (np.where(one == "ant", one, "other") for one in (y, truth))
    metric = get("micro_f2", labels=labels)
    chosen, plain = make(metric).fit(X, y), make("micro_f2").fit(X, y)
    assert chosen.score(new, truth) == metric(truth, chosen.predict(new))
    assert chosen.score(new, truth) > metric(truth, plain.predict(new)) + 0.1


def test_the_labels_are_saved(tmp_path):
    X, y = draw(300, 0)
    model = MetricClassifier(get("macro_f1", labels=["cat", "bee"])).fit(X, y)
    save(model, tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert loaded.metric == model.metric != get("macro_f1")
    assert loaded.score(X, y) == model.score(X, y)


def test_an_open_range_leaves_out_the_first_class_however_many_there_are():
    y, predicted = np.random.default_rng(0).integers(5, size=(2, 99))
    metric = pickle.loads(pickle.dumps(get("miou").among(range(1, sys.maxsize))))
    assert metric(y, predicted) == pytest.approx(sk.jaccard_score(y, predicted, labels=[1, 2, 3, 4], average="macro"))
    assert metric.as_confusion() == get("iou", pos_label=1)


def test_labels_that_cannot_act_are_refused():
    for spec in ("f1", "mcc", "accuracy", "roc_auc"):
        with pytest.raises(ValueError, match="has none; leave labels out"):
            get(spec, labels=[1, 2])
    with pytest.raises(ValueError, match="'dog' is missing from the classes"):
        MetricClassifier(get("macro_f1", labels=["dog"])).fit(*draw(99, 0))
