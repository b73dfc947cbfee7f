"""A comparison as one HTML page. Every text that comes from data goes through ``escape``."""

import io
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from metricfit.report._results import (
    MAX_SHOWN_CLASSES,
    Table,
    confusion,
    confusion_table,
    metric_name,
)

if TYPE_CHECKING:
    from metricfit.report._comparison import Comparison

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2330; background: #fff; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.1rem; margin-top: 1.8rem }
.verdict { background: #eef3fb; border-left: 4px solid #3465a4; padding: .7rem 1rem }
.side { display: flex; flex-wrap: wrap; gap: 1rem 2.5rem; overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: 600 }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #d7dce4; text-align: right; overflow-wrap: normal }
th:first-child { text-align: left } tbody th { font-weight: 400 }
svg { max-width: 100%; height: auto } .note { color: #566072; font-size: .9rem }
"""


def _table(table: Table, caption: str = "") -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        first, *rest = (escape(str(cell)) for cell in cells)
        return f"<tr><th>{first}</th>{''.join(f'<{tag}>{cell}</{tag}>' for cell in rest)}</tr>"

    body, caption = "".join(line("td", row) for row in table.rows), caption and f"<caption>{escape(caption)}</caption>"
    return f"<table>{caption}<thead>{line('th', table.headings)}</thead><tbody>{body}</tbody></table>"


def _threshold_plot(result: "Comparison", classes: np.ndarray) -> str:
    figure = Figure(figsize=(7.5, 2.8), layout="constrained")
    ax = figure.subplots()
    for name, scores in list(result._scores.items())[1:]:
        cuts = np.linspace(np.quantile(scores, 0.01), np.quantile(scores, 0.999), 80)
        ax.plot(cuts, [result.metric(result._truth, classes[(scores > cut) * 1]) for cut in cuts], label=name)
    ax.axvline(0, color="0.6", linestyle=":")
    ax.set(xlabel="threshold on the score; each model decides at 0", ylabel="metric, all folds together")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    with rc_context({"svg.hashsalt": "metricfit"}):
        figure.savefig(
            stream := io.StringIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return stream.getvalue()[stream.getvalue().index("<svg") :]


def page(result: "Comparison", summary: Table) -> str:
    title, classes = escape(f"Does training on {metric_name(result.metric)} help?"), np.unique(result._truth)
    parts = [
        f"<h1>{title}</h1><p class=verdict>{escape(result.verdict)}</p>",
        f"<div class=side>{_table(summary)}</div>",
        f"<p class=note>Means over the folds of {len(result._truth)} held-out rows. Leads are paired, with one "
        "standard error, widened because folds share training rows. A lead within two of those is noise.</p>",
    ]
    if len(classes) <= MAX_SHOWN_CLASSES:
        tables = [
            _table(confusion_table(*confusion(result._truth, predicted, classes.tolist())), name)
            for name, predicted in result._predictions.items()
        ]
        parts.append(f"<h2>Confusion matrices</h2><div class=side>{''.join(tables)}</div>")
    if len(classes) == 2 and not result.metric.takes_scores:
        parts.append(f"<h2>The metric against the threshold</h2>{_threshold_plot(result, classes)}")
    return (
        '<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content="width=device-width">'
        f"<title>{title}</title><style>{_STYLE}</style>\n" + "\n".join(parts) + "\n</html>\n"
    )
