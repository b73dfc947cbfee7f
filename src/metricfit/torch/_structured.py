"""What ``ChainLoss`` and ``GraphLoss`` share: reading a padded batch, and its loss, decisions and marginals."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from metricfit._checks import Array, Floats, Ints, check_choice, check_count, check_number
from metricfit._warnings import warn, warn_unconverged
from metricfit.decisions._tags import HeldOutTags, Scored, TagRule, rule_for, tagger_metric
from metricfit.games._losses import check_smoothing, temperature_of
from metricfit.games._runs import owners_of, rows_of
from metricfit.games.cost._game import CostGame
from metricfit.games.graph._decoding import Forbidden, Transitions
from metricfit.games.graph._game import GraphGame
from metricfit.games.graph._kernels import Play
from metricfit.games.graph._schedule import Graphs
from metricfit.losses._base import to_floats
from metricfit.metrics._base import CostTable
from metricfit.metrics._labels import declared
from metricfit.metrics._lookup import MetricLike
from metricfit.torch._calibrated import CalibratedLoss
from metricfit.torch._graph_engine import PaddedGraphs
from metricfit.torch._operations import to_array
from metricfit.torch._tensors import check_scores, check_tensor

IGNORED_TAG = -100
# A transition is banned if its score is this far below both zero and the best of its table.
_BAN_MARGIN = 100
# What -inf scores in the game, which needs finite numbers. It is the usual stand-in for a ban in a CRF.
_BAN_SCORE = -1e4


def select(padded: Tensor, kept: Array) -> Tensor:
    """Return the rows of a padded batch that are marked, end to end."""
    rows = padded.flatten(0, 1)
    return rows if kept.all() else rows.index_select(0, torch.from_numpy(np.flatnonzero(kept)).to(rows.device))


def finite_scores(parameter: Tensor, dtype: torch.dtype) -> Tensor:
    scores = parameter.to(dtype)
    return scores.masked_fill(scores.isneginf(), _BAN_SCORE)


def is_banned(parameter: Tensor) -> Array:
    scores = to_floats(parameter)
    return scores <= min(scores.max(), 0) - _BAN_MARGIN


def example_names(kept: Array) -> Callable[[int], str]:
    """Return what to call each graph: by its place in the batch, which may also hold examples with no node."""
    numbers = np.flatnonzero(kept.any(axis=1))
    return lambda graph: f"Example {numbers[graph]}"


def _owner(wrong: Any, graphs: Graphs, sizes: Array) -> str:
    return graphs.name(owners_of(sizes)[np.argmax(wrong)])


class StructuredLoss(CalibratedLoss):
    _chains: ClassVar[bool]
    _derived = ("_costs",)

    def __init__(
        self,
        num_tags: int,
        metric: MetricLike,
        *,
        labels: Any,
        smoothing: float,
        forbidden: Forbidden,
        confidence: float | None,
        tol: float,
        max_iter: int,
    ) -> None:
        super().__init__(tagger_metric(metric, self._chains), confidence)
        self.num_tags = check_count(num_tags, "num_tags")
        if num_tags == 1:
            raise ValueError("num_tags is 1; a tagger needs two or more.")
        self.smoothing = check_smoothing(smoothing)
        self.tol = check_number(tol, "tol")
        self.max_iter = check_count(max_iter, "max_iter")
        classes = self.metric.default_classes(self.num_tags) if labels is None else declared(labels, "labels")
        if len(classes) != self.num_tags:
            owner = repr(self.metric) if labels is None else "labels"
            raise ValueError(f"num_tags is {num_tags}, but {owner} has {len(classes)} classes.")
        if isinstance(forbidden, str) and not all(isinstance(label, str) for label in classes):
            raise ValueError(f"forbidden={forbidden!r} reads the names of the tags; pass them as labels=[...].")
        self._labels: list[Any] | None = list(classes)
        self.metric = self.metric.on_classes(classes)
        try:
            rule = self._rule()
        except ValueError as error:
            raise ValueError(f"{error} Name the tags with labels=[...]." if labels is None else str(error)) from None
        table = rule.costs if rule else self.metric.cost_table(classes)
        # Actions are numbered with the classes first, whatever order the metric gives them.
        order = [table.actions.index(label) for label in classes]
        order += sorted(set(range(len(table.actions))) - set(order))
        actions = [table.actions[action] for action in order]
        self._table = table.costs[:, order]
        self._banned = (Transitions.of(forbidden, actions, self._chains) or Transitions.all_allowed(len(order))).banned
        self.transitions = nn.Parameter(torch.empty(self.num_tags, self.num_tags))
        self.gap_ = 0.0
        self._derive()

    def _derive(self) -> None:
        self._costs = CostGame(CostTable(self._table, []))

    def reset_parameters(self) -> None:
        """Draw the transitions afresh, from -0.1 to 0.1."""
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -0.1, 0.1)

    def extra_repr(self) -> str:
        return f"{self.num_tags}, {str(self.metric)!r}, smoothing={self.smoothing:g}"

    def _rule(self) -> TagRule | None:
        rule = rule_for(self.metric, self._labels or [])
        if rule is not None and self._calibration is not None:
            rule.parameters = self._calibration
        return rule

    def _default_calibration(self) -> Floats | None:
        rule = rule_for(self.metric, self._labels or [])
        return rule.parameters if rule else None

    @property
    def threshold_(self) -> float | None:
        rule = self._rule()
        return rule.threshold if rule else None

    def _batch_major(self, tensor: Tensor) -> Tensor:
        return tensor

    def _shaped(self, tensor: Any, name: str, shape: tuple[int, ...]) -> Tensor:
        if check_tensor(tensor, name).shape != shape:
            raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but these emissions need {tuple(shape)}.")
        return self._batch_major(tensor)

    def _kept(self, emissions: Tensor, mask: Tensor | None) -> Array:
        """Return the mask as a (batch, length) array."""
        check_scores(emissions, "emissions")
        if emissions.ndim != 3 or emissions.shape[2] != self.num_tags or emissions.numel() == 0:
            raise ValueError(
                f"emissions has shape {tuple(emissions.shape)}; pass three dimensions, none of them empty and the "
                f"last of size num_tags={self.num_tags}."
            )
        if mask is None:
            return np.ones(self._batch_major(emissions).shape[:2], dtype=bool)
        kept = to_array(self._shaped(mask, "mask", emissions.shape[:2])) != 0
        if not kept.any(axis=1).all():
            raise ValueError(f"Example {np.argmin(kept.any(axis=1))} is empty: its mask is all zero. Leave it out.")
        return kept

    def _labelled(self, emissions: Tensor, tags: Tensor, mask: Tensor | None) -> tuple[Array, Ints]:
        """Return which nodes are neither masked nor ignored, and their tags."""
        kept = self._kept(emissions, mask)
        tags = self._shaped(tags, "tags", emissions.shape[:2])
        if tags.is_floating_point():
            raise TypeError(f"tags is {tags.dtype}; pass class numbers, as in tags.long().")
        numbers = to_array(tags).astype(np.intp)
        kept[numbers == IGNORED_TAG] = False
        wrong = kept & ((numbers < 0) | (numbers >= self.num_tags))
        if wrong.any():
            example, place = np.argwhere(wrong)[0]
            raise ValueError(
                f"Example {example} has the tag {numbers[example, place]}, outside 0 to {self.num_tags - 1}, where "
                f"the mask is on; pass {IGNORED_TAG} to skip a token."
            )
        return kept, numbers[kept]

    def _node_scores(self, emissions: Tensor, kept: Array) -> Tensor:
        """Return the scores of the nodes that count, in at least single precision."""
        scores = select(self._batch_major(emissions), kept)
        return scores.to(torch.promote_types(scores.dtype, torch.float32))

    def _batch(
        self, graphs: Graphs, scores: Tensor, edge_scores: Tensor | None, kept: Array, weights: Tensor | None
    ) -> PaddedGraphs:
        node_weights = np.ones(len(scores))
        if weights is not None:
            shape = self._batch_major(torch.from_numpy(kept)).shape
            node_weights = to_floats(self._shaped(weights, "weights", shape))[kept]
            if (wrong := ~(np.isfinite(node_weights) & (node_weights >= 0))).any():
                raise ValueError(
                    f"{_owner(wrong, graphs, graphs.n_nodes)} has a weight that is negative or not finite."
                )
        tables = finite_scores(self.transitions, scores.dtype)[None]
        if edge_scores is not None:
            tables = tables + edge_scores.to(scores.dtype)
        node_weights *= 1 - temperature_of(self.smoothing)
        return PaddedGraphs(
            GraphGame(self._costs, graphs, node_weights, shared=edge_scores is None), scores, tables, kept
        )

    def _fault(self, batch: PaddedGraphs) -> str | None:
        """Say where a score is not finite, if any is not."""
        graphs = batch.game.graphs
        if not (self.transitions < np.inf).all():
            return "transitions holds NaN or +inf; only -inf has a meaning, which is to ban a pair of tags."
        for what, values, sizes in ("a", batch.scores, graphs.n_nodes), ("an edge", batch.tables, graphs.n_edges):
            if (wrong := ~np.isfinite(to_array(values.flatten(1))).all(axis=1)).any():
                return f"{_owner(wrong, graphs, sizes)} has {what} score that is NaN or infinite."
        return None

    def _bans(self) -> Array:
        """Return what ``forbidden`` and the parameters ban between them, laid out as ``Transitions`` has it."""
        banned = self._banned.copy()
        banned[: self.num_tags, : self.num_tags] |= is_banned(self.transitions)
        return banned

    def _scored(self, batch: PaddedGraphs) -> list[Scored]:
        if fault := self._fault(batch):
            raise ValueError(fault)
        banned = self._bans()
        return batch.scored(temperature_of(self.smoothing), Transitions(banned) if banned.any() else None)

    def _solve(self, parts: list[Scored]) -> list[Play]:
        plays = [part.solve(self.tol, self.max_iter) for part in parts]
        self.gap_ = float(sum(play.gap.sum() for play in plays) / sum(len(part.scores) for part in parts))
        if not self.gap_ <= self.tol:
            # The text is fixed, so that Python shows it once and not on every step.
            warn_unconverged(
                f"The gap for each node, gap_, exceeds tol={self.tol:g}; raise max_iter, tol or smoothing."
            )
        return plays

    def _loss(
        self,
        emissions: Tensor,
        tags: Tensor,
        mask: Tensor | None,
        reduction: str,
        pack: Callable[[Array], PaddedGraphs],
    ) -> Tensor:
        """Return the loss. ``pack`` makes the batch of the nodes that an array marks."""
        check_choice(reduction, "reduction", ("sum", "mean", "token_mean", "none"))
        kept, labels = self._labelled(emissions, tags, mask)
        if not len(labels):  # a zero, by which everything still gets a gradient
            zero = self._node_scores(emissions, kept).sum()
            zero = zero + sum(parameter[:0].sum() for parameter in self.parameters())
            return zero.expand(len(kept)) if reduction == "none" else zero
        batch = pack(kept)
        if self._fault(batch):  # an overflow, whose step a GradScaler skips
            losses = (np.nan * (batch.scores.sum() + batch.tables.sum())).expand(len(batch.game.graphs))
        else:
            losses = batch.losses(self._solve(batch.scored(temperature_of(self.smoothing))), labels)
        if reduction != "none":
            return losses.sum() / {"sum": 1, "mean": len(losses), "token_mean": len(labels)}[reduction]
        filled = torch.from_numpy(np.flatnonzero(kept.any(axis=1))).to(losses.device)
        return losses.new_zeros(len(kept)).index_copy(0, filled, losses)

    def _check_weights_decide(self, weights: Tensor | None) -> None:
        if weights is not None and not self.metric.is_cost:
            raise ValueError(
                f"weights multiply costs in training, and do not change decisions for {str(self.metric)!r}."
            )

    def _actions(self, parts: list[Scored]) -> list[Ints]:
        rule = self._rule()
        if rule is None:
            plays = self._solve(parts)
            return [part.cheapest_actions(play.adversary) for part, play in zip(parts, plays, strict=True)]
        self._check_calibrated()
        if rule.threshold is None and self._calibration is None:
            warn(f"Decisions follow the metric {str(self.metric)!r} only after calibrate() has seen held-out examples.")
        return [rule.decide(part) for part in parts]

    def _as_lists(self, batch: PaddedGraphs, actions: list[Ints]) -> list[list[int]]:
        return [part.tolist() for part in np.split(np.concatenate(actions), batch.game.graphs.node_starts[1:-1])]

    def _marginals(self, batch: PaddedGraphs) -> Tensor:
        parts = self._scored(batch)
        if self.metric.is_cost:
            marginals = [play.adversary for play in self._solve(parts)]
        else:
            marginals = [part.marginals() for part in parts]
        padded = np.zeros((*batch.kept.shape, self.num_tags))
        padded[batch.kept] = np.concatenate(marginals)
        return self._batch_major(torch.from_numpy(padded).to(batch.scores.dtype).to(batch.scores.device))

    def _calibrate(
        self, emissions: Tensor, tags: Tensor, mask: Tensor | None, pack: Callable[[Array], PaddedGraphs]
    ) -> None:
        self._check_can_calibrate()
        kept, labels = self._labelled(emissions, tags, mask)
        if not len(labels):
            raise ValueError(f"Every tag is masked or {IGNORED_TAG}, so there is nothing to calibrate on.")
        rule = self._rule()
        assert rule is not None
        assert self._labels is not None
        held_out = [
            HeldOutTags(
                part, labels[rows_of(part.graphs.node_starts, part.batch)], np.ones(len(part.batch)), self._labels
            )
            for part in self._scored(pack(kept))
        ]
        result = rule.tune(held_out, self.confidence)
        self._record(rule.parameters, result)
