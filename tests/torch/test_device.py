"""The losses that stay on the device: that they do, and that every route through them gives one result."""

import copy
import io

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from metricfit.losses._base import Call
from metricfit.metrics import ConfusionMetric, CostMatrix
from metricfit.torch import MetricLoss, _bridge

TWO_COSTS = CostMatrix([[1, 3], [11, 0]])
# The metric, its options, the shape of the scores, and whether the target holds class numbers.
CASES = {
    "rows": ("f2", {}, (12,), False),
    "logits": ("f1", {"label_smoothing": 0.1}, (12, 2), True),
    "constraint": ("precision given recall >= 0.8", {"game": "tangent"}, (12,), False),
    "images": ("dice", {"per_sample": True}, (3, 1, 4, 5), False),
    "classes": ("miou", {"weight": torch.tensor([1.0, 2.0, 3.0])}, (3, 3, 4, 5), True),
    "classes of each image": ("macro_dice", {"per_sample": True, "reduction": "none"}, (3, 3, 4, 5), True),
    "rows of classes": ("macro_f1", {}, (12, 4), True),
    "a product of classes": ("gmean + mcc", {"reduction": "sum", "smoothing": 0}, (12, 3), True),
    "a mean of labels": ("macro_f2", {"multilabel": True}, (12, 4), False),
    "labels": ("micro_f1", {"reduction": "sum"}, (12, 4), False),
    "zero-one": ("accuracy", {}, (12, 4), True),
    "two costs": (TWO_COSTS, {"reduction": "none"}, (12, 2), True),
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def draw(shape, numbered, seed=0, dtype=torch.float32, ignored=True):
    generator = torch.Generator().manual_seed(seed)
    scores = torch.randn(shape, generator=generator, dtype=dtype).requires_grad_()
    size = shape[:1] + shape[2:] if numbered else shape
    target = torch.randint(shape[1] if numbered else 2, size, generator=generator)
    target.view(-1)[1] = -100 if ignored else 0
    return scores, target


def step(loss, scores, *rest):
    value = loss(scores, *rest)
    factors = torch.arange(1, value.numel() + 1, device=value.device).reshape(value.shape)
    return value.detach(), torch.autograd.grad((factors * value).sum(), scores)[0]


class OnDevice(TorchDispatchMode):
    """Refuses what would wait for a device, copy from it, or need double precision."""

    WAITING = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "is_nonzero", "equal", "play", "lift_fresh")

    def __init__(self, refused=WAITING):
        super().__init__()
        self.refused = refused
        self.n_calls = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self.n_calls += not function.is_view
        assert function.overloadpacket.__name__.lstrip("_") not in {name.lstrip("_") for name in self.refused}
        result = function(*arguments, **keywords or {})
        assert all(part.dtype != torch.float64 for part in tree_leaves(result) if isinstance(part, torch.Tensor))
        return result


def send_constants(loss, *batch):
    """The first step on a device sends it a few constants, which it keeps."""
    with OnDevice(refused=()):
        step(copy.deepcopy(loss), *batch)


@every_case
def test_tensor_operations_that_read_nothing_back_give_what_the_kernels_of_the_cpu_give(case):
    metric, options, shape, numbered = case
    readable, watched = MetricLoss(metric, **options), MetricLoss(metric, **options)
    for seed in range(4):
        batch = draw(shape, numbered, seed, ignored=seed == 1)
        expected = step(readable, *batch), readable.state_dict()
        send_constants(watched, *batch)
        with OnDevice() as mode:
            found = step(watched, *batch)
        assert mode.n_calls > 10
        assert_close((found, watched.state_dict()), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("metric", "numbered"), [("dice", False), ("mcc", False), ("miou", True)])
def test_a_step_launches_at_most_fifty_operations(metric, numbered):
    loss, (scores, target) = MetricLoss(metric), draw((2, 3 if numbered else 1, 4, 5), numbered)
    target = target if numbered else target.float()
    step(loss, scores, target)
    with OnDevice() as mode:
        torch.autograd.grad(loss(scores, target), scores)
    assert mode.n_calls <= 50


def test_class_numbers_take_a_quicker_way_to_the_same_result():
    quick, general = MetricLoss("macro_f1", ignore_index=2), MetricLoss("macro_f1", ignore_index=2)
    for seed in range(3):
        scores, target = draw((3, 4, 5), True, seed, ignored=False)
        assert_close(step(quick, scores, target), step(general, scores, target, torch.ones(3)))
    assert_close(quick.state_dict(), general.state_dict())


@every_case
def test_a_step_runs_on_the_meta_device_which_has_no_values_to_read(case):
    metric, options, shape, numbered = case
    scores, target = (part.to("meta") for part in draw(shape, numbered))
    value, gradient = step(MetricLoss(metric, **options).to("meta"), scores, target)
    assert value.is_meta
    assert gradient.shape == shape


@pytest.mark.parametrize("name", ["rows", "constraint", "classes of each image", "labels", "zero-one"])
def test_a_compiled_loss_is_one_graph_that_keeps_its_state(name):
    metric, options, shape, numbered = CASES[name]
    torch.compiler.reset()
    eager, twin = MetricLoss(metric, **options), MetricLoss(metric, **options)
    compiled = torch.compile(twin, fullgraph=True, backend="aot_eager" if name == "rows" else "eager")
    for seed in range(2):
        batch = draw(shape, numbered, seed)
        assert_close(step(compiled, *batch), step(eager, *batch), rtol=1e-4, atol=1e-5)
    assert_close(twin.state_dict(), eager.state_dict())


@pytest.mark.parametrize(
    "metric", ["f1", "roc_auc", lambda counts: counts.tp / (counts.ap + counts.pp)], ids=["f1", "auc", "function"]
)
def test_any_number_of_fresh_losses_share_one_compiled_graph(metric):
    torch.compiler.reset()
    with torch._dynamo.config.patch(cache_size_limit=1):
        for _ in range(3):
            batch = draw((12,), False)
            assert_close(
                torch.compile(MetricLoss(metric), backend="eager", fullgraph=True)(*batch), MetricLoss(metric)(*batch)
            )


def exported(loss, batch):
    torch.export.save(torch.export.export(loss, batch), file := io.BytesIO())
    _bridge._loss_of.cache_clear()
    return torch.export.load(file)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:The given buffer is not writable")  # torch's own
def test_an_exported_loss_holds_all_that_it_needs(monkeypatch):
    batch = draw((12,), False)
    tangent, fixed = MetricLoss("f2"), MetricLoss("f2", game="fixed_count")
    step(tangent, *batch)
    programs = [exported(loss.eval(), batch) for loss in (tangent, fixed)]
    assert ["metricfit" in program.graph_module.code for program in programs] == [False, True]
    for program, loss in zip(programs, (tangent, fixed), strict=True):
        assert_close(step(program.module(), *batch), step(loss, *batch))

    program = exported(MetricLoss(ConfusionMetric(lambda counts: counts.tp / (counts.ap + counts.pp))).eval(), batch)
    monkeypatch.setattr(_bridge, "_NAMES", {})  # as in another process
    with pytest.raises(ValueError, match="only in the process that exported it"):
        program.module()(*batch)


@pytest.mark.parametrize("smoothing", [0, 0.3, np.inf])
@pytest.mark.parametrize(("metric", "k"), [("accuracy", 2), ("accuracy", 5), (TWO_COSTS, 2)], ids=str)
def test_the_closed_forms_are_the_cost_games_of_the_host(metric, k, smoothing):
    loss, (scores, target) = (
        MetricLoss(metric, smoothing=smoothing, reduction="none"),
        draw((40, k), True, 0, torch.float64),
    )
    with torch.no_grad():
        scores[2] = 0
        scores[3, (target[3] + 1) % k] = -np.inf
        scores[4:20] /= 4
    host = loss._losses.by_layout["tables"]
    with np.errstate(all="ignore"):
        value, gradient, _ = host.solve({}, Call(scores.detach().numpy(), target.numpy()))
    found = loss(scores, target)
    assert_close((found.detach().numpy(), torch.autograd.grad(found.sum(), scores)[0].numpy()), (value, gradient))
    assert_close(loss.predict(scores), host.decide({}, scores))
    if smoothing:
        assert_close(loss.predict_proba(scores)[2:], torch.tensor(gradient[2:]) + torch.eye(k)[target[2:]])


@every_case
def test_first_and_second_derivatives_are_those_of_the_value(case):
    metric, options, shape, numbered = case
    loss, (scores, target) = MetricLoss(metric, **options), draw(shape, numbered, 0, torch.float64, len(shape) > 2)
    step(loss, *draw(shape, numbered, 1, torch.float64))
    loss.eval()
    assert torch.autograd.gradcheck(lambda s: loss(s, target), scores, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda s: loss(s, target), scores, fast_mode=True)
    expected = torch.autograd.grad(loss(scores, target).sum(), scores)[0]
    assert_close(torch.func.grad(lambda s: loss(s, target).sum())(scores.detach()), expected)


def test_the_hessian_at_infinite_smoothing_is_that_of_cross_entropy():
    scores, target = draw((5, 3), True)
    hessians = [
        torch.autograd.functional.hessian(lambda s, loss=loss: loss(s, target), scores)
        for loss in (MetricLoss("accuracy", smoothing=np.inf), functional.cross_entropy)
    ]
    assert_close(*hessians)


def test_a_second_derivative_of_a_game_on_the_host_is_refused():
    loss, (scores, target) = MetricLoss("absolute"), draw((5, 3), True)
    (gradient,) = torch.autograd.grad(loss(scores.tanh(), target), scores, create_graph=True)
    assert_close(gradient, torch.autograd.grad(loss(scores.tanh(), target), scores)[0])
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        gradient.sum().backward()
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.func.jacrev(torch.func.grad(loss))(scores.detach(), target)


HOST_CASES = {
    "fixed count": ("precision given recall >= 0.8", {}, (12,), False),
    "levels": ("qwk", {}, (12, 3), True),
    "lists": ("ndcg", {}, (3, 6), False),
}


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("case", (CASES | HOST_CASES).values(), ids=CASES | HOST_CASES)
def test_nan_and_overflow_reach_the_gradient_and_leave_the_state_alone(case, bad):
    metric, options, shape, numbered = case
    loss, (scores, target) = MetricLoss(metric, **options), draw(shape, numbered, ignored=False)
    step(loss, scores, target)
    before = copy.deepcopy(loss.state_dict())
    with torch.no_grad():
        scores.view(-1)[0] = bad
    value, gradient = step(loss, scores, target)
    assert not value.isfinite().all()
    assert not gradient.isfinite().all()
    assert_close(loss.state_dict(), before)


def test_a_loss_scale_skips_the_step_that_overflowed():
    net, loss, scaler = nn.Linear(1, 1), MetricLoss("f1"), torch.amp.GradScaler("cpu")
    optimiser, before = torch.optim.SGD(net.parameters(), 0.1), net.weight.clone()
    scaler.scale(loss(net(torch.tensor([[1.0], [1e30]])).half(), torch.tensor([0, 1]))).backward()
    scaler.step(optimiser)
    scaler.update()
    assert net.weight.equal(before)
    assert scaler.get_scale() == 2**15


def test_a_bad_target_that_cannot_be_read_fails_an_assertion():
    loss, target = MetricLoss("f1"), torch.tensor([0, 2])
    send_constants(loss, *draw((2,), False))
    with OnDevice(), pytest.raises(RuntimeError, match="out of range"):
        loss(torch.zeros(2), target)
    assert torch.func.vmap(MetricLoss("f1"))(torch.zeros(2, 2), torch.tensor([[0, 2], [0, 1]])).isnan().tolist() == [
        1,
        0,
    ]


@every_case
def test_accumulated_gradients_equal_those_of_one_batch_at_the_same_state(case):
    metric, options, shape, numbered = case
    loss, (scores, target) = MetricLoss(metric, **options | {"reduction": "sum"}), draw(shape, numbered)
    step(loss, *draw(shape, numbered, 1))

    def in_parts(scores, target):
        return sum(copy.deepcopy(loss)(scores[part], target[part]) for part in (slice(1), slice(1, None)))

    assert_close(step(in_parts, scores, target), step(loss, scores, target))
