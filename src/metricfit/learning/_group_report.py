"""How a decision treats each group of the held-out rows."""

from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Array, Ints
from metricfit.learning._training import Training
from metricfit.metrics._counts import Counts, apply, better_than_chance
from metricfit.metrics._formula import parse_metric
from metricfit.metrics._labels import default_positive


def check_groups(data: Training, groups: Ints, labels: pd.Index) -> None:
    """Refuse a group in which a formula that the metric compares has no value, such as recall with no positives."""
    for code, label in enumerate(labels.tolist()):
        positive = data.positive[groups == code]
        typical = better_than_chance(float(positive.sum()), float((~positive).sum()))
        for term in data.metric.as_confusion().over_groups:
            if np.isnan(apply(term.formula, typical)).all():
                raise ValueError(
                    f"The group {label!r} has held-out rows of one class only, so it has no {term.formula.text}; "
                    "add rows, or merge it with another group."
                )


def group_report(data: Training, groups: Ints, labels: pd.Index, predicted: Array) -> pd.DataFrame:
    """Return a row for each group: its size, its rates if there are two classes, and what the metric compares."""
    columns: dict[str, Any] = {"rows": np.bincount(groups)}
    if not data.metric.is_binary:
        right = np.array([one == label for one, label in zip(predicted.tolist(), data.labels.tolist(), strict=True)])
        columns["accuracy"] = np.bincount(groups, data.counted * right) / np.bincount(groups, data.counted)
    if len(data.classes) > 2:
        return pd.DataFrame(columns, labels)
    pos_label = data.metric.pos_label if data.metric.is_binary else data.pos_label
    if pos_label is None:
        pos_label = default_positive(data.classes.tolist(), np.bincount(data.codes, minlength=2))
    positive = data.classes.tolist().index(pos_label)
    counts = Counts.of_rows(data.codes == positive, predicted == data.classes[positive], data.weights, groups).by_group
    assert counts is not None
    formulas = {
        "base rate": "ap/all",
        "flagged": "pp/all",
        "recall": "recall",
        "false positive rate": "fp/an",
        "precision": "precision",
    }
    functions = {name: parse_metric(text)[0] for name, text in formulas.items()}
    if data.metric.needs_groups:
        functions |= {
            term.formula.text: term.formula
            for term in data.metric.as_confusion().over_groups
            if term.formula not in functions.values()
        }
    columns |= {name: apply(function, counts)[:, 0] for name, function in functions.items()}
    return pd.DataFrame(columns, labels)
