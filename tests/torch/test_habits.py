"""What people do with other losses gives the right result with this one, or a refusal."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, matthews_corrcoef, mean_pinball_loss, ndcg_score, roc_auc_score
from support import private_files
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from metricfit.metrics import Abstain, CostMatrix, DecisionCost
from metricfit.torch import MetricLoss


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def draw(*shape):
    return torch.randn(shape, requires_grad=True)


def step(loss, scores, *rest, **named):
    value = loss(scores, *rest, **named)
    return value.detach(), torch.autograd.grad(value.sum(), scores)[0]


def trained(metric, scores, target, **options):
    loss = MetricLoss(metric, **options)
    loss(scores.detach().requires_grad_(), target)
    return loss


@pytest.mark.parametrize("metric", ["dice", "mcc"])
@pytest.mark.parametrize("shape", [(30, 2), (3, 2, 4, 5)], ids=str)
def test_a_one_hot_target_of_two_channels_is_its_classes(metric, shape):
    scores, target = draw(*shape), torch.randint(2, shape[:1] + shape[2:])
    one_hot, numbered = MetricLoss(metric), MetricLoss(metric)
    for _ in range(2):
        assert_close(step(one_hot, scores, functional.one_hot(target).movedim(-1, 1)), step(numbered, scores, target))
    assert one_hot.predict(scores).equal(numbered.predict(scores))
    with pytest.raises(ValueError, match="multilabel=True"):
        one_hot(scores, torch.ones(shape))


def test_targets_that_could_mean_two_things_are_refused():
    loss = trained("macro_f1", draw(6, 3), torch.arange(6) % 3)
    with pytest.raises(ValueError, match="multilabel=False"):
        loss(draw(6, 3), torch.eye(3).repeat(2, 1))
    with pytest.raises(ValueError, match="axis of one channel"):
        MetricLoss("miou")(draw(2, 4, 5), torch.ones(2, 4, 5))
    with pytest.raises(ValueError, match="second axis or on the last"):
        MetricLoss("macro_f1")(draw(2, 3, 3), torch.ones(2, 3, dtype=torch.long))


def test_without_the_background_training_reaches_the_best_mean_of_the_other_classes():
    """Calling the second kind of pixel 1 is right for the foreground's Dice, and wrong once the background counts."""
    table = torch.tensor([[5.0, 0, 0], [60, 40, 0], [0, 30, 0], [0, 0, 30]])
    points, classes = map(torch.tensor, np.indices(table.shape).reshape(2, -1))
    for include_background, answer in (True, 0), (False, 1):
        scores = torch.zeros_like(table, requires_grad=True)
        loss, optimiser = MetricLoss("macro_dice", include_background=include_background), torch.optim.SGD([scores], 3)
        for _ in range(60):
            optimiser.zero_grad()
            loss(scores[points], classes, table.flatten()).backward()
            optimiser.step()
        predicted = loss.predict(scores)
        assert predicted.tolist() == [0, answer, 1, 2]
        labels = range(not include_background, 3)
        expected = f1_score(classes, predicted[points], labels=labels, average="macro", sample_weight=table.flatten())
        assert loss.score(scores[points], classes, table.flatten()) == pytest.approx(expected)
    with pytest.raises(ValueError, match="include_background"):
        MetricLoss("accuracy", include_background=False)


@pytest.mark.parametrize("metric", ["macro_f1", "absolute", "f1"])
def test_token_logits_are_their_rows_even_in_a_batch_as_long_as_it_has_classes(metric):
    k, tokens, rows = 2 if metric == "f1" else 3, MetricLoss(metric), MetricLoss(metric)
    for length in (5, k, 1):
        scores, target = draw(4, length, k), torch.randint(k, (4, length))
        target[0, 0] = -100
        found = step(lambda s, target=target: tokens({"logits": s}, target), scores)
        assert_close(found, step(lambda s, target=target: rows(s.flatten(0, 1), target.flatten()), scores))
        assert tokens.predict(scores).equal(rows.predict(scores.flatten(0, 1)).reshape(4, length))
    fresh = MetricLoss(metric)
    fresh.load_state_dict(tokens.state_dict())
    scores = draw(4, 7, k)
    assert fresh.predict(scores).equal(tokens.predict(scores))


def test_parts_that_know_the_number_of_items_add_up_to_the_whole_batch():
    scores, target, loss = draw(6, 5, 3), torch.randint(3, (6, 5)), MetricLoss("macro_f1").eval()
    target[:2, 1:] = -100

    def in_parts(scores):
        return sum(loss(scores[part], target[part], num_items_in_batch=22) for part in (slice(2), slice(2, None)))

    assert_close(step(in_parts, scores), step(loss, scores, target))


def test_probabilities_are_refused_but_small_scores_are_not():
    scores, masks, loss = 3 * draw(4, 1, 8, 8), torch.randint(2, (4, 8, 8)), MetricLoss("dice")
    with pytest.raises(ValueError, match="come from a sigmoid"):
        loss(scores.sigmoid()[:, 0].double(), masks)
    with pytest.raises(ValueError, match="come from a softmax"):
        MetricLoss("macro_f1")(draw(5, 3).softmax(dim=1), torch.arange(5) % 3)
    for method in (lambda *batch: loss.predict(batch[0]), loss.score, loss.calibrate):
        with pytest.raises(ValueError, match="lie from 0 to 1"):
            method(scores.detach().sigmoid(), masks)
    loss(untrained := 0.3 + scores / 100, masks)
    assert loss.predict(untrained).all()


def test_a_loss_without_its_state_refuses_only_what_needs_it():
    scores, target = draw(20, 3), torch.arange(20) % 3
    model = nn.ModuleDict({"net": nn.Linear(1, 1), "loss": MetricLoss("miou")})
    model.load_state_dict(nn.ModuleDict({"net": nn.Linear(1, 1)}).state_dict(), strict=False)
    for call in (model.loss.predict, MetricLoss("qwk").predict, lambda s: MetricLoss("f1").predict_proba(s[:, 0])):
        with pytest.raises(ValueError, match="no training step"):
            call(scores)
    assert MetricLoss("macro_f1", multilabel=True).predict(scores).equal((scores > 0).long())
    assert model.loss.score(scores, target) == pytest.approx(model.loss.metric(target, scores.argmax(dim=1)))
    with pytest.raises(ValueError, match="trained on 3 classes"):
        trained("miou", scores, target).predict(draw(2, 7, 3))


def macro_f1(truth, predicted):
    return f1_score(truth, predicted, average="macro")


@pytest.mark.parametrize(
    ("metric", "k", "reference"),
    [
        ("macro_f1", 4, macro_f1),
        ("mcc", 4, matthews_corrcoef),
        ("dice", 2, f1_score),
        (Abstain(0.3), 3, lambda truth, action: torch.where(action == 3, 0.3, 1.0 * (action != truth)).mean().item()),
        (CostMatrix([[0, 1], [5, 0]]), 2, lambda truth, action: ((action != truth) * (1.0 + 4 * truth)).mean().item()),
    ],
    ids=lambda value: "reference" if callable(value) else str(value),
)
def test_a_meter_gives_the_metric_of_all_its_batches_without_their_padding(metric, k, reference):
    scores, target = draw(6, k, 4, 5), torch.randint(k, (6, 4, 5))
    target[:, 0] = 255
    loss = trained(metric, scores, target, ignore_index=255)
    meter = loss.meter()
    meter.update(-scores, target)
    meter.reset()
    for part in (slice(1), slice(1, None)):
        meter.update(scores[part], target[part])
    expected = reference(target[:, 1:].flatten(), loss.predict(scores)[:, 1:].flatten())
    assert meter.compute() == loss.score(scores, target) == pytest.approx(expected)


def test_the_score_of_labels_lists_samples_and_numbers():
    scores, truth, numbers = torch.randn(30, 4), torch.randint(2, (30, 4)), torch.randn(30, 4)
    truth[:, 0], truth[:, 1] = torch.arange(30) % 2, 1 - torch.arange(30) % 2
    for average in ("macro", "micro", "samples"):
        expected = f1_score(truth, scores > 0, average=average)
        assert MetricLoss(f"{average}_f1").score(scores, truth) == pytest.approx(expected)
    assert MetricLoss("roc_auc").score(scores, truth) == pytest.approx(roc_auc_score(truth, scores))
    by_rows = roc_auc_score(truth, scores, average="samples")
    assert MetricLoss("roc_auc", per_sample=True).score(scores, truth) == pytest.approx(by_rows)
    assert MetricLoss("ndcg@2").score(scores, numbers.abs()) == pytest.approx(ndcg_score(numbers.abs(), scores, k=2))
    pinball = mean_pinball_loss(numbers, scores, alpha=0.9)
    assert MetricLoss("pinball@0.9").score(scores, numbers) == pytest.approx(pinball)
    both = (f1_score(truth[:, 0], scores[:, 0] > 0) + matthews_corrcoef(truth[:, 1], scores[:, 1] > 0)) / 2
    assert MetricLoss(["f1", "mcc"]).score(scores[:, :2], truth[:, :2]) == pytest.approx(both)
    truth[0], scores[0] = 0, -1
    each = f1_score(truth, scores > 0, average="samples", zero_division=1)
    assert MetricLoss("dice", per_sample=True).score(scores, truth) == pytest.approx(each)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:The given buffer is not writable")  # torch's own
@pytest.mark.parametrize(("metric", "k", "calibrated"), [("miou", 3, False), ("dice", 1, True), ("absolute", 3, True)])
def test_the_decision_exports_with_the_network(metric, k, calibrated):
    net, images, masks = nn.Conv2d(2, k, 1), torch.randn(8, 2, 6, 5), torch.rand(8, 6, 5).square().mul(max(2, k)).long()
    loss = trained(metric, net(images), masks)
    loss = loss.calibrate(net(images), masks) if calibrated else loss
    model, expected = nn.Sequential(net, loss.decision()), loss.predict(net(images))
    loss.load_state_dict(MetricLoss(metric).state_dict())
    torch.export.save(torch.export.export(model, (images,)), file := io.BytesIO())
    program = torch.export.load(file)
    assert "metricfit" not in program.graph_module.code
    assert program.module()(images).equal(expected)
    pickled = pickle.dumps(model)
    assert not private_files(pickled)
    assert pickle.loads(pickled)(images).equal(expected)


def images_that_differ(n):
    masks = (torch.rand(n, 1, 16, 16) < 0.05).float()
    return 3 * masks + torch.randn_like(masks) + 0.7 * torch.randn(n, 1, 1, 1) - 2.6, masks


def test_calibrating_on_two_images_keeps_a_good_threshold_and_twenty_mend_a_bad_one():
    test, loss = images_that_differ(200), MetricLoss("dice")
    good = loss.score(*test)
    assert min(loss.calibrate(*images_that_differ(2)).score(*test) for _ in range(8)) > good - 0.01
    scores, masks = images_that_differ(20)
    assert loss.calibrate(scores - 3, masks).score(test[0] - 3, test[1]) > good - 0.1
    assert MetricLoss("dice").score(test[0] - 3, test[1]) < good - 0.5


def test_calibrating_many_classes_on_two_images_stays_near_the_decision_of_training():
    def images(n):
        masks = torch.rand(n, 8, 8).square().mul(3).long()
        return 2 * torch.eye(3)[masks].movedim(-1, 1) + torch.randn(n, 3, 8, 8) + torch.randn(n, 3, 1, 1), masks

    test, loss = images(200), trained("miou", *images(50))
    before = loss.predict(test[0])
    for _ in range(3):
        assert (copy.deepcopy(loss).calibrate(*images(2)).predict(test[0]) == before).float().mean() > 0.96


def test_small_batches_in_rising_order_reach_the_levels_of_all_the_outcomes():
    outcomes, loss = (
        torch.linspace(1, 50, 400),
        MetricLoss(DecisionCost("100*(outcome > action) + action", bounds=(0, None))),
    )
    with torch.no_grad():
        loss(torch.zeros(4), outcomes[:4])
    for batch in outcomes.repeat(2).split(16):
        loss(torch.zeros(16, requires_grad=True), batch)
    assert loss.predict(torch.zeros(1)).item() > 45
    resumed = MetricLoss(loss.metric)
    resumed.load_state_dict(loss.state_dict())
    resumed(torch.zeros(16, requires_grad=True), outcomes[:16])
    assert resumed.grid.equal(loss.grid)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_state_outlasts_a_cast_of_its_buffers_data(dtype):
    """FSDP's mixed precision casts buffers so, after any checkpoint has been loaded."""
    scores, masks = draw(2, 1, 256, 256), torch.rand(2, 1, 256, 256) < 0.05
    full, cast = trained("dice", scores, masks), MetricLoss("dice")
    cast.load_state_dict(full.state_dict())
    for _ in range(2):
        for buffer in cast.buffers():
            buffer.data = buffer.to(dtype)
        assert_close(step(cast, scores, masks), step(full, scores, masks), rtol=0, atol=0)
    assert_close(cast.state_dict(), full.state_dict(), rtol=0, atol=0)
