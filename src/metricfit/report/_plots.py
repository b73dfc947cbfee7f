"""Pictures of a loss, of what abstaining buys, and of what fairness costs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit.estimators.fair._classifier import FairClassifier
from metricfit.games._batch_losses import cost_losses
from metricfit.games._losses import check_smoothing
from metricfit.games.cost._game import cost_game
from metricfit.metrics import Abstain, get
from metricfit.metrics._labels import as_labels
from metricfit.metrics._lookup import MetricLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def plot_loss(
    metric: MetricLike = "accuracy",
    *,
    n_classes: int | None = None,
    label: Any = None,
    smoothing: float = 0.0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the loss that a cost metric trains on, against the scores of one row.

    Parameters
    ----------
    metric : str or Metric
    n_classes : {2, 3}, optional
        Two classes give a curve for each true class, and three a contour map. By default, as many as the metric
        has, or else three.
    label : label, optional
        The true class; by default each of two classes, or the first of three.
    smoothing : float, default=0.0
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    judged: Any = get(metric)
    smoothing = check_smoothing(smoothing)
    if not judged.is_cost:
        raise ValueError(f"{str(judged)!r} judges a whole batch, so one row has no loss to draw; pass a cost metric.")
    classes = list(judged.default_classes(n_classes or 3))
    if len(classes) not in (2, 3):
        raise ValueError(f"A loss can be drawn for two or three classes, but there are {len(classes)}.")
    if label is not None and label not in classes:
        raise ValueError(f"label is {label!r}; pass one of the classes {classes}.")
    game = cost_game(judged, n_classes or len(classes))
    ax = _axes(ax)
    line = np.linspace(-3, 3, 121)
    ax.set(title=f"Loss of {judged}"[:60], xlabel=f"score of {classes[1]} less that of {classes[0]}")
    if len(classes) == 2:
        for truth in range(2) if label is None else [classes.index(label)]:
            losses = cost_losses(game, np.column_stack([0 * line, line]), np.full(len(line), truth), smoothing)[0]
            ax.plot(line, losses, label=f"true class {classes[truth]}")
        ax.set_ylabel("loss")
        ax.legend()
        return ax
    truth = 0 if label is None else classes.index(label)
    across, up = np.meshgrid(line, line)
    scores = np.column_stack([np.zeros(up.size), across.ravel(), up.ravel()])
    losses = cost_losses(game, scores, np.full(up.size, truth), smoothing)[0].reshape(up.shape)
    ax.figure.colorbar(ax.contourf(across, up, losses, 16), ax=ax, label=f"loss when the class is {classes[truth]}")
    ax.set(ylabel=f"score of {classes[2]} less that of {classes[0]}", aspect="equal")
    return ax


def plot_abstention(model: Any, X: ArrayLike, y: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the mean cost against the share of rows answered, surest first, and mark the model's own choice.

    Parameters
    ----------
    model : estimator
        A fitted classifier with the metric ``Abstain``, or a pipeline that ends in one.
    X, y : array-like
        Held-out rows.
    ax : matplotlib Axes, optional

    Returns
    -------
    Axes
    """
    metric = getattr(model[-1] if hasattr(model, "steps") else model, "_metric", None)
    if not isinstance(metric, Abstain):
        raise ValueError("plot_abstention needs a fitted model whose metric is Abstain(cost).")
    truth = as_labels(y, "y")
    predicted = model.predict(X)
    scores = model.decision_function(X)
    paid = metric(truth, predicted)
    scores = np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores
    top = np.sort(scores, axis=1)
    answered = np.array([action != metric.label for action in predicted.tolist()])
    order = np.lexsort([top[:, -2] - top[:, -1], ~answered])
    errors = np.append(0, np.cumsum((model.classes_[scores.argmax(axis=1)] != truth)[order])) / len(truth)
    coverage = np.linspace(0, 1, len(errors))
    ax = _axes(ax)
    ax.plot(coverage, errors + metric.cost * (1 - coverage), label="answering the surest rows")
    ax.plot([answered.mean()], [paid], "o", label="the model")
    ax.set(xlabel="coverage: share of rows answered", ylabel=f"mean cost, abstaining at {metric.cost:g}")
    ax.legend()
    return ax


def plot_fairness(
    models: FairClassifier | Iterable[FairClassifier],
    X: ArrayLike,
    y: ArrayLike,
    *,
    sensitive_features: Any,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the error of fitted models against their violation of the criterion, on the given rows.

    One line is for decisions drawn from the probabilities, and one for those of ``predict``. Each point is marked with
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
    ax = _axes(ax)
    lines = {
        "decisions drawn from the probabilities": [report.probabilities for report in reports],
        "decisions of predict": [report.decisions for report in reports],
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
