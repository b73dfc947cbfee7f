"""From a table's raw columns to features: what the command line stores in front of its classifier."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from metricfit._caller import in_terms
from metricfit._checks import Array, Floats, listing, place_of, suggestion
from metricfit.tables._cells import as_text, match_names
from metricfit.tables._dates import as_days, date_order, looks_like_dates
from metricfit.tables._units import as_quantities

_IDENTIFIERS = ("id", "identifier", "key", "no", "nr", "number", "row", "uuid")
MAX_CATEGORIES = 1000
EMPTY = "is empty"
# Past this many cells, features that are mostly one-hot are held as a sparse matrix.
_DENSE_CELLS = 20_000_000


@dataclass(frozen=True)
class NumberColumn:
    """Missing cells take ``fill``, the training median. If training had any, a second feature marks them."""

    name: str
    fill: float
    mean: float
    scale: float
    flagged: bool
    unit: str = field(default="", kw_only=True)

    @classmethod
    def unscaled(cls, name: str, **spelling: Any) -> Self:
        """Return a column that only reads its cells."""
        return cls(name, np.nan, 0.0, 1.0, False, **spelling)

    def fitted_to(self, numbers: Floats) -> Self:
        name, missing = self.name, np.isnan(numbers)
        fill = 0.0 if missing.all() else float(np.median(numbers[~missing]))
        filled = np.where(missing, fill, numbers)
        if np.abs(filled).max() > 1e150:
            raise ValueError(f"Column {name!r} holds numbers as large as {np.abs(filled).max():g}; rescale or drop it.")
        scale = float(filled.std()) if np.ptp(filled) else 0.0
        return replace(self, fill=fill, mean=float(filled.mean()), scale=scale or 1.0, flagged=bool(missing.any()))

    @property
    def features(self) -> list[str]:
        return [self.name, f"{self.name} is missing"][: 1 + self.flagged]

    def refitted(self, cells: pd.Series) -> Self:
        return self.fitted_to(self.read(cells))

    def read(self, cells: pd.Series) -> Floats:
        numbers, wrong, _ = as_quantities(cells, self.unit)
        if wrong.any():
            raise _unreadable(self.name, cells, wrong, _numbers_in(self.unit))
        return numbers

    def encode(self, cells: pd.Series) -> Floats:
        numbers = self.read(cells)
        missing = np.isnan(numbers)
        scaled = (np.where(missing, self.fill, numbers) - self.mean) / self.scale
        return np.column_stack([scaled, missing][: 1 + self.flagged])


@dataclass(frozen=True)
class DateColumn(NumberColumn):
    """A date counts as a number of days. ``order`` is how training spelt them, for cells that leave it open."""

    order: str | None = None

    def read(self, cells: pd.Series) -> Floats:
        days, wrong = as_days(cells, date_order(cells, self.name, self.order))
        if wrong.any():
            raise _unreadable(self.name, cells, wrong, "dates")
        return days


@dataclass(frozen=True)
class TextColumn:
    """One feature for each category, where "" is a missing cell. Any other text gets zeros."""

    name: str
    categories: list[str]

    @classmethod
    def fit(cls, name: str, cells: pd.Series) -> Self:
        counts = Counter(as_text(cells))
        commonest = sorted(counts, key=lambda category: (-counts[category], category))
        return cls(name, sorted(commonest[:MAX_CATEGORIES]))

    @property
    def features(self) -> list[str]:
        return [f"{self.name} = {category}" if category else f"{self.name} is missing" for category in self.categories]

    def refitted(self, cells: pd.Series) -> Self:
        return self.fit(self.name, cells)

    def codes(self, cells: pd.Series) -> Any:
        return pd.Index(self.categories).get_indexer(as_text(cells))

    def encode(self, cells: pd.Series) -> sparse.csr_array:
        codes = self.codes(cells)
        rows = np.flatnonzero(codes >= 0)
        return sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape=(len(cells), len(self.categories)))


def _numbers_in(unit: str) -> str:
    return f"numbers in {unit!r}" if unit else "numbers"


def _unreadable(name: str, cells: pd.Series, wrong: Array, kind: str) -> ValueError:
    remedy = in_terms(
        python="make it NaN, or fit without the column",
        command="mark it as missing with --missing, or fit without the column (--drop)",
    )
    return ValueError(
        f"Column {name!r} holds {kind}, but {place_of(cells.index, wrong)} has "
        f"{str(cells[wrong].iloc[0])!r} ({wrong.sum()} such cell(s) in all). Correct it, {remedy}."
    )


def _numbers_the_rows(name: str, numbers: Floats) -> bool:
    """Whether whole numbers count the rows off, or seldom repeat under a name such as ``id``."""
    if len(numbers) < 10 or (numbers % 1).any():
        return False
    n_distinct, words = len(np.unique(numbers)), re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().split()
    named = bool(words) and (words[-1] in _IDENTIFIERS or words[0] in ("id", "unnamed"))
    return n_distinct > 0.75 * len(numbers) if named else n_distinct == len(numbers) == np.ptp(numbers) + 1


def _describe(name: str, cells: pd.Series, kept: bool) -> NumberColumn | TextColumn | str:
    """Return how to encode a column, or why it is left out."""
    numbers, wrong, unit = as_quantities(cells)
    known = numbers[~np.isnan(numbers)]
    if not wrong.any():
        if not kept and not unit and _numbers_the_rows(name, known):
            return "looks like an identifier"
        return NumberColumn.unscaled(name, unit=unit).fitted_to(numbers) if len(known) else EMPTY
    if looks_like_dates(cells):
        return DateColumn.unscaled(name, order=date_order(cells, name)).refitted(cells)
    # Codes such as 1, 2, 3, "more" are categories; a stray word among measurements is a fault in the file.
    if len(known) >= 4 * wrong.sum() and len(np.unique(known)) > 10:
        raise _unreadable(name, cells, wrong, _numbers_in(unit))
    column, texts = TextColumn.fit(name, cells), as_text(cells)
    if not kept and len(set(texts) - {""}) > 0.75 * np.count_nonzero(texts != "") and len(cells) > 4:
        return "is text that seldom repeats, like identifiers or numbers in mixed units"
    return column


class TableEncoder(TransformerMixin, BaseEstimator):
    """Scale numbers, one-hot encode text and fill missing cells. Columns are found by name, and others ignored.

    Parameters
    ----------
    target : str, optional
        The name of the label column, kept so that a saved model can find it again.
    missing : tuple of str
        More texts that mark a missing cell in files read for this model.
    keep : tuple of str
        Columns to use even if they look like identifiers.
    """

    def __init__(self, target: str | None = None, missing: tuple[str, ...] = (), keep: tuple[str, ...] = ()) -> None:
        self.target = target
        self.missing = missing
        self.keep = keep

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        X = _named(X)
        found = {name: _describe(name, X[name], name in self.keep) for name in X.columns if name != self.target}
        self.columns_ = [column for column in found.values() if not isinstance(column, str)]
        self.left_out_ = {name: reason for name, reason in found.items() if isinstance(reason, str)}
        if not self.columns_:
            reasons = "".join(f" {name!r} {reason}." for name, reason in list(self.left_out_.items())[:5])
            raise ValueError(f"No column is left to learn from.{reasons}")
        return self

    @classmethod
    def of_numbers(cls, names: Iterable[str]) -> Self:
        """Return an encoder that only reads these columns as numbers, with NaN for a missing one."""
        encoder = cls()
        encoder.columns_ = [NumberColumn.unscaled(name) for name in names]
        return encoder

    def refitted(self, X: pd.DataFrame) -> "TableEncoder":
        """Return an encoder of the same columns, each of the same kind, with statistics from these rows alone."""
        twin = TableEncoder(self.target, self.missing, self.keep)
        twin.columns_ = [old.refitted(cells) for old, cells in zip(self.columns_, self.cells(X), strict=True)]
        return twin

    def cells(self, X: pd.DataFrame) -> list[pd.Series]:
        """Return the table's column for each of ``columns_``."""
        X = _named(X)
        names = match_names((column.name for column in self.columns_), X.columns)
        absent = [column.name for column, name in zip(self.columns_, names, strict=True) if name is None]
        if absent:
            hint = suggestion(absent[0], set(X.columns) - set(names))
            raise ValueError(
                f"The model needs the column(s) {listing(absent)}; the data has {listing(X.columns)}.{hint}"
            )
        return [X[name] for name in names]

    def transform(self, X: pd.DataFrame) -> Floats | sparse.csr_array:
        check_is_fitted(self)
        blocks: list[Any] = [column.encode(cells) for column, cells in zip(self.columns_, self.cells(X), strict=True)]
        width = sum(block.shape[1] for block in blocks)
        if width > 5 * len(blocks) and width * len(X) > _DENSE_CELLS:
            return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
        return np.hstack([block.toarray() if sparse.issparse(block) else block for block in blocks])

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        return np.array([feature for column in self.columns_ for feature in column.features], dtype=object)


def _named(X: Any) -> pd.DataFrame:
    if not isinstance(X, pd.DataFrame):
        raise TypeError(f"X is a {type(X).__name__}; this model finds its columns by name, so pass a DataFrame.")
    return X.rename(columns=str)
