"""Train a model on the metric it will be judged by."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metricfit import metrics
    from metricfit.estimators._classifier import MetricClassifier
    from metricfit.estimators._fair import FairClassifier
    from metricfit.estimators._matcher import Matcher
    from metricfit.estimators._search import MetricClassifierCV
    from metricfit.estimators._taggers import GraphTagger, SequenceTagger
    from metricfit.files._models import load, save
    from metricfit.games._equilibrium import Equilibrium
    from metricfit.games._solve import solve
    from metricfit.games._solve_graph import solve_graph
    from metricfit.games._solve_matching import solve_matching

__version__ = "0.1.0"
__all__ = [
    "Equilibrium",
    "FairClassifier",
    "GraphTagger",
    "Matcher",
    "MetricClassifier",
    "MetricClassifierCV",
    "SequenceTagger",
    "load",
    "metrics",
    "save",
    "solve",
    "solve_graph",
    "solve_matching",
]

# Names load on first use: scikit-learn alone takes longer to import than `metricfit --help` may.
_HOMES = {
    "Equilibrium": "games._equilibrium",
    "FairClassifier": "estimators._fair",
    "GraphTagger": "estimators._taggers",
    "Matcher": "estimators._matcher",
    "MetricClassifier": "estimators._classifier",
    "MetricClassifierCV": "estimators._search",
    "SequenceTagger": "estimators._taggers",
    "load": "files._models",
    "save": "files._models",
    "solve": "games._solve",
    "solve_graph": "games._solve_graph",
    "solve_matching": "games._solve_matching",
}


def __getattr__(name: str) -> Any:
    if name in ("boosting", "metrics", "report"):
        return import_module(f"metricfit.{name}")
    if name in _HOMES:
        return getattr(import_module(f"metricfit.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'metricfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
