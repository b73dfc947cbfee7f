"""A classifier's ``explain`` and ``check``, and what it makes of recent rows."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from metricfit._caller import in_terms, mention
from metricfit._checks import Array, Floats, Ints, check_aligned, check_weights, listing
from metricfit._warnings import warn
from metricfit.decisions._drift import ROWS_FOR_BASE_RATE
from metricfit.estimators._watching import Check, Inspection, Watched
from metricfit.learning._renewing import calibration_fits, expected_constraints, expected_value, likely_classes
from metricfit.metrics._labels import as_labels, factorize, locate, positive_sign
from metricfit.model._model import Linear
from metricfit.model._policy import Policy
from metricfit.model._profile import Profile
from metricfit.model._rules import PriceRule


class WatchedClassifier(Watched):
    """The part of ``Classifier`` that concerns rows which come after training."""

    _policy: Policy

    def _own_profile(self, method: str) -> Profile:
        if self._outputs is not None:
            raise ValueError(f"This model has several outputs; in Python, call {method} on each of estimators_.")
        return super()._own_profile(method)

    def explain(self, X: ArrayLike, costs: ArrayLike | None = None, sensitive_features: Any = None) -> pd.DataFrame:
        """Return how much each raw column adds to each row's score, against a typical row of training.

        The typical row has each number's median and each column's commonest category. A row's values do not depend on
        the other rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in the form that ``fit`` took.
        costs, sensitive_features : array-like, optional
            As in :meth:`predict`.

        Returns
        -------
        DataFrame of shape (n_samples, n_features + 1)
            Shapley values, and last ``base``, the score of the typical row. A row adds up to ``decision_function``.
            Among many classes it explains the predicted one or, where the action is no class, that of the best score.
        """
        self._own_profile("explain")
        check_aligned(X, sensitive_features=sensitive_features)
        rows, policy = self._read(X), self._policy
        groups = policy.locate_groups(sensitive_features, rows.shape[0])
        shown = np.zeros(rows.shape[0], np.intp)
        if policy.n_scores > 1:
            scores = self._scores_of(rows)
            shown = pd.Index(policy.classes).get_indexer(policy.decide(scores, self._costs(X, costs), groups))
            shown = np.where(shown < 0, policy.shown_scores(scores, groups).argmax(axis=1), shown)

        def score(mixed: Any, places: Ints) -> Floats:
            each = policy.shown_scores(self._scores_of(mixed), None if groups is None else groups[places])
            return each[np.arange(len(places)), shown[places]]

        is_additive = isinstance(self._scorer, Linear) and policy.calibration is None
        return self._explained(X, rows, score, is_additive and not isinstance(policy.rule, PriceRule))

    def check(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        sensitive_features: Any = None,
    ) -> Check:
        """Compare new rows with those of training, and say how the model is likely to fare on them.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in the form that ``fit`` took.
        y : array-like of shape (n_samples,), optional
            The true labels, if they are known.
        sample_weight, costs, sensitive_features : array-like, optional
            As in :meth:`score`.

        Returns
        -------
        Check
            Its ``verdict``, the ``columns`` that moved, the ``prevalence``, the metric as ``estimate``, and the
            ``constraints``. With y those are measured, and ``calibration_fits`` says whether the probabilities hold.
        """
        profile = self._own_profile("check")
        check_aligned(X, y=y, sample_weight=sample_weight, sensitive_features=sensitive_features)
        rows, policy, costs = self._read(X), self._policy, self._costs(X, costs)
        survey, scores = Inspection(self, rows), self._scores_of(rows)
        groups = policy.locate_groups(sensitive_features, len(scores))
        weights = check_weights(1.0 if sample_weight is None else sample_weight, len(scores))
        predicted = policy.decide(scores, costs, groups)
        likely = likely_classes(policy, profile, survey.counts, scores)
        verdict = survey.verdict(likely is not None and likely.ratios is not None)
        if y is not None:
            value, truth = policy.value(scores, y, sample_weight, costs, groups), as_labels(y, "y")
            codes, labels = factorize(truth)
            codes = locate(labels, policy.classes.tolist(), "the classes of training")[codes]
            reports = [{**one} for one in policy.metric.check_constraints(truth, predicted, weights, groups)]
            shares = self._as_prevalence(np.bincount(codes, weights, len(policy.classes)))
            fits = calibration_fits(policy, scores, codes, None if sample_weight is None else weights)
            return Check(verdict, survey.columns(), policy.metric.sign * value, reports, shares, fits)
        probabilities = likely.probabilities if likely else np.full((len(scores), len(policy.classes)), 1.0)
        probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
        reports = expected_constraints(policy, predicted, probabilities, weights, groups)
        if likely is None or verdict == "broken":  # then no probability says what the labels would be
            reports = [one | {"value": np.nan} if one["met"] is None else one for one in reports]
            return Check(verdict, survey.columns(), None, reports)
        value = policy.metric.sign * expected_value(policy, scores, probabilities, weights, costs, groups)
        return Check(verdict, survey.columns(), value, reports, self._as_prevalence(weights @ probabilities))

    def _as_prevalence(self, sizes: Array) -> Any:
        """Return the classes' shares as ``retune`` takes them."""
        shares, classes = (sizes / sizes.sum()).tolist(), self._policy.classes
        if len(classes) > 2:
            return dict(zip(classes.tolist(), shares, strict=True))
        named = self._policy.metric.pos_label if self.pos_label is None else self.pos_label
        return shares[positive_sign(named, classes) > 0]

    def _new_ratios(self, X: Any) -> Floats | None:
        """Return how many times as common each class is among unlabelled rows, if that is all that has changed."""
        profile, rows = self._own_profile("retune without labels"), self._read(X)
        survey = Inspection(self, rows)
        if survey.faults:
            raise ValueError(f"The recent rows look broken: {survey.faults_in_words}. Correct them, or fit again.")
        likely = likely_classes(self._policy, profile, survey.counts, self._scores_of(rows))
        if likely and likely.ratios is not None:
            return likely.ratios
        remedy = in_terms(python="pass their labels as y", command="add the column of their labels")
        if survey.moved:
            warn(
                f"The rows differ in {listing(survey.moved, 3)}, and not only by their base rate, so without labels "
                f"they change nothing; {remedy}. Some hundreds will do."
            )
        elif survey.n_rows < ROWS_FOR_BASE_RATE:
            warn(f"{survey.n_rows} rows change nothing without labels; pass {ROWS_FOR_BASE_RATE} or more, or {remedy}.")
        else:
            mention("The rows show no new base rate, so they change nothing.")
        return None

    def _recent_scores(self, X: Any) -> Floats:
        """Return the scores of labelled rows, which must be new to the model."""
        rows = self._read(X)
        if self._profile and self._profile.kinds:
            survey = Inspection(self, rows)
            if survey.is_of_training:
                raise ValueError("These are the rows of training, on which the model flatters itself; pass new ones.")
            if survey.faults:
                raise ValueError(f"The recent rows look broken: {survey.faults_in_words}. Correct them, or fit again.")
        return self._scores_of(rows)
