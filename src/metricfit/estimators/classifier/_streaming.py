"""``partial_fit``: AdaGrad steps on small batches. The model is a running average of the steps."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logit

from metricfit._checks import Floats, Ints
from metricfit.decisions._threshold import best_cut
from metricfit.estimators._trainers import Trained, cost_loss, cut_rule, game_rule, level_positions
from metricfit.estimators._training import Training
from metricfit.games._batches import FixedCountBatches, FreeCountBatches
from metricfit.games._losses import FixedCountLoss, temperature_of
from metricfit.games._payoffs import Payoffs, lagrangian
from metricfit.games.cost._game import RowCostGame
from metricfit.games.free_count._game import check_options
from metricfit.metrics import ConfusionMetric, CostMatrix, Metric
from metricfit.metrics._costs import CostMetric
from metricfit.solvers._result import LinearFit
from metricfit.solvers.spaces._design import CutPointDesign, Design

_RATE = 0.5
_COST_BATCH, _BINARY_BATCH = 16, 64
# A binary game is widened with recent rows until it holds this many of each class.
_ENOUGH = 8
_RECENT = 8192


@dataclass
class Stream:
    """What is carried from one call to the next.

    ``recent`` holds, newest first, each row's score under the steps and under their average, its label and its
    weight. ``seen`` and ``scale`` sum the rows' weights, and the weighted scales of their own costs. If a whole fit
    came first, it had ``fitted`` rows and the cut ``fitted_cut``.
    """

    weights: Floats
    average: Floats
    squares: Floats
    recent: Floats
    n_steps: int = 0
    seen: float = 0.0
    scale: float = 0.0
    fitted: float = 0.0
    fitted_cut: float = 0.0

    def step(self, gradient: Floats, mass: float, C: float) -> None:
        """Step on the loss of rows of the given total weight, and on their share of the penalty."""
        self.n_steps += 1
        self.squares += gradient**2
        # The penalty is applied implicitly, which is stable however small C is.
        stiffness = np.sqrt(self.squares) / _RATE + 1e-12
        self.weights = (stiffness * self.weights - gradient) / (stiffness + mass / (C * self.seen))
        self.average += (self.weights - self.average) * 4 / (self.n_steps + 3)


def stream_design(model: Any, data: Training, rows: Ints | slice = slice(None)) -> Design:
    positions, X = level_positions(model, data), data.X[rows]
    if positions is not None:
        return CutPointDesign(Design(X, False), model.fit_intercept, positions)
    return Design(X, model.fit_intercept and (isinstance(data.metric, CostMetric) or model.game == "free_count"))


def new_stream(weights: Floats, seen: float = 0.0, cut: float = 0.0) -> Stream:
    """Start from given weights. The more rows they were fitted on, the shorter the first steps."""
    squares, n_steps = np.full(weights.shape, 0.1 * seen), int(seen) // _BINARY_BATCH
    return Stream(weights.copy(), weights.copy(), squares, np.empty((4, 0)), n_steps, seen, 0.0, seen, cut)


def with_earlier_costs(data: Training, earlier: Metric, seen: float) -> Training:
    """Return the data with a mean table of costs that covers the rows already seen as well."""
    if not (isinstance(earlier, CostMatrix) and isinstance(data.metric, CostMatrix)):
        return data
    mass = data.counted.sum()
    costs = (seen * earlier.costs + mass * data.metric.costs) / (seen + mass)
    return replace(data, metric=CostMatrix(costs, data.metric.labels))


def advance(model: Any, data: Training, stream: Stream, seed: int) -> Trained:
    """Take one pass over the rows, in random order."""
    n, weights = len(data.codes), data.counted
    stream.seen += float(weights.sum())
    order = np.random.default_rng([seed, stream.n_steps]).permutation(n)
    if isinstance(data.metric, ConfusionMetric):
        return _advance_binary(model, data, data.metric, stream, order, weights)
    if data.costs is not None:
        earlier = stream.seen - float(weights.sum())
        units = float(weights @ RowCostGame(data.costs).units)
        stream.scale = (stream.scale or earlier * units / float(weights.sum())) + units
    rule = game_rule(data, model.smoothing)
    loss = cost_loss(data, rule, model.smoothing, stream.scale / stream.seen)
    for rows in np.array_split(order, math.ceil(n / _COST_BATCH)):
        design = stream_design(model, data, rows)
        gradient = loss.sample(rows).evaluate(design.scores(stream.weights), loss.temperature).gradient
        stream.step(design.pull_back(gradient), float(weights[rows].sum()), model.C)
    return Trained(_unproven(stream), *design.expand(stream.average.copy()), rule.shift, rule)


def _unproven(stream: Stream) -> LinearFit:
    return LinearFit(stream.average.copy(), math.nan, math.nan, stream.n_steps)


def _advance_binary(
    model: Any, data: Training, metric: ConfusionMetric, stream: Stream, order: Ints, weights: Floats
) -> Trained:
    sign, free = data.sign, model.game == "free_count"
    check_options(weighted=free and bool((weights != 1).any()))
    truth, multipliers = data.positive.astype(np.float64), (1.0,) * len(metric.constraints)
    fixed_game, free_game = FixedCountBatches(metric, model.smoothing), FreeCountBatches(metric)
    for rows in np.array_split(order, math.ceil(len(order) / (model.batch_size if free else _BINARY_BATCH))):
        design = stream_design(model, data, rows)
        scores = design.scores(np.vstack([stream.weights, stream.average])).T
        stream.recent = np.hstack([np.vstack([scores, truth[rows], weights[rows]]), stream.recent[:, :_RECENT]])
        size, (live, _, labels, counted) = len(rows), stream.recent
        while not free and size < len(live) and not _ENOUGH <= labels[:size].sum() <= size - _ENOUGH:
            size *= 2
        window = live[:size], labels[:size]
        played = free_game(*window) if free else fixed_game(*window, _unless_even(counted[:size]), multipliers)
        if played is not None:
            stream.step(design.pull_back(played.gradient[: len(rows), None]), float(weights[rows].sum()), model.C)

    # The cut is chosen on recent rows. Those of this call are scored afresh; earlier ones, as they were seen.
    fresh = order[::-1][: stream.recent.shape[1]]
    design = stream_design(model, data, fresh)
    stream.recent[:, : len(fresh)] = np.vstack(
        [design.scores(np.vstack([stream.weights, stream.average])).T, truth[fresh], weights[fresh]]
    )
    _, scores, labels, counted = stream.recent
    temperature, share = 0.0 if free else temperature_of(model.smoothing), float(np.average(labels, weights=counted))
    link, exact, reports = np.array([[0.0], [np.clip(logit(share), -10, 10)]]), True, []
    if 0 < share < 1:
        cut = best_cut(metric, scores, labels > 0, counted, model.confidence)
        ap, total = float(counted @ labels), float(counted.sum())
        payoffs = Payoffs(lagrangian(metric, ap, total, multipliers), ap, total).playable()
        threshold, exact, reports = cut.threshold, payoffs.stand_in is None, metric.report_constraints(cut.counts)
    else:  # Recent rows hold one class, so that is the answer.
        threshold = float(scores.min()) - 1 if share else float(scores.max()) + 1
    earlier = min(stream.fitted, max(0, _RECENT - len(scores)))
    threshold = (len(scores) * threshold + earlier * sign * stream.fitted_cut) / (len(scores) + earlier)
    if 0 < share < 1 and temperature > 0:
        link = FixedCountLoss(payoffs, labels > 0, counted, model.smoothing).link(scores - threshold)
    rule = cut_rule(data, temperature, link)
    return Trained(_unproven(stream), *design.expand(sign * stream.average), sign * threshold, rule, exact, reports)


def _unless_even(weights: Floats) -> Floats | None:
    return None if (weights == 1).all() else weights
