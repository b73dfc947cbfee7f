"""The game on a padded batch of graphs, and how it reaches autograd."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metricfit._checks import Array, Floats, Ints
from metricfit.games._runs import rows_of
from metricfit.games.graph._game import GraphGame
from metricfit.games.graph._kernels import Play
from metricfit.games.graph._solver import solve_batch
from metricfit.torch._tensors import to_floats


@dataclass(frozen=True)
class Batch:
    """The unpadded nodes and edges of a batch, end to end. ``tables`` is (1, k, k) if the game shares it."""

    game: GraphGame
    scores: Tensor
    tables: Tensor

    def solve(self, temperature: float, tol: float, max_iter: int) -> Play:
        game, graphs = self.game, self.game.graphs
        scores, tables = to_floats(self.scores), to_floats(self.tables)
        parts = []
        for batch in game.batches(np.arange(len(graphs))):
            own = tables if game.shared else tables[rows_of(graphs.edge_starts, batch)]
            parts.append(
                solve_batch(game, batch, scores[rows_of(graphs.node_starts, batch)], own, temperature, tol, max_iter)
            )
        return Play(*(np.concatenate([getattr(p, name) for p in parts]) for name in ("adversary", "pairs", "totals")))

    def losses(self, found: Play, labels: Ints) -> Tensor:
        """Return each graph's value less the score of its labels, attached to the scores. ``found`` is used up."""
        graphs, shared = self.game.graphs, self.game.shared
        nodes, numbers = np.arange(len(labels)), np.arange(len(graphs))
        node_owners, edge_owners = np.repeat(numbers, graphs.n_nodes), np.repeat(numbers, graphs.n_edges)
        first, second = labels[graphs.joined_edges()].T
        edges = edge_owners if shared else np.arange(len(first))
        truth = np.bincount(node_owners, to_floats(self.scores)[nodes, labels], len(graphs))
        truth += np.bincount(edge_owners, to_floats(self.tables)[edges * (not shared), first, second], len(graphs))
        found.adversary[nodes, labels] -= 1
        np.subtract.at(found.pairs, (edges, first, second), 1)
        gradients = (found.adversary, node_owners), (found.pairs, numbers if shared else edge_owners)
        return _Attach.apply(self.scores, self.tables, np.maximum(found.value - truth, 0), gradients)


class _Attach(torch.autograd.Function):
    """Losses whose gradients are known: for the scores and the tables, each row's gradient and its graph."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, tables: Tensor, losses: Floats, gradients: tuple[Any, Any]) -> Tensor:
        def beside(values: Array) -> Tensor:
            return torch.from_numpy(values).to(scores.dtype).to(scores.device)

        ctx.parts = [(beside(gradient), torch.from_numpy(owners).to(scores.device)) for gradient, owners in gradients]
        ctx.shape = tables.shape
        return beside(np.minimum(losses, torch.finfo(scores.dtype).max))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (nodes, node_owners), (pairs, pair_owners) = ctx.parts
        tables = (incoming[pair_owners, None, None] * pairs).sum_to_size(ctx.shape)
        return incoming[node_owners, None] * nodes, tables, None, None
