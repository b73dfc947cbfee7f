"""From each row's curve to the cheapest actions that every plan allows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit._warnings import warn
from metricfit.metrics._plan_formula import PlanConstraint, only_sum
from metricfit.metrics._plan_table import PlanTable
from metricfit.plans import _highs
from metricfit.plans._curves import EXACT_STEPS, Curves, add_levels, add_polynomial, add_segments
from metricfit.plans._formulas import Translation
from metricfit.plans._highs import PlanSolver
from metricfit.plans._own_solver import own_solver_actions
from metricfit.plans._program import Linear, PlanPrograms

MOST_ROWS = 100_000
TOLERANCE = 1e-6
# Plans are built together until they have this many rows.
_BATCH = 5000
# Finer segments are laid round a solution until they save less than this share of what the constraints cost.
_LEAST_GAIN, _MOST_PASSES = 0.005, 8


class SolvedPlans(NamedTuple):
    """Actions, which are NaN in a plan that has none, and the price of each constraint (across) in each plan (down).

    A plan's ``gap`` is how much it may lose by having run out of time.
    """

    actions: Floats
    prices: Floats
    gaps: Floats

    @classmethod
    def of(cls, actions: Floats, table: PlanTable) -> "SolvedPlans":
        return cls(actions, np.zeros((table.n_plans, len(table.planning.rules))), np.zeros(table.n_plans))

    def update(self, table: PlanTable, plans: Ints, new: "SolvedPlans") -> None:
        self.actions[table.places_of(plans)], self.prices[plans], self.gaps[plans] = new


def solve_plans(
    curves: Curves, table: PlanTable, sign: float = -1, with_prices: bool = False, is_rough: bool = False
) -> SolvedPlans:
    """Return actions in the order of the table. ``sign`` is 1 if the formula is a gain.

    Rough actions need not be whole or listed, and lie on coarse segments. They serve to compare models.
    """
    check_size(curves, table)
    solved = SolvedPlans.of(_within_columns(curves, table), table)
    if table.planning.solver is not None:
        return solved._replace(actions=_checked(own_solver_actions(curves, table), curves, table, "your solver"))
    solving = _Solving(curves, sign, with_prices, is_rough)
    for plans in _batches(table):
        batch, own = table.of_plans(plans), solved.actions[table.places_of(plans)]
        is_finite = np.isfinite(own)
        is_hard = _is_broken(np.where(is_finite, own, 0), curves, batch, 1e-9).any(axis=1)
        is_hard |= (np.bincount(batch.plans, ~is_finite) > 0) | bool(table.planning.joint)
        if not is_hard.all():  # a wrong formula is refused whether it binds or not
            solving.build(batch, np.zeros(len(batch)), curves=_flat(curves))
        if len(hard := plans[is_hard]):
            solved.update(table, hard, solving.solve(table.of_plans(hard)))
        is_held = ~is_hard & (np.bincount(batch.plans, own != curves.own[batch.rows]) > 0)
        if with_prices and len(held := plans[is_held]):
            solved.prices[held] = solving.solve(table.of_plans(held)).prices
    if solved.gaps.any():
        plan = int(solved.gaps.argmax())
        warn(
            f"{table.place(plan)}the search stopped at its limit, with feasible actions that may cost "
            f"{solved.gaps[plan]:.3g} more than the best{_others(int((solved.gaps > 0).sum()), 'stopped')}."
        )
    return solved


def check_size(curves: Curves, table: PlanTable) -> None:
    planning, sizes = table.planning, np.diff(table.starts)
    sums = [only_sum(one.program) for rule in planning.rules for one in rule.comparisons]
    is_one_budget = len(sums) == 1 and sums[0] is not None and sums[0].by is None and not planning.joint
    is_sorted = is_one_budget and curves.levels is not None and len(curves.levels) == 2
    if sizes.max() > MOST_ROWS and not is_sorted and planning.solver is None:
        raise ValueError(
            f"{table.place(int(sizes.argmax()))}there are {sizes.max():,} rows, past the limit of {MOST_ROWS:,}. Part "
            "them into smaller plans. Only one budget over yes-or-no actions takes any number."
        )


def slacks(actions: Floats, curves: Curves, table: PlanTable, rounding: float = 0.0) -> Floats:
    """Return how far each plan (down) is from breaking each constraint (across), forgiving a share for rounding."""
    least = np.full((table.n_plans, len(table.planning.rules)), np.inf)
    for place, rule in enumerate(table.planning.rules):
        for *sides, is_equality in rule.comparisons:
            left, right = (table.values(side, actions, curves.actions) for side in sides)
            room = (0.0 - np.abs(right - left) if is_equality else right - left) + rounding * np.abs(right)
            least[:, place] = np.fmin(least[:, place], np.fmin.reduceat(room, table.starts[:-1]))
    return least


def _is_broken(actions: Floats, curves: Curves, table: PlanTable, tolerance: float = TOLERANCE) -> Array:
    is_solved = ~np.isnan(actions[table.starts[:-1], None])
    return is_solved & (slacks(np.nan_to_num(actions), curves, table, 1e-14) < -tolerance)


def _checked(actions: Floats, curves: Curves, table: PlanTable, solver: str) -> Floats:
    for plan, rule in np.argwhere(_is_broken(actions, curves, table))[:1]:
        remedy = "; use units that bring its numbers nearer to 1" if solver == "HiGHS" else ""
        text = table.planning.rules[rule].text
        raise ValueError(f"{table.place(plan)}the actions that {solver} gave break `{text}`{remedy}.")
    return actions


def _within_columns(curves: Curves, table: PlanTable) -> Floats:
    """Return each row's own action or, on a convex curve, the nearest to it within the bounds that are columns."""
    own = curves.own[table.rows]
    if curves.actions.listed or not curves.is_convex:
        return own
    for name, limit, rounded in zip(table.planning.bounds, (np.maximum, np.minimum), (np.ceil, np.floor), strict=True):
        if name is not None:
            own = limit(own, rounded(table.numbers[name]) if curves.actions.is_whole else table.numbers[name])
    return curves.actions.clipped(own)


def _batches(table: PlanTable) -> Iterator[Ints]:
    yield from np.split(np.arange(table.n_plans), 1 + np.flatnonzero(np.diff(table.starts[:-1] // _BATCH)))


def _flat(curves: Curves) -> Curves:
    """Return curves on which every open action costs the same."""
    return replace(curves, costs=_no_costs, is_convex=True, degree=1)


def _no_costs(rows: Ints, actions: Floats) -> Floats:
    return np.zeros(actions.shape)


def _others(n_plans: int, verb: str) -> str:
    return f"; {n_plans - 1} other plan(s) {verb} too" if n_plans > 1 else ""


@dataclass
class _Solving:
    curves: Curves
    sign: float = -1
    with_prices: bool = False
    is_rough: bool = False
    solver: PlanSolver = field(default_factory=PlanSolver)

    def solve(self, table: PlanTable) -> SolvedPlans:
        """Prices come from the program without whole variables, which also shows where segments should be fine."""
        curves, centres = self.curves, self.curves.own[table.rows]
        has_segments = curves.has_segments(table)
        is_discrete = curves.levels is not None or curves.actions.is_whole or (has_segments and not curves.is_convex)
        if self.is_rough:
            return self._once(table, centres, is_relaxed=True)
        relaxed = None
        if is_discrete and (has_segments or self.with_prices):
            relaxed = self._refined(table, centres, is_relaxed=True)
            centres = np.where(np.isnan(relaxed.actions), centres, relaxed.actions)
        solved = self._refined(table, centres, is_relaxed=False)
        _checked(solved.actions, curves, table, "HiGHS")
        return solved if relaxed is None else solved._replace(prices=relaxed.prices)

    def _refined(self, table: PlanTable, centres: Floats, is_relaxed: bool) -> SolvedPlans:
        """Solve again on finer segments round each plan's best actions so far, while that pays."""
        best, is_whole = self._once(table, centres, is_relaxed), self.curves.actions.is_whole
        if not self.curves.has_segments(table):
            return best
        values, alone = self._values(table, best.actions), self._values(table, self.curves.own[table.rows], False)
        is_open, centres = ~np.isnan(values) & (best.gaps == 0), centres.copy()
        for n_passes in range(1, _MOST_PASSES):
            if is_whole:
                is_open &= np.bincount(table.plans, np.abs(best.actions - centres) >= EXACT_STEPS - 1) > 0
            if not len(plans := np.flatnonzero(is_open)):
                break
            some, places = table.of_plans(plans), table.places_of(plans)
            centres[places] = best.actions[places]
            new = self._once(some, centres[places], is_relaxed, zoom=3.0**n_passes)
            gains = values[plans] - self._values(some, new.actions)
            kept = np.flatnonzero(gains >= 0)
            best.prices[plans] = new.prices
            better = SolvedPlans(new.actions[some.places_of(kept)], new.prices[kept], new.gaps[kept])
            best.update(table, plans[kept], better)
            values[plans[kept]] -= gains[kept]
            is_open[plans] = (gains > (not is_whole) * _LEAST_GAIN * np.abs(values - alone)[plans]) & (new.gaps == 0)
        return best

    def _values(self, table: PlanTable, actions: Floats, is_joint: bool = True) -> Floats:
        """Return each plan's expected cost."""
        known = self.curves.actions.clipped(np.nan_to_num(actions))
        costs = self.curves.at(table.rows, known) + 0 * actions
        costs -= is_joint * self.sign * table.joint_costs(known, self.curves.actions)
        return np.add.reduceat(costs, table.starts[:-1])

    def build(
        self,
        table: PlanTable,
        centres: Floats,
        is_relaxed: bool = False,
        zoom: float = 1.0,
        is_exclusive: bool = False,
        curves: Curves | None = None,
    ) -> Translation:
        curves, programs = curves or self.curves, PlanPrograms(table.n_plans)
        if (levels := curves.levels) is not None:
            action = add_levels(programs, table, curves, levels)
        elif curves.has_segments(table):
            action = add_segments(programs, table, curves, centres, zoom, is_relaxed)
        else:
            action = add_polynomial(programs, table, curves)
        translation = Translation(programs, table, curves.actions, action, is_exclusive)
        for tag, rule in enumerate(table.planning.rules):
            translation.add_constraint(rule, tag)
        for term in table.planning.joint:
            translation.add_cost((*term, "negate") if self.sign > 0 else term)
        return translation

    def _once(
        self, table: PlanTable, centres: Floats, is_relaxed: bool, zoom: float = 1.0, is_exclusive: bool = False
    ) -> SolvedPlans:
        built = self.build(table, centres, is_relaxed, zoom, is_exclusive)
        x, solved = np.full(built.programs.n_variables, np.nan), SolvedPlans.of(centres, table)
        for plan, (problem, variables, tags) in enumerate(built.programs.problems()):
            solution = self.solver.solve(problem, is_relaxed)
            if solution.status == "solved":
                x[variables] = np.where(problem.is_whole & (not is_relaxed), np.round(solution.x), solution.x)
                solved.prices[plan] = -np.bincount(tags + 1, solution.duals, solved.prices.shape[1] + 1)[1:]
                solved.gaps[plan] = solution.gap
            elif solution.status != "infeasible":
                self._unless_infeasible(table.of_plans(np.array([plan])), solution.status)
        actions, open_actions = built.action.value.at(x), self.curves.actions
        allowed = open_actions.clipped(actions) if is_relaxed else open_actions.nearest(actions)
        solved = solved._replace(actions=np.where(np.isnan(actions), np.nan, allowed + 0.0))
        if built.parts is not None and not (is_relaxed or is_exclusive):
            overlaps = np.minimum(*(Linear.of(part).at(x) for part in built.parts.T)) > 1e-9
            if len(plans := np.flatnonzero(np.bincount(table.plans, overlaps))):
                again = self._once(table.of_plans(plans), centres[table.places_of(plans)], False, zoom, True)
                solved.update(table, plans, again._replace(prices=solved.prices[plans]))
        return solved

    def _unless_infeasible(self, plan: PlanTable, status: str) -> None:
        """Raise an error that says why a plan was not solved, unless it simply has no feasible actions."""
        if status == "out of time":
            problem = f"no feasible actions were found in the limit of {_highs.SECONDS:g} seconds. Make it smaller."
        elif self.curves.costs is not _no_costs and not _can_hold(self.curves, plan, plan.planning.rules):
            return
        elif status == "unbounded":
            problem = "the expected cost falls without end. Set bounds, or add a constraint."
        else:
            problem = "HiGHS failed. Use units that bring the plan's numbers nearer to 1."
        raise ValueError(plan.place(0) + problem)


def any_actions(curves: Curves, table: PlanTable) -> Floats:
    """Return actions that are feasible, whatever they cost, or NaN in a plan that has none."""
    own = np.full(len(curves.own), curves.actions.nearest(np.zeros(1))[0])
    return solve_plans(replace(_flat(curves), own=own), _under(table, table.planning.rules)).actions


def _under(table: PlanTable, rules: Sequence[PlanConstraint]) -> PlanTable:
    planning = replace(table.planning, constraints=tuple(rules), bounds=(None, None), joint=(), solver=None)
    return replace(table, planning=planning)


def _can_hold(curves: Curves, plan: PlanTable, rules: Sequence[PlanConstraint]) -> bool:
    return not rules or not np.isnan(any_actions(curves, _under(plan, rules))).any()


def conflict(curves: Curves, table: PlanTable, actions: Floats) -> str:
    """Name the first plan that has no actions, and constraints of it that cannot hold unless one of them is dropped."""
    failed = np.flatnonzero(np.isnan(actions[table.starts[:-1]]))
    plan, needed = table.of_plans(failed[:1]), list(table.planning.rules)
    for rule in table.planning.rules:
        if not _can_hold(curves, plan, rest := [other for other in needed if other is not rule]):
            needed = rest
    *others, last = (f"`{rule.text}`" for rule in needed)
    subject = f"{', '.join(others)} and {last} cannot {'all' if others[1:] else 'both'}" if others else f"{last} cannot"
    return f"{table.place(failed[0])}{subject} hold{_limits(curves, plan, needed)}{_others(len(failed), 'fail')}."


def _limits(curves: Curves, plan: PlanTable, rules: Sequence[PlanConstraint]) -> str:
    """Describe the open actions, if they are part of a conflict."""
    actions = curves.actions
    if actions.listed:
        return " with the actions that are open"
    is_split = any("action" in rule.text and ("max(" in rule.text or "min(" in rule.text) for rule in rules)
    if not is_split and not _can_hold(replace(curves, actions=type(actions)()), plan, rules):
        return ""
    return f" with {'whole ' * actions.is_whole}actions from {actions.low:g} to {actions.high:g}"
