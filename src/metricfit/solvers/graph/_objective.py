"""The objective of a linear model on graphs: ``0.5 |coef|^2 + C * sum of (value of the game - score of the truth)``."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from metricfit._checks import Floats, Ints
from metricfit.games._runs import owners_of
from metricfit.games.graph._game import GraphGame
from metricfit.solvers._result import LinearFit
from metricfit.solvers.graph._kernels import SparseRows, multiply, multiply_transposed

# A loss that is nearly or wholly unsmoothed is approached by continuation, through falling temperatures.
_FIRST_TEMPERATURE = 0.1
_TEMPERATURE_DECAY = 0.5
_LAST_TEMPERATURE = 1e-6
# Each game goes on from its last strategies, so a few sweeps are enough.
_SWEEPS_PER_PASS = 7


class GraphDesign:
    """The features of a game's graphs.

    The coefficients are one vector: a row for each node feature, then a table for each edge feature. Without edge
    features there is a single table, which every edge shares.
    """

    def __init__(self, game: GraphGame, nodes: sparse.csr_array, edges: sparse.csr_array | None) -> None:
        self.game = game
        if edges is None:
            edges = sparse.csr_array(np.ones((len(game.graphs), 1)))
        self.matrices = nodes, edges
        self.rows = [
            SparseRows(starts, X.indptr.astype(np.intp), X.indices.astype(np.int32, copy=False), X.data)
            for starts, X in zip((game.graphs.node_starts, game.table_starts), self.matrices, strict=True)
        ]
        self._n_node_coef = nodes.shape[1] * game.n_classes
        self.size = self._n_node_coef + edges.shape[1] * game.n_classes**2

    def split(self, coef: Floats) -> tuple[Floats, Floats]:
        """Return views of the nodes' and the edges' coefficients, each with a row for a feature."""
        n_classes = self.game.n_classes
        return coef[: self._n_node_coef].reshape(-1, n_classes), coef[self._n_node_coef :].reshape(-1, n_classes**2)

    def scores(self, batch: Ints, coef: Floats) -> tuple[Floats, Floats]:
        """Return the scores of a batch's nodes, and its tables of edge scores."""
        graphs, n_classes = self.game.graphs, self.game.n_classes
        node_coef, edge_coef = self.split(coef)
        scores = np.zeros((graphs.n_nodes[batch].sum(), n_classes))
        multiply(self.rows[0], batch, node_coef, scores)
        if self.game.shared:
            tables = edge_coef
        else:
            tables = np.zeros((graphs.n_edges[batch].sum(), n_classes**2))
            multiply(self.rows[1], batch, edge_coef, tables)
        return scores, tables.reshape(-1, n_classes, n_classes)


@dataclass(frozen=True)
class Measurement:
    """One pass over the examples, at a temperature that may be above the problem's own.

    The problem's loss term is at least ``slope . coef + offset`` everywhere.
    """

    objective: float  # an upper bound, at the problem's own temperature
    smoothed: float  # the same at the temperature of the pass
    game_gap: float  # how much too high `smoothed` may be
    smoothing_gap: float  # the duality gap that would remain if `smoothed` were minimised
    slope: Floats | None
    offset: float


def first_temperature(target: float) -> float:
    return target if 2 * target >= _FIRST_TEMPERATURE else _FIRST_TEMPERATURE


def next_temperature(temperature: float, target: float, measurement: Measurement, fit: LinearFit) -> float:
    """Return the temperature to go on at: a lower one, once the extra smoothing accounts for half of the gap."""
    if measurement.smoothing_gap > 0.5 * (fit.objective - fit.bound) and temperature > _LAST_TEMPERATURE:
        return max(target, _TEMPERATURE_DECAY * temperature)
    return temperature


def _indicators(rows: Ints, columns: Ints, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)


class GraphProblem:
    """A design with its labels. ``sample_weight`` is scaled to a mean of 1, and ``C`` takes the rest."""

    def __init__(self, design: GraphDesign, labels: Ints, sample_weight: Floats, temperature: float, C: float) -> None:
        self.design = design
        self.game = game = design.game
        self.temperature = temperature
        self.C = C * float(sample_weight.mean())
        self.sample_weight = sample_weight / sample_weight.mean()
        graphs, n_classes = game.graphs, game.n_classes
        self.n_nodes = len(labels)
        self.batches = game.batches(np.arange(len(graphs)))

        # The node and edge marginals of the true labels.
        edge_tables = owners_of(graphs.n_edges) if game.shared else np.arange(len(graphs.edges))
        first, second = labels[graphs.joined_edges()].T
        edge_labels = first * n_classes + second
        self.truth = [
            _indicators(np.arange(self.n_nodes), labels, (self.n_nodes, n_classes)),
            _indicators(edge_tables, edge_labels, (game.table_starts[-1], n_classes**2)),
        ]
        # The sums of the true labels' features, laid out as the coefficients are.
        sums = []
        for X, marginals, rows in zip(design.matrices, self.truth, design.rows, strict=True):
            weighted = marginals * self.sample_weight.repeat(np.diff(rows.starts))[:, None]
            sums.append((weighted.T @ X).T.reshape((1, -1)))
        self._true_sums = sparse.hstack(sums).tocoo()

    def node_tol(self, objective: float, gap: float) -> float:
        """Return the gap for each node at which the games' errors are a small part of a relative duality gap."""
        return 0.02 * objective * min(gap, 0.1) / (self.C * self.n_nodes)

    def measure(self, coef: Floats, temperature: float, tol: float, slope: bool) -> Measurement:
        """Play every game. If asked for the ``slope``, also find the gradient of the loss term."""
        design = self.design
        gradient = np.zeros(design.size) if slope else None
        value = smoothed = gap = cost = entropy = 0.0
        for batch in self.batches:
            scores, tables = design.scores(batch, coef)
            play = self.game.play(batch, scores, tables, temperature, tol, _SWEEPS_PER_PASS)
            sample_weight = self.sample_weight[batch]
            smoothed += sample_weight @ play.value
            gap += sample_weight @ play.gap
            cost += sample_weight @ play.cost
            entropy += sample_weight @ play.entropy
            if temperature > self.temperature:
                value += sample_weight @ self.game.value(batch, scores, tables, self.temperature)
            else:
                value = smoothed
            if gradient is not None:
                halves = zip(design.rows, (play.adversary, play.pairs), design.split(gradient), strict=True)
                for rows, marginals, sums in halves:
                    multiply_transposed(rows, batch, self.sample_weight, marginals.reshape(-1, sums.shape[1]), sums)

        true_sums = self._true_sums
        if gradient is not None:
            gradient[true_sums.col] -= true_sums.data
            gradient *= self.C
        other_terms = 0.5 * coef @ coef - self.C * (coef[true_sums.col] @ true_sums.data)
        if not np.isfinite(other_terms + smoothed + gap):
            raise FloatingPointError
        return Measurement(
            objective=float(other_terms + self.C * value),
            smoothed=float(other_terms + self.C * smoothed),
            game_gap=float(self.C * gap),
            smoothing_gap=float(self.C * (value - smoothed + (temperature - self.temperature) * entropy)),
            slope=gradient,
            offset=float(self.C * (cost + self.temperature * entropy)),
        )
