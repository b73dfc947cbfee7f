"""Which job a command is about."""

from typing import Any

from sklearn.pipeline import Pipeline

from metricfit.files._conll import has_conll_name, looks_like_sentences
from metricfit.metrics import DecisionCost
from metricfit.tasks import _classify, _fair, _forecast, _match, _tag
from metricfit.tasks._task import CommandOptions, Task

_TASKS: tuple[Task, ...] = (_fair, _forecast, _match, _tag, _classify)


def is_about_outcomes(options: CommandOptions) -> bool:
    return options.cost is not None or DecisionCost.parse((options.metric or "").strip().lower()) is not None


def task_to_fit(options: CommandOptions) -> Task:
    if is_about_outcomes(options):
        return _forecast
    if options.model == "matching" or options.group or options.left or options.right:
        return _match
    if options.fairness or (options.sensitive and not options.given("metric", "costs", "gains")):
        return _fair
    if _is_about_sentences(options):
        return _tag
    return _classify


def task_of(saved: Any) -> Task:
    last = saved[-1] if isinstance(saved, Pipeline) else saved
    return next(task for task in _TASKS if isinstance(last, task.SAVED))


def _is_about_sentences(options: CommandOptions) -> bool:
    if options.format in ("conll", "conllu") or options.model in ("sequence", "tree"):
        return True
    if options.format is not None or options.model is not None or options.data == "-":
        return False
    surely = options.target is not None
    return has_conll_name(options.data) or looks_like_sentences(options.data, surely, options.reading.encoding)
