"""Reading a table for a job, choosing its columns, and telling the user what was made of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from metricfit._caller import note
from metricfit._checks import Array, listing, naming, place_of, suggestion
from metricfit.estimators._encoder import Conventions, TableEncoder, note_left_out
from metricfit.files._header import Expected
from metricfit.files._read import ends_with_totals, read_pieces, read_table
from metricfit.model.schema._cells import blanked, match_name, written
from metricfit.model.schema._columns import NumberColumn
from metricfit.model.schema._schema import read_and_tell
from metricfit.model.schema._spelling import Spelling
from metricfit.tasks._task import CommandOptions


def _each_name(given: Iterable[str | None]) -> list[str]:
    """Return every name that options may mean, whole or as comma-separated lists."""
    return [part for name in given if name is not None for part in (name, *name.split(","))]


def _blanked(table: pd.DataFrame, marks: Sequence[str]) -> pd.DataFrame:
    return table.apply(blanked, marks=marks) if marks else table


def read_training(options: CommandOptions, labels: Iterable[str | None]) -> pd.DataFrame:
    """Read a table to fit on. The columns of ``labels``, the target and codes keep their text."""
    expected = Expected(_each_name([options.target, *labels, *options.category]), missing=options.reading.missing)
    return _labelled_table(options, expected)


def _labelled_table(options: CommandOptions, expected: Expected) -> pd.DataFrame:
    table = _blanked(read_table(options.data, options.reading, expected), expected.missing)
    if not ends_with_totals(table):
        return table
    note(f"Left out the last row, on {table.index.name} {table.index[-1]}, which holds totals.")
    return table.iloc[:-1]


def _expected(
    encoder: TableEncoder, options: CommandOptions, labels: Iterable[str | None], every_row: bool
) -> Expected:
    text = _each_name(labels)
    columns = (*encoder.columns_, *encoder.schema_.others)
    as_written = [column.name for column in columns if not isinstance(column, NumberColumn) or column.decimal == ","]
    return Expected(
        text=[*text, *as_written],
        names=[*text, *(column.name for column in encoder.columns_)],
        missing=(*options.reading.missing, *encoder.missing),
        every_row=every_row,
        header_size=encoder.conventions_.header_size,
    )


def read_new_rows(
    encoder: TableEncoder, options: CommandOptions, labels: Sequence[str] = (), whole: bool = False
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield the rows that ``predict`` must answer, in pieces or ``whole``, with their ``--id`` columns as written."""
    expected = _expected(encoder, options, [*labels, *options.id], every_row=True)
    arguments = (options.data, options.reading, expected)
    for table in [read_table(*arguments)] if whole else read_pieces(*arguments):
        ids = table[named_columns(table, options.id, options.data, "--id")]
        is_text = all(pd.api.types.infer_dtype(cells, skipna=False) == "string" for _, cells in ids.items())
        yield _blanked(table, expected.missing), ids if is_text else ids.map(written)


def with_ids(ids: pd.DataFrame, answers: dict[str, Array]) -> pd.DataFrame:
    """Put identifiers before the answers. One that has the name of an answer gets "_id" after it."""
    return pd.DataFrame({f"{name}_id" if name in answers else name: ids[name].to_numpy() for name in ids} | answers)


def read_labelled(
    encoder: TableEncoder, options: CommandOptions, labels: Iterable[str | None] = ()
) -> tuple[pd.DataFrame, str]:
    """Read a table to evaluate a saved model on, and find its target: the given one, or that of training."""
    if (target := options.target or encoder.target) is None:
        raise ValueError("The model was saved from Python and does not know its target column; name it with --target.")
    table = _labelled_table(options, _expected(encoder, options, [target, *labels], every_row=False))
    return table, find_column(table, target, options.data, "the true labels; --target names another")


def find_column(table: pd.DataFrame, name: str, path: str, role: str) -> str:
    match = match_name(name, table.columns)
    if match is None:
        hint = suggestion(name, table.columns)
        raise ValueError(f"{path} has no column {name!r} ({role}); it has {listing(table.columns, 12)}.{hint}")
    return match


def named_columns(table: pd.DataFrame, given: Sequence[str], path: str, option: str) -> list[str]:
    """Return the columns that a repeatable option names, singly or in comma-separated lists."""
    names = [part for name in given for part in ([name] if match_name(name, table.columns) else name.split(","))]
    return list(dict.fromkeys(find_column(table, name, path, option) for name in names))


def known_rows(table: pd.DataFrame, missing: Array, names: Sequence[str]) -> pd.DataFrame:
    """Leave out, with a note, the rows that lack a value in one of the named columns."""
    if not missing.any():
        return table
    which = " or ".join(map(repr, names))
    note(f"Left out {missing.sum()} row(s) with no value for {which}, the first on {place_of(table.index, missing)}.")
    return table[~missing]


def refuse_missing(cells: pd.DataFrame) -> None:
    for row, column in np.argwhere(cells.isna().to_numpy())[:1]:
        place = f"{cells.index.name} {cells.index[row]}".capitalize()
        raise ValueError(f"{place} has no value for {cells.columns[column]!r}, and this model fills none in.")


def fit_encoder(
    table: pd.DataFrame,
    target: str,
    options: CommandOptions,
    roles: Mapping[str, str] | None = None,
    forecast: bool = False,
) -> TableEncoder:
    """Fit an encoder as the options say. A column that has a role, by its flag, is a feature only with ``--keep``."""
    dropped, keep, category = (
        named_columns(table, names, options.data, flag)
        for flag, names in (("--drop", options.drop), ("--keep", options.keep), ("--category", options.category))
    )
    if target in dropped:
        raise ValueError(
            f"--drop names the target {target!r}; the target is never a feature, so leave it out of --drop."
        )
    if target in category:
        raise ValueError(f"--category names the target {target!r}; to keep its spellings apart, use --exact-labels.")
    unused = set(dropped)
    for flag, name in (roles or {}).items():
        if name not in (*dropped, *keep, *category):
            note(f"The column of {flag}, {name!r}, is not a feature; --keep makes it one.")
            unused.add(name)
    encoder = TableEncoder(target, tuple(options.reading.missing), tuple(keep), tuple(category))
    header_size = Spelling.of(table).dialect.header_size
    encoder.conventions_ = Conventions(header_size, options.exact_labels, as_frame=options.model == "auto")
    with naming(options.data):
        encoder.fit(table if forecast else table.drop(columns=target), unused=unused, counters=forecast)
    _describe(encoder, len(table))
    return encoder


def _describe(encoder: TableEncoder, n_rows: int) -> None:
    note_left_out(encoder.schema_)
    numbers = [column for column in encoder.columns_ if isinstance(column, NumberColumn)]
    note(f"Read {n_rows} rows, with {len(numbers)} number and {len(encoder.columns_) - len(numbers)} text column(s).")
    if units := [f"{column.name!r} in {column.unit}" for column in numbers if column.unit]:
        note(f"Numbers with a unit: {', '.join(units)}.")
    if filled := [column.name for column in numbers if column.has_gaps and not encoder.conventions_.as_frame]:
        note(f"Filled missing numbers with the median, and marked them, in {listing(filled)}.")


def note_unseen(encoder: TableEncoder, table: pd.DataFrame) -> None:
    read_and_tell(encoder.schema_, table)
