"""A whole Adam step of a 30-100-100-k network with MetricLoss, as a multiple of the step with cross-entropy.

On the CPU it takes the process's own time, on one thread. On a GPU it takes the time on the clock.
"""

import argparse
import itertools
import time

import numpy as np
import torch
from _common import header, row
from torch import nn

from metricfit.torch import MetricLoss

N_BATCHES = 20
CASES = [
    ("f1", "auto", 1),
    ("mcc", "auto", 1),
    ("f1", "fixed_count", 1),
    ("accuracy", "auto", 10),
    ("absolute", "auto", 10),
    ("macro_f1", "auto", 10),
    ("mcc", "auto", 10),
]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("device", nargs="?", default="cpu", help="such as cuda")
parser.add_argument("--compile", action="store_true", help="compile the network together with each loss")
parser.add_argument("--batch", type=int, nargs="+", default=[256, 4096])
parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)), help="their places in CASES")
OPTIONS = parser.parse_args()
DEVICE = OPTIONS.device
clock, N_ROUNDS = (time.process_time, 9) if DEVICE == "cpu" else (time.perf_counter, 25)


def stepper(loss, batches, n_outputs):
    """Return a function that trains a fresh network for one step, on the next of the batches."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(30, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, n_outputs))
    optimiser, stream = torch.optim.Adam(net.to(DEVICE).parameters()), itertools.cycle(batches)

    def forward(X, y):
        return loss(net(X), y)

    loss.to(DEVICE)
    forward = torch.compile(forward, fullgraph=True) if OPTIONS.compile else forward

    def step():
        optimiser.zero_grad()
        forward(*next(stream)).backward()
        optimiser.step()

    return step


def make_batches(batch_size, n_outputs):
    """Return noisy labels of a linear teacher: about 20% positives, or ten levels."""
    torch.manual_seed(0)
    X = torch.randn(N_BATCHES, batch_size, 30)
    signal = X[..., :4].sum(dim=-1) / 2 + 0.5 * torch.randn(N_BATCHES, batch_size)
    y = (signal[..., None] > 0.95).float() if n_outputs == 1 else (2 * signal + 5).long().clamp(0, 9)
    return list(zip(X.to(DEVICE), y.to(DEVICE), strict=True))


def compare(metric, game, n_outputs, batch_size):
    """Alternate the two losses; the first round, which compiles, is left out."""
    torch.compiler.reset()
    batches = make_batches(batch_size, n_outputs)
    peer = nn.BCEWithLogitsLoss() if n_outputs == 1 else nn.CrossEntropyLoss()
    steps = [stepper(loss, batches, n_outputs) for loss in (peer, MetricLoss(metric, game=game))]
    seconds = np.empty((N_ROUNDS + 1, 2))
    for round_, column in np.ndindex(seconds.shape):
        start = clock()
        for _ in range(N_BATCHES):
            steps[column]()
        torch.zeros((), device=DEVICE).item()  # waits for the device
        seconds[round_, column] = (clock() - start) / N_BATCHES
    return *(1e3 * np.median(seconds[1:], axis=0)), np.median(seconds[1:, 1] / seconds[1:, 0])


if __name__ == "__main__":
    torch.set_num_threads(1)
    header("metric", "game", "outputs", "batch", "cross-entropy, ms", "metricfit, ms", "ratio")
    for case, batch_size in itertools.product(OPTIONS.cases, OPTIONS.batch):
        row(*CASES[case], batch_size, *compare(*CASES[case], batch_size))
