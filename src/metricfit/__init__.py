"""Train a model on the metric it will be judged by."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from metricfit._version import __version__ as __version__
from metricfit.pickled import answer_old_modules as _answer_old_modules

if TYPE_CHECKING:
    from metricfit import metrics
    from metricfit._model_files import load, save
    from metricfit.estimators.auto._classifier import AutoMetricClassifier
    from metricfit.estimators.classifier._classifier import MetricClassifier
    from metricfit.estimators.classifier._search import MetricClassifierCV
    from metricfit.estimators.decision._decision import MetricDecision
    from metricfit.estimators.fair._classifier import FairClassifier
    from metricfit.estimators.matcher._matcher import Matcher
    from metricfit.estimators.regressor._regressor import MetricRegressor
    from metricfit.estimators.taggers._taggers import GraphTagger, SequenceTagger
    from metricfit.exporting._export import export
    from metricfit.games._equilibrium import Equilibrium
    from metricfit.games.graph._solve import solve_graph
    from metricfit.games.matching._solve import solve_matching
    from metricfit.problems._solve import solve

__all__ = [
    "AutoMetricClassifier",
    "Equilibrium",
    "FairClassifier",
    "GraphTagger",
    "Matcher",
    "MetricClassifier",
    "MetricClassifierCV",
    "MetricDecision",
    "MetricRegressor",
    "SequenceTagger",
    "export",
    "load",
    "metrics",
    "save",
    "solve",
    "solve_graph",
    "solve_matching",
]

# Names load on first use: scikit-learn alone takes longer to import than `metricfit --help` may.
_HOMES = {
    "AutoMetricClassifier": "estimators.auto._classifier",
    "Equilibrium": "games._equilibrium",
    "FairClassifier": "estimators.fair._classifier",
    "GraphTagger": "estimators.taggers._taggers",
    "Matcher": "estimators.matcher._matcher",
    "MetricClassifier": "estimators.classifier._classifier",
    "MetricClassifierCV": "estimators.classifier._search",
    "MetricDecision": "estimators.decision._decision",
    "MetricRegressor": "estimators.regressor._regressor",
    "SequenceTagger": "estimators.taggers._taggers",
    "export": "exporting._export",
    "load": "_model_files",
    "save": "_model_files",
    "solve": "problems._solve",
    "solve_graph": "games.graph._solve",
    "solve_matching": "games.matching._solve",
}

_answer_old_modules()


def __getattr__(name: str) -> Any:
    if name in ("boosting", "metrics", "report"):
        return import_module(f"metricfit.{name}")
    if name in _HOMES:
        return getattr(import_module(f"metricfit.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'metricfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
