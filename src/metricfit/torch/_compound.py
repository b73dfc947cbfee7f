"""What ``MetricLoss`` computes for macro averages and weighted kappa."""

from dataclasses import replace

import numpy as np
import torch

from metricfit._checks import Array, Floats, Ints, check_finite
from metricfit.games.cost._game import CostGame
from metricfit.metrics._multiclass import Macro, disagreement, kappa_costs, moments
from metricfit.torch import _distributed
from metricfit.torch._engines import BinaryEngine, CostEngine, Engine, Options

# The running kappa forgets at the pace of this many rows.
_HORIZON = 2000


class MacroEngine(Engine):
    """One binary game for each column, with no queue: a class that a batch lacks learns nothing from it."""

    def __init__(self, metric: Macro, options: Options) -> None:
        super().__init__(metric, options)
        self._column = BinaryEngine(metric.binary, replace(options, queue=0))

    def __call__(
        self, scores: Floats, target: Array, weights: Floats | None, state: Floats, training: bool, device: torch.device
    ) -> tuple[float, Floats]:
        (n, k), ignore = scores.shape, self.options.ignore_index
        if target.size == n:
            if (wrong := target[(target != ignore) & ~np.isin(target, np.arange(k))]).size:
                raise ValueError(
                    f"target holds {wrong[0]}; pass class numbers from 0 to {k - 1}, or a matrix of 0 and 1."
                )
            target = np.where(target[:, None] == ignore, ignore, target[:, None] == np.arange(k))
        found = [
            self._column(
                np.ascontiguousarray(column), truth, weights, np.zeros(self._column.memory.size), training, device
            )
            for column, truth in zip(scores.T, target.reshape(n, k).T, strict=True)
        ]
        return sum(loss for loss, _ in found) / k, np.column_stack([gradient for _, gradient in found]) / k

    def decide(self, scores: Floats, tables: Floats | None) -> Ints:
        return check_finite(scores, "scores").argmax(axis=1)


class KappaEngine(CostEngine):
    """The cost game that a running kappa implies. The state holds the sums that kappa is made of."""

    size = 5
    sums = np.zeros(size)

    def _game(self, n_classes: int) -> CostGame:
        places = np.arange(n_classes, dtype=np.float64)
        ratio, mean = (disagreement(self.sums), self.sums[1] / self.sums[0]) if self.sums[0] else (0.5, places.mean())
        return CostGame(kappa_costs(places, range(n_classes), ratio, float(mean)))

    def __call__(
        self, scores: Floats, target: Array, weights: Floats | None, state: Floats, training: bool, device: torch.device
    ) -> tuple[Floats | float, Floats]:
        self.sums = state.copy()
        found = super().__call__(scores, target, weights, state, training, device)
        if training:
            kept = target != self.options.ignore_index
            counted = None if weights is None else weights[kept]
            sums = np.append(moments(target[kept] * 1.0, self.decide(scores[kept], None) * 1.0, counted), kept.sum())
            if self._n_processes(training) > 1:
                sums = _distributed.gather(sums[:, None], device)[0].sum(axis=1)
            state[:] = state * np.exp(-sums[-1] / _HORIZON) + sums[:-1]
        return found
