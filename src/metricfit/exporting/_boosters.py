"""The trees of a boosted classifier, read from their library's own form."""

import json
from typing import Any

import numpy as np

from metricfit._checks import Array
from metricfit.exporting._tensor import NotExportable
from metricfit.learning.trees._boosters import Boosters
from metricfit.model._trees import Trees
from metricfit.storage._lightgbm_text import read_trees

_ZERO = float(np.float32(1e-35))


def trees_of(boosters: Boosters) -> list[Trees]:
    if boosters.backend == "lightgbm":
        return list(map(_of_lightgbm, boosters.saved))
    return [_of_xgboost(json.loads(one.booster.save_raw("json"))["learner"]) for one in boosters.parsed(1)]


def _of_lightgbm(saved: Array) -> Trees:
    text = saved.tobytes().decode()
    for option in ("linear_tree", "zero_as_missing"):
        if f"[{option}: 1]" in text:
            raise NotExportable(f"its trees were grown with {option}; fit it without that in params")
    fields = read_trees(text)
    # LightGBM takes a value of this size for 0, even at the threshold that parts 0 from the negative numbers.
    fields["threshold"][fields["threshold"] == -_ZERO] = np.nextafter(-_ZERO, -1)
    return Trees(**fields)


def _of_xgboost(learner: dict[str, Any]) -> Trees:
    """XGBoost goes left below a threshold, and right for a category in the set, so a set's sides change places."""
    booster, shape = learner["gradient_booster"], learner["learner_model_param"]
    if booster["name"] == "gblinear":
        raise NotExportable("it was fitted with the booster 'gblinear'; fit a MetricClassifier for a linear model")
    model, n_scores = booster.get("gbtree", booster)["model"], max(1, int(shape["num_class"]))
    weights = booster.get("weight_drop") or model.get("weight_drop") or [1.0] * len(model["trees"])
    parts: list[tuple[Array, ...]] = []
    n_nodes = 0
    for tree, score, weight in zip(model["trees"], model["tree_info"], weights, strict=True):
        if int(tree["tree_param"]["size_leaf_vector"]) > 1:
            raise NotExportable("its trees were grown with multi_strategy; fit it without that in params")
        children = np.maximum(np.array([tree["left_children"], tree["right_children"]]).T, 0)
        values, is_split = np.array(tree["split_conditions"], np.float32).astype(np.float64), children[:, 0] > 0
        # A tree of one leaf becomes a split with that leaf on both sides.
        splits, places = np.flatnonzero(is_split) if is_split[0] else [0], np.cumsum(is_split)
        children = np.where(is_split[children], places[children] - places[:, None], ~(n_nodes + children))
        set_sizes, sets = np.zeros(len(values), np.intp), [np.empty(0, np.uint32)]
        for at, first, size in zip(*(tree[f"categories_{key}"] for key in ("nodes", "segments", "sizes")), strict=True):
            codes = tree["categories"][first : first + size]
            set_sizes[at] = max(codes, default=0) // 32 + 1
            is_member = np.isin(np.arange(32 * set_sizes[at]), codes)
            sets += [np.packbits(is_member, bitorder="little").view("<u4")] * bool(is_split[at])
        is_set = set_sizes > 0
        children[is_set] = children[is_set, ::-1]
        gaps_go_left, leaves = np.array(tree["default_left"]) != is_set, np.zeros((len(values), n_scores))
        leaves[~is_split, score] = weight * values[~is_split]
        each = np.array(tree["split_indices"]), np.nextafter(values, -np.inf), gaps_go_left, children, set_sizes
        parts.append((np.array([len(splits)]), *(own[splits] for own in each), np.concatenate(sets), leaves))
        n_nodes += len(values)
    return Trees(int(shape["num_feature"]), n_scores, *map(np.concatenate, zip(*parts, strict=True)))
