"""The pieces of the automatic model, each against an independent route."""

from collections import Counter
from itertools import chain, combinations_with_replacement

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.ensemble import ExtraTreesClassifier

from metricfit.learning._folds import stratified_folds
from metricfit.learning._training import check_target
from metricfit.learning.blends import _network
from metricfit.learning.blends._blend import fit_blend
from metricfit.learning.blends._forest import random_forest
from metricfit.learning.blends._members import enough_folds, suited_members
from metricfit.metrics import get
from metricfit.model._features import Features, TableReader, _calendar
from metricfit.model._pairs import CodePairs
from metricfit.model._views import Viewed, Views


def grown(X, y, n_classes, n_trees, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    return random_forest(X, y, weights, n_classes, n_trees, 0, lambda: None)


def probabilities(forest, X):
    return (np.exp(forest.scores(X)) - 0.5) / len(forest.trees.sizes)


def test_a_forest_votes_as_extra_trees_of_scikit_learn_do_but_for_chance():
    X = np.random.default_rng(0).normal(size=(400, 8)).astype(np.float32)
    y = np.digitize(X[:, 0] + X[:, 1] * X[:, 2], [-0.5, 0.5])
    weights = 1 + 3.0 * (y[:200] == 0)
    theirs = ExtraTreesClassifier(400, criterion="entropy", max_features=4, random_state=0).fit(
        X[:200], y[:200], weights
    )
    ours = grown(np.insert(X[:200], 8, 0, axis=1), y[:200], 3, 400, weights)  # a constant is never one of the four
    assert np.abs(probabilities(ours, np.insert(X[200:], 8, 0, axis=1)) - theirs.predict_proba(X[200:])).mean() < 0.025
    assert len(ours.trees.feature) == pytest.approx(
        sum(tree.get_n_leaves() - 1 for tree in theirs.estimators_), rel=0.02
    )


def test_rows_that_no_split_can_part_share_a_leaf_by_their_weights():
    X, y = np.array([[0.0], [0], [1], [1], [2]]), np.array([0, 1, 1, 3, 3])
    forest = grown(X, y, 4, 5, np.array([1.0, 3, 1, 1, 2]))
    assert_allclose(probabilities(forest, X[::2]), [[0.25, 0.75, 0, 0], [0, 0.5, 0, 0.5], [0, 0, 0, 1]], atol=1e-12)


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_a_network_takes_the_steps_of_torch(n_outputs):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    X, y, weights = (
        rng.normal(size=(40, 5)).astype(np.float32),
        rng.integers(max(2, n_outputs), size=40),
        rng.random(40),
    )
    layers = [_network._new_layer(*shape, rng) for shape in ((5, 8), (8, 6), (6, n_outputs))]
    theirs = [torch.tensor(layer[0], requires_grad=True) for layer in layers]
    optimiser = torch.optim.Adam(theirs, _network._RATE, weight_decay=_network._PENALTY / 10)
    for batch in range(4):
        optimiser.zero_grad()
        values = torch.tensor(X[batch::4])
        for layer in theirs:
            scores = values @ layer[:-1] + layer[-1]
            values = scores.relu()
        scores = torch.nn.functional.pad(scores, (int(n_outputs == 1), 0))
        losses = torch.nn.functional.cross_entropy(scores, torch.tensor(y[batch::4]), reduction="none")
        (losses * torch.tensor(weights[batch::4])).mean().backward()
        optimiser.step()
    _network._epoch(X, y, weights, np.arange(40), 4, 0, *layers)
    for ours, layer in zip(layers, theirs, strict=True):
        assert_allclose(ours[0], layer.detach(), atol=2e-4)


def test_pairs_flag_what_counting_finds():
    rng = np.random.default_rng(0)
    cells = rng.choice([0.0, -0.0, 1, 2, 3, 4, 5, np.nan, -np.nan], (60, 4)).astype(np.float32)
    cells[:, 1] = np.arange(60)
    pairs = CodePairs.fit(cells[:40], np.arange(4))
    assert sorted(pairs.columns) == [0, 2, 3]
    held = [
        {(a, b, row[a], row[b]) for a, b in combinations_with_replacement([0, 2, 3], 2)}
        for row in np.nan_to_num(cells, nan=9)
    ]
    known = {key for key, n_rows in Counter(chain(*held[:40])).items() if n_rows > 1}
    flags = pairs.flags(cells).toarray()
    assert_allclose(flags @ flags.T, [[len(one & other & known) for other in held] for one in held])


def test_contrasts_are_the_ratios_and_products_of_the_raw_numbers():
    rng = np.random.default_rng(0)
    homes, rooms_each, speed, power, air, rise = rng.uniform(1, [9, 1.5, 9, 2, 9, 2], (500, 6)).T
    X = np.column_stack([homes, 100 * homes * rooms_each, speed, power / speed, air - 5, air + rise, rng.random(500)])
    table = TableReader.fit(X)
    features = table.read(X)
    contrasts = Views.fit(features, table.n_levels(7)).with_combinations(features, table).contrasts
    assert sorted(contrasts.columns.T.tolist()) == [[0, 1], [2, 3], [4, 5]]
    ratios = contrasts.ratios(features.cells)[:, np.argsort(contrasts.columns[0])]
    assert np.diag(np.corrcoef(ratios.T, [-np.log(rooms_each), np.log(power), -rise]), 3).min() > 0.99


def test_whole_numbers_are_told_from_measurements_after_scaling():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(10**5, size=99), rng.integers(99, size=99) / 10, rng.normal(size=99) / 1e4])
    X[0] = np.nan
    table = TableReader.fit(X)
    assert table.holds_whole_numbers(table.read(X).cells).tolist() == [True, False, False]


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_a_blend_recovers_the_true_scores_from_members_on_any_scale(n_outputs):
    rng = np.random.default_rng(0)
    first, second, noise = rng.normal(size=(3, 20_000, n_outputs))
    truth = first + 0.5 * second
    chances = softmax(truth, axis=1) if n_outputs > 1 else expit(np.hstack([-truth, truth]))
    codes = (chances.cumsum(axis=1) < rng.random((20_000, 1))).sum(axis=1)
    slopes, weights, _ = fit_blend(np.array([100 * first + 7, second / 100, noise, -first]), codes, None)
    assert_allclose(slopes * weights * [100, 0.01, 1, 1], [1, 0.5, 0, 0], atol=0.06)


def test_the_calendar_is_that_of_numpy():
    moment = np.datetime64("2024-02-29T18:00")
    days = (moment - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    _, day_of_year, weekday, time_of_day = np.ravel(_calendar(np.array([days])))
    assert (weekday, time_of_day) == (moment.item().weekday(), 0.75)
    assert abs(day_of_year - 59) <= 1


@pytest.mark.parametrize(
    ("n_rows", "n_rare", "n_folds", "n_members"),
    [(20_000, 9000, 5, 6), (60_000, 9000, 2, 6), (300_000, 9000, 1, 1), (300_000, 500, 5, 1)],
)
def test_a_large_table_gets_fewer_folds_and_members(n_rows, n_rare, n_folds, n_members):
    codes = (np.arange(n_rows) < n_rare) * 1
    assert len(enough_folds(stratified_folds(codes, 5, 0), codes)) == n_folds
    features = Features(np.broadcast_to(np.float32(0), (n_rows, 50)), sparse.csr_array((n_rows, 0)))
    rows = Viewed(Views.fit(features.of_rows(slice(9)), np.zeros(50, np.intp)), features)
    members = suited_members(rows, check_target(get("f1"), None, codes, None, None))
    assert len(members) == n_members
