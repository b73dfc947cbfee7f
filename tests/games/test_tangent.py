"""The tangent game, against the cost game's solver, finite differences and enumeration."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import logit

from metricfit import MetricClassifier, solve
from metricfit.games.tangent import _kernels
from metricfit.games.tangent._game import TangentGame, TangentState
from metricfit.games.tangent._losses import two_class_loss
from metricfit.games.tangent._rounds import ClassRound, LabelRound
from metricfit.games.tangent._tape import Tape
from metricfit.games.tangent._two_classes import TwoClasses
from metricfit.metrics import ConfusionMetric, CostMatrix, get
from metricfit.metrics._class_metric import prices
from metricfit.metrics._counts import Counts
from metricfit.torch import MetricLoss

FORMULAS = [
    "mcc",
    "kappa",
    "gmean",
    "balanced_accuracy",
    "miou",
    "weighted_f2",
    "micro_tversky(0.3, 0.7)",
    "2^macro_mcc",
]


@pytest.mark.parametrize("t", [0.0, 0.23, 0.5, 0.9])
@pytest.mark.parametrize("m", [0.05, 0.4, 0.8])
def test_the_two_class_loss_is_the_cost_game_shifted(t, m):
    scores, y = np.linspace(-2, 2, 40), np.arange(40) % 2
    shifted = scores + (1 - t) * (m - 0.5) + t * logit(m)
    costs = CostMatrix((1 - t) * np.array([[0, m], [1 - m, 0]]))
    game = solve(costs, np.column_stack([np.zeros(40), shifted]), smoothing=t)
    losses, gradient = two_class_loss(scores, y.astype(float), np.array(m), t)
    assert_allclose(losses, game.value - shifted * y, atol=1e-9)
    assert_allclose(gradient, game.adversary[:, 1] - y, atol=1e-9)


@pytest.mark.parametrize("formula", FORMULAS)
def test_slopes_equal_finite_differences(formula):
    metric, rng = get(formula).for_classes(3), np.random.default_rng(0)
    cells, direction = rng.uniform(1, 9, size=(2, 4, 3))
    up, down = (metric.value(Counts(*(cells + h * direction)[:, :, None])) for h in (1e-6, -1e-6))
    assert np.vdot(metric.linearised(cells)[0].slopes, direction) == pytest.approx(
        (up - down) / 2e-6, rel=1e-5, abs=1e-8
    )
    taped = _kernels.prices(*Tape.of(metric.formula.of_classes, metric.sign), cells)
    assert_allclose(taped, prices(metric.linearised(cells)[0].slopes), atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "labels"),
    [
        *((name, None) for name in ("f2", "mcc", "iou", "gpr", "gmean", "tversky(0.3, 0.7)", "f1 + tp - 2*fp")),
        ("f1", [0, 2]),
    ],
)
def test_the_closed_form_gives_the_prices_and_the_weights_of_the_slopes(formula, labels):
    metric, cells = get(f"macro({formula})", labels=labels), np.random.default_rng(0).dirichlet(np.ones(4), 3).T
    game, expected = TangentGame(metric, 0.5), np.array(prices(metric.linearised(cells)[0].slopes))
    assert game._closed_form is not None
    n_classes = len(labels or "abc")
    assert_allclose(game.tangent(1e6 * cells)[:2] / n_classes, expected, atol=1e-12)
    typical = sum(metric.typical_prices(cells[0] + cells[2], cells[1] + cells[3]))
    assert_allclose(game.beside_typical(cells)[1] / n_classes, typical)


@pytest.mark.parametrize(
    "formula", ["f2", "mcc", "miou", "macro_f1 + kappa", "fpr + 2*fnr", "2^f1 - (pp/all - 0.3)^2 + -fn/all"]
)
def test_the_prices_of_two_classes_equal_finite_differences(formula):
    metric, cells = ConfusionMetric(formula, "fpr" not in formula), np.array([3.0, 5.0, 2.0, 40.0])
    moves = 1e-6 * np.array([[1, 0, -1, 0], [0, -1, 0, 1]])
    expected = [(metric.gain(Counts(*cells + move)) - metric.gain(Counts(*cells - move)))[0] / 2e-6 for move in moves]
    two_classes = TwoClasses(metric)
    assert_allclose(np.ravel(prices(two_classes.linearised(cells[:, None])[0].slopes)), expected, rtol=1e-6)
    assert_allclose(TangentGame(two_classes, 0.5).tangent(cells[:, None])[:2, 0] / 50, expected, rtol=1e-6)


@pytest.mark.parametrize("formula", [*FORMULAS, "micro_f1 given macro_precision >= 0.9"])
def test_the_step_runs_in_single_precision_on_any_device(formula):
    game, rng = TangentGame(get(formula).for_classes(3), 0.25), np.random.default_rng(0)
    counts, logs = 1e7 * rng.uniform(1, 9, size=(4, 3)), np.zeros(len(game.metric.constraints))
    arrays = counts, logs, rng.normal(size=(20, 3)), np.eye(3)[np.arange(20) % 3]

    def step(counts, logs, scores, truth):
        state = TangentState(counts, logs)
        labels, classes = LabelRound(game, state), ClassRound(game, state)
        after = game.observe(state, classes.calls(scores), truth, None, lambda sums: sums)
        return [*labels.play(scores, truth), *classes.play(scores, truth), classes.weights, *after]

    for found, expected in zip(
        step(*(torch.tensor(a, dtype=torch.float32) for a in arrays)), step(*arrays), strict=True
    ):
        assert found.dtype == torch.float32
        assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    # The meta device holds no values, so any copy to the host would raise.
    assert all(part.is_meta for part in step(*(torch.tensor(a, dtype=torch.float32, device="meta") for a in arrays)))


def known_distribution(table):
    """Return weighted rows whose features name a point, and whose classes have the counts in that point's row."""
    points, classes = np.indices(table.shape).reshape(2, -1)
    return np.eye(len(table))[points], classes, table.ravel().astype(float)


def by_fit(metric, X, y, weights):
    return MetricClassifier(metric, C=10, cv="auto").fit(X, y, weights).predict(X)


def by_torch(metric, X, y, weights):
    n_outputs = y.shape[1] if y.ndim == 2 else y.max() + 1
    coef, loss = torch.zeros(X.shape[1], n_outputs, dtype=torch.float64, requires_grad=True), MetricLoss(metric)
    optimiser = torch.optim.SGD([coef], lr=6.0)
    X, y, weights, checkpoints = torch.tensor(X), torch.tensor(y), torch.tensor(weights), []
    for step in range(150):
        optimiser.zero_grad()
        loss(X @ coef, y, weights).backward()
        optimiser.step()
        if step >= 120 and step % 5 == 0:  # where a mixture of two rules is best, the decision goes back and forth
            checkpoints.append((loss.score(X @ coef, y, weights), loss.predict(X @ coef).numpy()))
    return max(checkpoints, key=lambda checkpoint: checkpoint[0])[1]


TWO = np.array([[900, 30], [500, 110], [300, 190], [100, 140], [20, 60]])
THREE = np.array([[900, 40, 10], [500, 440, 20], [300, 60, 230], [80, 300, 20], [400, 30, 110]])


@pytest.mark.parametrize(
    ("metric", "table", "train"),
    [
        *((metric, TWO, by_fit) for metric in ("jaccard", "gmean")),
        *((metric, THREE, train) for metric in ("miou", "mcc", "gmean") for train in (by_fit, by_torch)),
    ],
)
def test_training_reaches_the_best_value_on_a_known_distribution(metric, table, train):
    X, y, weights = known_distribution(table)
    metric, points = get(metric), X.argmax(axis=1)
    rules = itertools.product(range(table.shape[1]), repeat=len(table))
    best = max(metric(y, np.array(rule)[points], weights) for rule in rules)
    assert metric(y, table.argmax(axis=1)[points], weights) < best - 1e-3
    assert metric(y, train(metric, X, y, weights), weights) == pytest.approx(best)


@pytest.mark.parametrize("train", [by_fit, by_torch])
def test_training_reaches_the_best_micro_f1(train):
    """Each point has 100 rows, and each label is on in the given number of them."""
    on = np.array([[5, 42], [40, 10], [80, 15], [12, 70]])
    X, y = np.eye(4).repeat(100, axis=0), (np.arange(100)[:, None] < on[:, None]).reshape(-1, 2).astype(int)
    metric = get("micro_f1")
    best = max(metric(y, (on >= cut).repeat(100, axis=0)) for cut in on.ravel())
    assert metric(y, (on > 50).repeat(100, axis=0)) < best - 1e-3
    assert metric(y, train(metric, X, y, np.ones(400))) == pytest.approx(best)
