"""The matrices that scorers take, as in ``model/_matrix.py``, ``_features.py`` and ``_views.py``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from metricfit._checks import Floats
from metricfit.exporting._blocks import ColumnBlocks, Entries
from metricfit.exporting._inputs import GraphInputs
from metricfit.exporting._tensor import NotExportable, Traced, looked_up, node, take, tensor
from metricfit.exporting._text import word_places
from metricfit.exporting._trees import interpolated
from metricfit.model._features import Features, TableReader, _calendar
from metricfit.model._matrix import feature_names
from metricfit.model._views import Views
from metricfit.model.schema._columns import CategoryColumn, DateColumn, NumberColumn, TextColumn

_VIEWS = ("cells", "ratios", "differences", "pairs", "places", "ranks", "dense", "kernel", "linear", "additive")


class _Table:
    """A table's columns by kind: ``numbers`` and ``codes`` side by side, and the places of each text's words."""

    def __init__(self, inputs: GraphInputs) -> None:
        self.columns = list(inputs.columns.values())
        self.numeric = [column for column in self.columns if isinstance(column, NumberColumn)]
        self.coded = [column for column in self.columns if isinstance(column, CategoryColumn)]
        self.prose = [column for column in self.columns if isinstance(column, TextColumn)]
        self.numbers, self.codes = inputs.numbers([one.name for one in self.numeric]), inputs.codes(self.coded)
        no_words = tensor(np.full((1, 1), -1))
        self.places = [
            word_places(one, inputs.texts([one.name])[:, 0]) if one.words else no_words for one in self.prose
        ]

    def words(self) -> Entries:
        """As ``word_matrix``."""
        starts = np.cumsum([0, *(len(column.words) for column in self.prose)])
        if not starts[-1]:
            return Entries(tensor(np.full((1, 1), -1)), 0)
        places = np.hstack([np.where(own < 0, -1, own + at) for own, at in zip(self.places, starts, strict=False)])
        weights = take(np.concatenate([*(column.weights for column in self.prose), [0]]), places)
        lengths = np.sqrt((weights * weights).sum(axis=1, keepdims=True))
        return Entries(places, starts[-1], weights / np.maximum(lengths, 1e-300))


def _one_hot(codes: Traced, widths: Any, starts: Any, width: int) -> Entries:
    return Entries(np.where((codes >= 0) & (codes < widths), codes + starts, -1).astype(np.int64), width)


def linear_blocks(inputs: GraphInputs) -> tuple[ColumnBlocks, Any]:
    """Return the columns of ``linear_matrix``, kind by kind, and the place that each has there."""
    table = _Table(inputs)
    plain = [column for column in table.columns if not isinstance(column, TextColumn)]
    ends = np.cumsum([0, *(len(feature_names(column)) for column in plain)])
    own = {column.name: range(*ends[place : place + 2]) for place, column in enumerate(plain)}
    fill, mean, scale, has_gaps = (
        np.array([getattr(column, name) for column in table.numeric]) for name in ("fill", "mean", "scale", "has_gaps")
    )
    gaps, words = np.isnan(table.numbers), table.words()
    numbers = np.hstack([(np.where(gaps, fill, table.numbers) - mean) / scale, gaps[:, has_gaps.astype(bool)]])
    widths = np.array([len(own[column.name]) for column in table.coded], np.intp)
    order = [place for part in (slice(1), slice(1, 2)) for column in table.numeric for place in own[column.name][part]]
    order += [place for column in table.coded for place in own[column.name]]
    one_hot = _one_hot(table.codes, widths, np.cumsum(widths) - widths, widths.sum())
    return ColumnBlocks(numbers, one_hot, 3 * words), [*order, *range(ends[-1], ends[-1] + words.width)]


def _in_order(parts: Sequence[Traced], labels: Sequence[Any], wanted: Sequence[Any]) -> Traced:
    """Return the wanted columns, by their labels. Any other is the last."""
    places = {label: place for place, label in enumerate(labels)}
    return np.hstack(parts)[:, np.array([places.get(label, -1) for label in wanted])]


def tree_matrix(inputs: GraphInputs) -> Traced:
    if inputs.schema is None:
        return inputs.numbers(inputs.features)
    table = _Table(inputs)
    blanks = [-1 if one.as_written or "" not in one.categories else one.categories.index("") for one in table.coded]
    codes = np.where((table.codes < 0) | (table.codes == np.array(blanks)), np.nan, table.codes)
    names = [column.name for column in (*table.numeric, *table.coded)]
    return _in_order([table.numbers, codes, tensor([[np.nan]])], names, inputs.schema.names)


def read_features(inputs: GraphInputs, reader: TableReader) -> Any:
    """As ``TableReader.read``."""
    words: Any
    if len(reader.sparse_weights):
        values = inputs.numbers(inputs.features)
        words = np.where(np.isnan(values), 0, values) * reader.sparse_weights
        return Features(np.empty((1, 0), np.float32), words)
    if inputs.schema is None:
        values, words = inputs.numbers(inputs.features), tensor(np.empty((1, 0)))
    else:
        table = _Table(inputs)
        is_date = np.array([isinstance(column, DateColumn) for column in table.numeric], bool)
        dates = [column for column in table.numeric if isinstance(column, DateColumn)]
        counts = [(own >= 0).sum(axis=1, keepdims=True) for own in table.places]
        codes = np.where(table.codes < 0, np.nan, table.codes)
        parts = [table.numbers, codes, *counts, *_calendar(table.numbers[:, is_date])[1:]]
        labels = [(column.name, 0) for column in (*table.numeric, *table.coded, *table.prose)]
        labels += [(column.name, part) for part in (1, 2, 3) for column in dates]
        wanted = [(one.name, part) for one in table.columns for part in range(4 if isinstance(one, DateColumn) else 1)]
        values, words = _in_order(parts, labels, wanted), table.words()
    return Features(scaled(values, reader.centres, reader.scales), words)


def scaled(values: Traced, centres: Floats, scales: Floats) -> Traced:
    return np.clip((values - centres) / scales, -1e30, 1e30).astype(np.float32)


class TensorViews(Views):
    """The model's own views, but for the steps that would fill an array or make a sparse one."""

    def view(self, name: str, features: Features) -> ColumnBlocks:
        if name not in _VIEWS:
            raise NotExportable(f"a member takes the view {name!r}, which has no counterpart in the file")
        return ColumnBlocks(getattr(self, name)(features))

    def cells(self, features: Features) -> Any:
        return ColumnBlocks(features.cells, features.words)

    def ratios(self, features: Features) -> Any:
        return ColumnBlocks(features.cells, self.contrasts.ratios(features.cells), features.words)

    def differences(self, features: Features) -> Any:
        return ColumnBlocks(features.cells, self.contrasts.differences(features.cells), features.words)

    def pairs(self, features: Features) -> Any:
        """As ``CodePairs.flags``."""
        bits, known = _bits(features.cells[:, self.code_pairs.columns]), self.code_pairs.keys.tolist()
        first, second = np.triu_indices(bits.shape[1])
        mixed = ((bits[:, first] * 2**32 + bits[:, second]) * (0x9E3779B97F4A7C15 - 2**64)).astype(np.uint64)
        shifted = node("BitShift", mixed.example, mixed, np.uint64(8), direction="RIGHT").astype(np.int64)
        places = looked_up(shifted + (np.arange(len(first)) << 56), {key: at for at, key in enumerate(known)})
        return Entries(places, len(known))

    def places(self, features: Features) -> Any:
        """The places stay whole numbers, apart from the rest. -1 is the last row of statistics, for an unknown key."""
        return ColumnBlocks(np.hstack([features.cells, self.contrasts.ratios(features.cells)]), self.pairs(features))

    def _with_categories(self, parts: list[Any], features: Features) -> Any:
        return ColumnBlocks(np.hstack(parts, dtype=np.float64), self._one_hot(features.cells), 3 * features.words)

    def _ranks(self, cells: Any) -> Any:
        return interpolated(cells, self.quantiles).astype(np.float32)

    def _one_hot(self, cells: Any, limit: float = np.inf) -> Any:
        widths = np.minimum(self.n_levels, limit).astype(np.intp)
        starts, is_coded = np.cumsum(widths) - widths, widths > 0
        return _one_hot(cells[:, is_coded].astype(np.float64), widths[is_coded], starts[is_coded], widths.sum())


def _bits(cells: Any) -> Any:
    """Return the bits of float32 values, from their sign, exponent and mantissa."""
    values = cells.astype(np.float64)
    powers = 2.0 ** np.arange(-126, 128)
    exponents = np.searchsorted(np.nextafter(powers[1:], 0), np.where(np.isnan(values), 0, abs(values)))
    bits = (values < 0) * 2.0**31 + (exponents + abs(values) / take(powers, exponents)) * 2.0**23
    return np.where(np.isnan(values), 0x7FC00000, bits).astype(np.int64)
