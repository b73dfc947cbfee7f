"""What a regressor's models are shown: the user's table, the cost's outside columns, and perhaps a forecast."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from metricfit._checks import Array, Floats, Ints, Matrix, listing
from metricfit.games.outcome._rows import context_of
from metricfit.metrics._decision_cost import Context
from metricfit.model._features import Features, TableReader, centre_and_scale
from metricfit.model._views import Views
from metricfit.storage._codec import decode, encode
from metricfit.storage._records import Record, check_arrays, field

VIEWS = ("cells", "linear", "additive")


@dataclass(frozen=True)
class InputReader:
    """The best action depends on the outside columns, so those that the table lacks, ``outside``, join its cells.

    ``scaling`` has a centre and a scale for each of them, and then for the outcome.
    """

    __module__ = "metricfit.pickled"

    table: TableReader
    outside: list[str]
    scaling: Floats
    views: Views

    @classmethod
    def fit(cls, table: TableReader, features: Features, context: Context, outcome: Floats) -> Self:
        known = {column.name for column in table.layout()[0]}
        outside = [name for name in context if name not in known]
        scaling = np.array([centre_and_scale(values) for values in (*map(context.__getitem__, outside), outcome)])
        joined = _joined(features, outside, scaling, context)
        return cls(table, outside, scaling, Views.fit(joined, _n_levels(table, outside), has_kernel=False))

    def inputs(self, features: Features, context: Context) -> "Inputs":
        if absent := [name for name in self.outside if name not in context]:
            raise ValueError(f"context lacks the column(s) {listing(absent)}, which it had in training.")
        return Inputs(self, _joined(features, self.outside, self.scaling, context), context)

    def blank_row(self) -> "Inputs":
        row = self.inputs(self.table.blank_row(), dict.fromkeys(self.outside, np.zeros(1)))
        return replace(row, forecast=np.zeros(1))

    def to_record(self) -> Record:
        return self.views.to_record() | {"table": encode(self.table), "outside": self.outside, "scaling": self.scaling}

    @classmethod
    def from_record(cls, record: Record, n_features: int) -> Self:
        table, outside = decode(TableReader, record["table"]), field(record, "outside", list[str])
        scaling = record["scaling"]
        check_arrays((scaling, (len(outside) + 1, 2)))
        check_arrays(sound=bool((scaling[:, 1] > 0).all()))
        row = _joined(table.blank_row(), outside, scaling, dict.fromkeys(outside, np.zeros(1)))
        return cls(table, outside, scaling, Views.from_record(record, _n_levels(table, outside), row))


@dataclass(frozen=True)
class Inputs:
    """Some rows, with their ``forecast`` once there is one."""

    reader: InputReader
    features: Features
    context: Context
    forecast: Any = None

    def __len__(self) -> int:
        return self.features.n_rows

    def __getitem__(self, rows: Ints | slice) -> "Inputs":
        forecast = None if self.forecast is None else self.forecast[rows]
        return Inputs(self.reader, self.features.of_rows(rows), context_of(self.context, rows), forecast)

    def view(self, name: str, with_forecast: bool) -> Matrix:
        """Return the features as one of ``VIEWS`` shows them."""
        X = getattr(self.reader.views, name)(self.features)
        more = [] if name == "cells" else [self.reader.table.seasons(self.features.cells)]
        if with_forecast:
            centre, scale = self.reader.scaling[-1]
            more.append(((self.forecast - centre) / scale).astype(np.float32)[:, None])
        if not (more := [part for part in more if part.shape[1]]):
            return X
        return sparse.hstack([X, *more], format="csr") if sparse.issparse(X) else np.hstack([X, *more])


def _joined(features: Features, outside: list[str], scaling: Floats, context: Context) -> Features:
    if not outside:
        return features
    columns: list[Array] = [
        (context[name] - centre) / scale for name, (centre, scale) in zip(outside, scaling, strict=False)
    ]
    return features._replace(cells=np.hstack([features.cells, np.clip(columns, -1e30, 1e30).T], dtype=np.float32))


def _n_levels(table: TableReader, outside: list[str]) -> Ints:
    return np.pad(table.n_levels(len(table.centres)), (0, len(outside)))
