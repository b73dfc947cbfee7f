"""What a ``MetricLoss`` hands out: a meter of its metric, and its decision as a module."""

import copy
from operator import methodcaller
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from metricfit.losses._decider import Decider
from metricfit.losses._score import JudgedBatch


class Meter:
    """The metric of all the batches since the last ``reset``, in this process."""

    def __init__(self, loss: Any) -> None:
        self._loss = loss
        self.reset()

    def reset(self) -> None:
        """Forget every batch."""
        self._outputs = [Meter(output) for output in self._loss.outputs]
        self._tallies: list[Any] = []

    @torch.compiler.disable
    @torch.no_grad()
    def update(self, scores: Any, target: Any, sample_weight: Tensor | None = None, context: Any = None) -> None:
        """Add a batch, given as to the loss. It is decided as the loss decides now."""
        owner = self._loss
        if self._outputs:
            for meter, own, truth in zip(
                self._outputs, owner._each(scores), owner._each(target, "target"), strict=True
            ):
                meter.update(own, truth, sample_weight, context)
            return
        loss, call = owner._read(scores, target, sample_weight, None, context, judges=True)
        state = owner._snapshot()
        if owner.metric.takes_outcomes:
            self._tallies.append(loss.tally(state, call))
        else:
            self._judge, tally = Decider(owner._losses, state).tally(loss, JudgedBatch.of(loss, call))
            self._tallies.append(tally)

    def compute(self) -> float:
        """Return the metric's own value, so a cost is not negated."""
        metric = self._loss.metric
        if self._outputs:
            values = [meter._loss.metric.sign * meter.compute() for meter in self._outputs]
            return float(np.average(values, weights=metric.per_output().weights))
        if not self._tallies:
            raise ValueError("The meter has seen no batch since it was made or reset; call update first.")
        if not metric.takes_outcomes:
            return self._judge.value(self._tallies)
        costs, outcomes, weights = np.hstack(self._tallies)
        return float(metric.reported(np.average(costs, weights=weights), outcomes, weights))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with no batches, as that of a model which holds a meter between its epochs should."""
        return methodcaller("meter"), (self._loss,)


class DecisionModule(nn.Module):
    """It holds a copy of the loss, and no parameters or buffers: a traced graph has the decision as constants."""

    def __init__(self, loss: Any) -> None:
        super().__init__()
        self._losses = (copy.deepcopy(loss).cpu(),)
        self._state = self._losses[0]._snapshot()

    def forward(self, scores: Any, context: Any = None) -> Tensor:
        return self._losses[0]._decide(self._state, scores, None, context, is_exported=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return methodcaller("decision"), self._losses
