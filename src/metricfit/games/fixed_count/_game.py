"""The fixed-count game: the adversary picks which rows are positive, but not how many."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from metricfit._checks import Array, Floats, Ints
from metricfit.games._payoffs import Payoffs, perfect
from metricfit.games.cost._game import COLD
from metricfit.games.fixed_count import _kernels as kernels

_MAX_STEPS = 100


class Caps(NamedTuple):
    """The arrays that the kernels' module describes, for one order of the rows, and the best guess."""

    sizes: Floats
    base: Floats
    room: Floats
    floor: float
    guessed_share: float


class RankedSolution(NamedTuple):
    """A solved game. Arrays run in the order of falling scores, and scores and levels count from ``centre``."""

    order: Ints
    scores: Floats
    weights: Floats
    caps: Caps
    levels: Floats
    adversary: Floats
    excess: float
    centre: float
    centred_value: float

    @property
    def value(self) -> float:
        return self.centred_value + self.centre * float(self.caps.base[-1])

    def in_row_order(self, ranked: Array) -> Array:
        rows = np.empty_like(ranked)
        rows[self.order] = ranked
        return rows

    def threshold_probabilities(self) -> Floats:
        """Return the predictor's probability of each threshold between two rows."""
        drops = self.levels[:-1] - self.levels[1:]
        return np.where(drops > 0, self.caps.room[1:-1], 0.0) * drops

    def predictor(self) -> Floats:
        """Return each row's probability of a positive prediction."""
        probabilities = np.append(np.cumsum(self.threshold_probabilities()[::-1])[::-1], 0.0)
        return np.clip(probabilities + max(0.0, 1 - probabilities[0]) * self.caps.guessed_share, 0.0, 1.0)


class FixedCountGame:
    """The game of ``cost_scale`` times a metric. A row of weight w stands for w rows."""

    def __init__(
        self, payoffs: Payoffs, n_samples: int, weights: Floats | None = None, cost_scale: float = 1.0
    ) -> None:
        self.payoffs, self.cost_scale = payoffs, cost_scale
        self.span = cost_scale * payoffs.margin
        self.weights = np.ones(n_samples) if weights is None else weights
        # With equal weights the thresholds fall in the same places whatever the order of the rows.
        self._caps = self._make_caps(self.weights) if self.weights.min() == self.weights.max() else None

    def _make_caps(self, weights: Floats) -> Caps:
        ap, total = self.payoffs.ap, self.payoffs.total
        sizes = np.append(0.0, np.cumsum(weights))
        # A weight too small to register in the sum must not leave a threshold with nothing on one side.
        inner = np.clip(sizes[1:-1], 1e-13 * total, (1 - 1e-13) * total)
        slope, chance = self.payoffs.line(inner)
        guesses = np.concatenate([self.payoffs.ends[:1], chance, self.payoffs.ends[1:]])
        best = int(np.argmax(guesses))
        base, room = np.full(len(sizes), ap), np.zeros(len(sizes))
        with np.errstate(all="ignore"):
            base[0], base[1:-1] = 0.0, inner * (ap / total) + (guesses[best] - chance) / slope
            room[1:-1] = 1 / (slope * self.cost_scale)
        # A cap that lies above the number of positives never binds; holding it there keeps the sums well scaled.
        np.minimum(base, 2 * ap, out=base)
        return Caps(sizes, base, room, self.cost_scale * float(guesses[best]), float(sizes[best] / sizes[-1]))

    @cached_property
    def best(self) -> float:
        """The most that a prediction can earn, which lifts the game's value to a loss of at least 0."""
        payoffs = self.payoffs
        return self.cost_scale * max(perfect(payoffs.gain, payoffs.ap, payoffs.an), float(payoffs.ends.max()))

    @cached_property
    def prefers_all(self) -> bool:
        """Whether predicting every row beats predicting none by more than rounding."""
        return bool(self.payoffs.ends[1] - self.payoffs.ends[0] > 1e-6 * self.payoffs.margin)

    def _played_temperature(self, temperature: float) -> float:
        return temperature if temperature > COLD * self.span else 0.0

    def play(self, scores: Floats, temperature: float) -> RankedSolution:
        """Solve the game. The result holds, as its gap shows, only if the metric's caps are concave."""
        order = (-scores).argsort()
        weights = self.weights if self._caps else self.weights[order]
        caps = self._caps or self._make_caps(weights)
        ranked, levels, q = scores[order], np.empty(len(scores)), np.empty(len(scores))
        centre, value, excess = kernels.equilibrium(
            ranked,
            weights,
            caps.sizes,
            caps.base,
            caps.room,
            self.span,
            self._played_temperature(temperature),
            _MAX_STEPS,
            levels,
            q,
        )
        return RankedSolution(order, ranked, weights, caps, levels, q, excess, centre, value - caps.floor)

    def gap(self, solution: RankedSolution, temperature: float) -> float:
        """Return a bound on the error of a solution's value."""
        q, weights, levels = solution.adversary, solution.weights, solution.levels
        falling = isotonic_regression(q, weights=weights, increasing=False).x if (q[1:] > q[:-1]).any() else q
        gap = kernels.certify(
            weights, solution.caps.base, solution.caps.room, self.span, temperature, levels, q, falling
        )
        if self._played_temperature(temperature) == 0:
            # Too cold to compute with: the unsmoothed strategies bound the value, since entropy is at most log 2.
            margins = solution.scores - levels
            gap += temperature * self.payoffs.total * np.log(2) + float(weights @ (margins * ((margins > 0) - q)))
        return max(gap, 0.0)
