"""Each command's course: check its options, call its job, then print and write the results."""

import os
from collections.abc import Collection, Sequence
from typing import Any

import click

import metricfit
from metricfit._caller import note
from metricfit._model_files import is_model_file, load, save
from metricfit.cli._output import check_output, write_output, write_table
from metricfit.cli._terminal import print_json, print_tables, print_text
from metricfit.files._read import ReadOptions
from metricfit.tasks._choice import is_about_outcomes, task_named, task_of, task_to_fit
from metricfit.tasks._task import READING, CommandOptions, Task

Flags = dict[str, Any]
_EVERY_JOB = frozenset({"data", "output", "model_file", "as_json"})


def _given(flags: Flags) -> Flags:
    return {name: value for name, value in flags.items() if value is not None and value != ()}


def _options(flags: Flags) -> CommandOptions:
    given = _given(flags)
    given.pop("as_json", None)
    if len(judges := [f"--{name}" for name in ("metric", "costs", "gains", "cost") if name in given]) > 1:
        raise ValueError(f"{' and '.join(judges)} each say how the model is judged; pass only one.")
    reading = ReadOptions(**{name: given.pop(name) for name in READING & set(given)})
    options = CommandOptions(**given, reading=reading, verbose=1)
    for path in filter(None, (options.output, options.report, options.plot)):
        check_output(path, options.data, options.model_file, options.costs, options.gains)
    if options.report and os.path.realpath(options.report) == os.path.realpath(options.output):
        raise ValueError(f"--report and --output are both {options.report}; give each its own name.")
    return options


def _check_flags(flags: Flags, takes: Collection[str], needs: Sequence[str] = ()) -> None:
    """Refuse a flag that would have no effect, and ask for one that the job needs."""
    given = _given(flags)
    if given.get("format") == "table":
        del given["format"]  # it has chosen the job already
    for option in click.get_current_context().command.params:
        if option.name in given and option.name not in takes and option.name not in _EVERY_JOB:
            raise ValueError(f"{option.opts[-1]} does not apply to this kind of model or file; leave it out.")
        if option.name in needs and option.name not in given:
            raise click.MissingParameter(param=option)


def _load(command: str, flags: Flags) -> Any:
    model_file, data = flags["model_file"], flags["data"]
    if not is_model_file(model_file) and is_model_file(data):
        raise ValueError(f"The model comes first: metricfit {command} {data} {model_file}")
    return load(model_file)


def _open(command: str, flags: Flags) -> tuple[Task, Any]:
    """Return the job of a saved model, and the model."""
    saved = _load(command, flags)
    task = task_of(saved)
    _check_flags(flags, task.TAKES[command])
    return task, saved


def fit(flags: Flags) -> None:
    options = _options(flags)
    task = task_to_fit(options)
    if options.subject_to and "subject_to" not in task.TAKES["fit"] and "subject_to" in task.TAKES["predict"]:
        raise ValueError("A classifier is fitted without its constraints; pass --subject-to to `metricfit predict`.")
    _check_flags(flags, task.TAKES["fit"], task.NEEDS)
    fitted = task.fit(options)
    print_tables(fitted.tables)
    save(fitted.model, options.output)
    note(f"Saved {options.output}, fitted on {fitted.fitted_on}.")
    if options.report and fitted.page is None:
        raise ValueError(f"{options.report} was not written, since no rows could be held out to report on.")
    if options.report and fitted.page:
        write_output(fitted.page.encode(), options.report, "the report")


def retune(flags: Flags) -> None:
    from metricfit.tasks import _retune

    options = _options(flags)
    if not options.data and (unused := sorted(READING & _given(flags).keys() - {"encoding", "decimal"})):
        raise ValueError(f"--{unused[0]} says how to read recent rows; pass their file as --data.")
    retuned = _retune.retune(load(options.model_file), options)
    print_tables(retuned.tables)
    save(retuned.model, options.output)
    note(f"Saved {options.output}, with its decision set on {retuned.fitted_on}.")


def predict(flags: Flags) -> None:
    task, saved = _open("predict", flags)
    options = _options(flags)
    answers = task.predict(saved, options)
    if isinstance(answers, str):
        write_output(answers.encode(), options.output, "the tagged sentences")
    else:
        write_table(answers, options.output)


def evaluate(flags: Flags) -> None:
    task, saved = _open("evaluate", flags)
    options = _options(flags)
    evaluation = task.evaluate(saved, options)
    if flags["as_json"]:
        print_json(evaluation.record)
    else:
        print_tables(evaluation.tables)
    if options.plot and evaluation.picture:
        write_output(evaluation.picture, options.plot, "the plot")


def check(flags: Flags) -> bool:
    """Return whether the rows have changed."""
    from metricfit.tasks import _check

    options = _options(flags)
    checked = _check.check(_load("check", flags), options)
    if flags["as_json"]:
        print_json(checked.record)
    else:
        print_text(f"{checked.summary}\n")
        print_tables(checked.tables)
    if options.report and checked.page:
        write_output(checked.page.encode(), options.report, "the report")
    return checked.has_changed


def compare(flags: Flags) -> None:
    options = _options(flags)
    task: Any = task_named("forecast" if is_about_outcomes(options) else "classify")
    _check_flags(flags, task.TAKES["compare"], task.NEEDS)
    table, page = task.compare(options)
    print_tables([table._replace(footnote="")])
    print_text(f"\n{table.footnote}")
    if options.report and page:
        write_output(page.encode(), options.report, "the report")


def export(flags: Flags) -> None:
    options = _options(flags)
    metricfit.export(load(options.model_file), options.output)
    note(f"Saved {options.output}, and checked its answers against the model's.")
