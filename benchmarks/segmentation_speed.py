"""The loss alone on 8 x 512 x 512 pixels, forward and backward, beside cross-entropy plus soft Dice.

It runs on a GPU if there is one, and otherwise on one thread. Memory is the most that tensors hold at once beyond the
inputs, the gradient included, as PyTorch's profiler counts it.
"""

import time

import numpy as np
import torch
from _common import header, row
from _segmentation_rivals import RIVALS
from torch.profiler import profile

from metricfit.torch import MetricLoss

DEVICE, N_ROUNDS, clock = (
    ("cuda", 50, time.perf_counter) if torch.cuda.is_available() else ("cpu", 3, time.process_time)
)


def step(loss, scores, masks):
    start = clock()
    torch.autograd.grad(loss(scores, masks), scores)[0][0, 0, 0, 0].item()  # waits for the device
    return clock() - start


def peak_megabytes(loss, scores, masks):
    with profile(profile_memory=True) as recorded:
        step(loss, scores, masks)
    events = [event for event in recorded.profiler.kineto_results.events() if event.name() == "[memory]"]
    return np.cumsum([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]).max() / 1e6


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    header("metric", "channels", "per_sample", "rival, ms", "metricfit, ms", "ratio", "rival, MB", "metricfit, MB")
    for metric, n_channels in (("dice", 1), ("miou", 4)):
        scores = torch.randn(8, n_channels, 512, 512, device=DEVICE, requires_grad=True)
        masks = (torch.randint(max(2, n_channels), (8, 512, 512)) * (torch.rand(8, 512, 512) < 0.2)).to(DEVICE)
        for per_sample in (False, True):
            losses = RIVALS["plus Dice"], MetricLoss(metric, per_sample=per_sample)
            seconds = np.array([[step(loss, scores, masks) for loss in losses] for _ in range(N_ROUNDS + 1)])[1:]
            times = *(f"{ms:.3g}" for ms in 1e3 * np.median(seconds, axis=0)), np.median(seconds[:, 1] / seconds[:, 0])
            sizes = (f"{peak_megabytes(loss, scores, masks):.0f}" for loss in losses)
            row(metric, n_channels, per_sample, *times, *sizes)
