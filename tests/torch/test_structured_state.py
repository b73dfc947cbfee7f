"""The losses of chains, graphs and matchings, among the tools that PyTorch trains and saves with."""

import pytest
import torch
from torch.distributed import checkpoint

from metricfit.torch import ChainLoss, GraphLoss, MatchingLoss

TAGS = torch.tensor([[0, 1, 2], [1, 2, 0]])
CASES = {
    "chain": lambda: (ChainLoss(3, "span_f1", batch_first=True, labels=["O", "B-X", "I-X"]), [TAGS]),
    "graph": lambda: (GraphLoss(3, "macro_f1"), [torch.tensor([[0, 1], [1, 2]]), TAGS]),
    "matching": lambda: (MatchingLoss("f1"), [TAGS]),
}
every_case = pytest.mark.parametrize("make", CASES.values(), ids=CASES)


def scores():
    return torch.randn(2, 3, 3, generator=torch.Generator().manual_seed(0))


@every_case
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_loss_scale_skips_the_step_that_overflowed(make, bad):
    (loss, rest), weights = make(), scores().requires_grad_()
    optimiser, scaler = torch.optim.SGD([weights], 0.1), torch.amp.GradScaler("cpu", 4.0)
    faulty = torch.zeros(2, 3, 3)
    faulty[1, 0, 0] = bad
    for added, skips in (faulty, True), (0, False):
        optimiser.zero_grad()
        scaler.scale(loss(weights + added, *rest)).backward()
        scaler.step(optimiser)
        scaler.update()
        assert torch.equal(weights, scores()) == skips
    with pytest.raises(ValueError, match=r"xample 1.* (NaN|inf)"):
        (getattr(loss, "decode", None) or loss.predict)(faulty, *rest[:-1])


@every_case
@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_carries_the_calibration_into_a_fresh_loss(make, tmp_path):
    (loss, rest), fresh = make(), make()[0]
    state = fresh.state_dict()
    fresh.load_state_dict(state)
    assert fresh.threshold_ == loss.threshold_
    checkpoint.save(loss.calibrate(scores(), *rest).state_dict(), checkpoint_id=tmp_path)
    checkpoint.load(state, checkpoint_id=tmp_path)
    fresh.load_state_dict(state)
    assert torch.equal(fresh.state_dict()["calibration"], loss.state_dict()["calibration"])


@every_case
def test_a_second_derivative_is_refused(make):
    (loss, rest), weights = make(), scores().requires_grad_()
    (gradient,) = torch.autograd.grad(loss(weights**3, *rest), weights, create_graph=True)
    assert torch.equal(gradient, torch.autograd.grad(loss(weights**3, *rest), weights)[0])
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        gradient.sum().backward()
