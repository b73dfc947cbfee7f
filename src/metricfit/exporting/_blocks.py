"""Wide matrices of flags and words. ONNX Runtime has no sparse ones, so each row lists its own entries."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.exporting._tensor import Traced, for_rows, node, take, tensor


@dataclass(frozen=True)
class Entries:
    """A row has ``values``, or else ones, in the columns ``places``, where -1 is no column."""

    places: Traced
    width: int
    values: Traced | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return -1, self.width

    def __matmul__(self, coef: Floats) -> Traced:
        rows = take(np.pad(coef, ((0, 1), (0, 0))), self.places)
        return (rows if self.values is None else rows * self.values[:, :, None]).sum(axis=1)

    def __rmul__(self, factor: float) -> "Entries":
        return Entries(self.places, self.width, factor * self._values)

    @property
    def _values(self) -> Traced:
        return (self.places >= 0).astype(np.float64) if self.values is None else self.values

    def __getitem__(self, index: tuple[slice, Ints]) -> Traced:
        """Return some distinct columns, as a dense matrix."""
        n_columns = len(index[1])
        targets, zeros = np.full(self.width + 1, n_columns), np.zeros((1, n_columns + 1))
        targets[index[1]] = range(n_columns)
        operands = for_rows(zeros, self.places), take(targets, self.places), self._values
        return node("ScatterElements", zeros, *operands, axis=1)[:, :-1]

    def toarray(self) -> Traced:
        return self[:, np.arange(self.width)]


class ColumnBlocks:
    """Tensors and ``Entries``, side by side."""

    def __init__(self, *parts: Any) -> None:
        flat = [own for part in parts for own in (part.parts if isinstance(part, ColumnBlocks) else [part])]
        self.parts: list[Any] = [part for part in flat if part.shape[1]]
        self._starts = np.cumsum([0, *(part.shape[1] for part in self.parts)])

    def __matmul__(self, coef: Floats) -> Traced:
        first, *rest = (part @ own for part, own in zip(self.parts, np.split(coef, self._starts[1:-1]), strict=True))
        return sum(rest, first)

    def with_columns(self, used: Ints) -> tuple[Traced, Ints]:
        """Return a dense matrix that has at least the given columns, and their places in it."""
        dense, kept = [], []
        for part, start in zip(self.parts, self._starts, strict=False):
            own = np.arange(part.shape[1])
            own = own[np.isin(start + own, used)] if isinstance(part, Entries) or len(own) > 1000 else own
            dense.append(tensor(part[:, own]))
            kept.append(start + own)
        return np.hstack(dense), np.searchsorted(np.concatenate(kept), used)
