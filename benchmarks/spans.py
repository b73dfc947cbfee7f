"""Span F1 and F2 of ``SequenceTagger`` at its defaults, beside tuned CRFsuite, with and without a tuned bias on O.

    python benchmarks/spans.py [NCBI] [CoNLL-2000] [tenth] [all] [--cache FOLDER]

Words on the command line narrow the run. CRFsuite's fits take most of the time, and ``--cache`` keeps them, with
their seconds. Each rival is chosen on the development sentences, on which the tagger sets only its threshold.
"""

import argparse
import itertools

import numpy as np
from _common import header, row
from _span_rivals import PENALTIES, corpus, fit_crfsuite, training_set
from _span_scores import block_counts, difference, score, shown
from _structured import cpu_timed
from joblib import Memory

from metricfit import SequenceTagger

BETAS = {"NCBI": (1, 2), "CoNLL-2000": (1,)}
TENTHS = {"tenth": (0, 3, 6), "all": (None,)}
# Fine steps, since a little too much bias makes spans run on.
BIASES = 0.3, 0, -0.1, -0.2, -0.3, -0.4, -0.5, -0.65, -0.8, -1, -1.25, -1.5, -2, -3


def rivals(name, tenth, fit):
    """Return, for each beta, the test counts of CRFsuite without and with a bias, and the seconds of all its fits."""
    _, dev, test = corpus(name)
    fits = [fit(name, tenth, *penalty) for penalty in PENALTIES]
    plain = [(block_counts(dev.y, fit.predicted[0]), fit) for fit in fits]
    biased = [
        (block_counts(dev.y, paths), fit, bias)
        for fit in fits
        for bias, paths in zip(BIASES, fit.scores[0].viterbi(BIASES), strict=True)
    ]
    counts = {}
    for beta in BETAS[name]:
        _, best = max(plain, key=lambda entry: score(entry[0], beta))
        _, best_biased, bias = max(biased, key=lambda entry: score(entry[0], beta))
        predictions = best.predicted[1], best_biased.scores[1].viterbi([bias])[0]
        counts[beta] = [block_counts(test.y, predicted) for predicted in predictions]
    return counts, sum(fit.seconds for fit in fits)


def ours(name, tenth, beta, use_dev):
    _, dev, test = corpus(name)
    held_out = {"X_dev": dev.X, "y_dev": dev.y} if use_dev else {}
    model, seconds = cpu_timed(lambda: SequenceTagger(f"span_f{beta}").fit(*training_set(name, tenth), **held_out))
    return block_counts(test.y, model.predict(test.X)), seconds


def compare(name, size, fit):
    tenths = TENTHS[size]
    rival_counts, rival_seconds = zip(*(rivals(name, tenth, fit) for tenth in tenths), strict=True)
    for beta in BETAS[name]:
        plain, biased = np.swapaxes([counts[beta] for counts in rival_counts], 0, 1)
        for use_dev in (True, False) if beta == 1 else (True,):
            counts, seconds = map(np.array, zip(*(ours(name, tenth, beta, use_dev) for tenth in tenths), strict=True))
            row(
                f"{name}, {size}, F{beta}",
                "development set" if use_dev else "cross-fitting",
                *(f"{score(part, beta):.4f}" for part in (plain, biased, counts)),
                *(shown(difference(counts, rival, beta)) for rival in (plain, biased)),
                f"{np.mean(rival_seconds):.1f}",
                f"{seconds.mean():.1f}",
            )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--cache")
    options = parser.parse_args()
    names, sizes = ([word for word in every if word in options.parts] or list(every) for every in (BETAS, TENTHS))
    SequenceTagger("span_f1").fit(*corpus(names[0])[0].part(0, 200))  # compiles, or loads what was compiled
    scores = "CRFsuite", "with a bias", "metricfit", "less CRFsuite", "less the biased"
    header("data", "threshold from", *scores, f"CRFsuite, s for {len(PENALTIES)} fits", "metricfit, s")
    for size, name in itertools.product(sizes, names):
        compare(name, size, Memory(options.cache, verbose=0).cache(fit_crfsuite))


if __name__ == "__main__":
    main()
