"""The job of a numeric target that is judged by a cost. A command that only predicts does not import its fit."""

from metricfit.report._results import TextTable
from metricfit.tasks._forecast_saved import evaluate as evaluate
from metricfit.tasks._forecast_saved import predict as predict
from metricfit.tasks._task import READING, CommandOptions, Fitted

_COLUMNS = {"target", "drop", "keep", "category", "weight", "time", "split_by", "censored"}
_COST = {"cost", "metric", "bounds", "actions", "together", "item", "order", "subject_to"}
_FITTING = READING | _COLUMNS | _COST | {"model", "seed", "report", "jobs", "time_limit", "monotone"}
TAKES = {
    "fit": _FITTING,
    "compare": _FITTING | {"folds"},
    "predict": READING | {"id", "quantiles", "reasons", "force", "subject_to", "scores"},
    "evaluate": READING | {"target", "weight", "split_by"},
}
NEEDS = ("target",)


def fit(options: CommandOptions) -> Fitted:
    from metricfit.tasks import _forecast_fit

    return _forecast_fit.fit(options)


def compare(options: CommandOptions) -> tuple[TextTable, str | None]:
    from metricfit.tasks import _forecast_fit

    return _forecast_fit.compare(options)
