"""Decision trees as arrays, and the sum of their leaves for many rows at once."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from metricfit._checks import Array, Floats, Ints, Matrix
from metricfit.games._jit import inline_kernel, kernel
from metricfit.storage._records import check_arrays

# Rows are scored in blocks, whose columns stay in the processor's cache.
_BLOCK = 480
# A sweep visits every split, but on vector instructions, so it pays for small trees and enough rows.
_MAX_SWEPT_SPLITS, _MIN_SWEPT_ROWS = 96, 16
# Compiling the kernel takes seconds, so a process leaves its first calls to numpy, if they have few rows times trees.
_FIRST_CALLS, _FEW_PATHS = 500, 20_000
_n_calls = itertools.count()


class _Splits(NamedTuple):
    """The splits as the kernels take them. Children are absolute, and a word of zeros follows every set."""

    column: Array
    threshold: Array
    children: Array
    first_word: Array
    n_codes: Array
    sets: Array


@dataclass(frozen=True)
class Trees:
    """Trees whose splits lie end to end, ``sizes`` of them in each, with the root first.

    A row goes left if its ``feature`` is at most the ``threshold``, or is NaN where ``gaps_go_left``. A split with a
    set of categories, a bit for each in the next ``set_sizes`` words of ``sets``, has those in place of its threshold.
    A positive child is that many splits further on, and a negative one is the row ``~child`` of ``leaves``. Either a
    leaf has a value for every score, or it has one value and the trees take the scores in turn.
    """

    n_inputs: int
    n_scores: int
    sizes: Ints
    feature: Ints
    threshold: Array
    gaps_go_left: Array
    children: Ints
    set_sizes: Ints
    sets: Array
    leaves: Floats

    def __post_init__(self) -> None:
        """The kernels trust their indices, so every path must lead forwards, within its tree, to a leaf."""
        n_splits, (n_leaves, width) = len(self.children), self.leaves.shape
        each = (self.feature, self.threshold, self.gaps_go_left, self.set_sizes)
        check_arrays((self.leaves, (n_leaves, width)), sound=width in (1, self.n_scores) and self.n_scores > 0)
        check_arrays(sound=self.children.shape == (n_splits, 2) and all(one.shape == (n_splits,) for one in each))
        check_arrays(sound=self.threshold.dtype.kind == "f" and self.gaps_go_left.dtype == bool)
        check_arrays(sound=self.sets.dtype == np.uint32 and self.sets.ndim == self.sizes.ndim == 1)
        check_arrays(sound=_within(self.sizes, 1, n_splits) and self.sizes.sum() == n_splits)
        check_arrays(sound=_within(self.set_sizes, 0, len(self.sets)) and self.set_sizes.sum() == len(self.sets))
        n_later = np.repeat(np.cumsum(self.sizes), self.sizes) - np.arange(n_splits) - 1
        check_arrays(sound=_within(self.children, -n_leaves, n_later[:, None]) and bool(self.children.all()))
        check_arrays(sound=_within(self.feature, 0, self.n_inputs - 1))

    def compact(self) -> Self:
        """Return the same trees with the narrowest integers, for a smaller file."""
        feature, children, set_sizes = map(_narrowed, (self.feature, self.children, self.set_sizes))
        return replace(self, feature=feature, children=children, set_sizes=set_sizes)

    def sums(self, X: Matrix) -> Floats:
        """Return each row's total of its leaves, of shape (n_rows, n_scores). A sparse matrix's blanks are zeros."""
        if X.shape[1] != self.n_inputs:
            raise ValueError(f"its trees take {self.n_inputs} features, not {X.shape[1]}")
        splits = self._single if X.dtype == np.float32 else self._double
        is_small = X.shape[0] * len(self.sizes) <= _FEW_PATHS
        is_early = is_small and "_compiled" not in vars(_sums) and next(_n_calls) < _FIRST_CALLS
        add, starts = _sums_by_numpy if is_early else _sums, np.append(0, np.cumsum(self.sizes))
        features, gaps_go_left = np.divmod(self._columns.values, 2)
        gaps = np.where(gaps_go_left, -np.inf, np.nan).astype(splits.threshold.dtype)[:, None]
        leaves, sums = np.require(self.leaves, requirements=["C", "W"]), np.zeros((X.shape[0], self.n_scores))
        for first in range(0, len(sums), _BLOCK):
            block = X[first : first + _BLOCK][:, features].T
            columns = np.fmax(block.toarray() if sparse.issparse(block) else block, gaps, order="C")
            add(columns, splits, starts, leaves, sums[first:])
        return sums

    @cached_property
    def _columns(self) -> Any:
        """A block has a column for each feature in use and each side that its gaps take: -inf goes left, NaN right."""
        return np.unique_inverse(2 * self.feature.astype(np.intp) + self.gaps_go_left)

    @cached_property
    def _double(self) -> _Splits:
        places, ends = np.arange(len(self.children))[:, None], np.cumsum(self.set_sizes)
        is_set = self.set_sizes > 0
        return _Splits(
            column=self._columns.inverse_indices.astype(np.uint32),
            threshold=np.where(is_set, np.where(self.gaps_go_left, -np.inf, np.nan), self.threshold),
            children=np.ascontiguousarray(self.children + places * (self.children > 0), np.int32),
            first_word=(is_set * (ends - self.set_sizes + np.cumsum(is_set))).astype(np.uint32),
            n_codes=32 * self.set_sizes.astype(np.int32),
            sets=np.insert(self.sets, np.append(0, ends[is_set]), 0),
        )

    @cached_property
    def _single(self) -> _Splits:
        return self._double._replace(threshold=rounded_down(self._double.threshold, np.float32))


def rounded_down(thresholds: Array, dtype: Any) -> Array:
    """Return thresholds of a type whose numbers compare with them as they do with the exact ones."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(dtype)
        return np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)


def _narrowed(values: Ints) -> Ints:
    return values.astype(np.min_scalar_type(-1 - abs(values).max(initial=0)))


def _within(values: Ints, low: int, high: int | Ints) -> bool:
    return bool(((low <= values) & (values <= high)).all())


def _sums_by_numpy(columns: Array, splits: _Splits, starts: Ints, leaves: Floats, sums: Floats) -> None:
    """As ``_sums``, to the last bit, with every row descending every tree at once."""
    trees, rows = np.indices((len(starts) - 1, columns.shape[1])).reshape(2, -1)
    nodes = starts[trees]
    while len(active := np.flatnonzero(nodes >= 0)):
        at = nodes[active]
        values, n_codes = columns[splits.column[at], rows[active]], splits.n_codes[at]
        codes = np.where((values > -1) & (values < n_codes), values, n_codes).astype(np.uint32)
        is_in_set = splits.sets[splits.first_word[at] + codes // 32] >> codes % 32 & 1 > 0
        goes_left = (values <= splits.threshold[at]) | is_in_set
        nodes[active] = splits.children[at, 1 - goes_left]
    width = leaves.shape[1]
    np.add.at(sums, (rows[:, None], (trees[:, None] * width + np.arange(width)) % sums.shape[1]), leaves[~nodes])


@kernel
def _sums(columns: Array, splits: _Splits, starts: Ints, leaves: Floats, sums: Floats) -> None:
    """Add the leaves of a block of rows, which is stored by column, to the first rows of ``sums``."""
    n_rows, width = columns.shape[1], leaves.shape[1]
    nodes = np.empty(n_rows, np.int32)
    for tree in range(len(starts) - 1):
        start, end = starts[tree], starts[tree + 1]
        nodes[:] = start
        if end - start <= _MAX_SWEPT_SPLITS and n_rows >= _MIN_SWEPT_ROWS:
            _sweep(columns, splits, start, end, nodes)
        else:
            _walk(columns, splits, len(splits.sets) > 1, nodes)
        for place in range(width):
            score = np.uint32((tree * width + place) % sums.shape[1])
            for row in range(n_rows):
                sums[row, score] += leaves[np.uint32(~nodes[row]), place]


@kernel
def _sweep(columns: Array, splits: _Splits, start: int, end: int, nodes: Array) -> None:
    """Apply each split to all rows, and move those that are at it.

    As in QuickScorer (Lucchese and others, 2015), the loops over rows have no branch, so they run on vectors.
    """
    for split in range(start, end):
        column, threshold = splits.column[split], splits.threshold[split]
        first, n_codes = splits.first_word[split], splits.n_codes[split]
        here, left, right = np.int32(split), splits.children[split, 0], splits.children[split, 1]
        if n_codes == 0:
            for row in range(len(nodes)):
                nodes[row] = _moved(nodes[row], here, left if columns[column, row] <= threshold else right)
        elif n_codes == 32 and np.isnan(threshold):
            word = splits.sets[first]
            for row in range(len(nodes)):
                code = _code(columns[column, row], n_codes)
                nodes[row] = _moved(nodes[row], here, left if _has_bit(word, code) & (code < 32) else right)
        else:
            for row in range(len(nodes)):
                code = _code(columns[column, row], n_codes)
                is_in_set = _has_bit(splits.sets[first + (code >> np.uint32(5))], code)
                nodes[row] = _moved(
                    nodes[row], here, left if is_in_set | (columns[column, row] <= threshold) else right
                )


@kernel
def _walk(columns: Array, splits: _Splits, has_sets: bool, nodes: Array) -> None:
    """Move all rows that are not yet at a leaf down by one level at a time, so that their memory accesses overlap."""
    column, threshold, children, first_word, n_codes, sets = splits
    active, n_active = np.empty(len(nodes), np.uint32), len(nodes)
    for row in range(n_active):
        active[row] = row
    while n_active:
        n_left = 0
        for place in range(n_active):
            row = active[place]
            at = np.uint32(nodes[row])
            value = columns[column[at], row]
            goes_left = value <= threshold[at]
            if has_sets:
                code = _code(value, n_codes[at])
                goes_left |= _has_bit(sets[first_word[at] + (code >> np.uint32(5))], code)
            nodes[row] = child = children[at, np.uint8(not goes_left)]
            active[np.uint32(n_left)] = row
            n_left += child >= 0
        n_active = n_left


@inline_kernel
def _moved(node: Any, here: Any, child: Any) -> Any:
    """Return ``child if node == here else node``, which as such would compile to a slow masked store."""
    return node ^ (np.int32(child ^ here) & np.int32(-np.int32(node == here)))


@inline_kernel
def _code(value: float, n_codes: int) -> Any:
    """Return a category's bit, or ``n_codes`` for a gap or a category beyond the set."""
    limit = np.float32(n_codes)
    below = value if value < limit else limit
    return min(np.uint32(np.int32(below if below > np.float32(-1) else np.float32(-1))), np.uint32(n_codes))


@inline_kernel
def _has_bit(word: int, code: int) -> Any:
    return np.uint32(word >> (code & np.uint32(31))) & np.uint32(1) > 0
