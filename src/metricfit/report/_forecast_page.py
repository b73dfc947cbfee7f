"""The page of ``fit --cost`` and ``compare --cost``, for a reader who did not build the model."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from metricfit.report import _html as html
from metricfit.report._charts import COLOURS, label_axes
from metricfit.report._folds import OURS
from metricfit.report._forecasts import SINGLE, ForecastValidation, amount
from metricfit.report._judge import interval
from metricfit.report._model_page import Subject, data_sentence, features_section, method_sentence
from metricfit.report._results import Table

_MAX_DOTS = 600


def forecast_page(subject: Subject, validation: ForecastValidation) -> str:
    ledger = validation.ledger
    quantiles = np.quantile(subject.y, [0, 0.1, 0.5, 0.9, 1])
    headings = ["", "least", "10% are below", "median", "10% are above", "greatest"]
    parts = [
        html.paragraph(_headline(validation), "verdict"),
        html.heading("The data"),
        html.paragraph(f"{data_sentence(subject)} Each row's {ledger.noun} is {ledger.cost.text}."),
        html.side_by_side([html.table(Table(headings, [[subject.target, *map(amount, quantiles)]]))]),
        html.heading("The result"),
        html.side_by_side([html.table(validation.table())]),
        html.paragraph(f"{validation.verdict()} {method_sentence(ledger.cases)}", "note"),
        *_actions(validation),
        *features_section(validation.importances, f"the mean {ledger.noun}"),
    ]
    return html.document(f"Decisions on {subject.target}, from {subject.data}", parts)


def _headline(validation: ForecastValidation) -> str:
    ledger, results = validation.ledger, validation.results
    lead, resampled = ledger.lead(results[OURS], results[SINGLE])
    low, high = interval(resampled)
    verb = "loses" if lead < 0 else "earns" if ledger.cost.greater_is_better else "saves"
    text = f"Against taking the best single action every time, the model {verb} {amount(1000 * abs(lead))}"
    text += " for every 1,000 cases"
    if not np.isnan(low):
        least, most = sorted(1000 * np.copysign(1, lead) * bound for bound in (low, high))
        text += f" (95% interval {amount(least)} to {amount(most)})"
    return f"{text}." + ("" if low > 0 or high < 0 else " The difference could be chance.")


def _actions(validation: ForecastValidation) -> Iterator[str]:
    ledger, actions = validation.ledger, validation.actions
    open_actions, outcomes, weights = ledger.cost.open_actions, ledger.cases.y, ledger.cases.counted
    if open_actions.listed:
        kinds = {
            f"action {label}": actions == number
            for label, number in zip(open_actions.labels, open_actions.listed, strict=True)
        }
    else:
        kinds = {"outcome above the action": outcomes > actions, "outcome at or below the action": outcomes <= actions}
    paid, rows = ledger.paid(actions), []
    for name, marked in kinds.items():
        if (own := weights * marked).any():
            means = (amount(np.average(values, weights=own)) for values in (outcomes, paid))
            rows.append([name, f"{own.sum() / weights.sum():.1%}", *means])
    yield html.heading("What it does")
    yield html.side_by_side([html.table(Table(["", "share of cases", "mean outcome", f"mean {ledger.noun}"], rows))])
    yield html.paragraph(f"Each dot below is a held-out case; at most {_MAX_DOTS} are drawn.")
    yield html.picture(_chart(validation), "Each held-out outcome against the action that was taken")


def _chart(validation: ForecastValidation) -> Figure:
    drawn = np.random.default_rng(0).permutation(len(validation.actions))[:_MAX_DOTS]
    actions, outcomes = validation.actions[drawn], validation.ledger.cases.y[drawn]
    figure = Figure(figsize=(6.5, 3.8), layout="constrained")
    ax = figure.subplots()
    ax.plot(actions, outcomes, ".", color=COLOURS[0], alpha=0.5)
    if not validation.ledger.cost.open_actions.listed:
        ends = [actions.min(), actions.max()]
        ax.plot(ends, ends, ":", color="0.3", label="outcome equals action")
        ax.legend(frameon=False)
    label_axes(ax, "action", "outcome")
    return figure
