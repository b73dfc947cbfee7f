"""The scores of linear, kernel, boosted and blended models."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import cache, reduce
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from metricfit.estimators.classifier._kernels import KernelExpansion
from metricfit.exporting._blocks import ColumnBlocks
from metricfit.exporting._boosters import trees_of
from metricfit.exporting._features import TensorViews, linear_blocks, read_features, tree_matrix
from metricfit.exporting._inputs import GraphInputs
from metricfit.exporting._tensor import NotExportable, Traced, take, tensor
from metricfit.exporting._trees import leaves_reached, tree_sums
from metricfit.learning.trees._boosters import Boosters
from metricfit.model._ensemble import Blend, Ensemble
from metricfit.model._features import Features, TableReader
from metricfit.model._model import Linear
from metricfit.model._scorers import BoostedTrees, Forest, Layers, TreesOnStatistics
from metricfit.model._trees import Trees
from metricfit.model._views import Views, _squared_distances


def unknown(what: str, part: Any) -> NotExportable:
    return NotExportable(f"its {what}, a {type(part).__name__}, has no counterpart in the file")


def scores_of(scorer: Any, inputs: GraphInputs) -> Traced:
    if isinstance(scorer, Ensemble):
        note_landmarks(inputs, scorer.table, scorer.views, [scorer.blend])
        return blended(scorer.blend, viewer(scorer.views, read_features(inputs, scorer.table)))
    if isinstance(scorer, Boosters):
        return _boosted(scorer, inputs)
    if not isinstance(scorer, Linear | KernelExpansion):
        raise unknown("scorer", scorer)
    X, order = linear_blocks(inputs) if inputs.schema else (ColumnBlocks(inputs.numbers(inputs.features)), slice(None))
    if isinstance(scorer, Linear):
        sizes = abs(scorer.coef).max(axis=0) * np.sqrt(scorer.coef.shape[1])
        for name, size in zip(() if inputs.schema else inputs.features, sizes, strict=False):
            inputs.landmarks[name].append(np.linspace(-3, 3, 13) / max(size, 1e-12))
        return X @ scorer.coef.T[order] + scorer.intercept
    kernel, rows = scorer.kernel, scorer.support_vectors
    if kernel.kind not in ("rbf", "poly"):
        raise NotExportable(f"its kernel is {kernel.kind!r}; fit it with kernel='rbf' or 'poly'")
    rows = (rows.toarray() if sparse.issparse(rows) else rows)[:, order]
    for name, values in zip(() if inputs.schema else inputs.features, rows.T, strict=False):
        inputs.landmarks[name].append(values)
    dense, centre = X.with_columns(np.arange(rows.shape[1]))[0], rows.sum(axis=0) / max(1, len(rows))
    if kernel.kind == "rbf":
        values = np.exp(-kernel.gamma * _squared_distances(dense - centre, rows - centre))
    else:
        values = (kernel.gamma * (dense @ rows.T) + kernel.coef0) ** kernel.degree
    return values @ scorer.dual_coef.T + scorer.intercept


def _boosted(scorer: Boosters, inputs: GraphInputs) -> Traced:
    X, folds, is_xgboost = tree_matrix(inputs), trees_of(scorer), scorer.backend == "xgboost"
    for place, name in enumerate(inputs.schema.names if inputs.schema else inputs.features):
        inputs.landmarks[name] += [_thresholds(trees, place) for trees in folds]
    if is_xgboost:
        X = (np.where(X == 0, np.nan, X) if scorer.is_sparse else X).astype(np.float32).astype(np.float64)
    if len(coded := np.concatenate([trees.feature[trees.set_sizes > 0] for trees in folds])):
        # A code is the whole part of a value, which only LightGBM rounds up to 0.
        codes = np.floor(X if is_xgboost else np.where(abs(X) < 1, 0, X))
        X = np.where(np.isin(range(X.shape[1]), coded), codes, X)
    total = reduce(add, (tree_sums(trees, X) for trees in folds))
    return total @ (scorer.coef.T / len(folds)) + scorer.intercept


def _thresholds(trees: Trees, feature: int) -> Any:
    return trees.threshold[(trees.feature == feature) & (trees.set_sizes == 0) & (abs(trees.threshold) < 1e29)]


def note_landmarks(inputs: GraphInputs, reader: TableReader, views: Views, blends: list[Blend]) -> None:
    """Note each column's quantiles, and the thresholds of the trees that take it as it is."""
    parts = [part for blend in blends for part in blend.parts if part.view != "ranks"]
    trees = [part.models[0].trees for part in parts if isinstance(part.models[0], BoostedTrees)]
    sources, firsts = np.unique(reader.sources().cells, return_index=True)
    for source, cell in zip(sources, firsts, strict=True):
        marks = [views.quantiles[cell][0], *(_thresholds(own, cell) for own in trees)]
        name = (reader.schema.names if reader.schema else inputs.features)[source]
        inputs.landmarks[name] += [own * reader.scales[cell] + reader.centres[cell] for own in marks]


def viewer(views: Views, features: Features) -> Callable[[str], ColumnBlocks]:
    own = TensorViews(**{field.name: getattr(views, field.name) for field in fields(views)})
    return cache(lambda name: own.view(name, features))


def blended(blend: Blend, view: Callable[[str], ColumnBlocks], dtype: Any = np.float32) -> Traced:
    """As ``Blend.scores``. Trees that take float32 add up in ``dtype``."""
    total = tensor(blend.intercept[None])
    for name, coef, models in blend.parts:
        if all(isinstance(model, Layers) and len(model.coefs) == 1 for model in models):  # their mean is linear too
            means = (np.mean([getattr(model, own)[0] for model in models], axis=0) for own in ("coefs", "intercepts"))
            models = [Layers(*([mean] for mean in means))]
        total = total + coef / len(models) * reduce(add, (_member(model, view(name), dtype) for model in models))
    return total


def _member(model: Any, X: Any, dtype: Any) -> Any:
    if isinstance(model, Layers):
        return model.scores(X)
    if isinstance(model, TreesOnStatistics):
        plain, pairs = X.parts
        found = take(model.statistics, pairs.places).reshape((-1, pairs.places.shape[1] * model.statistics.shape[1]))
        return _member(model.boosted, ColumnBlocks(plain, found), dtype)
    if not isinstance(model, BoostedTrees | Forest):
        raise unknown("member", model)
    dense, feature = X.with_columns(model.trees.feature)
    trees, dense = replace(model.trees, feature=feature), dense.astype(np.promote_types(dense.dtype, dtype))
    if isinstance(model, BoostedTrees):
        return tree_sums(trees, dense) @ model.coef.T + model.intercept
    if model.n_outputs > 1:
        return np.log(take(trees.leaves, leaves_reached(trees, dense)).sum(axis=1) + 0.5)
    votes = tree_sums(replace(trees, n_scores=1, leaves=trees.leaves[:, 1:]), dense)
    return np.log((votes + 0.5) / (len(trees.sizes) + 0.5 - votes))
