"""The members that an automatic model kept, and their joint score."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from metricfit._checks import Floats
from metricfit.model._features import TableReader
from metricfit.model._scorers import MemberModel
from metricfit.model._views import View, Viewed, Views
from metricfit.storage._records import check_arrays

SomeRows = TypeVar("SomeRows", bound=Viewed)
# A view may be many times the size of its features, so rows are scored in pieces, which the threads share out.
_PIECE = 2400


class Part(NamedTuple):
    """A member adds ``coef`` times the mean score of its models, which take the named view."""

    view: View
    coef: float
    models: list[MemberModel]


@dataclass(frozen=True)
class Blend:
    """A weighted sum of members' scores, plus an intercept."""

    parts: list[Part]
    intercept: Floats

    def __post_init__(self) -> None:
        n_outputs = len(self.intercept)
        check_arrays((self.intercept, (n_outputs,)))
        for _, coef, models in self.parts:
            check_arrays(sound=0 < coef < 1e100 and {model.n_outputs for model in models} == {n_outputs})

    def scores(self, rows: Viewed, fold: int | None = None) -> Floats:
        """Return the blended scores of all the models, or of one fold's."""
        scores = np.tile(self.intercept, (len(rows), 1))
        for view, coef, models in self.parts:
            X, used = rows.view(view), models if fold is None else [models[fold]]
            scores += coef / len(used) * sum(model.scores(X) for model in used)
        return scores


@dataclass(frozen=True)
class Ensemble:
    """The automatic classifier's scorer. Its scores are one column that rises with the second class, or one a class."""

    table: TableReader
    views: Views
    blend: Blend

    def scores(self, rows: Any, n_threads: int) -> Floats:
        return in_pieces(self.blend.scores, Viewed(self.views, self.table.read(rows)), n_threads)


def in_pieces(function: Callable[[SomeRows], Floats], rows: SomeRows, n_threads: int) -> Floats:
    pieces = (rows[start : start + _PIECE] for start in range(0, len(rows), _PIECE))
    if n_threads == 1 or len(rows) <= _PIECE:
        return np.concatenate(list(map(function, pieces)))
    with ThreadPoolExecutor(n_threads) as pool:
        return np.concatenate(list(pool.map(function, pieces)))
