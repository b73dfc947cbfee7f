"""Cross-validation of a regressor, beside the best single action and plain forecasts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.linear_model import Ridge

from metricfit._checks import Array, Floats, Ints
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators.regressor._regressor import MetricRegressor
from metricfit.games.outcome._rows import Rows, context_of
from metricfit.games.outcome._survey import survey
from metricfit.learning._folds import Fold
from metricfit.learning.trees._backends import import_lightgbm
from metricfit.metrics._decision_cost import Context, DecisionCost
from metricfit.model.forecasts._rules import ResidualRule
from metricfit.report._cases import Cases
from metricfit.report._folds import MIN_TESTED, OURS, Plan, held_out_title, of_rows
from metricfit.report._judge import Result, bootstrap_draws, resampled_means, standing
from metricfit.report._results import Table

SINGLE = "best single action"
# Neighbours in time are alike, so they are resampled together, in this many blocks.
_TIME_BLOCKS = 30
_INNER_FOLDS = 3


@dataclass(frozen=True)
class Ledger:
    """Prices actions for the given rows. Values are as the user sees them: gains are positive."""

    cost: DecisionCost
    cases: Cases
    context: Context
    seed: int = 0

    def __getitem__(self, rows: Ints) -> "Ledger":
        return Ledger(self.cost, self.cases[rows], context_of(self.context, rows), self.seed)

    @property
    def noun(self) -> str:
        return "gain" if self.cost.greater_is_better else "cost"

    def paid(self, actions: Floats) -> Floats:
        costs = self.cost.costs(self.cases.y, actions, self.context)
        self.cost.check_costs(costs, self.cases.y, actions)
        return 0.0 - self.cost.sign * costs

    def value(self, actions: Floats) -> float:
        return float(np.average(self.paid(actions), weights=self.cases.weights))

    def result(self, actions: Floats) -> Result:
        return Result(self.value(actions), [], resampled_means(self._draws, self.paid(actions), self.cases.counted))

    @cached_property
    def _draws(self) -> tuple[Ints, Floats]:
        groups, times = self.cases.groups, self.cases.times
        if groups is None and times is not None:
            groups = _TIME_BLOCKS * (rankdata(times, "min") - 1) // len(times)
        return bootstrap_draws(len(self.cases), groups, self.seed)

    def lead(self, result: Result, other: Result) -> tuple[float, Floats]:
        """Return by how much one result is better than another, on the rows and on each resample."""
        sign = self.cost.sign
        return sign * (result.value - other.value) + 0.0, sign * (result.resampled - other.resampled)

    def table(self, title: str, results: Mapping[str, Result], footnote: str = "") -> Table:
        """Return a row for each result, and the lead of the first over each of the others."""
        first, size = next(iter(results)), self.cases.counted.sum()
        rows = []
        for name, result in results.items():
            lead, resampled = self.lead(results[first], result)
            bounds = "-" if np.isnan(result.interval[0]) else " to ".join(map(amount, result.interval))
            ahead = "" if name == first else _with_error(lead, resampled, signed=True)
            rows.append([name, amount(result.value), bounds, f"{result.value * size:,.2f}", ahead])
        return Table([title, f"mean {self.noun}", "95% interval", "total", f"lead of {first}"], rows, footnote)


def amount(value: float) -> str:
    """Show a sum of money of any size with about four digits."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.4g}"


def _with_error(lead: float, resampled: Floats, signed: bool = False) -> str:
    defined = resampled[np.isfinite(resampled)]
    shown = f"{'+' if lead >= 0 else '-'}{amount(abs(lead))}" if signed else amount(abs(lead))
    return f"{shown} ± {amount(defined.std())}" if len(defined) else shown


@dataclass(frozen=True)
class ForecastValidation:
    """The ledger of the held-out rows, the model's actions for them, and every contender's result.

    ``importances`` holds how much worse the result gets when a column is shuffled.
    """

    ledger: Ledger
    n_folds: int
    actions: Floats
    results: dict[str, Result]
    importances: dict[str, float]

    def verdict(self) -> str:
        """Set the model against the best rival, by a paired standard error."""
        rivals = {name: result for name, result in self.results.items() if name != OURS}
        best = max(rivals, key=lambda name: self.ledger.cost.sign * rivals[name].value)
        lead, resampled = self.ledger.lead(self.results[OURS], rivals[best])
        return f"metricfit is {_with_error(lead, resampled)} a row {standing(lead, resampled, best)}."

    def table(self, with_verdict: bool = True) -> Table:
        title = held_out_title(self.ledger.cases, self.n_folds)
        return self.ledger.table(title, self.results, self.verdict() if with_verdict else "")


def fit_regressor(model: MetricRegressor, X: pd.DataFrame, cases: Cases, seed: int) -> MetricRegressor:
    """Fit a model. The folds of its own choices keep to the groups and times of the rows, if there are enough."""
    cv = model.cv
    folds = [] if cases.are_exchangeable else cases.folds(_INNER_FOLDS, seed)
    return model.set_params(cv=folds or cv).fit(X, cases.y, cases.weights).set_params(cv=cv)


def validate_regressor(
    model: MetricRegressor, encoder: TableEncoder, values: Sequence[Array], ledger: Ledger, plan: Plan
) -> ForecastValidation | None:
    """Fit everything afresh in each fold. Return None if there are too few rows."""
    cases, as_numbers = ledger.cases, ledger.cost.open_actions.as_numbers
    folds, tested = plan.folds(cases)
    if len(tested) < MIN_TESTED:
        return None

    def answer(train: Ints, test: Ints) -> tuple[dict[str, Floats], list[Floats]]:
        """Return every contender's actions for a fold, and the model's with each column shuffled."""
        training = of_rows(values, train)
        twin = fit_regressor(clone(model), encoder.frame(training), cases[train], plan.seed)
        # A shuffled column still prices each row as it did, since context is passed apart.
        context = context_of(ledger.context, test) or None
        frames = map(encoder.frame, plan.variants(values, test))
        ours, *others = (as_numbers(twin.predict(frame, context), "actions") for frame in frames)
        X = encoder.fitted_to(training).matrix(values)
        return {OURS: ours} | _rival_actions(X, ledger, (train, test)), others

    contenders, shuffled = zip(*plan.run(answer, folds), strict=True)
    held = ledger[tested]
    names = [name for name in contenders[0] if all(name in fold for fold in contenders)]
    actions = {name: np.concatenate([fold[name] for fold in contenders]) for name in names}
    results = {name: held.result(own) for name, own in actions.items()}
    importances = {
        column.name: ledger.cost.sign * (results[OURS].value - held.value(np.concatenate(pieces)))
        for column, pieces in zip(encoder.columns_, zip(*shuffled, strict=True), strict=False)
    }
    return ForecastValidation(held, len(folds), actions[OURS], results, importances)


def _rival_actions(X: Any, ledger: Ledger, fold: Fold) -> dict[str, Floats]:
    """Each forecast is fitted on squared error, and takes the cheapest action under its held-out residuals."""
    cost, cases, seed = ledger.cost, ledger.cases, ledger.seed
    train, test = fold[0][cases.counted[fold[0]] > 0], fold[1]
    found = survey(Rows.of(cost, cases.y[train], context_of(ledger.context, train), cases.counted[train]))
    inner = [(train[a], train[b]) for a, b in cases[train].folds(_INNER_FOLDS, seed)] or [(train, train)]
    tuning = np.concatenate([rows for _, rows in inner])
    trees = import_lightgbm().LGBMRegressor(n_jobs=1, random_state=seed, verbose=-1, force_col_wise=True)

    def forecast(model: Any, learned: Ints, rows: Ints) -> Floats:
        return clone(model).fit(X[learned], cases.y[learned], sample_weight=cases[learned].weights).predict(X[rows])

    actions = {SINGLE: np.full(len(test), found.start)}
    for name, model in {"linear forecast": Ridge(), "LightGBM forecast": trees}.items():
        if len(train) < MIN_TESTED:
            break
        new = forecast(model, train, test)
        if found.is_shift_invariant and model is not trees:  # otherwise a forecast may be no action at all
            actions[f"{name}, as it is"] = cost.open_actions.nearest(new)
        residuals = cases.y[tuning] - np.concatenate([forecast(model, *rows) for rows in inner])
        rule = ResidualRule.of(cost, found, residuals, cases.counted[tuning])
        cheapest = rule.cheapest(cost, found, new, np.ones(len(test)), context_of(ledger.context, test))
        actions[f"{name}, cheapest action"] = cost.open_actions.nearest(cheapest)
    return actions
