"""Cells and names. A cell is text as it was written, or a value that a workbook, Parquet or pandas has typed."""

import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from metricfit._caller import in_terms
from metricfit._checks import Array, Ints, listing, place_of, suggestion

MISSING = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "<NA>"})
# Folded words that stand for a missing cell among measurements, though elsewhere they are categories.
GAPS = frozenset({"-", "--", "\u2013", "\u2014", ".", "none", "nil", "missing", "n.a", "na", "n/a", "null", "nan"})
_TRUTHS = {"1": True, "true": True, "yes": True, "y": True, "t": True}
_TRUTHS |= {"0": False, "false": False, "no": False, "n": False, "f": False}
_ERRORS = frozenset({"#ref!", "#div/0!", "#value!", "#name?", "#num!", "#null!", "#spill!", "#calc!"})


def as_table(X: Any) -> Any:
    """Return a frame of any library, or an array that holds text, as a pandas frame. Leave anything else as it is."""
    if hasattr(X, "__dask_graph__") and hasattr(X, "columns"):
        raise ValueError(
            "X is a Dask data frame, but these rows are needed in memory; call X.compute(), or a sample's."
        )
    if not isinstance(X, pd.DataFrame) and nw.dependencies.is_into_dataframe(X):
        return pd.DataFrame({one.name: _as_pandas(one) for one in nw.from_native(X, eager_only=True).iter_columns()})
    if isinstance(X, list | np.ndarray):
        cells = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
        if cells.ndim == 2 and cells.dtype.kind in "OU" and any(isinstance(cell, str) for cell in cells.flat):
            return pd.DataFrame(cells).infer_objects()
    return X


def _as_pandas(column: nw.Series[Any]) -> Any:
    """This goes through numpy, since a frame's own conversion needs pyarrow."""
    if column.dtype in (nw.Categorical, nw.Enum):
        return pd.Categorical(column.cast(nw.String).to_numpy())
    if zone := getattr(column.dtype, "time_zone", None):
        return pd.to_datetime(column.dt.timestamp("us").to_numpy(), unit="us", utc=True).tz_convert(zone)
    return column.to_numpy()


def written(cell: Any) -> str:
    """Return a cell's text, or the text that a spreadsheet would show for a typed one."""
    if isinstance(cell, str):
        return cell
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return ""
    return str(cell).removesuffix(".0") if isinstance(cell, float | np.floating) else str(cell)


def shown(cell: Any) -> str:
    """Quote a cell for a message, cut short if it is long."""
    return repr(text) if len(text := str(cell)) <= 60 else f"{text[:60]!r}... ({len(text):,} characters)"


def fold(cell: Any) -> str:
    """Return text without the differences of case, spacing, width and a last full stop that arise by accident."""
    folded = " ".join(unicodedata.normalize("NFKC", written(cell)).split()).casefold()
    return folded.removesuffix(".") or folded


def truth(cell: Any) -> bool | None:
    """Return what a flag says, however it is spelt, or None if the cell is no flag."""
    return _TRUTHS.get(fold(cell).removesuffix(".0"))


def bare_name(name: Any) -> str:
    return fold(name).replace(" ", "_")


def match_name(name: str, names: Collection[str]) -> str | None:
    return match_names([name], names)[0]


def match_names(wanted: Collection[str], names: Iterable[str]) -> list[str | None]:
    """Return each wanted name as it is spelt among the others: exactly, or failing that, loosely and without doubt."""
    exact = set(names)
    loose: dict[str, str | None] = {}
    for name in () if exact.issuperset(wanted) else exact:
        loose[bare_name(name)] = None if bare_name(name) in loose else name
    return [name if name in exact else loose.get(bare_name(name)) for name in wanted]


def column_of(table: pd.DataFrame, name: str, need: str = "The model needs the column") -> pd.Series:
    """Return the column that a name loosely matches, or refuse with a sentence that starts with ``need``."""
    names = list(map(str, table.columns))
    if (match := match_name(name, names)) is None:
        raise ValueError(f"{need} {name!r}; the data has {listing(names)}.{suggestion(name, names)}")
    if names.count(match) > 1:
        raise ValueError(f"{need} {name!r}, but the data has {names.count(match)} of that name; keep one.")
    return table.iloc[:, names.index(match)]


def distinct(cells: pd.Series, missing: Collection[str] = MISSING) -> tuple[Ints, list[Any]]:
    """Return each cell's position among the distinct ones, and those: text is stripped, and "" if it is missing."""
    try:
        codes, values = pd.factorize(cells.array if len(cells) > 1000 else cells.to_numpy(object))
    except (TypeError, NotImplementedError):  # lists, for example
        codes, values = pd.factorize(cells.astype(object).map(written).to_numpy())
    stripped = (value.strip() if isinstance(value, str) else value for value in values.tolist())
    # pandas gives its own missing values the position -1.
    return codes, [*("" if value in missing else value for value in stripped), ""]


def sample_of(cells: pd.Series, size: int) -> list[Any]:
    """Return some of the cells that hold a value. They are drawn at random, since rows often repeat in a cycle."""
    shuffled = np.random.default_rng(0).permutation(len(cells))
    for rows in (shuffled[: 10 * size], shuffled):
        codes, values = distinct(cells.iloc[rows])
        filled = codes[np.array([value != "" for value in values])[codes]]
        if len(filled) >= min(size, len(cells) // 10 + 1):
            break
    return [values[code] for code in filled[:size]]


def as_text(cells: pd.Series) -> Array:
    """Return the cells as categories: folded text, and "" where missing."""
    codes, values = distinct(cells)
    texts = np.array(list(map(fold, values)), dtype=object)
    if not _ERRORS.isdisjoint(texts):
        wrong = np.isin(texts, list(_ERRORS))[codes]
        raise ValueError(
            f"In column {cells.name!r}, {place_of(cells.index, wrong)} has {shown(cells[wrong].iloc[0])}, a "
            f"spreadsheet's error. Correct it, or {in_terms(python='make it NaN', command='name it with --missing')}."
        )
    return texts[codes]


def refuse_cells(cells: pd.Series, wrong: Array, need: str) -> None:
    if wrong.any():
        cell = shown(cells[wrong].iloc[0])
        raise ValueError(f"{need} in {cells.name!r}, but {place_of(cells.index, wrong)} has {cell}; correct it.")


def blanked(cells: pd.Series, marks: Collection[str]) -> pd.Series:
    """Return the cells with NaN for each of the marks. A mark such as -999 also matches a typed number."""
    if not marks:
        return cells
    numbers = pd.to_numeric(pd.Series(list(marks)), errors="coerce").dropna().tolist()
    if cells.dtype.kind in "iuf":
        return cells.mask(cells.isin(numbers))
    codes, values = distinct(cells, {*marks, *numbers})
    return cells.mask(np.array([value == "" for value in values])[codes])
