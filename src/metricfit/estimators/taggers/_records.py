"""The taggers as they are stored in a model file."""

from dataclasses import asdict
from functools import partial
from typing import Any

from metricfit._checks import Array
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
from metricfit.games.graph._game import node_metric
from metricfit.metrics._lookup import dump_metric, restore_metric
from metricfit.storage._records import Record, built, check_arrays, field

_FITTED = {"classes_": Array, "exact_": bool, **CONVERGENCE}
# The attribute behind each other name in the file, and its type.
_PRIVATE = {
    "weights": ("_weights", Array),
    "temperature": ("_temperature", float),
    "mean_node_weight": ("_unit", float),
    "constants": ("_constants", bool),
}


def _with_pairs(parameters: Record) -> Record:
    forbidden = parameters["forbidden"]
    named = forbidden is None or isinstance(forbidden, str)
    return parameters if named else parameters | {"forbidden": [tuple(pair) for pair in forbidden]}


def _dump(model: Tagger) -> Record:
    return {
        "parameters": _with_pairs(dump_parameters(model)),
        "fitted": dump_fitted(model, _FITTED) | {name: getattr(model, own) for name, (own, _) in _PRIVATE.items()},
        "metric": dump_metric(model._metric),
        "features": [space and asdict(space) for space in model._spaces],
        "banned": model._transitions and model._transitions.banned,
    }


def _restore(cls: type, record: Record) -> Any:
    model = cls(**_with_pairs(restore_parameters(record["parameters"])))
    restore_fitted(model, record["fitted"], _FITTED)
    for name, (own, hint) in _PRIVATE.items():
        setattr(model, own, field(record["fitted"], name, hint))
    model._metric = node_metric(restore_metric(record["metric"]))
    nodes, edges = (None if space is None else built(FeatureSpace, space) for space in record["features"])
    model._spaces, banned = (nodes, edges), field(record, "banned", Array | None)
    model._transitions = None if banned is None else Transitions(banned)

    k, n_actions = len(model.classes_), len(model._metric.cost_table(model.classes_.tolist()).actions)
    size = k * model._n_node_rows + k * k * (1 + (edges.width if edges else 0))
    check_arrays(
        (model._weights, (size,)),
        sound=k >= 2
        and model.classes_.ndim == 1
        and 0 <= model._temperature <= 1
        and model._unit > 0
        and all(map(_is_sound, filter(None, (nodes, edges))))
        and (banned is None or (banned.dtype == bool and banned.shape == (n_actions + 1, n_actions + 1))),
    )
    return model


def _is_sound(space: FeatureSpace) -> bool:
    if space.names is None:
        return space.width >= 0 and not space.named
    return len(space.names) == space.width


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
