"""The game of a cost on every node of a graph, played on batches of graphs."""

from dataclasses import dataclass

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.games.cost._game import CostGame
from metricfit.games.graph import _kernels as kernels
from metricfit.games.graph._schedule import Graphs
from metricfit.metrics._costs import CostMetric
from metricfit.metrics._lookup import MetricLike, get

# The tours in one kernel call, so that Ctrl-C is heard. It is fixed, so that no graph's result depends on its batch.
_STINT = 11
# The numbers that a batch's scores may hold.
_BATCH = 2**18


def node_metric(spec: MetricLike) -> CostMetric:
    metric = get(spec)
    if not isinstance(metric, CostMetric):
        raise ValueError(
            f"The metric {str(metric)!r} judges a whole set of rows, but sequences and graphs take a cost for each "
            "node: 'accuracy', 'absolute', 'squared', or a table of costs."
        )
    return metric


@dataclass(frozen=True)
class Play:
    """The outcome for a batch. ``pairs`` has a table for each edge, or their sum for each graph if scores are shared.

    ``value - gap`` is what the adversary proves: its expected score, plus ``cost``, plus T times ``entropy``.
    """

    adversary: Floats
    pairs: Floats
    totals: Floats

    @property
    def value(self) -> Floats:
        return self.totals[:, kernels.VALUE]

    @property
    def gap(self) -> Floats:
        return self.totals[:, kernels.GAP]

    @property
    def cost(self) -> Floats:
        return self.totals[:, kernels.COST]

    @property
    def entropy(self) -> Floats:
        return self.totals[:, kernels.ENTROPY]


class GraphGame:
    """Graphs whose nodes cost ``weights * costs``, with the strategies that the last play of each ended on.

    Scores are given for a batch, which lists graphs: ``scores`` has a row for each of their nodes in turn. ``tables``
    is one table of edge scores for them all if ``shared``, and otherwise one for each of their edges.
    """

    def __init__(self, costs: CostGame, graphs: Graphs, weights: Floats, shared: bool) -> None:
        self.costs, self.graphs, self.weights, self.shared = costs, graphs, weights, shared
        self._table = np.array(costs.costs, order="C")
        n_actions, self.n_classes = self._table.shape
        self.predictor = np.full((len(weights), n_actions), 1 / n_actions)
        self.messages = np.zeros((2 * len(graphs.edges) * graphs.relaxed.any(), self.n_classes + 1))
        self.table_starts = np.arange(len(graphs) + 1) if shared else graphs.edge_starts
        self._sizes = np.column_stack([graphs.n_nodes, np.diff(self.table_starts), np.ones(len(graphs), np.intp)])
        self._numbers = self._sizes[:, :2] @ [self.n_classes, self.n_classes**2]

    def batches(self, graphs: Ints, size: int = _BATCH) -> list[Ints]:
        """Split the graphs, in order, into batches whose scores and tables hold about ``size`` numbers."""
        numbers = np.cumsum(self._numbers[graphs])
        return np.split(graphs, np.flatnonzero(np.diff(numbers // size)) + 1)

    def play(
        self, batch: Ints, scores: Floats, tables: Floats, temperature: float, tol: float, tours: int, stake: float = 1
    ) -> Play:
        """Improve the predictor until each graph's gap is ``tol`` a node, or for at most so many tours."""
        places = np.zeros((len(batch) + 1, 3), np.intp)
        np.cumsum(self._sizes[batch], axis=0, out=places[1:])
        found = Play(np.empty_like(scores), np.empty((places[-1, 1], *tables.shape[1:])), np.zeros((len(batch), 4)))
        slots = np.arange(len(batch))
        while True:
            settings = float(temperature), float(tol), min(tours, _STINT)
            self._run(batch[slots], places[slots], float(stake), scores, tables, settings, found)
            tours -= _STINT
            if tours <= 0 or not len(slots := np.flatnonzero(found.gap > tol * self.graphs.n_nodes[batch])):
                return found

    def value(self, batch: Ints, scores: Floats, tables: Floats, temperature: float) -> Floats:
        """Return the most that the adversary can earn against the present predictor. The temperature may be 0."""
        return self.play(batch, scores, tables, temperature, 0.0, -1).value

    def _run(
        self,
        batch: Ints,
        places: Ints,
        stake: float,
        scores: Floats,
        tables: Floats,
        settings: tuple[float, float, int],
        out: Play,
    ) -> None:
        graphs, costs, zero_one = self.graphs, self._table, bool(self.costs.is_zero_one)
        if graphs.junctions:
            pairwise = np.array([graph not in graphs.junctions for graph in batch.tolist()])
            for graph, (node, table, row) in zip(batch[~pairwise].tolist(), places[~pairwise].tolist(), strict=True):
                own = slice(*graphs.node_starts[graph : graph + 2])
                nodes, edges = slice(node, node + self._sizes[graph, 0]), slice(table, table + self._sizes[graph, 1])
                kernels.play_junction(
                    graphs.junctions[graph][0],
                    graphs.junctions[graph][1],
                    costs,
                    zero_one,
                    stake * self.weights[own],
                    scores[nodes],
                    tables if self.shared else tables[edges],
                    *settings,
                    self.predictor[own],
                    out.adversary[nodes],
                    out.pairs[edges],
                    out.totals[row],
                )
            batch, places = batch[pairwise], places[pairwise]
        if len(batch):
            kernels.play_pairwise(
                graphs.schedule,
                batch,
                places,
                costs,
                zero_one,
                self.weights,
                stake,
                scores,
                tables,
                self.shared,
                *settings,
                self.predictor,
                self.messages,
                out.adversary,
                out.pairs,
                out.totals,
            )
