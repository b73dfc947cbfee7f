"""``ChainLoss`` and ``GraphLoss``."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from metricfit._checks import Array, check_choice, check_count, check_number
from metricfit._warnings import warn_unconverged
from metricfit.games._losses import check_smoothing, temperature_of
from metricfit.games._runs import owners_of, starts_of
from metricfit.games.cost._game import CostGame
from metricfit.games.graph._decoding import Forbidden, Transitions, decode
from metricfit.games.graph._game import GraphGame, node_metric
from metricfit.games.graph._kernels import Play
from metricfit.games.graph._schedule import INFERENCE, Graphs, check_edges
from metricfit.games.graph._solver import preferences
from metricfit.metrics._base import CostTable
from metricfit.metrics._labels import declared
from metricfit.metrics._lookup import MetricLike
from metricfit.torch._graph_engine import Batch
from metricfit.torch._tensors import check_scores, check_shape, to_array, to_floats


class _StructuredLoss(nn.Module):
    _chains: ClassVar[bool]

    def __init__(
        self,
        num_tags: int,
        metric: MetricLike,
        labels: Any,
        smoothing: float,
        forbidden: Forbidden,
        tol: float,
        max_iter: int,
    ) -> None:
        super().__init__()
        self.num_tags, self.metric = check_count(num_tags, "num_tags"), node_metric(metric)
        if num_tags == 1:
            raise ValueError("num_tags is 1; a tagger needs two or more.")
        self.smoothing = check_smoothing(smoothing)
        self.tol, self.max_iter = check_number(tol, "tol"), check_count(max_iter, "max_iter")
        classes = self.metric.default_classes(self.num_tags) if labels is None else declared(labels, "labels")
        if len(classes) != self.num_tags:
            owner = repr(self.metric) if labels is None else "labels"
            raise ValueError(f"num_tags is {num_tags}, but {owner} has {len(classes)} classes.")
        if isinstance(forbidden, str) and not all(isinstance(label, str) for label in classes):
            raise ValueError(f"forbidden={forbidden!r} reads the names of the tags; pass them as labels=[...].")
        table = self.metric.cost_table(classes)
        # Actions are numbered with the classes first, whatever order the metric gives them.
        order = [table.actions.index(label) for label in classes]
        order += sorted(set(range(len(table.actions))) - set(order))
        actions = [table.actions[action] for action in order]
        self._costs = CostGame(CostTable(table.costs[:, order], actions))
        self._allowed = Transitions.of(forbidden, actions, self._chains)
        self.transitions = nn.Parameter(torch.empty(self.num_tags, self.num_tags))
        self.gap_ = 0.0

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -0.1, 0.1)

    def extra_repr(self) -> str:
        return f"{self.num_tags}, {str(self.metric)!r}, smoothing={self.smoothing:g}"

    def _batch_major(self, tensor: Tensor) -> Tensor:
        return tensor

    def _shaped(self, tensor: Any, name: str, shape: tuple[int, ...]) -> Tensor:
        return self._batch_major(check_shape(tensor, name, shape, owner="emissions"))

    def _nodes(self, emissions: Tensor, mask: Tensor | None) -> tuple[Tensor, Array]:
        """Return the scores of the nodes that count, in at least single precision, and the mask as an array."""
        check_scores(emissions, "emissions")
        if emissions.ndim != 3 or emissions.shape[2] != self.num_tags or emissions.numel() == 0:
            raise ValueError(
                f"emissions has shape {tuple(emissions.shape)}; pass three dimensions, none of them empty and the "
                f"last of size num_tags={self.num_tags}."
            )
        padded = self._batch_major(emissions)
        kept = np.ones(padded.shape[:2], dtype=bool)
        if mask is not None:
            kept = to_array(self._shaped(mask, "mask", emissions.shape[:2])) != 0
        if not kept.any(axis=1).all():
            raise ValueError(f"Example {np.argmin(kept.any(axis=1))} is empty: its mask is all zero. Leave it out.")
        scores = _select(padded, kept)
        return scores.to(torch.promote_types(scores.dtype, torch.float32)), kept

    def _batch(
        self, graphs: Graphs, scores: Tensor, edge_scores: Tensor | None, kept: Array, weights: Tensor | None
    ) -> Batch:
        factors = np.ones(len(scores))
        if weights is not None:
            shape = self._batch_major(torch.from_numpy(kept)).shape
            factors = to_floats(self._shaped(weights, "weights", shape))[kept]
            _refuse(~(np.isfinite(factors) & (factors >= 0)), graphs.n_nodes, "a weight that is negative or not finite")
        tables = self.transitions.to(scores.dtype)[None]
        if not tables.isfinite().all():
            raise ValueError("transitions holds NaN or infinity; to rule out a pair of tags, pass forbidden=[...].")
        _refuse(~np.isfinite(to_array(scores)).all(axis=1), graphs.n_nodes, "a score that is NaN or infinite")
        if edge_scores is not None:
            tables = tables + edge_scores.to(scores.dtype)
            wrong = ~np.isfinite(to_array(tables)).all(axis=(1, 2))
            _refuse(wrong, graphs.n_edges, "an edge score that is NaN or infinite")
        stakes = (1 - temperature_of(self.smoothing)) * factors
        return Batch(GraphGame(self._costs, graphs, stakes, shared=edge_scores is None), scores, tables)

    def _solve(self, batch: Batch) -> Play:
        found = batch.solve(temperature_of(self.smoothing), self.tol, self.max_iter)
        self.gap_ = float(found.gap.sum() / len(batch.scores))
        if not self.gap_ <= self.tol:
            # The text is fixed, so that Python shows it once and not on every step.
            message = f"The gap for each node, gap_, exceeds tol={self.tol:g}; raise max_iter, tol or smoothing."
            warn_unconverged(message)
        return found

    def _loss(self, batch: Batch, kept: Array, tags: Tensor, reduction: str) -> Tensor:
        check_choice(reduction, "reduction", ("sum", "mean", "token_mean", "none"))
        tags = self._shaped(tags, "tags", self._batch_major(torch.from_numpy(kept)).shape)
        if tags.is_floating_point():
            raise TypeError(f"tags is {tags.dtype}; pass class numbers, as in tags.long().")
        labels = to_array(tags)[kept].astype(np.intp)
        if (wrong := (labels < 0) | (labels >= self.num_tags)).any():
            what = f"the tag {labels[np.argmax(wrong)]}, outside 0 to {self.num_tags - 1}, where the mask is on"
            _refuse(wrong, batch.game.graphs.n_nodes, what)
        losses = batch.losses(self._solve(batch), labels)
        if reduction == "none":
            return losses
        return losses.sum() / {"sum": 1, "mean": len(losses), "token_mean": len(labels)}[reduction]

    def _decode(self, batch: Batch) -> list[list[int]]:
        graphs, temperature = batch.game.graphs, temperature_of(self.smoothing)
        everyone, scores, tables = np.arange(len(graphs)), to_floats(batch.scores), to_floats(batch.tables)
        gains = preferences(batch.game, everyone, scores, tables, temperature, self._solve(batch).adversary)
        actions = decode(graphs, everyone, gains, self._allowed)
        return [part.tolist() for part in np.split(actions, graphs.node_starts[1:-1])]

    def _marginals(self, batch: Batch, kept: Array) -> Tensor:
        padded = np.zeros((*kept.shape, self.num_tags))
        padded[kept] = self._solve(batch).adversary
        return self._batch_major(torch.from_numpy(padded).to(batch.scores.dtype).to(batch.scores.device))


def _select(padded: Tensor, kept: Array) -> Tensor:
    rows = padded.flatten(0, 1)
    return rows if kept.all() else rows.index_select(0, torch.from_numpy(np.flatnonzero(kept)).to(rows.device))


def _refuse(wrong: Any, sizes: Array, what: str) -> None:
    if wrong.any():
        raise ValueError(f"Example {owners_of(sizes)[np.argmax(wrong)]} has {what}.")


class ChainLoss(_StructuredLoss):
    """A loss for sequences of tags that trains on a cost, to use in place of pytorch-crf's ``CRF``.

    It has the same parameters, shapes and calls, but returns a loss, not a log-likelihood: drop the minus sign.
    The game is solved on the CPU in double precision. Only first derivatives are provided.

    Parameters
    ----------
    num_tags : int
    metric : str or Metric, default="accuracy"
        A cost for each token.
    batch_first : bool, default=False
        Whether tensors are (batch, length, ...) and not (length, batch, ...).
    labels : list, optional
        The name of each tag, by which ``metric`` and ``forbidden`` then refer to it.
    smoothing : float, default=1.0
        From 0, the published loss, to ``inf``, the negative log-likelihood of a conditional random field.
    forbidden : {"bio", "bioes"} or list of pairs, optional
        Transitions that ``decode`` never makes, as in :class:`metricfit.SequenceTagger`.
    tol : float, default=1e-3
        The gap for each token: the most by which the loss may be too high, where a mistake costs 1 on average.
    max_iter : int, default=1000
        The most rounds of message passing in one call.

    Attributes
    ----------
    transitions : Parameter of shape (num_tags, num_tags)
    start_transitions, end_transitions : Parameter of shape (num_tags,)
    gap_ : float
        The proven gap for each token in the last call.

    Examples
    --------
    >>> loss = ChainLoss(3, "absolute", batch_first=True)
    >>> emissions = (5 * torch.eye(3)).repeat(2, 1, 1).requires_grad_()
    >>> mask = torch.tensor([[True, True, True], [True, True, False]])
    >>> loss(emissions, torch.tensor([[0, 1, 2], [0, 0, -100]]), mask).backward()
    >>> loss.decode(emissions, mask)
    [[0, 1, 2], [0, 1]]
    """

    _chains = True

    def __init__(
        self,
        num_tags: int,
        metric: MetricLike = "accuracy",
        *,
        batch_first: bool = False,
        labels: Any = None,
        smoothing: float = 1.0,
        forbidden: Forbidden = None,
        tol: float = 1e-3,
        max_iter: int = 1000,
    ) -> None:
        if isinstance(metric, bool):
            raise TypeError(f"The second argument is the metric; pass batch_first={metric} by name.")
        super().__init__(num_tags, metric, labels, smoothing, forbidden, tol, max_iter)
        self.batch_first = batch_first
        self.start_transitions = nn.Parameter(torch.empty(self.num_tags))
        self.end_transitions = nn.Parameter(torch.empty(self.num_tags))
        self.reset_parameters()

    def _batch_major(self, tensor: Tensor) -> Tensor:
        return tensor if self.batch_first else tensor.transpose(0, 1)

    def _pack(
        self, emissions: Tensor, mask: Tensor | None, edge_scores: Tensor | None, weights: Tensor | None
    ) -> tuple[Batch, Array]:
        scores, kept = self._nodes(emissions, mask)
        graphs = Graphs.chains(kept.sum(axis=1), self.num_tags)
        ends = torch.from_numpy(np.append(graphs.node_starts[:-1], graphs.node_starts[1:] - 1)).to(scores.device)
        extra = torch.stack([self.start_transitions, self.end_transitions]).repeat_interleave(len(graphs), dim=0)
        scores = scores.index_add(0, ends, extra.to(scores.dtype))
        if edge_scores is not None:
            batch_size, length = kept.shape
            shape = (batch_size, length - 1) if self.batch_first else (length - 1, batch_size)
            steps = self._shaped(edge_scores, "edge_scores", (*shape, self.num_tags, self.num_tags))
            edge_scores = _select(steps, (kept & (kept.cumsum(axis=1) > 1))[:, 1:])
        return self._batch(graphs, scores, edge_scores, kept, weights), kept

    @torch.compiler.disable
    def forward(
        self,
        emissions: Tensor,
        tags: Tensor,
        mask: Tensor | None = None,
        reduction: str = "sum",
        *,
        edge_scores: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Return the loss, reduced by ``"sum"``, ``"mean"`` (over sequences), ``"token_mean"`` or ``"none"``.

        Tokens where ``mask`` is off are skipped, wherever they lie, and their neighbours are joined. ``weights``,
        shaped like ``tags``, multiply each token's costs. ``edge_scores`` has a table for each of the ``length - 1``
        steps, which is added to ``transitions`` on the way into the next token.
        """
        return self._loss(*self._pack(emissions, mask, edge_scores, weights), tags, reduction)

    @torch.compiler.disable
    def decode(
        self,
        emissions: Tensor,
        mask: Tensor | None = None,
        *,
        edge_scores: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> list[list[int]]:
        """Return the cheapest allowed tags of each sequence's unmasked tokens. Extra actions follow the tags."""
        return self._decode(self._pack(emissions, mask, edge_scores, weights)[0])

    @torch.compiler.disable
    def marginals(
        self,
        emissions: Tensor,
        mask: Tensor | None = None,
        *,
        edge_scores: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Return the adversary's marginals, shaped like the emissions, zero where masked, and with no gradient."""
        return self._marginals(*self._pack(emissions, mask, edge_scores, weights))


class GraphLoss(_StructuredLoss):
    """A loss for the tags of a graph's nodes that trains on a cost.

    ``emissions`` is (batch, n_nodes, num_tags). ``edges`` is (batch, n_edges, 2), or (n_edges, 2) for all the graphs.
    An edge is skipped if it is ``(-1, -1)`` or touches a masked node. ``edge_scores``, if given, is
    (batch, n_edges, num_tags, num_tags) and is added to ``transitions``. All else is as in :class:`ChainLoss`.

    Parameters
    ----------
    inference : {"auto", "exact", "relaxed"}, default="auto"
        How graphs with cycles are solved; see :func:`metricfit.solve_graph`.

    Attributes
    ----------
    transitions : Parameter of shape (num_tags, num_tags)
        Rows are the tag of an edge's first node.
    gap_ : float
    exact_ : bool
        False if the last call relaxed a graph, so that its loss was an upper bound.

    Examples
    --------
    >>> loss, triangle = GraphLoss(2), torch.tensor([[0, 1], [1, 2], [2, 0]])
    >>> emissions = torch.tensor([[[4.0, 0.0], [0.0, 4.0], [4.0, 0.0]]], requires_grad=True)
    >>> loss(emissions, triangle, torch.tensor([[0, 1, 1]])).backward()
    >>> loss.decode(emissions, triangle), loss.exact_
    ([[0, 1, 0]], True)
    """

    _chains = False

    def __init__(
        self,
        num_tags: int,
        metric: MetricLike = "accuracy",
        *,
        labels: Any = None,
        smoothing: float = 1.0,
        forbidden: Forbidden = None,
        inference: str = "auto",
        tol: float = 1e-3,
        max_iter: int = 1000,
    ) -> None:
        super().__init__(num_tags, metric, labels, smoothing, forbidden, tol, max_iter)
        self.inference, self.exact_ = check_choice(inference, "inference", INFERENCE), True
        self.reset_parameters()

    def _pack(
        self, emissions: Tensor, edges: Tensor, mask: Tensor | None, edge_scores: Tensor | None, weights: Tensor | None
    ) -> tuple[Batch, Array]:
        scores, kept = self._nodes(emissions, mask)
        given = to_array(edges) if isinstance(edges, Tensor) else np.asarray(edges)
        if given.ndim not in (2, 3) or given.shape[-1] != 2 or given.shape[:-2] not in ((), (len(kept),)):
            raise ValueError(f"edges has shape {given.shape}; pass (n_edges, 2), or ({len(kept)}, n_edges, 2).")
        given = np.broadcast_to(given, (len(kept), *given.shape[-2:]))
        used, lists = (given != -1).any(axis=2), []
        for number, nodes in enumerate(kept):
            name = f"Example {number}'s list of edges (padding is -1, and is not counted)"
            pairs = check_edges(given[number, used[number]], len(nodes), name)
            used[number, used[number].copy()] = inside = nodes[pairs].all(axis=1)
            lists.append((nodes.cumsum() - 1)[pairs[inside]])
        starts = starts_of(kept.sum(axis=1)), starts_of(used.sum(axis=1))
        graphs = Graphs(*starts, np.concatenate(lists), self.num_tags, self.inference)
        self.exact_ = not graphs.relaxed.any()
        if edge_scores is not None:
            shape = (*used.shape, self.num_tags, self.num_tags)
            edge_scores = _select(self._shaped(edge_scores, "edge_scores", shape), used)
        return self._batch(graphs, scores, edge_scores, kept, weights), kept

    @torch.compiler.disable
    def forward(
        self,
        emissions: Tensor,
        edges: Tensor,
        tags: Tensor,
        mask: Tensor | None = None,
        reduction: str = "sum",
        *,
        edge_scores: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Return the loss, reduced by ``"sum"``, ``"mean"`` (over graphs), ``"token_mean"`` or ``"none"``."""
        return self._loss(*self._pack(emissions, edges, mask, edge_scores, weights), tags, reduction)

    @torch.compiler.disable
    def decode(
        self,
        emissions: Tensor,
        edges: Tensor,
        mask: Tensor | None = None,
        *,
        edge_scores: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> list[list[int]]:
        """Return the cheapest allowed tags of each graph's unmasked nodes."""
        return self._decode(self._pack(emissions, edges, mask, edge_scores, weights)[0])

    @torch.compiler.disable
    def marginals(
        self,
        emissions: Tensor,
        edges: Tensor,
        mask: Tensor | None = None,
        *,
        edge_scores: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Return the adversary's marginals, shaped like the emissions, zero where masked, and with no gradient."""
        return self._marginals(*self._pack(emissions, edges, mask, edge_scores, weights))
