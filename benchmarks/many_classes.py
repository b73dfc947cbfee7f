"""Macro-F1 of networks with one class a row, beside cross-entropy, at batches of 16 and 128.

``tables`` trains a linear model and one of two layers on the multiclass sets. ``tokens`` tags NCBI disease from a
window of five words. ``choose`` compares smoothings on validation rows, of splits that the test figures do not use.
"""

import gzip
import sys
from collections import Counter
from itertools import pairwise, product

import numpy as np
import torch
from _common import DATA, header, load, names, paired, row, split
from torch import nn

from metricfit.metrics import get
from metricfit.torch import MetricLoss

MODELS, BATCHES = {"linear": (), "two layers": (100, 100)}, (16, 128)
SMOOTHINGS, N_SPLITS = (0.3, 1, 3), 3


def macro_f1(loss, net, data, batch_size, rate, n_steps):
    """Return the macro-F1 of the loss's own decision on the held-out rows, and that of the largest score."""
    X, X_held, y, y_held = data
    optimiser = torch.optim.Adam(net.parameters(), rate, fused=True)
    for step, rows in enumerate(torch.randint(len(y), (n_steps, batch_size))):
        optimiser.param_groups[0]["lr"] = rate * (1 - 0.98 * step / n_steps)
        optimiser.zero_grad()
        loss(net(X[rows]), y[rows]).backward()
        optimiser.step()
    scores = net(X_held).detach()
    largest = scores.argmax(dim=1)
    return [
        get("macro_f1")(y_held, own)
        for own in (loss.predict(scores) if isinstance(loss, MetricLoss) else largest, largest)
    ]


def on_table(loss, widths, batch_size, data, seed):
    torch.manual_seed(seed)
    sizes = [data[0].shape[1], *widths, int(max(data[2].max(), data[3].max())) + 1]
    net = nn.Sequential(*[layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())][:-1])
    return macro_f1(loss, net, data, batch_size, 0.01 if widths else 0.1, 300)


def table_values(makers, seeds, validates=False):
    """Return values by model and batch, set, split, loss and decision."""
    sets = names("multiclass")
    values = np.empty((len(MODELS) * len(BATCHES), len(sets), len(seeds), len(makers), 2))
    for (place, name), (number, seed) in product(enumerate(sets), enumerate(seeds)):
        X, y = load("multiclass", name)
        X, X_held, y, y_held = split(X, np.unique(y, return_inverse=True)[1], seed)
        X, X_held, y, y_held = split(X, y, seed) if validates else (X, X_held, y, y_held)
        data = torch.tensor(X).float(), torch.tensor(X_held).float(), torch.tensor(y), y_held
        for own, (widths, batch_size) in zip(values, product(MODELS.values(), BATCHES), strict=True):
            own[place, number] = [on_table(make(), widths, batch_size, data, seed) for make in makers]
    return sets, values


def tables():
    sets, values = table_values([nn.CrossEntropyLoss, lambda: MetricLoss("macro_f1")], range(N_SPLITS))
    header(
        "model", "batch", "cross-entropy", "metricfit", "difference", "worst set", "by the largest score", "its worst"
    )
    for own, (model, batch_size) in zip(values, product(MODELS, BATCHES), strict=True):
        cells = []
        for leads in np.moveaxis(own[:, :, 1] - own[:, :, 0], -1, 0):
            worst = leads.mean(axis=1).argmin()
            cells += [paired(leads.mean(axis=0)), f"{sets[worst]}, {paired(leads[worst])}"]
        row(model, batch_size, *own[..., 0].mean(axis=(0, 1)), *cells)


def windows():
    """Return the training, development and test tokens: the numbers of five words and of their endings, and the tag."""
    parts = []
    for name in ("train", "devel", "test"):
        with gzip.open(DATA / "text" / "ncbi_disease" / f"{name}.tsv.gz", "rt") as file:
            parts.append([line.split() for line in file if line.strip()])
    features = [[(word.lower(), "-" + word[-3:]) for word, _ in part] for part in parts]
    counts = Counter(feature for pair in features[0] for feature in pair)
    numbers = {feature: place for place, (feature, _) in enumerate(counts.most_common(4000), 1)}
    for own, part in zip(features, parts, strict=True):
        codes = torch.tensor([[numbers.get(feature, 0) for feature in pair] for pair in own])
        yield (
            torch.hstack([codes.roll(shift, 0) for shift in range(-2, 3)]),
            torch.tensor(["OBI".index(tag[0]) for _, tag in part]),
        )


def token_values(makers, seeds, validates=False):
    (X, y), *held = windows()
    (X_held, y_held), values = held[not validates], np.empty((len(BATCHES), len(seeds), len(makers), 2))
    for batch, number, column in np.ndindex(values.shape[:3]):
        torch.manual_seed(seeds[number])
        net = nn.Sequential(nn.Embedding(4001, 12), nn.Flatten(), nn.Linear(120, 48), nn.ReLU(), nn.Linear(48, 3))
        nn.init.normal_(net[0].weight, std=0.1)
        values[batch, number, column] = macro_f1(
            makers[column](), net, (X, X_held, y, y_held), BATCHES[batch], 0.01, 1500
        )
    return values


def tokens():
    values = token_values([nn.CrossEntropyLoss, lambda: MetricLoss("macro_f1")], range(N_SPLITS))
    header("NCBI tokens, batch", "cross-entropy", "metricfit", "difference", "by the largest score")
    for own, batch_size in zip(values, BATCHES, strict=True):
        row(batch_size, *own[..., 0].mean(axis=0), *map(paired, (own[:, 1] - own[:, 0]).T))


def choose():
    makers = [nn.CrossEntropyLoss, *(lambda own=own: MetricLoss("macro_f1", smoothing=own) for own in SMOOTHINGS)]
    of_tables = table_values(makers, [5], validates=True)[1].mean(axis=(1, 2))
    of_tokens = token_values(makers, [5], validates=True).mean(axis=1)
    print("Each cell: the loss's own decision / the largest score.")
    header("model", "batch", "cross-entropy", *(f"smoothing {own}" for own in SMOOTHINGS))
    for case, own in zip(product([*MODELS, "tokens"], BATCHES), [*of_tables, *of_tokens], strict=True):
        row(*case, *(f"{decided:.3f} / {largest:.3f}" for decided, largest in own))


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for part in sys.argv[1:] or ["choose", "tables", "tokens"]:
        globals()[part]()
