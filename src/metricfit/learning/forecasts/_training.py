"""The members of a regressor, and the order in which they learn.

Forecasts come first. What is learnt from their residuals is learnt on held-out rows, since a model's residuals on its
own rows are too small, and is itself judged by a second round of folds among those rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metricfit._checks import Floats, Ints
from metricfit.games.outcome._rows import Rows, context_of
from metricfit.games.outcome._survey import Survey, survey
from metricfit.learning._folds import Fold
from metricfit.learning._progress import count_progress
from metricfit.learning._stages import Member, Targets, Trained, Trainer
from metricfit.learning.forecasts._blend import NO_SUPPORT, greedy_weights, mean_costs, offset_and_support
from metricfit.learning.forecasts._learners import (
    ADDITIVE,
    GAME_TREES,
    LINEAR,
    LINEAR_GAME,
    ONLY_LINEAR,
    SHALLOW_TREES,
    TREES,
    least_gain,
)
from metricfit.learning.trees._outcomes import DirectTarget, GridTarget, SquaredTarget
from metricfit.model._ensemble import Blend, Part
from metricfit.model._pooling import pooled
from metricfit.model._views import MAX_CELLS
from metricfit.model.forecasts._inputs import ForecastInputs
from metricfit.model.forecasts._policy import ActionPolicy, Forecaster
from metricfit.model.forecasts._rules import TEMPERATURE, DirectRule, GridRule, ResidualRule, Rule, spreads_of

# A game learns from at most this many rows, or half as many if each has a table of its own.
_GAME_ROWS = 8000
# Fewer held-out rows than this teach nothing about residuals but their distribution.
_ROWS_FOR_SECOND_ROUND = 60
_ZERO, _ONE = Blend([], np.zeros(1)), Blend([], np.ones(1))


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
# Trains a member once more, on all rows, and returns its scorer and any duality gap.
Refit = Callable[[], tuple[Blend, float | None]]


class Proposal(NamedTuple):
    """A rule, with its actions on the held-out rows."""

    name: str
    rule: Rule
    actions: Floats
    refit: Refit


class Regression(NamedTuple):
    """A fit and its held-out score, each member's score and weight, and the gap of a lone convex fit."""

    scorer: Forecaster
    policy: ActionPolicy
    score: float
    leaderboard: pd.DataFrame
    gap: float | None = None


def fit_regression(
    rows: Rows, inputs: ForecastInputs, folds: list[Fold], kind: str, seed: int, n_jobs: int | None, verbose: int
) -> Regression:
    recipe = RECIPES[kind]
    if inputs.features.cells.size > MAX_CELLS:
        recipe = Recipe._make(tuple(member for member in part if member is not ADDITIVE) for part in recipe)
    # The rows themselves say whether the cost is sound and convex. The range that a model keeps is no row's own.
    found, blurred = survey(rows), survey(replace(rows, outcome=pooled(rows.outcome)))
    found = replace(found, low=blurred.low, high=blurred.high, start=blurred.start)
    rounds = _Rounds(rows, found, Trainer(inputs, folds, least_gain, seed, n_jobs, workers="shared memory"), recipe)
    return rounds.train_one() if kind == "linear" and found.is_convex else rounds.train_blend(verbose)


@dataclass
class _Rounds:
    rows: Rows
    survey: Survey
    first: Trainer
    recipe: Recipe

    @cached_property
    def _held_out(self) -> Rows:
        """In time, the early folds learn from few rows and say little of the last model, so they count for less."""
        rows = self.rows[_tested(self.first)]
        sizes = np.concatenate([np.full(len(test), float(len(train))) for train, test in self.first.folds])
        return Rows.of(rows.cost, rows.outcome, rows.context, rows.weights * sizes**2)

    def train_one(self) -> Regression:
        """Minimise a convex cost with the recipe's one direct model, and add nothing to it."""
        proposal = self._direct(*self.recipe.direct)
        blend, gap = proposal.refit()
        policy = ActionPolicy(self.rows.cost, self.survey, [proposal.rule], np.ones(1), 0.0, NO_SUPPORT)
        board = self._leaderboard([proposal], policy.weights)
        return Regression(
            Forecaster(self.first.rows.reader, _ZERO, [blend], [False]),
            policy,
            self._score(proposal.actions),
            board,
            gap,
        )

    def _score(self, actions: Floats, support: Floats = NO_SUPPORT) -> float:
        rows = self._held_out
        return float(
            rows.cost.sign * rows.cost.reported(mean_costs(rows, actions, support), rows.outcome, rows.weights)
        )

    def _leaderboard(self, proposals: list[Proposal], weights: Floats) -> pd.DataFrame:
        columns = {"score": [self._score(one.actions) for one in proposals], "weight": weights}
        return pd.DataFrame(columns, pd.Index([one.name for one in proposals], name="member"))

    def train_blend(self, verbose: int) -> Regression:
        recipe, held_out, tested = self.recipe, self._held_out, _tested(self.first)
        forecast, refit_forecast = self._forecast()
        inputs = replace(self.first.rows[tested], forecast=forecast)  # type: ignore[call-arg]
        second = replace(self.first, rows=inputs, folds=_second_folds(self.first.folds, tested))
        games = () if self.survey.is_convex else recipe.games
        jobs: list[Callable[[], Proposal]] = [partial(self._residuals, forecast)]
        jobs += [partial(self._direct, member) for member in recipe.direct if self.survey.is_convex]
        jobs += [partial(self._game, member, self.first, self.rows) for member in games]
        if second.folds:
            jobs += [partial(self._spread, member, second, forecast) for member in recipe.spreads]
            jobs += [partial(self._game, member, second, held_out, forecast) for member in games]
        with count_progress(verbose, len(jobs)) as tick:
            proposals = [tick(job()) for job in jobs]

        each = np.array([one.actions for one in proposals])
        weights = greedy_weights(held_out, each)
        offset, support = offset_and_support(held_out, self.survey, weights @ each, self.rows.outcome)
        kept = [one for one, weight in zip(proposals, weights, strict=True) if weight]
        sees = [one.rule.needs_forecast for one in kept]
        scorer = Forecaster(
            inputs.reader, refit_forecast() if any(sees) else _ZERO, [one.refit()[0] for one in kept], sees
        )
        policy = ActionPolicy(
            self.rows.cost, self.survey, [one.rule for one in kept], weights[weights > 0], offset, support
        )
        score = self._score(weights @ each + offset, support)
        return Regression(scorer, policy, score, self._leaderboard(proposals, weights))

    def _forecast(self) -> tuple[Floats, Callable[[], Blend]]:
        """Return the held-out forecasts of the best blend under squared error, and the function that refits it."""
        first, outcome, weights = self.first, self.rows.outcome, self.rows.weights

        def outcomes(member: Member, fold: int | None, rows: Ints) -> SquaredTarget:
            return SquaredTarget(outcome[rows], weights[rows])

        def leftovers(member: Member, fold: int | None, rows: Ints) -> SquaredTarget:
            base, refit = fits[0]
            model = refit()[0].parts[0].models[0] if fold is None else base.models[fold]
            forecast = model.scores(first.rows[rows].view(base.member.view))[:, 0]
            return SquaredTarget(outcome[rows] - forecast, weights[rows])

        fits = [_train(first, member, outcomes) for member in self.recipe.forecasts]
        fits += [_train(first, member, leftovers) for member in self.recipe.corrections]
        # Each row of this matrix adds up the models of one candidate.
        candidates = np.eye(len(fits))
        candidates[len(self.recipe.forecasts) :, 0] = 1
        each = candidates @ np.array([trained.scores[:, 0] for trained, _ in fits])
        shares = greedy_weights(SquaredTarget(self._held_out.outcome, self._held_out.weights).rows, each)

        def refit_all() -> Blend:
            used = zip(fits, (shares @ candidates).tolist(), strict=True)
            return Blend([refit()[0].parts[0]._replace(coef=coef) for (_, refit), coef in used if coef], np.zeros(1))

        return shares @ each, refit_all

    def _residuals(self, forecast: Floats) -> Proposal:
        rows, ones = self._held_out, np.ones((len(forecast), 1))
        rule = ResidualRule.of(rows.cost, self.survey, _residuals_of(rows, forecast), rows.weights)
        actions = rule.actions(rows.cost, self.survey, ones, forecast, rows.context)
        return Proposal("forecast and residuals", rule, actions, lambda: (_ONE, None))

    def _spread(self, member: Member, second: Trainer, forecast: Floats) -> Proposal:
        """Learn the root of each residual's size, whose distribution is nearly normal."""
        rows = self._held_out
        residuals = _residuals_of(rows, forecast)
        roots = np.sqrt(np.abs(residuals))
        roots /= rows.mean(roots) or 1.0
        trained, refit = _train(second, member, lambda _, fold, own: SquaredTarget(roots[own], rows.weights[own]))
        scores = trained.scores[np.argsort(_tested(second))]
        rule = ResidualRule.of(rows.cost, self.survey, residuals / spreads_of(scores), rows.weights)
        actions = rule.actions(rows.cost, self.survey, scores, forecast, rows.context)
        return Proposal(f"forecast and spread: {member.name}", rule, actions, refit)

    def _direct(self, member: Member) -> Proposal:
        trained, refit = _train(self.first, member, lambda _, fold, own: DirectTarget(self.rows[own], self.survey))
        return Proposal(f"direct: {member.name}", DirectRule(), trained.scores[:, 0], refit)

    def _game(self, member: Member, trainer: Trainer, rows: Rows, forecast: Floats | None = None) -> Proposal:
        """Play over the outcomes in the first round or, in the second, over the residuals of the ``forecast``."""
        cost, of_residuals = rows.cost, forecast is not None
        centres = np.zeros(len(rows)) if forecast is None else forecast
        values = _residuals_of(rows, centres) if of_residuals else rows.outcome
        rule = GridRule.of(cost, self.survey, values, rows.weights, of_residuals)

        def targets(member: Member, fold: int | None, own: Ints) -> GridTarget:
            tables = rule.tables(cost, self.survey, centres[own], context_of(rows.context, own))
            return GridTarget(values[own], rows.weights[own], rule.grid, tables, TEMPERATURE, n_outputs=2)

        trained, refit = _train(replace(trainer, max_rows=_GAME_ROWS // (1 if rule.shared else 2)), member, targets)
        tested = _tested(trainer)
        actions = rule.actions(cost, self.survey, trained.scores, centres[tested], context_of(rows.context, tested))
        name = f"game on {'residuals' if of_residuals else 'outcomes'}: {member.name}"
        return Proposal(name, rule, actions[np.argsort(tested)] if of_residuals else actions, refit)


def _train(trainer: Trainer, member: Member, targets: Targets) -> tuple[Trained, Refit]:
    (trained,) = trainer.train([member], targets)

    @cache
    def refit() -> tuple[Blend, float | None]:
        stage: Any = trainer.refit([trained], targets)[0]
        model = stage.model()
        return Blend([Part(member.view, 1.0, [model])], np.zeros(model.n_outputs)), stage.gap

    return trained, refit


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
