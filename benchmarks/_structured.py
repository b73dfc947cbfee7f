"""Data and timing for the benchmarks of sequences, trees and grids."""

import time

import numpy as np
from _common import DATA, load

from metricfit.files._conll import read_corpus
from metricfit.metrics import Taxonomy

GROUPS = {
    "open": "ADJ ADV INTJ NOUN PROPN VERB",
    "closed": "ADP AUX CCONJ DET NUM PART PRON SCONJ",
    "other": "PUNCT SYM X",
}
UPOS = Taxonomy({tag: group for group, tags in GROUPS.items() for tag in tags.split()})


def path(name):
    if not (DATA / name).exists():
        raise SystemExit(f"{name} is not under {DATA}; set METRICFIT_DATA to the folder of data sets.")
    return str(DATA / name)


def cpu_timed(function, *arguments):
    """Time work on one thread by the processor's clock, which other jobs disturb less than the wall's."""
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def pick(items, numbers):
    return [items[number] for number in numbers]


def ocr():
    """Return each word's pixels, letters and fold."""
    with np.load(path("sequences/ocr_letters.npz")) as file:
        cuts = file["offsets"][1:-1]
        letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))[file["labels"]]
        return np.split(file["pixels"], cuts), [word.tolist() for word in np.split(letters, cuts)], file["folds"]


def chunks(part):
    """Return the feature dicts and the tags of CoNLL-2000: words and parts of speech in a window of five."""
    corpus, X = read_corpus(path(f"sequences/conll2000/{part}.txt.gz")), []
    for sentence in corpus.sentences:
        X.append([])
        for place, (word, _, _) in enumerate(sentence):
            features = {"bias": 1.0, "suffix2": word[-2:], "suffix3": word[-3:]}
            features |= {"title": word.istitle(), "upper": word.isupper(), "digit": word.isdigit()}
            features |= {"first": place == 0, "last": place == len(sentence) - 1}
            for other in range(max(place - 2, 0), min(place + 3, len(sentence))):
                features[f"word{other - place}"] = sentence[other][0].lower()
                features[f"pos{other - place}"] = sentence[other][1]
            X[-1].append(features)
    return X, corpus.cells(2)


def trees(part):
    """Return the words, tags and heads of a part of the English Web Treebank."""
    corpus = read_corpus(path(f"trees/en_ewt-ud-{part}.conllu.gz"))
    return corpus.cells(1), corpus.cells(3), corpus.heads()


def stock_runs(length=19):
    """Cut the stock prices, which are in date order, into runs."""
    X, y = load("ordinal", "stocks")
    return np.split(X, len(X) // length), np.split(y, len(y) // length)


def ramps(n_sequences=167, seed=0):
    """Generate intensities that climb through five levels at their own pace, seen through heavy-tailed noise."""
    rng = np.random.default_rng(seed)
    direction, X, y = rng.normal(size=6) / 2, [], []
    for length in rng.integers(7, 31, n_sequences):
        intensity = np.clip(np.cumsum(rng.normal(4 / length, 0.35, length)) + rng.uniform(-0.5, 1.5), 0, 4)
        X.append(np.outer(intensity, direction) + rng.normal(size=6) / 2 + rng.standard_t(3, (length, 6)))
        y.append(np.rint(intensity).astype(int))
    return X, y


def noisy_digits(n_images, seed, flips=0.1):
    """Return digits with a share of their pixels flipped, the clean ones, and the edges of the grid."""
    rng = np.random.default_rng(seed)
    with np.load(path("images/mnist_5k.npz")) as file:
        clean = file["images"][rng.permutation(5000)[:n_images]].reshape(n_images, -1) > 127
    numbers = np.arange(28 * 28).reshape(28, 28)
    edges = [np.column_stack([side[:-1].ravel(), side[1:].ravel()]) for side in (numbers, numbers.T)]
    noisy = clean ^ (rng.random(clean.shape) < flips)
    return list(noisy[..., None].astype(float)), list(clean.astype(int)), np.vstack(edges)
