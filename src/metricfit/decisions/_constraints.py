"""What the user hears of constraints: that they are not met, or that there are none to be confident of."""

from collections.abc import Sequence
from typing import Any

from metricfit._checks import check_confidence
from metricfit.metrics._base import ConstraintReport, Metric


def shortfall(reports: Sequence[ConstraintReport]) -> float:
    """Return by how much the constraints are missed, in all."""
    return sum(abs(report["value"] - report["bound"]) for report in reports if not report["met"])


def unmet_message(
    reports: Sequence[ConstraintReport],
    rows: str = "",
    confidence: float | None = None,
    remedy: str = "Loosen a bound.",
) -> str:
    """``rows`` names what they were judged on, such as "held-out rows"."""
    reached = "; ".join(f"{report['constraint']} (best value reached: {report['value']:.4g})" for report in reports)
    margin = "" if confidence is None else f" with confidence {confidence:g}"
    where = f" on the {rows}" if rows else ""
    return f"The constraints cannot all be met{margin}{where}: {reached}. {remedy}"


def unmet(reports: Sequence[ConstraintReport]) -> list[str]:
    """Return a warning if any constraint is missed."""
    return [] if all(report["met"] for report in reports) else [unmet_message(reports)]


def check_confidence_for(confidence: Any, metric: Metric) -> None:
    """Also refuse a confidence that has no constraint to act on."""
    check_confidence(confidence)
    if confidence is not None and not metric.constraints:
        raise ValueError(
            f"confidence={confidence:g} has no effect, since {str(metric)!r} has no constraint; leave it out, or add "
            "one, as in 'precision given recall >= 0.8'."
        )
