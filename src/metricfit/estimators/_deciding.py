"""What every classifier does that calibrates held-out scores and decides on them."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.utils.validation import check_is_fitted

from metricfit._checks import Array, Floats, check_confidence, check_finite, listing
from metricfit._warnings import warn
from metricfit.decisions._calibration import calibrate
from metricfit.decisions._constraints import idle_confidence
from metricfit.decisions._joint import LabelScores
from metricfit.estimators._outputs import copies_for_outputs, keep_outputs, side_by_side
from metricfit.estimators._predictor import Predictor
from metricfit.estimators._predictor_records import dump_predictor, restore_predictor
from metricfit.games._losses import class_scores
from metricfit.learning._group_report import check_groups, group_report
from metricfit.learning._held_out import HeldOut
from metricfit.learning._training import Training
from metricfit.metrics import Metric, get
from metricfit.metrics._lookup import MetricLike
from metricfit.model._calibration import Calibration
from metricfit.problems import Options
from metricfit.storage._records import Record, check_arrays, field


class DecidingClassifier(Predictor):
    """A subclass gives ``_raw_scores``, and its fit ends by passing held-out ones to ``_decide``."""

    pos_label: Any
    confidence: float | None
    _held_out: HeldOut
    # With metadata routing on, a pipeline or a search passes the groups on without being asked.
    __metadata_request__fit = __metadata_request__predict = {"sensitive_features": True}  # noqa: RUF012
    __metadata_request__score = __metadata_request__decision_function = {"sensitive_features": True}  # noqa: RUF012

    def _raw_scores(self, X: Any) -> Floats:
        """Return one column that rises with the second class, or else a column for each class."""
        raise NotImplementedError

    def _checked_metric(self, sensitive_features: Any) -> Metric:
        """Refuse, before any training, what ``_decide`` could not use."""
        metric = get(self.metric, pos_label=self.pos_label)
        check_confidence(self.confidence)
        if metric.needs_groups and sensitive_features is None:
            raise ValueError(
                f"The metric {str(metric)!r} compares groups; pass each row's group to fit as sensitive_features."
            )
        if not metric.per_output() and (complaint := idle_confidence(metric, self.confidence)):
            raise ValueError(complaint)
        return metric

    def _decide(self, held_out: HeldOut, class_ratios: Floats | None = None) -> None:
        """Calibrate and decide. ``class_ratios`` says how many times as common each class will be as in these rows."""
        data = held_out.judged_by(self._checked_metric(held_out.groups), self.pos_label)
        if np.ptp(data.codes) == 0:
            raise ValueError("The held-out rows hold one class only; a decision needs two or more to tell apart.")
        _warn_if_reversed(held_out)
        calibration = calibrate(held_out.scores, data.codes, data.weights)
        if class_ratios is not None:
            calibration = calibration.with_odds(class_ratios)
            data = replace(data, weights=data.counted * class_ratios[data.codes])
        problem = data.problem(Options(smoothing=math.inf, confidence=self.confidence, has_groups=True))
        y = data.batch
        if held_out.groups is not None and data.metric.needs_groups:
            check_groups(data, held_out.groups)
            y = y._replace(groups=held_out.groups.codes)
        decided = problem.decide_calibrated(problem.sign * calibration.apply(held_out.scores), y)

        self._held_out = held_out
        self._class_ratios = class_ratios
        self._calibration = calibration
        self._threshold = decided.threshold
        self._metric = data.metric
        self._rule = decided.decision
        self.classes_ = data.classes
        self.constraints_ = decided.constraints
        self._report(data)
        for message in decided.warnings:
            warn(message)

    def _report(self, data: Training) -> None:
        """Set what the held-out rows say of the decision: in all, and in each group."""
        groups = self._held_out.groups
        codes = None if groups is None else groups.codes
        scores = self._shifted(self._calibration.apply(self._held_out.scores), codes)
        self.held_out_score_ = self._value(scores, data.labels, data.weights, data.costs, codes)
        self.groups_ = None
        if groups is not None:
            predicted = self._judge.predict(scores, data.costs)
            self.groups_ = group_report(data, groups, predicted, self.pos_label)

    def _shifted(self, calibrated: Floats, groups: Array | None) -> Floats:
        if not self._metric.needs_groups:
            return calibrated - self._threshold
        return calibrated - np.asarray(self._threshold)[groups, None]

    def _held_out_scores(self) -> LabelScores:
        rows = self._held_out
        scores = self._shifted(self._calibration.apply(rows.scores), None)[:, 0]
        return LabelScores(scores, rows.codes == 1, np.ones(len(scores)) if rows.weights is None else rows.weights)

    def _scores_and_groups(self, X: Any, sensitive_features: Any) -> tuple[Floats, Array | None]:
        check_is_fitted(self)
        calibrated, groups = self._calibration.apply(self._raw_scores(X)), None
        if self._metric.needs_groups and self._held_out.groups is not None:
            groups = self._held_out.groups.locate(sensitive_features, len(calibrated))
        return self._shifted(calibrated, groups), groups

    def _scores(self, X: Any) -> Floats:
        return self._scores_and_groups(X, None)[0]

    def _value(self, scores: Floats, y: Any, sample_weight: Any, costs: Any, groups: Array | None) -> float:
        if not self._metric.needs_groups:
            return self._judge.value(scores, y, sample_weight, costs)
        metric = self._metric.as_confusion()
        return metric.sign * metric(y, self._judge.predict(scores, costs), sample_weight, sensitive_features=groups)

    def decision_function(self, X: ArrayLike, sensitive_features: Any = None) -> Floats:
        """Return the calibrated log-odds of ``classes_[1]`` less the threshold, or each class's log-probability.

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
        if hasattr(self, "estimators_"):
            return self._scores_of_outputs(X, sensitive_features)
        scores = self._scores_and_groups(X, sensitive_features)[0]
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: ArrayLike, costs: ArrayLike | None = None, sensitive_features: Any = None) -> Array:
        """Return each row's label, or an extra action of the metric such as abstaining.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows in the form that ``fit`` took.
        costs : array-like of shape (n_samples, n_classes, n_actions), optional
            A table of costs for each row, as in ``fit``. Without it, a model that was fitted on such costs decides by
            their mean.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns), optional
            Each row's group. It is needed if the metric compares groups.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The best action for the metric, which need not be the likeliest class.
        """
        if hasattr(self, "estimators_"):
            return self._predict_outputs(X, costs, sensitive_features)
        scores = self._scores_and_groups(X, sensitive_features)[0]
        return self._judge.predict(scores, costs)

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the calibrated probabilities. They do not depend on the metric.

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
        if hasattr(self, "estimators_"):
            return side_by_side([one.predict_proba(X) for one in self.estimators_])
        return softmax(class_scores(self._calibration.apply(self._raw_scores(X))), axis=1)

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
        if hasattr(self, "estimators_"):
            return self._score_outputs(X, y, sample_weight, costs, sensitive_features)
        scores, groups = self._scores_and_groups(X, sensitive_features)
        self._warn_if_unpriced(costs)
        return self._value(scores, y, sample_weight, costs, groups)

    def retune(
        self, metric: MetricLike | None = None, *, confidence: float | None = None, prevalence: Any = None
    ) -> Self:
        """Return a copy that decides for another metric, confidence or base rate, without training again.

        Parameters
        ----------
        metric : str, callable or Metric, optional
            A new metric or table of costs. It also takes the place of any costs for each row.
        confidence : float, optional
            How likely the constraints must be to hold on new data.
        prevalence : float, list or dict, optional
            The share of the positive class among the rows to come, or the share of each class. Probabilities follow it.

        Returns
        -------
        estimator
            What is left out stays as it was. The copy shares the trained models.
        """
        check_is_fitted(self)
        twin = copy.copy(self)
        twin.metric = self.metric if metric is None else metric
        if hasattr(self, "estimators_"):
            return twin._retune_outputs(metric, confidence, prevalence)
        new = get(twin.metric, pos_label=self.pos_label)
        twin.confidence = self.confidence if confidence is None and new.constraints else confidence
        if new.is_binary and new.pos_label is None and self._metric.pos_label not in (None, self.classes_[-1]):
            twin.pos_label = self._metric.pos_label  # the old metric named it, and the new one does not
        ratios = self._class_ratios if prevalence is None else self._ratios(prevalence, twin.pos_label, new)
        twin._decide(self._held_out if metric is None else replace(self._held_out, costs=None), ratios)
        return twin

    def _retune_outputs(self, metric: MetricLike | None, confidence: float | None, prevalence: Any) -> Self:
        n_outputs = len(self.estimators_)
        outputs = (self._metric if metric is None else get(metric)).per_output(np.zeros((1, n_outputs)))
        if outputs is None or len(outputs.metrics) != n_outputs or prevalence is not None:
            raise ValueError(
                f"This model has {n_outputs} outputs; pass a metric for each, and set a prevalence on each of "
                "estimators_."
            )
        self.confidence = confidence or self.confidence
        pairs = zip(self.estimators_, copies_for_outputs(self, outputs), strict=True)
        retuned = [one.retune(own.metric, confidence=confidence and own.confidence) for one, own in pairs]
        return keep_outputs(self, outputs, retuned)

    def _ratios(self, prevalence: Any, pos_label: Any, metric: Metric) -> Floats:
        """Return how many times as common each class is at this prevalence as in the held-out rows."""
        classes = self.classes_.tolist()
        if isinstance(prevalence, Mapping | pd.Series):
            if set(prevalence.keys()) != set(classes):
                raise ValueError(f"prevalence names {listing(prevalence.keys())}; name each of {listing(classes)}.")
            prevalence = [prevalence[label] for label in classes]
        shares = check_finite(prevalence, "prevalence").ravel()
        if len(shares) == 1 and len(classes) == 2:
            positive = next(
                (one for one in (metric.pos_label, pos_label, self._metric.pos_label) if one is not None), classes[1]
            )
            shares = np.where(self.classes_ == positive, shares, 1 - shares)
        if len(shares) != len(classes) or shares.min() <= 0 or abs(shares.sum() - 1) > 1e-6:
            raise ValueError(
                f"prevalence is {prevalence!r}; pass the positive class's share, above 0 and below 1, or a share for "
                f"each of {listing(classes)}, adding up to 1."
            )
        seen = np.bincount(self._held_out.codes, self._held_out.weights, len(classes))
        if not seen.all():
            raise ValueError(
                f"The class {classes[seen.argmin()]!r} has no held-out row, so its share cannot be changed."
            )
        return shares * seen.sum() / seen

    def _is_smoothed(self) -> bool:
        return True

    def _decision_record(self) -> Record:
        """Return the decision as a model file stores it: whole, so that loading decides nothing again."""
        calibration = self._calibration
        report = self.groups_
        return dump_predictor(self) | {
            "held_out": self._held_out.to_record(),
            "class_ratios": self._class_ratios,
            "calibration": {"link": calibration.link, "slope": calibration.slope, "offsets": calibration.offsets},
            "threshold": np.asarray(self._threshold, dtype=np.float64).ravel(),
            "constraints": self.constraints_,
            "held_out_score": self.held_out_score_,
            "group_report": None
            if report is None
            else {"columns": list(report), "values": report.to_numpy(np.float64)},
        }

    def _restore_decision(self, record: Record) -> None:
        n_outputs, stored = restore_predictor(self, record), record["calibration"]
        self._held_out = held_out = HeldOut.from_record(record["held_out"])
        self._class_ratios = field(record, "class_ratios", Array | None)
        self._calibration = Calibration(
            field(stored, "link", Array | None), field(stored, "slope", float), stored["offsets"]
        )
        self._threshold = record["threshold"]
        self.constraints_ = field(record, "constraints", list[dict])
        self.held_out_score_ = field(record, "held_out_score", float)
        groups, link = held_out.groups, self._calibration.link
        check_arrays(sound=(groups is not None or not self._metric.needs_groups) and (link is None) == (n_outputs > 1))
        n_thresholds = len(groups.labels) if groups and self._metric.needs_groups else 1
        check_arrays((self._threshold, (n_thresholds,)), (stored["offsets"], (n_outputs,)))
        if link is not None:
            check_arrays((link, (2, max(1, link.size // 2))))
        self.groups_ = None
        if groups is not None:
            report = record["group_report"]
            self.groups_ = pd.DataFrame(report["values"], groups.index, report["columns"]).astype({"rows": int})


def _warn_if_reversed(held_out: HeldOut) -> None:
    if held_out.scores.shape[1] == 1 and np.ptp(held_out.scores) > 0:
        ranks = pd.Series(held_out.scores[:, 0]).rank()
        if np.corrcoef(ranks, held_out.codes)[0, 1] < -4 / math.sqrt(len(ranks)):
            first, second = held_out.classes.tolist()
            warn(
                f"On the held-out rows, higher scores go with {first!r}, where they should go with {second!r}; "
                "check which class the scores are of, or set pos_label."
            )
