"""A small U-Net trained on Dice or mean IoU, beside cross-entropy alone, with soft Dice, and with the Lovasz loss.

Every loss gets the same network, crops, schedule and seeds. Each trained network is scored as it is, and with its
decision tuned on validation images: the best threshold, or the best offset for each class. Arguments name the data
sets.
"""

import sys

import numpy as np
import torch
from _common import DATA, header, paired, row
from _segmentation_rivals import RIVALS
from torch import nn
from torch.nn import functional

from metricfit.decisions._prices import best_offsets
from metricfit.decisions._threshold import best_threshold
from metricfit.metrics import get
from metricfit.torch import MetricLoss

METRICS = {"crackforest": "dice", "magnetic_tile": "dice", "camvid": "miou"}
N_SEEDS, N_STEPS, BATCH, CROP, IGNORED = 5, 1500, 8, 48, -100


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


def train(loss, data, seed):
    """Return the scores of the validation and of the test images."""
    torch.manual_seed(seed)
    (images, masks), rng = data[0], np.random.default_rng(seed)
    net = UNet(images.shape[1], 1 if masks.max() == 1 else 11).to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=N_STEPS, pct_start=0.1)
    for _ in range(N_STEPS):
        batch, target = crops(images, masks, rng)
        optimiser.zero_grad()
        loss(net(batch), target).backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        return [net.eval()(images) for images, _ in data[1:]]


def value(metric, masks, predicted):
    known = masks != IGNORED
    return get(metric)(masks[known].numpy(), predicted[known].numpy())


def rival_values(metric, scores, data):
    """Return the test metric of the plain decision, and of the one tuned on the validation images."""
    (valid, test), (_, valid_masks), (_, test_masks) = scores, *data[1:]
    known = valid_masks != IGNORED
    rows, truth = valid.movedim(1, -1)[known].double().numpy(), valid_masks[known].numpy()
    if test.shape[1] == 1:
        decisions = [test[:, 0] > cut for cut in (0.0, best_threshold(get(metric), rows[:, 0], truth == 1, None).value)]
    else:
        offsets = torch.tensor(best_offsets(get(metric), rows, truth, np.ones(len(truth))))
        decisions = [test.argmax(dim=1), (test + offsets[:, None, None]).argmax(dim=1)]
    return [value(metric, test_masks, decision.long()) for decision in decisions]


def own_values(metric, data, seed):
    loss = MetricLoss(metric)
    valid, test = train(loss, data, seed)
    plain = value(metric, data[2][1], loss.predict(test))
    return [plain, value(metric, data[2][1], loss.calibrate(valid, data[1][1]).predict(test))]


def show(name, rivals, ours):
    """Each argument holds a plain and a tuned value for each seed. The strongest rival is the best on the test mean."""
    columns = [values for pair in rivals for values in np.transpose(pair)]
    strongest, ours = max(columns, key=np.mean), np.transpose(ours)
    cells = [" / ".join(f"{mean:.3f}" for mean in np.mean(pair, axis=0)) for pair in [*rivals, ours.T]]
    row(name, METRICS[name], *cells, *(paired(own - strongest) for own in ours))


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    header("set", "metric", *RIVALS, "metricfit", "plain, less strongest", "calibrated, less strongest")
    for name in sys.argv[1:] or METRICS:
        metric, splits = METRICS[name], list(enumerate(parts(name, seed) for seed in range(N_SEEDS)))
        rivals = [
            [rival_values(metric, train(loss, data, seed), data) for seed, data in splits] for loss in RIVALS.values()
        ]
        show(name, rivals, [own_values(metric, data, seed) for seed, data in splits])
