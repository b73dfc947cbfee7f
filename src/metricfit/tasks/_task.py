"""What every job is given, and what it returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Protocol

import pandas as pd

from metricfit.files._read import ReadOptions
from metricfit.report._results import TextTable

# The options that say how a table is read, and those that choose its columns for a fit.
READING = frozenset(option.name for option in fields(ReadOptions))
CHOOSING = frozenset({"target", "positive", "drop", "keep", "category", "exact_labels"})
# The options of each kind of classifier. Without --model, the first kind that takes all those given is fitted.
TUNING = {
    "auto": {"monotone", "time_limit"},
    "linear": {"C", "smoothing", "search"},
    "rbf": {"C", "smoothing", "search", "gamma"},
    "poly": {"C", "smoothing", "search", "gamma"},
    "boosted": {"smoothing"},
}


@dataclass(frozen=True, kw_only=True)
class CommandOptions:
    """What the user asked for, under the names of the flags. None leaves the choice to the job."""

    data: str = ""
    output: str = "-"
    model_file: str = ""
    format: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)

    target: str | None = None
    positive: str | None = None
    levels: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    category: Sequence[str] = ()
    exact_labels: bool = False
    weight: str | None = None
    time: str | None = None
    split_by: str | None = None
    censored: str | None = None
    sensitive: Sequence[str] = ()
    group: str | None = None
    left: str | None = None
    right: str | None = None

    metric: str | None = None
    costs: str | None = None
    gains: str | None = None
    cost: str | None = None
    bounds: str | None = None
    actions: str | None = None
    together: Sequence[str] = ()
    item: str | None = None
    order: str | None = None
    subject_to: Sequence[str] = ()
    confidence: float | None = None
    prevalence: str | None = None
    fairness: str | None = None
    tolerance: float | None = None

    model: str | None = None
    C: float | None = None
    smoothing: float | None = None
    gamma: float | None = None
    search: bool | None = None
    monotone: Sequence[str] = ()
    time_limit: float | None = None
    seed: int | None = None
    folds: int | None = None
    jobs: int | None = None
    verbose: int = 0

    id: Sequence[str] = ()
    scores: bool = False
    top: int | None = None
    reasons: int | None = None
    quantiles: str | None = None
    force: bool = False
    report: str | None = None
    plot: str | None = None

    def given(self, *names: str) -> dict[str, Any]:
        """Return those of the named options that the user gave."""
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


class Fitted(NamedTuple):
    """A model to save, the words that follow "fitted on", its held-out results, and the page of ``--report``."""

    model: Any
    fitted_on: str
    tables: list[TextTable]
    page: str | None = None


class Evaluated(NamedTuple):
    """The results of ``evaluate``, for programs and for people. ``picture`` is the file that ``--plot`` asks for."""

    record: dict[str, Any]
    tables: list[TextTable]
    picture: bytes | None = None


class Task(Protocol):
    """One kind of job. Each is a module with these names, listed in ``_choice.py``."""

    @property
    def TAKES(self) -> Mapping[str, frozenset[str]]:
        """For each command, the options that have an effect. Any other is refused."""

    @property
    def NEEDS(self) -> tuple[str, ...]:
        """The options that a fit cannot do without."""

    def fit(self, options: CommandOptions) -> Fitted: ...

    def predict(self, saved: Any, options: CommandOptions) -> Iterator[pd.DataFrame] | str:
        """Return a table of answers, piece by piece, or the whole text of a file in another format."""

    def evaluate(self, saved: Any, options: CommandOptions) -> Evaluated: ...
