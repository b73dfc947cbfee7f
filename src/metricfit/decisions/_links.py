"""Links chosen for a metric of counts, such as F1: the matching with the largest sum of ``probability - threshold``."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching

from metricfit._checks import Floats, Ints
from metricfit.decisions._selection import HeldOutResult, gibbs_temperature, tangent_threshold, tune_threshold
from metricfit.games.matching._decoding import decide
from metricfit.games.matching._game import LinkPrices
from metricfit.games.matching._network import Pairs
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._lookup import MetricLike, get

# With fewer held-out examples than this, their number says too little of how their links depend on each other.
_ENOUGH_EXAMPLES = 10


def link_metric(spec: MetricLike) -> ConfusionMetric | None:
    """Return a matcher's metric of links, or None for the accuracy of rows."""
    metric = get(spec)
    if metric.is_zero_one:
        return None
    if not metric.is_binary or metric.takes_scores or metric.needs_groups or metric.pos_label not in (None, 1):
        raise ValueError(
            f"Matchings cannot be trained for the metric {metric!r}. They take 'accuracy', or a metric of counts "
            "whose positives are the links, such as 'f1' or 'recall given precision >= 0.95'."
        )
    metric.as_confusion().check_goal()
    return metric.as_confusion()


def link_prices(metric: ConfusionMetric) -> LinkPrices:
    """Return the prices of the metric's tangent at a fair matcher.

    A missed link, a false one and a wrong one, which is both, then cost 1 on average, as wrong rows do.
    """
    share = min(max(tangent_threshold(metric), 0.1), 0.9)
    return LinkPrices(miss=1.5 * (1 - share), alarm=1.5 * share)


def link_probabilities(pairs: Pairs, partial: bool, scores: Floats, temperature: float) -> Floats:
    """Return each pair's probability, given the scores of the choices: the game without its costs, as in Sinkhorn's."""
    return decide(pairs, partial, scores / gibbs_temperature(temperature), temperature=1.0).marginals


def select_links(pairs: Pairs, probabilities: Floats, threshold: float) -> Ints:
    """Return each row's column, or -1, in the matching with the largest sum of ``probability - threshold``."""
    likely = probabilities > threshold
    rows, columns, gains = pairs.rows[likely], pairs.columns[likely], probabilities[likely] - threshold
    partners = np.full(pairs.n_rows, -1)
    contested = (np.bincount(rows)[rows] > 1) | (np.bincount(columns)[columns] > 1)
    partners[rows[~contested]] = columns[~contested]
    if contested.any():
        row_numbers, row_places = np.unique(rows[contested], return_inverse=True)
        column_numbers, column_places = np.unique(columns[contested], return_inverse=True)
        # Each row gets a column of its own for staying unmatched. A sparse matrix holds no zero, so all gain 1 more.
        linked = sparse.csr_array((1 + gains[contested], (row_places.astype(np.int32), column_places.astype(np.int32))))
        table = sparse.hstack([linked, sparse.eye_array(len(row_numbers))], format="csr")
        matched_rows, chosen = min_weight_full_bipartite_matching(table, maximize=True)
        is_link = chosen < len(column_numbers)
        partners[row_numbers[matched_rows[is_link]]] = column_numbers[chosen[is_link]]
    return partners


def count_links(pairs: Pairs, truth: Ints, predicted: Ints) -> Floats:
    """Return each row's tp, fp, fn and tn. The negatives are the allowed pairs that are no true link."""
    right = predicted == truth
    neither = (truth[pairs.rows] != pairs.columns) & (predicted[pairs.rows] != pairs.columns)
    cells = right & (truth >= 0), ~right & (predicted >= 0), ~right & (truth >= 0)
    return np.array([*cells, np.bincount(pairs.rows, neither, pairs.n_rows)], np.float64)


class HeldOutLinks(NamedTuple):
    """Pairs with a model's probabilities, and each row's example. Rows that the model was trained on have no weight."""

    pairs: Pairs
    probabilities: Floats
    truth: Ints
    row_weights: Floats
    owners: Ints

    def counts_at(self, threshold: float, by_example: bool) -> Floats:
        """Return a column of counts for each example, or else for each set of rows that contend for their columns."""
        predicted = select_links(self.pairs, self.probabilities, threshold)
        clusters = self.owners if by_example else self._contending(predicted)
        cells = count_links(self.pairs, self.truth, predicted) * self.row_weights
        counts = np.array([np.bincount(clusters, cell) for cell in cells], np.float64)
        return counts[:, counts.any(axis=0)]

    def _contending(self, predicted: Ints) -> Ints:
        n_rows, columns = self.pairs.n_rows, np.concatenate([self.truth, predicted])
        ends = np.flatnonzero(columns >= 0) % n_rows, n_rows + columns[columns >= 0]
        shape = (n_rows + self.pairs.n_columns,) * 2
        graph = sparse.coo_array((np.ones(len(ends[0])), np.array(ends, np.int32)), shape=shape)
        return connected_components(graph, directed=False)[1][:n_rows]


def tune_links(
    metric: ConfusionMetric, held_out: Sequence[HeldOutLinks], confidence: float | None
) -> tuple[float, HeldOutResult]:
    """One swap makes two mistakes, so a confidence counts the links of one cluster as dependent."""
    weights = np.concatenate([part.row_weights for part in held_out])
    n_examples = sum(len(np.unique(part.owners[part.row_weights > 0])) for part in held_out)
    by_example = confidence is None or n_examples >= _ENOUGH_EXAMPLES
    threshold, counts = tune_threshold(
        metric, lambda at: np.hstack([part.counts_at(at, by_example) for part in held_out]), weights, confidence
    )
    return threshold, HeldOutResult.of(metric, counts)
