"""``predict`` and ``evaluate`` for a saved regressor."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from metricfit._checks import Floats, naming
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators.regressor._regressor import MetricRegressor
from metricfit.metrics._decision_cost import Context, DecisionCost, as_outcomes
from metricfit.model.schema._cells import GAPS, as_text
from metricfit.model.schema._schema import Reading
from metricfit.plans._table import read_plan_columns
from metricfit.report._cases import Cases
from metricfit.report._goal import Answers, Goal
from metricfit.report._judges import OutcomeJudge
from metricfit.tasks._plans import PlanJudge, binding, binding_table, note_binding, with_plans
from metricfit.tasks._reading import (
    known_rows,
    read_labelled,
    read_new_rows,
    with_ids,
)
from metricfit.tasks._roles import read_cases, role_columns
from metricfit.tasks._task import CommandOptions, Evaluated
from metricfit.tasks._validation import evaluation
from metricfit.tasks._watch import Watch, note_if_trained_on


def read_outcomes(table: pd.DataFrame, target: str, reading: Reading) -> tuple[pd.DataFrame, Floats]:
    """Return the rows that have an outcome, and their outcomes."""
    missing = np.isin(as_text(table[target]), ["", *GAPS])
    if missing.all():
        raise ValueError(f"The target column {target!r} is empty; name the column of outcomes with --target.")
    table = known_rows(table, missing, [target])
    return table, as_outcomes(reading.numbers(table, target, "The cost needs"), repr(target))


def read_context(table: pd.DataFrame, cost: DecisionCost, reading: Reading) -> Context:
    return {name: reading.numbers(table, name, "The cost needs") for name in cost.columns}


def stacked(context: Context, cost: DecisionCost) -> Floats | None:
    """Return the columns that the cost names, as ``Cases.costs`` holds them."""
    return np.column_stack([context[name] for name in cost.columns]) if cost.columns else None


def judge_of(cost: DecisionCost, cases: Cases, plans: pd.DataFrame | None, seed: int = 0) -> OutcomeJudge:
    goal = Goal(cost, np.empty(0), gains=cost.greater_is_better)
    return OutcomeJudge(goal, cases, seed) if plans is None else PlanJudge(goal, cases, seed, frame=plans)


class SavedRegressor:
    """A regressor behind the encoder of the command line or, if it came from Python, one that reads for itself."""

    def __init__(self, saved: Any) -> None:
        has_encoder = isinstance(saved, Pipeline)
        self.model: MetricRegressor = saved[-1] if has_encoder else saved
        self.cost = self.model._metric
        self.encoder = saved[0] if has_encoder else TableEncoder.of_schema(self.model._schema)
        self.reading = Reading(self.encoder.schema_)

    def read(self, table: pd.DataFrame, others: list[str]) -> tuple[Any, Context]:
        """To a model without names for its columns, all but the ``others`` and the cost's are features."""
        context = read_context(table, self.cost, self.reading)
        if hasattr(self.model, "feature_names_in_"):
            X: Any = self.reading.read(table)
        else:
            names = [name for name in table if name not in (*others, *context, *self.cost.planning.columns)]
            X = np.column_stack([np.empty((len(table), 0)), *TableEncoder.of_numbers(names).read(table)])
        return X, context

    def plans(self, table: pd.DataFrame, context: Context, subject_to: Sequence[str] = ()) -> pd.DataFrame | None:
        """Return the columns of the plans and of the cost, if there is anything to solve."""
        planning = (self.cost.planned(subject_to=subject_to) if subject_to else self.cost).planning
        return read_plan_columns(planning, table, self.reading).assign(**context) if planning.needs_solving else None


def predict(saved: Any, options: CommandOptions) -> Iterator[pd.DataFrame]:
    model, levels, watch = SavedRegressor(saved), _levels(options.quantiles), Watch(saved, options)
    is_whole = bool(options.subject_to) or model.cost.planning.needs_solving
    for table, ids in read_new_rows(model.encoder, options, whole=is_whole):
        with naming(options.data):
            X, context = model.read(table, list(ids))
            if (plans := model.plans(table, context, options.subject_to)) is None and not options.scores:
                answers = {"prediction": model.model.predict(X, context or None)}
            else:
                plan = model.model.plan(
                    X, context or None if plans is None else plans, subject_to=options.subject_to or None
                )
                note_binding(plan.constraints)
                shown = plan.rows.rename(columns={"action": "prediction"}).iloc[:, : None if options.scores else 1]
                answers = {str(name): cells.to_numpy() for name, cells in shown.items()}
        if levels:
            quantiles = model.model.predict_quantiles(X, levels, context or None)
            answers |= {f"quantile_{level}": column for level, column in zip(levels, quantiles.T, strict=True)}
        yield with_ids(ids, answers | watch.see(X, table, context=context or None))
    watch.finish()
    model.reading.tell()


def _levels(text: str | None) -> list[float]:
    levels = [] if text is None else [float(pd.to_numeric(part.strip(), errors="coerce")) for part in text.split(",")]
    if not all(0 < level < 1 for level in levels):
        raise ValueError(f"--quantiles is {text!r}; pass numbers between 0 and 1, as in 0.1,0.9.")
    return levels


def evaluate(saved: Any, options: CommandOptions) -> Evaluated:
    model = SavedRegressor(saved)
    cost = model.cost
    table, target = read_labelled(model.encoder, options, [options.split_by])
    roles = role_columns(table, target, options)
    with naming(options.data):
        table, y = read_outcomes(table, target, model.reading)
        X, context = model.read(table, [target, *roles.values()])
        plans = model.plans(table, context)
        plan = None if plans is None else model.model.plan(X, plans)
        actions = model.model.predict(X, context or None) if plan is None else plan.rows["action"]
    model.reading.tell()
    note_if_trained_on(saved, X, options.data)
    cases = read_cases(table, y, stacked(context, cost), roles, options.data)
    judge = judge_of(cost, cases if plans is None else with_plans(cases, cost, plans), plans)
    answers = Answers(cost.open_actions.as_numbers(actions, "actions"))
    if plan is not None and isinstance(judge, PlanJudge):
        result = evaluation(judge, answers, options.model_file)
        best, constraints = judge.value(Answers(judge.hindsight())), binding(plan.constraints)
        result.record.update(n_plans=judge.table_of(judge.cases).n_plans, hindsight=best, constraints=constraints)
        result.tables.extend(binding_table(constraints, judge.beside_hindsight(best)))
    else:
        single = np.full(len(y), model.model._policy.single_action)
        baseline = "single_action", cost.open_actions.as_written(single[:1]).tolist()[0], Answers(single)
        result = evaluation(judge, answers, options.model_file, baseline)
    result.record.update(metric=cost.text)
    return result
