"""What MetricLoss keeps: running counts and a calibrated decision, through every way of copying a module."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close

from metricfit import MetricDecision
from metricfit.losses import _calibrate
from metricfit.metrics import Abstain
from metricfit.torch import MetricLoss


def rows(kind, seed, n=300):
    """Return scores that are informative but badly calibrated, and their target."""
    generator = torch.Generator().manual_seed(seed)
    if kind == "classes":
        target = torch.multinomial(torch.tensor([6.0, 3.0, 1.0]), n, True, generator=generator)
        return 3 * (torch.eye(3)[target] + torch.randn(n, 3, generator=generator)) + torch.arange(3), target
    target = (torch.rand((n, 3) if kind == "labels" else (n,), generator=generator) < 0.2).long()
    return 2 * target + torch.randn(target.shape, generator=generator) + 1.5, target


KINDS = [
    ("f2", "binary"),
    ("precision given recall >= 0.8", "binary"),
    ("macro_f1", "classes"),
    ("qwk", "classes"),
    ("macro_f1", "labels"),
    ("micro_f1 given micro_recall >= 0.8", "labels"),
]


def by_state_dict(trained, fresh, folder):
    fresh.load_state_dict(trained.state_dict())
    return fresh


def by_pickle(trained, fresh, folder):
    return pickle.loads(pickle.dumps(trained))


def by_averaging(trained, fresh, folder):
    averaged = AveragedModel(fresh)
    averaged.update_parameters(trained)
    return averaged.module


def by_distributed_checkpoint(trained, fresh, folder):
    checkpoint.save(get_model_state_dict(trained), checkpoint_id=folder)
    checkpoint.load(state := get_model_state_dict(fresh), checkpoint_id=folder)
    set_model_state_dict(fresh, state)
    return fresh


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("carry", [by_state_dict, by_pickle, by_averaging, by_distributed_checkpoint])
@pytest.mark.parametrize(("metric", "kind"), KINDS)
def test_a_copy_predicts_and_resumes_as_the_original_does(metric, kind, carry, tmp_path):
    trained, fresh = (nn.Sequential(nn.Linear(1, 1), MetricLoss(metric)) for _ in range(2))
    for seed in range(3):
        scores, target = rows(kind, seed, 20)
        trained[1](scores.requires_grad_(), target)
    trained[1].calibrate(*rows(kind, 3))
    loss, twin, (scores, target) = trained[1], carry(trained, fresh, tmp_path)[1], rows(kind, 4, 20)
    assert twin.predict(scores).equal(loss.predict(scores))
    assert twin.predict_proba(scores).equal(loss.predict_proba(scores))
    assert twin(scores.requires_grad_(), target) == loss(scores, target) != MetricLoss(metric)(scores, target)


def test_a_reloaded_loss_knows_that_its_targets_were_many_labels():
    loss, fresh, (scores, target) = MetricLoss("macro_f1"), MetricLoss("macro_f1"), rows("labels", 0)
    loss(scores, target)
    fresh.load_state_dict(loss.state_dict())
    assert fresh.predict(scores).equal((scores > 0).long())


def test_a_checkpoint_loads_under_another_metric_game_or_queue():
    scores, target = rows("binary", 0, 20)
    for first, second in [("f1", "roc_auc"), ("roc_auc", "macro_f1"), ("roc_auc", "average_precision")]:
        loss, other = MetricLoss(first), MetricLoss(second, queue=100)
        loss(scores.requires_grad_(), target)
        other.load_state_dict(loss.state_dict())
        assert other(scores, target) == MetricLoss(second, queue=100)(scores, target)


def test_the_state_grows_past_its_room_for_classes():
    loss, fresh, scores = MetricLoss("macro_f1"), MetricLoss("macro_f1"), torch.randn(4, 1500, requires_grad=True)
    with torch.inference_mode():
        loss(scores, torch.arange(4))
    loss(scores, torch.arange(4))
    fresh.load_state_dict(loss.state_dict())
    assert fresh(scores, torch.arange(4)) == loss(scores, torch.arange(4))


def test_the_state_keeps_its_precision_and_survives_the_meta_device():
    loss, (scores, target) = MetricLoss("precision given recall >= 0.8"), rows("binary", 0)
    loss(scores.requires_grad_(), target)
    assert_close(copy.deepcopy(loss).half().state_dict(), loss.state_dict(), rtol=0, atol=0)
    with torch.device("meta"):
        late = MetricLoss("precision given recall >= 0.8")
    late.to_empty(device="cpu")(scores, target)
    assert_close(late.state_dict(), loss.state_dict())


@pytest.mark.parametrize(
    ("metric", "kind"),
    [*KINDS, ("samples_f1", "labels"), (Abstain(0.3, label=3), "classes")],
    ids=str,
)
def test_calibrate_decides_as_metric_decision_does(metric, kind):
    (scores, target), (new, _), weights = rows(kind, 0), rows(kind, 1), 1.0 + torch.arange(300) % 2
    loss = MetricLoss(metric).calibrate(scores, target, weights)
    peer = MetricDecision("precomputed", metric).fit(scores.numpy(), target.numpy(), weights.numpy())
    assert_array_equal(loss.predict(new), peer.predict(new.numpy()))
    assert not loss.predict(new).equal(new.argmax(dim=1) if kind == "classes" else (new > 0).long())
    if kind != "labels":
        expected = peer.predict_proba(new.numpy())
        assert_allclose(loss.predict_proba(new), expected[:, 1] if kind == "binary" else expected, atol=1e-5)
    assert [report["met"] for report in loss.constraints_] == [True] * len(loss.metric.constraints)


def test_one_wild_score_does_not_move_the_threshold():
    scores, target = rows("binary", 0, 80)
    expected = MetricLoss("f1").calibrate(scores, target).predict(scores)
    scores[scores.argmin()] = -1e4
    assert MetricLoss("f1").calibrate(scores, target).predict(scores).equal(expected)


def test_labels_too_rare_in_validation_share_the_threshold_that_is_best_for_all():
    scores, target = rows("labels", 0, 25)
    target[:, 1] = 0
    loss, grid = MetricLoss("macro_f1").calibrate(scores, target), torch.linspace(-3, 8, 200)[:, None].expand(-1, 3)
    assert target.sum(dim=0).max() < 10
    assert len(loss.predict(grid).sum(dim=0).unique()) == 1
    best = max(loss.metric(target, scores > cut) for cut in scores.flatten())
    assert loss.metric(target, loss.predict(scores)) == pytest.approx(best)


def test_per_sample_calibration_finds_the_best_threshold_for_the_mean_over_samples(monkeypatch):
    monkeypatch.setattr(_calibrate, "_PRIOR_SAMPLES", 0)
    scores, target = (part.reshape(6, 1, 50) for part in rows("binary", 0))
    target[:3, :, 10:] = 0
    loss = MetricLoss("dice", per_sample=True).calibrate(scores, target)

    def mean_dice(called):
        return (2 * (called * target).sum(dim=2) / (called.sum(dim=2) + target.sum(dim=2))).nan_to_num(1).mean()

    best = max(mean_dice(scores > cut) for cut in scores.flatten())
    assert mean_dice(loss.predict(scores)[:, None]) > best - 0.005


@pytest.mark.parametrize(("metric", "table"), [("f2", [[9, 1], [2, 8]]), ("macro_f1", [[7, 2, 1], [1, 1, 3]])])
def test_the_trained_scores_estimate_probabilities(metric, table):
    table = torch.tensor(table).float()
    points, classes = map(torch.tensor, np.indices(table.shape).reshape(2, -1))
    scores, loss = torch.zeros_like(table, requires_grad=True), MetricLoss(metric)
    optimiser = torch.optim.SGD([scores], 1.0 if metric == "f2" else 3.0)
    for _ in range(200):
        optimiser.zero_grad()
        loss(scores[points], classes, table.flatten()).backward()
        optimiser.step()
    assert_close(loss.predict_proba(scores), table / table.sum(dim=1, keepdim=True), atol=0.01, rtol=0)


def test_what_cannot_be_calibrated_or_estimated_is_refused():
    loss, (scores, target) = MetricLoss("macro_f1"), rows("classes", 0)
    with pytest.raises(ValueError, match="calibrated on scores of 3 classes"):
        loss.calibrate(scores, target).predict(scores[:, :2])
    with pytest.raises(ValueError, match="one class only"):
        loss.calibrate(scores, 0 * target)
    with pytest.raises(ValueError, match="no soft labels"):
        MetricLoss("macro_f1").calibrate(scores, scores.sigmoid())
    with pytest.raises(ValueError, match="NaN"):
        loss.predict(scores * np.nan)
    with pytest.raises(ValueError, match="until calibrate"):
        MetricLoss("f1", game="fixed_count").predict_proba(scores[:, 0])
