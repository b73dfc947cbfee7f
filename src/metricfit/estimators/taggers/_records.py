"""The taggers as they are stored in a model file."""

from functools import partial
from typing import Any

from metricfit._checks import Array
from metricfit.decisions._tags import tagger_metric
from metricfit.estimators._held_out_records import dump_held_out, restore_held_out
from metricfit.estimators._records import (
    CONVERGENCE,
    Kind,
    dump_fitted,
    dump_parameters,
    restore_fitted,
    restore_parameters,
)
from metricfit.estimators.taggers._base import Tagger
from metricfit.estimators.taggers._features import FeatureSpace
from metricfit.estimators.taggers._taggers import GraphTagger, SequenceTagger
from metricfit.estimators.taggers._text import TextTagger
from metricfit.games.graph._decoding import Transitions
from metricfit.metrics._lookup import dump_metric, restore_metric
from metricfit.storage._records import Record, check_arrays, field

_FITTED = {"classes_": Array, "exact_": bool, **CONVERGENCE}


def _with_pairs(parameters: Record) -> Record:
    forbidden = parameters["forbidden"]
    named = forbidden is None or isinstance(forbidden, str)
    return parameters if named else parameters | {"forbidden": [tuple(pair) for pair in forbidden]}


def _dump_space(space: FeatureSpace | None) -> Record | None:
    return None if space is None else {"width": space.width, "names": space.names, "named": space.named}


def _restore_space(record: Record) -> FeatureSpace:
    names = field(record, "names", list[str] | None)
    space = FeatureSpace(field(record, "width", int), names, field(record, "named", bool))
    check_arrays(sound=(space.width >= 0 and not space.named) if names is None else len(names) == space.width)
    return space


def _dump(model: Tagger) -> Record:
    return {
        "parameters": _with_pairs(dump_parameters(model)),
        "fitted": {
            **dump_fitted(model, _FITTED),
            "weights": model._coef,
            "temperature": model._temperature,
            "mean_node_weight": model._mean_node_weight,
            "constants": model._has_intercept,
            "C_": model.C_,
        },
        "metric": dump_metric(model._metric),
        "features": [_dump_space(space) for space in model._spaces],
        "banned": model._transitions and model._transitions.banned,
        "rule": model._rule_parameters,
        "held_out": dump_held_out(model.held_out_score_, model.constraints_),
    }


def _restore(cls: type, record: Record) -> Any:
    model = cls(**_with_pairs(restore_parameters(record["parameters"])))
    fitted = {"C_": model.C} | record["fitted"]
    restore_fitted(model, fitted, _FITTED | {"C_": float})
    model._coef = field(fitted, "weights", Array)
    model._temperature = field(fitted, "temperature", float)
    model._mean_node_weight = field(fitted, "mean_node_weight", float)
    model._has_intercept = field(fitted, "constants", bool)
    model._metric = tagger_metric(restore_metric(record["metric"]), model._chains)
    nodes, edges = record["features"]
    model._spaces = _restore_space(nodes), None if edges is None else _restore_space(edges)
    banned = field(record, "banned", Array | None)
    model._transitions = None if banned is None else Transitions(banned)
    model.held_out_score_, model.constraints_ = restore_held_out(record.get("held_out"))

    n_classes = len(model.classes_)
    n_tables = 1 if edges is None else 1 + model._spaces[1].width
    size = n_classes * model._n_node_rows + n_classes**2 * n_tables
    check_arrays((model._coef, (size,)), sound=n_classes >= 2 and model.classes_.ndim == 1)
    check_arrays(sound=0 <= model._temperature <= 1 and model._mean_node_weight > 0)
    model._rule_parameters = None
    rule = model._rule()
    if rule is not None:
        check_arrays((record["rule"], rule.parameters.shape))
        model._rule_parameters = record["rule"]
    side = len(model._cost_table(rule).actions) + 1
    check_arrays(sound=banned is None or (banned.dtype == bool and banned.shape == (side, side)))
    return model


def _dump_text(model: TextTagger) -> Record:
    layout = {"format": model.format, "inputs": list(model.inputs), "target": model.target}
    return {**layout, "tree": isinstance(model.tagger, GraphTagger), "tagger": _dump(model.tagger)}


def _restore_text(record: Record) -> TextTagger:
    tagger = _restore(GraphTagger if record["tree"] else SequenceTagger, record["tagger"])
    columns = [field(record, "target", int), *field(record, "inputs", list[int])]
    sound = len(columns) > 1 and min(columns) >= 0
    check_arrays(sound=sound and record["format"] in ("conll", "conllu"))
    return TextTagger(tagger, record["format"], record["inputs"], record["target"])


KINDS = {
    "SequenceTagger": Kind(SequenceTagger, _dump, partial(_restore, SequenceTagger)),
    "GraphTagger": Kind(GraphTagger, _dump, partial(_restore, GraphTagger)),
    "TextTagger": Kind(TextTagger, _dump_text, _restore_text),
}
