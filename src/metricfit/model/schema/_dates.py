"""Columns of dates, in the spellings that people and spreadsheets use."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from metricfit._caller import in_terms, mention, note
from metricfit._checks import Array, Floats
from metricfit.model.schema._cells import distinct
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


def _texts(cells: pd.Series) -> tuple[Array, list[str]]:
    codes, values = distinct(cells)
    return codes, list(map(str, values))  # a typed date prints with its year first, which leaves no doubt


def looks_like_dates(cells: pd.Series) -> bool:
    texts = list(filter(None, _texts(cells.iloc[:: 1 + len(cells) // 1000])[1]))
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
    if not dates or spelling.dates or cells.name in spelling.settled:
        return spelling.dates or spelling.settled.get(cells.name, trained), separator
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


def as_days(cells: pd.Series, order: str | None) -> tuple[Floats, Array]:
    """Return the days since 1970, NaN where there is no date, and which cells hold something else."""
    if cells.dtype.kind == "M":
        return days_since_1970(cells), np.zeros(len(cells), bool)
    short_years = []

    def in_full(year: str) -> str:
        if len(year) > 2:
            return year
        short_years.append(year)
        return f"{19 if int(year) >= 69 else 20}{year}"

    def respelt(text: str) -> str | None:
        if (date := _NUMERIC.fullmatch(text)) and (parts := _parts(date, order or "dmy")):
            return f"{in_full(parts[0])}-{parts[1]:02}-{parts[2]:02} {date['time'] or ''}"
        if (date := _PLAIN.fullmatch(text)) and date["year"]:
            return text[: date.start("year")] + in_full(date["year"]) + text[date.end("year") :]
        return text if date else None

    codes, texts = _texts(cells)
    days = days_since_1970(
        pd.to_datetime(np.array(list(map(respelt, texts)), object), format="mixed", errors="coerce", utc=True)
    )
    if short_years:
        note(f"Read the two-digit years of {cells.name!r} as 1969 to 2068; write four digits for any others.")
    return days[codes], (np.isnan(days) & (np.array(texts, object) != ""))[codes]


def days_since_1970(times: pd.Series | pd.Index) -> Floats:
    index = pd.DatetimeIndex(times)
    in_utc = index if index.tz is None else index.tz_convert(None)
    return (in_utc.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")
