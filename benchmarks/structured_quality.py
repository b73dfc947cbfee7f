"""The taggers' test cost beside a CRF's (``smoothing=inf``: log loss, then the cheapest labels), over ten splits.

Each side picks among equally many settings on a split's validation part. Name parts to run only those:
trees, ordinal, letters, grid.
"""

import itertools
import sys

import numpy as np
from _common import header, paired, row
from _structured import UPOS, noisy_digits, ocr, pick, ramps, stock_runs, trees

from metricfit import GraphTagger, SequenceTagger
from metricfit.estimators.taggers._text import sentence_features

N_SPLITS = 10


def arguments(data):
    """Name the features, the labels and, if there are any, the nodes' weights."""
    return dict(zip(("X", "y", "node_weights"), data, strict=False))


def cost(model, data):
    """Return the mean cost; accuracy's is its error."""
    return (model.metric == "accuracy") - model.score(**arguments(data))


def tuned(make, settings, train, validation, test):
    models = [make(smoothing=smoothing, C=C).fit(**arguments(train)) for smoothing, C in settings]
    return cost(min(models, key=lambda model: cost(model, validation)), test)


def compare(name, make, splits, smoothings, Cs, crf_Cs):
    ours, theirs = list(itertools.product(smoothings, Cs)), [(np.inf, C) for C in crf_Cs]
    costs = np.array(
        [
            [tuned(make, theirs, *split), tuned(make, ours, *split), cost(make().fit(**arguments(split[0])), split[2])]
            for split in splits
        ]
    )
    means, differences = (f"{mean:.4f}" for mean in costs.mean(axis=0)), costs[:, 1:] - costs[:, :1]
    row(name, *means, *map(paired, differences.T))


def random_splits(data, n_train, n_validation):
    for seed in range(N_SPLITS):
        order = np.random.default_rng(seed).permutation(len(data[0]))
        yield [[pick(part, numbers) for part in data] for numbers in np.split(order, [n_train, n_train + n_validation])]


def run_trees():
    X, y = [], []
    for part in ("dev", "test"):
        for words, tags, heads in zip(*trees(part), strict=True):
            edges = [(head - 1, place) for place, head in enumerate(heads) if head]
            X.append((sentence_features([[word] for word in words], heads), edges))
            y.append(tags)

    def make(**settings):
        return GraphTagger(UPOS, **settings)

    compare("EWT trees, taxonomy", make, random_splits((X, y), 1400, 600), (0.3, 1), (0.3, 1), (1, 3, 10, 30))


def run_ordinal():
    for name, (X, y), sizes in (("stocks", stock_runs(), (25, 10)), ("generated", ramps(), (84, 36))):
        # Scaling uses no labels. As in the paper, an edge's features are the sizes of the changes along it.
        X = [(x - np.vstack(X).mean(axis=0)) / np.vstack(X).std(axis=0) for x in X]
        X = [(x, np.abs(np.diff(x, axis=0))) for x in X]
        for weighted, metric in itertools.product((False, True), ("accuracy", "absolute", "squared")):
            weights = [np.arange(1.0, len(tags) + 1) ** weighted for tags in y]
            splits = random_splits((X, y, [part / part.sum() for part in weights]), *sizes)

            def make(metric=metric, **settings):
                return SequenceTagger(metric, **settings)

            title = f"{name}, {metric.replace('accuracy', 'zero-one')}{', weighted' * weighted}"
            compare(title, make, splits, (1, 10), (0.1, 1, 10), (0.03, 0.1, 0.3, 1, 3, 10))


def run_letters():
    X, y, folds = ocr()
    roles = [np.minimum((folds.astype(int) - first) % 10, 2) for first in range(N_SPLITS)]
    splits = [[[pick(part, np.flatnonzero(role == use)) for part in (X, y)] for use in range(3)] for role in roles]
    compare("OCR, zero-one", SequenceTagger, splits, (0.3, 1), (0.3, 1), (0.1, 0.3, 1, 3))


def run_grid():
    errors = []
    for seed in range(N_SPLITS):
        images, y, grid = noisy_digits(120, seed)
        errors.append([])
        for edges, settings in (([], {}), (grid, {"smoothing": np.inf}), (grid, {})):
            X = [(image, edges) for image in images]
            errors[-1].append(cost(GraphTagger(**settings).fit(X[:20], y[:20]), (X[20:], y[20:])))
    errors = np.array(errors)
    header("pixel error", "no edges", "CRF on the grid", "default on the grid", "against no edges", "against the CRF")
    row(
        "digits",
        *(f"{mean:.4f}" for mean in errors.mean(axis=0)),
        *(paired(errors[:, 2] - errors[:, i]) for i in (0, 1)),
    )


if __name__ == "__main__":
    header("test cost", "CRF, tuned", "tuned", "default", "tuned less CRF", "default less CRF")
    for part in sys.argv[1:] or ("trees", "ordinal", "letters", "grid"):
        {"trees": run_trees, "ordinal": run_ordinal, "letters": run_letters, "grid": run_grid}[part]()
