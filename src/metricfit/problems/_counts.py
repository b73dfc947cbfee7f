"""Metrics of the binary confusion matrix, with their constraints, by the fixed-count game.

A constraint enters the game as a multiple of its formula: a Lagrangian. ``fit`` tries a grid of multipliers and
``step`` adapts them. Either way, it is the threshold that meets the constraints in the end.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from metricfit._checks import Array, Floats
from metricfit.decisions._calibration import fit_link
from metricfit.decisions._constraints import unmet_message
from metricfit.decisions._group_thresholds import group_thresholds
from metricfit.decisions._threshold import Threshold, best_threshold, held_out_threshold
from metricfit.games._batch_losses import BatchLoss, FixedCountBatches
from metricfit.games._equilibrium import Equilibrium
from metricfit.games._losses import FixedCountLoss
from metricfit.games._payoffs import Payoffs, lagrangian
from metricfit.games.fixed_count._solve import solve_fixed_count
from metricfit.games.free_count._solve import solve_free_count
from metricfit.metrics import ConfusionMetric
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._counts import Counts, evaluate
from metricfit.model._rules import CutRule
from metricfit.problems._base import Batch, Decided, Fit, Step, check_game_input, warm_started
from metricfit.problems._binary import BinaryProblem, BinaryState, GameRows
from metricfit.problems._options import Options, refuse_groups
from metricfit.solvers._fits import fit_loss
from metricfit.solvers._result import Settings
from metricfit.solvers.spaces._spaces import Spaces

_MULTIPLIERS = (1 / 8, 1 / 4, 1 / 2, 1.0, 2.0, 4.0, 8.0)
_LOG2_MULTIPLIER_RANGE = (-6.0, 4.0)
# The running confusion matrix forgets at the pace of this many rows of the rarer class.
_HORIZON = 500
# Steps aim a little inside the constraints, since a threshold that just meets them misses them half of the time.
_STEP_CONFIDENCE = 0.7


class CandidateLoss(NamedTuple):
    """A loss that ``fit`` may train on: the constraints' multiplier, and the smoothing."""

    multiplier: float
    smoothing: float


class CountsProblem(BinaryProblem):
    metric: ConfusionMetric
    # Of a settled problem: the multiplier that did best at its own smoothing, and the payoffs at that multiplier.
    best_game: tuple[float, Payoffs]
    gives_probabilities = True

    def __init__(self, metric: ConfusionMetric, classes: Array | Sequence[Any], options: Options) -> None:
        super().__init__(metric, classes, options)
        self._game = FixedCountBatches(metric, options.smoothing)
        # A search on the multiplier would be cheaper than this grid, but the fit often collapses at the multiplier
        # that such a search ends on.
        self.candidates = [CandidateLoss(0.0, options.smoothing)]
        if metric.constraints:
            grid = _MULTIPLIERS if self.temperature < 1 else ()
            self.candidates = [CandidateLoss(multiplier, options.smoothing) for multiplier in grid]
            self.candidates.append(CandidateLoss(0.0, math.inf))
            self.enough = 32  # a constraint takes more rows to measure
            self.checkpointed = ("log2_multipliers", "counts")

    def _payoffs(self, y: Batch, multipliers: Sequence[float]) -> Payoffs:
        ap = float(y.counted @ self.positive(y))
        gain = lagrangian(self.metric, ap, y.total, multipliers) if any(multipliers) else self.metric.gain
        return Payoffs(gain, ap, y.total).playable()

    def _follows(self, start: Fit | None) -> "CountsProblem | None":
        """Return the problem of an earlier fit, if both have a game to play or neither has."""
        earlier = start and start.settled
        return (
            earlier
            if isinstance(earlier, CountsProblem) and (earlier.temperature < 1) == (self.temperature < 1)
            else None
        )

    def _games(self, y: Batch, start: Fit | None) -> Iterator[tuple[CandidateLoss, Payoffs]]:
        """Yield each candidate with its payoffs, but for those that would train on the same stand-in as an earlier one.

        A fit that follows another on the same rows tries only the best multiplier of that one, if it had a choice.
        """
        if earlier := self._follows(start):
            multiplier, payoffs = earlier.best_game
            yield CandidateLoss(multiplier, self.options.smoothing), payoffs
            return
        tried = set()
        for candidate in self.candidates:
            payoffs = self._payoffs(y, [candidate.multiplier] * len(self.metric.constraints))
            if payoffs.stand_in is None or (payoffs.stand_in, candidate.smoothing) not in tried:
                tried.add((payoffs.stand_in, candidate.smoothing))
                yield candidate, payoffs

    def fit(self, spaces: Spaces, y: Batch, settings: Settings, start: Fit | None = None) -> Fit:
        """Fit a direction for each candidate, and keep the one whose best feasible threshold scores highest.

        Under constraints, a search judges a fit at the best threshold of its held-out rows. So one that only follows
        another on the search's path keeps that one's decision.
        """
        space, settings = self.space(spaces), warm_started(settings, start)
        settled = copy.copy(self)
        best: Any = None
        for candidate, payoffs in self._games(y, start):
            loss = FixedCountLoss(payoffs, self.positive(y), y.weights, candidate.smoothing)
            solution = fit_loss(loss, space, settings)
            settings = replace(settings, guess=solution.weights)
            if start and self.metric.constraints and self._follows(start):
                settled.best_game, settled.candidates = (candidate.multiplier, payoffs), [candidate]
                return Fit(solution, *space.expand(solution.weights), start.decided, settled, start.exact)
            scores = space.scores(solution.weights)[:, 0]
            threshold = self._threshold(scores, y)
            if best is None or threshold.beats(best[0]):
                best = threshold, candidate, loss, solution, scores
                if candidate.smoothing == self.options.smoothing:
                    settled.best_game = candidate.multiplier, payoffs
        threshold, candidate, loss, solution, scores = best

        link = loss.link(scores - threshold.value) if loss.temperature else None
        no_gain = loss.temperature == 0 and settings.C * loss.constant_loss <= solution.objective * (1 + settings.tol)
        decided = self._decided(threshold, loss.temperature, link, no_gain or float(np.ptp(scores)) <= 1e-9)
        settled.candidates = [candidate]
        return Fit(solution, *space.expand(solution.weights), decided, settled, loss.payoffs.stand_in is None)

    def _multipliers(self, state: BinaryState) -> tuple[float, ...]:
        """Return the constraints' multipliers, to the nearest half octave so that games can be reused."""
        return tuple(2 ** (round(2 * log) / 2) for log in state.log2_multipliers.tolist())

    def _play(self, state: BinaryState, rows: GameRows) -> BatchLoss | None:
        return self._game(*rows, self._multipliers(state))

    def _step(self, state: BinaryState, rows: GameRows) -> tuple[Step, BinaryState]:
        if self.metric.constraints:
            n_positive = np.count_nonzero(rows.truth)
            fading = math.exp(-min(n_positive, len(rows.truth) - n_positive) / _HORIZON)
            cells = np.concatenate(Counts.of_rows(rows.truth > 0, rows.scores > 0, rows.weights).cells)
            state = state._replace(counts=fading * state.counts + cells)
        return super()._step(state, rows)

    def _learn(self, state: BinaryState, rows: GameRows, played: BatchLoss, share: float) -> tuple[float, BinaryState]:
        """Dual ascent: raise the multiplier of each constraint that the game's own threshold breaks, lower the rest.

        That threshold need not meet the constraints, and log loss has none, so those centre on the metric's best.
        """
        constraints = self.metric.constraints
        if not (constraints or self.temperature == 1) or not math.isfinite(played.threshold):
            return played.threshold, state
        if constraints:
            counts = Counts.of_rows(rows.truth > 0, rows.scores > played.threshold, rows.weights)
            scales = self.metric.scales(counts.ap[0], counts.an[0])[1]
            slacks = np.array([c.slack(evaluate(c.formula, counts)[0]) for c in constraints]) / scales
            logs = state.log2_multipliers - share * np.clip(np.nan_to_num(slacks), -0.2, 0.2)
            state = state._replace(log2_multipliers=np.clip(logs, *_LOG2_MULTIPLIER_RANGE))
        best = best_threshold(self.metric, rows.scores, rows.truth > 0, rows.weights, _STEP_CONFIDENCE)
        return float(best.value), state

    def is_exact(self, state: BinaryState, y: Batch) -> bool:
        return np.ptp(y.codes) == 0 or self._payoffs(y, self._multipliers(state)).stand_in is None

    def report_constraints(self, state: BinaryState) -> list[ConstraintReport]:
        if state.counts.any():
            return self.metric.report_constraints(Counts(*state.counts))
        return super().report_constraints(state)

    def _threshold(self, scores: Floats, y: Batch) -> Threshold:
        return best_threshold(self.metric, scores, self.positive(y), y.weights, self.options.confidence)

    def decide(self, scores: Floats, y: Batch, rough: bool = False) -> Decided:
        column, positive, confidence = scores[:, 0], self.positive(y), self.options.confidence
        if np.ptp(y.codes) == 0:
            sure = np.array([[0.0], [10.0 if positive[0] else -10.0]])
            return Decided(self._rule(self.temperature, sure), self._beyond(column, y))
        if rough:
            return Decided(self._rule(self.temperature, None), self.sign * self._threshold(column, y).value)
        link, row_weights, weights = None, self._row_weights(y), y.counted
        if self.metric.needs_groups:
            assert y.groups is not None
            threshold = group_thresholds(self.metric, column, positive, weights, y.groups, confidence, row_weights)
        else:
            link = fit_link(column, positive, weights, row_weights)
            threshold = held_out_threshold(self.metric, column, positive, y.weights, link, confidence, row_weights)
            link[0] -= threshold.value
        decided = self._decided(threshold, self.temperature, link, float(np.ptp(column)) == 0, "held-out rows")
        for report, bound, met in zip(decided.constraints, threshold.bounds, threshold.met, strict=True):
            report.update({"held_out": report["value"], "confidence_bound": bound, "met": met})
        return decided

    def _row_weights(self, y: Batch) -> Floats | None:
        """Return the batch's row weights with the positive class first: for each group, if the metric compares them."""
        if y.row_weights is None:
            return None
        table = y.row_weights[:, :, :: -int(self.sign)]
        if y.groups is None:
            return table.max(axis=0)
        table = np.broadcast_to(table, (max(len(table), y.groups.max() + 1), 2, 2))
        if self.metric.needs_groups:
            return table
        totals = np.bincount(2 * y.groups + ~self.positive(y), y.weights, 2 * len(table)).reshape(-1, 1, 2)
        return (table * totals).sum(axis=0) / totals.sum(axis=0)

    def _rule(self, temperature: float, link: Floats | None) -> CutRule:
        """Return the rule, given knots of the positive class's log-odds against its score less the threshold."""
        link = np.zeros((2, 1)) if link is None else link
        return CutRule(self.classes, temperature, link if self.sign > 0 else -link[:, ::-1])

    def _decided(
        self, threshold: Threshold, temperature: float, link: Floats | None, flat: bool, rows: str = "training rows"
    ) -> Decided:
        """Warn if there was nothing to learn, nothing was learnt, or a constraint is not met."""
        metric, counts, warnings = self.metric, threshold.counts, []
        if constant := metric.best_constant(float(counts.ap[0]), float(counts.an[0])):
            example = "recall given precision" if constant == "positive" else "specificity given recall"
            warnings.append(
                f"Predicting every row {constant} maximises {str(metric)!r}, so there is nothing to learn; "
                f"add a constraint, as in '{example} >= 0.8'."
            )
        elif flat:
            warnings.append(
                "The fitted scores are constant, or no better than that; raise smoothing, or check the features."
            )
        reports = metric.report_constraints(counts)
        if threshold.shortfall > 0:
            warnings.append(self._unmet(threshold, reports, rows))
        elif metric.needs_groups and not (constant or flat) and min(counts.pp[0], counts.pn[0]) == 0:
            warnings.append("The constraints are best met by giving every row one answer; loosen a bound, or add rows.")
        return Decided(self._rule(temperature, link), self.sign * threshold.value, reports, warnings)

    def _unmet(self, threshold: Threshold, reports: list[ConstraintReport], rows: str) -> str:
        if threshold.too_few is None:
            return unmet_message(reports, rows, self.options.confidence)
        n_positive, n_rows, factor = threshold.too_few
        remedy = (
            f"There are too few rows to show it: about {factor * n_rows:,.0f} independent rows are needed, "
            f"{factor * n_positive:,.0f} of them positive, and these are worth {n_rows:,.0f}. "
            "Add rows, or lower the confidence."
        )
        return unmet_message(reports, rows, self.options.confidence, remedy)

    @staticmethod
    def solve(
        metric: Any, scores: Floats, smoothing: float, weights: Any, n_positive: float | None, y_true: Any
    ) -> Equilibrium:
        refuse_groups(metric)
        weights = check_game_input(metric, scores, 1, weights)
        if n_positive is None:
            return solve_free_count(metric, scores, weights, smoothing, y_true)
        return solve_fixed_count(metric, scores, weights, n_positive, smoothing)
