"""The frozen reader of what the first two releases pickled, which was each object's private attributes.

It turns those into the records of format 2, from which the ordinary migrations follow. Parameters, metrics and other
libraries' estimators stay as the objects that they are. Later releases pickle records, so nothing is ever added here.
"""

from collections.abc import Callable
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from metricfit.storage._records import Record
from metricfit.storage.migrations._versions import upgrade_stream

VERSION = 2

# A named tuple was pickled as its arguments.
_TUPLES = {
    "Blend": "weights offset support",
    "Head": "coef intercept rule",
    "Part": "view coef models",
    "Scale": "floor sign",
    "Tables": "regrets actions units",
    "TangentState": "class_counts class_log2_multipliers",
}
# The record of each estimator that has been read, for the one that holds it: a pickle opens the inner ones first.
_RECORDS: WeakKeyDictionary[Any, Record] = WeakKeyDictionary()
_CONVERGENCE = "objective_ dual_gap_ n_iter_"


class Bag:
    """What is left of a private object: the name of its class, its attributes, and the ``arguments`` that built it."""

    arguments: tuple[Any, ...] = ()

    def __new__(cls, *arguments: Any) -> Self:
        bag = super().__new__(cls)
        if arguments:
            vars(bag).update(zip(_TUPLES.get(cls.__name__, "").split(), arguments, strict=False), arguments=arguments)
        return bag


class Attributes:
    """An object's attributes. Those that are left ``unread`` are the user's own."""

    def __init__(self, state: Record) -> None:
        self.state = state
        self.unread = {name: value for name, value in state.items() if name not in ("_boosters", "_sklearn_version")}

    def __getattr__(self, name: str) -> Any:
        if name not in self.state:
            raise AttributeError(f"The pickle lacks the attribute {name!r}, so no release of metricfit wrote it.")
        self.unread.pop(name, None)
        return self.state[name]

    def is_fitted(self) -> bool:
        marks = ("classes_", "coef_", "best_estimator_", "leaderboard_", "columns_", "steps", "encoder", "tagger")
        return any(name in self.state for name in (*marks, "answer"))

    def parameters(self) -> Record:
        return {name: value for name, value in self.state.items() if "_" not in (name[0], name[-1])}


def estimator_record(model: Any, name: str, attributes: Attributes) -> Record:
    """Return the record of a fitted estimator of the named class, and keep it for any estimator that holds this one."""
    read = _several_outputs if hasattr(attributes, "estimators_") else _ESTIMATORS[name]
    _RECORDS[model] = record = _as_in_a_file({"kind": name, **read(attributes)})
    return record


def _as_in_a_file(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key == "parameters" else _as_in_a_file(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_in_a_file, value))
    return value.item() if isinstance(value, np.generic) else value


def _kindless(model: Any) -> Record:
    return {key: value for key, value in _RECORDS[model].items() if key != "kind"}


def _pick(thing: Any, names: str, **later: Any) -> Record:
    """Return the named attributes, and those that came ``later``, which have these values in an older pickle."""
    found = {name: getattr(thing, name) for name in names.split()}
    return found | {name: getattr(thing, name, default) for name, default in later.items()}


def _name(thing: Any) -> str:
    return type(thing).__name__


# Metrics


def metric_record(name: str, m: Any) -> tuple[Record, Any]:
    """Return the record of a metric of the named class, and the Python function that it holds, if any."""
    if name == "ConfusionMetric":
        shared = _pick(m, "greater_is_better pos_label")
        if _name(m._function) == "Formula":
            return {"kind": "formula", "text": m._text, **shared}, None
        bounds = [constraint.text for constraint in m._constraints]
        return {"kind": "function", "name": m._name, "subject_to": bounds, **shared}, m._function
    if name == "FunctionMetric" and m.name is None:
        text = getattr(m.function, "name", "function")  # of one that a model file lost
        return {"kind": "any function", "name": text, **_pick(m, "response classes")}, m.function
    if name in _NAMES:
        return {"kind": "named", "text": _NAMES[name](m), "pos_label": getattr(m, "pos_label", None)}, None
    return _METRICS[name](m), None


_NAMES: dict[str, Callable[[Any], str]] = {
    "AtTop": lambda m: f"{m.name}@{m.amount:.15g}{'%' * m.percent}",
    "AveragePrecision": lambda m: "average_precision",
    "Macro": lambda m: f"macro_{m.binary}",
    "Ndcg": lambda m: "ndcg" if m.k is None else f"ndcg@{m.k}",
    "PartialAuc": lambda m: f"partial_auc@{m.max_fpr!r}",
    "RocAuc": lambda m: "roc_auc",
    "SpanMetric": lambda m: m.text,
}
_METRICS: dict[str, Callable[[Any], Record]] = {
    "Abstain": lambda m: {"kind": "abstain", **_pick(m, "cost label")},
    "ClassMetric": lambda m: {"kind": "classes", "text": str(m.two_classes), **_pick(m, "greater_is_better")},
    "CostMatrix": lambda m: {"kind": "costs", **_pick(m, "costs labels")},
    "FunctionMetric": lambda m: {"kind": "scorer", **_pick(m, "name classes")},
    "LabelMatrix": lambda m: {"kind": "labels", **_pick(m, "whole metrics")},
    "Ordinal": lambda m: {"kind": "ordinal", **_pick(m, "levels power")},
    "PerOutput": lambda m: {"kind": "outputs", **_pick(m, "metrics names weights")},
    "ProbabilityMetric": lambda m: {"kind": "probabilities", **_pick(m, "name classes")},
    "QuadraticKappa": lambda m: {"kind": "qwk", "levels": m.levels},
    "Taxonomy": lambda m: {"kind": "taxonomy", "parents": list(m.parents.items())},
}


# Decisions

_RULES = {
    "CutRule": ("cut", "link"),
    "GameRule": ("game", "costs positions shift per_row"),
    "LargestRule": ("largest", ""),
    "PriceRule": ("prices", "miss alarm"),
}


def _rule(rule: Any) -> Record:
    kind, names = _RULES[_name(rule)]
    return {"kind": kind, **_pick(rule, f"actions temperature {names}")}


def _classifier(m: Any) -> Record:
    columns = {"n_features": m.n_features_in_, "feature_names": getattr(m, "feature_names_in_", None)}
    return {"parameters": m.parameters(), "classes": m.classes_, **columns, "metric": m._metric, "rule": _rule(m._rule)}


def _deciding(m: Any) -> Record:
    rows, report = m._held_out, m.groups_
    groups = rows.groups and _pick(rows.groups, "codes labels names")
    return _classifier(m) | {
        "held_out": _pick(rows, "scores codes weights costs classes levels") | {"groups": groups},
        "class_ratios": m._class_ratios,
        "calibration": _pick(m._calibration, "link slope offsets"),
        "threshold": np.asarray(m._threshold, dtype=np.float64).ravel(),
        "constraints": m.constraints_,
        "held_out_score": m.held_out_score_,
        "group_report": None if report is None else {"columns": list(report), "values": report.to_numpy(np.float64)},
    }


def _decision(m: Any) -> Record:
    """No file held ``models`` or ``columns``: other libraries' classifiers, and the rows that a kernel's was fit on."""
    own = {"output": getattr(m, "_output", None), "models": m.models_, "columns": getattr(m, "_columns", None)}
    return _deciding(m) | _pick(m._scale, "floor sign") | own


def _retuned(m: Any) -> Record:
    parameters = _pick(m, "metric pos_label confidence")
    return _deciding(m) | {"kind": "retuned", "parameters": parameters, "classifier": _RECORDS[m.classifier_]}


def _several_outputs(m: Any) -> Record:
    record = {"parameters": m.parameters(), "metric": m._metric, "outputs": [_RECORDS[one] for one in m.estimators_]}
    if (joint := getattr(m, "_joint", None)) is not None:
        state = {"counts": joint.state.class_counts, "multipliers": joint.state.class_log2_multipliers}
        record["joint"] = _pick(joint, "shift at_least_one") | state
    return record


# Linear, kernel and boosted classifiers


def _metric_classifier(m: Any) -> Record:
    fitted = _pick(m, f"intercept_ threshold_ exact_ constraints_ {_CONVERGENCE}")
    if hasattr(m, "coef_"):
        start = {"stream": _stream(m)} if hasattr(m, "_stream") else {"start": m._start}
        return _classifier(m) | {"fitted": fitted | {"coef_": m.coef_}} | start
    rows = m.support_vectors_
    return _classifier(m) | {
        "fitted": fitted | _pick(m, "support_ dual_coef_ gamma_"),
        "kernel": _pick(m._kernel, "kind gamma degree coef0"),
        "rows": _pick(rows, "data indices indptr") if hasattr(rows, "indptr") else rows,
    }


def _stream(m: Any) -> Record:
    if hasattr(m._stream, "fitted_cut"):
        return upgrade_stream(vars(m._stream), m._metric.pos_label, m.classes_)
    return _pick(m._stream, "weights average squares recent state n_steps seen cost_scales fitted fitted_threshold")


def _search(m: Any) -> Record:
    fitted = _pick(m, "best_index_ best_params_ best_score_ cv_results_")
    return {"parameters": m.parameters(), "fitted": fitted, "best": _kindless(m.best_estimator_)}


def _boosted(m: Any) -> Record:
    return _classifier(m) | {
        "fitted": _pick(m, "smoothing_ n_estimators_ best_score_ constraints_"),
        "exact": getattr(m, "exact_", None),
        "categories": m._categories,
        "dates": getattr(m, "_dates", []),
        "sparse": m._sparse,
        "backend": m._backend,
        "boosters": m._saved,
        **_pick(m._head, "coef intercept"),
    }


def objective_record(m: Any) -> Record:
    """Return what an ``Objective`` has learnt. No file held one."""
    if (outcomes := getattr(m, "_outcomes", None)) is not None:
        if outcomes.head is None:
            return {}
        return _pick(outcomes, "head origin") | {"survey": _survey(outcomes.survey), "grid": _grid(outcomes.grid)}
    if (target := getattr(m, "_target", None)) is not None:  # the first release kept all that it trained on
        head, metric = target.plain, target.data.metric
    else:
        head, metric = getattr(m, "_head", None), getattr(m, "_bound_metric", m.metric)
    head = head and _pick(head, "coef intercept") | {"rule": _as_in_a_file(_rule(head.rule))}
    return {"head": head, "start": getattr(m, "_start", None), "metric": metric}


# Tables


def _column(column: Any) -> Record:
    if _name(column) == "TextColumn":
        return {"kind": "text", **_pick(column, "name categories")}
    record = _pick(column, "name fill mean scale flagged unit", decimal=None, gaps=())
    if _name(column) == "DateColumn":
        return {"kind": "date", **record, **_pick(column, "order", separator="")}
    return {"kind": "number", **record}


def _encoder(m: Any) -> Record:
    conventions = _pick(
        getattr(m, "conventions_", None),
        "",
        **dict.fromkeys(("header_size", "positive")),
        **dict.fromkeys(("exact_labels", "gains", "as_frame"), False),
        **dict.fromkeys(("written", "actions", "other_means"), ()),
    )
    columns = {"columns": list(map(_column, m.columns_)), "left_out": list(m.left_out_.items())}
    held_out = {"held_out": getattr(m, "held_out_", None)}
    return _pick(m, "target missing keep", category=()) | columns | conventions | held_out


def _pipeline(m: Any) -> Record:
    (_, encoder), (_, classifier) = m.steps
    priced = getattr(m, "columns", None)
    costs = priced and _pick(priced, "fixed names factors", decimal=None, own_actions=False)
    return {"kind": "table", **_kindless(encoder), "costs": costs, "classifier": _RECORDS[classifier]}


# The automatic models


def _table_reader(table: Any) -> Record:
    return _pick(table, "centres scales word_weights") | {
        "encoder": None if table.encoder is None else _kindless(table.encoder),
        "vocabularies": [[name, *words] for name, words in table.vocabularies.items()],
        "sparse": table.is_sparse,
    }


def _views(views: Any) -> Record:
    later = {"contrasts": "columns signs zeros", "code_pairs": "columns keys"}
    combinations = {key: _pick(getattr(views, key), names) for key, names in later.items() if hasattr(views, key)}
    return _pick(views, "quantiles has_gaps whitening") | {"kernel_centres": views.centres} | combinations


def _scorer(model: Any) -> Record:
    if _name(model) == "Forest":
        return _pick(model, "feature threshold right roots leaves")
    if _name(model) == "Layers":
        return _pick(model, "coefs intercepts")
    booster = model.booster.booster
    text = booster.model_to_string(num_iteration=booster.current_iteration())
    return {"booster": np.frombuffer(text.encode(), np.uint8), **_pick(model, "coef intercept")}


def _leaderboard(m: Any) -> Record:
    return {"members": m.leaderboard_.index.tolist(), "values": m.leaderboard_.to_numpy()}


def _auto(m: Any) -> Record:
    ensemble = m._ensemble
    members = [_pick(part, "view coef") | {"models": list(map(_scorer, part.models))} for part in ensemble.parts]
    own = {"members": members, "intercept": ensemble.intercept, "importances": m.feature_importances_}
    return _deciding(m) | _table_reader(m._table) | _views(ensemble.views) | own | {"leaderboard": _leaderboard(m)}


def _predictor(predictor: Any) -> Record:
    return _pick(predictor, "view sees_forecast") | {"model": _scorer(predictor.model)}


def _grid(grid: Any) -> Record:
    return _pick(grid, "levels masses tops")


def _survey(survey: Any) -> Record:
    return _pick(survey, "is_convex is_shift_invariant low high start scale unit")


def _forecast_rule(rule: Any) -> Record:
    record = {"predictor": rule.predictor and _predictor(rule.predictor)}
    if _name(rule) == "ResidualRule":
        return record | {"kind": "residuals", "residuals": _grid(rule.residuals), "margins": rule.margins}
    if _name(rule) == "GridRule":
        shared = rule.shared and _pick(rule.shared, "regrets actions")
        return record | {"kind": "grid", "grid": _grid(rule.grid), "shared": shared}
    return record | {"kind": "direct"}


def _regressor(m: Any) -> Record:
    reader, policy, forecast = m._reader, m._policy, m._policy.forecast
    return {
        "parameters": m.parameters(),
        "fitted": _pick(m, "n_features_in_ held_out_score_ dual_gap_"),
        "feature_names": getattr(m, "feature_names_in_", None),
        "metric": m._metric,
        "inputs": _table_reader(reader.table) | _views(reader.views) | _pick(reader, "outside scaling"),
        "survey": _survey(policy.survey),
        "forecast": forecast and {"weights": forecast.weights, "predictors": [*map(_predictor, forecast.predictors)]},
        "rules": list(map(_forecast_rule, policy.rules)),
        **_pick(policy.blend, "weights offset support"),
        "leaderboard": _leaderboard(m),
    }


# Fairness, matching and tagging


def _fair(m: Any) -> Record:
    return {
        "parameters": m.parameters(),
        "criterion": m._criterion,
        "positive": m._positive,
        "groups": m.groups_,
        "sensitive_names": m._sensitive_names,
        "feature_names": getattr(m, "feature_names_in_", None),
        "fitted": _pick(m, f"classes_ coef_ intercept_ multipliers_ flips_ n_features_in_ {_CONVERGENCE}"),
    }


def _fair_table(m: Any) -> Record:
    alternatives = list(map(_kindless, m.alternatives_))
    return {"encoder": _kindless(m.encoder), "classifier": _kindless(m.classifier), "alternatives": alternatives}


def _held_out_result(m: Any) -> Record | None:
    score, reports = getattr(m, "held_out_score_", None), getattr(m, "constraints_", [])
    constraints = [{key: report[key] for key in ("constraint", "value", "bound", "met")} for report in reports]
    return None if score is None else {"score": score, "constraints": constraints}


def _matcher(m: Any) -> Record:
    metric, threshold = getattr(m, "_link_metric", None), getattr(m, "threshold_", None)
    return {
        "parameters": m.parameters(),
        "fitted": _pick(m, f"coef_ unmatched_score_ n_features_in_ {_CONVERGENCE}"),
        "temperature": m._temperature,
        "links": None if metric is None else {"metric": metric, "threshold": threshold},
        "held_out": _held_out_result(m),
    }


def _pair_table(m: Any) -> Record:
    columns = _pick(m.columns, "group left right")
    return {"encoder": _kindless(m.encoder), "matcher": _kindless(m.matcher), "columns": columns, "labels": m.labels}


def _tagger(m: Any) -> Record:
    is_first = hasattr(m, "_weights")
    own = {
        "weights": m._weights if is_first else m._coef,
        "mean_node_weight": m._unit if is_first else m._mean_node_weight,
        "constants": m._constants if is_first else m._has_intercept,
        "temperature": m._temperature,
    }
    return {
        "parameters": m.parameters(),
        "fitted": _pick(m, f"classes_ exact_ {_CONVERGENCE}", C_=m.C) | own,
        "metric": m._metric,
        "features": [space and _pick(space, "width names named") for space in m._spaces],
        "banned": m._transitions and m._transitions.banned,
        "rule": getattr(m, "_rule_parameters", None),
        "held_out": _held_out_result(m),
    }


def _text_tagger(m: Any) -> Record:
    is_tree = _RECORDS[m.tagger]["kind"] == "GraphTagger"
    return _pick(m, "format inputs target") | {"tree": is_tree, "tagger": _kindless(m.tagger)}


_ESTIMATORS: dict[str, Callable[[Any], Record]] = {
    "AutoMetricClassifier": _auto,
    "BoostedMetricClassifier": _boosted,
    "ConstantLabel": lambda m: _pick(m, "classes answer weight"),
    "FairClassifier": _fair,
    "FairTable": _fair_table,
    "GraphTagger": _tagger,
    "GroupedPipeline": _pipeline,
    "Matcher": _matcher,
    "MetricClassifier": _metric_classifier,
    "MetricClassifierCV": _search,
    "MetricDecision": _decision,
    "MetricRegressor": _regressor,
    "PairTable": _pair_table,
    "Pipeline": _pipeline,
    "PricedPipeline": _pipeline,
    "RetunedClassifier": _retuned,
    "SequenceTagger": _tagger,
    "TableEncoder": _encoder,
    "TextTagger": _text_tagger,
}
