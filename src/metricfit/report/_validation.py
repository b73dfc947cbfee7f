"""Cross-validation of a model, beside doing nothing and the plain rivals."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.base import clone

from metricfit._caller import note
from metricfit._checks import Array, Floats, Ints
from metricfit.estimators._encoder import TableEncoder
from metricfit.learning._folds import Fold
from metricfit.report._cases import Cases
from metricfit.report._folds import MIN_TESTED, OURS, Plan, held_out_title, of_rows
from metricfit.report._goal import Answers, Goal
from metricfit.report._judge import Judge, Result, standing
from metricfit.report._results import Table, doing_nothing, results_table
from metricfit.report._rivals import LINEAR, MAX_CLASSES, best_decision, decision_name, rival_models

# A fitted model answers for features and the numbers of their rows. A learner returns one, given the same.
Model = Callable[[Any, Ints], Answers]
Learner = Callable[[Any, Ints], Model]


class _UnfittedFold(Exception):
    """A fold's rows were too few for a model that could be fitted on all rows."""


@dataclass(frozen=True)
class Validation:
    """The held-out ``rows``, the model's answers for them, and every contender's result.

    ``importances`` holds how much worse the metric gets when a column is shuffled.
    """

    judge: Judge
    rows: Ints
    n_folds: int
    answers: Answers
    results: dict[str, Result]
    rivals: list[str]
    idle_action: Any
    importances: dict[str, float]

    @property
    def idle(self) -> Result:
        return self.results[doing_nothing(self.idle_action)]

    def lead_over(self, other: Result) -> tuple[float, Floats]:
        """Return by how much the model is better, on the rows and on each resample."""
        sign, ours = self.judge.goal.sign, self.results[OURS]
        with np.errstate(invalid="ignore"):
            return sign * (ours.value - other.value), sign * (ours.resampled - other.resampled)

    def _meets_constraints(self, name: str) -> bool:
        return all(report["met"] for report in self.results[name].constraints)

    def verdict(self) -> str:
        """Set the model against the best rival, by a paired standard error.

        A rival that ignores the constraints counts only if it happens to meet them.
        """
        aim = decision_name(self.judge.goal)
        fair = [name for name in self.rivals if name.endswith(aim) or self._meets_constraints(name)]
        best = max(fair or self.rivals, key=lambda name: self.judge.goal.sign * self.results[name].value)
        lead, resampled = self.lead_over(self.results[best])
        if not np.isfinite(lead) or np.isfinite(resampled).sum() < 2:
            return ""
        error = resampled[np.isfinite(resampled)].std()
        return f"metricfit is {abs(lead):.4f} ± {error:.4f} {standing(lead, resampled, best)}."

    def table(self) -> Table:
        title = held_out_title(self.judge.cases, self.n_folds)
        return results_table(title, self.judge, self.results, self.idle, self.verdict())


def validate(
    learner: Learner, encoder: TableEncoder, values: Sequence[Array], cases: Cases, goal: Goal, plan: Plan
) -> Validation | None:
    """Fit everything afresh in each fold, the encoder too. Return None if there are too few rows."""
    folds, tested = plan.folds(cases)
    if len(tested) < MIN_TESTED or len(np.unique(cases.y[tested])) < 2:
        return None
    judge = Judge(goal, cases[tested], plan.seed)
    rivals = _Rivals(cases, goal, plan)

    def answer(train: Ints, test: Ints) -> list[Answers]:
        """Return the model's answers for a fold, and then those with each column shuffled."""
        training = of_rows(values, train)
        own = encoder.fitted_to(training)
        try:
            model = learner(own.encode(training), train)
        except ValueError as error:
            raise _UnfittedFold(error) from error
        rivals.score(own, values, train, test)
        return [model(own.encode(columns), test) for columns in plan.variants(values, test)]

    try:
        answers, *shuffled = zip(*plan.run(answer, folds), strict=True)
    except _UnfittedFold as error:
        note(f"A fold could not be fitted: {error}")
        return None
    with warnings.catch_warnings(action="ignore"):
        # With one split, or in time, the first fold's training rows are tested by no other. The rivals' decisions
        # need some that are.
        first = folds[0][0]
        for train, test in [] if np.isin(first, tested).any() else cases[first].folds(1, plan.seed):
            rivals.score(encoder.fitted_to(of_rows(values, first[train])), values, first[train], first[test])
        contenders = rivals.answers(folds)

    ours = _pooled(goal, answers)
    idle_action = goal.idle_action(cases.y)
    everyone = {OURS: ours, **_constant_rules(judge, idle_action), **contenders}
    results = {name: judge.result(own) for name, own in everyone.items()}
    importances = {
        column.name: goal.sign * (results[OURS].value - judge.value(_pooled(goal, pieces)))
        for column, pieces in zip(encoder.columns_, shuffled, strict=False)
    }
    return Validation(judge, tested, len(folds), ours, results, list(contenders), idle_action, importances)


def _pooled(goal: Goal, pieces: Sequence[Answers]) -> Answers:
    """Join the folds, whose scores differ in scale: a ranking by percentile, and others with 0 as the threshold."""
    if goal.metric.takes_scores and not goal.metric.takes_probabilities:
        pieces = [one._replace(scores=(rankdata(one.scores, axis=0) - 0.5) / len(one.actions)) for one in pieces]
    else:
        pieces = [
            one if one.scores is None else one._replace(scores=one.scores / (one.scores.std() or 1)) for one in pieces
        ]
    return Answers.joined(pieces)


def _constant_rules(judge: Judge, idle_action: Any) -> Mapping[str, Answers]:
    """Return doing nothing and, if it is better, the best other way to treat every row alike."""
    goal, n_rows = judge.goal, len(judge.cases)
    actions = [idle_action, *(goal.actions if len(goal.actions) <= MAX_CLASSES else [])]
    best = max(actions, key=lambda action: goal.sign * judge.value(goal.always(action, n_rows)))
    rules = {doing_nothing(idle_action): goal.always(idle_action, n_rows)}
    return rules if best == idle_action else rules | {f"always {best!r}": goal.always(best, n_rows)}


class _Rivals:
    """Gathers each rival's held-out probabilities. A fold's decision is then set on those of its training rows."""

    def __init__(self, cases: Cases, goal: Goal, plan: Plan) -> None:
        self.cases = cases
        self.goal = goal
        self.confidence = plan.confidence
        self.codes = np.searchsorted(goal.classes, cases.y)
        self.models = rival_models(len(cases), len(goal.classes), plan.C, plan.seed)
        self.probabilities = {name: np.zeros((len(cases), len(goal.classes))) for name in self.models}
        self.is_scored = np.zeros(len(cases), bool)

    def score(self, encoder: TableEncoder, values: Sequence[Array], train: Ints, test: Ints) -> None:
        X, held_out = (encoder.matrix(of_rows(values, rows)) for rows in (train, test))
        self.is_scored[test] = True
        for name, model in self.models.items():
            fitted = clone(model).fit(X, self.codes[train], sample_weight=self.cases[train].weights)
            self.probabilities[name][test[:, None], fitted.classes_] = fitted.predict_proba(held_out)

    def answers(self, folds: Sequence[Fold]) -> dict[str, Answers]:
        goal = self.goal
        answers = {}
        for name, probabilities in self.probabilities.items():
            usual = _pooled(goal, [self._usual(probabilities, test) for _, test in folds])
            if goal.metric.takes_scores:
                answers[name] = usual
                continue
            best = self._best(probabilities, folds)
            if goal.own_actions:
                best = best or usual
            elif best is None or name == LINEAR:
                answers[f"{name}, {'at 0.5' if len(goal.classes) == 2 else 'likeliest class'}"] = usual
            if best is not None:
                answers[f"{name}, {decision_name(goal)}"] = best
        return answers

    def _best(self, probabilities: Floats, folds: Sequence[Fold]) -> Answers | None:
        if len(self.goal.classes) > MAX_CLASSES:
            return None
        pieces = []
        for train, test in folds:
            tuning = train[self.is_scored[train] & (self.cases.counted[train] > 0)]
            try:
                pieces.append(best_decision(self.goal, self.confidence, self.cases, probabilities, tuning, test))
            except ValueError as error:  # the held-out rows lack a class or a group
                note(f"The rivals keep their usual decisions, since too few rows are held out to set others: {error}")
                return None
        return Answers.joined(pieces)

    def _usual(self, probabilities: Floats, rows: Ints) -> Answers:
        own = probabilities[rows]
        if self.goal.own_actions:
            cheapest = self.goal.expected_costs(own, self.cases[rows].costs).argmin(axis=1)
            return Answers(np.array(self.goal.actions, dtype=object)[cheapest])
        scores = own[:, [self.goal.positive]] if len(self.goal.classes) == 2 else own
        return Answers(self.goal.classes[own.argmax(axis=1)], scores)
