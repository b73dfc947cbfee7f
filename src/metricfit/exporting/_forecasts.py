"""A regressor's action, as in ``model/forecasts``."""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from metricfit.exporting._blocks import ColumnBlocks
from metricfit.exporting._decisions import labelled
from metricfit.exporting._features import read_features, scaled
from metricfit.exporting._inputs import GraphInputs
from metricfit.exporting._scorers import blended, note_landmarks, unknown, viewer
from metricfit.exporting._tensor import NotExportable, Traced, for_rows, take
from metricfit.games.outcome._grid import cost_tables, likeliest_action, play
from metricfit.metrics._decision_cost import Context
from metricfit.metrics._labels import label_array
from metricfit.model.forecasts._policy import ActionPolicy, Forecaster
from metricfit.model.forecasts._rules import TEMPERATURE, DirectRule, GridRule, ResidualRule


def actions(scorer: Forecaster, policy: ActionPolicy, inputs: GraphInputs) -> Traced:
    """As ``ActionPolicy.actions``, and then ``as_written``."""
    context = {name: inputs.price(name) for name in policy.cost.columns}
    scores = np.hstack(list(_scores(scorer, inputs, context)))
    total: Traced = policy.offset
    start = 1
    for rule, weight in zip(policy.rules, policy.weights, strict=True):
        total = total + weight * _proposed(
            rule, policy, scores[:, start : start + rule.n_scores], scores[:, 0], context
        )
        start += rule.n_scores
    if policy.distribution and policy.usual:
        priced = _proposed(policy.distribution, policy, scores[:, start:], scores[:, 0], context)
        for name, (low, high) in policy.usual.items():
            total = np.where((context[name] < low) | (context[name] > high), priced, total)
    return _settled(policy, total)


def _scores(scorer: Forecaster, inputs: GraphInputs, context: Context) -> Iterator[Traced]:
    reader, outside = scorer.reader, []
    note_landmarks(inputs, reader.table, reader.views, [scorer.forecast, *scorer.of_rules])
    features = read_features(inputs, reader.table)
    for name, (centre, scale) in zip(reader.outside, reader.scaling, strict=False):
        outside.append(scaled(context[name][:, None], centre, scale))
        inputs.landmarks[inputs.priced[name]].append(centre + scale * np.linspace(-2, 2, 9))
    cells, signs = np.hstack([features.cells, *outside]), reader.views.signs
    blends = list(zip(scorer.of_rules, scorer.sees_forecast, strict=True))
    if reader.limits is not None:
        cells = np.clip(cells, *reader.limits.astype(np.float32))
        blends += zip(scorer.of_distribution, (True, False), strict=False)
    plain = viewer(reader.views, features._replace(cells=cells))
    for_linear = [reader.table.seasons(cells), np.nan_to_num(cells[:, signs != 0]) * signs[signs != 0]]

    def view(name: str, last: Any = ()) -> ColumnBlocks:
        return ColumnBlocks(plain(name), *for_linear * (name != "cells"), *last)

    # Other trees split on the forecast, so its rounding must be slight.
    forecast = blended(scorer.forecast, view, np.float64) if any(sees for _, sees in blends) else np.zeros((1, 1))
    yield (forecast := for_rows(forecast, inputs.rows))
    with_forecast = partial(view, last=[scaled(forecast, *reader.scaling[-1])])
    yield from (blended(blend, with_forecast if sees else view) for blend, sees in blends)


def _proposed(rule: Any, policy: ActionPolicy, scores: Traced, forecast: Traced, context: Context) -> Traced:
    cost: Any = policy.scaled_cost
    if type(rule) not in (DirectRule, ResidualRule, GridRule):
        raise unknown("rule", rule)
    if isinstance(rule, DirectRule) or getattr(rule, "margins", None) is not None:
        return rule.actions(cost, policy.survey, scores, forecast, context)
    if not (getattr(rule, "shared", None) or isinstance(cost.formula_or_callable, str)):
        raise NotExportable(f"it calls its cost, the function {cost.text!r}, for each row; write the cost as a formula")
    if isinstance(rule, GridRule):
        tables = rule.shared or cost_tables(cost, policy.survey, rule.grid, context, forecast * rule.needs_forecast)
        taken = likeliest_action(play(scores, tables.regrets, TEMPERATURE), tables)
        return taken + forecast if rule.shared and rule.needs_forecast else taken
    if listed := cost.open_actions.listed:  # they are their own nearest, but the search needs them for each row
        open_actions = SimpleNamespace(listed=listed, nearest=partial(for_rows, other=scores))
        cost = SimpleNamespace(costs=cost.costs, open_actions=open_actions)
    return rule._search(cost, policy.survey, forecast, scores, context)


def _settled(policy: ActionPolicy, values: Traced) -> Traced:
    support, open_actions = policy.support, policy.cost.open_actions
    if len(support):
        nearest = take(support, np.searchsorted((support[1:] + support[:-1]) / 2, values))
        values = np.where((support[0] < values) & (values < support[-1]), nearest, values)
    values = open_actions.nearest(policy._unscaled(policy.scaled_cost.open_actions.nearest(values)))
    if open_actions.listed:
        return labelled(label_array(open_actions.labels), np.searchsorted(open_actions.listed, values))
    return values.astype(np.int64) if open_actions.is_whole else values
