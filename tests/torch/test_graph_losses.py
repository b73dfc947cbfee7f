import copy

import numpy as np
import pytest
import torch
from labellings import chain, grid, labellings, listed_value, score_of, sticky_sequences
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from torch.nn.utils.rnn import pad_sequence

from metricfit.metrics import Abstain, Ordinal
from metricfit.torch import ChainLoss, GraphLoss

MASK = torch.tensor([[1, 1, 1, 1], [1, 0, 0, 0], [0, 1, 0, 1]], dtype=torch.bool)
EDGES = torch.tensor([[[0, 1], [2, 1], [2, 0], [3, 2]], [[-1, -1]] * 4, [[3, 1], [0, 1], [-1, -1], [-1, -1]]])
SQUARES = (np.arange(3.0)[:, None] - np.arange(3)) ** 2 / 2


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return torch.randn(3, 4, 3, dtype=torch.float64), torch.randint(3, (3, 4)).masked_fill(~MASK, -100)


def scrambled(loss):
    for parameter in loss.double().parameters():
        torch.nn.init.normal_(parameter)
    return loss


def chain_problem(loss, emissions, number):
    scores = emissions[number, MASK[number]].numpy()
    scores[0] += loss.start_transitions.detach().numpy()
    scores[-1] += loss.end_transitions.detach().numpy()
    return scores, chain(len(scores)), loss.transitions.detach().numpy()


@pytest.mark.parametrize("smoothing", [0, 1])
def test_the_chain_loss_equals_full_enumeration(batch, smoothing):
    (emissions, tags), t = batch, smoothing / (1 + smoothing)
    loss = scrambled(ChainLoss(3, "squared", batch_first=True, smoothing=smoothing, tol=1e-5))
    weights, steps = torch.rand(3, 4), torch.randn(3, 3, 3, 3, dtype=torch.float64)
    found = loss(emissions, tags, MASK, "none", weights=weights, edge_scores=steps)
    for number, into in enumerate([[0, 1, 2], [], [2]]):
        scores, edges, table = chain_problem(loss, emissions, number)
        data, own = (scores, edges, table + steps[number, into].numpy()), weights[number, MASK[number]].double().numpy()
        expected = listed_value(SQUARES, *data, (1 - t) * own, t) - score_of(tags[number, MASK[number]].numpy(), *data)
        assert found[number].item() == pytest.approx(expected, abs=5e-5)
    assert loss.gap_ <= 1e-5


def test_infinite_smoothing_is_the_negative_log_likelihood(batch):
    (emissions, tags), loss = batch, scrambled(ChainLoss(3, smoothing=np.inf))
    found = loss(emissions.transpose(0, 1), tags.T, MASK.T.to(torch.uint8), "none")
    for number, value in enumerate(found.tolist()):
        data, labels = chain_problem(loss, emissions, number), tags[number, MASK[number]].numpy()
        assert value == pytest.approx(logsumexp(score_of(labellings(len(labels), 3), *data)) - score_of(labels, *data))


@pytest.mark.parametrize("reduction", ["sum", "mean", "token_mean", "none"])
def test_it_takes_the_place_of_pytorch_crf(batch, reduction):
    peer, loss = scrambled(pytest.importorskip("torchcrf").CRF(3)), ChainLoss(3, smoothing=np.inf).double()
    loss.load_state_dict(peer.state_dict())
    arguments = batch[0].transpose(0, 1), batch[1].T.clamp(min=0), MASK.T.sort(dim=0, descending=True)[0], reduction
    ours, theirs = loss(*arguments), -peer(*arguments)
    (ours.square().sum() + theirs.square().sum()).backward()
    torch.testing.assert_close(ours, theirs)
    for name, parameter in peer.named_parameters():
        torch.testing.assert_close(loss.get_parameter(name).grad, parameter.grad)


def test_the_graph_loss_skips_padding_and_equals_full_enumeration(batch):
    (emissions, tags), loss = batch, scrambled(GraphLoss(3, "squared", tol=1e-8))
    found = loss(emissions, EDGES, tags, MASK, "none")
    for number, edges in enumerate([EDGES[0].numpy(), [], [[1, 0]]]):
        data = emissions[number, MASK[number]].numpy(), edges, loss.transitions.detach().numpy()
        expected = listed_value(SQUARES / 2, *data, None, 0.5) - score_of(tags[number, MASK[number]].numpy(), *data)
        assert found[number].item() == pytest.approx(expected, abs=1e-6)
    assert loss.exact_


@pytest.mark.parametrize("per_edge", [False, True])
@pytest.mark.parametrize("kind", ["chain", "exact", "relaxed"])
def test_gradients_match_finite_differences(batch, kind, per_edge):
    emissions, tags = batch
    loss = ChainLoss(3, batch_first=True, tol=1e-13) if kind == "chain" else GraphLoss(3, inference=kind, tol=1e-13)
    edges, names = () if kind == "chain" else (EDGES,), dict(scrambled(loss).named_parameters())

    def call(emissions, steps, *parameters):
        arguments, options = (emissions, *edges, tags, MASK, "none"), {"edge_scores": steps if per_edge else None}
        return torch.func.functional_call(loss, dict(zip(names, parameters, strict=True)), arguments, options)

    steps = torch.randn(3, 3 if kind == "chain" else 4, 3, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(call, (emissions.requires_grad_(), steps, *names.values()), fast_mode=True)


def test_a_network_trains_and_decodes():
    torch.manual_seed(0)
    X, y = sticky_sequences(60, noise=0.6)
    features, tags = (pad_sequence([torch.tensor(part) for part in parts], padding_value=-1) for parts in (X, y))
    net, loss = torch.nn.Linear(3, 3), ChainLoss(3)
    optimiser = torch.optim.Adam([*net.parameters(), *loss.parameters()], lr=0.1)
    for _ in range(40):
        optimiser.zero_grad()
        loss(net(features.float()), tags, tags >= 0, "token_mean").backward()
        optimiser.step()
    decoded = copy.deepcopy(loss).decode(net(features.float()), tags >= 0)
    assert (
        np.mean(np.concatenate(decoded) == np.concatenate(y))
        > np.mean(np.vstack(X).argmax(1) == np.concatenate(y)) + 0.05
    )
    assert_allclose(loss.marginals(net(features.float()), tags >= 0).sum(dim=2), tags >= 0, atol=1e-6)


def test_decode_keeps_to_the_scheme_and_numbers_extra_actions_last():
    emissions = 9 * torch.tensor([[[1, 0, 0], [0, 0.5, 1], [0, 0, 1]]])
    assert ChainLoss(3, batch_first=True).decode(emissions) == [[0, 2, 2]]
    assert ChainLoss(3, batch_first=True, labels=["O", "B-X", "I-X"], forbidden="bio").decode(emissions) == [[0, 1, 2]]
    assert ChainLoss(3, Abstain(0.1), batch_first=True).decode(emissions * torch.tensor([[1], [0], [1]])) == [[0, 3, 2]]
    levels = Ordinal(["low", "mid", "high"], power=2)
    assert GraphLoss(2, levels, labels=["high", "low"]).decode(torch.tensor([[[9.0, 0], [0, 0]]]), EDGES[1]) == [[0, 2]]


def test_a_grid_is_relaxed_and_says_so():
    loss, emissions = GraphLoss(2), 4 * torch.eye(2).repeat(2, 18, 1)
    assert loss.decode(emissions, torch.tensor(grid(6, 6))) == [[0, 1] * 18] * 2
    assert not loss.exact_


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_low_precision_and_masked_rubbish_do_no_harm(batch, dtype):
    emissions, loss = batch[0].to(dtype), ChainLoss(3, batch_first=True)
    expected = loss(emissions.double(), batch[1], MASK).item()
    found = loss(emissions.masked_fill_(~MASK[..., None], torch.nan).requires_grad_(), batch[1], MASK)
    found.backward()
    assert found.item() == pytest.approx(expected, abs=1e-3)
    assert emissions.grad.dtype == dtype
    assert (emissions.grad.abs().sum(dim=2) > 0).equal(MASK)


def test_banning_scores_agree_with_merely_low_ones(batch):
    loss, values = scrambled(ChainLoss(3, batch_first=True, tol=1e-9)), []
    for low in (-50, -1e4):
        loss.transitions.data[0, 1] = low
        values.append(loss(batch[0], torch.zeros(3, 4, dtype=torch.long)).item())
    assert values[0] == pytest.approx(values[1])


def test_stopping_early_warns(batch):
    loss = scrambled(ChainLoss(3, "squared", batch_first=True, tol=1e-12, max_iter=1))
    with pytest.warns(ConvergenceWarning, match="gap_"):
        loss(0.1 * batch[0], batch[1], MASK)
    assert loss.gap_ > 1e-12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda loss, x, y: loss(x[..., :2], y), "num_tags=3"),
        (lambda loss, x, y: loss(x, y.T), r"tags has shape \(4, 3\)"),
        (lambda loss, x, y: loss(x, y.clamp(min=-1)), "Example 1 has the tag -1,"),
        (lambda loss, x, y: loss(x, y, MASK & MASK[1]), "Example 2 is empty"),
        (lambda loss, x, y: loss.decode(x / MASK[..., None]), "Example 1 has a score that is NaN or infinite"),
        (lambda loss, x, y: loss(x, y, MASK, weights=-torch.ones(3, 4)), "Example 0 has a weight"),
        (lambda loss, x, y: loss(x, y, MASK, "avg"), "reduction is 'avg'"),
        (lambda loss, x, y: loss(x, y.float(), MASK), r"tags.long\(\)"),
        (lambda loss, x, y: GraphLoss(3)(x, EDGES.clamp(min=0), y, MASK), "Example 1.*self-loop"),
        (lambda loss, x, y: GraphLoss(3)(x, EDGES[0] + 1, y, MASK), "Example 0.*out of range"),
        (lambda loss, x, y: GraphLoss(3)(x, EDGES[0].T, y, MASK), r"edges has shape \(2, 4\)"),
        (lambda loss, x, y: ChainLoss(3, "roc_auc"), "a cost for each node"),
        (lambda loss, x, y: ChainLoss(3, True), "batch_first=True by name"),
        (lambda loss, x, y: ChainLoss(3, forbidden="bio"), "labels="),
        (lambda loss, x, y: ChainLoss(3, labels=["a", "b"]), "labels has 2 classes"),
    ],
)
def test_bad_input_is_refused(batch, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(ChainLoss(3, batch_first=True), *batch)
