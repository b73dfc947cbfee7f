"""The parts of a page that needs no other file and no network. Every text goes through ``escape``."""

import datetime
import io
import re
from collections.abc import Iterable, Sequence
from html import escape

from matplotlib import rc_context
from matplotlib.figure import Figure

from metricfit._version import __version__
from metricfit.report._results import TextTable

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2330; background: #fff; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.1rem; margin-top: 2rem }
.verdict { background: #eef3fb; border-left: 4px solid #3465a4; padding: .7rem 1rem }
.side { display: flex; flex-wrap: wrap; align-items: flex-start; gap: 1rem 2.5rem; overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: 600 }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #d7dce4; text-align: right; overflow-wrap: normal }
td { white-space: nowrap } th:first-child { text-align: left } tbody th { font-weight: 400 }
.bar { width: 40vw; max-width: 22rem } .bar div { background: #3465a4; height: .8rem }
svg { max-width: 100%; height: auto } .note { color: #566072; font-size: .9rem }
"""


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def paragraph(text: str, style: str = "") -> str:
    return f"<p{style and f' class={style}'}>{escape(text)}</p>"


def side_by_side(parts: Iterable[str]) -> str:
    return f"<div class=side>{''.join(parts)}</div>"


def table(content: TextTable, caption: str = "", bars: Sequence[float] = ()) -> str:
    """Return a table. With ``bars``, each row ends in a bar of that share of the full length."""

    def cells(tag: str, texts: Sequence[str]) -> str:
        first, *rest = map(escape, texts)
        return f"<th>{first}</th>" + "".join(f"<{tag}>{text}</{tag}>" for text in rest)

    ends = [f'<td class=bar><div style="width: {share:.1%}"></div></td>' for share in bars] or [""] * len(content.rows)
    body = "".join(f"<tr>{cells('td', row)}{end}</tr>" for row, end in zip(content.rows, ends, strict=True))
    title = f"<caption>{escape(caption)}</caption>" if caption else ""
    return f"<table>{title}<thead><tr>{cells('th', content.headings)}</tr></thead><tbody>{body}</tbody></table>"


def stamp() -> str:
    return paragraph(f"Made by metricfit {__version__} on {datetime.date.today()}.", "note")


def picture(figure: Figure, description: str) -> str:
    stream = io.StringIO()
    with rc_context({"svg.hashsalt": description}):
        figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    drawing = re.sub(r"(?s)<!--.*?-->", "", stream.getvalue()).partition("<svg")[2]
    return f'<svg role="img" aria-label="{escape(description)}"{drawing}'


def document(title: str, parts: Iterable[str]) -> str:
    return (
        '<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>\n<h1>{escape(title)}</h1>\n"
        + "\n".join(parts)
        + "\n</html>\n"
    )
