"""What a ``MetricLoss`` of a ``DecisionCost`` does besides: it reads outside columns, and studies the outcomes."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from metricfit._checks import check_finite, listing
from metricfit.losses._base import ROWS, Call, LossOptions, LossState, to_floats
from metricfit.losses._outcomes import PINBALL, OutcomeLoss, OutcomeSample, restudied, rows_of, table_of
from metricfit.torch._bridge import described
from metricfit.torch._distributed import pool_of
from metricfit.torch._tensors import beside


class Outcomes:
    """``loss`` is made from the buffers, once they hold a study and a call has named the outside columns."""

    def __init__(self, metric: Any, options: LossOptions) -> None:
        self.metric = metric
        self.options = options
        self.sample = OutcomeSample()
        self.is_known = str(metric.name).startswith("pinball")
        self.loss = self._loss(*PINBALL, []) if self.is_known else None
        self._began_compiled = False

    def _loss(self, found: Any, grid: Any, names: list[str]) -> Any:
        return described(OutcomeLoss(self.metric, self.options, ROWS, list(found), grid, names))

    def names(self, context: Any) -> list[str]:
        if context is not None and not isinstance(context, Mapping):
            raise TypeError(f"context is a {type(context).__name__}; pass a dict of tensors.")
        if self.loss is not None:
            return self.loss.names
        takes_all = "context" in self.metric.columns and not isinstance(self.metric.formula_or_callable, str)
        return list(context or ["context"]) if takes_all else list(self.metric.columns)

    def columns(self, context: Any, scores: Tensor) -> Tensor | None:
        """Return a row for each outside column, with an entry for each row of the scores."""
        names, columns = self.names(context), []
        if absent := [name for name in names if name not in (context or ())]:
            raise ValueError(f"The cost needs the outside column(s) {listing(absent)}; pass them as context={{...}}.")
        for name in names:
            column = beside(context[name], f"context[{name!r}]", scores, as_scores=True)
            if column.ndim and column.numel() != len(scores):
                raise ValueError(
                    f"context[{name!r}] has shape {tuple(column.shape)}; pass one number for each outcome."
                )
            columns.append(column.reshape(-1).expand(len(scores)))
        return torch.stack(columns) if names else None

    def loss_for(self, buffers: dict[str, Tensor], call: Call, context: Any, group: str | None) -> Any:
        """A compiled graph cannot study, so one that began after the first call keeps the levels that it found."""
        is_compiled = torch.compiler.is_compiling()
        may_study = call.training and not (self.is_known or call.scores.is_meta)
        if self.loss is None or (may_study and (self._began_compiled or not is_compiled)):
            self._study(buffers, call, self.names(context), group, is_compiled)
        assert self.loss is not None
        if self.loss.is_convex and call.scores.shape[1] == 2:
            raise ValueError("This cost is convex in the action, so it takes one score for each outcome: the action.")
        return self.loss

    @torch.compiler.disable
    def _study(self, buffers: Any, call: Call, names: list[str], group: str | None, is_compiled: bool) -> None:
        if call.scores.is_cuda and torch.cuda.is_current_stream_capturing():
            return
        self._began_compiled |= is_compiled and self.loss is None
        table, study = table_of(call), None
        if call.training and self.sample.add(table):
            study = self.sample.read(pool_of(group, table.device))
        elif self.loss is None and not buffers["survey"].any():
            # Each process validates on rows of its own, so what they find must give way to their first shared study.
            study = table, -1 if pool_of(group, table.device).is_shared else table.shape[1]
        if study is not None:
            state = {name: to_floats(part) for name, part in buffers.items() if part is not None}
            rows = rows_of(self.metric, names, study[0])
            for name, part in (restudied(self.metric, self.options, state, rows, study[1]) or {}).items():
                buffers[name].copy_(torch.from_numpy(part))
        if study is not None or self.loss is None:
            self.loss = self._loss(buffers["survey"].tolist(), buffers["grid"].tolist(), names)

    def decide(self, state: LossState, scores: Tensor, context: Any) -> Tensor:
        if self.loss is None and not state["survey"].any():
            raise ValueError("This loss has seen no outcomes yet, so it cannot tell what the scores mean.")
        loss = self.loss or OutcomeLoss(
            self.metric, self.options, ROWS, state["survey"], state["grid"], self.names(context)
        )
        if loss.is_convex:
            shape = scores[:, 0].shape if scores.ndim > 1 and scores.shape[1] == 1 else scores.shape
            return loss.decide(state, scores.reshape(-1, 1)).reshape(shape)
        if scores.ndim not in (1, 2) or scores[0].numel() > 2:
            raise ValueError("This cost is not convex in the action, so it takes scores of shape (n, 2) or (n, 1).")
        with torch.autocast(scores.device.type, enabled=False):
            return loss.decide(state, scores.reshape(len(scores), -1), self.columns(context, scores))


def check_actions(scores: Tensor) -> None:
    if not scores.isfinite().all():
        check_finite(to_floats(scores), "scores")
