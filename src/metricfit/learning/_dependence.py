"""Signs in a table that its rows are not independent: copies of a row, rows of one entity, and an order in time."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from metricfit._caller import in_terms
from metricfit._checks import Array, Floats, Ints
from metricfit.metrics._labels import joint_codes
from metricfit.model.schema._cells import as_table
from metricfit.model.schema._columns import CategoryColumn, DateColumn, NumberColumn
from metricfit.model.schema._schema import Columns

# A row that makes up more of the table than this will recur in new data, so it is no copy.
_FREQUENT_SHARE, _FREQUENT_ROWS = 0.02, 10
_FEWEST_COPIES = 5
# An entity's column has this many values that repeat, in at most this many rows each on average.
_FEWEST_ENTITIES, _MOST_ROWS_EACH = 100, 30
_FEWEST_TIMES = 10
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Candidate(NamedTuple):
    """A column that could name an entity or, if it ``is_date``, put the rows in order."""

    name: Any
    values: Array
    is_date: bool = False


def find_originals(X: Any, y: Array) -> Ints:
    """Return the position of each row's first copy, which is its own if it is no copy.

    Rows can also be equal by chance. They are taken for copies if they nearly always share their label, and are far
    more common than they would be if the left and right halves of the table were shuffled against each other.
    """
    rows, (left, right) = np.arange(len(y)), _halves(X, len(y))
    whole = joint_codes(left, right)
    if _n_repeats(whole) >= 0.9 * min(_n_repeats(left), _n_repeats(right)):
        left = right = whole  # one half settles the row, so the other may have too few values to tell anything
    patterns, is_unlikely = _unlikely_repeats(left, right)
    if is_unlikely.sum() < _FEWEST_COPIES:
        return rows
    by_chance = _unlikely_repeats(left, np.random.default_rng(0).permutation(right))[1].sum()
    labels = pd.factorize(y)[0]
    copies = joint_codes(patterns, labels)
    sizes = np.unique(patterns[is_unlikely], return_counts=True)[1]
    n_disagreeing = len(np.unique(copies[is_unlikely])) - len(sizes)
    if is_unlikely.sum() < 3 * by_chance + _FEWEST_COPIES or n_disagreeing > 0.1 * _mixed_by_chance(sizes, labels):
        return rows
    return np.where(is_unlikely, np.unique(copies, return_index=True)[1][copies], rows)


def _n_repeats(codes: Ints) -> int:
    return len(codes) - int(np.count_nonzero(np.bincount(codes)))


def _unlikely_repeats(left: Ints, right: Ints) -> tuple[Ints, Array]:
    """Number the distinct rows, and mark those that repeat ten times as often as their halves would meet by chance."""
    patterns, n_rows = joint_codes(left, right), len(left)
    count, n_left, n_right = (np.bincount(codes)[codes] for codes in (patterns, left, right))
    is_rare = count <= max(_FREQUENT_ROWS, _FREQUENT_SHARE * n_rows)
    return patterns, (count > 1) & is_rare & (count > 10 * n_left * n_right / n_rows)


def _mixed_by_chance(sizes: Ints, labels: Ints) -> float:
    """Return how many sets of rows of these sizes would hold several labels, if labels were dealt at random."""
    shares = np.bincount(labels) / len(labels)
    return sum(n * (1 - (shares**size).sum()) for size, n in zip(*np.unique(sizes, return_counts=True), strict=True))


def _halves(X: Any, n_rows: int) -> tuple[Ints, Ints]:
    """Number the distinct left halves of the rows, and the distinct right halves. A lone column is both."""
    table = X.tocsr() if sparse.issparse(X) else _as_array_or_frame(X, n_rows)
    columns, width = getattr(table, "iloc", table), table.shape[1]
    return _numbered(columns[:, : (width + 1) // 2]), _numbered(columns[:, width // 2 :])


def _as_array_or_frame(X: Any, n_rows: int) -> Array | pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    if isinstance(X, Columns):
        return pd.DataFrame({name: pd.Series(own, dtype=own.dtype) for name, own in X.by_name.items()})
    if hasattr(X, "columns"):
        return as_table(X)
    array = np.asarray(X) if hasattr(X, "shape") else np.array(X, dtype=object)
    array = array.reshape(n_rows, -1)
    return array if array.dtype.kind in "biuf" else pd.DataFrame(array).infer_objects()


def _numbered(table: Any) -> Ints:
    """Give equal rows the same number."""
    if isinstance(table, pd.DataFrame):
        codes = np.zeros(len(table), np.intp)
        for _, cells in table.items():
            codes = joint_codes(codes, _codes(cells.to_numpy()) + 1)
        return codes
    direction = np.random.default_rng(0).normal(size=table.shape[1])
    if sparse.issparse(table):
        return _codes(table @ direction) + 1
    # Unlike BLAS, einsum adds up every row in the same order. The rows are taken in pieces to bound the memory.
    pieces = np.array_split(table, 1 + table.size // 2**20)
    return _codes(np.concatenate([np.einsum("ij,j->i", np.nan_to_num(one, nan=np.pi), direction) for one in pieces]))


def _codes(values: Array) -> Ints:
    """Number the distinct values. A missing one gets -1."""
    try:
        return pd.factorize(values)[0]
    except TypeError:  # lists or dicts, which another library's pipeline may take
        return pd.factorize(np.array(list(map(str, values)), object))[0]


def candidates(X: Any, n_rows: int) -> Iterator[Candidate]:
    """Yield the columns of dates, text or whole numbers. A column that was declared a category is a feature."""
    if isinstance(X, Columns):
        for column, values in X.items():
            if isinstance(column, DateColumn):
                yield Candidate(column.name, values, is_date=True)
            elif isinstance(column, CategoryColumn) and not column.declared:
                yield Candidate(column.name, np.where(values == "", np.array(None), values))
            elif isinstance(column, NumberColumn) and not column.declared and _are_whole(values):
                yield Candidate(column.name, values)
    if isinstance(X, Columns) or sparse.issparse(X):
        return
    table = _as_array_or_frame(X, n_rows)
    for name, cells in table.items() if isinstance(table, pd.DataFrame) else enumerate(table.T):
        if cells.dtype.kind == "M" or isinstance(cells.dtype, pd.PeriodDtype):
            yield Candidate(name, cells.to_numpy(), is_date=True)
        elif cells.dtype.kind == "O" and cells.dtype != "category":
            yield Candidate(name, cells.to_numpy(), bool(_ISO_DATE.match(str(cells.iloc[0]))))
        elif cells.dtype.kind in "iuf" and _are_whole(values := np.asarray(cells)):
            yield Candidate(name, values)


def _are_whole(numbers: Array) -> bool:
    return numbers.dtype.kind != "f" or not (np.nan_to_num(numbers[:100]) % 1).any()


def order_in_time(columns: list[Candidate], rows: Ints) -> Floats | None:
    """Return the rank of every row's date, if these rows are sorted by a column of dates, either way."""
    for _, values, is_date in columns:
        if is_date and not pd.isna(values).any():
            ranks = pd.factorize(values, sort=True)[0]
            steps = np.diff(ranks[rows])
            if np.count_nonzero(steps) >= _FEWEST_TIMES - 1 and ((steps >= 0).all() or (steps <= 0).all()):
                return ranks.astype(np.float64)
    return None


def refuse_entities(columns: list[Candidate], y: Array, rows: Ints, is_number: bool) -> None:
    """Refuse a column whose many values each have a few of these rows, which nearly always share their label."""
    target = y[rows] if is_number else pd.factorize(y[rows])[0]
    for name, values, is_date in columns if len(rows) >= 2 * _FEWEST_ENTITIES else ():
        if not is_date and (n_entities := _count_entities(values[rows], target, is_number)):
            remedy = in_terms(
                python=f"If it names an entity, such as a customer, pass it to fit as groups, so that no entity is "
                f"both trained and validated on. If its values recur in new rows, make {name!r} a pandas category.",
                command=f"If it names an entity, such as a customer, pass --split-by {name}, so that no entity is both "
                f"trained and validated on. If its values recur in new rows, pass --keep {name}.",
            )
            raise ValueError(
                f"The column {name!r} has {n_entities:,} values with a few rows each, and those rows nearly always "
                f"share their target. {remedy}"
            )


def _count_entities(values: Array, target: Array, is_number: bool) -> int:
    """Return how many values repeat, if the target differs far less within a value than between values; else 0."""
    codes = _codes(values) if values.dtype.kind == "O" else pd.factorize(values, sort=True)[0]
    sizes = np.bincount(codes[codes >= 0])
    repeated = sizes[sizes > 1]
    if len(repeated) < _FEWEST_ENTITIES or not len(codes) / 5 <= repeated.sum() <= _MOST_ROWS_EACH * len(repeated):
        return 0
    # Numbers are compared with their neighbours, since rows with about the same age, say, may be expected to agree.
    random = np.random.default_rng(0)
    places = random.permutation(len(sizes))[codes] if values.dtype.kind == "O" else codes
    order = np.lexsort([random.random(len(codes)), places])
    order = order[codes[order] >= 0]
    steps, is_within = np.diff(target[order]), np.diff(codes[order]) == 0
    differences = steps**2 if is_number else steps != 0
    is_telling = np.count_nonzero(steps[~is_within]) >= 20
    return len(repeated) if is_telling and differences[is_within].mean() < 0.1 * differences[~is_within].mean() else 0
