"""The game of a cost on every node of a graph, played on batches of graphs."""

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.games.cost._game import CostGame
from metricfit.games.graph._kernels import (
    VALUE_ONLY,
    Costs,
    GraphBatch,
    Play,
    State,
    SweepOptions,
    play_junction,
    play_pairwise,
)
from metricfit.games.graph._schedule import Graphs

# Kernels return after this many sweeps, so that Ctrl-C is heard. It is fixed, so that no result depends on the batch.
_SWEEPS_PER_CALL = 11
# The numbers that a batch's scores may hold.
_BATCH_SIZE = 2**18


class GraphGame:
    """Graphs whose nodes cost ``node_weights * costs``, with the strategies that the last play of each ended on.

    Scores are given for a batch, which lists graphs: ``scores`` has a row for each of their nodes in turn. ``tables``
    is one table of edge scores for them all if ``shared``, and otherwise one for each of their edges.
    """

    def __init__(self, costs: CostGame, graphs: Graphs, node_weights: Floats, shared: bool) -> None:
        self.costs = costs
        self.graphs = graphs
        self.node_weights = node_weights
        self.shared = shared
        n_actions, self.n_classes = costs.costs.shape
        self.predictor = np.full((len(node_weights), n_actions), 1 / n_actions)
        n_kept_messages = 2 * len(graphs.edges) if graphs.relaxed.any() else 0
        self.messages = np.zeros((n_kept_messages, self.n_classes + 1))
        self.table_starts = np.arange(len(graphs) + 1) if shared else graphs.edge_starts
        self.n_tables = np.diff(self.table_starts)
        self._costs = Costs(np.array(costs.costs, order="C"), bool(costs.is_zero_one))
        self._state = State(node_weights, self.predictor, self.messages, np.zeros(len(graphs), np.uint64))
        # What each graph takes up of a batch's nodes, tables and totals.
        self._sizes = np.column_stack([graphs.n_nodes, self.n_tables, np.ones(len(graphs), np.intp)])
        self._n_scores = graphs.n_nodes * self.n_classes + self.n_tables * self.n_classes**2

    def batches(self, graphs: Ints) -> list[Ints]:
        """Split the graphs, in order, into batches whose scores and tables hold a bounded count of numbers."""
        n_scores = np.cumsum(self._n_scores[graphs])
        return np.split(graphs, np.flatnonzero(np.diff(n_scores // _BATCH_SIZE)) + 1)

    def play(
        self,
        batch: Ints,
        scores: Floats,
        tables: Floats,
        temperature: float,
        tol: float,
        max_sweeps: int,
        cost_scale: float = 1,
    ) -> Play:
        """Improve the predictor until each graph's gap is ``tol`` a node, or for at most so many sweeps."""
        places = np.zeros((len(batch) + 1, 3), np.intp)
        np.cumsum(self._sizes[batch], axis=0, out=places[1:])
        n_tables = places[-1, 1]
        play = Play(np.empty_like(scores), np.empty((n_tables, *tables.shape[1:])), np.zeros((len(batch), 4)))
        unsolved = np.arange(len(batch))
        while len(unsolved):
            options = SweepOptions(float(temperature), float(tol), min(max_sweeps, _SWEEPS_PER_CALL), float(cost_scale))
            self._run(GraphBatch(batch[unsolved], places[unsolved], scores, tables, self.shared), options, play)
            max_sweeps -= _SWEEPS_PER_CALL
            if max_sweeps <= 0:
                break
            unsolved = np.flatnonzero(play.gap > tol * self.graphs.n_nodes[batch])
        return play

    def value(self, batch: Ints, scores: Floats, tables: Floats, temperature: float) -> Floats:
        """Return the most that the adversary can earn against the present predictor. The temperature may be 0."""
        return self.play(batch, scores, tables, temperature, 0.0, VALUE_ONLY).value

    def _run(self, batch: GraphBatch, options: SweepOptions, out: Play) -> None:
        if self.graphs.junctions:
            pairwise = np.array([graph not in self.graphs.junctions for graph in batch.graphs.tolist()])
            for slot in np.flatnonzero(~pairwise).tolist():
                self._run_junction(batch, slot, options, out)
            batch = batch._replace(graphs=batch.graphs[pairwise], places=batch.places[pairwise])
        if len(batch.graphs):
            play_pairwise(self.graphs.schedule, self._state, self._costs, options, batch, out)

    def _run_junction(self, batch: GraphBatch, slot: int, options: SweepOptions, out: Play) -> None:
        graph = int(batch.graphs[slot])
        junction, schedule = self.graphs.junctions[graph]
        own = slice(*self.graphs.node_starts[graph : graph + 2])
        state = State(self.node_weights[own], self.predictor[own], self.messages, self._state.seeds[graph : graph + 1])
        nodes, pairs, row = map(slice, batch.places[slot], batch.places[slot] + self._sizes[graph])
        tables = batch.tables if self.shared else batch.tables[pairs]
        own_out = Play(out.adversary[nodes], out.pairs[pairs], out.totals[row])
        play_junction(junction, schedule, state, self._costs, options, batch.scores[nodes], tables, own_out)
