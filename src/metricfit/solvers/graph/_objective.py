"""The objective of a linear model on graphs: ``0.5 |w|^2 + C * sum of (value of the game - score of the truth)``."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from metricfit._checks import Floats, Ints
from metricfit.games._runs import owners_of
from metricfit.games.graph._game import GraphGame
from metricfit.solvers.graph._kernels import Rows, multiply, pull_back

_WARMEST, _COOLING, _COLDEST = 0.1, 0.5, 1e-6
_TOURS = 7


def warmest(target: float) -> float:
    """Return the temperature to start at. A loss that is nearly or wholly unsmoothed is approached from above."""
    return target if 2 * target >= _WARMEST else _WARMEST


def cooled(temperature: float, target: float, mismatch: float, gap: float) -> float:
    """Return the temperature to go on at: a lower one, once being too warm accounts for half of the gap."""
    return max(target, _COOLING * temperature) if mismatch > 0.5 * gap and temperature > _COLDEST else temperature


class GraphDesign:
    """The features of a game's graphs.

    Weights are one vector: a row for each node feature, then a table for each edge feature. Without edge features
    there is a single table, which every edge shares.
    """

    def __init__(self, game: GraphGame, nodes: sparse.csr_array, edges: sparse.csr_array | None) -> None:
        self.game, k = game, game.n_classes
        self.matrices = nodes, sparse.csr_array(np.ones((len(game.graphs), 1))) if edges is None else edges
        self.rows = [
            Rows(starts, X.indptr.astype(np.intp), X.indices.astype(np.int32, copy=False), X.data)
            for starts, X in zip((game.graphs.node_starts, game.table_starts), self.matrices, strict=True)
        ]
        self._cut = nodes.shape[1] * k
        self.size = self._cut + self.matrices[1].shape[1] * k * k

    def split(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return views of the node weights and the edge weights, each with a row for a feature."""
        k = self.game.n_classes
        return weights[: self._cut].reshape(-1, k), weights[self._cut :].reshape(-1, k * k)

    def scores(self, batch: Ints, weights: Floats) -> tuple[Floats, Floats]:
        game, k = self.game, self.game.n_classes
        node_weights, tables = self.split(weights)
        scores = np.zeros((game.graphs.n_nodes[batch].sum(), k))
        multiply(self.rows[0], batch, node_weights, scores)
        if not game.shared:
            edge_weights, tables = tables, np.zeros((game.graphs.n_edges[batch].sum(), k * k))
            multiply(self.rows[1], batch, edge_weights, tables)
        return scores, tables.reshape(-1, k, k)


@dataclass(frozen=True)
class Measurement:
    """One pass over the examples, at a temperature that may be above the problem's own.

    The problem's loss term is at least ``slope . w + offset`` everywhere.
    """

    objective: float  # an upper bound, at the problem's own temperature
    played: float  # the same at the temperature of play
    unsolved: float  # how much too high `played` may be
    mismatch: float  # the gap that would remain if the objective of play were minimised
    slope: Floats | None
    offset: float


class GraphProblem:
    """Each example's loss counts ``counts`` times. ``shares`` are those with a mean of 1, and ``C`` takes the rest."""

    def __init__(self, design: GraphDesign, labels: Ints, counts: Floats, temperature: float, C: float) -> None:
        self.design, self.game, self.temperature = design, design.game, temperature
        self.C, self.shares = C * float(counts.mean()), counts / counts.mean()
        graphs, k = self.game.graphs, self.game.n_classes
        self.n_nodes, self.batches = len(labels), self.game.batches(np.arange(len(graphs)))
        tables = owners_of(graphs.n_edges) if self.game.shared else np.arange(len(graphs.edges))
        pairs = labels[graphs.joined_edges()] @ [k, 1]
        # The marginals of the true labels, and the places and values of the sums of their features.
        self.truth = [
            sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(X.shape[0], width))
            for X, rows, columns, width in zip(
                design.matrices, (np.arange(len(labels)), tables), (labels, pairs), (k, k * k), strict=True
            )
        ]
        counted = [
            Y * self.shares.repeat(np.diff(rows.starts))[:, None]
            for Y, rows in zip(self.truth, design.rows, strict=True)
        ]
        sums = sparse.hstack(
            [(Y.T @ X).T.reshape((1, -1)) for X, Y in zip(design.matrices, counted, strict=True)]
        ).tocoo()
        self._places, self._sums = sums.col, sums.data

    def node_tol(self, objective: float, gap: float) -> float:
        """Return the gap for each node at which the games' errors are a small part of a relative duality gap."""
        return 0.02 * objective * min(gap, 0.1) / (self.C * self.n_nodes)

    def measure(self, weights: Floats, temperature: float, tol: float, slope: bool) -> Measurement:
        """Play every game. Each goes on from its last strategies, so a few tours a pass are enough."""
        design = self.design
        sums = np.zeros(design.size) if slope else None
        value = played = gap = cost = entropy = 0.0
        for batch in self.batches:
            scores, tables = design.scores(batch, weights)
            found = self.game.play(batch, scores, tables, temperature, tol, _TOURS)
            shares = self.shares[batch]
            played, gap = played + shares @ found.value, gap + shares @ found.gap
            cost, entropy = cost + shares @ found.cost, entropy + shares @ found.entropy
            if temperature > self.temperature:
                value += shares @ self.game.value(batch, scores, tables, self.temperature)
            if sums is not None:
                for rows, marginals, part in zip(
                    design.rows, (found.adversary, found.pairs), design.split(sums), strict=True
                ):
                    pull_back(rows, batch, self.shares, marginals.reshape(-1, part.shape[1]), part)
        if sums is not None:
            sums[self._places] -= self._sums
            sums *= self.C
        value = value if temperature > self.temperature else played
        rest = 0.5 * weights @ weights - self.C * (weights[self._places] @ self._sums)
        if not np.isfinite(rest + played + gap):
            raise FloatingPointError
        return Measurement(
            objective=float(rest + self.C * value),
            played=float(rest + self.C * played),
            unsolved=float(self.C * gap),
            mismatch=float(self.C * (value - played + (temperature - self.temperature) * entropy)),
            slope=sums,
            offset=float(self.C * (cost + self.temperature * entropy)),
        )
