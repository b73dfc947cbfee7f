"""The game on a padded batch of graphs, and how it reaches autograd."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from metricfit._checks import Array, Floats, Ints
from metricfit.decisions._tags import Scored
from metricfit.games._runs import owners_of, rows_of
from metricfit.games.graph._decoding import Transitions
from metricfit.games.graph._game import GraphGame
from metricfit.games.graph._kernels import Play
from metricfit.losses._base import to_floats
from metricfit.torch._operations import Final


class _Gradient(NamedTuple):
    """The gradient of each row of a tensor, and the graph whose loss that row belongs to."""

    rows: Floats
    owners: Ints


@dataclass(frozen=True)
class PaddedGraphs:
    """The unpadded nodes and edges of a batch, end to end. ``tables`` is (1, k, k) if the game shares it.

    ``kept`` marks those nodes in the padded batch. An example without any has no graph.
    """

    game: GraphGame
    scores: Tensor
    tables: Tensor
    kept: Array

    def scored(self, temperature: float, transitions: Transitions | None = None) -> list[Scored]:
        """Split the graphs, in order, into parts that are small enough to solve at once."""
        game, graphs = self.game, self.game.graphs
        scores, tables = to_floats(self.scores), to_floats(self.tables)
        parts = []
        for batch in game.batches(np.arange(len(graphs))):
            own_scores = scores[rows_of(graphs.node_starts, batch)]
            own_tables = tables if game.shared else tables[rows_of(graphs.edge_starts, batch)]
            parts.append(Scored(game, batch, own_scores, own_tables, temperature, transitions))
        return parts

    def losses(self, plays: list[Play], labels: Ints) -> Tensor:
        """Return each graph's value less the score of its labels, attached to the scores."""
        play = Play(*map(np.concatenate, zip(*plays, strict=True)))
        graphs, shared = self.game.graphs, self.game.shared
        nodes = np.arange(len(labels))
        node_owners, edge_owners = owners_of(graphs.n_nodes), owners_of(graphs.n_edges)
        first, second = labels[graphs.joined_edges()].T
        edges = np.arange(len(first))

        true_scores = np.bincount(node_owners, to_floats(self.scores)[nodes, labels], len(graphs))
        true_edge_scores = to_floats(self.tables)[0 if shared else edges, first, second]
        true_scores += np.bincount(edge_owners, true_edge_scores, len(graphs))
        # The gradient is the adversary's marginals less those of the labels.
        play.adversary[nodes, labels] -= 1
        np.subtract.at(play.pairs, (edge_owners if shared else edges, first, second), 1)
        table_owners = np.arange(len(graphs)) if shared else edge_owners
        gradients = _Gradient(play.adversary, node_owners), _Gradient(play.pairs, table_owners)
        return _Attach.apply(self.scores, self.tables, np.maximum(play.value - true_scores, 0), gradients)


class _Attach(torch.autograd.Function):
    """Losses whose gradients by the scores and by the tables are known."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, tables: Tensor, losses: Floats, gradients: tuple[_Gradient, ...]) -> Tensor:
        def like_scores(values: Array) -> Tensor:
            return torch.from_numpy(values).to(scores.dtype).to(scores.device)

        ctx.parts = [(like_scores(rows), torch.from_numpy(owners).to(scores.device)) for rows, owners in gradients]
        ctx.inputs = scores, tables
        return like_scores(np.minimum(losses, torch.finfo(scores.dtype).max))

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (nodes, node_owners), (pairs, pair_owners) = ctx.parts
        scores, tables = ctx.inputs
        if torch.is_grad_enabled():
            both = scores.sum() + tables.sum()
            nodes, pairs = Final.apply(nodes, both), Final.apply(pairs, both)
        by_tables = (incoming[pair_owners, None, None] * pairs).sum_to_size(tables.shape)
        return incoming[node_owners, None] * nodes, by_tables, None, None
