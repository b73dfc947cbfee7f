"""Features as the boosters take them: numbers with NaN for a missing one, dates as days, and categories as codes."""

import re
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from metricfit._checks import Floats, Matrix
from metricfit._warnings import warn
from metricfit.model.schema._dates import days_since_1970, looks_like_dates

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "timedelta", "timedelta64", "empty")
_DATES = ("date", "datetime", "datetime64", "period")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d{1,3})?")


def check_features(model: BaseEstimator, X: Any, reset: bool) -> Matrix:
    """Text and categorical columns of a DataFrame become codes; a category unseen in training is missing."""
    if isinstance(X, pd.DataFrame):
        validate_data(model, X, skip_check_array=True, reset=reset)
        columns = [column for _, column in X.items()]
        if reset:
            model._dates = [place for place, column in enumerate(columns) if _holds_dates(column)]
            model._categories = [None if at in model._dates else _categories(one) for at, one in enumerate(columns)]
        X = np.empty(X.shape)
        for place, (column, known) in enumerate(zip(columns, model._categories or [None] * len(columns), strict=True)):
            if known is not None:
                X[:, place] = _codes(column, known)
            else:
                X[:, place] = _days(column) if place in model._dates else _numbers(column)
        X = check_array(X, ensure_all_finite="allow-nan", input_name="X")
    else:
        if reset:
            model._dates = []
            model._categories = []
        elif model._dates or any(known is not None for known in model._categories):
            raise ValueError("The model has text, dates or categories, so pass a DataFrame like the training one.")
        X = validate_data(model, X, accept_sparse="csr", dtype=np.float64, ensure_all_finite="allow-nan", reset=reset)
    if reset:
        model._sparse = sparse.issparse(X)
    # XGBoost reads what a sparse matrix leaves out as missing, so the rows must come as they did in training.
    if not model._sparse:
        return X.toarray() if sparse.issparse(X) else X
    X = sparse.csr_matrix(X, copy=True)
    X.eliminate_zeros()
    return X


def _holds_dates(column: pd.Series) -> bool:
    """Text counts as dates if it is in the ISO form, which leaves no doubt about the order of day and month."""
    kind = pd.api.types.infer_dtype(column)
    if kind == "string" and looks_like_dates(column):
        texts = pd.Series(column.dropna().unique())
        if all(map(_ISO_DATE.match, texts)) and _times(texts).notna().all():
            return True
        warn(
            f"Column {column.name!r} looks like dates, but is taken as categories; convert it with pandas.to_datetime."
        )
    return kind in _DATES


def _categories(column: pd.Series) -> list[str] | None:
    if pd.api.types.infer_dtype(column) in _NUMBERS:
        return None
    return sorted({str(value) for value in column.dropna().astype(object).unique()})


def _codes(column: pd.Series, known: list[str]) -> Floats:
    """Match each cell by its text, or else by its number: one gap in a column turns pandas's 7 into 7.0."""
    cells, values = pd.factorize(column.astype(object))
    texts = [str(value) for value in values]
    places = pd.Index(known).get_indexer(texts)
    if (places < 0).any():
        by_number = {Decimal(text): place for place, text in enumerate(known) if _NUMBER.fullmatch(text)}
        for at in np.flatnonzero(places < 0):
            if _NUMBER.fullmatch(texts[at]):
                places[at] = by_number.get(Decimal(texts[at]), -1)
    return np.append(np.where(places < 0, np.nan, places), np.nan)[cells]


def _times(column: pd.Series) -> pd.Series:
    moments = column.dt.start_time if isinstance(column.dtype, pd.PeriodDtype) else column
    return pd.to_datetime(moments, format="ISO8601", utc=True, errors="coerce")


def _days(column: pd.Series) -> Floats:
    times = _times(column)
    if (wrong := times.isna() & column.notna()).any():
        raise ValueError(
            f"Column {column.name!r} held dates in training, but now holds {column[wrong].iloc[0]!r}; "
            "convert it with pandas.to_datetime."
        )
    return days_since_1970(times)


def _numbers(column: pd.Series) -> Floats:
    kind = pd.api.types.infer_dtype(column)
    if kind.startswith("timedelta"):
        return pd.to_timedelta(column).to_numpy() / np.timedelta64(1, "D")
    if kind in _DATES:
        raise ValueError(f"Column {column.name!r} held numbers in training, but now holds dates.")
    try:
        return column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        raise ValueError(f"Column {column.name!r} held numbers in training, but now holds text.") from None
