"""Held-out scores with their truth: all that is needed to decide, for any metric, without the model."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from metricfit._checks import Array, Floats, Ints, listing
from metricfit.decisions._group_thresholds import MAX_GROUPS
from metricfit.learning._training import Training, check_target
from metricfit.metrics import Metric
from metricfit.metrics._groups import as_columns, column_names, find_groups, locate_groups
from metricfit.storage._records import Record, check_arrays, field


@dataclass(frozen=True)
class Groups:
    """The group of each row, as a place among ``labels``. ``names`` are those of the columns that they came in."""

    __module__ = "metricfit.pickled"

    codes: Ints
    labels: list[Any]
    names: list[str] | None

    @classmethod
    def of(cls, sensitive_features: Any, n_samples: int, rows: Ints) -> Self:
        """Return the groups of some of the rows."""
        columns = as_columns(sensitive_features, n_samples)
        codes, labels = find_groups(columns)
        if not 2 <= len(labels) <= MAX_GROUPS:
            raise ValueError(
                f"sensitive_features has {len(labels)} group(s): {listing(labels)}. Pass from 2 to {MAX_GROUPS}; "
                "merge small groups, or cut a number into bands."
            )
        if absent := sorted(set(range(len(labels))) - set(codes[rows].tolist())):
            raise ValueError(
                f"The group {labels[absent[0]]!r} has no held-out row with any weight; add rows, or merge it."
            )
        return cls(codes[rows], labels, column_names(columns))

    @property
    def index(self) -> pd.Index:
        index = pd.Index(self.labels)
        return index.set_names(self.names) if self.names else index

    def locate(self, sensitive_features: Any, n_samples: int) -> Ints:
        return locate_groups(as_columns(sensitive_features, n_samples), self.labels, self.names)


@dataclass(frozen=True)
class HeldOut:
    """``scores`` is one column that rises with the second class, or a column for each; any scale will do.

    ``costs`` are as the user gave them. ``levels`` is the order of the classes, if the target was an ordered category.
    """

    __module__ = "metricfit.pickled"

    scores: Floats
    classes: Array
    codes: Ints
    weights: Floats | None = None
    costs: Floats | None = None
    levels: list[Any] | None = None
    groups: Groups | None = None

    @classmethod
    def of(cls, scores: Floats, data: Training, rows: Ints, y: Any, sensitive_features: Any = None) -> Self:
        """Keep the ``scores`` of some ``rows`` of the checked data, which came from the target ``y``."""
        own = data.targets(rows)
        levels = y.dtype.categories.tolist() if getattr(getattr(y, "dtype", None), "ordered", False) else None
        groups = (
            None if sensitive_features is None else Groups.of(sensitive_features, len(np.asarray(y)), data.rows[rows])
        )
        return cls(scores, data.classes, own.codes, own.weights, own.costs, levels, groups)

    def judged_by(self, metric: Metric, pos_label: Any) -> Training:
        """Return the rows as checked for this metric."""
        labels = self.classes[self.codes]
        y = labels if self.levels is None else pd.Categorical(labels, self.levels, ordered=True)
        data = check_target(metric, None, y, self.weights, self.costs, self.classes, pos_label)
        return replace(data, classes=self.classes)

    def to_record(self) -> Record:
        groups = self.groups and {"codes": self.groups.codes, "labels": self.groups.labels, "names": self.groups.names}
        rows = {"scores": self.scores, "codes": self.codes, "weights": self.weights, "costs": self.costs}
        return rows | {"classes": self.classes, "levels": self.levels, "groups": groups}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        classes, codes = field(record, "classes", Array), field(record, "codes", Array)
        _check_codes(codes, len(codes), len(classes))
        check_arrays(
            (record["scores"], (len(codes), 1 if len(classes) == 2 else len(classes))), sound=classes.ndim == 1
        )
        groups = None
        if (stored := record["groups"]) is not None:
            labels = [
                tuple(label) if isinstance(label, list) else label for label in field(stored, "labels", list[object])
            ]
            groups = Groups(field(stored, "codes", Array), labels, field(stored, "names", list[str] | None))
            _check_codes(groups.codes, len(codes), len(labels))
        weights, costs = field(record, "weights", Array | None), field(record, "costs", Array | None)
        return cls(
            record["scores"], classes, codes, weights, costs, field(record, "levels", list[object] | None), groups
        )


def _check_codes(codes: Array, n_rows: int, n_labels: int) -> None:
    check_arrays(
        sound=codes.shape == (n_rows,) and codes.dtype.kind == "i" and 0 <= codes.min() <= codes.max() < n_labels
    )
