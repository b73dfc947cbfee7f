"""The members of a regressor, and the order in which they learn.

Forecasts come first. What is learnt from their residuals is learnt on held-out rows, since a model's residuals on its
own rows are too small, and is itself judged by a second round of folds among those rows.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from metricfit._caller import in_terms
from metricfit._checks import Array, Floats, Ints
from metricfit.games.outcome._rows import Rows, context_of, first_least
from metricfit.games.outcome._survey import Survey, survey
from metricfit.learning._folds import Fold
from metricfit.learning._progress import count_progress
from metricfit.learning._stages import Clock, Member, Targets, Trainer
from metricfit.learning.forecasts._blend import NO_SUPPORT, greedy_weights, mean_costs, offset_and_support
from metricfit.learning.forecasts._learners import (
    ADDITIVE,
    GAME_TREES,
    LINEAR,
    LINEAR_GAME,
    ONLY_LINEAR,
    SHALLOW_TREES,
    TREES,
)
from metricfit.learning.trees._outcomes import DirectTarget, GridTarget, SquaredTarget
from metricfit.model._ensemble import Blend, Part
from metricfit.model._features import centre_and_scale
from metricfit.model._pooling import pooled
from metricfit.model._views import MAX_CELLS
from metricfit.model.forecasts._inputs import ForecastInputs, usual_range
from metricfit.model.forecasts._policy import ActionPolicy, Forecaster, settled
from metricfit.model.forecasts._rules import TEMPERATURE, DirectRule, GridRule, ResidualRule, Rule, spreads_of

# A game learns from at most this many rows, or half as many if each has a table of its own.
_GAME_ROWS = 8000
# Fewer held-out rows than this teach nothing about residuals but their distribution.
_ROWS_FOR_SECOND_ROUND = 60
# An outcome that is often 0 is learnt as a chance and a size (Croston, 1972), if so many rows have a size.
_LEAST_SIZES = 20
# The quantiles by whose loss the distribution is chosen.
_LEVELS = np.linspace(0.05, 0.95, 7)
# The folds have this share of a time limit, and the fits on all rows have the rest.
_FOLDS_SHARE = 0.7


class Recipe(NamedTuple):
    """The members of each kind. ``corrections`` learn what the first of the forecasts has left over."""

    forecasts: tuple[Member, ...]
    spreads: tuple[Member, ...]
    direct: tuple[Member, ...]
    games: tuple[Member, ...]
    corrections: tuple[Member, ...] = ()


RECIPES = {
    "linear": Recipe(forecasts=(LINEAR,), spreads=(LINEAR,), direct=(ONLY_LINEAR,), games=(LINEAR_GAME,)),
    "boosted": Recipe(forecasts=(TREES,), spreads=(SHALLOW_TREES,), direct=(TREES, SHALLOW_TREES), games=(GAME_TREES,)),
    "auto": Recipe(
        forecasts=(LINEAR, ADDITIVE, TREES),
        corrections=(TREES,),
        spreads=(ADDITIVE, SHALLOW_TREES),
        direct=(LINEAR, TREES, SHALLOW_TREES),
        games=(GAME_TREES,),
    ),
}
# Returns a blend of one fold's models or, for None, of models that it trains once more, on all rows.
Maker = Callable[[int | None], Blend]


class Proposal(NamedTuple):
    """A rule, its actions on the held-out rows, and what makes its scores.

    A distribution has its ``pinball`` loss, and the held-out values and the maker of each of its scores.
    """

    name: str
    rule: Rule
    actions: Floats
    makers: list[Maker]
    pinball: float = math.inf
    columns: Sequence[tuple[Floats, Maker]] = ()


class Regression(NamedTuple):
    """A fit and its held-out score, each member's score and weight, and the gap of a lone convex fit.

    ``scorer_of`` gives the scorer of a fold's models or, for None, the final one. ``choose`` makes the blend and its
    decision again on some held-out rows, and returns the actions of others.
    """

    scorer_of: Callable[[int | None], Forecaster]
    policy: ActionPolicy
    score: float
    leaderboard: pd.DataFrame
    gap: float | None
    choose: Callable[[Ints, Ints], Floats]


def fit_regression(rows: Rows, trainer: Trainer, kind: str, verbose: int) -> Regression:
    """The trainer's rows are ``ForecastInputs``, and its clock has the deadline of the last fits."""
    recipe, cost, log_shift = RECIPES[kind], rows.cost, None
    if trainer.rows.features.cells.size > MAX_CELLS:
        recipe = Recipe._make(tuple(member for member in part if member is not ADDITIVE) for part in recipe)
    found = survey(rows)
    floor = 0.0 if _is_never_negative(rows, found) else None
    if (on_logs := cost.on_logs()) and rows.outcome.min() + on_logs[0] > 0:
        log_shift, recipe = on_logs[0], recipe._replace(games=())
        rows = replace(rows, cost=on_logs[1], outcome=np.log(rows.outcome + log_shift))
        found, inputs = survey(rows), cast(ForecastInputs, trainer.rows)
        scaling = np.vstack([inputs.reader.scaling[:-1], centre_and_scale(rows.outcome)])
        trainer = replace(trainer, rows=replace(inputs, reader=replace(inputs.reader, scaling=scaling)))
    # The rows themselves say whether the cost is sound and convex. The range that a model keeps is no row's own.
    blurred = survey(replace(rows, outcome=pooled(rows.outcome)))
    found = replace(found, low=blurred.low, high=blurred.high, start=blurred.start)
    if trainer.rows.views.signs.any():
        found, recipe = _for_monotone(rows, found), recipe._replace(games=())
    rounds = _Rounds(rows, found, trainer, recipe, floor if log_shift is None else None)
    fit = rounds.train(kind == "linear" and found.is_convex, verbose)
    policy = replace(fit.policy, cost=cost, floor=floor, log_shift=log_shift)
    return fit._replace(policy=policy, choose=lambda *places: policy._unscaled(fit.choose(*places)))


def _for_monotone(rows: Rows, found: Survey) -> Survey:
    """An action follows a monotone model if it is that model's output, or adds a margin to it. Rounding keeps order."""
    if found.is_convex or found.is_shift_invariant:
        return found
    with suppress(ValueError):  # the cost may have no minimum without its bounds
        if (
            not rows.cost.open_actions.listed
            and survey(replace(rows, cost=rows.cost.unrestricted())).is_shift_invariant
        ):
            return replace(found, is_shift_invariant=True)
    raise ValueError(
        f"{in_terms(python='monotone', command='--monotone')} cannot be promised under {rows.cost.text!r}. It needs a "
        "range of actions, and a cost that is convex in the action or depends only on its distance from the outcome."
    )


def _is_never_negative(rows: Rows, found: Survey) -> bool:
    """Whether no outcome is below 0, nor any action in hindsight, and the bounds do not ask for such actions."""
    actions = rows.cost.open_actions
    is_asked_for = (
        actions.listed or -math.inf < actions.low < 0 or (rows.cost.bounds is not None and actions.high == -actions.low)
    )
    return not is_asked_for and rows.outcome.min() >= 0 and found.low >= -1e-6 * found.scale


def is_intermittent(outcome: Floats) -> bool:
    return bool(outcome.min() == 0 and _LEAST_SIZES <= np.count_nonzero(outcome) <= 0.75 * len(outcome))


@dataclass
class _Rounds:
    rows: Rows
    survey: Survey
    first: Trainer
    recipe: Recipe
    floor: float | None

    def __post_init__(self) -> None:
        now, self._is_monotone = time.time(), bool(self.first.rows.views.signs.any())
        self._has_zeros = is_intermittent(self.rows.outcome) and not self._is_monotone
        self._end_of_folds = now + _FOLDS_SHARE * (self.first.clock.deadline - now)
        self._gap: float | None = None

    @cached_property
    def _held_out(self) -> Rows:
        """In time, the early folds learn from few rows and say little of the last model, so they count for less."""
        rows = self.rows[_tested(self.first)]
        sizes = np.concatenate([np.full(len(test), float(len(train))) for train, test in self.first.folds])
        return Rows.of(rows.cost, rows.outcome, rows.context, rows.weights * sizes**2)

    @cached_property
    def _judged(self) -> Rows:
        """The held-out rows, under a cost that keeps to the floor."""
        cost = self.rows.cost
        if self.floor is None or cost.open_actions.low >= self.floor:
            return self._held_out
        return replace(self._held_out, cost=cost.within((self.floor, cost.open_actions.high), cost.actions))

    def _score(self, actions: Floats, support: Floats = NO_SUPPORT) -> float:
        rows = self._judged
        return float(
            rows.cost.sign * rows.cost.reported(mean_costs(rows, actions, support), rows.outcome, rows.weights)
        )

    def train(self, is_alone: bool, verbose: int) -> Regression:
        """If it ``is_alone``, the recipe's one direct model decides, and nothing is added to it."""
        lone = self._direct(self.recipe.direct[0], is_needed=True) if is_alone else None
        if lone is not None:
            lone.makers[0](None)  # the fit on all rows sets the gap
        gap = None if lone is None else self._gap
        forecast, make_forecast, forecast_by = self._forecast(self.rows.outcome, of_sizes=self._has_zeros)
        jobs = self._jobs(forecast, is_alone)
        with count_progress(verbose, len(jobs)) as tick:
            proposals = list(filter(None, (tick(job()) for job in jobs)))
        distribution = proposals[first_least(np.array([one.pinball for one in proposals]))]
        if self._is_monotone and not self.survey.is_shift_invariant:  # a search for the cheapest action keeps no order
            proposals = [one for one in proposals if isinstance(one.rule, DirectRule)]
        proposals = [lone] if lone else proposals

        each = np.array([one.actions for one in proposals])
        weights, offset, support = self._blend(each, is_alone, np.arange(len(forecast)))
        kept = [one for one, weight in zip(proposals, weights, strict=True) if weight]

        def scorer_of(fold: int | None) -> Forecaster:
            forecaster, blends = make_forecast(fold), [make(fold) for one in kept for make in one.makers]
            sees = [one.rule.needs_forecast and make is one.makers[0] for one in kept for make in one.makers]
            return Forecaster(
                self._inputs.reader, forecaster, blends, sees, [make(fold) for make in distribution.makers]
            )

        def choose(choosing: Ints, judged: Ints) -> Floats:
            centres = forecast_by(choosing)
            anew = [self._residuals("", centres, one.columns, choosing) if one.columns else one for one in proposals]
            each = np.array([one.actions for one in anew])
            weights, offset, support = self._blend(each, is_alone, choosing)
            return settled(self.rows.cost, weights @ each[:, judged] + offset, support)

        assert isinstance(distribution.rule, ResidualRule)
        usual = {name: usual_range(values) for name, values in self.rows.context.items() if not self._is_monotone}
        rules = [one.rule for one in kept], weights[weights > 0], offset, support
        policy = ActionPolicy(self.rows.cost, self.survey, *rules, self.floor, None, distribution.rule, usual)
        columns = {"score": [self._score(one.actions) for one in proposals], "weight": weights}
        leaderboard = pd.DataFrame(columns, pd.Index([one.name for one in proposals], name="member"))
        return Regression(scorer_of, policy, self._score(weights @ each + offset, support), leaderboard, gap, choose)

    def _blend(self, each: Floats, is_alone: bool, choosing: Ints) -> tuple[Floats, float, Floats]:
        """Return the weights of the proposals' actions, the offset and the support that some held-out rows choose."""
        rows, each = self._judged[choosing], each[:, choosing]
        weights = greedy_weights(rows, each)
        if is_alone:
            return weights, 0.0, NO_SUPPORT
        return weights, *offset_and_support(rows, self.survey, weights @ each, self.rows.outcome, self._has_zeros)

    @property
    def _inputs(self) -> ForecastInputs:
        return cast(ForecastInputs, self.first.rows)

    def _jobs(self, forecast: Floats, is_alone: bool) -> list[Callable[[], Proposal | None]]:
        recipe, tested = self.recipe, _tested(self.first)
        inputs = replace(self._inputs[tested], forecast=forecast)
        if self._is_monotone:  # the spread moves neither with those columns nor with the forecast
            cells = np.where(inputs.views.signs, np.float32(0), inputs.features.cells)
            centres = np.full(len(forecast), inputs.reader.scaling[-1, 0])
            inputs = replace(inputs, features=inputs.features._replace(cells=cells), forecast=centres)
        second = replace(self.first, rows=inputs, folds=_second_folds(self.first.folds, tested))
        # From a kink at 0 that most rows share, a direct model creeps away too slowly to be of use.
        is_stuck = self._has_zeros and abs(self.survey.start) < 1e-3 * self.survey.scale
        direct = recipe.direct if self.survey.is_convex and not (is_alone or is_stuck) else ()
        games = () if self.survey.is_convex else recipe.games
        chances = [self._forecast((self.rows.outcome > 0).astype(np.float64))[:2]] if self._has_zeros else []
        ones = np.ones(len(forecast)), lambda fold: Blend([], np.ones(1))
        jobs: list[Callable[[], Proposal | None]] = [partial(self._residuals, "residuals", forecast, [ones, *chances])]
        jobs += [partial(self._spread, member, second, forecast, chances) for member in recipe.spreads if second.folds]
        jobs += [partial(self._direct, member, self._is_monotone and member is direct[0]) for member in direct]
        jobs += [partial(self._game, member, self.first, self.rows) for member in games]
        return jobs + [
            partial(self._game, member, second, self._held_out, forecast) for member in games if second.folds
        ]

    def _forecast(self, outcome: Floats, of_sizes: bool = False) -> tuple[Floats, Maker, Callable[[Ints], Floats]]:
        """Return the held-out forecasts of the best blend under squared error, and its maker.

        Last comes a function of some held-out rows, which gives the forecasts of the blend that those alone choose.
        """
        first, tested = self.first, _tested(self.first)
        counted: Floats = np.ones(len(outcome))
        if of_sizes:  # rows with 0 keep a trace of weight, for a fold that has no others
            counted = counted * (outcome > 0) + 1e-6
            outcome = np.where(outcome > 0, outcome, outcome[outcome > 0].mean())
        weights = self.rows.weights * counted

        def outcomes(member: Member, fold: int | None, rows: Ints) -> SquaredTarget:
            return SquaredTarget(outcome[rows], weights[rows])

        def leftovers(member: Member, fold: int | None, rows: Ints) -> SquaredTarget:
            return SquaredTarget(outcome[rows] - fits[0][1](fold).scores(first.rows[rows])[:, 0], weights[rows])

        members = self.recipe.forecasts
        fits = [fit for member in members if (fit := self._train(first, member, outcomes, member is members[0]))]
        n_forecasts = len(fits)
        fits += [fit for member in self.recipe.corrections if (fit := self._train(first, member, leftovers))]
        # Each row of this matrix adds up the models of one candidate.
        candidates = np.eye(len(fits))
        candidates[n_forecasts:, 0] = 1
        each = candidates @ np.array([scores[:, 0] for scores, _ in fits])
        squared = SquaredTarget(outcome[tested], self._held_out.weights * counted[tested]).rows
        shares = greedy_weights(squared, each)

        def make_all(fold: int | None) -> Blend:
            used = zip(fits, (shares @ candidates).tolist(), strict=True)
            return Blend([make(fold).parts[0]._replace(coef=coef) for (_, make), coef in used if coef], np.zeros(1))

        return shares @ each, make_all, lambda own: greedy_weights(squared[own], each[:, own]) @ each

    @cached_property
    def _has_residual(self) -> Array:
        """Which held-out rows the forecast is for: if there are many zeros, the others."""
        is_positive = self._held_out.outcome > 0
        return is_positive | (not self._has_zeros or not is_positive.any())

    def _residuals(
        self, name: str, forecast: Floats, columns: Sequence[tuple[Floats, Maker]], choosing: Ints | None = None
    ) -> Proposal:
        """Return the distribution of the residuals, given the held-out values and the maker of each of its scores."""
        rows, own, scores = self._held_out, self._has_residual, np.column_stack([values for values, _ in columns])
        if choosing is not None:
            own = choosing[own[choosing] | ~own[choosing].any()]
        residuals = _residuals_of(rows, forecast) / spreads_of(scores)
        rule = ResidualRule.of(rows.cost, self.survey, residuals[own], rows.weights[own], self._has_zeros)
        actions = rule.actions(rows.cost, self.survey, scores, forecast, rows.context)
        errors = rows.outcome[:, None] - rule.quantiles(scores, forecast, _LEVELS)
        pinball = rows.mean(errors * (_LEVELS - (errors < 0))).sum()
        return Proposal(f"forecast and {name}", rule, actions, [make for _, make in columns], pinball, columns)

    def _spread(
        self, member: Member, second: Trainer, forecast: Floats, chances: list[tuple[Floats, Maker]]
    ) -> Proposal | None:
        """Learn the root of each residual's size, whose distribution is nearly normal."""
        rows = self._held_out
        roots, weights = np.sqrt(np.abs(_residuals_of(rows, forecast))), rows.weights * (self._has_residual + 1e-6)
        roots = np.where(self._has_residual, roots / (np.average(roots, weights=weights) or 1.0), 1.0)
        fit = self._train(second, member, lambda _, fold, own: SquaredTarget(roots[own], weights[own]))
        if fit is None:
            return None
        spreads = fit[0][np.argsort(_tested(second)), 0], fit[1]
        return self._residuals(f"spread: {member.name}", forecast, [spreads, *chances])

    def _direct(self, member: Member, is_needed: bool = False) -> Proposal | None:
        fit = self._train(self.first, member, lambda _, fold, own: DirectTarget(self.rows[own], self.survey), is_needed)
        return fit and Proposal(f"direct: {member.name}", DirectRule(), fit[0][:, 0], [fit[1]])

    def _game(self, member: Member, trainer: Trainer, rows: Rows, forecast: Floats | None = None) -> Proposal | None:
        """Play over the outcomes in the first round or, in the second, over the residuals of the ``forecast``."""
        cost, of_residuals = rows.cost, forecast is not None
        centres = np.zeros(len(rows)) if forecast is None else forecast
        values = _residuals_of(rows, centres) if of_residuals else rows.outcome
        rule = GridRule.of(cost, self.survey, values, rows.weights, of_residuals)

        def targets(member: Member, fold: int | None, own: Ints) -> GridTarget:
            tables = rule.tables(cost, self.survey, centres[own], context_of(rows.context, own))
            return GridTarget(values[own], rows.weights[own], rule.grid, tables, TEMPERATURE, n_outputs=2)

        fit = self._train(replace(trainer, max_rows=_GAME_ROWS // (1 if rule.shared else 2)), member, targets)
        if fit is None:
            return None
        tested = _tested(trainer)
        actions = rule.actions(cost, self.survey, fit[0], centres[tested], context_of(rows.context, tested))
        name = f"game on {'residuals' if of_residuals else 'outcomes'}: {member.name}"
        return Proposal(name, rule, actions[np.argsort(tested)] if of_residuals else actions, [fit[1]])

    def _train(
        self, trainer: Trainer, member: Member, targets: Targets, is_needed: bool = False
    ) -> tuple[Floats, Maker] | None:
        """Return a member's held-out scores and its maker, or None if it cannot start. It has half the time left."""
        if (now := time.time()) >= self._end_of_folds and not is_needed:
            return None
        try:
            (trained,) = replace(trainer, clock=Clock((now + self._end_of_folds) / 2)).train([member], targets)
        except ValueError as error:
            if is_needed or not str(error).startswith("time_limit"):
                raise
            return None

        @cache
        def make(fold: int | None) -> Blend:
            if fold is None and (stage := trainer.refit([trained], targets)[0]):
                model, self._gap = stage.model(), stage.gap
            else:  # if no time is left for all rows, the last fold's model serves
                model = trained.models[-1 if fold is None else fold % len(trained.models)]
            return Blend([Part(member.view, 1.0, [model])], np.zeros(model.n_outputs))

        return trained.scores, make


def _tested(trainer: Trainer) -> Ints:
    return np.concatenate([test for _, test in trainer.folds])


def _residuals_of(rows: Rows, forecast: Floats) -> Floats:
    """Widen the residuals slightly, so that rounding cannot put a row exactly on the edge of its fine."""
    return (rows.outcome - forecast) * (1 + 1e-9)


def _second_folds(folds: list[Fold], tested: Ints) -> list[Fold]:
    """Part the held-out rows in up to three, keeping together what the user's folds did, and the repeats of a row."""
    if len(tested) < _ROWS_FOR_SECOND_ROUND:
        return []
    numbers = np.repeat(np.arange(len(folds)) % 3, [len(test) for _, test in folds])
    _, firsts, places = np.unique(tested, return_index=True, return_inverse=True)
    parts = numbers[firsts][places]
    if np.ptp(parts) == 0:
        parts = 3 * places // len(firsts)
    return [(np.flatnonzero(parts != part), np.flatnonzero(parts == part)) for part in np.unique(parts)]
