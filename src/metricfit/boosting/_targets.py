"""What trees are fitted to under each kind of metric, and how their scores become decisions.

Scores are (n_samples, n_outputs). Derivatives include the rows' weights, which neither library applies for us.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from metricfit._checks import Array, Floats
from metricfit.decisions._offsets import best_offsets
from metricfit.decisions._rules import GameRule, LargestRule, Rule
from metricfit.decisions._threshold import best_cut
from metricfit.estimators._compound import as_binary, kappa_table, ranking_threshold
from metricfit.estimators._trainers import cost_loss, cut_rule, game_rule
from metricfit.estimators._training import Training
from metricfit.estimators.classifier._classifier import MetricClassifier
from metricfit.games._batches import binary_batches
from metricfit.games._losses import CostLoss, FixedCountLoss, temperature_of
from metricfit.games._payoffs import Payoffs, lagrangian
from metricfit.metrics import ConfusionMetric, Ordinal, get
from metricfit.metrics._multiclass import Macro, QuadraticKappa
from metricfit.metrics._ranking import RankingMetric

# Past this many rows, a binary game is played on scores rounded to this many steps of their range.
_BINNED_ROWS, _BINS = 50_000, 4096


class Head(NamedTuple):
    """The decision is ``rule.decide(scores @ coef.T + intercept)``."""

    coef: Floats
    intercept: Floats
    rule: Rule

    def apply(self, scores: Floats) -> Floats:
        return scores @ self.coef.T + self.intercept


def _bends(variance: Floats, error: Floats, temperature: float) -> Floats:
    """Return a bound on the loss's second derivative, which is often 0 and would then teach a tree nothing.

    A share of the gradient keeps each leaf's step short where the adversary is sure and wrong.
    """
    if temperature == 0:
        return np.ones_like(error)
    return np.maximum(np.maximum(variance, 0.1 * np.abs(error)), 1e-9) / max(temperature, 0.2)


class Target:
    """``derivatives`` gives a gradient and a Hessian. ``plain`` is the decision that the gradient aims at."""

    n_outputs = 1
    plain: Head

    def __init__(self, data: Training, smoothing: float) -> None:
        self.data, self.smoothing, self.temperature = data, smoothing, temperature_of(smoothing)
        self.weights = data.counted

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        raise NotImplementedError

    def tuned(self, scores: Floats, confidence: float | None, final: bool) -> Head:
        """Return the best decision for held-out scores of these rows. Until it is ``final``, a rough one will do."""
        return self.plain


class _Column:
    """One binary game. Its gradient also moves the predictor's cut to 0, at the pace of the learning rate."""

    def __init__(self, metric: ConfusionMetric | RankingMetric, positive: Array, target: Target) -> None:
        self.metric, self.positive, self.target = metric, positive, target
        self.game, self.multipliers = binary_batches(metric, target.smoothing), (1.0,) * len(metric.constraints)

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        positive, weights, given, cells = self.positive, self.target.weights, self.target.data.weights, None
        if len(scores) > _BINNED_ROWS:
            low = float(scores.min())
            step = (float(scores.max()) - low) / _BINS or 1.0
            cells = ((scores - (low - step / 2)) * (1 / step)).astype(np.intp)
            cells += cells + positive
            masses = np.bincount(cells, given).astype(np.float64)
            used = np.flatnonzero(masses)
            scores, positive, given = low + step * (used // 2), used % 2 == 1, masses[used]
        played = self.game(scores, positive.astype(np.float64), given, self.multipliers)
        if played is None:  # a class with no rows here is never the answer
            return weights * (scores > -5 if cells is None else 0.0), weights
        error, cut = played.gradient / (1.0 if given is None else given), played.cut
        if isinstance(self.metric, ConfusionMetric) and (self.metric.constraints or self.target.temperature == 1):
            cut = best_cut(self.metric, scores, positive, given).threshold
        bends = _bends((error + positive) * (1 - error - positive), error, self.target.temperature)
        error += np.clip(cut, -3, 3) * bends
        if cells is not None:
            table = np.zeros((2, len(masses)))
            table[:, used] = error, bends
            error, bends = table[0].take(cells), table[1].take(cells)
        return (error, bends) if self.target.data.weights is None else (error * weights, bends * weights)


class _Binary(Target):
    def __init__(self, data: Training, smoothing: float) -> None:
        super().__init__(data, smoothing)
        assert isinstance(data.metric, ConfusionMetric | RankingMetric)
        self.sign = data.sign
        self.column = _Column(data.metric, data.positive, self)
        self.plain = Head(np.array([[float(self.sign)]]), np.zeros(1), LargestRule(data.classes))

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        gradient, bends = self.column.derivatives(scores[:, 0])
        return gradient[:, None], bends[:, None]

    def tuned(self, scores: Floats, confidence: float | None, final: bool) -> Head:
        metric, positive, weights, rule = self.column.metric, self.column.positive, self.data.weights, self.plain.rule
        if isinstance(metric, RankingMetric):
            threshold = ranking_threshold(metric, scores[:, 0], positive, weights)
        else:
            threshold = best_cut(metric, scores[:, 0], positive, weights, confidence).threshold
            if final and self.temperature > 0:
                ap, total = float(self.weights @ positive), float(self.weights.sum())
                payoffs = Payoffs(lagrangian(metric, ap, total, self.column.multipliers), ap, total).playable()
                link = FixedCountLoss(payoffs, positive, weights, self.smoothing).link(scores[:, 0] - threshold)
                rule = cut_rule(self.data, self.temperature, link)
        return Head(self.plain.coef, np.array([-self.sign * threshold]), rule)


class _Costs(Target):
    def __init__(self, data: Training, smoothing: float) -> None:
        super().__init__(data, smoothing)
        rule = game_rule(data, smoothing)
        self.loss = cost_loss(data, rule, smoothing)
        self.n_outputs = k = self.loss.n_outputs
        self.plain = Head(np.eye(k), np.full(k, -rule.shift), rule)

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        gradient, weights = self.loss.evaluate(scores, self.temperature).gradient, self.loss.weights[:, None]
        error = gradient / np.maximum(weights, 1e-300)
        # An error is q or q - 1, so its size gives the variance either way.
        bends = _bends(np.abs(error) * (1 - np.abs(error)), error, self.temperature)
        return gradient, bends * weights * (self.n_outputs / max(1, self.n_outputs - 1))


class _Levels(Target):
    """One tree a round: class j scores ``position_j * g - position_j**2 / 2``, so g is in the units of the levels.

    That shape is fixed while the trees grow. The final decision fits a slope and cut points to held-out scores.
    """

    def __init__(self, data: Training, smoothing: float) -> None:
        super().__init__(data, smoothing)
        assert isinstance(data.metric, Ordinal | QuadraticKappa)
        places = data.metric.positions(data.classes.tolist())
        mean = np.average(places[data.codes], weights=data.weights)
        self.places = (places - mean) * (len(places) - 1) / np.ptp(places)
        self.plain = self._head(0.5)

    def _head(self, ratio: float) -> Head:
        table = kappa_table(self.data, ratio) if isinstance(self.data.metric, QuadraticKappa) else None
        return Head(self.places[:, None], -(self.places**2) / 2, game_rule(self.data, self.smoothing, table))

    def tuned(self, scores: Floats, confidence: float | None, final: bool) -> Head:
        labels = self.data.labels
        if final:
            line = MetricClassifier(self.data.metric, C=100, smoothing=self.smoothing, ordinal_form="cut_points")
            line.fit(scores, labels, self.data.weights)
            return Head(line.coef_, line.intercept_, line._rule)
        if isinstance(self.data.metric, QuadraticKappa):
            predicted = self.plain.rule.decide(self.plain.apply(scores))
            self.plain = self._head(1 - self.data.metric(labels, predicted, self.data.weights))
        return self.plain

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        head = self.tuned(scores, None, final=False)
        assert isinstance(head.rule, GameRule)
        loss = CostLoss(head.rule.game(), self.data.codes, None, self.smoothing)
        error = loss.evaluate(head.apply(scores), self.temperature).gradient @ self.places
        # At any smoothing the adversary's mean level follows g at a slope of about 1.
        return (error * self.weights)[:, None], self.weights[:, None]


class _Macro(Target):
    def __init__(self, data: Training, smoothing: float) -> None:
        super().__init__(data, smoothing)
        assert isinstance(data.metric, Macro)
        self.metric, self.n_outputs = data.metric, len(data.classes)
        self.plain = Head(np.eye(self.n_outputs), np.zeros(self.n_outputs), LargestRule(data.classes))
        self.softmax = _Costs(replace(data, metric=get("accuracy")), smoothing)
        self.columns = [_Column(data.metric.binary, data.codes == j, self) for j in range(self.n_outputs)]

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        if self.temperature == 1:
            return self.softmax.derivatives(scores)
        found = np.array([column.derivatives(scores[:, j].copy()) for j, column in enumerate(self.columns)])
        return found[:, 0].T, found[:, 1].T

    def tuned(self, scores: Floats, confidence: float | None, final: bool) -> Head:
        offsets = best_offsets(self.metric, scores, self.data.codes, self.data.weights, n_sweeps=3 if final else 1)
        return self.plain._replace(intercept=offsets)


def target_for(data: Training, smoothing: float) -> Target:
    data = as_binary(data)
    if isinstance(data.metric, ConfusionMetric | RankingMetric):
        return _Binary(data, smoothing)
    if isinstance(data.metric, Ordinal | QuadraticKappa) and len(data.classes) > 2:
        return _Levels(data, smoothing)
    return (_Macro if isinstance(data.metric, Macro) else _Costs)(data, smoothing)
