"""``compare``: does training on the metric help on this data?"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_array

from metricfit._caller import in_terms
from metricfit._checks import Array, Floats, Ints, check_choice
from metricfit._warnings import warn
from metricfit.estimators._convergence import draw_seed
from metricfit.estimators._folds import make_folds
from metricfit.estimators._progress import count_progress
from metricfit.estimators._training import Training, check_target
from metricfit.estimators.classifier._classifier import MetricClassifier
from metricfit.metrics import Metric
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._lookup import MetricLike
from metricfit.report._models import KINDS, is_small, new_model
from metricfit.report._results import Table, constraint_cells, judge, metric_heading
from metricfit.storage._atomic import PathLike, replacing
from metricfit.tables._encoder import TableEncoder

USUAL, RIVAL, OURS = "log loss, usual decision", "log loss, best decision", "metricfit"


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    """The result of :func:`compare`. Printing it shows the table and the verdict.

    Attributes
    ----------
    table : DataFrame
        For each model: the mean ``value`` of the metric over the folds; its ``lead`` over log loss with the best
        decision, positive if better; the ``standard_error`` of that lead; and the ``seconds`` of one fit.
    folds : DataFrame
        The metric of each model (columns) on each fold.
    constraints : dict
        For each model, how each constraint fares on all held-out rows together.
    verdict : str
    metric : Metric
    """

    table: pd.DataFrame
    folds: pd.DataFrame
    constraints: dict[str, list[ConstraintReport]]
    verdict: str
    metric: Metric
    _truth: Array = field(repr=False)
    _predictions: dict[str, Array] = field(repr=False)
    _scores: dict[str, Floats] = field(repr=False)

    def __str__(self) -> str:
        return f"{self.table.to_string(float_format='{:.4f}'.format)}\n\n{self.verdict}"

    def save_html(self, path: PathLike) -> None:
        """Write one page that needs no other file and no network."""
        from metricfit.report._page import page

        content = page(self, summary(self)).encode()
        with replacing(path) as stream:
            stream.write(content)


def summary(result: Comparison) -> Table:
    """Return the main table."""
    name = metric_heading(result.metric)
    rules = [report["constraint"] for report in next(iter(result.constraints.values()))]
    rows = [
        [
            str(model),
            f"{value:.4f}",
            "" if number == 1 else f"{lead:+.4f} ± {error:.4f}",
            f"{seconds:.2f}",
            *constraint_cells(result.constraints[str(model)]),
        ]
        for number, (model, (value, lead, error, seconds)) in enumerate(result.table.iterrows())
    ]
    return Table([f"{len(result.folds)} folds", name, "lead over the best decision", "seconds a fit", *rules], rows)


def compare(
    X: ArrayLike,
    y: ArrayLike,
    metric: MetricLike = "accuracy",
    *,
    model: str = "linear",
    costs: ArrayLike | None = None,
    cv: Any = 10,
    groups: ArrayLike | None = None,
    pos_label: Any = None,
    n_jobs: int | None = None,
    random_state: int | None = None,
    verbose: int = 0,
) -> Comparison:
    """Cross-validate log loss at its usual decision, log loss at its best decision, and training on the metric.

    The last two are the same kind of model and are tuned alike, within each fold's training rows.

    Parameters
    ----------
    X : DataFrame, array-like or sparse matrix
        A DataFrame is encoded, filled and scaled within each fold, as the command line does. Other features are
        used as they are, so scale them.
    y : array-like of shape (n_samples,)
    metric : str, callable or Metric, default="accuracy"
    model : {"linear", "rbf", "poly", "boosted"}, default="linear"
    cv : int, splitter or iterable, default=10
    costs, groups, pos_label, n_jobs, random_state, verbose
        As in :class:`~metricfit.MetricClassifierCV`.

    Returns
    -------
    Comparison
    """
    encoder = TableEncoder().fit(X) if isinstance(X, pd.DataFrame) else None
    for name, reason in encoder.left_out_.items() if encoder else ():
        warn(f"Left out the column {name!r}, which {reason}.")
    return compare_encoded(
        encoder,
        X,
        y,
        metric,
        model=model,
        costs=costs,
        cv=cv,
        groups=groups,
        pos_label=pos_label,
        n_jobs=n_jobs,
        random_state=random_state,
        verbose=verbose,
    )


def compare_encoded(
    encoder: TableEncoder | None,
    X: Any,
    y: Any,
    metric: MetricLike,
    *,
    model: str,
    costs: Any,
    cv: Any,
    groups: Any,
    pos_label: Any,
    n_jobs: int | None,
    random_state: int | None,
    verbose: int,
) -> Comparison:
    """Compare on the columns that an encoder has chosen, or on plain features."""
    check_choice(model, "model", KINDS)
    base = MetricClassifier(metric, pos_label=pos_label, random_state=random_state)
    if (resolved := base._check_parameters()).per_output() is not None:
        raise ValueError("compare takes a target of one column; compare each output on its own.")
    data = check_target(
        resolved,
        X if encoder else check_array(X, accept_sparse="csr", ensure_all_finite=model != "boosted"),
        y,
        None,
        costs,
        pos_label=pos_label,
    )
    folds = make_folds(cv, data, X, y, groups, draw_seed(base))
    if len(folds) < 2:
        raise ValueError("cv gives one fold, which cannot tell a difference from noise; pass two or more.")
    shape = (len(data.codes), len(encoder.get_feature_names_out())) if encoder else data.X.shape
    models = _models(model, data.metric, draw_seed(base), is_small(shape, np.bincount(data.codes), model))
    with count_progress(verbose, len(folds)) as tick:
        jobs = (delayed(_fold)(models, data, encoder, *fold) for fold in folds)
        found = [tick(one) for one in Parallel(n_jobs=n_jobs, return_as="generator")(jobs)]

    def gathered(part: str, join: Callable[..., Any]) -> dict[str, Any]:
        return {name: join([fold[name][part] for fold in found]) for name in models}

    values, tested = pd.DataFrame(gathered("value", list)), np.concatenate([test for _, test in folds])
    leads = values.sub(values[RIVAL], axis=0) * data.metric.sign
    # Folds share training rows, so their differences are not independent: Nadeau and Bengio's correction (2003).
    overlap = np.mean([len(test) / len(train) for train, test in folds])
    errors = leads.std() * np.sqrt(1 / leads.count() + overlap)
    table = pd.DataFrame({"value": values.mean(), "lead": leads.mean() + 0.0, "standard_error": errors})
    table["seconds"] = gathered("seconds", np.mean)
    truth, predictions = data.classes[data.codes[tested]], gathered("predicted", np.concatenate)
    constraints = {name: data.metric.check_constraints(truth, one) for name, one in predictions.items()}
    return Comparison(
        table=table,
        folds=values,
        constraints=constraints,
        verdict=_verdict(table, constraints),
        metric=data.metric,
        _truth=truth,
        _predictions=predictions,
        _scores=gathered("scores", np.concatenate),
    )


def _models(kind: str, metric: Metric, seed: int, search: bool) -> dict[str, Any]:
    def build(metric: MetricLike, smoothings: list[float]) -> Any:
        model = new_model(kind, search, smoothing=smoothings[-1:] if kind == "boosted" else smoothings)
        return model.set_params(metric=metric, random_state=seed, **({"cv": 3} if hasattr(model, "cv") else {}))

    usual = LogisticRegression(max_iter=2000) if kind == "linear" else build("accuracy", [math.inf])
    return {USUAL: usual, RIVAL: build(metric, [math.inf]), OURS: build(metric, [0.3, 1.0])}


def _fold(
    models: dict[str, Any], data: Training, encoder: TableEncoder | None, train: Ints, test: Ints
) -> dict[str, Any]:
    if encoder is None:
        X, held_out = data.X[train], data.X[test]
    else:
        encoder = encoder.refitted(data.X.iloc[train])
        X, held_out = encoder.transform(data.X.iloc[train]), encoder.transform(data.X.iloc[test])
    y, metric, found = data.labels, data.metric, {}
    costs, test_costs = (None, None) if data.costs is None else (data.costs[train], data.costs[test])
    for name, model in models.items():
        start = time.perf_counter()
        model = clone(model).fit(X, data.codes[train]) if name == USUAL else clone(model).fit(X, y[train], costs=costs)
        seconds, scores = time.perf_counter() - start, model.decision_function(held_out)
        predicted = data.classes[model.predict(held_out)] if name == USUAL else model.predict(held_out, test_costs)
        judged = data.sign * scores if metric.takes_scores else predicted
        value = judge(metric, y[test], judged, test_costs).value
        scores = scores if len(data.classes) == 2 else np.empty(0)
        found[name] = {"value": value, "seconds": seconds, "predicted": predicted, "scores": scores}
    return found


def _verdict(table: pd.DataFrame, constraints: dict[str, list[ConstraintReport]]) -> str:
    lead, error = table.loc[OURS, ["lead", "standard_error"]]
    amount = f"{abs(lead):.4f} ± {error:.4f}"
    if not abs(lead) > 2 * error:
        text = f"The difference between metricfit and log loss with the best decision ({amount}) is within noise."
    elif lead > 0:
        text = f"metricfit beats log loss with the best decision, by {amount}."
    else:
        remedy = in_terms(python="use smoothing=inf", command="fit with --smoothing inf")
        text = f"Log loss with the best decision wins, by {amount}; {remedy}."
    lead, error = table.loc[USUAL, ["lead", "standard_error"]]
    if abs(lead) > 2 * error and not constraints[USUAL]:
        text += (
            f" The usual decision is {'better' if lead > 0 else 'worse'} than the best one found, by {abs(lead):.4f}."
        )
    if missed := [name for name, reports in constraints.items() if not all(report["met"] for report in reports)]:
        text += f" A constraint is missed on held-out rows by: {'; '.join(missed)}."
    return text
