"""The members of a regressor, and the order in which they learn.

Forecasts come first. What is learned from their residuals is learned on held-out rows, since a model's residuals on its
own rows are too small, and is itself judged by a second round of folds among those rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.games.outcome._grid import Grid
from metricfit.games.outcome._rows import Rows
from metricfit.games.outcome._survey import Survey
from metricfit.learning._folds import Fold
from metricfit.learning._progress import count_progress
from metricfit.learning.forecasts._cross_fitting import CrossFit, Folds
from metricfit.learning.forecasts._learners import (
    ADDITIVE,
    GAME_TREES,
    LINEAR,
    ONLY_LINEAR,
    SHALLOW_TREES,
    TREES,
    Learner,
    Target,
)
from metricfit.learning.trees._outcomes import DirectTarget, GridTarget, SquaredTarget
from metricfit.model.forecasts._policy import NO_SUPPORT, Blend, Policy, choose_blend, greedy_weights, mean_costs
from metricfit.model.forecasts._rules import (
    TEMPERATURE,
    DirectRule,
    Forecast,
    GridRule,
    ResidualRule,
    Rule,
    row_tables,
    shared_tables,
    spreads_of,
)

# A game learns from at most this many rows, or half as many if each has a table of its own.
_GAME_ROWS = 8000
# An additive model takes many times the memory of its table, so it is for at most this many cells.
_MAX_ADDITIVE_CELLS = 5_000_000
# Fewer held-out rows than this teach nothing about residuals but their distribution.
_ROWS_FOR_SECOND_ROUND = 60


class Recipe(NamedTuple):
    """The learners of each kind of member. ``corrections`` learn what the first of the forecasts has left over."""

    forecasts: tuple[Learner, ...]
    spreads: tuple[Learner, ...]
    direct: tuple[Learner, ...]
    games: tuple[Learner, ...]
    corrections: tuple[Learner, ...] = ()

    def suited_to(self, n_cells: int) -> "Recipe":
        if n_cells <= _MAX_ADDITIVE_CELLS:
            return self
        return Recipe._make(tuple(learner for learner in part if learner is not ADDITIVE) for part in self)


RECIPES = {
    "linear": Recipe(forecasts=(LINEAR,), spreads=(LINEAR,), direct=(ONLY_LINEAR,), games=(LINEAR,)),
    "boosted": Recipe(forecasts=(TREES,), spreads=(SHALLOW_TREES,), direct=(TREES, SHALLOW_TREES), games=(GAME_TREES,)),
    "auto": Recipe(
        forecasts=(LINEAR, ADDITIVE, TREES),
        corrections=(TREES,),
        spreads=(ADDITIVE, SHALLOW_TREES),
        direct=(LINEAR, TREES, SHALLOW_TREES),
        games=(GAME_TREES,),
    ),
}


class Member(NamedTuple):
    """A rule's actions on the held-out rows. ``refit`` gives the rule of all rows, and any duality gap."""

    name: str
    actions: Floats
    refit: Callable[[], tuple[Rule, float | None]]


class Trained(NamedTuple):
    """The policy and its held-out cost, each member's cost and weight, and the gap of a lone convex fit."""

    policy: Policy
    cost: float
    members: dict[str, tuple[float, float]]
    gap: float | None = None


@dataclass
class Trainer:
    rows: Rows
    survey: Survey
    first: Folds
    recipe: Recipe

    @cached_property
    def _tested(self) -> Ints:
        return np.concatenate([test for _, test in self.first.folds])

    @cached_property
    def _held_out(self) -> Rows:
        """In time, the early folds learn from few rows and say little of the last model, so they count for less."""
        rows, folds = self.rows[self._tested], self.first.folds
        sizes = np.concatenate([np.full(len(test), float(len(train))) for train, test in folds])
        return Rows.of(rows.cost, rows.outcome, rows.context, rows.weights * sizes**2)

    def train_one(self) -> Trained:
        """Minimise a convex cost with the recipe's one direct model, and add nothing to it."""
        member = self._direct(*self.recipe.direct)
        (rule, gap), blend = member.refit(), Blend(np.ones(1), 0.0, NO_SUPPORT)
        cost = float(mean_costs(self._held_out, member.actions))
        return Trained(Policy(self.survey, None, [rule], blend), cost, {member.name: (cost, 1.0)}, gap)

    def train_blend(self, verbose: int) -> Trained:
        recipe, is_convex = self.recipe, self.survey.is_convex
        forecast, refit_forecast = self._forecast()
        second = replace(self.first, inputs=replace(self.first.inputs[self._tested], forecast=forecast))
        second = replace(second, folds=_second_folds(self.first.folds, self._tested))
        jobs: list[Callable[[], Member]] = [partial(self._residuals, second)]
        if is_convex:
            jobs += [partial(self._direct, learner) for learner in recipe.direct]
        else:
            jobs += [partial(self._game, learner, self.first, self.rows) for learner in recipe.games]
        if second.folds:
            jobs += [partial(self._spread, learner, second) for learner in recipe.spreads]
            jobs += [partial(self._game, learner, second, self._held_out) for learner in recipe.games if not is_convex]
        with count_progress(verbose, len(jobs)) as tick:
            members = [tick(job()) for job in jobs]

        held_out, each = self._held_out, np.array([member.actions for member in members])
        blend = choose_blend(held_out, self.survey, each, self.rows.outcome)
        rules = [member.refit()[0] for member, weight in zip(members, blend.weights, strict=True) if weight]
        policy = Policy(
            survey=self.survey,
            forecast=refit_forecast() if any(rule.needs_forecast for rule in rules) else None,
            rules=rules,
            blend=blend._replace(weights=blend.weights[blend.weights > 0]),
        )
        results = zip(members, mean_costs(held_out, each.T).tolist(), blend.weights.tolist(), strict=True)
        blended = float(mean_costs(held_out, blend.actions(held_out.cost, each)))
        return Trained(policy, blended, {member.name: (cost, weight) for member, cost, weight in results})

    def _forecast(self) -> tuple[Floats, Callable[[], Forecast]]:
        """Return the held-out forecasts of the best blend under squared error, and the function that refits it."""
        first, outcome, weights = self.first, self.rows.outcome, self.rows.weights

        def held_out(fit: CrossFit) -> Floats:
            return first.held_out(lambda number, inputs: fit.predictors[number].outputs(inputs)[:, 0])

        def outcomes(number: int | None, rows: Ints) -> Target:
            return SquaredTarget(outcome[rows], weights[rows])

        def leftovers(number: int | None, rows: Ints) -> Target:
            base = fits[0].refit()[0] if number is None else fits[0].predictors[number]
            return SquaredTarget(outcome[rows] - base.outputs(first.inputs[rows])[:, 0], weights[rows])

        fits = [first.cross_fit(learner, outcomes) for learner in self.recipe.forecasts]
        fits += [first.cross_fit(learner, leftovers) for learner in self.recipe.corrections]
        # Each row of this matrix adds up the models of one candidate.
        candidates = np.eye(len(fits))
        candidates[len(self.recipe.forecasts) :, 0] = 1
        each = candidates @ np.array([held_out(fit) for fit in fits])
        shares = greedy_weights(SquaredTarget(self._held_out.outcome, self._held_out.weights).rows, each)

        def refit() -> Forecast:
            used = shares @ candidates
            return Forecast(used[used > 0], [fit.refit()[0] for fit, weight in zip(fits, used, strict=True) if weight])

        return shares @ each, refit

    def _residuals(self, second: Folds) -> Member:
        cost, held_out = self.rows.cost, self._held_out
        rule = ResidualRule.of(cost, self.survey, _residuals_of(held_out, second), held_out.weights)
        return Member("forecast and residuals", rule.actions(cost, self.survey, second.inputs), lambda: (rule, None))

    def _spread(self, learner: Learner, second: Folds) -> Member:
        """Learn the root of each residual's size, whose distribution is nearly normal."""
        cost, held_out = self.rows.cost, self._held_out
        residuals = _residuals_of(held_out, second)
        roots = np.sqrt(np.abs(residuals))
        roots /= held_out.mean(roots) or 1.0
        fit = second.cross_fit(learner, lambda number, rows: SquaredTarget(roots[rows], held_out.weights[rows]))
        spreads = _in_order(
            second, second.held_out(lambda number, rows: spreads_of(fit.predictors[number].outputs(rows)))
        )
        rule = ResidualRule.of(cost, self.survey, residuals / spreads, held_out.weights)
        rules = [replace(rule, predictor=predictor) for predictor in fit.predictors]
        actions = second.held_out(lambda number, inputs: rules[number].actions(cost, self.survey, inputs))
        name = f"forecast and spread: {learner.name}"
        return Member(name, _in_order(second, actions), lambda: (replace(rule, predictor=fit.refit()[0]), None))

    def _direct(self, learner: Learner) -> Member:
        fit = self.first.cross_fit(learner, lambda number, rows: DirectTarget(self.rows[rows], self.survey))

        def refit() -> tuple[Rule, float | None]:
            predictor, gap = fit.refit()
            return DirectRule(predictor), gap

        actions = self.first.held_out(lambda number, inputs: fit.predictors[number].outputs(inputs)[:, 0])
        return Member(f"direct: {learner.name}", actions, refit)

    def _game(self, learner: Learner, folds: Folds, rows: Rows) -> Member:
        cost, survey, inputs = rows.cost, self.survey, folds.inputs
        of_residuals = inputs.forecast is not None
        values = _residuals_of(rows, folds) if of_residuals else rows.outcome
        grid = Grid.of(values, rows.weights)
        shared = shared_tables(cost, survey, grid, of_residuals)

        def targets(number: int | None, own: Ints) -> Target:
            tables = shared or row_tables(cost, survey, grid, inputs[own], of_residuals)
            return GridTarget(values[own], rows.weights[own], grid, tables, TEMPERATURE, n_outputs=2)

        fit = folds.cross_fit(learner, targets, _GAME_ROWS if shared else _GAME_ROWS // 2)
        rules = [GridRule(predictor, grid, shared) for predictor in fit.predictors]
        actions = folds.held_out(lambda number, own: rules[number].actions(cost, survey, own))
        return Member(
            f"game on {'residuals' if of_residuals else 'outcomes'}: {learner.name}",
            _in_order(folds, actions) if of_residuals else actions,
            lambda: (GridRule(fit.refit()[0], grid, shared), None),
        )


def _residuals_of(rows: Rows, second: Folds) -> Floats:
    """They are stretched a little, or rounding would decide a row's fine when its own residual becomes the margin."""
    return (rows.outcome - second.inputs.forecast) * (1 + 1e-9)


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


def _in_order(second: Folds, values: Floats) -> Floats:
    """Put values that follow the folds of the second round back in the order of its rows."""
    return values[np.argsort(np.concatenate([test for _, test in second.folds]))]
