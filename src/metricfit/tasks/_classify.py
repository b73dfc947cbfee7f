"""The job of a classifier of a table's rows. A command that only predicts does not import its fit."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from metricfit._caller import note
from metricfit._checks import Array, naming
from metricfit.metrics._planning import Planning
from metricfit.plans._table import read_plan_columns
from metricfit.report._goal import Answers
from metricfit.report._judges import MAX_CLASSES, LabelJudge
from metricfit.report._results import Confusion, TextTable, by_group
from metricfit.tasks._plans import note_binding
from metricfit.tasks._reading import read_labelled, read_new_rows, with_ids
from metricfit.tasks._saved import Inputs, SavedClassifier
from metricfit.tasks._target import group_codes
from metricfit.tasks._task import CHOOSING, READING, TUNING, CommandOptions, Evaluated, Fitted
from metricfit.tasks._validation import evaluation
from metricfit.tasks._watch import Watch, note_if_trained_on

_JUDGING = {"metric", "costs", "gains", "levels", "weight", "time", "split_by", "model", "confidence", "seed", "report"}
TAKES = {
    "fit": READING | CHOOSING | _JUDGING | {"sensitive", "jobs"}.union(*TUNING.values()),
    "compare": READING | CHOOSING | _JUDGING | {"folds", "jobs"},
    "predict": READING | {"id", "scores", "reasons", "force", "subject_to", "top"},
    "evaluate": READING | {"target", "weight", "split_by"},
}
NEEDS = ("target",)


def fit(options: CommandOptions) -> Fitted:
    from metricfit.tasks import _classify_fit

    return _classify_fit.fit(options)


def compare(options: CommandOptions) -> tuple[TextTable, str | None]:
    from metricfit.tasks import _classify_fit

    return _classify_fit.compare(options)


def predict(saved: Any, options: CommandOptions) -> Iterator[pd.DataFrame]:
    model = SavedClassifier(saved)
    if model.goal.metric.takes_scores and not (options.scores or options.top):
        note(f"This model was trained to rank rows ({model.goal.name}); --scores writes the score to sort them by.")
    if options.top and options.subject_to:
        raise ValueError(
            f"Pass --top or --subject-to, not both; --subject-to 'sum(action) == {options.top}' is the same."
        )
    watch, is_whole = Watch(saved, options), bool(options.top or options.subject_to)
    for table, ids in read_new_rows(model.encoder, options, model.text_columns, is_whole):
        with naming(options.data):
            inputs = model.inputs(table, list(ids))
            columns, actions = model.columns(inputs, options.scores, _shared(model, inputs, table, options))
            towards = model.towards(actions) if options.reasons and actions is not None else None
            told = {"costs": inputs.costs, "sensitive_features": inputs.groups}
            columns |= watch.see(inputs.raw, table, towards, inputs.names, **told)
        yield with_ids(ids, columns)
    watch.finish()
    model.reading.tell()


def _shared(model: SavedClassifier, inputs: Inputs, table: pd.DataFrame, options: CommandOptions) -> Array | None:
    """Return the actions under ``--top`` or ``--subject-to``, if either is given."""
    if not (options.top or options.subject_to):
        return None
    choices = model.classifier._choices(inputs.X, inputs.costs, inputs.groups)
    if options.top:
        return choices.top(options.top)
    columns = read_plan_columns(Planning.of(subject_to=options.subject_to), table, model.reading)
    solved = model.classifier._planned(choices, options.subject_to, columns, None, with_prices=True)
    note_binding(solved.constraints(), model.goal.is_money)
    return solved.written


def evaluate(saved: Any, options: CommandOptions) -> Evaluated:
    model = SavedClassifier(saved)
    goal = model.goal
    if hasattr(model.classifier, "estimators_"):
        raise ValueError("This model has several outputs; evaluate takes one target, so use score from Python.")
    table, target = read_labelled(model.encoder, options, [*model.text_columns, options.split_by])
    inputs, cases = model.labelled(table, target, options)
    with naming(options.data):
        answers = goal.answers(model.classifier, inputs.X, inputs.costs, inputs.groups, goal.metric.takes_scores)
    model.reading.tell()
    note_if_trained_on(saved, inputs.raw, options.data)
    if inputs.groups is None:
        return _evaluation(LabelJudge(goal, cases), answers, options.model_file)
    judge = LabelJudge(goal, replace(cases, sensitive=group_codes(inputs.groups)))
    result = _evaluation(judge, answers, options.model_file)
    result.tables.extend(by_group(judge, answers, name, cells.to_numpy()) for name, cells in inputs.groups.items())
    return result


def _evaluation(judge: LabelJudge, answers: Answers, name: str) -> Evaluated:
    goal, cases = judge.goal, judge.cases
    action = goal.idle_action(cases.y) if goal.is_money else None
    baseline = ("doing_nothing", action, goal.always(action, len(cases))) if goal.is_money else None
    result = evaluation(judge, answers, name, baseline)
    confusion = Confusion.of(goal, cases.y, answers.actions, cases.weights)
    result.record.update(
        pos_label=goal.metric.pos_label,
        confusion={"truth": confusion.truths, "predicted": confusion.actions, "counts": confusion.counts.tolist()},
    )
    if len(confusion.actions) <= MAX_CLASSES:
        result.tables.append(confusion.table())
    return result
