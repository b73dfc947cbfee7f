"""What a cost is like on given rows.

It is found by trying actions. A formula also says where it can jump or bend, however far away or narrow that is.
"""

import math
from dataclasses import dataclass

import numpy as np

from metricfit._caller import in_terms
from metricfit._checks import Floats
from metricfit.games.outcome._rows import Rows, context_of, minimise, tamed
from metricfit.metrics._actions import Actions
from metricfit.metrics._cost_formula import Program, evaluate_cost, parse_cost, switches

_SAMPLE = 1000
# Differences below this share of the costs that are compared are put down to rounding.
_ROUNDING = 1e-9
# Shifts that no round number is a multiple of, so that a probe never falls on a jump.
_SHIFTS = math.sqrt(2) * np.array([0.3, -0.3, 4.0, -4.0, 100.0, -100.0])


@dataclass(frozen=True)
class Survey:
    """The shape and the scales of a cost.

    With ``is_shift_invariant``, adding a number to the outcome adds it to the best action, before any bounds and
    rounding. Nearly all rows would, in hindsight, take an action from ``low`` to ``high``. ``start`` is the best single
    action, ``scale`` is its mean distance from those of hindsight, and ``unit`` is how much more than them it costs.
    """

    is_convex: bool
    is_shift_invariant: bool
    low: float
    high: float
    start: float
    scale: float
    unit: float

    def candidates(self) -> Floats:
        """Return actions to start any search from: 0, a grid over the range, and some far outside it."""
        far = self.scale * 4.0 ** np.arange(4)
        return np.concatenate([[0.0], np.linspace(self.low, self.high, 9), self.low - far, self.high + far])


def survey(rows: Rows, may_level_off: bool = False) -> Survey:
    """Study a cost on rows of positive weight, and refuse one that leaves nothing to learn.

    Under a plan's constraints, a cost ``may_level_off``: going too far need have no price of its own.
    """
    if rows.cost.planning:
        raise ValueError(f"{rows.cost!r} is for plans, which only MetricRegressor makes; use that, or a plain cost.")
    sample, actions = rows.sample(_SAMPLE), rows.cost.open_actions
    size = float(np.abs(rows.outcome).max()) or 1.0
    spread = float(np.ptp(rows.outcome)) or size
    sweep = _sweep(actions, size)
    best = hindsight(sample, sweep, n_zooms=10)
    best_costs = sample.costs(best)
    rows.cost.check_costs(best_costs, sample.outcome, best)
    _check_dependence(sample, np.concatenate([actions.nearest(sweep), best[::20]]), spread)
    _check_minimum(rows, sample, best_costs, size, may_level_off)

    low, high = _usual_range(best)
    width = high - low or min(spread, actions.high - actions.low)
    ends = max(low - width, actions.low), min(high + width, actions.high)
    probes = np.array(actions.listed or np.linspace(*ends, 258))
    table = sample.costs(probes[None])
    rows.cost.check_costs(table, sample.outcome[:, None], probes)
    formula = rows.cost.formula_or_callable
    turns = switches(parse_cost(formula)) if isinstance(formula, str) else []
    middle, usual = (low + high) / 2, np.abs(table).max(axis=1)
    with np.errstate(all="ignore"):
        # A jump is most often at the best action, and only a close look finds a small one beside a steep curve.
        is_convex = (
            not actions.listed
            and _is_convex(sample, np.full(len(sample), middle), 1.5 * width, 258)
            and _is_convex(sample, best, 1e-4 * width, 8, usual)
            and _stays_convex(_varied(rows), turns, sweep, float(np.median(usual)), middle, width)
        )
        may_shift = not rows.context and (is_convex or actions.is_free)
        may_shift = may_shift and all(_follows_outcome(turn, sample, probes[::8], width) for turn in turns)

    start = _best_single_action(rows.sample(10 * _SAMPLE), best, probes[:: 1 + len(probes) // 101])
    regret = max(float(sample.mean(tamed(sample.costs(start) - best_costs))), 0.0)
    return Survey(
        is_convex=is_convex,
        is_shift_invariant=may_shift and _is_shift_invariant(sample, probes[::8], table[:, ::8], width),
        low=low,
        high=high,
        start=float(start[0]),
        scale=float(sample.mean(np.abs(np.clip(best, low, high) - start))) or width,
        unit=regret or float(np.ptp(table, axis=1).mean()) or 1.0,
    )


def is_never_negative(rows: Rows, found: Survey) -> bool:
    """Whether no outcome is below 0, nor any action in hindsight, and the bounds do not ask for such actions."""
    actions = rows.cost.open_actions
    is_asked_for = (
        actions.listed or -math.inf < actions.low < 0 or (rows.cost.bounds is not None and actions.high == -actions.low)
    )
    return not is_asked_for and rows.outcome.min() >= 0 and found.low >= -1e-6 * found.scale


def _sweep(actions: Actions, size: float) -> Floats:
    """Return actions of every order of magnitude, since they need not be in the outcome's units."""
    if actions.listed:
        return np.array(actions.listed)
    sizes = size * np.geomspace(1e-9, 1e9, 37)
    low, high = np.nan_to_num([actions.low, actions.high], neginf=-size, posinf=size)
    return np.concatenate([[0], sizes, -sizes, np.linspace(low, high, 17)])


def _usual_range(values: Floats) -> tuple[float, float]:
    """Return the range of nearly all the values, without any that lie wildly far from the rest."""
    low, lower, upper, high = np.quantile(values, [0.002, 0.05, 0.95, 0.998], method="nearest").tolist()
    reach = 10 * (upper - lower) or math.inf
    return max(low, lower - reach), min(high, upper + reach)


def _is_convex(rows: Rows, centres: Floats, reach: Floats | float, n_points: int, usual: Floats | float = 0.0) -> bool:
    """Try evenly spaced actions round each row's centre. Rounding is judged by their costs, or by ``usual`` if more."""
    actions = rows.cost.open_actions
    reach = np.minimum(reach, (actions.high - actions.low) / 2)
    centres = np.clip(centres, actions.low + reach, actions.high - reach)
    costs = rows.costs(actions.clipped(np.linspace(centres - reach, centres + reach, n_points, axis=1)))
    # Actions that lie far from 0 for their range are themselves spaced with fewer digits.
    rounding = _ROUNDING * np.maximum(usual, np.abs(costs).max(axis=1))
    rounding += 1e-14 * np.abs(centres) * np.ptp(costs, axis=1) / reach
    return not (np.diff(costs, 2) < -rounding[:, None]).any()


def _varied(rows: Rows) -> Rows:
    """Return a few rows that span the outcomes and every outside column."""
    places = np.linspace(0, len(rows) - 1, 32).astype(np.intp)
    return rows[np.unique([np.argsort(column)[places] for column in (rows.outcome, *rows.context.values())])]


def _stays_convex(rows: Rows, turns: list[Program], sweep: Floats, usual: float, middle: float, width: float) -> bool:
    """Try ever wider ranges of actions, and look closely at each action where the formula takes a turn."""
    middles = np.full(len(rows), middle)
    if not all(_is_convex(rows, middles, width * 4.0**power, 64, usual) for power in range(1, 9)):
        return False
    points = rows.cost.open_actions.clipped(np.column_stack([rows.outcome, np.tile(sweep, (len(rows), 1))]))
    for turn in turns:
        zeros = _zeros(turn, rows, np.sort(points))
        if not all(_is_convex(rows, at, 1e-4 * (width + np.abs(at - middle)), 9, usual) for at in zeros.T):
            return False
        points = np.hstack([points, zeros])  # a narrow window of an outer turn lies round a zero of an inner one
    return True


def _zeros(turn: Program, rows: Rows, points: Floats) -> Floats:
    """Return each row's first and last action at which a formula changes sign, by bisection between its points."""

    def signs(actions: Floats) -> Floats:
        return np.sign(evaluate_cost(turn, rows.outcome[:, None], actions, context_of(rows.context, np.s_[:, None])))

    changes = np.abs(np.diff(signs(points))) > 0
    places = np.column_stack([changes.argmax(axis=1), changes.shape[1] - 1 - changes[:, ::-1].argmax(axis=1)])
    low, high = (np.take_along_axis(points, places + side, axis=1) for side in (0, 1))
    first = signs(low)
    for _ in range(60 if (first * signs(high) < 0).any() else 0):  # most zeros are at the outcome, which is a point
        middle = (low + high) / 2
        low, high = np.where(signs(middle) == first, [middle, high], [low, middle])
    return np.where(changes.any(axis=1, keepdims=True), np.where(first == 0, low, high), rows.outcome[:, None])


def _follows_outcome(turn: Program, rows: Rows, probes: Floats, width: float) -> bool:
    """Whether a turn of the formula depends only on the difference between the action and the outcome."""
    plain, shifted = (evaluate_cost(turn, rows.outcome[:, None] + by, probes[None] + by, {}) for by in (0, width))
    return bool(np.abs(shifted - plain).max() <= 1e-3 * np.ptp(plain))


def _best_single_action(rows: Rows, best: Floats, probes: Floats) -> Floats:
    def mean_costs(actions: Floats) -> Floats:
        return rows.mean(rows.costs(actions))[None]

    candidates = np.concatenate([np.quantile(best, np.linspace(0, 1, 33), method="nearest"), probes])
    return minimise(mean_costs, candidates[None], 5, rows.cost.open_actions.nearest)


def hindsight(rows: Rows, candidates: Floats, n_zooms: int = 4) -> Floats:
    """Return the action that each row would take if it knew its outcome."""
    points = np.column_stack([rows.outcome, np.tile(candidates, (len(rows), 1))])
    actions = rows.cost.open_actions
    return minimise(rows.costs, points, 0 if actions.listed else n_zooms, actions.nearest)


def _check_dependence(rows: Rows, actions: Floats, spread: float) -> None:
    cost, context = rows.cost, context_of(rows.context, np.s_[:, None])
    table = rows.costs(actions[None])
    if (table == table[:, :1]).all():
        raise ValueError(f"The cost {cost.text!r} ignores the action, so there is nothing to decide; correct it.")
    shifted = (cost.costs(rows.outcome[:, None] + shift, actions[None], context) for shift in spread * _SHIFTS)
    if all(np.array_equal(table, other, equal_nan=True) for other in shifted):
        raise ValueError(f"The cost {cost.text!r} ignores the outcome, so there is nothing to forecast; correct it.")


def _check_minimum(rows: Rows, sample: Rows, best_costs: Floats, size: float, may_level_off: bool) -> None:
    """Refuse a cost that falls for ever in some row, or that no row pays for going ever further."""
    cost = rows.cost
    for bound, sign, verb in ((cost.open_actions.high, 1, "grows"), (cost.open_actions.low, -1, "falls")):
        if math.isfinite(bound):
            continue
        far = sign * size * np.array([[1e9, 1e12]])
        near, further = rows.costs(far).T
        with np.errstate(invalid="ignore"):
            falls = (further < near - _ROUNDING * np.abs(near)) | (further == -np.inf)
        never_rises = (sample.costs(far)[:, 1] <= best_costs + _ROUNDING * np.abs(best_costs)).all()
        if falls.any() or (never_rises and not may_level_off):
            trend = "keeps improving" if falls.any() else "never gets worse"
            where = f" (for the outcome {rows.outcome[falls][0]:g}, say)" if falls.any() else ""
            remedy = in_terms(
                python="set bounds, or check its sign and greater_is_better", command="set --bounds, or check its sign"
            )
            raise ValueError(
                f"The {'gain' if cost.greater_is_better else 'cost'} {cost.text!r} has no "
                f"{'maximum (its cost has no minimum)' if cost.greater_is_better else 'minimum'}: it {trend} as the "
                f"action {verb}{where}. Add a price for going too far, {remedy}."
            )


def _is_shift_invariant(rows: Rows, probes: Floats, table: Floats, width: float) -> bool:
    """A term of the outcome alone changes no decision, so only the differences between actions are compared."""
    for shift in width * _SHIFTS:
        shifted = rows.cost.costs(rows.outcome[:, None] + shift, probes[None] + shift, {})
        if not np.isfinite(shifted).all():
            return False
        differs = np.abs(np.diff(shifted - table, axis=1)) > _ROUNDING * np.abs(shifted).max()
        if differs.mean() > 0.01:  # rounding may move the few probes that sit on a jump
            return False
    return True
