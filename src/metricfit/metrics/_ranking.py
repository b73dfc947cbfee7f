"""Metrics of how scores rank two classes."""

import copy
import math
import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from metricfit._checks import Array, Floats, check_finite, plain
from metricfit.metrics._base import Metric
from metricfit.metrics._labels import factorize, in_order, positive_label
from metricfit.metrics._lookup import register


class RankingMetric(Metric):
    """A metric of scores. Rows of equal score count as if they were ordered at random.

    Going down the ranking, each positive row earns the slope of ``credit``, a concave function of the weight passed
    whose slope lies between 1 and 0. The metric is ``scale * earned + shift``.
    """

    greater_is_better = True
    is_binary = True
    takes_scores = True

    def credit(self, passed: Floats, total: float) -> Floats:
        raise NotImplementedError

    def scale_and_shift(self, ap: float, total: float) -> tuple[float, float]:
        raise NotImplementedError

    def with_pos_label(self, pos_label: Any) -> "RankingMetric":
        twin = copy.copy(self)
        twin.pos_label = plain(pos_label)
        return twin

    def for_target(self, y: Any, classes: Sequence[Any]) -> Metric:
        return self.with_pos_label(positive_label(list(classes), self.pos_label, str(self)))

    def _evaluate(self, truth: Array, predicted: Array, weights: Floats | None) -> float:
        codes, labels = factorize(truth)
        positive = positive_label(in_order(labels), self.pos_label, str(self))
        weights = np.ones(len(truth)) if weights is None else weights
        ranks = np.unique(-check_finite(predicted, "The scores"), return_inverse=True)[1]
        masses = np.bincount(ranks, weights)
        hits = np.bincount(ranks, weights * np.array([label == positive for label in labels])[codes])
        passed = np.append(0.0, np.cumsum(masses))
        earned = float(np.diff(self.credit(passed, passed[-1])) @ (hits / np.where(masses > 0, masses, 1)))
        scale, shift = self.scale_and_shift(float(hits.sum()), float(masses.sum()))
        return scale * earned + shift

    @property
    def scorer(self) -> Any:
        from sklearn.metrics import make_scorer

        # scikit-learn turns the scores towards the class that is named here.
        named = {} if self.pos_label is None else {"pos_label": self.pos_label}
        return make_scorer(_Scorer(self), response_method=("decision_function", "predict_proba"), **named)

    def _key(self) -> Hashable:
        return repr(self), self.pos_label


class _Scorer:
    def __init__(self, metric: RankingMetric) -> None:
        self.metric, self.__name__ = metric, str(metric)

    def __call__(self, y_true: Any, scores: Any, sample_weight: Any = None, pos_label: Any = None) -> float:
        return self.metric(y_true, scores, sample_weight)


@register
class RocAuc(RankingMetric):
    """The chance that a positive row outscores a negative one; NaN if either class is absent."""

    @classmethod
    def parse(cls, spec: Any) -> Metric | None:
        return cls() if isinstance(spec, str) and spec == "roc_auc" else None

    def credit(self, passed: Floats, total: float) -> Floats:
        return passed - passed**2 / (2 * total)

    def scale_and_shift(self, ap: float, total: float) -> tuple[float, float]:
        pairs = ap * (total - ap)
        return (total / pairs, -(ap**2) / (2 * pairs)) if pairs > 0 else (math.nan, math.nan)

    def __repr__(self) -> str:
        return "roc_auc"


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
