"""The free-count F1 loss, forward and backward, beside the authors' ``ap_perf`` package.

Random batches have standard normal scores. Training batches are scored by a network as it learns whitewine, so they
are what a user meets: early scores nearly tie, and those games are the hard ones. The peer's work is the same on any
scores, so it runs on every fifth batch. On those, each side's gradient is compared with that of the game solved to a
gap of 1e-6: the error is the norm of their difference, over that gradient's norm. Install the peer with
``pip install --no-deps ap_perf``.
"""

import warnings

import numpy as np
import torch
from _common import header, load, row, split, timed
from ap_perf import MetricLayer
from ap_perf.common_metrics import f1_score
from sklearn.exceptions import ConvergenceWarning
from torch import nn

from metricfit.games.free_count._game import FreeCountGame
from metricfit.metrics import get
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


def steps(loss, batches, scale=1.0):
    """Return the milliseconds and the gradient of each batch."""

    def step(scores, y):
        scores = (scale * scores).requires_grad_()
        loss(scores, y).backward()
        return scores.grad.numpy()

    step(*batches[-1])  # compile, and tabulate the metric
    gradients, seconds = zip(*(timed(step, *batch) for batch in batches), strict=True)
    return 1e3 * np.array(seconds), np.array(gradients)


def errors(gradients, exact):
    relative = np.linalg.norm(gradients - exact, axis=1) / np.linalg.norm(exact, axis=1)
    return f"{relative.min():.3f} to {relative.max():.3f}"


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("error", ConvergenceWarning)  # so every game below has reached its gap
    times = "ap_perf, ms", "metricfit, mean ms", "median", "slowest", "times as fast"
    header("batch", "scores", *times, "ap_perf's error", "metricfit's error")
    trained = training_batches(256)
    for n in (25, 100, 256):
        game = FreeCountGame.of(get("f1"), n)
        kinds = {
            "random": [(torch.randn(n), y[:n]) for _, y in trained],
            "training": [(scores[:n], y[:n]) for scores, y in trained],
        }
        for kind, batches in kinds.items():
            ours, our_gradients = steps(MetricLoss("f1", game="free_count"), batches)
            theirs, their_gradients = steps(MetricLayer(f1_score), batches[::5], scale=4 / n)
            exact = [game.play(4 / n * z.double().numpy(), None, 1e-6).adversary - y.numpy() for z, y in batches[::5]]
            timings = f"{theirs.mean():.0f}", ours.mean(), np.median(ours), ours.max(), theirs.mean() / ours.mean()
            row(n, kind, *timings, errors(their_gradients, exact), errors(n * our_gradients[::5], exact))
    header("metric, on training batches of 256", "median ms", "slowest")
    for name in ("f1", "f2", "mcc", "informedness", "kappa", "gpr", "precision given recall >= 0.8"):
        milliseconds, _ = steps(MetricLoss(name, game="free_count"), trained)
        row(name, f"{np.median(milliseconds):.0f}", f"{milliseconds.max():.0f}")
