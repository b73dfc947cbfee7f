"""Metrics of the binary confusion matrix, by the published AP-Perf game, which plays its constraints itself."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from metricfit._checks import Array
from metricfit._warnings import warn_unsolved
from metricfit.games._batch_losses import BatchLoss, FreeCountBatches
from metricfit.metrics import ConfusionMetric
from metricfit.problems._base import Batch, Fit, warm_started
from metricfit.problems._binary import BinaryState, GameRows
from metricfit.problems._counts import CountsProblem
from metricfit.problems._options import Options
from metricfit.solvers._cutting_planes import fit_batches
from metricfit.solvers._result import Settings
from metricfit.solvers.spaces._spaces import Spaces


class FreeCountProblem(CountsProblem):
    is_shift_invariant = False

    def __init__(self, metric: ConfusionMetric, classes: Array | Sequence[Any], options: Options) -> None:
        super().__init__(metric, classes, replace(options, queue=0))
        self._batches = FreeCountBatches(metric)
        self.minibatch = options.batch_size

    def fit(self, spaces: Spaces, y: Batch, settings: Settings, start: Fit | None = None) -> Fit:
        space, truth = self.space(spaces), self.positive(y).astype(np.float64)
        solution = fit_batches(self._batches, space, truth, self.minibatch, warm_started(settings, start))
        scores = space.scores(solution.weights)[:, 0]
        decided = self._decided(self._threshold(scores, y), 0.0, None, float(np.ptp(scores)) <= 1e-9)
        return Fit(solution, *space.expand(solution.weights), decided, self, self.is_exact(self.init(), y))

    def _play(self, state: BinaryState, rows: GameRows) -> BatchLoss:
        played, n = self._batches(rows.scores, rows.truth), len(rows.scores)
        if not played.gap <= self._batches.tol * n / 4:
            warn_unsolved(played.gap * 4 / n)
        return played

    def _learn(self, state: BinaryState, rows: GameRows, played: BatchLoss, share: float) -> tuple[float, BinaryState]:
        return 0.0, state

    def is_exact(self, state: BinaryState, y: Batch) -> bool:
        return self._batches.game(min(self.minibatch, len(y.codes))).exact
