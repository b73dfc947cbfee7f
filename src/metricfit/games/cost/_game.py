"""The game of a cost for each row: picking the kernel that suits a table of costs."""

import copy
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import entr, logsumexp

from metricfit._checks import Floats, Ints
from metricfit.games.cost import _kernels as kernels
from metricfit.metrics import Metric
from metricfit.metrics._base import CostTable

# Below this temperature, relative to the costs, softmax loses more to rounding than the entropy is worth.
COLD = 1e-8
# About this many operations run in one kernel call, so that Ctrl-C is heard.
_WORK = 20_000_000


class RowSolutions(NamedTuple):
    value: Floats
    adversary: Floats
    predictor: Floats
    gap: Floats


class CostGame:
    """The game of one table of costs.

    The table is held as ``floor[class] + unit * costs[action, class]``, where ``floor`` is each class's cheapest
    cost and ``unit`` the mean of the other entries. ``play`` uses ``costs`` alone, so that neither the currency
    nor a fee that no action avoids can change a model.
    """

    def __init__(self, table: CostTable) -> None:
        n_classes, n_actions = table.costs.shape
        self.floor = table.costs.min(axis=1)
        regrets = table.costs - self.floor[:, None]
        self.unit = float(regrets.sum()) / max(1, n_classes * (n_actions - 1)) or 1.0
        self.costs = np.ascontiguousarray(regrets.T / self.unit)
        self._tables, self.span = self.costs[None], float(self.costs.max())

        # Closed forms are found from the numbers, so a plain CostMatrix gets them too.
        self._mistake = float(self.costs[min(1, n_actions - 1), 0])
        answers = self._mistake > 0 and _close(self.costs[:n_classes], self._mistake * (1 - np.eye(n_classes)))
        self.is_zero_one = answers and n_actions == n_classes
        self._price = None
        if answers and n_actions == n_classes + 1 and _close(self.costs[-1], self.costs[-1, 0]):
            price = float(self.costs[-1, 0]) / self._mistake
            self._price = price if price <= 0.5 else None
        self._on_line = table.positions is not None or n_actions <= 2
        self._positions = None
        if table.positions is not None and n_actions == n_classes:
            positions = (table.positions - table.positions[0]) / self.unit
            self._positions = positions if _close(self.costs, np.abs(positions[:, None] - positions)) else None

    def play(self, scores: Floats, weights: Floats | float, temperature: float) -> RowSolutions:
        """Solve each row's game, with its costs multiplied by its weight."""
        (n_samples, n_classes), n_actions = scores.shape, len(self.costs)
        weights = np.full(n_samples, weights)
        result = RowSolutions(
            np.empty(n_samples), np.zeros(scores.shape), np.zeros((n_samples, n_actions)), np.zeros(n_samples)
        )
        work = n_classes if self.is_zero_one else n_classes * n_actions
        if not self.is_zero_one and self._positions is None:
            work *= min(n_classes, n_actions)
        size = max(1, _WORK // work)
        if 0 < n_samples <= size:
            self._play(scores, weights, float(temperature), result)
            return result
        for start in range(0, n_samples, size):
            rows = slice(start, start + size)
            out = RowSolutions(*(part[rows] for part in result))
            self.of_rows(rows)._play(scores[rows], weights[rows], float(temperature), out)
        return result

    def of_rows(self, rows: slice | Ints) -> "CostGame":
        """Return the game that some of the rows play."""
        return self

    def risks(self, adversary: Floats) -> Floats:
        """Return each action's expected cost."""
        return (self._tables @ adversary[:, :, None])[:, :, 0]

    def decide(self, scores: Floats, temperature: float) -> Ints:
        """Return each row's likeliest action, for scores that were trained at the temperature.

        A class whose score is ``-inf`` is ruled out, and is never the action.
        """
        if self.is_zero_one:
            return scores.argmax(axis=1)
        played = self.play(scores, 1 - temperature, temperature)
        # Actions that tie must not be told apart by rounding, which differs between currencies.
        actions = np.argmax(played.predictor >= played.predictor.max(axis=1, keepdims=True) - 1e-9, axis=1)
        if (masked := scores == -np.inf).any():
            masked = np.pad(masked, ((0, 0), (0, len(self.costs) - scores.shape[1])))
            cheapest = np.where(masked, np.inf, self.risks(played.adversary)).argmin(axis=1)
            actions = np.where(masked[np.arange(len(scores)), actions], cheapest, actions)
        return actions

    def _play(self, scores: Floats, weights: Floats, temperature: float, out: RowSolutions) -> None:
        if self.is_zero_one:
            kernels.zero_one_rows(scores, weights, temperature, *out[:3])
            return
        least, most = float(weights.min()), float(weights.max())
        if temperature == 0:
            self._play_unsmoothed(scores, weights, out)
        elif temperature < COLD * least * self.span:
            self._play_unsmoothed(scores, weights, out)
            self._warm(scores, weights, temperature, out)
        elif self._positions is not None and least == most and 1e-3 < most * self.span / temperature < 300:
            kernels.smooth_absolute_rows(self._positions, scores, most, temperature, *out[:3])
        elif self._on_line:
            kernels.line_rows(self._tables, scores, weights, temperature, *out)
        else:
            if temperature < 0.01 * most * self.span:
                self._play_unsmoothed(scores, weights, out)  # a start that is right to within the temperature
            kernels.newton_rows(self._tables, scores, weights, temperature, *out)

    def _play_unsmoothed(self, scores: Floats, weights: Floats, out: RowSolutions) -> None:
        if self._price is not None:
            kernels.abstain_rows(self._price, scores, weights * self._mistake, *out[:3])
        elif self._positions is not None:
            kernels.absolute_rows(self._positions, scores, weights, *out[:3])
        else:
            kernels.simplex_rows(self._tables, scores, weights, *out)

    def _warm(self, scores: Floats, weights: Floats, temperature: float, out: RowSolutions) -> None:
        """Bound the smoothed value by the unsmoothed strategies."""
        charged = (out.predictor[:, None] @ self._tables)[:, 0]
        payoffs = scores - scores.max(axis=1, keepdims=True) + weights[:, None] * charged
        with np.errstate(over="ignore"):
            bonus = temperature * logsumexp((payoffs - payoffs.max(axis=1, keepdims=True)) / temperature, axis=1)
        out.value[:] += bonus
        out.gap[:] += np.maximum(bonus - temperature * entr(out.adversary).sum(axis=1), 0)

    def sensitivity(self, adversary: Floats, predictor: Floats) -> tuple[Floats, Ints, Floats, Floats]:
        """Return ``(diagonal, owners, vectors, signs)``, the derivative of a smoothed adversary times T.

        Row i's matrix is ``diag(diagonal[i])`` plus ``sign * outer(vector, vector)`` for each vector that it owns.
        """
        n_samples, n_classes = adversary.shape
        if self.is_zero_one:
            # The tied top classes move as one, which takes two vectors however many they are.
            tied = predictor > 0
            sizes = tied.sum(axis=1)
            several = np.flatnonzero(sizes > 1)
            diagonal = adversary.copy()
            diagonal[several] *= ~tied[several]
            together = np.sqrt(adversary[several] * tied[several] / sizes[several, None])
            owners = np.concatenate([np.arange(n_samples), several])
            return diagonal, owners, np.vstack([adversary, together]), np.repeat([-1.0, 1.0], [n_samples, len(several)])
        room = np.count_nonzero(predictor)
        owners, vectors = np.empty(room, np.intp), np.empty((room, n_classes))
        count = kernels.pinned_directions(self._tables, adversary, predictor, owners, vectors)
        return adversary.copy(), owners[:count], vectors[:count], np.full(count, -1.0)


class ZeroOneGame(CostGame):
    """The zero-one game of any number of classes, such as a vocabulary. Its table is a view of a single vector."""

    is_zero_one, unit, span = True, 1.0, 1.0

    def __init__(self, n_classes: int) -> None:
        self.floor = np.zeros(n_classes)
        self.costs = sliding_window_view(1.0 * (np.arange(2 * n_classes - 1) != n_classes - 1), n_classes)[::-1]


class RowCostGame(CostGame):
    """The games of ``costs[row, class, action]``.

    Each row's table is brought to unit scale, as a single table is, since a row's scale cannot change its best
    action. That scale, ``units[row]``, says how much the row matters instead.
    """

    is_zero_one, _price, _positions = False, None, None

    def __init__(self, costs: Floats) -> None:
        _, n_classes, n_actions = costs.shape
        regrets = costs - costs.min(axis=2, keepdims=True)
        self.units = regrets.sum(axis=(1, 2)) / (n_classes * (n_actions - 1))
        regrets /= np.where(self.units > 0, self.units, 1.0)[:, None, None]
        self._tables = np.ascontiguousarray(regrets.transpose(0, 2, 1))
        self.costs, self.span = self._tables.max(axis=0, initial=0.0), float(self._tables.max(initial=0.0))
        self._on_line = n_actions <= 2

    def of_rows(self, rows: slice | Ints) -> "RowCostGame":
        part = copy.copy(self)
        part._tables, part.units = self._tables[rows], self.units[rows]
        return part

    def importance(self, mean_unit: float, temperature: float) -> Floats:
        """Return a weight for each row: its scale against the mean, fading to 1 as the loss becomes log loss."""
        return (1 - temperature) * self.units / (mean_unit or 1.0) + temperature


def cost_game(metric: Metric, n_classes: int) -> CostGame:
    """Return a metric's game for columns of scores that no data names."""
    if metric.is_zero_one and n_classes > 1:
        return ZeroOneGame(n_classes)
    classes = metric.default_classes(n_classes)
    if len(classes) != n_classes:
        raise ValueError(f"scores has {n_classes} columns, but {metric!r} has {len(classes)} classes.")
    return CostGame(metric.cost_table(classes))


def _close(actual: Floats, expected: Floats) -> bool:
    return bool(np.abs(actual - expected).max() <= 1e-14 * np.abs(actual).max())
