"""The offset of each class's score that gives the best macro average, found one class at a time."""

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.metrics._multiclass import Macro

_CANDIDATES = 100


def best_offsets(metric: Macro, scores: Floats, codes: Ints, weights: Floats | None, n_sweeps: int = 3) -> Floats:
    (n, k), weights = scores.shape, np.ones(len(codes)) if weights is None else weights
    ap, offsets, rows = np.bincount(codes, weights, k), np.zeros(k), np.arange(n)
    for _ in range(n_sweeps):
        before = offsets.copy()
        for j in range(k):
            others = scores + offsets
            others[:, j] = -np.inf
            rival = others.argmax(axis=1)
            leads = scores[:, j] + offsets[j] - others[rows, rival]
            # The candidates give the class from none of the rows to about four times as many as it has.
            order = np.argsort(-leads)
            reach = np.searchsorted(np.cumsum(weights[order]), 4 * ap[j] * np.linspace(0, 1, _CANDIDATES) ** 2)
            ranked = np.unique(leads)
            places = np.clip(
                np.searchsorted(ranked, leads[order[np.minimum(reach, n - 1)]]), 1, max(1, len(ranked) - 1)
            )
            cuts = np.unique(np.append((ranked[places - 1] + ranked[np.minimum(places, len(ranked) - 1)]) / 2, 0.0))
            # A row goes to its rival at every cut from this one up.
            lost = np.searchsorted(cuts, leads) * k

            def moved(classes: Ints, amounts: Floats, lost: Ints = lost, size: int = len(cuts)) -> Floats:
                return np.bincount(lost + classes, amounts, (size + 1) * k).reshape(-1, k).cumsum(axis=0)[:-1]

            pp, tp = moved(rival, weights), moved(rival, weights * (rival == codes))
            pp[:, j], tp[:, j] = weights.sum() - pp.sum(axis=1), ap[j] - moved(codes, weights)[:, j]
            values = metric.of_margins(tp, pp, ap, float(weights.sum()))
            best = np.flatnonzero(values >= values.max() - 1e-9)
            offsets[j] -= cuts[best[np.argmin(np.abs(cuts[best]))]]
        if (offsets == before).all():
            break
    return offsets
