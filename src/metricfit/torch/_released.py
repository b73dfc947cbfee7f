"""The losses that earlier releases pickled or checkpointed, read into today's attributes and buffers. Frozen.

Format 1 is release 004d9de, and format 2 is 13441b5. Their private classes arrive as bags of attributes.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metricfit.metrics import get

FORMAT = 3


def current_attributes(state: dict[str, Any]) -> dict[str, Any]:
    state = dict(state)
    if (version := state.pop("format", None)) is not None:
        if version > FORMAT:
            raise ValueError(f"This loss was pickled in format {version}; upgrade metricfit to open it.")
        return state
    if "_options" in state:
        return _metric_loss(state)
    state = {"confidence": None, "held_out_score_": None, "_calibration": None, "_reports": ()} | state
    return _matching_loss(state) if "_full" in state else _structured_loss(state)


def _lacks_smoothing(parts: dict[str, Tensor]) -> bool:
    """A partial load leaves the smoothing at 0, and so does training on many labels, which has no use for it."""
    return "class_smoothing" not in parts or bool(parts["class_smoothing"] == 0 and parts.get("multilabel", 0) <= 0)


def current_state(parts: dict[str, Tensor], version: int | None) -> dict[str, Tensor]:
    """Take a ``MetricLoss``'s buffers. Both releases saved them as version 1, where a checkpoint keeps that."""
    counts, survey = parts.get("class_counts"), parts.get("survey")
    if version == 1 and counts is None and "multilabel" not in parts:
        # Format 1 decided by the largest score, as equal counts do. These are too few to steer further training.
        parts = parts | {"class_counts": torch.full((4, 1024), 1e-20), "class_smoothing": torch.tensor(0.3)}
    elif counts is not None and not counts.is_meta and counts.any() and _lacks_smoothing(parts):
        parts = parts | {"class_smoothing": torch.tensor(0.3)}
    if survey is not None and not survey.is_meta and survey.any() and not parts.get("n_studied", 0):
        parts = parts | {
            "n_studied": torch.tensor(math.inf, dtype=torch.float64)
        }  # the first call had all the outcomes
    return parts


def _metric_loss(state: dict[str, Any]) -> dict[str, Any]:
    options = state.pop("_options")
    options, buffers = dict(options if isinstance(options, dict) else vars(options)), state["_buffers"]
    if "_binary" in state:
        buffers = current_state(_first_buffers(state, options["queue"]), 1) | {"weight": None}
        buffers["multilabel"] = torch.tensor(float(state.pop("_multilabel")))
        if not state["metric"].takes_label_matrix or state["metric"].is_binary:
            del buffers["class_counts"], buffers["class_smoothing"]
    else:
        buffers = current_state(buffers, None)
    options.pop("arguments", None)
    group, distributed = options.pop("group", None), options.pop("distributed")
    state.pop("_judges_cells", None)
    return (
        {"_reports": None}
        | state
        | {"_options": options, "_group": (group or "") if distributed else None, "_buffers": buffers}
    )


def _first_buffers(state: dict[str, Any], n_queued: int) -> dict[str, Tensor]:
    """Format 1 pickled its engines, and held the state in one vector."""
    vector, is_binary, _ = state.pop("_state").cpu(), state.pop("_binary") is not None, state.pop("_costs")
    parts = {"moments": vector}
    if is_binary:
        # Four counters, the length and the head of a ring of rows, the counts, the multipliers, and then the ring.
        length, head, ring_start = int(vector[4]), int(vector[5]), len(vector) - 3 * n_queued
        queue = vector[ring_start:].reshape(3, n_queued).roll(-head, dims=1)
        queue[:, length:] = 0
        parts = {"counts": vector[6:10], "log2_multipliers": vector[10:ring_start], "queue": queue}
    return {name: part.clone() for name, part in parts.items() if part.numel()}


def _matching_loss(state: dict[str, Any]) -> dict[str, Any]:
    engine, _ = state.pop("_full"), state.pop("_partial")
    _, _, reduction, ignore_index, tol = engine.arguments
    options = {"smoothing": state.pop("_smoothing"), "reduction": reduction, "ignore_index": ignore_index}
    return {"metric": get("accuracy")} | state | {"_options": options, "_tol": tol}


def _structured_loss(state: dict[str, Any]) -> dict[str, Any]:
    game, allowed = state.pop("_costs"), state.pop("_allowed")
    costs = game.floor[:, None] + game.unit * game.costs.T
    banned = np.zeros((costs.shape[1] + 1,) * 2, bool) if allowed is None else allowed.banned
    return {"_labels": None} | state | {"_table": costs, "_banned": banned}
