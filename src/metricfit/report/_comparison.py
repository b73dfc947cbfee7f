"""``compare``: does training on the metric help on this data?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import parallel_config
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from metricfit._checks import Array, Floats, check_aligned, check_choice
from metricfit.decisions._constraints import check_confidence_for
from metricfit.estimators._convergence import draw_seed
from metricfit.estimators._encoder import Conventions, TableEncoder, note_left_out
from metricfit.estimators.classifier._classifier import MetricClassifier
from metricfit.learning._folds import Fold, Sampling, make_folds
from metricfit.learning._training import check_target
from metricfit.metrics import Metric
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._lookup import MetricLike
from metricfit.model.schema._cells import as_table
from metricfit.model.schema._cost_columns import row_costs
from metricfit.report._cases import Cases
from metricfit.report._classifiers import KINDS, deciding, is_small, likeliest, logistic_regression, new_model
from metricfit.report._goal import Answers, Goal
from metricfit.report._judges import MIN_UNITS, LabelJudge
from metricfit.report._results import TextTable, constraint_cells
from metricfit.report._validation import OURS, Contender, Dataset, validate, verdict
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
    _gains: bool = field(repr=False, default=False)
    _share: float = field(repr=False, default=1.0)

    def __str__(self) -> str:
        return f"{self.table.to_string(float_format='{:.4f}'.format)}\n\n{self.verdict}"

    def save_html(self, path: PathLike) -> None:
        """Write one page that needs no other file and no network.

        Parameters
        ----------
        path : str or path-like
        """
        content = self._page().encode()
        with replacing(path) as stream:
            stream.write(content)

    def _goal(self) -> Goal:
        classes = np.unique(self._truth) if self._classes is None else self._classes
        return Goal(self.metric, classes, gains=self._gains)

    def _summary(self) -> TextTable:
        goal, rows = self._goal(), []
        for name, value, lead, error, seconds in self.table.itertuples():
            cells = [goal.shown(value), "" if name == RIVAL else f"{lead:+.4f} ± {error:.4f}", f"{seconds:.2f}"]
            rows.append([name, *cells, *constraint_cells(self.constraints[name])])
        headings = [f"{len(self.folds)} folds", goal.heading, "lead over the best decision", "seconds a fit"]
        return TextTable(headings + [report["constraint"] for report in self.constraints[OURS]], rows, self.verdict)

    def _page(self) -> str:
        from metricfit.report._pages import comparison_page  # matplotlib is slow to import

        goal = self._goal()
        sign = 1 if len(goal.classes) != 2 or goal.positive else -1
        answers = {
            name: Answers(actions, sign * self._scores[name].reshape(-1, 1), (self._probabilities or {}).get(name))
            for name, actions in self._predictions.items()
        }
        judge = LabelJudge(goal, Cases(self._truth, self._weights, self._costs), share=self._share)
        return comparison_page(self._summary(), judge, answers)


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
    check_aligned(X, y=y, groups=groups)
    base = MetricClassifier(metric, pos_label=pos_label, confidence=confidence, random_state=random_state)
    resolved = base._check_parameters()
    if resolved.per_output() is not None:
        raise ValueError("compare takes a target of one column; compare each output on its own.")
    encoder, X = None, as_table(X)
    if isinstance(X, pd.DataFrame):
        encoder = TableEncoder()
        encoder.conventions_ = Conventions(as_frame=model == "auto")
        note_left_out(encoder.fit(X).schema_)
        costs = row_costs(resolved, X, encoder.schema_) if costs is None else costs
    else:
        X = check_array(X, accept_sparse="csr", ensure_all_finite=model not in ("boosted", "auto"))
    data = check_target(resolved, X, y, None, costs, pos_label=pos_label)
    seed = draw_seed(base)
    splits = make_folds(cv, X, y, groups, seed, data.rows, data.codes)
    if len(splits.folds) < 2:
        raise ValueError("cv gives one fold, which cannot tell a difference from noise; pass two or more.")
    # The searches within each fold keep to the order in time too, and to the groups if there are enough.
    cases = Cases(data.labels, costs=data.costs)
    if splits.are_in_time:
        cases = replace(cases, times=Sampling.find(X, data.labels, groups).times)
    if splits.groups is not None and len(np.unique(splits.groups)) >= MIN_UNITS:
        cases = replace(cases, groups=splits.groups)
    rows = Dataset(cases, [X] if encoder is None else encoder.read(X), encoder)
    with parallel_config("threading", n_jobs=n_jobs or 1):
        return compare_rows(rows, Goal(data.metric, data.classes), splits.folds, model, confidence, seed, verbose)


def compare_rows(
    rows: Dataset, goal: Goal, folds: Sequence[Fold], kind: str, confidence: float | None, seed: int, verbose: int
) -> Comparison:
    """Compare on rows that have been read, by the mean over the folds."""
    check_confidence_for(confidence, goal.metric)
    goal = replace(goal, pos_label=None)
    judge = LabelJudge(goal, rows.cases, seed)
    validation = validate(_contenders(rows, goal, kind, confidence, seed), rows, judge, folds, verbose=verbose)
    assert validation is not None
    attempts, tested = validation.attempts, validation.judge

    judges = [judge[test] for _, test in folds]
    values = pd.DataFrame(
        {name: [one.value(attempts[name][fold].answers) for fold, one in enumerate(judges)] for name in attempts}
    )
    leads = values.sub(values[RIVAL], axis=0) * goal.sign
    # Folds share training rows, so their differences are not independent: Nadeau and Bengio's correction (2003).
    overlap = np.mean([len(test) / len(train) for train, test in folds])
    errors = leads.std() * np.sqrt(1 / leads.count() + overlap)
    table = pd.DataFrame({"value": values.mean(), "lead": leads.mean() + 0.0, "standard_error": errors})
    table["seconds"] = {name: np.mean([attempt.seconds for attempt in own]) for name, own in attempts.items()}

    answers = {name: validation.answers_of(name) for name in attempts}
    constraints = {name: tested.constraints(own) for name, own in answers.items()}
    text = verdict(goal, leads[OURS].mean(), errors[OURS], RIVAL, constraints)
    if abs(lead := leads[USUAL].mean()) > 2 * errors[USUAL] and not goal.metric.constraints:
        text += f" The usual decision is {goal.shown(abs(lead))} {'better' if lead > 0 else 'worse'} than that rival."
    if missed := [name for name, reports in constraints.items() if not all(report["met"] for report in reports)]:
        text += f" A constraint is missed on held-out rows by: {'; '.join(missed)}."
    return Comparison(
        table=table,
        folds=values,
        constraints=constraints,
        verdict=text,
        metric=goal.metric,
        _truth=tested.cases.y,
        _predictions={name: own.actions for name, own in answers.items()},
        _scores={name: _towards_second_class(goal, own) for name, own in answers.items()},
        _probabilities={name: own.probabilities for name, own in answers.items()},
        _classes=goal.classes,
        _weights=tested.cases.weights,
        _costs=tested.cases.costs,
        _gains=goal.gains,
        _share=tested.share,
    )


def _towards_second_class(goal: Goal, answers: Answers) -> Floats:
    if len(goal.classes) != 2 or answers.scores is None:
        return np.empty(0)
    return answers.scores[:, 0] * (1 if goal.positive else -1)


def _contenders(rows: Dataset, goal: Goal, kind: str, confidence: float | None, seed: int) -> dict[str, Contender]:
    search = is_small(rows.matrix.shape, np.unique(rows.cases.y, return_counts=True)[1], kind)
    rival = "boosted" if kind == "auto" else kind

    def build(kind: str, metric: MetricLike, smoothings: list[float], confidence: float | None) -> Any:
        model = new_model(kind, search, smoothing=smoothings[-1:] if kind == "boosted" else smoothings)
        folds = {"cv": 3} if kind == "boosted" or (search and kind != "auto") else {}
        return model.set_params(metric=metric, confidence=confidence, random_state=seed, **folds)

    usual = logistic_regression() if kind == "linear" else build(rival, "accuracy", [math.inf], None)
    return {
        USUAL: likeliest(usual, goal),
        RIVAL: deciding(build(rival, goal.metric, [math.inf], confidence), goal),
        OURS: deciding(build(kind, goal.metric, [0.3, 1.0], confidence), goal),
    }
