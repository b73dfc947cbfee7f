"""A regressor's action, as in ``model/forecasts``."""

from functools import partial
from typing import Any

import numpy as np

from metricfit.exporting._blocks import Blocks
from metricfit.exporting._decisions import labelled
from metricfit.exporting._features import read_features, scaled
from metricfit.exporting._inputs import Inputs
from metricfit.exporting._scorers import blended, note_landmarks, unknown, viewer
from metricfit.exporting._tensor import NotExportable, for_rows, take, tensor
from metricfit.games.outcome._grid import cost_tables, likeliest_action, play
from metricfit.games.outcome._rows import context_of, first_least
from metricfit.metrics._labels import label_array
from metricfit.model.forecasts._policy import ActionPolicy, Forecaster
from metricfit.model.forecasts._rules import TEMPERATURE, DirectRule, GridRule, ResidualRule, spreads_of


def actions(scorer: Forecaster, policy: ActionPolicy, inputs: Inputs) -> Any:
    cost, reader = policy.cost, scorer.reader
    note_landmarks(inputs, reader.table, reader.views, [scorer.forecast, *scorer.of_rules])
    context = {name: inputs.price(name) for name in cost.columns}
    features = read_features(inputs, reader.table)
    outside = []
    for name, (centre, scale) in zip(reader.outside, reader.scaling, strict=False):
        outside.append(scaled(context[name][:, None], centre, scale))
        inputs.landmarks[inputs.priced[name]].append(centre + scale * np.linspace(-1, 1, 9))
    features = features._replace(cells=np.hstack([features.cells, *outside]))
    plain, seasons = viewer(reader.views, features), reader.table.seasons(features.cells)

    def view(name: str, more: Any = ()) -> Blocks:
        return Blocks(plain(name), *[seasons] * (name != "cells"), *more)

    rows = next(iter(inputs.tensors.values()))
    forecast = for_rows(blended(scorer.forecast, view), rows)
    with_forecast = partial(view, more=[scaled(forecast, *reader.scaling[-1])])
    total = policy.offset
    for rule, weight, blend, sees in zip(
        policy.rules, policy.weights, scorer.of_rules, scorer.sees_forecast, strict=True
    ):
        scores = for_rows(blended(blend, with_forecast if sees else view), rows)
        total = total + weight * _proposed(rule, cost, policy.survey, scores, forecast[:, 0], context)
    return _settled(cost.open_actions, total, policy.support)


def _proposed(rule: Any, cost: Any, survey: Any, scores: Any, forecast: Any, context: Any) -> Any:
    if type(rule) not in (DirectRule, ResidualRule, GridRule):
        raise unknown("rule", rule)
    if isinstance(rule, DirectRule) or getattr(rule, "margins", None) is not None:
        return rule.actions(cost, survey, scores, forecast, context)
    if not (getattr(rule, "shared", None) or isinstance(cost.formula_or_callable, str)):
        raise NotExportable(f"it calls its cost, the function {cost.text!r}, for each row; write the cost as a formula")
    if isinstance(rule, GridRule):
        tables = rule.shared or cost_tables(cost, survey, rule.grid, context, forecast * rule.needs_forecast)
        taken = likeliest_action(play(scores, tables.regrets, TEMPERATURE), tables)
        return taken + forecast if rule.shared and rule.needs_forecast else taken
    if not (listed := cost.open_actions.listed):
        return rule._search(cost, survey, forecast, spreads_of(scores), context)
    outcomes = forecast[:, None, None] + spreads_of(scores)[:, None, None] * rule.residuals.levels
    costs = cost.costs(outcomes, tensor(listed)[:, None], context_of(context, np.s_[:, None, None]))
    return take(listed, first_least(costs @ rule.residuals.masses))


def _settled(open_actions: Any, values: Any, support: Any) -> Any:
    """As ``settled``, and then ``as_written``."""
    if len(support):
        nearest = take(support, np.searchsorted((support[1:] + support[:-1]) / 2, values))
        values = np.where((support[0] < values) & (values < support[-1]), nearest, values)
    values = open_actions.nearest(values)
    if open_actions.listed:
        return labelled(label_array(open_actions.labels), np.searchsorted(open_actions.listed, values))
    return values.astype(np.int64) if open_actions.is_whole else values
