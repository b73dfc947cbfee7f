"""What a regressor's models are shown: the user's table, the cost's outside columns, and perhaps a forecast."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from metricfit._checks import Array, Floats, Ints, Matrix, listing
from metricfit.games.outcome._rows import context_of
from metricfit.metrics._decision_cost import Context
from metricfit.model._features import Features, TableReader, centre_and_scale
from metricfit.model._pooling import pooled
from metricfit.model._views import View, Viewed, Views
from metricfit.storage._records import check_arrays


class Priced(NamedTuple):
    """``Columns`` or a matrix, with the outside columns of its cost."""

    X: Any
    context: Context


@dataclass(frozen=True)
class InputReader:
    """The best action depends on the outside columns, so those that the table lacks, ``outside``, join its cells.

    ``scaling`` has a centre and a scale for each of them, and then for the outcome. Under a cost with outside columns,
    ``limits`` has each cell's least and greatest value, so that no chance trend follows a price that moves far.
    ``item`` is the cell that holds the code of each row's item.
    """

    table: TableReader
    outside: list[str]
    scaling: Floats
    views: Views
    limits: Floats | None
    item: int | None = None

    def __post_init__(self) -> None:
        check_arrays((self.scaling, (len(self.outside) + 1, 2)))
        check_arrays(sound=bool((self.scaling[:, 1] > 0).all()))
        check_arrays(sound=self.item is None or self.item in np.flatnonzero(self.views.n_levels))
        if self.limits is not None:
            check_arrays((self.limits, (2, len(self.views.n_levels))))

    @classmethod
    def fit(
        cls, table: TableReader, features: Features, context: Context, outcome: Floats, signs: Ints, item: str | None
    ) -> Self:
        known = [column.name for column in table.layout()[0]]
        outside = [name for name in context if name not in known]
        columns = [*(context[name] for name in outside), outcome]
        scaling = np.array([centre_and_scale(values) for values in columns])
        joined = _joined(features, outside, scaling, context)
        n_levels, signs = (np.pad(own, (0, len(outside))) for own in (table.n_levels(len(table.centres)), signs))
        limits = np.repeat([[-1e30], [1e30]], len(n_levels), axis=1)
        for name, values in context.items():
            if not _go_together(values, outcome):
                place = known.index(name) if name in known else len(table.centres) + outside.index(name)
                limits[:, place] = usual_range(np.nan_to_num(joined.cells[:, place].astype(np.float64)))
        views = Views.fit(joined, n_levels, signs)
        return cls(table, outside, scaling, views, limits if context else None, known.index(item) if item else None)

    def inputs(self, features: Features, context: Context) -> "ForecastInputs":
        if absent := [name for name in self.outside if name not in context]:
            raise ValueError(f"context lacks the column(s) {listing(absent)}, which it had in training.")
        features = _joined(features, self.outside, self.scaling, context)
        if self.limits is not None:
            features = features._replace(cells=np.clip(features.cells, *self.limits.astype(np.float32)))
        return ForecastInputs(self.views, features, self, context)

    def blank_row(self) -> "ForecastInputs":
        return self.inputs(self.table.blank_row(), dict.fromkeys(self.outside, np.zeros(1)))


@dataclass(frozen=True)
class ForecastInputs(Viewed):
    """Some rows and their outside columns. Once they have a ``forecast``, every view ends with it.

    The views of linear models hide the monotone columns, and instead end with each one times its sign.
    """

    reader: InputReader
    context: Context
    forecast: Any = None

    def __getitem__(self, rows: Ints | slice) -> Self:
        forecast = None if self.forecast is None else self.forecast[rows]
        return replace(super().__getitem__(rows), context=context_of(self.context, rows), forecast=forecast)

    def view(self, name: View) -> Matrix:
        if name in ("item", "by_item"):
            check_arrays(sound=self.reader.item is not None)
            return self.items[:, None] if name == "item" else self._by_item()
        X = super().view(name)
        more = [] if name == "cells" else [self.reader.table.seasons(self.features.cells)]
        if name != "cells" and (signs := self.views.signs).any():
            more.append(np.nan_to_num(self.features.cells[:, signs != 0]) * signs[signs != 0])
        if self.forecast is not None:
            centre, scale = self.reader.scaling[-1]
            more.append(((self.forecast - centre) / scale).astype(np.float32)[:, None])
        if not (more := [part for part in more if part.shape[1]]):
            return X
        return sparse.hstack([X, *more], format="csr") if sparse.issparse(X) else np.hstack([X, *more])

    @property
    def n_items(self) -> int:
        """The known items, and one more that stands for all others."""
        return int(self.views.n_levels[self.reader.item]) + 1

    @property
    def items(self) -> Ints:
        return np.nan_to_num(self.features.cells[:, self.reader.item], nan=self.n_items - 1).astype(np.intp)

    def _by_item(self) -> Matrix:
        """The linear view, and a copy of it for each item. Those have few rows, and are scaled up to make good that."""
        n_levels, cells = self.views.n_levels.copy(), self.features.cells.copy()
        n_levels[self.reader.item], cells[:, self.reader.item] = 1, 0
        features = Features(cells, sparse.csr_array((len(cells), 0)))
        own = sparse.coo_array(
            replace(self, views=replace(self.views, n_levels=n_levels), features=features).view("linear")
        )
        places = own.row, own.col + own.shape[1] * self.items[own.row]
        copies = sparse.csr_array((own.data * self.n_items**0.5, places), (len(self), own.shape[1] * self.n_items))
        return sparse.hstack([sparse.csr_array(self.view("linear")), copies], format="csr")


def usual_range(values: Floats) -> tuple[float, float]:
    """Return the range of nearly all the values, and a tenth more on each side."""
    low, high = np.quantile(pooled(values), [0.002, 0.998]).tolist()
    return low - (high - low) / 10, high + (high - low) / 10


def _go_together(values: Floats, outcome: Floats) -> bool:
    """Whether their correlation is four standard errors from none."""
    return bool(np.ptp(values) and np.ptp(outcome) and np.corrcoef(values, outcome)[0, 1] ** 2 * len(values) > 16)


def _joined(features: Features, outside: list[str], scaling: Floats, context: Context) -> Features:
    if not outside:
        return features
    columns: list[Array] = [
        (context[name] - centre) / scale for name, (centre, scale) in zip(outside, scaling, strict=False)
    ]
    return features._replace(cells=np.hstack([features.cells, np.clip(columns, -1e30, 1e30).T], dtype=np.float32))
