"""From whatever table the user has to numbers, category codes and words."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize
from sklearn.utils.validation import validate_data

from metricfit._caller import in_terms, note
from metricfit._checks import Array, Floats, Ints
from metricfit.model.schema._columns import DateColumn, TextColumn
from metricfit.model.schema._encoder import TableEncoder
from metricfit.model.schema._records import dump_encoder, restore_encoder
from metricfit.storage._records import Record, check_arrays, field

_MAX_CATEGORIES = 10_000
_MAX_WORDS = 20_000
# Statistics come from about this many rows, and a frame is read in pieces of as many, which bounds the memory.
_PIECE = 100_000
_WORD = r"\w+"


class Features(NamedTuple):
    """``cells`` holds scaled numbers and category codes as float32, with NaN for a gap or an unknown category.

    ``words`` holds the words of free text, or else all the columns of a sparse matrix.
    """

    cells: Array
    words: sparse.csr_array

    @property
    def n_rows(self) -> int:
        return len(self.cells)

    def of_rows(self, rows: Ints | slice) -> "Features":
        cells = self.cells[rows]
        return Features(cells, self.words[rows] if self.words.shape[1] else sparse.csr_array((len(cells), 0)))


class Sources(NamedTuple):
    """The position of the user's column behind each column of cells, and behind each word."""

    cells: Ints
    words: Ints


def as_table(X: Any) -> Any:
    """Return a frame of any library, or an array that holds text, as a pandas frame. Leave anything else as it is."""
    if not isinstance(X, pd.DataFrame) and nw.dependencies.is_into_dataframe(X):
        X = pd.DataFrame({one.name: _as_pandas(one) for one in nw.from_native(X, eager_only=True).iter_columns()})
    elif isinstance(X, list | np.ndarray):
        cells = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
        if cells.ndim == 2 and cells.dtype.kind in "OU" and any(isinstance(cell, str) for cell in cells.flat):
            X = pd.DataFrame(cells).infer_objects()
    if isinstance(X, pd.DataFrame) and (durations := [at for at, kind in enumerate(X.dtypes) if kind.kind == "m"]):
        X = X.copy(deep=False)
        for place in durations:
            X.isetitem(place, X.iloc[:, place] / pd.Timedelta(days=1))
    return X


def _as_pandas(column: nw.Series[Any]) -> Any:
    """This goes through numpy, since a frame's own conversion needs pyarrow."""
    if column.dtype in (nw.Categorical, nw.Enum):
        return pd.Categorical(column.cast(nw.String).to_numpy())
    return column.to_numpy()


@dataclass(frozen=True)
class TableReader:
    """Reads new rows as it read the training ones. ``encoder`` knows a frame's columns; an array has none.

    A column of free text has a vocabulary under its name. Cells are less ``centres`` and over ``scales``, and words
    are multiplied by ``word_weights``.
    """

    __module__ = "metricfit.pickled"

    encoder: TableEncoder | None
    vocabularies: dict[str, list[str]]
    is_sparse: bool
    centres: Floats
    scales: Floats
    word_weights: Floats

    @classmethod
    def fit(cls, model: BaseEstimator, X: Any) -> Self:
        """Learn how to read what ``as_table`` gave, and set the model's ``n_features_in_`` and names."""
        nothing = np.empty(0)
        if isinstance(X, pd.DataFrame):
            validate_data(model, X, skip_check_array=True)
            table = cls(*_fit_encoder(X), False, nothing, nothing, nothing)
            cells, words = table._frame_values(X.iloc[:: 1 + len(X) // _PIECE])
        else:
            X = _checked_array(model, X, reset=True)
            table = cls(None, {}, sparse.issparse(X), nothing, nothing, nothing)
            if table.is_sparse:
                largest = abs(X).nanmax(axis=0).toarray().ravel()
                return replace(table, word_weights=1 / np.where(largest > 0, largest, 1.0).astype(np.float64))
            cells, words = table._array_values(X[:: 1 + len(X) // _PIECE])
        centres, scales = np.array([centre_and_scale(column) for column in cells.T]).reshape(-1, 2).T
        is_code = table.n_levels(cells.shape[1]) > 0
        inverse_frequency = 1 + np.log((1 + len(cells)) / (1 + words.sum(axis=0)))
        return replace(
            table,
            centres=np.where(is_code, 0, centres),
            scales=np.where(is_code, 1, scales),
            word_weights=inverse_frequency,
        )

    def to_record(self) -> Record:
        return {
            "encoder": self.encoder and dump_encoder(self.encoder),
            "vocabularies": [[name, *words] for name, words in self.vocabularies.items()],
            "sparse": self.is_sparse,
            "centres": self.centres,
            "scales": self.scales,
            "word_weights": self.word_weights,
        }

    @classmethod
    def from_record(cls, record: Record, n_features: int) -> Self:
        encoder = field(record, "encoder", dict | None)
        table = cls(
            encoder=None if encoder is None else restore_encoder(encoder),
            vocabularies={name: words for name, *words in field(record, "vocabularies", list[list[str]])},
            is_sparse=field(record, "sparse", bool),
            centres=record["centres"],
            scales=record["scales"],
            word_weights=record["word_weights"],
        )
        n_cells, n_words = (0, n_features) if table.is_sparse else (n_features, 0)
        if table.encoder is not None:
            n_cells, n_words = map(len, table.layout())
        check_arrays((table.centres, (n_cells,)), (table.scales, (n_cells,)), (table.word_weights, (n_words,)))
        check_arrays(sound=bool((table.scales > 0).all()))
        return table

    def blank_row(self) -> Features:
        """Return one row of zeros, which shows how wide each view is."""
        return Features(np.zeros((1, len(self.centres)), np.float32), sparse.csr_array((1, len(self.word_weights))))

    def seasons(self, cells: Array) -> Floats:
        """Return what a linear model needs of each date: waves of the year and of the day, and the day of the week."""
        columns = [np.empty((len(cells), 0))]
        places = [place for place, column in enumerate(self.layout()[0]) if isinstance(column, DateColumn)]
        for first in places[::4]:
            own = slice(first + 1, first + 4)
            day, weekday, time = (cells[:, own] * self.scales[own] + self.centres[own]).T[:, :, None]
            angles = 2 * np.pi * np.hstack([day / 365.2425 * [1, 2], time * [1, 2, 3]])
            columns += [np.sin(angles), np.cos(angles), np.round(weekday) == np.arange(7)]
        return np.nan_to_num(np.hstack(columns))

    def layout(self) -> tuple[list[Any], list[Any]]:
        """Return the encoder's column behind each column of cells, and behind each word."""
        cells, words = [], []
        for column in self.encoder.columns_ if self.encoder else ():
            cells += [column] * (4 if isinstance(column, DateColumn) else 1)
            words += [column] * len(self.vocabularies.get(column.name, ()))
        return cells, words

    def sources(self, X: Any) -> Sources:
        """``X`` is the training table."""
        if self.encoder is None:
            return Sources(np.arange(len(self.centres)), np.arange(len(self.word_weights)))
        places = {str(name): place for place, name in enumerate(X.columns)}
        return Sources(*(np.array([places[column.name] for column in own], np.intp) for own in self.layout()))

    def n_levels(self, n_cells: int) -> Ints:
        """Return the number of categories in each column of cells, which is 0 for a number."""
        if self.encoder is None:
            return np.zeros(n_cells, np.intp)
        coded = (
            column.name not in self.vocabularies and getattr(column, "categories", ()) for column in self.layout()[0]
        )
        return np.array([len(categories or ()) for categories in coded], np.intp)

    def holds_whole_numbers(self, cells: Array) -> Array:
        """Return which columns were whole numbers or categories, as far as float32 can tell."""
        spread = cells * self.scales
        values = spread + self.centres
        return np.sum(abs(values - np.round(values)) > 2e-7 * abs(spread) + 1e-9, axis=0) == 0

    def read(self, model: BaseEstimator, X: Any) -> Features:
        """Return the features of what ``as_table`` gave."""
        if self.encoder is None:
            X = _checked_array(model, X, reset=False)
        elif not isinstance(X, pd.DataFrame) or (
            X.columns.inferred_type != "string" and hasattr(model, "feature_names_in_")
        ):
            X = _with_training_names(model, X)
        n_rows = X.shape[0]
        if n_rows == 0:
            raise ValueError("X has no rows; pass at least one.")
        cells, words = np.empty((n_rows, len(self.centres)), np.float32), []
        for start in range(0, n_rows, _PIECE):
            piece = X if n_rows <= _PIECE else X[start : start + _PIECE]
            values, counts = self._frame_values(piece) if self.encoder else self._array_values(piece)
            values -= self.centres
            values /= self.scales
            cells[start : start + _PIECE] = np.clip(values, -1e30, 1e30, out=values)
            words.append(counts)
        if not len(self.word_weights):
            return Features(cells, sparse.csr_array((n_rows, 0)))
        weighted = sparse.csr_array(sparse.vstack(words) @ sparse.diags_array(self.word_weights))
        weighted.data[np.isnan(weighted.data)] = 0
        return Features(cells, weighted if self.is_sparse else normalize(weighted))

    def _array_values(self, X: Any) -> tuple[Floats, Any]:
        if self.is_sparse:
            return np.empty((X.shape[0], 0)), sparse.csr_array(X)
        return (X.toarray() if sparse.issparse(X) else X).astype(np.float64), np.empty((X.shape[0], 0))

    def _frame_values(self, X: pd.DataFrame) -> tuple[Floats, Any]:
        assert self.encoder is not None
        cells, words = [], []
        for column, values in zip(self.encoder.columns_, self.encoder.read(X), strict=True):
            if column.name in self.vocabularies:
                words.append(present := self._vectorizers[column.name].transform(values))
                cells.append(np.diff(present.indptr))
            elif isinstance(column, TextColumn):
                codes = column.codes(values)
                cells.append(np.where(codes < 0, np.nan, codes))
            else:
                cells += _calendar(values) if isinstance(column, DateColumn) else [values]
        return np.array(cells, np.float64).T, sparse.csr_array(sparse.hstack(words)) if words else np.empty((len(X), 0))

    @cached_property
    def _vectorizers(self) -> dict[str, CountVectorizer]:
        return {
            name: CountVectorizer(token_pattern=_WORD, binary=True, vocabulary=words)
            for name, words in self.vocabularies.items()
        }


def _checked_array(model: BaseEstimator, X: Any, reset: bool) -> Any:
    floats = [np.float64, np.float32]
    return validate_data(model, X, accept_sparse="csr", dtype=floats, ensure_all_finite="allow-nan", reset=reset)


def _with_training_names(model: BaseEstimator, X: Any) -> pd.DataFrame:
    frame = pd.DataFrame(X.toarray() if sparse.issparse(X) else X)
    if frame.shape[1] != model.n_features_in_:
        raise ValueError(
            f"X has {frame.shape[1]} unnamed column(s), but the model was fitted on {model.n_features_in_}."
        )
    return frame.set_axis(getattr(model, "feature_names_in_", frame.columns), axis=1)


def _fit_encoder(X: pd.DataFrame) -> tuple[TableEncoder, dict[str, list[str]]]:
    """Return an encoder whose categories are in order of frequency, and the vocabulary of each free text."""
    if X.empty:
        raise ValueError(f"X has shape {X.shape}; pass at least one row and one column.")
    sample = X.iloc[:: 1 + len(X) // _PIECE].rename(columns=str)
    texts = [name for name, cells in sample.items() if is_free_text(cells)]
    measurements = [name for name, cells in sample.items() if cells.dtype.kind == "f"]
    encoder = TableEncoder(keep=tuple(measurements), category=tuple(texts)).fit(X)
    for name, reason in encoder.left_out_.items():
        remedy = in_terms(python="as floats or as a pandas category, it would be used", command="--keep uses it")
        note(f"Left out {name!r}, which {reason}" + ("." if reason == "is empty" else f"; {remedy}."))
    vocabularies = {}
    for place, (column, values) in enumerate(zip(encoder.columns_, encoder.read(sample), strict=True)):
        if column.name in texts and (words := _vocabulary(values)):
            vocabularies[column.name] = words
            encoder.columns_[place] = TextColumn(column.name, [""])
        elif isinstance(column, TextColumn):
            counts = pd.Series(values).value_counts().sort_index().sort_values(ascending=False, kind="stable")
            n_repeated = max(1, int((counts > 1).sum()))
            encoder.columns_[place] = TextColumn(column.name, counts.index[: min(n_repeated, _MAX_CATEGORIES)].tolist())
    return encoder, vocabularies


def is_free_text(cells: pd.Series) -> bool:
    """Free text has several words in a cell, and takes many values. A pandas category is what it says."""
    if cells.dtype.kind != "O" or cells.dtype == "category":
        return False
    texts = cells.iloc[:: 1 + len(cells) // 1000].dropna().astype(str)
    return texts.nunique() > min(50, len(texts) / 2) and texts.str.count(r"\b[^\W\d]{2,}\b").mean() >= 2


def _vocabulary(texts: Array) -> list[str]:
    """Return the commonest words, among those that more than one row holds."""
    vectorizer = CountVectorizer(token_pattern=_WORD, binary=True)
    n_rows = np.asarray(vectorizer.fit_transform(texts).sum(axis=0)).ravel()
    commonest = np.argsort(-n_rows, kind="stable")[:_MAX_WORDS]
    return vectorizer.get_feature_names_out()[commonest[n_rows[commonest] > 1]].tolist()


def _calendar(days: Floats) -> list[Floats]:
    """Return the days since 1970, the day of the year, the day of the week from Monday, and the time of day."""
    whole = np.floor(days)
    return [days, np.floor((whole + 0.5) % 365.2425), (whole + 3) % 7, days - whole]


def centre_and_scale(values: Floats) -> tuple[float, float]:
    """Return the median, and a standard deviation that a few wild values do not sway."""
    known = values[~np.isnan(values)]
    if not len(known):
        return 0.0, 1.0
    low, centre, high = np.quantile(known, [0.01, 0.5, 0.99])
    spread = (high - low) * np.std(np.clip(known, low, high) / (high - low)) if high > low else np.ptp(known)
    return float(centre), float(spread) or 1.0
