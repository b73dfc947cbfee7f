"""Held-out rows with their scores, as a fit hands them to the setting of a decision."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from metricfit._checks import Array, Floats, Ints, listing
from metricfit.decisions._clusters import row_weights
from metricfit.decisions._group_thresholds import MAX_GROUPS
from metricfit.learning._folds import Fold, held_out_rows
from metricfit.learning._training import Training, check_target
from metricfit.metrics import Metric
from metricfit.metrics._groups import as_columns, column_names, find_groups
from metricfit.model._held_out import HeldOutScores
from metricfit.problems import Batch


class HeldOut(NamedTuple):
    """``group_labels`` names the sensitive groups, and ``clusters`` numbers the rows that are not independent.

    ``costs`` are as the user gave them. ``known[row, class]`` is False for a class that the row's model never saw.
    """

    rows: HeldOutScores
    classes: Array
    group_labels: pd.Index | None = None
    pos_label: Any = None
    clusters: Ints | None = None
    costs: Floats | None = None
    known: Array | None = None

    @classmethod
    def of(
        cls, scores: Floats, data: Training, rows: Ints, clusters: Ints | None = None, sensitive_features: Any = None
    ) -> Self:
        """Keep the ``scores`` of some ``rows`` of the checked data. ``clusters`` are those of all the checked rows."""
        own, codes, labels = data.targets(rows), None, None
        if sensitive_features is not None:
            codes, labels = _groups(as_columns(sensitive_features, data.n_given), data.rows[rows])
        entries = HeldOutScores(scores, own.codes, own.counted, codes, data.total, data.levels)
        return cls(
            entries, data.classes, labels, data.pos_label, None if clusters is None else clusters[rows], own.costs
        )

    @classmethod
    def of_folds(
        cls, scores: Floats, data: Training, folds: list[Fold], clusters: Ints | None, sensitive_features: Any
    ) -> Self:
        """``scores`` are those of the folds' test rows, laid end to end."""
        own, places = held_out_rows(data, folds, once=True)
        seen = np.array([np.bincount(data.codes[train], minlength=len(data.classes)) > 0 for train, _ in folds])
        known = None if seen.all() else np.repeat(seen, [len(test) for _, test in folds], axis=0)[places]
        return cls.of(scores[places], data, own.rows, clusters, sensitive_features)._replace(known=known)

    def with_scores(self, scores: Floats) -> Self:
        return self._replace(rows=replace(self.rows, scores=scores))

    def _row_weights(self) -> Floats | None:
        """Return what one independent row weighs, if the rows of two classes come in clusters."""
        rows = self.rows
        if self.clusters is None or rows.scores.shape[1] > 1:
            return None
        return row_weights(rows.scores[:, 0], rows.codes, rows.weights, self.clusters, rows.groups)

    def binned(self) -> HeldOutScores:
        return replace(self.rows, row_weights=self._row_weights()).binned()

    def batch_of(self, rows: Training) -> Batch:
        """Return these rows, as checked, for a problem to decide on and to prove constraints with."""
        worth = self._row_weights() if rows.metric.constraints else None
        return rows.batch._replace(row_weights=None if worth is None else rows.scale * worth, groups=self.rows.groups)

    def judged_by(self, metric: Metric) -> Training:
        """Return the rows as checked for this metric."""
        rows = self.rows
        labels = self.classes[rows.codes]
        y = labels if rows.levels is None else pd.Categorical(labels, rows.levels, ordered=True)
        weights = None if (rows.weights == 1).all() else rows.weights
        data = check_target(metric, None, y, weights, self.costs, self.classes, self.pos_label)
        return replace(data, classes=self.classes, total=rows.total)


def _groups(columns: pd.DataFrame, rows: Ints) -> tuple[Ints, pd.Index]:
    """Return the groups of some of the rows, as places among the labels of all, and those labels."""
    codes, labels = find_groups(columns)
    if not 2 <= len(labels) <= MAX_GROUPS:
        raise ValueError(
            f"sensitive_features has {len(labels)} group(s): {listing(labels)}. Pass from 2 to {MAX_GROUPS}; "
            "merge small groups, or cut a number into bands."
        )
    if absent := sorted(set(range(len(labels))) - set(codes[rows].tolist())):
        raise ValueError(f"The group {labels[absent[0]]!r} has no held-out row with any weight; add rows, or merge it.")
    index, names = pd.Index(labels), column_names(columns)
    return codes[rows], index.set_names(names) if names else index
