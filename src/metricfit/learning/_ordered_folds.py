"""Folds of examples that come in order, such as the sentences of documents or the frames of a video."""

import numpy as np

from metricfit._checks import Array

N_FOLDS = 3
_RUNS_PER_FOLD = 4


def folds_of_runs(n_examples: int) -> list[Array]:
    """Return a mask of the held-out examples of each fold.

    Neighbours are alike, so they are held out together. Each fold takes several runs, in case the examples are sorted.
    """
    n_runs = min(n_examples, N_FOLDS * _RUNS_PER_FOLD)
    folds = np.arange(n_examples) * n_runs // n_examples % N_FOLDS
    return [folds == fold for fold in range(min(n_examples, N_FOLDS))]
