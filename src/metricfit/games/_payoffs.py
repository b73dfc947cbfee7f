"""A confusion metric as the games see it: affine in ``tp`` once both margins are known."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from scipy.stats import rankdata

from metricfit._checks import Floats
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._counts import CountFunction, Counts, apply, better_than_chance, evaluate, limit, spread
from metricfit.metrics._names import NAMED, f_beta

_STAND_INS: dict[str, CountFunction] = {
    **{name: NAMED[name][0] for name in ("informedness", "mcc", "kappa", "accuracy")},
    **{f"f{beta:g}": partial(f_beta, beta=beta) for beta in (1.0, 2.0, 0.5, 4.0, 0.25)},
}
_CHUNK = 1 << 15


def _with_limit(gain: CountFunction, path: Callable[[Floats], Counts]) -> Floats:
    """Return the gain at the start of a path, or its limit along the path where it is not finite there."""
    values = apply(gain, path(np.zeros(1)))
    return values if np.isfinite(values).all() else np.where(np.isfinite(values), values, limit(gain, path))


def perfect(gain: CountFunction, ap: float, an: float) -> float:
    """Return the gain of a prediction with no errors."""
    return float(_with_limit(gain, lambda step: Counts(ap + step * (ap + an), 0, 0, an + step * (ap + an)))[0])


def guessing(gain: CountFunction, pp: Floats, ap: Floats | float, an: Floats | float) -> Floats:
    """Return the gain of predicting ``pp`` rows positive at random, or its limit where that is not finite."""
    total = ap + an

    def path(step: Floats) -> Counts:
        pad = step * total
        return Counts.guessing(pp + pad, total - pp + pad, ap + pad, an + pad)

    return _with_limit(gain, path)


def one_class(gain: CountFunction, pp: Floats, ap: float, an: float) -> Floats:
    """Return the gain of each number of predicted positives when all rows are of one class."""
    values = apply(gain, Counts.guessing(pp, ap + an - pp, ap, an)).copy()
    empty = ~np.isfinite(values)
    if empty.any():
        values[empty] = np.where(pp[empty] == ap, perfect(gain, ap, an), guessing(gain, pp[empty], ap, an))
    return values


def lagrangian(metric: ConfusionMetric, ap: float, total: float, multipliers: Sequence[float]) -> CountFunction:
    """Return the metric's gain plus a multiple of each constraint, brought to the metric's scale."""
    if not metric.constraints:
        return metric.gain
    grid = better_than_chance(ap, total - ap)
    unit = spread(metric.gain(grid))
    terms = [
        (c.formula, multiplier * c.sign * unit / spread(apply(c.formula, grid)))
        for c, multiplier in zip(metric.constraints, multipliers, strict=True)
    ]
    return lambda counts: metric.gain(counts) + sum(factor * formula(counts) for formula, factor in terms)


class Payoffs:
    """One metric at fixed class totals, both above zero: ``gain = chance(pp) + slope(pp) * (tp - pp * ap / total)``.

    The shape is gains by evaluating ``gain``, so any spelling of a formula will do, and so will a Python function.
    """

    def __init__(self, gain: CountFunction, ap: float, total: float, stand_in: str | None = None) -> None:
        self.gain, self.stand_in = gain, stand_in
        self.ap, self.an, self.total = float(ap), float(total - ap), float(total)

    def _at(self, pp: Floats, share: float) -> tuple[Floats, Floats]:
        """Return ``tp`` at a share of its feasible range, and the gain there."""
        low, high = np.maximum(0, pp - self.an), np.minimum(pp, self.ap)
        tp = low + share * (high - low)
        return tp, apply(self.gain, Counts.from_margins(tp, pp, self.ap, self.total))

    def line(self, pp: Floats) -> tuple[Floats, Floats]:
        """Return ``slope`` and ``chance`` for numbers of predicted positives strictly between none and all."""
        slope, chance = np.empty(len(pp)), np.empty(len(pp))
        for start in range(0, len(pp), _CHUNK):
            part = slice(start, start + _CHUNK)
            # A secant across half the range keeps its digits at any size, and avoids the ends, which may be 0/0.
            (tp_low, low), (tp_high, high) = self._at(pp[part], 0.25), self._at(pp[part], 0.75)
            with np.errstate(all="ignore"):
                slope[part] = (high - low) / (tp_high - tp_low)
                chance[part] = low + slope[part] * (pp[part] * (self.ap / self.total) - tp_low)
        return slope, chance

    @cached_property
    def margin(self) -> float:
        """What one more true positive gains when the right number of rows is predicted: the scale of the scores."""
        return float(self.line(np.array([self.ap]))[0][0])

    @cached_property
    def ends(self) -> Floats:
        """The gains of predicting no row and every row positive."""
        return guessing(self.gain, np.array([0.0, self.total]), self.ap, self.an)

    @cached_property
    def _grid(self) -> Floats:
        """Numbers of predicted positives, dense on both sides of the true one however rare a class is."""
        shares = np.arange(1, 96) / 96
        near = min(self.ap, self.an) * np.concatenate([-shares[::4], [0], 3 * shares[::4]])
        grid = np.concatenate(
            [self.ap * shares, self.ap + self.an * shares, self.ap + near * np.sign(self.an - self.ap)]
        )
        grid = np.unique(grid[(grid > 0) & (grid < self.total)])
        return grid[np.diff(grid, prepend=0) > 1e-3 * min(self.ap, self.an)]

    @cached_property
    def is_affine(self) -> bool:
        pp = self._grid
        slope, chance = self.line(pp)
        for share in (0.02, 0.5, 0.98):
            tp, gains = self._at(pp, share)
            with np.errstate(invalid="ignore"):
                error = np.abs(chance + slope * (tp - pp * (self.ap / self.total)) - gains)
                if not (error <= 1e-9 * np.ptp(gains + slope * np.minimum(pp, self.ap)) + 1e-13 * np.abs(gains)).all():
                    return False
        return True

    @cached_property
    def is_concave(self) -> bool:
        """Whether the fast game is exact: to concede any one value, the adversary faces a concave cap on its mass."""
        if not self.is_affine:
            return False
        pp = self._grid
        slope, chance = self.line(pp)
        if not (slope > 0).all():
            return False
        level, most = pp * (self.ap / self.total), np.minimum(pp, self.ap)
        floor, best = max(chance.max(), self.ends.max()), (chance + slope * (most - level)).max()
        conceded = floor + np.linspace(0, 1, 24, endpoint=False)[:, None] * max(best - floor, 0)
        caps = np.minimum(most, level + (conceded - chance) / slope)
        rates = np.diff(caps, prepend=0.0, append=self.ap) / np.diff(pp, prepend=0.0, append=self.total)
        return bool((np.diff(rates) <= 1e-6).all())

    def playable(self) -> "Payoffs":
        """Return these payoffs if the fast game is exact for them, or else a stand-in."""
        return self if self.is_concave else self.nearest()

    def nearest(self) -> "Payoffs":
        """Return the stand-in metric that ranks classifiers most as this one does."""
        counts = better_than_chance(self.ap, self.an, steps=24)
        ranks = rankdata(np.nan_to_num(evaluate(self.gain, counts), nan=-np.inf))
        distances = {name: ((rankdata(apply(gain, counts)) - ranks) ** 2).sum() for name, gain in _STAND_INS.items()}
        nearest = min(distances, key=distances.__getitem__)
        return Payoffs(_STAND_INS[nearest], self.ap, self.total, nearest)
