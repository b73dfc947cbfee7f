"""Columns of dates, in the spellings that people and spreadsheets use."""

import re
import zoneinfo
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from metricfit._caller import in_terms, mention, note
from metricfit._checks import Array, Floats
from metricfit.model.schema._cells import distinct, sample_of
from metricfit.model.schema._spelling import Spelling

ORDERS = {"dmy": "day", "mdy": "month", "ymd": "year"}
_TIME = r"(?:[T, ]+(?P<time>\d{1,2}:\d\d.*))?"
_NUMERIC = re.compile(r"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)(?P=mark) ?(?P<third>\d{4}|\d\d)" + _TIME)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_PLAIN = re.compile(
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|{_DAY}[-. ]+{_MONTH}[-, ]+(?P<year>\d{{4}}|\d\d)"
    rf"|{_MONTH} {_DAY},? \d{{4}}){_TIME}",
    re.IGNORECASE,
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.]+)?")
_ZONE = re.compile(r"(?<=[\dMm]) ?(?:(?:UTC|GMT)? ?(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?|Z|UTC|GMT)$")


def _texts(cells: pd.Series) -> tuple[Array, list[str]]:
    codes, values = distinct(cells)
    return codes, list(map(str, values))  # a typed date prints with its year first, which leaves no doubt


def looks_like_dates(cells: pd.Series) -> bool:
    if cells.dtype.kind == "M" or isinstance(cells.dtype, pd.PeriodDtype):
        return True
    texts = list(map(str, sample_of(cells, 1000)))
    return sum(bool(_NUMERIC.fullmatch(text) or _PLAIN.fullmatch(text)) for text in texts) > 0.8 * len(texts)


def _parts(date: re.Match[str], order: str) -> tuple[str, int, int] | None:
    """Return the year as written, the month and the day, if a date can be read in this order."""
    part = dict(zip(order, date.group("first", "second", "third"), strict=True))
    is_sound = len(part["y"]) > 1 and 1 <= int(part["m"]) <= 12 and 1 <= int(part["d"]) <= 31
    return (part["y"], int(part["m"]), int(part["d"])) if is_sound else None


def date_format(
    cells: pd.Series, spelling: Spelling, trained: str | None = None, trained_separator: str = ""
) -> tuple[str | None, str]:
    """Return the order of a column's dates, or None if no cell needs one, and the mark that parts them."""
    dates = [] if cells.dtype.kind == "M" else list(filter(None, map(_NUMERIC.fullmatch, _texts(cells)[1])))
    separator = dates[0]["mark"] if dates else ""
    if not dates or spelling.dialect.dates or cells.name in spelling.settled:
        return spelling.dialect.dates or spelling.settled.get(cells.name, trained), separator
    readings = {order: [_parts(date, order) for date in dates] for order in ORDERS}
    fewest_faults = min(parts.count(None) for parts in readings.values())
    possible = [order for order, parts in readings.items() if parts.count(None) == fewest_faults]
    # By custom, dates with dots have the day first.
    newly_dotted = separator == "." != trained_separator and "dmy" in possible
    if trained in possible and not newly_dotted:
        possible = [str(trained)]
    elif len(possible) > 1 and "ymd" in possible and not _may_start_with_years(dates):
        possible.remove("ymd")
    if newly_dotted and "ymd" not in possible:
        possible = ["dmy"]
    doubtful = (date[0] for at, date in enumerate(dates) if len({readings[order][at] for order in possible}) > 1)
    if example := next(doubtful, None):
        flags = " or ".join(f"--dates {order}" for order in possible)
        raise ValueError(
            f"Column {cells.name!r} holds dates such as {example!r}, which may have the "
            f"{' or the '.join(ORDERS[order] for order in possible)} first; "
            + in_terms(python="convert it with pandas.to_datetime.", command=f"pass {flags}.")
        )
    if len(possible) > 1:
        return None, separator
    spelling.settled[cells.name] = order = possible[0]
    reading = f"Read the dates of {cells.name!r} with the {ORDERS[order]} first"
    if trained is None:
        mention(f"{reading}; --dates overrules that.")
    elif order != trained:
        note(f"{reading}, unlike in training{in_terms(python='', command='; --dates overrules that')}.")
    return order, separator


def _may_start_with_years(dates: Sequence[re.Match[str]]) -> bool:
    """Most dates such as 15/03/24 could start with the year. That is likely only if the start varies least."""
    n_first, n_third = (len({date[part] for date in dates}) for part in ("first", "third"))
    return n_first < n_third or (n_first == n_third and dates[0]["mark"] == "-")


def _short_year(text: str, order: str | None) -> int | None:
    if (date := _NUMERIC.fullmatch(text)) and (parts := _parts(date, order or "dmy")):
        return int(parts[0]) if len(parts[0]) == 2 else None
    return int(date["year"]) if (date := _PLAIN.fullmatch(text)) and len(date["year"] or "") == 2 else None


def first_year_of(cells: pd.Series, order: str | None) -> int | None:
    """Return the start of the hundred years that keep a column's two-digit years in one piece, if it has any."""
    texts = [] if cells.dtype.kind == "M" else [text for text in _texts(cells)[1] if not text[:4].isdigit()]
    years = np.array(sorted(year for year in {_short_year(text, order) for text in texts} if year is not None))
    if not len(years):
        return None
    gaps = np.diff(years, prepend=years[-1] - 100)
    if len(years) == 100:
        raise ValueError(f"Column {cells.name!r} holds every two-digit year, in either century; write four digits.")
    middle = (years[gaps.argmax()] + (100 - gaps.max()) // 2) % 100
    return int(middle + (1900 if middle >= 40 else 2000) - 49)


def as_days(cells: pd.Series, order: str | None, first_year: int, zone: str | None) -> tuple[Floats, Array]:
    """Return the days since 1970, NaN where there is no date, and which cells hold something else.

    A time keeps its own clock, unless both it and the column have a ``zone``. Then it is moved to that.
    """
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.start_time
    if cells.dtype.kind == "M":
        return _on_the_clock(pd.DatetimeIndex(cells), zone), np.zeros(len(cells), bool)

    def respelt(text: str) -> tuple[str | None, float]:
        """Return a date in a form that leaves no doubt, and its minutes ahead of UTC."""
        if _ISO.fullmatch(text):
            return text, np.nan
        if not (date := _NUMERIC.fullmatch(text) or _PLAIN.fullmatch(text)):
            return None, np.nan
        short, time, offset = _short_year(text, order), date["time"] or "", np.nan
        year = None if short is None else first_year + (short - first_year) % 100
        if suffix := _ZONE.search(time):
            time = time[: suffix.start()]
            offset = int(f"{suffix['sign'] or ''}1") * (60 * int(suffix["hours"] or 0) + int(suffix["minutes"] or 0))
        if date.re is _NUMERIC:
            parts = _parts(date, order or "dmy")
            return parts and f"{year or parts[0]}-{parts[1]:02}-{parts[2]:02} {time}", offset
        if year:
            return f"{text[: date.start('year')]}{year} {time}", offset
        return text[: date.start("time")] + time if time else text, offset

    codes, texts = _texts(cells)
    spelt, offsets = zip(*map(respelt, texts), strict=True)
    times = pd.to_datetime(np.array(spelt, object), format="mixed", errors="coerce", utc=True)
    days = _on_the_clock(times, None)
    if zone:
        days = np.where(np.isnan(offsets), days, _on_the_clock(times - pd.to_timedelta(offsets, "min"), zone))
    return days[codes], (np.isnan(days) & (np.array(texts, object) != ""))[codes]


def _on_the_clock(times: pd.DatetimeIndex, zone: str | None) -> Floats:
    local = (times.tz_convert(zone) if zone and times.tz else times).tz_localize(None)
    return (local.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")


def zone_of(cells: pd.Series) -> str | None:
    """Return the zone of a column of typed times, if it has one with a name."""
    zone = str(pd.DatetimeIndex(cells[:1]).tz) if cells.dtype.kind == "M" else "None"
    return zone if zone != "None" and is_zone(zone) else None


@cache
def is_zone(name: str) -> bool:
    return bool(re.fullmatch(r"UTC([-+][01]\d:[0-5]\d)?", name)) or name in zoneinfo.available_timezones()
