"""A fitted regressor's scorer, and the policy that turns its scores into actions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from metricfit._checks import Floats
from metricfit.games.outcome._rows import context_of
from metricfit.games.outcome._survey import Survey
from metricfit.metrics._decision_cost import Context, DecisionCost
from metricfit.model._ensemble import Blend, in_pieces
from metricfit.model._pooling import nearest
from metricfit.model.forecasts._inputs import ForecastInputs, InputReader, Priced
from metricfit.model.forecasts._rules import ResidualRule, Rule
from metricfit.storage._records import check_arrays


@dataclass(frozen=True)
class Forecaster:
    """The first score is the expected outcome, or 0 if no rule needs it. Each rule's own scores follow.

    ``of_distribution`` gives those of the policy's distribution, which come last if the cost has outside columns.
    """

    reader: InputReader
    forecast: Blend
    of_rules: list[Blend]
    sees_forecast: list[bool]
    of_distribution: list[Blend]

    def scores(self, rows: Any, n_threads: int) -> Floats:
        """``rows`` are ``Columns`` or a matrix. If they lack any of the cost's outside columns, they are ``Priced``."""
        X, context = rows if isinstance(rows, Priced) else (rows, {})
        return in_pieces(self.of_inputs, self.reader.inputs(self.reader.table.read(X), context), n_threads)

    def of_inputs(self, inputs: ForecastInputs) -> Floats:
        blends = list(zip(self.of_rules, self.sees_forecast, strict=True))
        if self.reader.limits is not None or not blends:
            blends += zip(self.of_distribution, (True, False), strict=False)
        forecast = self.forecast.scores(inputs) if any(sees for _, sees in blends) else np.zeros((len(inputs), 1))
        seen = replace(inputs, forecast=forecast[:, 0])
        return np.hstack([forecast, *(blend.scores(seen if sees else inputs) for blend, sees in blends)])

    def without_rules(self) -> Self:
        """Return the scorer of the forecast and the distribution alone."""
        return replace(self, of_rules=[], sees_forecast=[])


@dataclass(frozen=True)
class ActionPolicy:
    """The action is the open one nearest to a weighted mean of the rules' actions, plus an ``offset``.

    Where outcomes take few values, a fine makes those values the best actions. Then they are the ``support``, and an
    action among them moves to the nearest. No action is below the ``floor``.

    The ``distribution`` of the outcome gives quantiles. It also decides a row whose outside column has left its
    ``usual`` range, since it prices each action, where other rules have only learnt what was cheap in training.

    With a ``log_shift``, everything but the cost is on the scale of ``log(outcome + log_shift)``.

    If the policy is ``of_curves``, its weights are those of the rules' expected costs, from which ``plans`` decides.
    """

    cost: DecisionCost
    survey: Survey
    rules: list[Rule]
    weights: Floats
    offset: float
    support: Floats
    floor: float | None
    log_shift: float | None
    distribution: ResidualRule | None
    usual: dict[str, tuple[float, float]]
    of_curves: bool = False

    def __post_init__(self) -> None:
        numbers = np.array([self.offset, self.survey.low, self.survey.high, self.survey.start, self.survey.scale])
        check_arrays((self.weights, (len(self.rules),)), (self.support, (self.support.size,)))
        check_arrays(sound=bool(self.rules) and bool(np.isfinite(numbers).all()))
        check_arrays(sound=not self.of_curves or all(isinstance(rule, ResidualRule) for rule in self.rules))
        check_arrays(sound=self.log_shift is None or self.log_shift == (self.cost.on_logs() or [None])[0])

    @cached_property
    def scaled_cost(self) -> DecisionCost:
        on_logs = self.log_shift is not None and self.cost.on_logs()
        return on_logs[1] if on_logs else self.cost

    @property
    def single_action(self) -> float:
        """The best action that is the same for every row."""
        return float(self.cost.open_actions.nearest(self._unscaled(np.array([self.survey.start])))[0])

    def actions(self, scores: Floats, context: Context) -> Floats:
        """``scores`` are those of a ``Forecaster``."""
        cost, forecast = self.scaled_cost, scores[:, 0]
        *own, last = self.of_each_rule(scores)
        each = [
            rule.actions(cost, self.survey, its_scores, forecast, context)
            for rule, its_scores in zip(self.rules, own, strict=True)
        ]
        actions = self.weights @ np.array(each) + self.offset
        far = np.any([(context[name] < low) | (context[name] > high) for name, (low, high) in self.usual.items()], 0)
        if self.distribution and far.any():
            rows = last[far], forecast[far], context_of(context, far)
            actions[far] = self.distribution.actions(cost, self.survey, *rows)
        return self.cost.open_actions.nearest(self._unscaled(settled(cost, actions, self.support)))

    def of_each_rule(self, scores: Floats) -> list[Floats]:
        """Return each rule's own scores, and last any of the distribution."""
        return np.hsplit(scores, np.cumsum([1, *(rule.n_scores for rule in self.rules)]))[1:]

    def forecasts(self, scores: Floats) -> Floats:
        """Return each row's expected outcome. ``scores`` are those of ``Forecaster.without_rules``."""
        assert self.distribution
        if self.distribution.has_zeros or self.log_shift is not None:
            return self.quantiles(scores, np.arange(0.005, 1, 0.01)).mean(axis=1)
        return self._unscaled(scores[:, 0])

    def quantiles(self, scores: Floats, levels: Floats) -> Floats:
        """``scores`` are those of ``Forecaster.without_rules``."""
        assert self.distribution
        return self._unscaled(self.distribution.quantiles(scores[:, 1:], scores[:, 0], levels))

    def _unscaled(self, values: Floats) -> Floats:
        values = values if self.log_shift is None else np.exp(np.minimum(values, 700)) - self.log_shift
        return values if self.floor is None else np.maximum(values, self.floor)


def check_fit(scorer: Forecaster, policy: ActionPolicy) -> None:
    """Refuse a scorer that does not take its reader's rows, or does not give what the policy's rules take."""
    widths, row = [1], scorer.reader.blank_row()
    for rule in [*policy.rules, *filter(None, [policy.distribution])]:
        widths += [1] * rule.n_scores if isinstance(rule, ResidualRule) else [rule.n_scores]
    blends = scorer.forecast, *scorer.of_rules, *scorer.of_distribution
    check_arrays(sound=[len(blend.intercept) for blend in blends] == widths)
    check_arrays(sound=scorer.reader.limits is not None or not policy.usual)
    check_arrays(sound=all(np.isfinite(one.of_inputs(row)).all() for one in (scorer, scorer.without_rules())))


def settled(cost: DecisionCost, actions: Floats, support: Floats) -> Floats:
    if len(support):
        actions = np.where((support[0] < actions) & (actions < support[-1]), nearest(support, actions), actions)
    return cost.open_actions.nearest(actions)
