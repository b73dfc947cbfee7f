"""The file's inputs, and the numbers, codes and groups that are read from them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Ints
from metricfit.exporting._tensor import NotExportable, Tensor, Traced, looked_up, node, refusing, tensor
from metricfit.exporting._text import blanked, key_of, keys
from metricfit.model.schema._cells import _TRUTHS, fold, match_name, truth, written
from metricfit.model.schema._columns import CategoryColumn, Column, NumberColumn
from metricfit.model.schema._numbers import bare_number
from metricfit.model.schema._schema import Schema


def is_numeric(column: Column) -> bool:
    """Numbers, dates and columns of True and False are given as numbers."""
    return isinstance(column, NumberColumn) or {*getattr(column, "categories", ())} - {""} == {"false", "true"}


class GraphInputs:
    """The inputs of a model that has a ``schema``, or else that takes a matrix, whose columns may have ``names``.

    What is noted here also tells the check which rows to make up: the ``landmarks`` of a column, by its name or its
    place in the matrix, are values at which the model's answer changes, and ``priced`` columns must have no gaps.
    """

    def __init__(self, schema: Schema | None, names: Sequence[str] | None, n_features: int, takes_gaps: bool) -> None:
        self.schema, self.takes_gaps = schema, takes_gaps
        self.columns = {column.name: column for column in (schema.columns if schema else ())}
        self.tensors: dict[str, Traced] = {}
        self.landmarks: dict[str | int, list[Any]] = defaultdict(list)
        self.priced: dict[str, str] = {}
        self.group_inputs: list[str] = []
        self.features: Sequence[Any] = list(self.columns if schema else range(n_features) if names is None else names)
        if schema is None and names is None:
            self.tensors["X"] = Tensor(np.zeros((1, n_features)), "Input")
        else:
            for name in self.features:
                self.given(name, schema is None or is_numeric(self.columns[name]))
        self.has_matrix, self.rows = schema is None and names is None, next(iter(self.tensors.values()))

    def given(self, name: str, as_number: bool) -> Traced:
        if name in ("", "prediction", "probability"):
            raise NotExportable(f"an input cannot have the name {name!r}; rename that column, and fit again")
        new = Tensor(np.zeros(1) if as_number else np.full(1, "", object), "Input")
        if (known := self.tensors.setdefault(name, new)).dtype != new.dtype or known.ndim > 1:
            raise NotExportable(f"it reads the column {name!r} in two ways; give each use a column of its own")
        return known

    def _stacked(self, names: Sequence[str]) -> Traced:
        columns = [self.tensors[name] for name in names]
        end_to_end = node("Concat", np.concatenate([one.example for one in columns]), *columns, axis=0)
        return end_to_end.reshape((len(names), -1)).T

    def _blanked(self, values: Traced) -> Traced:
        marks = pd.Series(self.schema.missing if self.schema else (), dtype=object)
        for mark in pd.to_numeric(marks, errors="coerce").dropna():
            values = np.where(values == float(mark), np.nan, values)
        return values

    def numbers(self, names: Sequence[Any]) -> Traced:
        """Return some columns side by side, or the whole matrix."""
        if not len(names):
            return tensor(np.empty((1, 0)))
        values = self.tensors["X"] if self.has_matrix else self._blanked(self._stacked(names))
        return refusing(values, np.isinf(values), "A number is infinite; pass NaN for a missing one")

    def price(self, name: str) -> Traced:
        """Return a column that a cost names."""
        self.priced[name] = own = match_name(name, self.tensors) or name
        values = self._blanked(self.given(own, True))
        return refusing(values, ~np.isfinite(values), f"The costs need a number in every row of {own!r}")

    def texts(self, names: Sequence[str]) -> Traced:
        return blanked(self._stacked(names), self.schema.missing if self.schema else ())

    def codes(self, columns: Sequence[CategoryColumn]) -> Traced:
        """Return the columns' ``codes`` side by side, as floats."""
        parts: dict[str, Traced] = {}
        for column in columns:
            values = self.tensors[column.name]
            if is_numeric(column):
                no, yes, gap = _codes(column, ["False", "True", None])
                known = np.where(values == 0, no, np.where(values == 1, yes, np.where(np.isnan(values), gap, -1)))
                parts[column.name] = known[:, None]
            elif column.as_written:
                table = {text: place for place, text in enumerate(column.categories)} | {"": -1}
                parts[column.name] = looked_up(values, table)[:, None]
        folded = [column for column in columns if column.name not in parts]
        order, blocks = [*parts, *(column.name for column in folded)], list(parts.values())
        if folded:
            spellings = list(map(_spellings, folded))
            # One table serves all the columns, since each adds its own salt to its keys.
            salts, table = np.random.default_rng(0).integers(2**62, size=len(folded)), {}
            for column, texts, salt in zip(folded, spellings, salts, strict=True):
                salted = np.array(list(map(key_of, texts))) + salt
                table |= dict(zip(salted.tolist(), _codes(column, texts).tolist(), strict=True))
            hashed = keys(self.texts([column.name for column in folded]), [text for own in spellings for text in own])
            blocks.append(looked_up(hashed + salts, table))
        joined = np.hstack([tensor(np.empty((1, 0), np.int64)), *blocks]).astype(np.float64)
        return joined[:, np.array([order.index(column.name) for column in columns], np.intp)]

    def groups(self, known: pd.Index) -> Traced:
        """Return each row's place among the groups of training."""
        combined, combinations = tensor(0), np.zeros(len(known), np.int64)
        for level, name in enumerate(known.names):
            codes, labels = pd.factorize(known.get_level_values(level))
            name = self._group_input(name or "sensitive_features" + f"_{level}" * (known.nlevels > 1), labels.tolist())
            self.group_inputs.append(name)
            values, texts = self.tensors[name], list(map(written, labels))
            if values.dtype == object:
                exact = looked_up(values, {text: place for place, text in enumerate(texts)})
                loose = looked_up(keys(values, texts), {key_of(text): place for place, text in enumerate(texts)})
                own = np.where(exact < 0, loose, exact)
            else:
                own = (values[:, None] == np.array(list(map(as_number, labels)))) @ np.arange(1, len(labels) + 1) - 1
            combined = (len(labels) + 1) * combined + own + 1
            combinations = (len(labels) + 1) * combinations + codes + 1
        places = looked_up(combined, {key: place for place, key in enumerate(combinations.tolist())})
        return refusing(places, places < 0, f"A group in {', '.join(self.group_inputs)} was not seen in training")

    def _group_input(self, name: str, labels: list[Any]) -> str:
        """Groups that were made from a feature, such as bands of an age, have its name but need their own input."""
        own, are_numbers = match_name(name, self.tensors), not any(isinstance(label, str) for label in labels)
        column = self.columns.get(own or "")
        if isinstance(column, CategoryColumn):
            is_same = bool((_codes(column, labels) >= 0).any())
        elif isinstance(column, NumberColumn):
            numbers = list(map(as_number, labels))
            is_same = not np.isnan(numbers).any() and min(numbers) <= column.mean <= max(numbers)
        else:
            is_same = column is None and are_numbers
        if own and is_same:
            return own
        self.given(name := f"{name}_group" if own else name, are_numbers)
        return name


def as_number(label: Any) -> float:
    number = bare_number(label) if (flag := truth(label)) is None else flag
    return np.nan if number is None else float(number)


def _codes(column: CategoryColumn, cells: Sequence[Any]) -> Ints:
    return column.codes(np.array(list(map(fold, cells)), dtype=object))


def _spellings(column: CategoryColumn) -> list[str]:
    """Return what the column's categories may be written as, apart from case and spacing. Later ones prevail."""
    others = [*_TRUTHS, "0.0", "1.0"] if column.is_flag else []
    width = max(map(len, column.categories))
    for number in map(bare_number, column.categories):
        if number is not None:
            others += [str(number), *(written(number).zfill(size) for size in {0, min(width, 20)})]
    texts = [*others, *column.categories]
    return [*(f"{text}." for text in texts), *sorted(texts, key=lambda text: text == text.strip())]
