"""What each column of a table means, and a table that has been read by it."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from metricfit._caller import mention, note
from metricfit._checks import Array, Floats, listing, suggestion
from metricfit.model.schema._cells import (
    as_table,
    as_text,
    blanked,
    column_of,
    match_name,
    match_names,
    refuse_cells,
    shown,
)
from metricfit.model.schema._columns import CategoryColumn, Column, NumberColumn, TextColumn
from metricfit.model.schema._inference import EMPTY, date_column, number_column, reason_to_omit
from metricfit.model.schema._numbers import as_quantities, mostly_numbers
from metricfit.model.schema._spelling import Spelling
from metricfit.model.schema._words import is_free_text
from metricfit.storage._records import check_arrays


@dataclass(frozen=True)
class Schema:
    """``columns`` are the features. ``names`` has those and the ones that were ``left_out``, in the table's order.

    ``others`` are the columns of numbers that are no features, such as the outcome and those that a cost may name.
    ``missing`` has the user's own marks for a missing cell.
    """

    columns: tuple[Column, ...] = ()
    names: tuple[str, ...] = ()
    left_out: dict[str, str] = field(default_factory=dict)
    others: tuple[NumberColumn, ...] = ()
    missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_arrays(sound={column.name for column in self.columns} <= {*self.names})

    @classmethod
    def fit(cls, table: Any, **options: Any) -> "Schema":
        """Learn from every row of a frame of any library. The options are those of ``Columns.learn``."""
        return Columns.learn(table, **options).schema

    def read(self, table: Any) -> "Columns":
        """Find the features by name in a frame of any library, and ignore its other columns."""
        return Reading(self).read(table, counts_unknown=False)

    def fitted_to(self, values: Sequence[Array]) -> Self:
        """Return a schema of the same columns, each of the same kind, that has learnt from these values alone."""
        return replace(self, columns=tuple(one.fitted_to(own) for one, own in zip(self.columns, values, strict=True)))

    @property
    def number_columns(self) -> dict[str, NumberColumn]:
        return {column.name: column for column in (*self.columns, *self.others) if type(column) is NumberColumn}


@dataclass(frozen=True, eq=False)
class Columns:
    """A table that has been read: an array of values for each of the schema's columns. Indexing it takes rows.

    Numbers and dates are floats, with NaN where missing. Categories and free text are folded text, with "".
    """

    schema: Schema
    values: Sequence[Array]

    @classmethod
    def learn(
        cls,
        table: Any,
        *,
        unused: Collection[str] = (),
        missing: Sequence[str] = (),
        keep: Collection[str] = (),
        category: Collection[str] = (),
        free_text: bool = True,
        counters: bool = False,
    ) -> "Columns":
        """Learn a schema from every row of a table, and read the table by it.

        The ``unused`` columns are no features. Those in ``keep`` are, even if they look like identifiers, and those
        in ``category`` are codes, whatever they look like. Without ``free_text``, prose counts as an identifier. With
        ``counters``, a column that counts the rows off is taken for time, unless its name says otherwise.
        """
        table = _named(table)
        _refuse_twins(table, table.columns)
        spelling = Spelling.of(table)
        cells = {name: blanked(own, missing) for name, own in table.items()}
        codes = {name for name, own in cells.items() if name in category or _is_categorical(own)}
        numeric = {name for name, own in cells.items() if name not in codes and mostly_numbers(own)}
        for name in numeric - {*unused}:
            spelling.survey(cells[name])
        names = tuple(name for name in cells if name not in unused)
        columns, values, left_out = [], [], {}
        for name in names:
            own, declared = cells[name], name in codes or name in keep
            inferred = None if name in codes else (number_column if name in numeric else date_column)(own, spelling)
            is_text = not inferred and free_text and name not in codes and is_free_text(own)
            column, read = inferred or ((TextColumn if is_text else CategoryColumn)(name), as_text(own))
            # The floats of a frame were typed by the user, and those of a file by its reader.
            is_measured = own.dtype.kind == "f" and "metricfit" not in table.attrs
            if read.dtype.kind == "f" and np.isnan(read).all():
                left_out[name] = EMPTY
            elif not (declared or is_measured) and (reason := reason_to_omit(column, read, counters)):
                left_out[name] = reason
            else:
                columns.append(replace(column, declared=declared))
                values.append(read)
                if gaps := getattr(column, "gaps", ()):
                    mention(f"Read {listing(gaps)} in {name!r} as missing.")
        if not columns:
            reasons = "".join(f" {name!r} {reason}." for name, reason in list(left_out.items())[:5])
            raise ValueError(f"No column is left to learn from.{reasons}")
        others = _others([cells[name] for name in cells if name in numeric and name in {*unused, *left_out}], spelling)
        return cls(Schema(tuple(columns), names, left_out, tuple(others), tuple(missing)).fitted_to(values), values)

    def __len__(self) -> int:
        return len(self.values[0])

    def __getitem__(self, rows: Any) -> "Columns":
        """Take rows by their positions, by a mask or by a slice."""
        return Columns(self.schema, [own[rows] for own in self.values])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.values)

    @property
    def by_name(self) -> dict[str, Array]:
        return {column.name: own for column, own in self.items()}

    def items(self) -> Iterator[tuple[Column, Array]]:
        return zip(self.schema.columns, self.values, strict=True)


class Reading:
    """Reads the pieces of one table alike, and counts the categories in them that training did not see."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._spelling: Spelling | None = None
        self._n_unknown: Counter[str] = Counter()
        self._examples: dict[str, Array] = {}

    def read(self, table: Any, counts_unknown: bool = True) -> Columns:
        table, columns = _named(table), self.schema.columns
        names = match_names([column.name for column in columns], table.columns)
        if absent := [column.name for column, name in zip(columns, names, strict=True) if name is None]:
            hint = suggestion(absent[0], set(table.columns) - set(names))
            raise ValueError(
                f"The model needs the column(s) {listing(absent)}; the data has {listing(table.columns)}.{hint}"
            )
        _refuse_twins(table, names)
        self._spelling = spelling = self._spelling or Spelling.of(table)
        pairs = [(one, blanked(table[name], self.schema.missing)) for one, name in zip(columns, names, strict=True)]
        for column, cells in pairs:
            if type(column) is NumberColumn:
                spelling.survey(cells, column.decimal)
        read = Columns(self.schema, [column.read(cells, spelling) for column, cells in pairs])
        for column, texts in read.items():
            if counts_unknown and isinstance(column, CategoryColumn):
                self._count(column.name, texts[column.codes(texts) < 0])
        return read

    def numbers(self, table: pd.DataFrame, name: str, need: str) -> Floats:
        """Return a column that must have a number in every row, in the unit and with the marks of training.

        A refusal starts with ``need``, as in "The cost needs".
        """
        known = self.schema.number_columns
        cells = blanked(column_of(table, name, f"{need} the column"), self.schema.missing)
        spelling = self._spelling or Spelling.of(cells)
        if trained := match_name(name, known):
            numbers = known[trained].read(cells, spelling)
        else:
            numbers = as_quantities(cells, spelling.mark(cells) or ".").numbers
        refuse_cells(cells, np.isnan(numbers), f"{need} a number")
        return numbers

    def _count(self, name: str, texts: Array) -> None:
        if (unknown := texts[pd.notna(texts)]).size:
            self._n_unknown[name] += len(unknown)
            self._examples.setdefault(name, pd.unique(unknown)[:3])

    def tell(self) -> None:
        for name, count in self._n_unknown.items():
            examples = ", ".join(map(shown, self._examples[name]))
            note(f"{count} value(s) of {name!r} are new or rare, so they add nothing: {examples}, for example.")


def read_and_tell(schema: Schema, table: Any) -> Columns:
    """Read a whole table, and say which of its categories the model does not know."""
    reading = Reading(schema)
    columns = reading.read(table)
    reading.tell()
    return columns


def _others(candidates: list[pd.Series], spelling: Spelling) -> Iterator[NumberColumn]:
    """A column that is not used may hold anything, so one that cannot be read is passed over."""
    for cells in candidates:
        with contextlib.suppress(ValueError):
            match number_column(cells, spelling):
                case NumberColumn() as column, values:
                    yield column.fitted_to(values)


def _is_categorical(cells: pd.Series) -> bool:
    return cells.dtype.name.startswith(("category", "dictionary"))


def _named(X: Any) -> pd.DataFrame:
    if not isinstance(table := as_table(X), pd.DataFrame):
        raise TypeError(f"X is a {type(X).__name__}; this model finds its columns by name, so pass a DataFrame.")
    return table if table.columns.inferred_type == "string" else table.set_axis(list(map(str, table.columns)), axis=1)


def _refuse_twins(table: pd.DataFrame, names: Collection[str | None]) -> None:
    if not table.columns.is_unique and (twins := {*table.columns[table.columns.duplicated()]} & {*names}):
        raise ValueError(f"X has several columns named {min(twins)!r}; keep one, or rename the others.")
