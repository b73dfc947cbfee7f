import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.metrics import f1_score, precision_score, recall_score
from support import PAPER_MIXTURE, binary_data, enumerated_value, matrix_game, random_costs
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from metricfit.metrics import Abstain, CostMatrix, Taxonomy
from metricfit.torch import MetricLoss, _bridge

COSTS = ["accuracy", "absolute", "squared", Abstain(0.3), Taxonomy({0: "a", 1: "a", 2: "b", 3: "b"})]
COSTS.append(CostMatrix(random_costs(4, 1)))
BINARY = ["f1", "f2", "mcc", "accuracy", "jaccard", "precision given recall >= 0.8", PAPER_MIXTURE]
PURE = {"center": False, "queue": 0}
FIXED = {"game": "fixed_count"}
ONE_OF_EACH = [("f1", FIXED, ()), ("f1", {"game": "free_count"}, ()), ("absolute", {}, (4,))]


def batch(*classes, n=12, dtype=torch.float64, seed=0):
    generator = torch.Generator().manual_seed(seed)
    scores = torch.randn(n, *classes, generator=generator, dtype=torch.float64).to(dtype).requires_grad_()
    return scores, torch.arange(n) % classes[0] if classes else (torch.arange(n) % 3 == 0).long()


def value_and_gradient(loss, scores, *rest):
    value = loss(scores, *rest)
    return value.detach(), torch.autograd.grad(value.sum(), scores)[0]


def test_the_cost_loss_is_the_game_s_value_less_the_true_score():
    costs, (scores, y) = random_costs(4, 1), batch(4)
    unit = costs.sum() / 16
    expected = [matrix_game(f[:, None] + costs / unit) - f[j] for f, j in zip(scores.detach().numpy(), y, strict=True)]
    assert_allclose(MetricLoss(CostMatrix(costs), smoothing=0, reduction="none")(scores, y).detach(), expected)


@pytest.mark.parametrize(("game", "scale", "n_positive"), [("fixed_count", 1 / 2, 2), ("free_count", 4 / 6, None)])
def test_the_binary_loss_is_the_enumerated_game(game, scale, n_positive):
    scores, y = batch(n=6)
    z = scale * scores.detach().numpy()
    expected = (enumerated_value("f1", z, n_positive) + 1 - z @ y.numpy()) / (scale * 6)
    assert MetricLoss("f1", game=game, smoothing=0)(scores, y).item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("smoothing", [0, 0.3, np.inf])
@pytest.mark.parametrize("metric", [*COSTS, *BINARY[:3], *BINARY[4:]], ids=str)
def test_the_gradient_is_that_of_the_value(metric, smoothing):
    scores, y = batch(4) if metric in COSTS else batch()
    loss, weights = MetricLoss(metric, smoothing=smoothing, **PURE).eval(), torch.linspace(0.5, 2, 12)
    assert torch.autograd.gradcheck(lambda s: 3 * loss(s, y) + loss(s, y, weights), scores)


def test_infinite_smoothing_is_cross_entropy_in_every_layout():
    scores, y = batch(4, 3, 2)[0], torch.arange(72).reshape(12, 3, 2) % 5
    for reduction in ("mean", "sum", "none"):
        ours = MetricLoss("absolute", smoothing=np.inf, reduction=reduction, ignore_index=4)
        theirs = nn.CrossEntropyLoss(reduction=reduction, ignore_index=4)
        assert_close(value_and_gradient(ours, scores, y), value_and_gradient(theirs, scores, y))
    assert MetricLoss("accuracy").predict(scores).equal(scores.argmax(dim=1))


@pytest.mark.parametrize("smoothing", [0, 0.3])
@pytest.mark.parametrize("metric", COSTS, ids=str)
def test_a_masked_class_is_one_with_a_hopeless_score(metric, smoothing):
    (scores, y), loss = batch(4), MetricLoss(metric, smoothing=smoothing)
    mask = functional.one_hot((y + 1) % 4).bool()
    masked, hopeless = (scores.masked_fill(mask, low) for low in (-np.inf, -1e4))
    assert_close(value_and_gradient(loss, masked, y), value_and_gradient(loss, hopeless, y))
    assert not (loss.predict(masked) == (y + 1) % 4).any()


@pytest.mark.parametrize(("metric", "classes"), [("mcc", ()), ("squared", (4,))])
def test_weights_repeat_rows_and_ignored_rows_vanish(metric, classes):
    (scores, y), loss, counts = batch(*classes), MetricLoss(metric, queue=0), torch.arange(12) % 4
    repeated = value_and_gradient(lambda s: loss(s.repeat_interleave(counts, 0), y.repeat_interleave(counts)), scores)
    assert_close(value_and_gradient(loss, scores, y, counts), repeated, atol=1e-6, rtol=0)
    kept = value_and_gradient(lambda s: loss(s[2:], y[2:]), scores)
    assert_close(value_and_gradient(loss, scores, torch.where(torch.arange(12) < 2, -100, y)), kept)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("metric", "options", "classes"), [*ONE_OF_EACH, ("mcc", {"smoothing": 0, **FIXED}, ())])
def test_the_loss_is_finite_and_not_negative_for_any_finite_scores(metric, options, classes, dtype):
    scores, y = batch(*classes)
    for scale in (0, 1e-30, 1, 1e4, torch.finfo(dtype).max):
        wide = (scale * scores.detach().clamp(-1, 1)).to(dtype).requires_grad_()
        for labels in (y, 0 * y):
            value, gradient = value_and_gradient(MetricLoss(metric, **options), wide, labels)
            assert 0 <= value < np.inf
            assert value.dtype == gradient.dtype == dtype
            assert gradient.isfinite().all()


def test_costs_for_each_row_are_each_row_s_own_matrix_weighted_by_its_scale():
    (scores, y), tables = batch(4), np.array([(1 + seed) * random_costs(4, 1, seed) for seed in range(12)])
    losses = [MetricLoss(CostMatrix(table), smoothing=0) for table in tables]
    scales, costs = tables.sum(axis=(1, 2)) / tables.sum(), torch.tensor(tables)

    def one_by_one(s):
        return sum(scales[i] * loss(s[[i]], y[[i]]) for i, loss in enumerate(losses))

    loss = MetricLoss("accuracy", smoothing=0)
    assert_close(value_and_gradient(loss, scores, y, None, costs), value_and_gradient(one_by_one, scores))
    assert loss.predict(scores, costs).tolist() == [one.predict(scores[[i]]).item() for i, one in enumerate(losses)]
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert_close(compiled(scores.detach().T[None], y[None], costs=costs[None]), loss(scores, y, costs=costs))
    with pytest.raises(ValueError, match=r"shape \(12, 4, n_actions\)"):
        loss(scores, y, costs=costs[0])


def test_columns_booleans_and_autocast_change_nothing():
    (scores, y), loss = batch(dtype=torch.bfloat16), MetricLoss("f2", queue=0)
    expected = loss(scores.float(), y)
    assert loss(scores.float()[:, None], y.bool()) == loss(scores.float(), y.double()[:, None]) == expected
    with torch.autocast("cpu"):
        assert_close(loss(scores, y), expected)


@pytest.mark.parametrize(("metric", "options", "classes"), ONE_OF_EACH)
def test_compile_and_func_agree_with_eager_mode(metric, options, classes):
    torch.compiler.reset()
    eager, twin = MetricLoss(metric, **options), MetricLoss(metric, **options)
    compiled = torch.compile(twin, fullgraph=True, backend="aot_eager")
    for seed in range(2):  # the second step plays with the first in the queue
        scores, y = batch(*classes, n=9, seed=seed)
        assert_close(value_and_gradient(compiled, scores, y), value_and_gradient(eager, scores, y))
    expected = value_and_gradient(eager.eval(), scores, y)[1]
    assert_close(torch.func.grad(eager)(scores.detach(), y), expected)
    stacked = torch.stack([-scores, scores]).detach()
    assert_close(torch.func.vmap(torch.func.grad(eager), in_dims=(0, None))(stacked, y)[1], expected)


@pytest.mark.parametrize(("metric", "options", "classes"), ONE_OF_EACH)
def test_the_operator_passes_opcheck(metric, options, classes):
    loss, (scores, y) = MetricLoss(metric, **options), batch(*classes)
    own = loss._read(scores, y, None, None, None)[0]
    state = [loss.get_buffer(name) for name in own.state_names]
    report = torch.library.opcheck(_bridge.operator, (scores, y, None, None, state, True, None, own.spec))
    assert set(report.values()) == {"SUCCESS"}


def fit_line(loss, X, y, batch_size, n_epochs, rate=0.01):
    torch.manual_seed(0)
    X, y, net = torch.tensor(X).float(), torch.tensor(y), nn.Linear(X.shape[1], 1)
    optimiser = torch.optim.Adam(net.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.02, n_epochs * len(y) // batch_size)
    for _ in range(n_epochs):
        for rows in torch.randperm(len(y)).split(batch_size):
            optimiser.zero_grad()
            loss(net(X[rows]), y[rows]).backward()
            optimiser.step()
            schedule.step()
    return lambda X: loss.predict(net(torch.tensor(X).float())).numpy()


@pytest.mark.parametrize(
    ("options", "batch_size", "offset", "n_epochs"),
    [
        *(({"game": game}, *sizes) for game in ("tangent", "fixed_count") for sizes in ((128, -3, 12), (8, -7.6, 3))),
        ({"game": "free_count"}, 25, -1.5, 1),
    ],
    ids=str,
)
def test_training_decided_at_zero_nears_the_best_possible_f1(options, batch_size, offset, n_epochs):
    model = fit_line(MetricLoss("f1", **options), *binary_data(10_000, offset=offset), batch_size, n_epochs)
    X, y = binary_data(200_000, offset=offset, seed=1)
    hits = np.cumsum(y[np.argsort(X[:, 1] - 2 * X[:, 0])])
    best = (2 * hits / (np.arange(1, len(y) + 1) + y.sum())).max()
    # With some fifty positive rows in all, the tangent game's running F1, and so its threshold, is a rough estimate.
    assert f1_score(y, model(X)) > (0.75 if options["game"] == "tangent" and batch_size == 8 else 0.85) * best


def test_batches_that_mostly_hold_one_class_are_refused():
    X, y = binary_data(400, offset=-7.6)
    with pytest.raises(ValueError, match="one class only"):
        fit_line(MetricLoss("f1", queue=0), X, y, 8, 1)


def test_a_constraint_is_met_reported_and_kept_in_the_state_dict():
    (X, y), metric = binary_data(4000), "precision given recall >= 0.8"
    predicted = fit_line(loss := MetricLoss(metric), X, y, 200, 25, rate=0.02)(X)
    truth = 2 * X[:, 0] - X[:, 1]
    assert 0.79 < recall_score(y, predicted) < 0.85
    assert precision_score(y, predicted) > precision_score(y, truth > np.quantile(truth[y == 1], 0.2)) - 0.04
    assert loss.constraints_[0]["value"] == pytest.approx(recall_score(y, predicted), abs=0.03)
    fresh = MetricLoss(metric)
    assert not fresh.constraints_[0]["met"]
    fresh.load_state_dict(loss.state_dict())
    assert fresh.state_dict()["log2_multipliers"] == loss.state_dict()["log2_multipliers"] != 0
    for twin in (fresh, copy.deepcopy(loss), pickle.loads(pickle.dumps(loss))):
        assert twin.constraints_ == loss.constraints_
        assert twin.eval()(*batch()) == loss.eval()(*batch())


@pytest.mark.parametrize(
    ("metric", "scores", "target", "message"),
    [
        ("f1", [1.0, 2.0], [-1, 1], "holds -1.*0 and 1 only"),
        ("roc_auc", [1.0, 2.0], [2, 1], "holds 2.*0 and 1 only"),
        ("f1", [[1.0, 2.0, 3.0]], [0], r"takes \(n,\) or \(n, 1\)"),
        ("macro_f1", [[1.0, 2.0]], [0.5], "holds 0.5.*from 0 to 1"),
        ("accuracy", [[1.0, 2.0]], [[1.0, 1.0]], "do not sum to 1"),
        ("samples_f1", [[1.0, 2.0]], [0], "needs a matrix"),
        ("f1", [1.0, 2.0], [0], r"target has shape \(1,\)"),
        ("absolute", [1.0, 2.0], [0, 1], r"takes \(n, k\)"),
        ("absolute", [[1.0, 2.0]], [2], "from 0 to 1"),
    ],
)
def test_bad_input_is_refused(metric, scores, target, message):
    with pytest.raises(ValueError, match=message):
        MetricLoss(metric)(torch.tensor(scores), torch.tensor(target))


def test_accuracy_takes_a_whole_vocabulary():
    scores, target = torch.randn(3, 200_000, dtype=torch.float64), torch.tensor([5, 0, 199_999])
    scores[0, 7] = -torch.inf
    loss = MetricLoss("accuracy", smoothing=float("inf"))
    assert_close(loss(scores, target), torch.nn.functional.cross_entropy(scores, target))
    assert_close(loss.predict(scores), scores.argmax(dim=1))
