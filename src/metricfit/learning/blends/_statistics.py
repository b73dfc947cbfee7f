"""Boosted trees on target statistics (Micci-Barreca, 2001): what the label averages for each code and pair of codes.

Trees that split thousands of codes into sets overfit, and cannot tell that a whole number is a code.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.learning._stages import Lesson, Stage
from metricfit.learning.trees._boosting import boost
from metricfit.model._scorers import TreesOnStatistics, with_statistics

_PARTS = 8
# A mean is shrunk as if this many more rows had the usual label.
_PRIOR_ROWS = 5
_OPTIONS = {"learning_rate": 0.05, "feature_fraction": 0.2, "max_bin": 63, "min_data_in_leaf": 50, "lambda_l2": 10}


def boost_on_statistics(lesson: Lesson) -> Iterator[Stage]:
    """Learn from the view ``places``. A row's statistics come from other rows' labels, as those of a new row will."""
    pairs = lesson.views.code_pairs
    n_plain, y = lesson.X.shape[1] - pairs.n_pairs, lesson.target.y
    residuals = y.counted * (y.codes - np.average(y.codes, weights=y.counted))
    parts = np.array_split(np.random.default_rng(lesson.seed).permutation(len(residuals)), _PARTS)

    def sums(rows: Ints) -> Floats:
        places = lesson.X[rows, n_plain:].astype(np.intp).ravel()
        terms = None, y.counted[rows].repeat(pairs.n_pairs), residuals[rows].repeat(pairs.n_pairs)
        return np.array([np.bincount(places, term, len(pairs.keys) + 1) for term in terms])

    totals = sum(map(sums, parts))
    statistics = _statistics(totals, len(residuals))
    X = np.empty((len(residuals), n_plain + 2 * pairs.n_pairs), np.float32)
    for rows in parts:
        lesson.check_time()
        X[rows] = with_statistics(lesson.X[rows], n_plain, _statistics(totals - sums(rows), len(X) - len(rows)))
    lesson.target.start = lesson.target.best_start()
    lesson = replace(lesson, X=X, held_out=with_statistics(lesson.held_out, n_plain, statistics))
    for stage in boost(lesson, _OPTIONS, splits_categories=False):
        yield stage._replace(model=partial(_model, n_plain, statistics, stage.model))


def _model(n_plain: int, statistics: Array, trees: Callable[[], Any]) -> TreesOnStatistics:
    return TreesOnStatistics(n_plain, statistics, trees())


def _statistics(sums: Any, n_rows: int) -> Array:
    """Return each key's mean residual and share of the rows: 0 for one that a single row has, and for the unknown."""
    counts, weights, residuals = sums
    is_shared = np.append(counts[:-1] > 1, False)
    return (
        np.column_stack([residuals / (weights + _PRIOR_ROWS), counts / n_rows]).astype(np.float32) * is_shared[:, None]
    )
