"""``AutoMetricClassifier``."""

import copy
import math
import time
import warnings
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from metricfit._checks import Floats, Ints, check_number
from metricfit.estimators._convergence import draw_seed
from metricfit.estimators._deciding import DecidingClassifier
from metricfit.estimators._encoder import read_rows, read_training
from metricfit.estimators._outputs import fit_outputs, forget, keep_outputs
from metricfit.learning._folds import held_out_rows, make_folds
from metricfit.learning._held_out import HeldOut
from metricfit.learning._training import check_target, refuse_dask
from metricfit.learning.blends._blend import fit_blend
from metricfit.learning.blends._importances import (
    PREDICTIONS,
    Sample,
    balanced_sample,
    most_used,
    permutation_importances,
)
from metricfit.learning.blends._training import Clock, Trained, Trainer, enough_folds, suited_members
from metricfit.learning.trees._backends import import_lightgbm
from metricfit.metrics._lookup import MetricLike
from metricfit.model._ensemble import Ensemble, Part
from metricfit.model._features import TableReader
from metricfit.model._views import Views

# The shares of a time limit by which the members stop, those before a refit stop, and the importances are done.
_TRAINING_SHARE, _BEFORE_REFIT_SHARE, _IMPORTANCE_SHARE = 0.8, 0.55, 0.1


class AutoMetricClassifier(DecidingClassifier):
    """The best model for a metric from a raw table, in one call.

    A fixed set of members (boosted trees, linear models, a kernel model, a network and a forest) is trained on
    shared folds, on log loss and on the metric's own game. Their held-out scores weight them, calibrate the blend, and
    set its decision, as in :class:`MetricDecision`. ``X`` may be a pandas or polars frame of numbers, categories,
    dates, free text and missing values, an array, or a sparse matrix.

    Parameters
    ----------
    metric : str, callable or Metric, default="accuracy"
        Any metric. It may compare groups, as in ``"f2 given gap(pp/all) <= 0.02"``.
    time_limit : float, optional
        Seconds for the whole fit. Members that do not finish in time are dropped, so the result depends on the machine.
    cv : int, splitter or iterable, default=5
        Of a number of folds, a large table trains only the first few. If a splitter leaves rows that no fold trains on,
        as one by time does, the members are trained once more, on all rows.
    pos_label : label, optional
        The positive class of a binary metric; ``classes_[1]`` by default.
    confidence : float, optional
        A level from 0.5 up to 1: how likely the constraints must be to hold on new data.
    n_jobs : int, optional
        The number of folds to train at once, in threads or on joblib's current back end. -1 uses every core.
    random_state : int, RandomState or None, default=None
        None gives a fixed seed.
    verbose : int, default=0
        Above 0, show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    leaderboard_ : DataFrame
        For each member: the metric of its own held-out decisions (``score``, negated if lower is better), its share of
        the blend (``weight``), and the ``seconds`` that its folds took. One that ran out of time has no score.
    feature_importances_ : ndarray of shape (n_features,)
        What the metric loses, on a sample of held-out rows, when a column of ``X`` is shuffled.
    held_out_score_, constraints_, groups_
        As in :class:`MetricDecision`.
    estimators_ : list
        For a target of several columns, the model of each, which holds the other attributes.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"ward": list("abcd") * 25, "age": [30.0, None, 70.0, 50.0, 61.0] * 20})
    >>> model = AutoMetricClassifier("f2", cv=2).fit(X, X["ward"] == "c")
    >>> model.predict(X[:4]).tolist()
    [False, False, True, False]
    >>> model.feature_names_in_[model.feature_importances_.argmax()]
    'ward'

    References
    ----------
    Breiman, `"Stacked Regressions" <https://doi.org/10.1023/A:1018046112532>`__ (Machine Learning, 1996).

    Angelopoulos, Bates, Candès, Jordan and Lei, `"Learn then Test: Calibrating Predictive Algorithms to Achieve Risk
    Control" <https://arxiv.org/abs/2110.01052>`__ (2021).
    """

    __module__ = "metricfit"

    leaderboard_: pd.DataFrame
    _table: TableReader
    _ensemble: Ensemble

    def __init__(
        self,
        metric: MetricLike = "accuracy",
        *,
        time_limit: float | None = None,
        cv: Any = 5,
        pos_label: Any = None,
        confidence: float | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.metric = metric
        self.time_limit = time_limit
        self.cv = cv
        self.pos_label = pos_label
        self.confidence = confidence
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sensitive_features: Any = None,
    ) -> Self:
        """Train the members, blend them, and set the decision.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            A frame may hold numbers, categories, dates, free text and missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true labels.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many rows.
        costs : array-like of shape (n_samples, n_classes, n_actions), optional
            A table of costs for each row, in place of the metric. Its classes are in sorted order, unless the metric
            is a ``CostMatrix`` of the same shape, whose labels it then takes.
        groups : array-like of shape (n_samples,), optional
            Goes to the splitter of ``cv``, and keeps the rows of a group in one fold.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns), optional
            The groups that ``gap`` and ``worst`` compare, and that ``groups_`` reports on.

        Returns
        -------
        self
            The fitted model.
        """
        start = time.time()
        metric = self._checked_metric(sensitive_features)
        limit = math.inf if self.time_limit is None else check_number(self.time_limit, "time_limit", infinite=True)
        import_lightgbm()
        refuse_dask(X, "AutoMetricClassifier")
        forget(self)
        if outputs := metric.per_output(y):
            shared = clone(self).set_params(time_limit=self.time_limit and limit / len(outputs.metrics))
            arguments = {"sample_weight": sample_weight, "costs": costs, "sensitive_features": sensitive_features}
            return keep_outputs(
                self, outputs, fit_outputs(shared, outputs, X, y, groups=groups, **arguments).estimators_
            )

        table = read_training(self, X)
        self._table = TableReader.fit(table)
        features = self._table.read(table)
        y = column_or_1d(y, warn=True) if np.ndim(np.asarray(y)) == 2 else y
        data = check_target(metric, features.cells, y, sample_weight, costs, pos_label=self.pos_label)
        if len(data.rows) < features.n_rows:
            features = features.of_rows(data.rows)
        seed = draw_seed(self)
        folds = make_folds(self.cv, data, X, y, groups, seed)
        refits = not np.bincount(np.concatenate([train for train, _ in folds]), minlength=features.n_rows).all()
        if isinstance(self.cv, Integral | None):
            folds, refits = enough_folds(folds, data.codes), False
        rows, places = held_out_rows(data, folds, once=True)
        held_out = HeldOut.of(np.empty(0), data, rows.rows, y, sensitive_features)

        views = Views.fit(features, self._table.n_levels(features.cells.shape[1]))
        views = views.with_combinations(features, self._table)
        clock = Clock(start + limit * (_BEFORE_REFIT_SHARE if refits else _TRAINING_SHARE))
        trainer = Trainer(features, views, data.targets(np.arange(features.n_rows)), folds, clock, seed, self.n_jobs)
        members = suited_members(features, data, has_codes=len(views.code_pairs.keys) > 0)
        trained = trainer.train(members, self.verbose)
        kept = self._blend(trained, views, held_out, places)
        self.leaderboard_ = self.leaderboard_.reindex([member.name for member in members]).fillna({"weight": 0.0})

        seconds_a_row = sum(one.predict_seconds for one in kept) / len(trained[0].scores)
        n_predictions = min(PREDICTIONS, _IMPORTANCE_SHARE * limit / (seconds_a_row or 1e-9))
        sources = self._table.sources()
        columns = most_used(trained[0].models, sources, views.contrasts.columns, self.n_features_in_)
        sample = balanced_sample(rows, places, folds, int(n_predictions / len(columns)), seed)
        self.feature_importances_ = np.zeros(self.n_features_in_)
        self.feature_importances_[columns] = permutation_importances(
            self._ensemble, features, sample, sources, columns, partial(self._sample_value, sample), self.n_jobs
        )
        if refits:
            clock.deadline = start + limit
            self._ensemble = self._ensemble.with_models(trainer.refit(kept))
        return self

    def _blend(self, trained: list[Trained], views: Views, held_out: HeldOut, places: Ints) -> list[Trained]:
        """Set the ensemble, its decision and the leaderboard, and return the members that have any weight."""
        scores = np.array([one.scores[places] for one in trained])
        blend = fit_blend(scores, held_out.codes, held_out.weights)
        coefs = blend.slopes * blend.weights
        parts = [
            Part(one.member.view, float(coef), one.models) for one, coef in zip(trained, coefs, strict=True) if coef
        ]
        self._ensemble = Ensemble(views, parts, blend.intercept)
        self._decide(replace(held_out, scores=np.tensordot(coefs, scores, 1) + blend.intercept))

        weights = blend.weights * (coefs > 0)
        columns = {
            "score": [self._score_alone(replace(held_out, scores=own)) for own in scores],
            "weight": weights / (weights.sum() or 1),
            "seconds": [one.seconds for one in trained],
        }
        self.leaderboard_ = pd.DataFrame(columns, pd.Index([one.member.name for one in trained], name="member"))
        return [one for one, coef in zip(trained, coefs, strict=True) if coef]

    def _score_alone(self, held_out: HeldOut) -> float:
        twin = copy.copy(self)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # only the blend's decision is used
            twin._decide(held_out)
        return twin.held_out_score_

    def _sample_value(self, sample: Sample, raw_scores: Floats) -> float:
        groups = None if self._held_out.groups is None else self._held_out.groups.codes[sample.places]
        scores, rows = self._shifted(self._calibration.apply(raw_scores), groups), sample.rows
        if self._metric.needs_groups:
            return self._value(scores, rows.labels, rows.weights, rows.costs, groups)
        return self._judge.validation_value(scores, rows)

    def _raw_scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self._ensemble.scores(
            self._table.read(read_rows(self, self._table.schema, X)), effective_n_jobs(self.n_jobs)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
