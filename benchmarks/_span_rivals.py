"""The data of the span benchmarks, and their rivals: CRFsuite, and its model with a bias on the tag O."""

import tempfile
from functools import cache
from typing import NamedTuple

import numpy as np
from _structured import cpu_timed, path

from metricfit.estimators.taggers._text import sentence_features
from metricfit.files._conll import read_corpus

# CRFsuite's (c1, c2): its default, two weaker penalties, and the setting of the sklearn-crfsuite tutorial.
PENALTIES = (0, 1), (0, 0.1), (0, 0.01), (0.1, 0.1)


class Sentences(NamedTuple):
    X: list
    y: list

    def part(self, start, stop):
        return Sentences(self.X[start:stop], self.y[start:stop])


def read(name):
    sentences = read_corpus(path(name)).sentences
    X = [sentence_features([token[:-1] for token in sentence]) for sentence in sentences]
    return Sentences(X, [[token[-1] for token in sentence] for sentence in sentences])


@cache
def corpus(name):
    """Return the training, development and test sentences. CoNLL-2000's last tenth of training is for development."""
    if name == "NCBI":
        return tuple(read(f"text/ncbi_disease/{part}.tsv.gz") for part in ("train", "devel", "test"))
    train, test = (read(f"sequences/conll2000/{part}.txt.gz") for part in ("train", "test"))
    n_train = len(train.y) * 9 // 10
    return train.part(0, n_train), train.part(n_train, None), test


def training_set(name, tenth):
    """Return all the training sentences, or one tenth of them in a run, so that documents stay whole."""
    train = corpus(name)[0]
    size = len(train.y) // 10
    return train if tenth is None else train.part(tenth * size, (tenth + 1) * size)


class ChainScores(NamedTuple):
    """A fitted CRF's scores of some sentences."""

    tags: list
    emissions: list
    transitions: np.ndarray

    def viterbi(self, biases):
        """Return, for each bias on the score of O, the best path of each sentence. Paths keep to BIO."""
        banned = [[b[0] == "I" and a[1:] != b[1:] for b in self.tags] for a in ["O", *self.tags]]
        start, transitions = np.where(banned[0], -np.inf, 0), np.where(banned[1:], -np.inf, self.transitions)
        tags, each = np.array(self.tags, dtype=object), np.arange(len(biases))
        shifts = np.outer(biases, tags == "O")
        paths = []
        for emissions in self.emissions:
            best, choices = start + emissions[0] + shifts, []
            for scores in emissions[1:]:
                totals = best[:, :, None] + transitions
                choices.append(totals.argmax(axis=1))
                best = totals.max(axis=1) + scores + shifts
            backwards = [best.argmax(axis=1)]
            for choice in reversed(choices):
                backwards.append(choice[each, backwards[-1]])
            paths.append(tags[np.transpose(backwards[::-1])].tolist())
        return list(zip(*paths, strict=True))


def _scores(tagger, X):
    info, tags = tagger.info(), tagger.labels()
    coef, zeros = {}, np.zeros(len(tags))
    for (feature, tag), weight in info.state_features.items():
        coef.setdefault(feature, zeros.copy())[tags.index(tag)] = weight
    emissions = [np.array([sum(coef.get(name, zeros) for name in token) for token in sentence]) for sentence in X]
    return ChainScores(tags, emissions, np.array([[info.transitions.get((a, b), 0.0) for b in tags] for a in tags]))


class CrfsuiteFit(NamedTuple):
    seconds: float
    predicted: list  # for the development and the test sentences
    scores: list  # likewise


def fit_crfsuite(name, tenth, c1, c2):
    """Fit by 100 iterations of L-BFGS, as the sklearn-crfsuite tutorial does."""
    import pycrfsuite

    def train(file):
        settings = {"c1": c1, "c2": c2, "max_iterations": 100, "feature.possible_transitions": True}
        trainer = pycrfsuite.Trainer(params=settings, verbose=False)
        for features, tags in zip(*sentences, strict=True):
            trainer.append(features, tags)
        trainer.train(file)

    sentences, tagger = training_set(name, tenth), pycrfsuite.Tagger()
    with tempfile.NamedTemporaryFile() as file:
        seconds = cpu_timed(train, file.name)[1]
        tagger.open(file.name)
    held_out = corpus(name)[1:]
    predicted = [[tagger.tag(features) for features in part.X] for part in held_out]
    return CrfsuiteFit(seconds, predicted, [_scores(tagger, part.X) for part in held_out])
