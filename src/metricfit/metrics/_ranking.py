"""Metrics of how scores rank two classes."""

import math
import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._checks import Array, Floats, check_finite
from metricfit.metrics._base import Metric, check_matrices
from metricfit.metrics._labels import (
    factorize,
    in_order,
    indicators,
    is_matrix,
    positive_label,
)
from metricfit.metrics._lookup import register
from metricfit.metrics._outputs import LabelMatrix
from metricfit.metrics._probabilities import ProbabilityMetric
from metricfit.pickled import __getattr__ as __getattr__  # released pickles name classes that this file had


class RankingMetric(Metric):
    """A metric of scores. Rows of equal score count as if they were ordered at random.

    Going down the ranking, each positive row earns the slope of ``credit``, a concave function of the weight passed
    whose slope lies between 1 and 0. The metric is ``scale * earned + shift``.
    """

    greater_is_better = True
    is_binary = True
    takes_scores = True
    # The metric whose best threshold turns the scores into decisions.
    operating_point = "informedness"

    def game_metric(self, prevalence: float) -> "RankingMetric":
        """Return the metric whose game is played at this share of positive rows: itself, or else a stand-in."""
        return self

    def credit(self, passed: Floats, total: float) -> Floats:
        raise NotImplementedError

    def scale_and_shift(self, ap: float, total: float) -> tuple[float, float]:
        raise NotImplementedError

    def for_target(self, y: Any, classes: Sequence[Any]) -> Metric:
        if (metric := self.for_classes(len(classes))) is not self:
            return metric.for_target(y, classes)
        return self.with_pos_label(positive_label(list(classes), self.pos_label, str(self)))

    def per_output(self, y: Any = None) -> LabelMatrix | None:
        if y is None or not (self.takes_label_matrix and is_matrix(y)):
            return None
        return LabelMatrix(self, [self] * indicators(y, "y", unknown=True).shape[1])

    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        if self.takes_label_matrix and is_matrix(y_true):
            return self._mean_over_labels(y_true, y_pred, sample_weight)
        if is_matrix(y_pred) and (metric := self.for_classes(np.shape(y_pred)[1])) is not self:
            return metric(y_true, y_pred, sample_weight)
        return super().__call__(y_true, y_pred, sample_weight)

    def _mean_over_labels(self, y_true: Any, y_pred: Any, sample_weight: Any) -> float:
        truth, scores = indicators(y_true, "y_true", unknown=True), check_finite(y_pred, "The scores")
        weights = check_matrices(y_true, y_pred, sample_weight)
        columns = zip(truth.T, scores.T, ~np.isnan(truth.T), strict=True)
        values = [
            self._evaluate(own[known], score[known], weights[known]) for own, score, known in columns if any(known)
        ]
        return float(np.mean(values))

    def _evaluate(self, truth: Array, predicted: Array, weights: Floats | None) -> float:
        codes, labels = factorize(truth)
        positive = self.positive(truth, in_order(labels))
        weights = np.ones(len(truth)) if weights is None else weights
        ranks = np.unique(-check_finite(predicted, "The scores"), return_inverse=True)[1]
        masses = np.bincount(ranks, weights)
        hits = np.bincount(ranks, weights * np.array([label == positive for label in labels])[codes])
        return self._of_ranks(hits.astype(np.float64), masses.astype(np.float64))

    def _of_ranks(self, hits: Floats, masses: Floats) -> float:
        """Return the value, given the weight of the positive rows and of all rows at each score, highest first."""
        passed = np.append(0.0, np.cumsum(masses))
        earned = float(np.diff(self.credit(passed, passed[-1])) @ (hits / np.where(masses > 0, masses, 1)))
        scale, shift = self.scale_and_shift(float(hits.sum()), float(masses.sum()))
        return scale * earned + shift

    def _key(self) -> Hashable:
        return repr(self), self.pos_label


@register
class RocAuc(RankingMetric):
    """The chance that a positive row outscores a negative one; NaN if either class is absent."""

    takes_label_matrix = True
    is_symmetric = True
    spelling = "roc_auc"

    def credit(self, passed: Floats, total: float) -> Floats:
        return passed - passed**2 / (2 * total)

    def scale_and_shift(self, ap: float, total: float) -> tuple[float, float]:
        pairs = ap * (total - ap)
        return (total / pairs, -(ap**2) / (2 * pairs)) if pairs > 0 else (math.nan, math.nan)

    def for_classes(self, n_classes: int) -> Metric:
        return ProbabilityMetric("roc_auc_ovr") if n_classes > 2 and self.pos_label is None else self


class _TopHeavy(RankingMetric):
    """A stand-in: the credit of ROC AUC, falling to nothing at this share of the rows rather than at the last."""

    def __init__(self, share: float) -> None:
        self.share = min(share, 1.0)

    def credit(self, passed: Floats, total: float) -> Floats:
        reach = self.share * total
        counted = np.minimum(passed, reach)
        return counted - counted**2 / (2 * reach)


@register
class AveragePrecision(RankingMetric):
    """The mean precision at the positive rows. As in scikit-learn, rows of equal score share one precision."""

    takes_label_matrix = True
    operating_point = "f1"
    spelling = "average_precision"

    def _of_ranks(self, hits: Floats, masses: Floats) -> float:
        found = hits > 0
        precisions = np.cumsum(hits)[found] / np.cumsum(masses)[found]
        return float(np.average(precisions, weights=hits[found])) if found.any() else 0.0

    def game_metric(self, prevalence: float) -> RankingMetric:
        return _TopHeavy(2 * prevalence)

    def for_classes(self, n_classes: int) -> Metric:
        return ProbabilityMetric("macro_average_precision") if n_classes > 2 and self.pos_label is None else self


@register
class PartialAuc(RankingMetric):
    """The area under the ROC curve up to a false-positive rate, rescaled as in scikit-learn so that chance has 0.5."""

    takes_label_matrix = True

    def __init__(self, max_fpr: float) -> None:
        self.max_fpr = max_fpr
        self.operating_point = f"recall given fpr <= {max_fpr!r}"
        if not 0 < max_fpr <= 1:
            raise ValueError(f"In {self!r}, put a false-positive rate above 0 and up to 1 after @, such as 0.05.")

    @classmethod
    def parse(cls, spec: Any) -> Metric | None:
        match = isinstance(spec, str) and re.fullmatch(r"partial_auc\s*@\s*([0-9]*\.?[0-9]+(?:e-[0-9]+)?)\s*(%?)", spec)
        return cls(float(match[1]) / (100 if match[2] else 1)) if match else None

    def _of_ranks(self, hits: Floats, masses: Floats) -> float:
        alarms, limit = masses - hits, self.max_fpr
        if not (hits.any() and alarms.any()):
            return math.nan
        widths, rises = alarms / alarms.sum(), hits / hits.sum()
        # The curve is a line across each score's rows, of which this much lies before the limit.
        inside = np.clip(limit - (np.cumsum(widths) - widths), 0, widths)
        heights = np.cumsum(rises) - rises * (1 - inside / np.where(widths > 0, 2 * widths, 1))
        chance = limit**2 / 2
        return float(1 + (inside @ heights - chance) / (limit - chance)) / 2

    def game_metric(self, prevalence: float) -> RankingMetric:
        return _TopHeavy(prevalence + self.max_fpr * (1 - prevalence))

    def __repr__(self) -> str:
        return f"partial_auc@{self.max_fpr!r}"


@register
class AtTop(RankingMetric):
    """Precision or recall among the top rows: a number of them, or a percentage, rounded up to a whole row."""

    def __init__(self, name: str, amount: float, percent: bool) -> None:
        self.name, self.amount, self.percent = name, amount, percent
        if not (0 < amount <= 100 if percent else amount >= 1 and amount % 1 == 0):
            raise ValueError(f"In {self!r}, put a whole number of rows after @, or a percentage above 0 and up to 100.")

    @classmethod
    def parse(cls, spec: Any) -> Metric | None:
        match = isinstance(spec, str) and re.fullmatch(r"(precision|recall)\s*@\s*([0-9]+(?:\.[0-9]+)?)\s*(%?)", spec)
        return cls(match[1], float(match[2]), bool(match[3])) if match else None

    def n_top(self, total: float) -> float:
        return min(total, max(1, math.ceil(self.amount * total / 100 - 1e-9)) if self.percent else self.amount)

    def credit(self, passed: Floats, total: float) -> Floats:
        return np.minimum(passed, self.n_top(total))

    def scale_and_shift(self, ap: float, total: float) -> tuple[float, float]:
        return 1 / self.n_top(total) if self.name == "precision" else 1 / ap if ap else 0.0, 0.0

    def __repr__(self) -> str:
        return f"{self.name}@{self.amount:.15g}{'%' * self.percent}"
