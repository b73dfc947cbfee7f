"""The page of ``compare``."""

from collections.abc import Mapping

from metricfit.report import _html as html
from metricfit.report._charts import trade_off, trade_off_chart
from metricfit.report._goal import Answers
from metricfit.report._judge import Judge
from metricfit.report._results import MAX_SHOWN_CLASSES, Confusion, Table


def comparison_page(verdict: str, summary: Table, judge: Judge, answers: Mapping[str, Answers]) -> str:
    goal, cases = judge.goal, judge.cases
    parts = [
        html.paragraph(verdict, "verdict"),
        html.side_by_side([html.table(summary)]),
        html.paragraph(
            f"Means over the folds of {len(cases)} held-out rows. Leads are paired, with one standard error, widened "
            "because folds share training rows. A lead within two of those is noise.",
            "note",
        ),
    ]
    if len(goal.classes) <= MAX_SHOWN_CLASSES:
        confusions = {name: Confusion.of(goal, cases.y, own.actions, cases.weights) for name, own in answers.items()}
        parts.append(html.heading("Confusion matrices"))
        parts.append(html.side_by_side(html.table(confusion.table(), name) for name, confusion in confusions.items()))
    # The first model only repeats the ranking of the second.
    trade_offs = {name: found for name, own in list(answers.items())[1:] if (found := trade_off(judge, own))}
    if trade_offs and not goal.metric.takes_scores:
        parts.append(html.heading("The metric against the share of rows acted on"))
        parts.append(html.picture(trade_off_chart(judge, trade_offs), "The trade-off of each model"))
    return html.document(f"Does training on {goal.name} help?", parts)
