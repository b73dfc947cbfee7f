import copy

import numpy as np
import pytest
import torch
from matching_support import enumerated_value, linked_points
from numpy.testing import assert_allclose

from metricfit import Matcher, solve_matching
from metricfit.torch import MatchingLoss
from metricfit.torch._bridge import operator

TARGET = torch.tensor([[1, -1, 0], [-1, 3, -100]])


def random_scores(*shape):
    return torch.from_numpy(np.random.default_rng(0).normal(size=shape)).requires_grad_()


def padded(X, y):
    features, mask = torch.zeros(len(X), 6, 6, 3, dtype=torch.float64), torch.zeros(len(X), 6, 6, dtype=torch.bool)
    target = torch.full((len(X), 6), -1)
    for k, (x, answer) in enumerate(zip(X, y, strict=True)):
        n, m, _ = x.shape
        features[k, :n, :m], mask[k, :n, :m], target[k, :n] = torch.from_numpy(x), True, torch.from_numpy(answer)
    return features, mask, target


@pytest.mark.parametrize("smoothing", [0.0, 0.5])
def test_the_loss_is_the_scaled_game_less_the_true_score(smoothing):
    scores, target = random_scores(4, 4), torch.tensor([2, 0, 3, 1])
    loss = MatchingLoss(smoothing=smoothing, reduction="sum", tol=1e-9)(scores, target)
    loss.backward()
    values, truth = scores.detach().numpy(), np.eye(4)[target]
    found = solve_matching((1 + smoothing) * values, smoothing=smoothing, tol=1e-9)
    assert loss.item() == pytest.approx(found.value / (1 + smoothing) - np.vdot(values, truth))
    assert_allclose(scores.grad, found.adversary - truth, atol=1e-5)


def test_masks_ignored_rows_and_reductions():
    scores, mask = random_scores(2, 3, 4), torch.ones(2, 3, 4, dtype=torch.bool)
    mask[0, :, 3] = mask[1, 0, 1] = False
    values, allowed = scores.detach().numpy(), mask.numpy()
    expected = [
        enumerated_value(values[0], allowed[0], 0.2) - values[0, 0, 1] - 0.2 - values[0, 2, 0],
        enumerated_value(values[1, :2], allowed[1, :2], 0.2) - 0.2 - values[1, 1, 3],
    ]
    for reduction, wanted in {"none": expected, "sum": sum(expected), "mean": sum(expected) / 5}.items():
        loss = MatchingLoss(smoothing=0, reduction=reduction)
        assert_allclose(loss(scores.masked_fill(~mask, np.nan), TARGET, mask, 0.2).detach(), wanted, atol=1e-5)
    loss(scores.masked_fill(~mask, -np.inf), TARGET, unmatched=0.2).backward()
    assert not scores.grad[~mask].any()
    assert not scores.grad[1, 2].any()


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_gradients_equal_finite_differences(reduction):
    loss = MatchingLoss(reduction=reduction, tol=1e-9)
    inputs = random_scores(2, 3, 4), random_scores(2, 3)
    assert torch.autograd.gradcheck(lambda scores, unmatched: loss(scores, TARGET, None, unmatched), inputs)


@pytest.mark.parametrize("keep", [0.8, 1])
def test_a_padded_batch_has_the_objective_and_the_answers_of_the_matcher(keep):
    X, y = linked_points(keep=keep)
    model, (features, mask, target) = Matcher(tol=1e-9).fit(X, y), padded(X, y)
    weights = torch.tensor([*model.coef_, model.unmatched_score_ if keep < 1 else 0], requires_grad=True)
    loss, arguments = MatchingLoss(reduction="sum"), (mask, weights[3] if keep < 1 else None)
    objective = 0.5 * weights @ weights + loss(features @ weights[:3], target, *arguments)
    objective.backward()
    assert objective.item() == pytest.approx(model.objective_, rel=1e-5)
    assert_allclose(weights.grad, 0, atol=5e-3)
    assert torch.equal(loss.predict(features @ weights[:3], *arguments), padded(X, model.predict(X))[2])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_results_keep_the_type_of_the_scores(dtype):
    scores = random_scores(2, 3, 4).detach().to(dtype).requires_grad_()
    loss = copy.deepcopy(MatchingLoss())(scores, TARGET, unmatched=0.0)
    loss.backward()
    assert loss.dtype == scores.grad.dtype == dtype
    assert loss.item() == pytest.approx(MatchingLoss()(scores.double(), TARGET, unmatched=0.0).item(), rel=0.01)


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 3), (2, 3, 0)])
def test_an_empty_batch_has_no_loss(shape):
    scores, target = random_scores(*shape), torch.full(shape[:2], -1)
    assert MatchingLoss()(scores, target).item() == pytest.approx(0, abs=1e-9)
    assert torch.equal(MatchingLoss().predict(scores), target)


def test_compiled_and_transformed_calls_agree_with_eager_ones():
    loss, scores = MatchingLoss(), random_scores(2, 3, 4)

    def call(scores):
        return loss(scores, TARGET, scores > -1.2, 0.1)

    (expected,) = torch.autograd.grad(call(scores), scores)
    assert_allclose(torch.func.grad(call)(scores).detach(), expected)
    assert_allclose(
        torch.autograd.grad(torch.compile(call, backend="eager", fullgraph=True)(scores), scores)[0], expected
    )
    flat = random_scores(2, 15), TARGET, None, None, [], False, None, loss._losses["partial"].spec
    assert set(torch.library.opcheck(operator, flat, test_utils=("test_schema", "test_faketensor")).values()) == {
        "SUCCESS"
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": torch.tensor([[0, 1], [2, 2]])}, "example 1, target matches row 1 to column 2, which is then"),
        ({"target": torch.tensor([[0, 1], [3, 2]])}, "example 1, target matches row 0 to column 3, out of range"),
        ({"target": torch.tensor([[0, 1], [0, -1]])}, "example 1, target has fewer pairs"),
        ({"target": torch.tensor([0, 1])}, r"target has shape \(2,\)"),
        ({"target": torch.zeros(2, 2)}, "target is torch.float32"),
        ({"mask": torch.tensor([[[True, False, True]]])}, "example 0.* column 1, a forbidden pair"),
        ({"mask": torch.ones(2, 2, dtype=torch.bool)}, "pass a mask of pairs"),
        ({"mask": torch.ones(2, 2, 3)}, "pass a boolean tensor"),
        ({"scores": torch.zeros(3)}, r"scores has shape \(3,\)"),
        ({"unmatched": -np.inf}, r"example 0, unmatched\[0\] is -inf"),
        ({"unmatched": torch.zeros(3)}, r"unmatched has shape \(3,\)"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MatchingLoss()(**{"scores": torch.zeros(2, 2, 3), "target": torch.tensor([[0, 1], [1, 2]])} | change)
