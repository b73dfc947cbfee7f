"""``fit``, ``predict``, ``evaluate`` and ``compare`` for a numeric target that is judged by a cost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from metricfit._caller import note
from metricfit._checks import Array, Floats, listing, naming
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators._pipelines import table_pipeline
from metricfit.estimators.regressor._regressor import MetricRegressor
from metricfit.metrics._decision_cost import Context, DecisionCost, as_outcomes
from metricfit.model.schema._cells import GAPS, as_text
from metricfit.model.schema._schema import Reading, Schema
from metricfit.report._folds import Plan, affordable_folds
from metricfit.report._forecasts import SINGLE, ForecastValidation, Ledger, fit_regressor, validate_regressor
from metricfit.tasks._cores import sharing_cores
from metricfit.tasks._cost_flags import cost_of
from metricfit.tasks._page import subject_of
from metricfit.tasks._reading import (
    find_column,
    fit_encoder,
    known_rows,
    named_columns,
    read_labelled,
    read_new_rows,
    read_training,
    with_ids,
)
from metricfit.tasks._roles import read_cases, role_columns
from metricfit.tasks._task import READING, Evaluation, Fitted, Options, evaluation_record, note_none_held_out

SAVED = (MetricRegressor,)
_COLUMNS = {"target", "drop", "keep", "category", "weight", "time", "split_by"}
_FITTING = READING | _COLUMNS | {"cost", "metric", "bounds", "actions", "model", "seed", "report", "jobs"}
TAKES = {
    "fit": _FITTING,
    "compare": _FITTING | {"folds"},
    "predict": READING | {"id"},
    "evaluate": READING | {"target", "weight", "split_by"},
}
NEEDS = ("target",)


class _Job(NamedTuple):
    """An unfitted model, an encoder with its values of the rows that have an outcome, and the columns left out."""

    model: MetricRegressor
    encoder: TableEncoder
    values: list[Array]
    ledger: Ledger
    unused: list[str]


def fit(options: Options) -> Fitted:
    job = _read_job(options)
    cases = job.ledger.cases
    with sharing_cores(options.jobs, len(cases) * len(job.values)):
        job.model.set_params(verbose=options.verbose)
        model = fit_regressor(job.model, job.encoder.frame(job.values), cases, job.ledger.seed).set_params(verbose=0)
        if options.model is None:
            note("This model is linear; --model auto usually costs less, and takes longer.")
        validation = _validate(job, affordable_folds(len(cases), job.model.model == "linear"), options)
    fitted = Fitted(table_pipeline(job.encoder, model, None), [], f"all {len(cases)} rows")
    if validation is None:
        note_none_held_out("rows" if cases.are_exchangeable else "separate groups or times")
        return fitted
    return fitted._replace(tables=[validation.table()], page=_page(job, validation, options))


def compare(options: Options) -> tuple[ForecastValidation, str | None]:
    """Return the results, and the page of ``--report``."""
    job = _read_job(options)
    with sharing_cores(options.jobs, len(job.ledger.cases) * len(job.values)):
        validation = _validate(job, options.folds or 10, options)
    if validation is None:
        raise ValueError(f"{options.data} has too few rows, groups or times to hold some out.")
    return validation, _page(job, validation, options)


def _validate(job: _Job, n_folds: int, options: Options) -> ForecastValidation | None:
    plan = Plan(n_folds, job.ledger.seed, explains=options.report is not None, verbose=options.verbose)
    return validate_regressor(job.model, job.encoder, job.values, job.ledger, plan)


def _page(job: _Job, validation: ForecastValidation, options: Options) -> str | None:
    if options.report is None:
        return None
    from metricfit.report._forecast_page import forecast_page  # matplotlib is slow to import

    return forecast_page(subject_of(options, job.encoder, job.ledger.cases.y, job.unused), validation)


def _read_job(options: Options) -> _Job:
    cost, kind, seed = cost_of(options), options.model or "linear", options.seed or 0
    if kind not in ("linear", "boosted", "auto"):
        raise ValueError(f"--model {kind} does not apply to a numeric target; pass linear, boosted or auto.")
    table = read_training(options, [options.split_by])
    target = find_column(table, str(options.target), options.data, "--target")
    found = {name: find_column(table, name, options.data, "the cost names it") for name in cost.columns}
    if target in found.values():
        raise ValueError(f"The cost names the target {target!r}, which is not known in time; write `outcome` for it.")
    table = table.rename(columns={theirs: ours for ours, theirs in found.items()})
    roles = role_columns(table, target, options)
    with naming(options.data):
        table, y = _outcomes(table, target, reading := Reading(Schema()))
        _context(table, cost, reading)
    cases = read_cases(table, y, None, roles, options.data)

    encoder = _fit_encoder(table, target, roles, cost.columns, options)
    values = encoder.read(table)
    columns = {column.name: own for column, own in zip(encoder.columns_, values, strict=True)}
    unused = [name for name in table if name not in (target, *columns)]
    ledger = Ledger(cost, cases, {name: columns[name] for name in cost.columns}, seed)
    return _Job(MetricRegressor(cost, model=kind, random_state=seed), encoder, values, ledger, unused)


def _fit_encoder(
    table: pd.DataFrame, target: str, roles: dict[str, str], outside: Sequence[str], options: Options
) -> TableEncoder:
    """Fit an encoder that keeps the cost's ``outside`` columns, as numbers, whatever the options say."""
    dropped = named_columns(table, options.drop, options.data, "--drop")
    kept = named_columns(table, options.keep, options.data, "--keep")
    codes = named_columns(table, options.category, options.data, "--category")
    if coded := [name for name in outside if name in codes]:
        raise ValueError(f"The cost needs numbers in {listing(coded)}, not codes; leave out --category.")
    if needed := [name for name in dropped if name in outside]:
        note(f"The best action depends on the cost's column(s) {listing(needed)}, so --drop leaves them in.")
    # Like the automatic classifier, a regressor makes its own features.
    choices = replace(
        options, model="auto", drop=[name for name in dropped if name not in needed], keep=[*kept, *outside]
    )
    return fit_encoder(table, target, choices, roles, forecast=True)


def _outcomes(table: pd.DataFrame, target: str, reading: Reading) -> tuple[pd.DataFrame, Floats]:
    """Return the rows that have an outcome, and their outcomes."""
    missing = np.isin(as_text(table[target]), ["", *GAPS])
    if missing.all():
        raise ValueError(f"The target column {target!r} is empty; name the column of outcomes with --target.")
    table = known_rows(table, missing, [target])
    return table, as_outcomes(reading.numbers(table, target, "The cost needs"), repr(target))


def _context(table: pd.DataFrame, cost: DecisionCost, reading: Reading) -> Context:
    return {name: reading.numbers(table, name, "The cost needs") for name in cost.columns}


class _Saved:
    """A regressor behind the encoder of the command line or, if it came from Python, one that reads for itself."""

    def __init__(self, saved: Any) -> None:
        has_encoder = isinstance(saved, Pipeline)
        self.model: MetricRegressor = saved[-1] if has_encoder else saved
        self.cost = self.model._metric
        self.encoder = saved[0] if has_encoder else TableEncoder.of_schema(self.model._reader.table.schema)
        self.reading = Reading(self.encoder.schema_)

    def actions(self, table: pd.DataFrame, others: list[str]) -> tuple[Array, Context]:
        """To a model without names for its columns, all but the ``others`` and the cost's are features."""
        context = _context(table, self.cost, self.reading)
        if hasattr(self.model, "feature_names_in_"):
            X: Any = self.reading.read(table)
        else:
            names = [name for name in table if name not in (*others, *context)]
            X = np.column_stack([np.empty((len(table), 0)), *TableEncoder.of_numbers(names).read(table)])
        return self.model.predict(X, context or None), context


def predict(saved: Any, options: Options) -> Iterator[pd.DataFrame]:
    model = _Saved(saved)
    for table, ids in read_new_rows(model.encoder, options):
        with naming(options.data):
            actions, _ = model.actions(table, list(ids))
        yield with_ids(ids, {"prediction": actions})
    model.reading.tell()


def evaluate(saved: Any, options: Options) -> Evaluation:
    model = _Saved(saved)
    cost = model.cost
    table, target = read_labelled(model.encoder, options, [options.split_by])
    roles = role_columns(table, target, options)
    with naming(options.data):
        table, y = _outcomes(table, target, model.reading)
        actions, context = model.actions(table, [target, *roles.values()])
    model.reading.tell()
    ledger = Ledger(cost, read_cases(table, y, None, roles, options.data), context)
    single = np.full(len(y), model.model._policy.survey.start)
    ours, idle = ledger.result(cost.open_actions.as_numbers(actions, "actions")), ledger.result(single)
    size = float(ledger.cases.counted.sum())
    record = evaluation_record(cost.text, ours.value, cost.greater_is_better, len(y)) | {
        "interval": ours.interval,
        "total": ours.value * size,
        "single_action": {"action": cost.open_actions.as_written(single).tolist()[0], "total": idle.value * size},
        "lead": ledger.lead(ours, idle)[0] * size,
    }
    return Evaluation(
        record, [ledger.table(f"{len(y)} rows", {options.model_file: ours, f"{SINGLE} in training": idle})]
    )
