"""Version 2's automatic classifier, and the parts that it shares with the regressor. LightGBM's text becomes arrays."""

import numpy as np

from metricfit.storage._lightgbm_text import read_trees
from metricfit.storage._records import Record

_NO_CONTRASTS = {"columns": np.empty((2, 0), np.intp), "signs": np.empty(0), "zeros": np.empty((2, 0))}
_NO_PAIRS = {"columns": np.empty(0, np.intp), "keys": np.empty(0, np.uint64)}


def upgrade(record: Record) -> Record:
    if record["kind"] == "AutoMetricClassifier" and "members" in record["fitted"]:
        return record | {"fitted": _classifier(record["fitted"])}
    return record


def _classifier(old: Record) -> Record:
    n_cells = len(old["quantiles"])
    parts = [one | {"models": [_model(model, n_cells) for model in one["models"]]} for one in old["members"]]
    return {name: old[name] for name in ("n_features_in_", "feature_names_in_") if name in old} | {
        "_scorer": {
            "table": old["table"],
            "views": _views(old),
            "blend": {"parts": parts, "intercept": old["intercept"]},
        },
        "_policy": old["policy"],
        "leaderboard_": _leaderboard(old["leaderboard"]),
        "feature_importances_": old["importances"],
    }


def _leaderboard(old: Record) -> Record:
    columns = dict(zip(("score", "weight", "seconds"), old["values"].T, strict=False))
    return {"index": old["members"], "names": ["member"], "columns": columns}


def _views(record: Record) -> Record:
    """Version 2 left the numbers of categories to the table, and the kernel's width to its centres."""
    n_levels, schema = [], record["table"]["schema"]
    for column in schema["columns"] if schema else ():
        n_levels += [0] * 4 if column["kind"] == "date" else [len(column.get("categories", ()))]
    return {name: record[name] for name in ("quantiles", "has_gaps", "whitening")} | {
        "n_levels": np.pad(np.array(n_levels, np.intp), (0, len(record["quantiles"]) - len(n_levels))),
        "signs": np.zeros(len(record["quantiles"]), np.intp),
        "centres": record["kernel_centres"],
        "squared_width": max(2 * float(record["kernel_centres"].var(axis=0).sum()), 1e-3),
        "contrasts": record.get("contrasts", _NO_CONTRASTS),
        "code_pairs": record.get("code_pairs", _NO_PAIRS),
    }


def _model(record: Record, n_cells: int = 0) -> Record:
    if "booster" in record:
        return record | {"kind": "boosted trees", "trees": read_trees(record["booster"].tobytes().decode())}
    return {"kind": "forest", "trees": _forest(record, n_cells)} if "roots" in record else record | {"kind": "layers"}


def _forest(record: Record, n_cells: int) -> Record:
    """Leaves were nodes, with the feature -1 and their row as ``right``, and a left child followed its parent."""
    roots, feature, right, leaves = (record[name] for name in ("roots", "feature", "right", "leaves"))
    is_leaf = feature < 0
    is_split = ~is_leaf
    is_split[roots] = True  # a lone leaf becomes both children of one split
    splits, places = np.flatnonzero(is_split), np.cumsum(is_split) - 1
    nodes = np.where(is_leaf[splits], splits, [splits + 1, right[splits] * ~is_leaf[splits]])
    return {
        "n_inputs": n_cells,
        "n_scores": leaves.shape[1],
        "sizes": np.diff(places[roots], append=len(splits)),
        "feature": np.maximum(feature[splits], 0),
        "threshold": record["threshold"][splits],
        "gaps_go_left": np.zeros(len(splits), bool),
        "children": np.where(is_leaf[nodes], ~right[nodes], places[nodes] - places[splits]).T,
        "set_sizes": np.zeros(len(splits), np.int8),
        "sets": np.empty(0, np.uint32),
        "leaves": leaves,
    }
