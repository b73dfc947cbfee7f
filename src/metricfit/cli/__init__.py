"""The command line: its options. Each command imports its work when it runs, so that ``--help`` is instant."""

import functools
import gc
from collections.abc import Callable
from typing import Any

import click

from metricfit._version import __version__
from metricfit.cli._terminal import Commands

_INPUT = click.Path(exists=True, dir_okay=False, allow_dash=True)
_TABLE_MODELS = ("linear", "rbf", "poly", "boosted", "auto")
_MODEL = click.Path(exists=True, dir_okay=False)


@functools.cache
def _commands() -> Any:
    """Imports make many objects and no garbage, so collecting among them would add a fifth to a short command."""
    gc.disable()
    try:
        from metricfit.cli import _run
    finally:
        gc.freeze()
        gc.enable()
    return _run


def _delimiter(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value or "", value)
    if value is not None and (len(value) != 1 or value in '"\r\n'):
        raise click.BadParameter(f"{value!r} is not one character, 'tab' or 'space'.")
    return value


def _encoding(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    try:
        "a".encode(value or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{value!r} is no known encoding; try utf-8, cp1252, cp1251 or shift_jis.") from None
    return value


def _together(*options: Callable[..., Any]) -> Callable[..., Any]:
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def _keep_traceback(context: click.Context, parameter: click.Parameter, value: bool) -> None:
    if value:
        context.meta["traceback"] = True


_traceback_option = click.option(
    "--traceback", is_flag=True, expose_value=False, callback=_keep_traceback, help="Show where an error arose."
)
_SEED = click.IntRange(0, 2**32 - 1)
_encoding_option = click.option(
    "--encoding", metavar="NAME", callback=_encoding, help="Of text files.  [default: detect]"
)
_decimal_option = click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.  [default: detect]")
_reading_options = _together(
    _encoding_option,
    click.option("--delimiter", metavar="CHAR", callback=_delimiter, help="What separates cells.  [default: detect]"),
    _decimal_option,
    click.option("--header/--no-header", default=None, help="Whether the first row holds names.  [default: detect]"),
    click.option("--missing", metavar="TEXT", multiple=True, help="One more mark of a missing cell; repeatable."),
    click.option(
        "--dates", type=click.Choice(["dmy", "mdy", "ymd"]), help="The order of day, month and year.  [default: detect]"
    ),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook.  [default: the only table]"),
)
_metric_options = _together(
    click.option(
        "--metric", metavar="SPEC", help="A name or formula; see `metricfit metrics`. A fit defaults to accuracy."
    ),
    click.option(
        "--costs", type=_MODEL, help="A table of costs, in place of --metric: true classes down, actions across."
    ),
    click.option("--gains", type=_MODEL, help="A table of profits, laid out as --costs is."),
    click.option("--levels", metavar="A,B,C", help="The order of the classes, for absolute, squared or qwk."),
    click.option("--confidence", type=float, help="Meet constraints with a margin, at a level such as 0.9."),
)
_model_output = click.option(
    "-o", "--output", metavar="MODEL", required=True, type=click.Path(dir_okay=False), help="The file to write."
)
_known_target_option = click.option(
    "--target", metavar="COLUMN", help="The column of true labels.  [default: as in training]"
)
_weight_option = click.option("--weight", metavar="COLUMN", help="Count each row as that many rows.")
_rows_options = _together(
    _weight_option,
    click.option("--split-by", metavar="COLUMN", help="Keep rows with the same value together, as one group."),
)
_jobs_option = click.option(
    "--jobs", type=int, metavar="N", help="The folds to fit at once; -1 for every core.  [default: by size]"
)
_report_option = click.option(
    "--report", metavar="PAGE.html", type=click.Path(dir_okay=False), help="Also write a page of results."
)
_subject_option = click.option(
    "--subject-to", metavar="CONSTRAINT", multiple=True, help="Such as 'sum(price*action) <= 500'; repeatable."
)
_task_options = _together(
    click.argument("data", type=_INPUT),
    click.option(
        "--target", metavar="COLUMN", help="The column to predict. For sentences, the last or UPOS by default."
    ),
    _metric_options,
    click.option(
        "--cost", metavar="FORMULA", help="For a numeric target: a formula of outcome, action and columns, or a name."
    ),
    click.option(
        "--bounds", metavar="LOW,HIGH", help="With --cost: the range of actions. Each is a number, a column or empty."
    ),
    click.option("--actions", metavar="LIST", help="With --cost: integer, or a list such as sell=-1,hold=0,buy=1."),
    click.option("--together", metavar="COLUMN", multiple=True, help="With --cost: it names each plan; repeatable."),
    click.option("--item", metavar="COLUMN", help="With --cost: what recurs across plans, such as a product."),
    click.option("--order", metavar="COLUMN", help="With --cost: a plan's order.  [default: that of the file]"),
    _subject_option,
    click.option("--positive", metavar="LABEL", help="The positive class.  [default: 1, true or yes; else the rarer]"),
    click.option("--drop", metavar="COLUMN", multiple=True, help="Leave out a column; repeatable, or a list: A,B."),
    click.option("--keep", metavar="COLUMN", multiple=True, help="Use a column that looks like an identifier."),
    click.option("--category", metavar="COLUMN", multiple=True, help="Read a column as codes, not as numbers."),
    click.option(
        "--exact-labels", is_flag=True, default=None, help="Merge no spellings of labels, and keep NA as one."
    ),
    _rows_options,
    click.option("--time", metavar="COLUMN", help="Validate on later rows, by this column of dates or numbers."),
    click.option("--seed", type=_SEED, metavar="N", help="As random_state in Python.  [default: a fixed seed]"),
)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="metricfit")
@_traceback_option
def main() -> None:
    """Train a model on the metric it will be judged by.

    \b
    metricfit fit loans.csv --target defaulted --metric f2 -o loans.model
    metricfit predict loans.model applications.csv -o decisions.csv
    """


@main.command(short_help="Fit a model to a table or to sentences, and save it.")
@_task_options
@_model_output
@click.option(
    "--model",
    type=click.Choice([*_TABLE_MODELS, "sequence", "tree", "matching"]),
    help="The kind of model.  [default: auto; sequence for sentences]",
)
@click.option("--format", type=click.Choice(["table", "conll", "conllu"]), help="What DATA is.  [default: detect]")
@click.option("-C", "C", type=float, help="Linear or kernel: the weight of the loss against the penalty.")
@click.option("--smoothing", type=float, help="From 0, the published loss, to inf, log loss.")
@click.option("--gamma", type=float, help="The scale of an rbf or poly kernel.")
@click.option("--monotone", metavar="COLUMN=+", multiple=True, help="The score only rises with it, or with =- falls.")
@click.option("--time-limit", type=float, metavar="SECONDS", help="For the automatic model; the rivals come on top.")
@click.option("--censored", metavar="COLUMN", help="With --cost: true where the outcome is only a lower bound.")
@click.option("--search/--no-search", default=None, help="Linear or kernel: tune.  [default: on small data]")
@_report_option
@click.option(
    "--sensitive", metavar="COLUMN", multiple=True, help="A column of groups, for --fairness, gap or worst; repeatable."
)
@click.option(
    "--fairness",
    type=click.Choice(["demographic_parity", "equal_opportunity", "equalized_odds"]),
    help="Fairness: what must be equal across groups.  [default: demographic_parity]",
)
@click.option("--tolerance", type=float, help="Fairness: by how much the groups' rates may differ.  [default: 0]")
@click.option("--group", metavar="COLUMN", help="Matching: the column that names each example.")
@click.option("--left", metavar="COLUMN", help="Matching: the column that names a pair's left item.")
@click.option("--right", metavar="COLUMN", help="Matching: the column that names a pair's right item.")
@_jobs_option
@_reading_options
@_traceback_option
def fit(**options: Any) -> None:
    """Fit a model to a table, or to sentences in CoNLL form, and save it.

    A table gets the automatic model, a blend of several kinds. -C, --smoothing, --search and --no-search choose a
    linear one, and --gamma a Gaussian kernel. Its result on held-out rows is shown beside doing nothing, logistic
    regression and LightGBM.
    """
    _commands().fit(options)


@main.command()
@click.argument("model_file", metavar="MODEL", type=_MODEL)
@click.argument("data", type=_INPUT)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="Write here, not to standard output.",
)
@click.option("--id", metavar="COLUMN", multiple=True, help="Copy this column to the output; repeatable.")
@click.option("--scores", is_flag=True, default=None, help="Add scores, probabilities and expected costs.")
@_subject_option
@click.option("--top", type=click.IntRange(1), metavar="N", help="Act on the N rows where the metric gains most.")
@click.option("--reasons", type=click.IntRange(1), metavar="N", help="Add the N columns that most drove each decision.")
@click.option("--quantiles", metavar="0.1,0.9", help="Add these quantiles of a numeric outcome.")
@click.option("--force", is_flag=True, default=None, help="Predict even if the file looks broken.")
@click.option("--seed", type=_SEED, metavar="N", help="Fairness: draw decisions from the probabilities.")
@_reading_options
@_traceback_option
def predict(**options: Any) -> None:
    """Write a CSV with a prediction for each row, in order.

    --subject-to takes the place of any constraints that the model was saved with.
    """
    _commands().predict(options)


@main.command()
@click.argument("model_file", metavar="MODEL", type=_MODEL)
@click.argument("data", type=_INPUT)
@_known_target_option
@_rows_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--plot", type=click.Path(dir_okay=False), help="Fairness: draw error against violation in this file.")
@_reading_options
@_traceback_option
def evaluate(**options: Any) -> None:
    """Score a saved model on labelled rows, with an interval."""
    _commands().evaluate(options)


@main.command(short_help="Compare new rows with those of training.")
@click.argument("model_file", metavar="MODEL", type=_MODEL)
@click.argument("data", type=_INPUT)
@_known_target_option
@_weight_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_report_option
@_reading_options
@_traceback_option
def check(**options: Any) -> None:
    """Say which columns have moved since training, and how the model is likely to fare on these rows.

    If the file has the target column, the result is measured. The exit code is 1 if the rows have changed, are broken
    or no longer fit the model's probabilities, and otherwise 0.
    """
    if _commands().check(options):
        raise SystemExit(1)


@main.command()
@_task_options
@click.option("--model", type=click.Choice(_TABLE_MODELS), help="The kind of model.  [default: linear]")
@click.option("--folds", type=click.IntRange(2), metavar="N", help="The folds of cross-validation.  [default: 10]")
@_jobs_option
@_report_option
@_reading_options
@_traceback_option
def compare(**options: Any) -> None:
    """Find out whether training on the metric helps on this data.

    It cross-validates log loss at its usual decision and at its best, beside training on the metric. With --cost,
    the rivals are forecasts with their cheapest action.
    """
    _commands().compare(options)


@main.command(short_help="Decide for a new metric, costs, base rate or recent rows, without training.")
@click.argument("model_file", metavar="MODEL", type=_MODEL)
@_model_output
@_metric_options
@click.option("--prevalence", metavar="SHARE", help="The positive class's share of the rows to come, or A=0.7,B=0.3.")
@click.option("--data", type=_INPUT, help="Recent rows, best with their labels: a random sample, new to the model.")
@_known_target_option
@_rows_options
@_reading_options
@_traceback_option
def retune(**options: Any) -> None:
    """Save a copy of a table's classifier that decides for a new metric, costs, confidence or base rate.

    Nothing is trained: the decision is set on the held-out scores that the fit kept, or on the labelled rows of
    --data. What is left out stays as it was.
    """
    _commands().retune(options)


@main.command()
@click.argument("model_file", metavar="MODEL", type=_MODEL)
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False), help="The ONNX file to write.")
@_traceback_option
def export(**options: Any) -> None:
    """Write a model as one ONNX file, from raw columns to the decision."""
    _commands().export(options)


@main.command()
def metrics() -> None:
    """List the metrics, and show how to write your own."""
    from metricfit.cli._catalogue import run_metrics

    run_metrics()


@main.command()
def demo() -> None:
    """Fit, save, load and predict, on data bundled with scikit-learn."""
    from metricfit.cli._demo import run_demo

    run_demo(main)
