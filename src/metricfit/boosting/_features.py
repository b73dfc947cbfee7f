"""Features as the boosters take them: numbers with NaN for a missing one, and categories as codes."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from metricfit.solvers.spaces._design import Matrix


def _texts(column: pd.Series) -> pd.Series:
    return column.astype(object).map(str, na_action="ignore")


def check_features(model: BaseEstimator, X: Any, reset: bool) -> Matrix:
    """Text and categorical columns of a DataFrame become codes; a category unseen in training is missing."""
    if isinstance(X, pd.DataFrame):
        validate_data(model, X, skip_check_array=True, reset=reset)
        columns = [column for _, column in X.items()]
        if reset:
            model._categories = [None if _is_number(c) else sorted(set(_texts(c).dropna())) for c in columns]
        X = np.empty(X.shape)
        for place, (column, known) in enumerate(zip(columns, model._categories or [None] * len(columns), strict=True)):
            if known is None:
                try:
                    X[:, place] = column.to_numpy(np.float64, na_value=np.nan)
                except (TypeError, ValueError):
                    raise ValueError(f"Column {column.name!r} held numbers in training, but now holds text.") from None
            else:
                codes = pd.Index(known).get_indexer(_texts(column))
                X[:, place] = np.where(codes < 0, np.nan, codes)
        X = check_array(X, ensure_all_finite="allow-nan", input_name="X")
    else:
        if reset:
            model._categories = []
        elif any(known is not None for known in model._categories):
            raise ValueError("The model has text or categorical columns, so pass a DataFrame like the training one.")
        X = validate_data(model, X, accept_sparse="csr", dtype=np.float64, ensure_all_finite="allow-nan", reset=reset)
    if reset:
        model._sparse = sparse.issparse(X)
    # XGBoost reads what a sparse matrix leaves out as missing, so the rows must come as they did in training.
    if not model._sparse:
        return X.toarray() if sparse.issparse(X) else X
    X = sparse.csr_matrix(X, copy=True)
    X.eliminate_zeros()
    return X


def _is_number(column: pd.Series) -> bool:
    return column.infer_objects().dtype.kind in "biuf"
