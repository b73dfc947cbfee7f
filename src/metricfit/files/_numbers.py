"""Numbers written with decimal commas, thousands separators, or a minus in brackets or at the end."""

import re

import numpy as np
import pandas as pd

from metricfit.estimators.tables._cells import as_numbers


def plain_numbers(cells: pd.Series, decimal: str) -> pd.Series:
    """Respell, as Python would write them, the cells that are numbers under the given decimal mark.

    Under a decimal comma, a cell such as ``1.5`` is no number, and is spoilt so that it cannot be read as one.
    """
    mark, group = re.escape(decimal), "[" + ("," if decimal == "." else ".") + "' \xa0\u202f]"
    number = re.compile(
        rf"[-+]?(?:[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}|\d*)(?:{mark}\d*)?(?:[eE][-+]?\d+)?"
    )

    def respell(cell: str) -> str:
        text = cell.strip().replace("\u2212", "-")
        if negative := re.fullmatch(r"\((\d.*)\)|(\d.*)-", text):  # as accountants write them
            text = f"-{negative[1] or negative[2]}"
        if number.fullmatch(text) and any(map(str.isdigit, text)):
            return re.sub(group, "", text).replace(decimal, ".")
        return (
            f"{cell} (with a point)"
            if decimal == "," and re.fullmatch(r"[-+]?\d*\.\d+(?:[eE][-+]?\d+)?", text)
            else cell
        )

    return cells.map({cell: respell(cell) for cell in cells.unique()}).astype(object)


def respell_numbers(frame: pd.DataFrame, path: str, decimal: str | None) -> pd.DataFrame:
    """Rewrite the columns that hold numbers only once decimal commas and thousands separators are understood."""
    marked = [
        name
        for name in frame
        if decimal == "," or re.search(r"\d[,' \xa0\u202f]\d|\u2212|(?m:\d[-)] *$)", "\n".join(frame[name]))
    ]
    if not marked:
        return frame
    readings = {mark: {name: plain_numbers(frame[name], mark) for name in frame} for mark in decimal or ".,"}
    parsed = {mark: {name: as_numbers(cells) for name, cells in found.items()} for mark, found in readings.items()}
    if decimal is None:
        # A column that is all numbers under one mark, and not under the other, shows which the file uses.
        faults = {mark: np.array([wrong.any() for _, wrong in found.values()]) for mark, found in parsed.items()}
        for_point, for_comma = (faults[","] & ~faults["."]).sum(), (faults["."] & ~faults[","]).sum()
        decimal = "," if for_comma > for_point else "."
        for name in frame if (for_point > 0) == (for_comma > 0) else ():
            (point, wrong), (comma, also_wrong) = parsed["."][name], parsed[","][name]
            differs = (point != comma) & ~np.isnan(point)
            if differs.any() and not (wrong | also_wrong).any():
                row = int(np.argmax(differs))
                raise ValueError(
                    f"{path}, line {frame.index[row]}, column {name!r}: {frame[name].iloc[row]!r} may mean "
                    f"{point[row]:g} or {comma[row]:g}. Pass --decimal . or --decimal , to name the decimal mark."
                )
    for name in frame:
        # A column keeps its text unless it is mostly numbers; either mark will do where it alone fits the column.
        mark = min(parsed, key=lambda mark: (parsed[mark][name][1].sum(), mark != decimal))
        if parsed[mark][name][1].mean() < 0.5:
            frame[name] = readings[mark][name]
    return frame
