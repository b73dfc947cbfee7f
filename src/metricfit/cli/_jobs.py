"""Which module does a command's work.

A job's module has ``run_fit``, ``run_predict`` and ``run_evaluate``. Each takes, by name, the options that it has a
use for; the last two also take the loaded model as ``saved``.
"""

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any

import click

# The options that say how a table is read, which a function takes together as ``**reading``.
_READING = ("delimiter", "decimal", "header", "missing", "dates", "sheet")
# The job of each class of saved model. Any other is a classifier of a table's rows.
_BY_CLASS = {
    **dict.fromkeys(("FairClassifier", "FairTable"), "_fairness"),
    **dict.fromkeys(("Matcher", "PairTable"), "_matching"),
    **dict.fromkeys(("GraphTagger", "SequenceTagger", "TextTagger"), "_tagging"),
}


def _run(function: Callable[..., None], options: dict[str, Any], **extra: Any) -> None:
    """Call a function with the options that the user gave, refusing any that it has no use for."""
    parameters = inspect.signature(function).parameters
    given = {name: value for name, value in options.items() if value is not None and value != ()}
    for option in click.get_current_context().command.params:
        name, flag = str(option.name), option.opts[-1]
        if name in given and name not in parameters and not (name in _READING and "reading" in parameters):
            raise ValueError(f"{flag} does not apply to this kind of model or file; leave it out.")
        if name not in given and name in parameters and parameters[name].default is inspect.Parameter.empty:
            raise click.MissingParameter(param=option)
    if "metric" in given and "costs" in given:
        raise ValueError("--metric and --costs each say how the model is judged; pass only one.")
    function(**given, **extra)


def _job(name: str) -> Any:
    return import_module(f"metricfit.cli.{name}")


def _is_about_sentences(options: dict[str, Any]) -> bool:
    from metricfit.tables._conll import has_conll_name, looks_like_sentences

    format, model, data = options["format"], options["model"], options["data"]
    if format in ("conll", "conllu") or model in ("sequence", "tree"):
        return True
    if format is not None or model is not None or data == "-":
        return False
    return has_conll_name(data) or looks_like_sentences(data, surely=options["target"] is not None)


def fit(options: dict[str, Any]) -> None:
    if options["model"] == "matching" or options["group"] or options["left"] or options["right"]:
        job = "_matching"
    elif options["sensitive"] or options["fairness"]:
        job = "_fairness"
    else:
        job = "_tagging" if _is_about_sentences(options) else "_fit"
    if job != "_tagging" and options["format"] == "table":
        options = options | {"format": None}
    _run(_job(job).run_fit, options)


def compare(options: dict[str, Any]) -> None:
    _run(_job("_compare").run_compare, options)


def apply(command: str, options: dict[str, Any]) -> None:
    from metricfit._model_files import is_model_file, load

    if not is_model_file(options["model"]) and is_model_file(options["data"]):
        raise ValueError(f"The model comes first: metricfit {command} {options['data']} {options['model']}")
    saved = load(options["model"])
    _run(getattr(_job(_BY_CLASS.get(type(saved).__name__, "_apply")), f"run_{command}"), options, saved=saved)
