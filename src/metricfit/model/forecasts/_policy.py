"""A fitted regressor's scorer, and the policy that turns its scores into actions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricfit._checks import Floats
from metricfit.games.outcome._survey import Survey
from metricfit.metrics._decision_cost import Context, DecisionCost
from metricfit.model._ensemble import Blend, in_pieces
from metricfit.model._pooling import nearest
from metricfit.model.forecasts._inputs import ForecastInputs, InputReader, Priced
from metricfit.model.forecasts._rules import Rule
from metricfit.storage._records import check_arrays


@dataclass(frozen=True)
class Forecaster:
    """The first score is the expected outcome, or 0 if no rule needs it. Each rule's own scores follow."""

    reader: InputReader
    forecast: Blend
    of_rules: list[Blend]
    sees_forecast: list[bool]

    def scores(self, rows: Any, n_threads: int) -> Floats:
        """``rows`` are ``Columns`` or a matrix. If they lack any of the cost's outside columns, they are ``Priced``."""
        X, context = rows if isinstance(rows, Priced) else (rows, {})
        return in_pieces(self.of_inputs, self.reader.inputs(self.reader.table.read(X), context), n_threads)

    def of_inputs(self, inputs: ForecastInputs) -> Floats:
        forecast = self.forecast.scores(inputs)
        seen = (replace(inputs, forecast=forecast[:, 0]) if sees else inputs for sees in self.sees_forecast)
        return np.hstack([forecast, *(blend.scores(own) for blend, own in zip(self.of_rules, seen, strict=True))])


@dataclass(frozen=True)
class ActionPolicy:
    """The action is the open one nearest to a weighted mean of the rules' actions, plus an ``offset``.

    Where outcomes take few values, a fine makes those values the best actions. Then they are the ``support``, and an
    action among them moves to the nearest.
    """

    cost: DecisionCost
    survey: Survey
    rules: list[Rule]
    weights: Floats
    offset: float
    support: Floats

    def __post_init__(self) -> None:
        numbers = np.array([self.offset, self.survey.low, self.survey.high, self.survey.start, self.survey.scale])
        check_arrays((self.weights, (len(self.rules),)), (self.support, (self.support.size,)))
        check_arrays(sound=bool(self.rules) and bool(np.isfinite(numbers).all()))

    def actions(self, scores: Floats, context: Context) -> Floats:
        """``scores`` are those of a ``Forecaster``."""
        forecast, *own = np.hsplit(scores, np.cumsum([1, *(rule.n_scores for rule in self.rules[:-1])]))
        each = [
            rule.actions(self.cost, self.survey, its_scores, forecast[:, 0], context)
            for rule, its_scores in zip(self.rules, own, strict=True)
        ]
        return settled(self.cost, self.weights @ np.array(each) + self.offset, self.support)


def check_fit(scorer: Forecaster, policy: ActionPolicy) -> None:
    """Refuse a scorer that does not take its reader's rows, or does not give what the policy's rules take."""
    widths = [1, *(rule.n_scores for rule in policy.rules)]
    check_arrays(sound=[len(blend.intercept) for blend in (scorer.forecast, *scorer.of_rules)] == widths)
    check_arrays((scorer.of_inputs(scorer.reader.blank_row()), (1, sum(widths))))


def settled(cost: DecisionCost, actions: Floats, support: Floats) -> Floats:
    if len(support):
        actions = np.where((support[0] < actions) & (actions < support[-1]), nearest(support, actions), actions)
    return cost.open_actions.nearest(actions)
