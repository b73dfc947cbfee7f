"""Columns of dates, in the spellings that people and spreadsheets use."""

import re

import numpy as np
import pandas as pd

from metricfit._caller import in_terms
from metricfit._checks import Array, Floats
from metricfit.tables._cells import distinct_texts

_TIME = r"(?:[T, ]+(?P<time>\d{1,2}:\d\d.*))?"
_NUMERIC = re.compile(r"(?P<first>\d{1,2})(?P<mark>[-/.]) ?(?P<second>\d{1,2})(?P=mark) ?(?P<year>\d{4}|\d\d)" + _TIME)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_PLAIN = re.compile(
    rf"(?:\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|{_DAY}[-. ]+{_MONTH}[-, ]+\d{{2,4}}|{_MONTH} {_DAY},? \d{{4}}){_TIME}",
    re.I,
)


def looks_like_dates(cells: pd.Series) -> bool:
    texts = [text for text in distinct_texts(cells.iloc[:1000])[1] if text]
    return sum(bool(_NUMERIC.fullmatch(text) or _PLAIN.fullmatch(text)) for text in texts) > 0.8 * len(texts)


def date_order(cells: pd.Series, name: str, fallback: str | None = None) -> str | None:
    """Return "dmy" or "mdy" as the cells show, or else the fallback. None means that no cell needs to know."""
    found = [match for text in distinct_texts(cells)[1] if (match := _NUMERIC.fullmatch(text))]
    day_first = any(int(match["first"]) > 12 or match["mark"] == "." for match in found)
    month_first = any(int(match["second"]) > 12 for match in found)
    if day_first != month_first:
        return "dmy" if day_first else "mdy"
    doubtful = next((match[0] for match in found if int(match["first"]) != int(match["second"])), None)
    if doubtful and fallback is None:
        remedy = in_terms(python="convert it with pandas.to_datetime", command="pass --dates dmy or --dates mdy")
        raise ValueError(
            f"Column {name!r} holds dates such as {doubtful!r}, which may have the day or the month first; {remedy}."
        )
    return fallback


def as_times(cells: pd.Series, order: str | None) -> tuple[Array, pd.Series]:
    """Return each cell's position among the distinct texts, and their times in UTC; NaT where there is none."""

    def respell(text: str) -> str | None:
        if match := _NUMERIC.fullmatch(text):
            day, month = (match["first"], match["second"])[:: -1 if order == "mdy" else 1]
            year = int(match["year"]) + (0 if len(match["year"]) == 4 else 2000 if int(match["year"]) < 69 else 1900)
            return f"{year:04}-{int(month):02}-{int(day):02} {match['time'] or ''}" if int(month) <= 12 else None
        return text if _PLAIN.fullmatch(text) else None

    codes, texts = distinct_texts(cells)
    return codes, pd.to_datetime(
        pd.Series(map(respell, texts), dtype=object), format="mixed", errors="coerce", utc=True
    )


def as_days(cells: pd.Series, order: str | None) -> tuple[Floats, Array]:
    """Return the days since 1970, NaN where there is no date, and which cells hold something else."""
    codes, times = as_times(cells, order)
    days = ((times - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(days=1)).to_numpy(
        np.float64, na_value=np.nan
    )
    return days[codes], (np.isnan(days) & (distinct_texts(cells)[1] != "").to_numpy())[codes]
