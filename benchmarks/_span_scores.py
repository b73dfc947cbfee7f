"""Span F-beta of predicted tags, and the standard error of a difference between two taggers."""

import itertools

import numpy as np

from metricfit.metrics._spans import count_spans

N_BLOCKS = 20


def block_counts(y, predicted):
    """Count the right, predicted and true spans in each of some runs of sentences, which keep documents together."""
    ends = np.linspace(0, len(y), N_BLOCKS + 1).astype(int)
    return np.array([count_spans(y[a:b], predicted[a:b])[0] for a, b in itertools.pairwise(ends)])


def f_beta(counts, beta):
    right, predicted, actual = np.moveaxis(counts, -1, 0)
    return (1 + beta**2) * right / (beta**2 * actual + predicted)


def score(counts, beta):
    """Return the mean F-beta of several fits, given their block counts."""
    return float(f_beta(np.sum(counts, axis=-2), beta).mean())


def difference(ours, theirs, beta):
    """Return the difference of two such means, and its standard error by a jackknife over the blocks."""
    left_out = [
        f_beta(np.sum(c, axis=-2, keepdims=True) - c, beta).reshape(-1, N_BLOCKS).mean(axis=0) for c in (ours, theirs)
    ]
    return score(ours, beta) - score(theirs, beta), float(np.sqrt((N_BLOCKS - 1) * np.var(left_out[0] - left_out[1])))


def shown(difference):
    return "{:+.4f} ± {:.4f}".format(*difference)
