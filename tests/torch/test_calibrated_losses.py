"""The structured losses with metrics that need a threshold, and the way over from pytorch-crf."""

import itertools
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torchcrf import CRF

from metricfit.metrics import get
from metricfit.metrics._spans import spans
from metricfit.torch import ChainLoss, GraphLoss, MatchingLoss

TAGS = ["O", "B-A", "I-A", "B-B", "I-B"]
BANS = [(0, 2), (0, 4), (1, 4), (2, 4), (3, 2), (4, 2)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def named(paths):
    return [[TAGS[tag] for tag in path] for path in paths]


def noisy(n):
    tags = torch.tensor([[0, 1, 2, 0, 0, 0, 3, 0], [0, 0, 0, 0, 3, 4, 4, 0], [1, 0, 0, 0, 0, 0, 0, 0]]).repeat(n, 1)
    return 2 * torch.eye(5)[tags] + torch.randn(*tags.shape, 5), tags


@pytest.mark.parametrize("ban", [-10000.0, -torch.inf])
@pytest.mark.parametrize("settings", [{}, {"smoothing": np.inf}, {"metric": "span_f1", "labels": TAGS}])
def test_loaded_bans_bind_decoding_and_the_best_path_is_that_of_pytorch_crf(settings, ban):
    crf, loss = CRF(5, batch_first=True), ChainLoss(5, batch_first=True, **settings)
    with torch.no_grad():
        crf.transitions[tuple(zip(*BANS, strict=True))] = ban
        crf.start_transitions[[2, 3]] = crf.end_transitions[1] = ban
    loss.load_state_dict(crf.state_dict())
    emissions, mask = 2 * torch.randn(60, 12, 5), torch.ones(60, 12, dtype=torch.bool)
    for path in loss.decode(emissions):
        assert not set(itertools.pairwise(path)) & set(BANS)
        assert path[0] not in (2, 3)
        assert path[-1] != 1
    best = loss.decode(emissions, best_path=True)
    assert best == crf.decode(emissions, mask)
    value = loss(emissions, torch.tensor(best))
    value.backward()
    assert all(parameter.grad.isfinite().all() for parameter in loss.parameters())
    if settings.get("smoothing") == np.inf:
        assert_close(value, -crf(emissions, torch.tensor(best), mask))


@pytest.mark.parametrize("graphs", [False, True])
def test_a_tag_of_minus_100_is_skipped_as_a_masked_token_is(graphs):
    loss, edges = (
        (GraphLoss(5), [torch.tensor([[0, 1], [1, 2], [2, 0], [2, 3]])])
        if graphs
        else (ChainLoss(5, batch_first=True), [])
    )
    emissions = torch.randn(3, 4, 5, requires_grad=True)
    tags = torch.tensor([[-100, 1, -100, 2], [-100] * 4, [0, 1, 2, -100]])
    first, last = loss(emissions[::2], *edges, tags[::2].clamp(min=0), tags[::2] >= 0, "none")
    assert_close(loss(emissions, *edges, tags, reduction="none"), torch.stack([first, 0 * first, last]))
    assert_close(loss(emissions, *edges, tags, reduction="token_mean"), (first + last) / 5)
    nothing = loss(emissions[1:2], *edges, tags[1:2], reduction="mean")
    nothing.backward()
    assert nothing == 0
    assert not emissions.grad.any()
    assert not loss.transitions.grad.any()


def test_a_miss_costs_more_than_a_false_alarm():
    """Without scores, the adversary makes both answers cost the same: q * miss = (1 - q) * false alarm."""
    loss = ChainLoss(2, "span_f1", labels=["O", "B"], smoothing=0, tol=1e-4)
    for parameter in loss.parameters():
        torch.nn.init.zeros_(parameter)
    emissions = torch.zeros(1, 1, 2, requires_grad=True)
    loss(emissions, torch.tensor([[0]])).backward()
    assert emissions.grad[0, 0, 1].item() == pytest.approx(0.4, abs=1e-2)


@pytest.mark.parametrize("metric", ["span_f2", "span_precision given span_recall >= 0.6", "macro_f1"])
def test_calibration_sets_the_decision_and_travels_with_the_state_dict(metric):
    def make():
        return ChainLoss(5, metric, labels=TAGS, batch_first=True)

    (emissions, tags), loss = noisy(30), make()
    assert set(loss.state_dict()) == {*CRF(5).state_dict(), "calibration"}
    if "given" in metric:
        with pytest.raises(ValueError, match=r"call calibrate\(\) first"):
            loss.decode(emissions)
    elif metric == "macro_f1":
        with pytest.warns(UserWarning, match="only after calibrate"):
            loss.decode(emissions)
    paths = loss.calibrate(emissions, tags).decode(emissions)
    assert loss.held_out_score_ == pytest.approx(get(metric)(*(np.ravel(named(y)) for y in (tags.tolist(), paths))))
    assert all(report["met"] for report in loss.constraints_)
    model = torch.nn.Sequential(make())
    model.load_state_dict(torch.nn.Sequential(loss).state_dict())
    assert model[0].decode(emissions) == pickle.loads(pickle.dumps(loss)).decode(emissions) == paths
    described = [[span[:3] for span in row] for row in loss.decode_spans(emissions)]
    assert described == [list(spans(path)) for path in named(paths)]


def test_a_graph_loss_is_calibrated_for_f1():
    tags, star = (torch.rand(100, 4) < 0.1).long(), torch.tensor([[0, 1], [0, 2], [0, 3]])
    emissions, loss = 1.5 * torch.eye(2)[tags] + torch.randn(100, 4, 2), GraphLoss(2, "f1")
    before = get("f1")(tags.ravel(), np.ravel(loss.decode(emissions, star)))
    after = get("f1")(tags.ravel(), np.ravel(loss.calibrate(emissions, star, tags).decode(emissions, star)))
    assert loss.held_out_score_ == pytest.approx(after)
    assert after > before + 0.05


def test_a_matching_loss_is_calibrated_to_a_precision_that_holds_on_new_examples():
    def examples(n):
        target = torch.where(torch.rand(n, 4) < 0.7, torch.rand(n, 4).argsort(), -1)
        return 2 * (target[..., None] == torch.arange(4)) + torch.randn(n, 4, 4), target

    def make():
        return MatchingLoss("recall given precision >= 0.85", confidence=0.99)

    loss, twin, (scores, target) = make().calibrate(*examples(200), unmatched=1.0), make(), examples(300)
    twin.load_state_dict(loss.state_dict())
    predicted = twin.predict(scores, unmatched=1.0)
    assert twin.threshold_ == loss.threshold_
    assert 0.85 <= (predicted == target)[predicted >= 0].float().mean() < 0.95
    assert_close(loss(scores, target, unmatched=1.0), MatchingLoss()(scores, target, unmatched=1.0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ChainLoss(5, "span_f1"), "labels="),
        (lambda: ChainLoss(5).calibrate(*noisy(1)), "without a threshold"),
        (lambda: ChainLoss(5).decode_spans(noisy(1)[0]), "needs tags such as"),
        (lambda: MatchingLoss().calibrate(torch.eye(2), torch.arange(2)), "without a threshold"),
        (lambda: MatchingLoss("f1").calibrate(torch.eye(2), torch.tensor([0, 0])), "matched twice"),
    ],
)
def test_what_cannot_be_done_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
