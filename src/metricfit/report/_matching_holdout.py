"""Judging a matching, and one held-out comparison with logistic regression followed by assignment."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from metricfit._checks import Array, Ints
from metricfit.estimators.matcher._table import PairLines, PairTable
from metricfit.games.matching._decoding import assign
from metricfit.games.matching._network import Network, Pairs
from metricfit.report._cases import HELD_OUT


def judge_links(truth: Ints, predicted: Ints) -> dict[str, float]:
    """Return the share of rows with the right answer, and the precision, recall and F1 of the links."""
    right, made, wanted = np.sum((truth == predicted) & (truth >= 0)), np.sum(predicted >= 0), np.sum(truth >= 0)
    ratios = {"precision": (right, made), "recall": (right, wanted), "f1": (2 * right, made + wanted)}
    shares = {name: float(top / bottom if bottom else made == wanted) for name, (top, bottom) in ratios.items()}
    return {"accuracy": float(np.mean(truth == predicted)), **shares}


def held_out_lines(pairs: Pairs, seed: int) -> Array:
    """Mark the pairs of about a quarter of the parts that share no item, at random."""
    n_items = pairs.n_rows + pairs.n_columns
    graph = sparse.csr_array((np.ones(len(pairs.rows)), (pairs.rows, pairs.n_rows + pairs.columns)), (n_items, n_items))
    n_parts, parts = connected_components(graph, directed=False)
    return (np.random.default_rng(seed).permutation(n_parts) < int(HELD_OUT * n_parts))[parts[pairs.rows]]


def compare_links(model: PairTable, table: pd.DataFrame, y: Array, test: Array) -> dict[str, dict[str, float]]:
    """Fit a copy of the model and the rival without the marked lines, and judge them on those lines."""
    partial, linked = bool(np.isfinite(model.matcher.unmatched_score_)), y == model.labels[1]
    matcher = clone(model.matcher).set_params(allow_unmatched=partial)
    twin = PairTable(model.encoder.refitted(table[~test]), matcher, model.columns, model.labels)
    training, lines = twin.fit(table[~test], y[~test]).lines(table[~test]), twin.lines(table[test])
    rival = LogisticRegression(C=matcher.C, max_iter=2000).fit(training.candidates.features, linked[~test])

    def assigned(lines: PairLines, cut: float) -> Ints:
        odds = np.append(rival.decision_function(lines.candidates.features), np.full(lines.pairs.n_rows, cut))
        return assign(Network(lines.pairs, partial), odds)

    # The rival's cut on the log-odds is the one that does best on the training lines.
    truth = training.partners(linked[~test])
    cut = max(range(-5, 2), key=lambda cut: np.mean(assigned(training, cut) == truth)) if partial else 0
    answers = {
        "metricfit": matcher._decide(lines.candidates).partners,
        "logistic regression, then assignment": assigned(lines, cut),
    }
    return {name: judge_links(lines.partners(linked[test]), answer) for name, answer in answers.items()}
