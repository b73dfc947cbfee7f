"""``AutoMetricClassifier``."""

import math
import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import Tags

from metricfit._caller import in_terms
from metricfit._checks import Floats, Ints, check_number, listing
from metricfit._warnings import warn
from metricfit.estimators._base import Classifier
from metricfit.estimators._convergence import draw_seed
from metricfit.estimators._encoder import read_training
from metricfit.estimators._outputs import Outputs, fit_outputs
from metricfit.estimators.auto._monotone import cell_signs
from metricfit.learning._averaging import sibling_fold, stretch
from metricfit.learning._deciding import fit_policy
from metricfit.learning._folds import held_out_rows, make_folds
from metricfit.learning._held_out import HeldOut
from metricfit.learning._own_folds import offer_blend
from metricfit.learning._scoring import validation_value
from metricfit.learning._stages import Clock, Stage, Trained, Trainer
from metricfit.learning._training import Given, check_target, refuse_dask
from metricfit.learning.blends._blend import fit_blend
from metricfit.learning.blends._importances import (
    PREDICTIONS,
    balanced_sample,
    most_used,
    permutation_importances,
)
from metricfit.learning.blends._members import class_target, enough_folds, first_fold_trial, least_gain, suited_members
from metricfit.learning.trees._backends import import_lightgbm
from metricfit.metrics import Metric, PerOutput
from metricfit.metrics._lookup import MetricLike
from metricfit.model._ensemble import Blend, Ensemble, Part
from metricfit.model._features import TableReader
from metricfit.model._views import Viewed, Views
from metricfit.storage._records import check_arrays

# The shares of a time limit by which the members stop, those before a refit stop, and the importances are done.
_TRAINING_SHARE, _BEFORE_REFIT_SHARE, _IMPORTANCE_SHARE = 0.8, 0.55, 0.1
# Calibrating takes about this long for each held-out row and class, which adds up where the classes are many.
_SECONDS_A_SCORE = 2.5e-6


class AutoMetricClassifier(Classifier):
    """The best model for a metric from a raw table, in one call.

    A fixed set of members (boosted trees, linear models, a kernel model, a network and a forest) is trained on
    shared folds, on log loss and on the metric's own game. Their held-out scores weight them, calibrate the blend, and
    set its decision, as in :class:`MetricDecision`. ``X`` may be a pandas or polars frame of numbers, categories,
    dates, free text and missing values, an array, or a sparse matrix.

    Parameters
    ----------
    metric : str, callable or Metric, default="accuracy"
        Any metric. It may compare groups, as in ``"f2 given gap(pp/all) <= 0.02"``.
    monotone : dict, optional
        Columns with which the positive class's score never falls (1) or never rises (-1), for any row, as in
        ``{"debt": 1, "income": -1}``. An array's columns go by position. It is for two classes.
    time_limit : float, optional
        Seconds for the whole fit. Members that do not finish in time are dropped, so the result depends on the machine.
    cv : int, splitter or iterable, default=5
        Of a number of folds, a large table trains only the first few. If that leaves rows that no fold trains on, as
        a splitter by time does too, the members are trained once more, on all rows.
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
        the blend (``weight``), and the ``seconds`` that its folds took. One that was dropped early has no score.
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

    _calibrates = True
    monotone: Mapping[Any, int] | None = None  # a pickle from before this parameter has none

    leaderboard_: pd.DataFrame
    feature_importances_: Floats
    _scorer: Ensemble

    def __init__(
        self,
        metric: MetricLike = "accuracy",
        *,
        monotone: Mapping[Any, int] | None = None,
        time_limit: float | None = None,
        cv: Any = 5,
        pos_label: Any = None,
        confidence: float | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.metric = metric
        self.monotone = monotone
        self.time_limit = time_limit
        self.cv = cv
        self.pos_label = pos_label
        self.confidence = confidence
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _limit(self) -> float:
        return math.inf if self.time_limit is None else check_number(self.time_limit, "time_limit", infinite=True)

    def _fit_outputs(self, metric: PerOutput, X: Any, given: Given) -> Outputs:
        shared = clone(self).set_params(time_limit=self.time_limit and self._limit() / len(metric.metrics))
        return fit_outputs(shared, metric, X, given)

    def _fit(self, metric: Metric, X: Any, given: Given) -> None:
        start, limit = time.time(), self._limit()
        import_lightgbm()
        refuse_dask(X, "AutoMetricClassifier")
        table, y = read_training(self, X), given.y
        reader = TableReader.fit(table)
        features = reader.read(table)
        data = check_target(metric, features.cells, y, given.sample_weight, given.costs, pos_label=self.pos_label)
        if len(data.rows) < features.n_rows:
            features = features.of_rows(data.rows)
        signs = cell_signs(self.monotone, reader)
        if signs.any() and len(data.classes) > 2:
            raise ValueError(
                f"{in_terms(python='monotone', command='--monotone')} acts on the score of a positive class, but there "
                f"are {len(data.classes)} classes; merge them into two, or forecast their levels as a number."
            )
        seed = draw_seed(self)
        splits = make_folds(self.cv, table, y, given.groups, seed, data.rows, data.codes, self.confidence is not None)
        folds = enough_folds(splits.folds, data.codes) if splits.are_shuffled else splits.folds
        is_trained = np.bincount(np.concatenate([train for train, _ in splits.folds]), minlength=features.n_rows) > 0
        refits = not is_trained.all()
        rows, places = held_out_rows(data, folds, once=True)
        unscored = np.zeros((sum(len(test) for _, test in folds), 1))
        held_out = HeldOut.of_folds(unscored, data, folds, splits.groups, given.sensitive_features)

        views = Views.fit(features, reader.n_levels(features.cells.shape[1]), signs * data.sign)
        views = views.with_combinations(features, reader).with_kernel(features)
        # Three such fits are certain: the first member's calibration, the blend, and its calibration.
        reserve = _SECONDS_A_SCORE * len(places) * (len(data.classes) - 1)
        clock = Clock(start + limit * (_BEFORE_REFIT_SHARE if refits else _TRAINING_SHARE) - 3 * reserve, reserve)
        trainer = Trainer(Viewed(views, features), folds, least_gain, seed, self.n_jobs, clock)
        members, targets = suited_members(trainer.rows, data), partial(class_target, data)
        # Under a time limit, a trial would spend the time on first folds of members that never finish.
        trial = first_fold_trial(folds, data) if math.isinf(limit) else None
        trained = trainer.train(members, targets, self.verbose, trial)
        kept = self._blend(trained, reader, views, held_out, places, data.metric)
        offer_blend(trained, data, folds, splits.groups, given.sensitive_features, self.confidence)
        self.leaderboard_ = self.leaderboard_.reindex([member.name for member in members]).fillna({"weight": 0.0})

        seconds_a_row = sum(one.predict_seconds for one in kept) / len(trained[0].scores)
        n_predictions = min(PREDICTIONS, _IMPORTANCE_SHARE * limit / (seconds_a_row or 1e-9))
        sources = reader.sources()
        columns = most_used(trained[0].models, sources, views.contrasts.columns, self.n_features_in_)
        sample = balanced_sample(rows, places, folds, int(n_predictions / len(columns)), seed)
        groups = None if held_out.rows.groups is None else held_out.rows.groups[sample.places]
        value = partial(validation_value, self._policy, rows=sample.rows, groups=groups)
        self.feature_importances_ = np.zeros(self.n_features_in_)
        self.feature_importances_[columns] = permutation_importances(
            self._scorer, features, sample, sources, columns, value, self.n_jobs
        )
        clock.deadline = start + limit
        # The one fold of a large table leaves rows unlearnt too, but fewer, so it is refitted only if there is time.
        has_time = time.time() + 2 * sum(one.seconds for one in kept) < clock.deadline
        if refits or (len(folds) == 1 and has_time):
            self._keep_refitted(kept, trainer.refit(kept, targets))
        elif kept and len(folds) > 1 and (siblings := sibling_fold(splits.folds, data.codes)):
            self._stretch(kept, replace(trainer, seed=seed + 1).refit(kept, targets, *siblings), len(folds[0][1]))

    def _stretch(self, kept: list[Trained], siblings: list[Stage | None], n_first: int) -> None:
        """Give the mean of the folds' models the spread of the held-out scores, on which the decision was set."""
        parts, intercept = self._scorer.blend.parts, self._scorer.blend.intercept
        coefs, scores = [part.coef for part in parts], np.array([one.scores for one in kept])
        others = [stage.scores if stage else own[:n_first] for own, stage in zip(scores, siblings, strict=True)]
        blended = np.tensordot(coefs, scores, 1)
        factor = stretch(blended[:n_first], np.tensordot(coefs, others, 1), len(kept[0].models))
        parts = [part._replace(coef=factor * part.coef) for part in parts]
        self._scorer = replace(self._scorer, blend=Blend(parts, intercept + (1 - factor) * blended.mean()))

    def _keep_refitted(self, kept: list[Trained], stages: list[Stage | None]) -> None:
        if late := [one.member.name for one, stage in zip(kept, stages, strict=True) if stage is None]:
            warn(f"time_limit left no time to train {listing(late)} on all rows, so the folds' models are used.")
        blend = self._scorer.blend
        pairs = zip(blend.parts, stages, strict=True)
        parts = [part._replace(models=[stage.model()]) if stage else part for part, stage in pairs]
        self._scorer = replace(self._scorer, blend=Blend(parts, blend.intercept))

    def _blend(
        self, trained: list[Trained], reader: TableReader, views: Views, held_out: HeldOut, places: Ints, metric: Metric
    ) -> list[Trained]:
        """Set the ensemble, its decision and the leaderboard, and return the members that have any weight."""
        scores = np.array([one.scores[places] for one in trained])
        slopes, weights, intercept = fit_blend(scores, held_out.rows.codes, held_out.rows.weights)
        coefs = slopes * weights
        parts = [
            Part(one.member.view, float(coef), one.models) for one, coef in zip(trained, coefs, strict=True) if coef
        ]
        self._scorer = Ensemble(reader, views.only_for({part.view for part in parts}), Blend(parts, intercept))
        blended = np.tensordot(coefs, scores, 1) + intercept
        self._policy = fit_policy(held_out.with_scores(blended), metric, self.confidence)

        weights = weights * (coefs > 0)
        columns = {
            "score": [self._score_alone(held_out.with_scores(own)) for own in scores],
            "weight": weights / (weights.sum() or 1),
            "seconds": [one.seconds for one in trained],
        }
        self.leaderboard_ = pd.DataFrame(columns, pd.Index([one.member.name for one in trained], name="member"))
        return [one for one, coef in zip(trained, coefs, strict=True) if coef]

    def _score_alone(self, held_out: HeldOut) -> float | None:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # only the blend's decision is used
            return fit_policy(held_out, self._policy.metric, self.confidence).score

    @property
    def _schema(self) -> Any:  # type: ignore[override]
        return self._scorer.table.schema

    def _check_scorer(self, n_scores: int) -> None:
        scorer = self._scorer
        check_arrays((scorer.blend.scores(Viewed(scorer.views, scorer.table.blank_row())), (1, n_scores)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
