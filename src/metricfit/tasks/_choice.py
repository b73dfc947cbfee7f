"""Which job a command is about."""

from importlib import import_module
from typing import Any, cast

from sklearn.pipeline import Pipeline

from metricfit.files._conll import has_conll_name, looks_like_sentences
from metricfit.metrics import DecisionCost
from metricfit.tasks._task import CommandOptions, Task

# The job of each kind of saved model but a classifier.
_JOBS = {
    "FairClassifier": "fair",
    "FairTable": "fair",
    "GraphTagger": "tag",
    "Matcher": "match",
    "MetricRegressor": "forecast",
    "PairTable": "match",
    "SequenceTagger": "tag",
    "TextTagger": "tag",
}


def task_named(job: str) -> Task:
    """A job is imported only when it is chosen, so that a command waits for no other."""
    return cast(Task, import_module(f"metricfit.tasks._{job}"))


def is_about_outcomes(options: CommandOptions) -> bool:
    return options.cost is not None or DecisionCost.parse((options.metric or "").strip().lower()) is not None


def task_to_fit(options: CommandOptions) -> Task:
    if is_about_outcomes(options):
        return task_named("forecast")
    if options.model == "matching" or options.group or options.left or options.right:
        return task_named("match")
    if options.fairness or (options.sensitive and not options.given("metric", "costs", "gains")):
        return task_named("fair")
    if _is_about_sentences(options):
        return task_named("tag")
    return task_named("classify")


def task_of(saved: Any) -> Task:
    last = saved[-1] if isinstance(saved, Pipeline) else saved
    return task_named(_JOBS.get(type(last).__name__, "classify"))


def _is_about_sentences(options: CommandOptions) -> bool:
    if options.format in ("conll", "conllu") or options.model in ("sequence", "tree"):
        return True
    if options.format is not None or options.model is not None or options.data == "-":
        return False
    surely = options.target is not None
    return has_conll_name(options.data) or looks_like_sentences(options.data, surely, options.reading.encoding)
