"""The confusion matrix at every threshold of some scores."""

from dataclasses import dataclass, replace

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.metrics._counts import Counts


@dataclass(frozen=True)
class Curve:
    """Rows that score above ``thresholds[i]`` give ``tp[i]`` and ``fp[i]``. It runs from no row to all rows.

    ``row_weights`` says what one independent row weighs, as ``_clusters`` defines it, with shape (2, 2) and the
    positive class first. Dividing a count by it gives the sample size that the count is worth.
    """

    thresholds: Floats
    tp: Floats
    fp: Floats
    row_weights: Floats

    @classmethod
    def of(cls, scores: Floats, positive: Array, weights: Floats | None, row_weights: Floats | None = None) -> "Curve":
        """Without ``row_weights``, the rows are independent."""
        order = np.argsort(scores)[::-1]
        ranked = scores[order]
        hits = positive[order].astype(np.float64)
        alarms = 1 - hits
        if weights is not None:
            hits, alarms = hits * weights[order], alarms * weights[order]
        if row_weights is None:
            row_weights = np.ones((2, 2)) * (1.0 if weights is None else [_row_weight(hits), _row_weight(alarms)])
        # Scores that differ by rounding alone count as tied: a threshold between them would not survive another batch.
        apart = np.flatnonzero(ranked[:-1] - ranked[1:] > 1e-12 * np.maximum(np.abs(ranked[:-1]), np.abs(ranked[1:])))
        beyond = max(1.0, ranked[0] - ranked[-1], 1e-6 * abs(ranked[0]))
        thresholds = np.concatenate(
            [[ranked[0] + beyond], (ranked[apart] + ranked[apart + 1]) / 2, [ranked[-1] - beyond]]
        )
        last = np.append(apart, len(ranked) - 1)
        return cls(
            thresholds, np.append(0.0, np.cumsum(hits)[last]), np.append(0.0, np.cumsum(alarms)[last]), row_weights
        )

    @property
    def ap(self) -> float:
        return float(self.tp[-1])

    @property
    def an(self) -> float:
        return float(self.fp[-1])

    def counts(self, places: Ints | slice = slice(None)) -> Counts:
        tp, fp = self.tp[places], self.fp[places]
        return Counts(tp, fp, self.ap - tp, self.an - fp)

    def spaced(self, n_places: int) -> Ints:
        """Return about this many places, both ends included, evenly spaced along the ROC curve."""
        if len(self.tp) <= n_places:
            return np.arange(len(self.tp))
        length = self.tp / (self.ap or 1.0) + self.fp / (self.an or 1.0)
        return np.unique(np.searchsorted(length, np.linspace(0, length[-1], n_places)))

    def thinned(self, n_places: int) -> "Curve":
        kept = self.spaced(n_places)
        return replace(self, thresholds=self.thresholds[kept], tp=self.tp[kept], fp=self.fp[kept])

    def scaled_up(self, factor: float) -> "Curve":
        """Return the curve of this many times as many rows, with the same rates."""
        return replace(self, row_weights=self.row_weights / factor)


def _row_weight(weights: Floats) -> float:
    return float(weights @ weights / weights.sum()) if weights.any() else 1.0
