"""Plots, and comparisons of a model with its plain rivals."""

from metricfit.report._comparison import Comparison, compare
from metricfit.report._plots import plot_abstention, plot_fairness, plot_loss

__all__ = ["Comparison", "compare", "plot_abstention", "plot_fairness", "plot_loss"]
