"""Columns that have left their training values altogether, as a fault in a file leaves them and real drift does not.

Real drift, or the rows of one store, move many columns at once. So a sign that could be either counts only where
nothing else has moved.
"""

import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Array, Floats, Ints
from metricfit.model._profile import MISSING, RARE, UNKNOWN, Profile, as_floats
from metricfit.model._raw_rows import cells_of, replaced, take
from metricfit.model.schema._cells import GAPS, fold, shown, written

FEWEST_ROWS = 30
# The model relies on a column if training values in its place would move the scores by this share of their spread.
_RELIANCE = 0.1
_PRICE_RISE = 15
_NINES = re.compile(r"-?9{2,}(\.9+)?")

# What is wrong with a column, and whether that is sure even where other columns have moved.
Sign = tuple[str, bool] | None


def may_be_broken(profile: Profile, rows: Any) -> bool:
    """Take a glance at a few rows, which is all that most calls of ``predict`` pay for."""
    n_rows = rows.shape[0]
    if n_rows < FEWEST_ROWS or not profile.kinds:
        return False
    columns = cells_of(take(rows, slice(None, None, max(1, n_rows // 500))))
    if len(profile.numbers) < len(columns):
        for place, kind in enumerate(profile.kinds):
            if kind != "number" and all(_is_strange(profile, place, cell) for cell in columns[place][:FEWEST_ROWS]):
                return True
    if not isinstance(columns, np.ndarray) or len(profile.numbers) < len(columns):
        columns = [as_floats(columns[place]) for place in profile.numbers]
    if not len(columns):
        return False
    least, most = np.fmin.reduce(columns, axis=1), np.fmax.reduce(columns, axis=1)
    low, high, size = profile.ranges[profile.numbers].T
    largest = np.maximum(most, -least)
    if (np.isnan(most) | ((largest > 0) & (largest < size / 2))).any():
        return True
    beyond = np.flatnonzero((least < low) | (most > high))
    return any(np.count_nonzero((columns[at] < low[at]) | (columns[at] > high[at])) >= 3 for at in beyond)


def _is_strange(profile: Profile, place: int, cell: Any) -> bool:
    text = written(cell)
    return not text or (profile.kinds[place] == "category" and text not in profile.places[place])


def broken_columns(
    profile: Profile,
    rows: Any,
    counts: Ints,
    moved: Array,
    scores_of: Callable[[Any], Floats],
    prices: Collection[int] = (),
) -> dict[int, str]:
    """Say what is wrong with each broken column that the model relies on. ``counts`` are those of the rows.

    ``prices`` are the columns that a cost names. One of those may rise far, and to 99, without being broken.
    """
    if rows.shape[0] < FEWEST_ROWS:
        return {}
    trained, signs = profile.counts.sum(axis=0), {}
    for place, cells in enumerate(cells_of(rows)):
        old, new = trained[place] / trained[place].sum(), counts[place] / len(cells)
        if new[MISSING] >= 0.99:
            sign = (
                ("is empty", old[MISSING] < 0.25) if old[MISSING] < 0.9 and old[MISSING] ** len(cells) < 1e-6 else None
            )
        elif profile.kinds[place] == "number":
            values, ranges = as_floats(cells), profile.ranges[place]
            ranges = ranges * (1, _PRICE_RISE if place in prices and ranges[1] > 0 else 1, 1)
            sign = _new_code(values, ranges, old[MISSING]) or _new_unit(values, ranges)
        else:
            sign = _new_categories(cells, old, new) if profile.kinds[place] == "category" else None
        if sign:
            signs[place] = sign
    is_alone = set(np.flatnonzero(moved)) <= signs.keys()
    faults = {place: fault for place, (fault, is_sure) in signs.items() if is_sure or is_alone}
    return {place: faults[place] for place in _relied_on(profile, rows, list(faults), scores_of)}


def _new_categories(cells: Array, old: Floats, new: Floats) -> Sign:
    strange = [UNKNOWN] if old[RARE] else [RARE, UNKNOWN]
    if new[strange].sum() < 0.99 * (1 - new[MISSING]) or old[strange].sum() > 0.5:
        return None
    sizes = pd.Series(cells).map(written).value_counts(normalize=True).drop("", errors="ignore")
    if len(sizes) == 1 and fold(sizes.index[0]) not in {*GAPS, "unknown"}:  # the rows of one new store
        return None
    shares = np.pad(sizes.to_numpy(), (0, RARE))[:RARE]
    is_renamed = len(sizes) > 1 and np.abs(shares - old[:RARE]).sum() < 0.2
    return f"holds only values that training never saw, such as {shown(sizes.index[0])}", is_renamed


def _new_code(values: Floats, ranges: Floats, share_missing: float) -> Sign:
    low, high, _ = ranges
    outside, sizes = np.unique(values[(values < low) | (values > high)], return_counts=True)
    if not len(sizes) or sizes.max() < max(3, len(values) / 500):
        return None
    code, size = outside[sizes.argmax()], sizes.max()
    is_far = code < 0 <= low or not 2 * low - high <= code <= 2 * high - low
    fault = f"holds {code:g} in {size / len(values):.0%} of the rows, which looks like a new code for a missing value"
    if is_far and _NINES.fullmatch(f"{code:.15g}"):
        return fault, True
    fills_gaps = share_missing * len(values) >= 5 and not np.isnan(values).any() and size > 0.9 * sizes.sum()
    return (fault, is_far) if fills_gaps and size < 3 * share_missing * len(values) else None


def _new_unit(values: Floats, ranges: Floats) -> Sign:
    low, high, size = ranges
    values = values[np.isfinite(values) & (values != 0)]
    if len(values) < 10 or not size or low == high:
        return None
    median = float(np.median(np.abs(values)))
    ratio, outside = max(median / size, size / median), np.mean((values < low) | (values > high))
    fault = f"seems to be in another unit: its usual size is {median:.3g}, and was about {size:.2g}"
    if ratio >= 30:
        return fault, bool(outside >= 0.25)
    return (fault, False) if ratio >= 8 and outside >= 0.8 else None


def _relied_on(profile: Profile, rows: Any, places: list[int], scores_of: Callable[[Any], Floats]) -> list[int]:
    """Return the columns that change the scores: as they are, against values of training in all of these columns."""
    if not places:
        return []
    rows = take(rows, slice(None, None, max(1, rows.shape[0] // 200)))
    everywhere = np.ones(rows.shape[0], bool)

    def mended(draw: int, but: int | None = None) -> Floats:
        values = {place: _usual_value(profile, place, draw) for place in places if place != but}
        return scores_of(replaced(rows, {place: (everywhere, value) for place, value in values.items()}))

    sound = np.array([mended(draw) for draw in range(3)])
    changes = [np.abs([mended(draw, place) for draw in range(3)] - sound).mean() for place in places]
    spread = sound.std(axis=(0, 1)).mean()
    return [place for place, change in zip(places, changes, strict=True) if change > _RELIANCE * spread + 1e-12]


def _usual_value(profile: Profile, place: int, draw: int) -> Any:
    """Return a low, middle or high value of a number, or one of the three commonest categories."""
    if profile.kinds[place] == "number":
        return profile.deciles[place, 4 * draw]
    common = profile.categories[place] or [profile.typical[place]]
    return common[draw % len(common)]
