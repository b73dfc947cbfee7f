"""A small U-Net trained on Dice or mean IoU, beside MONAI's DiceCELoss, cross-entropy, soft Dice and the Lovasz loss.

Every loss gets the same network, crops, schedule and seeds. Each trained network is scored as it is, and with its
decision tuned on validation images: the best threshold, or the best offset for each class. It trains on a GPU if
there is one.
"""

import argparse

import numpy as np
import torch
from _common import DATA, header, paired, row
from _segmentation_rivals import RIVALS
from joblib import Parallel, delayed
from torch import nn
from torch.nn import functional

from metricfit.decisions._prices import best_offsets
from metricfit.decisions._threshold import best_threshold
from metricfit.metrics import get
from metricfit.torch import MetricLoss

# The data set and the metric of each job, and whether that is the mean of each image's value.
JOBS = {
    "crackforest": ("crackforest", "dice", False),
    "magnetic_tile": ("magnetic_tile", "dice", False),
    "each_tile": ("magnetic_tile", "dice", True),
    "camvid": ("camvid", "miou", False),
}
BATCH, CROP, IGNORED = 8, 48, -100
N_CALIBRATING, N_DRAWS = (2, 5, 10), 3
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def block(n_in, n_out):
    layers = []
    for width in (n_in, n_out):
        layers += [nn.Conv2d(width, n_out, 3, padding=1, bias=False), nn.BatchNorm2d(n_out), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, n_in, n_out):
        super().__init__()
        width = 8 if n_out == 1 else 16
        self.down = nn.ModuleList([block(n_in, 8), block(8, 16), block(16, 32)])
        self.up = nn.ModuleList([block(48, 16), block(24, width)])
        self.head = nn.Conv2d(width, n_out, 1)

    def forward(self, images):
        skips = [self.down[0](images)]
        for layer in self.down[1:]:
            skips.append(layer(functional.max_pool2d(skips[-1], 2)))
        features = skips.pop()
        for layer in self.up:
            features = layer(torch.cat([functional.interpolate(features, scale_factor=2), skips.pop()], dim=1))
        return self.head(features)


def parts(name, seed):
    """Return the training, validation and test images with their masks. CamVid keeps its published split."""
    with np.load(DATA / "segmentation" / f"{name}.npz") as file:
        images, masks = torch.tensor(file["images"]).float(), torch.tensor(file["masks"]).long()
        split = file.get("split")
    if split is None:
        split = np.digitize(np.random.default_rng(seed).permutation(len(masks)) / len(masks), [0.55, 0.7])
    images = images[:, None] if images.ndim == 3 else images.movedim(3, 1)
    if name != "crackforest":  # at half the size a crop holds most of an image; a crack would vanish
        images, masks = functional.avg_pool2d(images, 2), masks[:, ::2, ::2]
    images = (images - images.mean(dim=(1, 2, 3), keepdim=True)) / images.std(dim=(1, 2, 3), keepdim=True)
    masks[masks == 11] = IGNORED
    return [(images[split == part], masks[split == part]) for part in range(3)]


def crops(images, masks, rng):
    """Return a batch of random crops, of which half are mirrored."""
    height, width = masks.shape[1:]
    places = rng.integers([len(masks), height - CROP + 1, width - CROP + 1], size=(BATCH, 3))
    batch = []
    for part in (images, masks):
        cut = torch.stack([part[i, ..., top : top + CROP, left : left + CROP] for i, top, left in places])
        batch.append(torch.cat([cut[::2], cut[1::2].flip(-1)]))
    return batch[0].contiguous(memory_format=torch.channels_last), batch[1]


def train(loss, data, seed, n_steps):
    """Return the scores of the validation and of the test images."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(seed)
    (images, masks), rng = (part.to(DEVICE) for part in data[0]), np.random.default_rng(seed)
    net = UNet(images.shape[1], 1 if masks.max() == 1 else 11).to(DEVICE, memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=n_steps, pct_start=0.1)
    for _ in range(n_steps):
        batch, target = crops(images, masks, rng)
        optimiser.zero_grad()
        loss(net(batch), target).backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        return [net.eval()(images.to(DEVICE)).cpu() for images, _ in data[1:]]


def value(job, masks, predicted):
    """An image with nothing to find and nothing found has a Dice of 1."""
    _, metric, per_image = JOBS[job]
    if per_image:
        dice = 2 * (masks * predicted).sum(dim=(1, 2)) / (masks + predicted).sum(dim=(1, 2))
        return float(dice.nan_to_num(1).mean())
    known = masks != IGNORED
    return get(metric)(masks[known].numpy(), predicted[known].numpy())


def rival_values(job, scores, data):
    """Return the test metric of the plain decision, and of the one tuned on the validation images."""
    (valid, test), (_, valid_masks), (_, test_masks), (_, metric, per_image) = scores, *data[1:], JOBS[job]
    known = valid_masks != IGNORED
    rows, truth = valid.movedim(1, -1)[known].double().numpy(), valid_masks[known].numpy()
    if test.shape[1] > 1:
        offsets = torch.tensor(best_offsets(get(metric), rows, truth, np.ones(len(truth))))
        decisions = [test.argmax(dim=1), (test + offsets[:, None, None]).argmax(dim=1)]
    elif per_image:
        tuned = max(np.linspace(-8, 8, 65), key=lambda cut: value(job, valid_masks, (valid[:, 0] > cut).long()))
        decisions = [test[:, 0] > cut for cut in (0.0, tuned)]
    else:
        decisions = [test[:, 0] > cut for cut in (0.0, best_threshold(get(metric), rows[:, 0], truth == 1, None).value)]
    return [value(job, test_masks, decision.long()) for decision in decisions]


def own_values(job, data, seed, n_steps):
    """Return the test metric of the plain decision, of the calibrated one, and of those calibrated on a few images."""
    loss, rng = MetricLoss(JOBS[job][1], per_sample=JOBS[job][2]), np.random.default_rng(seed)
    (valid, test), (_, masks), (_, test_masks) = train(loss, data, seed, n_steps), *data[1:]
    plain, usable = value(job, test_masks, loss.predict(test)), np.flatnonzero((masks > 0).any(dim=(1, 2)))

    def calibrated(images):
        return value(job, test_masks, loss.calibrate(valid[images], masks[images]).predict(test))

    draws = [[rng.choice(usable, size, replace=False) for _ in range(N_DRAWS)] for size in N_CALIBRATING]
    return [plain, calibrated(slice(None)), *(np.mean(list(map(calibrated, own))) for own in draws)]


def values_of_seed(job, rivals, seed, n_steps):
    data = parts(JOBS[job][0], seed)
    values = [rival_values(job, train(RIVALS[name], data, seed, n_steps), data) for name in rivals]
    return [*values, own_values(job, data, seed, n_steps)]


def show(job, rivals, ours):
    """Each argument holds values for each seed. The strongest rival is the best on the test mean."""
    columns = [values for pair in rivals for values in np.transpose(pair)]
    strongest, (plain, _, *of_few) = max(columns, key=np.mean), np.transpose(ours)
    cells = [" / ".join(f"{mean:.3f}" for mean in np.mean(pair, axis=0)[:2]) for pair in [*rivals, ours]]
    row(job, *cells, paired(plain - strongest), *(paired(own - plain) for own in of_few))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--rivals", nargs="+", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args()
    gains = (f"gain of calibrate on {size}" for size in N_CALIBRATING)
    header("job", *options.rivals, "metricfit", "plain, less strongest", *gains)
    for job in options.jobs:
        runs = (delayed(values_of_seed)(job, options.rivals, seed, options.steps) for seed in range(options.seeds))
        *rivals, ours = zip(*Parallel(options.processes)(runs), strict=True)
        show(job, rivals, ours)
