"""From a table's raw columns to features: what the command line stores in front of its classifier."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError

from metricfit._checks import Array, Floats, listing, suggestion
from metricfit.model.schema._cells import as_text, blanked, match_names
from metricfit.model.schema._columns import Column, DateColumn, NumberColumn, TextColumn
from metricfit.model.schema._inference import infer_column
from metricfit.model.schema._numbers import mostly_numbers
from metricfit.model.schema._spelling import Spelling

# Past this many cells, features that are mostly one-hot are held as a sparse matrix.
_DENSE_CELLS = 500_000


@dataclass(frozen=True)
class Conventions:
    """What the training files settled besides the features, so that a saved model reads and writes as they did.

    ``written`` pairs each number that is a label with its text, where Python would write another. ``actions`` are
    those of a cost file that named its own, and ``gains`` says that the file held profits. ``other_means`` are of
    the columns of numbers that are not features, which later costs may name. With ``as_frame``, the classifier
    makes its own features, and is given typed columns.
    """

    __module__ = "metricfit.pickled"

    header_size: int | None = None
    exact_labels: bool = False
    positive: Any = None
    written: tuple[tuple[Any, str], ...] = ()
    actions: tuple[Any, ...] = ()
    gains: bool = False
    other_means: tuple[tuple[str, float], ...] = ()
    as_frame: bool = False


class TableEncoder(TransformerMixin, BaseEstimator):
    """Scale numbers, one-hot encode text and fill missing cells. Columns are found by name, and others ignored.

    ``transform`` is ``read`` and then ``encode``. Cross-validation reads once, and encodes for each fold.

    Parameters
    ----------
    target : str, optional
        The name of the label column, kept so that a saved model can find it again.
    missing : tuple of str
        More texts that mark a missing cell.
    keep : tuple of str
        Columns to use even if they look like identifiers.
    category : tuple of str
        Columns of codes, which are categories even if they look like numbers or dates.
    """

    __module__ = "metricfit.pickled"

    # An encoder that was pickled without these takes them from here.
    category: tuple[str, ...] = ()
    conventions_ = Conventions()
    # The record of the classifier's held-out scores, for `metricfit retune`. A new fit makes them stale.
    held_out_: dict[str, Any] | None = None

    def __init__(
        self,
        target: str | None = None,
        missing: tuple[str, ...] = (),
        keep: tuple[str, ...] = (),
        category: tuple[str, ...] = (),
    ) -> None:
        self.target = target
        self.missing = missing
        self.keep = keep
        self.category = category

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        X = _named(X)
        self.held_out_ = None
        spelling = Spelling.of(X)
        cells = {name: blanked(X[name], self.missing) for name in X.columns if name != self.target}
        codes = {name for name in cells if name in self.category or cells[name].dtype == "category"}
        numeric = {name for name in cells.keys() - codes if mostly_numbers(cells[name])}
        for name in numeric:
            spelling.survey(cells[name])
        inferred = {
            name: TextColumn(name).fitted_to(as_text(own))
            if name in codes
            else infer_column(own, spelling, name in numeric, name in self.keep)
            for name, own in cells.items()
        }
        self.columns_: list[Column] = [column for column in inferred.values() if not isinstance(column, str)]
        self.left_out_ = {name: reason for name, reason in inferred.items() if isinstance(reason, str)}
        if not self.columns_:
            reasons = "".join(f" {name!r} {reason}." for name, reason in list(self.left_out_.items())[:5])
            raise ValueError(f"No column is left to learn from.{reasons}")
        return self

    @classmethod
    def of_numbers(cls, names: Iterable[str]) -> Self:
        """Return an encoder that only reads these columns as numbers, with NaN for a missing one."""
        encoder = cls()
        encoder.columns_ = [NumberColumn(name) for name in names]
        return encoder

    def refitted(self, X: pd.DataFrame) -> Self:
        """Return an encoder of the same columns, each of the same kind, with statistics from these rows alone."""
        return self.fitted_to(self.read(X))

    def fitted_to(self, values: Sequence[Array]) -> Self:
        twin = copy.copy(self)
        twin.columns_ = [column.fitted_to(own) for column, own in zip(self.columns_, values, strict=True)]
        return twin

    def read(self, X: pd.DataFrame) -> list[Array]:
        """Return the values of each of ``columns_``: floats with NaN, or folded text with "" where missing."""
        if not hasattr(self, "columns_"):
            raise NotFittedError("This TableEncoder is not fitted yet; call fit first.")
        X = _named(X)
        names = match_names([column.name for column in self.columns_], X.columns)
        if absent := [column.name for column, name in zip(self.columns_, names, strict=True) if name is None]:
            hint = suggestion(absent[0], set(X.columns) - set(names))
            raise ValueError(
                f"The model needs the column(s) {listing(absent)}; the data has {listing(X.columns)}.{hint}"
            )
        spelling = Spelling.of(X)
        pairs = [(column, blanked(X[name], self.missing)) for column, name in zip(self.columns_, names, strict=True)]
        for column, cells in pairs:
            if type(column) is NumberColumn:
                spelling.survey(cells, column.decimal)
        return [column.read(cells, spelling) for column, cells in pairs]

    def encode(self, values: Sequence[Array]) -> Any:
        return self.frame(values) if self.conventions_.as_frame else self.matrix(values)

    def frame(self, values: Sequence[Array]) -> pd.DataFrame:
        """Return columns of floats, dates and categories. Kept text stays text, since it may be prose."""
        columns = {}
        for column, own in zip(self.columns_, values, strict=True):
            if isinstance(column, DateColumn):
                columns[column.name] = pd.to_datetime(np.round(own * 86_400), unit="s")
            elif isinstance(column, TextColumn):
                columns[column.name] = own if self.may_be_prose(column) else pd.Categorical(own)
            else:
                columns[column.name] = own
        return pd.DataFrame(columns)

    def may_be_prose(self, column: Column) -> bool:
        return self.conventions_.as_frame and column.name in self.keep and column.name not in self.category

    def matrix(self, values: Sequence[Array]) -> Floats | sparse.csr_array:
        n_rows = len(values[0])
        starts = np.cumsum([0, *(column.n_features for column in self.columns_)])
        entries = (
            (start + feature, value)
            for column, own, start in zip(self.columns_, values, starts, strict=False)
            for feature, value in column.encode(own)
        )
        shape = (n_rows, int(starts[-1]))
        if shape[1] > 5 * len(values) and shape[0] * shape[1] > _DENSE_CELLS:
            return _sparse(list(entries), shape)
        features = np.zeros(shape)
        for feature, value in entries:
            features[np.arange(n_rows) if feature.ndim else slice(None), feature] = value
        return features

    def transform(self, X: pd.DataFrame) -> Any:
        return self.encode(self.read(X))

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        if self.conventions_.as_frame:
            return np.array([column.name for column in self.columns_], dtype=object)
        return np.array([feature for column in self.columns_ for feature in column.features], dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "columns_")


def _sparse(entries: Sequence[tuple[Any, Array]], shape: tuple[int, int]) -> sparse.csr_array:
    index_type = np.int32 if shape[0] * len(entries) < 2**31 else np.int64
    data = np.empty((shape[0], len(entries)))
    indices = np.empty(data.shape, index_type)
    for place, (feature, value) in enumerate(entries):
        indices[:, place] = feature
        data[:, place] = value
    starts = np.arange(0, data.size + 1, len(entries), dtype=index_type)
    matrix = sparse.csr_array((data.ravel(), indices.ravel(), starts), shape)
    matrix.eliminate_zeros()
    return matrix


def _named(X: Any) -> pd.DataFrame:
    if not isinstance(X, pd.DataFrame):
        raise TypeError(f"X is a {type(X).__name__}; this model finds its columns by name, so pass a DataFrame.")
    return X if X.columns.inferred_type == "string" else X.rename(columns=str)
