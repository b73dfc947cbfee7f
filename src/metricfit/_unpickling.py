"""Opening pickles: a metric from its record, and what the first two releases pickled from bags of attributes."""

from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from metricfit.metrics import Metric, get
from metricfit.metrics._lookup import restore_metric
from metricfit.metrics._unsaved import UnsavedFunction
from metricfit.storage._records import Record
from metricfit.storage._released import VERSION, Attributes, Bag, estimator_record, metric_record, objective_record
from metricfit.storage.migrations._versions import FORMAT_VERSION, migrate

# The attributes of each released estimator as it was opened, which show whether it has changed since.
_AS_OPENED: WeakKeyDictionary[Any, Record] = WeakKeyDictionary()


def reduced_metric(metric: Metric) -> tuple[Any, ...]:
    return open_metric, (metric._to_record(), FORMAT_VERSION, getattr(metric, "own_function", None))


def open_metric(record: Record, version: int, function: Any) -> Metric:
    metric: Any = get(restore_metric(migrate(record, version)))
    return metric if function is None or isinstance(function, UnsavedFunction) else metric.with_function(function)


def open_released_metric(metric: Any, state: Record) -> None:
    if state.keys() == {"pos_label"}:  # it had no other state, so it was built whole from its name
        _become(metric, metric.with_pos_label(state["pos_label"]))
    else:
        record, function = metric_record(type(metric).__name__, SimpleNamespace(**state))
        _become(metric, open_metric(record, VERSION, function))


def open_released_estimator(model: Any, name: str, state: Record) -> None:
    """Fill an estimator, or a bag, that a release pickled as the named class or as a user's subclass of it."""
    attributes = Attributes(state)
    if attributes.is_fitted():
        present = _build(migrate(estimator_record(model, name, attributes), VERSION))
    else:
        present = _construct(name, attributes.parameters())
    if isinstance(model, Bag):
        _become(model, present)
    else:
        vars(model).update(vars(present))
        for key, value in attributes.unread.items():
            if not (key.endswith("_") and hasattr(model, key)):
                vars(model).setdefault(key, value)
    if attributes.is_fitted():
        _AS_OPENED[model] = dict(vars(model))


def with_held_out_scores(pipeline: Any) -> Any:
    """Return a released command-line model whole, or any other pipeline as it is.

    Its encoder held the classifier's held-out scores, and scikit-learn's ``Pipeline`` opens the two one by one.
    """
    for _, step in pipeline.steps:
        if step not in _AS_OPENED or any(vars(step).get(key) is not was for key, was in _AS_OPENED[step].items()):
            return pipeline
    return _build(migrate(estimator_record(pipeline, "Pipeline", Attributes(vars(pipeline))), VERSION))


def released_objective(state: Record) -> Record:
    """Return the state of an ``Objective`` in the form that it has since."""
    return state | {"$record": objective_record(SimpleNamespace(**state)), "$version": VERSION}


def _build(content: Any) -> Any:
    """Turn each record of an estimator into that estimator, the inner ones first."""
    if isinstance(content, list):
        return list(map(_build, content))
    if not isinstance(content, dict):
        return content
    record = {key: _build(item) for key, item in content.items()}
    if record.keys() != {"kind", "parameters", "fitted"}:
        return record
    cls, parameters = _estimator_class(record["kind"]), record["parameters"]
    if "._" in cls.__module__:  # a user gave it no parameters, so they are as a file has them
        parameters = cls._restored_parameters(parameters)
    elif isinstance(metric := parameters.get("metric"), dict) and metric.get("kind") == "costs":
        parameters["metric"] = restore_metric(metric)  # a migration has put a table's columns in it
    return _construct(record["kind"], parameters)._restore_fitted(record["fitted"])


def _estimator_class(kind: str) -> Any:
    return import_module("metricfit.estimators._stored").class_of(kind)


def _construct(kind: str, parameters: Record) -> Any:
    """A parameter that came later has its default."""
    cls = _estimator_class(kind)
    return cls(**{name: parameters[name] for name in cls._get_param_names() if name in parameters})


def _become(thing: Any, present: Any) -> None:
    """Change an object in place, since the pickle may already have put it in others."""
    thing.__dict__ = dict(vars(present))
    thing.__class__ = type(present)


class _EstimatorBag(Bag):
    def __setstate__(self, state: Record) -> None:
        open_released_estimator(self, type(self).__name__, state)


class _MetricBag(Metric):
    """Python lets an object change its class only for one of the same layout, hence this base."""

    _evaluate: Any = None
    _key: Any = None
    __setstate__: Any = open_released_metric


class _StatelessMetric(Bag):
    """A pickle sets no state on an object that has none, so this is the present metric from the start."""

    def __new__(cls) -> Any:
        return get({"Accuracy": "accuracy", "AveragePrecision": "average_precision", "RocAuc": "roc_auc"}[cls.__name__])


class _ScorerBag(Bag):
    def __setstate__(self, state: Record) -> None:
        _become(self, (state["score"].metric if "score" in state else state["metric"]).scorer)


class _ScoreFunction(Bag):
    """The function inside one of scikit-learn's scorers, which gives what the metric's present scorer does."""

    metric: Metric

    def __call__(self, y_true: Any, answers: Any, sample_weight: Any = None, pos_label: Any = None) -> float:
        if pos_label is not None:  # scikit-learn has turned the scores towards that class
            return self.metric(y_true, answers, sample_weight)
        from sklearn.base import BaseEstimator, ClassifierMixin

        positive = [] if self.metric.pos_label is None else [self.metric.pos_label]

        class Answering(ClassifierMixin, BaseEstimator):
            classes_ = np.unique([*y_true, *positive]) if np.ndim(y_true) == 1 else np.arange(np.shape(y_true)[1])

            def predict(self, X: Any) -> Any:
                return X

            def decision_function(self, X: Any) -> Any:
                return X

        weighted = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self.metric.scorer(Answering(), answers, y_true, **weighted)


_BAGS = {
    _EstimatorBag: """ConstantLabel FairTable GroupedPipeline PairTable PricedPipeline RetunedClassifier TableEncoder
        TextTagger""",
    _MetricBag: """AtTop ClassMetric FunctionMetric LabelMatrix Macro Ndcg PartialAuc ProbabilityMetric QuadraticKappa
        SpanMetric""",
    _StatelessMetric: "Accuracy AveragePrecision RocAuc",
    _ScorerBag: "ContextScorer GroupScorer",
    _ScoreFunction: "ConstrainedScore _ConstrainedScore _Scorer",
    Bag: """Average BinaryEngine Blend Calibration Constraint Contrasts Conventions CostColumns CostEngine CostGame
        CostLoss CutRule DateColumn DirectRule Ensemble FeatureSpace Forecast Forest FreeCountGame GameRule Grid
        GridRule Groups Head HeldOut InputReader JointDecision KappaEngine Kernel LargestRule Layers LightGBM
        MacroEngine NumberColumn Options OutcomeObjective OverGroups Pairs Part Policy Predictor PriceRule
        RankedBatches ResidualRule Scale Stream Survey Table TableReader Tables TangentState TextColumn Training
        Transitions Trees Views XGBoost _Binary _Column _Costs _Levels _MatchingEngine""",
}


def _unpickled_cost(record: Record, function: Any) -> Metric:
    return open_metric(record, VERSION, function)


@cache
def released(name: str) -> Any:
    """Return what stands for a private name of those releases, or None if they pickled no such name."""
    for base, names in _BAGS.items():
        if name in names.split():
            return type(name, (base,), {"__module__": "metricfit.pickled"})
    return {"_Fixed": dict, "unpickled_cost": _unpickled_cost}.get(name)


open_metric.__module__ = "metricfit.pickled"
