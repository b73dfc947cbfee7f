"""The fitted parts of a regressor: a forecast, and three kinds of rule from a row's inputs to its action."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from metricfit._checks import Array, Floats
from metricfit.games.outcome._grid import Grid, Tables, cost_tables, likeliest_action, play
from metricfit.games.outcome._rows import context_of, minimise
from metricfit.games.outcome._survey import Survey
from metricfit.metrics._decision_cost import Context, DecisionCost
from metricfit.model._scorers import Layers, Trees
from metricfit.model.forecasts._inputs import VIEWS, Inputs
from metricfit.storage._records import Record, check_arrays, field

# The game's loss at a smoothing of 4. With less, two directions are too few for the scores that it asks for.
TEMPERATURE = 0.8
# The spreads of a row's residuals that a rule allows, against the usual one.
_SPREADS = np.geomspace(0.04, 25, 49)
# Rows are priced in pieces of this many, whose tables stay in the processor's cache.
_PIECE = 128


@dataclass(frozen=True)
class Predictor:
    """A model of one view of the inputs."""

    __module__ = "metricfit.pickled"

    view: str
    sees_forecast: bool
    model: Trees | Layers

    def outputs(self, inputs: Inputs, n_threads: int = 1) -> Floats:
        return self.model.scores(inputs.view(self.view, self.sees_forecast), n_threads)

    def to_record(self) -> Record:
        return {"view": self.view, "sees_forecast": self.sees_forecast, "model": self.model.to_record()}

    @classmethod
    def from_record(cls, record: Record, row: Inputs, n_outputs: int = 1) -> Self:
        view, sees_forecast = field(record, "view", str), field(record, "sees_forecast", bool)
        check_arrays(sound=view in VIEWS)
        kind = Trees if view == "cells" else Layers
        model = kind.from_record(field(record, "model", dict), row.view(view, sees_forecast).shape[1], n_outputs)
        return cls(view, sees_forecast, model)


@dataclass(frozen=True)
class Forecast:
    """The expected outcome, as a weighted sum of models."""

    __module__ = "metricfit.pickled"

    weights: Floats
    predictors: list[Predictor]

    def values(self, inputs: Inputs, n_threads: int = 1) -> Floats:
        return self.weights @ np.array([one.outputs(inputs, n_threads)[:, 0] for one in self.predictors])

    def to_record(self) -> Record:
        return {"weights": self.weights, "predictors": [one.to_record() for one in self.predictors]}

    @classmethod
    def from_record(cls, record: Record, row: Inputs) -> Self:
        predictors = [Predictor.from_record(one, row) for one in field(record, "predictors", list[dict])]
        check_arrays((record["weights"], (max(1, len(predictors)),)))
        check_arrays(sound=bool(predictors) and not any(one.sees_forecast for one in predictors))
        return cls(record["weights"], predictors)


@dataclass(frozen=True)
class DirectRule:
    """A model whose output is the action."""

    __module__ = "metricfit.pickled"

    kind: ClassVar[str] = "direct"
    predictor: Predictor

    @property
    def needs_forecast(self) -> bool:
        return self.predictor.sees_forecast

    def actions(self, cost: DecisionCost, survey: Survey, inputs: Inputs, n_threads: int = 1) -> Floats:
        return self.predictor.outputs(inputs, n_threads)[:, 0]

    def to_record(self) -> Record:
        return {"predictor": self.predictor.to_record()}

    @classmethod
    def from_record(cls, record: Record, row: Inputs) -> Self:
        return cls(Predictor.from_record(record["predictor"], row))


@dataclass(frozen=True)
class ResidualRule:
    """The cheapest action if the outcome is the forecast plus one of the ``residuals``, times the row's spread.

    The spread is the square of what ``predictor`` gives, or 1 without it. If the cost is shift invariant, the action is
    the forecast plus a margin that depends on the spread alone, and ``margins`` holds one for each of ``_SPREADS``.
    """

    __module__ = "metricfit.pickled"

    kind: ClassVar[str] = "residuals"
    needs_forecast: ClassVar[bool] = True
    predictor: Predictor | None
    residuals: Grid
    margins: Floats | None = None

    @classmethod
    def of(cls, cost: DecisionCost, survey: Survey, residuals: Floats, weights: Floats) -> Self:
        """Return the rule of these residuals, which are already divided by their spreads."""
        rule = cls(None, Grid.of(residuals, weights, 256 if survey.is_shift_invariant else 48))
        if not survey.is_shift_invariant:
            return rule
        centres = np.full(len(_SPREADS), survey.start)
        return replace(rule, margins=rule._search(cost.unrestricted(), survey, centres, _SPREADS, {}) - centres)

    def actions(self, cost: DecisionCost, survey: Survey, inputs: Inputs, n_threads: int = 1) -> Floats:
        spreads = (
            np.ones(len(inputs)) if self.predictor is None else spreads_of(self.predictor.outputs(inputs, n_threads))
        )
        return self.cheapest(cost, survey, inputs.forecast, spreads, inputs.context)

    def cheapest(
        self, cost: DecisionCost, survey: Survey, forecast: Floats, spreads: Floats, context: Context
    ) -> Floats:
        if self.margins is not None:
            return forecast + np.interp(spreads, _SPREADS, self.margins)
        pieces = (slice(start, start + _PIECE) for start in range(0, len(forecast), _PIECE))
        return np.concatenate(
            [self._search(cost, survey, forecast[at], spreads[at], context_of(context, at)) for at in pieces]
        )

    def _search(self, cost: DecisionCost, survey: Survey, centres: Floats, spreads: Floats, context: Context) -> Floats:
        grid, open_actions = self.residuals, cost.open_actions
        outcomes, tops = (centres[:, None] + spreads[:, None] * values for values in (grid.levels, grid.tops))
        context = context_of(context, np.s_[:, None, None])

        def expected(actions: Floats) -> Floats:
            return cost.costs(outcomes[:, None, :], actions[:, :, None], context) @ grid.masses

        if open_actions.listed:
            return minimise(expected, np.tile(open_actions.listed, (len(centres), 1)), 0, open_actions.nearest)
        # Zooming finds a convex minimum from anywhere. Under a jump it would creep down to a bin's mean, from its top.
        candidates = np.hstack(
            [tops[:, ::8] if survey.is_convex else tops, np.tile(survey.candidates(), (len(tops), 1))]
        )
        n_zooms = 5 if survey.is_convex else 0 if survey.is_shift_invariant else 2
        return minimise(expected, candidates, n_zooms, open_actions.nearest)

    def to_record(self) -> Record:
        predictor = self.predictor and self.predictor.to_record()
        return {"predictor": predictor, "residuals": self.residuals.to_record(), "margins": self.margins}

    @classmethod
    def from_record(cls, record: Record, row: Inputs) -> Self:
        predictor, margins = field(record, "predictor", dict | None), field(record, "margins", Array | None)
        if margins is not None:
            check_arrays((margins, _SPREADS.shape))
        return cls(predictor and Predictor.from_record(predictor, row), Grid.from_record(record["residuals"]), margins)


def spreads_of(outputs: Floats) -> Floats:
    return np.clip(outputs[:, 0], *np.sqrt(_SPREADS[[0, -1]])) ** 2


@dataclass(frozen=True)
class GridRule:
    """The game over a grid of outcomes or, if the predictor sees the forecast, over a grid of its residuals.

    ``shared`` holds the tables if every row has the same ones.
    """

    __module__ = "metricfit.pickled"

    kind: ClassVar[str] = "grid"
    predictor: Predictor
    grid: Grid
    shared: Tables | None

    @property
    def needs_forecast(self) -> bool:
        return self.predictor.sees_forecast

    def actions(self, cost: DecisionCost, survey: Survey, inputs: Inputs, n_threads: int = 1) -> Floats:
        scores, actions = self.predictor.outputs(inputs, n_threads), np.empty(len(inputs))
        for start in range(0, len(inputs), 8 * _PIECE):
            at = slice(start, start + 8 * _PIECE)
            tables = self.shared or row_tables(cost, survey, self.grid, inputs[at], self.needs_forecast)
            actions[at] = likeliest_action(play(scores[at], tables.regrets, TEMPERATURE), tables)
        return actions + inputs.forecast if self.shared and self.needs_forecast else actions

    def to_record(self) -> Record:
        shared = self.shared and {"regrets": self.shared.regrets, "actions": self.shared.actions}
        return {"predictor": self.predictor.to_record(), "grid": self.grid.to_record(), "shared": shared}

    @classmethod
    def from_record(cls, record: Record, row: Inputs) -> Self:
        grid, shared = Grid.from_record(record["grid"]), None
        if (tables := field(record, "shared", dict | None)) is not None:
            shared = Tables(tables["regrets"], field(tables, "actions", Array), np.ones(1))
            n_actions = max(1, shared.actions.size)
            check_arrays((shared.regrets, (1, len(grid.levels), n_actions)), (shared.actions, (1, n_actions)))
        return cls(Predictor.from_record(record["predictor"], row, len(grid.levels)), grid, shared)


def shared_tables(cost: DecisionCost, survey: Survey, grid: Grid, of_residuals: bool) -> Tables | None:
    """Return the tables of all rows, if they have the same. Over residuals, their actions are margins."""
    if cost.columns or (of_residuals and not survey.is_shift_invariant):
        return None
    centre = np.array([survey.start if of_residuals else 0.0])
    tables = cost_tables(cost, survey, grid, {}, centre)
    return tables._replace(actions=tables.actions - centre)


def row_tables(cost: DecisionCost, survey: Survey, grid: Grid, inputs: Inputs, of_residuals: bool) -> Tables:
    return cost_tables(cost, survey, grid, inputs.context, inputs.forecast if of_residuals else np.zeros(1))


Rule = DirectRule | ResidualRule | GridRule
