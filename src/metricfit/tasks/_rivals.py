"""The plain models that a fit is shown beside: a linear one and LightGBM, each at its best decision."""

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
from metricfit.metrics._decision_cost import DecisionCost
from metricfit.model.forecasts._rules import ResidualRule
from metricfit.report._cases import Cases
from metricfit.report._classifiers import deciding, likeliest, logistic_regression
from metricfit.report._goal import Answers, Goal
from metricfit.report._judges import MAX_CLASSES, OutcomeJudge
from metricfit.report._validation import Answerer, Contender, Dataset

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


def forecast_rivals(cost: DecisionCost, cases: Cases, seed: int) -> dict[str, Contender]:
    """Each forecast is fitted on squared error, and takes the cheapest action under its held-out residuals."""

    def surveyed(cases: Cases) -> Survey:
        cases = cases[cases.counted > 0]
        return survey(Rows.of(cost, cases.y, cases.context(cost.columns), cases.counted))

    def single_action(rows: Dataset) -> Answerer:
        action = surveyed(rows.cases).start
        return lambda new: Answers(np.full(len(new.cases), action))

    def fitted(model: Any, rows: Dataset, train: Ints | slice = slice(None)) -> Any:
        return clone(model).fit(rows.matrix[train], rows.cases.y[train], sample_weight=rows.cases.counted[train])

    def as_it_is(rows: Dataset) -> Answerer:
        ridge = fitted(Ridge(), rows)
        return lambda new: Answers(cost.open_actions.nearest(ridge.predict(new.matrix)))

    def cheapest_action(model: Any) -> Contender:
        def learn(rows: Dataset) -> Answerer:
            found, whole = surveyed(rows.cases), fitted(model, rows)
            folds = rows.cases.folds(INNER_FOLDS, seed) or [(np.arange(len(rows.cases)),) * 2]
            held_out = rows.cases[np.concatenate([test for _, test in folds])]
            forecasts = np.concatenate([fitted(model, rows, train).predict(rows.matrix[test]) for train, test in folds])
            rule = ResidualRule.of(cost, found, held_out.y - forecasts, held_out.counted)

            def actions(forecast: Floats, new: Cases) -> Floats:
                return rule.actions(cost, found, np.ones((len(new), 1)), forecast, new.context(cost.columns))

            return lambda new: Answers(cost.open_actions.nearest(actions(whole.predict(new.matrix), new.cases)))

        return learn

    rivals: dict[str, Contender] = {OutcomeJudge.baseline: single_action}
    if surveyed(cases).is_shift_invariant:  # otherwise a forecast may be no action at all
        rivals["linear forecast, as it is"] = as_it_is
    models = {"linear": Ridge()} | _lightgbm("LGBMRegressor", len(cases), seed)
    return rivals | {f"{name} forecast, cheapest action": cheapest_action(model) for name, model in models.items()}
