"""From scores to one matching: the least expected Hamming loss against the adversary."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from metricfit._checks import Array, Floats, Ints
from metricfit.games.matching._game import play
from metricfit.games.matching._network import Network, Pairs, TooLargeError

_TOL = 1e-7
# The adversary leaves the best matchings tied. This much of the predictor's strategy parts them, above the noise.
_TIE_BREAK = 0.01


class LinkChoice(NamedTuple):
    """Each row's column or -1, and the adversary's probability of each pair."""

    partners: Ints
    marginals: Floats


def _mix(keys: Array) -> Array:
    """Scramble 64-bit keys, by xor-shifts and a multiplication."""
    keys = (keys ^ (keys >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return keys ^ (keys >> np.uint64(29))


def _ranks(pairs: Pairs, scores: Floats) -> tuple[Ints, Ints]:
    """Number the rows and the columns whatever order they came in, by Weisfeiler-Leman hashing of the scores."""
    keys = _mix((scores + 0.0).view(np.uint64) + np.uint64(1))
    n_pairs = len(pairs.rows)
    rows, columns = keys[n_pairs:].copy(), np.zeros(pairs.n_columns, dtype=np.uint64)
    for _ in range(3):
        np.add.at(columns, pairs.columns, _mix(keys[:n_pairs] + rows[pairs.rows]))
        np.add.at(rows, pairs.rows, _mix(keys[:n_pairs] + columns[pairs.columns]))
    return np.argsort(np.argsort(rows, kind="stable")), np.argsort(np.argsort(columns, kind="stable"))


def assign(network: Network, values: Floats) -> Ints:
    """Return the matching whose choices have the largest sum of values, by one linear assignment for each block."""
    pairs = network.pairs
    n_pairs = len(network.pairs.rows)
    gains = values[:n_pairs] - values[n_pairs:][pairs.rows]
    used = network.choices[network.choices < n_pairs]
    if network.partial:
        used = used[gains[used] > 0]
    partners = np.full(pairs.n_rows, -1)
    for block in np.split(used, np.flatnonzero(np.diff(network.row_blocks[pairs.rows[used]])) + 1):
        rows, row_places = np.unique(pairs.rows[block], return_inverse=True)
        columns, column_places = np.unique(pairs.columns[block], return_inverse=True)
        table = np.full((len(rows), len(columns)), 0.0 if network.partial else -np.inf)
        table[row_places, column_places] = gains[block]
        row_places, column_places = linear_sum_assignment(table, maximize=True)
        kept = (table[row_places, column_places] > 0) | (not network.partial)
        partners[rows[row_places[kept]]] = columns[column_places[kept]]
    return partners


def decide(pairs: Pairs, partial: bool, scores: Floats, temperature: float) -> LinkChoice:
    """Play the training game at the given scores of the choices, and answer it.

    The game is played in an order that the scores alone settle, so that exact ties fall the same way after a shuffle.
    """
    n_pairs = len(pairs.rows)
    row_ranks, column_ranks = _ranks(pairs, scores)
    rows, columns = row_ranks[pairs.rows], column_ranks[pairs.columns]
    order, row_order = np.argsort(rows * pairs.n_columns + columns), np.argsort(row_ranks)
    try:
        network = Network(Pairs(rows[order], columns[order], pairs.n_rows, pairs.n_columns), partial)
    except TooLargeError as error:
        error.row = int(row_order[error.row])
        raise
    ordered_scores = scores[np.concatenate([order, n_pairs + row_order])]
    solution = play(network, ordered_scores, 1 - temperature, temperature, _TOL)
    solution.warn_above(1e-4 * np.maximum(network.heights, 1))
    partners = assign(network, solution.adversary + _TIE_BREAK * (1 - temperature) * solution.predictor)
    marginals = np.empty(n_pairs)
    marginals[order] = solution.adversary[:n_pairs]
    return LinkChoice(np.append(np.argsort(column_ranks), -1)[partners[row_ranks]], marginals)
