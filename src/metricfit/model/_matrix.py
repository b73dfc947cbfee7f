"""Two views of a table's columns: the matrix of a linear model, and the codes of boosted trees."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from metricfit._checks import Array, Floats, Matrix
from metricfit.model.schema._columns import CategoryColumn, Column, NumberColumn, TextColumn
from metricfit.model.schema._schema import Columns, Schema

_MAX_ONE_HOT = 1000
# Past this many cells, features that are mostly one-hot are held as a sparse matrix.
_DENSE_CELLS = 500_000


def feature_names(column: Column) -> list[str]:
    """Return the names of a column's features in the linear model's matrix, where words come after all others."""
    if isinstance(column, NumberColumn):
        return [column.name, f"{column.name} is missing"][: 1 + column.has_gaps]
    if isinstance(column, TextColumn):
        return [f"{column.name} has {word}" for word in column.words]
    one_hot = getattr(column, "categories", ())[:_MAX_ONE_HOT]
    return [f"{column.name} = {text}" if text else f"{column.name} is missing" for text in one_hot]


def linear_matrix(columns: Columns) -> Matrix:
    """Return scaled numbers with their gaps filled and marked, one-hot categories, and then the words of free text."""
    plain = [column for column in columns.schema.columns if not isinstance(column, TextColumn)]
    shape = len(columns), sum(len(feature_names(column)) for column in plain)
    if shape[1] > 5 * len(plain) and shape[0] * shape[1] > _DENSE_CELLS:
        features = _sparse(list(_entries(columns)), shape)
    else:
        features = np.zeros(shape)
        for feature, value in _entries(columns):
            features[np.arange(shape[0]) if np.ndim(feature) else slice(None), feature] = value
    if len(plain) == len(columns.values):
        return features
    # Words of unit length would be penalised far more than numbers of unit variance.
    return sparse.hstack([sparse.csr_array(features), 3 * word_matrix(columns)], format="csr")


def word_matrix(columns: Columns) -> sparse.csr_array:
    """Return the TF-IDF of all free text, with rows of unit length."""
    parts = [column.weighted_words(own) for column, own in columns.items() if isinstance(column, TextColumn)]
    if not parts:
        return sparse.csr_array((len(columns), 0))
    words = sparse.hstack(parts, format="csr")
    words.data /= np.sqrt((words * words).sum(axis=1)).repeat(np.diff(words.indptr))
    return words


def _entries(columns: Columns) -> Iterator[tuple[Any, Array]]:
    """Yield a feature, or one for each row, with each row's value of it."""
    start = 0
    for column, values in columns.items():
        if isinstance(column, NumberColumn):
            missing = np.isnan(values)
            yield start, (np.where(missing, column.fill, values) - column.mean) / column.scale
            if column.has_gaps:
                yield start + 1, missing
            start += 1 + column.has_gaps
        elif isinstance(column, CategoryColumn):
            codes, width = column.codes(values), min(len(column.categories), _MAX_ONE_HOT)
            is_known = (codes >= 0) & (codes < width)
            yield start + codes * is_known, is_known
            start += width


def _sparse(entries: list[tuple[Any, Array]], shape: tuple[int, int]) -> sparse.csr_array:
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


def tree_matrix(X: Any, is_sparse: bool) -> Matrix:
    """Return columns or an array as boosted trees take them, and sparse if those of training were."""
    X = _code_matrix(X) if isinstance(X, Columns) else X.astype(np.float64, copy=False)
    # XGBoost reads what a sparse matrix leaves out as missing.
    if not is_sparse:
        return X.toarray() if sparse.issparse(X) else X
    X = sparse.csr_matrix(X, copy=True)
    X.eliminate_zeros()
    return X


def _code_matrix(columns: Columns) -> Floats:
    """Return a number or a code for each raw column, with NaN for what is missing, unknown or left out."""
    places = {name: place for place, name in enumerate(columns.schema.names)}
    matrix = np.full((len(columns), len(places)), np.nan)
    for column, values in columns.items():
        if isinstance(column, NumberColumn):
            matrix[:, places[column.name]] = values
        elif isinstance(column, CategoryColumn):
            codes = column.codes(values)
            is_known = (codes >= 0) & (column.as_written | (values != ""))
            matrix[is_known, places[column.name]] = codes[is_known]
    return matrix


def coded_places(schema: Schema | None) -> list[int]:
    """Return the columns of ``tree_matrix`` that hold categories. A flag is the number 0 or 1."""
    if schema is None:
        return []
    coded = {column.name for column in schema.columns if isinstance(column, CategoryColumn) and not column.is_flag}
    return [place for place, name in enumerate(schema.names) if name in coded]
