"""Numbers that carry a unit, such as ``$1200``, ``12.5 kg`` or ``45%``."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from metricfit._checks import Array, Floats
from metricfit.tables._cells import as_numbers, distinct_texts

_SIGNS = "$€£¥₹₩₽₺₪"
# Other letters before a number make a code, such as A12.
CURRENCY = rf"[A-Z]{{0,2}}[{_SIGNS}]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL"
UNIT = rf"[%‰{_SIGNS}]|°?[^\W\d_]+(?:[/^]?[^\W_]+)?\.?|°"
_QUANTITY = re.compile(rf"([-+]?)(?:({CURRENCY})\s?)?([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(\s?)((?:{UNIT})?)")
_SHARES = {"%": 100.0, "‰": 1000.0}
# A column of this few values, with letters joined to its numbers, holds categories such as 4G and 5G.
_FEW = 10


class Quantities(NamedTuple):
    """Numbers, NaN where there is none; which cells hold something else; and the column's unit, or ""."""

    numbers: Floats
    wrong: Array
    unit: str


def _split(text: str) -> tuple[float, str, bool]:
    found = _QUANTITY.fullmatch(text)
    if not found or (found[2] and found[5]) or (found[1] and found[3][0] in "+-"):
        return np.nan, "", False
    number = float(found[1] + found[3]) / _SHARES.get(found[5], 1.0)
    return number if np.isfinite(number) else np.nan, found[2] or found[5], found[5].isalnum() and not found[4]


def split_units(cells: pd.Series) -> tuple[Floats, Array, Array]:
    """Return each cell's number or NaN, its unit, and whether that is letters joined to the number."""
    codes, texts = distinct_texts(cells)
    numbers, units, joined = map(np.array, zip(*map(_split, texts), strict=True))
    return numbers[codes], units[codes], joined[codes]


def as_quantities(cells: pd.Series, unit: str | None = None) -> Quantities:
    """Read a column in a known unit, or in its own commonest. A percentage counts as hundredths.

    A bare number goes with any unit but a percentage, beside which 45 could mean 45% or 4500%.
    """
    plain, wrong = as_numbers(cells)
    if not wrong.any() and unit not in _SHARES:
        return Quantities(plain, wrong, unit or "")
    numbers, units, joined = split_units(cells)
    if unit is None and joined.any() and cells.nunique() <= _FEW:
        return Quantities(plain, wrong, "")
    written = [*pd.Series(units[units != ""], dtype=object).mode(), ""][0]
    own = unit or (str(written) if unit is None or written not in _SHARES else "")
    fits = (units == own) | ((units == "") & ((own not in _SHARES) | (numbers == 0)))
    numbers = np.where(fits, numbers, np.nan)
    return Quantities(numbers, (wrong | ~np.isnan(plain)) & np.isnan(numbers), own)
