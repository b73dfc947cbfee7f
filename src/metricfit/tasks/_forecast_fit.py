"""``fit`` and ``compare`` for a numeric target that is judged by a cost."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from metricfit._caller import note
from metricfit._checks import Array, Ints, check_number, listing, naming, plain
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators._table_model import TableModel
from metricfit.estimators.regressor._regressor import MetricRegressor
from metricfit.games.outcome._rows import Rows
from metricfit.games.outcome._survey import survey
from metricfit.learning._own_folds import keeping_folds
from metricfit.metrics._decision_cost import DecisionCost, as_decision_cost
from metricfit.model.schema._cells import as_text, refuse_cells
from metricfit.model.schema._schema import Reading, Schema
from metricfit.plans._table import not_features, read_plan_columns
from metricfit.report._cases import Cases
from metricfit.report._goal import Answers
from metricfit.report._own_folds import Rechosen, rechosen
from metricfit.report._results import TextTable
from metricfit.report._validation import OURS, Answerer, Dataset, Validation
from metricfit.tasks._cores import sharing_cores
from metricfit.tasks._cost_flags import cost_of
from metricfit.tasks._forecast_saved import judge_of, read_context, read_outcomes, stacked
from metricfit.tasks._labelled import with_sampling
from metricfit.tasks._leaks import note_leaks_of_number
from metricfit.tasks._monotone import monotone_of
from metricfit.tasks._plans import PlanJudge, binding, binding_table, with_plans
from metricfit.tasks._reading import (
    find_column,
    fit_encoder,
    named_columns,
    read_training,
)
from metricfit.tasks._rivals import forecast_rivals
from metricfit.tasks._roles import read_cases, role_columns
from metricfit.tasks._task import CommandOptions, Fitted
from metricfit.tasks._validation import cross_validate, note_blending, results_of, same_answer

# How often constraints bind is counted on about this many of the latest rows.
_BINDING_ROWS = 10_000


class _Job(NamedTuple):
    """An unfitted model, the rows that have an outcome, the columns left out, and which rows are censored.

    ``plans`` has the columns of the plans, if those can be judged.
    """

    model: MetricRegressor
    rows: Dataset
    unused: list[str]
    censored: Array | None
    plans: pd.DataFrame | None

    @property
    def cost(self) -> DecisionCost:
        return as_decision_cost(self.model.metric)

    def context(self, cases: Cases) -> Any:
        """A shuffled column still prices each row as it did, since this is passed apart."""
        return cases.context(self.cost.columns) or None if self.plans is None else self.plans.iloc[cases.items]


def fit(options: CommandOptions) -> Fitted:
    options = replace(options, model=options.model or "auto")
    job = _read_job(options)
    encoder, planning = job.rows.encoder, job.cost.planning
    assert encoder is not None
    note_leaks_of_number(job.rows.frame, job.rows.cases.y, str(encoder.target))
    if is_blend := options.model == "auto":
        note_blending(options)
    with sharing_cores(options.jobs, len(job.rows.cases) * len(job.rows.values), is_blend):
        fitted = clone(job.model).set_params(verbose=options.verbose)
        with keeping_folds() as own_folds:
            job = job._replace(rows=_fit(fitted, job, job.rows, job.censored))
        saved, rows, own = TableModel.of(encoder, fitted.set_params(verbose=0)), job.rows, None
        if is_blend and own_folds and (planning.together or job.plans is None):
            own = rechosen(fitted, own_folds[0], rows.cases, lambda actions, _: Answers(actions))
        validation, hindsight = _validate(job, options, own)
    if not planning.needs_solving:
        _note_if_constant(fitted, job, validation)
    more = [] if job.plans is None else _binding(fitted, job, hindsight)
    results = results_of(validation, rows, options, job.unused, model=saved, more=more)
    return Fitted(saved, f"all {len(rows.cases)} rows", *results)


def compare(options: CommandOptions) -> tuple[TextTable, str | None]:
    """Return the results, and the page of ``--report``."""
    options = replace(options, model=options.model or "linear", folds=options.folds or 10)
    job = _read_job(options)
    with sharing_cores(options.jobs, len(job.rows.cases) * len(job.rows.values)):
        if job.censored is not None:
            job = job._replace(rows=_fit(clone(job.model), job, job.rows, job.censored))
        tables, page = results_of(_validate(job, options)[0], job.rows, options, job.unused)
    if not tables:
        raise ValueError(f"{options.data} has too few rows, groups or times to hold some out.")
    return tables[0], page


def _fit(model: Any, job: _Job, rows: Dataset, censored: Array | None = None) -> Dataset:
    """Fit a model, and return the rows with its estimates of the censored outcomes.

    The folds of its own choices keep to the groups and times of the rows, if there are enough.
    """
    cases, cv = rows.cases, model.cv
    folds = [] if cases.times is None else cases.folds(cv, 0)
    context = None if job.plans is None else job.context(cases)
    y = model.set_params(cv=folds or cv)._fit(rows.frame, cases.y, cases.weights, context, cases.groups, censored)
    model.set_params(cv=cv)
    if censored is not None:
        note(f"{censored.sum()} row(s) are censored. The results count an estimate of their outcomes, for every model.")
    return replace(rows, cases=replace(cases, y=y))


def _validate(job: _Job, options: CommandOptions, own: Rechosen | None = None) -> tuple[Validation | None, str]:
    """Return also a sentence on what the held-out plans would have cost with hindsight."""
    cost, cases, template = job.cost, job.rows.cases, job.model
    if job.plans is None and cost.planning.needs_solving:
        note("Without --together there are no plans to judge, so the result is that of each row decided alone.")
        template = clone(template).set_params(metric=(cost := cost.of_rows().planned(item=cost.planning.item)))
        try:
            survey(Rows.of(cost.of_rows(), cases.y, cases.context(cost.columns)))
        except ValueError:
            note("Alone, a row has no cheapest action, so no score is shown.")
            return None, ""

    def learn(training: Dataset) -> Answerer:
        _fit(twin := clone(template), job, training)
        return lambda new: Answers(
            cost.open_actions.as_numbers(twin.predict(new.frame, job.context(new.cases)), "actions")
        )

    # Plans in time are resampled in blocks of neighbours.
    is_in_blocks = job.plans is not None and cases.times is not None and not options.split_by
    judge = judge_of(cost, replace(cases, groups=None) if is_in_blocks else cases, job.plans, options.seed or 0)
    best = judge.hindsight() if isinstance(judge, PlanJudge) else None
    contenders, judged = {OURS: learn} | forecast_rivals(judge), None if best is None else ~np.isnan(best)
    validation = cross_validate(contenders, job.rows, judge, options, own, judged)
    if validation is None or best is None:
        return validation, ""
    assert isinstance(judge, PlanJudge)
    return validation, judge.beside_hindsight(validation.judge.value(Answers(best[validation.rows])))


def _binding(model: MetricRegressor, job: _Job, footnote: str) -> list[TextTable]:
    cases = job.rows.cases
    plans = job.cost.planning.plan_codes(job.plans, len(cases))
    latest = np.isin(plans, plans[np.argsort(plans if cases.times is None else cases.times)[-_BINDING_ROWS:]])
    plan = model._unwatched().plan(job.rows.frame[latest], job.context(cases[latest]), on_infeasible="missing")
    return binding_table(binding(plan.constraints), footnote)


def _note_if_constant(model: MetricRegressor, job: _Job, validation: Validation | None) -> None:
    cost, rows = model._metric, job.rows

    def predict(places: Ints) -> Array:
        return cost.open_actions.as_numbers(
            model.predict(rows.frame[places], job.context(rows.cases[places])), "actions"
        )

    if (action := same_answer(validation, predict, len(rows.cases))) is not None:
        note(
            f"The model gives every row the same answer, {plain(cost.open_actions.as_written(np.array([action]))[0])!r}"
            ": it found nothing cheaper. Check the cost and its bounds, or try --cost rmse or --cost pinball@0.9."
        )


def _read_job(options: CommandOptions) -> _Job:
    cost, kind = cost_of(options), options.model
    if kind not in ("linear", "boosted", "auto"):
        raise ValueError(f"--model {kind} does not apply to a numeric target; pass linear, boosted or auto.")
    planning, items = cost.planning, list(filter(None, [cost.planning.item]))
    table = read_training(options, [options.split_by, *items])
    target = find_column(table, str(options.target), options.data, "--target")
    has_plans = bool(planning.together) or (planning.needs_solving and not planning.ties_rows)
    named = [*cost.columns, *items, *planning.columns * has_plans]
    found = {name: find_column(table, name, options.data, "the cost names it") for name in named}
    if target in found.values():
        raise ValueError(f"The cost names the target {target!r}, which is not known in time; write `outcome` for it.")
    if len(set(found.values())) < len(found):
        raise ValueError(f"The cost spells one column in two ways, among {listing(found)}; write it alike each time.")
    table = table.rename(columns={theirs: ours for ours, theirs in found.items()})
    roles = role_columns(table, target, options)
    with naming(options.data):
        table, y = read_outcomes(table, target, reading := Reading(Schema()))
        context = read_context(table, cost, reading)
        plans = read_plan_columns(planning, table, reading).assign(**context) if has_plans else None
        censored = _censored(table[roles["--censored"]]) if "--censored" in roles else None
    cases = read_cases(table, y, stacked(context, cost), roles, options.data)

    encoder = _fit_encoder(table, target, roles, cost, replace(options, category=[*options.category, *items]))
    values = encoder.read(table)
    unused = [name for name in table if name not in (target, *(column.name for column in encoder.columns_))]
    # Plans are groups already, so no column is refused for naming an entity.
    cases = cases if plans is None else with_plans(cases, cost, plans)
    cases = with_sampling(cases, encoder.frame(values), is_number=True)
    rows = Dataset(cases if plans is None else with_plans(cases, cost, plans), values, encoder)
    limit = None if options.time_limit is None else check_number(options.time_limit, "--time-limit")
    model = MetricRegressor(
        cost, model=kind, time_limit=limit, monotone=monotone_of(options.monotone), random_state=options.seed
    )
    return _Job(model, rows, unused, censored, plans)


def _censored(cells: pd.Series) -> Array:
    texts = as_text(cells)
    is_true, is_false = (np.isin(texts, words.split()) for words in ("1 1.0 true t yes y", "0 0.0 false f no n"))
    refuse_cells(cells, ~(is_true | is_false), "--censored needs true or false, yes or no, or 1 or 0")
    return is_true


def _fit_encoder(
    table: pd.DataFrame, target: str, roles: dict[str, str], cost: DecisionCost, options: CommandOptions
) -> TableEncoder:
    """Fit an encoder that keeps the cost's outside columns, as numbers."""
    outside = cost.columns
    dropped = named_columns(table, options.drop, options.data, "--drop")
    kept = named_columns(table, options.keep, options.data, "--keep")
    codes = named_columns(table, options.category, options.data, "--category")
    if coded := [name for name in outside if name in codes]:
        raise ValueError(f"The cost needs numbers in {listing(coded)}, not codes; leave out --category.")
    if needed := [name for name in dropped if name in outside]:
        raise ValueError(f"The best action depends on {listing(needed)}, which the cost names; take it out of --drop.")
    # Like the automatic classifier, a regressor makes its own features.
    choices = replace(options, model="auto", keep=[*kept, *outside], drop=[*dropped, *not_features(cost, table)])
    return fit_encoder(table, target, choices, roles, forecast=True)
