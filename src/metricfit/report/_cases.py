"""Labelled rows, and their folds for validation."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.learning._folds import Fold, Sampling


@dataclass(frozen=True)
class Cases:
    """Each row's label and, where they are given, its weight, table of costs, group and time.

    ``groups`` stay together in a split. ``sensitive`` are the groups that a metric compares. ``items`` number each
    token's sentence, or each pair's left item. For a numeric target, ``costs`` holds the columns that its cost names.
    """

    y: Array
    weights: Floats | None = None
    costs: Floats | None = None
    groups: Ints | None = None
    times: Floats | None = None
    sensitive: Ints | None = None
    copies: Ints | None = None
    items: Ints | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Array) -> Self:
        parts = (getattr(self, part.name) for part in fields(self))
        return type(self)(*(None if part is None else part[rows] for part in parts))  # type: ignore[arg-type]

    @property
    def counted(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    def context(self, names: Sequence[str]) -> dict[str, Floats]:
        """Return the columns that the cost of a numeric target names."""
        return {} if self.costs is None else dict(zip(names, self.costs.T, strict=True))

    @property
    def are_exchangeable(self) -> bool:
        return self.groups is None and self.times is None

    def folds(self, n_folds: int, seed: int) -> list[Fold]:
        """Return those of the folds of ``Sampling`` that leave two classes to learn, and some weight to test."""
        codes = np.unique(self.y, return_inverse=True)[1]
        sampling = Sampling(np.arange(len(self)) if self.copies is None else self.copies, self.groups, self.times)
        return [
            (train, test)
            for train, test in sampling.folds(n_folds, seed, codes)
            if self.counted[test].any() and len(np.unique(codes[train][self.counted[train] > 0])) > 1
        ]
