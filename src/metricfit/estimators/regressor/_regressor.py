"""``MetricRegressor``."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_is_fitted

from metricfit._caller import in_terms
from metricfit._checks import Array, Floats, check_aligned, check_choice, check_finite, check_number, check_weights
from metricfit._warnings import warn_unconverged
from metricfit.estimators._convergence import draw_seed
from metricfit.estimators._encoder import read_outside, read_rows, read_training, with_context
from metricfit.estimators._pieces import by_pieces
from metricfit.estimators._watching import WatchedForecast
from metricfit.estimators.auto._monotone import cell_signs
from metricfit.estimators.regressor._planning import features_of, planned
from metricfit.games.outcome._rows import Rows, context_of
from metricfit.learning._folds import make_folds
from metricfit.learning._own_folds import offer_folds
from metricfit.learning._stages import Clock, Trainer
from metricfit.learning._training import as_one_column, refuse_dask
from metricfit.learning.blends._importances import PREDICTIONS
from metricfit.learning.forecasts._censoring import filled
from metricfit.learning.forecasts._importances import importances
from metricfit.learning.forecasts._learners import TOL, least_gain
from metricfit.learning.forecasts._plans import check_plans, fit_plans, needs_curves, with_whole_plans
from metricfit.learning.forecasts._rounds import RECIPES
from metricfit.learning.forecasts._training import fit_regression
from metricfit.metrics._decision_cost import DecisionCost, as_decision_cost, as_outcomes
from metricfit.metrics._lookup import MetricLike
from metricfit.model._features import TableReader
from metricfit.model._model import Model
from metricfit.model.forecasts._inputs import InputReader, Priced
from metricfit.model.forecasts._policy import ActionPolicy, Forecaster, check_fit
from metricfit.model.schema._schema import Schema
from metricfit.plans._plan import Plan
from metricfit.plans._table import read_plans, with_columns

# Of a number of folds, only as many are trained as hold out this many rows.
_ENOUGH_ROWS = 20_000
# The models have this share of a time limit, and the importances the rest.
_FITTING_SHARE = 0.9


class MetricRegressor(RegressorMixin, WatchedForecast):
    """The cheapest action for each row, when the outcome is a number and mistakes have a price.

    A cost that is convex in the action is minimised directly. Any other, such as a fixed fine or a fee, plays the
    adversarial game over a grid of outcomes. A forecast with the cheapest action under its held-out residuals competes
    with those, and held-out rows blend them by the cost; only a linear model of a convex cost stands alone. ``X`` may
    be a pandas or polars frame of numbers, categories, dates, free text and gaps, an array, or a sparse matrix.

    If the cost has constraints, each row gets a curve of expected cost, and the rows of a plan are solved together.

    Parameters
    ----------
    metric : str or DecisionCost
        ``"absolute"``, ``"rmse"``, ``"mape"``, ``"rmsle"``, a quantile such as ``"pinball@0.9"``, or a
        :class:`~metricfit.metrics.DecisionCost`.
    model : {"auto", "linear", "boosted"}, default="auto"
        ``"auto"`` tries linear and additive models and boosted trees.
    time_limit : float, optional
        Seconds for the whole fit. Members are cut short or dropped, so the result depends on the machine.
    monotone : dict, optional
        1 for each column that the action and the quantiles may only rise with, and -1 for one that they may only fall
        with, by name or, for an array, by position.
    cv : int, splitter or iterable, default=5
        The folds that choose penalties, rounds and the blend. A number gives shuffled folds or, for rows in order of a
        date column, folds in time. The chosen models are trained once more, on all rows.
    n_jobs : int, optional
        The number of folds to train at once, in threads. -1 uses every core.
    random_state : int, RandomState or None, default=None
        None gives a fixed seed.
    verbose : int, default=0
        Above 0, show a progress bar.

    Attributes
    ----------
    held_out_score_ : float
        The mean cost of the held-out rows, negated, or their mean gain. The same rows chose the blend, so it is
        slightly optimistic.
    leaderboard_ : DataFrame
        For each member, the same ``score`` of its own actions, and its ``weight`` in the blend.
    feature_importances_ : ndarray of shape (n_features,)
        What the metric loses, on a sample of held-out rows, when a column of ``X`` is shuffled. If plans have a cost
        that is linear in the outcome, it is what the forecast's squared error gains.
    dual_gap_ : float or None
        For a linear model of a convex cost, a proven bound on how far its penalised objective is above the least
        possible, as a share of that objective.

    References
    ----------
    Ban and Rudin, `"The Big Data Newsvendor: Practical Insights from Machine Learning"
    <https://doi.org/10.1287/opre.2018.1757>`__ (Operations Research, 2019).

    Examples
    --------
    >>> from metricfit.metrics import DecisionCost
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(10, 20, (2000, 1))
    >>> demand = X[:, 0] + rng.uniform(0, 10, 2000)
    >>> cost = DecisionCost("9*max(outcome - action, 0) + max(action - outcome, 0)", actions="integer")
    >>> MetricRegressor(cost, model="linear").fit(X, demand).predict([[12.0], [18.0]]).tolist()
    [21, 27]
    """

    __module__ = "metricfit"

    # A pickle from before these parameters has neither.
    time_limit: float | None = None
    monotone: Mapping[Any, int] | None = None

    held_out_score_: float
    leaderboard_: pd.DataFrame
    dual_gap_: float | None
    _importances: Floats
    _scorer: Forecaster
    _policy: ActionPolicy

    def __init__(
        self,
        metric: MetricLike,
        *,
        model: str = "auto",
        time_limit: float | None = None,
        monotone: Mapping[Any, int] | None = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.metric = metric
        self.model = model
        self.time_limit = time_limit
        self.monotone = monotone
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        context: Any = None,
        groups: ArrayLike | None = None,
        censored: ArrayLike | None = None,
    ) -> Self:
        """Learn which action to take.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            The outcomes.
        sample_weight : array-like of shape (n_samples,), optional
        context : DataFrame or dict, optional
            The outside columns that the cost names, row for row; by default, those of ``X``. They are features too.
            It may also hold the columns of plans and their constraints.
        groups : array-like of shape (n_samples,), optional
            For the splitter. With a number of folds, each group stays in one fold.
        censored : array-like of shape (n_samples,), optional
            True where the outcome is only a lower bound, as sales are of demand on a day that sold out. Held-out
            scores then count an estimate of those outcomes.

        Returns
        -------
        self : MetricRegressor
        """
        self._fit(X, y, sample_weight, context, groups, censored)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, context: Any, groups: Any, censored: Any) -> Floats:
        """Return the outcomes that were learnt from, which are estimates where they are censored."""
        start, cost = time.time(), as_decision_cost(self.metric)
        limit = math.inf if self.time_limit is None else check_number(self.time_limit, "time_limit", infinite=True)
        kind = check_choice(self.model, "model", tuple(RECIPES))
        refuse_dask(X, "MetricRegressor")
        if y is None:
            raise ValueError("The fit requires y to be passed, but the target y is None.")
        check_aligned(X, y=y, sample_weight=sample_weight, context=context, groups=groups, censored=censored)
        self._forget()
        planning, items = cost.planning, list(filter(None, [cost.planning.item]))
        if self.monotone and (planning.together or planning.item or planning.needs_solving):
            raise ValueError(
                f"{in_terms(python='monotone', command='--monotone')} cannot be promised of plans; leave it out."
            )
        columns = read_training(self, features_of(X, cost, context), keep=cost.columns, category=items, counters=True)
        table = TableReader.fit(columns)
        features = table.read(columns)
        outcome = as_outcomes(as_one_column(y), "y")
        if len(outcome) != features.n_rows:
            raise ValueError(f"X has {features.n_rows} rows and y has {len(outcome)}; they must agree.")
        outside = read_outside(cost, table.schema, X, context, len(outcome))
        weights = check_weights(1.0 if sample_weight is None else sample_weight, len(outcome))
        is_bound = _checked_censored(censored, weights)
        # That an amount is at least 0 says nothing.
        kept = np.flatnonzero(weights * ~(is_bound & (outcome == 0) & (outcome.min() == 0)))
        if len(kept) < 2:
            raise ValueError("X has 1 sample of any weight; a model needs two or more.")

        rows, plans = Rows.of(cost.of_rows(), outcome[kept], context_of(outside, kept), weights[kept]), None
        if planning.together:
            plans = read_plans(planning, with_columns(X, context, len(outcome)).iloc[kept], table.schema)
            check_plans(rows, plans)
            if groups is None and _takes_groups(self.cv):
                groups = np.zeros(len(outcome), np.intp)
                groups[kept] = plans.plan_of_row
        features, seed, signs = features.of_rows(kept), draw_seed(self), cell_signs(self.monotone, table)
        reader = InputReader.fit(table, features, rows.context, rows.outcome, signs, planning.item)
        splits = make_folds(self.cv, columns, outcome, groups, seed, kept)
        n_folds = math.ceil(len(splits.folds) * _ENOUGH_ROWS / len(kept)) if splits.are_shuffled else None
        inputs = reader.inputs(features, rows.context)
        folds, clock = splits.folds[:n_folds], Clock(start + _FITTING_SHARE * limit)
        folds = folds if plans is None else with_whole_plans(folds, plans.plan_of_row)
        trainer = Trainer(inputs, folds, least_gain, seed, self.n_jobs, clock, workers="shared memory")
        if is_bound[kept].any():
            rows = replace(rows, outcome=filled(rows.outcome, rows.weights, is_bound[kept], trainer, kind))
        if needs_curves(cost, rows):
            trained = fit_plans(cost, rows, plans, trainer, kind, self.verbose)
        else:
            trained = fit_regression(rows, trainer, kind, self.verbose)
        offer_folds(folds, kept, trained.choose)

        self._scorer, self._policy = trained.scorer_of(None), replace(trained.policy, cost=cost)
        n_predictions = PREDICTIONS * min(1, limit / 5)
        self._importances = importances(trained, rows, inputs, folds, self.n_features_in_, n_predictions)
        self._keep_profile(columns, weights=weights)
        self.held_out_score_ = trained.score
        self.leaderboard_ = trained.leaderboard
        self.dual_gap_ = trained.gap
        if trained.gap is not None and not trained.gap <= TOL:
            warn_unconverged(
                f"The duality gap {trained.gap:.1e} exceeds {TOL:g}; drop features that few rows have, or use more "
                "rows."
            )
        outcome = outcome.copy()
        outcome[kept] = rows.outcome
        return outcome

    def predict(
        self,
        X: ArrayLike,
        context: Any = None,
        *,
        subject_to: str | Sequence[str] | None = None,
        on_infeasible: str = "raise",
    ) -> Array:
        """Return the action to take.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
        context : DataFrame or dict, optional
            As in :meth:`fit`.
        subject_to : str or list of str, optional
            Constraints in place of those of the cost.
        on_infeasible : {"raise", "missing"}, default="raise"
            Whether a plan with no feasible actions is an error, or gets NaN or None in each of its rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            Floats, or the whole numbers or listed actions that the cost allows.
        """
        check_is_fitted(self)
        check_choice(on_infeasible, "on_infeasible", ("raise", "missing"))
        if subject_to is None and not self._metric.planning.needs_solving:
            return by_pieces(self._actions, X, context=context)
        return planned(self, X, context, subject_to, on_infeasible)[0].written

    def plan(
        self,
        X: ArrayLike,
        context: Any = None,
        *,
        subject_to: str | Sequence[str] | None = None,
        on_infeasible: str = "raise",
    ) -> Plan:
        """Return the actions of :meth:`predict`, with their expected costs and the price of each constraint.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
        context, subject_to, on_infeasible : optional
            As in :meth:`predict`.

        Returns
        -------
        Plan
            Two data frames: ``rows`` and ``constraints``.
        """
        check_is_fitted(self)
        check_choice(on_infeasible, "on_infeasible", ("raise", "missing"))
        solved, forecasts = planned(self, X, context, subject_to, on_infeasible, with_prices=True)
        return solved.described(forecasts)

    def _actions(self, X: Any, context: Any) -> Array:
        if self._policy.of_curves:
            return planned(self, X, context, None, "raise")[0].written
        rows = self._priced(X, context)
        return self._metric.open_actions.as_written(self._policy.actions(self._scores(rows), rows.context))

    def _scores(self, rows: Priced, with_rules: bool = True) -> Floats:
        model = self._model if with_rules else replace(self._model, scorer=self._scorer.without_rules())
        return model.scores(rows, effective_n_jobs(self.n_jobs))

    def _forecasts(self, X: Any, context: Any) -> Floats:
        return self._policy.forecasts(self._scores(self._priced(X, context), with_rules=False))

    def predict_quantiles(self, X: ArrayLike, levels: ArrayLike, context: Any = None) -> Floats:
        """Return quantiles of each row's outcome. They do not cross, and the cost's bounds do not apply to them.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
        levels : array-like of shape (n_levels,)
            Each between 0 and 1.
        context : DataFrame or dict, optional
            As in :meth:`fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_levels)
        """
        check_is_fitted(self)
        levels = np.atleast_1d(check_finite(levels, "levels"))
        if levels.ndim > 1 or not len(levels) or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"levels is {levels.tolist()}; pass numbers between 0 and 1, such as [0.1, 0.9].")
        if self._policy.distribution is None:
            raise ValueError("This model is from an earlier release, which kept no quantiles; fit it again.")
        return by_pieces(partial(self._quantiles, levels=levels), X, context=context)

    def _quantiles(self, X: Any, context: Any, levels: Floats) -> Floats:
        return self._policy.quantiles(self._scores(self._priced(X, context), with_rules=False), levels)

    def _priced(self, X: Any, context: Any, cost: DecisionCost | None = None) -> Priced:
        check_is_fitted(self)
        check_aligned(X, context=context)
        rows = read_rows(self, self._schema, with_context(X, self._metric, context))
        self._warn_if_broken(rows)
        return Priced(rows, read_outside(cost or self._metric, self._schema, X, context, rows.shape[0]))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, context: Any = None) -> float:
        """Return the mean cost of the model's actions, negated, or their mean gain. It is not R squared.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
        context : DataFrame or dict, optional
            As in :meth:`fit`.

        Returns
        -------
        float
        """
        check_aligned(X, y=y, sample_weight=sample_weight)
        actions = self.predict(X, context)
        outside = read_outside(self._metric, self._schema, X, context, len(actions))
        if (planning := self._metric.planning).joint:
            table = read_plans(planning, with_columns(X, context, len(actions)), self._schema)
            return self._metric.sign * self._metric(y, actions, sample_weight, table.frame.assign(**outside))
        return self._metric.sign * self._metric(y, actions, sample_weight, outside or None)

    @property
    def feature_importances_(self) -> Floats:
        check_is_fitted(self)
        if not hasattr(self, "_importances"):
            raise AttributeError("This model is from an earlier release, which kept no importances; fit it again.")
        return self._importances

    @property
    def _model(self) -> Model[ActionPolicy]:
        return Model(self._schema, self._scorer, self._policy)

    @property
    def _schema(self) -> Schema | None:
        return self._scorer.reader.table.schema

    @property
    def _metric(self) -> DecisionCost:
        return self._policy.cost

    @_metric.setter
    def _metric(self, cost: DecisionCost) -> None:
        self._policy = replace(self._policy, cost=cost)

    def _check_restored(self) -> None:
        super()._check_restored()
        check_fit(self._scorer, self._policy)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "leaderboard_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.regressor_tags.poor_score = True  # score is a cost, and scikit-learn's checks take it for R squared
        return tags


def _takes_groups(cv: Any) -> bool:
    return not hasattr(cv, "split") or bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def _checked_censored(censored: Any, weights: Floats) -> Array:
    flags = np.zeros(len(weights)) if censored is None else check_finite(censored, "censored")
    if flags.shape != weights.shape:
        raise ValueError(f"censored has shape {flags.shape}; pass True or False for each of the {len(weights)} rows.")
    if len(others := np.setdiff1d(flags, [0, 1])):
        raise ValueError(f"censored holds {others[0]:g}; pass True where the outcome is a lower bound, or else False.")
    if flags[weights > 0].all():
        raise ValueError("Every row is censored, so nothing shows how high the outcomes go; add rows that are not.")
    return flags > 0
