"""Every loss gives on a GPU what it gives on the CPU, and leaves its results there."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

from metricfit.compat.ap_perf import MetricLayer
from metricfit.compat.ap_perf.common_metrics import f1_score
from metricfit.metrics import CostMatrix
from metricfit.torch import ChainLoss, GraphLoss, MatchingLoss, MetricLoss, _distributed

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a CUDA device")

ROWS = torch.arange(12)
BINARY, CLASSES, WEIGHTS = ROWS % 3 == 0, ROWS % 4, 1.0 + ROWS % 2
COSTS = (1 - torch.eye(4)) * (1 + ROWS[:, None, None] * torch.arange(4.0))
TAGS, MASK = CLASSES.reshape(2, 6), torch.arange(6) < torch.tensor([[6], [4]])
RING = torch.tensor([[node, (node + 1) % 6] for node in range(6)])
PARTNERS = torch.tensor([[1, 0, -1], [2, -1, 0]])

# The loss, the shape of its scores, what follows them in a call, and what follows them in a decision.
CASES = {
    "f1": (lambda: MetricLoss("f1"), (12,), [BINARY, WEIGHTS], []),
    "fixed count": (lambda: MetricLoss("f1", game="fixed_count"), (12,), [BINARY, WEIGHTS], []),
    "images": (lambda: MetricLoss("dice", per_sample=True), (2, 1, 6), [BINARY.reshape(2, 6)], []),
    "labels": (lambda: MetricLoss("micro_f1"), (4, 3), [BINARY.reshape(4, 3)], []),
    "accuracy": (lambda: MetricLoss("accuracy"), (12, 4), [CLASSES], []),
    "two costs": (lambda: MetricLoss(CostMatrix([[0, 1], [5, 0]])), (12, 2), [BINARY], []),
    "ndcg": (lambda: MetricLoss("ndcg@2"), (2, 6), [TAGS], []),
    "pinball": (lambda: MetricLoss("pinball@0.9"), (12,), [WEIGHTS], None),
    "constraint": (lambda: MetricLoss("precision given recall >= 0.8"), (12, 1), [BINARY], []),
    "free count": (lambda: MetricLoss("mcc", game="free_count"), (12,), [BINARY], []),
    "auc": (lambda: MetricLoss("roc_auc"), (12,), [BINARY], []),
    "absolute": (lambda: MetricLoss("absolute", reduction="none"), (12, 4), [CLASSES, WEIGHTS], []),
    "row costs": (lambda: MetricLoss("accuracy"), (12, 4), [CLASSES, WEIGHTS, COSTS], [COSTS]),
    "qwk": (lambda: MetricLoss("qwk"), (12, 4), [CLASSES], []),
    "macro": (lambda: MetricLoss("macro_f1"), (12, 4), [CLASSES], []),
    "outputs": (lambda: MetricLoss(["f1", "mcc"]), (12, 2), [torch.stack([BINARY, ~BINARY], dim=1)], []),
    "chain": (lambda: ChainLoss(4, "absolute", batch_first=True), (2, 6, 4), [TAGS, MASK], [MASK]),
    "graph": (lambda: GraphLoss(4), (2, 6, 4), [RING, TAGS, MASK], [RING, MASK]),
    "matching": (MatchingLoss, (2, 3, 3), [PARTNERS, PARTNERS[:, :, None] > -2, torch.tensor(0.5)], []),
    "ap_perf": (lambda: MetricLayer(f1_score), (12,), [BINARY.float()], None),
}
ON_DEVICE = ["f1", "images", "labels", "macro", "accuracy", "two costs"]


def on(device, tensors):
    return [tensor.to(device) for tensor in tensors]


def step(loss, scores, arguments, device):
    scores = scores.to(device, copy=True).requires_grad_()
    value = loss(scores, *on(device, arguments))
    value.sum().backward()
    return [value.detach(), scores.grad, *(parameter.grad for parameter in loss.parameters())]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_losses_gradients_and_decisions_equal_those_of_the_cpu(case, dtype):
    build, shape, arguments, deciding = case
    torch.manual_seed(0)
    loss, scores = build(), torch.randn(shape).to(dtype)
    moved = copy.deepcopy(loss).cuda()
    found, expected = step(moved, scores, arguments, "cuda"), on("cuda", step(loss, scores, arguments, "cpu"))
    assert_close(found, expected, **{"rtol": 1e-4, "atol": 1e-5} if dtype is torch.float32 else {})
    if isinstance(loss, ChainLoss | GraphLoss):
        assert moved.decode(*on("cuda", [scores, *deciding])) == loss.decode(scores, *deciding)
        assert_close(moved.marginals(*on("cuda", [scores, *deciding])), loss.marginals(scores, *deciding).cuda())
    elif deciding is not None:
        assert_close(moved.predict(*on("cuda", [scores, *deciding])), loss.predict(scores, *deciding).cuda())


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")  # the compiler's own
@pytest.mark.parametrize("name", [*ON_DEVICE, "constraint", "absolute", "row costs", "qwk", "matching"])
def test_compiled_and_functional_gradients_equal_the_eager_one(name):
    build, shape, arguments, _ = CASES[name]
    torch.manual_seed(0)
    torch.compiler.reset()
    scores = torch.randn(shape)
    eager = step(build().cuda(), scores, arguments, "cuda")
    assert_close(step(torch.compile(build().cuda(), fullgraph=True), scores, arguments, "cuda"), eager)
    loss = build().cuda()
    assert_close(torch.func.grad(lambda own: loss(own, *on("cuda", arguments)).sum())(scores.cuda()), eager[1])


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("name", ON_DEVICE)
def test_a_step_waits_for_nothing_and_replays_as_a_cuda_graph(name):
    build, shape, arguments, _ = CASES[name]
    torch.manual_seed(0)
    eager, graphed, arguments = build().cuda(), build().cuda(), on("cuda", arguments)
    scores = torch.randn(shape, device="cuda", requires_grad=True)

    def gradient(loss):
        return torch.autograd.grad(loss(scores, *arguments), scores)[0]

    side = torch.cuda.Stream()  # a graph is captured after a step on a stream of its own
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        gradient(graphed)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = gradient(graphed)
    torch.cuda.set_sync_debug_mode("error")
    try:
        expected = [gradient(eager) for _ in range(3)][-1]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for _ in range(2):
        graph.replay()
    assert_close((replayed, graphed.state_dict()), (expected, eager.state_dict()))


def test_a_loss_that_was_left_on_the_cpu_follows_its_scores():
    loss = MetricLoss("f1")
    loss(torch.randn(12, device="cuda", requires_grad=True), BINARY)
    assert loss.state_dict()["binary_counts"].is_cuda


def test_a_network_learns_under_autocast_with_a_loss_scale():
    torch.manual_seed(0)
    X, net, loss = torch.randn(512, 8, device="cuda"), torch.nn.Linear(8, 1).cuda(), MetricLoss("f1").cuda()
    y, optimiser, scaler = X[:, 0] > 1, torch.optim.Adam(net.parameters(), 0.05), torch.amp.GradScaler()
    for _ in range(200):
        optimiser.zero_grad()
        with torch.autocast("cuda", torch.float16):
            value = loss(net(X), y)
        scaler.scale(value).backward()
        scaler.step(optimiser)
        scaler.update()
    assert loss.metric(y.long().cpu(), loss.predict(net(X)).cpu()) > 0.9


def test_a_batch_is_pooled_over_nccl(tmp_path):
    dist.init_process_group("nccl", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        pool = _distributed.Processes(_distributed.DEFAULT_GROUP, torch.device("cuda"))
        joined, own = pool.gather(COSTS[:, 0].double().numpy())
        assert pool.sum(WEIGHTS.cuda()).equal(WEIGHTS.cuda())
    finally:
        dist.destroy_process_group()
    assert (joined.tolist(), own) == (COSTS[:, 0].tolist(), slice(0, 4))
