"""What an ``Objective`` does under a ``DecisionCost``."""

from dataclasses import asdict
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from metricfit._checks import Array, Floats, check_weights
from metricfit.games._losses import temperature_of
from metricfit.games.outcome._grid import MIN_TEMPERATURE, N_LEVELS, Grid, Tables, cost_tables, likeliest_action, play
from metricfit.games.outcome._rows import Rows, context_of
from metricfit.games.outcome._survey import Survey, survey
from metricfit.learning.trees._outcomes import DirectTarget, GridTarget
from metricfit.metrics._decision_cost import Context, DecisionCost, as_outcomes
from metricfit.storage._codec import decode
from metricfit.storage._records import Record

_PIECE = 1024
# With outside columns each row has a game of its own, whose table takes about 7 kB.
_MAX_ROW_GAMES = 50_000


class OutcomeObjective:
    """The first round studies the cost on the training rows. ``head`` then turns raw scores into a target's outputs."""

    survey: Survey
    grid: Grid

    def __init__(self, cost: DecisionCost, smoothing: float) -> None:
        self.cost = cost
        self.smoothing = smoothing
        # At either end the predictor's strategy, which gives the action, cannot be found by gradient steps.
        self.temperature = min(max(temperature_of(smoothing), MIN_TEMPERATURE), 1 - MIN_TEMPERATURE)
        self.head: tuple[Floats, Floats] | None = None
        self.origin = np.zeros(1)
        self.contexts: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        self.targets: WeakKeyDictionary[Any, DirectTarget | GridTarget] = WeakKeyDictionary()

    def learnt(self) -> Record:
        """Return what ``actions`` needs of the training, which is nothing before the first round."""
        if self.head is None:
            return {}
        return {"head": self.head, "origin": self.origin, "survey": asdict(self.survey), "grid": asdict(self.grid)}

    def restore(self, learnt: Record) -> None:
        if learnt:
            self.head, self.origin = decode(tuple[Floats, Floats], learnt["head"]), learnt["origin"]
            self.survey, self.grid = decode(Survey, learnt["survey"]), decode(Grid, learnt["grid"])

    def context(self, data: Any, n_rows: int) -> Context:
        """Return a data set's outside columns. A fold of ``lightgbm.cv`` takes its rows of the whole set's."""
        if not self.cost.columns or data in self.contexts:
            return self.cost.read_context(self.contexts.get(data), n_rows)
        if getattr(data, "used_indices", None) is None:
            raise ValueError(
                f"The cost {self.cost.text!r} needs outside columns; call set_context(data, context) for each data set."
            )
        return context_of(self.context(data.reference, data.reference.num_data()), np.array(data.used_indices))

    def derivatives(self, scores: Floats, data: Any, labels: Array, weights: Array) -> tuple[Floats, Floats]:
        is_first_round = not np.ptp(scores, axis=0).any()
        if is_first_round or data not in self.targets:
            outcome = as_outcomes(labels, "label")
            counted = check_weights(weights, len(outcome), "weight") if weights.size else None
            rows = Rows.of(self.cost, outcome, self.context(data, len(outcome)), counted)
            if is_first_round or self.head is None:
                self._study(rows[np.flatnonzero(rows.weights)], scores.shape[1])
                self.origin = is_first_round * scores[0]  # XGBoost starts from a constant of its own
            self.targets[data] = self._target(rows, scores.shape[1])
        target = self.targets[data]
        derivatives = target.derivatives(scores - self.origin)
        self.head = target.head()
        return derivatives

    def _study(self, rows: Rows, n_columns: int) -> None:
        self.targets.clear()  # those of other folds must share the new scale
        self.survey = survey(rows)
        self.grid = Grid.of(rows.outcome, rows.weights, n_columns if n_columns > 2 else N_LEVELS)
        if self.survey.is_convex and n_columns > 1:
            raise ValueError(f"The booster gives {n_columns} scores a row, but this cost needs 1; leave num_class out.")
        if self.survey.is_convex and self.smoothing != 1:
            raise ValueError(
                f"smoothing is {self.smoothing:g}, but it has no effect: a cost that is convex in the action is "
                "minimised directly. Leave it out."
            )

    def _target(self, rows: Rows, n_columns: int) -> DirectTarget | GridTarget:
        if self.survey.is_convex:
            return DirectTarget(rows, self.survey)
        if rows.context and len(rows) > _MAX_ROW_GAMES:
            raise ValueError(
                f"The data set has {len(rows):,} rows, but a cost that has outside columns and is not convex takes at "
                f"most {_MAX_ROW_GAMES:,}; train on a sample, or use MetricRegressor."
            )
        return GridTarget(
            rows.outcome, rows.weights, self.grid, self._tables(rows.context), self.temperature, n_columns
        )

    def _tables(self, context: Context) -> Tables:
        return cost_tables(self.cost, self.survey, self.grid, context, np.zeros(1))

    def actions(self, scores: Floats, context: Context) -> Array:
        if self.head is None:
            raise ValueError("This Objective has not been trained with yet, so it does not know the outcomes' scale.")
        coef, intercept = self.head
        if scores.shape[1] != coef.shape[1]:
            raise ValueError(f"scores has {scores.shape[1]} column(s), but training had {coef.shape[1]}.")
        outputs, open_actions = (scores - self.origin) @ coef.T + intercept, self.cost.open_actions
        if self.survey.is_convex:
            return open_actions.as_written(open_actions.nearest(outputs[:, 0]))
        actions = np.empty(len(outputs))
        for start in range(0, len(outputs), _PIECE):
            rows = slice(start, start + _PIECE)
            tables = self._tables(context_of(context, rows))
            actions[rows] = likeliest_action(play(outputs[rows], tables.regrets, self.temperature), tables)
        return open_actions.as_written(actions)
