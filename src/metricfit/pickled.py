"""The names by which pickles find this package's classes, wherever they now live. Internal: import nothing from here.

A pickle names each class by its module. Public classes give their public module, and private ones give this one, so
that files can move. The first release gave the files themselves; each of those that is gone is answered from here.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_HOMES = {
    "_model_files": ["load", "save"],
    "model._contrasts": ["Contrasts"],
    "model._ensemble": ["Ensemble", "Part"],
    "model._forest": ["Forest"],
    "model._scorers": ["Layers", "Trees"],
    "model._pairs": ["Pairs"],
    "model._features": ["TableReader"],
    "model._views": ["Views"],
    "model.forecasts._inputs": ["InputReader"],
    "model.forecasts._policy": ["Blend", "Policy"],
    "model.forecasts._rules": ["DirectRule", "Forecast", "GridRule", "Predictor", "ResidualRule"],
    "learning.trees._backends": ["LightGBM", "XGBoost"],
    "estimators.boosted._outcome_objective": ["OutcomeObjective"],
    "learning.trees._target": ["Head"],
    "decisions._calibration": ["Calibration"],
    "decisions._joint": ["JointDecision"],
    "decisions._prices": ["PriceRule"],
    "model._rules": ["CutRule", "GameRule", "LargestRule"],
    "estimators._constant": ["ConstantLabel"],
    "learning._held_out": ["Groups", "HeldOut"],
    "estimators.classifier._classifier": ["MetricClassifier"],
    "estimators.classifier._priced": ["PricedPipeline"],
    "estimators.classifier._search": ["MetricClassifierCV"],
    "estimators.classifier._streaming": ["Stream"],
    "estimators.decision._grouped": ["GroupedPipeline"],
    "estimators.decision._responses": ["Scale"],
    "estimators.decision._retuned": ["ScoreScale", "RetunedClassifier"],
    "estimators.fair._classifier": ["FairClassifier"],
    "estimators.fair._report": ["FairnessReport", "Outcome"],
    "estimators.fair._table": ["FairTable"],
    "estimators.matcher._matcher": ["Matcher"],
    "estimators.matcher._table": ["PairColumns", "PairTable"],
    "estimators.taggers._features": ["FeatureSpace", "_Fixed"],
    "estimators.taggers._taggers": ["GraphTagger", "SequenceTagger"],
    "estimators.taggers._text": ["TextTagger"],
    "games.cost._game": ["CostGame"],
    "games.free_count._game": ["FreeCountGame", "Table"],
    "games.graph._decoding": ["Transitions"],
    "games.graph._solve": ["solve_graph"],
    "games.matching._solve": ["solve_matching"],
    "games.outcome._grid": ["Grid", "Tables"],
    "games.outcome._survey": ["Survey"],
    "games.tangent._game": ["TangentState"],
    "metrics._class_metric": ["_ConstrainedScore", "ClassMetric"],
    "metrics._costs": ["Accuracy"],
    "metrics._decision_cost": ["unpickled_cost"],
    "metrics._formula": ["Average", "Constraint", "Formula", "OverGroups"],
    "metrics._functions": ["FunctionMetric"],
    "metrics._multiclass": ["Macro", "QuadraticKappa"],
    "metrics._ndcg": ["Ndcg"],
    "metrics._outputs": ["LabelMatrix"],
    "metrics._probabilities": ["ProbabilityMetric"],
    "metrics._ranking": ["AtTop", "AveragePrecision", "PartialAuc", "RocAuc", "_Scorer", "_TopHeavy"],
    "metrics._scorers": ["ConstrainedScore", "ContextScorer", "GroupScorer"],
    "metrics._spans": ["SpanMetric"],
    "metrics._unsaved": ["UnsavedFunction"],
    "problems._solve": ["solve"],
    "solvers.spaces._gram": ["Kernel"],
    "model.schema._columns": ["DateColumn", "NumberColumn", "TextColumn"],
    "model.schema._cost_columns": ["CostColumns"],
    "model.schema._encoder": ["Conventions", "Conventions", "TableEncoder"],
    "torch._matching": ["_MatchingEngine"],
}
_OLD_MODULES = {
    "boosting._backends",
    "boosting._classifier",
    "boosting._objective",
    "boosting._targets",
    "estimators._training",
    "estimators._classifier",
    "estimators._decisions",
    "estimators._fair",
    "estimators._fair_report",
    "estimators._matcher",
    "estimators._search",
    "estimators._streaming",
    "estimators._taggers",
    "estimators._token_features",
    "estimators.tables",
    "estimators.tables._encoder",
    "estimators.tables._fair_table",
    "estimators.tables._pair_table",
    "estimators.tables._priced",
    "estimators.tables._text_tagger",
    "files",
    "files._models",
    "games._batches",
    "games._cost",
    "games._decoding",
    "games._free_count",
    "games._solve",
    "games._solve_graph",
    "games._solve_matching",
    "solvers._gram",
    "torch._compound",
    "torch._engines",
}
# Classes of the first release that are gone. Their owners read what they need of them in `__setstate__`.
_RETIRED = {
    "BinaryEngine",
    "CostEngine",
    "KappaEngine",
    "MacroEngine",
    "Options",
    "RankedBatches",
    "_Binary",
    "_Column",
    "_Costs",
    "_Levels",
}


class Retired:
    """What is left of an object whose class is gone: its attributes."""

    def __init__(self, *arguments: Any) -> None:
        pass


def __getattr__(name: str) -> Any:
    if name in _RETIRED:
        return Retired
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"metricfit.{home}"), name)
    raise AttributeError(f"metricfit has no class {name!r}; if a pickle names it, upgrade metricfit.")


class _OldModules:
    """An import hook. Python asks it last, so it answers only for files that no longer exist."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.startswith("metricfit.") and name.removeprefix("metricfit.") in _OLD_MODULES:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = __getattr__


def answer_old_modules() -> None:
    sys.meta_path.append(_OldModules())
