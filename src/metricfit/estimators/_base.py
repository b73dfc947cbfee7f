"""What every classifier does once it has scores: it hands them to its ``Policy``."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, clone
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from metricfit._caller import in_terms
from metricfit._checks import Array, Floats, Ints, check_aligned, check_count, listing
from metricfit._warnings import warn
from metricfit.decisions._constraints import check_confidence_for
from metricfit.decisions._joint import LabelScores
from metricfit.estimators._encoder import read_rows
from metricfit.estimators._outputs import Outputs, fit_outputs, retuned_outputs
from metricfit.estimators._pieces import by_pieces, in_memory
from metricfit.estimators._watched_classifier import WatchedClassifier
from metricfit.estimators._watching import refuse_unused
from metricfit.learning._deciding import for_pricing, retuned
from metricfit.learning._renewing import at_new_base_rate, depend_on_base_rate, renewed
from metricfit.learning._training import Given, as_one_column, with_class_weight
from metricfit.metrics import Metric, PerOutput, get
from metricfit.metrics._base import ConstraintReport
from metricfit.metrics._labels import default_positive, settled_positive
from metricfit.metrics._lookup import MetricLike
from metricfit.metrics._planning import Planning
from metricfit.model._model import Model
from metricfit.model._policy import Policy
from metricfit.model.schema._cost_columns import row_costs
from metricfit.model.schema._schema import Schema
from metricfit.plans._classes import Choices
from metricfit.plans._plan import Planned
from metricfit.plans._table import read_plans, with_columns
from metricfit.problems import family
from metricfit.solvers.spaces._blocks import is_dask
from metricfit.storage._records import Record, check_arrays


def _own_metric(model: "Classifier") -> Metric | None:
    try:
        return model._metric if model.__sklearn_is_fitted__() else get(model.metric)
    except (TypeError, ValueError):  # fit explains what is wrong with the metric
        return None


def _has_one_output(model: "Classifier") -> bool:
    if model._outputs is not None:
        raise AttributeError("This model has several outputs; each of estimators_ has its own predict_top.")
    return True


def _gives_probabilities(model: "Classifier") -> bool:
    if model._outputs is not None:
        return all(hasattr(one, "predict_proba") for one in model._outputs.models)
    is_fitted, metric = model.__sklearn_is_fitted__(), _own_metric(model)
    if model._policy.has_probabilities if is_fitted else model._calibrates:
        return True
    if metric and not (metric.per_output() or family(metric).gives_probabilities):
        raise AttributeError("The scores of this metric do not estimate probabilities; use decision_function.")
    if is_fitted or not model._is_smoothed():
        raise AttributeError("predict_proba needs smoothing > 0: unsmoothed scores do not estimate probabilities.")
    return True


def _unproven(policy: Policy) -> Policy:
    """An estimated base rate has an error of its own, so a constraint that depends on it is not shown to hold."""
    pairs = list(zip(policy.constraints, depend_on_base_rate(policy), strict=True))
    if names := [report["constraint"] for report, depends in pairs if depends]:
        warn(f"The base rate is only estimated, so {listing(names)} is aimed at but unproven; labels would prove it.")
    return replace(policy, constraints=[report | {"met": report["met"] and not depends} for report, depends in pairs])


class Classifier(ClassifierMixin, WatchedClassifier):
    """A subclass has a ``_fit`` that sets the parts of its ``Model``: ``_schema``, ``_scorer`` and ``_policy``.

    On a target of several columns, ``_outputs`` holds a copy for each instead, and answers for them all.
    """

    metric: Any
    pos_label: Any
    confidence: float | None
    # How it reads a frame, if it takes more than numbers.
    _schema: Schema | None = None
    _scorer: Any
    _outputs: Outputs | None = None
    # Its decision is always set on calibrated held-out scores, where other classifiers train theirs.
    _calibrates: ClassVar[bool] = False
    # With metadata routing on, a pipeline or a search passes the groups on without being asked.
    __metadata_request__fit = __metadata_request__predict = {"sensitive_features": True}  # noqa: RUF012
    __metadata_request__score = __metadata_request__decision_function = {"sensitive_features": True}  # noqa: RUF012

    def _fit(self, metric: Metric, X: Any, given: Given) -> None:
        raise NotImplementedError

    @property
    def _model(self) -> Model[Policy]:
        return Model(self._schema, self._scorer, self._policy)

    @property
    def _n_threads(self) -> int:
        return effective_n_jobs(getattr(self, "n_jobs", None))

    def _rows(self, X: Any) -> Any:
        """Return X as the scorer takes it."""
        return read_rows(self, self._schema, X)

    def _raw(self, X: Any) -> Any:
        return self._rows(X)

    def _scores_of(self, rows: Any) -> Floats:
        if self._encoder is not None:
            rows = self._rows(self._encoder.encode(rows.values))
        return self._model.scores(rows, self._n_threads)

    def _raw_scores(self, X: Any) -> Floats:
        """Return one column that rises with the second class, or else a column for each class."""
        rows = self._rows(X)
        self._warn_if_broken(rows)
        return self._model.scores(rows, self._n_threads)

    def _is_table(self, X: Any) -> bool:
        """Whether X has raw columns to describe."""
        return not (is_dask(X) or self.__sklearn_tags__().input_tags.pairwise)

    def _describe(self, X: Any, y: Any, sample_weight: Any = None) -> None:
        labels = np.asarray(y).ravel()
        self._keep_profile(
            X, lambda rows: pd.Index(self.classes_).get_indexer(labels[rows]), len(self.classes_), sample_weight
        )

    def _is_smoothed(self) -> bool:
        return True

    def _check_parameters(self) -> Metric:
        metric = get(self.metric, pos_label=self.pos_label)
        if not metric.per_output():
            check_confidence_for(self.confidence, metric)
        return metric

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sensitive_features: Any = None,
    ) -> Self:
        """Train the model, and set its decision.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The class's own description says which forms it takes.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true labels.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many rows.
        costs : array-like of shape (n_samples, n_classes, n_actions), optional
            A table of costs for each row, in place of the metric. Its classes are in sorted order, unless the metric
            is a ``CostMatrix`` of the same shape, whose labels it then takes. ``predict`` then needs costs too.
        groups : array-like of shape (n_samples,), optional
            The entity, such as a customer, that each row belongs to. A group stays in one fold, and a guarantee
            allows for its rows being alike.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns), optional
            The groups that ``gap`` and ``worst`` compare, and that ``groups_`` reports on.

        Returns
        -------
        self
            The fitted model.
        """
        metric = self._check_parameters()
        check_aligned(X, y=y, sample_weight=sample_weight, groups=groups, sensitive_features=sensitive_features)
        if metric.needs_groups and sensitive_features is None:
            raise ValueError(
                f"The metric {str(metric)!r} compares groups; pass each row's group to fit as sensitive_features."
            )
        costs = row_costs(metric, X) if costs is None else costs
        given = Given(y, sample_weight, costs, groups, sensitive_features)
        self._forget()
        if outputs := metric.per_output(y):
            self._keep_outputs(self._fit_outputs(outputs, X, given))
        elif metric.needs_groups and not self._calibrates:
            self._fit_for_groups(metric, X, given)
        else:
            self._fit(metric, X, given._replace(y=as_one_column(y)))
            if self._is_table(X):
                self._describe(X, y, sample_weight)
        return self

    def _fit_outputs(self, metric: PerOutput, X: Any, given: Given) -> Outputs:
        return fit_outputs(self, metric, X, given)

    def _keep_outputs(self, outputs: Outputs) -> Self:
        self._outputs = outputs
        if all(hasattr(one, "exact_") for one in outputs.models):
            self.exact_ = outputs.is_exact
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(outputs.first_trained, name):
                setattr(self, name, getattr(outputs.first_trained, name))
        return self

    def _fit_for_groups(self, metric: Metric, X: Any, given: Given) -> None:
        """Train on the objective, or else for a good ranking, and leave the groups to a threshold for each."""
        trained_on = (
            get("roc_auc") if metric.objective.needs_groups or len(metric.constraints) > 1 else metric.objective
        )
        twin = clone(self).set_params(metric=trained_on, confidence=None).fit(X, *given)
        twin._set_policy(retuned(twin._policy, metric, self.confidence, self.pos_label))
        self.__dict__.update({name: getattr(twin, name) for name in twin._fitted_names()})

    def _set_policy(self, policy: Policy) -> None:
        self._policy = policy

    @property
    def _metric(self) -> Metric:
        return (self._outputs or self._policy).metric

    @property
    def classes_(self) -> Any:
        return (self._outputs or self._policy).classes

    @property
    def constraints_(self) -> list[ConstraintReport]:
        return (self._outputs or self._policy).constraints

    @property
    def groups_(self) -> pd.DataFrame | None:
        return None if self._policy.groups is None else self._policy.groups.copy()

    @property
    def held_out_score_(self) -> float:
        if self._policy.score is None:
            raise AttributeError("held_out_score_ is for a decision that was set on calibrated held-out scores.")
        return self._policy.score

    @property
    def estimators_(self) -> list[Self]:
        if self._outputs is None:
            raise AttributeError("estimators_ is for a model that was fitted on a target of several columns.")
        return self._outputs.models

    def _scores_and_groups(self, X: Any, sensitive_features: Any) -> tuple[Floats, Ints | None]:
        check_is_fitted(self)
        check_aligned(X, sensitive_features=sensitive_features)
        scores = by_pieces(self._raw_scores, X)
        return scores, self._policy.locate_groups(in_memory(sensitive_features), len(scores))

    @property
    def _raw_schema(self) -> Schema | None:
        return self._schema if self._encoder is None else self._encoder.schema_

    def _costs(self, X: Any, costs: Any) -> Any:
        if costs is None and self._metric.is_table and self._metric.columns:
            costs = by_pieces(partial(row_costs, self._metric, schema=self._raw_schema), X)
        if costs is None and self._policy.needs_costs:
            raise ValueError(
                "The model was fitted with costs for each row, so it needs the costs of these rows too. "
                + in_terms(python="Pass costs, or fit", command="In Python, fit it")
                + " with a CostMatrix whose cells name columns of X, which spares you the array."
            )
        return costs

    def decision_function(self, X: ArrayLike, sensitive_features: Any = None) -> Floats:
        """Return the model's scores.

        A decision that was set on calibrated scores shows the log-odds of ``classes_[1]`` less the threshold, or each
        class's log-probability. Under costs, the largest score need not be the best action; use ``predict``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in the form that ``fit`` took.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns), optional
            Each row's group. It is needed if the metric compares groups.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes there is one score a row, and above 0 means ``classes_[1]``. With several outputs, their
            scores stand side by side.
        """
        if self._outputs is not None:
            return self._outputs.decision_function(X, sensitive_features)
        scores, groups = self._scores_and_groups(X, sensitive_features)
        shown = self._policy.shown_scores(scores, groups)
        return shown[:, 0] if shown.shape[1] == 1 else shown

    def predict(
        self,
        X: ArrayLike,
        costs: ArrayLike | None = None,
        sensitive_features: Any = None,
        *,
        subject_to: str | Sequence[str] | None = None,
        context: Any = None,
    ) -> Array:
        """Return each row's label, or an extra action of the metric such as abstaining.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in the form that ``fit`` took.
        costs : array-like of shape (n_samples, n_classes, n_actions), optional
            A table of costs for each row, as in ``fit``. It is needed if ``fit`` had one.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns), optional
            Each row's group. It is needed if the metric compares groups.
        subject_to : str or list of str, optional
            Constraints that these rows share, such as ``"sum(amount*action) <= 5000"``. Of two actions, ``action`` is
            1 for the positive one; ``(action == "refer")`` counts any. The actions then have the least expected cost.
        context : DataFrame or dict, optional
            Columns that the constraints name and ``X`` lacks.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The best action for the metric, which need not be the likeliest class.
        """
        if subject_to is not None:
            return self._planned(self._choices(X, costs, sensitive_features), subject_to, X, context).written
        if context is not None:
            raise ValueError("context holds the columns of constraints; pass subject_to too, or leave it out.")
        if self._outputs is not None:
            return self._outputs.predict(X, costs, sensitive_features)
        scores, groups = self._scores_and_groups(X, sensitive_features)
        return self._policy.decide(scores, self._costs(X, costs), groups)

    def _choices(self, X: Any, costs: Any, sensitive_features: Any) -> Choices:
        if self._outputs is not None:
            raise ValueError("This model has several outputs; put constraints on each of estimators_.")
        scores, groups = self._scores_and_groups(X, sensitive_features)
        usual = self._class_sizes
        if len(self.classes_) == 2:
            named = (self._named_positive, self.pos_label, default_positive(self.classes_.tolist(), usual))
            usual = self.classes_ != next(label for label in named if label is not None)
        return Choices(
            self._policy, for_pricing(self._policy), int(usual.argmax()), scores, self._costs(X, costs), groups
        )

    def _planned(self, choices: Choices, subject_to: Any, X: Any, context: Any, with_prices: bool = False) -> Planned:
        check_aligned(X, context=context)
        columns = with_columns(in_memory(X), in_memory(context), len(choices.scores))
        table = read_plans(Planning.of(subject_to=subject_to), columns, self._raw_schema)
        solved = Planned.solve(choices.curves(), table, with_prices=with_prices).feasible()
        choices.told(solved.written)
        return solved

    @available_if(_has_one_output)
    def predict_top(
        self, X: ArrayLike, k: int | None = None, costs: ArrayLike | None = None, sensitive_features: Any = None
    ) -> Array:
        """Act on the k rows where the metric gains most by it.

        Under costs, those are the rows of greatest expected saving, and not the likeliest. For at most k, pass
        ``subject_to="sum(action) <= k"`` to :meth:`predict`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in the form that ``fit`` took.
        k : int, optional
            By default, as many as a metric such as ``"precision@50"`` names.
        costs, sensitive_features : array-like, optional
            As in :meth:`predict`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The positive label, or the best action, for those rows. The others get what suits the commonest class.
        """
        choices = self._choices(X, costs, sensitive_features)
        if k is None and (named := self._metric.n_top(len(choices.scores))) is None:
            raise ValueError(f"The metric {str(self._metric)!r} names no number of rows; pass k.")
        return choices.top(int(named or 0) if k is None else check_count(k, "k"))

    @available_if(_gives_probabilities)
    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return an estimate of the class probabilities.

        This method exists if the scores are calibrated, or are smoothed and trained to estimate probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in the form that ``fit`` took.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``.
        """
        check_is_fitted(self)
        if self._outputs is not None:
            return self._outputs.predict_proba(X)
        return self._policy.probabilities(by_pieces(self._raw_scores, X))

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        sensitive_features: Any = None,
    ) -> float:
        """Return the model's own metric on the given rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in the form that ``fit`` took.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true labels.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many rows.
        costs : array-like of shape (n_samples, n_classes, n_actions), optional
            A table of costs for each row. The result is then minus the mean cost.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns), optional
            Each row's group. It is needed if the metric compares groups.

        Returns
        -------
        float
            Greater is always better, so a cost or an error is negated. Constraints play no part.
        """
        check_aligned(X, y=y, sample_weight=sample_weight)
        if self._outputs is not None:
            return self._outputs.score(X, y, sample_weight, costs, sensitive_features)
        scores, groups = self._scores_and_groups(X, sensitive_features)
        return self._policy.value(scores, y, sample_weight, self._costs(X, costs), groups)

    def retune(
        self,
        metric: MetricLike | None = None,
        *,
        confidence: float | None = None,
        prevalence: Any = None,
        X: ArrayLike | None = None,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sensitive_features: Any = None,
    ) -> Self:
        """Return a copy that decides for another metric, confidence or base rate, or for recent rows, without training.

        Parameters
        ----------
        metric : str, callable or Metric, optional
            A new metric or table of costs. It also takes the place of any costs for each row.
        confidence : float, optional
            How likely the constraints must be to hold on new data.
        prevalence : float, list or dict, optional
            The share of the positive class among the rows to come, or the share of each class. Probabilities follow it.
        X : array-like of shape (n_samples, n_features), optional
            Recent rows: a random sample, and new to the model. Without y, the decision follows their base rate if
            that is all that has changed, and otherwise stays, with a warning.
        y : array-like of shape (n_samples,), optional
            Their labels. The scores are calibrated again, and any constraint is proven on these rows alone.
        sample_weight, costs, groups, sensitive_features : array-like, optional
            Those of the labelled rows, as in :meth:`fit`.

        Returns
        -------
        estimator
            What is left out stays as it was. The copy shares the trained models.
        """
        check_is_fitted(self)
        given = Given(y, sample_weight, costs, groups, sensitive_features)
        refuse_unused(**given._asdict())
        if X is None and y is not None:
            raise ValueError("y are the labels of recent rows; pass those rows as X.")
        if X is not None and prevalence is not None:
            names = in_terms(python="prevalence and X", command="--prevalence and --data")
            raise ValueError(f"{names} each set the base rate; pass only one.")
        if X is not None and self._outputs is not None:
            raise ValueError("This model has several outputs; give recent rows to each of estimators_.")
        twin = copy.copy(self)
        twin.__dict__.pop("_encoder", None)
        twin.metric = self.metric if metric is None else metric
        if self._outputs is not None:
            twin.confidence = confidence or self.confidence
            return twin._keep_outputs(retuned_outputs(twin, self._outputs, metric, confidence, prevalence))
        if self._policy.decided_on is None and y is None:
            remedy = in_terms(python="Fit it again with cv=5", command="Fit it again")
            raise ValueError(f"This model kept no held-out scores to decide on. {remedy}, and then it can be retuned.")
        new, old = get(twin.metric, pos_label=self.pos_label), self._metric
        twin.confidence = self.confidence if confidence is None and new.constraints else confidence
        new = Classifier._check_parameters(twin)
        if self._named_positive is not None and new.is_binary and new.pos_label is None:
            new = new.with_pos_label(old.pos_label)
            twin.pos_label = None if old.pos_label == self.classes_[-1] else old.pos_label
        if isinstance(prevalence, Real) and len(self.classes_) == 2:
            prevalence = np.where(self.classes_ == twin._positive(new), float(prevalence), 1 - float(prevalence))
        policy, asked = self._policy, None if metric is None else new
        if y is not None:
            policy = self._renewed(X, given, asked or old, twin.confidence, twin.pos_label)
        elif X is not None and (ratios := self._new_ratios(X)) is not None:
            policy, prevalence = at_new_base_rate(policy, ratios)
            policy = _unproven(retuned(policy, asked, twin.confidence, twin.pos_label, prevalence))
        elif X is None or metric is not None or confidence is not None:
            policy = retuned(policy, asked, twin.confidence, twin.pos_label, prevalence)
        twin._set_policy(policy)
        return twin

    def _renewed(self, X: Any, given: Given, metric: Metric, confidence: float | None, pos_label: Any) -> Policy:
        check_aligned(
            X,
            y=given.y,
            sample_weight=given.sample_weight,
            groups=given.groups,
            sensitive_features=given.sensitive_features,
        )
        if metric.needs_groups and given.sensitive_features is None:
            raise ValueError(f"The metric {str(metric)!r} compares groups; pass each row's as sensitive_features.")
        if metric is self._metric:
            given = given._replace(costs=self._costs(X, given.costs))
        elif given.costs is None:
            given = given._replace(costs=row_costs(metric, X, self._raw_schema))
        weights = with_class_weight(getattr(self, "class_weight", None), given.y, given.sample_weight)
        given = given._replace(sample_weight=weights)
        return renewed(self._policy, self._recent_scores(X), given, metric, confidence, pos_label)

    def _positive(self, metric: Metric) -> Any:
        """Return the class that the metric, the model or its old metric names, or else that the labels settle."""
        old = self._metric
        for named in (metric.pos_label, self.pos_label, None if old.is_symmetric else old.pos_label):
            if named is not None:
                return named
        return settled_positive(self.classes_.tolist(), self._class_sizes)

    @property
    def _named_positive(self) -> Any:
        """The metric's positive class, unless it only took the later label because the choice made no difference."""
        metric = self._metric
        is_settled = metric.is_binary and not (metric.is_symmetric and metric.pos_label == self.classes_[-1])
        return metric.pos_label if is_settled else None

    @property
    def _class_sizes(self) -> Array:
        if (rows := self._policy.decided_on) is not None:
            return np.bincount(rows.codes, rows.counts, len(self.classes_))
        has_counts = self._profile is not None and self._profile.kinds
        return self._profile.counts[:, 0].sum(axis=1) if self._profile and has_counts else np.ones(len(self.classes_))

    def _held_out_scores(self) -> LabelScores | None:
        """Return a two-class model's calibrated scores of rows that it was not trained on, if it has any."""
        policy = self._policy
        if policy.calibration is None or (rows := policy.held_out) is None:
            return None
        return LabelScores(policy.shown_scores(rows.scores)[:, 0], rows.codes == 1, rows.weights)

    def _restore_fitted(self, record: Record) -> Self:
        super()._restore_fitted(record)
        return self if self._outputs is None else self._keep_outputs(self._outputs)

    def _check_restored(self) -> None:
        super()._check_restored()
        check_arrays(sound=self.__sklearn_is_fitted__() and self.n_features_in_ > 0)
        if self._outputs is None:
            self._check_scorer(self._policy.n_scores)

    def _check_scorer(self, n_scores: int) -> None:
        """Refuse a restored model whose arrays do not give this many scores."""

    def __sklearn_is_fitted__(self) -> bool:
        return self._outputs is not None or hasattr(self, "_policy")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = isinstance(kernel := getattr(self, "kernel", ""), str) and kernel == "precomputed"
        if metric := _own_metric(self):
            tags.classifier_tags.multi_class = not metric.for_classes(3).is_binary
            tags.classifier_tags.multi_label = metric.takes_label_matrix
        return tags
