"""A matcher of a table of candidate pairs: what the command line saves."""

import unicodedata
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from metricfit._caller import in_terms
from metricfit._checks import Array, Floats, Ints, place_of
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators._stored import Stored
from metricfit.estimators.matcher._candidates import Candidates
from metricfit.estimators.matcher._matcher import Matcher
from metricfit.games.matching._network import Pairs
from metricfit.metrics._labels import label_array
from metricfit.model.schema._cells import column_of
from metricfit.storage._codec import decode, encode
from metricfit.storage._records import Record, check_arrays


@dataclass(frozen=True)
class PairColumns:
    """The names of the columns that say which pair a line is about. Without ``group``, a table is one example."""

    __module__ = "metricfit.pickled"

    group: str | None
    left: str
    right: str

    @property
    def names(self) -> list[str]:
        return [name for name in (self.group, self.left, self.right) if name is not None]

    def identifiers(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return these columns as text. Identifiers are compared as written, but for spacing."""
        columns = {}
        for name in self.names:
            cells = column_of(table, name)
            columns[name] = cells.map({cell: _tidy(cell) for cell in cells.dropna().unique()})
            empty = (cells.isna() | (columns[name] == "")).to_numpy()
            if empty.any():
                raise ValueError(f"{name!r} is empty on {place_of(table.index, empty)}; every pair needs one.")
        return pd.DataFrame(columns)


def _tidy(identifier: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", str(identifier)).split())


class PairLines:
    """A table's lines as the allowed pairs of its groups, in the same order."""

    def __init__(self, table: pd.DataFrame, columns: PairColumns, features: Any) -> None:
        self.columns = columns
        self.identifiers = columns.identifiers(table)
        groups = self.identifiers[columns.group] if columns.group else pd.Series("", index=table.index)
        self._owners, self._groups = pd.factorize(groups)
        rows, row_starts = self._number(columns.left)
        across, column_starts = self._number(columns.right)
        self.pairs = Pairs(rows, across, int(row_starts[-1]), int(column_starts[-1]))
        features = features.toarray() if sparse.issparse(features) else features
        self.candidates = Candidates(self.pairs, features, row_starts, column_starts, self._name)
        self._refuse_repeats(
            rows * self.pairs.n_columns + across, [columns.left, columns.right], "are listed twice", "delete one"
        )

    def _name(self, example: int) -> str:
        return f"{self.columns.group} {self._groups[example]!r}" if self.columns.group else "the table"

    def _number(self, name: str) -> tuple[Ints, Ints]:
        """Number one side's items, group after group, and return where each group begins."""
        codes, distinct = pd.factorize(self.identifiers[name])
        keys, numbers = np.unique(self._owners * len(distinct) + codes, return_inverse=True)
        return numbers, np.searchsorted(keys, np.arange(len(self._groups) + 1) * len(distinct))

    def _refuse_repeats(self, keys: Ints, names: list[str], problem: str, remedy: str) -> None:
        """Refuse two lines with one key, unless that is negative."""
        repeats = pd.Series(keys).duplicated().to_numpy() & (keys >= 0)
        if repeats.any():
            line = int(np.argmax(repeats))
            items = " and ".join(f"{name} {self.identifiers[name].iloc[line]!r}" for name in names)
            index = self.identifiers.index[keys == keys[line]]
            places = f"{index.name or 'row'}s {index[0]} and {index[1]}"
            by_group = in_terms(python="", command=", or name the column that parts the examples with --group")
            hint = "" if self.columns.group else by_group
            raise ValueError(f"In {self._name(self._owners[line])}, {items} {problem}, on {places}; {remedy}{hint}.")

    def partners(self, linked: Array) -> Ints:
        """Return each row's column, or -1, given which lines are true links."""
        for name, items in ((self.columns.left, self.pairs.rows), (self.columns.right, self.pairs.columns)):
            self._refuse_repeats(np.where(linked, items, -1), [name], "is matched twice", "keep one match at most")
        partners = np.full(self.pairs.n_rows, -1)
        partners[self.pairs.rows[linked]] = self.pairs.columns[linked]
        return partners


class PairTable(Stored):
    """Encode a DataFrame of candidate pairs, and match the items of each group. Pairs not listed are forbidden.

    ``labels`` holds what the target column says of a wrong pair, then of a match.
    """

    def __init__(self, encoder: TableEncoder, matcher: Matcher, columns: PairColumns, labels: list[Any]) -> None:
        self.encoder = encoder
        self.matcher = matcher
        self.columns = columns
        self.labels = labels

    def _saved_parameters(self) -> Record:
        return encode(super()._saved_parameters())

    @classmethod
    def _restored_parameters(cls, record: Record) -> Record:
        hints = {
            "encoder": TableEncoder,
            "matcher": Matcher,
            "columns": PairColumns,
            "labels": list[str | bool | float],
        }
        return {name: decode(hint, record[name], name) for name, hint in hints.items()}

    def _check_restored(self) -> None:
        n_features = len(self.encoder.get_feature_names_out())
        check_arrays(sound=len(self.labels) == 2 and n_features == self.matcher.n_features_in_)

    def lines(self, table: pd.DataFrame) -> PairLines:
        return PairLines(table, self.columns, self.encoder.transform(table))

    def fit(self, table: pd.DataFrame, y: Array) -> Self:
        """Fit the matcher. The encoder is fitted already."""
        lines = self.lines(table)
        self.matcher._fit(lines.candidates, lines.partners(y == self.labels[1]))
        return self

    def decide(self, lines: PairLines) -> tuple[Array, Floats]:
        """Return each line's label, and the probability that it is a match."""
        decision = self.matcher._decide(lines.candidates)
        linked = decision.partners[lines.pairs.rows] == lines.pairs.columns
        return label_array(self.labels)[linked.astype(np.intp)], decision.marginals

    def predict(self, table: pd.DataFrame) -> Array:
        """Return a label for each line."""
        return self.decide(self.lines(table))[0]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self.matcher, "coef_")
