"""Numbers written with decimal commas, thousands separators, or a minus in brackets or at the end."""

import re

import numpy as np
import pandas as pd

from metricfit.tables._cells import quick_numbers
from metricfit.tables._units import CURRENCY, UNIT, Quantities, as_quantities

_MARKED = re.compile(r"\d[,' \xa0\u202f]\d|\u2212|(?m:\d[-)] *$)")
_AFFIXES = re.compile(rf"([-+]?(?:{CURRENCY})\s?)?(.*?[\d.,)-])(\s?(?:{UNIT}))?")
# The rows that are asked first what a column holds, and which decimal mark a file has.
_SAMPLE = 1000


def plain_numbers(cells: pd.Series, decimal: str) -> pd.Series:
    """Respell, as Python would write them, the cells that are numbers under the given decimal mark. Units stay.

    Under a decimal comma, a cell such as ``1.5`` is no number, and is spoilt so that it cannot be read as one.
    """
    mark, group = re.escape(decimal), re.compile("[" + ("," if decimal == "." else ".") + "' \xa0\u202f]")
    digits = rf"(?:[1-9]\d{{0,2}}(?:{group.pattern}\d{{2,3}})*{group.pattern}\d{{3}}|\d*)"
    number = re.compile(rf"[-+]?(?=\D?\d){digits}(?:{mark}\d*)?(?:[eE][-+]?\d+)?")

    def respell(cell: str) -> str:
        text, sign = cell.strip().replace("\u2212", "-"), ""
        if negative := re.fullmatch(r"\((.*\d.*)\)|(.*\d)-", text):  # as accountants write them
            text, sign = negative[1] or negative[2], "-"
        parts = None if number.fullmatch(text) else _AFFIXES.fullmatch(text)
        before, text, after = parts.groups("") if parts else ("", text, "")
        if number.fullmatch(text):
            return sign + before + group.sub("", text).replace(decimal, ".") + after
        spoilt = decimal == "," and re.fullmatch(r"[-+]?\d*\.\d+(?:[eE][-+]?\d+)?", text)
        return f"{cell} (with a point)" if spoilt else cell

    return cells.map({cell: respell(cell) for cell in cells.unique()}).astype(object)


def _readings(cells: pd.Series) -> dict[str, Quantities]:
    return {mark: as_quantities(plain_numbers(cells, mark)) for mark in ".,"}


def _find_mark(frame: pd.DataFrame, path: str) -> str:
    """Return the decimal mark. A column that is all numbers under one, and not under the other, shows which it is."""
    for rows in (frame.iloc[:_SAMPLE], frame):
        found = {name: _readings(cells) for name, cells in rows.items() if re.search(r"[.,]", "".join(cells))}
        faults = [(bool(both["."].wrong.any()), bool(both[","].wrong.any())) for both in found.values()]
        for_point, for_comma = faults.count((False, True)), faults.count((True, False))
        if (for_point > 0) != (for_comma > 0):
            return "." if for_point else ","
    for name, both in found.items():
        (point, wrong, _), (comma, also_wrong, _) = both.values()
        differs = (point != comma) & ~np.isnan(point)
        if differs.any() and not (wrong | also_wrong).any():
            row = int(np.argmax(differs))
            raise ValueError(
                f"{path}, {frame.index.name} {frame.index[row]}, column {name!r}: {frame[name].iloc[row]!r} may mean "
                f"{point[row]:g} or {comma[row]:g}. Pass --decimal . or --decimal , to name the decimal mark."
            )
    return "," if for_comma > for_point else "."


def _respelt(cells: pd.Series, marks: str) -> pd.Series:
    """Respell a column under the first of the marks, or under a later one that fits it better."""
    text = "\0".join(cells)
    if marks[0] == "." or "." not in text:
        swapped = pd.Series(text.replace(marks[0], ".").split("\0"), cells.index, object)
        if quick_numbers(swapped) is not None:
            return swapped
    readings = []
    for mark in marks:
        wrong = as_quantities(respelt := plain_numbers(cells, mark)).wrong.mean()
        readings.append((wrong, respelt))
        if wrong == 0:
            break
    wrong, respelt = min(readings, key=lambda reading: reading[0])
    return respelt if wrong < 0.5 else cells


def to_respell(frame: pd.DataFrame, decimal: str | None) -> list[str]:
    """Return the columns of text that are mostly numbers, if any of those may be spelt otherwise than in Python."""

    def is_numeric(cells: pd.Series) -> bool:
        return any(found.wrong.mean() < 0.5 for found in _readings(cells.iloc[:: 1 + len(cells) // _SAMPLE]).values())

    texts = {name: cells for name, cells in frame.items() if cells.dtype == object}
    marked = (_MARKED.search("\n".join(cells)) and is_numeric(cells) for cells in texts.values())
    return [name for name, cells in texts.items() if is_numeric(cells)] if decimal == "," or any(marked) else []


def respell_numbers(frame: pd.DataFrame, path: str, decimal: str | None) -> pd.DataFrame:
    """Rewrite the columns that hold numbers only once decimal commas and thousands separators are understood."""
    if names := to_respell(frame, decimal):
        marks = decimal or {".": ".,", ",": ",."}[_find_mark(frame[names], path)]
        for name in names:
            frame[name] = _respelt(frame[name], marks)
    return frame
