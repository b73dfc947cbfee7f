"""Columns that nearly settle the target alone, as one does that is filled in after the outcome."""

import numpy as np
import pandas as pd

from metricfit._caller import note
from metricfit._checks import Array, Floats, listing
from metricfit.model._profile import Profile, sample_places
from metricfit.model.schema._schema import Columns

_FEWEST_ROWS = 200
# A column nearly settles a class if it explains this share of its variance or, of two classes, has this AUC.
_SHARE, _AUC = 0.75, 0.95
# An honest column, such as yesterday's value, often explains much of a number. So its bar is higher.
_SHARE_OF_NUMBER, _BINS = 0.95, 40


def note_leaks(profile: Profile, names: list[str], target: str) -> None:
    """Judge each column of a classifier by the bins of its profile."""
    if not profile.kinds or (sizes := profile.counts[:, 0].sum(axis=1)).sum() < _FEWEST_ROWS or np.sum(sizes >= 20) < 2:
        return
    counts = profile.counts.astype(np.float64)
    totals = np.maximum(counts.sum(axis=0), 1)
    by_chance = (sizes**2).sum() / sizes.sum()
    explained = ((counts**2 / totals).sum(axis=(0, 2)) - by_chance) / (sizes.sum() - by_chance)
    is_leak = explained >= _SHARE
    if len(sizes) == 2:
        first, second = np.take_along_axis(counts, np.argsort(counts[1] / totals, axis=1)[None], axis=2)
        is_leak |= (second * (first.cumsum(axis=1) - first / 2)).sum(axis=1) >= _AUC * sizes.prod()
    _note([names[place] for place in np.argsort(-explained) if is_leak[place]], target)


def note_leaks_of_number(columns: Columns, y: Floats, target: str) -> None:
    """Judge each column by how much of the outcome's ranks it explains. A date is always known in time."""
    places = sample_places(*columns.shape)
    ranks = pd.Series(y[places]).rank().to_numpy()
    if len(places) < _FEWEST_ROWS or not np.ptp(ranks):
        return
    pairs = zip(columns.schema.columns, columns.values, strict=True)
    explained = {one.name: _explained(cells[places], ranks) for one, cells in pairs if one.kind not in ("date", "text")}
    _note(
        sorted((name for name in explained if explained[name] >= _SHARE_OF_NUMBER), key=explained.__getitem__)[::-1],
        target,
    )


def _explained(cells: Array, ranks: Floats) -> float:
    """Return the share of variance that the column's bins explain, less what as many would by chance."""
    if cells.dtype.kind == "f" and len(pd.unique(cells)) > _BINS:
        cells = np.ceil(_BINS * pd.Series(cells).rank(pct=True).to_numpy())
    bins, distinct = pd.factorize(cells, use_na_sentinel=False)
    if 2 * len(distinct) > len(bins):
        return 0.0
    left = ranks - (np.bincount(bins, ranks) / np.bincount(bins))[bins]
    return float(1 - left @ left / (len(bins) - len(distinct)) / ranks.var(ddof=1))


def _note(leaks: list[str], target: str) -> None:
    if leaks:
        which = f"{listing(leaks, 5)} {'each ' * (len(leaks) > 1)}nearly settles {target!r} alone"
        note(f"{which}. A column that is only known after the outcome is a leak; leave it out with --drop.")
