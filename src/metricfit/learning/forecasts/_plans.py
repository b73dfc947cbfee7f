"""A regressor that makes plans: the realised cost of held-out plans blends its members.

If the cost is linear in the outcome, only the mean matters, and forecasts are blended. Otherwise curves are, as a
mixture of distributions round one forecast. Actions never are, so whole ones stay feasible.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from metricfit._checks import Floats, Ints
from metricfit._warnings import warn
from metricfit.games.outcome._rows import Rows, first_least
from metricfit.games.outcome._survey import Survey, survey
from metricfit.learning._folds import Fold
from metricfit.learning._stages import Trainer
from metricfit.learning.forecasts._blend import NO_SUPPORT
from metricfit.learning.forecasts._rounds import (
    Forecasts,
    Maker,
    Proposal,
    Regression,
    Rounds,
    constant_one,
    recipe_for,
)
from metricfit.learning.forecasts._training import blurred
from metricfit.metrics._decision_cost import DecisionCost, as_decision_cost
from metricfit.metrics._plan_table import PlanTable
from metricfit.model.forecasts._inputs import ForecastInputs
from metricfit.model.forecasts._policy import ActionPolicy
from metricfit.model.forecasts._rules import ResidualRule
from metricfit.plans._curves import Curves
from metricfit.plans._forecasts import CERTAIN, Distribution, everywhere, forecast_curves, hindsight_curves, plan_survey
from metricfit.plans._solve import any_actions, check_size, conflict, solve_plans

# The blend is chosen on a sample of held-out plans that has about this many rows, and at least a few plans.
_CHOOSING_ROWS, _FEWEST_PLANS = 12_000, 5
# After the first step, only the best few members are tried.
_BLEND_STEPS, _FINALISTS = 4, 4


def needs_curves(cost: DecisionCost, rows: Rows) -> bool:
    """Whether the plans are known, or else each row's own cost cannot choose the members."""
    if cost.planning.together or not cost.planning.needs_solving:
        return bool(cost.planning.together)
    try:
        survey(rows)
    except ValueError:
        return True
    return cost.degree("outcome") <= 1


def with_whole_plans(folds: list[Fold], plans: Ints) -> list[Fold]:
    """Move each plan to the side of its first row."""
    firsts = np.unique(plans, return_index=True)[1][plans]
    moved = [(np.flatnonzero(np.isin(firsts, train)), np.flatnonzero(np.isin(firsts, test))) for train, test in folds]
    if not (moved := [(train, test) for train, test in moved if len(train) and len(test)]):
        raise ValueError("No fold has a plan to train on and a plan to validate on; a fit needs two plans or more.")
    return moved


def check_plans(rows: Rows, table: PlanTable) -> None:
    """Before training, refuse plans that are too large or cannot be written down, and find the infeasible."""
    if table.n_plans < 2:
        raise ValueError(f"{table.place(0)}all rows are of this one plan; a fit needs several, to validate on some.")
    curves = hindsight_curves(rows, own=np.zeros(len(rows)))
    check_size(curves, table)
    actions = any_actions(curves, table)
    if np.isnan(actions).all():
        raise ValueError(f"No plan is feasible. {conflict(curves, table, actions)}")
    if np.isnan(actions).any():
        warn(f"{conflict(curves, table, actions)} Such plans teach the forecast, but are not judged.")


class _Members(NamedTuple):
    """What a blend may be made of. The first is the best by the forecast's own loss.

    ``curves_of`` gives the held-out rows' curves under some weights: rough or not, and with residuals from all of those
    rows or from some. ``parts_of`` gives the blend's forecast, its distributions and their weights.
    """

    names: list[str]
    curves_of: Callable[[Floats, bool, Ints | None], Curves]
    parts_of: Callable[[Floats], tuple[Maker, list[Proposal], Floats]]


def fit_plans(
    cost: DecisionCost, rows: Rows, table: PlanTable | None, trainer: Trainer, kind: str, verbose: int
) -> Regression:
    """``rows`` are under each row's own cost. Without a ``table`` of plans, the forecast's own losses choose."""
    found, floor = plan_survey(rows)
    recipe = recipe_for(kind, cast(ForecastInputs, trainer.rows))._replace(direct=(), games=())
    if is_linear := cost.degree("outcome") <= 1:
        squared = replace(rows, cost=as_decision_cost("squared"))
        rounds = Rounds(squared, survey(squared), trainer, recipe, may_have_zeros=False)
    else:
        rounds = Rounds(rows, found := blurred(found, rows), trainer, recipe)
    held_out, signs = replace(rounds.held_out, cost=rows.cost.at_least(floor)), np.sign(rows.outcome)
    has_one_sign = bool(np.ptp(signs) < 2 and abs(signs.mean()) > 0.5)
    forecasts = rounds.forecasts(rows.outcome, rounds.has_zeros, with_logs=is_linear and has_one_sign)
    shares = forecasts.shares()
    proposals = rounds.proposals(shares @ forecasts.each, False, verbose)
    likeliest = proposals.pop(first_least(np.array([one.pinball for one in proposals])))
    members = (
        _means(forecasts, shares, held_out, found)
        if is_linear
        else _mixtures(forecasts, shares, [likeliest, *proposals], held_out, found)
    )

    judge = _Judge(held_out, None if table is None else _of_held_out(table, rounds.tested), members)
    weights = judge.best_weights(np.arange(len(held_out)), lambda: rounds.is_out_of_time)
    make_forecast, kept, kept_weights = members.parts_of(weights)
    assert isinstance(likeliest.rule, ResidualRule)
    rules = [one.rule for one in kept], kept_weights, 0.0, NO_SUPPORT
    policy = ActionPolicy(cost, found, *rules, floor, None, likeliest.rule, {}, of_curves=True)
    scores = [judge.score(one, is_rough=True) for one in np.eye(len(weights))]
    leaderboard = pd.DataFrame({"score": scores, "weight": weights}, pd.Index(members.names, name="member"))
    scorer_of = partial(rounds.scorer_of, make_forecast, kept, likeliest)
    return Regression(scorer_of, policy, judge.score(weights, is_rough=False), leaderboard, None, judge.choose)


def _means(forecasts: Forecasts, best_shares: Floats, rows: Rows, found: Survey) -> _Members:
    shares = np.vstack([best_shares, np.eye(len(forecasts.each))])
    certain = Proposal("", CERTAIN, np.empty(0), [constant_one])

    def curves_of(weights: Floats, is_rough: bool, choosing: Ints | None) -> Curves:
        forecast = weights @ shares @ forecasts.each
        return forecast_curves(rows.cost, found, forecast, everywhere(CERTAIN, len(rows)), rows.context)

    names = ["blend of least squared error", *forecasts.names]
    return _Members(names, curves_of, lambda weights: (forecasts.maker_of(weights @ shares), [certain], np.ones(1)))


def _mixtures(
    forecasts: Forecasts, best_shares: Floats, proposals: list[Proposal], rows: Rows, found: Survey
) -> _Members:
    def parts_of(weights: Floats) -> tuple[Maker, list[Proposal], Floats]:
        return forecasts.maker_of(best_shares), list(compress(proposals, weights)), weights[weights > 0]

    def curves_of(weights: Floats, is_rough: bool, choosing: Ints | None) -> Curves:
        shares = best_shares if choosing is None else forecasts.shares(choosing)
        forecast, used = shares @ forecasts.each, list(compress(proposals, weights))
        if choosing is not None:
            used = [one.again(forecast, choosing) for one in used if one.again]
        pairs = zip(weights[weights > 0], used, strict=True)
        mixture = [Distribution(weight, *one.priced) for weight, one in pairs if one.priced]
        own = rows.cost.open_actions.nearest(weights @ np.array([one.actions for one in proposals]))
        return forecast_curves(rows.cost, found, forecast, mixture, rows.context, own if is_rough else None)

    return _Members([one.name for one in proposals], curves_of, parts_of)


def _of_held_out(table: PlanTable, tested: Ints) -> PlanTable:
    """Return the plans that the folds test, each once, with ``rows`` that are places among the tested rows."""
    rows, firsts = np.unique(tested, return_index=True)
    held_out = table.holding(rows)
    return replace(held_out, frame=table.frame.iloc[tested], rows=firsts[np.searchsorted(rows, held_out.rows)])


class _Judge:
    """It solves a sample of the held-out plans under each blend once, and keeps what every row paid."""

    def __init__(self, rows: Rows, table: PlanTable | None, members: _Members) -> None:
        self._rows, self._table, self._curves_of, self._n_members = rows, table, members.curves_of, len(members.names)
        self._paid: dict[tuple[bytes, bool], Floats] = {}
        if table is not None:
            size = min(table.n_plans, max(_FEWEST_PLANS, _CHOOSING_ROWS * table.n_plans // len(table)))
            self._sample = table.of_plans(np.linspace(0, table.n_plans - 1, size).astype(np.intp))

    def paid(self, weights: Floats, is_rough: bool = True) -> Floats:
        """Return each held-out row's cost, or NaN where it has no feasible action or is not in the sample."""
        if (key := (weights.tobytes(), is_rough)) not in self._paid:
            rows, curves = self._rows, self._curves_of(weights, is_rough, None)
            actions, joint = np.where(np.isfinite(curves.own), curves.own, np.nan), np.zeros(len(rows))
            if self._table is not None:
                sample, actions = self._sample, np.full(len(rows), np.nan)
                actions[sample.rows] = solve_plans(curves, sample, rows.cost.sign, is_rough=is_rough).actions
                joint[sample.rows] = sample.joint_costs(np.nan_to_num(actions[sample.rows]), curves.actions)
            known = curves.actions.clipped(np.nan_to_num(actions))
            self._paid[key] = rows.costs(known) - rows.cost.sign * joint + 0 * actions
        return self._paid[key]

    def score(self, weights: Floats, is_rough: bool) -> float:
        paid, rows = self.paid(weights, is_rough), self._rows
        if not (known := ~np.isnan(paid)).any():
            return math.nan
        mean = np.average(paid[known], weights=rows.weights[known])
        return float(rows.cost.sign * rows.cost.reported(mean, rows.outcome[known], rows.weights[known]))

    def best_weights(self, choosing: Ints, must_stop: Callable[[], bool] = bool) -> Floats:
        """Add one member at a time to an average, as ``greedy_weights`` does, while that lowers the cost."""
        each, counts = np.eye(self._n_members), np.zeros(self._n_members)
        best, least = each[0], math.inf
        for size in range(1, 1 + _BLEND_STEPS * (self._table is not None)):
            if must_stop():
                break
            blends = (counts + each) / size
            costs = np.array([np.nansum((self._rows.weights * self.paid(blend))[choosing]) for blend in blends])
            if costs[place := first_least(costs)] >= least:
                break
            best, least, counts = blends[place], float(costs[place]), counts + each[place]
            each = each[np.sort(np.argsort(costs, kind="stable")[:_FINALISTS])]
        return best

    def choose(self, choosing: Ints, judged: Ints) -> Floats:
        """Return the actions of some held-out plans, under the blend that others choose."""
        curves, table = self._curves_of(self.best_weights(choosing), False, choosing), self._table
        if table is None:
            return curves.own[judged]
        table, actions = table.holding(judged), np.empty(len(self._rows))
        actions[table.rows] = solve_plans(curves, table, self._rows.cost.sign).actions
        return actions[judged]
