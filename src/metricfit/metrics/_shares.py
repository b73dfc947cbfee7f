"""A metric that counts rows, restated for a share of those rows."""

import re

import numpy as np

from metricfit.metrics._base import Metric
from metricfit.metrics._class_metric import ClassMetric
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._counts import COUNT_NAMES, Counts, apply
from metricfit.metrics._formula import Formula
from metricfit.metrics._lookup import get

_COUNT = re.compile(rf"\b({'|'.join(COUNT_NAMES)})\b", re.IGNORECASE)


def for_share(metric: Metric, share: float) -> Metric:
    """Return the metric that asks the same of ``share`` of the rows as this one asks of them all.

    On 80% of the rows, ``pp <= 400`` allows 320 flags, and ``precision@400`` looks at the top 320. A metric of rates
    is returned as it is.
    """
    if metric.n_top(1) is not None and (top := re.fullmatch(r"(\w+@)(\d+)", str(metric))):
        return get(f"{top[1]}{max(1, round(share * int(top[2])))}").with_pos_label(metric.pos_label)
    binary = metric.two_classes if isinstance(metric, ClassMetric) else metric
    if share == 1 or not isinstance(binary, ConfusionMetric):
        return metric
    formulas = [binary.formula, *(constraint.formula for constraint in binary.constraints)]
    if not any(formula and _depends_on_size(formula) for formula in formulas):
        return metric

    def restated(text: str, formula: Formula) -> str:
        return _COUNT.sub(rf"(\1/{float(share)!r})", text) if _depends_on_size(formula) else text

    twin = ConfusionMetric(
        restated(binary.formula.text, binary.formula) if binary.formula else binary._function,
        binary.greater_is_better,
        subject_to=[restated(constraint.text, constraint.formula) for constraint in binary.constraints],
        pos_label=binary.pos_label,
    )
    return twin if binary is metric else ClassMetric(twin)


def _depends_on_size(formula: Formula) -> bool:
    cells = np.random.default_rng(0).uniform(1, 100, (4, 3, 8))
    once, twice = (apply(formula, Counts.of_groups(Counts(*(factor * cells)))) for factor in (1, 2))
    return not np.allclose(once, twice, rtol=1e-9, atol=0, equal_nan=True)
