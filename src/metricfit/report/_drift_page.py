"""The page of ``check --report``: each column's bins, in training and now."""

from collections.abc import Iterable, Sequence
from html import escape

import numpy as np

from metricfit._checks import Floats
from metricfit.estimators._watching import Inspection
from metricfit.model._profile import MISSING, RARE
from metricfit.report import _html as html
from metricfit.report._results import TextTable

_MOST_DRAWN = 60
_STYLE = """<style>
.pairs { font-size: .85rem } .pairs th, .pairs td { padding: .1rem .4rem } .pairs tbody th { width: 10rem }
.pairs td:last-child { width: 9rem } .pairs div { height: .4rem; background: #9aa5b5 }
.pairs thead th:nth-child(2) { color: #566072 } .pairs thead th:nth-child(3) { color: #a85c06 }
.pairs div + div { background: #c4700e }
</style>"""


def drift_page(title: str, summary: str, tables: Sequence[TextTable], survey: Inspection) -> str:
    columns = survey.columns()
    order = np.lexsort([-columns["shift"], ~columns["moved"], columns["fault"] == ""])
    drawings = []
    for place in order[:_MOST_DRAWN]:
        column = columns.iloc[place]
        state = "broken" if column["fault"] else "moved" if column["moved"] else "as before"
        drawings.append(_paired_bars(f"{column.name}: {state}", ("training", "now"), _bins(survey, place)))
    text = "The share of the rows in each range or category. The columns that moved furthest come first."
    text += f" Of {len(order)} columns, {_MOST_DRAWN} are drawn." * (len(order) > _MOST_DRAWN)
    parts = [
        _STYLE,
        html.stamp(),
        html.paragraph(summary, "verdict"),
        html.side_by_side(map(html.table, tables)),
    ]
    parts += [html.paragraph(table.footnote, "note") for table in tables if table.footnote]
    parts += [html.heading("Each column, before and after"), html.paragraph(text), html.side_by_side(drawings)]
    return html.document(title, parts)


def _bins(survey: Inspection, place: int) -> list[tuple[str, Floats]]:
    """Return the name of each bin that holds a row, with its two shares."""
    profile, shares = survey.profile, np.column_stack([survey.shifts.before[place], survey.shifts.after[place]])
    if profile.kinds[place] == "number":
        bins = _ranges(profile.deciles[place], shares)
    elif profile.kinds[place] == "category":
        bins = [*zip(map(str, profile.categories[place]), shares, strict=False), ("(others)", shares[RARE])]
    else:
        bins = [("(filled)", shares[0])]
    return [(name, own) for name, own in [*bins, ("(missing)", shares[MISSING])] if own.any()]


def _ranges(deciles: Floats, shares: Floats) -> list[tuple[str, Floats]]:
    """A value that many rows share stands alone. Any other decile ends the range below it."""
    bins, start = [], ""
    for value in np.unique(deciles):
        first, last = deciles.searchsorted(value), deciles.searchsorted(value, "right")
        below, at, text = shares[2 * first], shares[first + last], f"{value:,.0f}" if value >= 1e4 else f"{value:.4g}"
        if at.max() >= 0.05:
            bins += [(f"{start} to {text}" if start else f"below {text}", below), (text, at)]
        else:
            bins.append((f"{start} to {text}" if start else f"up to {text}", below + at))
        start = text
    return [*bins, (f"above {start}", shares[2 * len(deciles)])]


def _paired_bars(caption: str, headings: Sequence[str], rows: Sequence[tuple[str, Iterable[float]]]) -> str:
    """Return a table of two shares for each name, with a bar for each."""
    longest, body = max(max(shares) for _, shares in rows), ""
    for name, shares in rows:
        cells = "".join(f"<td>{share:.0%}</td>" for share in shares)
        bars = "".join(f'<div style="width: {share / longest:.1%}"></div>' for share in shares)
        body += f"<tr><th>{escape(name[:40])}</th>{cells}<td>{bars}</td></tr>"
    head = "".join(f"<th>{escape(text)}</th>" for text in ("", *headings, ""))
    title = f"<caption>{escape(caption)}</caption>"
    return f"<table class=pairs>{title}<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
