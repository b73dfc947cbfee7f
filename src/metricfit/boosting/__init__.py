"""Boosted trees on any metric, with LightGBM or XGBoost."""

from metricfit.estimators.boosted._classifier import BoostedMetricClassifier
from metricfit.estimators.boosted._objective import Objective

__all__ = ["BoostedMetricClassifier", "Objective"]
