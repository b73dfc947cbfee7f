"""Plans: their cost beside a forecast that is then optimised, a classifier under a budget, and the speed of solving.

    python benchmarks/plans.py [PART ...] [--only NAME ...] [--seeds N] [--no-spo]

The tasks and their plain rivals come from ``benchmarks/plans.py`` beside the folder of data sets. SPO+ needs PyEPO.
"""

import argparse
import importlib.util
import time
import warnings
from itertools import pairwise
from unittest import mock

import lightgbm
import numpy as np
import pandas as pd
from _common import DATA, header, paired, row
from _tables import features, read, split_rows
from auto import lightgbm_inputs, row_costs
from scipy.optimize import linprog
from threadpoolctl import threadpool_limits

from metricfit import AutoMetricClassifier, MetricRegressor
from metricfit.estimators.regressor._planning import planned
from metricfit.games.outcome._rows import Rows
from metricfit.metrics import DecisionCost
from metricfit.metrics._plan_table import PlanTable
from metricfit.plans._forecasts import hindsight_curves
from metricfit.plans._highs import PlanSolution, PlanSolver
from metricfit.plans._plan import Planned
from metricfit.plans._solve import solve_plans

spec = importlib.util.spec_from_file_location("tasks", DATA.parent / "benchmarks" / "plans.py")
spec.loader.exec_module(tasks := importlib.util.module_from_spec(spec))

SHORT, OVER = "max(outcome - action, 0)", "max(action - outcome, 0)"
LEVEL = "cumsum(0.9*max(action, 0) + min(action, 0))"


def job(task, formula, columns=(), **options):
    """Return a task, its long table, and its cost. ``columns`` have a value for each item."""
    n_plans, n_items = task.Y.shape
    X = task.X.assign(plan=[f"plan {number}" for number in np.repeat(np.arange(n_plans), n_items)])
    X = X.assign(**{name: np.tile(values, n_plans) for name, values in dict(columns).items()})
    return task, X, DecisionCost(formula, together="plan", item=task.item, **options)


def generation(ramp):
    formula = f"50*{SHORT} + 0.5*{OVER} + 0.5*(action - outcome)^2"
    return job(tasks.generation(ramp), formula, subject_to=f"abs(diff(action)) <= {ramp}")


def rentals():
    return job(tasks.rentals(100), f"4*{SHORT} + {OVER}", subject_to="abs(diff(action)) <= 100")


def restaurant(budget, fine=0):
    formula = f"{fine}*(outcome > action) + price*{OVER}" if fine else f"margin*{SHORT} + price*{OVER}"
    limits = {"bounds": (0, 109), "actions": "integer", "subject_to": f"sum(price*action) <= {budget}"}
    return job(tasks.restaurant(budget, fine), formula, **limits)


def battery(keeping, wear):
    """As in the task, the level after the last hour is free."""
    formula = f"outcome*action + {wear}*action^2 + {keeping}*counts*{LEVEL}^2"
    limits = {"bounds": (-0.2, 0.5), "subject_to": f"0 <= 0.5 + counts*{LEVEL} <= 1"}
    task, X, cost = job(tasks.battery(keeping, wear), formula, {"counts": np.arange(24) < 23}, **limits)

    def decide(forecasts):
        """The task's own call of HiGHS gives up on a few days, so the rivals' forecasts go through our solve too."""
        rows = Rows.of(cost.of_rows(), forecasts.ravel(), {})
        actions = Planned.solve(hindsight_curves(rows), PlanTable.of(cost.planning, X[: len(rows)], len(rows))).numbers
        return charges(actions.reshape(forecasts.shape))

    return tasks.finish(task.X, task.Y, task.item, decide, task.cost, True), X, cost


def charges(actions):
    """The battery's task takes charges, then discharges."""
    return np.hstack([np.maximum(actions, 0), np.maximum(-actions, 0)])


def path(seed):
    task = tasks.shortest_path(seed=seed)
    flows = [f"sum(node_{node}*action) == {supply}" for node, supply in enumerate(task.b)]
    incidence = {f"node_{node}": edges for node, edges in enumerate(task.A)}
    return job(task, "outcome*action", incidence, bounds=(0, 1), subject_to=flows)


def knapsack(seed):
    task = tasks.knapsack(seed=seed)
    return job(task, "outcome*action", {"weight": task.weight}, actions=[0, 1], subject_to="sum(weight*action) <= 200")


REAL = {
    "PJM, ramp 0.4": lambda: generation(0.4),
    "PJM, ramp 0.06": lambda: generation(0.06),
    "bike, ramp 100": rentals,
    "YAZ, budget 480": lambda: restaurant(480),
    "YAZ, budget 360": lambda: restaurant(360),
    "YAZ, a fine, budget 480": lambda: restaurant(480, 100),
}
BATTERIES = {"battery (0.1, 0.05)": lambda: battery(0.1, 0.05), "battery (10, 5)": lambda: battery(10, 5)}


def periods(task, X, is_linear):
    """Yield the task as it is, and then without its test days, so that earlier ones are tested."""
    yield "last", task, X
    n_rows = task.n_fit * task.Y.shape[1]
    earlier = tasks.finish(task.X[:n_rows], task.Y[: task.n_fit], task.item, task.decide, task.cost, is_linear)
    yield "earlier", earlier, X[:n_rows]


def fitted(task, X, cost, in_time):
    """Real days are validated on four later blocks, since the tables have no column of dates."""
    n_items = task.Y.shape[1]
    ends = np.linspace(task.n_fit // 2, task.n_fit, 5).astype(int) * n_items
    folds = [(np.arange(start), np.arange(start, end)) for start, end in pairwise(ends)]
    return MetricRegressor(cost, cv=folds if in_time else 5).fit(X[: ends[-1]], task.Y[: task.n_fit].ravel())


def own_costs(task, X, cost, in_time=True):
    """Return the cost of each test plan, by the task's own function, and the CPU seconds of the fit."""
    start = time.process_time()
    model = fitted(task, X, cost, in_time)
    seconds, Y = time.process_time() - start, task.Y[task.n_fit :]
    actions = model.predict(X[task.n_fit * Y.shape[1] :]).reshape(Y.shape).astype(float)
    return task.cost(Y, charges(actions) if cost.planning.joint else actions), seconds


def chosen(jobs, options):
    return {name: make for name, make in jobs.items() if not options.only or any(map(name.startswith, options.only))}


def real(options):
    names = ["ridge", "LightGBM", "ridge + residuals", "LightGBM + residuals"]
    header("task", "days", *names, "ours", "against the best rival, %", "CPU s")
    for name, make in chosen(REAL, options).items():
        whole, table, cost = make()
        for days, task, X in periods(whole, table, False):
            rivals, (ours, seconds) = task.rivals(), own_costs(task, X, cost)
            best = min(rivals.values(), key=np.mean)
            lead = "{:+.1f} ± {:.1f}".format(*100 * np.array(tasks.paired(ours, best)) / best.mean())
            row(name, days, *(f"{own.mean():.4g}" for own in (*map(rivals.get, names), ours)), lead, f"{seconds:.0f}")


def spo_plus(task):
    """Return the test costs of a linear model that PyEPO's loss trains, at the rate and epoch that validate best."""
    import pyepo
    import torch

    class Solver(pyepo.model.opt.optModel):
        def _getModel(self):
            return None, list(range(task.Y.shape[1]))

        def setObj(self, costs):
            self.costs = np.asarray(costs, float)

        def solve(self):
            actions = task.decide(self.costs[None])[0]
            return actions, float(self.costs @ actions)

    torch.set_num_threads(1)
    Z, Y, best_actions = (
        torch.tensor(own).float() for own in (tasks.one_hot(task.X, task.item)[:, 0], task.Y, task.decide(task.Y))
    )
    loss, tried = pyepo.func.SPOPlus(Solver(), processes=1), []
    for rate in (0.003, 0.03):
        torch.manual_seed(0)
        net = torch.nn.Linear(Z.shape[1], Y.shape[1])
        optimiser = torch.optim.Adam(net.parameters(), rate)
        for _ in range(30):
            for at in torch.randperm(task.n_train).split(32):
                optimiser.zero_grad()
                loss(net(Z[at]), Y[at], best_actions[at], (Y[at] * best_actions[at]).sum(1, keepdim=True)).backward()
                optimiser.step()
            tried.append(task.cost(task.Y, task.decide(net(Z).detach().double().numpy())))
    return min(tried, key=lambda costs: costs[task.n_train : task.n_fit].mean())[task.n_fit :]


def regrets(task, *costs):
    """Return each test plan's regret, in percent of the mean cost with hindsight."""
    Y = task.Y[task.n_fit :]
    least = task.cost(Y, task.decide(Y))
    return [100 * (own - least) / abs(least.mean()) for own in costs]


def linear(options):
    header("task", "test", "ridge", "LightGBM", "SPO+", "ours", "less the best rival", "CPU s")
    for name, make in chosen(BATTERIES, options).items():
        whole, table, cost = make()
        for days, task, X in periods(whole, table, True):
            ours, seconds = own_costs(task, X, cost)
            *rivals, ours = regrets(task, *task.rivals().values(), ours)
            lead = "{:+.2f} ± {:.2f}".format(*tasks.paired(ours, min(rivals, key=np.mean)))
            row(name, f"{days} days", *map(np.mean, rivals), "", ours.mean(), lead, f"{seconds:.0f}")
    for name, make in chosen({"path": path, "knapsack": knapsack}, options).items():
        figures = []
        for task, X, cost in map(make, range(10, 10 + options.seeds)):
            ours, seconds = own_costs(task, X, cost, in_time=False)
            theirs = [*task.rivals().values(), spo_plus(task) if options.spo else ours * np.nan]
            figures.append([*map(np.mean, regrets(task, *theirs, ours)), seconds])
        *rivals, ours, seconds = np.transpose(figures)
        lead = paired(ours - min(rivals, key=np.mean))
        row(name, f"{options.seeds} seeds", *map(np.mean, [*rivals, ours]), lead, f"{seconds.mean():.0f}")


def budget(options):
    """The spend on a row is the cost of contacting one who would not have responded."""
    header("set", "saved: LightGBM, likeliest first", "by gain for each unit spent", "ours", "less the latter")
    for name in ("tv_churn", "bank_marketing"):
        figures = []
        for train, test in (split_rows(read(name), seed) for seed in range(options.seeds)):
            costs, (X, y, X_test) = row_costs(name, test), lightgbm_inputs(train, test)
            spend, savings = costs[:, 0, 1] - costs[:, 0, 0], costs[..., 0] - costs[..., 1]
            limit, saved = spend.sum() / 10, savings[np.arange(len(test)), test["target"]]
            rival = lightgbm.LGBMClassifier(verbosity=-1, n_jobs=1).fit(X, y).predict_proba(X_test)
            gains, totals = (rival * savings).sum(axis=1), []
            for order in (np.argsort(-rival[:, 1]), np.argsort(-gains / spend)[: (gains > 0).sum()]):
                totals.append(saved[order[np.cumsum(spend[order]) <= limit]].sum())
            model = AutoMetricClassifier("accuracy").fit(features(train), train["target"], costs=row_costs(name, train))
            told = {"subject_to": f"sum(spend*action) <= {limit}", "context": {"spend": spend}}
            figures.append([*totals, saved @ model.predict(features(test), costs, **told)])
        figures = np.transpose(figures)
        row(name, *(f"{own.mean():,.0f}" for own in figures), paired(figures[2] - figures[1]))


def by_linprog(solver, problem, is_relaxed=False):
    is_equal, A, bounds = (
        problem.row_low == problem.row_high,
        problem.matrix,
        np.column_stack([problem.low, problem.high]),
    )
    result = linprog(
        problem.costs, A[~is_equal], problem.row_high[~is_equal], A[is_equal], problem.row_high[is_equal], bounds
    )
    return PlanSolution("solved", result.x, np.zeros(len(is_equal)))


def seconds_to_solve(solved, table):
    start = time.process_time()
    solve_plans(solved.curves, table)
    return time.process_time() - start


def speed(options):
    """Both sides build the same programs, and that time counts."""
    header("task", "plans", "CPU s: linprog", "ours", "times as fast", "ten times the plans, over one")
    for name, (task, X, cost) in {"PJM, ramp 0.06": generation(0.06), "path": path(0)}.items():
        n_items = task.Y.shape[1]
        model = MetricRegressor(cost, model="linear").fit(X[: 300 * n_items], task.Y[:300].ravel())
        solved, _ = planned(model, X[: 1000 * n_items], None, None, "raise")
        tenth = solved.table.of_plans(np.arange(0, 1000, 10))
        few, ours = (min(seconds_to_solve(solved, table) for _ in range(3)) for table in (tenth, solved.table))
        with mock.patch.object(PlanSolver, "solve", by_linprog):
            theirs = seconds_to_solve(solved, solved.table)
        row(name, 1000, theirs, ours, theirs / ours, ours / few)
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"signal": rng.normal(size=10**6), "spend": rng.uniform(1, 20, 10**6)})
    model = AutoMetricClassifier("f1").fit(X[:500], X["signal"][:500] + rng.normal(size=500) > 0.5)
    model.predict(X[:5000])
    header("a million rows: CPU s of predict", "under one budget")
    times = [time.process_time()]
    for subject_to in (None, "sum(spend*action) <= 1e6"):
        model.predict(X, subject_to=subject_to)
        times.append(time.process_time())
    row(*np.diff(times))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (real, linear, budget, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the start of a task's name")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--no-spo", dest="spo", action="store_false")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for part in arguments.parts:
            parts[part](arguments)
