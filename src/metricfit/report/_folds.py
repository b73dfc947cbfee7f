"""The folds by which a classifier or a regressor is validated, and the columns that are shuffled in them."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from metricfit._checks import Array, Ints
from metricfit.learning._folds import Fold
from metricfit.learning._progress import count_progress
from metricfit.report._cases import Cases

OURS = "metricfit"
MAX_SHUFFLED_COLUMNS = 200
MIN_TESTED = 10
_FOLDS = 5
# With more rows, one split gives a narrow enough interval, for a fifth of the work.
_ROWS_FOR_FOLDS = 20_000
_ROWS_FOR_FOLDS_OF_SLOW_MODELS = 5_000

Answer = TypeVar("Answer")


def affordable_folds(n_rows: int, is_linear: bool) -> int:
    return _FOLDS if n_rows <= (_ROWS_FOR_FOLDS if is_linear else _ROWS_FOR_FOLDS_OF_SLOW_MODELS) else 1


@dataclass(frozen=True)
class Plan:
    """How to validate. ``C`` is for the linear rival; ``explains`` asks what each column is worth."""

    n_folds: int
    seed: int = 0
    confidence: float | None = None
    C: float = 1.0
    explains: bool = False
    verbose: int = 0

    def folds(self, cases: Cases) -> tuple[list[Fold], Ints]:
        """Return the folds, and their held-out rows end to end."""
        folds = cases.folds(self.n_folds, self.seed)
        return folds, np.concatenate([np.empty(0, np.intp), *(test for _, test in folds)])

    def run(self, answer: Callable[[Ints, Ints], Answer], folds: Sequence[Fold]) -> list[Answer]:
        """Return the answer of each fold. The fit on all rows has given any warning that concerns the saved model."""
        with warnings.catch_warnings(action="ignore"), count_progress(self.verbose, len(folds)) as tick:
            # A lone fold leaves the threads to the folds within its own fit.
            in_threads = Parallel(1 if len(folds) == 1 else None, require="sharedmem", return_as="generator")
            return [tick(one) for one in in_threads(delayed(answer)(*fold) for fold in folds)]

    def variants(self, values: Sequence[Array], rows: Ints) -> Iterator[list[Array]]:
        """Yield the columns of some rows as they are and then, if the plan explains, with each of them shuffled."""
        columns, rng = of_rows(values, rows), np.random.default_rng([self.seed, rows[0]])
        yield columns
        if self.explains and len(columns) <= MAX_SHUFFLED_COLUMNS:
            for place, column in enumerate(columns):
                yield [*columns[:place], rng.permutation(column), *columns[place + 1 :]]


def of_rows(values: Sequence[Array], rows: Ints) -> list[Array]:
    return [column[rows] for column in values]


def held_out_title(cases: Cases, n_folds: int) -> str:
    kind = "held-out" if cases.times is None else "later"
    return f"{len(cases)} {kind} rows" + (f", {n_folds} folds" if n_folds > 1 else "")
