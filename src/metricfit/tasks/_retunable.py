"""Held-out scores for a linear or kernel model whose own decision needed none. A later ``metricfit retune`` does."""

from dataclasses import replace
from typing import Any

import numpy as np

from metricfit._checks import Floats
from metricfit.estimators.classifier._cross_fitting import Spread
from metricfit.learning._folds import Fold
from metricfit.learning._held_out import HeldOut
from metricfit.learning._training import check_target
from metricfit.report._cases import Cases
from metricfit.report._validation import Dataset


class FoldScores:
    """It collects the scores of the folds that validate a model, on that model's scale."""

    def __init__(self, model: Any, rows: Dataset) -> None:
        self.model, self.spread = model, _spread(model, rows)
        self.folds: dict[int, tuple[Fold, Floats]] = {}

    def see(self, twin: Any, training: Dataset, new: Dataset) -> None:
        """The first answer for a fold's rows counts, since later ones are for shuffled columns."""
        if new.numbers[0] not in self.folds and len(twin.classes_) == len(self.model.classes_):
            scores = _spread(twin, training).moved_to(self.spread, twin._raw_scores(new.matrix))
            self.folds[new.numbers[0]] = (training.numbers, new.numbers), scores

    def keep(self, cases: Cases) -> None:
        if not self.folds:
            return
        folds, scores = zip(*(self.folds[key] for key in sorted(self.folds)), strict=True)
        policy, tested = self.model._policy, np.concatenate([test for _, test in folds])
        data = check_target(policy.metric, None, cases.y, cases.weights, cases.costs, pos_label=self.model.pos_label)
        counts = cases.counted[tested] > 0
        clusters = None if cases.groups is None else cases.groups[data.rows]
        shown = policy.shown_scores(np.vstack(scores)[counts])
        held_out = HeldOut.of(shown, data, data.rows.searchsorted(tested[counts]), clusters)
        self.model._set_policy(replace(policy, held_out=held_out.binned()))


def _spread(model: Any, rows: Dataset) -> Spread:
    scores, weights = model._raw_scores(rows.matrix), rows.cases.weights
    mean = np.average(scores, axis=0, weights=weights)
    variance = np.average(((scores - mean) ** 2).sum(axis=1), weights=weights)
    if model.kernel == "linear":
        squared_norm = (model.coef_**2).sum()
    else:
        squared_norm = (model.dual_coef_.T * (scores[model.support_] - model.intercept_)).sum()
    return Spread(mean, np.sqrt(variance), np.sqrt(max(squared_norm, 0)))
