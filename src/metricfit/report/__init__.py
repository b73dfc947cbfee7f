"""Plots, and comparisons of a model with its plain rivals."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metricfit.report._comparison import Comparison, compare
    from metricfit.report._plots import plot_abstention, plot_fairness, plot_loss

__all__ = ["Comparison", "compare", "plot_abstention", "plot_fairness", "plot_loss"]


def __getattr__(name: str) -> Any:
    """Names load on first use, since ``metricfit predict`` imports this package and needs none of them."""
    if name not in __all__:
        raise AttributeError(f"module 'metricfit.report' has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'_plots' if name.startswith('plot') else '_comparison'}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
