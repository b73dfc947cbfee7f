"""Any metric as a JAX loss."""

from metricfit._checks import require

require("jax", "metricfit.jax")

from metricfit.jax._loss import MetricLoss  # noqa: E402

__all__ = ["MetricLoss"]
