"""Sensitive features: from columns of any labels to numbered groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Ints, listing, place_of, plain


def _label(value: Any) -> Any:
    """Return a label that a model file can hold: others, such as the intervals of ``pandas.cut``, become text."""
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    value = plain(value)
    return value if type(value) in (bool, int, float, str) else str(value)


def as_columns(sensitive_features: Any, n_samples: int) -> pd.DataFrame:
    """Return one or more columns with a label in every row."""
    if sensitive_features is None:
        raise ValueError(
            "sensitive_features is missing; pass each row's group. Inside a Pipeline or a search, turn on "
            "sklearn.set_config(enable_metadata_routing=True) and pass sensitive_features to that."
        )
    from_pandas = isinstance(sensitive_features, pd.Series | pd.DataFrame | pd.Categorical)
    if hasattr(sensitive_features, "__array__") and not from_pandas:
        sensitive_features = np.asarray(sensitive_features)
    try:
        columns = pd.DataFrame(sensitive_features)
    except (TypeError, ValueError):
        columns = pd.DataFrame()
    if len(columns) != n_samples or columns.shape[1] == 0:
        received = f"has shape {columns.shape}" if columns.size else f"is {sensitive_features!r:.40}"
        raise ValueError(f"sensitive_features {received}; pass one or more columns of labels, with {n_samples} rows.")
    missing = columns.isna().any(axis=1).to_numpy()
    if missing.any():
        raise ValueError(
            f"sensitive_features has a missing or NaN value in {place_of(columns.index, missing)}; drop that row, "
            "or give such rows a label of their own."
        )
    return columns


def column_names(columns: pd.DataFrame) -> list[str] | None:
    names = list(columns.columns)
    return names if all(isinstance(name, str) for name in names) and len(set(names)) == len(names) else None


def check_categories(columns: pd.DataFrame) -> None:
    """Refuse a group that a categorical column declares, but that has no row."""
    for _, cells in columns.items():
        if isinstance(cells.dtype, pd.CategoricalDtype):
            counts = cells.value_counts(sort=False)
            if not counts.all():
                raise ValueError(
                    f"The group {_label(counts.idxmin())!r} is empty: sensitive_features lists it as a category, but "
                    "no row has it. Add rows, or call .cat.remove_unused_categories()."
                )


def find_groups(columns: pd.DataFrame) -> tuple[Ints, list[Any]]:
    """Return each row's position among the sorted groups, and those groups: tuples if there are several columns."""
    codes = np.zeros(len(columns), dtype=np.intp)
    levels = []
    for _, cells in columns.items():
        column_codes, labels = pd.factorize(cells)
        codes = pd.factorize(codes * len(labels) + column_codes)[0]
        levels.append((column_codes, [_label(label) for label in labels]))
    firsts = np.unique(codes, return_index=True)[1]
    combinations = [tuple(labels[column_codes[row]] for column_codes, labels in levels) for row in firsts]
    ordered = sorted(set(combinations), key=lambda group: [(isinstance(part, str), part) for part in group])
    positions = {group: place for place, group in enumerate(ordered)}
    groups = [group if len(group) > 1 else group[0] for group in ordered]
    return np.array([positions[group] for group in combinations], dtype=np.intp)[codes], groups


def locate_groups(columns: pd.DataFrame, known: Sequence[Any], names: list[str] | None) -> Ints:
    """Return each row's position among the groups of training, whose columns had these names."""
    width = len(known[0]) if isinstance(known[0], tuple) else 1
    given = column_names(columns)
    if columns.shape[1] != width:
        raise ValueError(f"sensitive_features has {columns.shape[1]} column(s), but the model was fitted with {width}.")
    if names and given and set(names) == set(given):
        columns = columns[names]
    codes, groups = find_groups(columns)
    positions = {group: place for place, group in enumerate(known)}
    for number, group in enumerate(groups):
        if group not in positions:
            raise ValueError(
                f"The group {group!r}, in {place_of(columns.index, codes == number)}, was not seen in training "
                f"({listing(known)}); correct it, or fit again with rows of that group."
            )
    return np.array([positions[group] for group in groups], dtype=np.intp)[codes]
