"""A matcher's examples, checked and laid end to end as one list of allowed pairs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.estimators.taggers._examples import as_list
from metricfit.games._runs import owners_of, starts_of
from metricfit.games.matching._network import MAX_CELLS, Pairs, TooLargeError

_ANSWER = "its column's number, or -1 for none"


@dataclass(frozen=True)
class Candidates:
    """Pairs and their features. Example k has the rows from ``row_starts[k]`` up to the next, and columns likewise."""

    pairs: Pairs
    features: Floats
    row_starts: Ints
    column_starts: Ints
    name: Callable[[int], str] = "X[{}]".format

    def __len__(self) -> int:
        return len(self.row_starts) - 1

    @property
    def owners(self) -> Ints:
        """The example of each row."""
        return owners_of(np.diff(self.row_starts))

    def of_rows(self, kept: Array) -> "Candidates":
        """Return the same rows and columns, with only the pairs of the marked rows."""
        pairs = self.pairs
        used = kept[pairs.rows]
        fewer = Pairs(pairs.rows[used], pairs.columns[used], pairs.n_rows, pairs.n_columns)
        return replace(self, pairs=fewer, features=self.features[used])

    @contextmanager
    def naming_large(self) -> Iterator[None]:
        """Say which example is meant if one is past the size limit."""
        try:
            yield
        except TooLargeError as error:
            raise ValueError(f"In {self.name(self.owners[error.row])}, {error}") from None

    def by_example(self, partners: Ints) -> list[Ints]:
        """Split each row's column, or -1, into examples that number their columns from 0."""
        local = np.where(partners < 0, -1, partners - self.column_starts[self.owners])
        return np.split(local, self.row_starts[1:])[:-1]

    def tables(self, values: Floats) -> list[Floats]:
        """Lay a value for each pair out as a (rows, columns) array for each example, with 0 where forbidden."""
        heights, widths = np.diff(self.row_starts), np.diff(self.column_starts)
        owners = self.owners[self.pairs.rows]
        starts = starts_of(heights * widths)
        down, across = self.pairs.rows - self.row_starts[owners], self.pairs.columns - self.column_starts[owners]
        cells = np.zeros(starts[-1])
        cells[starts[owners] + down * widths[owners] + across] = values
        return [cells[starts[k] : starts[k + 1]].reshape(heights[k], widths[k]) for k in range(len(self))]


def _read_example(example: Any, name: str) -> tuple[Floats, Array]:
    """Return an example's features and which pairs are allowed."""
    allowed = None
    try:
        if isinstance(example, tuple) and len(example) == 2 and np.ndim(example[0]) == 3:
            example, allowed = example[0], np.asarray(example[1])
        if np.iscomplexobj(example):
            raise TypeError("some are complex")
        features = np.asarray(example, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a dense (rows, columns, features) array of real numbers: {error}") from None
    if features.ndim != 3 or features.shape[2] == 0:
        raise ValueError(
            f"{name} has shape {features.shape}; pass a list that holds a (rows, columns, features) array for each "
            "example, with at least one feature."
        )
    if allowed is None:
        if features.shape[0] * features.shape[1] > MAX_CELLS:
            raise ValueError(f"In {name}, {TooLargeError(features.shape[0], features.shape[1], 0)}")
        allowed = np.ones(features.shape[:2], dtype=bool)
    elif allowed.dtype != bool or allowed.shape != features.shape[:2]:
        raise ValueError(
            f"The allowed pairs of {name} are {allowed.dtype} of shape {allowed.shape}; "
            f"pass booleans of shape {features.shape[:2]}."
        )
    if np.ma.is_masked(example):
        raise ValueError(f"{name} has masked cells; fill them, or pass (features, allowed) to forbid their pairs.")
    return features, allowed


def read_examples(X: Any, n_features: int | None = None) -> Candidates:
    """Check a list of examples, each an array of features or a tuple of that and the allowed pairs."""
    examples = as_list(X, "X", "a (rows, columns, features) array for each example", empty=True)
    rows, columns = [np.zeros(0, np.intp)], [np.zeros(0, np.intp)]
    parts = []
    row_starts, column_starts = [0], [0]
    expected = "X[0] has" if n_features is None else "the model was fitted on"
    for number, example in enumerate(examples):
        features, allowed = _read_example(example, f"X[{number}]")
        n_features = n_features or features.shape[2]
        if features.shape[2] != n_features:
            raise ValueError(f"X[{number}] has {features.shape[2]} features, but {expected} {n_features}.")
        down, across = np.nonzero(allowed)
        parts.append(features.reshape(-1, n_features) if len(down) == allowed.size else features[down, across])
        rows.append(down + row_starts[-1])
        columns.append(across + column_starts[-1])
        row_starts.append(row_starts[-1] + allowed.shape[0])
        column_starts.append(column_starts[-1] + allowed.shape[1])
    pairs = Pairs(np.concatenate(rows), np.concatenate(columns), row_starts[-1], column_starts[-1])
    stacked = np.concatenate([np.zeros((0, n_features or 0)), *parts])
    candidates = Candidates(pairs, stacked, np.array(row_starts), np.array(column_starts))
    if not np.isfinite(stacked).all():
        pair, feature = np.argwhere(~np.isfinite(stacked))[0]
        number = candidates.owners[pairs.rows[pair]]
        value = str(stacked[pair, feature]).replace("nan", "NaN")
        place = f"{pairs.rows[pair] - row_starts[number]}, {pairs.columns[pair] - column_starts[number]}, {feature}"
        raise ValueError(
            f"In example {number}, X[{number}][{place}] is {value}; pass finite features, or forbid the pair."
        )
    return candidates


def _read_matching(answer: Any, n_rows: int, number: int) -> Array:
    try:
        columns = np.asarray(answer)
    except ValueError:
        columns = np.asarray(answer, dtype=object)
    if columns.shape != (n_rows,):
        problem = f"has shape {columns.shape}"
    elif n_rows and columns.dtype.kind not in "iuf":
        problem = f"holds values of type {columns.dtype}"
    else:
        return columns.astype(np.float64)
    raise ValueError(f"In example {number}, y[{number}] {problem}; give each of the {n_rows} rows {_ANSWER}.")


def read_matchings(y: Any, candidates: Candidates, obey: bool = True) -> Ints:
    """Check the true matchings and return each row's column or -1. With ``obey``, they may use no forbidden pair."""
    answers = as_list(y, "y", "an array of column numbers for each example", empty=True)
    owners = candidates.owners
    if len(answers) != len(candidates):
        raise ValueError(f"X has {len(candidates)} examples, but y has {len(answers)}; pass one matching for each.")
    heights = np.diff(candidates.row_starts).tolist()
    widths = np.diff(candidates.column_starts)[owners]  # of each row's example
    local = np.concatenate([[], *map(_read_matching, answers, heights, range(len(answers)))])

    def refusal(row: int, problem: str) -> ValueError:
        number = owners[row]
        place = f"In example {number}, y[{number}] matches row {row - candidates.row_starts[number]}"
        return ValueError(f"{place} to column {local[row]:.15g}, {problem}.")

    for row in np.flatnonzero(~((local >= -1) & (local < widths) & (np.floor(local) == local)))[:1]:
        raise refusal(row, f"out of range for {widths[row]} columns; give the row {_ANSWER}")
    partners = np.where(local < 0, -1, local + candidates.column_starts[owners]).astype(np.intp)
    if fault := candidates.pairs.find_fault(partners, obey):
        raise refusal(*fault)
    return partners
