"""The free-count F1 loss, forward and backward, beside the authors' ``ap_perf`` package.

Random batches have standard normal scores. Training batches are scored by a network as it learns whitewine, so they
are what a user meets: early scores nearly tie, and those games are the hard ones. The peer's work is the same on any
scores. Install it with ``pip install --no-deps ap_perf``.
"""

import warnings

import numpy as np
import torch
from _common import header, load, row, split, timed
from ap_perf import MetricLayer
from ap_perf.common_metrics import f1_score
from sklearn.exceptions import ConvergenceWarning
from torch import nn

from metricfit.torch import MetricLoss


def training_batches(n, n_steps=10_000, n_kept=25):
    """Return the scores and labels of n rows, at evenly spaced steps of one training run at batch 25."""
    X, _, y, _ = (torch.tensor(part, dtype=torch.float32) for part in split(*load("binary", "whitewine"), seed=0))
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(X.shape[1], 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 1))
    optimiser, loss, batches = torch.optim.Adam(net.parameters()), MetricLoss("f1", game="free_count"), []
    for step in range(n_steps):
        rows = torch.randperm(len(y))
        if step % (n_steps // n_kept) == 0:
            batches.append((net(X[rows[:n]])[:, 0].detach(), y[rows[:n]]))
        optimiser.zero_grad()
        loss(net(X[rows[:25]]), y[rows[:25]]).backward()
        optimiser.step()
    return batches


def seconds(loss, batches, scale=1.0):
    def step(scores, y):
        loss((scale * scores).requires_grad_(), y).backward()

    step(*batches[-1])  # compile, and tabulate the metric
    return np.array([timed(step, *batch)[1] for batch in batches])


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("error", ConvergenceWarning)  # so every game below has reached its gap of 1e-5
    header("batch", "scores", "ap_perf, ms", "metricfit, mean ms", "median", "slowest", "times as fast")
    trained = training_batches(256)
    for n in (25, 100, 256):
        kinds = {
            "random": [(torch.randn(n), y[:n]) for _, y in trained],
            "training": [(scores[:n], y[:n]) for scores, y in trained],
        }
        theirs = 1e3 * seconds(MetricLayer(f1_score), kinds["random"][:3], scale=4 / n).mean()
        for kind, batches in kinds.items():
            ours = 1e3 * seconds(MetricLoss("f1", game="free_count"), batches[:: 1 if n < 256 else 2])
            row(n, kind, f"{theirs:.0f}", ours.mean(), np.median(ours), ours.max(), f"{theirs / ours.mean():.1f}")
