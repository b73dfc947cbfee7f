"""How a classifier treats each group."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import Array, Floats, Ints
from metricfit.games.fair._game import CRITERIA

_RATES = {(0, 1): "positive_rate", (1,): "true_positive_rate", (0,): "false_positive_rate"}


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcome:
    """What one way of deciding comes to.

    Attributes
    ----------
    error : float
        The expected share of wrong decisions.
    violation : float
        The largest difference between two groups in a rate that the criterion constrains.
    rates : DataFrame
        For each group, its ``rows`` (their weight), ``positive_rate``, ``true_positive_rate`` and
        ``false_positive_rate``. A rate over no rows is NaN, and takes no part in the violation.
    """

    __module__ = "metricfit.pickled"

    error: float
    violation: float
    rates: pd.DataFrame


@dataclass(frozen=True, kw_only=True, eq=False)
class FairnessReport:
    """The outcome of drawing decisions from the ``probabilities``, and of the ``decisions`` of ``predict``."""

    __module__ = "metricfit.pickled"

    criterion: str
    probabilities: Outcome
    decisions: Outcome
    # With no criterion to meet, or in a model of an earlier release, `predict` rounds the probabilities.
    is_rounded: bool = True

    def __str__(self) -> str:
        outcomes = {
            "Probabilities": self.probabilities,
            "Rounded decisions" if self.is_rounded else "Decisions": self.decisions,
        }
        return "\n\n".join(
            f"{name}: error {outcome.error:.4f}, violation of {self.criterion} {outcome.violation:.4f}\n"
            + outcome.rates.to_string(float_format="{:.4f}".format, formatters={"rows": "{:.10g}".format})
            for name, outcome in outcomes.items()
        )


def outcome(
    criterion: str, proba: Floats, positive: Array, codes: Ints, groups: Sequence[Any], sample_weight: Floats
) -> Outcome:
    """Judge each row's probability of a positive decision."""

    def totals(values: Floats) -> Array:
        return np.bincount(codes, values, len(groups))

    columns = {"rows": totals(sample_weight)}
    for labels, name in _RATES.items():
        counted = sample_weight * np.isin(positive, labels)
        with np.errstate(invalid="ignore"):
            columns[name] = totals(counted * proba) / totals(counted)
    rates = pd.DataFrame(columns, index=pd.Index(groups, tupleize_cols=False, name="group"))
    compared = [rates[_RATES[labels]].dropna() for labels in CRITERIA[criterion]]
    violation = max((float(rate.max() - rate.min()) for rate in compared if len(rate) > 1), default=math.nan)
    error = float(np.average(np.abs(proba - positive), weights=sample_weight))
    return Outcome(error=error, violation=violation, rates=rates)
