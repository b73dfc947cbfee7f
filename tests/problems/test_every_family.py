"""Every family of metrics through every front end, a family from outside the package included."""

import copy
import pickle
import re

import lightgbm
import numpy as np
import pytest
import torch
import toy_family  # noqa: F401  (it registers itself)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from support import ROOT, private_files

from metricfit import MetricClassifier, MetricClassifierCV, MetricDecision, load, save
from metricfit.boosting import BoostedMetricClassifier, Objective
from metricfit.metrics import Abstain, get
from metricfit.problems import Batch, Options, bind
from metricfit.torch import MetricLoss

# Each metric, and its number of classes.
FAMILIES = {
    "accuracy": ("accuracy", 3),
    "costs": (Abstain(0.3, label=3), 3),
    "levels": ("squared", 3),
    "counts": ("f2", 2),
    "constraint": ("precision given recall >= 0.8", 2),
    "ranking": ("roc_auc", 2),
    "top": ("precision@10%", 2),
    "macro": ("macro_f1", 3),
    "many classes": ("mcc given macro_recall >= 0.6", 3),
    "stand-in ranking": ("average_precision", 2),
    "probabilities": ("neg_log_loss", 2),
    "function": ("adjusted_rand_score", 3),
    "kappa": ("qwk", 3),
    "toy": ("strict@5", 3),
}
every_family = pytest.mark.parametrize(("metric", "n_classes"), FAMILIES.values(), ids=FAMILIES)


def draw(n_samples, n_classes, seed):
    """Classes in order along one direction, the last of them rare."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, 3))
    levels = np.arange(n_classes)
    probabilities = softmax(2.5 * (X[:, :1] - X[:, 1:2]) * levels - 1.5 * levels**2, axis=1)
    return X, (rng.random((n_samples, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)


def by_fit(metric, X, y):
    return MetricClassifier(metric).fit(X, y)


def by_search(metric, X, y):
    return MetricClassifierCV(metric, Cs=[1], smoothings=[0.3, np.inf], cv=2).fit(X, y)


def by_partial_fit(metric, X, y):
    model = MetricClassifier(metric)
    for rows in 2 * np.split(np.arange(len(y)), 4):
        model.partial_fit(X[rows], y[rows], np.unique(y))
    return model


def by_boosting(metric, X, y):
    return BoostedMetricClassifier(metric, smoothing=1, n_estimators=40, cv=2, params={"num_leaves": 6}).fit(X, y)


def by_decision(metric, X, y):
    return MetricDecision(LogisticRegression(), metric, cv=2).fit(X, y)


def by_objective(metric, X, y, X_new):
    objective, one_tree = Objective(metric), y.max() == 1 or get(metric).is_ordered
    options = {"objective": objective, "num_class": 1 if one_tree else 3, "num_leaves": 6, "verbosity": -1}
    scores = lightgbm.train(options, lightgbm.Dataset(X, y), 50).predict(X_new, raw_score=True)
    return scores, pickle.loads(pickle.dumps(objective)).predict(scores)


def by_torch(metric, X, y, X_new):
    torch.manual_seed(0)
    net, loss = torch.nn.Linear(3, 1 if y.max() == 1 else 3).double(), MetricLoss(metric)
    optimiser = torch.optim.SGD(net.parameters(), lr=0.5)
    for rows in 15 * np.split(np.arange(len(y)), 4):
        optimiser.zero_grad()
        loss(net(torch.tensor(X[rows])), torch.tensor(y[rows])).backward()
        optimiser.step()
    scores = net(torch.tensor(X_new)).detach()
    return scores.numpy(), copy.deepcopy(loss).predict(scores).numpy()


def assert_learnt(metric, n_classes, scores, predicted, y_new):
    """It must get most of the way from guessing to a fit on far more rows."""
    metric, X_new = get(metric), draw(len(y_new), n_classes, 1)[0]
    value = metric.sign * metric(y_new, metric.from_scores(scores.ravel()) if metric.takes_scores else predicted)
    best = MetricClassifier(metric).fit(*draw(5000, n_classes, 2)).score(X_new, y_new)
    guesses = np.full(len(y_new), 0.5) if metric.takes_probabilities else np.random.default_rng(0).permutation(y_new)
    guessing = metric.sign * metric(y_new, guesses)
    assert value - guessing > 0.75 * (best - guessing) > 0
    assert all(report["value"] > report["bound"] - 0.1 for report in metric.check_constraints(y_new, predicted))


@every_family
@pytest.mark.parametrize("train", [by_fit, by_search, by_partial_fit, by_boosting])
def test_an_estimator_learns_and_is_stored(metric, n_classes, train, tmp_path):
    model, (X_new, y_new) = train(metric, *draw(800, n_classes, 0)), draw(3000, n_classes, 1)
    assert_learnt(metric, n_classes, model.decision_function(X_new), model.predict(X_new), y_new)
    save(model, tmp_path / "m")
    assert not private_files(pickle.dumps(model))
    for twin in (load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.predict(X_new), model.predict(X_new))
        assert twin.score(X_new, y_new) == model.score(X_new, y_new)


@every_family
@pytest.mark.parametrize("train", [by_objective, by_torch])
def test_a_loss_for_another_library_learns(metric, n_classes, train):
    X_new, y_new = draw(3000, n_classes, 1)
    assert_learnt(metric, n_classes, *train(metric, *draw(800, n_classes, 0), X_new), y_new)


@every_family
def test_a_decision_for_another_library_s_model_learns(metric, n_classes):
    model, (X_new, y_new) = by_decision(metric, *draw(800, n_classes, 0)), draw(3000, n_classes, 1)
    assert_learnt(metric, n_classes, model.decision_function(X_new), model.predict(X_new), y_new)


def test_the_toy_family_trains_on_its_own_metric():
    (X, y), (X_new, y_new) = draw(800, 3, 0), draw(3000, 3, 1)
    plain = get("strict@5")(y_new, MetricClassifier().fit(X, y).predict(X_new))
    assert -MetricClassifier("strict@5").fit(X, y).score(X_new, y_new) < 0.9 * plain


@every_family
def test_a_step_is_pure_and_its_gradient_is_that_of_its_loss(metric, n_classes):
    rng, problem = np.random.default_rng(0), bind(get(metric), range(n_classes), Options(queue=64))
    y = Batch(np.arange(30) % n_classes, rng.uniform(0.5, 2, 30))
    scores, direction = rng.normal(size=(2, 30, problem.n_outputs))
    state = problem.step(problem.init(), scores, y)[1]
    before = copy.deepcopy(state)
    (first, after), (second, _) = (problem.step(state, scores, y) for _ in range(2))
    assert_array_equal(first.gradient, second.gradient)
    for part, old, new in zip(state, before, after, strict=True):
        assert_array_equal(part, old)
        assert new.shape == old.shape
    up, down = (problem.evaluate(state, scores + h * direction, y).loss for h in (1e-6, -1e-6))
    assert_allclose((up - down) / 2e-6, np.vdot(problem.evaluate(state, scores, y).gradient, direction), rtol=1e-4)


@every_family
def test_the_loss_of_steps_is_the_loss_that_fit_minimises(metric, n_classes):
    if bind(get(metric), range(n_classes), Options()).checkpointed:
        pytest.skip("fit and step reach multipliers and kappa by different routes")
    X, y = draw(200, n_classes, 0)
    model = MetricClassifier(metric, fit_intercept=False).fit(X, y)
    problem = bind(get(metric), range(n_classes), Options())
    loss = problem.evaluate(problem.init(), X @ model.coef_.T, Batch(y)).loss
    assert 0.5 * (model.coef_**2).sum() + loss == pytest.approx(model.objective_)


@pytest.mark.parametrize("metric", [["f1", "absolute"], "macro_f1", "micro_f1"], ids=str)
def test_partial_fit_takes_several_outputs(metric, tmp_path):
    X, y = draw(800, 2, 0)
    Y, model = np.column_stack([y, X[:, 2] > 0]), MetricClassifier(metric)
    model.partial_fit(X[:400], Y[:400], [0, 1])
    save(model, tmp_path / "m")
    model = load(tmp_path / "m").partial_fit(X[400:], Y[400:])
    assert model.score(X, Y) == pytest.approx(MetricClassifier(metric).fit(X, Y).score(X, Y), abs=0.03)


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [("f1", {"ordinal_form": "cut_points"}, "needs levels"), ("absolute", {"game": "free_count"}, "two classes")],
)
def test_partial_fit_refuses_what_fit_refuses(metric, options, message):
    X, y = draw(100, 2, 0)
    with pytest.raises(ValueError, match=message):
        MetricClassifier(metric, **options).fit(X, y)
    with pytest.raises(ValueError, match=message):
        MetricClassifier(metric, **options).partial_fit(X, y, [0, 1])


def test_partial_fit_says_when_there_is_nothing_to_learn():
    with pytest.warns(UserWarning, match="nothing to learn"):
        MetricClassifier("recall").partial_fit(*draw(100, 2, 0), [0, 1])


@pytest.mark.parametrize("model", [MetricClassifier("tp/fp"), MetricClassifierCV("tp/fp", Cs=[1, 10], cv=2)], ids=str)
def test_a_metric_that_is_infinite_on_separable_rows_is_trained(model):
    X = np.linspace(-1, 1, 40)[:, None]
    assert_array_equal(model.fit(X + np.sign(X), X[:, 0] > 0).predict([[-1.5], [1.5]]), [False, True])


def test_a_list_of_metrics_keeps_its_positive_class():
    truth, predicted = np.array([[0, 0], [0, 0], [1, 1]]), np.array([[0, 0], [1, 1], [1, 1]])
    assert get(["precision", "recall"], pos_label=0)(truth, predicted) == (1 + 0.5) / 2
    assert get({"a": "f1", "b": "absolute"}, pos_label=0).metrics[0].pos_label == 0


def test_few_tests_of_a_metric_s_type_stand_outside_the_metrics():
    kinds = r"\w*Metric\b|Macro|Kappa|Ordinal|Accuracy|PerOutput|AtTop|RocAuc|CostMatrix|Abstain|Taxonomy"
    sources = [path for path in (ROOT / "src").rglob("*.py") if path.parent.name != "metrics"]
    assert sum(len(re.findall(rf"isinstance\(.*, [^)]*(?:{kinds})", path.read_text())) for path in sources) <= 10


@pytest.mark.parametrize("model", [MetricClassifier("span_f1"), MetricDecision("precomputed", "span_f1")], ids=str)
def test_a_metric_of_spans_is_sent_to_the_tagger(model):
    with pytest.raises(ValueError, match="use SequenceTagger"):
        model.fit([[0.0], [1.0], [0.2], [0.9]], [0, 1, 0, 1])
