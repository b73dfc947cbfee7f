"""``fit``, ``predict``, ``evaluate`` and ``compare`` for a numeric target that is judged by a cost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from metricfit._caller import note
from metricfit._checks import Array, Floats, Ints, check_number, listing, naming, plain
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators._table_model import TableModel
from metricfit.estimators.regressor._regressor import MetricRegressor
from metricfit.learning._own_folds import keeping_folds
from metricfit.metrics._decision_cost import Context, DecisionCost, as_outcomes
from metricfit.model.schema._cells import GAPS, as_text, refuse_cells
from metricfit.model.schema._schema import Reading, Schema
from metricfit.report._cases import Cases
from metricfit.report._goal import Answers, Goal
from metricfit.report._judges import OutcomeJudge
from metricfit.report._own_folds import Rechosen, rechosen
from metricfit.report._results import TextTable
from metricfit.report._validation import OURS, Answerer, Dataset, Validation
from metricfit.tasks._cores import sharing_cores
from metricfit.tasks._cost_flags import cost_of
from metricfit.tasks._labelled import with_sampling
from metricfit.tasks._leaks import note_leaks_of_number
from metricfit.tasks._monotone import monotone_of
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
from metricfit.tasks._rivals import forecast_rivals
from metricfit.tasks._roles import read_cases, role_columns
from metricfit.tasks._task import READING, CommandOptions, Evaluated, Fitted
from metricfit.tasks._validation import cross_validate, evaluation, note_blending, results_of, same_answer
from metricfit.tasks._watch import Watch, note_if_trained_on

_COLUMNS = {"target", "drop", "keep", "category", "weight", "time", "split_by", "censored"}
_FITTING = (
    READING
    | _COLUMNS
    | {"cost", "metric", "bounds", "actions", "model", "seed", "report", "jobs", "time_limit", "monotone"}
)
TAKES = {
    "fit": _FITTING,
    "compare": _FITTING | {"folds"},
    "predict": READING | {"id", "quantiles", "reasons", "force"},
    "evaluate": READING | {"target", "weight", "split_by"},
}
NEEDS = ("target",)


def fit(options: CommandOptions) -> Fitted:
    options = replace(options, model=options.model or "auto")
    model, rows, unused, censored = _read_job(options)
    encoder = rows.encoder
    assert encoder is not None
    note_leaks_of_number(rows.frame, rows.cases.y, str(encoder.target))
    if is_blend := options.model == "auto":
        note_blending(options)
    with sharing_cores(options.jobs, len(rows.cases) * len(rows.values), is_blend):
        fitted = clone(model).set_params(verbose=options.verbose)
        with keeping_folds() as own_folds:
            rows = _fit(fitted, rows, censored)
        saved = TableModel.of(encoder, fitted.set_params(verbose=0))
        own = None
        if is_blend and own_folds:
            own = rechosen(fitted, own_folds[0], rows.cases, lambda actions, _: Answers(actions))
        validation = _validate(model, rows, options, own)
    _note_if_constant(fitted, rows, validation)
    return Fitted(saved, f"all {len(rows.cases)} rows", *results_of(validation, rows, options, unused, model=saved))


def compare(options: CommandOptions) -> tuple[TextTable, str | None]:
    """Return the results, and the page of ``--report``."""
    options = replace(options, model=options.model or "linear", folds=options.folds or 10)
    model, rows, unused, censored = _read_job(options)
    with sharing_cores(options.jobs, len(rows.cases) * len(rows.values)):
        rows = rows if censored is None else _fit(clone(model), rows, censored)
        tables, page = results_of(_validate(model, rows, options), rows, options, unused)
    if not tables:
        raise ValueError(f"{options.data} has too few rows, groups or times to hold some out.")
    return tables[0], page


def _fit(model: Any, rows: Dataset, censored: Array | None = None) -> Dataset:
    """Fit a model, and return the rows with its estimates of the censored outcomes.

    The folds of its own choices keep to the groups and times of the rows, if there are enough.
    """
    cases, cv = rows.cases, model.cv
    folds = [] if cases.times is None else cases.folds(cv, 0)
    y = model.set_params(cv=folds or cv)._fit(rows.frame, cases.y, cases.weights, None, cases.groups, censored)
    model.set_params(cv=cv)
    if censored is not None:
        note(f"{censored.sum()} row(s) are censored. The results count an estimate of their outcomes, for every model.")
    return replace(rows, cases=replace(cases, y=y))


def _validate(model: Any, rows: Dataset, options: CommandOptions, own: Rechosen | None = None) -> Validation | None:
    cost, seed = cost_of(options), options.seed or 0

    def learn(training: Dataset) -> Answerer:
        _fit(twin := clone(model), training)
        # A shuffled column still prices each row as it did, since context is passed apart.
        return lambda new: _answers(cost, twin.predict(new.frame, new.cases.context(cost.columns) or None))

    contenders = {OURS: learn} | forecast_rivals(cost, rows.cases, seed)
    return cross_validate(contenders, rows, _judge(cost, rows.cases, seed), options, own)


def _note_if_constant(model: MetricRegressor, rows: Dataset, validation: Validation | None) -> None:
    cost = model._metric

    def predict(places: Ints) -> Array:
        return _answers(cost, model.predict(rows.frame[places], rows.cases[places].context(cost.columns) or None))[0]

    if (action := same_answer(validation, predict, len(rows.cases))) is not None:
        note(
            f"The model gives every row the same answer, {plain(cost.open_actions.as_written(np.array([action]))[0])!r}"
            ": it found nothing cheaper. Check the cost and its bounds, or try --cost rmse or --cost pinball@0.9."
        )


def _answers(cost: DecisionCost, actions: Array) -> Answers:
    return Answers(cost.open_actions.as_numbers(actions, "actions"))


def _judge(cost: DecisionCost, cases: Cases, seed: int = 0) -> OutcomeJudge:
    return OutcomeJudge(Goal(cost, np.empty(0), gains=cost.greater_is_better), cases, seed)


def _stacked(context: Context, cost: DecisionCost) -> Floats | None:
    """Return the columns that the cost names, as ``Cases.costs`` holds them."""
    return np.column_stack([context[name] for name in cost.columns]) if cost.columns else None


def _read_job(options: CommandOptions) -> tuple[MetricRegressor, Dataset, list[str], Array | None]:
    """Return an unfitted model, the rows that have an outcome, the columns left out, and which rows are censored."""
    cost, kind = cost_of(options), options.model
    if kind not in ("linear", "boosted", "auto"):
        raise ValueError(f"--model {kind} does not apply to a numeric target; pass linear, boosted or auto.")
    table = read_training(options, [options.split_by])
    target = find_column(table, str(options.target), options.data, "--target")
    found = {name: find_column(table, name, options.data, "the cost names it") for name in cost.columns}
    if target in found.values():
        raise ValueError(f"The cost names the target {target!r}, which is not known in time; write `outcome` for it.")
    if len(set(found.values())) < len(found):
        raise ValueError(f"The cost spells one column in two ways, among {listing(found)}; write it alike each time.")
    table = table.rename(columns={theirs: ours for ours, theirs in found.items()})
    roles = role_columns(table, target, options)
    with naming(options.data):
        table, y = _outcomes(table, target, reading := Reading(Schema()))
        context = _context(table, cost, reading)
        censored = _censored(table[roles["--censored"]]) if "--censored" in roles else None
    cases = read_cases(table, y, _stacked(context, cost), roles, options.data)

    encoder = _fit_encoder(table, target, roles, cost.columns, options)
    values = encoder.read(table)
    unused = [name for name in table if name not in (target, *(column.name for column in encoder.columns_))]
    rows = Dataset(with_sampling(cases, encoder.frame(values), is_number=True), values, encoder)
    limit = None if options.time_limit is None else check_number(options.time_limit, "--time-limit")
    model = MetricRegressor(
        cost, model=kind, time_limit=limit, monotone=monotone_of(options.monotone), random_state=options.seed
    )
    return model, rows, unused, censored


def _censored(cells: pd.Series) -> Array:
    texts = as_text(cells)
    is_true, is_false = (np.isin(texts, words.split()) for words in ("1 1.0 true t yes y", "0 0.0 false f no n"))
    refuse_cells(cells, ~(is_true | is_false), "--censored needs true or false, yes or no, or 1 or 0")
    return is_true


def _fit_encoder(
    table: pd.DataFrame, target: str, roles: dict[str, str], outside: Sequence[str], options: CommandOptions
) -> TableEncoder:
    """Fit an encoder that keeps the cost's ``outside`` columns, as numbers."""
    dropped = named_columns(table, options.drop, options.data, "--drop")
    kept = named_columns(table, options.keep, options.data, "--keep")
    codes = named_columns(table, options.category, options.data, "--category")
    if coded := [name for name in outside if name in codes]:
        raise ValueError(f"The cost needs numbers in {listing(coded)}, not codes; leave out --category.")
    if needed := [name for name in dropped if name in outside]:
        raise ValueError(f"The best action depends on {listing(needed)}, which the cost names; take it out of --drop.")
    # Like the automatic classifier, a regressor makes its own features.
    choices = replace(options, model="auto", keep=[*kept, *outside])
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
        self.encoder = saved[0] if has_encoder else TableEncoder.of_schema(self.model._schema)
        self.reading = Reading(self.encoder.schema_)

    def read(self, table: pd.DataFrame, others: list[str]) -> tuple[Any, Context]:
        """To a model without names for its columns, all but the ``others`` and the cost's are features."""
        context = _context(table, self.cost, self.reading)
        if hasattr(self.model, "feature_names_in_"):
            X: Any = self.reading.read(table)
        else:
            names = [name for name in table if name not in (*others, *context)]
            X = np.column_stack([np.empty((len(table), 0)), *TableEncoder.of_numbers(names).read(table)])
        return X, context


def predict(saved: Any, options: CommandOptions) -> Iterator[pd.DataFrame]:
    model, levels, watch = _Saved(saved), _levels(options.quantiles), Watch(saved, options)
    for table, ids in read_new_rows(model.encoder, options):
        with naming(options.data):
            X, context = model.read(table, list(ids))
            answers = {"prediction": model.model.predict(X, context or None)}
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
    model = _Saved(saved)
    cost = model.cost
    table, target = read_labelled(model.encoder, options, [options.split_by])
    roles = role_columns(table, target, options)
    with naming(options.data):
        table, y = _outcomes(table, target, model.reading)
        X, context = model.read(table, [target, *roles.values()])
        actions = model.model.predict(X, context or None)
    model.reading.tell()
    note_if_trained_on(saved, X, options.data)
    judge = _judge(cost, read_cases(table, y, _stacked(context, cost), roles, options.data))
    single = np.full(len(y), model.model._policy.single_action)
    baseline = "single_action", cost.open_actions.as_written(single[:1]).tolist()[0], Answers(single)
    result = evaluation(judge, _answers(cost, actions), options.model_file, baseline)
    result.record.update(metric=cost.text)
    return result
