import subprocess
import sys

import torch
from torch import nn
from torch.testing import assert_close

from metricfit.torch import MetricLoss

# Each case: the metric, its options, the network's outputs, and how many of the 20 rows the first process has.
CASES = [
    ("f1", {}, 1, 10),
    ("mcc", {"game": "fixed_count"}, 1, 3),
    ("f2", {"reduction": "sum"}, 1, 0),
    ("f2", {"reduction": "sum", "game": "fixed_count"}, 1, 0),
    ("macro_f1 given macro_recall >= 0.9", {}, 3, 6),
    ("accuracy", {"label_smoothing": 0.1}, 3, 5),
    ("precision given recall >= 0.8", {}, 1, 13),
    ("f1", {"game": "free_count"}, 1, 7),
    ("absolute", {}, 3, 5),
]


def gradients(rank=None, group=None):
    """Without a rank, take all the rows, in a process that is alone in its group."""
    found = []
    for metric, options, n_outputs, first in CASES:
        torch.manual_seed(0)
        net, loss = nn.Linear(4, n_outputs).double(), MetricLoss(metric, process_group=group, **options)
        model = net if rank is None else nn.parallel.DistributedDataParallel(net)
        rows = {None: slice(None), 0: slice(first), 1: slice(first, None)}[rank]
        for _ in range(2):
            X, y = torch.randn(20, 4).double(), (torch.arange(20) % 7 == 4).long()
            net.zero_grad()
            (value := loss(model(X[rows]), y[rows])).backward()
            found.append([value.detach(), net.weight.grad.clone(), net.bias.grad.clone()])
        found.append(loss.state_dict())
    return found


def under_join(rank):
    """The first process runs out of batches first."""
    found = []
    for metric in ("f1", "roc_auc"):
        torch.manual_seed(rank)
        model, loss = nn.parallel.DistributedDataParallel(nn.Linear(4, 1)), MetricLoss(metric)
        optimiser = torch.optim.SGD(model.parameters(), 0.5)
        with model.join():
            for X in torch.randn(3 + 12 * rank, 32, 4):
                optimiser.zero_grad()
                loss(model(X), X[:, 0] > 0).backward()
                optimiser.step()
        found.append(model.module.weight.detach()[0])
    return torch.stack(found)


def test_two_processes_get_the_gradient_of_one_and_may_join(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    expected = gradients()
    workers = [subprocess.Popen([sys.executable, __file__, str(rank), tmp_path]) for rank in range(2)]
    try:
        assert [worker.wait(200) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)
    assert_close(torch.load(tmp_path / "alone.pt"), expected)
    first, second = (torch.load(tmp_path / f"joined-{rank}.pt") for rank in range(2))
    assert first.equal(second)
    assert (first[:, 0] > 2 * first[:, 1:].abs().amax(dim=1)).all()


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), sys.argv[2]
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.save(gradients(rank), f"{folder}/{rank}.pt")
    first_alone = torch.distributed.new_group([0])
    if rank == 0:
        torch.save(gradients(group=first_alone), f"{folder}/alone.pt")
    torch.save(under_join(rank), f"{folder}/joined-{rank}.pt")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
