"""The plot of error against violation."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from metricfit.estimators.fair._classifier import FairClassifier
from metricfit.report._plots import axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_fairness(
    models: FairClassifier | Iterable[FairClassifier],
    X: ArrayLike,
    y: ArrayLike,
    *,
    sensitive_features: Any,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the error of fitted models against their violation of the criterion, on the given rows.

    One line is for decisions drawn from the probabilities, and one for rounded decisions. Each point is marked with
    its model's ``tolerance``.

    Parameters
    ----------
    models : FairClassifier or iterable of FairClassifier
        Fitted to one criterion, usually at a range of tolerances.
    X, y, sensitive_features
        As for ``FairClassifier.report``. Use rows that the models were not fitted on.
    ax : matplotlib Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib Axes
    """
    models = [models] if isinstance(models, FairClassifier) else list(models)
    if not models or not all(isinstance(model, FairClassifier) for model in models):
        raise TypeError(f"models is {models!r:.80}; pass one or more fitted FairClassifier objects.")
    models.sort(key=lambda model: model.tolerance)
    reports = [model.report(X, y, sensitive_features=sensitive_features) for model in models]
    criteria = sorted({report.criterion for report in reports})
    if len(criteria) > 1:
        raise ValueError(f"The models mix the criteria {' and '.join(criteria)}; draw one plot for each.")
    ax = axes(ax)
    lines = {
        "decisions drawn from the probabilities": [report.probabilities for report in reports],
        "rounded decisions": [report.decisions for report in reports],
    }
    for (label, outcomes), marker in zip(lines.items(), "os", strict=True):
        points = [(outcome.violation, outcome.error) for outcome in outcomes]
        ax.plot(*zip(*points, strict=True), marker=marker, label=label)
        for model, point in zip(models, points, strict=True):
            text = f"{model.tolerance:g}" if model.tolerance < 1 else "no limit"
            ax.annotate(text, point, xytext=(4, 5), textcoords="offset points", fontsize="small")
    ax.margins(0.12)
    ax.set_xlabel(f"violation of {criteria[0].replace('_', ' ')}")
    ax.set_ylabel("error")
    ax.legend(title="points show the tolerance")
    return ax
