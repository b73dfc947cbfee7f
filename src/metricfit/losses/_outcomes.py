"""The loss of a ``DecisionCost``, whose target is a number.

A sample of the outcomes is studied on the host, to learn whether the cost is convex in the action. If it is, the score
is the action and the cost is the loss. If not, the scores place a distribution on a grid of outcomes, which plays the
cost's game. Either way, a step is array operations on the device.
"""

import math
from dataclasses import astuple
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from metricfit._checks import Floats, check_finite
from metricfit.games.outcome import _grid
from metricfit.games.outcome._direct import direct_loss, extended_costs
from metricfit.games.outcome._rows import Rows, minimise
from metricfit.games.outcome._survey import Survey, survey
from metricfit.games.tangent._operations import Played, attached, detached, like
from metricfit.losses._base import OUTCOME_SMOOTHING, ROWS, Call, DeviceLoss, LossOptions, LossState, Pool, to_floats
from metricfit.losses._truth import check_weights

# Near log loss the predictor's strategy no longer tells the best action.
_MAX_TEMPERATURE = 0.9
# A quantile's loss is known to be convex, so it needs no rows to be studied on.
PINBALL = [1.0, 1.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0], [[0.0], [1.0], [0.0]]
# The sample of outcomes holds from half this many rows to this many.
_SAMPLE = 8192
# The levels are set again if the share of the outcomes below one of them has moved by this many of its standard
# deviations: by 0.033 at the median, and by 0.003 above the top.
_DRIFT = 0.06


def fresh_state() -> LossState:
    """``survey`` holds a Survey's fields, the number of levels and their mean unit, from ``n_studied`` rows."""
    state = {"survey": np.zeros(9), "grid": np.zeros((3, _grid.N_LEVELS)), "n_studied": np.zeros(())}
    return state | {name: np.zeros(_grid.N_LEVELS, np.float32) for name in ("intercept", "calibration")}


class OutcomeLoss(DeviceLoss):
    """A cost, what a study ``found`` of it, and the names of its outside columns. Scores are (n_rows, 1 or 2)."""

    unit = "row"

    def __init__(self, metric: Any, options: LossOptions, layout: str, found: Any, grid: Any, names: list[str]) -> None:
        super().__init__(metric, options, layout, found, grid, names)
        self.names = names
        self.survey = Survey(bool(found[0]), bool(found[1]), *found[2:7])
        self.is_convex = self.survey.is_convex
        self.n_levels, self.mean_unit = int(found[7]), found[8]
        self.grid = _grid.Grid(*np.array(grid)[:, : self.n_levels])
        self.state_names = () if self.is_convex else ("intercept",)
        self.temperature = min(max(self.temperature, _grid.MIN_TEMPERATURE), _MAX_TEMPERATURE)

    def default_smoothing(self) -> float:
        return OUTCOME_SMOOTHING

    def context(self, columns: Any) -> dict[str, Any]:
        return dict(zip(self.names, columns, strict=True)) if self.names else {}

    def _solve(self, scores: Any, intercept: Any, columns: Any) -> tuple[Any, Any, Any, Any]:
        """Return the levels' scores, the game's solution and tables, and the matrix that spreads the columns."""
        tables = _grid.cost_tables(self.metric, self.survey, self.grid, self.context(columns), like([0], scores))
        directions = like(self.grid.directions(scores.shape[1]), scores)
        levels = detached(scores) @ directions + like(intercept[: self.n_levels], scores)
        return levels, _grid.play(levels, tables.regrets, self.temperature), tables, directions

    def step(self, state: LossState, call: Call) -> tuple[Any, LossState]:
        xp, reduction = array_namespace(call.scores), self.options.reduction
        outcome = xp.astype(call.target, call.scores.dtype)
        weights = xp.ones_like(outcome) if call.weights is None else call.weights
        counted, sums = weights != 0, [weights.sum()[None]]
        scores, outcome = xp.where(counted[:, None], call.scores, 0.0), xp.where(counted, outcome, self.survey.start)
        if self.is_convex:
            losses = self._costs(scores[:, 0], outcome, self.context(call.costs))
        else:
            levels, solution, tables, directions = self._solve(scores, state["intercept"], call.costs)
            truth = self.grid.truth(outcome)
            losses, gradient = _grid.grid_loss(levels, truth, solution)
            # A row weighs what is at stake in it, fading to 1 as the loss becomes log loss.
            stakes = (1 - self.temperature) * tables.units / self.mean_unit + self.temperature
            losses = stakes * attached(scores, Played(losses, gradient @ directions.T))
            sums += [(weights * stakes) @ solution.adversary, (weights * stakes) @ truth]
        losses = xp.where((weights >= 0) & xp.isfinite(outcome), xp.where(counted, weights * losses, 0.0), math.nan)

        pooled = xp.concat([losses.sum()[None], *sums])
        pooled = pooled if self.is_convex and reduction == "none" else call.pool.sum(pooled)
        loss, total = pooled[0], pooled[1].clip(min=1e-30)
        if call.training and not self.is_convex:
            played, observed = detached(pooled[2:] / total).reshape(2, -1)
            intercept = like(state["intercept"][: self.n_levels], scores)
            # One batch's shares are too noisy to take the logarithm of, so they are first mixed with the adversary's.
            after = _grid.next_intercept(intercept, played, 0.9 * played + 0.1 * observed, self.temperature, rate=0.5)
            after = xp.where(xp.isfinite(loss), after, intercept)
            state = {"intercept": xp.concat([after, state["intercept"][self.n_levels :]])}
        return {"none": losses, "mean": loss / total, "sum": loss}[reduction], state

    def _costs(self, scores: Any, outcome: Any, context: dict[str, Any]) -> Any:
        if isinstance(self.metric.formula_or_callable, str):
            return extended_costs(self.metric, self.survey, scores, outcome, context)
        return attached(scores, direct_loss(self.metric, self.survey, detached(scores), outcome, context))

    def decide(self, state: LossState, scores: Any, costs: Any = None) -> Any:
        if self.is_convex:
            return self.metric.open_actions.nearest(scores[:, 0] + float(state["calibration"][0]))
        return _grid.likeliest_action(*self._solve(scores, state["intercept"] + state["calibration"], costs)[1:3])

    def tally(self, state: LossState, call: Call) -> Floats:
        """Return the cost, the outcome and the weight of each row that counts."""
        rows, scores = self._held_out(call)
        actions = self.decide(state, scores, [rows.context[name] for name in self.names])
        weights = rows.weights if call.weights is None else to_floats(call.weights[call.weights > 0])
        return np.array([rows.costs(actions), rows.outcome, weights])

    def _held_out(self, call: Call) -> tuple[Rows, Floats]:
        table = to_floats(table_of(call))
        return rows_of(self.metric, self.names, table), check_finite(to_floats(call.scores)[table[1] > 0], "scores")

    def calibration(self, state: LossState, call: Call) -> Floats:
        """Return the best offset of an action, or else the shifts at which the adversary plays the levels' shares."""
        rows, scores = self._held_out(call)
        if self.is_convex:
            return _best_offset(rows, scores)
        tables = _grid.cost_tables(self.metric, self.survey, self.grid, rows.context, np.zeros(1))
        levels = scores @ self.grid.directions(scores.shape[1]) + state["intercept"][: self.n_levels]
        shifts, truth = np.zeros(self.n_levels), rows.mean(self.grid.truth(rows.outcome))
        for _ in range(10):
            played = rows.mean(_grid.play(levels + shifts, tables.regrets, self.temperature).adversary)
            shifts = _grid.next_intercept(shifts, played, truth, self.temperature)
        return shifts


def _best_offset(rows: Rows, scores: Floats) -> Floats:
    def mean_costs(offsets: Floats) -> Floats:
        return rows.mean(rows.costs(rows.cost.open_actions.nearest(scores + offsets)))[None]

    steps = (float(np.abs(rows.outcome - scores[:, 0]).max()) or 1.0) * 2.0 ** -np.arange(12)
    return minimise(mean_costs, np.concatenate([[0.0], steps, -steps])[None], 6, lambda offsets: offsets)


def table_of(call: Call) -> Any:
    """Return the outcomes, the weights and each outside column as the rows of one array."""
    xp = array_namespace(call.scores)
    outcome = xp.astype(call.target, call.scores.dtype)
    table = xp.stack([outcome, xp.ones_like(outcome) if call.weights is None else call.weights])
    return table if call.costs is None else xp.concat([table, call.costs])


def rows_of(metric: Any, names: list[str], table: Any) -> Rows:
    table = to_floats(table)
    outcome, weights, *columns = np.ascontiguousarray(table[:, check_weights(table[1]) > 0])
    if not len(outcome):
        raise ValueError("No row has any weight, so there are no outcomes to study.")
    context = metric.read_context(dict(zip(names, columns, strict=True)), len(outcome))
    return Rows.of(metric, check_finite(outcome, "target"), context, weights)


class OutcomeSample:
    """A random share of the rows that training has seen, kept on their device. No checkpoint holds them.

    They are read after 1, 2, 3, 4, 6, 8, 11 and ever more batches, which is the same in every member of a pool.
    """

    def __init__(self) -> None:
        self._parts: list[Any] = []
        self._generator, self._share, self._next_reading = np.random.default_rng(0), 1.0, 1
        self.n_rows = self._n_batches = 0

    def add(self, table: Any) -> bool:
        """Take a batch's ``table_of``, and return whether the sample is due to be read."""
        kept = np.flatnonzero(self._generator.random(table.shape[1]) < self._share)
        self._parts += [table[:, kept]] if len(kept) else []
        self.n_rows += table.shape[1]
        self._n_batches += 1
        while self.n_rows * self._share > _SAMPLE:
            joined = array_namespace(table).concat(self._parts, axis=1)
            self._parts = [joined[:, np.flatnonzero(self._generator.random(joined.shape[1]) < 0.5)]]
            self._share /= 2
        is_due = self._n_batches >= self._next_reading
        self._next_reading = math.ceil(1.3 * self._n_batches) if is_due else self._next_reading
        return is_due

    def read(self, pool: Pool) -> tuple[Floats, float]:
        """Return the samples of all the members, and how many rows they stand for."""
        self._parts = [array_namespace(self._parts[0]).concat(self._parts, axis=1)]
        return pool.gather(to_floats(self._parts[0]))[0], float(pool.sum(np.array([float(self.n_rows)]))[0])


def restudied(metric: Any, options: LossOptions, state: LossState, rows: Rows, n_seen: float) -> LossState | None:
    """Return the state that a sample of ``n_seen`` rows calls for, or None if the given one still suits them."""
    if state["n_studied"] > 0:
        n_levels = int(state["survey"][7])
        _, masses, tops = state["grid"][:, :n_levels]
        below = rows.mean(rows.outcome[:, None] <= tops)
        is_settled = (np.abs(below - masses.cumsum()) <= _DRIFT * (0.05 + np.sqrt(np.abs(below * (1 - below))))).all()
        if is_settled or n_seen <= state["n_studied"]:
            return None
    found, grid, state = survey(rows), _grid.Grid.of(rows.outcome, rows.weights), fresh_state()
    n_levels = len(grid.levels)
    state["grid"][:, :n_levels], state["n_studied"][...] = astuple(grid), n_seen
    state["survey"][:] = *astuple(found), n_levels, 1.0
    if not found.is_convex:
        tables = _grid.cost_tables(metric, found, grid, rows.sample(2000).context, np.zeros(1))
        temperature = OutcomeLoss(metric, options, ROWS, state["survey"], state["grid"], []).temperature
        state["intercept"][:n_levels] = _grid.first_intercept(grid, tables, temperature)
        state["survey"][8] = float(tables.units.mean()) or 1.0
    return state
