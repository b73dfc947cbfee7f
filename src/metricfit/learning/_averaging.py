"""The mean of the folds' models is less noisy than each one, so fewer of its scores are extreme.

A threshold from held-out scores would then flag too few rows if it is high, and too many if it is low. So the mean is
stretched to the spread of one model. How much of that spread is noise shows on a fold's test rows, between its model
and a *sibling* that shares as much of its training rows as another fold's model does.
"""

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.learning._folds import Fold

_FEWEST_ROWS = 50


def sibling_fold(folds: list[Fold], codes: Ints) -> list[Fold]:
    """Return the first fold less some training rows of each class, or nothing if there is no stretch to measure."""
    train, test = folds[0]
    if len(folds) < 2 or len(test) < _FEWEST_ROWS or codes.max() > 1 or np.bincount(codes[train]).min() < len(folds):
        return []
    by_class = train[np.argsort(codes[train], kind="stable")]
    return [(np.sort(np.delete(by_class, slice(1, None, max(2, len(folds) - 1)))), test)]


def stretch(scores: Floats, of_sibling: Floats, n_models: int) -> float:
    """Return the ratio of one model's standard deviation to that of the mean of ``n_models``."""
    if np.ptp(scores) == 0 or np.ptp(of_sibling) == 0:
        return 1.0
    correlation = max(0.0, np.corrcoef(scores.ravel(), of_sibling.ravel())[0, 1])
    return float((correlation + (1 - correlation) / n_models) ** -0.5)
