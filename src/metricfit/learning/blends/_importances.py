"""Permutation importance (Breiman, 2001): what the metric loses on held-out rows once a column is shuffled."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from metricfit._checks import Floats, Ints
from metricfit.learning._cross_fit import cross_fit
from metricfit.learning._folds import Fold
from metricfit.learning._training import Training
from metricfit.model._ensemble import Ensemble
from metricfit.model._features import Features, Sources
from metricfit.model._views import Viewed

# Over all columns, about this many shuffled rows are predicted.
PREDICTIONS = 10_000
_MAX_COLUMNS = 100
_MIN_ROWS = 50


class Sample(NamedTuple):
    """Some held-out rows: their ``places`` among all those, their truth, and the fold that held each out."""

    places: Ints
    rows: Training
    folds: Ints


def most_used(boosted: list[Any], sources: Sources, contrasted: Ints, n_columns: int) -> Ints:
    """Return the columns worth shuffling: of a wide table, those that the boosted trees split on most, and earliest.

    A tree makes its best splits first, so its n-th counts for 1 / n. A contrast counts for both of its columns.
    """
    used = np.concatenate([one.trees.feature for one in boosted])
    shares = np.concatenate([np.empty(0), *(1 / np.arange(1, 1 + size) for one in boosted for size in one.trees.sizes)])
    behind = (np.concatenate([sources.cells, sources.cells[side], sources.words]) for side in contrasted)
    return np.argsort(-sum(np.bincount(own[used], shares, n_columns) for own in behind), kind="stable")[:_MAX_COLUMNS]


def balanced_sample(held_out: Training, places: Ints, folds: list[Fold], size: int, seed: int) -> Sample:
    """Draw as many rows of each class, and weight them back, since a metric hangs on the rare classes' rows."""
    random, counts = np.random.default_rng(seed), np.bincount(held_out.codes)
    each = max(1, max(size, _MIN_ROWS) // int(np.count_nonzero(counts)))
    drawn = np.concatenate(
        [random.permutation(np.flatnonzero(held_out.codes == code))[:each] for code in range(len(counts))]
    )
    rows = held_out.targets(drawn)
    weights = rows.counted * np.maximum(1, counts / each)[rows.codes]
    fold_of = np.repeat(np.arange(len(folds)), [len(test) for _, test in folds])[places]
    return Sample(drawn, replace(rows, weights=weights, rows=held_out.rows[drawn]), fold_of[drawn])


def permutation_importances(
    ensemble: Ensemble,
    features: Features,
    sample: Sample,
    sources: Sources,
    columns: Ints,
    value: Callable[[Floats], float],
    n_jobs: int | None,
) -> Floats:
    """Return what ``value``, a function of the sample's scores, loses by each of the ``columns``."""
    own = features.of_rows(sample.rows.rows)
    donors = features.of_rows(np.random.default_rng(0).integers(features.n_rows, size=own.n_rows))
    members = [np.flatnonzero(sample.folds == fold) for fold in np.unique(sample.folds)]
    jobs = [
        (ensemble, sample.folds[rows[0]], own.of_rows(rows), donors.of_rows(rows), sources, columns) for rows in members
    ]
    by_fold = np.concatenate(cross_fit(_shuffled_scores, jobs, n_jobs, workers="threads"), axis=1)
    values = np.array([value(scores) for scores in by_fold[:, np.argsort(np.concatenate(members))]])
    return values[0] - values[1:]


def _shuffled_scores(
    ensemble: Ensemble, fold: int, own: Features, donors: Features, sources: Sources, columns: Ints
) -> Floats:
    """Return one fold's scores of its rows as they are, and then with each column taken from the donors."""
    copies = [own, *(_mixed(own, donors, sources, column) for column in columns)]
    stacked = Features(np.vstack([one.cells for one in copies]), sparse.vstack([one.words for one in copies], "csr"))
    return ensemble.blend.scores(Viewed(ensemble.views, stacked), fold).reshape(len(copies), own.n_rows, -1)


def _mixed(own: Features, donors: Features, sources: Sources, column: int) -> Features:
    cells, taken = np.where(sources.cells == column, donors.cells, own.cells), sources.words == column
    if not taken.any():
        return Features(cells, own.words)
    return Features(cells, sparse.csr_array(own.words.multiply(~taken) + donors.words.multiply(taken)))
