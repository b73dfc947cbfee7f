"""The members of a regressor, and the order in which they learn.

Forecasts come first. What is learnt from their residuals is learnt on held-out rows, since a model's residuals on its
own rows are too small, and is itself judged by a second round of folds among those rows.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from metricfit._checks import Array, Floats, Ints
from metricfit.games.outcome._grid import Grid
from metricfit.games.outcome._rows import Rows, context_of
from metricfit.games.outcome._survey import Survey
from metricfit.learning._folds import Fold
from metricfit.learning._progress import count_progress
from metricfit.learning._stages import Clock, Member, Targets, Trainer
from metricfit.learning.forecasts._blend import greedy_weights
from metricfit.learning.forecasts._learners import (
    ADDITIVE,
    BY_ITEM,
    GAME_TREES,
    LINEAR,
    LINEAR_GAME,
    ONLY_LINEAR,
    SHALLOW_TREES,
    TREES,
)
from metricfit.learning.trees._outcomes import DirectTarget, GridTarget, LogTarget, SquaredTarget
from metricfit.model._ensemble import Blend, Part
from metricfit.model._pooling import pooled
from metricfit.model._scorers import Layers, LogLink
from metricfit.model._views import MAX_CELLS
from metricfit.model.forecasts._inputs import ForecastInputs
from metricfit.model.forecasts._policy import ActionPolicy, Forecaster
from metricfit.model.forecasts._rules import (
    N_RESIDUALS,
    TEMPERATURE,
    DirectRule,
    GridRule,
    ItemRule,
    ResidualRule,
    Rule,
    item_quantiles,
    spreads_of,
)

# A game learns from at most this many rows, or half as many if each has a table of its own.
_GAME_ROWS = 8000
# Fewer held-out rows than this teach nothing about residuals but their distribution.
_ROWS_FOR_SECOND_ROUND = 60
# An outcome that is often 0 is learnt as a chance and a size (Croston, 1972), if so many rows have a size.
_LEAST_SIZES = 20
# The quantiles by whose loss the distribution is chosen.
_LEVELS = np.linspace(0.05, 0.95, 7)
# Items get their own coefficients if that makes at most this many.
_MOST_COEFFICIENTS = 200_000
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


class Forecasts(NamedTuple):
    """Each candidate's name and held-out forecasts, their rows under squared error, and what makes a blend of them."""

    names: list[str]
    each: Floats
    squared: Rows
    maker_of: Callable[[Floats], Maker]

    def shares(self, choosing: Ints | None = None) -> Floats:
        """Return those of the best blend under squared error, on all the held-out rows or on some."""
        if choosing is None:
            return greedy_weights(self.squared, self.each)
        return greedy_weights(self.squared[choosing], self.each[:, choosing])

    def blend(self, shares: Floats) -> tuple[Floats, Maker]:
        return shares @ self.each, self.maker_of(shares)


class Proposal(NamedTuple):
    """A rule, its actions on the held-out rows, and what makes its scores.

    A distribution has its ``pinball`` loss, and the rule and scores by which the held-out rows were ``priced``.
    ``again`` makes it anew for another forecast, from some of those rows.
    """

    name: str
    rule: Rule
    actions: Floats
    makers: list[Maker]
    pinball: float = math.inf
    priced: tuple[ResidualRule, Floats] | None = None
    again: Callable[[Floats, Ints], "Proposal"] | None = None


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


def is_intermittent(outcome: Floats) -> bool:
    return bool(outcome.min() == 0 and _LEAST_SIZES <= np.count_nonzero(outcome) <= 0.75 * len(outcome))


def constant_one(fold: int | None) -> Blend:
    return Blend([], np.ones(1))


def _item_codes(fold: int | None) -> Blend:
    return Blend([Part("item", 1.0, [Layers([np.ones((1, 1))], [np.zeros(1)])])], np.zeros(1))


def recipe_for(kind: str, inputs: ForecastInputs) -> Recipe:
    """Leave out the members that the table is too large for, and give its items their own coefficients."""
    recipe, reader = RECIPES[kind], inputs.reader
    if inputs.features.cells.size > MAX_CELLS:
        return Recipe._make(tuple(member for member in part if member is not ADDITIVE) for part in recipe)
    if reader.item is None or kind == "boosted" or reader.blank_row().view("by_item").shape[1] > _MOST_COEFFICIENTS:
        return recipe
    direct = (ONLY_LINEAR._replace(name=BY_ITEM.name, view="by_item"),) if kind == "linear" else recipe.direct
    return recipe._replace(forecasts=(BY_ITEM, *recipe.forecasts), direct=direct)


@dataclass
class Rounds:
    """``may_have_zeros`` allows an outcome that is often 0 to be learnt as a chance and a size."""

    rows: Rows
    survey: Survey
    first: Trainer
    recipe: Recipe
    may_have_zeros: bool = True

    def __post_init__(self) -> None:
        now, self.is_monotone = time.time(), bool(self.first.rows.views.signs.any())
        self.has_zeros = self.may_have_zeros and is_intermittent(self.rows.outcome) and not self.is_monotone
        self.tested = _tested(self.first)
        self._second_folds = _second_folds(self.first.folds, self.tested)
        self._end_of_folds = now + _FOLDS_SHARE * (self.first.clock.deadline - now)
        self.gap: float | None = None

    @cached_property
    def held_out(self) -> Rows:
        """In time, the early folds learn from few rows and say little of the last model, so they count for less."""
        rows = self.rows[self.tested]
        sizes = np.concatenate([np.full(len(test), float(len(train))) for train, test in self.first.folds])
        return Rows.of(rows.cost, rows.outcome, rows.context, rows.weights * sizes**2)

    @property
    def is_out_of_time(self) -> bool:
        return time.time() >= self._end_of_folds

    def proposals(self, forecast: Floats, is_alone: bool, verbose: int) -> list[Proposal]:
        jobs = self._jobs(forecast, is_alone)
        with count_progress(verbose, len(jobs)) as tick:
            return list(filter(None, (tick(job()) for job in jobs)))

    def scorer_of(
        self, make_forecast: Maker, kept: list[Proposal], distribution: Proposal, fold: int | None
    ) -> Forecaster:
        forecaster, blends = make_forecast(fold), [make(fold) for one in kept for make in one.makers]
        sees = [one.rule.needs_forecast and place == 0 for one in kept for place in range(len(one.makers))]
        return Forecaster(self._inputs.reader, forecaster, blends, sees, [make(fold) for make in distribution.makers])

    @property
    def _inputs(self) -> ForecastInputs:
        return cast(ForecastInputs, self.first.rows)

    def _jobs(self, forecast: Floats, is_alone: bool) -> list[Callable[[], Proposal | None]]:
        recipe, inputs = self.recipe, replace(self._inputs[self.tested], forecast=forecast)
        if self.is_monotone:  # the spread moves neither with those columns nor with the forecast
            cells = np.where(inputs.views.signs, np.float32(0), inputs.features.cells)
            centres = np.full(len(forecast), inputs.reader.scaling[-1, 0])
            inputs = replace(inputs, features=inputs.features._replace(cells=cells), forecast=centres)
        second = replace(self.first, rows=inputs, folds=self._second_folds)
        # From a kink at 0 that most rows share, a direct model creeps away too slowly to be of use.
        is_stuck = self.has_zeros and abs(self.survey.start) < 1e-3 * self.survey.scale
        direct = recipe.direct if self.survey.is_convex and not (is_alone or is_stuck) else ()
        games = () if self.survey.is_convex else recipe.games
        of_chance = [self.forecasts((self.rows.outcome > 0).astype(np.float64))] if self.has_zeros else []
        chances, ones = [one.blend(one.shares()) for one in of_chance], (np.ones(len(forecast)), constant_one)
        jobs: list[Callable[[], Proposal | None]] = [partial(self._residuals, "residuals", [ones, *chances], forecast)]
        if inputs.reader.item is not None and second.folds:
            codes = inputs.items.astype(np.float64), _item_codes
            jobs.append(partial(self._residuals, "each item's residuals", [codes, *chances], forecast))
        jobs += [partial(self._spread, member, second, forecast, chances) for member in recipe.spreads if second.folds]
        jobs += [partial(self.direct, member, self.is_monotone and member is direct[0]) for member in direct]
        jobs += [partial(self._game, member, self.first, self.rows) for member in games]
        return jobs + [partial(self._game, member, second, self.held_out, forecast) for member in games if second.folds]

    def forecasts(self, outcome: Floats, of_sizes: bool = False, with_logs: bool = False) -> Forecasts:
        """Train the forecasts under squared error and, ``with_logs``, under a log link too."""
        first, tested = self.first, self.tested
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
        named = {one.name: self._train(first, one, outcomes, one is members[0]) for one in members}
        named |= {f"{one.name}, log link": self._on_logs(one) for one in members if with_logs}
        fits = list(filter(None, named.values()))
        n_forecasts = len(fits)
        named |= {
            f"{members[0].name} and {one.name}": self._train(first, one, leftovers) for one in self.recipe.corrections
        }
        fits = list(filter(None, named.values()))
        # Each row of this matrix adds up the models of one candidate.
        candidates = np.eye(len(fits))
        candidates[n_forecasts:, 0] = 1
        each = candidates @ np.array([scores[:, 0] for scores, _ in fits])
        squared = SquaredTarget(outcome[tested], self.held_out.weights * counted[tested]).rows

        def make_all(shares: Floats, fold: int | None) -> Blend:
            used = zip(fits, (shares @ candidates).tolist(), strict=True)
            return Blend([make(fold).parts[0]._replace(coef=coef) for (_, make), coef in used if coef], np.zeros(1))

        return Forecasts(
            [name for name in named if named[name]], each, squared, lambda shares: partial(make_all, shares)
        )

    def _on_logs(self, member: Member) -> tuple[Floats, Maker] | None:
        """Learn the mean of outcomes that all have one sign, under a log link."""
        sign, sizes = float(np.sign(self.rows.outcome.sum())), np.abs(self.rows.outcome)
        most = float(np.ceil(np.log(sizes.max()))) + 1
        if not (
            fit := self._train(self.first, member, lambda _, fold, own: LogTarget(sizes[own], self.rows.weights[own]))
        ):
            return None

        def make(fold: int | None) -> Blend:
            model: Any = fit[1](fold).parts[0].models[0]
            return Blend([Part(member.view, 1.0, [LogLink(model, sign, most)])], np.zeros(1))

        return sign * np.exp(np.minimum(fit[0], most)), make

    @cached_property
    def _has_residual(self) -> Array:
        """Which held-out rows the forecast is for: if there are many zeros, the others."""
        is_positive = self.held_out.outcome > 0
        return is_positive | (not self.has_zeros or not is_positive.any())

    def _residuals(
        self, name: str, columns: Sequence[tuple[Floats, Maker]], forecast: Floats, choosing: Ints | None = None
    ) -> Proposal:
        """Return the distribution of the residuals, given the held-out values and the maker of each of its scores."""
        rows, own, scores = self.held_out, self._has_residual, np.column_stack([values for values, _ in columns])
        own = np.flatnonzero(own) if choosing is None else choosing[own[choosing] | ~own[choosing].any()]
        makers, residuals = [make for _, make in columns], _residuals_of(rows, forecast)
        rule: ResidualRule
        judged: ResidualRule
        if makers[0] is _item_codes:
            rule, judged, scores[:, 0] = self._of_items(residuals, scores[:, 0].astype(np.intp), own)
        else:
            residuals = (residuals / spreads_of(scores))[own]
            rule = judged = ResidualRule.of(rows.cost, self.survey, residuals, rows.weights[own], self.has_zeros)
        actions = judged.actions(rows.cost, self.survey, scores, forecast, rows.context)
        errors = rows.outcome[:, None] - judged.quantiles(scores, forecast, _LEVELS)
        pinball, again = rows.mean(errors * (_LEVELS - (errors < 0))).sum(), partial(self._residuals, name, columns)
        return Proposal(f"forecast and {name}", rule, actions, makers, pinball, (judged, scores), again)

    def _of_items(self, residuals: Floats, items: Ints, own: Ints) -> tuple[ItemRule, ItemRule, Ints]:
        """Return the rule; then one that gives each second fold the quantiles of the others, and its scores."""
        weights, n_items = self.held_out.weights, self._inputs.n_items
        grid = Grid.of(pooled(residuals[own]), weights[own], N_RESIDUALS)

        def quantiles(rows: Ints) -> Floats:
            rows = rows if len(rows) else own
            return item_quantiles(grid, residuals[rows], weights[rows], items[rows], n_items)

        rule, places = ItemRule(grid, None, self.has_zeros, of_items=quantiles(own)), items.copy()
        for number, (_, test) in enumerate(self._second_folds):
            places[test] += number * n_items
        tables = [quantiles(np.intersect1d(own, train)) for train, _ in self._second_folds]
        return rule, replace(rule, of_items=np.vstack(tables)), places

    def _spread(
        self, member: Member, second: Trainer, forecast: Floats, chances: list[tuple[Floats, Maker]]
    ) -> Proposal | None:
        """Learn the root of each residual's size, whose distribution is nearly normal."""
        rows = self.held_out
        roots, weights = np.sqrt(np.abs(_residuals_of(rows, forecast))), rows.weights * (self._has_residual + 1e-6)
        roots = np.where(self._has_residual, roots / (np.average(roots, weights=weights) or 1.0), 1.0)
        fit = self._train(second, member, lambda _, fold, own: SquaredTarget(roots[own], weights[own]))
        if fit is None:
            return None
        spreads = fit[0][np.argsort(_tested(second)), 0], fit[1]
        return self._residuals(f"spread: {member.name}", [spreads, *chances], forecast)

    def direct(self, member: Member, is_needed: bool = False) -> Proposal | None:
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
        if self.is_out_of_time and not is_needed:
            return None
        try:
            (trained,) = replace(trainer, clock=Clock((time.time() + self._end_of_folds) / 2)).train([member], targets)
        except ValueError as error:
            if is_needed or not str(error).startswith("time_limit"):
                raise
            return None

        @cache
        def make(fold: int | None) -> Blend:
            if fold is None and (stage := trainer.refit([trained], targets)[0]):
                model, self.gap = stage.model(), stage.gap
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
