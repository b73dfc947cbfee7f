"""Networks trained on a metric and decided at 0, beside cross-entropy at 0.5 and at a tuned threshold.

Two layers of 100 ReLU units, Adam, batch 128, 100 epochs, on the first ten of the AP-Perf authors' splits. A fifth of
the training rows pick the epoch, and the rival's threshold. Arguments name the parts to run; the default is all.
"""

import sys

import numpy as np
import pandas as pd
import torch
from _common import DATA, header, load, paired, row
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from torch import nn

from metricfit.decisions._threshold import best_threshold
from metricfit.metrics import ConfusionMetric
from metricfit.torch import MetricLoss

SMALL = ["whitewine", "abalone", "pageblocks"]
SETS = [*SMALL, "eegeye", "californiahousing", "censusdomains"]
MAIN, OTHERS = ["f1", "f2", "mcc"], ["gpr", "kappa", "accuracy"]
N_SPLITS = 10


def parts(name, number):
    """Return the training, validation and test rows. Split d of MNIST is digit d against the rest."""
    if name == "mnist":
        with np.load(DATA / "images" / "mnist_5k.npz") as file:
            X, y = file["images"].reshape(-1, 784) / 255, (file["labels"] == number).astype(int)
        used = np.random.default_rng(number).random(len(y)) < 0.7
    else:
        X, y = load("binary", name)
        used = pd.read_csv(next((DATA / "splits").glob(f"{name}.csv*")))[f"split{number + 1}"].to_numpy() == 0
    train, valid = train_test_split(np.flatnonzero(used), test_size=0.2, random_state=number, stratify=y[used])
    X = X if name == "mnist" else StandardScaler().fit(X[train]).transform(X)
    return [(torch.tensor(X[rows], dtype=torch.float32), y[rows]) for rows in (train, valid, np.flatnonzero(~used))]


def train(loss, data, seed, batch_size=128, n_epochs=100):
    """Return the validation and test scores after each epoch."""
    torch.manual_seed(seed)
    X, y = data[0][0], torch.tensor(data[0][1], dtype=torch.float32)
    net = nn.Sequential(nn.Linear(X.shape[1], 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 1))
    optimiser, history = torch.optim.Adam(net.parameters(), fused=True), []
    for _ in range(n_epochs):
        for rows in torch.randperm(len(y)).split(batch_size):
            optimiser.zero_grad()
            loss(net(X[rows])[:, 0], y[rows]).backward()
            optimiser.step()
        with torch.no_grad():
            history.append([net(features)[:, 0].double().numpy() for features, _ in data[1:]])
    return history


def select(metric, history, data, tuned=False):
    """Return the validation and test metric of the best validation epoch."""
    metric, (_, y_valid), (_, y_test) = ConfusionMetric(metric), *data[1:]
    cuts = [best_threshold(metric, valid, y_valid == 1, None).value if tuned else 0.0 for valid, _ in history]
    values = [metric(y_valid, valid > cut) for (valid, _), cut in zip(history, cuts, strict=True)]
    best = int(np.argmax(values))
    return values[best], metric(y_test, history[best][1] > cuts[best])


def compare(sets, metrics, game="auto", **schedule):
    header("set", "metric", "cut at 0.5", "tuned cut", "metricfit", "less tuned")
    results = np.empty((len(sets), len(metrics), N_SPLITS, 3))
    for name, found in zip(sets, results, strict=True):
        for number in range(N_SPLITS):
            data = parts(name, number)
            rival = train(nn.BCEWithLogitsLoss(), data, number, **schedule)
            for column, metric in enumerate(metrics):
                ours = train(MetricLoss(metric, game=game), data, number, **schedule)
                runs = (rival, False), (rival, True), (ours, False)
                found[column, number] = [select(metric, history, data, tuned)[1] for history, tuned in runs]
        for metric, values in zip(metrics, found, strict=True):
            show(name, metric, values)
    for metric, values in zip(metrics, results.mean(axis=0), strict=True):
        show("mean", metric, values)
    for group in (MAIN, OTHERS):
        if set(group) <= set(metrics):
            show("mean", ", ".join(group), results[:, np.isin(metrics, group)].mean(axis=(0, 1)))


def show(name, metric, values):
    row(name, metric, *values.mean(axis=0), paired(values[:, 2] - values[:, 1]))


def choose(name, settings, **fixed):
    """Compare settings on the validation rows of two splits that the test figures do not use."""
    header(name, *SETS, "mean validation metric", "less the first")
    first = None
    for setting in settings:
        values = np.empty((len(SETS), 2, len(MAIN)))
        for place, number, column in np.ndindex(values.shape):
            data, metric = parts(SETS[place], N_SPLITS + number), MAIN[column]
            history = train(MetricLoss(metric, **{name: setting}, **fixed), data, number)
            values[place, number, column] = select(metric, history, data)[0]
        first = values if first is None else first
        row(setting, *values.mean(axis=(1, 2)), f"{values.mean():.4f}", paired((values - first).mean(axis=2).ravel()))


PARTS = {
    "game": lambda: choose("game", ["fixed_count", "tangent"]),
    "smoothing": lambda: choose("smoothing", [0.1, 0.3, 1.0, 3.0], game="fixed_count"),
    "main": lambda: compare(SETS, MAIN),
    "others": lambda: compare(SMALL, OTHERS),
    "free": lambda: compare(SMALL, MAIN + OTHERS, "free_count", batch_size=25, n_epochs=10),
    "mnist": lambda: compare(["mnist"], MAIN, n_epochs=30),
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
