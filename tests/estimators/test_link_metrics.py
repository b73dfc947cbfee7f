"""Matchers that are judged by their links."""

import itertools
import pickle

import numpy as np
import pytest
from matching_support import all_matchings, linked_points
from support import matrix_game

from metricfit import Matcher, load, save
from metricfit.decisions._links import select_links
from metricfit.games.matching._network import Pairs

TRAIN, TEST = linked_points(150, 0, noise=0.6), linked_points(300, 1, noise=0.6)


def precision_and_recall(model, X, y):
    predicted, truth = np.concatenate(model.predict(X)), np.concatenate(y)
    right = np.sum((predicted == truth) & (truth >= 0))
    return right / max(np.sum(predicted >= 0), 1), right / np.sum(truth >= 0)


@pytest.mark.parametrize("seed", range(20))
def test_the_selected_links_gain_the_most_of_any_matching(seed):
    rng = np.random.default_rng(seed)
    table, allowed, threshold = rng.random((4, 3)), rng.random((4, 3)) < 0.7, 0.6 * rng.random()
    gains = np.column_stack([np.where(allowed, table - threshold, -np.inf), np.zeros(4)])
    matchings = [m for m in itertools.product(range(-1, 3), repeat=4) if all(m.count(c) < 2 for c in range(3))]
    expected = max(matchings, key=lambda m: gains[np.arange(4), m].sum())
    assert tuple(select_links(Pairs(*np.nonzero(allowed), 4, 3), table[allowed], threshold)) == expected


def test_f_beta_trades_precision_for_recall_and_beats_training_on_accuracy():
    strict, lenient = Matcher(metric="f0.3").fit(*TRAIN), Matcher(metric="f2").fit(*TRAIN)
    (precision, recall), other = precision_and_recall(strict, *TEST), precision_and_recall(lenient, *TEST)
    assert precision > other[0] + 0.05
    assert recall < other[1] - 0.05
    assert strict.score(*TEST) == pytest.approx(1.09 * precision * recall / (0.09 * precision + recall))
    precision, recall = precision_and_recall(Matcher().fit(*TRAIN), *TEST)
    assert strict.score(*TEST) > 1.09 * precision * recall / (0.09 * precision + recall) + 0.02


def test_a_constraint_at_a_confidence_holds_on_new_examples_though_the_model_overfits():
    def with_noise(data, seed):
        rng = np.random.default_rng(seed)
        return [np.dstack([x, rng.normal(size=(*x.shape[:2], 25))]) for x in data[0]], data[1]

    test, held = with_noise(linked_points(200, 99, noise=0.6), 99), []
    for seed in range(8):
        model = Matcher("precision given recall >= 0.3", confidence=0.9, tol=0.01)
        model.fit(*with_noise(linked_points(40, seed, noise=0.6), seed))
        held.append(precision_and_recall(model, *test)[1])
    assert np.sum(np.array(held) >= 0.3) >= 7
    assert np.mean(held) < 0.5


def test_one_large_example_is_cross_fitted_by_rows():
    train, test = (linked_points(1, seed, noise=0.05, sizes=(90, 91)) for seed in (0, 1))
    model = Matcher("f1").fit(*train)
    assert model.held_out_score_ == pytest.approx(model.score(*test), abs=0.2)
    assert model.score(*test) > 0.65


def test_a_development_set_sets_the_threshold_and_its_forbidden_links_are_misses():
    X_dev = [(x, x[:, :, 0] < 0.8) for x in TEST[0][:100]]
    model = Matcher("f1").fit(*TRAIN, X_dev=X_dev, y_dev=TEST[1][:100])
    precision, recall = precision_and_recall(model, X_dev, TEST[1][:100])
    assert model.held_out_score_ == pytest.approx(2 * precision * recall / (precision + recall))
    for table, columns in zip(model.predict_marginals(X_dev), model.predict(X_dev), strict=True):
        assert (table[columns >= 0, columns[columns >= 0]] > model.threshold_).all()


def test_the_threshold_survives_a_model_file_and_a_pickle(tmp_path):
    model = Matcher("recall given precision >= 0.7", confidence=0.8).fit(*TRAIN)
    save(model, tmp_path / "a.model")
    for twin in (load(tmp_path / "a.model"), pickle.loads(pickle.dumps(model))):
        assert twin.score(*TRAIN) == model.score(*TRAIN)
        assert (twin.get_params(), twin.constraints_) == (model.get_params(), model.constraints_)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Matcher("absolute"), {}, "Matchings cannot be trained"),
        (Matcher("span_f1"), {}, "Matchings cannot be trained"),
        (Matcher("f1", allow_unmatched=False), {}, "allow_unmatched is False"),
        (Matcher(confidence=0.9), {}, "has no constraint"),
        (Matcher("f1 given recall >= 0.5", confidence=90), {}, "confidence is 90"),
        (Matcher(), {"X_dev": TEST[0], "y_dev": TEST[1]}, "pass metric='f1'"),
        (Matcher("f1"), {"X_dev": TEST[0]}, "go together"),
        (Matcher("f1"), {}, "add examples, or pass X_dev"),
    ],
)
def test_what_cannot_be_done_is_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.fit([np.eye(2)[None]], [[0]], **options)


@pytest.mark.parametrize("beta", [0.5, 2])
def test_the_fit_minimises_the_enumerated_game_at_the_prices_of_the_metric(beta):
    """Where precision and recall are 0.8, F-beta keeps a link whose probability is above 0.8 / (1 + beta^2)."""
    X, y = linked_points(6, keep=0.7, noise=0.7, sizes=(3, 4))
    X, y = zip(*((x, answer) for x, answer in zip(X, y, strict=True) if x.size), strict=True)
    model = Matcher(f"f{beta}", smoothing=0, tol=1e-6).fit(X, y, X_dev=X, y_dev=y)
    alarm = 1.5 * 0.8 / (1 + beta**2)
    miss, losses = 1.5 - alarm, []
    unmatched = model.unmatched_score_ + (miss - alarm) / 2
    for x, answer in zip(X, y, strict=True):
        matchings = all_matchings(np.ones(x.shape[:2], bool), partial=True)
        table = np.column_stack([x @ model.coef_, np.full(len(x), unmatched)])
        totals = table[np.arange(len(x)), matchings].sum(axis=1) - table[np.arange(len(x)), answer].sum()
        truth, predicted = matchings[:, None], matchings[None]
        costs = ((truth != predicted) * (miss * (truth >= 0) + alarm * (predicted >= 0))).sum(axis=2)
        losses.append(matrix_game(totals[:, None] + costs))
    assert model.objective_ == pytest.approx((model.coef_ @ model.coef_ + unmatched**2) / 2 + sum(losses), rel=1e-4)
    assert model.dual_gap_ <= 1e-6
