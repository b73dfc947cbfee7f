"""The plain models that a fit is shown beside: logistic regression and LightGBM, each at its best decision."""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from metricfit._caller import note
from metricfit._checks import Floats, Ints
from metricfit.estimators.decision._decision import MetricDecision
from metricfit.report._cases import Cases
from metricfit.report._goal import Answers, Goal

LINEAR = "logistic regression"
# With more classes, a tree for each class and a decision among them all would take longer than the fit itself.
MAX_CLASSES = 20
_ROWS_FOR_THREADS = 100_000


def rival_models(n_rows: int, n_classes: int, C: float, seed: int) -> dict[str, Any]:
    rivals = {LINEAR: LogisticRegression(C=C, max_iter=2000)}
    if n_classes <= MAX_CLASSES:
        try:
            from lightgbm import LGBMClassifier
        except (ImportError, OSError) as error:
            note(f"LightGBM is left out of the comparison, since it cannot be loaded: {error}")
        else:
            n_jobs = 1 if n_rows < _ROWS_FOR_THREADS else 0  # 0 leaves it to OpenMP
            rivals["LightGBM"] = LGBMClassifier(n_jobs=n_jobs, random_state=seed, verbose=-1, force_col_wise=True)
    return rivals


def decision_name(goal: Goal) -> str:
    if goal.is_money:
        return "cheapest action"
    return "best threshold" if len(goal.classes) == 2 and len(goal.actions) == 2 else "best decision"


def best_decision(
    goal: Goal, confidence: float | None, cases: Cases, probabilities: Floats, tuning: Ints, test: Ints
) -> Answers:
    """Calibrate a rival on the held-out ``tuning`` rows, and take the decision that is best for the metric there."""
    known, new = cases[tuning], cases[test]
    seen = np.maximum(probabilities[:, np.isin(goal.classes, known.y)], 1e-12)
    seen /= seen.sum(axis=1, keepdims=True)
    decision = MetricDecision("precomputed", goal.metric, confidence=confidence if goal.metric.constraints else None)
    decision.fit(seen[tuning], known.y, known.weights, known.costs, **known.compared)
    return Answers(decision.predict(seen[test], new.costs, **new.compared))
