"""Held-out scores of each label's model, on which the one decision over all labels is set."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing, get_tags, indexable

from metricfit._checks import Array, Floats
from metricfit.decisions._joint import LabelScores
from metricfit.learning._dependence import find_originals
from metricfit.learning._folds import Sampling, group_codes

# The score of a label that always occurs; less this, of one that never does.
SURE = 40.0
_N_FOLDS = 3


def cross_validated(fitted: Any, X: Any, y: Array, weights: Floats | None, groups: Any) -> LabelScores:
    """Train copies of one label's model on folds, and return their scores of the rows that they left out."""
    model, X = clone(getattr(fitted, "best_estimator_", fitted)), indexable(X)[0]
    if "C" in model.get_params():  # the penalty for each row is kept, so that the scores keep their scale
        model.C *= _N_FOLDS / (_N_FOLDS - 1)
    counted, scores = np.ones(len(y)) if weights is None else weights, np.empty(len(y))
    folds = Sampling(find_originals(X, y), group_codes(groups, len(y))).folds(_N_FOLDS, 0)
    for train, test in folds:
        positive = y[train[counted[train] > 0]] == 1
        if min(positive.sum(), (~positive).sum()) < 2:
            scores[test] = SURE if 2 * positive.sum() > len(positive) else -SURE
            continue
        X_train, X_test = _safe_indexing(X, train), _safe_indexing(X, test)
        if get_tags(model).input_tags.pairwise:
            X_train, X_test = _safe_indexing(X_train, train, axis=1), _safe_indexing(X_test, train, axis=1)
        own_groups = None if groups is None else np.asarray(groups)[train]
        model.fit(X_train, y[train], None if weights is None else weights[train], groups=own_groups)
        scores[test] = model.decision_function(X_test)
    tested = np.concatenate([test for _, test in folds])
    return LabelScores(scores[tested], y[tested] == 1, counted[tested])
