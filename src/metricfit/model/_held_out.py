"""Held-out scores as counts in bins: enough to decide again for any metric, and no row of anyone's data."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from metricfit._checks import Floats, Ints
from metricfit.storage._records import check_arrays

# A bin holds a hundredth of the rows, within these limits.
_FEWEST_ROWS, _ENOUGH_ROWS = 2, 5
# Further from the ends of a ranking, a bin holds this share of the rows between it and the nearer end.
_GROWTH = 0.005
# A score that this many rows share is no one row's, and fills bins by itself.
_COMMON = 10
# Scores of many classes are halved this many times, unless the bins would then hold more scores than this.
_MOST_SPLITS, _MOST_SCORES = 11, 200_000


@dataclass(frozen=True)
class HeldOutScores:
    """Each entry has its scores, its class, its weight and, if groups were given, its group.

    ``scores`` is one column that rises with the second class, or a column for each; any scale will do. An entry is one
    row or, once it is ``binned``, stands for ``counts`` rows; ``edges`` then part the bins of a single column.

    ``total`` is the weight of all training rows, to which a bound on a count refers. ``row_weights`` says what one
    independent row weighs, as ``Batch`` takes it. ``levels`` is the order of the classes, if the target had one.
    ``n_trained`` is 0 for rows that were new to the model, and else the number of weights that were fitted to them.
    """

    scores: Floats
    codes: Ints
    weights: Floats
    groups: Ints | None
    total: float
    levels: list[Any] | None = None
    row_weights: Floats | None = None
    n_trained: int = 0
    counts: Ints | None = None
    edges: Floats | None = None

    def __post_init__(self) -> None:
        shape = self.codes.shape
        numbers = [part for part in (self.codes, self.groups, self.counts) if part is not None]
        is_sound = len(shape) == 1 and all(part.shape == shape and part.min() >= 0 for part in numbers)
        check_arrays((self.weights, shape), (self.scores, (*shape, self.scores.shape[-1])), sound=is_sound)

    @property
    def n_rows(self) -> int:
        return len(self.codes) if self.counts is None else int(self.counts.sum())

    def binned(self) -> Self:
        """Give every row the mean score of its bin, and merge the rows that are then alike."""
        if self.counts is not None:
            return self
        size = int(np.clip(len(self.codes) // 100, _FEWEST_ROWS, _ENOUGH_ROWS))
        if self.scores.shape[1] == 1:
            bins, edges = _bins_of_ranks(self.scores[:, 0], self.codes, size)
        else:
            bins, edges = _bins_of_halves(self.scores, size), None
        sums = np.column_stack([np.bincount(bins, self.weights * own) for own in self.scores.T])
        centres = sums / np.bincount(bins, self.weights)[:, None]
        groups = np.zeros_like(bins) if self.groups is None else self.groups
        shape = (len(centres), self.codes.max() + 1, groups.max() + 1)
        keys, entries, counts = np.unique(
            np.ravel_multi_index((bins, self.codes, groups), shape), return_inverse=True, return_counts=True
        )
        kept_bins, codes, kept_groups = np.unravel_index(keys, shape)
        return replace(
            self,
            scores=centres[kept_bins],
            codes=codes,
            weights=np.bincount(entries, self.weights).astype(np.float64),
            groups=None if self.groups is None else kept_groups,
            row_weights=self._kish(groups) if self.row_weights is None else self.row_weights,
            counts=counts,
            edges=edges,
        )

    def _kish(self, groups: Ints) -> Floats | None:
        """Return Kish's ``sum(w**2) / sum(w)`` for each group and class, which summed weights no longer show."""
        if self.scores.shape[1] > 1:
            return None
        cells, n_cells = 2 * groups + self.codes, 2 * groups.max() + 2
        squares, sums = np.bincount(cells, self.weights**2, n_cells), np.bincount(cells, self.weights, n_cells)
        return np.divide(squares, sums, out=np.ones(n_cells), where=sums > 0).reshape(-1, 1, 2).repeat(2, axis=1)

    def to_keep(self) -> Self:
        """Return the bins, with a lone row's weight rounded to two digits, since it may be that person's amount."""
        binned = self.binned()
        weights, is_lone = binned.weights.copy(), (binned.counts == 1) & (binned.weights != 1)
        weights[is_lone] = [float(f"{weight:.2g}") for weight in weights[is_lone]]
        return replace(binned, weights=weights)

    def as_rows(self) -> Self:
        """Return an entry for each row that the bins count."""
        if self.counts is None:
            return self
        rows = np.repeat(np.arange(len(self.counts)), self.counts)
        return replace(
            self,
            scores=self.scores[rows],
            codes=self.codes[rows],
            weights=(self.weights / self.counts)[rows],
            groups=None if self.groups is None else self.groups[rows],
            counts=None,
        )


def _bins_of_ranks(scores: Floats, codes: Ints, size: int) -> tuple[Ints, Floats]:
    """Return each row's bin, and the edges between bins. Only a score that parts the classes looks at the labels."""
    values, places, counts = np.unique(scores, return_inverse=True, return_counts=True)
    n_first = int(places[codes == 0].max(initial=-1)) + 1
    is_parted = 0 < n_first <= places[codes == 1].min(initial=0)
    sides = np.split(np.where(counts < _COMMON, 1, counts), [n_first] if is_parted else [])
    is_start = np.concatenate([_starts(masses, size) for masses in sides])
    starts = np.flatnonzero(is_start)[1:]
    return (np.cumsum(is_start) - 1)[places], (values[starts - 1] + values[starts]) / 2


def _starts(masses: Ints, size: int) -> Any:
    """Mark the sorted values that start a bin. Bins are finest at both ends, where rare classes are decided."""
    total, steps = masses.sum(), [size]
    while steps[-1] <= (total - size) / 2:
        steps.append(steps[-1] + max(size, int(_GROWTH * steps[-1])))
    limits = np.array(steps[:-1])
    cells = np.searchsorted(np.concatenate([limits, total - limits[::-1]]), np.cumsum(masses) - masses / 2)
    is_start = np.diff(cells, prepend=-1) > 0
    # Beside a common score a few rows can be left alone in a cell. They join the bin below, or else the one above.
    starts = np.flatnonzero(is_start)
    is_start[starts[np.add.reduceat(masses, starts) < size]] = False
    is_start[np.argmax(is_start)] = False
    is_start[0] = True
    return is_start


def _bins_of_halves(scores: Floats, size: int) -> Ints:
    """Part the rows by their likeliest class, and then halve each part again and again where it varies most."""
    probabilities, n_classes = softmax(scores / (scores.std() or 1.0), axis=1), scores.shape[1]
    rows, likeliest = np.arange(len(scores)), scores.argmax(axis=1)
    sizes = np.bincount(likeliest)
    bins = np.unique(np.where(sizes[likeliest] < size, sizes.argmax(), likeliest), return_inverse=True)[1]
    order = np.argsort(bins, kind="stable")
    for _ in range(_MOST_SPLITS):
        sizes = np.bincount(bins)
        is_split = sizes >= 2 * size
        if not is_split.any() or len(sizes) + is_split.sum() > min(2**_MOST_SPLITS, _MOST_SCORES / n_classes):
            break
        starts, ordered = np.cumsum(sizes) - sizes, probabilities[order]
        spreads = np.add.reduceat(ordered**2, starts) - np.add.reduceat(ordered, starts) ** 2 / sizes[:, None]
        order = np.lexsort([probabilities[rows, spreads.argmax(axis=1)[bins]], bins])
        ranks = np.empty_like(order)
        ranks[order] = rows
        is_upper = is_split[bins] & (ranks - starts[bins] >= sizes[bins] // 2)
        bins = (np.cumsum(1 + is_split) - 1 - is_split)[bins] + is_upper
    return bins
