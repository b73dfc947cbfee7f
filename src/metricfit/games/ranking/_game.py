"""The fixed-count game of a ranking metric: the predictor orders the rows, and the adversary picks the positives.

The predictor's mixed rankings can lower the scores by any average of permutations of the credits. Its best is to
subtract the credits in the order of the scores, and pool wherever that reverses two rows. The adversary then fills
what is left from the top.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import brentq, isotonic_regression
from scipy.special import entr, expit

from metricfit._checks import Array, Floats, Ints
from metricfit.games._losses import Curvature, Evaluation, temperature_of
from metricfit.games._runs import owners_of
from metricfit.games.cost._game import COLD
from metricfit.metrics._ranking import RankingMetric


class Ranked(NamedTuple):
    """A solved game, in the order of the rows. Rows of one ``block`` are pooled, and blocks run down the ranking."""

    value: float
    adversary: Floats
    credits: Floats
    blocks: Ints
    gap: float
    threshold: float


def play_ranked(
    metric: RankingMetric, scores: Floats, weights: Floats, ap: float, cost_scale: float, temperature: float
) -> Ranked:
    """Solve ``max_q min_ranking  scores . q - cost_scale * earned + T entropy(q)``, with ``sum(q) = ap``."""
    order = np.argsort(-scores)
    ranked, masses = np.clip(scores[order], -1e150, 1e150), weights[order]
    passed = np.append(0.0, np.cumsum(masses))
    pivot = min(len(order) - 1, int(np.searchsorted(passed[1:], ap)))
    centre, total = float(ranked[pivot]), float(passed[-1])
    ranked -= centre
    credits = np.clip(np.diff(metric.credit(passed, total)) / masses, 0, 1)
    pooled = isotonic_regression(ranked - cost_scale * credits, weights=masses, increasing=False)
    levels, sizes, starts = pooled.x[pooled.blocks[:-1]], np.diff(pooled.blocks), passed[pooled.blocks[:-1]]
    level, block_weights = float(pooled.x[pivot]), pooled.weights
    q = np.clip((ap - starts) / block_weights, 0, 1)
    value, gap = float(block_weights @ (q * levels)), temperature * total * math.log(2)
    if temperature > COLD * cost_scale:
        radius = temperature * (40 + math.log(total / min(ap, total - ap)))
        low, high = levels[-1] - radius, levels[0] + radius
        near = max(low, level - radius), min(high, level + radius)

        def surplus(u: float) -> float:
            return float(block_weights @ expit((levels - u) / temperature)) - ap

        # Where the surplus is lost in rounding, any level near the pivot gives the same adversary.
        if surplus(near[0]) > 0 > surplus(near[1]):
            level = brentq(surplus, *near, xtol=1e-14 * temperature)
            q = expit((levels - level) / temperature)
        value = float(block_weights @ (q * levels + temperature * (entr(q) + entr(1 - q))))
        gap = abs(surplus(level)) * radius

    rows = np.empty_like(order)
    rows[order] = np.arange(len(order))
    blocks = owners_of(sizes)[rows]
    used = np.clip((ranked - pooled.x) / cost_scale, 0, 1) if cost_scale else credits
    n_top = metric.n_top(total)
    last = pivot if n_top is None else min(len(order) - 1, int(np.searchsorted(passed[1:], n_top)))
    threshold = centre + float(ranked[last] + ranked[min(last + 1, len(order) - 1)]) / 2
    return Ranked(value + centre * ap, q[blocks], used[rows], blocks, gap, threshold)


class RankedLoss:
    """The loss of a ranking metric, scaled as the other losses are: the whole range of credit is worth one unit."""

    n_outputs = 1

    def __init__(self, metric: RankingMetric, positive: Array, weights: Floats | None, smoothing: float) -> None:
        self.metric, self.labels, self.smoothing = metric, positive, smoothing
        self.weights = np.ones(len(positive)) if weights is None else weights
        self.temperature, self._truth = temperature_of(smoothing), positive * self.weights

    def sample(self, rows: Ints) -> "RankedLoss":
        return RankedLoss(self.metric, self.labels[rows], self.weights[rows], self.smoothing)

    def play(self, scores: Floats, temperature: float) -> tuple[float, Ranked]:
        ap, cost_scale = float(self._truth.sum()), 1 - self.temperature
        scores = np.clip(scores, -1e150, 1e150)
        centre = float(self._truth @ scores) / ap
        solution = play_ranked(self.metric, scores - centre, self.weights, ap, cost_scale, temperature)
        best = float(self.metric.credit(np.array([ap]), float(self.weights.sum()))[0])
        return max(0.0, solution.value + cost_scale * best), solution._replace(threshold=solution.threshold + centre)

    def evaluate(self, scores: Floats, temperature: float) -> Evaluation:
        loss, solution = self.play(scores[:, 0], temperature)
        q = solution.adversary
        return Evaluation(
            loss=loss,
            gap=solution.gap,
            gradient=(self.weights * q - self._truth)[:, None],
            entropy=lambda: float(self.weights @ (entr(q) + entr(1 - q))),
            curvature=lambda: self._curvature(solution, temperature, blind=not scores.any()),
        )

    def _curvature(self, solution: Ranked, temperature: float, blind: bool) -> Curvature:
        """A pooled block moves as the mean of its scores, and all rows together keep their total."""
        q, blocks, n = solution.adversary, solution.blocks, len(solution.blocks)
        curvatures = self.weights * q * (1 - q) / temperature
        shared = (np.bincount(blocks) > 1) & (not blind)
        rows, n_shared = np.flatnonzero(shared[blocks]), int(shared.sum())
        entries = np.append(
            curvatures[rows] / np.sqrt(np.bincount(blocks, curvatures)[blocks[rows]] + 1e-300),
            curvatures / math.sqrt(curvatures.sum() + 1e-300),
        )
        places = np.append((np.cumsum(shared) - 1)[blocks[rows]], np.full(n, n_shared)), np.append(rows, np.arange(n))
        factors = sparse.csr_array((entries, places), shape=(n_shared + 1, n))
        return Curvature((curvatures * ~shared[blocks])[:, None], factors, np.append(np.ones(n_shared), -1.0))
