"""A whole Adam step of a 30-100-100-k network with MetricLoss, as a multiple of the step with cross-entropy.

With the argument ``cuda``, the network and its data are on the GPU.
"""

import itertools
import sys
import time

import numpy as np
import torch
from _common import header, row
from torch import nn

from metricfit.torch import MetricLoss

N_BATCHES, N_ROUNDS = 50, 15
DEVICE = sys.argv[1] if len(sys.argv) > 1 else "cpu"


def stepper(loss, batches, n_outputs):
    """Return a function that trains a fresh network for one step, on the next of the batches."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(30, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, n_outputs))
    optimiser, stream = torch.optim.Adam(net.to(DEVICE).parameters()), itertools.cycle(batches)

    def step():
        X, y = next(stream)
        optimiser.zero_grad()
        loss(net(X), y).backward()
        optimiser.step()

    return step


def make_batches(batch_size, n_outputs):
    """Return noisy labels of a linear teacher: about 20% positives, or ten levels."""
    torch.manual_seed(0)
    X = torch.randn(N_BATCHES, batch_size, 30)
    signal = X[..., :4].sum(dim=-1) / 2 + 0.5 * torch.randn(N_BATCHES, batch_size)
    y = (signal[..., None] > 0.95).float() if n_outputs == 1 else (2 * signal + 5).long().clamp(0, 9)
    return list(zip(X.to(DEVICE), y.to(DEVICE), strict=True))


def compare(metric, batch_size, n_outputs):
    """Alternate the two losses; the first round, which compiles, is left out."""
    batches, peer = (
        make_batches(batch_size, n_outputs),
        nn.BCEWithLogitsLoss() if n_outputs == 1 else nn.CrossEntropyLoss(),
    )
    steps = [stepper(loss, batches, n_outputs) for loss in (peer, MetricLoss(metric))]
    seconds = np.empty((N_ROUNDS + 1, 2))
    for round_, column in np.ndindex(seconds.shape):
        start = time.perf_counter()
        for _ in range(N_BATCHES):
            steps[column]()
        torch.zeros((), device=DEVICE).item()  # waits for the device
        seconds[round_, column] = (time.perf_counter() - start) / N_BATCHES
    return *(1e3 * np.median(seconds[1:], axis=0)), np.median(seconds[1:, 1] / seconds[1:, 0])


if __name__ == "__main__":
    header("threads", "metric", "outputs", "batch", "cross-entropy, ms", "metricfit, ms", "ratio")
    for threads in (1, 2) if DEVICE == "cpu" else (1,):
        torch.set_num_threads(threads)
        for metric, n_outputs in (("f1", 1), ("mcc", 1), ("accuracy", 10), ("absolute", 10)):
            for batch_size in (256, 4096):
                row(threads, metric, n_outputs, batch_size, *compare(metric, batch_size, n_outputs))
