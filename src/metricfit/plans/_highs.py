"""HiGHS solves each plan's problem. It is imported only then."""

import time
from typing import Any, Literal, NamedTuple

import numpy as np

from metricfit._checks import Array, Floats
from metricfit.plans._program import PlanProblem

SECONDS = 60.0
# A search that is not exact within this many nodes may lose this share of what the constraints cost.
_EXACT_NODES, _GAP = 300, 1e-4
# Of more whole variables than this, only a core is searched at first.
_MANY_WHOLE, _CORE = 1000, 200
_FEW_SQUARES, _MOST_SQUARES, _MOST_TANGENTS, _MOST_KEPT = 30, 1500, 200, 64
_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "primal_feasibility_tolerance": 1e-9,
    "mip_feasibility_tolerance": 1e-8,
}
# On small problems these take longer than the search that they shorten.
_QUICK: dict[str, Any] = {"presolve": "off", "mip_detect_symmetry": False} | {
    f"mip_heuristic_run_{name}": False for name in ("feasibility_jump", "rins", "rens", "root_reduced_cost")
}

Status = Literal["solved", "infeasible", "unbounded", "out of time", "failed"]
_STATUSES: dict[str, Status] = {
    "kInfeasible": "infeasible",
    "kUnbounded": "unbounded",
    "kUnboundedOrInfeasible": "unbounded",
    "kTimeLimit": "out of time",
}


class PlanSolution(NamedTuple):
    """``duals`` say how the least cost moves with each row's bound. A solve that ran out of time has a ``gap``."""

    status: Status
    x: Floats = np.empty(0)
    duals: Floats = np.empty(0)
    gap: float = 0.0


class PlanSolver:
    """It keeps one model for each shape of linear program, so that the next plan starts from the last one's basis."""

    def __init__(self) -> None:
        self._kept: dict[tuple[int, ...], tuple[Any, PlanProblem]] = {}
        self._deadline = 0.0

    def solve(self, problem: PlanProblem, is_relaxed: bool = False) -> PlanSolution:
        """A relaxed problem has no whole variables."""
        self._deadline = time.monotonic() + SECONDS
        # HiGHS's tolerances are absolute, so it gets costs of the order of 1.
        sizes = np.abs(problem.costs) + problem.squares
        unit = float(sizes.sum()) / max(int(np.count_nonzero(sizes)), 1) or 1.0
        is_whole = problem.is_whole & (not is_relaxed)
        problem = problem._replace(costs=problem.costs / unit, squares=problem.squares / unit, is_whole=is_whole)
        if problem.squares.any():
            solution = self._quadratic(problem)
        elif is_whole.any():
            solution = self._by_core(problem) if is_whole.sum() > _MANY_WHOLE else self._whole(problem)
        else:
            solution = self._linear(problem)
        return solution._replace(duals=solution.duals * unit, gap=solution.gap * unit)

    def _linear(self, problem: PlanProblem) -> PlanSolution:
        n_variables, n_rows = len(problem.costs), len(problem.row_low)
        if n_rows == 1 and n_variables > _MANY_WHOLE and np.isfinite(_alone(problem)).all():
            return _by_sorting(problem)
        shape = n_variables, n_rows, len(problem.coefs)
        model, last = self._kept.pop(shape, (None, None))
        if model is not None and last is not None and all(map(np.array_equal, problem[-3:], last[-3:])):
            variables = np.arange(n_variables, dtype=np.int32)
            model.changeColsCost(n_variables, variables, problem.costs)
            if not (np.array_equal(problem.low, last.low) and np.array_equal(problem.high, last.high)):
                model.changeColsBounds(n_variables, variables, problem.low, problem.high)
            if not np.array_equal(problem.row_high, last.row_high):
                model.changeRowsBounds(n_rows, np.arange(n_rows, dtype=np.int32), problem.row_low, problem.row_high)
        else:
            model = _loaded(problem, model or _new_model(is_small=n_rows <= _MANY_WHOLE))
        if len(self._kept) < _MOST_KEPT:
            self._kept[shape] = model, problem
        solution = self._run(model)
        return solution if solution.status != "failed" else self._run(_loaded(problem, _new_model(is_small=False)))

    def _whole(self, problem: PlanProblem) -> PlanSolution:
        model = _whole_model(problem, gap=1e-9)
        model.setOptionValue("mip_max_nodes", _EXACT_NODES)
        solution = self._run(model, is_whole=True)
        return solution if solution.status != "failed" else self._run(_whole_model(problem), is_whole=True)

    def _by_core(self, problem: PlanProblem) -> PlanSolution:
        """Fix the variables whose reduced costs leave least doubt, as Balas and Zemel (1980) do for knapsacks.

        Changing one would cost at least its reduced cost, so if the core loses less than any of those, it is the best.
        """
        relaxed = self._linear(problem._replace(is_whole=np.zeros_like(problem.is_whole)))
        if relaxed.status != "solved":
            return relaxed
        certainty = np.abs(problem.costs - relaxed.duals @ problem.matrix) * problem.is_whole
        is_settled = problem.is_whole & ((relaxed.x == problem.low) | (relaxed.x == problem.high))
        if len(problem.row_low) > 1:
            is_settled &= certainty > 1e-9
        in_doubt = np.flatnonzero(is_settled)[np.argsort(certainty[is_settled], kind="stable")[:_CORE]]
        is_settled[in_doubt] = False
        core = self._with_fixed(problem, relaxed.x, is_settled)
        gap = float(problem.costs @ (core.x - relaxed.x)) if core.status == "solved" else np.inf
        if gap <= _GAP * (problem.costs @ relaxed.x - _least(problem)) or not (is_settled & (certainty < gap)).any():
            return core
        wider = self._with_fixed(problem, relaxed.x, is_settled & (certainty >= gap))
        is_worse = core.status == "solved" and (wider.status != "solved" or problem.costs @ (wider.x - core.x) > 0)
        return core._replace(gap=gap) if is_worse and (wider.gap or wider.status != "solved") else wider

    def _with_fixed(self, problem: PlanProblem, x: Floats, is_fixed: Array) -> PlanSolution:
        free, used = problem.matrix[:, ~is_fixed], problem.matrix @ (x * is_fixed)
        rest = (problem.row_low - used, problem.row_high - used, free.indptr, free.indices, free.data)
        model = _whole_model(PlanProblem._make([*(part[~is_fixed] for part in problem[:5]), *rest]))
        model.setOptionValue("mip_abs_gap", _GAP * (problem.costs @ x - _least(problem)) / 2)
        solution = self._run(model, is_whole=True)
        if solution.status == "solved":
            x = x.copy()
            x[~is_fixed] = solution.x
        return solution._replace(x=x)

    def _quadratic(self, problem: PlanProblem) -> PlanSolution:
        squared, solution = np.flatnonzero(problem.squares), PlanSolution("failed")
        if len(squared) <= _MOST_SQUARES:
            model = _loaded(problem._replace(is_whole=np.zeros_like(problem.is_whole)), _new_model(is_small=True))
            starts = np.searchsorted(squared, np.arange(len(problem.costs) + 1))
            model.passHessian(len(problem.costs), len(squared), 1, starts, squared, 2 * problem.squares[squared])
            model.setOptionValue("qp_iteration_limit", 50 * len(problem.costs))
            solution = self._run(model)
        if solution.status == "infeasible" or (solution.status == "solved" and not problem.is_whole.any()):
            return solution
        return self._by_tangents(problem, squared, solution.x[squared] if len(solution.x) else np.zeros(len(squared)))

    def _by_tangents(self, problem: PlanProblem, squared: Array, points: Floats) -> PlanSolution:
        """HiGHS takes no squares beside whole variables, so each lies above ever more tangents (Kelley, 1960)."""
        n_variables, n_squares, is_whole = len(problem.costs), len(squared), bool(problem.is_whole.any())
        model, weights = _whole_model(problem, 1e-9 if n_squares <= _FEW_SQUARES else _GAP), problem.squares[squared]
        model.addCols(n_squares, weights, np.zeros(n_squares), np.full(n_squares, np.inf), 0, [], [], [])
        pairs = np.column_stack([squared, n_variables + np.arange(n_squares)]).ravel()
        # The steep first tangents keep the problem bounded.
        queue, best, least = [points, *(points + move for move in (-1e4, 1e4))], PlanSolution("failed"), np.inf
        for _ in range(_MOST_TANGENTS):
            for at in queue:
                coefs = np.column_stack([2 * at, -np.ones(n_squares)]).ravel()
                starts, lowest = np.arange(0, len(pairs), 2), np.full(n_squares, -np.inf)
                model.addRows(n_squares, lowest, at**2, len(pairs), starts, pairs, coefs)
            solution = self._run(model, is_whole)
            if solution.status != "solved":
                return best if best.status == "solved" else solution
            x, below = np.split(solution.x, [n_variables])
            if (cost := float(problem.costs @ x + weights @ x[squared] ** 2)) < least:
                best, least = solution._replace(x=x, duals=solution.duals[: len(problem.row_low)]), cost
            best, queue = best._replace(gap=least - float(problem.costs @ x + weights @ below)), [x[squared]]
            if best.gap <= 1e-6 * (weights @ x[squared] ** 2) + 1e-7 * weights.sum():
                return best._replace(gap=solution.gap)
        return best

    def _run(self, model: Any, is_whole: bool = False) -> PlanSolution:
        # A linear model's clock runs on from one solve to the next.
        spent = 0.0 if is_whole else model.getRunTime()
        model.setOptionValue("time_limit", spent + max(self._deadline - time.monotonic(), 0.0))
        model.run()
        status, gap = model.getModelStatus().name, 0.0
        if status == "kTimeLimit" and is_whole and (info := model.getInfo()).primal_solution_status == 2:
            status, gap = "kOptimal", info.objective_function_value - info.mip_dual_bound
        if status != "kOptimal":
            return PlanSolution(_STATUSES.get(status, "failed"))
        solution = model.getSolution()
        return PlanSolution("solved", np.array(solution.col_value), np.array(solution.row_dual), gap)


def _new_model(is_small: bool) -> Any:
    import highspy

    model = highspy.Highs()
    for name, value in (_OPTIONS | _QUICK if is_small else _OPTIONS).items():
        model.setOptionValue(name, value)
    return model


def _loaded(problem: PlanProblem, model: Any, offset: float = 0.0) -> Any:
    sizes, by_rows, minimises = (len(problem.costs), len(problem.row_low), len(problem.coefs)), 2, 1
    bounds = problem.low, problem.high, problem.row_low, problem.row_high
    matrix = problem.starts, problem.columns, problem.coefs
    status = model.passModel(*sizes, by_rows, minimises, offset, problem.costs, *bounds, *matrix, problem.is_whole)
    if status.name == "kError":
        raise ValueError("A plan holds numbers of 1e15 or more, which HiGHS refuses; use larger units.")
    return model


def _whole_model(problem: PlanProblem, gap: float = _GAP) -> Any:
    """The objective is counted from the cost without constraints, so that a relative gap means something."""
    model = _loaded(problem, _new_model(is_small=problem.is_whole.sum() <= _MANY_WHOLE), -_least(problem))
    model.setOptionValue("mip_rel_gap", gap)
    model.setOptionValue("mip_abs_gap", 1e-9)
    return model


def _alone(problem: PlanProblem) -> Floats:
    """Return the solution without any rows."""
    return np.where(problem.costs < 0, problem.high, problem.low)


def _least(problem: PlanProblem) -> float:
    return float(problem.costs @ np.nan_to_num(_alone(problem), posinf=0, neginf=0))


def _by_sorting(problem: PlanProblem) -> PlanSolution:
    """Solve a linear program of one row: give up first what loses least for each unit saved (Dantzig, 1957)."""
    uses, x = problem.matrix.toarray()[0], _alone(problem)
    over, under = uses @ x - problem.row_high[0], problem.row_low[0] - uses @ x
    if max(over, under) <= 0:
        return PlanSolution("solved", x, np.zeros(1))
    sign, moves = 1.0 if over > 0 else -1.0, np.where(problem.costs < 0, problem.low, problem.high) - x
    useful = np.flatnonzero(sign * uses * np.sign(moves) < 0)
    useful = useful[np.argsort(np.abs(problem.costs[useful] / uses[useful]), kind="stable")]
    left = max(over, under) - np.append(0, np.cumsum(np.abs(uses[useful] * moves[useful])))
    if left[-1] > 1e-12 * max(over, under):
        return PlanSolution("infeasible")
    last = min(int(np.searchsorted(-left[1:], 0)), len(useful) - 1)
    x[useful[:last]] += moves[useful[:last]]
    x[useful[last]] -= sign * left[last] / uses[useful[last]]
    return PlanSolution("solved", x, np.array([-sign * abs(problem.costs[useful[last]] / uses[useful[last]])]))
