"""``compare``: does training on the metric help on this data?"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_array

from metricfit._caller import in_terms
from metricfit._checks import Array, Floats, check_choice
from metricfit.decisions._constraints import check_confidence_for, shortfall
from metricfit.estimators._convergence import draw_seed
from metricfit.estimators._encoder import TableEncoder, note_left_out
from metricfit.estimators.auto._classifier import AutoMetricClassifier
from metricfit.estimators.classifier._classifier import MetricClassifier
from metricfit.learning._folds import Fold, make_folds
from metricfit.learning._progress import count_progress
from metricfit.learning._training import check_target
from metricfit.metrics import Metric
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._lookup import MetricLike
from metricfit.report._cases import Cases
from metricfit.report._folds import OURS, of_rows
from metricfit.report._goal import Answers, Goal
from metricfit.report._judge import Judge
from metricfit.report._models import KINDS, fit_model, is_small, new_model
from metricfit.report._results import Table, constraint_cells
from metricfit.storage._atomic import PathLike, replacing

USUAL, RIVAL = "log loss, usual decision", "log loss, best decision"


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

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> result = compare(*make_classification(100, 4, random_state=0), "f2", cv=2)
    >>> result.folds.shape
    (2, 3)

    References
    ----------
    Nadeau and Bengio, `"Inference for the Generalization Error" <https://doi.org/10.1023/A:1024068626366>`__ (Machine
    Learning, 2003).
    """

    __module__ = "metricfit.report"

    table: pd.DataFrame
    folds: pd.DataFrame
    constraints: dict[str, list[ConstraintReport]]
    verdict: str
    metric: Metric
    _truth: Array = field(repr=False)
    _predictions: dict[str, Array] = field(repr=False)
    _scores: dict[str, Floats] = field(repr=False)
    _probabilities: dict[str, Floats | None] | None = field(repr=False, default=None)
    _classes: Array | None = field(repr=False, default=None)
    _weights: Floats | None = field(repr=False, default=None)
    _costs: Floats | None = field(repr=False, default=None)
    _own_actions: tuple[Any, ...] = field(repr=False, default=())
    _gains: bool = field(repr=False, default=False)

    def __str__(self) -> str:
        return f"{self.table.to_string(float_format='{:.4f}'.format)}\n\n{self.verdict}"

    def save_html(self, path: PathLike) -> None:
        """Write one page that needs no other file and no network.

        Parameters
        ----------
        path : str or path-like
        """
        from metricfit.report._comparison_page import comparison_page  # matplotlib is slow to import

        goal = self._goal()
        sign = 1 if len(goal.classes) != 2 or goal.positive else -1
        answers = {
            name: Answers(actions, sign * self._scores[name].reshape(-1, 1), (self._probabilities or {}).get(name))
            for name, actions in self._predictions.items()
        }
        judge = Judge(goal, Cases(self._truth, self._weights, self._costs))
        content = comparison_page(self.verdict, summary(self), judge, answers).encode()
        with replacing(path) as stream:
            stream.write(content)

    def _goal(self) -> Goal:
        classes = np.unique(self._truth) if self._classes is None else self._classes
        return Goal(self.metric, classes, None, self._own_actions, self._gains)


class Settings(NamedTuple):
    """The kind of model to compare, and how to run the folds."""

    model: str
    seed: int
    n_jobs: int | None
    verbose: int
    confidence: float | None = None


class _Trial(NamedTuple):
    """One model on one fold."""

    answers: Answers
    value: float
    seconds: float


def summary(result: Comparison) -> Table:
    """Return the main table."""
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
    return Table(
        [f"{len(result.folds)} folds", result._goal().heading, "lead over the best decision", "seconds a fit", *rules],
        rows,
    )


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
    confidence: float | None = None,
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
    model : {"linear", "rbf", "poly", "boosted", "auto"}, default="linear"
        ``"auto"`` is set against boosted trees on log loss.
    cv : int, splitter or iterable, default=10
    costs, groups, pos_label, confidence, n_jobs, random_state, verbose
        As in :class:`~metricfit.MetricClassifierCV`.

    Returns
    -------
    Comparison
    """
    check_choice(model, "model", KINDS)
    base = MetricClassifier(metric, pos_label=pos_label, confidence=confidence, random_state=random_state)
    resolved = base._check_parameters()
    if resolved.per_output() is not None:
        raise ValueError("compare takes a target of one column; compare each output on its own.")
    encoder = None
    if isinstance(X, pd.DataFrame):
        encoder = TableEncoder().fit(X)
        note_left_out(encoder.schema_)
        features = X
    else:
        features = check_array(X, accept_sparse="csr", ensure_all_finite=model not in ("boosted", "auto"))
    data = check_target(resolved, features, y, None, costs, pos_label=pos_label)
    settings = Settings(model, draw_seed(base), n_jobs, verbose, confidence)
    folds = make_folds(cv, X, y, groups, settings.seed, data.rows, data.codes).folds
    if len(folds) < 2:
        raise ValueError("cv gives one fold, which cannot tell a difference from noise; pass two or more.")
    values = [features] if encoder is None else encoder.read(features)
    cases = Cases(data.labels, costs=data.costs)
    return compare_cases(encoder, values, cases, Goal(data.metric, data.classes), folds, settings)


def compare_cases(
    encoder: TableEncoder | None,
    values: Sequence[Any],
    cases: Cases,
    goal: Goal,
    folds: Sequence[Fold],
    settings: Settings,
) -> Comparison:
    """Compare on the values that an encoder has read or, without one, on a single matrix of features."""
    goal = replace(goal, pos_label=None)
    width = values[0].shape[1] if encoder is None else len(encoder.get_feature_names_out())
    check_confidence_for(settings.confidence, goal.metric)
    search = is_small((len(cases), width), np.unique(cases.y, return_counts=True)[1], settings.model)
    models = _models(goal.metric, settings, search)
    with count_progress(settings.verbose, len(folds)) as tick:
        jobs = (delayed(_trials)(models, encoder, values, cases, goal, fold) for fold in folds)
        by_fold = [tick(trials) for trials in Parallel(n_jobs=settings.n_jobs, return_as="generator")(jobs)]
    trials = {name: [fold[name] for fold in by_fold] for name in models}

    fold_values = pd.DataFrame({name: [trial.value for trial in own] for name, own in trials.items()})
    leads = fold_values.sub(fold_values[RIVAL], axis=0) * goal.sign
    # Folds share training rows, so their differences are not independent: Nadeau and Bengio's correction (2003).
    overlap = np.mean([len(test) / len(train) for train, test in folds])
    errors = leads.std() * np.sqrt(1 / leads.count() + overlap)
    table = pd.DataFrame({"value": fold_values.mean(), "lead": leads.mean() + 0.0, "standard_error": errors})
    table["seconds"] = {name: np.mean([trial.seconds for trial in own]) for name, own in trials.items()}

    tested = cases[np.concatenate([test for _, test in folds])]
    answers = {name: Answers.joined([trial.answers for trial in own]) for name, own in trials.items()}
    constraints = {name: Judge(goal, tested).constraints(own) for name, own in answers.items()}
    return Comparison(
        table=table,
        folds=fold_values,
        constraints=constraints,
        verdict=_verdict(table, constraints),
        metric=goal.metric,
        _truth=tested.y,
        _predictions={name: own.actions for name, own in answers.items()},
        _scores={name: _towards_second_class(goal, own) for name, own in answers.items()},
        _probabilities={name: own.probabilities for name, own in answers.items()},
        _classes=goal.classes,
        _weights=tested.weights,
        _costs=tested.costs,
        _own_actions=goal.own_actions,
        _gains=goal.gains,
    )


def _towards_second_class(goal: Goal, answers: Answers) -> Floats:
    if len(goal.classes) != 2 or answers.scores is None:
        return np.empty(0)
    return answers.scores[:, 0] * (1 if goal.positive else -1)


def _models(metric: Metric, settings: Settings, search: bool) -> dict[str, Any]:
    kind = "boosted" if settings.model == "auto" else settings.model

    def build(metric: MetricLike, smoothings: list[float], confidence: float | None) -> Any:
        model = new_model(kind, search, smoothing=smoothings[-1:] if kind == "boosted" else smoothings)
        folds = {"cv": 3} if search or kind == "boosted" else {}
        return model.set_params(metric=metric, confidence=confidence, random_state=settings.seed, **folds)

    return {
        USUAL: LogisticRegression(max_iter=2000) if kind == "linear" else build("accuracy", [math.inf], None),
        RIVAL: build(metric, [math.inf], settings.confidence),
        OURS: AutoMetricClassifier(metric, confidence=settings.confidence, random_state=settings.seed)
        if settings.model == "auto"
        else build(metric, [0.3, 1.0], settings.confidence),
    }


def _trials(
    models: dict[str, Any], encoder: TableEncoder | None, values: Sequence[Any], cases: Cases, goal: Goal, fold: Fold
) -> dict[str, _Trial]:
    training, held_out = (of_rows(values, rows) for rows in fold)
    if encoder is None:
        X, X_test = training[0], held_out[0]
    else:
        encoder = encoder.fitted_to(training)
        X, X_test = encoder.matrix(training), encoder.matrix(held_out)
    train, test = (cases[rows] for rows in fold)
    trials = {}
    for name, model in models.items():
        if encoder is not None and isinstance(model, AutoMetricClassifier):  # it is the last of the models
            X, X_test = encoder.frame(training), encoder.frame(held_out)
        start = time.perf_counter()
        if name == USUAL:
            fitted = _fit_usual(clone(model), X, train, goal)
        else:
            fitted = fit_model(clone(model), X, train)
        seconds = time.perf_counter() - start
        answers = _usual_answers(fitted, X_test, goal) if name == USUAL else goal.answers(fitted, X_test, test.costs)
        trials[name] = _Trial(answers, Judge(goal, test).value(answers), seconds)
    return trials


def _fit_usual(model: Any, X: Any, train: Cases, goal: Goal) -> Any:
    """The usual model knows nothing of the metric or the costs, and sees the classes by their numbers."""
    coded = replace(train, y=np.searchsorted(goal.classes, train.y), costs=None)
    return model.fit(X, coded.y, coded.weights) if isinstance(model, LogisticRegression) else fit_model(model, X, coded)


def _usual_answers(model: Any, X: Any, goal: Goal) -> Answers:
    """Take the likeliest class or, where the actions have their own names, the one that suits that class."""
    actions = goal.classes
    if goal.own_actions:
        actions = np.array(goal.actions, dtype=object)[goal.costs_of(goal.classes.tolist(), None)[0].argmin(axis=1)]
    scores = model.decision_function(X)[:, None] * (1 if goal.positive else -1) if len(goal.classes) == 2 else None
    return Answers(actions[model.predict(X)], scores)


def _verdict(table: pd.DataFrame, constraints: dict[str, list[ConstraintReport]]) -> str:
    lead, error = table.loc[OURS, ["lead", "standard_error"]]
    amount = f"{abs(lead):.4f} ± {error:.4f}"
    leader, other = (OURS, RIVAL) if lead > 0 else (RIVAL, OURS)
    if not abs(lead) > 2 * error:
        text = f"The difference between metricfit and log loss with the best decision ({amount}) is within noise."
    elif shortfall(constraints.get(leader, [])) > shortfall(constraints.get(other, [])):
        text = f"There is no winner: {leader} leads by {amount}, but falls further short of the constraints."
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
