"""``ChainLoss`` and ``GraphLoss``."""

from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from metricfit._checks import Array, check_choice, check_flag
from metricfit.decisions._tags import Span, check_span_tags
from metricfit.games._runs import starts_of
from metricfit.games.graph._decoding import Forbidden
from metricfit.games.graph._schedule import INFERENCE, Graphs, check_edges
from metricfit.metrics._lookup import MetricLike
from metricfit.torch._graph_engine import PaddedGraphs
from metricfit.torch._operations import to_array
from metricfit.torch._structured import StructuredLoss, example_names, finite_scores, is_banned, select


class ChainLoss(StructuredLoss):
    """A loss for sequences of tags that trains on a metric, to use in place of pytorch-crf's ``CRF``.

    It has the same parameters, shapes and calls, but returns a loss, not a log-likelihood: drop the minus sign.
    The game is solved on the CPU in double precision. Only first derivatives are provided.

    Parameters
    ----------
    num_tags : int
    metric : str or Metric, default="accuracy"
        A cost for each token, or a metric such as ``"span_f1"``, ``"f1"`` or ``"macro_f1"``, as in
        :class:`metricfit.SequenceTagger`. For those, call ``calibrate`` on held-out examples after training.
    batch_first : bool, default=False
        Whether tensors are (batch, length, ...) and not (length, batch, ...).
    labels : list, optional
        The name of each tag, by which ``metric`` and ``forbidden`` then refer to it.
    smoothing : float, default=1.0
        From 0, the published loss, to ``inf``, the negative log-likelihood of a conditional random field.
    forbidden : {"bio", "bioes"} or list of pairs, optional
        Transitions that ``decode`` never makes, as in :class:`metricfit.SequenceTagger`. It also never makes those
        whose parameter is ``-inf``, or at least 100 below both zero and the best in its table, as -10000 is.
    confidence : float, optional
        Have ``calibrate`` meet the metric's constraints on new data with this probability.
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
    threshold_, held_out_score_, constraints_
        As in :class:`metricfit.SequenceTagger`. ``calibrate`` sets them, and the ``state_dict`` keeps the decision.

    References
    ----------
    Fathony, Rezaei, Bashiri, Zhang and Ziebart, `"Distributionally Robust Graphical Models"
    <https://papers.nips.cc/paper/8055-distributionally-robust-graphical-models>`__ (NeurIPS 2018).

    Examples
    --------
    >>> import torch
    >>> loss = ChainLoss(3, "absolute", batch_first=True)
    >>> emissions = (5 * torch.eye(3)).repeat(2, 1, 1).requires_grad_()
    >>> mask = torch.tensor([[True, True, True], [True, True, False]])
    >>> loss(emissions, torch.tensor([[0, 1, 2], [0, 0, -100]]), mask).backward()
    >>> loss.decode(emissions, mask)
    [[0, 1, 2], [0, 1]]
    """

    __module__ = "metricfit.torch"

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
        confidence: float | None = None,
        tol: float = 1e-3,
        max_iter: int = 1000,
    ) -> None:
        if isinstance(metric, bool):
            raise TypeError(f"The second argument is the metric; pass batch_first={metric} by name.")
        super().__init__(
            num_tags,
            metric,
            labels=labels,
            smoothing=smoothing,
            forbidden=forbidden,
            confidence=confidence,
            tol=tol,
            max_iter=max_iter,
        )
        self.batch_first = batch_first
        self.start_transitions = nn.Parameter(torch.empty(self.num_tags))
        self.end_transitions = nn.Parameter(torch.empty(self.num_tags))
        self.reset_parameters()

    def _batch_major(self, tensor: Tensor) -> Tensor:
        return tensor if self.batch_first else tensor.transpose(0, 1)

    def _bans(self) -> Array:
        banned = super()._bans()
        banned[-1, : self.num_tags] |= is_banned(self.start_transitions)
        banned[: self.num_tags, -1] |= is_banned(self.end_transitions)
        return banned

    def _pack(self, emissions: Tensor, edge_scores: Tensor | None, weights: Tensor | None, kept: Array) -> PaddedGraphs:
        scores = self._node_scores(emissions, kept)
        lengths = kept.sum(axis=1)
        graphs = Graphs.chains(lengths[lengths > 0], self.num_tags, example_names(kept))
        ends = torch.from_numpy(np.append(graphs.node_starts[:-1], graphs.node_starts[1:] - 1)).to(scores.device)
        end_scores = finite_scores(torch.stack([self.start_transitions, self.end_transitions]), scores.dtype)
        scores = scores.index_add(0, ends, end_scores.repeat_interleave(len(graphs), dim=0))
        if edge_scores is not None:
            batch_size, length = kept.shape
            shape = (batch_size, length - 1) if self.batch_first else (length - 1, batch_size)
            steps = self._shaped(edge_scores, "edge_scores", (*shape, self.num_tags, self.num_tags))
            edge_scores = select(steps, (kept & (kept.cumsum(axis=1) > 1))[:, 1:])
        return self._batch(graphs, scores, edge_scores, kept, weights)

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
        """Return the loss of the tags.

        Parameters
        ----------
        emissions : Tensor of shape (length, batch, num_tags), or with ``batch_first`` (batch, length, num_tags)
        tags : integer Tensor, shaped like the emissions' first two axes
        mask : Tensor, optional
            Tokens where it is off or the tag is -100 are skipped, wherever they lie, and their neighbours are joined.
        reduction : {"sum", "mean", "token_mean", "none"}, default="sum"
            ``"mean"`` is over the sequences, and ``"none"`` gives each one's loss.
        edge_scores : Tensor, optional
            A table for each of the ``length - 1`` steps, which is added to ``transitions`` on the way into a token.
        weights : Tensor, optional
            Shaped like ``tags``, they multiply each token's costs.

        Returns
        -------
        Tensor
        """
        return self._loss(emissions, tags, mask, reduction, partial(self._pack, emissions, edge_scores, weights))

    @torch.compiler.disable
    def decode(
        self,
        emissions: Tensor,
        mask: Tensor | None = None,
        *,
        edge_scores: Tensor | None = None,
        weights: Tensor | None = None,
        best_path: bool = False,
    ) -> list[list[int]]:
        """Return the allowed tags of each sequence's unmasked tokens that are best for the metric.

        Parameters
        ----------
        emissions, mask, edge_scores, weights : Tensor
            As in ``forward``.
        best_path : bool, default=False
            Return the allowed tags of highest score instead, as pytorch-crf does.

        Returns
        -------
        list of list of int
            Extra actions, such as abstaining, are numbered after the tags.
        """
        self._check_weights_decide(weights)
        if check_flag(best_path, "best_path") and weights is not None:
            raise ValueError("weights multiply costs, which the best path does not depend on; pass only one.")
        batch = self._pack(emissions, edge_scores, weights, self._kept(emissions, mask))
        parts = self._scored(batch)
        return self._as_lists(batch, [part.best_paths() for part in parts] if best_path else self._actions(parts))

    @torch.compiler.disable
    def decode_spans(
        self, emissions: Tensor, mask: Tensor | None = None, *, edge_scores: Tensor | None = None
    ) -> list[list[Span]]:
        """Return the spans of ``decode`` as named tuples ``(kind, start, end, probability)``. It needs ``labels``.

        Parameters
        ----------
        emissions, mask, edge_scores : Tensor
            As in ``forward``.

        Returns
        -------
        list of list of tuple
            Positions count the unmasked tokens, and ``end`` is one past the last.
        """
        labels = self._labels or range(self.num_tags)
        check_span_tags(labels, "decode_spans")
        parts = self._scored(self._pack(emissions, edge_scores, None, self._kept(emissions, mask)))
        decided = zip(parts, self._actions(parts), strict=True)
        return [spans for part, tags in decided for spans in part.describe_spans(labels, tags)]

    @torch.compiler.disable
    def calibrate(
        self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, *, edge_scores: Tensor | None = None
    ) -> Self:
        """Set the decisions of a metric such as span F1 on held-out examples, all padded into one batch.

        Parameters
        ----------
        emissions, tags, mask, edge_scores : Tensor
            As in ``forward``.

        Returns
        -------
        self
        """
        self._calibrate(emissions, tags, mask, partial(self._pack, emissions, edge_scores, None))
        return self

    @torch.compiler.disable
    def marginals(
        self,
        emissions: Tensor,
        mask: Tensor | None = None,
        *,
        edge_scores: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Return the probabilities of the tokens' tags that lie behind ``decode``.

        Parameters
        ----------
        emissions, mask, edge_scores, weights : Tensor
            As in ``forward``.

        Returns
        -------
        Tensor
            Shaped like the emissions, zero where masked, and detached.
        """
        self._check_weights_decide(weights)
        return self._marginals(self._pack(emissions, edge_scores, weights, self._kept(emissions, mask)))


class GraphLoss(StructuredLoss):
    """A loss for the tags of a graph's nodes that trains on a metric.

    Parameters
    ----------
    num_tags, metric, labels, smoothing, forbidden, confidence, tol, max_iter
        As in :class:`ChainLoss`.
    inference : {"auto", "exact", "relaxed"}, default="auto"
        How graphs with cycles are solved; see :func:`metricfit.solve_graph`.

    Attributes
    ----------
    transitions : Parameter of shape (num_tags, num_tags)
        Rows are the tag of an edge's first node.
    gap_ : float
    exact_ : bool
        False if the last call relaxed a graph, so that its loss was an upper bound.

    References
    ----------
    Fathony, Rezaei, Bashiri, Zhang and Ziebart, `"Distributionally Robust Graphical Models"
    <https://papers.nips.cc/paper/8055-distributionally-robust-graphical-models>`__ (NeurIPS 2018).

    Examples
    --------
    >>> import torch
    >>> loss, triangle = GraphLoss(2), torch.tensor([[0, 1], [1, 2], [2, 0]])
    >>> emissions = torch.tensor([[[4.0, 0.0], [0.0, 4.0], [4.0, 0.0]]], requires_grad=True)
    >>> loss(emissions, triangle, torch.tensor([[0, 1, 1]])).backward()
    >>> loss.decode(emissions, triangle), loss.exact_
    ([[0, 1, 0]], True)
    """

    __module__ = "metricfit.torch"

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
        confidence: float | None = None,
        tol: float = 1e-3,
        max_iter: int = 1000,
    ) -> None:
        super().__init__(
            num_tags,
            metric,
            labels=labels,
            smoothing=smoothing,
            forbidden=forbidden,
            confidence=confidence,
            tol=tol,
            max_iter=max_iter,
        )
        self.inference = check_choice(inference, "inference", INFERENCE)
        self.exact_ = True
        self.reset_parameters()

    def _pack(
        self, emissions: Tensor, edges: Tensor, edge_scores: Tensor | None, weights: Tensor | None, kept: Array
    ) -> PaddedGraphs:
        given = to_array(edges) if isinstance(edges, Tensor) else np.asarray(edges)
        if given.ndim not in (2, 3) or given.shape[-1] != 2 or given.shape[:-2] not in ((), (len(kept),)):
            raise ValueError(f"edges has shape {given.shape}; pass (n_edges, 2), or ({len(kept)}, n_edges, 2).")
        given = np.broadcast_to(given, (len(kept), *given.shape[-2:]))
        used = (given != -1).any(axis=2)
        lists = []
        for number, nodes in enumerate(kept):
            name = f"Example {number}'s list of edges (padding is -1, and is not counted)"
            pairs = check_edges(given[number, used[number]], len(nodes), name)
            inside = nodes[pairs].all(axis=1)
            used[number, used[number].copy()] = inside
            lists.append((nodes.cumsum() - 1)[pairs[inside]])
        filled = kept.any(axis=1)
        starts = starts_of(kept.sum(axis=1)[filled]), starts_of(used.sum(axis=1)[filled])
        graphs = Graphs(*starts, np.concatenate(lists), self.num_tags, self.inference, example_names(kept))
        self.exact_ = not graphs.relaxed.any()
        if edge_scores is not None:
            shape = (*used.shape, self.num_tags, self.num_tags)
            edge_scores = select(self._shaped(edge_scores, "edge_scores", shape), used)
        return self._batch(graphs, self._node_scores(emissions, kept), edge_scores, kept, weights)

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
        """Return the loss of the nodes' tags.

        Parameters
        ----------
        emissions : Tensor of shape (batch, n_nodes, num_tags)
        edges : Tensor of shape (batch, n_edges, 2), or (n_edges, 2) for all the graphs
            An edge is skipped if it is ``(-1, -1)`` or touches a masked node.
        tags : integer Tensor of shape (batch, n_nodes)
        mask : Tensor, optional
            Nodes where it is off or the tag is -100 are skipped.
        reduction : {"sum", "mean", "token_mean", "none"}, default="sum"
            ``"mean"`` is over the graphs, and ``"none"`` gives each one's loss.
        edge_scores : Tensor of shape (batch, n_edges, num_tags, num_tags), optional
            Added to ``transitions``.
        weights : Tensor, optional
            Shaped like ``tags``, they multiply each node's costs.

        Returns
        -------
        Tensor
        """
        return self._loss(emissions, tags, mask, reduction, partial(self._pack, emissions, edges, edge_scores, weights))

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
        """Return the allowed tags of each graph's unmasked nodes that are best for the metric.

        Parameters
        ----------
        emissions, edges, mask, edge_scores, weights : Tensor
            As in ``forward``.

        Returns
        -------
        list of list of int
        """
        self._check_weights_decide(weights)
        batch = self._pack(emissions, edges, edge_scores, weights, self._kept(emissions, mask))
        return self._as_lists(batch, self._actions(self._scored(batch)))

    @torch.compiler.disable
    def calibrate(
        self,
        emissions: Tensor,
        edges: Tensor,
        tags: Tensor,
        mask: Tensor | None = None,
        *,
        edge_scores: Tensor | None = None,
    ) -> Self:
        """Set the decisions of a metric such as macro F1 on held-out graphs, all padded into one batch.

        Parameters
        ----------
        emissions, edges, tags, mask, edge_scores : Tensor
            As in ``forward``.

        Returns
        -------
        self
        """
        self._calibrate(emissions, tags, mask, partial(self._pack, emissions, edges, edge_scores, None))
        return self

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
        """Return the probabilities of the nodes' tags that lie behind ``decode``.

        Parameters
        ----------
        emissions, edges, mask, edge_scores, weights : Tensor
            As in ``forward``.

        Returns
        -------
        Tensor
            Shaped like the emissions, zero where masked, and detached.
        """
        self._check_weights_decide(weights)
        return self._marginals(self._pack(emissions, edges, edge_scores, weights, self._kept(emissions, mask)))
