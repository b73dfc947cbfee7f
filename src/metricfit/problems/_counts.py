"""Metrics of the binary confusion matrix."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from metricfit._checks import Array, Floats
from metricfit.decisions._threshold import Cut, best_cut
from metricfit.games._losses import FixedCountLoss
from metricfit.games._payoffs import Payoffs, lagrangian, spread
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._counts import better_than_chance
from metricfit.solvers._fits import fit_loss
from metricfit.solvers._result import LinearFit, Settings
from metricfit.solvers.spaces._design import Design
from metricfit.solvers.spaces._kernel import KernelSpace

MULTIPLIERS = (1 / 8, 1 / 4, 1 / 2, 1.0, 2.0, 4.0, 8.0)


@dataclass(frozen=True)
class BinaryFit:
    """A fitted direction, the loss that it minimises, its training scores, and the best cut of those."""

    fit: LinearFit
    loss: FixedCountLoss
    scores: Floats
    cut: Cut


def _games(metric: ConfusionMetric, ap: float, total: float, smoothing: float) -> Iterator[tuple[Payoffs, float]]:
    """Yield the games worth fitting, each with its smoothing.

    With constraints these are the metric plus a range of multiples of the constraints, and log loss. A search on
    the multiplier would be cheaper, but the fit often collapses at the multiplier that such a search ends on.
    """
    if not metric.constraints:
        yield Payoffs(metric.gain, ap, total).playable(), smoothing
        return
    stand_ins = set()
    for multiplier in () if math.isinf(smoothing) else MULTIPLIERS:
        gain = lagrangian(metric, ap, total, [multiplier] * len(metric.constraints))
        payoffs = Payoffs(gain, ap, total).playable()
        if payoffs.stand_in is None or payoffs.stand_in not in stand_ins:
            stand_ins.add(payoffs.stand_in)
            yield payoffs, smoothing
    yield Payoffs(metric.gain, ap, total).playable(), math.inf


def fit_confusion(
    metric: ConfusionMetric,
    design: Design | KernelSpace,
    positive: Array,
    weights: Floats | None,
    smoothing: float,
    confidence: float | None,
    settings: Settings,
) -> BinaryFit:
    """Fit a direction for each candidate game, and keep the one whose best feasible cut scores highest."""
    counted = np.ones(len(positive)) if weights is None else weights
    ap, total = float(counted @ positive), float(counted.sum())
    noise = 1e-11 * spread(metric.gain(better_than_chance(ap, total - ap)))
    best = None
    for payoffs, its_smoothing in _games(metric, ap, total, smoothing):
        loss = FixedCountLoss(payoffs, positive, weights, its_smoothing)
        fit = fit_loss(loss, design, settings)
        scores = design.scores(fit.weights)[:, 0]
        cut = best_cut(metric, scores, positive, weights, confidence)
        if best is None or (-cut.shortfall, cut.gain - noise) > (-best.cut.shortfall, best.cut.gain):
            best = BinaryFit(fit, loss, scores, cut)
    assert best is not None
    return best
