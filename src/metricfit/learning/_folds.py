"""The one maker of folds. It sees to it that held-out rows are as new to a model as the rows to come will be."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, StratifiedGroupKFold, check_cv

from metricfit._caller import in_terms
from metricfit._checks import Array, Floats, Ints
from metricfit._warnings import warn
from metricfit.learning._dependence import candidates, find_originals, order_in_time, refuse_entities
from metricfit.learning._training import Training
from metricfit.metrics._labels import as_labels

# The rows to train on, and those to validate on.
Fold = tuple[Ints, Ints]

# A single split holds out one part in this many.
_PARTS_OF_ONE_SPLIT = 4
# With more groups, their classes balance well enough by chance, and balancing them takes long.
_MOST_STRATIFIED_GROUPS = 2000


@dataclass(frozen=True)
class Sampling:
    """How some rows depend on one another. Rows that share a number in ``copies`` are copies of one row."""

    copies: Ints
    groups: Ints | None = None
    times: Floats | None = None

    @classmethod
    def find(cls, X: Any, y: Array, groups: Any = None, times: Floats | None = None, is_number: bool = False) -> Self:
        """Find copies and an order in time. Without ``groups``, refuse a column that may name an entity."""
        copies = find_originals(X, y)
        originals, columns = np.flatnonzero(copies == np.arange(len(y))), list(candidates(X, len(y)))
        if groups is None:
            refuse_entities(columns, y, originals, is_number)
        sampling = cls(copies, group_codes(groups, len(y)), times)
        if times is None and (dates := order_in_time(columns, originals)) is not None:
            dated = cls(copies, sampling.groups, dates)
            # Where the same groups go on through time, few later rows are of new groups, and the groups suffice.
            if groups is None or sum(len(test) for _, test in dated.folds(1, 0)) >= len(originals) / 8:
                return dated
        return sampling

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(*(None if part is None else part[rows] for part in vars(self).values()))  # type: ignore[arg-type]

    @property
    def originals(self) -> Ints:
        """The first of each row's copies."""
        return np.sort(np.unique(self.copies, return_index=True)[1])

    def folds(self, n_folds: int, seed: int, codes: Ints | None = None) -> list[Fold]:
        """Return folds that part no group, time or set of copies. ``codes`` are classes, to spread evenly.

        With times, the folds test successive parts of the later half, each after training on all before it. One fold
        tests a quarter of the rows.
        """
        originals, n_parts = self.originals, _PARTS_OF_ONE_SPLIT if n_folds == 1 else n_folds
        own, codes = self[originals], None if codes is None else codes[originals]
        if own.times is not None:
            folds = _later_rows(own.times, own.groups, n_folds)
        elif own.groups is not None:
            folds = _whole_groups(own.groups, codes, n_parts, seed)
        elif codes is not None:
            folds = stratified_folds(codes, n_parts, seed)
        else:
            folds = list(KFold(min(n_parts, len(originals)), shuffle=True, random_state=seed).split(originals))
        return self.keeping_copies([(originals[train], originals[test]) for train, test in folds[:n_folds]])

    def keeping_copies(self, folds: Iterable[Fold]) -> list[Fold]:
        """Return folds that test only the first of a row's copies, and then train on none of them."""
        originals = self.originals
        if len(originals) == len(self.copies):
            return list(folds)
        kept = []
        for train, test in folds:
            test = test[np.isin(test, originals)]
            is_trained = np.isin(self.copies, self.copies[train]) & ~np.isin(self.copies, self.copies[test])
            kept.append((np.flatnonzero(is_trained), test))
        return kept


def group_codes(groups: Any, n_rows: int) -> Ints | None:
    if groups is None:
        return None
    labels = as_labels(groups, "groups")
    if len(labels) != n_rows:
        raise ValueError(f"groups has {len(labels)} rows and y has {n_rows}; they must agree.")
    return pd.factorize(labels)[0]


def stratified_folds(codes: Ints, n_folds: int, seed: int) -> list[Fold]:
    """Deal each class's rows round the folds. Unlike ``StratifiedKFold``, this takes classes of any size."""
    shuffled = np.random.default_rng(seed).permutation(len(codes))
    folds = np.empty(len(codes), np.intp)
    folds[shuffled[np.argsort(codes[shuffled], kind="stable")]] = np.arange(len(codes)) % n_folds
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(min(n_folds, len(codes)))]


def _whole_groups(groups: Ints, codes: Ints | None, n_folds: int, seed: int) -> list[Fold]:
    n_groups = len(np.unique(groups))
    if (n_folds := min(n_folds, n_groups)) < 2:
        return []
    if codes is not None and n_groups <= _MOST_STRATIFIED_GROUPS and np.bincount(codes).min() >= n_folds:
        return list(StratifiedGroupKFold(n_folds, shuffle=True, random_state=seed).split(codes, codes, groups))
    return list(GroupKFold(n_folds, shuffle=True, random_state=seed).split(groups, groups=groups))


def _later_rows(times: Floats, groups: Ints | None, n_folds: int) -> list[Fold]:
    shares = [1 - 1 / _PARTS_OF_ONE_SPLIT] if n_folds == 1 else np.linspace(0.5, 1, n_folds, endpoint=False)
    starts = np.unique(np.quantile(times, shares, method="higher"))
    folds = []
    for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
        is_tested = (start <= times) & (times < end)
        if groups is not None:
            is_tested &= ~np.isin(groups, groups[times < start])
        folds.append((np.flatnonzero(times < start), np.flatnonzero(is_tested)))
    return folds


class Splits(NamedTuple):
    """An estimator's folds, and each row's group.

    Folds that ``are_shuffled`` are alike, and hold each row out once. Those that ``are_in_time`` each train on the rows
    of the one before and more, and none trains on the latest.
    """

    folds: list[Fold]
    groups: Ints | None
    are_shuffled: bool
    are_in_time: bool = False


def make_folds(
    cv: Any, X: Any, y: Any, groups: Any, seed: int, kept: Ints, codes: Ints | None = None, proves: bool = False
) -> Splits:
    """Return the folds that can be fitted, as positions among the rows that are ``kept``.

    ``codes`` are the classes of those rows; without them, ``y`` is a number. Folds that the user has listed row by row
    are used as they are, unless the fit ``proves`` a constraint on them.
    """
    cv, target = 5 if cv is None else cv, as_labels(y, "y")
    if isinstance(cv, Integral) and cv < 2:
        raise ValueError(f"cv is {cv}; pass two or more folds, or a splitter.")
    sampling = Sampling.find(X, target, groups, is_number=codes is None)[kept]
    is_count = isinstance(cv, Integral)
    clusters = sampling.groups
    if is_count:
        folds = sampling.folds(int(cv), seed, codes)
    else:
        folds = _among_kept(check_cv(cv, y, classifier=codes is not None).split(X, y, groups), kept, len(target))
        if proves or (hasattr(cv, "split") and not isinstance(cv, PredefinedSplit)):
            folds = sampling.keeping_copies(folds)
        elif clusters is None and len(sampling.originals) < len(kept):
            clusters = sampling.copies
    usable = [
        (train, test) for train, test in folds if len(test) and len(train) and (codes is None or np.ptp(codes[train]))
    ]
    if not usable:
        need = "a row" if codes is None else "two classes"
        remedy = in_terms(python="use more rows or another cv", command="use more rows, groups or times")
        raise ValueError(f"No fold has {need} to train on and a row to validate on; {remedy}.")
    if codes is not None and (n_left_out := sum(len(test) > 0 for _, test in folds) - len(usable)):
        warn(f"{n_left_out} of {len(folds)} folds were left out: they leave one class to train on.")
    grow = len(usable) > 1 and bool(np.isin(usable[0][0], usable[1][0]).all())
    return Splits(
        usable, clusters, is_count and sampling.times is None, grow or (is_count and sampling.times is not None)
    )


def _among_kept(folds: Iterable[Fold], kept: Ints, n_rows: int) -> list[Fold]:
    """Return folds of all rows as positions among those that are ``kept``, without the others."""
    places = np.full(n_rows, -1)
    places[kept] = np.arange(len(kept))
    renumbered = [(places[train], places[test]) for train, test in folds]
    return [(train[train >= 0], test[test >= 0]) for train, test in renumbered]


def held_out_rows(data: Training, folds: list[Fold], once: bool) -> tuple[Training, Ints]:
    """Return the rows that the folds validate on, and their places among those rows laid end to end.

    A repeated splitter tests a row several times, which a guarantee must count only ``once``. A row says nothing of a
    model that never saw its class, so it is left out if other rows of that class remain.
    """
    tested = np.concatenate([test for _, test in folds])
    codes = data.codes[tested]
    is_known = np.concatenate([np.isin(data.codes[test], data.codes[train]) for train, test in folds])
    places = np.flatnonzero(is_known | ~np.isin(codes, codes[is_known]))
    if once:
        places = places[np.sort(np.unique(tested[places], return_index=True)[1])]
    if np.ptp(codes) == 0:
        remedy = in_terms(python="pass a splitter such as StratifiedKFold as cv", command="add rows of the other class")
        raise ValueError(f"The validation rows hold one class only; {remedy}.")
    return data.targets(tested[places]), places
