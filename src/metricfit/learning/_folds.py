"""Validation rows: which they are."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, check_cv

from metricfit._checks import Ints
from metricfit._warnings import warn
from metricfit.learning._training import Training

# The rows to train on, and those to validate on.
Fold = tuple[Ints, Ints]


def checked_cv(cv: Any) -> Any:
    if isinstance(cv, Integral) and cv < 2:
        raise ValueError(f"cv is {cv}; pass two or more folds, or a splitter.")
    return 5 if cv is None else cv


def among_kept(folds: Iterable[Fold], kept: Ints, n_rows: int) -> list[Fold]:
    """Return folds of all rows as positions among those that are ``kept``, without the others."""
    places = np.full(n_rows, -1)
    places[kept] = np.arange(len(kept))
    renumbered = [(places[train], places[test]) for train, test in folds]
    return [(train[train >= 0], test[test >= 0]) for train, test in renumbered]


def stratified_folds(codes: Ints, n_folds: int, seed: int) -> list[Fold]:
    """Deal each class's rows round the folds. Unlike ``StratifiedKFold``, this takes classes of any size."""
    shuffled = np.random.default_rng(seed).permutation(len(codes))
    folds = np.empty(len(codes), np.intp)
    folds[shuffled[np.argsort(codes[shuffled], kind="stable")]] = np.arange(len(codes)) % n_folds
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(min(n_folds, len(codes)))]


def make_folds(cv: Any, data: Training, X: Any, y: Any, groups: Any, seed: int) -> list[Fold]:
    """Return the training and validation rows of each fold that can be fitted, as positions in the checked data."""
    cv = checked_cv(cv)
    if isinstance(cv, Integral) and groups is None:
        folds = stratified_folds(data.codes, int(cv), seed)
    else:
        splitter = StratifiedGroupKFold(cv) if isinstance(cv, Integral) else check_cv(cv, y, classifier=True)
        folds = among_kept(splitter.split(X, y, groups), data.rows, len(np.asarray(y)))
    usable = [(train, test) for train, test in folds if len(test) and len(np.unique(data.codes[train])) > 1]
    if not usable:
        raise ValueError("No fold has two classes to train on and a row to validate on; use more rows or another cv.")
    if len(usable) < len(folds):
        message = f"{len(folds) - len(usable)} of {len(folds)} folds were left out: they leave one class to train on."
        warn(message)
    return usable


def held_out_rows(data: Training, folds: list[Fold], once: bool) -> tuple[Training, Ints]:
    """Return the rows that the folds validate on, and their places among those rows laid end to end.

    A repeated splitter tests a row several times, which a guarantee must count only ``once``.
    """
    tested = np.concatenate([test for _, test in folds])
    places = np.sort(np.unique(tested, return_index=True)[1]) if once else np.arange(len(tested))
    if np.ptp(data.codes[tested]) == 0:
        raise ValueError("The validation rows hold one class only; use stratified folds, or more of them.")
    return data.targets(tested[places]), places
