"""Shapley values of a row's raw columns, against one typical row.

Start from the typical row, give it the row's own cells one at a time, and credit each column with the change that it
makes to the score. The Shapley value is the mean of that over all orders of the columns. Every row takes the same few
orders, so its values add up exactly and do not depend on its batch.

An order and its reverse are exact for interactions of two columns. The orders sort orthogonal directions, which
spreads them evenly (Mitchell, Cooper, Frank and Holmes, "Sampling Permutations for Shapley Value Estimation", 2022).
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from metricfit._checks import Array, Floats, Ints
from metricfit.model._raw_rows import cells_of, replaced, take

# The score of each of some mixed rows, given the places of the rows that they were made from.
Score = Callable[[Any, Ints], Floats]

_MOST_PAIRS, _CELLS_AT_ONCE = 11, 1_000_000


def column_orders(n_columns: int, is_additive: bool = False) -> Ints:
    if is_additive:
        return np.arange(n_columns)[None]
    if n_columns <= 4:
        return np.array(list(itertools.permutations(range(n_columns))))
    n_pairs, rng = int(np.clip(400 // n_columns, 2, _MOST_PAIRS)), np.random.default_rng(0)
    draws = rng.normal(size=(3, n_columns, min(n_pairs, n_columns - 1)))
    directions = np.hstack(list(np.linalg.qr(draws - draws.mean(axis=1, keepdims=True))[0]))
    orders = directions.T[:n_pairs].argsort(axis=1)
    return np.vstack([orders, orders[:, ::-1]])


def shapley_values(score: Score, rows: Any, typical: Sequence[Any], orders: Ints) -> tuple[Floats, Floats]:
    """Return each row's value of each column, and its score at the typical row. Without one, that is a sparse zero."""
    n_rows, n_columns = rows.shape
    rows = rows if typical else sparse.csr_array(rows)
    values, bases = np.zeros(rows.shape), np.zeros(n_rows)
    width = n_columns if typical else int(np.sqrt(np.mean(np.diff(rows.indptr) ** 2))) + 1
    size = max(1, _CELLS_AT_ONCE // (len(orders) * max(width**2, n_columns)))
    ranks = orders.argsort(axis=1)
    for start in range(0, n_rows, size):
        own = slice(start, start + size)
        values[own], bases[own] = _walk(score, take(rows, own), start, typical, orders, ranks)
    return values, bases


def _walk(score: Score, rows: Any, start: int, typical: Sequence[Any], orders: Ints, ranks: Ints) -> tuple[Any, Any]:
    """A cell that is typical already changes nothing, so it takes no step."""
    n_rows, n_columns = rows.shape

    def score_after(row: Ints, order: Ints, step: Ints) -> Floats:
        pieces = np.array_split(np.arange(len(row)), len(row) * len(typical) // (4 * _CELLS_AT_ONCE) + 1)
        mixed = ((_mixed(take(rows, row[own]), typical, ranks, order[own], step[own]), own) for own in pieces)
        return np.concatenate([score(piece, start + row[own]) for piece, own in mixed])

    if typical:
        differs = np.column_stack([_differs(own, value) for own, value in zip(cells_of(rows), typical, strict=True)])
    else:
        differs = rows.toarray() != 0
    row, order, step = np.nonzero(differs[:, orders])
    # Every walk of a row starts at the typical row and ends at the row itself, so those are scored once.
    is_first = np.diff(row * len(orders) + order, prepend=-1) > 0
    is_inner = ~np.roll(is_first, -1)
    each, zeros = np.arange(n_rows), np.zeros(n_rows, np.intp)
    scores = score_after(
        np.concatenate([each, each, row[is_inner]]),
        np.concatenate([zeros, zeros, order[is_inner]]),
        np.concatenate([zeros - 1, zeros + n_columns, step[is_inner]]),
    )
    bases, after = scores[:n_rows], scores[n_rows + row]
    after[is_inner] = scores[2 * n_rows :]
    changes = after - np.where(is_first, bases[row], np.roll(after, 1))
    sums = np.bincount(row * n_columns + orders[order, step], changes, n_rows * n_columns)
    return sums.reshape(rows.shape) / len(orders), bases


def _differs(cells: Array, value: Any) -> Array:
    is_missing = pd.isna(cells)  # pandas' NA cannot be compared
    return is_missing | (np.where(is_missing, value, cells) != value)


def _mixed(rows: Any, typical: Sequence[Any], ranks: Ints, order: Ints, step: Ints) -> Any:
    """Return the rows with their own cells up to a step of an order, and typical ones after it."""
    if not typical:
        row = np.repeat(np.arange(len(step)), np.diff(rows.indptr))
        rows.data[ranks[order[row], rows.indices] > step[row]] = 0
        return rows
    is_typical = ranks[order] > step[:, None]
    if isinstance(rows, np.ndarray):
        return np.where(is_typical, typical, rows)
    return replaced(rows, dict(enumerate(zip(is_typical.T, typical, strict=True))))
