"""A tagger's linear model: from examples to a design, to coefficients, and to scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from metricfit._checks import Array, Floats, Ints
from metricfit.decisions._tags import HeldOutTags, Scored, TagRule
from metricfit.estimators.taggers._examples import Examples
from metricfit.games._runs import rows_of, starts_of
from metricfit.games.cost._game import CostGame
from metricfit.games.graph._decoding import Transitions
from metricfit.games.graph._game import GraphGame
from metricfit.learning._ordered_folds import folds_of_runs
from metricfit.solvers._result import Settings
from metricfit.solvers.graph._fit import fit_graphs
from metricfit.solvers.graph._objective import GraphDesign

# Scores past this would overflow once they are added up and divided by a temperature.
_LARGEST_SCORE = 1e150
# Cross-fitting stops once it holds this many positives. A fold's fit only sets a threshold, so it may be rougher.
_ENOUGH_POSITIVES = 1000
_FOLD_TOL = 0.05
# See `default_C`.
_C_RANGE = 0.5, 10.0
_C_FACTOR = 20.0


def default_C(nodes: sparse.csr_array) -> float:
    """Return a C that rises with the number of rare features for each node, and falls with the features' norm.

    A feature that few nodes have, as most words of a small corpus are, gets little gradient, so a penalty that suits
    common features holds it too near zero. Without rare features the result is the low end of the range.
    """
    n_nodes = nodes.shape[0]
    uses = np.bincount(nodes.indices, minlength=nodes.shape[1])
    n_rare = np.count_nonzero((uses > 0) & (uses <= 0.01 * n_nodes))
    if n_rare == 0:
        return _C_RANGE[0]
    with np.errstate(over="ignore", divide="ignore"):
        return float(np.clip(_C_FACTOR * n_rare / (nodes.data @ nodes.data), *_C_RANGE))


class TaggedExamples(NamedTuple):
    """Examples with a number for the label of each node, and a weight for each example."""

    examples: Examples
    labels: Ints
    sample_weight: Floats

    def subset(self, numbers: Ints) -> "TaggedExamples":
        nodes = rows_of(starts_of(self.examples.n_nodes), numbers)
        return TaggedExamples(self.examples.subset(numbers), self.labels[nodes], self.sample_weight[numbers])


def _widened(X: sparse.csr_array, columns: Array) -> sparse.csr_array:
    return sparse.hstack([X, sparse.csr_array(columns)], format="csr", dtype=np.float64)


@dataclass(frozen=True)
class LinearModel:
    """All that fixes a tagger's game and the layout of its coefficients, which is that of ``GraphDesign``."""

    costs: CostGame
    temperature: float
    inference: str
    fit_intercept: bool
    transitions: Transitions | None

    def design(self, examples: Examples, node_weights: Floats | None = None) -> GraphDesign:
        """Add the constant features last: 1 on every edge, and if asked, on every node and at a sequence's two ends."""
        graphs = examples.graphs(self.costs.costs.shape[1], self.inference)
        nodes, edges = examples.nodes, examples.edge_features
        if node_weights is None:
            node_weights = np.ones(nodes.shape[0])
        game = GraphGame(self.costs, graphs, (1 - self.temperature) * node_weights, shared=edges is None)
        if self.fit_intercept:
            chains = examples.edges is None
            columns = np.zeros((nodes.shape[0], 3 if chains else 1))
            columns[:, 0] = 1.0
            if chains:
                columns[graphs.node_starts[:-1], 1] = 1.0
                columns[graphs.node_starts[1:] - 1, 2] = 1.0
            nodes = _widened(nodes, columns)
        if edges is not None:
            edges = _widened(edges, np.ones((edges.shape[0], 1)))
        return GraphDesign(game, nodes, edges)

    def scored(self, design: GraphDesign, coef: Floats) -> Iterator[Scored]:
        """Yield the graphs in order, batch by batch, with their scores."""
        game = design.game
        for batch in game.batches(np.arange(len(game.graphs))):
            scores, tables = design.scores(batch, coef)
            if not _is_moderate(scores, tables):
                graph = next(graph for graph in batch if not _is_moderate(*design.scores(graph[None], coef)))
                raise ValueError(f"{game.graphs.name(graph)} has features too large to compute with; scale them down.")
            yield Scored(game, batch, scores, tables, self.temperature, self.transitions)

    def held_out(self, data: TaggedExamples, coef: Floats, classes: Sequence[Any]) -> list[HeldOutTags]:
        """Score examples that the coefficients were not fitted to."""
        sample_weight = data.sample_weight[data.examples.filled]
        return [
            HeldOutTags(
                scored,
                data.labels[rows_of(scored.graphs.node_starts, scored.batch)],
                sample_weight[scored.batch],
                classes,
            )
            for scored in self.scored(self.design(data.examples), coef)
        ]

    def cross_fit(
        self, data: TaggedExamples, classes: Sequence[Any], rule: TagRule, settings: Settings, every_fold: bool
    ) -> list[HeldOutTags]:
        """Return training examples with the scores of models that were fitted without them."""
        usable = np.flatnonzero(data.examples.n_nodes * data.sample_weight)
        if len(usable) < 2:
            raise ValueError(
                "This metric sets its decisions on held-out examples, but there is only one example; "
                "split it into several, or pass X_dev and y_dev."
            )
        if not every_fold:
            settings = replace(settings, tol=max(settings.tol, _FOLD_TOL))
        parts: list[HeldOutTags] = []
        n_positives = 0
        for held in folds_of_runs(len(usable)):
            train, test = data.subset(usable[~held]), data.subset(usable[held])
            fit = fit_graphs(self.design(train.examples), train.labels, train.sample_weight, self.temperature, settings)
            parts += self.held_out(test, fit.weights, classes)
            n_positives += rule.count_positives(test.examples.n_nodes, test.labels)
            if n_positives >= _ENOUGH_POSITIVES and not every_fold:
                break
        return parts


def _is_moderate(scores: Floats, tables: Floats) -> bool:
    return bool((np.abs(scores) < _LARGEST_SCORE).all() and (np.abs(tables) < _LARGEST_SCORE).all())
