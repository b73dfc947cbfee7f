"""What ``MetricLoss`` computes, on arrays: checks, weights, ignored rows and the reduction."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from metricfit._checks import Array, Floats, Ints, check_finite
from metricfit._warnings import warn, warn_unsolved
from metricfit.games._batches import BatchLoss, FreeCountBatches, binary_batches, cost_losses
from metricfit.games._losses import temperature_of
from metricfit.games.cost._game import CostGame, RowCostGame, cost_game
from metricfit.torch import _distributed
from metricfit.torch._bridge import register
from metricfit.torch._memory import Memory

# How hard the scores are pulled, for each unit (up to 1) by which the predictor's cut misses 0.
_CENTRING = 0.1


@dataclass(frozen=True)
class Options:
    game: str
    smoothing: float
    center: bool
    queue: int
    reduction: str
    ignore_index: int
    distributed: bool


class Engine:
    def __init__(self, metric: Any, options: Options) -> None:
        self.metric, self.options = metric, options
        self.per_row = options.reduction == "none"
        self.handle = register(self)  # type: ignore[arg-type]

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy needs a handle of its own, and can rebuild the cached games.
        return type(self), (self.metric, self.options)

    def _n_processes(self, training: bool) -> int:
        return _distributed.world_size() if training and self.options.distributed and not self.per_row else 1


def _check_weights(weights: Floats | None) -> None:
    if weights is not None and (check_finite(weights, "sample_weight") < 0).any():
        raise ValueError(f"sample_weight holds {weights.min():g}; weights cannot be negative.")


class CostEngine(Engine):
    def __init__(self, metric: Any, options: Options) -> None:
        super().__init__(metric, options)
        self._games: dict[int, CostGame] = {}

    def _game(self, n_classes: int) -> CostGame:
        if n_classes not in self._games:
            self._games[n_classes] = cost_game(self.metric, n_classes)
        return self._games[n_classes]

    def __call__(
        self, scores: Floats, target: Array, weights: Floats | None, state: Floats, training: bool, device: torch.device
    ) -> tuple[Floats | float, Floats]:
        (n_samples, n_classes), labels = scores.shape, target.astype(np.intp)
        game = self._game(n_classes) if weights is None or len(weights) == n_samples else None
        if game is None and weights is not None:
            packed = weights.reshape(n_samples, -1)
            game, weights = _row_game(packed[:, 1:], n_classes), packed[:, 0]
        assert game is not None
        _check_weights(weights)
        ignore = self.options.ignore_index
        # Seen as unsigned, a negative label is a huge one.
        if n_samples and (labels.view(np.uintp).max() >= n_classes or 0 <= ignore < n_classes):
            ignored = labels == ignore
            wrong = ~ignored & ((labels < 0) | (labels >= n_classes))
            if wrong.any():
                raise ValueError(
                    f"target holds {labels[wrong][0]}, but the scores have {n_classes} classes; "
                    f"pass class numbers from 0 to {n_classes - 1}, or ignore_index={ignore}."
                )
            scores[ignored], labels[ignored] = 0.0, 0
            weights = np.where(ignored, 0.0, 1.0 if weights is None else weights)
        if _has_masks(scores) and (masked := scores[np.arange(n_samples), labels] == -np.inf).any():
            row = int(np.argmax(masked))
            raise ValueError(f"In row {row} the true class {labels[row]} has the score -inf, which rules it out.")

        losses, gradient = cost_losses(game, scores, labels, self.options.smoothing)
        np.minimum(losses, 1e290, out=losses)
        factors, n_processes = weights, self._n_processes(training)
        if isinstance(game, RowCostGame) and weights is not None:
            sums = np.array([[weights @ game.units], [weights.sum()]])
            units, mass = (_distributed.gather(sums, device)[0] if n_processes > 1 else sums).sum(axis=1)
            factors = weights * game.importance(units / (mass or 1.0), temperature_of(self.options.smoothing))
        if factors is not None:
            losses *= factors
            gradient *= factors[:, None]
        if self.per_row:
            return losses, gradient
        loss, total = float(losses.sum()), n_samples if weights is None else float(weights.sum())
        # DistributedDataParallel averages the processes' gradients, so each gives its share times their number.
        if n_processes > 1:
            loss, total = _distributed.gather(np.array([[loss], [total]]), device)[0].sum(axis=1).tolist()
        scale = 1 / total if total and self.options.reduction == "mean" else 1.0
        gradient *= scale * n_processes
        return loss * scale, gradient

    def decide(self, scores: Floats, tables: Floats | None) -> Ints:
        """Return the predictor's likeliest action for each row, never a masked class."""
        game = self._game(scores.shape[1]) if tables is None else _row_game(tables, scores.shape[1])
        temperature = temperature_of(self.options.smoothing)
        masks = _has_masks(scores)
        if masks and (empty := (scores == -np.inf).all(axis=1)).any():
            raise ValueError(f"Every score of row {np.argmax(empty)} is -inf; leave at least one class unmasked.")
        actions = game.decide(scores, temperature)
        if masks:
            barred = np.pad(scores == -np.inf, ((0, 0), (0, len(game.costs) - scores.shape[1])))
            rows = np.flatnonzero(barred[np.arange(len(scores)), actions])
            risks = (part := game.of_rows(rows)).risks(part.play(scores[rows], 1 - temperature, temperature).adversary)
            actions[rows] = np.where(barred[rows], np.inf, risks).argmin(axis=1)
        return actions


def _row_game(tables: Floats, n_classes: int) -> RowCostGame:
    return RowCostGame(check_finite(tables.reshape(len(tables), n_classes, tables.shape[1] // n_classes), "costs"))


def _has_masks(scores: Floats) -> bool:
    """Refuse NaN and +inf, and return whether any score is -inf."""
    if np.isfinite(scores).all():
        return False
    check_finite(np.where(scores == -np.inf, 0.0, scores), "scores")
    return True


class BinaryEngine(Engine):
    def __init__(self, metric: Any, options: Options) -> None:
        super().__init__(metric, options)
        self.memory = Memory(metric, options.queue)
        self._fixed, self._free = binary_batches(metric, options.smoothing), FreeCountBatches(metric)

    def __call__(
        self, scores: Floats, target: Array, weights: Floats | None, state: Floats, training: bool, device: torch.device
    ) -> tuple[float, Floats]:
        shape, scores = scores.shape, scores.ravel()
        truth, own, n_processes = target.astype(np.float64), slice(None), self._n_processes(training)
        if n_processes > 1:
            given = np.ones(len(scores)) if weights is None else weights
            (scores, truth, weights), own = _distributed.gather(np.array([scores, truth, given]), device)
            weights = None if (weights == 1).all() else weights
        kept = self._kept_rows(scores, truth, weights)
        if kept is None:
            loss, gradient = self._mean_loss(scores, truth, weights, state, training)
        else:
            gradient = np.zeros(len(scores))
            scores, truth, weights = scores[kept], truth[kept], None if weights is None else weights[kept]
            loss, gradient[kept] = self._mean_loss(scores, truth, weights, state, training)
        scale = 1.0 if self.options.reduction == "mean" else float(len(scores) if weights is None else weights.sum())
        if scale != 1 or n_processes > 1:
            gradient = gradient[own] * (scale * n_processes)
        return loss * scale, gradient.reshape(shape)

    def _kept_rows(self, scores: Floats, truth: Floats, weights: Floats | None) -> Ints | None:
        """Check the batch, and return the rows that count if some do not."""
        _check_weights(weights)
        kept = None if weights is None or weights.all() else weights > 0
        if np.count_nonzero(truth) != np.count_nonzero(truth == 1):
            ignored = truth == self.options.ignore_index
            if (wrong := truth[~ignored & (truth != 0) & (truth != 1)]).size:
                raise ValueError(
                    f"target holds {wrong[0]:g}; the metric {str(self.metric)!r} takes labels of 0 and 1 only."
                )
            kept = ~ignored if kept is None else kept & ~ignored
        if not np.isfinite(scores).all():
            check_finite(scores if kept is None else np.where(kept, scores, 0.0), "scores")
        return None if kept is None else np.flatnonzero(kept)

    def _mean_loss(
        self, scores: Floats, truth: Floats, weights: Floats | None, state: Floats, training: bool
    ) -> tuple[float, Floats]:
        n = len(scores)
        if n == 0:
            return 0.0, np.zeros(0)
        if self.options.game == "free_count":
            found = self._free(scores, truth)
            if not found.gap <= self._free.tol * n / 4:
                warn_unsolved(found.gap * 4 / n)
            if training:
                self.memory.count(state, scores, truth, None)
            return found.loss / n, found.gradient / n

        total = n if weights is None else float(weights.sum())
        window = self.memory.widen(state, scores, truth, weights) if training else (scores, truth, weights)
        played = self._fixed(*window, self.memory.multipliers(state))
        if training:
            played = self._learn(state, played, (scores, truth, weights), window)
        if played is None:
            return 0.0, np.zeros(n)
        gradient = played.gradient[:n]
        if self.options.center:
            gradient += _CENTRING * max(-1.0, min(1.0, played.cut)) * (1.0 if weights is None else weights)
        gradient /= total
        return played.loss / (len(window[0]) if window[2] is None else float(window[2].sum())), gradient

    def _learn(self, state: Floats, played: BatchLoss | None, batch: Any, window: Any) -> BatchLoss | None:
        """Record a training step. Under constraints, the cut to centre on is the best one that meets them."""
        if self.memory.is_starved(state, len(batch[0]), idle=played is None):
            warn(
                "Most batches have held one class only, even with the queue, and those teach a confusion metric "
                "nothing. Shuffle the data, use larger batches or a longer queue, or sample the rare class more often."
            )
        self.memory.count(state, *batch)
        if played is not None and self.metric.constraints and math.isfinite(played.cut):
            played = played._replace(cut=self.memory.steer(state, played.cut, len(batch[0]), *window))
        return played
