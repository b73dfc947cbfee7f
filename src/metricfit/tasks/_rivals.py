"""The plain models that a fit is shown beside: a linear one and LightGBM, each at its best decision."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import Ridge

from metricfit._caller import note
from metricfit._checks import Floats, Ints
from metricfit.estimators.decision._decision import MetricDecision
from metricfit.games.outcome._rows import Rows
from metricfit.games.outcome._survey import Survey, survey
from metricfit.learning.trees._backends import import_lightgbm
from metricfit.model.forecasts._rules import ResidualRule
from metricfit.plans._forecasts import CERTAIN, everywhere, forecast_curves, plan_survey
from metricfit.plans._plan import Planned
from metricfit.report._cases import Cases
from metricfit.report._classifiers import deciding, likeliest, logistic_regression
from metricfit.report._goal import Answers, Goal
from metricfit.report._judges import MAX_CLASSES, OutcomeJudge
from metricfit.report._validation import Answerer, Contender, Dataset
from metricfit.tasks._plans import PlanJudge

Forecast = Callable[[Dataset], Floats]

INNER_FOLDS = 3
_ROWS_FOR_THREADS = 100_000


def _lightgbm(kind: str, n_rows: int, seed: int) -> dict[str, Any]:
    """Return LightGBM's estimator of this kind under its name as a rival, if it can be loaded."""
    try:
        estimator = getattr(import_lightgbm(), kind)
    except ImportError as error:
        note(f"LightGBM is left out of the comparison. {error}")
        return {}
    n_jobs = 1 if n_rows < _ROWS_FOR_THREADS else 0  # 0 leaves it to OpenMP
    return {"LightGBM": estimator(n_jobs=n_jobs, random_state=seed, verbose=-1, force_col_wise=True)}


def label_rivals(goal: Goal, n_rows: int, C: float, confidence: float | None, seed: int) -> dict[str, Contender]:
    """Return the rivals of a classifier. ``C`` is for the logistic regression."""
    n_classes, linear = len(goal.classes), logistic_regression(C)
    rivals = {f"logistic regression, {'at 0.5' if n_classes == 2 else 'likeliest class'}": likeliest(linear, goal)}
    if n_classes > MAX_CLASSES:  # a tree for each class, and a decision among them, would outlast the fit itself
        return rivals
    models = {"logistic regression": linear} | _lightgbm("LGBMClassifier", n_rows, seed)
    if goal.metric.takes_scores:
        return {name: likeliest(model, goal) for name, model in models.items()}
    aim = "cheapest action" if goal.is_money else "best threshold" if len(goal.actions) == 2 else "best decision"
    for name, model in models.items():
        decision = MetricDecision(model, goal.metric, cv=INNER_FOLDS, confidence=confidence, random_state=seed)
        rivals[f"{name}, {aim}"] = deciding(decision, goal, scores=False)
    return rivals


def forecast_rivals(judge: OutcomeJudge) -> dict[str, Contender]:
    """Each forecast is fitted on squared error, and takes the cheapest action under its held-out residuals."""
    cost: Any = judge.goal.metric.of_rows()  # type: ignore[attr-defined]

    def surveyed(cases: Cases) -> tuple[Survey, float | None]:
        cases = cases[cases.counted > 0]
        rows = Rows.of(cost, cases.y, cases.context(cost.columns), cases.counted)
        return plan_survey(rows) if isinstance(judge, PlanJudge) else (survey(rows), None)

    def deciding_by(forecast: Forecast, training: Cases, residuals: Floats | None, weights: Any = None) -> Answerer:
        found, floor = surveyed(training)
        rule = CERTAIN if residuals is None else ResidualRule.of(cost, found, residuals, weights)

        def answer(new: Dataset) -> Answers:
            centres, context, n_rows = forecast(new), new.cases.context(cost.columns), len(new.cases)
            if not isinstance(judge, PlanJudge):
                return Answers(
                    cost.open_actions.nearest(rule.actions(cost, found, np.ones((n_rows, 1)), centres, context))
                )
            curves = forecast_curves(cost.at_least(floor), found, centres, everywhere(rule, n_rows), context)
            return Answers(Planned.solve(curves, judge.table_of(new.cases), cost.sign).numbers)

        return answer

    def without_forecast(rows: Dataset) -> Answerer:
        cases = rows.cases[rows.cases.counted > 0]
        if isinstance(judge, PlanJudge):
            return deciding_by(lambda new: np.zeros(len(new.cases)), cases, cases.y, cases.counted)
        action = surveyed(cases)[0].start
        return lambda new: Answers(np.full(len(new.cases), action))

    def fitted(model: Any, rows: Dataset, train: Ints | slice = slice(None)) -> Any:
        return clone(model).fit(rows.matrix[train], rows.cases.y[train], sample_weight=rows.cases.counted[train])

    def as_it_is(rows: Dataset) -> Answerer:
        ridge = fitted(Ridge(), rows)
        if isinstance(judge, PlanJudge):
            return deciding_by(lambda new: ridge.predict(new.matrix), rows.cases, None)
        return lambda new: Answers(cost.open_actions.nearest(ridge.predict(new.matrix)))

    def cheapest_action(model: Any, rows: Dataset) -> Answerer:
        whole = fitted(model, rows)
        folds = rows.cases.folds(INNER_FOLDS, judge.seed) or [(np.arange(len(rows.cases)),) * 2]
        held_out = rows.cases[np.concatenate([test for _, test in folds])]
        forecasts = np.concatenate([fitted(model, rows, train).predict(rows.matrix[test]) for train, test in folds])
        return deciding_by(lambda new: whole.predict(new.matrix), rows.cases, held_out.y - forecasts, held_out.counted)

    rivals: dict[str, Contender] = {judge.baseline: without_forecast}
    aim = "planned on its residuals" if isinstance(judge, PlanJudge) else "cheapest action"
    if isinstance(judge, PlanJudge):
        rivals["linear forecast, planned as if certain"] = as_it_is
    elif surveyed(judge.cases)[0].is_shift_invariant:  # otherwise a forecast may be no action at all
        rivals["linear forecast, as it is"] = as_it_is
    models = {"linear": Ridge()} | _lightgbm("LGBMRegressor", len(judge.cases), judge.seed)
    return rivals | {f"{name} forecast, {aim}": partial(cheapest_action, model) for name, model in models.items()}
