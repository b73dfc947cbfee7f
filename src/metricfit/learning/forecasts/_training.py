"""A regressor that decides each row alone: held-out rows blend the actions of its members."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from metricfit._caller import in_terms
from metricfit._checks import Floats, Ints
from metricfit.games.outcome._rows import Rows, first_least
from metricfit.games.outcome._survey import Survey, is_never_negative, survey
from metricfit.learning._stages import Trainer
from metricfit.learning.forecasts._blend import NO_SUPPORT, greedy_weights, mean_costs, offset_and_support
from metricfit.learning.forecasts._rounds import Regression, Rounds, recipe_for
from metricfit.model._features import centre_and_scale
from metricfit.model._pooling import pooled
from metricfit.model.forecasts._inputs import ForecastInputs, usual_range
from metricfit.model.forecasts._policy import ActionPolicy, settled
from metricfit.model.forecasts._rules import DirectRule, ResidualRule


def fit_regression(rows: Rows, trainer: Trainer, kind: str, verbose: int) -> Regression:
    """The trainer's rows are ``ForecastInputs``, and its clock has the deadline of the last fits."""
    cost, log_shift, recipe = rows.cost, None, recipe_for(kind, cast(ForecastInputs, trainer.rows))
    found = survey(rows)
    floor = 0.0 if is_never_negative(rows, found) else None
    if (on_logs := cost.on_logs()) and rows.outcome.min() + on_logs[0] > 0:
        log_shift, recipe = on_logs[0], recipe._replace(games=())
        rows = replace(rows, cost=on_logs[1], outcome=np.log(rows.outcome + log_shift))
        found, inputs = survey(rows), cast(ForecastInputs, trainer.rows)
        scaling = np.vstack([inputs.reader.scaling[:-1], centre_and_scale(rows.outcome)])
        trainer = replace(trainer, rows=replace(inputs, reader=replace(inputs.reader, scaling=scaling)))
    found = blurred(found, rows)
    if trainer.rows.views.signs.any():
        found, recipe = _for_monotone(rows, found), recipe._replace(games=())
    is_alone = kind == "linear" and found.is_convex
    fit = _blended(Rounds(rows, found, trainer, recipe), floor if log_shift is None else None, is_alone, verbose)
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


def blurred(found: Survey, rows: Rows) -> Survey:
    """The rows themselves say whether the cost is sound and convex. The range that a model keeps is no row's own."""
    other = survey(replace(rows, outcome=pooled(rows.outcome)), may_level_off=True)
    return replace(found, low=other.low, high=other.high, start=other.start)


def _blended(rounds: Rounds, floor: float | None, is_alone: bool, verbose: int) -> Regression:
    """If it ``is_alone``, the recipe's one direct model decides, and nothing is added to it."""
    cost, found = rounds.rows.cost, rounds.survey
    judged = replace(rounds.held_out, cost=cost.at_least(floor))
    lone = rounds.direct(rounds.recipe.direct[0], is_needed=True) if is_alone else None
    if lone is not None:
        lone.makers[0](None)  # the fit on all rows sets the gap
    gap = None if lone is None else rounds.gap
    forecasts = rounds.forecasts(rounds.rows.outcome, of_sizes=rounds.has_zeros)
    forecast, make_forecast = forecasts.blend(forecasts.shares())
    proposals = rounds.proposals(forecast, is_alone, verbose)
    distribution = proposals[first_least(np.array([one.pinball for one in proposals]))]
    if rounds.is_monotone and not found.is_shift_invariant:  # a search for the cheapest action keeps no order
        proposals = [one for one in proposals if isinstance(one.rule, DirectRule)]
    proposals = [lone] if lone else proposals

    def blend(each: Floats, choosing: Ints) -> tuple[Floats, float, Floats]:
        """Return the weights of the proposals' actions, the offset and the support that some held-out rows choose."""
        rows, each = judged[choosing], each[:, choosing]
        weights = greedy_weights(rows, each)
        if is_alone:
            return weights, 0.0, NO_SUPPORT
        return weights, *offset_and_support(rows, found, weights @ each, rounds.rows.outcome, rounds.has_zeros)

    def choose(choosing: Ints, others: Ints) -> Floats:
        centres = forecasts.shares(choosing) @ forecasts.each
        each = np.array([(one.again(centres, choosing) if one.again else one).actions for one in proposals])
        weights, offset, support = blend(each, choosing)
        return settled(cost, weights @ each[:, others] + offset, support)

    def score(actions: Floats, support: Floats = NO_SUPPORT) -> float:
        return float(cost.sign * cost.reported(mean_costs(judged, actions, support), judged.outcome, judged.weights))

    each = np.array([one.actions for one in proposals])
    weights, offset, support = blend(each, np.arange(len(forecast)))
    kept = [one for one, weight in zip(proposals, weights, strict=True) if weight]
    assert isinstance(distribution.rule, ResidualRule)
    usual = {name: usual_range(values) for name, values in rounds.rows.context.items() if not rounds.is_monotone}
    rules = [one.rule for one in kept], weights[weights > 0], offset, support
    policy = ActionPolicy(cost, found, *rules, floor, None, distribution.rule, usual)
    columns = {"score": [score(one.actions) for one in proposals], "weight": weights}
    leaderboard = pd.DataFrame(columns, pd.Index([one.name for one in proposals], name="member"))
    scorer_of = partial(rounds.scorer_of, make_forecast, kept, distribution)
    return Regression(scorer_of, policy, score(weights @ each + offset, support), leaderboard, gap, choose)
