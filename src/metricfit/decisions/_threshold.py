"""The best threshold on a model's scores, judged by the true metric and its constraints."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from metricfit._checks import Array, Floats
from metricfit.games._payoffs import spread
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._counts import Counts, better_than_chance, evaluate
from metricfit.metrics._formula import Constraint


@dataclass(frozen=True)
class Threshold:
    """Rows that score above ``value`` are positive. ``shortfall`` is 0 if every constraint is met."""

    value: float
    counts: Counts
    gain: float
    shortfall: float
    # Gains closer than this differ only by the rounding of a shifted formula.
    noise: float

    def beats(self, other: "Threshold") -> bool:
        return (-self.shortfall, self.gain - self.noise) > (-other.shortfall, other.gain)


def _wilson(hits: Floats, trials: Floats, z: float) -> tuple[Floats, Floats]:
    """Return Wilson's lower and upper bounds on the expected number of hits."""
    centre = (hits + z * z / 2) / (1 + z * z / trials)
    half = z * np.sqrt(np.maximum(hits * (trials - hits), 0) / trials + z * z / 4) / (1 + z * z / trials)
    return np.maximum(centre - half, 0), np.minimum(centre + half, trials)


def _slack(constraint: Constraint, c: Counts, confidence: float | None) -> Floats:
    """Return the constraint's slack at each cut, less the sampling error that the confidence allows for."""

    def at(counts: Counts) -> Floats:
        return constraint.slack(evaluate(constraint.formula, counts))

    slack = at(c)
    if confidence is not None:
        # tp and fp are independent binomials, so the harm that each can do adds in squares.
        z = float(ndtri(confidence))
        by_tp = np.minimum(*(at(Counts(tp, c.fp, c.ap - tp, c.tn)) for tp in _wilson(c.tp, c.ap, z)))
        by_fp = np.minimum(*(at(Counts(c.tp, fp, c.fn, c.an - fp)) for fp in _wilson(c.fp, c.an, z)))
        with np.errstate(invalid="ignore"):
            slack = slack - np.hypot(np.maximum(slack - by_tp, 0), np.maximum(slack - by_fp, 0))
    return np.nan_to_num(slack, nan=-1e100, neginf=-1e100)


def best_threshold(
    metric: ConfusionMetric, scores: Floats, positive: Array, weights: Floats | None, confidence: float | None = None
) -> Threshold:
    """Return the best cut that meets the constraints, or failing that the one that comes closest."""
    order = np.argsort(scores)[::-1]
    ranked = scores[order]
    hits = positive[order].astype(np.float64)
    misses = 1 - hits
    if weights is not None:
        hits, misses = hits * weights[order], misses * weights[order]
    # Scores that differ by rounding alone count as tied: a cut between them would not survive a change of batch.
    apart = ranked[:-1] - ranked[1:] > 1e-12 * np.maximum(np.abs(ranked[:-1]), np.abs(ranked[1:]))
    sizes = np.concatenate([[0], np.flatnonzero(apart) + 1, [len(ranked)]])
    tp, fp = (np.append(0.0, np.cumsum(part))[sizes] for part in (hits, misses))
    counts = Counts(tp, fp, tp[-1] - tp, fp[-1] - fp)

    grid = better_than_chance(tp[-1], fp[-1])
    shortfalls = np.zeros(len(sizes))
    for constraint in metric.constraints:
        shortfalls += np.maximum(-_slack(constraint, counts, confidence), 0) / spread(
            evaluate(constraint.formula, grid)
        )
    gains = metric.sign * metric.value(counts)
    gains = np.where((shortfalls <= shortfalls.min()) & ~np.isnan(gains), gains, -np.inf)
    # Of cuts that tie, up to the rounding of a shifted formula, take the one that finds the most positives soonest.
    noise = 1e-11 * spread(metric.gain(grid))
    tied = np.flatnonzero(gains >= gains.max() - noise)
    best = tied[np.argmax(tp[tied])]

    size = sizes[best]
    if 0 < size < len(ranked):
        threshold = (ranked[size - 1] + ranked[size]) / 2
    else:
        beyond = max(1.0, ranked[0] - ranked[-1], 1e-6 * abs(ranked[0]))
        threshold = ranked[0] + beyond if size == 0 else ranked[-1] - beyond
    return Threshold(float(threshold), counts[best : best + 1], float(gains[best]), float(shortfalls[best]), noise)


def top_threshold(scores: Floats, weights: Floats, n_top: float) -> float:
    """Return the score that parts the top rows, of this total weight, from the rest."""
    order = np.argsort(-scores)
    last = scores[order[min(len(order) - 1, int(np.searchsorted(np.cumsum(weights[order]), n_top)))]]
    return float(last + np.max(scores[scores < last], initial=scores.min() - 2)) / 2
