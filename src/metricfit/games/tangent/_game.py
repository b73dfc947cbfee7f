"""The running counts of the tangent game, and the prices that they imply.

Near given counts, a smooth metric charges a price for each class's misses and another for its false alarms. The game
keeps running counts of the model's own decisions, and trains at the prices there. Constraints add their own prices,
times multipliers that rise while they are missed. As in ``_losses``, it is all array operations of any library.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from metricfit.games.tangent._closed_form import ClosedForm, Signomial
from metricfit.games.tangent._operations import add_product, add_scaled, combined, constant, dot
from metricfit.games.tangent._two_classes import TwoClasses
from metricfit.metrics._class_metric import TYPICAL_RECALL, ClassMetric, break_even, prices
from metricfit.metrics._formula import Formula
from metricfit.metrics._labels import locate

# The running counts forget at the pace of this many rows, or of this many rows of an average class if that is more.
HORIZON = 2000
HORIZON_OF_CLASS = 50
# However large a batch is, the counts keep this much of their past, so that the prices do not swing back and forth.
LEAST_KEPT = 0.8
_LOG2_MULTIPLIER_RANGE = (-8.0, 6.0)
# A class's rows weigh at least this much, against the mean, so that its probability can still be estimated.
LEAST_WEIGHT = 0.01

# From tp, pp, ap and all rows to tp, fp, fn and tn.
_CELLS_OF_MARGINS = ((1, 0, 0, 0), (-1, 1, 0, 0), (-1, 0, 1, 0), (1, -1, -1, 1))
# Each cell of the counts, followed by that of a classifier which makes no mistake on the same rows.
_WITH_PERFECT = (
    *((1, 0, 0, 0), (1, 0, 1, 0)),
    *((0, 1, 0, 0), (0, 0, 0, 0)),
    *((0, 0, 1, 0), (0, 0, 0, 0)),
    *((0, 0, 0, 1), (0, 1, 0, 1)),
)
# What one miss and one false alarm do to the second of each such pair.
_MISTAKES = ((0, -1), (0, 1), (0, 1), (0, -1))


class TangentState(NamedTuple):
    """``class_counts`` holds the running tp, fp, fn and tn of each class or label, shaped (4, n_classes)."""

    class_counts: Any
    class_log2_multipliers: Any


def count_margins(called: Any, truth: Any, known: Any, weights: Any, dtype: Any, per_sample: bool = False) -> Any:
    """Return tp, pp, ap and the total of decisions that are shaped (n_samples, n_classes, ...).

    A cell that is not ``known`` must be neither called nor true. The weights may be None. The result is
    (4, n_classes), or ``per_sample`` (4, n_samples, n_classes).
    """
    xp, pixels = array_namespace(called), tuple(range(3, called.ndim + 1))
    marks = xp.stack([called * truth, called, truth, xp.broadcast_to(known, called.shape)])
    return (marks if weights is None else marks * weights).sum(pixels if per_sample else (1, *pixels), dtype=dtype)


def cells_of(margins: Any) -> Any:
    return combined(margins.reshape(4, -1), _CELLS_OF_MARGINS).clip(min=0.0).reshape(margins.shape)


def padded(counts: Any) -> Any:
    """Add half a row to each cell, or less if the weights are so small that it would outweigh the rows."""
    n_cells = counts.shape[1] ** 2
    return add_scaled(counts, counts.sum().clip(1e-20, 10.0 * n_cells), 1 / (20 * n_cells))


def shares_of(counts: Any) -> Any:
    """Return the counts as shares of the rows, which single precision can multiply, with no cell empty."""
    cells = padded(counts)
    return cells / cells.sum(0).max()


def fading_of(ap: Any, an: Any) -> Any:
    """Return the logarithm of what a class's counts may keep for each row, given its shares of positives and negatives.

    Where either is rare, their product is that share.
    """
    return ap * an * (-1 / HORIZON_OF_CLASS)


@lru_cache(256)
def _closed_form(formula: Formula, sign: int) -> ClosedForm | None:
    """Return the four rows of ``TangentGame.tangent``, if they are signomials and mistakes never pay."""

    def tangent(counts: Any) -> list[Signomial]:
        gain = Signomial.of(formula(counts)) * sign
        miss, alarm = gain.slope(0, 2), gain.slope(3, 1)
        return [miss, alarm, miss + alarm, fading_of(counts.ap, counts.an)]

    form = ClosedForm.of(tangent)
    return form if form and (form(30.0 ** np.indices((4, 4, 4, 4)))[2] > 0).all() else None


class TangentGame:
    """The game of a metric at a temperature from 0 to 1. It keeps nothing between calls."""

    def __init__(self, metric: ClassMetric | TwoClasses, temperature: float) -> None:
        self.metric: Any = metric
        self.temperature = temperature
        # Of a metric that is the mean of one formula over the classes, each class's prices follow from its own counts.
        formula, averages = metric.formula, metric.formula.averages
        if isinstance(metric, TwoClasses):
            self._closed_form = None if averages else _closed_form(formula, metric.sign)
        else:
            is_mean = len(formula.program) == len(averages) == 1 and averages[0].kind == "macro"
            self._closed_form = _closed_form(averages[0].formula, metric.sign) if is_mean else None

    def tangent(self, cells: Any) -> Any:
        """Return four rows: the prices of a miss and of a false alarm, up to a factor; their sum; and the fading.

        ``cells`` is (4, ..., n_classes), and all above 0. Constraints play no part.
        """
        if self._closed_form is not None and self.metric.only is None:
            return self._closed_form(cells)
        xp = array_namespace(cells)
        if self._closed_form is not None:
            tangent = self._closed_form(cells)
            return xp.concat([tangent[:3] * self._chosen(cells), tangent[3:]])
        shares = xp.moveaxis(cells / xp.max(cells.sum(0), axis=-1, keepdims=True), -1, 1)
        miss, alarm = prices(self.metric.linearised(shares)[0].slopes)
        fading = fading_of(shares[0] + shares[2], shares[1] + shares[3])
        return xp.moveaxis(xp.stack([miss, alarm, miss + alarm, fading]), 1, -1)

    def _chosen(self, cells: Any) -> Any:
        """Return 1 for each class that enters the metric's averages, and 0 for the others."""
        if isinstance(self.metric.only, tuple):
            locate(self.metric.only, range(cells.shape[-1]), "the class or column numbers")
        return constant(cells, tuple(place in self.metric.only for place in range(cells.shape[-1])))

    def constrained(self, state: TangentState, tangent: Any) -> Any:
        """Return the first three rows of the ``tangent`` at a state, with the prices of any constraints added."""
        if not self.metric.constraints:
            return tangent[:3]
        miss, alarm = self.prices(state)
        return array_namespace(miss).stack([miss, alarm, miss + alarm])

    def break_even(self, prices: Any) -> Any:
        """Return the probability above which a label is worth predicting, given the first three rows of a tangent."""
        if self._closed_form and self.metric.only is None and not self.metric.constraints:  # the stakes are above 0
            return (prices[1] / prices[2]).clip(1e-3, 1 - 1e-3)
        return break_even(prices[0], prices[1])

    def _lagrangian(self, state: TangentState) -> tuple[Any, list[Any]]:
        """Return the slopes of the metric plus its weighted constraints, and each constraint's slack in like units."""
        xp, shares = array_namespace(state.class_counts), shares_of(state.class_counts)
        gain, *slacks = self.metric.linearised(shares)

        def size(slopes: Any) -> Any:
            miss, alarm = prices(slopes)
            return xp.sum((xp.abs(miss) + xp.abs(alarm)) * (shares[0] + shares[2])) + 1e-30

        slopes = gain.slopes / size(gain.slopes)
        for place, slack in enumerate(slacks):
            slopes = slopes + 2 ** state.class_log2_multipliers[place] * slack.slopes / size(slack.slopes)
        return slopes, [slack.value / size(slack.slopes) for slack in slacks]

    def prices(self, state: TangentState) -> tuple[Any, Any]:
        """Return the price of a miss and of a false alarm, for each class."""
        return prices(self._lagrangian(state)[0])

    def advance(self, state: TangentState, counts: Any, kept: Any, rate: Any = None) -> TangentState:
        """Add counts to what is ``kept`` of the old ones, and move the multipliers by dual ascent at this rate."""
        state = state._replace(class_counts=add_product(counts, state.class_counts, kept))
        if not self.metric.constraints:
            return state
        slacks = array_namespace(counts).stack(self._lagrangian(state)[1]).clip(-0.05, 0.05)
        logs = state.class_log2_multipliers - (20 * (1 - kept) if rate is None else rate) * slacks
        return state._replace(class_log2_multipliers=logs.clip(*_LOG2_MULTIPLIER_RANGE))

    def learn(self, state: TangentState, margins: Any, n_rows: Any, fading: Any) -> TangentState:
        """Return the state after a batch with these margins, which came from this many rows."""
        fading = fading.mean() if len(fading) > 1 else fading
        kept = array_namespace(margins).exp(n_rows * fading.clip(min=-1 / HORIZON)).clip(min=LEAST_KEPT)
        return self.advance(state, cells_of(margins), kept)

    def observe(
        self, state: TangentState, called: Any, truth: Any, weights: Any, pool: Callable[[Any], Any]
    ) -> TangentState:
        """Return the state after a batch of decisions. ``pool`` sums an array over the processes that share a step."""
        xp, shares = array_namespace(called), shares_of(state.class_counts)
        margins = count_margins(called, truth, constant(called, 1.0), weights, shares.dtype)
        sums = pool(xp.concat([margins, xp.full_like(margins[:1], called.shape[0])]))
        return self.learn(state, sums[:4], sums[4, 0], fading_of(shares[0] + shares[2], shares[1] + shares[3]))

    def beside_typical(self, cells: Any) -> tuple[Any, Any, Any]:
        """Return the ``tangent`` at these counts, each class's stakes at a typical classifier, and its number of rows.

        Those stakes weigh the classes, rather than the model's own, so that the scores have a fixed target.
        """
        xp = array_namespace(cells)
        pairs = combined(cells.reshape(4, -1), _WITH_PERFECT).reshape(4, 2, *cells.shape[1:])
        ap, an = pairs[0, 1], pairs[3, 1]
        mistakes = constant(cells, _MISTAKES).reshape(4, 2, *[1] * ap.ndim)
        tangents = self.tangent(add_product(pairs, mistakes, xp.minimum(ap, an), 1 - TYPICAL_RECALL))
        _, alarm, stakes, _ = tangents[:, 1]
        if self.metric.only is not None:  # the rows of a class that is left out can be false alarms of the others
            chosen = self._chosen(cells)
            stakes = stakes + (1 - chosen) * xp.sum(alarm, axis=-1, keepdims=True) / chosen.sum()
        return tangents[:, 0], stakes if self._closed_form else abs(stakes) + 1e-30, ap

    def weights_of(self, stakes: Any, ap: Any) -> Any:
        """Return the weight of each class's rows, 1 on average: their stakes to the power ``1 - temperature``."""
        shares = ap / ap.sum()
        weights = (stakes / dot(stakes, shares)).clip(min=LEAST_WEIGHT) ** (1 - self.temperature)
        return weights / dot(weights, shares)

    def class_weights(self, counts: Any) -> Any:
        return self.weights_of(*self.beside_typical(padded(counts))[1:])
