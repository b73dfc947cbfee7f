"""The default tagger on a small treebank beside CRFsuite, and the time of a star's game beside a chain's.

Name ``treebank`` or ``star`` to run only one part.
"""

import sys
import tempfile

import numpy as np
from _common import header, paired, row
from _span_rivals import PENALTIES
from _structured import cpu_timed, trees

from metricfit import SequenceTagger, solve_graph
from metricfit.estimators.taggers._text import sentence_features

N_WORDS = 10_000


def plain_features(words):
    """Return the few features that a first tagger usually has."""
    padded = ["<s>", *(word.lower() for word in words), "</s>"]
    return [
        {"bias": 1.0, "word": padded[place + 1], "before": padded[place], "after": padded[place + 2]}
        | {"suffix2": word[-2:], "suffix3": word[-3:], "title": word.istitle(), "digit": word.isdigit()}
        for place, word in enumerate(words)
    ]


def fit_crfsuite(X, y, c1, c2):
    import pycrfsuite

    settings = {"c1": c1, "c2": c2, "max_iterations": 100, "feature.possible_transitions": True}
    trainer, tagger = pycrfsuite.Trainer(params=settings, verbose=False), pycrfsuite.Tagger()
    for features, tags in zip(X, y, strict=True):
        trainer.append(features, tags)
    with tempfile.NamedTemporaryFile() as file:
        trainer.train(file.name)
        tagger.open(file.name)
    return lambda X: [tagger.tag(features) for features in X]


def accuracies(predict, X, y):
    """Return the accuracy on each tenth of the sentences."""
    right = np.concatenate(predict(X)) == np.concatenate(y)
    return np.array([part.mean() for part in np.array_split(right, 10)])


def run_treebank():
    """Train on the first words of the English Web Treebank's development part. The rest of it chooses for CRFsuite."""
    (words, tags, _), (test_words, test_tags, _) = trees("dev"), trees("test")
    n_train = int(np.searchsorted(np.cumsum([len(sentence) for sentence in words]), N_WORDS))
    header("features", "model", "accuracy", "less tuned CRFsuite", "CPU seconds of one fit")
    for name, describe in (("plain", plain_features), ("built in", lambda words: sentence_features(list(zip(words))))):
        X, X_test = list(map(describe, words)), list(map(describe, test_words))
        train = X[:n_train], tags[:n_train]
        SequenceTagger().fit(X[:200], tags[:200])  # compiles, or loads what was compiled
        rivals = [cpu_timed(fit_crfsuite, *train, *penalty) for penalty in PENALTIES]
        tuned = max(rivals, key=lambda fit: accuracies(fit[0], X[n_train:], tags[n_train:]).mean())
        fits = {"CRFsuite, default": rivals[0], "CRFsuite, tuned": tuned}
        for C in (0.5, "auto"):
            model, seconds = cpu_timed(SequenceTagger(C=C).fit, *train)
            fits[f"C={C!r}" + f", which is {model.C_:.1f}" * (C == "auto")] = model.predict, seconds
        rival = accuracies(tuned[0], X_test, test_tags)
        for title, (predict, seconds) in fits.items():
            scores = accuracies(predict, X_test, test_tags)
            row(name, title, f"{scores.mean():.4f}", paired(scores - rival), f"{seconds:.2f}")


def run_star():
    header("leaves", "metric", "smoothing", "chain, ms", "star, ms", "ratio")
    for n_leaves, metric, smoothing in [(300, "accuracy", 0.3)] + [
        (3000, *setting) for setting in (("accuracy", 0.3), ("accuracy", 0), ("absolute", 0.3))
    ]:
        scores = np.random.default_rng(0).normal(size=(n_leaves + 1, 3))
        leaves = np.arange(1, n_leaves + 1)

        def solve(heads, metric=metric, scores=scores, leaves=leaves, smoothing=smoothing):
            solve_graph(metric, scores, np.column_stack([heads, leaves]), np.eye(3), smoothing=smoothing)

        rounds = [[cpu_timed(solve, heads)[1] for heads in (leaves - 1, 0 * leaves)] for _ in range(3)]
        chain, star = 1e3 * np.min(rounds, axis=0)
        row(n_leaves, metric, str(smoothing), f"{chain:.0f}", f"{star:.0f}", f"{star / chain:.1f}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["treebank", "star"]:
        {"treebank": run_treebank, "star": run_star}[part]()
