"""``AutoMetricClassifier`` as it is stored in a model file."""

from numbers import Integral

import numpy as np
import pandas as pd
from scipy import sparse

from metricfit._checks import Array
from metricfit.auto._classifier import AutoMetricClassifier
from metricfit.auto._ensemble import Ensemble, Part
from metricfit.auto._models import Forest, Layers, Trees
from metricfit.auto._table import Features, TableReader
from metricfit.auto._views import Views
from metricfit.estimators._records import Kind, dump_parameters, restore_parameters
from metricfit.storage._records import Record, check_arrays, field
from metricfit.tables._records import dump_encoder, restore_encoder

# The kind of model that takes each view.
_MODELS: dict[str, type[Trees | Layers | Forest]] = {
    "cells": Trees,
    "additive": Layers,
    "kernel": Layers,
    "dense": Layers,
    "ranks": Forest,
}
_LEADERBOARD = ["score", "weight", "seconds"]


def _parameters(model: AutoMetricClassifier) -> Record:
    return dump_parameters(model) | {"cv": model.cv if isinstance(model.cv, Integral) else 5}  # a splitter is code


def _dump(model: AutoMetricClassifier) -> Record:
    table, ensemble = model._table, model._ensemble
    return {
        "parameters": _parameters(model),
        **model._decision_record(),
        "encoder": table.encoder and dump_encoder(table.encoder),
        "vocabularies": [[name, *words] for name, words in table.vocabularies.items()],
        "sparse": table.is_sparse,
        "centres": table.centres,
        "scales": table.scales,
        "word_weights": table.word_weights,
        "quantiles": ensemble.views.quantiles,
        "has_gaps": ensemble.views.has_gaps,
        "kernel_centres": ensemble.views.centres,
        "whitening": ensemble.views.whitening,
        "members": [
            {"view": part.view, "coef": part.coef, "models": [one.to_record() for one in part.models]}
            for part in ensemble.parts
        ],
        "intercept": ensemble.intercept,
        "leaderboard": {"members": model.leaderboard_.index.tolist(), "values": model.leaderboard_.to_numpy()},
        "importances": model.feature_importances_,
    }


def _build(record: Record) -> AutoMetricClassifier:
    return AutoMetricClassifier(**restore_parameters(record))


def _restore(record: Record) -> AutoMetricClassifier:
    model = _build(record["parameters"])
    model._restore_decision(record)
    model._table = _restore_table(record, model.n_features_in_)
    model._ensemble = _restore_ensemble(record, model._table, model._held_out.scores.shape[1])
    members = pd.Index(field(record["leaderboard"], "members", list[str]), name="member")
    model.leaderboard_ = pd.DataFrame(field(record["leaderboard"], "values", Array), members, _LEADERBOARD)
    model.feature_importances_ = field(record, "importances", Array)
    return model


def _restore_table(record: Record, n_features: int) -> TableReader:
    encoder = field(record, "encoder", dict | None)
    table = TableReader(
        encoder=None if encoder is None else restore_encoder(encoder),
        vocabularies={name: words for name, *words in field(record, "vocabularies", list[list[str]])},
        is_sparse=field(record, "sparse", bool),
        centres=record["centres"],
        scales=record["scales"],
        word_weights=record["word_weights"],
    )
    n_cells, n_words = (0, n_features) if table.is_sparse else (n_features, 0)
    if table.encoder is not None:
        n_cells, n_words = map(len, table.layout())
    check_arrays((table.centres, (n_cells,)), (table.scales, (n_cells,)), (table.word_weights, (n_words,)))
    check_arrays(sound=bool((table.scales > 0).all()))
    return table


def _restore_ensemble(record: Record, table: TableReader, n_outputs: int) -> Ensemble:
    n_cells = len(table.centres)
    views = Views(
        n_levels=table.n_levels(n_cells),
        quantiles=field(record, "quantiles", list[Array]),
        has_gaps=field(record, "has_gaps", Array),
        centres=field(record, "kernel_centres", Array),
        whitening=field(record, "whitening", Array),
    )
    check_arrays(*((one, (2, max(1, one.size // 2))) for one in views.quantiles), (record["intercept"], (n_outputs,)))
    check_arrays(
        sound=len(views.quantiles) == n_cells and views.has_gaps.shape == (n_cells,) and views.has_gaps.dtype == bool
    )
    row = Features(np.zeros((1, n_cells), np.float32), sparse.csr_array((1, len(table.word_weights))))
    n_centres, n_directions = views.whitening.shape
    check_arrays((views.centres, (n_centres, views.dense(row).shape[1])), (views.whitening, (n_centres, n_directions)))
    parts = []
    for member in field(record, "members", list[dict]):
        view, coef = field(member, "view", str), field(member, "coef", float)
        kind, n_inputs = _MODELS[view], getattr(views, view)(row).shape[1]
        models = [kind.from_record(one, n_inputs, n_outputs) for one in field(member, "models", list[dict])]
        check_arrays(sound=len(models) > 0 and 0 < coef < 1e100)
        parts.append(Part(view, coef, models))
    return Ensemble(views, parts, record["intercept"])


KINDS = {"AutoMetricClassifier": Kind(AutoMetricClassifier, _dump, _restore, (_parameters, _build))}
