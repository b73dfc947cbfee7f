"""Numbers as people write them: ``1.200,50``, ``(3.5)``, ``$1,200``, ``12.5 kg`` or ``45%``."""

import datetime
import math
import re
from collections import Counter
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from metricfit._checks import Array, Floats
from metricfit.model.schema._cells import GAPS, MISSING, distinct, fold, sample_of

_SIGNS = "$€£¥₹₩₽₺₪"
# Other letters before a number make a code, such as A12.
CURRENCY = rf"[A-Z]{{0,2}}[{_SIGNS}]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL"
_UNIT = rf"[%‰{_SIGNS}]|°?[^\W\d_]+(?:[/^]?[^\W_]+)?\.?|°"
_SHARES = {"%": 100.0, "‰": 1000.0}
# Beside a bare number, these would change the scale.
_MULTIPLIER = re.compile(r"(?i:[kmb]|m[mn]|bn|mi[lo]|mrd|tsd|thousands?|[mb]illions?|lakhs?|cr|crores?)\.?|%|‰")
_ACCOUNTANTS_MINUS = re.compile(r"\((.*\d.*)\)|(.*\d)-")
# A duration, as pandas writes it.
_DURATION = re.compile(r"-?\d{1,5} days \+?\d\d:\d\d:\d\d(?:\.\d+)?")
_LONGEST_NUMBER = 100
# The minus sign, and the full-width digits and marks.
_ASCII = {0x2212: "-"} | {0xFEE0 + ord(narrow): narrow for narrow in "0123456789+-.,%"}
# A column of this few values holds codes, such as 4G and 5G, rather than measurements.
FEW = 10


def _pattern(mark: str, separator: str) -> re.Pattern[str]:
    group = f"[{separator}'\u2019 \xa0\u202f]"
    whole = rf"[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}|\d*"
    number = rf"(?=[{mark}]?\d)(?:{whole})(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    return re.compile(rf"([-+]?)(?:({CURRENCY})\s?([-+]?))?({number})(\s?)({_UNIT})?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = {".": str.maketrans("", "", ",'\u2019 \xa0\u202f"), ",": str.maketrans(",", ".", ".'\u2019 \xa0\u202f")}


class Quantity(NamedTuple):
    """A cell's number or NaN, its unit or "", and whether the unit is letters joined to the number."""

    number: float = math.nan
    unit: str = ""
    joined: bool = False


class Quantities(NamedTuple):
    """Numbers, NaN where there is none; which cells hold something else; and the column's unit, or ""."""

    numbers: Floats
    wrong: Array
    unit: str


def quantity(cell: Any, mark: str = ".") -> Quantity:
    """Read a cell under a decimal mark. A percentage counts as hundredths, and a duration as days."""
    if isinstance(cell, datetime.timedelta) or (isinstance(cell, str) and _DURATION.fullmatch(cell)):
        return Quantity(pd.Timedelta(cell) / pd.Timedelta(days=1))
    if not isinstance(cell, str):
        is_number = isinstance(cell, Real | Decimal) and not isinstance(cell, bool) and math.isfinite(cell)
        return Quantity(float(cell)) if is_number else Quantity()
    text = cell.strip() if cell.isascii() else cell.strip().translate(_ASCII)
    if len(text) > _LONGEST_NUMBER:
        return Quantity()
    if negative := _ACCOUNTANTS_MINUS.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    if not (parts := _PATTERNS[mark].fullmatch(text)):
        return Quantity()
    sign, currency, inner_sign, digits, gap, unit = parts.groups("")
    if (currency and unit) or (sign and inner_sign):
        return Quantity()
    number = float(sign + inner_sign + digits.translate(_PLAIN[mark])) / _SHARES.get(unit, 1.0)
    return Quantity(number, currency or unit, unit.isalnum() and not gap) if math.isfinite(number) else Quantity()


def is_number(cell: Any) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return any(not math.isnan(quantity(cell, mark).number) for mark in ".,")


def bare_number(cell: Any) -> float | None:
    """Return the number that a code or a label spells with no unit, by which 2, 2.0 and 2,0 are alike."""
    readings = (quantity(cell, mark) for mark in ".,")
    return next((number for number, unit, _ in readings if abs(number) < 1e15 and not unit), None)


def mostly_numbers(cells: pd.Series) -> bool:
    if cells.dtype.kind in "iufmM":
        return cells.dtype.kind != "M"
    votes = [is_number(cell) for cell in sample_of(cells, 200) if fold(cell) not in GAPS]
    return 2 * sum(votes) >= len(votes)


def plain_numbers(cells: pd.Series, mark: str = ".") -> Floats | None:
    """Return text as numbers if every cell is plainly one, or is missing. This is quick: it parses in C."""
    try:
        text = "\0".join(["nan" if cell in MISSING else cell for cell in cells.to_numpy(object)])
        texts = np.array(text.replace(mark, ".").split("\0"), dtype=object)
        numbers = texts.astype(np.float64)
    except (TypeError, ValueError):
        return None
    # Python also reads "1_000" and "infinity".
    is_odd = "_" in text or (mark == "," and "." in text) or (texts[~np.isfinite(numbers)] != "nan").any()
    return None if is_odd else numbers


def as_quantities(cells: pd.Series, mark: str = ".", unit: str | None = None) -> Quantities:
    """Read a column in the unit of training, "" if that had none, or else in its own commonest.

    A bare number goes with any unit but a percentage, beside which 45 could mean 45% or 4500%. Numbers that
    had no unit may gain only a currency, since 12 kg may have been 12000.
    """
    if cells.dtype.kind == "m":
        cells = cells / pd.Timedelta(days=1)
    numbers = cells.to_numpy(np.float64, na_value=np.nan) if cells.dtype.kind in "iuf" else plain_numbers(cells, mark)
    if numbers is not None and unit not in _SHARES and not np.isinf(numbers).any():
        return Quantities(numbers, np.zeros(len(numbers), bool), unit or "")
    codes, values = distinct(cells)
    numbers, units, joined = map(np.array, zip(*(quantity(value, mark) for value in values), strict=True))
    own = unit or next((str(name) for name, _ in Counter(units[codes]).most_common(2) if name), "")
    bare = (units == "") & ~np.isnan(numbers)
    are_codes = unit is None and joined.any() and len(values) <= FEW + 1
    is_new_unit = unit == "" and not re.fullmatch(CURRENCY, own)
    if are_codes or is_new_unit or (not unit and _MULTIPLIER.fullmatch(own) and numbers[bare].any()):
        own = ""
    fits = (units == own) | (bare & ((own not in _SHARES) | (numbers == 0)))
    numbers = np.where(fits, numbers, np.nan)
    filled = np.array([not isinstance(value, str) or value != "" for value in values])
    return Quantities(numbers[codes], (filled & np.isnan(numbers))[codes], own)
