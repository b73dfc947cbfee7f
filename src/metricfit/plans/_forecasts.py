"""From a forecast and its residuals to each row's curve of expected cost."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.games.outcome._grid import Grid
from metricfit.games.outcome._rows import Rows, context_of
from metricfit.games.outcome._survey import Survey, is_never_negative, survey
from metricfit.metrics._decision_cost import Context, DecisionCost
from metricfit.model.forecasts._policy import ActionPolicy
from metricfit.model.forecasts._rules import N_RESIDUALS, PIECE, Pricing, ResidualRule, cheapest
from metricfit.plans._curves import Curves

# The distribution that takes a forecast for certain.
CERTAIN = ResidualRule(Grid(np.zeros(1), np.ones(1), np.zeros(1)))


class Distribution(NamedTuple):
    """One part of a mixture of residuals, and its scores of each row."""

    weight: float
    rule: ResidualRule
    scores: Floats


def everywhere(rule: ResidualRule, n_rows: int) -> list[Distribution]:
    """Return the mixture of one rule, with the same spread in every row."""
    return [Distribution(1.0, rule, np.ones((n_rows, 1)))]


def plan_survey(rows: Rows) -> tuple[Survey, float | None]:
    """Study a row's cost, whose minimum may be the constraints' doing. Return also the floor of its actions."""
    cost, actions = rows.cost, rows.cost.open_actions
    if cost.degree("outcome") <= 1 and cost.degree("action") <= 2 and not actions.listed:
        low = actions.low if math.isfinite(actions.low) else min(actions.high, 1) - 2
        high = actions.high if math.isfinite(actions.high) else max(low, -1) + 2
        return Survey(True, False, low, high, float(actions.nearest(np.zeros(1))[0]), high - low, 1.0), None
    found = replace(survey(rows, may_level_off=True), is_shift_invariant=False)
    return found, 0.0 if cost.degree("outcome") > 1 and is_never_negative(rows, found) else None


def forecast_curves(
    cost: DecisionCost,
    found: Survey,
    forecast: Floats,
    mixture: Sequence[Distribution],
    context: Context,
    own: Floats | None = None,
) -> Curves:
    """Each row's ``own`` action is searched for, unless it is given."""

    def pricing(rows: Ints) -> Pricing:
        outside = context_of(context, rows)
        each = [(weight, rule.pricing(cost, forecast[rows], scores[rows], outside)) for weight, rule, scores in mixture]
        return lambda actions: np.sum([weight * expected(actions) for weight, expected in each], axis=0)

    def search(rows: Ints) -> Floats:
        tops = np.hstack([rule.of_rows(scores[rows], rule.residuals.tops) for _, rule, scores in mixture])
        return cheapest(pricing(rows), cost.open_actions, found, forecast[rows, None] + tops)

    def pieces(rows: Ints) -> list[Ints]:
        size = PIECE * N_RESIDUALS // max(len(one.rule.residuals.levels) for one in mixture)
        return np.split(rows, range(size, len(rows), size))

    def costs(rows: Ints, actions: Floats) -> Floats:
        return np.concatenate([pricing(rows[at])(actions[at]) for at in pieces(np.arange(len(rows)))])

    rows, actions, scales = np.arange(len(forecast)), cost.open_actions, np.full(len(forecast), found.scale)
    curves = Curves(costs, actions, np.zeros(len(rows)), scales, found.is_convex, cost.degree("action"))
    if curves.degree <= 2 and not actions.listed:
        return _with_exact_minima(curves)
    return replace(curves, own=np.concatenate(list(map(search, pieces(rows)))) if own is None else own)


def _with_exact_minima(curves: Curves) -> Curves:
    rows, actions = np.arange(len(curves.own)), curves.actions
    slopes, squares = curves.coefficients(rows)
    with np.errstate(divide="ignore", invalid="ignore"):
        own = actions.nearest(np.nan_to_num(-slopes / (2 * np.abs(squares)), posinf=np.inf, neginf=-np.inf))
    if not (is_concave := squares < 0).any():
        return replace(curves, own=own, is_convex=True)
    if not math.isfinite(actions.high - actions.low):
        raise ValueError("The expected cost falls without end as the action grows or falls; set bounds.")
    ends = np.array([actions.low, actions.high])
    return replace(
        curves, own=np.where(is_concave, ends[curves.table(rows, ends).argmin(axis=1)], own), is_convex=False
    )


def hindsight_curves(rows: Rows, own: Floats | None = None) -> Curves:
    found, floor = plan_survey(rows)
    return forecast_curves(
        rows.cost.at_least(floor), found, rows.outcome, everywhere(CERTAIN, len(rows)), rows.context, own
    )


def policy_curves(policy: ActionPolicy, scores: Floats, of_distribution: Floats, context: Context) -> Curves:
    """The scores are those of a ``Forecaster``, with its rules and without."""
    cost = policy.cost.of_rows().at_least(policy.floor)
    if policy.of_curves:
        parts = zip(policy.weights, policy.rules, policy.of_each_rule(scores), strict=False)
        return forecast_curves(cost, policy.survey, scores[:, 0], list(map(Distribution._make, parts)), context)
    assert policy.distribution
    forecast, mixture = of_distribution[:, 0], [Distribution(1.0, policy.distribution, of_distribution[:, 1:])]
    own = policy.actions(scores, context)
    if (shift := policy.log_shift) is None:
        return forecast_curves(cost, policy.survey, forecast, mixture, context).cheapest_at(own)
    of_logs = forecast_curves(policy.scaled_cost, policy.survey, forecast, mixture, context)
    of_logs = of_logs.cheapest_at(np.log(own + shift))

    def costs(rows: Ints, actions: Floats) -> Floats:
        return of_logs.costs(rows, np.log(np.maximum(actions + shift, 1e-300)))

    return Curves(costs, cost.open_actions, own, own + shift)
