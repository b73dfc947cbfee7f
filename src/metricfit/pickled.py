"""The names by which pickles find their way into this package. They are a file format: none may be removed.

An estimator or a metric is pickled as a record, which a function here opens. The first two releases pickled private
classes instead. Each of those opens as a bag of attributes, which ``storage._released`` reads, and an object that a
user held then becomes its present equal.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Classes and functions that are pickled by name, wherever they now live.
_HOMES = {
    "": """Equilibrium FairClassifier GraphTagger Matcher MetricClassifier MetricClassifierCV SequenceTagger
        load save solve solve_graph solve_matching""",
    "._unpickling": "open_metric open_released_estimator open_released_metric reduced_metric released_objective",
    ".boosting": "BoostedMetricClassifier Objective",
    ".decisions._tags": "Span",
    ".estimators._stored": "new_estimator",
    ".estimators.fair._report": "FairnessReport Outcome",
    ".estimators.matcher._table": "PairColumns",
    ".metrics": "Abstain ConfusionMetric CostMatrix Metric Ordinal PerOutput Taxonomy get",
    ".metrics._formula": "Formula",
    ".metrics._unsaved": "UnsavedFunction",
    ".report": "Comparison compare plot_abstention plot_fairness plot_loss",
    ".torch": "ChainLoss GraphLoss MatchingLoss MetricLoss",
}
# The files that released pickles name. One that still exists, but has lost a class, imports `__getattr__` from here.
_MODULES = """
    _model_files boosting._backends boosting._classifier boosting._objective boosting._targets decisions._tags
    estimators._classifier estimators._decisions estimators._fair estimators._fair_report estimators._matcher
    estimators._search estimators._streaming estimators._taggers estimators._token_features estimators._training
    estimators.tables estimators.tables._encoder estimators.tables._fair_table estimators.tables._pair_table
    estimators.tables._priced estimators.tables._text_tagger files._models games._batches games._cost games._decoding
    games._equilibrium games._free_count games._losses games._solve games._solve_graph games._solve_matching
    games.graph._solve games.matching._solve metrics._base metrics._confusion metrics._costs metrics._formula
    metrics._lookup metrics._multiclass metrics._outputs metrics._ranking metrics._unsaved problems._solve
    report._comparison report._fairness_plot report._plots solvers._gram torch._compound torch._engines torch._graphs
    torch._loss torch._matching
"""


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"metricfit{home}"), name)
    if not name.startswith("__") and (found := import_module("metricfit._unpickling").released(name)) is not None:
        return found
    raise AttributeError(f"metricfit has no class {name!r}; if a pickle names it, upgrade metricfit.")


class _RemovedModules:
    """An import hook. Python asks it last, so it answers only for files that no longer exist."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.startswith("metricfit.") and name.removeprefix("metricfit.") in _MODULES.split():
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = __getattr__


def answer_old_modules() -> None:
    sys.meta_path.append(_RemovedModules())
