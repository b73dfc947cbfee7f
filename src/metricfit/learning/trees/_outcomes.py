"""What trees are fitted to when the outcome is a number.

A booster's scores become a target's outputs through its ``head``: ``scores @ coef.T + intercept``. Gradients and
Hessians include the rows' weights.
"""

from functools import cached_property

import numpy as np

from metricfit._checks import Floats
from metricfit.games.outcome._direct import extended_costs
from metricfit.games.outcome._grid import Grid, Tables, first_intercept, grid_loss, next_intercept, play
from metricfit.games.outcome._rows import Rows
from metricfit.games.outcome._survey import Survey, hindsight
from metricfit.metrics._decision_cost import as_decision_cost

# Slopes are averaged over this share of the mean distance to the best actions, so that kinks have a curvature.
_WIDTH = 0.3
# Scores change little in a round, so the predictor moves only once in this many rounds, by as many iterations.
_WARM_ITERATIONS = 4


class DirectTarget:
    """A cost that is convex in the action. The output is the action, and scores are in units of ``survey.scale``."""

    n_outputs = 1

    def __init__(self, rows: Rows, survey: Survey) -> None:
        self.rows = rows
        self.survey = survey
        self.weights = rows.weights

    def head(self) -> tuple[Floats, Floats]:
        return np.array([[self.survey.scale]]), np.array([self.survey.start])

    @cached_property
    def _best_actions(self) -> Floats:
        return hindsight(self.rows, self.survey.candidates())

    @cached_property
    def _least_costs(self) -> Floats:
        return self.rows.costs(self._best_actions)

    @cached_property
    def _best_scores(self) -> Floats:
        survey = self.survey
        return (np.clip(self._best_actions, survey.low, survey.high) - survey.start) / survey.scale

    @cached_property
    def _sharpness(self) -> Floats:
        """How steeply each row's cost rises round its best action, against the mean. Prices make rows differ."""
        below, at, above = (self.costs(self._best_scores + move) for move in (-1, 0, 1))
        curvature = np.maximum(above + below - 2 * at, 0)
        return np.maximum(curvature / mean, 0.02) if (mean := self.rows.mean(curvature)) > 1e-9 else np.ones(len(at))

    def losses(self, outputs: Floats) -> Floats:
        """Return how much more than in hindsight each row pays, in units of ``survey.unit``."""
        rows = self.rows
        costs = extended_costs(rows.cost, self.survey, outputs[:, 0], rows.outcome, rows.context)
        return (costs - self._least_costs) / self.survey.unit

    def costs(self, scores: Floats) -> Floats:
        return self.losses((self.survey.start + self.survey.scale * scores)[:, None])

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return the slopes over their mean curvature, so that the Hessian averages 1, as that of squared error does.

        A leaf of a few rows has too few kinks to show a curvature of its own.
        """
        rows, scores = self.rows, scores[:, 0]
        distance = max(rows.mean(np.abs(self._best_scores - scores)), 1e-4)
        width = _WIDTH * distance
        below, at, above = (self.costs(scores + move) for move in (-width, 0, width))
        slopes = (above - below) / (2 * width)
        curvature = max(rows.mean(above + below - 2 * at) / width**2, rows.mean(np.abs(slopes)) / distance) or 1.0
        return (self.weights * slopes / curvature)[:, None], (self.weights * self._sharpness)[:, None]


class SquaredTarget(DirectTarget):
    """Squared error, whose survey and derivatives are known."""

    def __init__(self, values: Floats, weights: Floats) -> None:
        rows = Rows.of(as_decision_cost("squared"), values, {}, weights)
        mean = float(rows.mean(values))
        scale = float(np.sqrt(rows.mean((values - mean) ** 2))) or abs(mean) or 1.0
        super().__init__(rows, Survey(True, True, values.min(), values.max(), mean, scale, scale**2))
        self._standard = (values - mean) / scale

    def losses(self, outputs: Floats) -> Floats:
        return (outputs[:, 0] - self.rows.outcome) ** 2

    def costs(self, scores: Floats) -> Floats:
        return (scores - self._standard) ** 2

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        return (self.weights * (scores[:, 0] - self._standard))[:, None], self.weights[:, None]


class LogTarget:
    """The mean of values that are not negative, under a log link. The loss is the gamma deviance."""

    n_outputs = 1

    def __init__(self, values: Floats, weights: Floats) -> None:
        self.weights, self._mean = weights / weights.mean(), float(np.average(values, weights=weights)) or 1.0
        self._logs = np.log(np.maximum(values / self._mean, 1e-3))

    def head(self) -> tuple[Floats, Floats]:
        return np.ones((1, 1)), np.log([self._mean])

    def losses(self, outputs: Floats) -> Floats:
        return self.costs(outputs[:, 0] - np.log(self._mean))

    def costs(self, scores: Floats) -> Floats:
        return np.expm1(self._logs - scores) - (self._logs - scores)

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        """The Hessian is halfway to its expectation of 1, so that no step overshoots."""
        ratios, weights = np.exp(self._logs[:, None] - scores), self.weights[:, None]
        return weights * (1 - ratios), weights * (1 + ratios) / 2


class GridTarget:
    """The game over a grid of ``values``. The outputs are the levels' scores, whose intercept is learned on the way."""

    def __init__(
        self, values: Floats, weights: Floats, grid: Grid, tables: Tables, temperature: float, n_outputs: int
    ) -> None:
        self.tables = tables
        self.temperature = temperature
        self.n_outputs = n_outputs
        self.truth = grid.truth(values)
        self.directions = grid.directions(n_outputs)
        self.intercept = first_intercept(grid, tables, temperature)
        # As under a table of costs for each row, a row matters by the size of its costs.
        weights = weights * ((1 - temperature) * tables.units / (tables.units.mean() or 1.0) + temperature)
        self.weights = weights / weights.mean()
        self._predictor: Floats | None = None
        self._n_rounds = 0

    def head(self) -> tuple[Floats, Floats]:
        return self.directions.T, self.intercept

    def losses(self, outputs: Floats) -> Floats:
        solution = play(outputs, self.tables.regrets, self.temperature, self._predictor, 2 * _WARM_ITERATIONS)
        self._predictor = solution.predictor
        return grid_loss(outputs, self.truth, solution).losses

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        """The Hessian is that of log loss with margins, which bounds the game's own."""
        outputs = scores @ self.directions + self.intercept
        n_iter = 0 if self._n_rounds % _WARM_ITERATIONS else _WARM_ITERATIONS
        self._n_rounds += 1
        _, adversary, self._predictor = play(outputs, self.tables.regrets, self.temperature, self._predictor, n_iter)
        played, observed = (self.weights @ shares / len(scores) for shares in (adversary, self.truth))
        self.intercept = next_intercept(self.intercept, played, observed, self.temperature, rate=0.5)
        means = adversary @ self.directions.T
        variances = np.maximum(adversary @ self.directions.T**2 - means**2, 0)
        hessian = (variances + 0.2 * variances.mean(axis=0) + 1e-6) / self.temperature
        return self.weights[:, None] * (means - self.truth @ self.directions.T), self.weights[:, None] * hessian
