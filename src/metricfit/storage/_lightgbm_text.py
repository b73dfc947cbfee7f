"""LightGBM's text as the record of our own trees. Fits use it, and so does the migration of files that held it."""

import re
from typing import Any

import numpy as np

from metricfit._checks import Array
from metricfit.storage._records import Record, check_arrays

# The bits of a split's decision_type.
_IS_CATEGORICAL, _DEFAULTS_LEFT, _KNOWS_NAN = 1, 2, 8
_LINE = re.compile(r"^(\w+)=(.*)$", re.MULTILINE)
# A tree of one leaf becomes a split with that leaf on both sides.
_STUMP = {"split_feature": "0", "threshold": "0", "decision_type": "0", "left_child": "-1", "right_child": "-1"}


def read_trees(text: str) -> Record:
    """Return the fields of ``Trees``, for a booster with neither linear leaves nor ``zero_as_missing``."""
    head, *bodies = text[: text.index("\nend of trees")].split("\nTree=")
    header = dict(_LINE.findall(head))
    trees = [dict(_LINE.findall(body)) for body in bodies]
    trees = [tree | _STUMP if tree["num_leaves"] == "1" else tree for tree in trees]

    def joined(name: str, dtype: Any = np.int64) -> Array:
        return np.array(" ".join(tree.get(name, "") for tree in trees).split(), dtype)

    n_leaves, decision, threshold = joined("num_leaves"), joined("decision_type"), joined("threshold", np.float64)
    sizes, is_set = np.maximum(n_leaves - 1, 1), decision & _IS_CATEGORICAL > 0
    check_arrays(sound=sizes.sum() == len(decision) and bool((sizes <= len(decision)).all()))
    places = np.arange(len(decision)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    first_leaves = np.repeat(np.cumsum(n_leaves) - n_leaves, sizes)
    children = np.array([joined("left_child"), joined("right_child")])
    set_sizes, steps = np.zeros(len(decision), np.int64), np.diff(joined("cat_boundaries"))
    set_sizes[is_set] = steps[steps > 0]  # each tree's boundaries start again from 0
    return {
        "n_inputs": int(header["max_feature_idx"]) + 1,
        "n_scores": int(header["num_tree_per_iteration"]),
        "sizes": sizes,
        "feature": joined("split_feature"),
        "threshold": threshold,
        # A split that was trained on no NaN takes one for 0, and a set never takes one.
        "gaps_go_left": np.where(decision & _KNOWS_NAN, decision & _DEFAULTS_LEFT > 0, threshold >= 0) & ~is_set,
        "children": (children - np.where(children < 0, first_leaves, places)).T,
        "set_sizes": set_sizes,
        "sets": joined("cat_threshold", np.uint32),
        "leaves": joined("leaf_value", np.float64)[:, None],
    }
