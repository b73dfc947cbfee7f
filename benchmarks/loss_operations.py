"""The operations that an eager step of a loss launches, forward and backward. Views launch nothing."""

import torch
from _common import header, row
from _segmentation_rivals import RIVALS
from torch.utils._python_dispatch import TorchDispatchMode

from metricfit.torch import MetricLoss


class Counting(TorchDispatchMode):
    n_operations = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        self.n_operations += not function.is_view
        return function(*arguments, **keywords or {})


def count(loss, n_channels):
    """Count the second step, since the first also sends a few constants to the device."""
    scores, masks = torch.randn(2, n_channels, 8, 8, requires_grad=True), torch.randint(max(2, n_channels), (2, 8, 8))
    masks = masks if n_channels > 1 else masks.float()
    loss(scores, masks)
    with Counting() as mode:
        torch.autograd.grad(loss(scores, masks), scores)
    return mode.n_operations


if __name__ == "__main__":
    header("metric", "channels", "cross-entropy", "plus soft Dice", "metricfit")
    for metric, n_channels in ("dice", 1), ("f2", 1), ("mcc", 1), ("miou", 4), ("macro_f1", 4), ("mcc", 4):
        losses = RIVALS["cross-entropy"], RIVALS["plus Dice"], MetricLoss(metric)
        row(metric, n_channels, *(count(loss, n_channels) for loss in losses))
